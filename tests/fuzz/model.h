/* What the fuzzers of model files do with a model. */
#ifndef TOMBAC_TESTS_FUZZ_MODEL_H
#define TOMBAC_TESTS_FUZZ_MODEL_H

#include <stdio.h>
#include <stdlib.h>

#include "base/dtype.h"
#include "base/view.h"
#include "tombac/model.h"

enum { MOST_PORTS = 128, MOST_ELEMENTS = 4096, MOST_PLANS = 64, OPEN_SIZE = 3 };

/* For one input of the fuzzer; see bounds.c. */
extern int plans_left;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A tensor in the port's shape, or NULL if that is large. It holds zeros, or else numbers of which
 * some are good indices and sizes. */
static inline tb_tensor *input_for(const tb_model *model, int index, bool zeros) {
    static const double numbers[] = {1, 2, 0, 3, -1, 1, 5, 0.5, -7, 2, 1e12};
    tb_port port = {.size = sizeof port};
    if (tb_model_input(model, index, &port) != TB_OK)
        abort();
    tbi_shape shape = {.rank = port.rank < 0 ? 1 : port.rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = port.rank < 0 || port.shape[i] < 0 ? OPEN_SIZE : port.shape[i];
    tb_tensor *tensor = NULL;
    if (tbi_shape_check((int)shape.rank, shape.dims) == TB_OK &&
        tbi_shape_count(&shape) <= MOST_ELEMENTS)
        tb_tensor_create(NULL, port.dtype, (int)shape.rank, shape.dims, NULL, &tensor);
    for (int64_t i = 0; tensor && i < tb_tensor_count(tensor); i++) {
        tbi_scalar number = {.f = zeros ? 0 : numbers[(index + i) % TBI_COUNT(numbers)]};
        tbi_scalar_store(port.dtype, tb_tensor_host_data(tensor), i,
                         port.dtype == TB_C64 ? number
                                              : tbi_scalar_cast(number, TB_F64, port.dtype));
    }
    return tensor;
}

/* tombac's own consistency checks count as crashes. */
static inline bool succeeded(tb_status status) {
    if (status == TB_ERROR_INTERNAL) {
        fprintf(stderr, "internal error: %s\n", tb_last_error());
        abort();
    }
    return status == TB_OK;
}

static inline void run_once(tb_model *model, bool zeros) {
    int input_count = tb_model_input_count(model), output_count = tb_model_output_count(model);
    if (input_count > MOST_PORTS || output_count > MOST_PORTS)
        return;
    tb_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    for (int i = 0; i < input_count; i++)
        inputs[i] = input_for(model, i, zeros);
    succeeded(tb_run(model, input_count, inputs, output_count, outputs, NULL));
    for (int i = 0; i < MOST_PORTS; i++) {
        tb_tensor_free(inputs[i]);
        tb_tensor_free(outputs[i]);
    }
}

static inline void run(tb_model *model) {
    run_once(model, true);
    run_once(model, false);
    succeeded(tb_model_save(model, "/dev/null"));
}

static inline tb_options small_cpu(void) {
    plans_left = MOST_PLANS;
    /* The timeout is for loops that never end. */
    tb_options options = {.size = sizeof options, .threads = 1, .timeout = 0.25};
    if (tb_device_open("cpu", &options.device) != TB_OK ||
        tb_memory_set_limits(options.device, 0, 4 << 20) != TB_OK)
        abort();
    return options;
}

#endif
