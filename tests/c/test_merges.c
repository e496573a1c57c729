/* The merge pass: which kernels it joins, and how tuning can overrule it. Plans for Hopper need no
 * GPU, and their results are checked wherever one is under test. */
#include <stdlib.h>

#include "device/disk_cache.h"
#include "runtime/model/model.h"
#include "runtime/tune/tune.h"
#include "support/folder.h"
#include "support/tensors.h"

static const tolerance rounded = {4, 0, 1, TB_F16};

static tb_value layer(test_case *c, tb_value x, int64_t filters, int64_t size, int64_t groups) {
    tb_dtype dtype = tb_value_dtype(c->graph, x);
    int64_t channels = tb_value_shape(c->graph, x)[3] / groups;
    tb_conv_desc desc = {.size = sizeof desc,
                         .data_layout = TB_CHANNELS_LAST,
                         .groups = groups,
                         .pad_before = {size / 2, size / 2},
                         .pad_after = {size / 2, size / 2}};
    return tb_conv(c->graph, x,
                   case_constant(c, dtype, 0.1, TB_DIMS(filters, channels, size, size)),
                   case_constant(c, dtype, 1, TB_DIMS(filters)), &desc);
}

static tb_value pointwise(test_case *c, tb_value x, int64_t filters) {
    return layer(c, x, filters, 1, 1);
}

static tbi_plan *plan_on(const char *device, const test_case *c) {
    tb_options options = c->options;
    test_assert_ok(tb_device_open(device, &options.device));
    tbi_engine engine;
    tbi_engine_init(&engine, &options);
    tb_value outputs[2];
    for (int i = 0; i < c->graph->outputs.count; i++)
        outputs[i] = c->graph->outputs.items[i].value;
    tbi_request request = {c->graph, c->graph->outputs.count, .outputs = outputs};
    tbi_plan *plan;
    test_assert_ok(tbi_make_plan(&request, &engine.target, &plan));
    tbi_engine_free(&engine);
    return plan;
}

/* `wanted` has a digit for each step: how many kernels it carries out, or 0 if it is a second step
 * of the same. */
static void assert_steps(int count, const tbi_step *steps, const char *wanted) {
    char got[32] = "";
    for (int i = 0; i < count && i < 31; i++)
        got[i] = (char)('0' + steps[i].kernel_count);
    assert_string_equal(got, wanted);
}

static void run_with_plan(test_case *c, const char *device, const char *wanted) {
    tbi_plan *plan = plan_on(device, c);
    assert_steps(plan->steps.count, plan->steps.items, wanted);
    tbi_plan_free(plan);
    c->extended = true;
    case_run(c);
}

/* The shortcut comes first, and two other convolutions before the one that it is added to. */
static void a_sum_reaches_past_other_kernels(void **state) {
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        test_case *c = case_begin("an early shortcut, shared %d", shared);
        tb_value x = case_input(c, TB_F16, TB_DIMS(2, 9, 9, 64)), shortcut = pointwise(c, x, 72);
        tb_value y = layer(c, layer(c, shared ? shortcut : x, 64, 3, 1), 64, 3, 1);
        case_check(c, tb_binary(c->graph, TB_ADD, pointwise(c, y, 72), shortcut), rounded, "y");
        run_with_plan(c, "cuda:sm_90a", shared ? "1111" : "112");
    }
}

/* Two chains whose links alternate, unless a kernel between the links reads the first one. */
static void a_chain_reaches_past_other_kernels(void **state) {
    (void)state;
    for (int shared = 0; shared < 2; shared++) {
        test_case *c = case_begin("alternating chains, shared %d", shared);
        tb_value x = case_input(c, TB_F32, TB_DIMS(1, 200, 100, 4));
        tb_value a = pointwise(c, x, 99), b = pointwise(c, shared ? a : x, 98);
        case_check(c, pointwise(c, a, 3), SUMS, "a");
        case_check(c, pointwise(c, b, 5), SUMS, "b");
        c->options.threads = 2;
        run_with_plan(c, "cpu", shared ? "112" : "22");
    }
}

static tb_value in_8_bits(test_case *c, tb_value x, tb_dtype dtype) {
    const tb_quant_desc desc = {.size = sizeof desc};
    const tb_value scale = tb_float(c->graph, 0.02);
    x = tb_quantize(c->graph, x, scale, TB_NO_VALUE, dtype, &desc);
    return tb_dequantize(c->graph, x, scale, TB_NO_VALUE, TB_F32, &desc);
}

static tb_value int8_layer(test_case *c, tb_value x, int64_t filters, int64_t size) {
    const tb_conv_desc desc = {.size = sizeof desc, .data_layout = TB_CHANNELS_LAST};
    const int64_t channels = tb_value_shape(c->graph, x)[3];
    const tb_value weights = case_constant(c, TB_F32, 1, TB_DIMS(filters, channels, size, size));
    return in_8_bits(c, tb_conv(c->graph, x, in_8_bits(c, weights, TB_I8), TB_NO_VALUE, &desc),
                     TB_U8);
}

/* A picture's quantizing joins its stem, and a shortcut joins a chain. test_tensor_bytes checks
 * what these compute. */
static void products_of_bytes_merge(void **state) {
    (void)state;
    test_case *c = case_begin("a residual block in int8");
    tb_value x = in_8_bits(c, case_input(c, TB_F32, TB_DIMS(64, 58, 58, 3)), TB_U8);
    x = int8_layer(c, x, 64, 3);
    const tb_value shortcut = int8_layer(c, x, 256, 1);
    x = in_8_bits(c, tb_binary(c->graph, TB_ADD, int8_layer(c, x, 256, 1), shortcut), TB_U8);
    case_check(c, int8_layer(c, x, 64, 1), EXACT, "y");
    tbi_plan *plan = plan_on("cuda:sm_90a", c);
    assert_steps(plan->steps.count, plan->steps.items, "23");
    tbi_plan_free(plan);
    case_free(c);
}

/* An inverted residual block with squeeze-and-excite. */
static test_case *gated_block(const char *name, tb_dtype dtype, int64_t batch, int64_t side) {
    test_case *c = case_begin("%s", name);
    tb_graph *g = c->graph;
    tb_value x = pointwise(c, case_input(c, dtype, TB_DIMS(batch, side, side, 16)), 96);
    x = tb_unary(g, TB_SILU, layer(c, tb_unary(g, TB_SILU, x), 96, 3, 96));
    tb_value gate = pointwise(c, tb_reduce(g, TB_MEAN, x, TB_DIMS(1, 2), true), 8);
    gate = tb_unary(g, TB_SIGMOID, pointwise(c, tb_unary(g, TB_SILU, gate), 96));
    case_check(c, tb_binary(g, TB_MUL, x, gate), rounded, "y");
    return c;
}

static void tuning_gets_each_merge_undone_in_turn(void **state) {
    (void)state;
    test_case *c = gated_block("a gated block", TB_F16, 8, 56);
    c->options.tune = true;
    tbi_plan *plan = plan_on("cuda:sm_90a", c);
    assert_steps(plan->steps.count, plan->steps.items, "231");
    assert_int_equal(plan->alternatives.count, 2);
    for (int i = 0; i < 2; i++) {
        const tbi_alternative *other = &plan->alternatives.items[i];
        assert_true(other->first == 0 && other->count == 2);
        assert_steps(other->step_count, other->steps, i ? "111011" : "2111");
    }
    tbi_plan_free(plan);
    c->options = (tb_options){.size = sizeof c->options, .no_fusion = true};
    plan = plan_on("cuda:sm_90a", c);
    for (int i = 0; i < plan->steps.count; i++)
        assert_in_range(plan->steps.items[i].kernel_count, 0, 1);
    tbi_plan_free(plan);
    case_free(c);
}

/* Tunes the case for the current device, and returns how many launches its merges save. It then
 * rewrites the cached times of the steps that won, to favour those that are `merged` or are not. */
static int tune_towards(const test_case *c, bool merged) {
    tb_options options = c->options;
    options.device = current_device;
    tb_model *model;
    tbi_program *program;
    test_assert_ok(tb_compile(c->graph, &options, &model));
    assert_int_equal(tbi_plan_cache_list(&model->cache, false, 1, &program), 1);
    for (int i = 0; i < program->plan->steps.count; i++) {
        const tbi_step *step = &program->plan->steps.items[i];
        double times[16];
        for (int j = 0; j <= step->rival_count; j++)
            times[j] = (step->kernel_count > 1) == merged ? 1e-12 : 1;
        tbi_disk_cache_write(tbi_tuning_key(program, step), times, tbi_times_bytes(step));
    }
    int saved = program->plan->kernels.count - program->plan->steps.count;
    tbi_program_release(program);
    tb_model_free(model);
    return saved;
}

static void tuning_keeps_the_faster_of_merged_and_apart(void **state) {
    (void)state;
    tb_device_info info = {.size = sizeof info};
    test_assert_ok(tb_device_get_info(current_device, &info));
    if (info.kind == TB_DEVICE_OPENCL || info.kind == TB_DEVICE_METAL)
        skip(); /* they have no merges */
    for (int merged = 0; merged < 2; merged++) {
        test_case *c = current_device_is_cpu() ? gated_block("a tuned chain", TB_F32, 1, 120)
                                               : gated_block("a tuned block", TB_F16, 8, 56);
        c->options.tune = true;
        c->options.threads = 2;
        for (int ways = 0; ways < 3; ways++)
            tune_towards(c, merged);
        assert_int_equal(tune_towards(c, merged) > 0, merged);
        c->extended = true;
        case_run(c);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_sum_reaches_past_other_kernels),
                                       cmocka_unit_test(a_chain_reaches_past_other_kernels),
                                       cmocka_unit_test(products_of_bytes_merge),
                                       cmocka_unit_test(tuning_gets_each_merge_undone_in_turn)};
    const struct CMUnitTest tuned[] = {
        cmocka_unit_test(tuning_keeps_the_faster_of_merged_and_apart)};
    setenv("TOMBAC_CACHE_DIR", enter_scratch_folder(), 1);
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    failed += run_on_each_device(tuned, TBI_COUNT(tuned));
    leave_scratch_folder();
    return failed;
}
