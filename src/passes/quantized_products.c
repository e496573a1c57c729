/* Products of dequantized operands. With zero points x0 and w0, and sums over the depth k,
 *
 *     sum (x - x0) (w - w0)  =  sum x w  -  w0 sum x  -  x0 (sum w - k w0)
 *
 * so a kernel multiplies the bytes as they are. The second term is there only if the weights have
 * a zero point, and the third becomes the zero point of the result. A convolution pads with x0. */
#include "graph/builder/shorthand.h"
#include "passes/quantized.h"

/* Up to this depth, no sum leaves an i32. */
enum { MOST_DEPTH = 1 << 15 };

static const int64_t transpose[] = {1, 0};

/* Narrow products */

/* `parameter` without the axes from `first` up to `end`, which stay with size 1; TB_NO_VALUE if it
 * varies along one of them. */
static tb_value fixed_along(tb_graph *g, tb_value parameter, int64_t first, int64_t end) {
    parameter = tbi_unbroadcast(g, parameter, 0);
    const tbi_shape shape = shape_of(g, parameter);
    return tbi_shape_span(&shape, first, end) == 1 ? parameter : TB_NO_VALUE;
}

/* Whether an operand is bytes whose scale and zero point are fixed along the axes that are summed.
 * Those two then lose their broadcast axes. */
static bool find_factor(tb_graph *g, tb_value x, int64_t first, int64_t end, tbi_quantized *q) {
    if (!tbi_find_quantized(g, x, q) || tb_dtype_size(dtype_of(g, q->codes)) != 1)
        return false;
    q->scale = fixed_along(g, q->scale, first, end);
    q->zero = fixed_along(g, q->zero, first, end);
    return q->scale && q->zero;
}

static bool can_multiply(tb_graph *g, const tbi_quantized *x, const tbi_quantized *w) {
    if (tbi_is_fp8(dtype_of(g, x->codes)) && tbi_is_fp8(dtype_of(g, w->codes)))
        return tbi_is_all(g, x->zero, 0) && tbi_is_all(g, w->zero, 0);
    return tbi_is_int8(dtype_of(g, x->codes)) && tbi_is_int8(dtype_of(g, w->codes)) &&
           tbi_is_integer(dtype_of(g, x->zero)) && tbi_is_integer(dtype_of(g, w->zero));
}

/* Makes integer weights i8. */
static void make_signed(tb_graph *g, tbi_quantized *w) {
    if (dtype_of(g, w->codes) != TB_U8)
        return;
    tbi_view view;
    const tb_value source = tbi_source(g, w->codes, &view);
    w->codes = tbi_view_of(
        g, tbi_bitcast(g, tbi_apply_number(g, OP_XOR, TB_U8, source, 128), TB_I8), &view);
    w->zero = tbi_apply_number(g, OP_SUB, TB_I32, tbi_cast(g, w->zero, TB_I32), 128);
}

static tb_value sum_along(tb_graph *g, tb_value codes, int64_t axis) {
    codes = tbi_cast(g, codes, TB_I32);
    return shape_of(g, codes).dims[axis] == 1
               ? codes
               : tbi_reduce(g, TB_SUM, TB_I32, codes, (int64_t)1 << axis);
}

/* The three terms above, and the factors' parameters in shapes that expand to the result's. */
typedef struct terms {
    tb_value products;
    tb_value data_sums;   /* only if the weights have a zero point */
    tb_value weight_sums; /* only if the data has one */
    tbi_quantized x, w;
    int64_t depth;
} terms;

static tb_value times(tb_graph *g, tb_dtype dtype, const tbi_shape *shape, tb_value a, tb_value b) {
    return tbi_apply_shrunk(g, OP_MUL, dtype, tbi_expand(g, tbi_cast(g, a, dtype), shape),
                            tbi_cast(g, b, dtype));
}

static tb_value add_up(tb_graph *g, const tbi_node *node, const terms *t) {
    const tbi_shape *shape = &node->shape;
    tb_value sums = t->products, zero = TB_NO_VALUE;
    if (t->data_sums)
        sums = tbi_apply(g, OP_SUB, TB_I32, sums, times(g, TB_I32, shape, t->data_sums, t->w.zero));
    if (t->weight_sums) {
        zero = t->weight_sums;
        if (t->data_sums)
            zero = tbi_apply(g, OP_SUB, TB_I32, zero,
                             tbi_apply_number(g, OP_MUL, TB_I32, tbi_cast(g, t->w.zero, TB_I32),
                                              (double)t->depth));
        zero = times(g, TB_I32, shape, zero, t->x.zero);
    }
    const tb_value scale =
        tbi_is_float(node->dtype) ? times(g, TB_F32, shape, t->x.scale, t->w.scale) : TB_NO_VALUE;
    return tbi_dequantize(g, node->dtype, sums, scale, zero, 0);
}

static bool sums_fit(const tbi_node *node, const terms *t, tb_dtype codes) {
    return node->dtype == TB_I32 || (tbi_compute_dtype(node->dtype) == TB_F32 &&
                                     (t->depth <= MOST_DEPTH || tbi_is_fp8(codes)));
}

static tb_value narrow_matmul(tb_graph *g, const tbi_node *node) {
    const int64_t last = node->shape.rank - 1;
    terms t = {.depth = node->attr.matmul.k};
    if (!find_factor(g, node->inputs[TBI_DATA], last, last + 1, &t.x) ||
        !find_factor(g, node->inputs[TBI_WEIGHTS], last - 1, last, &t.w) ||
        !can_multiply(g, &t.x, &t.w) || !sums_fit(node, &t, dtype_of(g, t.x.codes)))
        return TB_NO_VALUE;
    make_signed(g, &t.w);
    t.products = tbi_narrow_matmul(g, t.x.codes, t.w.codes);
    if (!tbi_is_all(g, t.w.zero, 0))
        t.data_sums = sum_along(g, t.x.codes, last);
    if (!tbi_is_all(g, t.x.zero, 0))
        t.weight_sums = sum_along(g, t.w.codes, last - 1);
    return add_up(g, node, &t);
}

static tb_value ones(tb_graph *g, const tbi_shape *shape) {
    return tbi_expand(g, tbi_number(g, TB_I8, (tbi_scalar){.i = 1}, false), shape);
}

/* Channels-last `x` with the padding of the window written out as `fill`, which may come only with
 * the run. Changes the window to one that needs none. */
static tb_value pad_window(tb_graph *g, tb_value x, tb_value fill, tbi_window *w) {
    const tb_dtype dtype = dtype_of(g, x);
    int64_t before[TBI_MAX_RANK] = {0}, after[TBI_MAX_RANK] = {0};
    for (int i = 1, axis = 5 - rank_of(g, x); axis < 3; i++, axis++) {
        before[i] = tbi_max(w->pad[axis], 0);
        after[i] = tbi_max(tbi_window_overhang(w, axis), 0);
        w->in[axis] += before[i] + after[i];
        w->pad[axis] -= before[i];
    }
    /* A PAD's own fill is a fixed number, so the data is moved to where that is zero. */
    x = tbi_pad(g, tbi_apply(g, OP_XOR, dtype, x, fill), before, after, (tbi_scalar){0});
    return tbi_apply(g, OP_XOR, dtype, x, fill);
}

/* Gives the number that a window pads the data with, or writes the padding out. False if the zero
 * point may be no code. */
static bool pad_with_zero_point(tb_graph *g, tbi_quantized *x, tbi_window *window, int64_t *fill) {
    const tb_dtype dtype = dtype_of(g, x->codes);
    double zero = 0;
    if (tbi_window_is_padded(window) && !tbi_is_number(g, x->zero, &zero)) {
        if (dtype_of(g, x->zero) != dtype)
            return false;
        x->codes = pad_window(g, x->codes, x->zero, window);
    }
    *fill = (int64_t)fmin(fmax(zero, tbi_dtype_least(dtype)), tbi_dtype_greatest(dtype));
    return (double)*fill == zero;
}

/* `t` has the factors. The parameters of the weights vary with the filter alone. */
static tb_value narrow_conv(tb_graph *g, const tbi_node *node, terms *t, tbi_window window,
                            int64_t groups) {
    tbi_shape weights = shape_of(g, t->w.codes);
    const int64_t filters = weights.dims[0];
    int64_t fill;
    t->depth = tbi_shape_span(&weights, 1, weights.rank);
    if (!can_multiply(g, &t->x, &t->w) || !sums_fit(node, t, dtype_of(g, t->x.codes)) ||
        !pad_with_zero_point(g, &t->x, &window, &fill))
        return TB_NO_VALUE;
    make_signed(g, &t->w);
    t->w.scale = flat(g, t->w.scale);
    t->w.zero = flat(g, t->w.zero);
    t->products = tbi_narrow_conv(g, t->x.codes, t->w.codes, &window, groups, fill);
    if (!tbi_is_all(g, t->w.zero, 0)) {
        weights.dims[0] = groups;
        t->data_sums = tbi_narrow_conv(g, t->x.codes, ones(g, &weights), &window, groups, fill);
        if (groups > 1)
            t->data_sums = tbi_repeat_each(g, t->data_sums, weights.rank - 1, filters / groups);
    }
    if (!tbi_is_all(g, t->x.zero, 0))
        t->weight_sums =
            flat(g, sum_along(g, tbi_reshape(g, t->w.codes, TBI_SHAPE(filters, t->depth)), 1));
    return add_up(g, node, t);
}

static tb_value convolve_codes(tb_graph *g, const tbi_node *node) {
    const int64_t rank = node->shape.rank;
    terms t = {0};
    if (!find_factor(g, node->inputs[TBI_DATA], 0, rank, &t.x) ||
        !find_factor(g, node->inputs[TBI_WEIGHTS], 1, rank, &t.w))
        return TB_NO_VALUE;
    return narrow_conv(g, node, &t, node->attr.conv.window, node->attr.conv.groups);
}

/* The sums of an average pool are a depthwise convolution by ones. */
static tb_value sum_codes(tb_graph *g, const tbi_node *node) {
    enum { MOST_TAPS = 81 };
    const tbi_window *window = &node->attr.pool.window;
    const int64_t rank = node->shape.rank;
    terms t = {0};
    if (tbi_window_taps(window) > MOST_TAPS ||
        !find_factor(g, node->inputs[TBI_DATA], 0, rank, &t.x))
        return TB_NO_VALUE;
    tbi_shape weights = {rank, {window->channels}};
    for (int64_t i = 1; i < rank; i++)
        weights.dims[i] = i < rank - 1 ? window->size[i + 4 - rank] : 1;
    t.w = (tbi_quantized){ones(g, &weights), tbi_number(g, TB_F32, (tbi_scalar){.f = 1}, false),
                          tbi_number(g, TB_I8, (tbi_scalar){.i = 0}, false), 0};
    return narrow_conv(g, node, &t, *window, window->channels);
}

/* Block weights */

/* The first `depth` columns of block weights. */
typedef struct block_matrix {
    tb_value operands[TBI_BLOCK_OPERANDS];
    tbi_block_format format;
    int64_t depth;
} block_matrix;

/* Whether `x` [n, k] is some rows of a DEQUANTIZE_BLOCKS, from their start, in any float dtype. */
static bool find_rows(tb_graph *g, tb_value x, block_matrix *m) {
    tbi_view view, inner;
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, &view));
    if (!tbi_dequantizer_of(g, x))
        return false;
    while (node->op == OP_COPY || node->op == OP_CAST) {
        node = tbi_node_of(g, tbi_source(g, node->inputs[0], &inner));
        if (!tbi_view_compose(&view, &inner, &inner))
            return false;
        view = inner;
    }
    const int64_t k = node->shape.dims[1], rows = view.shape.dims[0];
    m->depth = view.shape.dims[1];
    if (node->op != OP_DEQUANTIZE_BLOCKS || view.offset % k || (rows > 1 && view.strides[0] != k) ||
        view.strides[1] != 1 || m->depth > k)
        return false;
    m->format = node->attr.blocks;
    tbi_block_operands(node, m->operands);
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        if (rank_of(g, m->operands[role]))
            m->operands[role] = tbi_slice(g, m->operands[role], 0, view.offset / k, rows, 1);
    return true;
}

/* Constant weights [n, k] that have a scale for each row are blocks as long as a row. */
static bool find_whole_rows(tb_graph *g, tb_value x, block_matrix *m) {
    tbi_quantized q;
    if (!tbi_node_of(g, x)->constant || !find_factor(g, x, 1, 2, &q) ||
        (tbi_is_fp8(dtype_of(g, q.codes)) && !tbi_is_all(g, q.zero, 0)))
        return false;
    const tbi_shape shape = shape_of(g, x), column = TBI_SHAPE(shape.dims[0], 1);
    const tbi_block_format format = {.bits = q.bits,
                                     .block = tbi_round_up(shape.dims[1], TBI_CODE_GROUP)};
    x = tbi_as_blocks(g, TB_F32, q.codes, tbi_expand(g, q.scale, &column),
                      tbi_expand(g, q.zero, &column), format);
    return find_rows(g, x, m);
}

/* Whether the right operand of a matmul is block weights, or those of siblings side by side. */
static bool find_block_weights(tb_graph *g, tb_value weights, block_matrix *m) {
    const tbi_node *concat = tbi_node_of(g, weights);
    const tb_value rows = tbi_permute(g, weights, transpose);
    if (find_rows(g, rows, m) || find_whole_rows(g, rows, m))
        return true;
    if (concat->op != OP_CONCAT || concat->attr.along.axis != 1 ||
        concat->input_count > TBI_MOST_SIBLINGS)
        return false;
    tb_value parts[TBI_BLOCK_OPERANDS][TBI_MOST_SIBLINGS] = {0};
    for (int i = 0; i < concat->input_count; i++) {
        block_matrix part;
        if (!find_rows(g, tbi_permute(g, concat->inputs[i], transpose), &part) ||
            !tbi_are_stored_alike(g, concat->inputs[0], concat->inputs[i]))
            return false;
        *m = part;
        for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
            parts[role][i] = part.operands[role];
    }
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        if (rank_of(g, m->operands[role]))
            m->operands[role] =
                tbi_concat(g, dtype_of(g, m->operands[role]), concat->input_count, parts[role], 0);
    return true;
}

static tb_value block_matmul(tb_graph *g, const tbi_node *node) {
    block_matrix m = {0};
    if (node->shape.rank != 2 || tbi_compute_dtype(node->dtype) != TB_F32 ||
        !find_block_weights(g, node->inputs[TBI_WEIGHTS], &m))
        return TB_NO_VALUE;
    m.operands[TBI_DATA] = node->inputs[TBI_DATA];
    return tbi_block_matmul(g, m.operands, &m.format);
}

tb_value tbi_quantized_product(tb_graph *g, const tbi_node *node) {
    if (tbi_is_narrow_product(g, node))
        return TB_NO_VALUE;
    if (node->op != OP_MATMUL)
        return node->op == OP_CONV ? convolve_codes(g, node) : sum_codes(g, node);
    const tb_value narrow = narrow_matmul(g, node);
    return narrow ? narrow : block_matmul(g, node);
}

tb_value tbi_gather_blocks(tb_graph *g, const tbi_node *node) {
    tbi_view places;
    block_matrix m;
    tbi_source(g, node->inputs[TBI_INDICES], &places);
    if (node->shape.rank != 2 || node->attr.along.axis != 0 || places.strides[1] ||
        !find_rows(g, node->inputs[TBI_DATA], &m))
        return TB_NO_VALUE;
    const tb_value rows = tbi_reshape(g, tbi_slice(g, node->inputs[TBI_INDICES], 1, 0, 1, 1),
                                      TBI_SHAPE(node->shape.dims[0]));
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++) {
        tbi_shape shape = shape_of(g, m.operands[role]);
        shape.dims[0] = node->shape.dims[0];
        if (shape.rank)
            m.operands[role] =
                tbi_gather(g, m.operands[role], tbi_lay_along(g, rows, &shape, 0), 0);
    }
    return tbi_slice(g, tbi_dequantize_blocks(g, node->dtype, m.operands, &m.format), 1, 0, m.depth,
                     1);
}
