/* Finds the program for a model's inputs, and makes it if there is none. */
#include <stdlib.h>
#include <string.h>

#include "base/modes.h"
#include "graph/counted/cuts.h"
#include "runtime/model/probe.h"
#include "runtime/model/recipe.h"
#include "runtime/run/operand.h"
#include "runtime/sizes/ahead.h"

typedef struct search {
    tb_model *model;
    const tbi_query *query;
    tbi_plan_key key;
    tbi_stages stages;
    tbi_kept kept;
    bool lacks_values;
    bool has_waited;          /* for the compiler, and only for open kernels */
    tbi_fetched fetched;      /* what the source has been given */
    const tbi_recipe *recipe; /* if set, that comes from this, and no probe runs */
    tbi_survey *survey;       /* if set, it gets the stages, and no probe is made */
} search;

/* Of which optional inputs are fed, and which outputs are tied. */
static tbi_hash hash_of_ports(const tb_model *model, const tbi_query *query) {
    size_t optional_bytes = (size_t)query->optional_count * sizeof(int);
    tbi_hash hash =
        optional_bytes ? tbi_hash_bytes(query->optional, optional_bytes) : (tbi_hash){0};
    if (query->ties)
        hash = tbi_hash_more(hash, query->ties, (size_t)model->source.output_count * sizeof(int));
    return query->may_grow ? tbi_hash_more(hash, "grows", 5) : hash;
}

static search start_search(tb_model *model, const tbi_query *query) {
    return (search){.model = model,
                    .query = query,
                    .key = {.device = model->engine.device,
                            .input_count = tbi_query_input_count(query, model),
                            .output_count = model->source.output_count,
                            .inputs = query->inputs,
                            .outputs = query->outputs,
                            .fetched = hash_of_ports(model, query)}};
}

static size_t bytes_of(const tb_tensor *tensor) {
    return (size_t)tb_tensor_count(tensor) * tb_dtype_size(tensor->dtype);
}

/* Adds the probe's elements to the key, and releases it. `elements` may be NULL. */
static tb_status follow_probe(search *s, tbi_cached probe, void *elements, size_t bytes) {
    tb_tensor *result = NULL;
    tb_status status =
        tbi_probe_run(probe, &s->key, s->query->params, s->query->stream, &s->kept, &result);
    if (status == TB_OK && elements && bytes != bytes_of(result))
        status = tbi_source_differs();
    if (status == TB_OK) {
        const void *data = tb_tensor_host_data(result);
        s->key.fetched = tbi_hash_more(s->key.fetched, data, bytes_of(result));
        if (elements)
            memcpy(elements, data, bytes);
    }
    tb_tensor_free(result);
    tbi_program_release(probe.program);
    return status;
}

/* Other runs will fetch other sizes, whatever the shapes of their inputs are. */
static bool follows_sizes(const search *s) {
    const tbi_engine *engine = &s->model->engine;
    return s->fetched.sizes.count && !tbi_engine_on_cpu(engine) && !engine->target.tune;
}

static tbi_openness usual_openness(const search *s) {
    return follows_sizes(s) ? TBI_OPEN_SIDES
                            : tbi_source_openness(&s->model->source, &s->model->engine.target);
}

static tb_status choose_openness(const search *s, tbi_openness *open) {
    tb_model *model = s->model;
    *open = usual_openness(s);
    if (follows_sizes(s))
        return TB_OK;
    bool exact = s->query->exact;
    if (*open != TBI_EXACT)
        TBI_TRY(tbi_shape_history_decide(&model->history, model->source.input_count, s->key.inputs,
                                         &exact));
    *open = exact ? TBI_EXACT : *open;
    return TB_OK;
}

/* The wanted ties that fit, or NULL if there are none. Their outputs get their inputs' views. */
static const int *fitting_ties(tb_graph *graph, const int *wanted, tbi_view *views) {
    int *ties = wanted ? TBI_NEW(&graph->arena, int, graph->outputs.count) : NULL;
    bool any = false;
    for (int i = 0; ties && i < graph->outputs.count; i++) {
        const tbi_node *next = tbi_node_of(graph, graph->outputs.items[i].value);
        const tbi_node *old =
            wanted[i] < 0 ? NULL : tbi_node_of(graph, graph->inputs.items[wanted[i]].value);
        bool fits = old && old->dtype == next->dtype && tbi_shape_equal(&old->shape, &next->shape);
        ties[i] = fits ? wanted[i] : -1;
        if (fits)
            views[graph->inputs.count + i] = views[wanted[i]];
        any |= fits;
    }
    return any ? ties : NULL;
}

tb_status tbi_request_outputs(tb_graph *graph, const tbi_plan_key *tensors, const int *ties,
                              tbi_view *views, tbi_request *request) {
    int inputs = graph->inputs.count, count = graph->outputs.count;
    tb_value *values = TBI_NEW(&graph->arena, tb_value, count);
    TBI_TRY(tbi_memory_status(values && views));
    for (int i = 0; i < inputs; i++)
        views[i] = i < tensors->input_count
                       ? tbi_operand_view(tensors->device, tensors->inputs[i])
                       : tbi_view_dense(&tbi_node_of(graph, graph->inputs.items[i].value)->shape);
    for (int i = 0; i < count; i++) {
        values[i] = graph->outputs.items[i].value;
        views[inputs + i] = tensors->outputs && tensors->outputs[i] && !tbi_is_cut(graph, values[i])
                                ? tbi_operand_view(tensors->device, tensors->outputs[i])
                                : tbi_view_dense(&tbi_node_of(graph, values[i])->shape);
    }
    ties = fitting_ties(graph, ties, views);
    *request =
        (tbi_request){graph, count, values, views, views + inputs, request->open, .ties = ties};
    return tbi_memory_status(!graph->arena.failed);
}

/* `outputs` has a tensor or NULL for each output of the graph, or is NULL. */
static tb_status make_program(search *s, tb_graph *graph, tb_tensor *const *outputs,
                              const int *ties, tbi_program **program) {
    tbi_request request = {0};
    TBI_TRY(choose_openness(s, &request.open));
    tbi_plan_key tensors = s->key;
    tensors.outputs = outputs;
    tbi_view *views =
        calloc((size_t)graph->inputs.count + (size_t)graph->outputs.count + 1, sizeof *views);
    tb_status status = tbi_request_outputs(graph, &tensors, ties, views, &request);
    if (status == TB_OK)
        status = tbi_program_create(&s->model->engine, &request, program);
    free(views);
    s->has_waited |= status == TB_OK && (*program)->waited_for_range;
    return status;
}

static tb_status add_to_cache(search *s, tbi_cached cached) {
    if (cached.program && s->model->engine.strips)
        TBI_TRY(tbi_program_strip(cached.program));
    if (!cached.probe &&
        !(cached.recipe = tbi_recipe_create(s->model, s->query, &s->fetched.elements)))
        return tbi_out_of_memory();
    return tbi_plan_cache_add(&s->model->cache, &s->key, cached);
}

/* On failure the caller's reference is gone. */
static tb_status keep(search *s, tbi_cached cached) {
    tb_status status = add_to_cache(s, cached);
    if (status != TB_OK)
        tbi_program_release(cached.program);
    return status;
}

/* `stage` is NULL for a probe that reads an input. */
static tb_status find_probe(search *s, tb_graph *stage, const tbi_handover *handover,
                            tbi_cached *probe) {
    TBI_TRY(stage ? tb_graph_status(stage) : TB_OK);
    tb_status status = TB_OK;
    if (tbi_plan_cache_find(&s->model->cache, &s->key, probe)) {
        status = probe->probe ? TB_OK : tbi_source_differs();
    } else {
        if (stage) {
            TBI_TRY(make_program(s, stage, NULL, NULL, &probe->program));
            status = tbi_set_handover(probe->program, handover);
            if (status == TB_OK && stage->outputs.count == 1)
                status =
                    tbi_program_add_excerpt(probe->program, stage, stage->outputs.items[0].value);
        }
        if (status == TB_OK)
            return keep(s, *probe);
    }
    if (status != TB_OK)
        tbi_program_release(probe->program);
    return status;
}

static tb_status follow_recipe(search *s, void *elements, size_t bytes) {
    const size_t given = s->fetched.elements.length;
    if (given + bytes > s->recipe->fetched_bytes)
        return tbi_source_differs();
    memcpy(elements, s->recipe->fetched + given, bytes);
    s->key.fetched = tbi_hash_more(s->key.fetched, elements, bytes);
    return TB_OK;
}

/* Takes over `stage`, which is NULL for an input. */
static tb_status find_elements(search *s, const tbi_node *node, tb_graph *stage,
                               const tbi_handover *handover, void *elements, size_t bytes) {
    if (s->survey) {
        TBI_TRY(stage ? tbi_survey_add(s->survey, (tbi_surveyed){stage, usual_openness(s), true})
                      : TB_OK);
        return follow_recipe(s, elements, bytes);
    }
    tbi_cached probe = {.probe = true, .input = stage ? 0 : (int)node->attr.index};
    const tb_status status = find_probe(s, stage, handover, &probe);
    tb_graph_free(stage);
    TBI_TRY(status);
    if (!s->recipe)
        return follow_probe(s, probe, elements, bytes);
    tbi_program_release(probe.program);
    return follow_recipe(s, elements, bytes);
}

/* Conditions come as 0 or 1, so any greater number that was computed may be a size. */
static tb_status note_fetched(search *s, const tbi_node *node, const void *elements, size_t bytes) {
    tbi_fetched *f = &s->fetched;
    const bool is_list =
        node->op != OP_INPUT && node->dtype == TB_I64 && node->count <= TBI_MAX_RANK;
    for (int64_t i = 0; is_list && i < node->count; i++)
        if (tbi_scalar_load(TB_I64, elements, i).i > 1)
            TBI_TRY(TBI_APPEND(&s->stages.arena, f->sizes,
                               f->elements.length + (size_t)i * sizeof(int64_t)));
    tbi_text_add_bytes(&f->elements, elements, bytes);
    return tbi_memory_status(!f->elements.failed);
}

static tb_status fetch(void *user, tb_graph *graph, tb_value value, void *elements) {
    search *s = user;
    const tbi_node *node = tbi_node_of(graph, value);
    if (!node->count)
        return TB_OK;
    if (s->query->shapes_only) {
        s->lacks_values = true;
        return tbi_fail(TB_ERROR_ARGUMENT, "the graph depends on the inputs' elements");
    }
    tbi_handover handover;
    /* The stage is cut also for a probe that is cached, since the next ones build on it. */
    tb_graph *stage =
        node->op == OP_INPUT ? NULL : tbi_next_stage(&s->stages, graph, value, &handover);
    const size_t bytes = (size_t)node->count * tb_dtype_size(node->dtype);
    TBI_TRY(find_elements(s, node, stage, &handover, elements, bytes));
    return note_fetched(s, node, elements, bytes);
}

static bool updates_in_place(void *user, int input) {
    const search *s = user;
    for (int i = 0; s->query->ties && i < s->model->source.output_count; i++)
        if (s->query->ties[i] == input)
            return !s->query->may_grow;
    return false;
}

static tb_status build_graph(search *s, tb_graph *graph) {
    const tbi_model_source *source = &s->model->source;
    TBI_TRY(tb_graph_status(graph));
    tb_value *inputs =
        TBI_NEW(&graph->arena, tb_value, source->input_count + source->optional_count);
    if (!inputs)
        return tbi_out_of_memory();
    for (int i = 0; i < s->key.input_count; i++) {
        const tb_tensor *input = s->query->inputs[i];
        int port = tbi_query_port(s->query, s->model, i);
        inputs[port] =
            tbi_input(graph, source->inputs[port].name, input->dtype, &input->view.shape);
    }
    graph->hooks = (tbi_graph_hooks){.fetch = fetch,
                                     .updates_in_place = updates_in_place,
                                     .spare_work = tbi_engine_on_cpu(&s->model->engine)
                                                       ? TBI_SPARE_WORK_ON_CPU
                                                       : TBI_SPARE_WORK_ON_GPU,
                                     .user = s};
    tb_status status = source->build(source->user, graph, inputs);
    /* Whether an output fits the input that it is tied to goes by its true shape. */
    const bool has_ties = s->query->ties && graph->outputs.count == source->output_count;
    for (int i = 0; status == TB_OK && has_ties && i < graph->outputs.count; i++)
        if (s->query->ties[i] >= 0)
            tbi_settle(graph, "tied output", graph->outputs.items[i].value);
    graph->hooks = (tbi_graph_hooks){0};
    TBI_TRY(status);
    TBI_TRY(tb_graph_status(graph));
    if (graph->outputs.count != source->output_count)
        return tbi_fail(TB_ERROR_INTERNAL, "the model's source made %d of its %d outputs",
                        graph->outputs.count, source->output_count);
    return TB_OK;
}

static void end_search(search *s) {
    if (s->query->kept) {
        tbi_kept_free(s->query->kept);
        *s->query->kept = s->kept;
    } else {
        tbi_kept_free(&s->kept);
    }
    tbi_arena_free(&s->stages.arena);
    tbi_text_free(&s->fetched.elements);
}

static tb_status ask_source(search *s, tb_graph **graph) {
    *graph = tb_graph_create();
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    tb_status status = tbi_float_mode_leave(&mode, build_graph(s, *graph));
    if (status != TB_OK || s->lacks_values) {
        tb_graph_free(*graph);
        *graph = NULL;
    }
    return s->lacks_values ? TB_OK : status;
}

tb_status tbi_model_build(tb_model *model, const tbi_query *query, tb_graph **graph) {
    search s = start_search(model, query);
    tb_status status = ask_source(&s, graph);
    end_search(&s);
    return status;
}

tb_status tbi_model_rehearse(tbi_survey *survey, const tbi_recipe *recipe, tb_graph **whole,
                             tbi_surveyed *last) {
    search s = start_search(survey->model, &recipe->query);
    s.recipe = recipe;
    s.survey = survey;
    const tb_status status = ask_source(&s, whole);
    if (*whole) {
        tbi_handover handover;
        tb_graph *stage = tbi_last_stage(&s.stages, *whole, &handover);
        *last = (tbi_surveyed){stage ? stage : tbi_graph_retain(*whole), usual_openness(&s), false};
    }
    end_search(&s);
    return status;
}

/* `handover` is NULL unless the graph is the last of several stages. */
static tb_status compile_outputs(search *s, tb_graph *graph, const tbi_handover *handover,
                                 tbi_program **program) {
    TBI_TRY(tb_graph_status(graph));
    tb_tensor *const *outputs = s->query->outputs;
    for (int i = 0; i < graph->outputs.count; i++) {
        const tbi_shape *shape = &tbi_node_of(graph, graph->outputs.items[i].value)->shape;
        if (outputs && outputs[i] && !tbi_is_cut(graph, graph->outputs.items[i].value))
            TBI_TRY(tbi_port_context(tbi_operand_check_shape(outputs[i], shape), "output",
                                     s->model->outputs, i));
    }
    tbi_cached made = {0};
    TBI_TRY(make_program(s, graph, outputs, s->query->ties, &made.program));
    tb_status status = tbi_program_add_excerpt(made.program, graph, TB_NO_VALUE);
    if (status == TB_OK && handover)
        status = tbi_set_handover(made.program, handover);
    if (status != TB_OK)
        tbi_program_release(made.program);
    TBI_TRY(status);
    TBI_TRY(s->recipe ? TB_OK : keep(s, made));
    *program = made.program;
    return TB_OK;
}

/* Leaves `*program` alone if the cache lacks it. */
static tb_status look_up(tb_model *model, const tbi_query *query, tbi_program **program) {
    search s = start_search(model, query);
    tb_status status = TB_OK;
    for (tbi_cached found; status == TB_OK && tbi_plan_cache_find(&model->cache, &s.key, &found);) {
        if (!found.probe) {
            *program = found.program;
            break;
        }
        if (query->shapes_only) {
            tbi_program_release(found.program);
            break;
        }
        status = follow_probe(&s, found, NULL, 0);
    }
    end_search(&s);
    return status;
}

static tb_status make(search s, tbi_program **program) {
    tb_graph *graph;
    tb_status status = ask_source(&s, &graph);
    if (graph) {
        tbi_handover handover;
        tb_graph *stage = tbi_last_stage(&s.stages, graph, &handover);
        status = compile_outputs(&s, stage ? stage : graph, stage ? &handover : NULL, program);
        tb_graph_free(stage);
    }
    if (graph && status == TB_OK && s.has_waited &&
        (status = tbi_model_note_wait(s.model, s.query, &s.fetched, graph)) != TB_OK) {
        tbi_program_release(*program);
        *program = NULL;
    }
    tb_graph_free(graph);
    end_search(&s);
    return status;
}

tb_status tbi_model_remake(tb_model *model, const tbi_recipe *recipe, tbi_program **program) {
    search s = start_search(model, &recipe->query);
    s.recipe = recipe;
    return make(s, program);
}

static tb_status make_missing(tb_model *model, const tbi_query *query, tbi_program **program) {
    tb_status status = make(start_search(model, query), program);
    tbi_plan_cache_shrink(&model->cache, &model->engine.weights, TBI_PLAN_BUDGET);
    /* Sizes are changing, so the blocks of earlier outputs and scratch would pile up. Unlike a
     * GPU's, the CPU's cost little to get again. */
    if (status == TB_OK && tbi_engine_on_cpu(&model->engine))
        (void)tb_memory_empty_cache(model->engine.device);
    return status;
}

tb_status tbi_model_select(tb_model *model, const tbi_query *query, tbi_program **program) {
    *program = NULL;
    const unsigned additions = atomic_load(&model->cache.additions);
    TBI_TRY(look_up(model, query, program));
    if (*program)
        return TB_OK;
    TBI_TRY(tbi_model_check_shapes(model, query));
    pthread_mutex_lock(&model->building);
    /* Another thread may have made it meanwhile. If none has, the probes need not run again. */
    tb_status status =
        atomic_load(&model->cache.additions) == additions ? TB_OK : look_up(model, query, program);
    if (status == TB_OK && !*program)
        status = make_missing(model, query, program);
    pthread_mutex_unlock(&model->building);
    return status;
}
