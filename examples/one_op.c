/* One-op calls: out = relu(a + 10 * b), in one kernel, on a stream. */
#include <stdio.h>
#include <tombac/tombac.h>

int main(int argc, char **argv) {
    tb_device *device;
    tb_stream *stream = NULL;
    tb_tensor *a = NULL, *b = NULL, *out = NULL;
    float values[3];
    bool failed = tb_device_open(argc > 1 ? argv[1] : "auto", &device) ||
                  tb_stream_create(device, &stream) ||
                  tb_tensor_create(device, TB_F32, TB_DIMS(3), (float[]){1, 2, 3}, &a) ||
                  tb_tensor_create(device, TB_F32, TB_DIMS(3), (float[]){1, -1, 2}, &b);
    if (!failed) {
        tb_graph *g = tb_call_begin(stream);
        tb_value sum = tb_add(g, tb_use(g, a), tb_use(g, b), tb_float(g, 10));
        failed = tb_call_end(g, tb_unary(g, TB_RELU, sum), &out) ||
                 tb_tensor_read(out, values, sizeof values, stream);
    }
    if (failed)
        fprintf(stderr, "%s\n", tb_last_error());
    else
        printf("%g %g %g\n", values[0], values[1], values[2]);
    tb_tensor_free(a);
    tb_tensor_free(b);
    tb_tensor_free(out);
    tb_stream_free(stream);
    return failed;
}
