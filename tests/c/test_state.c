/* Outputs that update inputs in place, and states that hold those inputs. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "support/tensors.h"

/* Updates in place */

static tb_value rows_at(tb_graph *g, tb_value cache, tb_value places, tb_value rows,
                        tb_reduce_op op) {
    return tb_index_put(g, cache, 2, (tb_value[]){TB_NO_VALUE, places}, rows, op);
}

static void a_scatter_stores_only_its_updates(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t rows, columns;
        tb_reduce_op op;
    } cases[] = {{TB_F16, 1, 64, TB_REDUCE_NONE},
                 {TB_F32, 9, 5, TB_REDUCE_NONE},
                 {TB_F32, 70, 8, TB_REDUCE_NONE},
                 {TB_I32, 70, 3, TB_SUM}};
    for (int i = 0; i < TBI_COUNT(cases); i++) {
        test_case *c = case_begin("scatter %d in place", i);
        int64_t rows = cases[i].rows, columns = cases[i].columns;
        tb_value cache = case_input(c, cases[i].dtype, TB_DIMS(2, 23, columns));
        tb_value next =
            rows_at(c->graph, cache, case_integers(c, TB_I64, -23, 22, TB_DIMS(rows)),
                    case_input(c, cases[i].dtype, TB_DIMS(2, rows, columns)), cases[i].op);
        case_update(c, cache, next, EXACT);
        c->absent = "copy into";
        c->most_kernels = rows > 32 ? 0 : 3;
        case_run(c);
    }
}

/* On a GPU, rows that are known to be different are stored by the loop that computes them. Those
 * that a clamp can bring together still apply in their order. */
static void rows_after_a_length_are_stored_side_by_side(void **state) {
    (void)state;
    static const struct {
        tb_dtype dtype;
        int64_t rows, columns, most_past;
    } cases[] = {{TB_F16, 1, 64, 49}, {TB_F16, 40, 16, 10}, {TB_F32, 7, 5, 43}, {TB_F32, 7, 4, 49}};
    for (int i = 0; i < TBI_COUNT(cases); i++) {
        test_case *c = case_begin("rows after a length %d", i);
        tb_graph *g = c->graph;
        const int64_t rows = cases[i].rows, columns = cases[i].columns;
        tb_value past = case_integers(c, TB_I64, 0, 90, TB_DIMS(3, 1, 1));
        past = tb_clamp(g, past, tb_int(g, 0), tb_int(g, cases[i].most_past));
        tb_value places = tb_reshape(g, tb_arange(g, rows), TB_DIMS(1, rows, 1));
        places = tb_clamp(g, tb_binary(g, TB_ADD, past, places), tb_int(g, 0), tb_int(g, 49));
        places = tb_expand(g, places, TB_DIMS(3, rows, columns));
        tb_value x = case_input(c, cases[i].dtype, TB_DIMS(3, rows, columns));
        for (int j = 0; j < 2; j++) {
            tb_value cache = case_input(c, cases[i].dtype, TB_DIMS(3, 50, columns));
            tb_value fresh = j ? x : tb_unary(g, TB_NEG, x);
            case_update(c, cache, tb_scatter(g, cache, places, fresh, 1, TB_REDUCE_NONE), EXACT);
        }
        c->absent = rows + cases[i].most_past <= 50 ? ": scatter," : "copy into";
        case_run(c);
    }
}

static tb_value with_slice(tb_graph *g, tb_value x, int axis, int64_t start, tb_value part) {
    tb_value parts[] = {tb_slice(g, x, axis, 0, start, 1), part,
                        tb_slice(g, x, axis, start + tb_value_shape(g, part)[axis], INT64_MAX, 1)};
    return tb_concat(g, 3, parts, axis);
}

static void slice_updates_store_only_their_slices(void **state) {
    (void)state;
    test_case *c = case_begin("slices in place");
    tb_graph *g = c->graph;
    tb_value x = case_input(c, TB_F32, TB_DIMS(9, 12)), y = case_input(c, TB_F32, TB_DIMS(9, 12));
    tb_value next = with_slice(g, x, 0, 0, tb_slice(g, y, 0, 4, 6, 1));
    next = with_slice(g, next, 1, 3, tb_unary(g, TB_NEG, tb_slice(g, next, 1, 3, 5, 1)));
    case_update(c, x, next, EXACT);
    c->absent = "scratch@";
    c->most_kernels = 2;
    case_run(c);
}

static void readers_of_the_old_value_run_first(void **state) {
    (void)state;
    test_case *c = case_begin("old and new readers");
    tb_graph *g = c->graph;
    tb_value cache = case_input(c, TB_F32, TB_DIMS(2, 16, 8));
    tb_value next = rows_at(g, cache, case_integers(c, TB_I64, 0, 15, TB_DIMS(1)),
                            case_input(c, TB_F32, TB_DIMS(2, 1, 8)), TB_REDUCE_NONE);
    case_update(c, cache, next, EXACT);
    case_check(c, tb_reduce(g, TB_MAX, next, TB_DIMS(1), false), EXACT, "new");
    case_check(c, tb_reduce(g, TB_MAX, cache, TB_DIMS(1), false), EXACT, "old");
    c->absent = "copy into";
    case_run(c);
}

static void what_has_no_order_is_copied(void **state) {
    (void)state;
    test_case *c = case_begin("a swap and a shift");
    tb_graph *g = c->graph;
    tb_value a = case_input(c, TB_F32, TB_DIMS(3000)), b = case_input(c, TB_F32, TB_DIMS(3000));
    tb_value line = case_input(c, TB_I32, TB_DIMS(3000));
    case_update(c, a, b, EXACT);
    case_update(c, b, a, EXACT);
    tb_value parts[] = {case_input(c, TB_I32, TB_DIMS(1)), tb_slice(g, line, 0, 0, -1, 1)};
    case_update(c, line, tb_concat(g, 2, parts, 0), EXACT);
    case_run(c);
}

/* Each layer has a position of its own, and the last one's is bad. With `late`, that depends on
 * what the layers before it have written. */
static void a_refused_run_changes_no_input(void **state) {
    (void)state;
    for (int late = 0; late < 2; late++) {
        test_case *c = case_begin("a fault in the last layer, %s", late ? "late" : "early");
        tb_graph *g = c->graph;
        tb_value row = case_input(c, TB_F32, TB_DIMS(2, 1, 8));
        for (int layer = 0; layer < 3; layer++) {
            tb_value cache = case_input(c, TB_F32, TB_DIMS(2, 4, 8));
            tb_value place = VECTOR(c, TB_I64, 2.0 * layer);
            if (late)
                place = tb_binary(
                    g, TB_MAXIMUM, place,
                    tb_cast(g, tb_reduce(g, TB_MIN, row, TB_DIMS(0, 1, 2), false), TB_I64));
            tb_value next = rows_at(g, cache, place, row, TB_REDUCE_NONE);
            case_update(c, cache, next, EXACT);
            row = tb_reduce(g, TB_MAX, next, TB_DIMS(1), true);
        }
        c->fault = "index 4 is out of range for size 4";
        c->absent = late ? NULL : "copy into";
        case_run(c);
    }
}

/* States */

/* Keeps each `x` in a cache of four, at a position that starts at 1, and gives the cache's sum. */
static tb_status build_memory(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_value cache = tb_scatter(g, inputs[0], inputs[2], inputs[1], 0, TB_REDUCE_NONE);
    tb_output(g, "next cache", cache);
    tb_output(g, "sum", tb_reduce(g, TB_SUM, cache, TB_DIMS(0), true));
    tb_output(g, "next position", tb_binary(g, TB_ADD, inputs[2], tb_int(g, 1)));
    return TB_OK;
}

static tb_port vector(const char *name, tb_dtype dtype, const int64_t *size) {
    return (tb_port){sizeof(tb_port), name, dtype, 1, size, NULL};
}

static const int64_t one = 1, four = 4, any = -1;

static tb_status compile_memory(int tie_count, const tb_tie *ties, tb_model **model) {
    tb_port inputs[] = {vector("cache", TB_F32, &four), vector("x", TB_F32, &one),
                        vector("position", TB_I64, &one)};
    tb_port outputs[] = {vector("next cache", TB_F32, &four), vector("sum", TB_F32, &one),
                         vector("next position", TB_I64, &one)};
    tb_source source = {sizeof source, 3,    3,    inputs,    outputs,
                        build_memory,  NULL, NULL, tie_count, ties};
    tb_options options = current_options();
    return tb_compile_source(&source, &options, model);
}

static tb_model *memory_model(void) {
    tb_model *model;
    test_assert_ok(compile_memory(
        2, (tb_tie[]){{.output = 0, .input = 0}, {.output = 2, .input = 2, .initial = &one}},
        &model));
    return model;
}

/* Free of assertions, for any thread. */
static tb_status step(tb_state *state, float x, float *sum, tb_stream *stream) {
    tb_tensor *input = NULL, *output = NULL;
    tb_status status = tb_tensor_create(current_device, TB_F32, 1, &one, &x, &input);
    if (status == TB_OK)
        status = tb_state_run(state, 1, &input, 1, &output, stream);
    if (status == TB_OK)
        status = tb_tensor_read(output, sum, sizeof *sum, NULL);
    FREE_TENSORS(input, output);
    return status;
}

static void assert_step(tb_state *state, float x, int wanted, tb_stream *stream) {
    float sum = 0;
    test_assert_ok(step(state, x, &sum, stream));
    assert_int_equal((int)sum, wanted);
}

static void assert_held(const tb_state *state, const char *name, int count, const double *wanted) {
    tb_tensor *held;
    test_assert_ok(tb_state_get(state, name, &held));
    assert_elements(held, count, wanted);
    tb_tensor_free(held);
}

static void a_tied_output_is_its_input(void **state) {
    (void)state;
    tb_model *model = memory_model();
    assert_int_equal(tb_model_tied_input(model, 2), 2);
    assert_int_equal(tb_model_tied_input(model, 1), -1);
    for (int on_host = 0; on_host < 2; on_host++) {
        tb_device *device = on_host ? NULL : current_device;
        tb_tensor *in[] = {ramp(device, TB_F32, 1, 1, TB_DIMS(4)),
                           numbers(device, TB_F32, ELEMENTS(9)),
                           numbers(device, TB_I64, ELEMENTS(2))};
        /* An output with a tensor of its own leaves its input alone. */
        tb_tensor *out[] = {NULL, NULL, numbers(device, TB_I64, ELEMENTS(0))};
        test_assert_ok(tb_run(model, 3, in, 3, out, NULL));
        assert_ptr_equal(tb_tensor_data(out[0]), tb_tensor_data(in[0]));
        assert_elements(in[0], ELEMENTS(1, 2, 9, 4));
        assert_elements(out[1], ELEMENTS(16));
        assert_elements(in[2], ELEMENTS(2));
        assert_elements(out[2], ELEMENTS(3));
        FREE_TENSORS(in[0], in[1], in[2], out[0], out[1], out[2]);
    }
    tb_model_free(model);
}

static void a_state_is_copied_filled_and_reset(void **unused) {
    (void)unused;
    tb_model *model = memory_model();
    tb_state *state, *copy;
    tb_stream *stream;
    test_assert_ok(tb_stream_create(current_device, &stream));
    test_assert_ok(tb_state_create(model, NULL, &state));
    assert_step(state, 1, 1, stream);
    test_assert_ok(tb_state_copy(state, &copy));
    assert_step(state, 2, 3, NULL);
    assert_step(copy, 20, 21, stream);
    assert_step(state, 4, 7, stream);

    float sum;
    assert_refused(step(state, 8, &sum, stream), TB_ERROR_DATA, "the state has no room");
    assert_held(state, "cache", ELEMENTS(0, 1, 2, 4));
    assert_held(state, "position", ELEMENTS(4));
    tb_tensor *back = numbers(NULL, TB_I64, ELEMENTS(2));
    assert_refused(tb_state_set(state, "cache", back), TB_ERROR_ARGUMENT, "the model takes f32");
    assert_refused(tb_state_set(state, "x", back), TB_ERROR_ARGUMENT, "does not hold");
    test_assert_ok(tb_state_set(state, "position", back));
    assert_step(state, 8, 13, NULL);

    tb_state_reset(state);
    assert_held(state, "position", ELEMENTS(1));
    assert_step(state, 5, 5, NULL);
    assert_int_equal(stats_of(model).plans, 1);
    tb_tensor_free(back);
    tb_state_free(state);
    tb_state_free(copy);
    tb_stream_free(stream);
    tb_model_free(model);
}

static void ties_are_saved(void **unused) {
    (void)unused;
    char path[64];
    snprintf(path, sizeof path, P_tmpdir "/tombac-state-%ld.tombac", (long)getpid());
    tb_model *model = memory_model();
    test_assert_ok(tb_model_save(model, path));
    tb_model_free(model);
    tb_options options = current_options();
    test_assert_ok(tb_load(path, &options, &model));
    remove(path);
    tb_state *state;
    test_assert_ok(tb_state_create(model, NULL, &state));
    assert_step(state, 3, 3, NULL);
    assert_held(state, "cache", ELEMENTS(0, 3, 0, 0));
    tb_state_free(state);
    tb_model_free(model);
}

typedef struct conversation {
    tb_state *state;
    float x;
    int wrong;
} conversation;

static void *converse(void *user) {
    conversation *c = user;
    for (int i = 0; i < 60; i++) {
        float sum = 0;
        if (i % 3 == 0)
            tb_state_reset(c->state);
        c->wrong += step(c->state, c->x, &sum, NULL) != TB_OK || sum != c->x * (float)(i % 3 + 1);
    }
    return NULL;
}

static void threads_share_a_model(void **unused) {
    (void)unused;
    tb_model *model = memory_model();
    conversation all[3] = {{.x = 1}, {.x = 10}, {.x = 100}};
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        test_assert_ok(tb_state_create(model, NULL, &all[i].state));
        assert_int_equal(pthread_create(&threads[i], NULL, converse, &all[i]), 0);
    }
    for (int i = 0; i < 3; i++) {
        pthread_join(threads[i], NULL);
        assert_int_equal(all[i].wrong, 0);
        tb_state_free(all[i].state);
    }
    tb_model_free(model);
}

static tb_status build_growing(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_value all = tb_concat(g, 2, inputs, 0);
    tb_output(g, "sum", tb_reduce(g, TB_SUM, all, TB_DIMS(0), true));
    tb_output(g, "present.0", all);
    return TB_OK;
}

static void a_past_grows(void **unused) {
    (void)unused;
    tb_port inputs[] = {vector("past_key_values.0", TB_F32, &any), vector("x", TB_F32, &one)};
    tb_port outputs[] = {vector("sum", TB_F32, &one), vector("present.0", TB_F32, &any)};
    tb_source source = {sizeof source, 2, 2, inputs, outputs, build_growing, NULL, NULL, 0, NULL};
    tb_options options = current_options();
    tb_model *model;
    tb_state *state;
    test_assert_ok(tb_compile_source(&source, &options, &model));
    test_assert_ok(tb_state_create(model, NULL, &state));
    assert_int_equal(tb_state_fed_input(state, 1), 0);
    assert_step(state, 1, 1, NULL);
    assert_step(state, 2, 3, NULL);
    assert_held(state, "past_key_values.0", ELEMENTS(1, 2));
    tb_state_free(state);
    tb_model_free(model);
}

static void bad_ties_and_pairs_are_refused(void **unused) {
    (void)unused;
    tb_model *model;
    tb_state *state;
    assert_refused(compile_memory(1, &(tb_tie){.output = 3}, &model), TB_ERROR_ARGUMENT,
                   "no output 3");
    assert_refused(compile_memory(2, (tb_tie[]){{.output = 0}, {.output = 1}}, &model),
                   TB_ERROR_ARGUMENT, "two ties");
    test_assert_ok(compile_memory(0, NULL, &model));
    assert_refused(tb_state_create(model, NULL, &state), TB_ERROR_ARGUMENT, "which outputs feed");
    tb_state_desc desc = {sizeof desc, 1, (const char *[]){"sum"}, (const char *[]){"y"}, 0};
    assert_refused(tb_state_create(model, &desc, &state), TB_ERROR_ARGUMENT, "no input \"y\"");
    tb_model_free(model);
}

int main(void) {
    const struct CMUnitTest updates[] = {
        cmocka_unit_test(a_scatter_stores_only_its_updates),
        cmocka_unit_test(rows_after_a_length_are_stored_side_by_side),
        cmocka_unit_test(slice_updates_store_only_their_slices),
        cmocka_unit_test(readers_of_the_old_value_run_first),
        cmocka_unit_test(what_has_no_order_is_copied),
        cmocka_unit_test(a_refused_run_changes_no_input)};
    const struct CMUnitTest states[] = {cmocka_unit_test(a_tied_output_is_its_input),
                                        cmocka_unit_test(a_state_is_copied_filled_and_reset),
                                        cmocka_unit_test(ties_are_saved),
                                        cmocka_unit_test(threads_share_a_model),
                                        cmocka_unit_test(a_past_grows),
                                        cmocka_unit_test(bad_ties_and_pairs_are_refused)};
    return cmocka_run_group_tests(updates, NULL, NULL) +
           run_on_each_device(states, TBI_COUNT(states));
}
