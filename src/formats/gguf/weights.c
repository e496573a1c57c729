/* Takes the blocks of each quantized type apart, into the codes and scales of the builder's block
 * weights. Nothing is rounded. The graph only describes this, and the runtime does it once. */
#include "formats/gguf/weights.h"

#include "graph/builder/shorthand.h"

static tb_dtype float_dtype(gguf_type type) {
    return type == GGUF_F32    ? TB_F32
           : type == GGUF_F16  ? TB_F16
           : type == GGUF_BF16 ? TB_BF16
                               : TB_DTYPE_NONE;
}

tb_dtype tbi_gguf_product_dtype(const gguf_tensor *weights, tb_dtype for_blocks) {
    return float_dtype(weights->type) ? float_dtype(weights->type) : for_blocks;
}

tb_value tbi_gguf_floats(tb_graph *g, const gguf_tensor *t) {
    if (!float_dtype(t->type))
        return tbi_graph_fail(g, TB_ERROR_UNSUPPORTED, "a vector cannot be %s", t->block.name);
    return tb_constant_borrow(g, float_dtype(t->type), (int)t->shape.rank, t->shape.dims, t->data);
}

typedef struct matrix {
    tb_graph *g;
    const gguf_tensor *tensor;
    int64_t rows, blocks; /* the latter in each row */
    /* The results. */
    tb_value codes, scales;
    tb_block_desc desc;
} matrix;

/* `count` elements from byte `start` of each block: [rows, blocks, count]. */
static tb_value field(const matrix *m, tb_dtype dtype, int64_t start, int64_t count) {
    const int64_t size = (int64_t)tb_dtype_size(dtype);
    const int64_t shape[] = {m->rows, m->blocks, m->tensor->block.bytes / size};
    return slice(m->g, tb_constant_borrow(m->g, dtype, 3, shape, m->tensor->data), 2, start / size,
                 count);
}

static tb_value by_rows(const matrix *m, tb_value x) {
    return reshape(m->g, x, TBI_SHAPE(m->rows, -1));
}

static tb_value bits_of(tb_graph *g, tb_value bytes, tb_value first, int64_t width) {
    return binary(g, TB_AND, binary(g, TB_SHIFT_RIGHT, bytes, first), whole(g, (1 << width) - 1));
}

static tb_value with_high_bits(tb_graph *g, tb_value low, tb_value high) {
    return binary(g, TB_OR, low, binary(g, TB_SHIFT_LEFT, high, whole(g, 4)));
}

/* K-quants keep the `width` lowest bits of `run` bytes for as many neighbouring codes, the bits
 * above for the next codes, and so on. Then the next run of bytes begins. Gives [rows, columns]. */
static tb_value unpack(const matrix *m, int64_t start, int64_t run, int64_t width) {
    tb_graph *g = m->g;
    tb_value bytes = reshape(g, field(m, TB_U8, start, 32 * width), TBI_SHAPE(m->rows, -1, 1, run));
    tb_value firsts = cast(g, mul(g, positions(g, 8 / width, 2, 4), whole(g, width)), TB_U8);
    return by_rows(m, bits_of(g, bytes, firsts, width));
}

/* Q4_0, Q4_1, Q5_0 and Q5_1: a scale, perhaps a minimum, perhaps the fifth bits, and the rest. */
static void read_small_blocks(matrix *m, bool has_minimum, bool has_fifth_bits) {
    const int64_t start = has_minimum ? 4 : 2;
    m->scales = by_rows(m, field(m, TB_F16, 0, 1));
    m->codes = field(m, TB_U8, start + 4 * (int64_t)has_fifth_bits, 16);
    if (has_fifth_bits)
        m->codes = join(m->g, m->codes, field(m, TB_U8, start, 4), 2);
    if (has_minimum) {
        m->desc.offset = TB_OFFSET_MINIMUM;
        m->desc.offsets = by_rows(m, field(m, TB_F16, 2, 1));
    }
}

/* A scale, and signed bytes. */
static void read_q8_0(matrix *m) {
    m->scales = by_rows(m, field(m, TB_F16, 0, 1));
    m->codes = binary(m->g, TB_XOR, field(m, TB_U8, 2, 32), whole(m->g, 128));
}

/* Twelve bytes hold eight scales and eight minimums of six bits. The first four of each have a
 * byte, whose top bits belong to the last four. The rest of those is in the nibbles of the last
 * bytes. */
static tb_value six_bit_numbers(const matrix *m, bool minimums) {
    tb_graph *g = m->g;
    tb_value own = field(m, TB_U8, minimums ? 8 : 4, 4);
    tb_value low = bits_of(g, field(m, TB_U8, 12, 4), whole(g, minimums ? 4 : 0), 4);
    tb_value all = join(g, bits_of(g, own, whole(g, 0), 6),
                        with_high_bits(g, low, bits_of(g, own, whole(g, 6), 2)), 2);
    return by_rows(m, cast(g, all, TB_I8));
}

/* Q4_K and Q5_K: two super-scales, those twelve bytes, perhaps the fifth bits, and the rest. The
 * minimums are subtracted. */
static void read_k_blocks(matrix *m, bool has_fifth_bits) {
    tb_graph *g = m->g;
    tb_value codes = unpack(m, has_fifth_bits ? 48 : 16, 32, 4);
    if (has_fifth_bits)
        codes = with_high_bits(g, codes, unpack(m, 16, 32, 1));
    m->codes = tb_pack_codes(g, codes, 4 + has_fifth_bits);
    m->scales = six_bit_numbers(m, false);
    m->desc.offset = TB_OFFSET_MINIMUM;
    m->desc.offsets = six_bit_numbers(m, true);
    m->desc.super_scales =
        join(g, field(m, TB_F16, 0, 1), unary(g, TB_NEG, field(m, TB_F16, 2, 1)), 2);
}

/* The low four bits, the high two, a scale for each 16 codes, and the super-scale. */
static void read_q6_k(matrix *m) {
    m->codes =
        tb_pack_codes(m->g, with_high_bits(m->g, unpack(m, 0, 64, 4), unpack(m, 128, 32, 2)), 6);
    m->scales = by_rows(m, field(m, TB_I8, 192, 16));
    m->desc.block_size = 16;
    m->desc.super_scales = field(m, TB_F16, 208, 1);
}

/* Products round their data to 8 bits where that is faster, as these types are meant to be run. */
static tb_value matrix_of(tb_graph *g, const gguf_tensor *t, tb_dtype dtype) {
    if (float_dtype(t->type))
        return tbi_gguf_floats(g, t);
    matrix m = {g, t, t->shape.dims[0], t->shape.dims[1] / t->block.elements,
                .desc = {.size = sizeof m.desc, .block_size = 32, .coarse_data = true}};
    switch (t->type) {
    case GGUF_Q8_0: read_q8_0(&m); break;
    case GGUF_Q4_K:
    case GGUF_Q5_K: read_k_blocks(&m, t->type == GGUF_Q5_K); break;
    case GGUF_Q6_K: read_q6_k(&m); break;
    default:
        read_small_blocks(&m, t->type == GGUF_Q4_1 || t->type == GGUF_Q5_1,
                          t->type == GGUF_Q5_0 || t->type == GGUF_Q5_1);
    }
    return tb_dequantize_blocks(g, m.codes, m.scales, dtype, &m.desc);
}

tb_value tbi_gguf_multiply(tb_graph *g, tb_value x, const gguf_tensor *weights,
                           tb_dtype for_blocks) {
    const tb_dtype dtype = tbi_gguf_product_dtype(weights, for_blocks);
    return tb_matmul(g, cast(g, x, dtype), transposed(g, matrix_of(g, weights, dtype)));
}

tb_value tbi_gguf_take_rows(tb_graph *g, const gguf_tensor *table, tb_value indices) {
    return widen(g, tb_take(g, matrix_of(g, table, TB_F32), indices, 0));
}
