/* tb_model_profile. */
#include <stdlib.h>

#include "base/deadline.h"
#include "runtime/model/model.h"
#include "runtime/model/probe.h"
#include "runtime/tune/timing.h"

enum { MAX_REPEATS = 100000 };

typedef struct profile {
    tbi_program *program;
    int repeats;
    /* These have an entry a step. */
    double *seconds; /* of one call */
    int64_t *calls;
} profile;

/* Whole runs, so that each step finds the caches as the one before it left them. */
static tb_status time_on_cpu(const profile *p, const tbi_binding *binding) {
    size_t steps = (size_t)p->program->plan->steps.count, repeats = (size_t)p->repeats;
    double *samples = calloc(steps * repeats + 1, sizeof *samples);
    if (!samples)
        return tbi_out_of_memory();
    tb_status status = TB_OK;
    for (size_t run = 0; run < repeats; run++)
        for (size_t i = 0; i < steps && status == TB_OK; i++)
            if (p->calls[i])
                status =
                    tbi_time_call(p->program->choices[i].step, binding,
                                  p->program->engine->target.threads, &samples[i * repeats + run]);
    for (size_t i = 0; i < steps; i++)
        p->seconds[i] = tbi_median(p->repeats, samples + i * repeats);
    free(samples);
    return status;
}

static tb_status time_steps(void *user, const tbi_binding *binding, tb_stream *stream) {
    const profile *p = user;
    if (!stream)
        return time_on_cpu(p, binding);
    TBI_TRY(tb_stream_synchronize(stream));
    for (int i = 0; i < p->program->plan->steps.count; i++)
        if (p->calls[i])
            TBI_TRY(tbi_time_launch(&p->program->choices[i], binding, stream, p->repeats,
                                    &p->seconds[i]));
    return TB_OK;
}

static void report_steps(const profile *p, void (*report)(void *, const tb_kernel_time *),
                         void *user) {
    double start = 0;
    for (int i = 0; i < p->program->plan->steps.count; i++) {
        const tbi_step *planned = &p->program->plan->steps.items[i];
        const double calls = (double)p->calls[i];
        if (!p->calls[i])
            continue;
        report(user, &(tb_kernel_time){.size = sizeof(tb_kernel_time),
                                       .kernel = p->program->choices[i].step->name,
                                       .nodes = planned->label ? planned->label : "",
                                       .start = start,
                                       .seconds = calls * p->seconds[i],
                                       .flops = calls * planned->flops,
                                       .bytes = calls * planned->bytes,
                                       .calls = p->calls[i]});
        start += calls * p->seconds[i];
    }
}

static tb_status measure(profile *p, tb_model *model, const tbi_query *query) {
    TBI_TRY(tbi_model_select(model, query, &p->program));
    tbi_run run = {.params = query->params, .inspect = time_steps, .user = p};
    TBI_TRY(tbi_kept_feed(query->kept, p->program, tbi_query_input_count(query, model),
                          query->inputs, &run.inputs));
    p->seconds = calloc((size_t)p->program->plan->steps.count + 1, sizeof(double));
    run.calls = p->calls = calloc((size_t)p->program->plan->steps.count + 1, sizeof(int64_t));
    tb_tensor **outputs = calloc((size_t)p->program->output_count + 1, sizeof(tb_tensor *));
    tb_status status = p->seconds && p->calls && outputs
                           ? tbi_run_with_new_outputs(p->program, run, outputs)
                           : tbi_out_of_memory();
    for (int i = 0; outputs && i < p->program->output_count; i++)
        tb_tensor_free(outputs[i]);
    free(outputs);
    return status;
}

tb_status tb_model_profile(tb_model *model, int input_count, tb_tensor *const *inputs, int repeats,
                           void (*report)(void *user, const tb_kernel_time *), void *user) {
    TBI_TRY(tbi_model_check_inputs(model, input_count, inputs, NULL));
    if (repeats < 1 || repeats > MAX_REPEATS)
        return tbi_fail(TB_ERROR_ARGUMENT, "the number of repeats is %d, but must be 1 to %d",
                        repeats, MAX_REPEATS);
    if (!report)
        return tbi_fail(TB_ERROR_ARGUMENT, "the function to report to is NULL");
    /* Its params are zeros, so that a profile takes nothing from the model's random numbers. */
    tbi_kept kept = {0};
    tbi_query query = {.kept = &kept};
    TBI_TRY(tbi_query_feed(&query, model, input_count, inputs));
    profile p = {.repeats = repeats};
    tbi_deadline outer = tbi_deadline_begin(model->timeout);
    tb_status status = tbi_deadline_end(outer, measure(&p, model, &query));
    tbi_kept_free(&kept);
    tbi_query_free(&query);
    if (status == TB_OK)
        report_steps(&p, report, user);
    free(p.seconds);
    free(p.calls);
    tbi_program_release(p.program);
    return status;
}
