/* tb_model_save. */
#include <stdlib.h>

#include "formats/tombac/attributes.h"
#include "formats/tombac/graph.h"
#include "runtime/model.h"

typedef struct saver {
    tb_model *model;
    tbi_container container;
    tb_graph *graph; /* NULL if no one graph is the whole model */
    /* Retained, since the index points into them. */
    int program_count;
    tbi_program *programs[TBI_MAX_PLANS + TBI_MAX_PROBES];
    tbi_program *latest;
} saver;

static tb_status find_graph(saver *s) {
    tb_model *model = s->model;
    if (!tbi_model_has_fixed_shapes(model))
        return TB_OK;
    tb_tensor **inputs;
    TBI_TRY(tbi_model_stand_ins(model, model->source.inputs, &inputs));
    tbi_hash fetched;
    pthread_mutex_lock(&model->building);
    tb_status status = tbi_model_build(model, &(tbi_query){.inputs = inputs, .shapes_only = true},
                                       &s->graph, &fetched);
    pthread_mutex_unlock(&model->building);
    free(inputs);
    return status;
}

static tb_status write_files(saver *s, Tbi__Saved__Model *index) {
    const tbi_model_source *source = &s->model->source;
    index->onnx_files = TBI_NEW(&s->container.arena, Tbi__Saved__File *, source->file_count);
    for (int i = 0; i < source->file_count; i++) {
        const tbi_source_file *file = &source->files[i];
        Tbi__Saved__File *saved =
            tbi_container_message(&s->container, &tbi__saved__file__descriptor);
        if (!saved || !index->onnx_files)
            return tbi_out_of_memory();
        saved->name = (char *)(i ? file->name : "");
        saved->content = tbi_container_add(&s->container, file->data, file->size);
        index->onnx_files[index->n_onnx_files++] = saved;
    }
    return TB_OK;
}

static tb_status stash_program(const tbi_program *program, tbi_stash *stash, tbi_arena *arena) {
    for (int i = 0; i < program->plan->steps.count; i++) {
        const tbi_step *planned = &program->plan->steps.items[i];
        const tbi_choice *choice = &program->choices[i];
        if (choice->function) {
            tbi_stashed code = {.key = tbi_code_key(choice->step->source)};
            code.data = tbi_function_binary(choice->function, &code.size);
            if (code.data)
                TBI_TRY(tbi_stash_add(stash, arena, code));
        }
        if (choice->times) {
            tbi_stashed times = {tbi_tuning_key(program, planned), choice->times,
                                 tbi_times_bytes(planned)};
            TBI_TRY(tbi_stash_add(stash, arena, times));
            stash->tuned = true;
        }
    }
    return TB_OK;
}

/* With what a loaded model brought along, also for the shapes that it has not met since. */
static tb_status gather_stash(saver *s, tbi_stash *stash) {
    tbi_arena *arena = &s->container.arena;
    const tbi_stash *loaded = s->model->engine.stash;
    for (int i = 0; i < s->program_count; i++)
        TBI_TRY(stash_program(s->programs[i], stash, arena));
    tbi_stash_sort(stash);
    tbi_stash fresh = *stash;
    for (int i = 0; loaded && i < loaded->items.count; i++)
        if (!tbi_stash_find(&fresh, loaded->items.items[i].key))
            TBI_TRY(tbi_stash_add(stash, arena, loaded->items.items[i]));
    stash->tuned |= loaded && loaded->tuned;
    return TB_OK;
}

static tb_status write_items(saver *s, Tbi__Saved__Compiled *compiled) {
    tbi_stash stash = {0};
    TBI_TRY(gather_stash(s, &stash));
    compiled->has_tuned = compiled->tuned = stash.tuned;
    compiled->items = TBI_NEW(&s->container.arena, Tbi__Saved__Item *, stash.items.count);
    for (int i = 0; i < stash.items.count; i++) {
        tbi_stashed *item = &stash.items.items[i];
        Tbi__Saved__Item *saved =
            tbi_container_message(&s->container, &tbi__saved__item__descriptor);
        if (!saved || !compiled->items)
            return tbi_out_of_memory();
        saved->key = (ProtobufCBinaryData){sizeof item->key, (uint8_t *)&item->key};
        saved->content = tbi_container_add(&s->container, item->data, item->size);
        compiled->items[compiled->n_items++] = saved;
    }
    return TB_OK;
}

static tb_status write_compiled(saver *s, Tbi__Saved__Compiled *compiled) {
    tb_device_info info = {.size = sizeof info};
    TBI_TRY(tb_device_get_info(s->model->engine.device, &info));
    compiled->version = TB_VERSION;
    compiled->arch = (char *)info.arch;
    int count = s->latest && !s->graph ? s->latest->input_count : 0;
    compiled->shapes = TBI_NEW(&s->container.arena, Tbi__Saved__Shape *, count);
    for (int i = 0; i < count; i++) {
        tbi_shape *shape = &s->latest->ports[i].view.shape;
        Tbi__Saved__Shape *saved =
            tbi_container_message(&s->container, &tbi__saved__shape__descriptor);
        if (!saved || !compiled->shapes)
            return tbi_out_of_memory();
        saved->n_dims = (size_t)shape->rank;
        saved->dims = shape->dims;
        compiled->shapes[compiled->n_shapes++] = saved;
    }
    return write_items(s, compiled);
}

static tb_status write_model(saver *s, const char *path) {
    const tbi_target *target = &s->model->engine.target;
    Tbi__Saved__Compiled compiled = TBI__SAVED__COMPILED__INIT;
    Tbi__Saved__Model index = TBI__SAVED__MODEL__INIT;
    index.precision = (char *)tbi_precision_names[target->precision];
    index.has_no_fusion = index.no_fusion = target->no_fusion;
    index.compiled = &compiled;
    TBI_TRY(s->graph ? tbi_write_graph(&s->container, s->graph, &index.graph)
                     : write_files(s, &index));
    TBI_TRY(write_compiled(s, &compiled));
    return tbi_container_write(&s->container, &index, path);
}

static tb_status save(saver *s, const char *path) {
    tb_model *model = s->model;
    TBI_TRY(find_graph(s));
    if (!s->graph && !model->source.file_count)
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "the program builds this model's graph anew for each set of inputs, so "
                        "no file can hold it: compile it for fixed shapes");
    tbi_plan_cache_list(&model->cache, false, 1, &s->latest);
    s->program_count =
        tbi_plan_cache_list(&model->cache, true, TBI_COUNT(s->programs), s->programs);
    return write_model(s, path);
}

tb_status tb_model_save(tb_model *model, const char *path) {
    if (!model || !path)
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s is NULL", model ? "path" : "model");
    saver s = {.model = model};
    tb_status status = save(&s, path);
    for (int i = 0; i < s.program_count; i++)
        tbi_program_release(s.programs[i]);
    tbi_program_release(s.latest);
    tb_graph_free(s.graph);
    tbi_arena_free(&s.container.arena);
    return status;
}
