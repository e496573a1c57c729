/* Imports, compiles and runs any bytes as an ONNX model. Errors are fine; crashes are not. */
#include "formats/onnx/onnx.h"
#include "model.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const float weights[64];
    tbi_source_file files[] = {{"model.onnx", data, size}, {"weights", weights, sizeof weights}};
    tb_options options = small_cpu();
    tbi_model_source source;
    tb_model *model;
    if (succeeded(tbi_onnx_source_from_files(TBI_COUNT(files), files, &source)) &&
        succeeded(tbi_model_from_source(&source, &options, &model))) {
        run(model);
        tb_model_free(model);
    }
    return 0;
}
