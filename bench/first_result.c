/* The time from opening a model file to its first result on the host, in a fresh process.
 *
 *     build/bench_first_result MODEL [DEVICE]
 *
 * The model has one input, which gets zeros from the host, with size 1 where it is open.
 * Starting the device, which on CUDA creates the context, comes before the clock starts. */
#include <string.h>

#include "bench.h"

static size_t bytes_of(const tb_tensor *tensor) {
    return (size_t)tb_tensor_count(tensor) * tb_dtype_size(tb_tensor_dtype(tensor));
}

static tb_tensor *zeros_for(const tb_model *model) {
    tb_port port = {.size = sizeof port};
    check(tb_model_input(model, 0, &port));
    int64_t shape[TB_MAX_RANK];
    for (int i = 0; i < port.rank; i++)
        shape[i] = port.shape[i] < 0 ? 1 : port.shape[i];
    tb_tensor *tensor;
    check(tb_tensor_create(NULL, port.dtype, port.rank, shape, NULL, &tensor));
    memset(tb_tensor_host_data(tensor), 0, bytes_of(tensor));
    return tensor;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: bench_first_result MODEL [DEVICE]\n");
        return 2;
    }
    tb_options options = {.size = sizeof options};
    tb_tensor *output = NULL;
    tb_model *model;
    check(tb_device_open(argc > 2 ? argv[2] : "auto", &options.device));

    double start = microseconds();
    check(tb_load(argv[1], &options, &model));
    double loaded = microseconds();
    tb_tensor *input = zeros_for(model);
    check(tb_run(model, 1, &input, 1, &output, NULL));
    size_t bytes = bytes_of(output);
    void *result = malloc(bytes + 1);
    check(tb_tensor_read(output, result, bytes, NULL));
    double end = microseconds();

    printf("%.1f ms: load %.1f, first run %.1f\n", (end - start) / 1e3, (loaded - start) / 1e3,
           (end - loaded) / 1e3);
    free(result);
    tb_tensor_free(input);
    tb_tensor_free(output);
    tb_model_free(model);
    return 0;
}
