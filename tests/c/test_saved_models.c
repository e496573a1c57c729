/* .tombac files: what is saved comes back, in this release and in every later one. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "runtime/model/model.h"
#include "support/folder.h"
#include "support/tensors.h"
#include "support/version_1.h"

static tb_model *load(const char *path, tb_options options) {
    tb_model *model;
    test_assert_ok(tb_load(path, &options, &model));
    return model;
}

static void assert_same_models(tb_model *a, tb_model *b) {
    tb_port ports[2] = {{.size = sizeof(tb_port)}, {.size = sizeof(tb_port)}};
    test_assert_ok(tb_model_input(a, 0, &ports[0]));
    test_assert_ok(tb_model_input(b, 0, &ports[1]));
    assert_string_equal(ports[0].name, ports[1].name);
    tb_tensor *x = ramp(NULL, TB_F32, 0.03, 0.04, ports[0].rank, ports[0].shape);
    tb_tensor *outputs[2][MOST_OUTPUTS] = {{NULL}};
    int count = tb_model_output_count(a);
    test_assert_ok(tb_run(a, 1, &x, count, outputs[0], NULL));
    test_assert_ok(tb_run(b, 1, &x, count, outputs[1], NULL));
    for (int i = 0; i < count; i++) {
        test_assert_ok(tb_model_output(a, i, &ports[0]));
        test_assert_ok(tb_model_output(b, i, &ports[1]));
        assert_string_equal(ports[0].name, ports[1].name);
        assert_same_tensors(outputs[0][i], outputs[1][i]);
        FREE_TENSORS(outputs[0][i], outputs[1][i]);
    }
    tb_tensor_free(x);
}

static void every_op_comes_back(void **state) {
    (void)state;
    tb_graph *g = version_1_graph();
    /* These two came later, and test_onnx_random.py saves them. */
    bool seen[OP_COUNT] = {[OP_PARAM] = true, [OP_PHILOX] = true};
    /* So did these, which test_quantized_saved saves. Only the passes make the last two. */
    seen[OP_QUANTIZE] = seen[OP_DEQUANTIZE] = seen[OP_DEQUANTIZE_BLOCKS] = seen[OP_BITCAST] = true;
    seen[OP_SATURATE] = seen[OP_BLOCK_MATMUL] = true;
    seen[OP_RECURRENT] = true; /* and test_recurrent_saved this one */
    /* So did these, and test_algorithms_saved saves them. */
    seen[OP_NMS] = seen[OP_ROI] = seen[OP_FFT] = seen[OP_SOLVE] = seen[OP_GROUPED_MATMUL] = true;
    /* test_control.c saves these, and a variable is gone once its loop has been built. */
    seen[OP_LOOP] = seen[OP_IF] = seen[OP_PROJECTION] = seen[OP_VARIABLE] = true;
    seen[OP_CUT] = true; /* test_counts.py saves it */
    for (tb_value v = 0; v < g->nodes.count; v++)
        seen[tbi_node_of(g, v)->op] = true;
    for (int op = 0; op < OP_LOAD; op++)
        if (!seen[op])
            fail_msg("no saved file tests the op %s", tbi_ops[op].name);
    tb_model *model = compile_graph(g, on_cpu(0));
    const char *path = getenv("TOMBAC_TEST_WRITE") ? getenv("TOMBAC_TEST_WRITE") : "all.tombac";
    test_assert_ok(tb_model_save(model, path));
    tb_model *loaded = load(path, on_cpu(0)), *old = load(VERSION_1, on_cpu(0));
    assert_same_models(model, loaded);
    assert_same_models(model, old);
    char *text;
    test_assert_ok(tb_model_describe(old, TB_DESCRIBE_PLAN, &text));
    assert_contains(text, "the \"convolution\"");
    tb_text_free(text);
    tb_model_free(model);
    tb_model_free(loaded);
    tb_model_free(old);
}

static tb_model *small_network(tb_options options) {
    static float weights[64 * 64], halves[2] = {0.5f, 0.5f};
    for (int i = 0; i < 64 * 64; i++)
        weights[i] = (float)(i % 13 - 6) / 64;
    tb_graph *g = tb_graph_create();
    tb_value w = tb_constant(g, TB_F32, TB_DIMS(64, 64), weights);
    tb_value y = tb_matmul(g, tb_input(g, "x", TB_F32, TB_DIMS(8, 64)), w);
    y = tb_binary(g, TB_MUL, y, tb_constant_borrow(g, TB_F32, 0, NULL, &halves[0]));
    y = tb_binary(g, TB_ADD, y, tb_constant_borrow(g, TB_F32, 0, NULL, &halves[1]));
    tb_output(g, "y", tb_softmax(g, tb_matmul(g, tb_unary(g, TB_RELU, y), w), 1));
    return compile_graph(g, options);
}

static int kernels_from_the_file(tb_model *model) {
    tbi_program *program;
    assert_int_equal(tbi_plan_cache_list(&model->cache, false, 1, &program), 1);
    int found = 0;
    for (int i = 0; i < program->plan->steps.count; i++) {
        const tbi_function *function = program->choices[i].function;
        found += function && tbi_saved_table_find(&model->engine.saved->code,
                                                  tbi_function_source_key(function));
    }
    tbi_program_release(program);
    return found;
}

static void kernels_and_precision_come_back(void **state) {
    (void)state;
    tb_options options = current_options();
    options.precision = TB_PRECISION_FP16;
    options.tune = true;
    tb_model *model = small_network(options);
    test_assert_ok(tb_model_save(model, "net \xc3\xa9.TOMBAC"));
    options = current_options();
    options.trust_saved_code = true;
    for (int generation = 0; generation < 2; generation++) {
        tb_model *loaded = load("net \xc3\xa9.TOMBAC", options);
        assert_int_equal(loaded->engine.target.precision, TB_PRECISION_FP16);
        assert_int_equal(kernels_from_the_file(loaded),
                         current_device_is_cpu() ? 0 : stats_of(model).kernels);
        test_assert_ok(tb_model_save(loaded, "net \xc3\xa9.TOMBAC"));
        assert_same_models(model, loaded);
        tb_model_free(loaded);
    }

    /* A program for release 0.4.0 has shorter options, and may have set the byte after no_fusion.
     */
    options.size = offsetof(tb_options, timeout) + sizeof options.timeout;
    ((char *)&options)[offsetof(tb_options, no_fusion) + 1] = 1;
    tb_model *afresh = load("net \xc3\xa9.TOMBAC", options);
    assert_int_equal(kernels_from_the_file(afresh), 0);
    assert_same_models(model, afresh); /* the tuning results need no trust */
    options = on_cpu(0);
    options.precision = TB_PRECISION_FP32;
    tb_model *elsewhere = load("net \xc3\xa9.TOMBAC", options), *plain = small_network(options);
    assert_same_models(elsewhere, plain);
    tb_model_free(model);
    tb_model_free(afresh);
    tb_model_free(elsewhere);
    tb_model_free(plain);
}

static float row_weights[16 * 16];

static tb_status build_rows(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_value y =
        tb_matmul(g, inputs[0], tb_constant_borrow(g, TB_F32, TB_DIMS(16, 16), row_weights));
    tb_output(g, "y", tb_binary(g, TB_MUL, y, tb_int(g, tb_value_shape(g, y)[0])));
    return TB_OK;
}

static tb_status run_rows(tb_model *model, int64_t rows, tb_tensor **y) {
    tb_tensor *x = ramp(NULL, TB_F32, 1, 1, TB_DIMS(rows, 16));
    *y = NULL;
    tb_status status = tb_run(model, 1, &x, 1, y, NULL);
    tb_tensor_free(x);
    return status;
}

static void assert_takes_one_and_three_rows(const char *path, tb_model *original) {
    tb_model *loaded = load(path, current_options());
    tb_port port = {.size = sizeof port};
    test_assert_ok(tb_model_input(loaded, 0, &port));
    assert_true(port.rank == 2 && port.shape[0] == -1 && port.shape[1] == 16);
    tb_tensor *y[2];
    for (int64_t rows = 1; rows <= 3; rows += 2) {
        test_assert_ok(run_rows(original, rows, &y[0]));
        test_assert_ok(run_rows(loaded, rows, &y[1]));
        assert_same_tensors(y[0], y[1]);
        FREE_TENSORS(y[0], y[1]);
    }
    assert_int_equal(stats_of(loaded).weight_bytes, stats_of(original).weight_bytes);
    assert_refused(run_rows(loaded, 2, y), TB_ERROR_ARGUMENT, "takes [3, 16], or [1, 16]");
    tb_model_free(loaded);
}

static void open_dimensions_are_saved_for_the_shapes_that_were_met(void **state) {
    (void)state;
    tb_model *model = compile_open(build_rows, NULL, current_options(), TB_DIMS(-1, 16));
    for (int64_t rows = 1; rows <= 3; rows += 2) {
        tb_port port = {.size = sizeof port, .rank = 2, .shape = (int64_t[]){rows, 16}};
        test_assert_ok(tb_model_prepare(model, 1, &port));
    }
    const char *path = "rows.tombac";
    test_assert_ok(tb_model_save(model, path));
    assert_takes_one_and_three_rows(path, model);

    /* Saved again, it keeps the shapes that it has not met since. */
    tb_model *loaded = load(path, current_options());
    test_assert_ok(tb_model_save(loaded, "again.tombac"));
    assert_takes_one_and_three_rows("again.tombac", model);
    tb_model_free(loaded);
    tb_model_free(model);

    size_t size, copies = 0;
    char *bytes = bytes_of_file("again.tombac", &size);
    for (size_t at = 0; at + sizeof row_weights <= size; at += 64)
        copies += !memcmp(bytes + at, (const char *)row_weights, sizeof row_weights);
    assert_int_equal(copies, 1);
    free(bytes);
}

static void shapes_are_saved_that_the_plan_cache_has_dropped(void **state) {
    (void)state;
    enum { PREPARED = TBI_MAX_PINNED + 6, RUN = 5 };
    tb_model *model = compile_open(build_rows, NULL, on_cpu(0), TB_DIMS(-1, 16));
    for (int64_t rows = 1; rows <= PREPARED; rows++) {
        tb_port port = {.size = sizeof port, .rank = 2, .shape = (int64_t[]){rows, 16}};
        test_assert_ok(tb_model_prepare(model, 1, &port));
    }
    for (int64_t rows = PREPARED + 1; rows <= PREPARED + RUN; rows++) {
        tb_tensor *y;
        test_assert_ok(run_rows(model, rows, &y));
        tb_tensor_free(y);
    }
    test_assert_ok(tb_model_trim(model));
    assert_int_equal(stats_of(model).plans, TBI_MAX_PINNED + 1);
    test_assert_ok(tb_model_save(model, "many.tombac"));
    tb_model *loaded = load("many.tombac", on_cpu(0));
    for (int64_t rows = 1; rows <= PREPARED + RUN; rows++) {
        tb_tensor *y[2];
        test_assert_ok(run_rows(model, rows, &y[0]));
        test_assert_ok(run_rows(loaded, rows, &y[1]));
        assert_same_tensors(y[0], y[1]);
        FREE_TENSORS(y[0], y[1]);
    }
    tb_model_free(loaded);
    tb_model_free(model);
}

/* It refuses 7 rows, has other nodes from 100 on, and copies its weights. */
static tb_status build_by_rows(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    const int64_t rows = tb_value_shape(g, inputs[0])[0];
    static float table[32 * 16] = {1, 2, 3};
    tb_value y = tb_matmul(g, tb_constant(g, TB_F32, TB_DIMS(32, 16), table),
                           tb_permute(g, inputs[0], TB_DIMS(1, 0)));
    y = tb_reduce(g, TB_MEAN, rows < 100 ? y : tb_unary(g, TB_SQRT, y), TB_DIMS(1), false);
    tb_output(g, "y", tb_binary(g, TB_ADD, y, tb_int(g, rows * rows)));
    return rows == 7 ? TB_ERROR_ARGUMENT : TB_OK;
}

static void a_range_is_saved_in_little_room(void **state) {
    (void)state;
    enum { LAST = 1000 };
    tb_model *model = compile_open(build_by_rows, NULL, on_cpu(0), TB_DIMS(-1, 16));
    test_assert_ok(tb_model_prepare_ranges(model, 1, &(tb_range){"x.0", .first = 1, .last = LAST}));
    test_assert_ok(tb_model_save(model, "range.tombac"));
    tb_model *first = load("range.tombac", on_cpu(0));
    test_assert_ok(tb_model_save(first, "range.tombac"));
    tb_model *loaded = load("range.tombac", on_cpu(0));
    tb_tensor *y[2];
    for (int64_t rows = 1; rows <= LAST; rows += rows < 130 ? 1 : 87) {
        if (rows == 7)
            continue;
        test_assert_ok(run_rows(model, rows, &y[0]));
        test_assert_ok(run_rows(loaded, rows, &y[1]));
        assert_same_tensors(y[0], y[1]);
        FREE_TENSORS(y[0], y[1]);
    }
    assert_refused(run_rows(loaded, 7, y), TB_ERROR_ARGUMENT, "not saved for inputs of these");
    assert_refused(run_rows(loaded, LAST + 1, y), TB_ERROR_ARGUMENT, "[2, 16], or [3, 16]");
    size_t size;
    free(bytes_of_file("range.tombac", &size));
    assert_in_range(size, 1, 40 * LAST);
    tb_model_free(first);
    tb_model_free(loaded);
    tb_model_free(model);
}

static tb_status build_identity(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_output(g, "y", inputs[0]);
    return TB_OK;
}

static tb_status build_by_elements(void *user, tb_graph *g, const tb_value *inputs) {
    tb_value_fetch(g, inputs[0]);
    return build_identity(user, g, inputs);
}

static void a_graph_that_depends_on_elements_is_not_saved(void **state) {
    (void)state;
    tb_model *model = compile_open(build_by_elements, NULL, on_cpu(0), TB_DIMS(-1, 16));
    tb_tensor *y;
    test_assert_ok(run_rows(model, 1, &y));
    assert_refused(tb_model_save(model, "m.tombac"), TB_ERROR_UNSUPPORTED, "elements of an input");
    tb_tensor_free(y);
    tb_model_free(model);
}

static int count_files(void) {
    DIR *folder = opendir(".");
    int count = 0;
    while (folder && readdir(folder))
        count++;
    assert_true(folder && closedir(folder) == 0);
    return count;
}

static void a_failed_save_loses_nothing(void **state) {
    (void)state;
    tb_model *model = small_network(on_cpu(0));
    tb_model *open = compile_open(build_identity, NULL, on_cpu(0), TB_DIMS(-1));
    test_assert_ok(tb_model_save(model, "kept.tombac"));
    int files = count_files();
    assert_refused(tb_model_save(open, "kept.tombac"), TB_ERROR_UNSUPPORTED, "run it first");
    assert_refused(tb_model_save(model, "missing/m.tombac"), TB_ERROR_FILE, "missing/m.tombac");

    set_disk_full(true);
    tb_status status = tb_model_save(model, "kept.tombac");
    set_disk_full(false);
    assert_refused(status, TB_ERROR_FILE, "kept.tombac");
    assert_int_equal(count_files(), files);
    tb_model *loaded = load("kept.tombac", on_cpu(0));
    assert_same_models(model, loaded);
    tb_model_free(loaded);
    tb_model_free(model);
    tb_model_free(open);
}

int main(void) {
    const struct CMUnitTest on_the_host[] = {
        cmocka_unit_test(every_op_comes_back),
        cmocka_unit_test(shapes_are_saved_that_the_plan_cache_has_dropped),
        cmocka_unit_test(a_range_is_saved_in_little_room),
        cmocka_unit_test(a_graph_that_depends_on_elements_is_not_saved),
        cmocka_unit_test(a_failed_save_loses_nothing),
    };
    const struct CMUnitTest on_devices[] = {
        cmocka_unit_test(kernels_and_precision_come_back),
        cmocka_unit_test(open_dimensions_are_saved_for_the_shapes_that_were_met),
    };
    for (int i = 0; i < 16 * 16; i++)
        row_weights[i] = (float)(i % 5 - 2);
    enter_scratch_folder();
    int failed = run_on_each_device(on_devices, TBI_COUNT(on_devices));
    failed += cmocka_run_group_tests(on_the_host, NULL, NULL);
    leave_scratch_folder();
    return failed;
}
