/* Weights that the CPU keeps in 8 or 16 bits, and widens as it runs. */
#include "cpu/simd/simd.h"
#include "support/tensors.h"

/* The bound in docs/performance-cpu.md. */
static const tolerance winograd = {.epsilons = 64, .spread = 1};

/* Fails unless the CPU's weights take about `size` bytes for each of `count`, and runs the case. */
static void run_with_weights(test_case *c, int64_t count, int64_t size, const char *step) {
    uint64_t bytes = run_with_step(c, step);
    assert_in_range(bytes, count * size, 2 * count * size - 1);
}

/* f32 weights from stored ones. Bytes have a scale and a zero point for each place along `axis`. */
static tb_value widened(test_case *c, tb_dtype dtype, int axis, int rank, const int64_t *shape) {
    tb_graph *g = c->graph;
    tb_value stored = case_constant(c, dtype, 1, rank, shape);
    if (tbi_is_float(dtype))
        return tb_cast(g, stored, TB_F32);
    tb_value scale = tb_unary(g, TB_EXP, case_constant(c, TB_F32, 0.2, 1, &shape[axis]));
    return tb_dequantize(g, stored, scale, case_constant(c, dtype, 1, 1, &shape[axis]), TB_F32,
                         &(tb_quant_desc){.size = sizeof(tb_quant_desc), .axis = axis});
}

static const tb_dtype narrow[] = {TB_I8, TB_U8, TB_BF16, TB_F16};

/* Portable C has no quick way from f16 to f32. */
static int64_t kept_size(tb_dtype dtype) {
    return tbi_simd_in_use()->widen[dtype] ? (int64_t)tb_dtype_size(dtype) : 4;
}

static void products(void **state) {
    (void)state;
    for (int i = 0; i < TBI_COUNT(narrow); i++) {
        test_case *c = case_begin("product with %s weights", tb_dtype_name(narrow[i]));
        int64_t parts = 2 - i / 3, depth = 61, columns = 555;
        tb_value x = case_input(c, TB_F32, TB_DIMS(2, parts, 1 + 9 * i, depth));
        tb_value w = widened(c, narrow[i], 2, TB_DIMS(parts, depth, columns));
        case_check(c, tb_matmul(c->graph, x, w), SUMS, "y");
        c->options.threads = 1 + i % 3;
        run_with_weights(c, parts * depth * columns, kept_size(narrow[i]), "matmul");
    }
}

static void convolutions(void **state) {
    (void)state;
    static const struct {
        int64_t side, stride;
        const char *step;
    } layers[] = {{5, 2, ": conv"}, {8, 1, ": winograd"}};
    for (int i = 0; i < TBI_COUNT(narrow) * TBI_COUNT(layers); i++) {
        tb_dtype dtype = narrow[i / 2];
        test_case *c = case_begin("convolution %d with %s weights", i % 2, tb_dtype_name(dtype));
        int64_t side = layers[i % 2].side, stride = layers[i % 2].stride;
        int64_t channels = 21, filters = 187;
        tb_conv_desc desc = {sizeof desc, .stride = {stride, stride}, .pad_before = {1, 1},
                             .pad_after = {1, 1}};
        tb_value x = case_input(c, TB_F32, TB_DIMS(2, channels, side, side));
        tb_value w = widened(c, dtype, 0, TB_DIMS(filters, channels, 3, 3));
        case_check(c, tb_conv(c->graph, x, w, TB_NO_VALUE, &desc), i % 2 ? winograd : SUMS, "y");
        c->options.threads = 1 + i % 3;
        run_with_weights(c, 9 * channels * filters, kept_size(dtype), layers[i % 2].step);
    }
}

/* Each product finds in its scratch memory what the one before it left. */
static void halves_in_a_row(void **state) {
    (void)state;
    test_case *c = case_begin("halves in a row");
    tb_value x = case_input(c, TB_BF16, TB_DIMS(3, 192));
    for (int i = 0; i < 3; i++)
        case_check(c, tb_matmul(c->graph, x, case_constant(c, TB_BF16, 1, TB_DIMS(192, 192))), SUMS,
                   "y%d", i);
    run_with_weights(c, 3L * 192 * 192, 2, "matmul");
}

/* The values between the two products exceed any L2 that blocking assumes. */
static void in_a_chain(void **state) {
    (void)state;
    test_case *c = case_begin("narrow weights in a chain");
    tb_graph *g = c->graph;
    tb_value x = case_input(c, TB_F32, TB_DIMS(1000, 60));
    x = tb_matmul(g, x, widened(c, TB_BF16, 1, TB_DIMS(60, 550)));
    case_check(c, tb_matmul(g, x, case_constant(c, TB_F32, 1, TB_DIMS(550, 2))), SUMS, "y");
    c->options.threads = 2;
    uint64_t others = 550L * tbi_simd_in_use()->panel * sizeof(float);
    assert_in_range(run_with_step(c, "matmul_matmul") - others, 2 * 60 * 550, 3 * 60 * 550);
}

static void tables(void **state) {
    (void)state;
    for (int i = 0; i < 2 * TBI_COUNT(narrow); i++) {
        tb_dtype dtype = narrow[i / 2];
        test_case *c = case_begin("%s table, scaled along %d", tb_dtype_name(dtype), i % 2);
        tb_value words = case_integers(c, TB_I64, -500, 499, TB_DIMS(2, 5));
        tb_value table = widened(c, dtype, i % 2, TB_DIMS(500, 70));
        case_check(c, tb_take(c->graph, table, words, 0), ULPS(2), "y");
        run_with_weights(c, 500L * 70, (int64_t)tb_dtype_size(dtype), "gather");
    }
}

static void other_expressions_keep_their_value(void **state) {
    (void)state;
    enum { SIDE = 192, COUNT = SIDE * SIDE };
    test_case *c = case_begin("a scale for each row");
    tb_value x = case_input(c, TB_F32, TB_DIMS(3, SIDE));
    case_check(c, tb_matmul(c->graph, x, widened(c, TB_I8, 0, TB_DIMS(SIDE, SIDE))), SUMS, "y");
    run_with_weights(c, COUNT, 4, "matmul");

    c = case_begin("rounding after the scale");
    x = case_input(c, TB_F32, TB_DIMS(3, SIDE));
    tb_value w = tb_cast(
        c->graph, tb_unary(c->graph, TB_NEG, widened(c, TB_I8, 1, TB_DIMS(SIDE, SIDE))), TB_BF16);
    case_check(c, tb_matmul(c->graph, x, tb_cast(c->graph, w, TB_F32)), SUMS, "y");
    run_with_weights(c, COUNT, 2, "matmul");

    c = case_begin("a shift after the scale");
    x = case_input(c, TB_F32, TB_DIMS(3, SIDE));
    w = tb_binary(c->graph, TB_SUB, widened(c, TB_I8, 1, TB_DIMS(SIDE, SIDE)),
                  case_constant(c, TB_F32, 1, TB_DIMS(SIDE)));
    case_check(c, tb_matmul(c->graph, x, w), SUMS, "y");
    run_with_weights(c, COUNT, 4, "matmul");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(products),        cmocka_unit_test(convolutions),
        cmocka_unit_test(halves_in_a_row), cmocka_unit_test(in_a_chain),
        cmocka_unit_test(tables),          cmocka_unit_test(other_expressions_keep_their_value)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
