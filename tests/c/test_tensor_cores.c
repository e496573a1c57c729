/* The tensor-core kernels' own paths, each under many tilings. Other devices have one way to run
 * these, which the general tests cover, so they get only the first case of each kind. */
#include "support/tilings.h"

static tb_value with_epilogue(test_case *c, tb_value y, bool residual) {
    tb_graph *g = c->graph;
    tb_dtype dtype = tb_value_dtype(g, y);
    int rank = tb_value_rank(g, y);
    const int64_t *shape = tb_value_shape(g, y);
    y = tb_binary(g, TB_ADD, y, case_constant(c, dtype, 1, 1, &shape[rank - 1]));
    if (residual)
        y = tb_binary(g, TB_ADD, y, case_input(c, dtype, rank, shape));
    return tb_unary(g, TB_RELU, y);
}

/* For a sum of values that were rounded themselves. tf32 has the digits of f16. */
static tolerance after_rounding(tb_dtype dtype) {
    return (tolerance){4, 0, 1, dtype == TB_F32 ? TB_F16 : dtype};
}

static void matmuls(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t batch, m, n, k;
    } cases[] = {
        {TB_F16, 1, 197, 200, 520},  {TB_BF16, 1, 49, 64, 1024}, {TB_F32, 1, 130, 96, 100},
        {TB_F16, 1, 1, 1000, 256},   {TB_F16, 3, 70, 91, 37},    {TB_F16, 1, 52000, 24, 16},
        {TB_F16, 1, 17100, 32, 256},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = case_tiled("matmul", i, tiling, cases[i].dtype);
            int64_t batch = cases[i].batch, n = cases[i].n, k = cases[i].k;
            tb_value a = case_input(c, cases[i].dtype, TB_DIMS(batch, cases[i].m, k));
            tb_value b = batch > 1 ? case_input(c, cases[i].dtype, TB_DIMS(batch, k, n))
                                   : case_constant(c, cases[i].dtype, 0.1, TB_DIMS(k, n));
            case_check(c, with_epilogue(c, tb_matmul(c->graph, a, b), i % 2 == 0), SUMS, "y");
            case_run(c);
        }
    }
}

typedef struct conv_case {
    tb_dtype dtype;
    int64_t batch, height, width, channels, filters, groups, size, stride, dilation, pad;
} conv_case;

static tb_value convolve(test_case *c, tb_value x, const conv_case *k, int more_padding) {
    tb_value w = case_constant(
        c, k->dtype, 0.2,
        TB_DIMS(k->filters, k->size, k->size, tb_value_shape(c->graph, x)[3] / k->groups));
    tb_conv_desc desc = {.size = sizeof desc,
                         .data_layout = TB_CHANNELS_LAST,
                         .weight_layout = TB_CHANNELS_LAST,
                         .groups = k->groups,
                         .stride = {k->stride, k->stride},
                         .dilation = {k->dilation, k->dilation},
                         .pad_before = {k->pad, k->pad},
                         .pad_after = {k->pad, k->pad + more_padding}};
    return tb_conv(c->graph, x, w, TB_NO_VALUE, &desc);
}

static void run_convolutions(const char *kind, const conv_case *cases, int count) {
    for (int i = 0; i < case_count(count); i++) {
        const conv_case *k = &cases[i];
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = case_tiled(kind, i, tiling, k->dtype);
            tb_value x =
                case_input(c, k->dtype, TB_DIMS(k->batch, k->height, k->width, k->channels));
            case_check(c, with_epilogue(c, convolve(c, x, k, i % 2), i % 3 == 0), SUMS, "y");
            case_run(c);
        }
    }
}

static void convolutions(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_F16, 2, 9, 11, 128, 72, 1, 3, 1, 1, 1},  {TB_BF16, 3, 13, 12, 32, 64, 1, 3, 1, 2, 2},
        {TB_F16, 2, 15, 17, 72, 40, 1, 3, 2, 1, 1},  {TB_F16, 2, 14, 14, 256, 64, 1, 1, 2, 1, 0},
        {TB_F16, 2, 12, 10, 96, 96, 12, 3, 1, 1, 1}, {TB_F32, 1, 10, 9, 20, 36, 1, 5, 1, 1, 0},
        {TB_F16, 9, 60, 56, 8, 8, 1, 3, 1, 1, 1},    {TB_F16, 2, 48, 33, 3, 64, 1, 16, 16, 1, 0},
    };
    run_convolutions("conv", cases, TBI_COUNT(cases));
}

static void volumes(void **state) {
    (void)state;
    for (int stride = 1; stride <= case_count(2); stride++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = case_tiled("volume", stride, tiling, TB_F16);
            tb_conv_desc desc = {.size = sizeof desc,
                                 .data_layout = TB_CHANNELS_LAST,
                                 .weight_layout = TB_CHANNELS_LAST,
                                 .stride = {1 + tiling % 2, stride, stride},
                                 .dilation = {stride, 1, 1},
                                 .pad_before = {1, 1, stride - 1},
                                 .pad_after = {2, 1, 1}};
            int64_t channels = tiling % 4 == 3 ? 3 : 48;
            tb_value x = case_input(c, TB_F16, TB_DIMS(2, 5, 9, 12, channels));
            tb_value w = case_constant(c, TB_F16, 0.1, TB_DIMS(42, 3, 3, 2, channels));
            case_check(c, with_epilogue(c, tb_conv(c->graph, x, w, TB_NO_VALUE, &desc), true), SUMS,
                       "y");
            case_run(c);
        }
    }
}

static tb_value pointwise(test_case *c, tb_value x, int64_t filters, int64_t stride) {
    tb_dtype dtype = tb_value_dtype(c->graph, x);
    int64_t channels = tb_value_shape(c->graph, x)[3];
    tb_conv_desc desc = {
        .size = sizeof desc, .data_layout = TB_CHANNELS_LAST, .stride = {stride, stride}};
    return tb_conv(c->graph, x, case_constant(c, dtype, 0.1, TB_DIMS(filters, channels, 1, 1)),
                   case_constant(c, dtype, 1, TB_DIMS(filters)), &desc);
}

/* A product, what is added to it, and another product. On Hopper they merge. */
static void neighbouring_products(void **state) {
    (void)state;
    enum { NOTHING, RESIDUAL, PRODUCT, STRIDED_PRODUCT };
    static const struct {
        tb_dtype dtype;
        int added;
        int64_t side, channels, hidden, filters;
        bool shared; /* whether the hidden values have another reader */
    } cases[] = {
        {TB_F16, RESIDUAL, 9, 64, 256, 72, true},
        {TB_BF16, NOTHING, 8, 96, 384, 96, false},
        {TB_F16, PRODUCT, 7, 24, 64, 8, false},
        {TB_F16, STRIDED_PRODUCT, 6, 128, 512, 256, true},
        {TB_F16, STRIDED_PRODUCT, 5, 64, 72, 16, true},
        {TB_F16, RESIDUAL, 140, 8, 128, 8, false},
        {TB_F32, PRODUCT, 5, 36, 40, 8, true},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            tb_dtype dtype = cases[i].dtype;
            int64_t side = cases[i].side, channels = cases[i].channels, hidden = cases[i].hidden;
            int64_t stride = 1 + (cases[i].added == STRIDED_PRODUCT);
            test_case *c = case_tiled("neighbours", i, tiling, dtype);
            tb_graph *g = c->graph;
            tb_value y =
                pointwise(c, case_input(c, dtype, TB_DIMS(2, side, side, channels)), hidden, 1);
            if (cases[i].added == RESIDUAL) {
                y = tb_binary(g, TB_ADD, y, case_input(c, dtype, TB_DIMS(2, side, side, hidden)));
            } else if (cases[i].added != NOTHING) {
                tb_value x =
                    case_input(c, dtype, TB_DIMS(2, stride * side, stride * side, channels));
                y = tb_binary(g, TB_ADD, y, pointwise(c, x, hidden, stride));
            }
            y = tb_unary(g, i % 2 ? TB_GELU : TB_RELU, y);
            tolerance rounded = after_rounding(dtype);
            case_check(c, with_epilogue(c, pointwise(c, y, cases[i].filters, 1), i % 2), rounded,
                       "y");
            if (cases[i].shared)
                case_check(c, tb_softmax(g, y, -1), rounded, "hidden");
            case_run(c);
        }
    }
}

/* Large enough for the gate to be applied to the weights. */
static void gated_convolution(void **state) {
    (void)state;
    test_case *c = case_tiled("gated conv", 0, 0, TB_F16);
    tb_graph *g = c->graph;
    tb_value gate = tb_unary(g, TB_SIGMOID, case_input(c, TB_F16, TB_DIMS(3, 1, 1, 56)));
    tb_value x = tb_binary(g, TB_MUL, gate, case_input(c, TB_F16, TB_DIMS(3, 115, 110, 56)));
    tb_conv_desc desc = {.size = sizeof desc, .data_layout = TB_CHANNELS_LAST};
    tb_value y =
        tb_conv(g, x, case_constant(c, TB_F16, 0.2, TB_DIMS(8, 56, 1, 1)), TB_NO_VALUE, &desc);
    case_check(c, with_epilogue(c, y, true), after_rounding(TB_F16), "y");
    case_run(c);
}

static void stems(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_F16, 2, 37, 45, 3, 64, 1, 7, 2, 1, 3},
        {TB_BF16, 1, 20, 19, 3, 20, 1, 3, 1, 1, 1},
        {TB_F16, 2, 32, 72, 1, 136, 1, 4, 4, 1, 0},
    };
    run_convolutions("stem", cases, TBI_COUNT(cases));
}

static void pooled_stems(void **state) {
    (void)state;
    for (int i = 0; i < case_count(3); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            tb_dtype dtype = i == 1 ? TB_BF16 : TB_F16;
            int64_t size = 7 - 2 * i, window = i == 2 ? 2 : 3, pad = i == 0;
            test_case *c = case_tiled("pooled stem", i, tiling, dtype);
            tb_value x = case_input(c, dtype, TB_DIMS(2, 3, 67, 74));
            tb_value w = case_constant(c, dtype, 0.2, TB_DIMS(64 + 40 * i, 3, size, size));
            tb_conv_desc conv = {.size = sizeof conv, .stride = {2, 2}};
            tb_pool_desc pool = {.size = sizeof pool,
                                 .ceil_mode = i == 1,
                                 .window = {window, window},
                                 .stride = {2, 2},
                                 .pad_before = {pad, pad},
                                 .pad_after = {pad, pad}};
            tb_value y =
                tb_pool(c->graph, TB_MAX, tb_conv(c->graph, x, w, TB_NO_VALUE, &conv), &pool);
            case_check(c, tb_permute(c->graph, y, TB_DIMS(0, 2, 3, 1)), SUMS, "y");
            case_run(c);
        }
    }
}

static void depthwise(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_F16, 3, 17, 15, 72, 72, 72, 3, 1, 1, 1},
        {TB_BF16, 2, 19, 14, 6, 6, 6, 5, 2, 1, 2},
        {TB_F32, 2, 9, 16, 33, 33, 33, 7, 1, 1, 3},
        {TB_F16, 5, 4, 2, 32, 32, 32, 5, 1, 1, 2},
    };
    run_convolutions("depthwise", cases, TBI_COUNT(cases));
}

/* A pointwise convolution, a depthwise one, and its sum over each image. */
static void inverted_residuals(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_F16, 2, 17, 15, 24, 72, 72, 3, 1, 1, 1},
        {TB_BF16, 1, 19, 30, 16, 64, 64, 5, 2, 1, 2},
        {TB_F16, 3, 6, 7, 136, 40, 40, 3, 2, 1, 0},
        {TB_F32, 2, 20, 9, 8, 12, 12, 3, 1, 1, 1},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        const conv_case *k = &cases[i];
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = case_tiled("inverted residual", i, tiling, k->dtype);
            tb_graph *g = c->graph;
            tb_value x =
                case_input(c, k->dtype, TB_DIMS(k->batch, k->height, k->width, k->channels));
            x = tb_unary(g, i % 2 ? TB_SILU : TB_RELU, pointwise(c, x, k->filters, 1));
            if (i < 2)
                x = tb_binary(g, TB_MINIMUM, x, tb_int(g, 1));
            tb_value y = with_epilogue(c, convolve(c, x, k, i % 2), i == 2);
            tolerance rounded = after_rounding(k->dtype);
            case_check(c, y, rounded, "y");
            if (i != 2)
                case_check(c, tb_reduce(g, TB_SUM, y, TB_DIMS(1, 2), false), rounded, "sum");
            case_run(c);
        }
    }
}

/* From the pooling on. The last picture is too large to be gated in the same launch. */
static void gated_pictures(void **state) {
    (void)state;
    static const int64_t cases[][4] = {
        {3, 7, 104, 10}, {1, 14, 672, 28}, {40, 3, 1152, 48}, {2, 9, 24, 120}, {1, 100, 64, 8}};
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        tb_dtype dtype = i == 3 ? TB_BF16 : TB_F16;
        test_case *c = case_tiled("gated picture", i, 0, dtype);
        tb_graph *g = c->graph;
        const int64_t *k = cases[i];
        tb_value x = case_input(c, dtype, TB_DIMS(k[0], k[1], k[1], k[2]));
        tb_value y = tb_reduce(g, TB_MEAN, i == 4 ? case_input(c, dtype, TB_DIMS(1, 5, 5, 64)) : x,
                               TB_DIMS(1, 2), true);
        y = pointwise(c, tb_unary(g, TB_SILU, pointwise(c, y, k[3], 1)), k[2], 1);
        y = tb_binary(g, TB_MUL, x, tb_unary(g, TB_SIGMOID, y));
        case_check(c, i % 2 ? y : with_epilogue(c, y, true), after_rounding(dtype), "y");
        case_run(c);
    }
}

static void squeeze_and_excite(void **state) {
    (void)state;
    static const int64_t cases[][3] = {{1, 96, 6}, {19, 680, 40}, {8, 1152, 48}, {3, 24, 120}};
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        tb_dtype dtype = i == 1 ? TB_BF16 : TB_F16;
        test_case *c = case_tiled("squeeze", i, 0, dtype);
        tb_value x = case_input(c, dtype, TB_DIMS(cases[i][0], 1, 1, cases[i][1]));
        tb_value y = tb_unary(c->graph, TB_SILU, pointwise(c, x, cases[i][2], 1));
        case_check(c, with_epilogue(c, pointwise(c, y, cases[i][1], 1), i % 2),
                   after_rounding(dtype), "y");
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(matmuls),
                                       cmocka_unit_test(convolutions),
                                       cmocka_unit_test(volumes),
                                       cmocka_unit_test(gated_convolution),
                                       cmocka_unit_test(stems),
                                       cmocka_unit_test(pooled_stems),
                                       cmocka_unit_test(depthwise),
                                       cmocka_unit_test(squeeze_and_excite),
                                       cmocka_unit_test(gated_pictures),
                                       cmocka_unit_test(inverted_residuals),
                                       cmocka_unit_test(neighbouring_products)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
