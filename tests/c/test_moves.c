/* Views, and the ops that move data. All of them are exact. */
#include <math.h>

#include "graph/graph.h"
#include "support/harness.h"

static void transposes(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    case_check(c, tb_permute(g, case_input(c, dtype, TB_DIMS(3, 67, 130)), TB_DIMS(0, -1, 1)),
               EXACT, "tiles");
    tb_value x = tb_permute(g, case_input(c, dtype, TB_DIMS(2, 3, 2, 3, 2, 3, 2, 3)),
                            TB_DIMS(7, 2, 5, 0, 3, 6, 1, 4));
    case_check(c, tb_slice(g, tb_reshape(g, x, TB_DIMS(-1, 8)), 0, -2, INT64_MIN, -3), EXACT,
               "rank 8");
    x = tb_slice(g, case_input(c, dtype, TB_DIMS(2, 6, 3, 4, 2, 5, 3, 2)), 1, 1, 6, 1);
    case_check(c, tb_permute(g, x, TB_DIMS(5, 1, 3, 6, 2, 4, 7, 0)), EXACT, "tiny fastest axes");
}

static void strides(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    tb_value x = case_input(c, dtype, TB_DIMS(11, 13));
    case_check(c, tb_as_strided(g, x, TB_DIMS(5, 4, 6), (int64_t[]){20, -3, 2}, 9), EXACT,
               "overlap");
    case_check(c, tb_expand(g, tb_slice(g, x, 1, 4, 5, 1), TB_DIMS(2, -1, 9)), EXACT, "expand");
    case_check(c, tb_slice(g, x, 0, 7, 3, 1), EXACT, "empty");
}

static void concats(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    tb_value a = case_input(c, dtype, TB_DIMS(3, 5, 8)),
             none = case_input(c, dtype, TB_DIMS(3, 0, 8));
    tb_value b = tb_permute(g, case_input(c, dtype, TB_DIMS(8, 3, 2)), TB_DIMS(1, 2, 0));
    tb_value inner = tb_concat(g, 4, (tb_value[]){a, none, b, a}, 1);
    case_check(c, tb_concat(g, 2, (tb_value[]){tb_slice(g, inner, 2, 0, 3, 1), inner}, -1), EXACT,
               "nested");
}

static void pads(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    tb_value x = case_input(c, dtype, TB_DIMS(2, 6, 9));
    const int64_t before[] = {0, -1, 4}, after[] = {0, 3, 5};
    tb_value fill = dtype == TB_C64 ? TB_NO_VALUE : tb_int(g, 5);
    for (tb_pad_mode mode = TB_PAD_CONSTANT; mode <= TB_PAD_WRAP; mode++)
        case_check(c, tb_pad(g, x, before, after, mode, fill), EXACT, "mode %d", (int)mode);
    if (dtype != TB_C64)
        case_tie_outputs(c);
}

static void odd_pads(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    const int64_t before[] = {1, 0}, after[] = {0, 2};
    case_check(c,
               tb_pad(g, case_input(c, dtype, TB_DIMS(3, 4)), before, after, TB_PAD_CONSTANT,
                      case_input(c, dtype, 0, NULL)),
               EXACT, "a fill from an input");
    case_check(c, tb_pad(g, case_input(c, dtype, TB_DIMS(0, 4)), before, after, TB_PAD_CONSTANT, 0),
               EXACT, "of nothing");
}

static void repeats(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    case_check(c, tb_repeat(g, case_input(c, dtype, TB_DIMS(3, 1, 5)), TB_DIMS(2, 1, 4, 3)), EXACT,
               "leading");
    case_check(c,
               tb_repeat(g, case_input(c, dtype, TB_DIMS(2, 2, 2, 2, 2, 2, 2, 2)),
                         TB_DIMS(2, 2, 2, 2, 2, 2, 2, 2)),
               EXACT, "rank 8");
}

static void interleaves(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    tb_value x = case_input(c, dtype, TB_DIMS(3, 7, 5));
    tb_value counts = VECTOR(c, TB_I32, 0, 3, 0, 0, 700, 1, 0);
    case_check(c, tb_repeat_interleave(g, x, counts, 1, 704), EXACT, "counts");
    case_check(c, tb_repeat_interleave(g, x, tb_int(g, 3), -1, -1), EXACT, "one count");
}

static void gathers(test_case *c, tb_dtype dtype) {
    tb_graph *g = c->graph;
    tb_value x = case_input(c, dtype, TB_DIMS(4, 19, 24));
    case_check(c, tb_take(g, x, case_integers(c, TB_I64, -19, 18, TB_DIMS(3, 5)), 1), EXACT,
               "take");
    case_check(c, tb_gather(g, x, case_integers(c, TB_I32, -24, 23, TB_DIMS(3, 19, 31)), -1), EXACT,
               "gather");
}

static void scatters(test_case *c, tb_dtype dtype) {
    tb_value x = case_input(c, dtype, TB_DIMS(4, 9, 6));
    tb_value indices = case_integers(c, TB_I64, -9, 8, TB_DIMS(4, 21, 6));
    case_check(c,
               tb_scatter(c->graph, x, indices, case_input(c, dtype, TB_DIMS(5, 21, 7)), 1,
                          TB_REDUCE_NONE),
               EXACT, "the last update wins");
    /* Few and many whole rows, the second time into rows that are not aligned. */
    for (int i = 0; i < 2; i++) {
        int64_t rows = i ? 40 : 3;
        x = tb_slice(c->graph, case_input(c, dtype, TB_DIMS(2, 9, 32)), 2, 2 * i, 2 * i + 24, 1);
        indices = tb_expand(c->graph, case_integers(c, TB_I64, -9, 8, TB_DIMS(2, rows, 1)),
                            TB_DIMS(2, rows, 24));
        tb_value updates = case_input(c, dtype, TB_DIMS(2, rows, 24));
        case_check(c, tb_scatter(c->graph, x, indices, updates, 1, TB_REDUCE_NONE), EXACT,
                   "%d rows", (int)rows);
    }
}

static void moves_in_every_dtype(void **state) {
    (void)state;
#define MOVE(build) \
    { #build, build }
    static const struct {
        const char *name;
        void (*build)(test_case *c, tb_dtype dtype);
    } moves[] = {MOVE(transposes), MOVE(strides),     MOVE(concats), MOVE(pads),    MOVE(odd_pads),
                 MOVE(repeats),    MOVE(interleaves), MOVE(gathers), MOVE(scatters)};
    for (int i = 0; i < TBI_COUNT(moves); i++)
        for (tb_dtype dtype = TB_BOOL; dtype <= TB_F8_E4M3; dtype++) {
            test_case *c = case_begin("%s of %s", moves[i].name, tb_dtype_name(dtype));
            c->strided = (i + dtype) % 3 == 0;
            c->extended = (int)(TB_C64 - dtype) != (i + 4) * 5 % 14 &&
                          (i != 5 || dtype != TB_C64) && (i != 8 || dtype != TB_F8_E4M3);
            moves[i].build(c, dtype);
            case_run(c);
        }
}

static void values_worked_out_by_hand(void **state) {
    (void)state;
    test_case *c = case_begin("literal moves");
    tb_graph *g = c->graph;
    c->extended = true;
    tb_value x = VECTOR(c, TB_I32, 1, 2, 3);
    const int64_t before[] = {2}, after[] = {4};
    case_expect(c, tb_pad(g, x, before, after, TB_PAD_EDGE, 0), TB_I32, EXACT,
                ELEMENTS(1, 1, 1, 2, 3, 3, 3, 3, 3));
    case_expect(c, tb_pad(g, x, before, after, TB_PAD_REFLECT, 0), TB_I32, EXACT,
                ELEMENTS(3, 2, 1, 2, 3, 2, 1, 2, 3));
    case_expect(c, tb_pad(g, x, before, after, TB_PAD_WRAP, 0), TB_I32, EXACT,
                ELEMENTS(2, 3, 1, 2, 3, 1, 2, 3, 1));
    case_expect(c, tb_repeat_interleave(g, TB_NO_VALUE, x, 0, 6), TB_I64, EXACT,
                ELEMENTS(0, 1, 1, 2, 2, 2));
    tb_value counts = tb_constant(g, TB_I64, TB_DIMS(3), (int64_t[]){2, 0, 1});
    case_expect(c, tb_repeat_interleave(g, x, counts, 0, -1), TB_I32, EXACT, ELEMENTS(1, 1, 3));
    case_expect(c, tb_repeat_interleave(g, x, VECTOR(c, TB_I64, 2), 0, 6), TB_I32, EXACT,
                ELEMENTS(1, 1, 2, 2, 3, 3));
    tb_value square = tb_reshape(g, VECTOR(c, TB_F32, 1, 2, 3, 4, 5, 6), TB_DIMS(2, 3));
    tb_value indices = tb_reshape(g, VECTOR(c, TB_I64, 1, 0), TB_DIMS(1, 2));
    case_expect(c, tb_scatter(g, square, indices, tb_int(g, 10), 0, TB_SUM), TB_F32, EXACT,
                ELEMENTS(1, 12, 3, 14, 5, 6));
    tb_value unsorted = VECTOR(c, TB_F32, 2, NAN, 0, -0.0, 2, -INFINITY, -NAN);
    case_expect(c, tb_argsort(g, unsorted, 0, false), TB_I64, EXACT, ELEMENTS(5, 2, 3, 0, 4, 1, 6));
    case_expect(c, tb_argsort(g, unsorted, 0, true), TB_I64, EXACT, ELEMENTS(1, 6, 0, 4, 2, 3, 5));
    case_run(c);
}

static void scatters_that_combine(void **state) {
    (void)state;
    static const tb_dtype dtypes[] = {TB_F32, TB_I8, TB_F16, TB_BOOL, TB_U64, TB_F64};
    for (int i = 0; i < TBI_COUNT(dtypes); i++)
        for (tb_reduce_op op = TB_SUM; op <= TB_MIN; op++) {
            test_case *c = case_begin("scatter %d of %s", (int)op, tb_dtype_name(dtypes[i]));
            c->extended = i + 1 != (int)op;
            int axis = (int)case_pick(c, 0, 1);
            tb_value y = tb_scatter(c->graph, case_integers(c, dtypes[i], -3, 3, TB_DIMS(37, 41)),
                                    case_integers(c, TB_I32, -37, 36, TB_DIMS(35, 41)),
                                    case_integers(c, dtypes[i], -2, 2, TB_DIMS(35, 41)), axis, op);
            case_check(c, y, EXACT, "y");
            case_run(c);
        }
}

static void margins_of_long_signals(void **state) {
    (void)state;
    test_case *c = case_begin("margins of long signals");
    tb_graph *g = c->graph;
    c->extended = true;
    tb_value x = tb_binary(g, TB_MUL, tb_arange(g, 9000), VECTOR(c, TB_F32, 1));
    const double *margins[] = {[TB_PAD_EDGE] = NUMBERS(0, 0, 0, 8999, 8999, 8999),
                               [TB_PAD_REFLECT] = NUMBERS(2, 1, 0, 8999, 8998, 8997),
                               [TB_PAD_WRAP] = NUMBERS(8998, 8999, 0, 8999, 0, 1)};
    for (tb_pad_mode mode = TB_PAD_EDGE; mode <= TB_PAD_WRAP; mode++) {
        tb_value y = tb_pad(g, x, (int64_t[]){2}, (int64_t[]){2}, mode, TB_NO_VALUE);
        tb_value ends[] = {tb_slice(g, y, 0, 0, 3, 1), tb_slice(g, y, 0, 9001, 9004, 1)};
        case_expect(c, tb_concat(g, 2, ends, 0), TB_F32, EXACT, 6, margins[mode]);
        y = tb_pad(g, x, (int64_t[]){0}, (int64_t[]){2}, mode, TB_NO_VALUE);
        case_expect(c, tb_slice(g, y, 0, 8999, 9002, 1), TB_F32, EXACT, 3, margins[mode] + 3);
    }
    case_run(c);
}

/* One number for all updates, and one index for a whole row. */
static void scatters_of_broadcasts(void **state) {
    (void)state;
    static const tb_dtype dtypes[] = {TB_I64, TB_I8, TB_F32};
    for (int i = 0; i < TBI_COUNT(dtypes); i++) {
        test_case *c = case_begin("scatter of broadcasts of %s", tb_dtype_name(dtypes[i]));
        tb_graph *g = c->graph;
        c->extended = true;
        tb_value x = case_integers(c, dtypes[i], -3, 3, TB_DIMS(2, 9, 260));
        tb_value rows =
            tb_expand(g, case_integers(c, TB_I64, -9, 6, TB_DIMS(70, 1)), TB_DIMS(2, 70, 260));
        tb_value bins = case_integers(c, TB_I32, 0, 200, TB_DIMS(2, 9, 900));
        case_check(c, tb_scatter(g, x, rows, tb_int(g, -3), 1, TB_SUM), EXACT, "rows");
        case_check(c, tb_scatter(g, x, bins, tb_int(g, 1), 2, TB_SUM), EXACT, "histogram");
        case_run(c);
    }
}

static void sorts(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{5, 1, 3},    {70, 13, 1},   {3, 100, 5},
                                        {2, 1025, 1}, {1, 20011, 1}, {2, 4097, 2}};
    for (tb_dtype dtype = TB_BOOL; dtype <= TB_F64; dtype++)
        for (int i = dtype % 2; i < TBI_COUNT(shapes); i += dtype == TB_F32 ? 1 : 2) {
            test_case *c = case_begin("argsort %d of %s", i, tb_dtype_name(dtype));
            c->extended = !(dtype == TB_F32 && i == 2) && !(dtype == TB_I64 && i == 5);
            c->strided = i == 2;
            tb_value x = case_integers(c, dtype, -200, 200, 3, shapes[i]);
            case_check(c, tb_argsort(c->graph, x, 1, case_pick(c, 0, 1)), EXACT, "y");
            case_run(c);
        }
}

static void many_counts(void **state) {
    (void)state;
    test_case *c = case_begin("many counts");
    static double counts[70001];
    int64_t total = 0;
    for (int i = 0; i < TBI_COUNT(counts); i++)
        total += (int64_t)(counts[i] = i == 40000 ? 100003 : (double)case_pick(c, 0, 2));
    tb_value given = case_numbers(c, TB_I64, counts, TB_DIMS(TBI_COUNT(counts)));
    case_check(c, tb_repeat_interleave(c->graph, TB_NO_VALUE, given, 0, total), EXACT, "y");
    case_run(c);
}

/* So many chunks that several blocks share them out. */
static void one_huge_count(void **state) {
    (void)state;
    test_case *c = case_begin("one huge count");
    tb_value counts = VECTOR(c, TB_I64, 3, 0, 1 << 19, 0, 5);
    case_check(c,
               tb_repeat_interleave(c->graph, case_input(c, TB_I64, TB_DIMS(5, 9)), counts, 0,
                                    (1 << 19) + 8),
               EXACT, "y");
    case_run(c);
}

static void bad_counts_are_reported(void **state) {
    (void)state;
    static const struct {
        double counts[4];
        const char *fault;
    } cases[] = {{{2, -1, 3, 2}, "negative"},
                 {{1, 1, 1, 1}, "output_size"},
                 {{1, 5000, 1, 1}, "output_size"},
                 {{0x1p62, 0x1p62, 0x1p62, 0x1p62}, "output_size"},
                 {{0x1.8p62, 0x1.8p62, 0x1p62, 6}, "output_size"}};
    for (int i = 0; i < TBI_COUNT(cases); i++) {
        test_case *c = case_begin("bad counts %d", i);
        c->fault = cases[i].fault;
        tb_value counts = case_numbers(c, TB_I64, cases[i].counts, TB_DIMS(4));
        case_check(
            c, tb_repeat_interleave(c->graph, case_input(c, TB_F32, TB_DIMS(4, 3)), counts, 0, 6),
            EXACT, "y");
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(moves_in_every_dtype),
        cmocka_unit_test(values_worked_out_by_hand),
        cmocka_unit_test(scatters_that_combine),
        cmocka_unit_test(scatters_of_broadcasts),
        cmocka_unit_test(margins_of_long_signals),
        cmocka_unit_test(sorts),
        cmocka_unit_test(many_counts),
        cmocka_unit_test(one_huge_count),
        cmocka_unit_test(bad_counts_are_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
