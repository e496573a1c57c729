/* What ONNX Runtime's quantizers write beyond the standard ops. */
#include "formats/onnx/ops/build.h"
#include "graph/blocks.h"

/* Input `index`, which its scale and zero point follow. */
static tb_value dequantized(onnx_call *c, int index) {
    return APPLY(c, "DequantizeLinear", input(c, index), scalar(c, input(c, index + 1)),
                 optional(c, index + 2) ? scalar(c, input(c, index + 2)) : TB_NO_VALUE);
}

/* By the scale at input `index` and the zero point after it, or else in the dtype of `like`. */
static tb_value quantized(onnx_call *c, tb_value x, int index, tb_value like) {
    tb_value zero = optional(c, index + 1) ? scalar(c, input(c, index + 1))
                                           : filled(c, dtype_of(c, like), (tbi_shape){0}, 0);
    return APPLY(c, "QuantizeLinear", x, scalar(c, input(c, index)), zero);
}

static tb_value of_two(onnx_call *c) {
    tb_value y = binary(c, (tb_binary_op)c->variant, dequantized(c, 0), dequantized(c, 3));
    return quantized(c, y, 6, input(c, 0));
}

/* QLinearX is the standard op X between a dequantization and a quantization. */
static tb_value of_one(onnx_call *c) {
    refuse_flag(c, "channels_last");
    if (attr_int(c, "opset", 13) < 13 &&
        attr_axis(c, input(c, 0), -1) != rank_of(c, input(c, 0)) - 1)
        REFUSE(c, "a softmax over several axes");
    const char *standard = c->node->type + sizeof "QLinear" - 1;
    return quantized(c, APPLY(c, standard, dequantized(c, 0)), 3, input(c, 0));
}

static tb_value concat(onnx_call *c) {
    int count = c->node->input_count / 3;
    REQUIRE(c, count && c->node->input_count % 3 == 2, "the inputs do not come in threes");
    tb_value *parts = SCRATCH(c, tb_value, count);
    for (int i = 0; i < count; i++)
        parts[i] = dequantized(c, 2 + 3 * i);
    return quantized(c, tbi_onnx_apply(c, "Concat", count, parts)->tensor, 0, input(c, 2));
}

static tb_value standard(onnx_call *c) {
    return APPLY(c, c->node->type, input(c, 0), input(c, 1), optional(c, 2));
}

static tb_value rescaled(onnx_call *c, tb_value sums, tb_value a_scale, tb_value b_scale) {
    return mul(c, cast(c, sums, TB_F32), mul(c, widen(c, a_scale), widen(c, b_scale)));
}

static tb_value gemm(onnx_call *c) {
    tb_value sums = APPLY(c, "MatMulInteger", gemm_operand(c, 0, "transA"),
                          gemm_operand(c, 3, "transB"), optional(c, 2), optional(c, 5));
    sums = plus_input(c, sums, 6);
    tb_value y = scaled(c, rescaled(c, sums, input(c, 1), input(c, 4)), attr_real(c, "alpha", 1));
    return optional(c, 7) ? quantized(c, y, 7, input(c, 0)) : y;
}

static tb_value matmul_to_float(onnx_call *c) {
    tb_value sums =
        APPLY(c, "MatMulInteger", input(c, 0), input(c, 1), optional(c, 4), optional(c, 5));
    return plus_input(c, cast_like(c, rescaled(c, sums, input(c, 2), input(c, 3)), input(c, 2)), 6);
}

static tb_value dynamic_matmul(onnx_call *c) {
    const onnx_value *a = tbi_onnx_apply(c, "DynamicQuantizeLinear", 1, (tb_value[]){input(c, 0)});
    tb_value sums =
        APPLY(c, "MatMulInteger", a[0].tensor, input(c, 1), a[2].tensor, optional(c, 3));
    return plus_input(c, rescaled(c, sums, a[1].tensor, input(c, 2)), 4);
}

/* Block weights */

static int bits_of(onnx_call *c) {
    const int64_t bits = attr_int(c, "bits", 4);
    if (bits != 2 && bits != 4 && bits != 8)
        REFUSE(c, "weights of %" PRId64 " bits", bits);
    return (int)bits;
}

/* `x`, which a message calls `role`, as a matrix. */
static tb_value as_matrix(onnx_call *c, const char *role, tb_value x, int64_t rows,
                          int64_t columns) {
    REQUIRE(c, count_of(c, x) == tbi_onnx_times(c, rows, columns),
            "with this block size the %s must have %" PRId64 " rows of %" PRId64 ", not shape %s",
            role, rows, columns, TBI_SHAPE_TEXT(shape_of(c, x)));
    return reshape(c, x, TBI_SHAPE(rows, columns));
}

/* The first `count` numbers of each of `rows`, from bytes that hold the lowest bits first. */
static tb_value unpacked(onnx_call *c, const char *role, tb_value bytes, int64_t rows,
                         int64_t count) {
    REQUIRE(c, dtype_of(c, bytes) == TB_U8, "the %s must be packed in bytes", role);
    const int bits = bits_of(c), each = 8 / bits;
    const int64_t width = tbi_ceil_div(count, each);
    bytes = as_matrix(c, role, bytes, rows, width);
    if (bits == 8)
        return bytes;
    return slice(c,
                 reshape(c, tbi_unpack_bits(c->graph, bytes, bits), TBI_SHAPE(rows, width * each)),
                 1, 0, count);
}

/* Floats [rows, columns] from packed `codes`. `zeros` are packed too, or floats, or left out. */
static tb_value from_blocks(onnx_call *c, tb_value codes, tb_value scales, tb_value zeros,
                            tbi_shape shape, int64_t block, tb_dtype dtype) {
    const int64_t rows = shape.dims[0], blocks = tbi_ceil_div(shape.dims[1], block);
    const int bits = bits_of(c);
    tb_quant_desc desc = {.size = sizeof desc,
                          .axis = 1,
                          .block_size = block,
                          .bits = bits < 8 ? 4 : 0,
                          .coarse_data = attr_int(c, "accuracy_level", 0) == 4};
    scales = as_matrix(c, "scales", scales, rows, blocks);
    zeros = !zeros                        ? filled(c, TB_U8, (tbi_shape){0}, 1 << (bits - 1))
            : dtype_of(c, zeros) == TB_U8 ? unpacked(c, "zero points", zeros, rows, blocks)
                                          : as_matrix(c, "zero points", zeros, rows, blocks);
    return tb_dequantize(c->graph, unpacked(c, "weights", codes, rows, shape.dims[1]), scales,
                         zeros, dtype, &desc);
}

static tb_value matmul_of_bits(onnx_call *c) {
    const int64_t depth = tbi_onnx_bounded(c, "K", required_int(c, "K"), 1);
    const int64_t columns = tbi_onnx_bounded(c, "N", required_int(c, "N"), 1);
    const int64_t block = tbi_onnx_bounded(c, "block_size", required_int(c, "block_size"), 1);
    if (optional(c, 4))
        REFUSE(c, "g_idx");
    refuse_flag(c, "weight_prepacked");
    const tb_value w = from_blocks(c, input(c, 1), input(c, 2), optional(c, 3),
                                   TBI_SHAPE(columns, tbi_round_up(depth, block)), block,
                                   dtype_of(c, input(c, 0)));
    return plus_input(c, tb_matmul(c->graph, input(c, 0), transposed(c, slice(c, w, 1, 0, depth))),
                      5);
}

/* The rows are taken as the file has them, so a table that a matmul shares is not packed twice. */
static tb_value gather_packed(onnx_call *c, int64_t block) {
    tb_value taken[4] = {0};
    const int last = rank_of(c, input(c, 0)) - 1;
    REQUIRE(c,
            last > 0 && axis_in(c, attr_int(c, "gather_axis", 0), last + 1) == 0 &&
                axis_in(c, attr_int(c, "quantize_axis", 1), last + 1) == last,
            "a table of bytes is gathered along its first axis, and quantized along its last");
    for (int i = 0; i < 4; i++)
        if (i != 1 && (i < 3 || optional(c, i))) {
            REQUIRE(c, dim(c, input(c, i), 0) == dim(c, input(c, 0), 0),
                    "the scales and zero points must have a row for each of the table's");
            taken[i] = tb_take(c->graph, input(c, i), input(c, 1), 0);
        }
    tbi_shape shape = shape_of(c, taken[0]);
    shape.dims[shape.rank - 1] *= 8 / bits_of(c);
    const tbi_shape matrix =
        TBI_SHAPE(tbi_shape_span(&shape, 0, shape.rank - 1), shape.dims[shape.rank - 1]);
    return reshape(
        c, from_blocks(c, taken[0], taken[2], taken[3], matrix, block, dtype_of(c, taken[2])),
        shape);
}

static tb_value gather_blocks(onnx_call *c) {
    const int64_t block = tbi_onnx_bounded(c, "block_size", attr_int(c, "block_size", 128), 1);
    return gather_packed(c, block);
}

const onnx_op tbi_onnx_microsoft_quantized[] = {
    {"com.microsoft.DequantizeLinear", 0, standard, 0, 3, "axis"},
    {"com.microsoft.DynamicQuantizeMatMul", 0, dynamic_matmul, 0, 5, ""},
    {"com.microsoft.GatherBlockQuantized", 0, gather_blocks, 0, 4,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulIntegerToFloat", 0, matmul_to_float, 0, 7, ""},
    {"com.microsoft.MatMulNBits", 0, matmul_of_bits, 0, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
    {"com.microsoft.QGemm", 0, gemm, 0, 9, "alpha transA transB"},
    {"com.microsoft.QLinearAdd", 0, of_two, TB_ADD, 8, ""},
    {"com.microsoft.QLinearAveragePool", 0, of_one, 0, 5,
     "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides"},
    {"com.microsoft.QLinearConcat", 0, concat, 0, ONNX_VARIADIC, "axis"},
    {"com.microsoft.QLinearGlobalAveragePool", 0, of_one, 0, 5, "channels_last"},
    {"com.microsoft.QLinearLeakyRelu", 0, of_one, 0, 5, "alpha"},
    {"com.microsoft.QLinearMul", 0, of_two, TB_MUL, 8, ""},
    {"com.microsoft.QLinearSigmoid", 0, of_one, 0, 5, ""},
    {"com.microsoft.QLinearSoftmax", 0, of_one, 0, 5, "axis opset"},
    {"com.microsoft.QuantizeLinear", 0, standard, 0, 3, "axis"},
    {0},
};
