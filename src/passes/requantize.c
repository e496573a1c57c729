/* The arithmetic between a narrow product and the next QUANTIZE. A model spells it step by step:
 * subtract a zero point, scale, add a bias, clamp, divide, round, add a zero point. All of that is
 * linear but the clamp, and becomes saturate(sum * m + b), where m and b are computed once for each
 * channel. A residual add has one more term. */
#include "graph/builder/shorthand.h"
#include "passes/quantized.h"

/* Sums and products that are looked through, and moves that a QUANTIZE moves up through.
 */
enum { MOST_STEPS = 6, MOST_MOVES = 4 };

/* A value as `first` + `fixed` + `rest`, any of which may be missing. `fixed` is cheap to compute.
 * In this order each addition follows a multiplication, and a GPU does the two as one. */
typedef struct linear {
    tbi_rewriter *r;
    tbi_shape shape;
    tb_value divisor; /* of them all; may be missing */
    tb_value first, fixed, rest;
} linear;

static bool is_fixed(tb_graph *g, tb_value x) {
    const tbi_node *source = tbi_node_of(g, tbi_source(g, x, NULL));
    return source->constant || source->count < count_of(g, x) || source->count == 1;
}

/* The node that computes `x` element for element, or else the view that `x` is. */
static const tbi_node *node_under(const tb_graph *g, tb_value x) {
    return tbi_node_of(g, tbi_is_dense(g, x) ? tbi_source(g, x, NULL) : x);
}

/* `x` in the shape of the whole; TB_NO_VALUE if that would take a copy. */
static tb_value in_shape(const linear *l, tb_value x) {
    tb_graph *g = l->r->graph;
    tbi_view view, reshaped;
    const tb_value source = tbi_source(g, x, &view);
    return tbi_view_reshape(&view, &l->shape, &reshaped) ? tbi_view_of(g, source, &reshaped)
                                                         : TB_NO_VALUE;
}

/* Of two factors in the shape of the whole, either of which may be missing. */
static tb_value product_of(tb_graph *g, tb_value a, tb_value b) {
    return a && b ? tbi_apply_shrunk(g, OP_MUL, TB_F32, a, b) : a ? a : b;
}

/* Whether their product has more elements than either, as that of a row and a column has. */
static bool grows(tb_graph *g, tb_value a, tb_value b) {
    if (!a || !b)
        return false;
    const tbi_shape left = shape_of(g, tbi_unbroadcast(g, a, 0)),
                    right = shape_of(g, tbi_unbroadcast(g, b, 0));
    bool wider = false, narrower = false;
    for (int i = 0; i < left.rank; i++) {
        wider |= left.dims[i] > right.dims[i];
        narrower |= left.dims[i] < right.dims[i];
    }
    return wider && narrower;
}

static tb_value reciprocal(tb_graph *g, tb_value x) {
    return tbi_apply_shrunk(g, OP_RECIPROCAL, TB_F32, x, TB_NO_VALUE);
}

/* Dividing keeps a ratio such as 1/2 exact, but is not worth doing for each element. */
static tb_value divided(const linear *l, tb_value factor) {
    tb_graph *g = l->r->graph;
    if (!l->divisor)
        return factor;
    if (!factor || !is_fixed(g, factor) || grows(g, factor, l->divisor))
        return product_of(g, factor, reciprocal(g, l->divisor));
    return tbi_apply_shrunk(g, OP_DIV, TB_F32, factor, l->divisor);
}

static tb_value sum_of(tb_graph *g, tb_value a, tb_value b) {
    return a && b ? tbi_apply(g, OP_ADD, TB_F32, a, b) : a ? a : b;
}

static void add_fixed(linear *l, tb_value term) {
    l->fixed = l->fixed ? tbi_apply_shrunk(l->r->graph, OP_ADD, TB_F32, l->fixed, term) : term;
}

static void add_varying(linear *l, tb_value x, tb_value factor) {
    tb_graph *g = l->r->graph;
    factor = divided(l, factor);
    x = factor && !tbi_is_all(g, factor, 1) ? tbi_apply(g, OP_MUL, TB_F32, x, factor) : x;
    if (l->first)
        l->rest = sum_of(g, l->rest, x);
    else
        l->first = x;
}

/* The DEQUANTIZE that `node` is or only casts, or NULL. */
static const tbi_node *dequantize_in(const tb_graph *g, const tbi_node *node) {
    if (node->op == OP_CAST && node->dtype == TB_F32) {
        node = node_under(g, node->inputs[0]);
        return node->op == OP_DEQUANTIZE && tbi_is_integer(node->dtype) ? node : NULL;
    }
    return node->op == OP_DEQUANTIZE ? node : NULL;
}

/* The operands of a scalar op in the shape of the whole. False if they cannot all be had so. */
static bool operands_of(const linear *l, const tbi_node *node, tb_value *in) {
    for (int i = 0; i < node->input_count; i++)
        if (!(in[i] = in_shape(l, node->inputs[i])))
            return false;
    return true;
}

/* `codes` as floats, by a node that is equal to no other reader's. Shared, it would be stored. */
static tb_value own_cast(const linear *l, tb_value codes) {
    tbi_node cast = tbi_node_start(OP_CAST, TB_F32, &l->shape, 1, &codes);
    cast.attr.index = l->r->old;
    return dtype_of(l->r->graph, codes) == TB_F32 ? codes : tbi_add_node(l->r->graph, &cast);
}

static void add_dequantized(linear *l, const tb_value *in, tb_value factor) {
    tb_graph *g = l->r->graph;
    tb_value codes = in[TBI_DATA];
    const tb_value zero = in[TBI_ZERO_POINT];
    const bool has_zero = !tbi_is_all(g, zero, 0),
               subtracts = has_zero && !is_fixed(g, zero) && dtype_of(g, codes) == TB_I32;
    factor = product_of(g, factor, tbi_is_all(g, in[TBI_SCALE], 1) ? TB_NO_VALUE : in[TBI_SCALE]);
    if (subtracts)
        codes = tbi_apply(g, OP_SUB, TB_I32, codes, zero);
    add_varying(l, own_cast(l, codes), factor);
    if (has_zero && !subtracts) {
        const tb_value negated =
            tbi_apply_shrunk(g, OP_NEG, TB_F32, tbi_cast_shrunk(g, zero, TB_F32), TB_NO_VALUE);
        add_fixed(l, product_of(g, negated, divided(l, factor)));
    }
}

static void add_term(linear *l, tb_value x, tb_value factor, int steps);

/* Adds the result of a scalar op. False unless that is a sum, or linear in one operand. */
/* NOLINTNEXTLINE(misc-no-recursion): `steps` deep */
static bool add_op(linear *l, const tbi_node *node, tb_value factor, int steps) {
    tb_graph *g = l->r->graph;
    tb_value in[2] = {0};
    if ((node->op != OP_ADD && node->op != OP_MUL && node->op != OP_DIV) ||
        !operands_of(l, node, in))
        return false;
    if (node->op == OP_ADD) {
        add_term(l, in[0], factor, steps);
        add_term(l, in[1], factor, steps);
        return true;
    }
    const int fixed = node->op == OP_DIV || !is_fixed(g, in[0]);
    if (!is_fixed(g, in[fixed]) || grows(g, factor, in[fixed]))
        return false;
    const tb_value by = node->op == OP_MUL ? in[fixed] : reciprocal(g, in[fixed]);
    add_term(l, in[1 - fixed], product_of(g, factor, by), steps);
    return true;
}

/* Adds x * factor. */
/* NOLINTNEXTLINE(misc-no-recursion): `steps` deep */
static void add_term(linear *l, tb_value x, tb_value factor, int steps) {
    tb_graph *g = l->r->graph;
    const tbi_node *node = node_under(g, x), *dequantize = dequantize_in(g, node);
    const bool alone = tbi_read_once(l->r, x);
    tb_value in[3] = {0};
    if (is_fixed(g, x) && (!dequantize || node->constant))
        add_fixed(l, divided(l, product_of(g, factor, x)));
    else if (dequantize &&
             (alone || tb_dtype_size(dtype_of(g, dequantize->inputs[TBI_DATA])) < 4) &&
             operands_of(l, dequantize, in))
        add_dequantized(l, in, factor);
    else if (!steps || !alone || !add_op(l, node, factor, steps - 1))
        add_varying(l, x, factor);
}

static tb_value total_of(const linear *l) {
    return sum_of(l->r->graph, sum_of(l->r->graph, l->first, l->fixed), l->rest);
}

/* Whether `x` is a narrow product's sums with nothing but fixed values applied. */
static bool is_scaled_sum(tbi_rewriter *r, tb_value x) {
    tb_graph *g = r->graph;
    for (int step = 0; step < MOST_STEPS && tbi_read_once(r, x); step++) {
        const tbi_node *node = node_under(g, x);
        if (tbi_is_narrow_product(g, node))
            return true;
        if (node->op == OP_DEQUANTIZE)
            return tb_dtype_size(dtype_of(g, node->inputs[TBI_DATA])) == 4;
        if (node->op != OP_CAST &&
            ((node->op != OP_ADD && node->op != OP_MUL) || !is_fixed(g, node->inputs[1])))
            return false;
        x = node->inputs[0];
    }
    return false;
}

tb_value tbi_rescale_sums(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    const int fixed = is_fixed(g, node->inputs[1]);
    linear l = {.r = r, .shape = node->shape};
    if (tbi_compute_dtype(node->dtype) != TB_F32 || !is_fixed(g, node->inputs[fixed]) ||
        !is_scaled_sum(r, node->inputs[1 - fixed]) || !add_op(&l, node, TB_NO_VALUE, MOST_STEPS))
        return TB_NO_VALUE;
    const tb_value total = total_of(&l);
    tbi_node last = *tbi_node_of(g, total);
    if (last.op != OP_ADD && last.op != OP_MUL)
        return tbi_cast(g, total, node->dtype);
    last.dtype = node->dtype;
    return tbi_add_node(g, &last);
}

/* A QUANTIZE without its data. */
typedef struct quantizer {
    tbi_rewriter *r;
    tb_dtype dtype;
    tbi_quant_attr attr;
    tb_value scale, zero;
    bool inexact;
    bool known; /* the scale is one positive number and the zero point a whole one, which are: */
    double step, origin;
} quantizer;

/* Takes relus and clamps by numbers into the range. Rounding keeps order, so that is exact. */
static tb_value without_clamps(quantizer *q, tb_value x) {
    tb_graph *g = q->r->graph;
    const tbi_shape shape = shape_of(g, x);
    for (int step = 0; q->known && step < MOST_STEPS; step++) {
        const tbi_node *node = node_under(g, x);
        double bound = 0;
        if (node->op != OP_RELU && ((node->op != OP_MAXIMUM && node->op != OP_MINIMUM) ||
                                    !tbi_is_number(g, node->inputs[1], &bound) || isnan(bound)))
            break;
        if (!tbi_is_dense(g, node->inputs[0]) || (tbi_is_fp8(q->dtype) && bound != 0))
            break;
        const double code = nearbyint(q->attr.division ? (float)bound / (float)q->step
                                                       : (float)bound * (float)(1 / q->step)) +
                            q->origin;
        *(node->op == OP_MINIMUM ? &q->attr.high : &q->attr.low) =
            (int64_t)fmin(fmax(code, (double)q->attr.low), (double)q->attr.high);
        x = tbi_reshape(g, node->inputs[0], shape);
    }
    return x;
}

/* The codes of `x`, if quantizing it would only give them back. */
static tb_value same_codes(const quantizer *q, tb_value x) {
    tb_graph *g = q->r->graph;
    tbi_quantized from;
    if (!q->known || !tbi_is_int8(q->dtype) || !tbi_find_quantized(g, x, &from) ||
        dtype_of(g, from.codes) != q->dtype || !tbi_is_all(g, from.scale, (float)q->step) ||
        !tbi_is_all(g, from.zero, q->origin))
        return TB_NO_VALUE;
    if ((double)q->attr.low > tbi_dtype_least(q->dtype))
        from.codes = tbi_apply_number(g, OP_MAXIMUM, q->dtype, from.codes, (double)q->attr.low);
    if ((double)q->attr.high < tbi_dtype_greatest(q->dtype))
        from.codes = tbi_apply_number(g, OP_MINIMUM, q->dtype, from.codes, (double)q->attr.high);
    return from.codes;
}

/* Adding the zero point before rounding moves ties, if it is odd. Those are common only where the
 * scale is a power of two. */
static bool rounds_first(const quantizer *q) {
    int exponent;
    return q->known && fmod(q->origin, 2) != 0 && frexp(q->step, &exponent) == 0.5;
}

static tb_value quantize_linear(const quantizer *q, tb_value x) {
    tb_graph *g = q->r->graph;
    if (!q->inexact)
        return tbi_quantize(g, q->dtype, x, q->scale, q->zero, &q->attr);
    linear l = {
        .r = q->r, .shape = shape_of(g, x), .divisor = tbi_cast_shrunk(g, q->scale, TB_F32)};
    add_term(&l, x, TB_NO_VALUE, MOST_STEPS);
    if (rounds_first(q)) {
        l.first = tbi_apply(g, OP_ROUND, TB_F32, total_of(&l), TB_NO_VALUE);
        l.fixed = l.rest = TB_NO_VALUE;
    }
    if (!tbi_is_all(g, q->zero, 0))
        add_fixed(&l, tbi_cast_shrunk(g, q->zero, TB_F32));
    return tbi_saturate_within(g, total_of(&l), q->dtype, &q->attr);
}

/* Whether the op gives the same if its operands are quantized and not its result. */
static bool commutes(const quantizer *q, const tbi_node *node) {
    if (node->op == OP_VIEW)
        return node->count == count_of(q->r->graph, node->inputs[0]);
    return node->op == OP_CONCAT || node->op == OP_COPY ||
           (node->op == OP_POOL && node->attr.pool.op == TB_MAX && tbi_is_integer(q->dtype) &&
            tbi_every_window_reads(&node->attr.pool.window));
}

/* NOLINTNEXTLINE(misc-no-recursion): `moves` deep */
static tb_value quantize(quantizer q, tb_value x, int moves) {
    tb_graph *g = q.r->graph;
    const tbi_shape shape = shape_of(g, x);
    if (q.known) {
        q.scale = tbi_single_as(g, q.scale, &shape);
        q.zero = tbi_single_as(g, q.zero, &shape);
    }
    const bool alone = tbi_read_once(q.r, x);
    x = without_clamps(&q, x);
    const tb_value codes = same_codes(&q, x);
    if (codes)
        return codes;
    tbi_node node = *node_under(g, x);
    if (!q.known || !moves || !alone || !tbi_read_once(q.r, x) || !commutes(&q, &node))
        return quantize_linear(&q, x);
    tb_value *inputs = TBI_NEW(&q.r->arena, tb_value, node.input_count);
    for (int i = 0; inputs && i < node.input_count; i++)
        inputs[i] = quantize(q, node.inputs[i], moves - 1);
    if (inputs && node.op == OP_VIEW)
        return tbi_view_of(g, inputs[0], &node.attr.view);
    node.inputs = inputs;
    node.dtype = q.dtype;
    return inputs ? tbi_reshape(g, tbi_add_node(g, &node), shape) : TB_NO_VALUE;
}

tb_value tbi_requantize(tbi_rewriter *r, const tbi_node *node, bool inexact) {
    tb_graph *g = r->graph;
    quantizer q = {.r = r,
                   .dtype = node->dtype,
                   .attr = node->attr.quant,
                   .scale = node->inputs[TBI_SCALE],
                   .zero = node->inputs[TBI_ZERO_POINT],
                   .inexact = inexact};
    q.known = tbi_is_number(g, q.scale, &q.step) && q.step > 0x1p-100 && q.step < 0x1p100 &&
              tbi_is_number(g, q.zero, &q.origin) && q.origin == rint(q.origin) &&
              (inexact || !tbi_is_half((tb_dtype)q.attr.division)) &&
              (q.origin == 0 || !tbi_is_fp8(q.dtype));
    /* Padding with zeros is the quickest, so where the other of u8 and i8 has its zero point at 0,
     * the readers get that. */
    const int shift = node->dtype == TB_I8 ? 128 : -128;
    if (!q.known || !tbi_is_int8(node->dtype) || q.origin + shift != 0 || !r->reader[r->old])
        return quantize(q, node->inputs[TBI_DATA], MOST_MOVES);
    q.dtype = node->dtype == TB_I8 ? TB_U8 : TB_I8;
    q.attr.low += shift;
    q.attr.high += shift;
    q.origin = 0;
    q.zero = tbi_number(g, q.dtype, (tbi_scalar){0}, false);
    return tbi_dequantize(g, node->dtype, quantize(q, node->inputs[TBI_DATA], MOST_MOVES),
                          TB_NO_VALUE, tbi_number(g, TB_I32, (tbi_scalar){.i = shift}, false), 0);
}
