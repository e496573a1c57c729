/* The constructors of computing nodes: each op's shape rule, and how much it computes. */
#include <math.h>
#include <string.h>

#include "base/ints.h"
#include "graph/attention.h"
#include "graph/detection.h"
#include "graph/fft.h"
#include "graph/recurrent.h"

/* A node with the dtype and shape of its first input. */
static tbi_node like_first(const tb_graph *graph, tbi_op op, int count, const tb_value *inputs) {
    const tbi_node *first = tbi_node_of(graph, inputs[0]);
    return tbi_node_start(op, first->dtype, &first->shape, count, inputs);
}

tb_value tbi_number_like(tb_graph *graph, tb_value like, double value) {
    const tbi_node *node = tbi_node_of(graph, like);
    tb_dtype dtype = tbi_compute_dtype(node->dtype);
    tbi_scalar number = tbi_scalar_cast((tbi_scalar){.f = value}, TB_F64, dtype);
    return tbi_expand(graph, tbi_number(graph, dtype, number, false), &node->shape);
}

tb_value tbi_param(tb_graph *graph, tb_dtype dtype, int64_t index) {
    tbi_node node = tbi_node_start(OP_PARAM, dtype, &(tbi_shape){0}, 0, NULL);
    node.attr.index = index;
    node.weak = true;
    return tbi_add_node(graph, &node);
}

tb_value tbi_iota(tb_graph *graph, int64_t count) {
    tbi_node node = tbi_node_start(OP_IOTA, TB_I64, &(tbi_shape){1, {count}}, 0, NULL);
    return tbi_add_node(graph, &node);
}

tb_value tbi_scalar_op(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b,
                       tb_value c) {
    tb_value inputs[] = {a, b, c};
    tbi_node node = like_first(graph, op, c ? 3 : b ? 2 : 1, inputs);
    node.dtype = dtype;
    return tbi_add_node(graph, &node);
}

tb_value tbi_add_shrunk(tb_graph *graph, const tbi_node *node) {
    tbi_node small = *node;
    tb_value inputs[3];
    for (int axis = 0; axis < small.shape.rank; axis++)
        small.shape.dims[axis] = 1;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = tbi_unbroadcast(graph, node->inputs[i], 0);
        for (int axis = 0; axis < small.shape.rank; axis++)
            small.shape.dims[axis] =
                tbi_max(small.shape.dims[axis], tbi_node_of(graph, inputs[i])->shape.dims[axis]);
    }
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = tbi_expand(graph, inputs[i], &small.shape);
    small.inputs = inputs;
    return tbi_expand(graph, tbi_add_node(graph, &small), &node->shape);
}

tb_value tbi_cast(tb_graph *graph, tb_value x, tb_dtype dtype) {
    const tb_dtype from = tbi_node_of(graph, x)->dtype;
    if (from == dtype)
        return x;
    if ((tbi_is_fp8(from) && tbi_compute_dtype(dtype) != TB_F32) ||
        (tbi_is_fp8(dtype) && tbi_compute_dtype(from) != TB_F32))
        x = tbi_scalar_op(graph, OP_CAST, TB_F32, x, TB_NO_VALUE, TB_NO_VALUE);
    return tbi_scalar_op(graph, OP_CAST, dtype, x, TB_NO_VALUE, TB_NO_VALUE);
}

tb_value tbi_bitcast(tb_graph *graph, tb_value x, tb_dtype dtype) {
    if (tbi_node_of(graph, x)->dtype == dtype)
        return x;
    return tbi_scalar_op(graph, OP_BITCAST, dtype, x, TB_NO_VALUE, TB_NO_VALUE);
}

tb_value tbi_saturate(tb_graph *graph, tb_value x, tb_dtype dtype) {
    return tbi_scalar_op(graph, OP_SATURATE, dtype, x, TB_NO_VALUE, TB_NO_VALUE);
}

tb_value tbi_check(tb_graph *graph, tb_value x, tb_value ok, const char *message) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tb_value inputs[] = {x, ok};
    tbi_node node = like_first(graph, OP_CHECK, 2, inputs);
    size_t bytes = strlen(message) + 1;
    node.attr.content = tbi_hash_bytes(message, bytes);
    node.data = tbi_arena_copy(&graph->arena, message, bytes);
    return node.data ? tbi_add_node(graph, &node) : tbi_graph_out_of_memory(graph);
}

tb_value tbi_pad(tb_graph *graph, tb_value x, const int64_t *before, const int64_t *after,
                 tbi_scalar fill) {
    tbi_node node = like_first(graph, OP_PAD, 1, &x);
    bool grows = false;
    for (int i = 0; i < node.shape.rank; i++) {
        node.attr.pad.before[i] = before[i];
        node.shape.dims[i] += before[i] + after[i];
        grows |= before[i] || after[i];
    }
    node.attr.pad.fill = fill;
    return grows ? tbi_add_node(graph, &node) : x;
}

tb_value tbi_pad_to(tb_graph *graph, tb_value x, int64_t axis, int64_t size) {
    int64_t before[TBI_MAX_RANK] = {0}, after[TBI_MAX_RANK] = {0};
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    after[axis] = size - tbi_node_of(graph, x)->shape.dims[axis];
    return tbi_pad(graph, x, before, after, (tbi_scalar){.u = 0});
}

static tb_value add_along(tb_graph *graph, tbi_node *node, int64_t axis, tb_reduce_op op) {
    node->attr.along.axis = axis;
    node->attr.along.op = op;
    return tbi_add_node(graph, node);
}

tb_value tbi_gather(tb_graph *graph, tb_value x, tb_value indices, int64_t axis) {
    tb_value inputs[] = {x, indices};
    tbi_node node = like_first(graph, OP_GATHER, 2, inputs);
    node.shape = tbi_node_of(graph, indices)->shape;
    return add_along(graph, &node, axis, TB_REDUCE_NONE);
}

tb_value tbi_concat(tb_graph *graph, tb_dtype dtype, int count, const tb_value *parts,
                    int64_t axis) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tbi_node node = like_first(graph, OP_CONCAT, count, parts);
    node.dtype = dtype;
    for (int i = 1; i < count; i++)
        node.shape.dims[axis] += tbi_node_of(graph, parts[i])->shape.dims[axis];
    return add_along(graph, &node, axis, TB_REDUCE_NONE);
}

tb_value tbi_scatter(tb_graph *graph, tb_value x, tb_value indices, tb_value updates, int64_t axis,
                     tb_reduce_op op) {
    tb_value inputs[] = {x, indices, updates};
    tbi_node node = like_first(graph, OP_SCATTER, 3, inputs);
    return add_along(graph, &node, axis, op);
}

tb_value tbi_spread(tb_graph *graph, tb_value x, tb_value ends, int64_t axis, int64_t size) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tb_value inputs[] = {x, ends};
    tbi_node node = like_first(graph, OP_SPREAD, 2, inputs);
    node.shape.dims[axis] = size;
    return add_along(graph, &node, axis, TB_REDUCE_NONE);
}

tb_value tbi_argsort(tb_graph *graph, tb_value x, int64_t axis, bool descending, int64_t count) {
    tbi_node node = like_first(graph, OP_ARGSORT, 1, &x);
    node.dtype = TB_I64;
    node.shape.dims[axis] = count;
    node.attr.along.descending = descending;
    return add_along(graph, &node, axis, TB_REDUCE_NONE);
}

tb_value tbi_reduce(tb_graph *graph, tb_reduce_op op, tb_dtype dtype, tb_value x, int64_t axes) {
    tbi_node node = like_first(graph, OP_REDUCE, 1, &x);
    node.dtype = dtype;
    for (int i = 0; i < node.shape.rank; i++)
        if (axes >> i & 1)
            node.shape.dims[i] = 1;
    node.attr.reduce.axes = axes;
    node.attr.reduce.op = op;
    return tbi_add_node(graph, &node);
}

tb_value tbi_scan(tb_graph *graph, tb_reduce_op op, tb_value x, int64_t axis) {
    tbi_node node = like_first(graph, OP_SCAN, 1, &x);
    return add_along(graph, &node, axis, op);
}

tbi_scalar tbi_reduce_identity(tb_reduce_op op, tb_dtype dtype) {
    if (op != TB_MAX && op != TB_MIN)
        return tbi_scalar_cast((tbi_scalar){.i = op == TB_PROD}, TB_I64, dtype);
    if (tbi_is_float(dtype))
        return (tbi_scalar){.f = op == TB_MAX ? -INFINITY : INFINITY};
    uint64_t ones = tbi_scalar_cast((tbi_scalar){.u = UINT64_MAX}, TB_U64, dtype).u;
    if (!tbi_is_signed(dtype))
        return (tbi_scalar){.u = op == TB_MAX ? 0 : ones};
    uint64_t least = ones << (8 * tb_dtype_size(dtype) - 1);
    return (tbi_scalar){.u = op == TB_MAX ? least : ~least};
}

static tb_value add_matmul(tb_graph *graph, tb_dtype dtype, tb_value a, tb_value b) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tb_value inputs[] = {a, b};
    tbi_node node = like_first(graph, OP_MATMUL, 2, inputs);
    node.dtype = dtype;
    int64_t last = node.shape.rank - 1;
    node.attr.matmul.batch = tbi_shape_span(&node.shape, 0, last - 1);
    node.attr.matmul.m = node.shape.dims[last - 1];
    node.attr.matmul.k = node.shape.dims[last];
    node.attr.matmul.n = node.shape.dims[last] = tbi_node_of(graph, b)->shape.dims[last];
    return tbi_add_node(graph, &node);
}

static tb_dtype narrow_sum_dtype(const tb_graph *graph, tb_value data) {
    return tbi_is_fp8(tbi_node_of(graph, data)->dtype) ? TB_F32 : TB_I32;
}

tb_value tbi_matmul(tb_graph *graph, tb_value a, tb_value b) {
    return add_matmul(graph, tbi_node_of(graph, a)->dtype, a, b);
}

tb_value tbi_narrow_matmul(tb_graph *graph, tb_value a, tb_value b) {
    return add_matmul(graph, narrow_sum_dtype(graph, a), a, b);
}

static void take_window_shape(tbi_shape *shape, const tbi_window *window) {
    int64_t spatial = shape->rank - 2;
    for (int i = 0; i < spatial; i++)
        shape->dims[1 + i] = window->out[3 - spatial + i];
}

static tb_value add_conv(tb_graph *graph, tb_dtype dtype, tb_value x, tb_value weights,
                         const tbi_window *window, int64_t groups, int64_t fill) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tb_value inputs[] = {x, weights};
    tbi_node node = like_first(graph, OP_CONV, 2, inputs);
    node.dtype = dtype;
    take_window_shape(&node.shape, window);
    node.attr.conv.window = *window;
    node.attr.conv.groups = groups;
    node.attr.conv.fill = fill;
    node.attr.conv.filters = tbi_node_of(graph, weights)->shape.dims[0];
    node.shape.dims[node.shape.rank - 1] = node.attr.conv.filters;
    return tbi_add_node(graph, &node);
}

tb_value tbi_conv(tb_graph *graph, tb_value x, tb_value weights, const tbi_window *window,
                  int64_t groups) {
    return add_conv(graph, tbi_node_of(graph, x)->dtype, x, weights, window, groups, 0);
}

tb_value tbi_narrow_conv(tb_graph *graph, tb_value x, tb_value weights, const tbi_window *window,
                         int64_t groups, int64_t fill) {
    return add_conv(graph, narrow_sum_dtype(graph, x), x, weights, window, groups,
                    tbi_window_is_padded(window) ? fill : 0);
}

tb_value tbi_pool(tb_graph *graph, tb_reduce_op op, tb_dtype dtype, tb_value x,
                  const tbi_window *window) {
    tbi_node node = like_first(graph, OP_POOL, 1, &x);
    node.dtype = dtype;
    take_window_shape(&node.shape, window);
    node.attr.pool.window = *window;
    node.attr.pool.op = op;
    return tbi_add_node(graph, &node);
}

tb_value tbi_nms(tb_graph *graph, const tb_value operands[5], tbi_box_form form, int64_t limit) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tbi_node node = like_first(graph, OP_NMS, operands[TBI_SCORE_THRESHOLD] ? 5 : 4, operands);
    node.dtype = TB_I32;
    node.shape.dims[node.shape.rank - 1] = limit + 1;
    node.attr.nms.form = form;
    return tbi_add_node(graph, &node);
}

tb_value tbi_roi(tb_graph *graph, const tb_value operands[3], const tbi_roi_options *options) {
    tbi_node node = like_first(graph, OP_ROI, 3, operands);
    node.shape.dims[0] = tbi_node_of(graph, operands[TBI_PICTURES])->count;
    node.shape.dims[1] = options->height;
    node.shape.dims[2] = options->width;
    node.attr.roi.mode = options->mode;
    node.attr.roi.ratio = options->ratio;
    node.attr.roi.aligned = options->aligned;
    return tbi_add_node(graph, &node);
}

tb_value tbi_fft(tb_graph *graph, tb_value x, bool inverse, bool real, double scale) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    tbi_node node = like_first(graph, OP_FFT, 1, &x);
    if (real)
        node.shape.dims[node.shape.rank - 2] += inverse ? -1 : 1;
    node.attr.fft.inverse = inverse;
    node.attr.fft.real = real;
    node.attr.fft.scale = scale;
    return tbi_add_node(graph, &node);
}

tb_value tbi_solve(tb_graph *graph, tb_value x, bool triangular) {
    tbi_node node = like_first(graph, OP_SOLVE, 1, &x);
    node.shape.dims[2] += 1 - node.shape.dims[1];
    node.attr.solve.triangular = triangular;
    return tbi_add_node(graph, &node);
}

tb_value tbi_grouped_matmul(tb_graph *graph, tb_value x, tb_value weights, tb_value ends) {
    tb_value inputs[] = {x, weights, ends};
    tbi_node node = like_first(graph, OP_GROUPED_MATMUL, 3, inputs);
    node.attr.matmul.batch = 1;
    node.attr.matmul.m = node.shape.dims[0];
    node.attr.matmul.k = node.shape.dims[1];
    node.attr.matmul.n = node.shape.dims[1] = tbi_node_of(graph, weights)->shape.dims[2];
    return tbi_add_node(graph, &node);
}

tb_value tbi_softmax(tb_graph *graph, tb_value x, int64_t axis) {
    tbi_node node = like_first(graph, OP_SOFTMAX, 1, &x);
    return add_along(graph, &node, axis, TB_REDUCE_NONE);
}

tb_value tbi_attention(tb_graph *graph, const tb_value operands[TBI_MAX_ROLES],
                       const tbi_attention_attr *options) {
    const int64_t *q = tbi_node_of(graph, operands[TBI_QUERIES])->shape.dims;
    const int64_t *v = tbi_node_of(graph, operands[TBI_VALUES])->shape.dims;
    tbi_attention_attr a = {.batch = q[0],
                            .heads = q[1],
                            .key_heads = v[1],
                            .queries = q[2],
                            .keys = v[2],
                            .depth = q[3],
                            .value_depth = v[3],
                            .causal = options->causal != 0,
                            .window = options->window,
                            .scale = options->scale,
                            .softcap = options->softcap};
    tb_value inputs[TBI_MAX_ROLES];
    int count = 0;
    for (int role = 0; role <= TBI_SINKS; role++) {
        if (operands[role] || role <= TBI_VALUES) {
            inputs[count++] = operands[role];
            a.roles |= 1 << role;
        }
    }
    /* Options that hide no key are dropped. */
    if (a.window >= tbi_max(a.queries, a.keys))
        a.window = 0;
    if (operands[TBI_LENGTHS] && a.queries == 1 && !a.window)
        a.causal = false;
    tbi_node node = like_first(graph, OP_ATTENTION, count, inputs);
    node.shape.dims[3] = a.value_depth;
    node.attr.attention = a;
    return tbi_add_node(graph, &node);
}

void tbi_attention_operands(const tbi_node *node, tb_value operands[TBI_MAX_ROLES]) {
    for (int role = 0, place = 0; role < TBI_MAX_ROLES; role++)
        operands[role] =
            tbi_attention_has(&node->attr.attention, role) ? node->inputs[place++] : TB_NO_VALUE;
}

double tbi_node_products(const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    double results = (double)node->count;
    switch (node->op) {
    case OP_BLOCK_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_MATMUL: return results * (double)a->matmul.k;
    case OP_RECURRENT:
        return (double)tbi_last_hidden_at(&a->recurrent) * (double)a->recurrent.units *
               (tbi_gates_of(a->recurrent.cell) + tbi_recurrent_has(&a->recurrent, TBI_PROJECTION));
    case OP_CONV:
        return results * (double)tbi_window_taps(&a->conv.window) *
               (double)a->conv.window.channels / (double)a->conv.groups;
    case OP_ATTENTION:
        return (double)a->attention.batch * (double)a->attention.heads *
               (double)a->attention.queries * (double)a->attention.keys *
               (double)(a->attention.depth + a->attention.value_depth);
    default: return 0;
    }
}

/* The rest is there for any sum, also one of no products. */
double tbi_node_operations(const tb_graph *graph, const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    double rest = (double)node->count;
    switch (node->op) {
    case OP_CONSTANT: return 0;
    case OP_REDUCE:
    case OP_ARGSORT:
    case OP_ATTENTION: rest += (double)tbi_node_of(graph, node->inputs[0])->count; break;
    case OP_CONV: rest *= (double)tbi_window_taps(&a->conv.window) / (double)a->conv.groups; break;
    case OP_POOL: rest *= (double)tbi_window_taps(&a->pool.window); break;
    case OP_NMS: {
        const tbi_shape *scores = &tbi_node_of(graph, node->inputs[TBI_DATA])->shape;
        rest *= 1 + (double)scores->dims[scores->rank - 1];
        break;
    }
    case OP_ROI: {
        const int64_t *in = tbi_node_of(graph, node->inputs[TBI_DATA])->shape.dims;
        double pixels =
            (double)(in[1] * in[2]) / (double)(node->shape.dims[1] * node->shape.dims[2]);
        rest *= 4 * (a->roi.ratio ? (double)a->roi.ratio * (double)a->roi.ratio : 1 + pixels);
        break;
    }
    case OP_FFT: rest *= 1 + log2((double)tbi_fft_points(node)); break;
    case OP_SOLVE:
        rest = (double)tbi_node_of(graph, node->inputs[0])->count * (double)node->shape.dims[1];
        break;
    default: break;
    }
    return tbi_node_products(node) + rest;
}
