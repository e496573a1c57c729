/* Loops and branches. test_random_graphs.c tries many more against the reference evaluator. */
#include <pthread.h>

#include "graph/control.h"
#include "runtime/model/model.h"
#include "support/folder.h"
#include "support/tensors.h"

static tb_value plus(tb_graph *g, tb_value a, tb_value b) {
    return tb_add(g, a, b, TB_NO_VALUE);
}

static tb_value is_below(tb_graph *g, tb_value x, int64_t bound) {
    return tb_binary(g, TB_LT, x, tb_int(g, bound));
}

/* Rows of 16 bytes are read and written where they lie on every device, and others on the CPU. */
static void rows_need_no_kernel_of_their_own(void **state) {
    (void)state;
    for (int width = 3; width <= 4; width++) {
        test_case *c = case_begin("running sums, %d wide", width);
        tb_graph *g = c->graph;
        const tb_value x = case_numbers(c, TB_F32, NUMBERS(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12),
                                        TB_DIMS(12 / width, width));
        const tb_value first = case_numbers(c, TB_F32, NUMBERS(0, 0, 0, 100), TB_DIMS(width));
        const tb_value trip = tb_loop_begin(g, tb_int(g, 12 / width), TB_NO_VALUE);
        const tb_value next = plus(g, tb_loop_carry(g, first), tb_take(g, x, trip, 0));
        tb_loop_end(g, TB_NO_VALUE, 2, (tb_value[]){next, next});
        case_expect(c, tb_result(g, 1), TB_F32, EXACT, 12,
                    width == 3 ? NUMBERS(1, 2, 3, 5, 7, 9, 12, 15, 18, 22, 26, 30)
                               : NUMBERS(1, 2, 3, 104, 6, 8, 10, 112, 15, 18, 21, 124));
        c->most_kernels = width == 4 ? 2 : 0; /* one of which copies `first` */
        case_run(c);
    }
}

/* h = tanh(h w + x[trip]), with each h stacked. */
static void recur(tb_graph *g, tb_value h, tb_value w, tb_value x) {
    const tb_value trip = tb_loop_begin(g, tb_int(g, tb_value_shape(g, x)[0]), TB_NO_VALUE);
    h = tb_matmul(g, tb_loop_carry(g, h), w);
    h = tb_unary(g, TB_TANH, plus(g, h, tb_take(g, x, trip, 0)));
    tb_loop_end(g, TB_NO_VALUE, 2, (tb_value[]){h, h});
}

static void what_cannot_be_updated_in_place_takes_turns(void **state) {
    (void)state;
    for (int trips = 3; trips <= 5; trips++) {
        test_case *c = case_begin("recurrence of %d trips", trips);
        recur(c->graph, case_input(c, TB_F32, TB_DIMS(2, 32)),
              case_constant(c, TB_F32, 0.2, TB_DIMS(32, 32)),
              case_input(c, TB_F32, TB_DIMS(trips, 2, 32)));
        case_check(c, tb_result(c->graph, 0), SUMS, "last");
        case_check(c, tb_result(c->graph, 1), SUMS, "all");
        c->present = "alternating@";
        c->most_kernels = 2;
        c->options.tune = c->extended = trips == 5;
        case_run(c);
    }
}

static void rows_lie_in_buffers_that_take_turns(void **state) {
    (void)state;
    test_case *c = case_begin("an inner loop turns the outer one's rows over");
    tb_graph *g = c->graph;
    tb_value x = tb_reshape(g, VECTOR(c, TB_I64, 1, 2, 3, 4), TB_DIMS(2, 2));
    tb_loop_begin(g, tb_int(g, 3), TB_NO_VALUE);
    x = tb_loop_carry(g, x);
    const tb_value trip = tb_loop_begin(g, tb_int(g, 2), TB_NO_VALUE);
    const tb_value row = tb_take(g, x, tb_sub(g, tb_int(g, 1), trip, TB_NO_VALUE), 0);
    tb_loop_end(g, TB_NO_VALUE, 1, (tb_value[]){plus(g, row, row)});
    tb_loop_end(g, TB_NO_VALUE, 1, (tb_value[]){tb_result(g, 0)});
    case_expect(c, tb_result(g, 0), TB_I64, EXACT, ELEMENTS(24, 32, 8, 16));
    c->most_kernels = 2;
    case_run(c);
}

static void a_condition_on_counters_is_a_count(void **state) {
    (void)state;
    test_case *c = case_begin("from 10 down by 3 while above 0");
    tb_graph *g = c->graph;
    const tb_value x = VECTOR(c, TB_F32, 0, 1);
    tb_loop_begin(g, TB_NO_VALUE, TB_NO_VALUE);
    const tb_value left = tb_loop_carry(g, tb_cast(g, tb_int(g, 10), TB_I32));
    const tb_value next[] = {tb_sub(g, left, tb_int(g, 3), TB_NO_VALUE),
                             plus(g, tb_loop_carry(g, x), left)};
    const tb_value made = tb_loop_end(g, tb_binary(g, TB_GT, next[0], tb_int(g, 0)), 2, next);
    assert_true(tb_value_is_constant(g, made) && tb_value_is_constant(g, tb_result(g, 0)));
    case_expect(c, tb_result(g, 0), TB_I32, EXACT, ELEMENTS(-2));
    case_expect(c, tb_result(g, 1), TB_F32, EXACT, ELEMENTS(22, 23));
    c->present = "loop 0, 4 trips\n";
    case_run(c);
}

static void rows_past_the_last_trip_are_zeros(void **state) {
    (void)state;
    test_case *c = case_begin("doubling while below 20");
    tb_graph *g = c->graph;
    tb_value x = VECTOR(c, TB_F32, 3);
    tb_loop_begin(g, tb_int(g, 5), is_below(g, x, 20));
    x = tb_loop_carry(g, x);
    const tb_value twice = plus(g, x, x);
    const tb_value made = tb_loop_end(g, is_below(g, twice, 20), 2, (tb_value[]){twice, x});
    case_expect(c, made, TB_I64, EXACT, ELEMENTS(3));
    case_expect(c, tb_result(g, 0), TB_F32, EXACT, ELEMENTS(24));
    case_expect(c, tb_result(g, 1), TB_F32, EXACT, ELEMENTS(3, 6, 12, 0, 0));
    case_run(c);
}

/* The same bad gather stands in two branches and in a loop, none of which runs. */
static void what_does_not_run_does_not_fault(void **state) {
    (void)state;
    for (int taken = 0; taken < 2; taken++) {
        test_case *c = case_begin("guarded gathers, %s", taken ? "taken" : "not taken");
        tb_graph *g = c->graph;
        const tb_value table = VECTOR(c, TB_F32, 5, 6), at = VECTOR(c, TB_I64, 7);
        const tb_value n = VECTOR(c, TB_I64, taken);
        tb_value x = VECTOR(c, TB_F32, 1);
        const tb_value old = x;
        for (int i = 0; i < 2; i++) {
            tb_if_begin(g, tb_cast(g, n, TB_BOOL));
            tb_if_else(g, 1, (tb_value[]){tb_take(g, table, at, 0)});
            tb_if_end(g, 1, (tb_value[]){plus(g, x, x)});
            x = tb_result(g, 0);
        }
        tb_loop_begin(g, n, TB_NO_VALUE);
        x = plus(g, tb_loop_carry(g, x), tb_take(g, table, at, 0));
        tb_loop_end(g, TB_NO_VALUE, 1, &x);
        case_update(c, old, tb_result(g, 0), EXACT);
        c->outputs.items[0].literal = taken ? NULL : NUMBERS(4);
        c->fault = taken ? "index 7 is out of range" : NULL;
        case_run(c);
    }
}

static void a_fault_ends_a_search_that_would_go_on_for_ever(void **state) {
    (void)state;
    test_case *c = case_begin("a search for a zero that is not there");
    tb_graph *g = c->graph;
    const tb_value x = VECTOR(c, TB_I32, 1, 2, 3), trip = tb_loop_begin(g, 0, TB_NO_VALUE);
    case_check(c, tb_loop_end(g, tb_cast(g, tb_take(g, x, trip, 0), TB_BOOL), 0, NULL), EXACT, "n");
    c->fault = "is out of range for size 3";
    case_run(c);
}

/* The loop's buffer is the caller's, and the branch passes it on or sets one row of it. */
static void a_branch_in_a_loop_updates_an_input_in_place(void **state) {
    (void)state;
    test_case *c = case_begin("rows set where a flag is");
    tb_graph *g = c->graph;
    const tb_value cache = VECTOR(c, TB_F32, 9, 9, 9, 9), flags = VECTOR(c, TB_BOOL, 1, 0, 0, 1);
    const tb_value trip = tb_loop_begin(g, tb_int(g, 4), TB_NO_VALUE);
    const tb_value own = tb_loop_carry(g, cache);
    const tb_value at = tb_reshape(g, tb_clamp(g, trip, tb_int(g, 0), tb_int(g, 3)), TB_DIMS(1));
    tb_if_begin(g, tb_take(g, flags, trip, 0));
    tb_if_else(g, 1, (tb_value[]){tb_scatter(g, own, at, at, 0, TB_REDUCE_NONE)});
    tb_if_end(g, 1, &own);
    tb_loop_end(g, TB_NO_VALUE, 1, (tb_value[]){tb_result(g, 0)});
    case_update(c, cache, tb_result(g, 0), EXACT);
    c->outputs.items[0].literal = NUMBERS(0, 9, 9, 3);
    c->present = "else, of branch 1\n\nend of branch 1\n\nend of loop 0\n";
    case_run(c);
}

static void assert_fails(tb_graph *g, const char *message) {
    assert_int_not_equal(tb_graph_status(g), TB_OK);
    assert_contains(tb_last_error(), message);
    tb_graph_free(g);
}

/* A graph within a loop that carries `*x`, a vector of two. */
static tb_graph *open_loop(tb_value *x) {
    tb_graph *g = tb_graph_create();
    *x = tb_input(g, "x", TB_F32, TB_DIMS(2));
    tb_loop_begin(g, TB_NO_VALUE, TB_NO_VALUE);
    *x = tb_loop_carry(g, *x);
    return g;
}

static void mistakes_are_named(void **state) {
    (void)state;
    tb_value x;
    tb_graph *g = open_loop(&x);
    tb_loop_end(g, TB_NO_VALUE, 1, (tb_value[]){tb_slice(g, x, 0, 0, 1, 1)});
    assert_fails(g, "value 0 is f32 [1], but f32 [2] at first");
    tb_loop_end(g = open_loop(&x), TB_NO_VALUE, 0, NULL);
    assert_fails(g, "carries 1 values, but 0 are given");
    g = open_loop(&x);
    tb_loop_end(g, TB_NO_VALUE, 2, (tb_value[]){x, x});
    assert_fails(g, "needs a constant number of trips");
    g = open_loop(&x);
    tb_loop_end(g, x, 1, &x);
    assert_fails(g, "the condition must be one bool, not f32 [2]");
    g = open_loop(&x);
    tb_loop_end(g, TB_NO_VALUE, 2, (tb_value[]){x, tb_loop_carry(g, plus(g, x, x))});
    assert_fails(g, "depends on the loop itself");
    g = open_loop(&x);
    tb_output(g, "y", x);
    assert_fails(g, "has not been ended");
    g = open_loop(&x);
    tb_loop_end(g, TB_NO_VALUE, 1, &x);
    tb_output(g, "y", x);
    assert_fails(g, "used outside its loop or branch");
    tb_if_end(g = open_loop(&x), 1, &x);
    assert_fails(g, "no branch has been begun");
    tb_result(g = open_loop(&x), 0);
    assert_fails(g, "there are 0");
    tb_loop_begin(g = tb_call_begin(NULL), TB_NO_VALUE, TB_NO_VALUE);
    assert_refused(tb_call_end(g, 1, &(tb_tensor *){NULL}), TB_ERROR_ARGUMENT, "one-op call");
}

/* Loops of one trip and branches, in turn, around x + 1. */
static tb_graph *nested(int depth) {
    tb_graph *g = tb_graph_create();
    const tb_value first = tb_input(g, "x", TB_F32, TB_DIMS(1));
    tb_value x = first;
    for (int i = 0; i < depth; i += 2) {
        tb_loop_begin(g, tb_int(g, 1), TB_NO_VALUE);
        x = tb_loop_carry(g, x);
        tb_if_begin(g, is_below(g, x, 5));
    }
    x = plus(g, x, tb_int(g, 1));
    for (int i = 0; i < depth; i += 2) {
        tb_if_else(g, 1, &x);
        tb_if_end(g, 1, &first);
        tb_loop_end(g, TB_NO_VALUE, 1, (tb_value[]){tb_result(g, 0)});
        x = tb_result(g, 0);
    }
    tb_output(g, "y", x);
    return g;
}

static void *save_and_run_the_deepest(void *result) {
    tb_model *model = compile_graph(nested(TBI_MAX_NESTING), on_cpu(1));
    test_assert_ok(tb_model_save(model, "deep.tombac"));
    tb_model_free(model);
    const tb_options options = on_cpu(1);
    test_assert_ok(tb_load("deep.tombac", &options, &model));
    tb_tensor *x = numbers(NULL, TB_F32, 1, NUMBERS(2));
    *(tb_tensor **)result = run_one(model, x);
    tb_tensor_free(x);
    tb_model_free(model);
    return NULL;
}

static void the_deepest_nesting_needs_little_stack(void **state) {
    (void)state;
    assert_fails(nested(TBI_MAX_NESTING + 1), "nest more than 48 deep");
    pthread_attr_t small;
    pthread_t thread;
    tb_tensor *y = NULL;
    pthread_attr_init(&small);
#ifndef __SANITIZE_ADDRESS__ /* whose frames are several times as large */
    pthread_attr_setstacksize(&small, 128 << 10);
#endif
    assert_int_equal(pthread_create(&thread, &small, save_and_run_the_deepest, &y), 0);
    pthread_join(thread, NULL);
    pthread_attr_destroy(&small);
    assert_elements(y, ELEMENTS(3));
    tb_tensor_free(y);
}

/* On each device */

static tb_model *recurrence(int64_t trips) {
    tb_graph *g = tb_graph_create();
    const tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(trips, 2, 32));
    const tb_value w = tb_permute(g, tb_input(g, "w", TB_F32, TB_DIMS(32, 32)), TB_DIMS(1, 0));
    recur(g, tb_take(g, x, tb_int(g, 0), 0), tb_unary(g, TB_SIN, w), x);
    tb_output(g, "all", tb_result(g, 1));
    return compile_graph(g, current_options());
}

static void the_plan_does_not_grow_with_the_trips(void **state) {
    (void)state;
    tb_model *few = recurrence(10), *many = recurrence(1000000);
    const tb_model_stats a = stats_of(few), b = stats_of(many);
    assert_int_equal(a.kernels, b.kernels);
    assert_int_equal(a.scratch_bytes, b.scratch_bytes);
    assert_int_equal(a.plan_bytes, b.plan_bytes);
    tb_model_free(few);
    tb_model_free(many);
}

static void count_calls(void *user, const tb_kernel_time *kernel) {
    assert_true(kernel->calls == 1 || kernel->calls == 10);
    assert_true(kernel->flops == (kernel->calls == 10 ? 10 * 2 * 2 * 32 * 32 : 0));
    *(int *)user += kernel->calls == 10;
}

/* Weights that are an input are computed and packed before the first trip. */
static void only_the_product_is_repeated(void **state) {
    (void)state;
    tb_model *model = recurrence(10);
    tb_tensor *inputs[] = {ramp(current_device, TB_F32, 0, 0.001, TB_DIMS(10, 2, 32)),
                           ramp(current_device, TB_F32, 0, 0.001, TB_DIMS(32, 32))};
    int repeated = 0;
    test_assert_ok(tb_model_profile(model, 2, inputs, 1, count_calls, &repeated));
    assert_int_equal(repeated, 1);
    free_tensors(2, inputs);
    tb_model_free(model);
}

static void a_timeout_stops_an_endless_loop(void **state) {
    (void)state;
    for (int by_data = 0; by_data < 2; by_data++) {
        tb_value x;
        tb_graph *g = open_loop(&x);
        x = tb_unary(g, TB_COS, x);
        tb_loop_end(g, by_data ? is_below(g, tb_slice(g, x, 0, 0, 1, 1), 2) : TB_NO_VALUE, 1, &x);
        tb_output(g, "y", tb_result(g, 0));
        tb_model *model = compile_graph(g, current_options());
        model->timeout = 0.05; /* from here on, since compiling may take longer */
        tb_tensor *in = numbers(current_device, TB_F32, 2, NUMBERS(1, 2)), *out = NULL;
        assert_refused(tb_run(model, 1, &in, 1, &out, NULL), TB_ERROR_TIMEOUT, "timeout of 0.05 s");
        tb_tensor_free(in);
        tb_model_free(model);
    }
}

int main(void) {
    const struct CMUnitTest cases[] = {
        cmocka_unit_test(rows_need_no_kernel_of_their_own),
        cmocka_unit_test(what_cannot_be_updated_in_place_takes_turns),
        cmocka_unit_test(rows_lie_in_buffers_that_take_turns),
        cmocka_unit_test(a_condition_on_counters_is_a_count),
        cmocka_unit_test(rows_past_the_last_trip_are_zeros),
        cmocka_unit_test(what_does_not_run_does_not_fault),
        cmocka_unit_test(a_fault_ends_a_search_that_would_go_on_for_ever),
        cmocka_unit_test(a_branch_in_a_loop_updates_an_input_in_place),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(the_deepest_nesting_needs_little_stack)};
    const struct CMUnitTest models[] = {cmocka_unit_test(the_plan_does_not_grow_with_the_trips),
                                        cmocka_unit_test(only_the_product_is_repeated),
                                        cmocka_unit_test(a_timeout_stops_an_endless_loop)};
    enter_scratch_folder();
    const int failed =
        cmocka_run_group_tests(cases, NULL, NULL) + run_on_each_device(models, TBI_COUNT(models));
    leave_scratch_folder();
    return failed;
}
