/* When a run on a GPU's stream waits for the device. The driver's calls that wait are counted. */
#include "device/driver.h"
#include "support/tensors.h"

static const tbi_driver *real;
static tbi_driver watched;
static int waits;

static tb_status upload(tb_stream *stream, tbi_address to, const void *from, size_t bytes) {
    waits++;
    return real->upload(stream, to, from, bytes);
}

static tb_status download(tb_stream *stream, void *to, tbi_address from, size_t bytes) {
    waits++;
    return real->download(stream, to, from, bytes);
}

static tb_status synchronize(tb_stream *stream) {
    waits++;
    return real->synchronize(stream);
}

static tb_status poll_event(tb_event *event, bool wait, bool *done) {
    waits += wait;
    return real->poll_event(event, wait, done);
}

/* Writes row `token` of a table into the cache, at the place after the ones in `mask`. What it is
 * multiplied by is fetched. */
static tb_status build_decoder(void *user, tb_graph *g, const tb_value *in) {
    (void)user;
    const tb_value cache = in[0], token = in[1], mask = in[2];
    const tb_value place = tb_reduce(g, TB_SUM, mask, 0, NULL, true);
    const bool *late = tb_value_fetch(g, tb_binary(g, TB_GT, place, tb_int(g, 100)));
    const tb_value table = tb_constant(g, TB_F32, 1, &(int64_t){3}, (float[]){10, 20, 30});
    const tb_value row =
        tb_binary(g, TB_MUL, tb_take(g, table, token, 0), tb_float(g, late && *late ? 2 : 1));
    const tb_value next = tb_scatter(g, cache, place, row, 0, TB_REDUCE_NONE);
    tb_output(g, "present", next);
    tb_output(g, "sum", tb_reduce(g, TB_SUM, next, 0, NULL, true));
    return TB_OK;
}

typedef struct decoder {
    tb_model *model;
    tb_state *state;
    tb_stream *stream;
    tb_tensor *sum;
} decoder;

static decoder start_decoder(void) {
    static const int64_t one = 1, three = 3, four = 4;
    const tb_port inputs[] = {{sizeof(tb_port), "past", TB_F32, 1, &three, NULL},
                              {sizeof(tb_port), "token", TB_I32, 1, &one, NULL},
                              {sizeof(tb_port), "mask", TB_I64, 1, &four, NULL}};
    const tb_port outputs[] = {{sizeof(tb_port), "present", TB_F32, 1, &three, NULL},
                               {sizeof(tb_port), "sum", TB_F32, 1, &one, NULL}};
    const tb_source source = {.size = sizeof source,
                              .input_count = 3,
                              .output_count = 2,
                              .inputs = inputs,
                              .outputs = outputs,
                              .build = build_decoder};
    const tb_options options = current_options();
    decoder d = {0};
    test_assert_ok(tb_compile_source(&source, &options, &d.model));
    test_assert_ok(tb_state_create(d.model, NULL, &d.state));
    test_assert_ok(tb_stream_create(current_device, &d.stream));
    return d;
}

static void end_decoder(decoder d) {
    tb_tensor_free(d.sum);
    tb_state_free(d.state);
    tb_stream_free(d.stream);
    tb_model_free(d.model);
}

static void watch(void) {
    real = current_device->driver;
    watched = *real;
    watched.upload = upload;
    watched.download = download;
    watched.synchronize = real->synchronize ? synchronize : NULL;
    watched.poll_event = real->poll_event ? poll_event : NULL;
    current_device->driver = &watched;
    waits = 0;
}

/* Sets `waits`. The mask is a view with gaps, and the inputs are freed while the run is queued. */
static tb_status step(decoder *d, tb_device *tokens_on, int token, int place) {
    tb_tensor *wide =
        numbers(NULL, TB_I64, 8, (double[]){place > 0, 9, place > 1, 9, place > 2, 9, 0, 9});
    tb_tensor *inputs[] = {numbers(tokens_on, TB_I32, 1, (double[]){token}),
                           view_of(wide, 1, &(int64_t){4}, STRIDES(2), 0)};
    watch();
    const tb_status status = tb_state_run(d->state, 2, inputs, 1, &d->sum, d->stream);
    current_device->driver = real;
    FREE_TENSORS(wide, inputs[0], inputs[1]);
    return status;
}

static void assert_sum(const decoder *d, double wanted) {
    test_assert_ok(tb_stream_synchronize(d->stream));
    assert_elements(d->sum, 1, &wanted);
}

static void the_host_checks_and_fetches_from_its_own_inputs(void **unused) {
    (void)unused;
    decoder d = start_decoder();
    test_assert_ok(step(&d, NULL, 0, 0));
    for (int place = 1; place < 3; place++) {
        test_assert_ok(step(&d, NULL, place == 1 ? 2 : -3, place));
        assert_int_equal(waits, 0);
    }
    assert_sum(&d, 50);

    assert_refused(step(&d, NULL, 1, 3), TB_ERROR_DATA, "the state has no room");
    assert_refused(step(&d, NULL, 3, 0), TB_ERROR_DATA, "index 3 is out of range");
    assert_refused(step(&d, NULL, -4, 0), TB_ERROR_DATA, "index -4 is out of range");
    test_assert_ok(step(&d, NULL, 1, 2));
    assert_sum(&d, 60);
    end_decoder(d);
}

static void the_device_checks_its_own_inputs(void **unused) {
    (void)unused;
    decoder d = start_decoder();
    test_assert_ok(step(&d, current_device, 0, 0));
    test_assert_ok(step(&d, current_device, 1, 1));
    assert_true(waits || current_device_is_cpu());
    assert_refused(step(&d, current_device, 3, 0), TB_ERROR_DATA, "index 3 is out of range");
    test_assert_ok(step(&d, current_device, 2, 2));
    assert_sum(&d, 60);
    end_decoder(d);
}

/* It adds 1 forty times, which either a count or the sum itself decides. */
static void a_loop_waits_only_for_its_condition(void **unused) {
    (void)unused;
    for (int by_data = 0; by_data < 2; by_data++) {
        tb_graph *g = tb_graph_create();
        tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(1));
        tb_loop_begin(g, by_data ? TB_NO_VALUE : tb_int(g, 40), TB_NO_VALUE);
        x = tb_add(g, tb_loop_carry(g, x), tb_int(g, 1), TB_NO_VALUE);
        tb_loop_end(g, by_data ? tb_binary(g, TB_LT, x, tb_int(g, 40)) : TB_NO_VALUE, 1, &x);
        tb_output(g, "sum", tb_result(g, 0));
        decoder d = {.model = compile_graph(g, current_options())};
        test_assert_ok(tb_stream_create(current_device, &d.stream));
        tb_tensor *zero = numbers(current_device, TB_F32, 1, (double[]){0});
        watch();
        const tb_status status = tb_run(d.model, 1, &zero, 1, &d.sum, d.stream);
        current_device->driver = real;
        test_assert_ok(status);
        assert_int_equal(waits, by_data && !current_device_is_cpu() ? 41 : 0);
        assert_sum(&d, 40);
        tb_tensor_free(zero);
        end_decoder(d);
    }
}

static void a_branch_on_a_setting_from_the_host_does_not_wait(void **unused) {
    (void)unused;
    tb_graph *g = tb_graph_create();
    const tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(1));
    tb_if_begin(g, tb_binary(g, TB_LT, tb_input(g, "setting", TB_I32, TB_DIMS(1)), tb_int(g, -2)));
    tb_if_else(g, 1, (tb_value[]){tb_unary(g, TB_NEG, x)});
    tb_if_end(g, 1, (tb_value[]){tb_add(g, x, x, TB_NO_VALUE)});
    tb_output(g, "y", tb_result(g, 0));
    decoder d = {.model = compile_graph(g, current_options())};
    test_assert_ok(tb_stream_create(current_device, &d.stream));
    for (int setting = -3; setting < 1; setting++) {
        tb_device *place = setting < -1 ? NULL : current_device;
        tb_tensor *inputs[] = {numbers(current_device, TB_F32, 1, (double[]){5}),
                               numbers(place, TB_I32, 1, (double[]){setting})};
        watch();
        const tb_status status = tb_run(d.model, 2, inputs, 1, &d.sum, d.stream);
        current_device->driver = real;
        test_assert_ok(status);
        assert_int_equal(waits, place && !current_device_is_cpu());
        assert_sum(&d, setting < -2 ? -5 : 10);
        free_tensors(2, inputs);
    }
    end_decoder(d);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_host_checks_and_fetches_from_its_own_inputs),
        cmocka_unit_test(the_device_checks_its_own_inputs),
        cmocka_unit_test(a_loop_waits_only_for_its_condition),
        cmocka_unit_test(a_branch_on_a_setting_from_the_host_does_not_wait)};
    return run_on_each_device(tests, TBI_COUNT(tests));
}
