/* Local rewrites into cheaper forms of the same value. */

#include "passes/quantized.h"

static bool is_exactly(tb_graph *graph, tb_value value, double number) {
    tb_dtype dtype = tbi_node_of(graph, value)->dtype;
    tbi_scalar scalar;
    return tbi_is_uniform(graph, value, &scalar) &&
           tbi_scalar_cast(scalar, dtype, TB_F64).f == number;
}

/* `value` stands for `node`, which may be stored in another width. */
static tb_value same_as(tb_graph *graph, const tbi_node *node, tb_value value) {
    return tbi_node_of(graph, value)->dtype == node->dtype ? value : TB_NO_VALUE;
}

static tb_value simplify_power(tb_graph *g, const tbi_node *node) {
    tb_value x = node->inputs[0], power = node->inputs[1];
    tb_dtype wide = tbi_compute_dtype(node->dtype);
    if (is_exactly(g, power, 1))
        return same_as(g, node, x);
    if (is_exactly(g, power, 2))
        return tbi_scalar_op(g, OP_MUL, node->dtype, x, x, TB_NO_VALUE);
    if (is_exactly(g, power, 3))
        return tbi_scalar_op(g, OP_MUL, node->dtype,
                             tbi_scalar_op(g, OP_MUL, wide, x, x, TB_NO_VALUE), x, TB_NO_VALUE);
    return TB_NO_VALUE;
}

/* Zeros that are padded on before a convolution become its own padding. */
static tb_value absorb_padding(tb_graph *g, const tbi_node *node) {
    const tbi_node *x = tbi_node_of(g, node->inputs[0]);
    int64_t rank = x->shape.rank, order[TBI_MAX_RANK] = {0};
    const tbi_node *pad = tbi_node_of(g, tbi_source(g, node->inputs[0], NULL));
    if (pad->op != OP_PAD || pad->attr.pad.fill.u != 0 || pad->shape.rank != rank ||
        tbi_is_narrow_product(g, node))
        return TB_NO_VALUE;
    /* The padded value is channels-last already, or channels-first under a permute. */
    for (int i = 0; i < rank; i++)
        order[i] = x == pad || i == 0 ? i : i == rank - 1 ? 1 : i + 1;
    if (tbi_permute(g, x == pad ? node->inputs[0] : x->inputs[0], order) != node->inputs[0])
        return TB_NO_VALUE;
    tb_value inner = tbi_permute(g, pad->inputs[0], order);
    const int64_t *dims = tbi_node_of(g, inner)->shape.dims;
    tbi_window window = node->attr.conv.window;
    if (dims[0] != window.batch || dims[rank - 1] != window.channels)
        return TB_NO_VALUE;
    for (int64_t i = 1; i < rank - 1; i++) {
        window.in[i + 4 - rank] = dims[i];
        window.pad[i + 4 - rank] += pad->attr.pad.before[order[i]];
    }
    return tbi_conv(g, inner, node->inputs[1], &window, node->attr.conv.groups);
}

/* Indices are often expanded, as to scatter whole rows. Their check, and the last `depth` steps of
 * its condition, are done once for each index, which also keeps the result an expansion. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` deep */
static tb_value shrink_check(tb_graph *g, const tbi_node *node, int depth) {
    tb_value inputs[3];
    for (int i = 0; i < node->input_count; i++) {
        const tbi_node *input = tbi_node_of(g, node->inputs[i]);
        bool shrinks = depth && tbi_ops[input->op].op_class == TBI_SCALAR && input->op != OP_COPY;
        inputs[i] = shrinks ? shrink_check(g, input, depth - 1) : node->inputs[i];
    }
    tbi_node changed = *node;
    changed.inputs = inputs;
    return tbi_add_shrunk(g, &changed);
}

/* Kernels read a product's left operand where it lies, and pack the right one. Weights that are an
 * input would be packed at each run, which for a few rows takes longer than the product. So
 * x w^T, as in a linear layer, becomes (w x^T)^T. */
static tb_value swap_for_few_rows(tb_graph *g, const tbi_node *node) {
    enum { MOST_ROWS = 64, LEAST_WEIGHTS = 1 << 19 };
    int64_t m = node->attr.matmul.m, n = node->attr.matmul.n, k = node->attr.matmul.k;
    tbi_view view;
    const tbi_node *weights = tbi_node_of(g, tbi_source(g, node->inputs[1], &view));
    if (node->shape.rank != 2 || weights->op != OP_INPUT || view.strides[0] != 1 || m > MOST_ROWS ||
        n < 8 * m || n * k < LEAST_WEIGHTS)
        return TB_NO_VALUE;
    const int64_t turn[] = {1, 0};
    tb_value product =
        tbi_matmul(g, tbi_permute(g, node->inputs[1], turn), tbi_permute(g, node->inputs[0], turn));
    return same_as(g, node, tbi_permute(g, product, turn));
}

/* A small table that is padded to a length of the input, as relative positions are, is no weight:
 * as one it would be packed for each length, and on a GPU its size would be compiled in. This gives
 * the same views of a pad that each run computes, or TB_NO_VALUE if `value` is no such table. */
static tb_value padded_in_each_run(tb_graph *g, tb_value value) {
    enum { LARGEST_TABLE = 1 << 14 };
    tbi_node node = *tbi_node_of(g, value);
    if (node.op == OP_PAD && tbi_node_of(g, node.inputs[0])->count <= LARGEST_TABLE) {
        node.attr.pad.in_each_run = true;
        return tbi_add_node(g, &node);
    }
    const tb_value under = node.op == OP_VIEW || node.op == OP_COPY
                               ? padded_in_each_run(g, node.inputs[0])
                               : TB_NO_VALUE;
    node.inputs = &under;
    return under ? tbi_add_node(g, &node) : TB_NO_VALUE;
}

static tb_value simpler_matmul(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    const tb_value attention = tbi_match_attention(r, node), weights = node->inputs[TBI_WEIGHTS];
    if (attention)
        return attention;
    const tb_value table = tbi_sizes_vary(r->target) && tbi_node_of(g, weights)->constant
                               ? padded_in_each_run(g, weights)
                               : TB_NO_VALUE;
    return table ? tbi_matmul(g, node->inputs[TBI_DATA], table) : swap_for_few_rows(g, node);
}

static tb_value simpler(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    const tb_value *in = node->inputs;
    tbi_scalar condition;
    switch (node->op) {
    case OP_MUL:
        if (is_exactly(g, in[0], 1))
            return same_as(g, node, in[1]);
        return is_exactly(g, in[1], 1) ? same_as(g, node, in[0]) : tbi_match_activation(g, node);
    case OP_DIV:
        return is_exactly(g, in[1], 1) ? same_as(g, node, in[0]) : tbi_match_activation(g, node);
    case OP_POW: return simplify_power(g, node);
    case OP_WHERE:
        return tbi_is_uniform(g, in[0], &condition) ? same_as(g, node, in[condition.u ? 1 : 2])
                                                    : TB_NO_VALUE;
    case OP_CHECK: return shrink_check(g, node, 3);
    case OP_CONCAT: return tbi_simplify_concat(r, node);
    case OP_CONV: return absorb_padding(g, node);
    case OP_GATHER: return tbi_gather_before_widening(g, node);
    case OP_MATMUL: return simpler_matmul(r, node);
    case OP_ATTENTION: return tbi_simplify_attention(g, node);
    default: return TB_NO_VALUE;
    }
}

static tb_value simpler_constant(tbi_rewriter *r, const tbi_node *node) {
    if (node->op == OP_GATHER && tbi_sizes_vary(r->target))
        return tbi_gather_as_view(r->graph, node);
    const tb_value scaled = node->op == OP_MUL ? tbi_take_as_scale(r->graph, node) : TB_NO_VALUE;
    if (scaled)
        return scaled;
    return tbi_ops[node->op].op_class == TBI_SCALAR && node->op != OP_COPY
               ? tbi_add_shrunk(r->graph, node)
               : TB_NO_VALUE;
}

static tb_value simplify(tbi_rewriter *r, const tbi_node *node) {
    tb_value value = r->given ? simpler_constant(r, node) : simpler(r, node);
    return value ? value : tbi_keep(r, node);
}

const tbi_pass tbi_simplify_pass = {.rule = simplify, .sees_constants = true};
