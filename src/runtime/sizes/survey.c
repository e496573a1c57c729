#include "runtime/sizes/survey.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"
#include "base/modes.h"
#include "base/thread_pool.h"

enum { PLANS_A_GRAPH = 1 + TBI_SURVEY_TIE_SETS };

/* What one thread makes of one graph. */
typedef struct outcome {
    tbi_plan *plans[PLANS_A_GRAPH];
    tb_status status;
    char message[512];
} outcome;

typedef struct batch {
    const tbi_survey *survey;
    outcome *outcomes;
} batch;

/* As for a run on dense tensors. */
static tb_status make_plans(const batch *b, tbi_surveyed surveyed, tbi_plan **plans) {
    tb_graph *graph = surveyed.graph;
    TBI_TRY(tb_graph_status(graph));
    tbi_target target = b->survey->model->engine.target;
    target.open = surveyed.open;
    tbi_view *views = TBI_NEW(&graph->arena, tbi_view, graph->inputs.count + graph->outputs.count);
    for (int i = 0; i < (surveyed.is_probe ? 1 : PLANS_A_GRAPH); i++) {
        const int *ties = i ? b->survey->ties[i - 1] : NULL;
        tbi_request request = {.open = target.open};
        TBI_TRY(tbi_request_outputs(graph, &(tbi_plan_key){0}, ties, views, &request));
        if (!i || request.ties)
            TBI_TRY(tbi_make_plan(&request, &target, &plans[i]));
    }
    return TB_OK;
}

static void plan_graph(const void *context, int64_t index, int worker) {
    (void)worker;
    const batch *b = context;
    outcome *own = &b->outcomes[index];
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    own->status = tbi_float_mode_leave(&mode, make_plans(b, b->survey->waiting[index], own->plans));
    if (own->status != TB_OK)
        snprintf(own->message, sizeof own->message, "%.500s", tb_last_error());
}

static tb_status note_step(tbi_survey *s, const tbi_step *step) {
    const tbi_saved_cache *saved = s->model->engine.saved;
    const tbi_hash key = tbi_code_key(step->source);
    if (tbi_hash_table_find(&s->sources, key) >= 0 ||
        (saved && tbi_saved_table_find(&saved->code, key)))
        return TB_OK;
    if (s->jobs.count >= s->most_kernels)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "these shapes need more than %d kernels%s%s",
                        s->most_kernels,
                        step->open ? "" : ", since each size has its own kernel for ",
                        step->open ? "" : step->name);
    const tbi_compile_job job = {
        .name = tbi_arena_copy(&s->arena, step->name, strlen(step->name) + 1),
        .source = tbi_arena_copy(&s->arena, step->source, strlen(step->source) + 1)};
    TBI_TRY(tbi_memory_status(!s->arena.failed && tbi_hash_table_add(&s->arena, &s->sources, key)));
    return TBI_APPEND(&s->arena, s->jobs, job);
}

static tb_status note_outcome(tbi_survey *s, const outcome *o) {
    if (o->status != TB_OK)
        return tbi_fail(o->status, "%s", o->message);
    for (int k = 0; k < PLANS_A_GRAPH; k++)
        for (int i = 0; o->plans[k] && i < o->plans[k]->steps.count; i++)
            TBI_TRY(note_step(s, &o->plans[k]->steps.items[i]));
    return TB_OK;
}

static void drop_waiting(tbi_survey *s) {
    while (s->waiting_count)
        tb_graph_free(s->waiting[--s->waiting_count].graph);
}

static tb_status plan_waiting(tbi_survey *s) {
    tbi_arena arena = {0};
    batch b = {s, TBI_NEW(&arena, outcome, s->waiting_count)};
    TBI_TRY(tbi_memory_status(b.outcomes));
    tbi_parallel(s->model->engine.target.threads, s->waiting_count, plan_graph, &b);
    tb_status status = tbi_deadline_status();
    for (int i = 0; i < s->waiting_count; i++) {
        status = status == TB_OK ? note_outcome(s, &b.outcomes[i]) : status;
        for (int k = 0; k < PLANS_A_GRAPH; k++)
            tbi_plan_free(b.outcomes[i].plans[k]);
    }
    drop_waiting(s);
    tbi_arena_free(&arena);
    return status;
}

tb_status tbi_survey_add(tbi_survey *s, tbi_surveyed surveyed) {
    s->waiting[s->waiting_count++] = surveyed;
    return s->waiting_count < tbi_min(s->model->engine.target.threads, TBI_SURVEY_BATCH)
               ? TB_OK
               : plan_waiting(s);
}

tb_status tbi_survey_compile(tbi_survey *s) {
    const tbi_engine *engine = &s->model->engine;
    TBI_TRY(plan_waiting(s));
    return tbi_compile_functions(engine->device, s->jobs.count, s->jobs.items, engine->progress,
                                 engine->user);
}

void tbi_survey_free(tbi_survey *s) {
    drop_waiting(s);
    for (int i = 0; i < s->jobs.count; i++)
        tbi_function_release(s->jobs.items[i].function);
    tbi_arena_free(&s->arena);
}
