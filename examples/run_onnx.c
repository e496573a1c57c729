/* Runs an ONNX model of one input and one output: run_onnx MODEL.onnx INPUT.npy OUTPUT.npy */
#include <stdio.h>
#include <tombac/tombac.h>

int main(int argc, char **argv) {
    tb_model *model = NULL;
    tb_tensor *input = NULL, *output = NULL;
    int failed = argc != 4 || tb_load(argv[1], NULL, &model) || tb_tensor_load(argv[2], &input) ||
                 tb_run(model, 1, &input, 1, &output, NULL) || tb_tensor_save(output, argv[3]);
    if (failed)
        fprintf(stderr, "%s\n", argc != 4 ? "usage: run_onnx MODEL IN OUT" : tb_last_error());
    tb_tensor_free(output);
    tb_tensor_free(input);
    tb_model_free(model);
    return failed;
}
