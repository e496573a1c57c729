/* Quantization. The common cases become nodes that the passes understand (graph/quantized.h and
 * graph/blocks.h). The others, such as those of 32 bits, are plain arithmetic. */
#include "graph/blocks.h"
#include "graph/builder/shorthand.h"
#include "graph/quantized.h"

/* A call of tb_quantize or tb_dequantize. */
typedef struct call {
    const char *name;
    tb_quant_desc desc; /* its axis counts from the front, if a parameter needs it */
    tb_value x, scale, zero;
} call;

/* A constant whose elements are all equal as one number, which the passes can leave out. */
static tb_value collapsed(tb_graph *g, tb_value x) {
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, NULL));
    if (node->op == OP_CAST && tbi_is_fp8(dtype_of(g, node->inputs[0])))
        node = tbi_node_of(g, tbi_source(g, node->inputs[0], NULL));
    if (node->op != OP_CONSTANT || node->count < 2)
        return x;
    const size_t size = tb_dtype_size(node->dtype);
    if (memcmp(node->data, (const char *)node->data + size, (size_t)(node->count - 1) * size) != 0)
        return x;
    return tbi_convert(
        g, tbi_number(g, node->dtype, tbi_scalar_load(node->dtype, node->data, 0), false),
        dtype_of(g, x));
}

/* PyTorch passes f32 scales on as f64, which not every device has. */
static tb_value without_widening(tb_graph *g, tb_value x) {
    tbi_view view;
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, &view));
    const bool widened =
        node->op == OP_CAST && node->dtype == TB_F64 && dtype_of(g, node->inputs[0]) == TB_F32;
    return widened ? tbi_view_of(g, node->inputs[0], &view) : x;
}

/* Checks an optional scale or zero point. One number gets rank 0, and a vector is laid along the
 * axis. */
static tb_value accept_parameter(tb_graph *g, call *c, const char *role, tb_value parameter) {
    if (!parameter || !tbi_accept(g, c->name, parameter))
        return TB_NO_VALUE;
    parameter = without_widening(g, parameter);
    if (tbi_is_fp8(dtype_of(g, parameter)))
        parameter = tbi_cast(g, parameter, TB_F16);
    if (!tbi_accept_real(g, c->name, parameter))
        return TB_NO_VALUE;
    if (count_of(g, parameter) == 1)
        return rank_of(g, parameter) ? scalar(g, parameter) : parameter;
    tbi_shape shape = shape_of(g, c->x);
    if (!tbi_accept_axis(g, c->name, shape.rank, &c->desc.axis))
        return TB_NO_VALUE;
    const int64_t axis = c->desc.axis, block = c->desc.block_size;
    if (block < 0 || block > TBI_MAX_COUNT)
        return TBI_REJECT(g, "%s: the block size is %" PRId64, c->name, block);
    if (!block) {
        tbi_accept_operand(g, c->name, role, flat(g, parameter), TBI_SHAPE(shape.dims[axis]));
        return along(g, parameter, (int)axis, (int)shape.rank);
    }
    shape.dims[axis] = tbi_ceil_div(shape.dims[axis], block);
    const tbi_shape given = shape_of(g, parameter);
    if (!tbi_shape_equal(&given, &shape))
        return TBI_REJECT(g, "%s: the %s must have shape %s, not %s, for a block size of %" PRId64,
                          c->name, role, TBI_SHAPE_TEXT(shape), TBI_SHAPE_TEXT(given), block);
    return parameter;
}

static bool accept(tb_graph *g, call *c, const tb_quant_desc *desc) {
    if (!tbi_accept_status(g, c->name,
                           tbi_struct_read(&c->desc, sizeof c->desc, desc, "tb_quant_desc")) ||
        !tbi_accept_tensor(g, c->name, &c->x))
        return false;
    c->scale = accept_parameter(g, c, "scale", c->scale);
    c->zero = accept_parameter(g, c, "zero point", c->zero);
    if (c->zero)
        c->zero = collapsed(g, c->zero);
    return tbi_building(g);
}

static bool is_by_block(tb_graph *g, const call *c, tb_value parameter) {
    return parameter && c->desc.block_size && tbi_node_of(g, parameter)->shape.rank;
}

/* An optional parameter, so that it expands to `x`. */
static tb_value spread(tb_graph *g, const call *c, tb_value parameter) {
    const int axis = (int)c->desc.axis;
    if (!is_by_block(g, c, parameter) || dim(g, parameter, axis) == 1)
        return parameter;
    const tb_value places = tb_arange(g, dim(g, c->x, axis));
    return tb_take(g, parameter, binary(g, TB_DIV_TRUNC, places, whole(g, c->desc.block_size)),
                   axis);
}

static bool holds(tb_dtype dtype, int64_t number) {
    return tbi_scalar_cast((tbi_scalar){.i = number}, TB_I64, dtype).i == number;
}

static tb_value quantize_widely(tb_graph *g, const call *c, tb_dtype dtype) {
    const tb_quant_desc *d = &c->desc;
    const tb_value scale = spread(g, c, c->scale);
    tb_value steps = d->division ? cast(g,
                                        divide(g, cast(g, c->x, tbi_compute_dtype(d->division)),
                                               cast(g, scale, tbi_compute_dtype(d->division))),
                                        d->division)
                                 : mul(g, widen(g, c->x),
                                       cast(g, unary(g, TB_RECIPROCAL, widen(g, scale)), TB_F32));
    steps = unary(g, TB_ROUND, widen(g, steps));
    if (c->zero)
        steps = add(g, steps, cast_like(g, spread(g, c, c->zero), steps));
    const bool narrowed = d->low || d->high;
    return saturate(g, steps, dtype, narrowed ? (double)d->low : -INFINITY,
                    narrowed ? (double)d->high : INFINITY);
}

tb_value tb_quantize(tb_graph *g, tb_value x, tb_value scale, tb_value zero_point, tb_dtype dtype,
                     const tb_quant_desc *desc) {
    call c = {.name = "quantize", .x = x, .scale = scale, .zero = zero_point};
    const tb_quant_desc *d = &c.desc;
    if (!tbi_accept_real(g, c.name, x) || !tbi_accept(g, c.name, scale) || !accept(g, &c, desc))
        return TB_NO_VALUE;
    const bool to_fp8 = tbi_is_fp8(dtype), narrowed = d->low || d->high;
    if (!tbi_is_integer(dtype) && !to_fp8)
        return TBI_REJECT(g, "quantize: %s is no integer type, nor fp8", tb_dtype_name(dtype));
    if (d->low > d->high || (to_fp8 ? narrowed : !holds(dtype, d->low) || !holds(dtype, d->high)))
        return TBI_REJECT(g, "quantize: %" PRId64 " to %" PRId64 " is no range of %s", d->low,
                          d->high, tb_dtype_name(dtype));
    if (d->division && !tbi_is_float(d->division))
        return TBI_REJECT(g, "quantize: cannot divide in %s", tb_dtype_name(d->division));
    if (!to_fp8 && (!tbi_is_quantized_dtype(dtype) || d->division == TB_F64 ||
                    (!d->division && dtype_of(g, c.x) == TB_F64)))
        return quantize_widely(g, &c, dtype);
    const tbi_quant_attr attr = {.low = narrowed ? d->low : (int64_t)tbi_dtype_least(dtype),
                                 .high = narrowed ? d->high : (int64_t)tbi_dtype_greatest(dtype),
                                 .division = d->division == TB_F64 ? TB_F32 : d->division};
    scale =
        dtype_of(g, c.scale) == TB_F64 && !d->division ? c.scale : tbi_widen(g, c.scale, TB_F32);
    return tbi_quantize(g, dtype, tbi_widen(g, c.x, TB_F32), spread(g, &c, scale),
                        spread(g, &c, c.zero), &attr);
}

/* One block a line is a scale for each channel, which narrow products take too. */
static bool suits_blocks(tb_graph *g, const call *c) {
    const tbi_node *x = tbi_node_of(g, c->x);
    const int64_t block = c->desc.block_size;
    return is_by_block(g, c, c->scale) && tbi_is_block_size(block) &&
           block < x->shape.dims[c->desc.axis] + c->desc.coarse_data && x->constant && x->count &&
           tb_dtype_size(x->dtype) == 1 &&
           (!tbi_is_fp8(x->dtype) || !c->zero || tbi_is_all(g, c->zero, 0));
}

/* `x` as a matrix with a row for each line along `axis`. */
static tb_value as_rows(tb_graph *g, tb_value x, int axis) {
    return reshape(g, move_axis(g, x, axis, rank_of(g, x) - 1), TBI_SHAPE(-1, dim(g, x, axis)));
}

static tb_value dequantize_as_blocks(tb_graph *g, const call *c, tb_dtype dtype) {
    const int axis = (int)c->desc.axis, last = rank_of(g, c->x) - 1;
    const tb_value zeros =
        c->zero ? as_rows(g, expand(g, c->zero, shape_of(g, c->scale)), axis) : TB_NO_VALUE;
    const tbi_block_format format = {
        .bits = c->desc.bits, .block = c->desc.block_size, .coarse_data = c->desc.coarse_data};
    const tb_value rows =
        tbi_as_blocks(g, dtype, as_rows(g, c->x, axis), as_rows(g, c->scale, axis), zeros, format);
    return move_axis(g, reshape(g, rows, shape_of(g, move_axis(g, c->x, axis, last))), last, axis);
}

tb_value tb_dequantize(tb_graph *g, tb_value x, tb_value scale, tb_value zero_point, tb_dtype dtype,
                       const tb_quant_desc *desc) {
    call c = {.name = "dequantize", .x = x, .scale = scale, .zero = zero_point};
    const bool to_integers = dtype == TB_I32 && !scale;
    if ((!to_integers && !tbi_accept(g, c.name, scale)) || !accept(g, &c, desc))
        return TB_NO_VALUE;
    const tb_dtype from = dtype_of(g, c.x);
    if (to_integers ? !tbi_is_integer(from) || (c.zero && !tbi_is_integer(dtype_of(g, c.zero)))
                    : !tbi_is_float(dtype) || (!tbi_is_integer(from) && !tbi_is_fp8(from)))
        return TBI_REJECT(g, "dequantize: it makes floats from integers or fp8, not %s from %s",
                          tb_dtype_name(dtype), tb_dtype_name(from));
    if (c.desc.bits && (c.desc.bits != 4 || (!tbi_is_int8(from) && from != TB_F8_E4M3)))
        return TBI_REJECT(g, "dequantize: %s cannot hold numbers of %" PRId64 " bits",
                          tb_dtype_name(from), c.desc.bits);
    const tb_dtype made = dtype == TB_F64 ? TB_F32 : dtype;
    c.scale = scale ? tbi_widen(g, c.scale, TB_F32) : TB_NO_VALUE;
    if (suits_blocks(g, &c))
        return cast(g, dequantize_as_blocks(g, &c, made), dtype);
    scale = spread(g, &c, c.scale);
    zero_point = spread(g, &c, c.zero);
    if (tbi_is_quantized_dtype(from))
        return cast(g, tbi_dequantize(g, made, c.x, scale, zero_point, c.desc.bits), dtype);
    x = zero_point ? sub(g, cast(g, c.x, TB_I64), cast(g, zero_point, TB_I64)) : c.x;
    return cast(g, scale ? mul(g, cast(g, x, TB_F32), cast(g, scale, TB_F32)) : x, dtype);
}

tb_value tb_pack_codes(tb_graph *g, tb_value codes, int bits) {
    const tbi_node *node = tbi_accept_tensor(g, "pack_codes", &codes);
    if (!node)
        return TB_NO_VALUE;
    if (node->dtype != TB_U8 || node->shape.rank != 2 || node->shape.dims[1] % TBI_CODE_GROUP)
        return TBI_REJECT(
            g, "pack_codes: the codes are %s%s, not a u8 matrix with a multiple of 32 columns",
            tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape));
    if (bits < 4 || bits > 8 || bits == 7)
        return TBI_REJECT(g, "pack_codes: codes have 4, 5, 6 or 8 bits, not %d", bits);
    return tbi_fresh(g, tbi_pack_codes(g, codes, bits));
}

tb_value tb_dequantize_blocks(tb_graph *g, tb_value codes, tb_value scales, tb_dtype dtype,
                              const tb_block_desc *desc) {
    const char *name = "dequantize_blocks";
    tb_block_desc d;
    if (!tbi_accept_status(g, name, tbi_struct_read(&d, sizeof d, desc, "tb_block_desc")))
        return TB_NO_VALUE;
    tb_value operands[] = {TB_NO_VALUE, codes, scales, d.offsets, d.super_scales};
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        if ((operands[role] || role <= TBI_SCALES) && !tbi_accept(g, name, operands[role]))
            return TB_NO_VALUE;
    if (!tbi_is_float(dtype) || !d.offset != !d.offsets)
        return TBI_REJECT(g, "%s: %s", name,
                          tbi_is_float(dtype) ? "`offset` and `offsets` go together"
                                              : "the result must be floats");
    const tbi_shape shape = shape_of(g, codes);
    const int64_t runs = d.super_scales ? tbi_max(shape_of(g, d.super_scales).dims[1], 1) : 0;
    const tbi_block_format format = {shape.dims[2] / 4,
                                     d.block_size,
                                     d.coding,
                                     d.offset,
                                     runs ? tbi_max(shape.dims[1] * TBI_CODE_GROUP / runs, 1) : 0,
                                     d.coarse_data};
    const char *misfit = tbi_blocks_misfit(g, operands, &format);
    if (misfit)
        return TBI_REJECT(g, "%s: %s; the codes are %s, the scales %s and the block size %" PRId64,
                          name, misfit, TBI_SHAPE_TEXT(shape), TBI_SHAPE_TEXT(shape_of(g, scales)),
                          d.block_size);
    if (!tbi_accept_shape(g, name,
                          &(tbi_shape){2, {shape.dims[0], shape.dims[1] * TBI_CODE_GROUP}}))
        return TB_NO_VALUE;
    if (d.offset == TB_OFFSET_ZERO_POINT && format.bits < 8)
        operands[TBI_OFFSETS] =
            tbi_apply_number(g, OP_AND, TB_U8, d.offsets, (1 << format.bits) - 1);
    return cast(g, tbi_dequantize_blocks(g, dtype == TB_F64 ? TB_F32 : dtype, operands, &format),
                dtype);
}
