/* Builds convolution + bias + ReLU, which compiles into one kernel, and runs it. */
#include <stdio.h>
#include <tombac/tombac.h>

int main(void) {
    float pixels[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, weights[] = {1, 0, 0, 1}, bias[] = {-7}, y[4];
    tb_graph *g = tb_graph_create();
    tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(1, 1, 3, 3));
    tb_value w = tb_constant(g, TB_F32, TB_DIMS(1, 1, 2, 2), weights);
    tb_value b = tb_constant(g, TB_F32, TB_DIMS(1), bias);
    tb_output(g, "y", tb_unary(g, TB_RELU, tb_conv(g, x, w, b, NULL)));

    tb_model *model = NULL;
    tb_tensor *in = NULL, *out = NULL;
    int failed = tb_compile(g, NULL, &model) ||
                 tb_tensor_create(NULL, TB_F32, TB_DIMS(1, 1, 3, 3), pixels, &in) ||
                 tb_run(model, 1, &in, 1, &out, NULL) || tb_tensor_read(out, y, sizeof y, NULL);
    if (failed)
        fprintf(stderr, "%s\n", tb_last_error());
    else
        printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]); /* 0 1 5 7 */
    tb_tensor_free(out);
    tb_tensor_free(in);
    tb_model_free(model);
    tb_graph_free(g);
    return failed;
}
