/* A convolution with ReLU6, prepared once for inputs of any size. */
#include <stdio.h>
#include <tombac/tombac.h>

int main(int argc, char **argv) {
    tb_options options = {.size = sizeof options};
    tb_conv_desc desc = {.size = sizeof desc, .padding = TB_PADDING_SAME_UPPER};
    tb_activation relu6 = {.size = sizeof relu6, .clamp = true, .low = 0, .high = 6};
    tb_tensor *weights = NULL, *x = NULL, *y = NULL;
    tb_model *layer = NULL;
    float values[3];
    bool failed = tb_device_open(argc > 1 ? argv[1] : "auto", &options.device) ||
                  tb_tensor_create(NULL, TB_F32, TB_DIMS(1, 1, 3), (float[]){1, 1, 1}, &weights) ||
                  tb_tensor_create(NULL, TB_F32, TB_DIMS(1, 1, 3), (float[]){2, 1, 4}, &x) ||
                  tb_compile_conv(weights, NULL, &desc, &relu6, &options, &layer) ||
                  tb_run(layer, 1, &x, 1, &y, NULL) ||
                  tb_tensor_read(y, values, sizeof values, NULL);
    if (failed)
        fprintf(stderr, "%s\n", tb_last_error());
    else
        printf("%g %g %g\n", values[0], values[1], values[2]);
    tb_tensor_free(y);
    tb_tensor_free(x);
    tb_tensor_free(weights);
    tb_model_free(layer);
    return failed;
}
