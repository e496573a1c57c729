/* Quantized tensors. Products of them run in i32: in float, long sums would not be exact. */
#include "formats/onnx/ops/window.h"

/* A scale or zero point, for the whole tensor, along `axis` or by blocks, shaped to meet `x`. */
static tb_value spread_over(onnx_call *c, tb_value parameter, tb_value x) {
    if (count_of(c, parameter) == 1)
        return scalar(c, parameter);
    int axis = attr_axis(c, x, 1);
    int64_t block = tbi_onnx_bounded(c, "block_size", attr_int(c, "block_size", 0), 0);
    if (!block)
        return tbi_onnx_along(c, parameter, axis, rank_of(c, x));
    tb_value blocks =
        binary(c, TB_DIV_TRUNC, tb_arange(c->graph, dim(c, x, axis)), whole(c, block));
    return tb_take(c->graph, parameter, blocks, axis);
}

/* `zero` is optional. */
static tb_value to_steps(onnx_call *c, tb_value steps, tb_value zero, tb_dtype dtype) {
    steps = unary(c, TB_ROUND, widen(c, steps));
    return tbi_onnx_saturate(c, zero ? add(c, steps, cast_like(c, zero, steps)) : steps, dtype);
}

static tb_value quantize(onnx_call *c) {
    tb_value x = input(c, 0), zero = optional(c, 2);
    tb_dtype dtype = zero ? dtype_of(c, zero) : tbi_onnx_attr_dtype(c, "output_dtype", TB_U8);
    tb_dtype precision = tbi_onnx_attr_dtype(c, "precision", dtype_of(c, input(c, 1)));
    tb_dtype wide = tbi_is_float(precision) ? tbi_compute_dtype(precision) : TB_F32;
    tb_value steps = divide(c, cast(c, x, wide), cast(c, spread_over(c, input(c, 1), x), wide));
    if (tbi_is_half(precision))
        steps = cast(c, steps, precision);
    return to_steps(c, steps, zero ? spread_over(c, zero, x) : TB_NO_VALUE, dtype);
}

/* `zero` is optional. */
static tb_value centred(onnx_call *c, tb_value x, tb_value zero) {
    x = cast(c, x, TB_I32);
    return zero ? sub(c, x, cast(c, zero, TB_I32)) : x;
}

static tb_value dequantize(onnx_call *c) {
    tb_value x = input(c, 0), scale = spread_over(c, input(c, 1), x);
    x = centred(c, x, optional(c, 2) ? spread_over(c, input(c, 2), x) : TB_NO_VALUE);
    return cast(c, mul(c, cast(c, x, TB_F32), cast(c, scale, TB_F32)),
                tbi_onnx_attr_dtype(c, "output_dtype", dtype_of(c, scale)));
}

static tb_value dynamic_quantize(onnx_call *c) {
    tb_value x = input(c, 0);
    tb_value low =
        binary(c, TB_MINIMUM, tb_reduce(c->graph, TB_MIN, x, 0, NULL, false), real(c, 0));
    tb_value high =
        binary(c, TB_MAXIMUM, tb_reduce(c->graph, TB_MAX, x, 0, NULL, false), real(c, 0));
    tb_value scale = where(c, binary(c, TB_EQ, low, high), real(c, 1),
                           divide(c, sub(c, high, low), real(c, 255)));
    tb_value zero = to_steps(c, sub(c, real(c, 0), divide(c, low, scale)), TB_NO_VALUE, TB_U8);
    output(c, 1, scale);
    output(c, 2, zero);
    return to_steps(c, divide(c, x, scale), zero, TB_U8);
}

/* Input `index`, if it is a vector, along `axis` of `rank`. */
static tb_value parameter(onnx_call *c, int index, int axis, int rank) {
    tb_value given = optional(c, index);
    if (!given || rank_of(c, given) != 1)
        return given;
    return count_of(c, given) == 1 ? scalar(c, given) : tbi_onnx_along(c, given, axis, rank);
}

/* The arguments are the places of the node's inputs. */
static tb_value integer_matmul(onnx_call *c, int b, int a_zero, int b_zero) {
    return tb_matmul(c->graph, centred(c, input(c, 0), parameter(c, a_zero, 0, 2)),
                     centred(c, input(c, b), parameter(c, b_zero, 0, 1)));
}

static tb_value integer_conv(onnx_call *c, int w, int x_zero, int w_zero, tb_value bias) {
    int rank = rank_of(c, input(c, 0));
    return tbi_onnx_convolve(c, centred(c, input(c, 0), parameter(c, x_zero, 1, rank)),
                             centred(c, input(c, w), parameter(c, w_zero, 0, rank)), bias);
}

static tb_value matmul_integer(onnx_call *c) {
    return integer_matmul(c, 1, 2, 3);
}

static tb_value conv_integer(onnx_call *c) {
    return integer_conv(c, 1, 2, 3, TB_NO_VALUE);
}

static tb_value requantize(onnx_call *c, tb_value sums, tb_value a_scale, tb_value b_scale) {
    REQUIRE(c, a_scale && b_scale, "a scale is missing");
    tb_value factor =
        divide(c, mul(c, widen(c, a_scale), widen(c, b_scale)), widen(c, scalar(c, input(c, 6))));
    return to_steps(c, mul(c, cast(c, sums, TB_F32), factor), scalar(c, input(c, 7)),
                    dtype_of(c, input(c, 7)));
}

static tb_value qlinear_matmul(onnx_call *c) {
    return requantize(c, integer_matmul(c, 3, 2, 5), parameter(c, 1, 0, 2), parameter(c, 4, 0, 1));
}

static tb_value qlinear_conv(onnx_call *c) {
    return requantize(c, integer_conv(c, 3, 2, 5, optional(c, 8)), scalar(c, input(c, 1)),
                      parameter(c, 4, 1, rank_of(c, input(c, 0))));
}

const onnx_op tbi_onnx_quantized[] = {
    {"ConvInteger", 10, conv_integer, 0},
    {"DequantizeLinear", 10, dequantize, 0},
    {"DynamicQuantizeLinear", 11, dynamic_quantize, 0},
    {"MatMulInteger", 10, matmul_integer, 0},
    {"QLinearConv", 10, qlinear_conv, 0},
    {"QLinearMatMul", 10, qlinear_matmul, 0},
    {"QuantizeLinear", 10, quantize, 0},
    {0},
};
