/* ONNX Runtime's ops with block weights. */
#include "formats/onnx/ops/held.h"
#include "graph/blocks.h"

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

/* The operands of integer block weights, with a number in each element. */
typedef struct blocks {
    tb_value codes, scales, zeros;
} blocks;

/* `stored` has packed codes for `shape`. Its zero points are packed too, or floats, or left out. */
static blocks unpack_blocks(onnx_call *c, blocks stored, tbi_shape shape, int64_t block) {
    const int64_t rows = shape.dims[0], count = tbi_ceil_div(shape.dims[1], block);
    const tb_value scales = as_matrix(c, "scales", stored.scales, rows, count);
    const tb_value zeros = !stored.zeros ? filled(c, TB_U8, (tbi_shape){0}, 1 << (bits_of(c) - 1))
                           : dtype_of(c, stored.zeros) == TB_U8
                               ? unpacked(c, "zero points", stored.zeros, rows, count)
                               : as_matrix(c, "zero points", stored.zeros, rows, count);
    return (blocks){unpacked(c, "weights", stored.codes, rows, shape.dims[1]), scales, zeros};
}

static bool allows_coarse_data(onnx_call *c) {
    return attr_int(c, "accuracy_level", 0) == 4;
}

static tb_value from_blocks(onnx_call *c, blocks b, int64_t block, tb_dtype dtype) {
    const tb_quant_desc desc = {.size = sizeof desc,
                                .axis = 1,
                                .block_size = block,
                                .bits = bits_of(c) < 8 ? 4 : 0,
                                .coarse_data = allows_coarse_data(c)};
    return tb_dequantize(c->graph, b.codes, b.scales, b.zeros, dtype, &desc);
}

/* The same for MatMulNBits' usual weights, which load sooner if they are never unpacked. */
static tb_value from_pairs(onnx_call *c, blocks b, int64_t block) {
    const tb_block_desc desc = {.size = sizeof desc,
                                .block_size = block,
                                .offset = optional(c, 3) ? TB_OFFSET_ZERO_POINT : TB_OFFSET_NONE,
                                .offsets = optional(c, 3) ? b.zeros : TB_NO_VALUE,
                                .coarse_data = allows_coarse_data(c)};
    const tb_value pairs =
        reshape(c, input(c, 1), TBI_SHAPE(dim(c, b.codes, 0), dim(c, b.codes, 1) / 2));
    return tb_dequantize_blocks(c->graph, tbi_codes_from_pairs(c->graph, pairs), b.scales,
                                dtype_of(c, input(c, 0)), &desc);
}

/* g_idx names the block of each place along the depth, as GPTQ's act-order needs. Sorted by it, the
 * blocks are whole again, if it names each as often as a block is long. */
static tb_value order_of_depth(onnx_call *c, int64_t depth, int64_t block) {
    const tb_value named = cast(c, as_matrix(c, "g_idx", input(c, 4), 1, depth), TB_I64);
    const int64_t *of_place = tbi_onnx_fetch_ints(c, named).at, count = tbi_ceil_div(depth, block);
    int64_t *filled_to = SCRATCH(c, int64_t, count), *order = SCRATCH(c, int64_t, depth);
    for (int64_t i = 0; i < depth; i++) {
        const int64_t own = of_place[i];
        REQUIRE(c, own >= 0 && own < count, "g_idx names block %" PRId64 " of %" PRId64, own,
                count);
        if (filled_to[own] == tbi_min(block, depth - own * block))
            REFUSE(c, "a g_idx whose blocks are of unequal size");
        order[own * block + filled_to[own]++] = i;
    }
    return int_vector(c, depth, order);
}

static tb_value matmul_of_bits(onnx_call *c) {
    const int64_t depth = tbi_onnx_bounded(c, "K", required_int(c, "K"), 1);
    const int64_t columns = tbi_onnx_bounded(c, "N", required_int(c, "N"), 1);
    const int64_t block = tbi_onnx_bounded(c, "block_size", required_int(c, "block_size"), 1);
    refuse_flag(c, "weight_prepacked");
    tb_value x = input(c, 0);
    blocks b = unpack_blocks(c, (blocks){input(c, 1), input(c, 2), optional(c, 3)},
                             TBI_SHAPE(columns, tbi_round_up(depth, block)), block);
    if (optional(c, 4)) {
        REQUIRE(c, dim(c, x, -1) == depth, "K is not the size of the input's last axis");
        const tb_value order = order_of_depth(c, depth, block);
        x = tb_take(c->graph, x, order, -1);
        b.codes = tb_take(c->graph, b.codes, order, 1);
    }
    const bool is_usual = bits_of(c) == 4 && block % TBI_CODE_GROUP == 0 && !optional(c, 4) &&
                          dtype_of(c, b.zeros) == TB_U8 &&
                          tbi_compute_dtype(dtype_of(c, b.scales)) == TB_F32;
    const tb_value all =
        is_usual ? from_pairs(c, b, block) : from_blocks(c, b, block, dtype_of(c, x));
    const tb_value w = slice(c, all, 1, 0, depth);
    return plus_input(c, tb_matmul(c->graph, x, transposed(c, w)), 5);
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
    const blocks b = unpack_blocks(c, (blocks){taken[0], taken[2], taken[3]}, matrix, block);
    return reshape(c, from_blocks(c, b, block, dtype_of(c, b.scales)), shape);
}

static tb_value gather_blocks(onnx_call *c) {
    const onnx_type type = input_type(c, 0);
    const int64_t block = tbi_onnx_bounded(c, "block_size", attr_int(c, "block_size", 128), 0);
    if (type.dtype == TB_U8 && !type.held)
        return gather_packed(c, tbi_onnx_bounded(c, "block_size", block, 1));
    const int rank = rank_of(c, input(c, 0)),
              axis = axis_in(c, attr_int(c, "quantize_axis", 1), rank);
    const tb_quant_desc desc = {.size = sizeof desc,
                                .axis = axis,
                                .block_size =
                                    block ? block : tbi_max(dim(c, input(c, 0), axis), 1)};
    const tb_value table = tbi_onnx_dequantize(c, 0, 2, 3, dtype_of(c, input(c, 2)), desc);
    return typed_output(
        c, (onnx_value){.tensor = tb_take(c->graph, table, input(c, 1),
                                          axis_in(c, attr_int(c, "gather_axis", 0), rank))});
}

/* Floats [rows, columns] from 4-bit floats, one code a byte, with a scale for each `block` of a
 * row. */
static tb_value from_small_floats(onnx_call *c, tb_value codes, tb_coding coding, tb_value scales,
                                  int64_t block) {
    const tb_dtype dtype = dtype_of(c, input(c, 0));
    block = tbi_min(block, tbi_round_up(tbi_max(dim(c, codes, 1), 1), TBI_CODE_GROUP));
    const tb_block_desc desc = {.size = sizeof desc, .block_size = block, .coding = coding};
    const int64_t columns = dim(c, codes, 1),
                  padded = tbi_round_up(columns, tbi_max(block, TBI_CODE_GROUP));
    if (!tbi_is_block_size(block)) {
        const tb_value each = slice(c, tbi_repeat_each(c->graph, scales, 1, block), 1, 0, columns);
        return cast(c, mul(c, tbi_onnx_look_up(c, TB_F32, tbi_code_table(coding), codes), each),
                    dtype);
    }
    codes = tb_pack_codes(c->graph, tbi_pad_to(c->graph, codes, 1, padded), 4);
    scales = tbi_pad_to(c->graph, scales, 1, padded / block);
    return slice(c, tb_dequantize_blocks(c->graph, codes, scales, dtype, &desc), 1, 0, columns);
}

/* bitsandbytes' blocks run on from row to row, and a byte has its first code in the high bits. */
static tb_value matmul_of_bnb(onnx_call *c) {
    /* Its FP4, times 6. The least is not E2M1's, so they are kept as E4M3. */
    static const float fp4[] = {0, 0x1p-5f,  4,  6,  2,  3,  1,  1.5f,
                                0, -0x1p-5f, -4, -6, -2, -3, -1, -1.5f};
    const int64_t depth = tbi_onnx_bounded(c, "K", required_int(c, "K"), 1);
    const int64_t columns = tbi_onnx_bounded(c, "N", required_int(c, "N"), 1);
    const int64_t count = tbi_onnx_times(c, columns, depth);
    const int64_t block =
        tbi_min(tbi_onnx_bounded(c, "block_size", required_int(c, "block_size"), 1), count);
    const int64_t part = tbi_gcd(block, depth), kind = required_int(c, "quant_type");
    REQUIRE(c, kind == 0 || kind == 1, "quant_type is %" PRId64 ", not 0 or 1", kind);
    const tb_value pairs = reshape(
        c, unpacked(c, "weights", input(c, 1), 1, tbi_round_up(count, 2)), TBI_SHAPE(-1, 2));
    const tb_value codes =
        reshape(c, slice(c, flat(c, reverse(c, pairs, 1)), 0, 0, count), TBI_SHAPE(columns, depth));
    tb_value scales = as_matrix(c, "scales", input(c, 2), 1, tbi_ceil_div(count, block));
    scales = slice(c, tbi_repeat_each(c->graph, scales, 1, block / part), 1, 0, count / part);
    scales = reshape(c, scales, TBI_SHAPE(columns, depth / part));
    const tb_quant_desc desc = {.size = sizeof desc, .axis = 1, .block_size = part};
    const tb_value w = kind ? from_small_floats(c, codes, TB_CODES_NF4, scales, part)
                            : tb_dequantize(c->graph, tbi_onnx_look_up(c, TB_F8_E4M3, fp4, codes),
                                            divide(c, widen(c, scales), real(c, 6)), TB_NO_VALUE,
                                            dtype_of(c, input(c, 0)), &desc);
    return tb_matmul(c->graph, input(c, 0), attr_int(c, "transB", 1) ? transposed(c, w) : w);
}

static tb_value matmul_of_fp4(onnx_call *c) {
    const tbi_shape shape = tbi_onnx_ranked(c, input(c, 1), 2, 2);
    const int64_t block = tbi_onnx_bounded(c, "block_size", attr_int(c, "block_size", 16), 1);
    const tb_value codes = unpacked(c, "weights", input(c, 1), shape.dims[0], 2 * shape.dims[1]);
    tb_value scales =
        as_matrix(c, "scales", input(c, 2), shape.dims[0], tbi_ceil_div(2 * shape.dims[1], block));
    REQUIRE(c, dtype_of(c, scales) == TB_U8, "the scales must be the bytes of E4M3 numbers");
    scales = mul(c, cast(c, tbi_bitcast(c->graph, scales, TB_F8_E4M3), TB_F32), one_scale(c, 3));
    const tb_value w = from_small_floats(c, codes, TB_CODES_E2M1, scales, block);
    return plus_input(c, tb_matmul(c->graph, input(c, 0), transposed(c, w)), 5);
}

static tb_value matmul_of_fp8(onnx_call *c) {
    const tb_dtype dtype = dtype_of(c, input(c, 0));
    const tb_quant_desc desc = {
        .size = sizeof desc,
        .axis = 1,
        .division = TB_F32,
        .block_size = tbi_onnx_bounded(c, "block_size", attr_int(c, "block_size", 128), 1)};
    tbi_onnx_ranked(c, input(c, 1), 2, 2);
    tb_value x = input(c, 0);
    if (optional(c, 3)) {
        const tb_value scale = one_scale(c, 3);
        x = tb_dequantize(c->graph, tb_quantize(c->graph, x, scale, TB_NO_VALUE, TB_F8_E4M3, &desc),
                          scale, TB_NO_VALUE, dtype, NULL);
    }
    const tb_value w = tb_dequantize(c->graph, input(c, 1), input(c, 2), TB_NO_VALUE, dtype, &desc);
    return plus_input(c, tb_matmul(c->graph, x, transposed(c, w)), 4);
}

const onnx_op tbi_onnx_microsoft_blocks[] = {
    {"com.microsoft.GatherBlockQuantized", 0, gather_blocks, 0, 4,
     "bits block_size gather_axis quantize_axis"},
    {"com.microsoft.MatMulBlockQuantizedFp4Weight", 0, matmul_of_fp4, 0, 6, "block_size"},
    {"com.microsoft.MatMulBlockQuantizedFp8Weight", 0, matmul_of_fp8, 0, 5, "block_size"},
    {"com.microsoft.MatMulBnb4", 0, matmul_of_bnb, 0, 3,
     "K N block_size quant_type training_mode transB"},
    {"com.microsoft.MatMulNBits", 0, matmul_of_bits, 0, 6,
     "K N accuracy_level bits block_size weight_prepacked"},
    {0},
};
