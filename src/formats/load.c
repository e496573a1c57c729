/* Opens a model file by what it holds, whatever its name. */
#include "base/deadline.h"
#include "base/modes.h"
#include "formats/executorch/executorch.h"
#include "formats/file.h"
#include "formats/gguf/gguf.h"
#include "formats/onnx/onnx.h"
#include "formats/tombac/file.h"
#include "runtime/model/model.h"

static tb_status check_is_model(tbi_file start, size_t size) {
    if (tbi_is_tombac_file(&start) || tbi_is_executorch_file(&start) || tbi_is_gguf_file(&start))
        return TB_OK;
    const char *kind = tbi_file_kind(start.data, start.size);
    return kind ? tbi_fail(TB_ERROR_FORMAT, "this is not a model but %s", kind)
                : tbi_onnx_check_size(size);
}

/* Opens the file at `path`, or without one the caller's `bytes`. */
static tb_status open_by_content(const char *path, tbi_file bytes, const tb_options *options,
                                 tb_model **model) {
    int threads = tbi_threads_of(options);
    tbi_file file;
    if (path) {
        TBI_TRY(tbi_file_snapshot(path, check_is_model, threads, &file));
    } else {
        TBI_TRY(check_is_model(bytes, bytes.size));
        TBI_TRY(tbi_file_copy(bytes.data, bytes.size, &file));
    }
    if (tbi_is_tombac_file(&file))
        return tbi_tombac_load(file, options, model);
    if (tbi_is_executorch_file(&file)) {
        tb_status status = tbi_executorch_load(file, options, model);
        tbi_file_unmap(&file);
        return status;
    }
    tbi_model_source source;
    TBI_TRY(tbi_is_gguf_file(&file)
                ? tbi_gguf_source(path, file, threads, &source)
                : tbi_onnx_source_from_disk(path ? path : "", file, threads, &source));
    return tbi_model_from_source(&source, options, model);
}

static tb_status load(const char *path, tbi_file bytes, const tb_options *given, tb_model **model) {
    *model = NULL;
    tb_options options;
    TBI_TRY(tbi_read_options(given, &options));
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    tbi_deadline outer = tbi_deadline_begin(options.timeout);
    tb_status status = tbi_deadline_end(outer, open_by_content(path, bytes, &options, model));
    return tbi_float_mode_leave(&mode, status);
}

tb_status tb_load(const char *path, const tb_options *options, tb_model **model) {
    if (!path || !model)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_load: the %s is NULL", path ? "model" : "path");
    return tbi_context(load(path, (tbi_file){0}, options, model), "%s", path);
}

tb_status tb_load_memory(const void *bytes, size_t size, const tb_options *options,
                         tb_model **model) {
    if (!model || (size && !bytes))
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_load_memory: %s is NULL", model ? "bytes" : "model");
    return load(NULL, (tbi_file){bytes, size}, options, model);
}
