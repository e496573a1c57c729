/* Seeded random graphs, as models (fused, unfused, in other precisions, with open sizes, with
 * outputs that overwrite inputs, and with loops and branches), as calls, and with sizes that depend
 * on data. TOMBAC_TEST_GRAPHS says how many, and TOMBAC_TEST_SEED numbers the first. */
#include <stdio.h>
#include <stdlib.h>

#include "base/ints.h"
#include "device/device.h"
#include "graph/reference.h"
#include "support/counted_graph.h"
#include "support/guarded.h"
#include "support/random_graph.h"
#include "support/tensors.h"

static test_case *seeded_case(int64_t number, const char *manner) {
    int64_t seed = test_setting("TOMBAC_TEST_SEED", 0) + number;
    test_case *c = case_begin("graph %lld, %s", (long long)seed, manner);
    c->random = tbi_hash_bytes(&seed, sizeof seed).low;
    return c;
}

static void as_models(void **state) {
    (void)state;
    static const char *const manners[] = {"fused", "unfused", "in another precision", "open"};
    for (int64_t i = 0; i < test_setting("TOMBAC_TEST_GRAPHS", 1000); i++)
        for (int manner = 0; manner < TBI_COUNT(manners); manner++) {
            test_case *c = seeded_case(i, manners[manner]);
            c->options.no_fusion = manner == 1;
            c->options.precision = manner == 2 ? TB_PRECISION_FP32 + i % 4 : TB_PRECISION_DEFAULT;
            c->open = manner == 3 ? TBI_OPEN_SIDES : TBI_EXACT;
            case_check(c, random_graph(c), EXACT, "last");
            c->strided = !case_pick(c, 0, 3);
            c->options.threads = (int)case_pick(c, 0, 3);
            c->extended = i >= (manner % 3 ? 1 : 5);
            case_run(c);
        }
}

/* None, one, primes, and each side of where ranges end: at powers of two, at whole tiles of 64
 * rows, and at one such tile for each of an H100's cores. */
static void with_open_sizes(void **state) {
    (void)state;
    static const int64_t sizes[] = {0,    65,   1,    2,    3,    7,     8,    9,    16,
                                    17,   31,   32,   33,   64,   127,   128,  129,  192,
                                    193,  256,  257,  512,  513,  1021,  1024, 1025, 2048,
                                    2049, 4096, 4099, 8448, 8449, 16384, 16385};
    for (int64_t i = 0; i < tbi_max(test_setting("TOMBAC_TEST_GRAPHS", 1000), TBI_COUNT(sizes));
         i++) {
        test_case *c = seeded_case(i, "with an open size");
        c->open = i % 5 == 4 ? TBI_OPEN_ROWS : TBI_OPEN_SIDES;
        case_check(c, random_graph_of_size(c, sizes[i % TBI_COUNT(sizes)]), EXACT, "last");
        c->strided = !case_pick(c, 0, 3);
        c->extended = i >= 2;
        case_run(c);
    }
}

static void run_with_ties(const char *manner, bool has_bodies) {
    for (int64_t i = 0; i < test_setting("TOMBAC_TEST_GRAPHS", has_bodies ? 400 : 1000); i++) {
        test_case *c = seeded_case(i, manner);
        c->options.no_fusion = i % 7 == 6;
        c->options.precision = i % 5 == 4 ? TB_PRECISION_FP32 + i % 4 : TB_PRECISION_DEFAULT;
        c->open = i % 2 ? TBI_OPEN_SIDES : TBI_EXACT;
        random_graph_with_ties(c, has_bodies);
        c->strided = !case_pick(c, 0, 3);
        c->options.threads = (int)case_pick(c, 0, 3);
        c->extended = i >= (has_bodies ? 2 : 4);
        case_run(c);
    }
}

static void with_ties(void **state) {
    (void)state;
    run_with_ties("with ties", false);
}

static void with_loops_and_branches(void **state) {
    (void)state;
    run_with_ties("with loops and branches", true);
}

static struct {
    test_case *c;
    int count;
    guarded tensors[4 * MOST_VALUES];
} used;

static tb_value use_tensor(tb_graph *call, tb_dtype dtype, const void *values, int rank,
                           const int64_t *shape) {
    tbi_node like = {.dtype = dtype, .shape = tbi_shape_of(rank, shape)};
    like.count = tbi_shape_count(&like.shape);
    guarded *input = &used.tensors[used.count++];
    *input = guarded_create(&used.c->arena, current_device, &like, values, used.c->strided);
    return tb_use(call, input->tensor);
}

static guarded *input_like(const tbi_node *node) {
    for (guarded *input = used.tensors; input < used.tensors + used.count; input++)
        if (tb_tensor_dtype(input->tensor) == node->dtype &&
            tbi_shape_equal(&input->view.shape, &node->shape))
            return input;
    return NULL;
}

/* Builds the same graph again in a one-op call, where numbers and sizes are arguments. The result
 * overwrites an input if one fits, and else goes to a view or a new tensor. */
static void call_into(int64_t number, const tbi_node *like, void *elements) {
    test_case *c = used.c = seeded_case(number, "called");
    tb_graph *own = c->graph;
    c->graph = tb_call_begin(NULL);
    c->make_input = use_tensor;
    c->strided = number % 3 == 1;
    used.count = 0;
    tb_value last = random_graph(c);
    guarded *out = input_like(like);
    if (!out && number % 2) {
        out = &used.tensors[used.count++];
        *out = guarded_create(&c->arena, current_device, like, NULL, true);
    }
    tb_tensor *result = out ? out->tensor : NULL;
    test_assert_ok(tb_call_end(c->graph, last, &result));
    if (!out) {
        size_t bytes = (size_t)like->count * tb_dtype_size(like->dtype);
        test_assert_ok(tb_tensor_read(result, elements, bytes, NULL));
        tb_tensor_free(result);
    }
    for (guarded *g = used.tensors; g < used.tensors + used.count; g++)
        if (!guarded_finish(g, g == out ? elements : NULL))
            fail_msg("%s: a stray write", c->name);
    c->graph = own;
    case_free(c);
}

static void as_calls(void **state) {
    (void)state;
    static uint64_t got[MOST_ELEMENTS], wanted[MOST_ELEMENTS];
    bool all = current_device_is_cpu() || test_setting("TOMBAC_TEST_FULL", 0);
    for (int64_t i = 0; i < (all ? test_setting("TOMBAC_TEST_GRAPHS", 1000) : 2); i++) {
        test_case *c = seeded_case(i, "called");
        tb_value last = random_graph(c);
        const tbi_node *node = tbi_node_of(c->graph, last);
        test_assert_ok(
            tbi_reference_run(c->graph, c->inputs.items, NULL, 1, &last, (void *[]){wanted}));
        call_into(i, node, got);
        assert_int_equal(test_compare(c->name, node, got, wanted, EXACT), 0);
        case_free(c);
    }
}

typedef struct counted_case {
    uint64_t seed;
    bool climbs; /* each count goes on the ladder at once, as if all work were costly */
} counted_case;

static const int64_t counted_shape[] = {COUNTED_ROWS, COUNTED_COLUMNS};

static tb_status build_counted(void *user, tb_graph *graph, const tb_value *inputs) {
    const counted_case *c = user;
    if (c->climbs)
        graph->hooks.spare_work = 0;
    tb_value outputs[COUNTED_OUTPUTS];
    random_counted_graph(graph, c->seed, inputs[0], outputs);
    for (int i = 0; i < COUNTED_OUTPUTS; i++)
        tb_output(graph, (char[]){(char)('a' + i), 0}, outputs[i]);
    return TB_OK;
}

/* In the first round no element is positive, and in the second all are. */
static void fill_counted(uint64_t seed, int round, float *elements) {
    for (int i = 0; i < COUNTED_ROWS * COUNTED_COLUMNS; i++) {
        const int any = (int)(tbi_hash_bytes((uint64_t[]){seed, round, i}, 24).low % 7) - 3;
        elements[i] = (float)(round == 0 ? -abs(any) : round == 1 ? 1 + abs(any) % 3 : any);
    }
}

/* A plan skips all that only such a value reads, and so its faults. The evaluator does not. */
static bool has_empty_value(const tb_graph *graph) {
    for (tb_value v = 1; v < graph->nodes.count; v++)
        if (!tbi_node_of(graph, v)->count)
            return true;
    return false;
}

/* On a constant input all sizes are plain numbers, and the reference evaluator gives the results.
 * Says whether those exist. If not, the run must fail too. */
static bool compare_counted(tb_model *model, uint64_t seed, int round) {
    float elements[COUNTED_ROWS * COUNTED_COLUMNS];
    fill_counted(seed, round, elements);
    tb_graph *exact = tb_graph_create();
    tb_value values[COUNTED_OUTPUTS];
    const float *wanted[COUNTED_OUTPUTS];
    random_counted_graph(exact, seed, tb_constant(exact, TB_F32, 2, counted_shape, elements),
                         values);
    for (int i = 0; i < COUNTED_OUTPUTS; i++)
        wanted[i] = tb_value_fetch(exact, values[i]);
    tb_tensor *x = ramp(current_device, TB_F32, 0, 0, 2, counted_shape);
    tb_tensor *results[COUNTED_OUTPUTS] = {NULL};
    test_assert_ok(tb_tensor_write(x, elements, sizeof elements, NULL));
    const tb_status status = tb_run(model, 1, &x, COUNTED_OUTPUTS, results, NULL);
    char name[256];
    snprintf(name, sizeof name, "graph %d, round %d: %.200s", (int)seed, round,
             status == TB_OK ? exact->message : tb_last_error());
    const bool exists = exact->status == TB_OK;
    if (status == TB_OK ? !exists && !has_empty_value(exact)
                        : exists || status == TB_ERROR_INTERNAL)
        fail_msg("%s (the run gave status %d)", name, (int)status);
    for (int i = 0; exists && i < COUNTED_OUTPUTS; i++) {
        const tbi_node *node = tbi_node_of(exact, values[i]);
        if (!tbi_shape_equal(&results[i]->view.shape, &node->shape))
            fail_msg("%s shape %s, not %s", name, TBI_SHAPE_TEXT(results[i]->view.shape),
                     TBI_SHAPE_TEXT(node->shape));
        float *got = malloc((size_t)node->count * sizeof *got + 1);
        test_assert_ok(tb_tensor_read(results[i], got, (size_t)node->count * sizeof *got, NULL));
        assert_int_equal(test_compare(name, node, got, wanted[i], EXACT), 0);
        free(got);
    }
    free_tensors(COUNTED_OUTPUTS, results);
    tb_tensor_free(x);
    tb_graph_free(exact);
    return exists;
}

static void with_counts(void **state) {
    (void)state;
    enum { ROUNDS = 4 };
    const bool all = current_device_is_cpu() || test_setting("TOMBAC_TEST_FULL", 0);
    const int64_t graphs = all ? test_setting("TOMBAC_TEST_GRAPHS", 1000) / 5 : 1;
    const tb_port x = {sizeof x, "x", TB_F32, 2, counted_shape, NULL};
    const tb_port y = {.size = sizeof y, .dtype = TB_F32, .rank = -1};
    int64_t compared = 0;
    for (int64_t i = 0; i < graphs; i++) {
        counted_case c = {(uint64_t)(test_setting("TOMBAC_TEST_SEED", 0) + i), false};
        c.climbs = c.seed % 3 == 2;
        const tb_source source = {.size = sizeof source,
                                  .input_count = 1,
                                  .output_count = COUNTED_OUTPUTS,
                                  .inputs = &x,
                                  .outputs = (tb_port[]){y, y, y},
                                  .build = build_counted,
                                  .user = &c};
        const tb_options options = current_options();
        tb_model *model;
        const tb_status status = tb_compile_source(&source, &options, &model);
        assert_int_not_equal(status, TB_ERROR_INTERNAL);
        for (int round = 0; round < ROUNDS; round++)
            compared += compare_counted(model, c.seed, round);
        tb_model_free(model);
    }
    assert_true(2 * compared >= ROUNDS * graphs);
}

int main(void) {
    const struct CMUnitTest models[] = {
        cmocka_unit_test(as_models), cmocka_unit_test(with_open_sizes), cmocka_unit_test(with_ties),
        cmocka_unit_test(with_loops_and_branches)};
    const struct CMUnitTest calls[] = {cmocka_unit_test(as_calls), cmocka_unit_test(with_counts)};
    return cmocka_run_group_tests(models, NULL, NULL) + run_on_each_device(calls, TBI_COUNT(calls));
}
