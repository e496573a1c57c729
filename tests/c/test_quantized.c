/* Quantized graphs as importers write them, against the reference evaluator, which follows each op
 * to the letter. Scales are powers of two, so however the passes regroup the arithmetic, it is
 * exact. */
#include <math.h>

#include "graph/blocks.h"
#include "support/harness.h"

#define QUANT(...) (&(tb_quant_desc){.size = sizeof(tb_quant_desc), __VA_ARGS__})

/* How a tensor is quantized. */
typedef struct scheme {
    tb_dtype dtype;
    int64_t zero;
    double scale;
} scheme;

static tb_value number(test_case *c, tb_dtype dtype, double value) {
    return tb_cast(c->graph, tb_float(c->graph, value), dtype);
}

static tb_value quantize(test_case *c, tb_value x, scheme s) {
    return tb_quantize(c->graph, x, tb_float(c->graph, s.scale), number(c, s.dtype, (double)s.zero),
                       s.dtype, QUANT(.division = TB_F32));
}

static tb_value dequantize(test_case *c, tb_value x, scheme s) {
    return tb_dequantize(c->graph, x, tb_float(c->graph, s.scale),
                         number(c, s.dtype, (double)s.zero), TB_F32, NULL);
}

static tb_value qdq(test_case *c, tb_value x, scheme s) {
    return dequantize(c, quantize(c, x, s), s);
}

static tb_value whole_constant(test_case *c, tb_dtype dtype, int64_t first, int64_t last, int rank,
                               const int64_t *dims) {
    const tbi_shape shape = tbi_shape_of(rank, dims);
    void *data =
        tbi_arena_alloc(&c->arena, (size_t)tbi_shape_count(&shape) + 1, tb_dtype_size(dtype));
    for (int64_t i = 0; i < tbi_shape_count(&shape); i++)
        tbi_scalar_store(
            dtype, data, i,
            tbi_scalar_cast((tbi_scalar){.i = case_pick(c, first, last)}, TB_I64, dtype));
    return tb_constant(c->graph, dtype, rank, dims, data);
}

static tb_value powers_of_two(test_case *c, tb_dtype dtype, double least, int rank,
                              const int64_t *dims) {
    tb_graph *g = c->graph;
    const tb_value steps =
        tb_binary(g, TB_SHIFT_LEFT, tb_int(g, 1), whole_constant(c, TB_I32, 0, 2, rank, dims));
    return tb_cast(g, tb_binary(g, TB_MUL, steps, tb_float(g, least)), dtype);
}

static tb_value bytes_input(test_case *c, tb_dtype dtype, int rank, const int64_t *dims) {
    return case_integers(c, dtype, (int64_t)tbi_dtype_least(dtype),
                         (int64_t)tbi_dtype_greatest(dtype), rank, dims);
}

/* Weights with a scale for each place along `axis`. u8 ones have zero points of their own too. */
static tb_value weights(test_case *c, tb_dtype dtype, int axis, int rank, const int64_t *dims) {
    const int64_t middle = dtype == TB_U8 ? 128 : 0;
    const tb_value codes = whole_constant(c, dtype, middle - 15, middle + 15, rank, dims);
    const tb_value zeros =
        middle ? whole_constant(c, dtype, 125, 131, 1, &dims[axis]) : TB_NO_VALUE;
    return tb_dequantize(c->graph, codes, powers_of_two(c, TB_F32, 0x1p-7, 1, &dims[axis]), zeros,
                         TB_F32, QUANT(.axis = axis));
}

static tb_value convolve(test_case *c, tb_value x, tb_dtype dtype, int64_t filters, int64_t side,
                         int64_t groups) {
    const tb_conv_desc desc = {sizeof desc, .padding = TB_PADDING_SAME_UPPER, .groups = groups};
    const tb_value w =
        weights(c, dtype, 0, TB_DIMS(filters, tb_value_shape(c->graph, x)[1] / groups, side, side));
    const tb_value bias =
        tb_dequantize(c->graph, whole_constant(c, TB_I32, -999, 999, TB_DIMS(filters)),
                      tb_float(c->graph, 0x1p-9), TB_NO_VALUE, TB_F32, NULL);
    return tb_conv(c->graph, x, w, bias, &desc);
}

static const scheme schemes[] = {{TB_U8, 0, 0x1p-4},
                                 {TB_I8, -128, 0x1p-3},
                                 {TB_U8, 128, 0x1p-3},
                                 {TB_U8, 77, 0x1p-4},
                                 {TB_I8, -3, 0x1p-2}};

static void a_network_stays_in_8_bits(void **state) {
    (void)state;
    for (int i = 0; i < TBI_COUNT(schemes); i++) {
        test_case *c = case_begin("network %d", i);
        tb_graph *g = c->graph;
        const scheme s = schemes[i], other = schemes[(i + 2) % TBI_COUNT(schemes)];
        const tb_dtype w = i % 2 ? TB_U8 : TB_I8;
        const tb_pool_desc pool = {sizeof pool, .padding = TB_PADDING_SAME_UPPER,
                                   .count_padding = true, .window = {2, 2}};
        tb_value x = dequantize(c, bytes_input(c, s.dtype, TB_DIMS(2, 4, 7, 6)), s);
        x = qdq(c, tb_unary(g, TB_RELU, convolve(c, x, w, 16, 3, 1)), other);
        x = qdq(c, tb_pool(g, TB_MAX, x, &pool), other);
        tb_value y =
            tb_clamp(g, convolve(c, x, w, 16, 3, i < 3 ? 16 : 2), tb_float(g, 0), tb_float(g, 6));
        y = qdq(c, convolve(c, qdq(c, y, s), TB_I8, 16, 1, 1), other);
        y = qdq(c, tb_unary(g, TB_RELU, tb_add(g, x, y, TB_NO_VALUE)), s);
        y = qdq(c, tb_concat(g, 2, (tb_value[]){y, x}, 1), s);
        y = qdq(c, tb_pool(g, TB_MEAN, y, &pool), s);
        y = tb_matmul(g, tb_reshape(g, y, TB_DIMS(-1, 42)), weights(c, w, 1, TB_DIMS(42, 9)));
        case_check(c, quantize(c, y, other), EXACT, "y");
        c->absent = "store f32";
        c->extended = i > 1;
        case_run(c);
    }
}

static scheme random_scheme(test_case *c) {
    return schemes[case_pick(c, 0, TBI_COUNT(schemes) - 1)];
}

/* An op that keeps the shape [2, 4, 4, 4] of `x` and `other`. */
static tb_value random_step(test_case *c, tb_value x, tb_value other) {
    tb_graph *g = c->graph;
    const tb_dtype w = case_pick(c, 0, 1) ? TB_U8 : TB_I8;
    const int axis = (int)case_pick(c, 1, 3);
    const tb_pool_desc pool = {sizeof pool, .padding = TB_PADDING_SAME_LOWER, .count_padding = true,
                               .window = {2, 2}};
    const tb_conv_desc spread = {sizeof spread, .transposed = true, .stride = {2, 1},
                                 .pad_before = {3}, .pad_after = {2, 1}};
    const int64_t margin[] = {0, axis == 1, axis == 2, axis == 3};
    switch (case_pick(c, 0, 14)) {
    case 0:
        return convolve(c, qdq(c, x, random_scheme(c)), w, 4, case_pick(c, 1, 3),
                        1 << case_pick(c, 0, 2));
    case 1:
        return tb_conv(g, qdq(c, x, random_scheme(c)), weights(c, w, 1, TB_DIMS(4, 4, 3, 2)),
                       TB_NO_VALUE, &spread);
    case 2:
        return tb_matmul(g, qdq(c, x, random_scheme(c)),
                         weights(c, w, (int)case_pick(c, 0, 1), TB_DIMS(4, 4)));
    case 3:
        return tb_binary(g, TB_MUL,
                         tb_matmul(g, qdq(c, x, random_scheme(c)), qdq(c, other, random_scheme(c))),
                         tb_float(g, 0x1p-4));
    case 4: return tb_pool(g, TB_MAX, x, &pool);
    case 5: return tb_pool(g, TB_MEAN, qdq(c, x, random_scheme(c)), &pool);
    case 6: return tb_unary(g, TB_RELU, x);
    case 7:
        return tb_clamp(g, x, tb_float(g, (double)case_pick(c, -9, 3) / 4),
                        tb_float(g, (double)case_pick(c, 0, 9) / 4));
    case 8: return tb_add(g, x, other, TB_NO_VALUE);
    case 9:
        return tb_binary(g, case_pick(c, 0, 1) ? TB_MUL : TB_ADD, x,
                         powers_of_two(c, TB_F32, -0.5, axis, (int64_t[]){4, 1, 1}));
    case 10: return tb_slice(g, tb_concat(g, 2, (tb_value[]){x, other}, axis), axis, 1, 8, 2);
    case 11:
        return tb_slice(g, tb_pad(g, x, margin, margin, TB_PAD_CONSTANT, TB_NO_VALUE), axis, 0, 4,
                        1);
    case 12: return tb_take(g, x, case_integers(c, TB_I32, -4, 3, TB_DIMS(4)), axis);
    case 13: return tb_permute(g, x, TB_DIMS(0, 3, 1, 2));
    default: return tb_reshape(g, tb_permute(g, x, TB_DIMS(2, 0, 3, 1)), TB_DIMS(2, 4, 4, 4));
    }
}

static void random_networks(void **state) {
    (void)state;
    enum { STEPS = 9, MOST_IN_FLOATS = 2 };
    for (int64_t i = 0; i < test_setting("TOMBAC_TEST_GRAPHS", 40); i++) {
        test_case *c = case_begin("random network %d", (int)i);
        scheme s = random_scheme(c);
        tb_value values[STEPS] = {qdq(c, case_integers(c, TB_F32, -9, 9, TB_DIMS(2, 4, 4, 4)), s)};
        for (int step = 1, in_floats = 0; step < STEPS; step++) {
            tb_value y = random_step(c, values[step - 1], values[case_pick(c, 0, step - 1)]);
            s = case_pick(c, 0, 1) ? s : random_scheme(c);
            in_floats = in_floats < MOST_IN_FLOATS && case_pick(c, 0, 1) ? in_floats + 1 : 0;
            values[step] = in_floats ? y : qdq(c, y, s);
            if (step == STEPS - 1 || !case_pick(c, 0, 7))
                case_check(c, case_pick(c, 0, 1) ? y : quantize(c, y, s), EXACT, "y%d", step);
        }
        c->extended = true;
        case_run(c);
    }
}

static void integer_products_are_exact(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        const tb_dtype types[] = {i % 2 ? TB_I8 : TB_U8, i / 2 ? TB_I8 : TB_U8};
        test_case *c = case_begin("%s by %s", tb_dtype_name(types[0]), tb_dtype_name(types[1]));
        tb_graph *g = c->graph;
        tb_value centred[4];
        const int64_t shapes[][4] = {{1, 2, 5, 700}, {1, 2, 700, 3}, {1, 4, 5, 5}, {6, 2, 3, 3}};
        const int axes[] = {2, 3, 0, 0};
        for (int j = 0; j < 4; j++)
            centred[j] = tb_dequantize(g, bytes_input(c, types[j % 2], 4, shapes[j]), TB_NO_VALUE,
                                       bytes_input(c, types[j % 2], 1, &shapes[j][axes[j]]), TB_I32,
                                       QUANT(.axis = axes[j]));
        const tb_conv_desc desc = {sizeof desc, .groups = 2, .stride = {2, 1}, .pad_before = {1, 0},
                                   .pad_after = {2, 1}};
        case_check(c, tb_matmul(g, centred[0], centred[1]), EXACT, "matmul");
        case_check(c, tb_conv(g, centred[2], centred[3], TB_NO_VALUE, &desc), EXACT, "conv");
        c->extended = i > 0;
        case_run(c);
    }
}

static void float_results_of_narrow_products(void **state) {
    (void)state;
    for (int i = 0; i < 4; i++) {
        test_case *c = case_begin("float results %d", i);
        tb_graph *g = c->graph;
        const scheme s = i < 2 ? schemes[3] : (scheme){i == 2 ? TB_F8_E4M3 : TB_F8_E5M2, 0, 0x1p-6};
        const tb_value x = qdq(c, case_input(c, TB_F32, TB_DIMS(2, 9, 64)), s);
        tb_value y = tb_matmul(g, x, weights(c, i < 2 ? TB_I8 : TB_F8_E4M3, 1, TB_DIMS(64, 24)));
        y = tb_binary(g, TB_MUL,
                      tb_add(g, y, case_constant(c, TB_F32, 1, TB_DIMS(24)), TB_NO_VALUE),
                      case_constant(c, TB_F32, 1, TB_DIMS(24)));
        c->options.precision = i % 2 ? TB_PRECISION_FP16 : TB_PRECISION_DEFAULT;
        /* Tensor cores add fp8 products with fewer bits than f32 has. */
        case_check(c, y,
                   (tolerance){.epsilons = i < 2 ? -1 : 2,
                               .spread = 1,
                               .unit = i < 2 ? TB_DTYPE_NONE : TB_F16},
                   "y");
        c->extended = i % 3;
        case_run(c);
    }
}

static void fp8_conversions(void **state) {
    (void)state;
    test_case *c = case_begin("fp8");
    tb_graph *g = c->graph;
    const tb_value x =
        VECTOR(c, TB_F32, 0x1p-10, 0x3p-10, -17, 19, 464, 465, -61440, INFINITY, NAN);
    const tb_value one = tb_float(g, 1);
    case_expect(c, tb_cast(g, tb_cast(g, x, TB_F8_E4M3), TB_F32), TB_F32, EXACT,
                ELEMENTS(0, 0x1p-8, -16, 20, 448, NAN, NAN, NAN, NAN));
    case_expect(c, tb_cast(g, tb_cast(g, x, TB_F8_E5M2), TB_F16), TB_F16, EXACT,
                ELEMENTS(0x1p-10, 0x3p-10, -16, 20, 448, 448, -INFINITY, INFINITY, NAN));
    case_expect(c, tb_cast(g, tb_quantize(g, x, one, TB_NO_VALUE, TB_F8_E4M3, NULL), TB_F32),
                TB_F32, EXACT, ELEMENTS(0, 0x1p-8, -16, 20, 448, 448, -448, 448, NAN));
    case_expect(c, tb_quantize(g, x, one, TB_NO_VALUE, TB_I16, NULL), TB_I16, EXACT,
                ELEMENTS(0, 0, -17, 19, 464, 465, -32768, 32767, 0));
    uint8_t all[256];
    for (int i = 0; i < 256; i++)
        all[i] = (uint8_t)i;
    for (tb_dtype dtype = TB_F8_E4M3; dtype <= TB_F8_E5M2; dtype++) {
        const tb_value wide = tb_cast(g, case_values(c, dtype, all, TB_DIMS(256)), TB_F32);
        case_check(c, wide, EXACT, "from %s", tb_dtype_name(dtype));
        case_check(c, tb_cast(g, tb_binary(g, TB_MUL, wide, tb_float(g, 1.25)), dtype), EXACT,
                   "to %s", tb_dtype_name(dtype));
    }
    case_run(c);
}

/* Each format of GGUF's, and the codings of floats. */
static const tbi_block_format formats[] = {{4, 32, TB_CODES_INTEGER, TB_OFFSET_NONE},
                                           {4, 64, TB_CODES_INTEGER, TB_OFFSET_ZERO_POINT},
                                           {5, 32, TB_CODES_INTEGER, TB_OFFSET_MINIMUM, 256},
                                           {6, 16, TB_CODES_INTEGER, TB_OFFSET_NONE, 256},
                                           {4, 32, TB_CODES_INTEGER, TB_OFFSET_MINIMUM},
                                           {5, 32, TB_CODES_INTEGER, TB_OFFSET_NONE},
                                           {8, 32, TB_CODES_INTEGER, TB_OFFSET_NONE},
                                           {4, 16, TB_CODES_E2M1},
                                           {4, 64, TB_CODES_NF4},
                                           {8, 128, TB_CODES_E4M3}};

static tb_value block_weights(test_case *c, const tbi_block_format *f, tb_dtype dtype, int64_t n,
                              int64_t k) {
    tb_graph *g = c->graph;
    const int64_t blocks[] = {n, k / f->block},
                  last = f->coding == TB_CODES_E4M3 ? 126 : (1 << f->bits) - 1;
    const bool minimums = f->offset == TB_OFFSET_MINIMUM;
    const tb_dtype scales = f->super ? TB_I8 : TB_F16;
    tb_block_desc desc = {sizeof desc, f->block, (tb_coding)f->coding, (tb_block_offset)f->offset};
    if (f->offset)
        desc.offsets = minimums ? whole_constant(c, scales, -9, 9, 2, blocks)
                                : whole_constant(c, TB_U8, 0, last, 2, blocks);
    if (f->super)
        desc.super_scales =
            powers_of_two(c, TB_F16, 0x1p-6, TB_DIMS(n, k / f->super, 1 + minimums));
    const tb_value codes =
        tb_pack_codes(g, whole_constant(c, TB_U8, 0, last, TB_DIMS(n, k)), (int)f->bits);
    return tb_dequantize_blocks(g, codes, whole_constant(c, scales, -9, 9, 2, blocks), dtype,
                                &desc);
}

/* Many rows go through a GPU's shared memory, where halves have their weights rounded to halves. */
static void block_weights_by_any_rows(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t rows;
    } data[] = {{TB_F32, 40}, {TB_F16, 40}, {TB_F16, 1}};
    for (int i = 0; i < TBI_COUNT(formats) * TBI_COUNT(data); i++) {
        const int format = i / TBI_COUNT(data), kind = i % TBI_COUNT(data);
        test_case *c = case_begin("block format %d by data %d", format, kind);
        tb_graph *g = c->graph;
        const tb_value w = block_weights(c, &formats[format], data[kind].dtype, 24, 512);
        const tb_value x = case_input(c, data[kind].dtype, TB_DIMS(data[kind].rows, 512));
        case_check(c, tb_matmul(g, x, tb_permute(g, w, TB_DIMS(1, 0))), SUMS, "product");
        c->present = "\n    block_matmul ";
        c->extended = format != 3 || kind != 1;
        case_run(c);
    }
}

static void block_weights_in_products_and_tables(void **state) {
    (void)state;
    for (int i = 0; i < TBI_COUNT(formats); i++) {
        test_case *c = case_begin("block format %d", i);
        tb_graph *g = c->graph;
        const tb_value w = block_weights(c, &formats[i], TB_F32, 19, 256);
        const tb_value x = case_input(c, TB_F32, TB_DIMS(3, 256));
        case_check(c, tb_matmul(g, x, tb_permute(g, w, TB_DIMS(1, 0))), SUMS, "product");
        case_check(c, tb_take(g, w, case_integers(c, TB_I64, -19, 18, TB_DIMS(2, 3)), 0), EXACT,
                   "rows");
        c->extended = i != 2 && i != 7;
        case_run(c);
    }
}

/* The order of the bits is part of the interface. */
static void packed_codes(void **state) {
    (void)state;
    test_case *c = case_begin("packed codes");
    double codes[32] = {[0] = 0x31, [9] = 0x12, [16] = 0x03, [31] = 0x2f};
    const tb_value x = case_numbers(c, TB_U8, codes, TB_DIMS(1, 32));
    case_expect(c, tb_pack_codes(c->graph, x, 5), TB_U8, EXACT, 20,
                (double[20]){[0] = 0x31, [9] = 2, [15] = 0xf0, [16] = 1, [17] = 2});
    case_expect(c, tb_pack_codes(c->graph, x, 6), TB_U8, EXACT, 24,
                (double[24]){[0] = 0x31, [9] = 2, [15] = 0xf0, [16] = 3, [17] = 4, [23] = 0x80});
    case_run(c);
}

/* The builder and the passes turn these into block weights, so the judge is plain arithmetic. */
static void integer_weights_alone(void **state) {
    (void)state;
    for (int i = 0; i < 6; i++) {
        test_case *c = case_begin("weights alone %d", i);
        tb_graph *g = c->graph;
        const int64_t k = 75, n = 5, block = i % 3 * 16,
                      blocks = block ? (k + block - 1) / block : 1;
        const int64_t bits = i < 3 ? 4 : 0, top = bits ? 7 : 127;
        const tb_value codes = whole_constant(c, TB_I8, -top - 1, top, TB_DIMS(k, n));
        const tb_value scales = powers_of_two(c, TB_F32, 0x1p-4, TB_DIMS(blocks, n));
        const tb_value zeros = whole_constant(c, i % 2 ? TB_I8 : TB_I64, -8, 7, TB_DIMS(blocks, n));
        const tb_value w = tb_dequantize(g, codes, scales, zeros, TB_F32,
                                         QUANT(.axis = !block, .block_size = block, .bits = bits));
        const tb_value of_row =
            tb_binary(g, TB_DIV_TRUNC, tb_arange(g, k), tb_int(g, block ? block : k));
        const tb_value plain = tb_binary(
            g, TB_MUL,
            tb_sub(g, tb_cast(g, codes, TB_I64), tb_take(g, zeros, of_row, 0), TB_NO_VALUE),
            tb_take(g, scales, of_row, 0));
        const tb_value x = case_integers(c, TB_F32, -9, 9, TB_DIMS(2, k));
        case_expect(c, tb_sub(g, tb_matmul(g, x, w), tb_matmul(g, x, plain), TB_NO_VALUE), TB_F32,
                    EXACT, 10, (double[10]){0});
        c->extended = i != 1;
        case_run(c);
    }
}

static void siblings_of_one_format_are_one_product(void **state) {
    (void)state;
    enum { BYTES = -1 };
    static const struct {
        int formats[3];
        const char *joined;
    } trios[] = {{{BYTES, BYTES, BYTES}, "[5, 48]"},
                 {{0, 0, 0}, "[5, 48]"},
                 {{0, 0, 6}, "[5, 32]"},
                 {{BYTES, 1, 1}, "[5, 32]"}};
    for (int i = 0; i < TBI_COUNT(trios); i++) {
        test_case *c = case_begin("siblings %d", i);
        tb_graph *g = c->graph;
        tb_value x = case_input(c, TB_F32, TB_DIMS(1, 5, 64)), qkv[3];
        x = i ? tb_binary(g, TB_MUL, x, tb_float(g, 0x1p-10))
              : qdq(c, x, (scheme){TB_I8, 0, 0x1p-7});
        for (int j = 0; j < 3; j++) {
            const int format = trios[i].formats[j];
            qkv[j] = tb_matmul(
                g, x,
                format == BYTES ? weights(c, TB_I8, 1, TB_DIMS(64, 16))
                                : tb_permute(g, block_weights(c, &formats[format], TB_F32, 16, 64),
                                             TB_DIMS(1, 0)));
        }
        case_check(c, tb_attend(g, qkv[0], qkv[1], qkv[2], NULL), SUMS, "y");
        c->present = trios[i].joined;
        c->absent = "    matmul f32 [5";
        c->extended = true;
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_network_stays_in_8_bits),
                                       cmocka_unit_test(random_networks),
                                       cmocka_unit_test(integer_products_are_exact),
                                       cmocka_unit_test(float_results_of_narrow_products),
                                       cmocka_unit_test(fp8_conversions),
                                       cmocka_unit_test(block_weights_in_products_and_tables),
                                       cmocka_unit_test(block_weights_by_any_rows),
                                       cmocka_unit_test(packed_codes),
                                       cmocka_unit_test(integer_weights_alone),
                                       cmocka_unit_test(siblings_of_one_format_are_one_product)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
