#include "formats/tombac/graph.h"

#include "graph/attention.h"
#include "graph/blocks.h"
#include "graph/builder/random.h"
#include "graph/control.h"
#include "graph/counted/cuts.h"
#include "graph/detection.h"
#include "graph/fft.h"
#include "graph/quantized.h"
#include "graph/recurrent.h"

/* Each function below gives TB_NO_VALUE for a node that breaks its op's rules. */
typedef struct rebuilder {
    tb_graph *graph;
    const tbi_node *node;
    const tbi_node *in[5]; /* the harmless node where there is no such input */
    tb_value value[5];
} rebuilder;

static bool computes_alike(tb_dtype a, tb_dtype b) {
    return tbi_compute_dtype(a) == tbi_compute_dtype(b);
}

static bool is_index(const tbi_node *node) {
    return node->dtype == TB_I32 || node->dtype == TB_I64;
}

static bool within(int64_t x, int64_t least, int64_t greatest) {
    return x >= least && x <= greatest;
}

static bool product_fits(int64_t a, int64_t b) {
    int64_t product;
    return !__builtin_mul_overflow(a, b, &product) &&
           within(product, -TBI_MAX_COUNT, TBI_MAX_COUNT);
}

/* The axes from `first` up to `end` may differ. */
static bool equal_but(const tbi_shape *a, const tbi_shape *b, int64_t first, int64_t end) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = (i >= first && i < end) || a->dims[i] == b->dims[i];
    return equal;
}

static bool obeys(tbi_dtype_rule rule, tb_dtype dtype) {
    switch (rule) {
    case TBI_NUMERIC: return tbi_is_float(dtype) || tbi_is_integer(dtype);
    case TBI_FLOATS: return tbi_is_float(dtype);
    case TBI_BITS: return tbi_is_integer(dtype) || dtype == TB_BOOL;
    default: return tbi_is_real(dtype);
    }
}

static bool casts(tb_dtype one, tb_dtype other) {
    return tbi_is_fp8(one) ? computes_alike(other, TB_F32) : one != TB_C64;
}

static bool is_byte(tb_dtype dtype) {
    return tbi_is_int8(dtype) || tbi_is_fp8(dtype);
}

static tb_value quantized(const rebuilder *r) {
    const tbi_quant_attr *a = &r->node->attr.quant;
    const tb_dtype from = r->in[TBI_DATA]->dtype, to = r->node->dtype,
                   zero = r->in[TBI_ZERO_POINT]->dtype;
    const tb_value *v = r->value;
    const tb_dtype scale = r->in[TBI_SCALE]->dtype;
    const bool is_inverted = r->node->op == OP_QUANTIZE && !a->division;
    if (!(is_inverted ? tbi_is_float(scale) : computes_alike(scale, TB_F32)) || !tbi_is_real(zero))
        return TB_NO_VALUE;
    if (r->node->op == OP_QUANTIZE)
        return computes_alike(from, TB_F32) && tbi_is_quantized_dtype(to) &&
                       (double)a->low >= tbi_dtype_least(to) && a->low <= a->high &&
                       (double)a->high <= tbi_dtype_greatest(to)
                   ? tbi_quantize(r->graph, to, v[0], v[1], v[2], a)
                   : TB_NO_VALUE;
    const bool whole = to == TB_I32 && tbi_is_integer(from) && tbi_is_integer(zero) &&
                       tbi_is_all(r->graph, v[TBI_SCALE], 1);
    return tbi_is_quantized_dtype(from) && (whole || computes_alike(to, TB_F32)) &&
                   (!a->bits || (a->bits == 4 && is_byte(from)))
               ? tbi_dequantize(r->graph, to, v[0], v[1], v[2], a->bits)
               : TB_NO_VALUE;
}

static tb_value blocks(const rebuilder *r) {
    const tbi_block_format *format = &r->node->attr.blocks;
    tb_value operands[TBI_BLOCK_OPERANDS];
    tbi_block_operands(r->node, operands);
    operands[TBI_OFFSETS] = format->offset ? operands[TBI_OFFSETS] : TB_NO_VALUE;
    operands[TBI_SUPER_SCALES] = format->super ? operands[TBI_SUPER_SCALES] : TB_NO_VALUE;
    return computes_alike(r->node->dtype, TB_F32) && !tbi_blocks_misfit(r->graph, operands, format)
               ? tbi_dequantize_blocks(r->graph, r->node->dtype, operands, format)
               : TB_NO_VALUE;
}

static tb_value scalar(const rebuilder *r) {
    const tbi_node *node = r->node, *const *in = r->in;
    const tbi_op_info *info = &tbi_ops[node->op];
    bool ok = true;
    for (int i = 0; i < node->input_count; i++)
        ok &= tbi_shape_equal(&in[i]->shape, &node->shape);
    switch (node->op) {
    case OP_COPY: ok &= computes_alike(in[0]->dtype, node->dtype); break;
    case OP_CAST: ok &= casts(in[0]->dtype, node->dtype) && casts(node->dtype, in[0]->dtype); break;
    case OP_BITCAST: ok &= is_byte(in[0]->dtype) && is_byte(node->dtype); break;
    case OP_SATURATE:
        ok &= computes_alike(in[0]->dtype, TB_F32) && tbi_is_quantized_dtype(node->dtype);
        break;
    case OP_QUANTIZE:
    case OP_DEQUANTIZE: return ok ? quantized(r) : TB_NO_VALUE;
    case OP_WHERE:
        ok &= in[0]->dtype == TB_BOOL && computes_alike(in[1]->dtype, node->dtype) &&
              computes_alike(in[2]->dtype, node->dtype);
        break;
    case OP_PHILOX:
        for (int i = 0; i < node->input_count; i++)
            ok &= in[i]->dtype == TB_I64 && node->dtype == TB_I64;
        break;
    case OP_CHECK:
        return ok && in[1]->dtype == TB_BOOL
                   ? tbi_check(r->graph, r->value[0], r->value[1], node->data)
                   : TB_NO_VALUE;
    default:
        ok &= obeys(info->rule, in[0]->dtype) &&
              computes_alike(in[0]->dtype, in[node->input_count - 1]->dtype) &&
              computes_alike(node->dtype, info->rule == TBI_PREDICATE ? TB_BOOL : in[0]->dtype);
    }
    return ok ? tbi_scalar_op(r->graph, node->op, node->dtype, r->value[0], r->value[1],
                              r->value[2])
              : TB_NO_VALUE;
}

static tb_value view(const rebuilder *r) {
    tbi_view map = r->node->attr.view;
    map.shape = r->node->shape;
    bool ok = within(map.offset, 0, TBI_MAX_COUNT);
    for (int i = 0; i < map.shape.rank; i++)
        ok &=
            product_fits(1, map.strides[i]) && product_fits(map.shape.dims[i] - 1, map.strides[i]);
    if (ok && tbi_shape_count(&map.shape)) {
        tbi_bounds bounds = tbi_view_bounds(&map);
        ok = bounds.least >= 0 && bounds.end <= r->in[0]->count;
    }
    return ok ? tbi_view_of(r->graph, r->value[0], &map) : TB_NO_VALUE;
}

/* A run checks that the sizes are within their bounds. */
static tb_value cut(const rebuilder *r) {
    const tbi_node *node = r->node;
    bool ok = node->input_count == 1 + __builtin_popcountll((uint64_t)node->attr.reduce.axes);
    for (int i = 1; i < node->input_count; i++) {
        const tbi_node *size = tbi_node_of(r->graph, node->inputs[i]);
        ok &= size->dtype == TB_I64 && !size->shape.rank && !size->constant;
    }
    tb_value sizes[TBI_MAX_RANK];
    if (ok)
        tbi_cut_sizes(node, sizes);
    return ok ? tbi_cut_node(r->graph, r->value[0], sizes) : TB_NO_VALUE;
}

static tb_value pad(const rebuilder *r) {
    const tbi_node *node = r->node, *x = r->in[0];
    const int64_t *before = node->attr.pad.before;
    int64_t after[TBI_MAX_RANK] = {0};
    bool ok = x->shape.rank == node->shape.rank;
    for (int i = 0; ok && i < x->shape.rank; i++) {
        int64_t growth = node->shape.dims[i] - x->shape.dims[i];
        ok = within(before[i], 0, growth);
        after[i] = ok ? growth - before[i] : 0;
    }
    tbi_scalar fill = node->attr.pad.fill;
    if (!tbi_is_float(node->dtype) && node->dtype != TB_C64)
        ok &= tbi_scalar_cast(fill, node->dtype, node->dtype).u == fill.u;
    return ok ? tbi_pad(r->graph, r->value[0], before, after, fill) : TB_NO_VALUE;
}

static tb_value concat(const rebuilder *r, int64_t axis) {
    const tbi_node *node = r->node;
    int64_t left = node->shape.dims[axis];
    for (int i = 0; i < node->input_count; i++) {
        const tbi_node *part = tbi_node_of(r->graph, node->inputs[i]);
        left -= part->shape.dims[axis];
        if (left < 0 || !equal_but(&part->shape, &node->shape, axis, axis + 1) ||
            !computes_alike(part->dtype, node->dtype))
            return TB_NO_VALUE;
    }
    return tbi_concat(r->graph, node->dtype, node->input_count, node->inputs, axis);
}

static tb_value along_an_axis(const rebuilder *r) {
    tb_graph *g = r->graph;
    const tbi_node *node = r->node, *x = r->in[0], *second = r->in[1];
    const tb_value *v = r->value;
    int64_t axis = node->attr.along.axis;
    tb_reduce_op by = (tb_reduce_op)node->attr.along.op;
    if (!within(axis, 0, x->shape.rank - 1) || x->shape.rank != node->shape.rank)
        return TB_NO_VALUE;
    /* A bad index reads element 0, so there has to be one. */
    bool indexes = is_index(second) && equal_but(&x->shape, &second->shape, axis, axis + 1) &&
                   (x->count || !second->count);
    bool computes = tbi_is_real(x->dtype);
    switch (node->op) {
    case OP_CONCAT: return concat(r, axis);
    case OP_GATHER: return indexes ? tbi_gather(g, v[0], v[1], axis) : TB_NO_VALUE;
    case OP_SCATTER:
        return indexes && tbi_shape_equal(&second->shape, &r->in[2]->shape) &&
                       r->in[2]->dtype == x->dtype && (computes || !by)
                   ? tbi_scatter(g, v[0], v[1], v[2], axis, by)
                   : TB_NO_VALUE;
    case OP_SPREAD:
        return second->dtype == TB_I64 && second->shape.rank == 1 &&
                       second->count == x->shape.dims[axis] &&
                       equal_but(&x->shape, &node->shape, axis, axis + 1) &&
                       (x->count || !tbi_shape_count(&node->shape))
                   ? tbi_spread(g, v[0], v[1], axis, node->shape.dims[axis])
                   : TB_NO_VALUE;
    case OP_SCAN: return computes && by ? tbi_scan(g, by, v[0], axis) : TB_NO_VALUE;
    case OP_ARGSORT:
        return computes && node->shape.dims[axis] <= x->shape.dims[axis]
                   ? tbi_argsort(g, v[0], axis, node->attr.along.descending, node->shape.dims[axis])
                   : TB_NO_VALUE;
    default: return tbi_is_float(x->dtype) ? tbi_softmax(g, v[0], axis) : TB_NO_VALUE;
    }
}

static tb_value reduce(const rebuilder *r) {
    const tbi_node *node = r->node;
    tb_reduce_op by = (tb_reduce_op)node->attr.reduce.op;
    return by && tbi_is_real(node->dtype) && computes_alike(node->dtype, r->in[0]->dtype) &&
                   node->shape.rank == r->in[0]->shape.rank
               ? tbi_reduce(r->graph, by, node->dtype, r->value[0], node->attr.reduce.axes)
               : TB_NO_VALUE;
}

static bool can_multiply(const rebuilder *r) {
    return r->in[0]->dtype == r->in[1]->dtype && obeys(TBI_NUMERIC, r->in[0]->dtype);
}

static tb_value matmul(const rebuilder *r) {
    const tbi_shape *a = &r->in[0]->shape, *b = &r->in[1]->shape, *result = &r->node->shape;
    int64_t last = a->rank - 1;
    return can_multiply(r) && last >= 1 && equal_but(a, b, last - 1, last + 1) &&
                   a->dims[last] == b->dims[last - 1] && equal_but(a, result, last, last + 1) &&
                   result->dims[last] == b->dims[last]
               ? tbi_matmul(r->graph, r->value[0], r->value[1])
               : TB_NO_VALUE;
}

/* Adds what the shapes say to the stored part of a window. */
static bool complete_window(const rebuilder *r, tbi_window *w) {
    const tbi_shape *x = &r->in[0]->shape, *result = &r->node->shape;
    int64_t missing = 5 - x->rank, taps = 1;
    if (!within(missing, 0, 2) || !equal_but(x, result, 1, x->rank))
        return false;
    w->batch = x->dims[0];
    w->channels = x->dims[x->rank - 1];
    for (int i = 0; i < 3; i++) {
        w->in[i] = i < missing ? 1 : x->dims[1 + i - missing];
        w->out[i] = i < missing ? 1 : result->dims[1 + i - missing];
        if (!within(w->size[i], 1, INT32_MAX) || !within(w->stride[i], 1, INT32_MAX) ||
            !within(w->dilation[i], 1, INT32_MAX) || !product_fits(w->out[i] + 1, w->stride[i]) ||
            !product_fits(taps, w->size[i]) || !product_fits(w->size[i], w->dilation[i]) ||
            !product_fits(1, w->pad[i]) || (i < missing && (w->size[i] != 1 || w->pad[i])))
            return false;
        taps *= w->size[i];
    }
    return true;
}

static tb_value conv(const rebuilder *r) {
    tbi_window w = r->node->attr.conv.window;
    const tbi_shape *weights = &r->in[1]->shape, *result = &r->node->shape;
    int64_t groups = r->node->attr.conv.groups, last = result->rank - 1;
    bool ok = can_multiply(r) && complete_window(r, &w) && weights->rank == result->rank &&
              groups >= 1 && w.channels % groups == 0 && weights->dims[0] % groups == 0 &&
              weights->dims[last] == w.channels / groups && weights->dims[0] == result->dims[last];
    for (int64_t axis = 1; ok && axis < last; axis++)
        ok = weights->dims[axis] == w.size[3 - last + axis];
    return ok ? tbi_conv(r->graph, r->value[0], r->value[1], &w, groups) : TB_NO_VALUE;
}

static tb_value pool(const rebuilder *r) {
    const tbi_node *node = r->node;
    tbi_window w = node->attr.pool.window;
    tb_reduce_op by = (tb_reduce_op)node->attr.pool.op;
    return (by == TB_MAX || by == TB_SUM) && obeys(TBI_NUMERIC, node->dtype) &&
                   computes_alike(node->dtype, r->in[0]->dtype) && complete_window(r, &w) &&
                   w.channels == node->shape.dims[node->shape.rank - 1]
               ? tbi_pool(r->graph, by, node->dtype, r->value[0], &w)
               : TB_NO_VALUE;
}

/* Whether the operand has this shape and a dtype like `dtype`. If it is `optional`, it may also be
 * left out. */
static bool fits(const tb_graph *graph, tb_value x, bool optional, tb_dtype dtype,
                 tbi_shape shape) {
    const tbi_node *node = tbi_node_of(graph, x);
    return x ? computes_alike(node->dtype, dtype) && tbi_shape_equal(&node->shape, &shape)
             : optional;
}

static tb_value recurrent(const rebuilder *r) {
    const tb_graph *g = r->graph;
    const tbi_recurrent_attr *a = &r->node->attr.recurrent;
    const tbi_node *inputs = r->in[TBI_DATA], *weights = r->in[TBI_WEIGHTS];
    if (inputs->shape.rank != 4 || weights->shape.rank != 3)
        return TB_NO_VALUE;
    tb_value in[TBI_RECURRENT_ROLES];
    for (int role = 0; role < TBI_RECURRENT_ROLES; role++)
        in[role] =
            tbi_node_of(g, r->node->inputs[role])->shape.rank ? r->node->inputs[role] : TB_NO_VALUE;
    const tb_dtype dtype = inputs->dtype;
    const bool lstm = a->cell == TB_LSTM;
    const int64_t *dims = inputs->shape.dims, batch = dims[1], directions = dims[2];
    const int64_t units = dims[3] / tbi_gates_of(a->cell), width = weights->shape.dims[2];
    bool ok =
        tbi_is_float(dtype) && weights->dtype == dtype && dims[0] > 0 && a->clip >= 0 &&
        within(a->reverse, 0, 1) && within(directions, 1, 2 - a->reverse) &&
        within(a->coupled, 0, lstm) && within(a->resets_first, 0, a->cell == TB_GRU) &&
        dims[3] % tbi_gates_of(a->cell) == 0 && product_fits(dims[0] + 2, batch) &&
        product_fits((dims[0] + 2) * batch, directions * tbi_max(dims[3], width)) &&
        fits(g, in[TBI_WEIGHTS], false, dtype, TBI_SHAPE(directions, dims[3], width)) &&
        fits(g, in[TBI_FIRST_HIDDEN], false, dtype, TBI_SHAPE(directions, batch, width)) &&
        fits(g, in[TBI_FIRST_CELL], !lstm, dtype, TBI_SHAPE(directions, batch, units)) &&
        fits(g, in[TBI_STEP_COUNTS], true, TB_I32, TBI_SHAPE(batch)) &&
        fits(g, in[TBI_GATE_VECTOR], true, dtype, TBI_SHAPE(directions, (lstm ? 3 : 1) * units)) &&
        fits(g, in[TBI_PROJECTION], width == units, dtype, TBI_SHAPE(directions, width, units));
    if (in[TBI_PROJECTION])
        ok &= lstm && units && width && tbi_node_of(g, in[TBI_PROJECTION])->dtype == dtype;
    return ok ? tbi_recurrent(r->graph, in, a) : TB_NO_VALUE;
}

static bool is_vector(const tbi_node *node, tb_dtype dtype, int64_t count) {
    return node->dtype == dtype && node->shape.rank == 1 && node->count == count;
}

static bool is_wide_float(const tbi_node *node) {
    return node->dtype == TB_F32 || node->dtype == TB_F64;
}

static tb_value nms(const rebuilder *r) {
    const tbi_node *scores = r->in[TBI_DATA];
    const int64_t last = scores->shape.rank - 1;
    if (!within(last, 0, TB_MAX_RANK - 1) || !is_wide_float(scores))
        return TB_NO_VALUE;
    tbi_shape corners = scores->shape;
    corners.dims[corners.rank++] = 4;
    const int64_t limit = r->node->shape.dims[last] - 1, count = scores->shape.dims[last];
    bool ok = tbi_shape_equal(&r->in[TBI_BOXES]->shape, &corners) && within(limit, 1, count) &&
              count <= TBI_MOST_BOXES;
    for (int i = TBI_BOXES; i < r->node->input_count; i++)
        ok &= r->in[i]->dtype == (i == TBI_BOX_COUNT ? TB_I64 : scores->dtype) &&
              (i == TBI_BOXES || !r->in[i]->shape.rank);
    return ok ? tbi_nms(r->graph, r->value, (tbi_box_form)r->node->attr.nms.form, limit)
              : TB_NO_VALUE;
}

static tb_value roi(const rebuilder *r) {
    const tbi_node *node = r->node, *x = r->in[TBI_DATA], *boxes = r->in[TBI_BOXES];
    const int64_t *dims = node->shape.dims;
    const tbi_shape corners = TBI_SHAPE(dims[0], 4);
    const tbi_roi_options options = tbi_roi_geometry_of(node, &x->shape).options;
    return tbi_is_float(x->dtype) && x->shape.rank == 4 && node->shape.rank == 4 &&
                   x->shape.dims[3] == dims[3] && dims[1] && dims[2] &&
                   boxes->dtype == tbi_compute_dtype(x->dtype) &&
                   tbi_shape_equal(&boxes->shape, &corners) &&
                   is_vector(r->in[TBI_PICTURES], TB_I64, dims[0]) &&
                   within(options.ratio, 0, TBI_MOST_SAMPLING_RATIO)
               ? tbi_roi(r->graph, r->value, &options)
               : TB_NO_VALUE;
}

static tb_value fft(const rebuilder *r) {
    const tbi_node *x = r->in[TBI_DATA];
    const bool inverse = r->node->attr.fft.inverse, real = r->node->attr.fft.real;
    const int64_t rank = x->shape.rank;
    return is_wide_float(x) && rank >= 2 && x->shape.dims[rank - 1] == 2 &&
                   tbi_fft_takes(x->shape.dims[rank - 2] - (real && inverse))
               ? tbi_fft(r->graph, r->value[0], inverse, real, r->node->attr.fft.scale)
               : TB_NO_VALUE;
}

static tb_value solve(const rebuilder *r) {
    const tbi_shape *shape = &r->in[TBI_DATA]->shape;
    return is_wide_float(r->in[TBI_DATA]) && shape->rank == 3 && shape->dims[1] <= shape->dims[2]
               ? tbi_solve(r->graph, r->value[0], r->node->attr.solve.triangular)
               : TB_NO_VALUE;
}

static tb_value grouped_matmul(const rebuilder *r) {
    const tbi_shape *x = &r->in[TBI_DATA]->shape, *weights = &r->in[TBI_WEIGHTS]->shape;
    return can_multiply(r) && tbi_is_float(r->in[TBI_DATA]->dtype) && x->rank == 2 &&
                   weights->rank == 3 && weights->dims[0] && weights->dims[1] == x->dims[1] &&
                   weights->dims[2] == r->node->shape.dims[1] &&
                   x->dims[0] == r->node->shape.dims[0] &&
                   is_vector(r->in[TBI_GROUP_ENDS], TB_I64, weights->dims[0])
               ? tbi_grouped_matmul(r->graph, r->value[0], r->value[1], r->value[2])
               : TB_NO_VALUE;
}

static tb_value attention(const rebuilder *r) {
    /* The attributes say whether the last operands are lengths and sinks. One more is the mask. */
    tbi_node node = *r->node;
    tbi_attention_attr *a = &node.attr.attention;
    a->roles |= 1 << TBI_QUERIES | 1 << TBI_KEYS | 1 << TBI_VALUES;
    if (node.input_count > tbi_attention_place(a, TBI_MAX_ROLES))
        a->roles |= 1 << TBI_MASK;
    if (node.input_count != tbi_attention_place(a, TBI_MAX_ROLES))
        return TB_NO_VALUE;
    tb_value in[TBI_MAX_ROLES];
    tbi_attention_operands(&node, in);
    const tbi_node *q = r->in[TBI_QUERIES], *k = r->in[TBI_KEYS], *v = r->in[TBI_VALUES];
    const tbi_node *mask = tbi_node_of(r->graph, in[TBI_MASK]);
    const int64_t heads = q->shape.dims[1], key_heads = k->shape.dims[1], keys = k->shape.dims[2];
    bool ok = tbi_is_float(q->dtype) && k->dtype == q->dtype && v->dtype == q->dtype &&
              q->shape.rank == 4 && equal_but(&q->shape, &k->shape, 1, 3) &&
              (key_heads == heads || (key_heads && heads % key_heads == 0)) &&
              equal_but(&k->shape, &v->shape, 3, 4) && equal_but(&q->shape, &node.shape, 3, 4) &&
              node.shape.dims[3] == v->shape.dims[3] &&
              product_fits(tbi_shape_span(&q->shape, 0, 3), keys) && tbi_is_softcap(a->softcap) &&
              (a->window == 0 || (a->window > 0 && a->causal));
    if (in[TBI_MASK])
        ok &= tbi_is_float(mask->dtype) && equal_but(&q->shape, &mask->shape, 3, 4) &&
              mask->shape.dims[3] == keys;
    if (in[TBI_LENGTHS])
        ok &= is_vector(tbi_node_of(r->graph, in[TBI_LENGTHS]), TB_I32, q->shape.dims[0]) &&
              keys <= INT32_MAX;
    if (in[TBI_SINKS])
        ok &= is_vector(tbi_node_of(r->graph, in[TBI_SINKS]), tbi_compute_dtype(q->dtype), heads);
    return ok ? tbi_attention(r->graph, in, a) : TB_NO_VALUE;
}

static tb_value iota(const rebuilder *r) {
    return tbi_iota(r->graph, r->node->shape.dims[0]);
}

static tb_value param(const rebuilder *r) {
    int64_t index = r->node->attr.index;
    return within(index, 0, TBI_MODEL_PARAMS - 1) ? tbi_param(r->graph, TB_I64, index)
                                                  : TB_NO_VALUE;
}

static bool are_alike(const tbi_node *a, const tbi_node *b) {
    return a->dtype == b->dtype && tbi_shape_equal(&a->shape, &b->shape);
}

static bool is_one(const tbi_node *node, tb_dtype dtype) {
    return node->dtype == dtype && !node->shape.rank;
}

/* It has its bodies already, each of which has been checked as a graph. */
static tb_value control(const rebuilder *r) {
    const tbi_node *node = r->node;
    const int results = tbi_result_count(node);
    const int64_t has_condition = node->attr.control.has_condition;
    bool ok = is_one(node, TB_I64) && is_one(r->in[0], node->op == OP_IF ? TB_BOOL : TB_I64);
    if (node->op == OP_LOOP)
        ok &= results < node->input_count && within(has_condition, 0, results > 0) &&
              (!has_condition || is_one(r->in[1], TB_BOOL));
    for (int side = 0; ok && side < tbi_body_count(node); side++) {
        const tb_graph *body = tbi_body(node, side);
        ok = body->inputs.count == node->input_count && body->outputs.count == results;
        for (int i = 0; ok && i < node->input_count; i++)
            ok = are_alike(tbi_node_of(body, body->inputs.items[i].value),
                           tbi_node_of(r->graph, node->inputs[i]));
        for (int i = 0; ok && i < results; i++)
            ok = are_alike(tbi_output_node(body, i),
                           node->op == OP_LOOP ? tbi_node_of(r->graph, node->inputs[1 + i])
                                               : tbi_output_node(tbi_body(node, 0), i));
    }
    return ok ? tbi_add_node(r->graph, node) : TB_NO_VALUE;
}

static tb_value projection(const rebuilder *r) {
    const int64_t index = r->node->attr.index;
    return tbi_has_bodies(r->in[0]) && within(index, 0, tbi_result_count(r->in[0]) - 1)
               ? tbi_projection(r->graph, r->value[0], (int)index)
               : TB_NO_VALUE;
}

typedef struct rule {
    tb_value (*rebuild)(const rebuilder *r);
    int least_inputs, most_inputs;
} rule;

static const rule rules[OP_COUNT] = {
    [OP_PARAM] = {param, 0, 0},
    [OP_IOTA] = {iota, 0, 0},
    [OP_LOOP] = {control, 1, INT32_MAX},
    [OP_IF] = {control, 1, INT32_MAX},
    [OP_PROJECTION] = {projection, 1, 1},
    [OP_VIEW] = {view, 1, 1},
    [OP_CUT] = {cut, 2, 1 + TB_MAX_RANK},
    [OP_COPY] = {scalar, 1, 1},
    [OP_CAST] = {scalar, 1, 1},
    [OP_WHERE] = {scalar, 3, 3},
    [OP_PHILOX] = {scalar, 3, 3},
    [OP_CHECK] = {scalar, 2, 2},
    [OP_BITCAST] = {scalar, 1, 1},
    [OP_SATURATE] = {scalar, 1, 1},
    [OP_QUANTIZE] = {scalar, 3, 3},
    [OP_DEQUANTIZE] = {scalar, 3, 3},
    [OP_DEQUANTIZE_BLOCKS] = {blocks, 4, 4},
    [OP_PAD] = {pad, 1, 1},
    [OP_GATHER] = {along_an_axis, 2, 2},
    [OP_REDUCE] = {reduce, 1, 1},
    [OP_CONCAT] = {along_an_axis, 1, INT32_MAX},
    [OP_MATMUL] = {matmul, 2, 2},
    [OP_CONV] = {conv, 2, 2},
    [OP_RECURRENT] = {recurrent, TBI_RECURRENT_ROLES, TBI_RECURRENT_ROLES},
    [OP_POOL] = {pool, 1, 1},
    [OP_SCAN] = {along_an_axis, 1, 1},
    [OP_ARGSORT] = {along_an_axis, 1, 1},
    [OP_SCATTER] = {along_an_axis, 3, 3},
    [OP_SPREAD] = {along_an_axis, 2, 2},
    [OP_NMS] = {nms, 4, 5},
    [OP_ROI] = {roi, 3, 3},
    [OP_FFT] = {fft, 1, 1},
    [OP_SOLVE] = {solve, 1, 1},
    [OP_GROUPED_MATMUL] = {grouped_matmul, 3, 3},
    [OP_SOFTMAX] = {along_an_axis, 1, 1},
    [OP_ATTENTION] = {attention, 3, 6},
};

tb_status tbi_rebuild_node(tb_graph *graph, const tbi_node *node, tb_value *value) {
    int arity = tbi_ops[node->op].arity;
    rule found = arity ? (rule){scalar, arity, arity} : rules[node->op];
    rebuilder r = {.graph = graph, .node = node};
    for (int i = 0; i < TBI_COUNT(r.in); i++) {
        r.value[i] = i < node->input_count ? node->inputs[i] : TB_NO_VALUE;
        r.in[i] = tbi_node_of(graph, r.value[i]);
    }
    bool ok = found.rebuild && within(node->input_count, found.least_inputs, found.most_inputs);
    for (int i = 0; i < node->input_count; i++)
        ok &= !tbi_is_cut(graph, node->inputs[i]);
    *value = ok ? found.rebuild(&r) : TB_NO_VALUE;
    TBI_TRY(tb_graph_status(graph));
    const tbi_node *made = tbi_node_of(graph, *value);
    if (!*value || made->dtype != node->dtype || !tbi_shape_equal(&made->shape, &node->shape))
        return tbi_fail(TB_ERROR_FORMAT, "its operands, attributes and result do not fit together");
    return TB_OK;
}
