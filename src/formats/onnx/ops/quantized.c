/* Quantized tensors. Each product is an ordinary one of dequantized operands, which the passes
 * then compute in 8 bits. */
#include "graph/quantized.h"
#include "formats/onnx/ops/held.h"
#include "formats/onnx/ops/window.h"

static tb_quant_desc describe(onnx_call *c) {
    return (tb_quant_desc){.size = sizeof(tb_quant_desc),
                           .axis = attr_int(c, "axis", 1),
                           .block_size = attr_int(c, "block_size", 0),
                           .division = TB_F32};
}

tb_value tbi_onnx_parameter(const onnx_call *c, const char *role, int index, tbi_shape shape) {
    const tb_value x = optional(c, index);
    if (!x || count_of(c, x) == 1)
        return x ? scalar(c, x) : x;
    const tbi_shape own = shape_of(c, x);
    REQUIRE(c, tbi_expands_to(&own, &shape),
            "the %s at input %d has shape %s, which does not fit %s", role, index,
            TBI_SHAPE_TEXT(own), TBI_SHAPE_TEXT(shape));
    return x;
}

/* To floats that QUANTIZE cannot give: the held ones, and fp8 that overflows to NaN. */
static tb_value quantize_by_cast(onnx_call *c, onnx_type to, const tb_quant_desc *desc) {
    const tb_value x = cast(c, input(c, 0), TB_F32), zero = optional(c, 2);
    const tb_value ones = filled(c, TB_I8, shape_of(c, x), 1);
    const tb_value scale = tb_dequantize(c->graph, ones, input(c, 1), TB_NO_VALUE, TB_F32, desc);
    tb_value steps = cast(c, cast(c, divide(c, x, scale), desc->division), TB_F32);
    if (zero)
        steps = add(c, steps, tb_dequantize(c->graph, ones, zero, TB_NO_VALUE, TB_F32, desc));
    return typed_output(c, tbi_onnx_convert(c, steps, to));
}

static tb_value quantize(onnx_call *c) {
    const tb_value scale = input(c, 1), zero = optional(c, 2);
    const onnx_type to = zero ? input_type(c, 2) : attr_type(c, "output_dtype", TB_U8);
    const tb_dtype precision = tbi_onnx_attr_dtype(
        c, "precision",
        tbi_onnx_any_input(c, 1).held ? dtype_of(c, input(c, 0)) : dtype_of(c, scale));
    tb_quant_desc desc = describe(c);
    desc.division = tbi_is_float(precision) ? precision : TB_F32;
    if (to.held ? to.held->kind != ONNX_SMALL_INTEGER
                : tbi_is_fp8(to.dtype) && !attr_int(c, "saturate", 1))
        return quantize_by_cast(c, to, &desc);
    if (to.held) {
        desc.low = to.dtype == TB_I8 ? -(1 << (to.held->bits - 1)) : 0;
        desc.high = desc.low + (1 << to.held->bits) - 1;
    }
    return typed_output(
        c, (onnx_value){.tensor = tb_quantize(c->graph, input(c, 0), scale, zero, to.dtype, &desc),
                        .held = to.held});
}

tb_value tbi_onnx_dequantize(const onnx_call *c, int x, int scale, int zero, tb_dtype dtype,
                             tb_quant_desc desc) {
    const onnx_element *held = tbi_onnx_any_input(c, x).held;
    if (held && held->bits <= 4 && (!optional(c, zero) || tbi_onnx_any_input(c, zero).held == held))
        desc.bits = 4;
    if (!held || held->kind != ONNX_UNSIGNED_ZERO)
        return tb_dequantize(c->graph, input(c, x), input(c, scale), optional(c, zero), dtype,
                             &desc);
    /* These are held in halves, and their zero point can only be zero. */
    const tb_value ones = filled(c, TB_I8, shape_of(c, input(c, x)), 1);
    return cast(c,
                mul(c, widen(c, input(c, x)),
                    tb_dequantize(c->graph, ones, input(c, scale), TB_NO_VALUE, TB_F32, &desc)),
                dtype);
}

static tb_value dequantize(onnx_call *c) {
    const onnx_type scale = input_type(c, 1);
    const tb_dtype dtype =
        tbi_onnx_attr_dtype(c, "output_dtype", scale.held ? TB_F32 : scale.dtype);
    return typed_output(
        c, (onnx_value){.tensor = tbi_onnx_dequantize(c, 0, 1, 2, dtype, describe(c))});
}

static tb_value dynamic_quantize(onnx_call *c) {
    tb_value x = input(c, 0);
    tb_value low = binary(c, TB_MINIMUM, reduce_all(c, TB_MIN, x), real(c, 0));
    tb_value high = binary(c, TB_MAXIMUM, reduce_all(c, TB_MAX, x), real(c, 0));
    tb_value scale = where(c, binary(c, TB_EQ, low, high), real(c, 1),
                           divide(c, sub(c, high, low), real(c, 255)));
    tb_quant_desc desc = describe(c);
    tb_value zero = tb_quantize(c->graph, unary(c, TB_NEG, low), scale, TB_NO_VALUE, TB_U8, &desc);
    output(c, 1, scale);
    output(c, 2, zero);
    return tb_quantize(c->graph, x, scale, zero, TB_U8, &desc);
}

/* Where an operand of a product and its parameters are among the node's inputs. */
typedef struct places {
    int codes, scale, zero;
} places;
enum { NO_SCALE = INT32_MAX };

/* Floats, or with no scale the i32 distances from the zero point. A parameter that is a vector lies
 * along `axis`, and any other expands to the operand. */
static tb_value operand(onnx_call *c, places at, int axis) {
    const tb_value x = input(c, at.codes), zero = optional(c, at.zero);
    const tb_value scale = at.scale == NO_SCALE ? TB_NO_VALUE : input(c, at.scale);
    const tb_dtype dtype = scale ? TB_F32 : TB_I32;
    const bool by_matrix = (scale && rank_of(c, scale) > 1) || (zero && rank_of(c, zero) > 1);
    if (!by_matrix || !tbi_is_quantized_dtype(dtype_of(c, x)))
        return tb_dequantize(c->graph, x, scale, zero, dtype,
                             &(tb_quant_desc){.size = sizeof(tb_quant_desc), .axis = axis});
    const tbi_shape shape = shape_of(c, x);
    REQUIRE(c, !zero || dtype_of(c, zero) == dtype_of(c, x),
            "the zero point must have the type of its tensor");
    REQUIRE(c, scale || tbi_is_integer(dtype_of(c, x)), "the operands must be integers");
    const tb_value factor =
        scale ? cast(c, tbi_onnx_parameter(c, "scale", at.scale, shape), TB_F32) : scale;
    return tbi_dequantize(c->graph, dtype, x, factor,
                          tbi_onnx_parameter(c, "zero point", at.zero, shape), 0);
}

static tb_value multiply(onnx_call *c, places a, places b) {
    const tb_value left = operand(c, a, -2);
    return tb_matmul(c->graph, left, operand(c, b, -1));
}

static tb_value convolve(onnx_call *c, places x, places weights, tb_value bias) {
    const bool last = attr_int(c, "channels_last", 0);
    const tb_value data = channels_first(c, operand(c, x, last ? -1 : 1), last);
    return channels_back(c, tbi_onnx_convolve(c, data, operand(c, weights, 0), bias), last);
}

static tb_value matmul_integer(onnx_call *c) {
    return multiply(c, (places){0, NO_SCALE, 2}, (places){1, NO_SCALE, 3});
}

static tb_value conv_integer(onnx_call *c) {
    return convolve(c, (places){0, NO_SCALE, 2}, (places){1, NO_SCALE, 3}, TB_NO_VALUE);
}

static tb_value requantize(onnx_call *c, tb_value y) {
    const tb_quant_desc desc = describe(c);
    return tb_quantize(c->graph, y, one_scale(c, 6), one_zero_point(c, 7), dtype_of(c, input(c, 7)),
                       &desc);
}

static tb_value qlinear_matmul(onnx_call *c) {
    return requantize(c, multiply(c, (places){0, 1, 2}, (places){3, 4, 5}));
}

static tb_value qlinear_conv(onnx_call *c) {
    const tb_quant_desc by_filter = {.size = sizeof by_filter};
    tb_value bias = optional(c, 8);
    const tb_value data_scale = widen(c, one_scale(c, 1));
    if (bias)
        bias = tb_dequantize(c->graph, bias, mul(c, widen(c, input(c, 4)), data_scale), TB_NO_VALUE,
                             TB_F32, &by_filter);
    return requantize(c, convolve(c, (places){0, 1, 2}, (places){3, 4, 5}, bias));
}

const onnx_op tbi_onnx_quantized[] = {
    {"ConvInteger", 10, conv_integer, 0, 4, "auto_pad dilations group kernel_shape pads strides"},
    {"DequantizeLinear", 10, dequantize, 0, 3, "axis block_size output_dtype"},
    {"DynamicQuantizeLinear", 11, dynamic_quantize, 0, 1, ""},
    {"MatMulInteger", 10, matmul_integer, 0, 4, ""},
    {"QLinearConv", 10, qlinear_conv, 0, 9, "auto_pad dilations group kernel_shape pads strides"},
    {"QLinearMatMul", 10, qlinear_matmul, 0, 8, ""},
    {"QuantizeLinear", 10, quantize, 0, 3, "axis block_size output_dtype precision saturate"},
    {"com.microsoft.DequantizeLinear", 0, dequantize, 0, 3, "axis"},
    {"com.microsoft.QLinearConv", 0, qlinear_conv, 0, 9,
     "auto_pad channels_last dilations group kernel_shape pads strides"},
    {"com.microsoft.QuantizeLinear", 0, quantize, 0, 3, "axis"},
    {0},
};
