#include "graph/blocks.h"

#include "graph/builder/shorthand.h"
#include "graph/quantized.h"

const float *tbi_code_table(int64_t coding) {
    static const float e2m1[] = {0,     0.5f,  1,  1.5f,  2,  3,  4,  6,
                                 -0.0f, -0.5f, -1, -1.5f, -2, -3, -4, -6};
    static const float nf4[] = {-1,
                                -0.696192801f,
                                -0.525073051f,
                                -0.394917488f,
                                -0.284441382f,
                                -0.18477343f,
                                -0.0910500363f,
                                0,
                                0.0795802996f,
                                0.160930201f,
                                0.246112302f,
                                0.337915242f,
                                0.440709829f,
                                0.562617004f,
                                0.722956836f,
                                1};
    return coding == TB_CODES_E2M1 ? e2m1 : coding == TB_CODES_NF4 ? nf4 : NULL;
}

static tb_dtype fp8_dtype(int64_t coding) {
    return coding == TB_CODES_E4M3 ? TB_F8_E4M3 : TB_F8_E5M2;
}

float tbi_code_value(int64_t coding, int code) {
    if (coding == TB_CODES_INTEGER)
        return (float)code;
    const float *table = tbi_code_table(coding);
    return table ? table[code] : tbi_fp8_to_f32(fp8_dtype(coding), (uint8_t)code);
}

/* Bits in bytes */

static tb_value with_byte(tb_graph *g, tbi_op op, tb_value bytes, int64_t number) {
    return tbi_apply_number(g, op, TB_U8, bytes, (double)number);
}

/* Joins the fields along `axis` of a u8 value, which stays with size 1. Multiplying is quicker than
 * shifting on a CPU, which has no shift for vectors of bytes. */
static tb_value pack_along(tb_graph *g, tb_value fields, int64_t width, int64_t axis) {
    tb_value bytes = tbi_slice(g, fields, axis, 0, 1, 1);
    for (int64_t j = 1; j < shape_of(g, fields).dims[axis]; j++) {
        const tb_value field = tbi_slice(g, fields, axis, j, 1, 1);
        bytes = tbi_apply(g, OP_OR, TB_U8, bytes, with_byte(g, OP_MUL, field, 1 << j * width));
    }
    return bytes;
}

/* The fields of each byte along `axis`, which has size 1. */
static tb_value unpack_along(tb_graph *g, tb_value bytes, int64_t width, int64_t axis) {
    tbi_shape shape = shape_of(g, bytes);
    shape.dims[axis] = 8 / width;
    uint8_t steps[8];
    for (int j = 0; j < 8; j++)
        steps[j] = (uint8_t)(j * width);
    const tb_value shifts = tbi_constant(g, TB_U8, &(tbi_shape){1, {8 / width}}, steps, false);
    const tb_value shifted = tbi_apply(g, OP_SHIFT_RIGHT, TB_U8, tbi_expand(g, bytes, &shape),
                                       tbi_lay_along(g, shifts, &shape, axis));
    return with_byte(g, OP_AND, shifted, (1 << width) - 1);
}

tb_value tbi_pack_bits(tb_graph *g, tb_value fields, int64_t width) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    const tbi_shape shape = shape_of(g, fields);
    return tbi_reshape(g, pack_along(g, fields, width, shape.rank - 1),
                       tbi_shape_of((int)shape.rank - 1, shape.dims));
}

tb_value tbi_unpack_bits(tb_graph *g, tb_value bytes, int64_t width) {
    tbi_shape shape = shape_of(g, bytes);
    shape.dims[shape.rank++] = 1;
    return unpack_along(g, tbi_reshape(g, bytes, shape), width, shape.rank - 1);
}

tb_value tbi_pack_codes(tb_graph *g, tb_value codes, int64_t bits) {
    const int64_t n = shape_of(g, codes).dims[0],
                  groups = shape_of(g, codes).dims[1] / TBI_CODE_GROUP;
    if (bits == 8)
        return tbi_reshape(g, codes, TBI_SHAPE(n, groups, TBI_CODE_GROUP));
    const tb_value halves = tbi_reshape(g, codes, TBI_SHAPE(n, groups, 2, 16));
    /* The upper half loses its high bits as it is moved up. */
    tb_value parts[2] = {tbi_apply(g, OP_OR, TB_U8,
                                   with_byte(g, OP_AND, tbi_slice(g, halves, 2, 0, 1, 1), 15),
                                   with_byte(g, OP_MUL, tbi_slice(g, halves, 2, 1, 1, 1), 16))};
    parts[0] = tbi_reshape(g, parts[0], TBI_SHAPE(n, groups, 16));
    if (bits == 4)
        return parts[0];
    const int64_t width = bits - 4;
    tb_value high = with_byte(g, OP_AND, with_byte(g, OP_SHIFT_RIGHT, codes, 4), (1 << width) - 1);
    high =
        pack_along(g, tbi_reshape(g, high, TBI_SHAPE(n, groups, 4, 8)), width, bits == 5 ? 3 : 2);
    parts[1] = tbi_reshape(g, high, TBI_SHAPE(n, groups, 4 * width));
    return tbi_concat(g, TB_U8, 2, parts, 2);
}

tb_value tbi_codes_from_pairs(tb_graph *g, tb_value pairs) {
    const int64_t n = shape_of(g, pairs).dims[0], groups = shape_of(g, pairs).dims[1] / 16;
    pairs = tbi_reshape(g, pairs, TBI_SHAPE(n * groups, 2, 8, 1));
    const tb_value low = tbi_slice(g, pairs, 1, 0, 1, 1), high = tbi_slice(g, pairs, 1, 1, 1, 1);
    const tb_value bytes[] = {
        tbi_apply(g, OP_OR, TB_U8, with_byte(g, OP_AND, low, 15), with_byte(g, OP_MUL, high, 16)),
        tbi_apply(g, OP_OR, TB_U8, with_byte(g, OP_SHIFT_RIGHT, low, 4),
                  with_byte(g, OP_AND, high, 0xf0))};
    return tbi_reshape(g, tbi_concat(g, TB_U8, 2, bytes, 3), TBI_SHAPE(n, groups, 16));
}

tb_value tbi_unpack_codes(tb_graph *g, tb_value codes, int64_t bits) {
    const int64_t n = shape_of(g, codes).dims[0], groups = shape_of(g, codes).dims[1];
    const tbi_shape shape = TBI_SHAPE(n, groups * TBI_CODE_GROUP);
    if (bits == 8)
        return tbi_reshape(g, codes, shape);
    tb_value low = tbi_reshape(g, tbi_slice(g, codes, 2, 0, 16, 1), TBI_SHAPE(n, groups, 1, 16));
    low = tbi_reshape(g, unpack_along(g, low, 4, 2), shape);
    if (bits == 4)
        return low;
    tb_value high = tbi_slice(g, codes, 2, 16, 4 * (bits - 4), 1);
    high = bits == 5 ? tbi_unpack_bits(g, high, 1)
                     : unpack_along(g, tbi_reshape(g, high, TBI_SHAPE(n, groups, 1, 8)), 2, 2);
    return tbi_apply(g, OP_OR, TB_U8, low, with_byte(g, OP_MUL, tbi_reshape(g, high, shape), 16));
}

/* The nodes */

static void fill_in(tb_graph *g, const tb_value *operands, tb_value *inputs) {
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        inputs[role] =
            operands[role] ? operands[role] : tbi_number(g, TB_U8, (tbi_scalar){0}, false);
}

tb_value tbi_dequantize_blocks(tb_graph *g, tb_dtype dtype, const tb_value *operands,
                               const tbi_block_format *format) {
    tb_value inputs[TBI_BLOCK_OPERANDS];
    fill_in(g, operands, inputs);
    const tbi_shape codes = shape_of(g, inputs[TBI_CODES]);
    const tbi_shape shape = TBI_SHAPE(codes.dims[0], codes.dims[1] * TBI_CODE_GROUP);
    tbi_node node = tbi_node_start(OP_DEQUANTIZE_BLOCKS, dtype, &shape,
                                   TBI_BLOCK_OPERANDS - TBI_CODES, inputs + TBI_CODES);
    node.attr.blocks = *format;
    return tbi_add_node(g, &node);
}

tb_value tbi_block_matmul(tb_graph *g, const tb_value *operands, const tbi_block_format *format) {
    const int64_t k = shape_of(g, operands[TBI_CODES]).dims[1] * TBI_CODE_GROUP;
    tb_value inputs[TBI_BLOCK_OPERANDS] = {tbi_pad_to(g, operands[TBI_DATA], 1, k)};
    fill_in(g, operands, inputs);
    const tbi_node *data = tbi_node_of(g, inputs[TBI_DATA]);
    const tbi_shape shape = TBI_SHAPE(data->shape.dims[0], shape_of(g, inputs[TBI_CODES]).dims[0]);
    tbi_node node =
        tbi_node_start(OP_BLOCK_MATMUL, data->dtype, &shape, TBI_BLOCK_OPERANDS, inputs);
    node.attr.matmul.batch = 1;
    node.attr.matmul.m = shape.dims[0];
    node.attr.matmul.n = shape.dims[1];
    node.attr.matmul.k = k;
    node.attr.matmul.format = *format;
    return tbi_add_node(g, &node);
}

void tbi_block_operands(const tbi_node *node, tb_value operands[TBI_BLOCK_OPERANDS]) {
    operands[TBI_DATA] = TB_NO_VALUE;
    for (int role = TBI_CODES; role < TBI_BLOCK_OPERANDS; role++)
        operands[role] = node->inputs[role - TBI_CODES];
}

static bool is(const tb_graph *g, tb_value x, tb_dtype dtype, tbi_shape shape) {
    const tbi_node *node = tbi_node_of(g, x);
    return node->dtype == dtype && tbi_shape_equal(&node->shape, &shape);
}

static const char *format_misfit(const tbi_block_format *f, int64_t k) {
    if (f->bits != 4 && f->bits != 5 && f->bits != 6 && f->bits != 8)
        return "the codes must be u8 [rows, columns / 32, 4 * bits], with 4, 5, 6 or 8 bits";
    if (!tbi_is_block_size(f->block) || k % f->block)
        return "the block size must be 16 or a multiple of 32, and divide a row";
    if (f->coding < 0 || f->coding > TB_CODES_E5M2 ||
        (f->coding && f->bits != (tbi_code_table(f->coding) ? 4 : 8)))
        return "the coding does not fit the bits of the codes";
    if (f->offset < 0 || f->offset > TB_OFFSET_MINIMUM || (f->offset && f->coding))
        return "the offset must be a tb_block_offset, and only integer codes have one";
    if (f->super < 0 || (f->super && (f->super % f->block || k % f->super)))
        return "the super-scales must part a row into equal runs of blocks";
    return NULL;
}

const char *tbi_blocks_misfit(const tb_graph *g, const tb_value *operands,
                              const tbi_block_format *f) {
    const tbi_shape codes = tbi_node_of(g, operands[TBI_CODES])->shape;
    const int64_t n = codes.dims[0], k = codes.dims[1] * TBI_CODE_GROUP;
    const char *misfit = format_misfit(f, k);
    if (misfit)
        return misfit;
    if (!is(g, operands[TBI_CODES], TB_U8, TBI_SHAPE(n, codes.dims[1], 4 * f->bits)))
        return "the codes must be u8 [rows, columns / 32, 4 * bits]";
    const tbi_shape blocks = TBI_SHAPE(n, k / f->block);
    const tb_dtype scales = tbi_node_of(g, operands[TBI_SCALES])->dtype;
    if (!is(g, operands[TBI_SCALES], f->super ? TB_I8 : scales, blocks) ||
        (!f->super && tbi_compute_dtype(scales) != TB_F32))
        return "the scales must be [rows, columns / block size] in f32, f16 or bf16, or in i8 "
               "with super-scales";
    const bool minimums = f->offset == TB_OFFSET_MINIMUM;
    if (f->offset && !is(g, operands[TBI_OFFSETS], minimums ? scales : TB_U8, blocks))
        return minimums ? "the minimums must have the dtype and the shape of the scales"
                        : "the zero points must be u8, in the shape of the scales";
    const tb_dtype super = tbi_node_of(g, operands[TBI_SUPER_SCALES])->dtype;
    if (f->super && !is(g, operands[TBI_SUPER_SCALES], super == TB_F16 ? TB_F16 : TB_F32,
                        TBI_SHAPE(n, k / f->super, 1 + minimums)))
        return "the super-scales must be f16 or f32 [rows, runs, 1], or with minimums [rows, runs, "
               "2]";
    return NULL;
}

/* In primitives */

static tb_value values_of_codes(tb_graph *g, tb_value codes, int64_t coding) {
    const float *table = tbi_code_table(coding);
    if (!table)
        return tbi_cast(g, coding ? tbi_bitcast(g, codes, fp8_dtype(coding)) : codes, TB_F32);
    const tb_value values = tbi_constant(g, TB_F32, &(tbi_shape){1, {16}}, table, true);
    const tb_value places =
        tbi_cast(g, tbi_reshape(g, codes, TBI_SHAPE(count_of(g, codes))), TB_I32);
    return tbi_reshape(g, tbi_gather(g, values, places, 0), shape_of(g, codes));
}

/* The scales or the offsets as f32 [n, blocks, 1], times entry `which` of any super-scales. */
static tb_value of_blocks(tb_graph *g, const tb_value *operands, int role, bool super, int which) {
    const tbi_shape shape = shape_of(g, operands[role]);
    tb_value x = tbi_cast(g, operands[role], TB_F32);
    if (super && tbi_building(g)) {
        const tb_value factors = tbi_slice(g, operands[TBI_SUPER_SCALES], 2, which, 1, 1);
        const int64_t runs = shape_of(g, factors).dims[1];
        x = tbi_reshape(g, x, TBI_SHAPE(shape.dims[0], runs, shape.dims[1] / runs));
        x = tbi_apply(g, OP_MUL, TB_F32, x, factors);
    }
    return tbi_reshape(g, x, TBI_SHAPE(shape.dims[0], shape.dims[1], 1));
}

tb_value tbi_decompose_blocks(tb_graph *g, const tbi_node *node) {
    const tbi_block_format *f = &node->attr.blocks;
    tb_value operands[TBI_BLOCK_OPERANDS];
    tbi_block_operands(node, operands);
    const tb_value codes = tbi_unpack_codes(g, operands[TBI_CODES], f->bits);
    const tbi_shape shape = shape_of(g, codes);
    tb_value x = tbi_reshape(g, values_of_codes(g, codes, f->coding),
                             TBI_SHAPE(shape.dims[0], shape.dims[1] / f->block, f->block));
    if (f->offset == TB_OFFSET_ZERO_POINT)
        x = tbi_apply(g, OP_SUB, TB_F32, x, of_blocks(g, operands, TBI_OFFSETS, false, 0));
    else if (!f->offset && !f->coding)
        x = tbi_apply_number(g, OP_SUB, TB_F32, x, 1 << (f->bits - 1));
    x = tbi_apply(g, OP_MUL, TB_F32, x, of_blocks(g, operands, TBI_SCALES, f->super, 0));
    if (f->offset == TB_OFFSET_MINIMUM)
        x = tbi_apply(g, OP_ADD, TB_F32, x, of_blocks(g, operands, TBI_OFFSETS, f->super, 1));
    return tbi_reshape(g, tbi_cast(g, x, node->dtype), shape);
}

/* From one number a byte */

/* The codes of E4M3 numbers that E2M1 holds. From 1 on, the two count up in step. */
static tb_value e2m1_codes(tb_graph *g, tb_value bits) {
    enum { HALF = 0x30 };
    const tb_value size = with_byte(g, OP_AND, bits, 0x7f);
    tb_value codes = with_byte(g, OP_SUB, with_byte(g, OP_MAXIMUM, size, HALF), HALF);
    codes = tbi_apply(g, OP_MAXIMUM, TB_U8, with_byte(g, OP_SHIFT_RIGHT, codes, 2),
                      with_byte(g, OP_MINIMUM, size, 1));
    return tbi_apply(g, OP_OR, TB_U8, codes,
                     with_byte(g, OP_AND, with_byte(g, OP_SHIFT_RIGHT, bits, 4), 8));
}

static tb_value codes_of(tb_graph *g, tb_value x, int64_t bits) {
    const tb_value bytes = tbi_bitcast(g, x, TB_U8);
    if (dtype_of(g, x) == TB_I8)
        return with_byte(g, OP_ADD, bytes, 1 << (bits - 1));
    return tbi_is_fp8(dtype_of(g, x)) && bits == 4 ? e2m1_codes(g, bytes) : bytes;
}

/* Sets the offsets, and may widen the scales to go with them. */
static tb_block_offset offsets_of(tb_graph *g, tb_dtype dtype, int64_t bits, tb_value zeros,
                                  tb_value *operands) {
    const int middle = 1 << (bits - 1), added = dtype == TB_I8 ? middle : 0;
    const tbi_shape shape = shape_of(g, operands[TBI_SCALES]);
    zeros = zeros ? zeros : tbi_expand(g, tbi_number(g, dtype, (tbi_scalar){0}, false), &shape);
    if (tbi_is_fp8(dtype) || tbi_is_all(g, zeros, middle - added))
        return TB_OFFSET_NONE;
    if (dtype_of(g, zeros) == dtype) {
        operands[TBI_OFFSETS] = with_byte(g, OP_AND, codes_of(g, zeros, bits), 2 * middle - 1);
        return TB_OFFSET_ZERO_POINT;
    }
    zeros = tbi_apply_number(g, OP_ADD, TB_F32, tbi_cast(g, zeros, TB_F32), added);
    operands[TBI_SCALES] = tbi_cast(g, operands[TBI_SCALES], TB_F32);
    operands[TBI_OFFSETS] = tbi_apply(
        g, OP_MUL, TB_F32, tbi_apply_number(g, OP_MUL, TB_F32, zeros, -1), operands[TBI_SCALES]);
    return TB_OFFSET_MINIMUM;
}

tb_value tbi_as_blocks(tb_graph *g, tb_dtype dtype, tb_value x, tb_value scales, tb_value zeros,
                       tbi_block_format format) {
    const tb_dtype stored = dtype_of(g, x);
    const int64_t bits = format.bits = format.bits ? format.bits : 8;
    const int64_t k = shape_of(g, x).dims[1],
                  padded = tbi_round_up(k, tbi_max(format.block, TBI_CODE_GROUP));
    tb_value operands[TBI_BLOCK_OPERANDS] = {
        [TBI_CODES] = tbi_pack_codes(g, tbi_pad_to(g, codes_of(g, x, bits), 1, padded), bits),
        [TBI_SCALES] = scales};
    format.coding = !tbi_is_fp8(stored)    ? TB_CODES_INTEGER
                    : bits == 4            ? TB_CODES_E2M1
                    : stored == TB_F8_E4M3 ? TB_CODES_E4M3
                                           : TB_CODES_E5M2;
    format.offset = offsets_of(g, stored, bits, zeros, operands);
    for (int role = TBI_SCALES; role <= TBI_OFFSETS && operands[role]; role++)
        operands[role] = tbi_pad_to(g, operands[role], 1, padded / format.block);
    return tbi_slice(g, tbi_dequantize_blocks(g, dtype, operands, &format), 1, 0, k, 1);
}
