#include "runtime/sizes/cover.h"

#include <stdlib.h>

#include "base/deadline.h"
#include "device/functions.h"
#include "runtime/sizes/ranges.h"
#include "runtime/sizes/survey.h"
#include "tombac/state.h"

enum { MOST_KERNELS = 4096 };
/* The survey's sets of ties. */
enum { MODEL, STATE };

static tb_status build_shapes(tb_model *model, const tbi_shape *shapes, tb_port *ports,
                              const int *ties, tb_graph **graph) {
    for (int i = 0; i < model->source.input_count; i++)
        ports[i] = (tb_port){.rank = (int)shapes[i].rank, .shape = shapes[i].dims};
    tb_tensor **inputs;
    TBI_TRY(tbi_model_stand_ins(model, model->source.input_count, ports, &inputs));
    const tbi_query query = {.inputs = inputs, .ties = ties, .shapes_only = true};
    tb_status status = tbi_model_check_shapes(model, &query);
    pthread_mutex_lock(&model->building);
    status = status == TB_OK ? tbi_model_build(model, &query, graph) : status;
    pthread_mutex_unlock(&model->building);
    free(inputs);
    return status;
}

tb_status tbi_build_listed(tb_model *model, const tbi_shape_list *list, int64_t index,
                           const int *ties, tb_graph **graph) {
    *graph = NULL;
    const size_t count = (size_t)model->source.input_count;
    tbi_shape *shapes = calloc(count + 1, sizeof(tbi_shape) + sizeof(tb_port));
    if (!shapes)
        return tbi_out_of_memory();
    list->get(list->user, index, shapes);
    const tb_status status = build_shapes(model, shapes, (tb_port *)(shapes + count), ties, graph);
    free(shapes);
    TBI_TRY(tbi_deadline_status());
    if (status == TB_OK && !*graph)
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "this model's graph depends on the elements of an input, so it cannot be "
                        "made from shapes alone");
    const bool refused =
        status == TB_ERROR_ARGUMENT || status == TB_ERROR_UNSUPPORTED || status == TB_ERROR_DATA;
    return refused ? TB_OK : status;
}

/* The ties of a run through a state that names no pairs of its own; NULL if it would hold nothing.
 */
static tb_status ties_of_state(tb_model *model, tbi_arena *arena, const int **result) {
    tb_state *state;
    const tb_status status = tb_state_create(model, NULL, &state);
    if (status != TB_OK)
        return status == TB_ERROR_ARGUMENT ? TB_OK : status;
    int *ties = TBI_NEW(arena, int, model->source.output_count);
    bool differs = false;
    for (int i = 0; ties && i < model->source.output_count; i++) {
        const int fed = tb_state_fed_input(state, i), tied = tb_model_tied_input(model, i);
        ties[i] = fed >= 0 ? fed : tied;
        differs |= ties[i] != tied;
    }
    tb_state_free(state);
    *result = differs ? ties : NULL;
    return tbi_memory_status(ties);
}

static tb_status visit(tbi_survey *s, const tbi_shape_list *list, int64_t index, const int *ties,
                       bool *any) {
    tb_graph *graph;
    TBI_TRY(tbi_build_listed(s->model, list, index, ties, &graph));
    *any |= graph != NULL;
    if (graph && !tbi_engine_on_cpu(&s->model->engine))
        return tbi_survey_add(s, (tbi_surveyed){.graph = graph,
                                                .open = tbi_source_openness(
                                                    &s->model->source, &s->model->engine.target)});
    tb_graph_free(graph);
    return TB_OK;
}

/* A decoder may build another graph for a state whose cache has a fixed capacity. It then needs its
 * inputs' elements in any other run, and only that state is served. */
static tb_status choose_runs(const tbi_survey *s, const tbi_shape_list *list, bool *only_state) {
    tb_graph *graph = NULL;
    tb_status status = TB_OK;
    for (int64_t i = 0; s->ties[STATE] && i < list->count && status == TB_OK && !graph; i++)
        status = tbi_build_listed(s->model, list, i, NULL, &graph);
    tb_graph_free(graph);
    *only_state = status == TB_ERROR_UNSUPPORTED;
    return *only_state ? TB_OK : status;
}

static tb_status visit_all(tbi_survey *s, const tbi_shape_list *list) {
    const tbi_engine *engine = &s->model->engine;
    /* The CPU has no kernels to find, but a recording may gain a path. */
    const bool builds = !tbi_engine_on_cpu(engine) || !s->model->source.file_count;
    bool any = false, only_state;
    TBI_TRY(choose_runs(s, list, &only_state));
    for (int64_t i = 0; i < list->count && (builds || !any); i++) {
        TBI_TRY(only_state ? TB_OK : visit(s, list, i, NULL, &any));
        TBI_TRY(s->ties[STATE] ? visit(s, list, i, s->ties[STATE], &any) : TB_OK);
        if (engine->progress && builds && (any || i + 1 < list->count))
            engine->progress(engine->user, "planning shapes", (int)i + 1, (int)list->count);
    }
    return any ? TB_OK : tbi_context(TB_ERROR_ARGUMENT, "the model takes no shape in the ranges");
}

static tb_status cover(tbi_survey *s, tbi_prepared_range *range) {
    tb_model *model = s->model;
    if (model->engine.target.tune && !tbi_engine_on_cpu(&model->engine))
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "a tuned model has kernels for single shapes, not for ranges");
    TBI_TRY(ties_of_state(model, &s->arena, &s->ties[STATE]));
    TBI_TRY(visit_all(s, &range->shapes));
    TBI_TRY(tbi_survey_compile(s));
    range->kernels = TBI_NEW(&range->arena, tbi_function *, s->jobs.count);
    TBI_TRY(tbi_memory_status(range->kernels));
    for (int i = 0; i < s->jobs.count; i++)
        tbi_function_retain(range->kernels[range->kernel_count++] = s->jobs.items[i].function);
    return TB_OK;
}

tb_status tb_model_prepare_ranges(tb_model *model, int count, const tb_range *ranges) {
    if (!model)
        return tbi_fail(TB_ERROR_ARGUMENT, "the model is NULL");
    if (count < 0 || (count && !ranges))
        return tbi_fail(TB_ERROR_ARGUMENT, "there are %d ranges, but no array of them", count);
    tbi_prepared_range range = {0};
    tbi_survey survey = {.model = model, .most_kernels = MOST_KERNELS, .ties[MODEL] = model->ties};
    const tbi_deadline outer = tbi_deadline_begin(model->timeout);
    tb_status status = tbi_read_ranges(&model->source, count, ranges, &range.arena, &range.shapes);
    if (status == TB_OK)
        status = cover(&survey, &range);
    tbi_survey_free(&survey);
    if (status == TB_OK)
        status = tbi_prepared_add_range(&model->prepared, &range);
    if (status != TB_OK)
        tbi_prepared_range_free(&range);
    return tbi_deadline_end(outer, status);
}
