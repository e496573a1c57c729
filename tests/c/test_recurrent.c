/* RNN, GRU and LSTM. tests/python/test_onnx_ops.py holds them against ONNX Runtime. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/recurrent.h"
#include "support/tilings.h"

enum { BOTH = 1, REVERSE = 2, LENGTHS = 4, STATES = 8, PEEPHOLES = 16, COUPLED = 32 };
enum { RESETS_FIRST = 64, CLIP = 128, BATCH_FIRST = 256, NO_BIAS = 512, FED_WEIGHTS = 1024 };
enum { IN_FP16 = 2048, IN_TF32 = 4096, HUGE_STATE = 8192 };

typedef struct problem {
    tb_cell cell;
    tb_dtype dtype;
    int features;
    int64_t steps, batch, units, projected;
    tb_cell_activation activations[3];
} problem;

static tb_value lengths_of(test_case *c, const problem *p) {
    double *numbers = TBI_NEW(&c->arena, double, p->batch);
    for (int64_t row = 0; row < p->batch; row++)
        numbers[row] = row == 1 ? -1 : row == 2 ? 1e12 : (double)case_pick(c, 1, p->steps);
    return case_numbers(c, TB_I64, numbers, TB_DIMS(p->batch));
}

static void add_layer(test_case *c, const problem *p) {
    enum { FEATURES = 8 };
    const int64_t directions = p->features & BOTH ? 2 : 1, rows = tbi_gates_of(p->cell) * p->units;
    const int64_t width = p->projected ? p->projected : p->units;
    const double scale = 1 / sqrt((double)p->units);
    tb_graph *g = c->graph;
    tb_recurrent_desc desc = {.size = sizeof desc,
                              .cell = p->cell,
                              .reverse = p->features & REVERSE,
                              .coupled = p->features & COUPLED,
                              .resets_first = p->features & RESETS_FIRST,
                              .clip = p->features & CLIP ? 0.75 : 0,
                              .alpha = {0.25, 0.5, 0.75},
                              .beta = {0.5, 0.25, 1.5}};
    memcpy(desc.activations, p->activations, sizeof desc.activations);
    const tb_value x =
        p->features & BATCH_FIRST
            ? tb_permute(g, case_input(c, p->dtype, TB_DIMS(p->batch, p->steps, FEATURES)),
                         TB_DIMS(1, 0, 2))
            : case_input(c, p->dtype, TB_DIMS(p->steps, p->batch, FEATURES));
    const tb_value weights = case_constant(c, p->dtype, 0.5, TB_DIMS(directions, rows, FEATURES));
    const tb_value recurrence =
        p->features & FED_WEIGHTS
            ? tb_binary(g, TB_MUL, case_input(c, p->dtype, TB_DIMS(directions, rows, width)),
                        tb_float(g, 0.125))
            : case_constant(c, p->dtype, scale, TB_DIMS(directions, rows, width));
    if (!(p->features & NO_BIAS)) {
        desc.bias = case_constant(c, p->dtype, 0.5, TB_DIMS(directions, rows));
        desc.recurrent_bias = case_constant(c, p->dtype, 0.5, TB_DIMS(directions, rows));
    }
    if (p->features & STATES)
        desc.first_hidden = case_input(c, p->dtype, TB_DIMS(directions, p->batch, width));
    if (p->features & HUGE_STATE)
        desc.first_hidden = tb_binary(g, TB_MUL, desc.first_hidden, tb_float(g, 1e12));
    if (p->features & STATES && p->cell == TB_LSTM)
        desc.first_cell = case_input(c, p->dtype, TB_DIMS(directions, p->batch, p->units));
    if (p->features & LENGTHS)
        desc.lengths = lengths_of(c, p);
    if (p->features & PEEPHOLES)
        desc.peepholes = case_constant(c, p->dtype, 1, TB_DIMS(directions, 3 * p->units));
    if (p->projected)
        desc.projection = case_constant(c, p->dtype, scale, TB_DIMS(directions, width, p->units));
    /* Each step rounds what the next one multiplies. */
    const bool coarse = p->features & (IN_FP16 | IN_TF32);
    const tolerance allowed = {.epsilons = coarse || tbi_is_half(p->dtype) ? 4 : 32,
                               .spread = 1,
                               .unit = coarse ? TB_F16 : p->dtype};
    for (int i = TB_ALL_HIDDEN; i <= (p->cell == TB_LSTM ? TB_LAST_CELL : TB_LAST_HIDDEN); i++)
        case_check(c, tb_recurrent(g, i, x, weights, recurrence, &desc), allowed, "result %d", i);
}

static void check_problem(const char *kind, int index, int tiling, const problem *p,
                          bool extended) {
    test_case *c = case_tiled(kind, index, tiling, p->dtype);
    c->options.precision = p->features & IN_FP16   ? TB_PRECISION_FP16
                           : p->features & IN_TF32 ? TB_PRECISION_TF32
                                                   : TB_PRECISION_DEFAULT;
    c->strided = index % 4 == 3;
    c->open = index % 3 == 1 ? TBI_OPEN_SIDES : TBI_EXACT;
    c->extended = extended;
    add_layer(c, p);
    case_run(c);
}

/* The portable GPU kernel takes many steps a launch under even tilings, and one under odd ones. */
static void cells_and_options(void **state) {
    (void)state;
    const problem problems[] = {
        {TB_LSTM, TB_F32, BOTH | LENGTHS | STATES | PEEPHOLES | CLIP, 7, 5, 21, 0, {0}},
        {TB_LSTM, TB_F16, BOTH | LENGTHS | STATES | BATCH_FIRST, 5, 4, 40, 19, {0}},
        {TB_GRU, TB_F32, BOTH | LENGTHS | STATES | RESETS_FIRST, 6, 3, 37, 0, {0}},
        {TB_GRU, TB_F32, REVERSE | STATES | FED_WEIGHTS, 4, 2, 16, 0, {0}},
        {TB_RNN, TB_F32, BOTH | STATES, 9, 14, 33, 0, {TB_CELL_RELU}},
        {TB_LSTM, TB_F32, COUPLED | NO_BIAS, 1, 1, 1, 0, {0}},
        {TB_LSTM, TB_F32, STATES | PEEPHOLES, 3, 2, 5, 70, {0}},
        {TB_GRU, TB_BF16, BOTH | LENGTHS | CLIP, 20, 9, 24, 0, {0}},
        {TB_LSTM, test_widest_dtype(), BOTH | LENGTHS | STATES | PEEPHOLES, 4, 15, 9, 6, {0}},
        {TB_GRU, test_widest_dtype(), STATES, 4, 3, 7, 0, {0}},
        {TB_LSTM,
         TB_F32,
         STATES,
         3,
         2,
         9,
         0,
         {TB_CELL_HARD_SIGMOID, TB_CELL_SOFTSIGN, TB_CELL_SCALED_TANH}},
        {TB_LSTM, TB_F32, STATES, 3, 2, 9, 0, {TB_CELL_AFFINE, TB_CELL_ELU, TB_CELL_LEAKY_RELU}},
        {TB_GRU, TB_F32, STATES, 3, 2, 9, 0, {TB_CELL_SOFTPLUS, TB_CELL_THRESHOLDED_RELU}},
        {TB_LSTM, TB_F32, IN_FP16 | STATES | PEEPHOLES, 6, 3, 20, 0, {0}},
        {TB_GRU, TB_F32, IN_TF32 | BOTH | STATES, 6, 70, 20, 0, {0}},
        {TB_LSTM, TB_F32, BOTH | STATES, 0, 2, 4, 0, {0}},
        {TB_LSTM, TB_F32, BOTH, 3, 0, 4, 0, {0}},
    };
    enum { UNDER_BOTH = 3 };
    for (int i = 0; i < TBI_COUNT(problems); i++)
        check_problem("recurrent", i, i % 2, &problems[i], i > 1);
    for (int i = 0; i < UNDER_BOTH; i++)
        check_problem("recurrent", i, 1 - i % 2, &problems[i], true);
}

/* Enough steps to go twice round the ring through which CUDA's blocks exchange their states. */
static void wide_layers(void **state) {
    (void)state;
    const problem problems[] = {
        {TB_LSTM, TB_F16, BOTH | LENGTHS | STATES, 35, 19, 72, 0, {0}},
        {TB_LSTM, TB_F32, STATES | LENGTHS, 35, 33, 52, 0, {0}},
        {TB_LSTM, TB_F32, BOTH | STATES | LENGTHS | HUGE_STATE, 3, 64, 100, 0, {0}},
        {TB_GRU, TB_F32, STATES, 35, 40, 90, 0, {0}},
        {TB_GRU, TB_F32, BOTH | STATES, 35, 1, 130, 0, {0}},
        {TB_RNN, TB_F16, STATES, 35, 150, 100, 0, {0}},
        {TB_LSTM, TB_F32, BOTH | STATES, 2, 3, 700, 0, {0}},
    };
    for (int i = 0; i < case_count(TBI_COUNT(problems)); i++)
        for (int tiling = 0; tiling < tiling_count(); tiling++)
            check_problem("wide recurrent", i, tiling, &problems[i], true);
}

/* Threads divide the rows, or with few of them the units of each product. */
static void threads(void **state) {
    (void)state;
    const problem problems[] = {
        {TB_LSTM, TB_F32, STATES | LENGTHS, 3, 2, 250, 90, {0}},
        {TB_GRU, TB_F32, BOTH | STATES | RESETS_FIRST, 3, 1, 330, 0, {0}},
        {TB_LSTM, TB_F32, BOTH | LENGTHS, 4, 29, 20, 0, {0}},
    };
    for (int i = 0; i < TBI_COUNT(problems); i++) {
        test_case *c = case_begin("recurrent on threads %d", i);
        c->only_on_cpu = true;
        c->options.threads = 4;
        add_layer(c, &problems[i]);
        case_run(c);
    }
}

static void long_sequence(void **state) {
    (void)state;
    unsetenv("TOMBAC_TILING");
    test_case *c = case_begin("recurrent of 10,000 steps");
    c->most_kernels = 12;
    add_layer(c, &(problem){TB_GRU, TB_F32, BOTH, 10000, 1, 2, 0, {0}});
    case_run(c);
}

static void refuses(const char *words, tb_recurrent_desc desc, int64_t directions, int64_t rows) {
    tb_graph *g = tb_graph_create();
    desc.size = sizeof desc;
    desc.first_hidden = desc.first_hidden ? tb_input(g, "h", TB_F32, TB_DIMS(2, 4)) : TB_NO_VALUE;
    const tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(5, 2, 3));
    const tb_value weights = tb_input(g, "w", TB_F32, TB_DIMS(1, 12, 3));
    const tb_value recurrence = tb_input(g, "r", TB_F32, TB_DIMS(directions, rows, 4));
    assert_int_equal(tb_recurrent(g, TB_ALL_HIDDEN, x, weights, recurrence, &desc), TB_NO_VALUE);
    assert_int_equal(tb_graph_status(g), TB_ERROR_ARGUMENT);
    assert_non_null(strstr(tb_last_error(), words));
    tb_graph_free(g);
}

static void refusals(void **state) {
    (void)state;
    refuses("0 is no tb_cell", (tb_recurrent_desc){0}, 1, 12);
    refuses("only an LSTM", (tb_recurrent_desc){.cell = TB_GRU, .coupled = true}, 1, 12);
    refuses("4 * units", (tb_recurrent_desc){.cell = TB_LSTM}, 1, 12);
    refuses("not [1, 3", (tb_recurrent_desc){.cell = TB_GRU, .reverse = true}, 2, 12);
    refuses("weights must have shape [2, 12, 3]", (tb_recurrent_desc){.cell = TB_GRU}, 2, 12);
    refuses("state must have shape [1, 2, 4]",
            (tb_recurrent_desc){.cell = TB_GRU, .first_hidden = 1}, 1, 12);
    refuses("clip", (tb_recurrent_desc){.cell = TB_GRU, .clip = NAN}, 1, 12);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(cells_and_options),
                                       cmocka_unit_test(wide_layers), cmocka_unit_test(threads),
                                       cmocka_unit_test(long_sequence), cmocka_unit_test(refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
