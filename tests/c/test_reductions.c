/* Reductions, scans, softmax and the normalisations. */
#include <math.h>

#include "support/harness.h"

/* [outer, length, inner]: short and long rows, narrow and wide columns, and one long line. */
static const int64_t shapes[][3] = {{37, 5, 1},    {9, 131, 1},  {3, 4104, 1},  {1, 100003, 1},
                                    {2, 49, 67},   {1, 3001, 8}, {300, 768, 1}, {5, 1, 3},
                                    {2, 40000, 3}, {4, 3, 1024}};

static void reductions_in_every_dtype(void **state) {
    (void)state;
    for (tb_dtype dtype = TB_BOOL; dtype <= TB_F64; dtype++)
        for (int i = 0; i < TBI_COUNT(shapes); i++) {
            if (dtype != TB_F32 && (i + dtype) % 4)
                continue;
            test_case *c = case_begin("reductions %d of %s", i, tb_dtype_name(dtype));
            c->extended = !(dtype == TB_F32 && i == 3) && !(dtype == TB_I8 && i == 1) &&
                          !(dtype == TB_F16 && i == 2);
            c->strided = i == 1 || i == 4;
            tb_value x = case_input(c, dtype, 3, shapes[i]);
            /* Few results say little of the terms' size, which is the root of their number. */
            tolerance summed = {.epsilons = tbi_is_half(dtype) ? 1 : 8,
                                .floor = tbi_is_half(dtype) ? 0.01 : sqrt((double)shapes[i][1])};
            for (tb_reduce_op op = TB_SUM; op <= TB_ARGMIN; op++) {
                if (op == TB_MEAN && !tbi_is_float(dtype))
                    continue;
                if (op == TB_MEAN)
                    summed.floor /= (double)shapes[i][1];
                tolerance allowed = op == TB_SUM || op == TB_MEAN ? summed
                                    : op == TB_PROD ? ULPS(tbi_is_half(dtype) ? 1 : 32)
                                                    : EXACT;
                case_check(c, tb_reduce(c->graph, op, x, TB_DIMS(1), false), allowed, "op %d",
                           (int)op);
            }
            case_run(c);
        }
}

static void any_set_of_axes(void **state) {
    (void)state;
    for (int bits = 0; bits < 16; bits++) {
        test_case *c = case_begin("axes %d", bits);
        c->extended = bits != 5 && bits != 13;
        c->strided = bits % 3 == 1;
        int64_t axes[4];
        int count = 0;
        for (int axis = 0; axis < 4; axis++)
            if (bits >> axis & 1)
                axes[count++] = axis - 4 * (axis & 1);
        tb_value x = case_integers(c, TB_F32, -50, 50, TB_DIMS(3, 10, 7, 12));
        case_check(c, tb_reduce(c->graph, TB_SUM, x, count, axes, bits & 1), EXACT, "sum");
        case_check(c, tb_reduce(c->graph, TB_ARGMAX, x, count, axes, bits & 2), EXACT, "argmax");
        case_run(c);
    }
}

static void nan_and_nothing(void **state) {
    (void)state;
    test_case *c = case_begin("reductions of NaN and of nothing");
    tb_graph *g = c->graph;
    tb_value x =
        VECTOR(c, TB_F32, 1, NAN, 9, NAN, 4, 7, 7, 4, -INFINITY, -INFINITY, -INFINITY, -INFINITY);
    x = tb_reshape(g, x, TB_DIMS(3, 4));
    case_expect(c, tb_reduce(g, TB_MAX, x, TB_DIMS(1), false), TB_F32, EXACT,
                ELEMENTS(NAN, 7, -INFINITY));
    case_expect(c, tb_reduce(g, TB_ARGMAX, x, TB_DIMS(1), false), TB_I64, EXACT, ELEMENTS(1, 1, 0));
    case_expect(c, tb_reduce(g, TB_ARGMIN, x, TB_DIMS(1), false), TB_I64, EXACT, ELEMENTS(1, 0, 0));
    case_expect(c, tb_slice(g, tb_scan(g, TB_MIN, x, 1), 0, 0, 1, 1), TB_F32, EXACT,
                ELEMENTS(1, NAN, NAN, NAN));
    tb_value none = case_input(c, TB_F32, TB_DIMS(2, 0));
    case_expect(c, tb_reduce(g, TB_PROD, none, TB_DIMS(1), false), TB_F32, EXACT, ELEMENTS(1, 1));
    case_expect(c, tb_reduce(g, TB_MEAN, none, 0, NULL, false), TB_F32, EXACT, ELEMENTS(NAN));
    case_expect(c, tb_reduce(g, TB_ALL, none, 0, NULL, false), TB_BOOL, EXACT, ELEMENTS(1));
    case_check(c, tb_softmax(g, none, 1), EXACT, "softmax");
    case_run(c);
}

/* The extreme is sought among rounded values, however the kernel before keeps them. */
static void argmax_of_computed_halves(void **state) {
    (void)state;
    test_case *c = case_begin("argmax of computed halves");
    tb_value x = case_input(c, TB_BF16, TB_DIMS(9, 1000));
    x = tb_binary(c->graph, TB_ADD, x, tb_int(c->graph, 16));
    case_check(c, tb_reduce(c->graph, TB_ARGMAX, x, TB_DIMS(1), false), EXACT, "y");
    case_run(c);
}

static void scans(void **state) {
    (void)state;
    for (tb_dtype dtype = TB_BOOL; dtype <= TB_F64; dtype++)
        for (int i = 0; i < TBI_COUNT(shapes); i++) {
            if (dtype != TB_F32 && (i + dtype) % 4)
                continue;
            tb_reduce_op op =
                dtype == TB_F32 ? TB_SUM : (tb_reduce_op)(TB_SUM + (i + dtype) / 4 % 4);
            test_case *c = case_begin("scan %d of %s by %d", i, tb_dtype_name(dtype), (int)op);
            c->extended = !(dtype == TB_F32 && (i == 3 || i == 4)) && !(dtype == TB_F16 && i == 2);
            c->strided = i == 1 || i == 4;
            /* Whole numbers keep sums exact, and signs keep products from vanishing. */
            tb_value x = case_integers(c, dtype, op == TB_PROD ? 0 : -99, op == TB_PROD ? 1 : 99, 3,
                                       shapes[i]);
            if (op == TB_PROD)
                x = tb_sub(c->graph, tb_int(c->graph, 1), x, tb_int(c->graph, 2));
            case_check(c, tb_scan(c->graph, op, x, 1), EXACT, "y");
            case_run(c);
        }
}

static void softmaxes(void **state) {
    (void)state;
    for (tb_dtype dtype = TB_F16; dtype <= TB_F64; dtype++)
        for (int i = 0; i < TBI_COUNT(shapes); i++) {
            if (dtype != TB_F32 && (i + dtype) % 2)
                continue;
            test_case *c = case_begin("softmax %d of %s", i, tb_dtype_name(dtype));
            c->extended = !(dtype == TB_F32 && i == 1) && !(dtype == TB_F16 && i == 4);
            c->strided = i == 0;
            /* Without the maximum taken off, exp would overflow. */
            tb_value x = case_integers(c, dtype, 240, 250, 3, shapes[i]);
            tolerance allowed = ULPS(tbi_is_half(dtype) ? 1 : 32);
            allowed.epsilons *= dtype == TB_F64 ? 64 : 1; /* the reference's own sums round */
            case_check(c, tb_softmax(c->graph, x, 1), allowed, "softmax");
            allowed.floor = 1;
            case_check(c, tb_log_softmax(c->graph, x, -2), allowed, "log_softmax");
            case_run(c);
        }
}

static void norms(void **state) {
    (void)state;
    static const int64_t images[][4] = {{2, 6, 5, 7}, {3, 32, 1, 768}, {1, 64, 24, 24}};
    static const char *const kinds[] = {"layer", "rms", "batch", "group"};
    for (tb_dtype dtype = TB_F16; dtype <= TB_F64; dtype++)
        for (int i = 0; i < 12; i++) {
            const int64_t *dims = images[i / 4];
            test_case *c =
                case_begin("%s norm %d of %s", kinds[i % 4], i / 4, tb_dtype_name(dtype));
            tb_graph *g = c->graph;
            c->extended = i != 4 + (int)(dtype - TB_F16);
            c->strided = i < 4;
            tb_value x = case_input(c, dtype, 4, dims), y;
            tb_value scale = case_constant(c, dtype, 2, 1, &dims[i % 4 < 2 ? 3 : 1]);
            tb_value bias = case_input(c, dtype, 1, &dims[i % 4 < 2 ? 3 : 1]);
            if (i % 4 == 0)
                y = tb_layer_norm(g, x, scale, bias, i ? -1 : 2, 1e-5);
            else if (i % 4 == 1)
                y = tb_rms_norm(g, x, scale, -1, 1e-6);
            else if (i % 4 == 2)
                y = tb_batch_norm(g, x, bias, tb_unary(g, TB_ABS, scale), scale, bias, 1e-3);
            else
                y = tb_group_norm(g, x, 2, scale, bias, 1e-5);
            case_check(c, y, SUMS, "y");
            c->most_kernels = i == 4 || i == 5 ? 1 : 0;
            case_run(c);
        }
}

static void norms_worked_out_by_hand(void **state) {
    (void)state;
    test_case *c = case_begin("literal norms");
    tb_graph *g = c->graph;
    c->extended = true;
    /* The squares overflow f16, and the mean dwarfs the deviation. */
    tb_value x = VECTOR(c, TB_F16, 1000, 1002, 1000, 1002);
    case_expect(c, tb_layer_norm(g, x, tb_int(g, 3), tb_int(g, 1), 0, 0), TB_F16, ULPS(1),
                ELEMENTS(-2, 4, -2, 4));
    case_expect(c, tb_rms_norm(g, VECTOR(c, TB_F16, 300, -300), 0, 0, 0), TB_F16, ULPS(1),
                ELEMENTS(1, -1));
    x = tb_reshape(g, VECTOR(c, TB_F32, 1, 3, 10, 30), TB_DIMS(1, 4));
    case_expect(c, tb_group_norm(g, x, 2, 0, VECTOR(c, TB_F32, 0, 1, 2, 3), 0), TB_F32, ULPS(4),
                ELEMENTS(-1, 2, 1, 4));
    case_expect(c, tb_batch_norm(g, x, tb_int(g, -1), tb_int(g, 3), 0, 0, 1), TB_F32, ULPS(4),
                ELEMENTS(1, 2, 5.5, 15.5));
    case_run(c);
}

/* With BERT's epsilon, the mean's last bit would come out as a few tenths. */
static void equal_halves_normalise_to_zero(void **state) {
    (void)state;
    static const int64_t lengths[] = {72, 768};
    for (int i = 0; i < 2 * TBI_COUNT(lengths); i++) {
        tb_dtype dtype = i % 2 ? TB_BF16 : TB_F16;
        test_case *c = case_begin("equal halves %d", i);
        tb_graph *g = c->graph;
        c->extended = i > 0;
        tb_value x =
            tb_expand(g, case_input(c, dtype, TB_DIMS(40, 1)), TB_DIMS(40, lengths[i / 2]));
        case_check(c, tb_layer_norm(g, x, 0, 0, -1, 1e-12), EXACT, "layer");
        x = tb_expand(g, case_input(c, dtype, TB_DIMS(9, 1)), TB_DIMS(9, lengths[i / 2]));
        case_check(c, tb_group_norm(g, x, 2, 0, 0, 1e-12), EXACT, "group");
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_in_every_dtype),
        cmocka_unit_test(any_set_of_axes),
        cmocka_unit_test(nan_and_nothing),
        cmocka_unit_test(argmax_of_computed_halves),
        cmocka_unit_test(scans),
        cmocka_unit_test(softmaxes),
        cmocka_unit_test(norms),
        cmocka_unit_test(norms_worked_out_by_hand),
        cmocka_unit_test(equal_halves_normalise_to_zero),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
