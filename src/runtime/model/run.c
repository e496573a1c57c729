/* tb_run: decides where each output is computed, and runs the program that fits. */
#include <stdlib.h>

#include "base/deadline.h"
#include "runtime/call/cache.h"
#include "runtime/model/model.h"
#include "runtime/model/probe.h"
#include "runtime/run/operand.h"

/* A model with no more inputs and outputs than this runs with no allocation. */
enum { LOCAL_PORTS = 256 };

/* Where one output goes. */
typedef struct destination {
    tb_tensor *tensor; /* the caller's, or the input that it is tied to; NULL for a new one */
    tb_tensor *handle; /* for the caller, if it gave no tensor for a tied output */
} destination;

typedef struct model_run {
    tb_model *model;
    tbi_feedback *feedback;        /* may be NULL */
    int input_count, output_count; /* the former counts the inputs that are fed */
    tbi_query query;
    tbi_kept kept;
    tb_tensor **outputs;
    tbi_span *spans; /* of the inputs, then of the outputs */
    /* For each output. */
    destination *destinations;
    tb_tensor **targets; /* what the program writes: the destinations, or new tensors */
    int *ties;           /* the input that it overwrites, or -1 */
} model_run;

static tb_status check_outputs(const model_run *r) {
    int count = r->model->source.output_count;
    if (r->output_count != count)
        return tbi_fail(TB_ERROR_ARGUMENT, "the model has %d output%s, not %d", count,
                        count == 1 ? "" : "s", r->output_count);
    if (count && !r->outputs)
        return tbi_fail(TB_ERROR_ARGUMENT, "the array of outputs is NULL");
    return TB_OK;
}

static int fed_input(const model_run *r, int output) {
    return r->feedback ? r->feedback->inputs[output] : -1;
}

static tb_status find_destination(const model_run *r, int output) {
    destination *d = &r->destinations[output];
    const int tie = r->model->ties && fed_input(r, output) < 0 ? r->model->ties[output] : -1;
    d->tensor = r->outputs[output] || tie < 0 ? r->outputs[output] : r->query.inputs[tie];
    if (!d->tensor)
        return TB_OK;
    TBI_TRY(tbi_model_check_device(r->model, d->tensor));
    TBI_TRY(tbi_operand_check_writable(d->tensor));
    const tbi_view *view = &d->tensor->view;
    return r->outputs[output] ? TB_OK
                              : tb_tensor_view(d->tensor, (int)view->shape.rank, view->shape.dims,
                                               view->strides, 0, &d->handle);
}

/* Staged tensors are read before the first step and written after the last, so never clash. */
static tbi_span span_on_device(const model_run *r, const tb_tensor *tensor) {
    return tensor && tensor->device == r->model->engine.device ? tbi_operand_span(tensor)
                                                               : (tbi_span){0};
}

/* An output that shares memory gets no target. If it is the very same elements as one input, and
 * shares none with anything else, it is tied to that input. */
static void place_output(const model_run *r, int output) {
    const tb_tensor *tensor = r->destinations[output].tensor;
    const int own = r->input_count + output;
    int overlaps = 0, other = 0;
    for (int j = 0; j < r->input_count + r->output_count; j++)
        if (j != own && tbi_spans_overlap(r->spans[own], r->spans[j]) && !overlaps++)
            other = j;
    if (overlaps)
        r->targets[output] = NULL;
    if (overlaps == 1 && other < r->input_count && tensor->dtype == r->query.inputs[other]->dtype &&
        tbi_operands_coincide(tensor, r->query.inputs[other]))
        r->ties[output] = other;
}

static void choose_targets(model_run *r) {
    bool any = false;
    for (int i = 0; i < r->output_count; i++) {
        any |= (r->targets[i] = r->destinations[i].tensor) != NULL;
        r->spans[r->input_count + i] = span_on_device(r, r->targets[i]);
    }
    for (int i = 0; any && i < r->input_count; i++)
        r->spans[i] = span_on_device(r, r->query.inputs[i]);
    for (int i = 0; i < r->output_count; i++) {
        r->ties[i] = fed_input(r, i);
        if (r->targets[i])
            place_output(r, i);
        if (r->ties[i] >= 0)
            r->query.ties = r->ties;
    }
}

/* Takes away the targets that `program` cannot write directly, and says whether there were any. */
static bool drop_targets(const model_run *r, const tbi_program *program) {
    bool dropped = false;
    for (int i = 0; i < r->output_count; i++)
        if (r->targets[i] &&
            !tbi_operand_can_hold(r->targets[i],
                                  program->ports[program->input_count + i].read_back)) {
            r->targets[i] = NULL;
            dropped = true;
        }
    return dropped;
}

static tb_status select_program(model_run *r, tbi_program **program) {
    for (int i = 0; i < r->output_count; i++)
        TBI_TRY(tbi_port_context(find_destination(r, i), "output", r->model->outputs, i));
    choose_targets(r);
    TBI_TRY(tbi_model_select(r->model, &r->query, program));
    while (drop_targets(r, *program)) {
        tbi_program_release(*program);
        TBI_TRY(tbi_model_select(r->model, &r->query, program));
    }
    for (int i = 0; i < r->output_count; i++)
        if ((*program)->ports[(*program)->input_count + i].cut_axes)
            r->targets[i] = NULL;
    return TB_OK;
}

static tb_status check_fit(const model_run *r, int output, const tbi_program_port *port) {
    const int fed = fed_input(r, output);
    const tb_tensor *tensor = fed < 0 ? r->destinations[output].tensor : r->query.inputs[fed];
    if (tensor && tensor->dtype != port->dtype)
        return tbi_fail(TB_ERROR_ARGUMENT, "the tensor is %s, but the result is %s",
                        tb_dtype_name(tensor->dtype), tb_dtype_name(port->dtype));
    if (tensor && fed >= 0 && !r->query.may_grow && !port->tied && tb_tensor_count(tensor))
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "it has shape %s and feeds an input of shape %s, so the state cannot have "
                        "a fixed capacity",
                        TBI_SHAPE_TEXT(port->view.shape), TBI_SHAPE_TEXT(tensor->view.shape));
    return tensor && fed < 0 && !port->cut_axes ? tbi_operand_check_shape(tensor, &port->view.shape)
                                                : TB_OK;
}

static tb_status run_program(const model_run *r, tbi_program *program) {
    for (int i = 0; i < r->output_count; i++)
        TBI_TRY(tbi_port_context(check_fit(r, i, &program->ports[program->input_count + i]),
                                 "output", r->model->outputs, i));
    tbi_run run = {.params = r->query.params,
                   .stream = r->query.stream,
                   .began_updates = r->feedback ? &r->feedback->began_updates : NULL};
    TBI_TRY(tbi_kept_feed(r->query.kept, program, r->input_count, r->query.inputs, &run.inputs));
    TBI_TRY(tbi_run_with_new_outputs(program, run, r->targets));
    for (int i = 0; program->has_cuts && i < r->output_count; i++)
        if (r->destinations[i].tensor && r->targets[i])
            TBI_TRY(tbi_port_context(
                tbi_operand_check_shape(r->destinations[i].tensor, &r->targets[i]->view.shape),
                "output", r->model->outputs, i));
    for (int i = 0; i < r->output_count; i++) {
        tb_tensor *wanted = r->destinations[i].tensor;
        if (wanted && r->targets[i] && wanted != r->targets[i])
            TBI_TRY(tbi_copy_tensor(wanted, r->targets[i], r->query.stream));
    }
    return TB_OK;
}

static tb_status select_and_run(model_run *r) {
    tbi_program *program;
    TBI_TRY(select_program(r, &program));
    tb_status status = run_program(r, program);
    tbi_program_release(program);
    return status;
}

/* Gives the caller the tensors that it has asked for, and frees the others that were made. */
static void hand_over(const model_run *r, tb_status status) {
    for (int i = 0; i < r->output_count; i++) {
        const destination *d = &r->destinations[i];
        tb_tensor *made = d->tensor ? d->handle : r->targets[i];
        if (d->tensor && r->targets[i] != d->tensor)
            tb_tensor_free(r->targets[i]);
        if (status != TB_OK)
            tb_tensor_free(made);
        else if (made)
            r->outputs[i] = made;
    }
}

static tb_status run_model(model_run *r) {
    for (int i = 0; i < r->output_count; i++) {
        r->destinations[i] = (destination){0};
        r->targets[i] = NULL;
    }
    r->query.outputs = r->targets;
    tbi_draws_next(&r->model->draws, r->query.params);
    tbi_deadline outer = tbi_deadline_begin(r->model->timeout);
    r->query.kept = &r->kept;
    tb_status status = select_and_run(r);
    tbi_kept_free(&r->kept);
    hand_over(r, status);
    return tbi_deadline_end(outer, status);
}

static tb_status run_with_many_ports(model_run *r) {
    tbi_arena arena = {0};
    r->spans = TBI_NEW(&arena, tbi_span, r->input_count + r->output_count);
    r->destinations = TBI_NEW(&arena, destination, r->output_count);
    r->targets = TBI_NEW(&arena, tb_tensor *, r->output_count);
    r->ties = TBI_NEW(&arena, int, r->output_count);
    bool allocated = r->spans && r->destinations && r->targets && r->ties;
    tb_status status = allocated ? run_model(r) : tbi_out_of_memory();
    tbi_arena_free(&arena);
    return status;
}

tb_status tbi_model_run(tb_model *model, int input_count, tb_tensor *const *inputs,
                        int output_count, tb_tensor **outputs, tb_stream *stream,
                        tbi_feedback *feedback) {
    tbi_span spans[LOCAL_PORTS];
    destination destinations[LOCAL_PORTS];
    tb_tensor *targets[LOCAL_PORTS];
    int ties[LOCAL_PORTS];
    model_run r = {.model = model,
                   .feedback = feedback,
                   .output_count = output_count,
                   .query = {.stream = stream, .may_grow = feedback && feedback->may_grow},
                   .outputs = outputs,
                   .spans = spans,
                   .destinations = destinations,
                   .targets = targets,
                   .ties = ties};
    TBI_TRY(tbi_model_check_inputs(model, input_count, inputs, stream));
    TBI_TRY(check_outputs(&r));
    TBI_TRY(tbi_query_feed(&r.query, model, input_count, inputs));
    r.input_count = tbi_query_input_count(&r.query, model);
    tb_status status =
        r.input_count + output_count <= LOCAL_PORTS ? run_model(&r) : run_with_many_ports(&r);
    tbi_query_free(&r.query);
    return status;
}

tb_status tb_run(tb_model *model, int input_count, tb_tensor *const *inputs, int output_count,
                 tb_tensor **outputs, tb_stream *stream) {
    return tbi_model_run(model, input_count, inputs, output_count, outputs, stream, NULL);
}
