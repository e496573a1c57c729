/* The life of an ONNX model as the runtime's source of graphs. */
#include <stdlib.h>

#include "formats/onnx/mask.h"
#include "formats/protobuf.h"

static void release(void *user) {
    onnx_model *model = user;
    tbi_onnx_free_messages(model);
    tbi_onnx_close_files(&model->files);
    tbi_arena_free(&model->arena);
    free(model);
}

static tb_status build(void *user, tb_graph *graph, const tb_value *inputs) {
    return tbi_onnx_translate(user, graph, inputs);
}

static void evict(void *user) {
    tbi_onnx_evict(&((const onnx_model *)user)->files);
}

static tb_status find_counted_mask(void *user, const bool *in_place, int *input) {
    return tbi_onnx_find_counted_mask(user, in_place, input);
}

static tb_status read_model(onnx_model *model) {
    TBI_TRY(tbi_onnx_unpack_model(model));
    TBI_TRY(tbi_onnx_read_graphs(model));
    TBI_TRY(tbi_onnx_read_ports(model));
    TBI_TRY(tbi_onnx_report_unsupported(model));
    tbi_onnx_forecast(model);
    return TB_OK;
}

/* NULL when out of memory. It does not own the files yet. */
static onnx_model *create(int count, const tbi_source_file *files) {
    onnx_model *model = calloc(1, sizeof *model);
    for (int i = 0; model && i < count; i++) {
        tbi_source_file *file = TBI_PUSH(&model->arena, model->files.list);
        if (!file ||
            (i && !tbi_name_table_add(&model->arena, &model->files.names, files[i].name))) {
            release(model);
            return NULL;
        }
        *file = files[i];
    }
    return model;
}

static tb_status finish(onnx_model *model, bool saved, tbi_model_source *source) {
    model->saved = saved;
    model->slack = saved ? 32 : 1;
    model->room = tbi_room_gib(model->slack);
    tb_status status = read_model(model);
    if (status != TB_OK) {
        release(model);
        return status;
    }
    int optional_count = model->main.body.optional_count;
    *source = (tbi_model_source){.input_count = model->inputs.count - optional_count,
                                 .optional_count = optional_count,
                                 .output_count = model->outputs.count,
                                 .inputs = model->inputs.items,
                                 .outputs = model->outputs.items,
                                 .dim_names_are_hints = true,
                                 .is_pure = true,
                                 .file_count = model->files.list.count,
                                 .files = model->files.list.items,
                                 .build = build,
                                 .release = release,
                                 .evict = evict,
                                 .find_counted_mask = find_counted_mask,
                                 .user = model};
    return TB_OK;
}

tb_status tbi_onnx_source_from_disk(const char *path, tbi_file file, int threads,
                                    tbi_model_source *source) {
    onnx_model *model = create(1, &(tbi_source_file){"model.onnx", file.data, file.size});
    tbi_file *owned = model ? TBI_PUSH(&model->arena, model->files.snapshots) : NULL;
    if (owned && (model->files.path = tbi_arena_printf(&model->arena, "%s", path))) {
        *owned = file;
        model->files.threads = threads;
        return finish(model, false, source);
    }
    if (model)
        release(model);
    tbi_file_unmap(&file);
    return tbi_out_of_memory();
}

tb_status tbi_onnx_source_from_files(int count, const tbi_source_file *files,
                                     tbi_model_source *source) {
    if (count < 1)
        return tbi_fail(TB_ERROR_FORMAT, "the ONNX model is missing");
    onnx_model *model = create(count, files);
    return model ? finish(model, true, source) : tbi_out_of_memory();
}
