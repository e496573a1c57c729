/* The ops that are algorithms of their own: top-k, searching, NMS, regions, the FFT, elimination
 * and grouped products, at sizes that reach each way in which a back end does them. */
#include <math.h>

#include "graph/builder/detection.h"
#include "support/harness.h"

static bool lacks(tb_dtype dtype) {
    return dtype == TB_F64 && test_widest_dtype() != TB_F64;
}

/* Whole numbers from -range to range, so with ties; floats also have NaNs and infinities. */
static tb_value with_ties(test_case *c, tb_dtype dtype, int64_t range, int rank,
                          const int64_t *shape) {
    tb_graph *g = c->graph;
    tb_value x = case_integers(c, dtype, -range, range, rank, shape);
    const double specials[] = {NAN, INFINITY, -INFINITY, -0.0};
    for (int i = 0; i < TBI_COUNT(specials) && tbi_is_float(dtype); i++)
        x = tb_where(g, tb_binary(g, TB_EQ, x, tb_int(g, i + 1)), tb_float(g, specials[i]), x);
    return x;
}

static void top_k(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t outer, length, inner, k, range;
    } rows[] = {{TB_F32, 3, 5001, 1, 50, 900},  {TB_F32, 2, 40003, 1, 300, 9000},
                {TB_F32, 4, 37, 3, 5, 9},       {TB_F32, 2, 4100, 1, 1, 9},
                {TB_F32, 1, 9000, 1, 3000, 99}, {TB_F16, 2, 2500, 2, 70, 200},
                {TB_F64, 2, 3000, 1, 64, 999},  {TB_I64, 2, 3000, 1, 65, 9},
                {TB_U8, 600, 300, 1, 4, 99},    {TB_BOOL, 1, 2100, 1, 9, 1}};
    for (int i = 0; i < 2 * TBI_COUNT(rows); i++) {
        const int r = i / 2;
        if (lacks(rows[r].dtype))
            continue;
        test_case *c = case_begin("top-k %d", i);
        c->extended = i > 0;
        c->strided = i % 4 == 1;
        c->open = i % 4 == 3 ? TBI_OPEN_SIDES : TBI_EXACT;
        tb_value x = with_ties(c, rows[r].dtype, rows[r].range,
                               TB_DIMS(rows[r].outer, rows[r].length, rows[r].inner));
        case_check(c, tb_topk(c->graph, x, rows[r].k, 1, i % 2 == 0), EXACT, "first");
        case_run(c);
    }
}

/* Each element beats all before it, or none does. */
static void top_k_of_sorted_lines(void **state) {
    (void)state;
    test_case *c = case_begin("top-k of sorted lines");
    c->extended = true;
    tb_graph *g = c->graph;
    tb_value x = tb_binary(g, TB_MUL, tb_arange(g, 3000), VECTOR(c, TB_F32, 1));
    case_expect(c, tb_topk(g, x, 3, 0, true), TB_I64, EXACT, ELEMENTS(2999, 2998, 2997));
    case_expect(c, tb_topk(g, x, 3, 0, false), TB_I64, EXACT, ELEMENTS(0, 1, 2));
    case_check(c, tb_topk(g, x, 100, 0, true), EXACT, "many");
    case_run(c);
}

static void searching(void **state) {
    (void)state;
    test_case *c = case_begin("searching");
    c->extended = true;
    tb_graph *g = c->graph;
    tb_value steps = VECTOR(c, TB_F32, 1, 3, 3, 5, 7), x = VECTOR(c, TB_F32, 0, 3, 4, 7, 8, NAN);
    case_expect(c, tb_searchsorted(g, steps, x, false), TB_I64, EXACT, ELEMENTS(0, 1, 3, 4, 5, 5));
    case_expect(c, tb_searchsorted(g, steps, x, true), TB_I64, EXACT, ELEMENTS(0, 3, 3, 5, 5, 5));
    tb_value rows = case_numbers(c, TB_I32, NUMBERS(1, 2, 10, 20), TB_DIMS(2, 2));
    case_expect(c, tb_searchsorted(g, rows, tb_reshape(g, x, TB_DIMS(2, 3)), true), TB_I64, EXACT,
                ELEMENTS(0, 2, 2, 0, 0, 2));
    case_run(c);
}

/* Boxes of whole numbers, so that no rounding decides which stay. */
static tb_value boxes_in(test_case *c, tb_dtype dtype, tbi_box_form form, int64_t side,
                         int64_t pictures, int64_t count) {
    tb_graph *g = c->graph;
    tb_value parts[] = {case_integers(c, dtype, 0, side, TB_DIMS(pictures, 1, count, 2)),
                        case_integers(c, dtype, form == TBI_ANY_CORNERS ? -20 : 0, 20,
                                      TB_DIMS(pictures, 1, count, 2))};
    if (form != TBI_CENTRE_AND_SIZE)
        parts[1] = tb_add(g, parts[0], parts[1], TB_NO_VALUE);
    return tb_concat(g, 2, parts, -1);
}

static void suppression(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t pictures, classes, count, side, limit;
        double iou, least; /* a NaN leaves the threshold out */
        int64_t present;
    } rows[] = {{TB_F32, 1, 2, 1700, 150, 1700, 0.21, -700, 1500},
                {TB_F32, 2, 3, 700, 12, 100, 0.33, NAN, 700},
                {TB_F32, 1, 1, 4000, 900, 1100, 0.11, NAN, 9999},
                {TB_F32, 1, 4, 2000, 60, 9, 0.51, 990, 2000},
                {TB_F64, 1, 2, 300, 40, 300, 0.5, 0, 300},
                {TB_F16, 2, 1, 65, 30, 70, 0, NAN, 64},
                {TB_F32, 1, 2, 20, 99, 20, -1, NAN, 20},
                {TB_F32, 1, 2, 20, 99, 20, 0.5, NAN, -3}};
    for (int i = 0; i < TBI_COUNT(rows); i++) {
        if (lacks(rows[i].dtype))
            continue;
        test_case *c = case_begin("suppression %d", i);
        tb_graph *g = c->graph;
        c->extended = i > 0;
        c->strided = i % 2;
        c->open = i % 3 == 2 ? TBI_OPEN_SIDES : TBI_EXACT;
        const tbi_nms_options options = {
            .form = (tbi_box_form)(i % 3),
            .iou_threshold = tb_float(g, rows[i].iou),
            .score_threshold = isnan(rows[i].least) ? TB_NO_VALUE : tb_float(g, rows[i].least),
            .box_count = case_integers(c, TB_I64, rows[i].present, rows[i].present, 0, NULL),
            .limit = rows[i].limit};
        tb_value boxes =
            boxes_in(c, rows[i].dtype, options.form, rows[i].side, rows[i].pictures, rows[i].count);
        boxes = tb_where(g, tb_binary(g, TB_EQ, boxes, tb_int(g, 7)), tb_float(g, NAN), boxes);
        tb_value scores = with_ties(c, rows[i].dtype, 999,
                                    TB_DIMS(rows[i].pictures, rows[i].classes, rows[i].count));
        case_check(c, tbi_suppress(g, boxes, scores, &options), EXACT, "kept");
        case_run(c);
    }
}

static void regions(void **state) {
    (void)state;
    static const tb_dtype dtypes[] = {TB_F32, TB_F16, TB_F64};
    static const int64_t channels[] = {12, 5, 264};
    for (int i = 0; i < 12; i++) {
        const tb_dtype dtype = dtypes[i / 4];
        if (lacks(dtype))
            continue;
        test_case *c = case_begin("regions %d", i);
        tb_graph *g = c->graph;
        c->extended = i > 0;
        c->strided = i % 5 == 1;
        c->open = i % 5 == 2 ? TBI_OPEN_SIDES : TBI_EXACT;
        tb_value x = case_input(c, dtype, TB_DIMS(2, channels[i % 3], 9, 14));
        tb_value boxes = case_integers(c, dtype, -12, 40, TB_DIMS(11, 4));
        tb_value pictures = case_integers(c, TB_I32, 0, 1, TB_DIMS(11));
        tb_value y = i % 4 == 3 ? tb_roi_pool(g, x, boxes, pictures, 2, 4, 0.5)
                                : tb_roi_align(g, i % 4 == 2 ? TB_MAX : TB_MEAN, x, boxes, pictures,
                                               2, 4, 0.5, i % 4 == 1 ? 2 : 0, i % 3 != 1);
        case_check(c, tb_unary(g, TB_NEG, y), (tolerance){dtype == TB_F16 ? 2 : 32, .floor = 1},
                   "y");
        case_run(c);
    }
}

/* Only the points that can lie in the picture may cost time. */
static void huge_regions(void **state) {
    (void)state;
    test_case *c = case_begin("huge regions");
    c->extended = true;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(1, 1, 1, 1), TB_DIMS(1, 1, 2, 2));
    tb_value boxes = case_numbers(c, TB_F32,
                                  NUMBERS(-0x1p19, -0x1p19, 0x1p19, 0x1p19, 0x1p90, 0x1p90, 0x1p99,
                                          0x1p99, NAN, 0, 1, 1, -INFINITY, 0, INFINITY, 1),
                                  TB_DIMS(4, 4));
    tb_value pictures = VECTOR(c, TB_I64, 0, 0, 0, 0);
    case_expect(c, tb_roi_align(c->graph, TB_MEAN, x, boxes, pictures, 1, 1, 1, 0, false), TB_F32,
                ULPS(4), ELEMENTS(9 * 0x1p-40, 0, 0, 0));
    case_run(c);
}

static void transforms(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t lines, length;
    } rows[] = {{TB_F32, 19, 400},   {TB_F32, 3, 1},    {TB_F32, 70, 2},    {TB_F32, 300, 20},
                {TB_F32, 2, 2002},   {TB_F32, 9, 4096}, {TB_F32, 1, 16000}, {TB_F32, 5, 8192},
                {TB_F32, 3, 45},     {TB_F32, 2, 34},   {TB_F32, 1, 5003},  {TB_F64, 3, 840},
                {TB_F64, 1, 4 * 37}, {TB_F16, 4, 64}};
    for (int i = 0; i < 4 * TBI_COUNT(rows); i++) {
        const tb_dtype dtype = rows[i / 4].dtype;
        if (lacks(dtype))
            continue;
        const tb_dft_desc desc = {sizeof desc, .inverse = i % 2, .one_sided = i % 4 < 2,
                                  .length = rows[i / 4].length};
        const bool of_reals = i % 4 == 0;
        test_case *c = case_begin("transform %d", i);
        tb_graph *g = c->graph;
        c->extended = i > 0;
        c->strided = i % 3 == 1;
        c->open = i % 5 == 2 ? TBI_OPEN_ROWS : TBI_EXACT;
        tb_value x = case_input(c, dtype, TB_DIMS(rows[i / 4].lines, desc.length, 2 - of_reals));
        if (i % 8 == 0 && dtype != TB_F16)
            x = tb_binary(g, TB_MUL, x, case_input(c, dtype, TB_DIMS(desc.length, 1)));
        case_check(c, tb_dft(g, x, 1, &desc), SUMS, "y");
        case_run(c);
    }
}

static void a_transform_of_three_passes(void **state) {
    (void)state;
    if (!test_setting("TOMBAC_TEST_FULL", 0))
        skip();
    test_case *c = case_begin("a transform of three passes");
    tb_value x = case_input(c, TB_F32, TB_DIMS(5 << 20, 2));
    case_check(c, tb_dft(c->graph, x, 0, NULL), SUMS, "y");
    case_run(c);
}

/* The frames overlap where they lie, and the kernel applies the window as it reads them. */
static void frames_are_never_stored(void **state) {
    (void)state;
    test_case *c = case_begin("frames are never stored");
    tb_graph *g = c->graph;
    c->extended = true;
    c->most_kernels = 1;
    tb_value signal = case_input(c, TB_F32, TB_DIMS(2, 2000));
    tb_value frames =
        tb_as_strided(g, signal, TB_DIMS(2, 11, 400, 1), (int64_t[]){2000, 160, 1, 1}, 0);
    frames = tb_binary(g, TB_MUL, frames, case_constant(c, TB_F32, 1, TB_DIMS(400, 1)));
    case_check(c, tb_dft(g, frames, 2, &(tb_dft_desc){sizeof(tb_dft_desc), .one_sided = true}),
               SUMS, "y");
    case_run(c);
}

static void elimination(void **state) {
    (void)state;
    static const int64_t rows[][3] = {
        {3, 21, 4}, {200, 3, 1}, {1, 150, 150}, {2, 1, 2}, {9, 7, 40}};
    for (int i = 0; i < TBI_COUNT(rows); i++) {
        const tb_dtype dtype = i == 4 ? test_widest_dtype() : TB_F32;
        const int64_t n = rows[i][1];
        test_case *c = case_begin("elimination %d", i);
        tb_graph *g = c->graph;
        c->extended = true;
        c->strided = i % 2;
        c->open = i == 1 ? TBI_OPEN_SIDES : TBI_EXACT;
        /* Close to the identity, so well conditioned. With its rows reversed it needs pivots. */
        tb_value ones =
            tb_binary(g, TB_EQ, tb_arange(g, n), tb_reshape(g, tb_arange(g, n), TB_DIMS(n, 1)));
        tb_value a = tb_add(g, ones, case_input(c, dtype, TB_DIMS(rows[i][0], n, n)),
                            tb_float(g, 0.5 / (double)n));
        tb_value b = case_input(c, dtype, TB_DIMS(rows[i][0], n, rows[i][2]));
        tb_value reversed = tb_slice(g, a, 1, -1, INT64_MIN, -1);
        case_check(c, tb_solve(g, reversed, b), SUMS, "solution");
        case_check(c, tb_determinant(g, reversed), SUMS, "determinant");
        case_check(c, tb_solve_triangular(g, a, b, i % 2, i % 3 == 0), SUMS, "triangular");
        case_run(c);
    }
}

static void grouped_products(void **state) {
    (void)state;
    for (int i = 0; i < 8; i++) {
        const int64_t rows = i % 2 ? 301 : 7, groups = i == 7 ? 1 : 6;
        const tb_dtype dtype = i / 2 == 2 ? TB_F16 : TB_F32;
        test_case *c = case_begin("grouped product %d", i);
        tb_graph *g = c->graph;
        c->extended = true;
        tb_value x = case_input(c, dtype, TB_DIMS(rows, 40));
        tb_value weights = i < 2 ? case_input(c, dtype, TB_DIMS(groups, 40, 40))
                                 : case_constant(c, dtype, 1, TB_DIMS(groups, 40, 40));
        if (i % 3)
            weights = tb_permute(g, weights, TB_DIMS(0, 2, 1));
        /* They may fall, repeat, and leave rows over. */
        tb_value ends = case_integers(c, TB_I32, -1, rows + 1, TB_DIMS(groups));
        case_check(c, tb_grouped_matmul(g, x, weights, ends), SUMS, "y");
        case_run(c);
    }
    test_case *c = case_begin("grouped product by hand");
    c->extended = true;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4), TB_DIMS(4, 1));
    tb_value weights = case_numbers(c, TB_F32, NUMBERS(10, NAN, 100), TB_DIMS(3, 1, 1));
    case_expect(c, tb_grouped_matmul(c->graph, x, weights, VECTOR(c, TB_I32, 1, 1, 3)), TB_F32,
                EXACT, ELEMENTS(10, 200, 300, 0));
    case_run(c);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(top_k),
                                       cmocka_unit_test(top_k_of_sorted_lines),
                                       cmocka_unit_test(searching),
                                       cmocka_unit_test(suppression),
                                       cmocka_unit_test(regions),
                                       cmocka_unit_test(huge_regions),
                                       cmocka_unit_test(transforms),
                                       cmocka_unit_test(a_transform_of_three_passes),
                                       cmocka_unit_test(frames_are_never_stored),
                                       cmocka_unit_test(elimination),
                                       cmocka_unit_test(grouped_products)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
