/* A program's life. */
#include "runtime/program/program.h"

#include <stdlib.h>

#include "base/modes.h"
#include "graph/counted/cuts.h"
#include "passes/cuts.h"
#include "runtime/run/step.h"
#include "runtime/tune/tune.h"

void tbi_program_use_step(tbi_program *program, const tbi_step *step) {
    for (int i = 0; i < step->arg_count; i++)
        if (tbi_names_buffer(&step->args[i]))
            program->places[step->args[i].index].used = true;
}

static void use_regions(tbi_program *program) {
    for (int i = 0; i < program->plan->regions.count; i++) {
        const tbi_region *region = &program->plan->regions.items[i];
        for (int k = 0; k < region->held.count; k++)
            program->places[region->held.items[k]].used = true;
    }
}

static void describe_ports(tbi_program *program, const tbi_request *request) {
    const tb_graph *graph = request->graph;
    const int ports = program->input_count + request->output_count;
    if (program->has_cuts)
        program->ports[ports] = (tbi_program_port){
            .dtype = TB_I64,
            .view = tbi_view_dense(&(tbi_shape){1, {tbi_count_cut_axes(request)}})};
    for (int i = 0; i < ports; i++) {
        int output = i - program->input_count;
        const tbi_node *node = tbi_node_of(graph, output < 0 ? graph->inputs.items[i].value
                                                             : request->outputs[output]);
        const tbi_view *views = output < 0 ? request->input_views : request->output_views;
        program->ports[i].dtype = node->dtype;
        program->ports[i].cut_axes = tbi_cut_axes(node);
        program->ports[i].tied = output >= 0 && request->ties && request->ties[output] >= 0;
        program->has_ties |= program->ports[i].tied;
        program->ports[i].view = views && !program->ports[i].tied ? views[output < 0 ? i : output]
                                                                  : tbi_view_dense(&node->shape);
    }
}

static tb_status load_choices(tbi_program *program) {
    tbi_plan *plan = program->plan;
    const tbi_step **steps = TBI_NEW(&plan->arena, const tbi_step *, plan->steps.count);
    tbi_function **functions = TBI_NEW(&plan->arena, tbi_function *, plan->steps.count);
    if (!steps || !functions)
        return tbi_out_of_memory();
    for (int i = 0; i < plan->buffers.count; i++)
        program->places[i].used = false;
    for (int i = 0; i < plan->steps.count; i++) {
        steps[i] = program->choices[i].step;
        tbi_program_use_step(program, steps[i]);
    }
    use_regions(program);
    tb_status status = tbi_program_load(program, plan->steps.count, steps, functions);
    for (int i = 0; i < plan->steps.count; i++)
        program->choices[i].function = functions[i];
    return status;
}

static void note_needs(tbi_program *program) {
    const tbi_plan *plan = program->plan;
    bool on_gpu = !tbi_engine_on_cpu(program->engine);
    program->records =
        on_gpu && !program->engine->for_calls && plan->steps.count > TBI_MAX_DIRECT_LAUNCHES;
    program->needs_workspace = program->records;
    for (int i = 0; i < plan->buffers.count; i++) {
        const tbi_buffer *buffer = &plan->buffers.items[i];
        if (!program->places[i].used)
            continue;
        switch (buffer->kind) {
        case TBI_BUFFER_INPUT: program->ports[buffer->index].used = true; break;
        case TBI_BUFFER_OUTPUT:
            program->ports[program->input_count + buffer->index].used = true;
            break;
        case TBI_BUFFER_CONSTANT: program->has_weights = true; break;
        case TBI_BUFFER_SCRATCH: program->needs_workspace = true; break;
        default: break;
        }
    }
}

static bool can_fault(const tbi_plan *plan, const tbi_step *step) {
    for (const tbi_step_arg *arg = step->args; arg < step->args + step->arg_count; arg++)
        if (tbi_names_buffer(arg) && plan->buffers.items[arg->index].kind == TBI_BUFFER_FAULT &&
            tbi_records_can_fault(plan, arg->index))
            return true;
    return false;
}

static void note_faults(tbi_program *program) {
    for (int i = 0; i < program->plan->steps.count; i++)
        if (can_fault(program->plan, program->choices[i].step))
            program->faulting_steps = i + 1;
}

static void note_read(tbi_program *program, int index) {
    const tbi_buffer *buffer = index < 0 ? NULL : &program->plan->buffers.items[index];
    if (buffer && buffer->kind == TBI_BUFFER_OUTPUT)
        program->ports[program->input_count + buffer->index].read_back = true;
}

static void note_reads(tbi_program *program) {
    for (int i = 0; i < program->plan->kernels.count; i++) {
        const tbi_kernel *k = &program->plan->kernels.items[i];
        for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
            if (instr->access >= 0 && instr->op != OP_STORE)
                note_read(program, k->accesses[instr->access].buffer);
        for (int j = 0; j < k->operand_count; j++)
            note_read(program, k->operands[j].buffer);
    }
}

static tb_status check_args(const tbi_engine *engine, const tbi_step *step) {
    if (step->arg_count > TBI_MAX_ARGS)
        return tbi_fail(TB_ERROR_INTERNAL, "kernel %s takes more than %d arguments", step->name,
                        TBI_MAX_ARGS);
    int buffers = 0, most_buffers = engine->target.device->max_buffers;
    for (int i = 0; i < step->arg_count; i++)
        buffers += tbi_names_buffer(&step->args[i]);
    if (most_buffers && buffers > most_buffers)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "kernel %s has %d buffers, and %s allows %d",
                        step->name, buffers, tbi_device_label(engine->device), most_buffers);
    int bytes = 8 * (step->arg_count + buffers), most = engine->target.device->max_arg_bytes;
    if (most && bytes > most)
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "kernel %s has %d bytes of arguments, and %s allows %d", step->name, bytes,
                        tbi_device_label(engine->device), most);
    return TB_OK;
}

static tb_status check_steps(const tbi_engine *engine, int count, const tbi_step *steps) {
    for (int i = 0; i < count; i++)
        for (int j = 0; j <= steps[i].rival_count; j++)
            TBI_TRY(check_args(engine, tbi_candidate(&steps[i], j)));
    return TB_OK;
}

static bool is_saved(const tbi_saved_cache *saved, const tbi_plan *plan) {
    for (int i = 0; i < plan->steps.count; i++)
        if (!tbi_saved_table_find(&saved->code, tbi_code_key(plan->steps.items[i].source)))
            return false;
    return true;
}

/* A saved model has exact kernels for the shapes that were prepared, and open ones for those that
 * were run. Whichever are there are taken, the wanted kind first, so that no compiler is needed. */
static tb_status make_plan(const tbi_program *program, const tbi_request *request,
                           tbi_plan **plan) {
    const tbi_openness kinds[] = {request->open, TBI_EXACT, TBI_OPEN_ROWS, TBI_OPEN_SIDES};
    const tbi_engine *engine = program->engine;
    tbi_target target = engine->target;
    target.device = &program->limits->planned;
    const bool has_code =
        engine->saved && engine->saved->code.count && !target.tune && !tbi_engine_on_cpu(engine);
    for (int i = 0; has_code && i < TBI_COUNT(kinds); i++) {
        if (i && kinds[i] == request->open)
            continue;
        target.open = kinds[i];
        TBI_TRY(tbi_make_plan(request, &target, plan));
        if (is_saved(engine->saved, *plan))
            return TB_OK;
        tbi_plan_free(*plan);
    }
    target.open = request->open;
    return tbi_make_plan(request, &target, plan);
}

static tb_status complete(tbi_program *program, const tbi_request *request) {
    TBI_TRY(make_plan(program, request, &program->plan));
    tbi_plan *plan = program->plan;
    program->ports =
        TBI_NEW(&plan->arena, tbi_program_port, program->input_count + program->output_count);
    program->choices = TBI_NEW(&plan->arena, tbi_choice, plan->steps.count);
    program->places = TBI_NEW(&plan->arena, tbi_place, plan->buffers.count);
    if (!program->ports || !program->choices || !program->places)
        return tbi_out_of_memory();
    describe_ports(program, request);
    TBI_TRY(check_steps(program->engine, plan->steps.count, plan->steps.items));
    for (int i = 0; i < plan->alternatives.count; i++) {
        const tbi_alternative *other = &plan->alternatives.items[i];
        TBI_TRY(check_steps(program->engine, other->step_count, other->steps));
    }
    for (int i = 0; i < plan->steps.count; i++)
        program->choices[i].step = &plan->steps.items[i];
    if (program->engine->target.tune)
        TBI_TRY(tbi_program_tune(program));
    TBI_TRY(load_choices(program));
    note_needs(program);
    note_faults(program);
    note_reads(program);
    return tbi_program_lay_out(program);
}

static void set_bytes(tbi_program *program, uint64_t bytes) {
    tbi_device_count_plans(program->engine->device, (int64_t)(bytes - program->bytes));
    program->bytes = bytes;
}

/* `built` is the graph that it was made from, if nothing else keeps that. */
static void count_bytes(tbi_program *program, const tb_graph *built) {
    const tbi_plan *plan = program->plan;
    uint64_t bytes = sizeof *program + tbi_plan_bytes(plan) + tbi_excerpt_bytes(program->excerpt);
    bytes += built ? tbi_arena_bytes(&built->arena) : 0;
    for (int i = 0; program->records && i < plan->steps.count; i++)
        bytes += sizeof(tbi_launch) + (size_t)program->choices[i].step->arg_count * sizeof(tbi_arg);
    set_bytes(program, bytes);
}

tb_status tbi_program_strip(tbi_program *program) {
    TBI_TRY(tbi_plan_strip(program->plan));
    count_bytes(program, NULL);
    return TB_OK;
}

tb_status tbi_program_add_excerpt(tbi_program *program, tb_graph *graph, tb_value result) {
    if (tbi_engine_on_cpu(program->engine) || !(result || program->faulting_steps))
        return TB_OK;
    TBI_TRY(tbi_excerpt_create(graph, result, &program->excerpt));
    set_bytes(program, program->bytes + tbi_excerpt_bytes(program->excerpt));
    return TB_OK;
}

static tb_status create_within(tbi_limits *limits, tbi_engine *engine, const tbi_request *request,
                               tbi_program **program) {
    tbi_program *made = calloc(1, sizeof *made);
    if (!made)
        return tbi_out_of_memory();
    atomic_init(&made->references, 1);
    made->engine = engine;
    made->limits = limits;
    made->input_count = request->graph->inputs.count;
    made->has_cuts = tbi_count_cut_axes(request);
    made->output_count = request->output_count + made->has_cuts;
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    tb_status status = tbi_float_mode_leave(&mode, complete(made, request));
    made->limits = NULL;
    if (status != TB_OK) {
        tbi_program_release(made);
        return status;
    }
    count_bytes(made, request->graph->parent ? NULL : request->graph);
    *program = made;
    return TB_OK;
}

/* Each program starts from the device's own limits, so that no plan depends on earlier ones. */
tb_status tbi_program_create(tbi_engine *engine, const tbi_request *request,
                             tbi_program **program) {
    tbi_limits limits = {*engine->target.device, *engine->target.device};
    tb_status status;
    do
        status = create_within(&limits, engine, request, program);
    while (status == TB_ERROR_UNSUPPORTED && tbi_limits_lower(&limits));
    return tbi_engine_make_room(engine, status);
}

tbi_program *tbi_program_retain(tbi_program *program) {
    if (program)
        atomic_fetch_add_explicit(&program->references, 1, memory_order_relaxed);
    return program;
}

void tbi_program_release(tbi_program *program) {
    if (!program || atomic_fetch_sub(&program->references, 1) != 1)
        return;
    set_bytes(program, 0);
    tbi_replays_free(program);
    tbi_excerpt_free(program->excerpt);
    for (int i = 0; program->choices && i < program->plan->steps.count; i++)
        if (program->choices[i].function)
            tbi_function_release(program->choices[i].function);
    for (int i = 0; program->places && i < program->plan->buffers.count; i++)
        tbi_weight_release(&program->engine->weights, program->places[i].weight);
    tbi_plan_free(program->plan);
    free(program);
}
