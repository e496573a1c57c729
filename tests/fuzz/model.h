/* What the fuzzers of model files do with a model. */
#ifndef TOMBAC_TESTS_FUZZ_MODEL_H
#define TOMBAC_TESTS_FUZZ_MODEL_H

#include <stdlib.h>

#include "base/view.h"
#include "tombac/model.h"

enum { MOST_PORTS = 128, MOST_ELEMENTS = 4096, OPEN_SIZE = 3 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Zeros in the port's shape, or NULL if that is large. */
static inline tb_tensor *zeros_for(const tb_model *model, int index) {
    static const double zeros[MOST_ELEMENTS];
    tb_port port = {.size = sizeof port};
    if (tb_model_input(model, index, &port) != TB_OK)
        abort();
    tbi_shape shape = {.rank = port.rank < 0 ? 1 : port.rank};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = port.rank < 0 || port.shape[i] < 0 ? OPEN_SIZE : port.shape[i];
    tb_tensor *tensor = NULL;
    if (tbi_shape_check((int)shape.rank, shape.dims) == TB_OK &&
        tbi_shape_count(&shape) <= MOST_ELEMENTS)
        tb_tensor_create(NULL, port.dtype, (int)shape.rank, shape.dims, zeros, &tensor);
    return tensor;
}

/* tombac's own consistency checks count as crashes. */
static inline bool succeeded(tb_status status) {
    if (status == TB_ERROR_INTERNAL)
        abort();
    return status == TB_OK;
}

static inline void run(tb_model *model) {
    int input_count = tb_model_input_count(model), output_count = tb_model_output_count(model);
    if (input_count > MOST_PORTS || output_count > MOST_PORTS)
        return;
    tb_tensor *inputs[MOST_PORTS] = {0}, *outputs[MOST_PORTS] = {0};
    for (int i = 0; i < input_count; i++)
        inputs[i] = zeros_for(model, i);
    succeeded(tb_run(model, input_count, inputs, output_count, outputs, NULL));
    for (int i = 0; i < MOST_PORTS; i++) {
        tb_tensor_free(inputs[i]);
        tb_tensor_free(outputs[i]);
    }
}

static inline tb_options small_cpu(void) {
    tb_options options = {.size = sizeof options, .threads = 1};
    /* A model may rightly ask for hours of work; few of those fit this much memory. */
    if (tb_device_open("cpu", &options.device) != TB_OK ||
        tb_memory_set_limits(options.device, 0, 4 << 20) != TB_OK)
        abort();
    return options;
}

#endif
