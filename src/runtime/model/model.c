/* A model's life. */
#include "runtime/model/model.h"

#include <stdlib.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/deadline.h"

enum { MAX_THREADS = 1024 };

tb_status tbi_read_options(const tb_options *given, tb_options *options) {
    TBI_TRY(tbi_struct_read(options, sizeof *options, given, "tb_options"));
    if ((unsigned)options->precision > TB_PRECISION_BF16)
        return tbi_fail(TB_ERROR_ARGUMENT, "%d is no tb_precision", (int)options->precision);
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return tbi_fail(TB_ERROR_ARGUMENT, "the number of threads is %d, but must be 0 to %d",
                        options->threads, MAX_THREADS);
    if (!(options->timeout >= 0))
        return tbi_fail(TB_ERROR_ARGUMENT, "the timeout is %g s, but must be 0 or more",
                        options->timeout);
    return TB_OK;
}

tb_status tbi_model_prepare(tb_model *model, int count, const tb_port *shapes,
                            tbi_program **program) {
    tb_tensor **inputs;
    TBI_TRY(tbi_model_stand_ins(model, count, shapes, &inputs));
    tbi_query query = {.ties = model->ties, .exact = true, .shapes_only = true};
    tbi_deadline outer = tbi_deadline_begin(model->timeout);
    tb_status status = tbi_query_feed(&query, model, count, inputs);
    if (status == TB_OK)
        status = tbi_model_select(model, &query, program);
    tbi_query_free(&query);
    free(inputs);
    return tbi_deadline_end(outer, status);
}

static tb_status start(tb_model *model) {
    const tbi_model_source *source = &model->source;
    model->outputs = tbi_arena_copy(&model->arena, source->outputs,
                                    (size_t)source->output_count * sizeof(tb_port));
    if (!model->outputs)
        return tbi_out_of_memory();
    TBI_TRY(tbi_model_read_ties(model));
    tbi_program *program = NULL;
    if (tbi_model_has_fixed_shapes(model))
        TBI_TRY(tbi_model_prepare(model, source->input_count, source->inputs, &program));
    for (int i = 0; program && i < source->output_count; i++) {
        const tbi_program_port *known = &program->ports[source->input_count + i];
        const tbi_shape *shape = &known->view.shape;
        tb_port *port = &model->outputs[i];
        port->dtype = known->dtype;
        port->dim_names = port->rank == shape->rank ? port->dim_names : NULL;
        port->rank = (int)shape->rank;
        int64_t *dims = TBI_NEW(&model->arena, int64_t, TB_MAX_RANK);
        for (int k = 0; dims && k < shape->rank; k++)
            dims[k] = known->cut_axes >> k & 1 ? -1 : shape->dims[k];
        port->shape = dims;
    }
    model->engine.strips = !program;
    model->engine.target.many_shapes = !program && tbi_engine_on_cpu(&model->engine);
    if (program)
        tbi_plan_cache_pin(&model->cache, program);
    tbi_program_release(program);
    return model->arena.failed ? tbi_out_of_memory() : TB_OK;
}

tb_status tbi_model_from_source(const tbi_model_source *source, const tb_options *given,
                                tb_model **model) {
    tb_options options;
    tb_status status = model ? tbi_read_options(given, &options)
                             : tbi_fail(TB_ERROR_ARGUMENT, "the place for the model is NULL");
    if (status == TB_OK && !options.device)
        status = tb_device_open("auto", &options.device);
    tb_model *made = status == TB_OK ? malloc(sizeof *made) : NULL;
    if (model)
        *model = NULL;
    if (!made) {
        if (source->release)
            source->release(source->user);
        return status == TB_OK ? tbi_out_of_memory() : status;
    }
    *made = (tb_model){.source = *source,
                       .timeout = options.timeout,
                       .cache.lock = PTHREAD_MUTEX_INITIALIZER,
                       .building = PTHREAD_MUTEX_INITIALIZER};
    tbi_fork_watch_begin(&made->cache_watch, &made->cache.lock, TBI_FORK_WAITS);
    /* A plan that is half made is known only to the thread that makes it. */
    tbi_fork_watch_begin(&made->building_watch, &made->building, TBI_FORK_UNLOCKS);
    tbi_draws_init(&made->draws, options.seed);
    tbi_engine_init(&made->engine, &options);
    made->engine.source = &made->source;
    if (source->saved)
        tbi_engine_use_saved(&made->engine, source->saved);
    status = start(made);
    if (status == TB_OK)
        *model = made;
    else
        tb_model_free(made);
    return status;
}

void tb_model_free(tb_model *model) {
    if (!model)
        return;
    tbi_fork_watch_end(&model->cache_watch);
    tbi_fork_watch_end(&model->building_watch);
    tbi_plan_cache_free(&model->cache);
    tbi_prepared_free(&model->prepared);
    tbi_shape_history_free(&model->history);
    tbi_engine_free(&model->engine);
    if (model->source.release)
        model->source.release(model->source.user);
    tbi_arena_free(&model->arena);
    pthread_mutex_destroy(&model->building);
    free(model);
}

tb_device *tb_model_device(const tb_model *model) {
    return model ? model->engine.device : NULL;
}

tb_status tb_model_prepare(tb_model *model, int count, const tb_port *inputs) {
    if (!model || (count && !inputs))
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s is NULL", model ? "array of inputs" : "model");
    TBI_TRY(tbi_model_check_input_count(model, count));
    tb_port *shapes = calloc((size_t)count + 1, sizeof *shapes);
    tb_status status = shapes ? tbi_read_ports(count, inputs, shapes) : tbi_out_of_memory();
    tbi_program *program = NULL;
    if (status == TB_OK)
        status = tbi_model_prepare(model, count, shapes, &program);
    if (program) {
        tbi_plan_cache_pin(&model->cache, program);
        status = tbi_prepared_add(&model->prepared, count, shapes);
    }
    tbi_program_release(program);
    free(shapes);
    return status;
}

tb_status tb_model_trim(tb_model *model) {
    if (!model)
        return tbi_fail(TB_ERROR_ARGUMENT, "the model is NULL");
    pthread_mutex_lock(&model->building);
    tbi_plan_cache_shrink(&model->cache, &model->engine.weights, 0);
    pthread_mutex_unlock(&model->building);
    tbi_workspace_pool_trim(&model->engine.workspaces);
    TBI_TRY(model->engine.runs ? tb_memory_empty_cache(model->engine.device) : TB_OK);
#ifdef __GLIBC__
    /* By itself it returns only the top of its heap to the system. */
    malloc_trim(0);
#endif
    return TB_OK;
}

const tb_metadata *tb_model_metadata(const tb_model *model, const char *key) {
    const bool has_any = model && key && model->source.find_metadata;
    return has_any ? model->source.find_metadata(model->source.user, key) : NULL;
}
