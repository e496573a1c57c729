/* Opens a model file by what it holds, whatever its name. */
#include "base/deadline.h"
#include "base/modes.h"
#include "formats/executorch/executorch.h"
#include "formats/file.h"
#include "formats/onnx/onnx.h"
#include "formats/tombac/file.h"

static tb_status open_by_content(const char *path, tbi_file file, const tb_options *options,
                                 tb_model **model) {
    if (tbi_is_tombac_file(&file))
        return tbi_tombac_load(file, options, model);
    if (tbi_is_executorch_file(&file)) {
        tb_status status = tbi_executorch_load(file, options, model);
        tbi_file_unmap(&file);
        return status;
    }
    const char *kind = tbi_file_kind(file.data, file.size);
    if (kind) {
        tbi_file_unmap(&file);
        return tbi_fail(TB_ERROR_FORMAT, "this is not a model but %s", kind);
    }
    tbi_model_source source;
    TBI_TRY(tbi_onnx_source_from_disk(path, file, &source));
    return tbi_model_from_source(&source, options, model);
}

/* Takes `file` over, also when it fails. */
static tb_status load(const char *path, tbi_file file, const tb_options *options,
                      tb_model **model) {
    tb_options known;
    tb_status status = tbi_struct_read(&known, sizeof known, options, "tb_options");
    if (status != TB_OK) {
        tbi_file_unmap(&file);
        return status;
    }
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    bool timed = tbi_deadline_begin(known.timeout);
    status = tbi_deadline_end(timed, open_by_content(path, file, options, model));
    return tbi_float_mode_leave(&mode, status);
}

tb_status tb_load(const char *path, const tb_options *options, tb_model **model) {
    if (!path || !model)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_load: the %s is NULL", path ? "model" : "path");
    *model = NULL;
    tbi_file file;
    tb_status status = tbi_file_map(path, &file);
    return tbi_context(status == TB_OK ? load(path, file, options, model) : status, "%s", path);
}

tb_status tb_load_memory(const void *bytes, size_t size, const tb_options *options,
                         tb_model **model) {
    if (!model || (size && !bytes))
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_load_memory: %s is NULL", model ? "bytes" : "model");
    *model = NULL;
    tbi_file file;
    TBI_TRY(tbi_file_copy(bytes, size, &file));
    return load("", file, options, model);
}
