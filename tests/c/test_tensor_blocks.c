/* The tensor-core kernels for block weights: each format, for few rows and many, under many
 * tilings. */
#include "graph/blocks.h"
#include "support/tilings.h"

typedef struct block_case {
    tb_dtype data, scales; /* with super-scales, theirs */
    tbi_block_format format;
    int64_t n, k;
    double scale;
} block_case;

static tb_value block_product(test_case *c, const block_case *k, tb_value x) {
    tb_graph *g = c->graph;
    const tbi_block_format *f = &k->format;
    const int64_t blocks = k->k / f->block, most = (1 << f->bits) - 1;
    const bool minimums = f->offset == TB_OFFSET_MINIMUM;
    tb_value codes = case_constant_integers(c, TB_U8, 0, most, TB_DIMS(k->n, k->k));
    /* This keeps fp8 clear of its NaNs and its greatest numbers. */
    if (f->coding == TB_CODES_E4M3 || f->coding == TB_CODES_E5M2)
        codes = tb_binary(g, TB_AND, codes, tb_int(g, 0xbf));
    tb_value operands[TBI_MAX_ROLES] = {
        [TBI_DATA] = x, [TBI_CODES] = tbi_pack_codes(g, codes, f->bits)};
    for (int i = 0; i <= minimums; i++)
        operands[i ? TBI_OFFSETS : TBI_SCALES] =
            f->super ? case_constant_integers(c, TB_I8, -128, 127, TB_DIMS(k->n, blocks))
                     : case_constant(c, k->scales, k->scale, TB_DIMS(k->n, blocks));
    if (f->offset == TB_OFFSET_ZERO_POINT)
        operands[TBI_OFFSETS] = case_constant_integers(c, TB_U8, 0, most, TB_DIMS(k->n, blocks));
    if (f->super)
        operands[TBI_SUPER_SCALES] =
            case_constant(c, k->scales, k->scale, TB_DIMS(k->n, k->k / f->super, 1 + minimums));
    return tbi_block_matmul(g, operands, f);
}

/* Each weight is rounded to the data's dtype, after its scale was. */
static const tolerance rounded_weights = {.epsilons = 4, .spread = 1};

static void run(const char *kind, int index, int tiling, const block_case *k, int64_t rows) {
    test_case *c = case_tiled(kind, index, tiling, k->data);
    c->extended = index > 0 || tiling > 1;
    tb_value y = block_product(c, k, case_input(c, k->data, TB_DIMS(rows, k->k)));
    if (index % 2)
        y = tb_binary(c->graph, TB_ADD, y, case_input(c, k->data, TB_DIMS(rows, k->n)));
    case_check(c, y, rounded_weights, "y");
    case_run(c);
}

static const block_case cases[] = {
    /* GGUF's Q4_K, Q4_0, Q6_K, Q5_K, Q5_1 and Q8_0. */
    {TB_F16, TB_F16, {4, 32, TB_CODES_INTEGER, TB_OFFSET_MINIMUM, 256}, 200, 1280, 1e-4},
    {TB_F16, TB_F16, {4, 32}, 91, 576, 0.01},
    {TB_F16, TB_F16, {6, 16, .super = 256}, 48, 512, 1e-4},
    {TB_BF16, TB_F16, {5, 32, TB_CODES_INTEGER, TB_OFFSET_MINIMUM, 256}, 70, 256, 1e-4},
    {TB_F16, TB_F16, {5, 32, TB_CODES_INTEGER, TB_OFFSET_MINIMUM}, 33, 416, 0.01},
    {TB_F16, TB_F16, {8, 32}, 64, 160, 0.001},
    /* Zero points. The second has scales that are too small for an f16. */
    {TB_F16, TB_F32, {4, 128, TB_CODES_INTEGER, TB_OFFSET_ZERO_POINT}, 130, 384, 0.01},
    {TB_F16, TB_F32, {8, 96, TB_CODES_INTEGER, TB_OFFSET_ZERO_POINT}, 16, 288, 1e-6},
    {TB_BF16, TB_BF16, {4, 16, TB_CODES_INTEGER, TB_OFFSET_ZERO_POINT}, 40, 224, 0.01},
    {TB_BF16, TB_F32, {8, 352, TB_CODES_INTEGER, TB_OFFSET_ZERO_POINT}, 5, 352, 0.001},
    {TB_F16, TB_F32, {4, 256, TB_CODES_INTEGER, TB_OFFSET_MINIMUM}, 24, 256, 0.01},
    {TB_F16, TB_F32, {6, 32, .super = 64}, 24, 192, 1e-4},
    /* Codes that are no integers. */
    {TB_F16, TB_F32, {4, 64, TB_CODES_NF4}, 72, 320, 0.1},
    {TB_BF16, TB_F32, {4, 32, TB_CODES_E2M1}, 32, 128, 0.1},
    {TB_F16, TB_F32, {8, 256, TB_CODES_E4M3}, 50, 256, 0.1},
    {TB_BF16, TB_F32, {8, 128, TB_CODES_E5M2}, 18, 256, 0.1},
};

static void formats(void **state) {
    (void)state;
    for (int i = 0; i < case_count(TBI_COUNT(cases)); i++)
        for (int tiling = 0; tiling < tiling_count(); tiling++)
            run("format", i, tiling, &cases[i], tiling % 2 ? 3 : 150);
}

static void rows(void **state) {
    (void)state;
    static const int64_t counts[] = {1, 8, 13, 40, 700};
    for (int i = 0; i < case_count(TBI_COUNT(counts)); i++)
        for (int tiling = 0; tiling < tiling_count(); tiling++)
            run("rows", i, tiling, &cases[i % 2], counts[i]);
}

/* Rings go round many times, and blocks take several tiles. */
static void long_runs(void **state) {
    (void)state;
    static const block_case deep = {TB_F16, TB_F16, {4, 32}, 40, 25600, 0.01},
                            wide = {TB_F16, TB_F16, {4, 32}, 4500, 32, 0.01};
    for (int i = 0; i < case_count(2); i++)
        for (int tiling = 0; tiling < tiling_count(); tiling++)
            run("long run", i, tiling, i ? &wide : &deep, i ? 600 : 2);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(formats), cmocka_unit_test(rows),
                                       cmocka_unit_test(long_runs)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
