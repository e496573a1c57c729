/* Seeded random graphs, as models (fused, unfused, in other precisions, with open sizes, with
 * outputs that overwrite inputs, and with loops and branches) and as calls.
 * TOMBAC_TEST_GRAPHS says how many, and TOMBAC_TEST_SEED numbers the first. */
#include "base/ints.h"
#include "graph/reference.h"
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

int main(void) {
    const struct CMUnitTest models[] = {
        cmocka_unit_test(as_models), cmocka_unit_test(with_open_sizes), cmocka_unit_test(with_ties),
        cmocka_unit_test(with_loops_and_branches)};
    const struct CMUnitTest calls[] = {cmocka_unit_test(as_calls)};
    return cmocka_run_group_tests(models, NULL, NULL) + run_on_each_device(calls, 1);
}
