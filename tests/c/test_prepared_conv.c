/* tb_compile_conv. */
#include <math.h>

#include "support/tensors.h"

static tb_model *prepare(tb_tensor *weights, tb_tensor *bias, tb_layout layout,
                         tb_activation activation) {
    tb_options options = current_options();
    tb_conv_desc desc = {.size = sizeof desc, .data_layout = layout};
    activation.size = sizeof activation;
    tb_model *model = NULL;
    test_assert_ok(tb_compile_conv(weights, bias, &desc, &activation, &options, &model));
    return model;
}

static void owns_its_weights_and_takes_any_size(void **state) {
    (void)state;
    tb_tensor *weights = ramp(current_device, TB_F32, 1, 9, TB_DIMS(1, 1, 2));
    tb_tensor *bias = numbers(NULL, TB_F32, ELEMENTS(-30));
    tb_model *model = prepare(weights, bias, TB_CHANNELS_FIRST,
                              (tb_activation){.op = TB_RELU, .clamp = true, .high = 30});
    test_assert_ok(tb_tensor_write(weights, (float[]){0, 0}, 2 * sizeof(float), NULL));
    FREE_TENSORS(weights, bias);

    tb_tensor *x = ramp(current_device, TB_F32, 1, 1, TB_DIMS(1, 1, 4)), *y = run_one(model, x);
    assert_elements(y, ELEMENTS(0, 2, 13));
    tb_model_stats first = stats_of(model);
    assert_int_equal(first.kernels, 1);
    FREE_TENSORS(x, y);
    x = ramp(current_device, TB_F32, 1, 1, TB_DIMS(2, 1, 4));
    y = run_one(model, x);
    assert_elements(y, ELEMENTS(0, 2, 13, 30, 30, 30));
    assert_int_equal(stats_of(model).weight_bytes, first.weight_bytes);
    FREE_TENSORS(x, y);

    x = ramp(current_device, TB_F32, 1, 1, TB_DIMS(1, 2, 4));
    y = NULL;
    assert_refused(tb_run(model, 1, &x, 1, &y, NULL), TB_ERROR_ARGUMENT, "[1, 2, 4]");
    tb_tensor_free(x);
    tb_model_free(model);
}

static void fuses_each_activation_and_keeps_spare_lanes_zero(void **state) {
    (void)state;
    /* Of -1, which is what the convolution gives. */
    static const struct {
        tb_unary_op op;
        double value;
    } activations[] = {{TB_SIGMOID, 0.26894142}, {TB_HARD_SIGMOID, 1.0 / 3},
                       {TB_TANH, -0.76159416},   {TB_HARD_SWISH, -1.0 / 3},
                       {TB_SILU, -0.26894142},   {TB_GELU, -0.15865525}};
    tb_tensor *weights = ramp(NULL, TB_F32, -1, 0, TB_DIMS(1, 1, 1, 1));
    tb_tensor *x = NULL;
    test_assert_ok(
        tb_tensor_create(NULL, TB_F32, TB_DIMS(1, 1, 1, 1, 4), (float[]){1, 0, 0, 0}, &x));
    for (int i = 0; i < TBI_COUNT(activations); i++) {
        tb_model *model =
            prepare(weights, NULL, TB_IMAGE, (tb_activation){.op = activations[i].op});
        tb_tensor *y = run_one(model, x);
        float lanes[4];
        test_assert_ok(tb_tensor_read(y, lanes, sizeof lanes, NULL));
        assert_true(fabs(lanes[0] - activations[i].value) < 1e-6);
        assert_true(lanes[1] == 0 && lanes[2] == 0 && lanes[3] == 0);
        assert_int_equal(stats_of(model).kernels, 1);
        tb_tensor_free(y);
        tb_model_free(model);
    }
    FREE_TENSORS(weights, x);
}

static void refuses_bad_layers_at_once(void **state) {
    (void)state;
    tb_options options = current_options();
    tb_tensor *weights = ramp(NULL, TB_F32, 0, 1, TB_DIMS(4, 2, 3, 3));
    tb_tensor *bias = numbers(NULL, TB_F32, ELEMENTS(1, 2, 3));
    tb_activation test = {.size = sizeof test, .op = TB_ISNAN};
    tb_conv_desc desc = {.size = sizeof desc, .groups = 3};
    tb_model *model = NULL;
    assert_refused(tb_compile_conv(weights, bias, NULL, NULL, &options, &model), TB_ERROR_ARGUMENT,
                   "there are 4 filters");
    assert_refused(tb_compile_conv(bias, NULL, NULL, NULL, &options, &model), TB_ERROR_ARGUMENT,
                   "weights [3]");
    assert_refused(tb_compile_conv(weights, NULL, &desc, NULL, &options, &model), TB_ERROR_ARGUMENT,
                   "groups = 3");
    assert_refused(tb_compile_conv(weights, NULL, NULL, &test, &options, &model), TB_ERROR_ARGUMENT,
                   "turns f32 into bool");
    assert_null(model);
    FREE_TENSORS(weights, bias);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owns_its_weights_and_takes_any_size),
        cmocka_unit_test(fuses_each_activation_and_keeps_spare_lanes_zero),
        cmocka_unit_test(refuses_bad_layers_at_once),
    };
    return run_on_each_device(tests, TBI_COUNT(tests));
}
