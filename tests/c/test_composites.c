/* The builder's higher ops, on small inputs with known results. */
#include <math.h>

#include "support/harness.h"

#define RESIZE(...) (&(tb_resize_desc){.size = sizeof(tb_resize_desc), __VA_ARGS__})
#define DFT(...) (&(tb_dft_desc){.size = sizeof(tb_dft_desc), __VA_ARGS__})
#define QUANT(...) (&(tb_quant_desc){.size = sizeof(tb_quant_desc), __VA_ARGS__})
#define CLOSE ((tolerance){.epsilons = 8, .floor = 1})

static void resizing(void **state) {
    (void)state;
    test_case *c = case_begin("resizing");
    tb_graph *g = c->graph;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(0, 4, 8, 20), TB_DIMS(1, 1, 4));
    case_expect(c, tb_resize(g, x, RESIZE(.scale = {2})), TB_F32, EXACT,
                ELEMENTS(0, 1, 3, 5, 7, 11, 17, 20));
    case_expect(c, tb_resize(g, x, RESIZE(.align_corners = true, .output = {3})), TB_F32, EXACT,
                ELEMENTS(0, 6, 20));
    case_expect(c, tb_resize(g, x, RESIZE(.antialias = true, .output = {2})), TB_F32, CLOSE,
                ELEMENTS(20.0 / 7, 88.0 / 7));
    case_expect(c, tb_resize(g, x, RESIZE(.mode = TB_NEAREST, .output = {3})), TB_F32, EXACT,
                ELEMENTS(0, 4, 8));
    case_expect(c, tb_resize(g, x, RESIZE(.mode = TB_NEAREST_EXACT, .output = {3})), TB_F32, EXACT,
                ELEMENTS(0, 8, 20));
    /* The cubic filter overshoots to -26.9 and 281.9. */
    tb_value edge = case_numbers(c, TB_U8, NUMBERS(0, 255), TB_DIMS(1, 1, 2));
    case_expect(c, tb_resize(g, edge, RESIZE(.mode = TB_CUBIC, .scale = {2})), TB_U8, EXACT,
                ELEMENTS(0, 58, 197, 255));
    case_run(c);
}

static void sampling(void **state) {
    (void)state;
    test_case *c = case_begin("sampling");
    tb_graph *g = c->graph;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4), TB_DIMS(1, 1, 2, 2));
    tb_value grid = case_numbers(c, TB_F32, NUMBERS(0, 0, 1, -1, 2, 1), TB_DIMS(1, 1, 3, 2));
    const double *wanted[] = {NUMBERS(2.5, 2, 2), NUMBERS(2.5, 2, 4), NUMBERS(2.5, 2, 3.5)};
    for (tb_pad_mode padding = TB_PAD_CONSTANT; padding <= TB_PAD_REFLECT; padding++)
        case_expect(c, tb_grid_sample(g, x, grid, TB_LINEAR, padding, true), TB_F32, EXACT, 3,
                    wanted[padding]);
    /* One tap of weight 10, half a pixel to the right. */
    tb_value offsets =
        case_numbers(c, TB_F32, NUMBERS(0, 0, 0, 0, 0.5, 0.5, 0.5, 0.5), TB_DIMS(1, 2, 2, 2));
    tb_value weights = case_numbers(c, TB_F32, NUMBERS(10), TB_DIMS(1, 1, 1, 1));
    case_expect(c, tb_deform_conv(g, x, offsets, TB_NO_VALUE, weights, VECTOR(c, TB_F32, 1), NULL),
                TB_F32, EXACT, ELEMENTS(16, 11, 36, 21));
    tb_value box = tb_constant(g, TB_F32, TB_DIMS(1, 4), (float[]){0, 0, 2, 2});
    tb_value picture = VECTOR(c, TB_I64, 0);
    case_expect(c, tb_roi_align(g, TB_MEAN, x, box, picture, 1, 2, 1, 0, true), TB_F32, EXACT,
                ELEMENTS(2, 3));
    case_expect(c, tb_roi_pool(g, x, box, picture, 2, 1, 0.5), TB_F32, EXACT, ELEMENTS(2, 4));
    case_run(c);
}

static void places_of_maxima(void **state) {
    (void)state;
    test_case *c = case_begin("places of maxima");
    tb_value x =
        case_numbers(c, TB_F32, NUMBERS(-INFINITY, 5, 5, NAN, NAN, 1, 2), TB_DIMS(1, 1, 7));
    tb_pool_desc desc = {.size = sizeof desc, .window = {2}, .stride = {2}, .pad_before = {1}};
    case_expect(c, tb_pool(c->graph, TB_ARGMAX, x, &desc), TB_I64, EXACT, ELEMENTS(0, 1, 4, 6));
    case_run(c);
}

/* Each box of the row overlaps only its neighbours, so each one's fate hangs on the last one's. */
static void suppression(void **state) {
    (void)state;
    test_case *c = case_begin("suppression");
    tb_graph *g = c->graph;
    double row[6][4];
    for (int i = 0; i < 6; i++)
        memcpy(row[i], NUMBERS(i, 0, i + 2, 1), sizeof row[i]);
    tb_value boxes = case_numbers(c, TB_F32, &row[0][0], TB_DIMS(6, 4)), counts;
    tb_value scores =
        case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4, 5, 6, 0, NAN, 9, 8, 0, 0), TB_DIMS(2, 6));
    tb_value iou = tb_float(g, 0.3), least = tb_float(g, 0.5);
    case_expect(c, tb_nms(g, boxes, scores, iou, least, 4, &counts), TB_I64, EXACT,
                ELEMENTS(5, 3, 1, -1, 2, -1, -1, -1));
    case_expect(c, counts, TB_I64, EXACT, ELEMENTS(3, 1));
    case_expect(c, tb_nms(g, boxes, scores, iou, least, 2, &counts), TB_I64, EXACT,
                ELEMENTS(5, 3, 2, -1));
    case_expect(c, counts, TB_I64, EXACT, ELEMENTS(2, 1));
    case_run(c);
}

static void transforms(void **state) {
    (void)state;
    test_case *c = case_begin("transforms");
    tb_graph *g = c->graph;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4), TB_DIMS(4, 1));
    tb_value all = tb_dft(g, x, 0, NULL), half = tb_dft(g, x, 0, DFT(.one_sided = true));
    case_expect(c, all, TB_F32, CLOSE, ELEMENTS(10, 0, -2, 2, -2, 0, -2, -2));
    case_expect(c, tb_dft(g, all, 0, DFT(.inverse = true)), TB_F32, CLOSE,
                ELEMENTS(1, 0, 2, 0, 3, 0, 4, 0));
    case_expect(c, tb_dft(g, half, 0, DFT(.inverse = true, .one_sided = true)), TB_F32, CLOSE,
                ELEMENTS(1, 2, 3, 4));
    case_expect(c, tb_dft(g, x, 0, DFT(.length = 2, .scale = 10)), TB_F32, CLOSE,
                ELEMENTS(30, 0, -10, 0));
    case_run(c);
}

static void matrices(void **state) {
    (void)state;
    test_case *c = case_begin("matrices");
    tb_graph *g = c->graph;
    tb_value a = case_numbers(c, TB_F32, NUMBERS(1, 2, 4, 4), TB_DIMS(2, 2));
    tb_value b = case_numbers(c, TB_F32, NUMBERS(5, 12), TB_DIMS(2, 1));
    tb_value singular = case_numbers(c, TB_F32, NUMBERS(3, 1, 3, 1, 0, 1, 0, 2), TB_DIMS(2, 2, 2));
    case_expect(c, tb_determinant(g, a), TB_F32, EXACT, ELEMENTS(-4));
    case_expect(c, tb_determinant(g, singular), TB_F32, EXACT, ELEMENTS(0, 0));
    case_expect(c, tb_inverse(g, a), TB_F32, EXACT, ELEMENTS(-1, 0.5, 1, -0.25));
    case_expect(c, tb_solve(g, a, b), TB_F32, EXACT, ELEMENTS(1, 2));
    case_expect(c, tb_solve_triangular(g, a, b, true, false), TB_F32, EXACT, ELEMENTS(-1, 3));
    case_expect(c, tb_solve_triangular(g, a, b, false, true), TB_F32, EXACT, ELEMENTS(5, -8));
    case_run(c);
}

static void a_singular_matrix(void **state) {
    (void)state;
    test_case *c = case_begin("a singular matrix");
    tb_value a = case_numbers(c, TB_F32, NUMBERS(1, 0, 0, 1, 1, 2, 2, 4), TB_DIMS(2, 2, 2));
    case_check(c, tb_inverse(c->graph, a), EXACT, "y");
    c->fault = "the matrix is singular";
    case_run(c);
}

static void quantization(void **state) {
    (void)state;
    test_case *c = case_begin("quantization");
    tb_graph *g = c->graph;
    tb_value x = VECTOR(c, TB_F32, -999, 1, 3, 5, 999), two = tb_float(g, 2), one = tb_int(g, 1);
    case_expect(c, tb_quantize(g, x, two, one, TB_I8, NULL), TB_I8, EXACT,
                ELEMENTS(-128, 1, 3, 3, 127));
    case_expect(c, tb_quantize(g, x, two, TB_NO_VALUE, TB_I8, QUANT(.low = -8, .high = 7)), TB_I8,
                EXACT, ELEMENTS(-8, 0, 2, 2, 7));
    tb_value steps = case_numbers(c, TB_U8, NUMBERS(0, 1, 2, 3, 4, 255), TB_DIMS(2, 3));
    case_expect(c, tb_dequantize(g, steps, VECTOR(c, TB_F32, 1, 10), one, TB_F32, NULL), TB_F32,
                EXACT, ELEMENTS(-1, 0, 1, 20, 30, 2540));
    tb_value scales = case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4), TB_DIMS(2, 2));
    const tb_quant_desc *blocks = QUANT(.axis = -1, .block_size = 2);
    case_expect(c, tb_dequantize(g, steps, scales, TB_NO_VALUE, TB_F16, blocks), TB_F16, EXACT,
                ELEMENTS(0, 1, 4, 9, 12, 1020));
    case_run(c);
}

static void subscripts(void **state) {
    (void)state;
    test_case *c = case_begin("subscripts");
    tb_graph *g = c->graph;
    tb_value x = case_numbers(c, TB_F32, NUMBERS(0, 1, 2, 3, 4, 5, 6, 7), TB_DIMS(2, 2, 2));
    tb_value i = VECTOR(c, TB_I64, 1, 0, 1), j = VECTOR(c, TB_I32, -1, 0, 1);
    tb_value apart[] = {i, TB_NO_VALUE, j}, together[] = {TB_NO_VALUE, i, j};
    case_expect(c, tb_index(g, x, 3, apart), TB_F32, EXACT, ELEMENTS(5, 7, 0, 2, 5, 7));
    case_expect(c, tb_index(g, x, 3, together), TB_F32, EXACT, ELEMENTS(3, 0, 3, 7, 4, 7));
    case_expect(c, tb_index_put(g, x, 3, apart, VECTOR(c, TB_F32, 10, 20), TB_SUM), TB_F32, EXACT,
                ELEMENTS(10, 1, 22, 3, 4, 25, 6, 47));
    tb_value mask = tb_constant(g, TB_F32, TB_DIMS(2, 3), (float[]){0, 0.5f, 0, NAN, -0.0f, -1});
    case_expect(c, tb_nonzero(g, mask), TB_I64, EXACT, ELEMENTS(0, 1, 1, 0, 1, 2));
    case_run(c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resizing),          cmocka_unit_test(sampling),
        cmocka_unit_test(places_of_maxima),  cmocka_unit_test(suppression),
        cmocka_unit_test(transforms),        cmocka_unit_test(matrices),
        cmocka_unit_test(a_singular_matrix), cmocka_unit_test(quantization),
        cmocka_unit_test(subscripts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
