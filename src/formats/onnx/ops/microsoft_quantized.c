/* What ONNX Runtime's quantizers write beyond the standard ops, but for block weights. */
#include "formats/onnx/ops/heads.h"
#include "formats/onnx/ops/held.h"
#include "formats/onnx/ops/window.h"

/* Input `index`, which its scale and zero point follow. */
static tb_value dequantized(onnx_call *c, int index) {
    return APPLY(c, "DequantizeLinear", input(c, index), one_scale(c, index + 1),
                 one_zero_point(c, index + 2));
}

/* By the scale at input `index` and the zero point after it, or else in the dtype of `like`. */
static tb_value quantized(onnx_call *c, tb_value x, int index, tb_value like) {
    tb_value zero = optional(c, index + 1) ? one_zero_point(c, index + 1)
                                           : filled(c, dtype_of(c, like), (tbi_shape){0}, 0);
    return APPLY(c, "QuantizeLinear", x, one_scale(c, index), zero);
}

static tb_value of_two(onnx_call *c) {
    tb_value y = binary(c, (tb_binary_op)c->variant, dequantized(c, 0), dequantized(c, 3));
    return quantized(c, y, 6, input(c, 0));
}

/* QLinearX is the standard op X between a dequantization and a quantization. */
static tb_value of_one(onnx_call *c) {
    const bool last = attr_int(c, "channels_last", 0);
    const tb_value x = channels_first(c, dequantized(c, 0), last);
    const tb_value y = APPLY(c, c->node->type + sizeof "QLinear" - 1, x);
    return quantized(c, channels_back(c, y, last), 3, input(c, 0));
}

/* Before opset 13, a softmax is over all the axes from its own on. */
static tb_value softmax(onnx_call *c) {
    if (attr_int(c, "opset", 13) >= 13)
        return of_one(c);
    const tb_value x = dequantized(c, 0);
    const tbi_shape shape = shape_of(c, x);
    const int axis = attr_axis(c, x, -1);
    const tbi_shape rows =
        TBI_SHAPE(tbi_shape_span(&shape, 0, axis), tbi_shape_span(&shape, axis, shape.rank));
    return quantized(c, reshape(c, tb_softmax(c->graph, reshape(c, x, rows), 1), shape), 3,
                     input(c, 0));
}

static tb_value concat(onnx_call *c) {
    int count = c->node->input_count / 3;
    REQUIRE(c, count && c->node->input_count % 3 == 2, "the inputs do not come in threes");
    tb_value *parts = SCRATCH(c, tb_value, count);
    for (int i = 0; i < count; i++)
        parts[i] = dequantized(c, 2 + 3 * i);
    return quantized(c, tbi_onnx_apply(c, "Concat", count, parts)->tensor, 0, input(c, 2));
}

static tb_value choose(onnx_call *c) {
    const tb_value y = where(c, input(c, 0), dequantized(c, 1), dequantized(c, 4));
    return quantized(c, y, 7, input(c, 1));
}

static tb_value max_pool(onnx_call *c) {
    return channels_back(c, APPLY(c, "MaxPool", channels_first(c, input(c, 0), true)), true);
}

static tb_value scale_of_sums(onnx_call *c, tb_value sums, int index) {
    input(c, index);
    return widen(c, tbi_onnx_parameter(c, "scale", index, shape_of(c, sums)));
}

/* By `a_scale`, and the scale at input `b_scale`. */
static tb_value rescaled(onnx_call *c, tb_value sums, tb_value a_scale, int b_scale) {
    return mul(c, cast(c, sums, TB_F32), mul(c, a_scale, scale_of_sums(c, sums, b_scale)));
}

static tb_value gemm(onnx_call *c) {
    tb_value sums = APPLY(c, "MatMulInteger", gemm_operand(c, 0, "transA"),
                          gemm_operand(c, 3, "transB"), optional(c, 2), optional(c, 5));
    sums = plus_input(c, sums, 6);
    tb_value y =
        scaled(c, rescaled(c, sums, scale_of_sums(c, sums, 1), 4), attr_real(c, "alpha", 1));
    return optional(c, 7) ? quantized(c, y, 7, input(c, 0)) : y;
}

static tb_value matmul_to_float(onnx_call *c) {
    tb_value sums =
        APPLY(c, "MatMulInteger", input(c, 0), input(c, 1), optional(c, 4), optional(c, 5));
    return plus_input(c, cast_like(c, rescaled(c, sums, scale_of_sums(c, sums, 2), 3), input(c, 2)),
                      6);
}

static tb_value dynamic_matmul(onnx_call *c) {
    const onnx_value *a = tbi_onnx_apply(c, "DynamicQuantizeLinear", 1, (tb_value[]){input(c, 0)});
    tb_value sums =
        APPLY(c, "MatMulInteger", a[0].tensor, input(c, 1), a[2].tensor, optional(c, 3));
    return plus_input(c, rescaled(c, sums, a[1].tensor, 2), 4);
}

/* The projections of Attention, of operands that are quantized. */
static tb_value attention(onnx_call *c) {
    enum { INPUT, WEIGHTS, BIAS, INPUT_SCALE, WEIGHT_SCALE, MASK, INPUT_ZERO, WEIGHT_ZERO, PAST };
    const tb_value sums = APPLY(c, "MatMulInteger", input(c, INPUT), input(c, WEIGHTS),
                                optional(c, INPUT_ZERO), optional(c, WEIGHT_ZERO));
    const tb_value all = cast_like(
        c, rescaled(c, sums, widen(c, one_scale(c, INPUT_SCALE)), WEIGHT_SCALE), input(c, BIAS));
    return tbi_onnx_attend_projected(c, plus_input(c, all, BIAS), MASK, PAST, TB_NO_VALUE);
}

static tb_value embed_norm(onnx_call *c) {
    enum { IDS, SEGMENTS, FIRST_TABLE, SEGMENT_TABLE = 4, MASK = 7, TO_SCALE = 6, TO_ZERO = 11 };
    tb_value in[MASK + 1] = {input(c, IDS), optional(c, SEGMENTS), [MASK] = optional(c, MASK)};
    for (int i = FIRST_TABLE; i < MASK; i++)
        if (i != SEGMENT_TABLE || in[SEGMENTS])
            in[i] = tb_dequantize(c->graph, input(c, i), one_scale(c, i + TO_SCALE),
                                  one_zero_point(c, i + TO_ZERO), TB_F32, NULL);
    const onnx_value *results = tbi_onnx_apply(c, "EmbedLayerNormalization", TBI_COUNT(in), in);
    output(c, 1, results[1].tensor);
    return results[0].tensor;
}

/* The weights [directions, inputs, gates] at `index` as LSTM takes them. */
static tb_value lstm_weights(onnx_call *c, int index, int scale) {
    const tbi_shape shape = tbi_onnx_ranked(c, input(c, index), 3, 3);
    const tbi_shape lines =
        TBI_SHAPE(shape.dims[0], 1, rank_of(c, input(c, scale)) == 2 ? shape.dims[2] : 1);
    const tb_quant_desc desc = {
        .size = sizeof desc, .axis = 1, .block_size = tbi_max(shape.dims[1], 1)};
    tb_value parameters[2];
    for (int i = 0; i < 2; i++) {
        REQUIRE(c, count_of(c, input(c, scale + i)) == tbi_shape_count(&lines),
                "the %s at input %d does not fit weights of shape %s", i ? "zero point" : "scale",
                scale + i, TBI_SHAPE_TEXT(shape));
        parameters[i] = expand(c, reshape(c, input(c, scale + i), lines),
                               TBI_SHAPE(shape.dims[0], 1, shape.dims[2]));
    }
    return transposed(
        c, tb_dequantize(c->graph, input(c, index), parameters[0], parameters[1], TB_F32, &desc));
}

/* ONNX Runtime also rounds the input and each step's state to 8 bits, only to gain speed. */
static tb_value lstm(onnx_call *c) {
    enum { W = 1, R, OPERANDS = 8, W_SCALE = 8, R_SCALE = 10 };
    tb_value in[OPERANDS];
    for (int i = 0; i < OPERANDS; i++)
        in[i] = i == W   ? lstm_weights(c, W, W_SCALE)
                : i == R ? lstm_weights(c, R, R_SCALE)
                         : optional(c, i);
    const onnx_value *results = tbi_onnx_apply(c, "LSTM", OPERANDS, in);
    output(c, 1, results[1].tensor);
    output(c, 2, results[2].tensor);
    return results[0].tensor;
}

const onnx_op tbi_onnx_microsoft_quantized[] = {
    {"com.microsoft.DynamicQuantizeLSTM", 0, lstm, 0, 12,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget"},
    {"com.microsoft.DynamicQuantizeMatMul", 0, dynamic_matmul, 0, 5, ""},
    {"com.microsoft.MatMulIntegerToFloat", 0, matmul_to_float, 0, 7, ""},
    {"com.microsoft.NhwcMaxPool", 0, max_pool, 0, 1,
     "auto_pad ceil_mode dilations kernel_shape pads strides"},
    {"com.microsoft.QAttention", 0, attention, 0, 9,
     "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional"},
    {"com.microsoft.QEmbedLayerNormalization", 0, embed_norm, 0, 18, "epsilon"},
    {"com.microsoft.QGemm", 0, gemm, 0, 9, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", 0, of_two, TB_ADD, 8, ""},
    {"com.microsoft.QLinearAveragePool", 0, of_one, 0, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", 0, concat, 0, ONNX_VARIADIC, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", 0, of_one, 0, 5, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", 0, of_one, 0, 5, "alpha"},
    {"com.microsoft.QLinearMul", 0, of_two, TB_MUL, 8, ""},
    {"com.microsoft.QLinearSigmoid", 0, of_one, 0, 5, ""},
    {"com.microsoft.QLinearSoftmax", 0, softmax, 0, 5, "axis opset"},
    {"com.microsoft.QLinearWhere", 0, choose, 0, 9, ""},
    {0},
};
