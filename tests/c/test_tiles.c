/* The kernels over tile operations, with each layout of their operands and under several tilings.
 * CUDA's own kernels are turned off, so that its spelling of the operations is tested too. */
#include <stdlib.h>

#include "device/device.h"
#include "support/tilings.h"

enum { TURN_A = 1, TURN_B = 2, CONSTANT = 4, STRIDED = 8, OPEN = 16, SAMPLED = 32 };

static int only_portable_kernels(void **state) {
    (void)state;
    for (int i = 0; test_device(i); i++) {
        tbi_properties *device = (tbi_properties *)tbi_device_properties(test_device(i));
        device->has_mma = device->has_wgmma = false;
    }
    return 0;
}

static bool has_only_gpus(void) {
    bool all = true;
    for (int i = 0; test_device(i); i++)
        all &= !tbi_device_properties(test_device(i))->is_host;
    return all;
}

/* Only the first tiling of a SAMPLED case is in every run. */
static test_case *begin(const char *kernel, int index, int tiling, tb_dtype dtype, int flags) {
    test_case *c = case_tiled(kernel, index, tiling, dtype);
    c->options.precision = TB_PRECISION_DEFAULT;
    c->present = has_only_gpus() ? kernel : NULL;
    c->extended = tiling || !(flags & SAMPLED);
    c->strided = flags & STRIDED;
    c->open = flags & OPEN ? TBI_OPEN_SIDES : TBI_EXACT;
    return c;
}

static int tilings(void) {
    return (int)test_setting("TOMBAC_TEST_TILINGS", 1);
}

typedef struct matmul {
    tb_dtype dtype;
    int flags;
    int64_t batch, m, n, k;
} matmul;

static tb_value matrices(test_case *c, const matmul *p, int64_t rows, int64_t columns, bool turned,
                         bool constant) {
    const int64_t shape[] = {p->batch, turned ? columns : rows, turned ? rows : columns};
    const tb_value x =
        constant ? case_constant(c, p->dtype, 1, 3, shape) : case_input(c, p->dtype, 3, shape);
    return turned ? tb_permute(c->graph, x, TB_DIMS(0, 2, 1)) : x;
}

static void check_matmul(const char *kernel, int index, int tiling, const matmul *p) {
    test_case *c = begin(kernel, index, tiling, p->dtype, p->flags);
    const tb_value a = matrices(c, p, p->m, p->k, p->flags & TURN_A, false);
    const tb_value b = matrices(c, p, p->k, p->n, p->flags & TURN_B, p->flags & CONSTANT);
    const tb_value residual = case_input(c, p->dtype, TB_DIMS(p->batch, p->m, p->n));
    case_check(c, tb_binary(c->graph, TB_ADD, tb_matmul(c->graph, a, b), residual), SUMS, "y");
    case_run(c);
}

static void products(void **state) {
    (void)state;
    static const matmul cases[] = {
        {TB_F16, CONSTANT | SAMPLED, 1, 150, 136, 200},  {TB_BF16, TURN_A, 2, 72, 88, 50},
        {TB_F16, TURN_A | TURN_B | OPEN, 3, 34, 20, 36}, {TB_F16, STRIDED, 1, 33, 19, 71},
        {TB_F32, CONSTANT | OPEN, 1, 20, 24, 3000},
    };
    for (int i = 0; i < TBI_COUNT(cases); i++)
        for (int tiling = 0; tiling < tilings(); tiling++)
            check_matmul("matmul_tiled", i, tiling, &cases[i]);
}

static void few_rows(void **state) {
    (void)state;
    static const matmul cases[] = {
        {TB_F16, TURN_B | OPEN | SAMPLED, 1, 3, 37, 1096},
        {TB_BF16, 0, 1, 8, 72, 2100},
        {TB_F32, TURN_A, 2, 300, 5, 70},
        {TB_F16, OPEN, 2, 41, 2, 512},
        {TB_I8, TURN_B, 1, 2, 9, 4096},
        {TB_I64, TURN_B | STRIDED, 50, 7, 3, 40},
    };
    for (int i = 0; i < TBI_COUNT(cases); i++)
        check_matmul("few_rows", i, 0, &cases[i]);
}

static void convolutions(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int flags;
        int64_t channels, filters, groups, size, stride;
    } cases[] = {{TB_F16, 0, 3, 40, 1, 7, 2},
                 {TB_BF16, OPEN, 64, 72, 1, 3, 1},
                 {TB_F16, 0, 44, 66, 2, 3, 2}};
    for (int i = 0; i < TBI_COUNT(cases); i++) {
        for (int tiling = 0; tiling < tilings(); tiling++) {
            const int64_t size = cases[i].size, groups = cases[i].groups;
            test_case *c = begin("conv_tiled", i, tiling, cases[i].dtype, cases[i].flags);
            const tb_conv_desc desc = {sizeof desc, .padding = TB_PADDING_SAME_UPPER,
                                       .stride = {cases[i].stride, 1}, .groups = groups};
            const tb_value x = case_input(c, cases[i].dtype, TB_DIMS(2, cases[i].channels, 13, 11));
            const tb_value w =
                case_constant(c, cases[i].dtype, 0.1,
                              TB_DIMS(cases[i].filters, cases[i].channels / groups, size, size));
            case_check(c, tb_conv(c->graph, x, w, TB_NO_VALUE, &desc), SUMS, "y");
            case_run(c);
        }
    }
}

/* test_cached_attention.c has the masks, lengths and windows. */
static void attention(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int flags;
        int64_t queries, keys, depth, value_depth;
    } cases[] = {{TB_F16, 0, 150, 197, 64, 64},
                 {TB_BF16, OPEN, 40, 300, 200, 256},
                 {TB_F16, STRIDED, 19, 70, 21, 35},
                 {TB_F32, OPEN, 3, 600, 128, 72}};
    for (int i = 0; i < TBI_COUNT(cases); i++) {
        for (int tiling = 0; tiling < tilings(); tiling++) {
            const tb_dtype dtype = cases[i].dtype;
            test_case *c = begin("attention_tiled", i, tiling, dtype, cases[i].flags);
            const tb_value q =
                case_input(c, dtype, TB_DIMS(1, 2, cases[i].queries, cases[i].depth));
            const tb_value k = case_input(c, dtype, TB_DIMS(1, 2, cases[i].keys, cases[i].depth));
            const tb_value v =
                case_input(c, dtype, TB_DIMS(1, 2, cases[i].keys, cases[i].value_depth));
            case_check(c, tb_attention(c->graph, q, k, v, TB_NO_VALUE, 0, i == 0), SUMS, "y");
            case_run(c);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(products), cmocka_unit_test(few_rows),
                                       cmocka_unit_test(convolutions), cmocka_unit_test(attention)};
    return cmocka_run_group_tests(tests, only_portable_kernels, NULL);
}
