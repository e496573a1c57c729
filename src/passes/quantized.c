#include "passes/quantized.h"

#include "graph/builder/shorthand.h"

/* Copies and casts between a DEQUANTIZE and its reader. */
enum { MOST_STEPS = 4 };

bool tbi_is_single(const tb_graph *g, tb_value x) {
    return tbi_node_of(g, tbi_source(g, x, NULL))->count == 1;
}

tb_value tbi_single_as(tb_graph *g, tb_value x, const tbi_shape *shape) {
    return tbi_view_of(g, tbi_source(g, x, NULL), &(tbi_view){.shape = *shape});
}

static bool only_passes_on(const tb_graph *g, const tbi_node *node) {
    return node->op == OP_COPY ||
           (node->op == OP_CAST && tbi_compute_dtype(node->dtype) == TB_F32 &&
            tbi_compute_dtype(tbi_node_of(g, node->inputs[0])->dtype) == TB_F32);
}

const tbi_node *tbi_dequantizer_of(const tb_graph *g, tb_value x) {
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, NULL));
    for (int i = 0; i < MOST_STEPS && only_passes_on(g, node); i++)
        node = tbi_node_of(g, tbi_source(g, node->inputs[0], NULL));
    return node->op == OP_DEQUANTIZE || node->op == OP_DEQUANTIZE_BLOCKS ? node : NULL;
}

bool tbi_are_stored_alike(const tb_graph *g, tb_value a, tb_value b) {
    const tbi_node *one = tbi_dequantizer_of(g, a), *other = tbi_dequantizer_of(g, b);
    if (!one || !other || one->op != other->op)
        return one == other;
    const bool in_blocks = one->op == OP_DEQUANTIZE_BLOCKS;
    bool alike = memcmp(&one->attr, &other->attr, tbi_attr_bytes(one->op)) == 0 &&
                 (!in_blocks || one->shape.dims[1] == other->shape.dims[1]);
    for (int i = 0; i < (in_blocks ? one->input_count : 1); i++)
        alike &= tbi_node_of(g, one->inputs[i])->dtype == tbi_node_of(g, other->inputs[i])->dtype;
    return alike;
}

/* A view of a scale or zero point; TB_NO_VALUE if it would have to be written out. */
static tb_value viewed(tb_graph *g, tb_value parameter, const tbi_view *view) {
    tbi_view own;
    const tb_value source = tbi_source(g, parameter, &own);
    if (tbi_is_single(g, parameter))
        return tbi_single_as(g, parameter, &view->shape);
    return tbi_view_compose(view, &own, &own) ? tbi_view_of(g, source, &own) : TB_NO_VALUE;
}

static bool are_one_number(tb_graph *g, tb_value a, tb_value b) {
    double number;
    return tbi_is_single(g, a) && (tbi_source(g, a, NULL) == tbi_source(g, b, NULL) ||
                                   (tbi_is_number(g, a, &number) && tbi_is_all(g, b, number)));
}

/* The scale or zero point of a concat, from those of its parts, which it overwrites. Unless they
 * are one number, they must be constants that vary along the concat's axis alone. */
static tb_value joined(tb_graph *g, const tbi_node *concat, tb_value *parts) {
    const int64_t axis = concat->attr.along.axis;
    bool same = true;
    for (int i = 0; i < concat->input_count; i++)
        same &= are_one_number(g, parts[0], parts[i]);
    if (same)
        return tbi_single_as(g, parts[0], &concat->shape);
    if (!concat->constant)
        return TB_NO_VALUE;
    bool whole = true;
    for (int i = 0; i < concat->input_count; i++)
        whole &= tbi_is_integer(dtype_of(g, parts[i]));
    for (int i = 0; i < concat->input_count; i++) {
        const int64_t length = shape_of(g, parts[i]).dims[axis];
        const tb_value small = tbi_unbroadcast(g, parts[i], 0);
        if (count_of(g, small) != shape_of(g, small).dims[axis])
            return TB_NO_VALUE;
        parts[i] = tbi_reshape(g, tbi_cast(g, small, whole ? TB_I32 : TB_F32),
                               TBI_SHAPE(count_of(g, small)));
        parts[i] = tbi_expand(g, parts[i], &(tbi_shape){1, {length}});
    }
    const tb_value all = tbi_concat(g, dtype_of(g, parts[0]), concat->input_count, parts, 0);
    return tbi_lay_along(g, all, &concat->shape, axis);
}

static bool find_within(tb_graph *g, tb_value x, int steps, tbi_quantized *q);

/* NOLINTNEXTLINE(misc-no-recursion): `steps` deep */
static bool find_joined(tb_graph *g, const tbi_node *concat, int steps, tbi_quantized *q) {
    const int count = concat->input_count;
    *q = (tbi_quantized){0};
    for (int i = 0; i < count; i++)
        if (!tbi_dequantizer_of(g, concat->inputs[i]))
            return false;
    tb_value *codes = TBI_NEW(&g->arena, tb_value, 3 * (size_t)count);
    if (!codes) {
        tbi_graph_out_of_memory(g);
        return false;
    }
    tb_value *scales = codes + count, *zeros = scales + count;
    for (int i = 0; i < count; i++) {
        tbi_quantized part;
        if (!find_within(g, concat->inputs[i], steps, &part) ||
            (i && dtype_of(g, part.codes) != dtype_of(g, codes[0])))
            return false;
        codes[i] = part.codes, scales[i] = part.scale, zeros[i] = part.zero;
        q->bits = !i || q->bits == part.bits ? part.bits : 0;
    }
    q->codes = tbi_concat(g, dtype_of(g, codes[0]), count, codes, concat->attr.along.axis);
    q->scale = joined(g, concat, scales);
    q->zero = joined(g, concat, zeros);
    return q->scale && q->zero;
}

/* NOLINTNEXTLINE(misc-no-recursion): `steps` deep */
static bool find_within(tb_graph *g, tb_value x, int steps, tbi_quantized *q) {
    tbi_view view;
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, &view));
    if (node->op == OP_DEQUANTIZE) {
        *q = (tbi_quantized){node->inputs[TBI_DATA], node->inputs[TBI_SCALE],
                             node->inputs[TBI_ZERO_POINT], node->attr.quant.bits};
    } else if (steps && only_passes_on(g, node) && find_within(g, node->inputs[0], steps - 1, q)) {
        q->codes = tbi_dense(g, q->codes);
    } else if (!steps || node->op != OP_CONCAT || !node->constant ||
               !find_joined(g, node, steps - 1, q)) {
        return false;
    }
    *q = (tbi_quantized){tbi_view_of(g, q->codes, &view), viewed(g, q->scale, &view),
                         viewed(g, q->zero, &view), q->bits};
    /* The sums of a product are dequantized where they are, in its epilogue. */
    return q->codes && q->scale && q->zero && tbi_is_quantized_dtype(dtype_of(g, q->codes));
}

bool tbi_find_quantized(tb_graph *g, tb_value x, tbi_quantized *found) {
    return find_within(g, x, MOST_STEPS, found);
}

static tb_value dequantized(tb_graph *g, const tbi_node *node, const tbi_quantized *q) {
    return tbi_dequantize(g, node->dtype, q->codes, q->scale, q->zero, q->bits);
}

tb_value tbi_take_as_scale(tb_graph *g, const tbi_node *node) {
    tbi_quantized q;
    if (tbi_compute_dtype(node->dtype) != TB_F32 || !tbi_find_quantized(g, node->inputs[0], &q) ||
        !tbi_is_all(g, q.scale, 1))
        return TB_NO_VALUE;
    q.scale = node->inputs[1];
    return dequantized(g, node, &q);
}

/* The scale or zero point of each element that a gather takes. */
static tb_value taken(tb_graph *g, const tbi_node *gather, tb_value parameter) {
    const int64_t axis = gather->attr.along.axis;
    tbi_view view, places;
    tbi_source(g, parameter, &view);
    if (!view.strides[axis])
        return tbi_expand(g, tbi_slice(g, parameter, axis, 0, 1, 1), &gather->shape);
    tb_value indices = gather->inputs[TBI_INDICES];
    tbi_source(g, indices, &places);
    for (int i = 0; i < view.shape.rank; i++)
        if (!view.strides[i] && !places.strides[i]) {
            parameter = tbi_slice(g, parameter, i, 0, 1, 1);
            indices = tbi_slice(g, indices, i, 0, 1, 1);
        }
    return tbi_expand(g, tbi_gather(g, parameter, indices, axis), &gather->shape);
}

static tb_value gather_codes(tb_graph *g, const tbi_node *node) {
    tbi_quantized q;
    if (!tbi_find_quantized(g, node->inputs[TBI_DATA], &q))
        return tbi_gather_blocks(g, node);
    q.codes = tbi_gather(g, q.codes, node->inputs[TBI_INDICES], node->attr.along.axis);
    q.scale = taken(g, node, q.scale);
    q.zero = taken(g, node, q.zero);
    return dequantized(g, node, &q);
}

/* Whether a max pool or a pad gives the same on the codes, and if so, with which attributes. */
static bool works_on_codes(tb_graph *g, const tbi_quantized *q, tbi_node *node) {
    double scale, zero;
    node->dtype = dtype_of(g, q->codes);
    if (!tbi_is_integer(node->dtype) || !tbi_is_single(g, q->zero) ||
        !tbi_is_number(g, q->scale, &scale) || !(scale > 0) || isinf(scale))
        return false;
    if (node->op == OP_POOL)
        return tbi_every_window_reads(&node->attr.pool.window);
    if (node->attr.pad.fill.u || !tbi_is_number(g, q->zero, &zero))
        return false;
    node->attr.pad.fill = tbi_scalar_saturate(zero, node->dtype);
    return tbi_scalar_cast(node->attr.pad.fill, node->dtype, TB_F64).f == zero;
}

static tb_value move_codes(tb_graph *g, const tbi_node *node) {
    tbi_quantized q;
    tbi_node moved = *node;
    if (!tbi_find_quantized(g, node->inputs[TBI_DATA], &q) || !works_on_codes(g, &q, &moved))
        return TB_NO_VALUE;
    moved.inputs = &q.codes;
    q.codes = tbi_add_node(g, &moved);
    q.scale = tbi_single_as(g, q.scale, &node->shape);
    q.zero = tbi_single_as(g, q.zero, &node->shape);
    return dequantized(g, node, &q);
}

/* Where the operand is itself a difference of integers, the two zero points are added. */
static tb_value dequantize_once(tb_graph *g, const tbi_node *node) {
    tbi_quantized q;
    const tb_value zero = node->inputs[TBI_ZERO_POINT];
    if (!tbi_is_integer(dtype_of(g, zero)) || !tbi_find_quantized(g, node->inputs[TBI_DATA], &q))
        return TB_NO_VALUE;
    q.scale = node->inputs[TBI_SCALE];
    q.zero = tbi_apply_shrunk(g, OP_ADD, TB_I32, tbi_cast_shrunk(g, q.zero, TB_I32),
                              tbi_cast_shrunk(g, zero, TB_I32));
    return dequantized(g, node, &q);
}

/* Gives `r->user` a flag for each value that follows a product. */
static void find_inexact(tbi_rewriter *r) {
    bool *inexact = r->user = TBI_NEW(&r->arena, bool, r->from->nodes.count);
    for (tb_value v = 1; inexact && v < r->from->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(r->from, v);
        inexact[v] = tbi_node_products(node) > 0;
        for (int i = 0; i < node->input_count; i++)
            inexact[v] |= inexact[node->inputs[i]];
    }
}

static tb_value quantized_form(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    tbi_quantized q;
    switch (node->op) {
    case OP_QUANTIZE: return tbi_requantize(r, node, ((const bool *)r->user)[r->old]);
    case OP_DEQUANTIZE: return dequantize_once(g, node);
    case OP_MATMUL:
    case OP_CONV: return tbi_quantized_product(g, node);
    case OP_ADD:
    case OP_MUL: return tbi_rescale_sums(r, node);
    case OP_GATHER: return gather_codes(g, node);
    case OP_PAD: return move_codes(g, node);
    case OP_POOL:
        return node->attr.pool.op == TB_MAX ? move_codes(g, node) : tbi_quantized_product(g, node);
    case OP_CONCAT:
        return find_joined(g, node, MOST_STEPS, &q) ? dequantized(g, node, &q) : TB_NO_VALUE;
    default: return TB_NO_VALUE;
    }
}

static tb_value keep_quantized(tbi_rewriter *r, const tbi_node *node) {
    const tb_value value = quantized_form(r, node);
    return value ? value : tbi_keep(r, node);
}

static bool quantizes(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target, (void)graph;
    return node->op == OP_QUANTIZE || node->op == OP_DEQUANTIZE || node->op == OP_DEQUANTIZE_BLOCKS;
}

const tbi_pass tbi_quantized_pass = {
    .rule = keep_quantized, .may_change = quantizes, .start = find_inexact};

static bool needs_lowering(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)graph;
    return (node->op == OP_QUANTIZE || node->op == OP_DEQUANTIZE) &&
           (target->folding || !node->constant);
}

static tb_value lower(tbi_rewriter *r, const tbi_node *node) {
    return node->op == OP_QUANTIZE || node->op == OP_DEQUANTIZE
               ? tbi_lower_quantized(r->graph, node)
               : tbi_keep(r, node);
}

const tbi_pass tbi_lower_quantized_pass = {.rule = lower, .may_change = needs_lowering};
