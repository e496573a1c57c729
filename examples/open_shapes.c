/* A model for any length: the sum of squares of a vector. */
#include <stdio.h>
#include <tombac/tombac.h>

static tb_status build(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_value squares = tb_binary(g, TB_MUL, inputs[0], inputs[0]);
    tb_output(g, "sum", tb_reduce(g, TB_SUM, squares, 0, NULL, false));
    return TB_OK;
}

int main(int argc, char **argv) {
    tb_options options = {.size = sizeof options};
    tb_port x = {
        .size = sizeof x, .name = "x", .dtype = TB_F32, .rank = 1, .shape = (int64_t[]){-1}};
    tb_port sum = {.size = sizeof sum, .name = "sum", .dtype = TB_F32};
    tb_source source = {.size = sizeof source,
                        .input_count = 1,
                        .output_count = 1,
                        .inputs = &x,
                        .outputs = &sum,
                        .build = build};
    tb_model *model = NULL;
    bool failed = tb_device_open(argc > 1 ? argv[1] : "auto", &options.device) ||
                  tb_compile_source(&source, &options, &model);

    for (int64_t length = 2; !failed && length <= 3; length++) {
        tb_tensor *input = NULL, *output = NULL;
        float result;
        failed = tb_tensor_create(NULL, TB_F32, TB_DIMS(length), (float[]){3, 4, 12}, &input) ||
                 tb_run(model, 1, &input, 1, &output, NULL) ||
                 tb_tensor_read(output, &result, sizeof result, NULL);
        if (!failed)
            printf("%g\n", result);
        tb_tensor_free(input);
        tb_tensor_free(output);
    }
    if (failed)
        fprintf(stderr, "%s\n", tb_last_error());
    tb_model_free(model);
    return failed;
}
