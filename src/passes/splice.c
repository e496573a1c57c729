/* Moves the steps of a planned body into the plan that holds its node. The body's buffers become
 * that plan's, so all that follows sees one plan: the kernels compile together, the weights are
 * shared, and scratch memory is placed once. */
#include "graph/copy.h"
#include "passes/bodies.h"

typedef struct splicer {
    tbi_plan *plan;
    const tbi_kernel *kernel;
    tbi_region *region; /* until it is added to the plan */
    tbi_arena arena;
    int first_site; /* the body's first fault site in the plan */

    const tbi_planned_body *body;
    int *buffers; /* the plan's, for each of the body's */
} splicer;

/* Buffers */

static int add_buffer(const splicer *s, tbi_buffer buffer) {
    TBI_APPEND(&s->plan->arena, s->plan->buffers, buffer);
    return s->plan->buffers.count - 1;
}

static void hold(const splicer *s, int buffer) {
    TBI_APPEND(&s->plan->arena, s->region->held, buffer);
}

static int buffer_of_port(const splicer *s, int index) {
    const tbi_body_port *port = &s->body->ports.items[index];
    const tbi_buffer *own = &s->body->plan->buffers.items[index];
    const int whole = s->kernel->operands[port->slot].buffer;
    return port->is_row
               ? add_buffer(s, (tbi_buffer){TBI_BUFFER_ROW, own->dtype, own->count, whole,
                                            .offset = port->offset, .stride = port->stride})
               : whole;
}

/* The input and the output take turns in the result's buffer and in a spare one. */
static void swap_buffers(const splicer *s, int input, int output) {
    const tbi_buffer *own = &s->body->plan->buffers.items[input];
    const int result = s->buffers[input];
    const int spare =
        add_buffer(s, (tbi_buffer){TBI_BUFFER_SCRATCH, own->dtype, .count = own->count});
    tbi_buffer turn = {TBI_BUFFER_ALTERNATING, own->dtype, own->count, result, .other = spare};
    s->buffers[input] = add_buffer(s, turn);
    turn.index = spare;
    turn.other = result;
    s->buffers[output] = add_buffer(s, turn);
    hold(s, spare);
    TBI_APPEND(&s->plan->arena, s->region->swapped, s->buffers[input]);
}

/* The plan's graph gets the body's constants. For each of those values: its copy. */
static const tb_value *copy_constants(splicer *s) {
    const tb_graph *from = s->body->plan->graph;
    tb_value *copies = TBI_NEW(&s->arena, tb_value, from->nodes.count);
    for (tb_value v = 1; copies && v < from->nodes.count; v++)
        if (tbi_node_of(from, v)->constant)
            tbi_graph_copy_node(s->plan->graph, from, v, copies);
    return copies;
}

static tb_status add_buffers(splicer *s) {
    const tbi_plan *from = s->body->plan;
    const int ports = s->body->ports.count, inputs = from->graph->inputs.count;
    const tb_value *constants = copy_constants(s);
    s->buffers = TBI_NEW(&s->arena, int, from->buffers.count);
    TBI_TRY(tbi_memory_status(constants && s->buffers));
    for (int i = 0; i < ports; i++)
        s->buffers[i] = buffer_of_port(s, i);
    for (int i = inputs; i < ports; i++)
        if (s->body->swapped[i - inputs])
            swap_buffers(s, s->body->ties[i - inputs], i);
    for (int i = 0; i < from->buffers.count; i++) {
        tbi_buffer own = from->buffers.items[i];
        if (own.kind == TBI_BUFFER_INPUT || own.kind == TBI_BUFFER_OUTPUT)
            continue;
        if (own.kind == TBI_BUFFER_CONSTANT)
            own.index = constants[own.index];
        else if (own.kind == TBI_BUFFER_FAULT)
            own.index += s->first_site;
        if (tbi_moves_with_trips(&own)) {
            own.index = s->buffers[own.index];
            own.other = s->buffers[own.other];
            own.depth++;
        }
        s->buffers[i] = add_buffer(s, own);
    }
    return s->plan->arena.failed ? tbi_out_of_memory() : tb_graph_status(s->plan->graph);
}

static void move_buffer(const splicer *s, int *buffer) {
    if (*buffer >= 0)
        *buffer = s->buffers[*buffer];
}

/* Steps. What these return is only good if the plan's arenas have not failed. */

static const tbi_kernel *moved_kernel(const splicer *s, const tbi_kernel *kernel) {
    tbi_kernel *k = tbi_kernel_copy(&s->plan->descriptions, kernel);
    for (int i = 0; k && i < k->access_count; i++)
        move_buffer(s, &k->accesses[i].buffer);
    for (int i = 0; k && i < k->operand_count; i++)
        move_buffer(s, &k->operands[i].buffer);
    return k;
}

/* NOLINTNEXTLINE(misc-no-recursion): a rival has no rivals */
static tbi_step *moved_steps(const splicer *s, int count, const tbi_step *from) {
    tbi_arena *arena = &s->plan->arena;
    tbi_step *steps = tbi_arena_copy(arena, from, (size_t)count * sizeof *steps);
    for (int i = 0; steps && i < count; i++) {
        tbi_step *step = &steps[i];
        tbi_step_arg *args = tbi_arena_copy(arena, step->args, step->arg_count * sizeof *args);
        for (tbi_step_arg *arg = args; args && arg < args + step->arg_count; arg++) {
            if (tbi_names_buffer(arg))
                move_buffer(s, &arg->index);
            else if (arg->kind == TBI_STEP_TRIP)
                arg->index++;
            else if (arg->kind == TBI_STEP_PARAM && arg->index == TBI_PARAM_TRIP)
                *arg = (tbi_step_arg){.kind = TBI_STEP_TRIP};
        }
        const tbi_kernel **kernels = TBI_NEW(arena, const tbi_kernel *, step->kernel_count);
        for (int k = 0; kernels && k < step->kernel_count; k++)
            kernels[k] = moved_kernel(s, step->kernels[k]);
        step->args = args;
        step->kernels = kernels;
        step->rivals = moved_steps(s, step->rival_count, step->rivals);
    }
    return steps;
}

static void move_block(tbi_block_of_steps *block, int steps, int regions) {
    *block = (tbi_block_of_steps){block->first + steps, block->end + steps,
                                  block->first_region + regions, block->end_region + regions};
}

static void add_inner_region(const splicer *s, tbi_region region, int steps, int regions) {
    tbi_arena *arena = &s->plan->arena;
    region.depth++;
    for (int i = 0; i < 2; i++)
        move_block(&region.blocks[i], steps, regions);
    move_buffer(s, &region.count.buffer);
    move_buffer(s, &region.condition.buffer);
    move_buffer(s, &region.own_value);
    region.held.items = tbi_arena_copy(arena, region.held.items, region.held.count * sizeof(int));
    region.swapped.items =
        tbi_arena_copy(arena, region.swapped.items, region.swapped.count * sizeof(int));
    for (int i = 0; !arena->failed && i < region.held.count; i++)
        move_buffer(s, &region.held.items[i]);
    for (int i = 0; !arena->failed && i < region.swapped.count; i++)
        move_buffer(s, &region.swapped.items[i]);
    TBI_APPEND(arena, s->plan->regions, region);
}

/* What the prologue leaves must last through all trips. */
static void hold_prologue(const splicer *s) {
    const tbi_plan *from = s->body->plan;
    for (int i = 0; i < from->prologue_kernels; i++)
        for (int k = 0, buffer; (buffer = tbi_next_written(&from->kernels.items[i], &k)) >= 0;)
            hold(s, s->buffers[buffer]);
}

static tb_status add_body(splicer *s, tbi_block_of_steps *block) {
    tbi_plan *plan = s->plan;
    const tbi_plan *from = s->body->plan;
    const int steps = plan->steps.count, regions = plan->regions.count;
    TBI_TRY(add_buffers(s));
    const tbi_step *moved = moved_steps(s, from->steps.count, from->steps.items);
    for (int i = 0; moved && i < from->steps.count; i++)
        TBI_APPEND(&plan->arena, plan->steps, moved[i]);
    for (int i = 0; i < from->alternatives.count; i++) {
        tbi_alternative other = from->alternatives.items[i];
        other.first += steps;
        other.steps = moved_steps(s, other.step_count, other.steps);
        TBI_APPEND(&plan->arena, plan->alternatives, other);
    }
    for (int i = 0; i < from->regions.count; i++)
        add_inner_region(s, from->regions.items[i], steps, regions);
    hold_prologue(s);
    *block = (tbi_block_of_steps){steps + from->prologue_steps, plan->steps.count, regions,
                                  plan->regions.count};
    s->first_site += from->fault_sites.count;
    return tbi_memory_status(!plan->arena.failed && !plan->descriptions.failed);
}

static tb_status splice(splicer *s) {
    const tbi_kernel *kernel = s->kernel;
    const tbi_control *control = kernel->control;
    tbi_region *region = s->region;
    for (int i = 0; i < control->slot_count; i++)
        if (control->slots[i].used)
            hold(s, kernel->operands[i].buffer);
    if (kernel->result >= 0)
        hold(s, kernel->result);
    for (int i = 0; i < tbi_body_count(kernel->anchor); i++) {
        s->body = &control->bodies[i];
        TBI_TRY(add_body(s, &region->blocks[i]));
    }
    const tbi_access *first = &kernel->operands[control->result_count];
    const tbi_element decides = {first->buffer, first->view.offset};
    if (!region->is_loop) {
        region->condition = decides;
        return TB_OK;
    }
    const tbi_block_of_steps body = region->blocks[0];
    region->blocks[1] = (tbi_block_of_steps){body.end, body.end, body.end_region, body.end_region};
    if (control->trips < 0)
        region->count = decides;
    if (kernel->anchor->attr.control.has_condition)
        region->condition.buffer = s->buffers[1];
    return TB_OK;
}

tb_status tbi_splice(tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_region region = {.is_loop = kernel->anchor->op == OP_LOOP,
                         .label = kernel->label,
                         .trips = kernel->control->trips,
                         .count = {.buffer = -1},
                         .condition = {.buffer = -1},
                         .test = kernel->control->test,
                         .own_value = kernel->result};
    splicer s = {plan, kernel, &region,
                 .first_site = kernel->fault < 0 ? 0 : plan->buffers.items[kernel->fault].index};
    /* It comes before the regions within it. */
    const int place = plan->regions.count;
    TBI_TRY(TBI_APPEND(&plan->arena, plan->regions, region));
    const tb_status status = splice(&s);
    plan->regions.items[place] = region;
    tbi_arena_free(&s.arena);
    return status;
}
