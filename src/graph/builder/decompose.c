/* The composites, written in primitives. */
#include <float.h>
#include <math.h>

#include "graph/attention.h"
#include "graph/blocks.h"
#include "graph/builder/experts.h"
#include "graph/quantized.h"

/* Composites are decomposed after the pass that drops reductions over one element. */
static tb_value reduce(tb_graph *graph, tb_reduce_op op, tb_value x, int64_t axis) {
    const tbi_node *node = tbi_node_of(graph, x);
    if (node->shape.dims[axis] == 1)
        return x;
    return tbi_reduce(graph, op, tbi_compute_dtype(node->dtype), x, (int64_t)1 << axis);
}

static tb_value exp_of_gap(tb_graph *graph, tb_dtype wide, tb_value x, tb_value greatest) {
    return tbi_apply(graph, OP_EXP, wide, tbi_apply(graph, OP_SUB, wide, x, greatest), TB_NO_VALUE);
}

/* With `masked`, a line that is all -inf gives zeros instead of NaN. `sink` is optional: one more
 * element of each line, which is left out of the result. */
static tb_value softmax(tb_graph *graph, tb_dtype dtype, tb_value x, int64_t axis, bool masked,
                        tb_value sink) {
    tb_dtype wide = tbi_compute_dtype(dtype);
    tb_value greatest = reduce(graph, TB_MAX, x, axis);
    if (sink)
        greatest = tbi_apply(graph, OP_MAXIMUM, wide, greatest, sink);
    if (masked)
        greatest = tbi_apply_number(graph, OP_MAXIMUM, wide, greatest,
                                    wide == TB_F64 ? -DBL_MAX : -FLT_MAX);
    x = exp_of_gap(graph, wide, x, greatest);
    tb_value sum = reduce(graph, TB_SUM, x, axis);
    if (sink)
        sum = tbi_apply(graph, OP_ADD, wide, sum, exp_of_gap(graph, wide, sink, greatest));
    if (masked)
        sum = tbi_apply_number(graph, OP_MAXIMUM, wide, sum, FLT_MIN);
    return tbi_apply(graph, OP_MUL, dtype, x,
                     tbi_apply(graph, OP_RECIPROCAL, wide, sum, TB_NO_VALUE));
}

/* Attention while it is decomposed. */
typedef struct attention {
    tb_graph *graph;
    const tbi_attention_attr *a;
    tb_value in[TBI_MAX_ROLES];
} attention;

static tb_value counting(tb_graph *graph, tb_dtype index, const tbi_shape *shape, int64_t axis) {
    return tbi_lay_along(graph, tbi_cast(graph, tbi_iota(graph, shape->dims[axis]), index), shape,
                         axis);
}

/* The length of its sequence, for each element of `shape`. */
static tb_value length_at(const attention *t, tb_dtype index, const tbi_shape *shape) {
    tb_graph *graph = t->graph;
    tb_value length = tbi_cast(graph, t->in[TBI_LENGTHS], index);
    length = tbi_apply_number(graph, OP_MINIMUM, index, length, (double)t->a->keys);
    return tbi_lay_along(graph, tbi_apply_number(graph, OP_MAXIMUM, index, length, 0), shape, 0);
}

/* The position of its query, for each element of `shape`, which is [batch, heads, queries, any]. */
static tb_value position_at(const attention *t, const tbi_shape *shape) {
    tb_value query = counting(t->graph, TB_I64, shape, 2);
    if (!t->in[TBI_LENGTHS])
        return query;
    query = tbi_apply_number(t->graph, OP_SUB, TB_I64, query, (double)t->a->queries);
    return tbi_apply(t->graph, OP_ADD, TB_I64, query, length_at(t, TB_I64, shape));
}

static tb_value kept_or(tb_graph *graph, tb_value kept, tb_value x, double otherwise) {
    return tbi_scalar_op(graph, OP_WHERE, tbi_node_of(graph, x)->dtype, kept, x,
                         tbi_number_like(graph, x, otherwise));
}

/* [batch, heads, queries, k] by [batch, key heads, k, n]. The heads of a group are rows of one
 * product, so keys and values are not repeated. */
static tb_value grouped_product(const attention *t, tb_value left, tb_value right) {
    const tbi_attention_attr *a = t->a;
    const int64_t *dims = tbi_node_of(t->graph, right)->shape.dims;
    const int64_t rows = a->heads / a->key_heads * a->queries;
    left = tbi_reshape(t->graph, left, TBI_SHAPE(a->batch, a->key_heads, rows, dims[2]));
    return tbi_reshape(t->graph, tbi_matmul(t->graph, left, right),
                       TBI_SHAPE(a->batch, a->heads, a->queries, dims[3]));
}

/* With -inf for each key that its query does not see. */
static tb_value scores_of(const attention *t, tb_dtype wide) {
    tb_graph *graph = t->graph;
    const tbi_attention_attr *a = t->a;
    const tb_value keys = tbi_permute(graph, t->in[TBI_KEYS], (int64_t[]){0, 1, 3, 2});
    tb_value x = grouped_product(t, t->in[TBI_QUERIES], keys);
    x = tbi_apply_number(graph, OP_MUL, wide, x, a->scale);
    if (a->softcap != 0) {
        x = tbi_apply_number(graph, OP_DIV, wide, x, a->softcap);
        x = tbi_apply(graph, OP_TANH, wide, x, TB_NO_VALUE);
        x = tbi_apply_number(graph, OP_MUL, wide, x, a->softcap);
    }
    if (t->in[TBI_MASK])
        x = tbi_apply(graph, OP_ADD, wide, x, t->in[TBI_MASK]);
    if (!a->causal && !t->in[TBI_LENGTHS])
        return x;
    const tbi_shape *shape = &tbi_node_of(graph, x)->shape;
    const tb_value last = a->causal ? position_at(t, shape) : length_at(t, TB_I64, shape);
    const tb_value key = counting(graph, TB_I64, shape, 3);
    tb_value seen = tbi_apply(graph, a->causal ? OP_LE : OP_LT, TB_BOOL, key, last);
    if (a->window) {
        tb_value before = tbi_apply_number(graph, OP_SUB, TB_I64, last, (double)a->window);
        seen =
            tbi_apply(graph, OP_AND, TB_BOOL, seen, tbi_apply(graph, OP_GT, TB_BOOL, key, before));
    }
    return kept_or(graph, seen, x, -INFINITY);
}

static tb_value decompose_attention(tb_graph *graph, const tbi_node *node) {
    attention t = {.graph = graph, .a = &node->attr.attention};
    tbi_attention_operands(node, t.in);
    const tbi_shape rows = TBI_SHAPE(t.a->batch, t.a->heads, t.a->queries, 1);
    const tb_value scores = scores_of(&t, tbi_compute_dtype(node->dtype));
    const tb_value sink =
        t.in[TBI_SINKS] ? tbi_lay_along(graph, t.in[TBI_SINKS], &rows, 1) : TB_NO_VALUE;
    tb_value v = t.in[TBI_VALUES];
    const tbi_node *values = tbi_node_of(graph, v);
    const bool may_be_blind = t.in[TBI_MASK] || t.in[TBI_LENGTHS] || t.a->window;
    const tb_value weights = softmax(graph, values->dtype, scores, 3, may_be_blind, sink);
    /* A weight of zero would not cancel a NaN that lies past the length. */
    if (t.in[TBI_LENGTHS]) {
        const tb_value key = counting(graph, TB_I32, &values->shape, 2);
        const tb_value length = length_at(&t, TB_I32, &values->shape);
        v = kept_or(graph, tbi_apply(graph, OP_LT, TB_BOOL, key, length), v, 0);
    }
    return grouped_product(&t, weights, v);
}

tb_value tbi_decompose(tb_graph *graph, const tbi_node *node) {
    if (node->op == OP_DEQUANTIZE_BLOCKS)
        return tbi_decompose_blocks(graph, node);
    if (tbi_is_narrow_product(graph, node))
        return tbi_widen_fp8_product(graph, node);
    if (node->op == OP_ATTENTION)
        return decompose_attention(graph, node);
    if (node->op == OP_GROUPED_MATMUL)
        return tbi_decompose_grouped_matmul(graph, node);
    return softmax(graph, node->dtype, node->inputs[0], node->attr.along.axis, false, TB_NO_VALUE);
}
