/* The tensor-core kernels' paths for int8 and fp8, each under many tilings. Scales are powers of
 * two, so that every step rounds as the reference does, and integer results must be equal. */
#include <math.h>

#include "support/tilings.h"

static tb_value input_of(test_case *c, tb_dtype dtype, int rank, const int64_t *shape) {
    if (tbi_is_fp8(dtype))
        return tb_cast(c->graph, case_input(c, TB_F32, rank, shape), dtype);
    return case_integers(c, dtype, dtype == TB_U8 ? 0 : -128, dtype == TB_U8 ? 255 : 127, rank,
                         shape);
}

static tb_value weights_of(test_case *c, tb_dtype dtype, int rank, const int64_t *shape) {
    if (tbi_is_fp8(dtype))
        return tb_cast(c->graph, case_constant(c, TB_F32, 1, rank, shape), dtype);
    return case_constant_integers(c, TB_I8, -128, 127, rank, shape);
}

static tb_value times(tb_graph *g, tb_value x, double number) {
    return tb_binary(g, TB_MUL, tb_cast(g, x, TB_F32), tb_float(g, number));
}

/* Scales sums of `depth` terms to about the range of a byte, adds a bias, and gives them as
 * `dtype`. */
static tb_value requantize(test_case *c, tb_value sums, int64_t depth, tb_dtype dtype) {
    tb_graph *g = c->graph;
    const int64_t columns = tb_value_shape(g, sums)[tb_value_rank(g, sums) - 1];
    const bool integer = tb_value_dtype(g, sums) == TB_I32;
    if (dtype == TB_I32)
        return sums;
    float *scales = TBI_NEW(&c->arena, float, columns);
    for (int64_t i = 0; i < columns; i++)
        scales[i] =
            ldexpf(1, (integer ? -7 : 0) - ilogb((double)depth) / 2 - (int)case_pick(c, 0, 2));
    tb_value y = tb_binary(g, TB_MUL, tb_cast(g, sums, TB_F32),
                           tb_constant(g, TB_F32, TB_DIMS(columns), scales));
    y = tb_binary(g, TB_ADD, y, case_constant(c, TB_F32, integer ? 60 : 1, TB_DIMS(columns)));
    return tbi_is_float(dtype) ? tb_cast(g, y, dtype) : tbi_saturate(g, y, dtype);
}

static tb_value add_bytes(tb_graph *g, tb_value a, tb_value b) {
    return tbi_saturate(g, tb_binary(g, TB_ADD, times(g, a, 0.5), times(g, b, 0.25)), TB_U8);
}

static tb_value add_residual(test_case *c, tb_value y) {
    tb_graph *g = c->graph;
    const tb_dtype dtype = tb_value_dtype(g, y);
    const int rank = tb_value_rank(g, y);
    if (tbi_is_float(dtype))
        return tb_binary(g, TB_ADD, y, case_input(c, dtype, rank, tb_value_shape(g, y)));
    const tb_value other = input_of(c, dtype == TB_U8 ? TB_I8 : TB_U8, rank, tb_value_shape(g, y));
    return add_bytes(g, y, other);
}

/* On Hopper, fp8 takes wgmma only in a precision of halves. Odd tilings ask for that. */
static test_case *begin(const char *kind, int index, int tiling, tb_dtype dtype) {
    test_case *c = case_tiled(kind, index, tiling, dtype);
    c->extended = index > 0 || tiling > 0;
    if (tbi_is_fp8(dtype) && tiling % 2)
        c->options.precision = TB_PRECISION_FP16;
    return c;
}

static void matmuls(void **state) {
    (void)state;
    static const struct {
        tb_dtype data, weights, result;
        int64_t batch, m, n, k;
        bool residual;
    } cases[] = {
        {TB_U8, TB_I8, TB_I8, 1, 197, 200, 520, true},
        {TB_F8_E4M3, TB_F8_E4M3, TB_F32, 1, 130, 96, 400, true},
        {TB_I8, TB_I8, TB_F16, 1, 49, 128, 2048, true},
        {TB_U8, TB_I8, TB_I32, 3, 70, 91, 37, false},
        {TB_U8, TB_I8, TB_U8, 1, 1, 1000, 256, false},
        {TB_I8, TB_I8, TB_U8, 1, 52000, 24, 16, false},
        {TB_F8_E5M2, TB_F8_E4M3, TB_F16, 1, 65, 256, 96, false},
        {TB_F8_E4M3, TB_F8_E4M3, TB_BF16, 1, 70, 200, 4500, true},
        {TB_F8_E4M3, TB_F8_E5M2, TB_F32, 2, 33, 7, 50, false},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = begin("matmul", i, tiling, cases[i].data);
            const int64_t batch = cases[i].batch, n = cases[i].n, k = cases[i].k;
            tb_value a = input_of(c, cases[i].data, TB_DIMS(batch, cases[i].m, k));
            tb_value b =
                (batch > 1 ? input_of : weights_of)(c, cases[i].weights, TB_DIMS(batch, k, n));
            tb_value y = requantize(c, tbi_narrow_matmul(c->graph, a, b), k, cases[i].result);
            case_check(c, cases[i].residual ? add_residual(c, y) : y, SUMS, "y");
            case_run(c);
        }
    }
}

typedef struct conv_case {
    tb_dtype data, result;
    int64_t batch, height, width, channels, filters, groups, size, stride, pad, fill;
} conv_case;

static tbi_window window_over(const test_case *c, tb_value x, int64_t size, int64_t stride,
                              int64_t pad) {
    const int64_t *in = tb_value_shape(c->graph, x);
    return (tbi_window){
        .batch = in[0],
        .channels = in[3],
        .in = {1, in[1], in[2]},
        .out = {1, (in[1] + 2 * pad - size) / stride + 1, (in[2] + 2 * pad - size) / stride + 1},
        .size = {1, size, size},
        .stride = {1, stride, stride},
        .dilation = {1, 1, 1},
        .pad = {0, pad, pad}};
}

static tb_value convolve(test_case *c, tb_value x, const conv_case *k) {
    const tbi_window window = window_over(c, x, k->size, k->stride, k->pad);
    const int64_t channels = window.channels / k->groups;
    tb_value w = weights_of(c, k->data, TB_DIMS(k->filters, k->size, k->size, channels));
    return requantize(c, tbi_narrow_conv(c->graph, x, w, &window, k->groups, k->fill),
                      k->size * k->size * channels, k->result);
}

static tb_value picture(test_case *c, const conv_case *k) {
    return input_of(c, k->data, TB_DIMS(k->batch, k->height, k->width, k->channels));
}

static void run_convolutions(const char *kind, const conv_case *cases, int count) {
    for (int i = 0; i < case_count(count); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = begin(kind, i, tiling, cases[i].data);
            tb_value y = convolve(c, picture(c, &cases[i]), &cases[i]);
            case_check(c, i % 2 ? y : add_residual(c, y), SUMS, "y");
            case_run(c);
        }
    }
}

static void convolutions(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_U8, TB_I8, 2, 9, 11, 64, 128, 1, 3, 1, 1, 0},
        {TB_I8, TB_U8, 3, 13, 12, 144, 72, 1, 3, 1, 1, -37},
        {TB_U8, TB_F32, 2, 15, 17, 40, 64, 1, 3, 2, 1, 200},
        {TB_U8, TB_U8, 2, 14, 14, 512, 320, 1, 1, 2, 0, 0},
        {TB_I8, TB_I8, 2, 12, 10, 96, 96, 12, 3, 1, 1, 0},
        {TB_U8, TB_I32, 1, 10, 9, 8, 36, 1, 5, 1, 2, 9},
        {TB_U8, TB_U8, 9, 60, 56, 16, 64, 1, 1, 1, 0, 0},
        {TB_F8_E4M3, TB_F32, 2, 12, 10, 96, 96, 6, 3, 1, 1, 0},
        {TB_I8, TB_F16, 2, 48, 33, 3, 64, 1, 16, 16, 0, 0},
    };
    run_convolutions("conv", cases, TBI_COUNT(cases));
}

static void depthwise(void **state) {
    (void)state;
    static const conv_case cases[] = {
        {TB_U8, TB_U8, 2, 14, 15, 48, 48, 48, 3, 1, 1, 7},
        {TB_I8, TB_I8, 3, 7, 7, 36, 36, 36, 5, 2, 2, -128},
        {TB_U8, TB_I8, 1, 20, 9, 7, 7, 7, 3, 2, 1, 0},
        {TB_U8, TB_I32, 1, 9, 9, 16, 16, 16, 9, 1, 4, 255},
        {TB_F8_E4M3, TB_F32, 1, 9, 9, 16, 16, 16, 3, 1, 1, 0},
    };
    run_convolutions("depthwise", cases, TBI_COUNT(cases));
}

static const conv_case stem_cases[] = {
    {TB_U8, TB_U8, 2, 45, 70, 3, 64, 1, 7, 2, 3, 114},
    {TB_I8, TB_I8, 2, 33, 30, 3, 40, 1, 3, 2, 1, -5},
    {TB_U8, TB_F32, 1, 30, 28, 1, 16, 1, 5, 1, 2, 0},
    {TB_U8, TB_I32, 1, 40, 40, 4, 8, 1, 11, 4, 2, 255},
};

static void stems(void **state) {
    (void)state;
    run_convolutions("stem", stem_cases, TBI_COUNT(stem_cases));
}

/* From floats in planes. */
static tb_value quantized_picture(test_case *c, const conv_case *k) {
    tb_value x = case_input(c, TB_F32, TB_DIMS(k->batch, k->channels, k->height, k->width));
    x = tbi_saturate(c->graph, times(c->graph, x, 300), k->data);
    return tbi_permute(c->graph, x, (const int64_t[]){0, 2, 3, 1});
}

static void pooled_stems(void **state) {
    (void)state;
    for (int i = 0; i < case_count(5); i++) {
        const conv_case *k = &stem_cases[i < 4 ? i % 2 : 2];
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = begin("pooled stem", i, tiling, k->data);
            tb_value y = convolve(c, i == 1 || i == 2 ? picture(c, k) : quantized_picture(c, k), k);
            const tbi_window window = window_over(c, y, 3 - i % 2, 2, 1 - i % 2);
            case_check(c, tbi_pool(c->graph, TB_MAX, k->result, y, &window), EXACT, "y");
            case_run(c);
        }
    }
}

/* Two convolutions that merge: two pointwise ones on Hopper, or a pointwise and a depthwise one. */
static void pairs(void **state) {
    (void)state;
    static const struct {
        conv_case first, second;
        bool residual; /* the values between them then have another reader too */
    } cases[] = {
        {{TB_U8, TB_I8, 2, 9, 9, 64, 256, 1, 1, 1}, {TB_U8, TB_U8, .filters = 64, 1, 1, 1}, true},
        {{TB_U8, TB_I8, 2, 8, 8, 96, 384, 1, 1, 1},
         {TB_I8, TB_F16, .filters = 128, 1, 1, 1},
         false},
        {{TB_I8, TB_U8, 2, 140, 140, 16, 128, 1, 1, 1},
         {TB_U8, TB_U8, .filters = 64, 1, 1, 1},
         true},
        {{TB_U8, TB_U8, 2, 15, 14, 24, 144, 1, 1, 1},
         {TB_U8, TB_U8, .filters = 144, 144, 3, 1, 1},
         false},
        {{TB_I8, TB_I8, 1, 19, 23, 64, 100, 1, 1, 1},
         {TB_I8, TB_I8, .filters = 100, 100, 5, 2, 2, -9},
         false},
    };
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++) {
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = begin("pair", i, tiling, cases[i].first.data);
            tb_value y = convolve(c, picture(c, &cases[i].first), &cases[i].first);
            if (cases[i].residual) {
                y = add_residual(c, y);
                case_check(c, y, EXACT, "between");
            }
            case_check(c, convolve(c, y, &cases[i].second), SUMS, "y");
            case_run(c);
        }
    }
}

/* The end of a residual block with a convolution in its shortcut, and the start of the next. */
static void shortcuts(void **state) {
    (void)state;
    for (int i = 0; i < case_count(3); i++) {
        const int64_t stride = 1 + (i > 0), channels = 64 * stride;
        const conv_case last = {TB_U8, TB_I8, 2, 9, 10, channels, 256, 1, 1, 1},
                        shortcut = {TB_U8, TB_U8, 2, 9 * stride, 10 * stride, channels * stride,
                                    256,   1,     1, stride},
                        next = {TB_U8, TB_U8, .filters = 64, 1, 1, 1};
        for (int tiling = 0; tiling < tiling_count(); tiling++) {
            test_case *c = begin("shortcut", i, tiling, TB_U8);
            tb_graph *g = c->graph;
            const conv_case *a = i == 2 ? &shortcut : &last, *b = i == 2 ? &last : &shortcut;
            tb_value y = convolve(c, picture(c, a), a);
            y = add_bytes(g, y, convolve(c, picture(c, b), b));
            case_check(c, y, EXACT, "between");
            case_check(c, convolve(c, y, &next), EXACT, "y");
            case_run(c);
        }
    }
}

/* A transformer's two layers. */
static void chained_matmuls(void **state) {
    (void)state;
    for (int tiling = 0; tiling < tiling_count(); tiling++) {
        test_case *c = begin("chain", 0, tiling, TB_I8);
        tb_value y = input_of(c, TB_I8, TB_DIMS(150, 96));
        y = requantize(c, tbi_narrow_matmul(c->graph, y, weights_of(c, TB_I8, TB_DIMS(96, 384))),
                       96, TB_I8);
        y = add_residual(c, y);
        y = requantize(c, tbi_narrow_matmul(c->graph, y, weights_of(c, TB_I8, TB_DIMS(384, 96))),
                       384, TB_F32);
        case_check(c, y, EXACT, "y");
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls),   cmocka_unit_test(convolutions),   cmocka_unit_test(depthwise),
        cmocka_unit_test(stems),     cmocka_unit_test(pooled_stems),   cmocka_unit_test(pairs),
        cmocka_unit_test(shortcuts), cmocka_unit_test(chained_matmuls)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
