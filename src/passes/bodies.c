/* Plans the bodies of loops and branches.
 *
 * A body is first *lowered*: copied with what is known of it here. Its inputs get the strides of
 * the node's operands, and the number of the trip becomes a parameter. Each carried value is tied
 * to its input, so that it is updated in place. A gather or scatter by the number of the trip
 * becomes a *row*, an input or output that the runtime moves along: no kernel then copies it. */
#include "passes/bodies.h"

#include "base/ints.h"
#include "graph/copy.h"
#include "passes/rewrite.h"

enum { NONE = -1 };

typedef struct lowering {
    const tbi_target *target;
    tbi_plan *plan; /* which holds the node */
    const tbi_node *node;
    tbi_control *control;
    tbi_arena *arena; /* for the length of the planning */
    /* For each result: the operand that it starts as, or NONE. */
    const int *starts;

    const tb_graph *body;
    tbi_planned_body *planned;
    tb_graph *graph; /* the lowered body */
    tbi_counter trip;
    int *readers; /* for each of its values: the nodes and outputs that need it */
} lowering;

static int slot_of_operand(const lowering *l, int operand) {
    return l->control->result_count + operand;
}

static tb_value add_input(lowering *l, tb_dtype dtype, const tbi_shape *shape, tbi_body_port port) {
    if (TBI_APPEND(&l->plan->descriptions, l->planned->ports, port) != TB_OK)
        return tbi_graph_out_of_memory(l->graph);
    return tbi_input(l->graph, "", dtype, shape);
}

/* Adds an input for each operand, and sets the copies of the body's own. */
static void add_inputs(lowering *l, tb_value *copies) {
    int *slots = TBI_NEW(l->arena, int, l->node->input_count);
    for (int i = 0; slots && i < l->node->input_count; i++)
        slots[i] = slot_of_operand(l, i);
    for (int i = 0; slots && i < l->control->result_count; i++)
        if (l->starts[i] != NONE)
            slots[l->starts[i]] = i;
    for (int i = 0; slots && i < l->node->input_count; i++) {
        tbi_view view;
        const tb_graph *outer = l->plan->graph;
        const tbi_node *source = tbi_node_of(outer, tbi_source(outer, l->node->inputs[i], &view));
        const bool is_result = slots[i] < l->control->result_count;
        const tb_value input = add_input(l, source->dtype, is_result ? &view.shape : &source->shape,
                                         (tbi_body_port){.slot = slots[i]});
        copies[l->body->inputs.items[i].value] =
            is_result ? input : tbi_view_of(l->graph, input, &view);
    }
    if (l->node->op == OP_LOOP)
        copies[l->body->inputs.items[0].value] = l->trip.value =
            tbi_param(l->graph, TB_I64, TBI_PARAM_TRIP);
}

/* Rows */

/* Whether a gather or scatter takes one slice, whose place moves evenly with the trips and is in
 * range for all of them. */
static bool moves_evenly(const lowering *l, const tbi_node *node, tbi_progression *index) {
    const int64_t axis = node->attr.along.axis, trips = l->control->trips;
    const tbi_node *data = tbi_node_of(l->graph, node->inputs[TBI_DATA]);
    const tbi_node *indices = tbi_node_of(l->graph, node->inputs[TBI_INDICES]);
    return indices->count && indices->shape.dims[axis] == 1 && trips > 0 &&
           tbi_find_progression(l->graph, node->inputs[TBI_INDICES], (tbi_counters){1, &l->trip},
                                trips, index) &&
           tbi_stays_below(*index, trips, data->shape.dims[axis]);
}

/* Makes `view`, of the node's data, that of one row within `port`. False if rows would not all be
 * aligned, as a GPU's kernels need their buffers to be (plan/plan.h). */
static bool find_row(const lowering *l, const tbi_node *node, tbi_progression index, tbi_view *view,
                     tbi_body_port *port) {
    const int64_t axis = node->attr.along.axis, size = (int64_t)tb_dtype_size(node->dtype);
    const int64_t alignment = l->target->device->is_host ? size : 16;
    view->offset += index.first * view->strides[axis];
    view->shape.dims[axis] = 1;
    port->is_row = true;
    port->stride = l->control->trips > 1 ? index.step * view->strides[axis] * size : 0;
    port->offset = tbi_view_bounds(view).least * size / alignment * alignment;
    view->offset -= port->offset / size;
    return port->stride % alignment == 0;
}

/* The row that a gather takes of a value from outside the loop, or TB_NO_VALUE. */
static tb_value read_row(lowering *l, const tbi_node *gather) {
    tbi_view view;
    tbi_progression index;
    const tbi_node *source = tbi_node_of(l->graph, tbi_source(l->graph, gather->inputs[0], &view));
    if (source->op != OP_INPUT || !moves_evenly(l, gather, &index))
        return TB_NO_VALUE;
    tbi_body_port port = l->planned->ports.items[source->attr.index];
    if (port.is_row || port.slot < l->control->result_count ||
        !find_row(l, gather, index, &view, &port))
        return TB_NO_VALUE;
    const tbi_shape flat = {1, {tbi_view_extent(&view)}};
    return tbi_view_of(l->graph, add_input(l, source->dtype, &flat, port), &view);
}

static tb_value lower_node(lowering *l, tb_value value, tb_value *copies) {
    const tbi_node *node = tbi_node_of(l->body, value);
    if (node->op == OP_VIEW)
        return tbi_view_of(l->graph, copies[node->inputs[0]], &node->attr.view);
    tbi_graph_copy_node(l->graph, l->body, value, copies);
    const tb_value row = node->op == OP_GATHER && copies[value]
                             ? read_row(l, tbi_node_of(l->graph, copies[value]))
                             : 0;
    return row ? row : copies[value];
}

/* Gives the lowered graph an output for each result, of which the request will take some. */
static tb_status copy_body(lowering *l) {
    tb_value *copies = TBI_NEW(l->arena, tb_value, l->body->nodes.count);
    TBI_TRY(tbi_memory_status(copies));
    tbi_graph_copy_from(l->graph, l->body);
    add_inputs(l, copies);
    for (tb_value v = 1; v < l->body->nodes.count && !l->arena->failed; v++)
        if (!copies[v])
            copies[v] = lower_node(l, v, copies);
    for (int i = 0; i < l->body->outputs.count; i++)
        tbi_output(l->graph, "", copies[l->body->outputs.items[i].value]);
    return l->arena->failed ? tbi_out_of_memory() : tb_graph_status(l->graph);
}

/* Counts the readers of what the used results need, and marks the slots of the inputs among that.
 * A carried value that is read is needed in the next trip too. */
static tb_status find_readers(lowering *l) {
    const tb_graph *g = l->graph;
    tbi_slot *slots = l->control->slots;
    TBI_LIST(tb_value) pending = {0};
    TBI_TRY(tbi_memory_status((l->readers = TBI_NEW(l->arena, int, g->nodes.count))));
    for (int i = 0; i < l->control->result_count; i++)
        if (slots[i].used)
            TBI_TRY(TBI_APPEND(l->arena, pending, g->outputs.items[i].value));
    while (pending.count) {
        const tb_value value = pending.items[--pending.count];
        const tbi_node *node = tbi_node_of(g, value);
        if (l->readers[value]++)
            continue;
        for (int i = 0; i < node->input_count; i++)
            TBI_TRY(TBI_APPEND(l->arena, pending, node->inputs[i]));
        const int slot =
            node->op == OP_INPUT ? l->planned->ports.items[node->attr.index].slot : NONE;
        if (slot != NONE && slot < l->control->result_count && !slots[slot].used)
            TBI_TRY(TBI_APPEND(l->arena, pending, g->outputs.items[slot].value));
        if (slot != NONE)
            slots[slot].used = true;
    }
    return TB_OK;
}

/* The dense node under `value`, if that is all of it in order, and only one node needs either. */
static tb_value sole_source(const lowering *l, tb_value value) {
    const tb_value source = tbi_source(l->graph, value, NULL);
    return tbi_is_dense(l->graph, value) && l->readers[value] == 1 && l->readers[source] == 1
               ? source
               : TB_NO_VALUE;
}

/* The scatter that makes an output, if it sets one row of a carried input that nothing else reads.
 */
static const tbi_node *row_update(const lowering *l, tb_value output, tb_value input,
                                  tbi_progression *index) {
    const tbi_node *node = tbi_node_of(l->graph, sole_source(l, output));
    return node->op == OP_SCATTER && node->attr.along.op == TB_REDUCE_NONE &&
                   sole_source(l, node->inputs[TBI_DATA]) == input && moves_evenly(l, node, index)
               ? node
               : NULL;
}

typedef struct output_list {
    int count;
    tb_value *values;
    tbi_view *views;
    int *ties;
} output_list;

static tb_status add_output(lowering *l, int result, output_list *list) {
    const int at = list->count++, start = l->starts[result];
    const tb_value input = start == NONE ? TB_NO_VALUE : l->graph->inputs.items[start].value;
    tb_value output = l->graph->outputs.items[result].value;
    tbi_view view = tbi_view_dense(&tbi_node_of(l->graph, output)->shape);
    tbi_body_port port = {.slot = result};
    tbi_progression index;
    const tbi_node *update = row_update(l, output, input, &index);
    /* Whether the trips are sure to write all of it before anything reads it. */
    bool is_overwritten = !l->readers[input];
    list->ties[at] = start;
    if (update) {
        tbi_view row = tbi_view_dense(&update->shape);
        tbi_body_port moving = port;
        is_overwritten = index.step && l->control->trips == row.shape.dims[update->attr.along.axis];
        if (find_row(l, update, index, &row, &moving)) {
            output = update->inputs[TBI_UPDATES];
            view = row;
            port = moving;
            list->ties[at] = NONE;
        }
    }
    is_overwritten &= l->control->trips > 0 && !l->node->attr.control.has_condition;
    if (start != NONE && !is_overwritten)
        l->control->slots[result].initial = l->node->inputs[start];
    list->values[at] = output;
    list->views[at] = view;
    return TBI_APPEND(&l->plan->descriptions, l->planned->ports, port);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies nest */
static tb_status plan_lowered(lowering *l) {
    TBI_TRY(copy_body(l));
    TBI_TRY(find_readers(l));
    tbi_arena *lasting = &l->plan->descriptions;
    const int results = l->control->result_count, inputs = l->graph->inputs.count;
    output_list outputs = {0, TBI_NEW(l->arena, tb_value, results),
                           TBI_NEW(l->arena, tbi_view, results), TBI_NEW(lasting, int, results)};
    const tbi_loop_request loop = {TBI_NEW(l->arena, bool, inputs),
                                   TBI_NEW(lasting, bool, results)};
    TBI_TRY(tbi_memory_status(!l->arena->failed && !lasting->failed));
    for (int i = 0; i < results; i++)
        if (l->control->slots[i].used)
            TBI_TRY(add_output(l, i, &outputs));
    for (int i = 0; i < inputs; i++)
        loop.varies[i] =
            l->planned->ports.items[i].is_row || l->planned->ports.items[i].slot < results;
    l->planned->ties = outputs.ties;
    l->planned->swapped = loop.swapped;
    const tbi_request request = {.graph = l->graph,
                                 .output_count = outputs.count,
                                 .outputs = outputs.values,
                                 .output_views = outputs.views,
                                 .ties = outputs.ties,
                                 .is_body = true,
                                 .loop = l->node->op == OP_LOOP ? &loop : NULL};
    TBI_TRY(TBI_APPEND(&l->plan->arena, l->plan->bodies, NULL));
    tbi_plan **owned = &l->plan->bodies.items[l->plan->bodies.count - 1];
    TBI_TRY(tbi_make_plan(&request, l->target, owned));
    l->planned->plan = *owned;
    return TB_OK;
}

/* A branch's result starts as an operand if one side only passes that on. That side then has
 * nothing to do, and the other may update it in place. */
static int *find_starts(const lowering *l) {
    const tbi_control *control = l->control;
    int *starts = TBI_NEW(l->arena, int, control->result_count);
    bool *taken = TBI_NEW(l->arena, bool, l->node->input_count);
    for (int i = 0; starts && taken && i < control->result_count; i++) {
        starts[i] = l->node->op == OP_LOOP ? 1 + i : NONE;
        for (int side = 0; side < 2 && starts[i] == NONE && control->slots[i].used; side++) {
            const tbi_node *output = tbi_output_node(tbi_body(l->node, side), i);
            if (output->op == OP_INPUT && !taken[output->attr.index])
                taken[starts[i] = (int)output->attr.index] = true;
        }
    }
    return taken ? starts : NULL;
}

/* A branch on a setting, such as `rate == 16000`, reads that input itself. If the caller has it on
 * the host, the run then does not wait for the device. */
static void compare_on_host(const lowering *l, tbi_slot *condition) {
    tb_graph *g = l->plan->graph;
    const tbi_node *test = tbi_node_of(g, tbi_source(g, condition->value, NULL));
    if (tbi_ops[test->op].rule != TBI_PREDICATE || test->input_count != 2 || test->count != 1)
        return;
    const tbi_node *setting = tbi_node_of(g, tbi_source(g, test->inputs[0], NULL));
    if (setting->op == OP_INPUT && tbi_is_integer(setting->dtype) &&
        tbi_is_uniform(g, test->inputs[1], &l->control->test.number)) {
        l->control->test.op = test->op;
        condition->value = test->inputs[0];
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static tb_status plan_control(lowering *l) {
    tbi_control *control = l->control;
    tbi_scalar trips;
    const bool is_counted =
        l->node->op == OP_LOOP && tbi_is_uniform(l->plan->graph, l->node->inputs[0], &trips);
    control->trips = is_counted ? tbi_max(trips.i, 0) : -1;
    if (l->node->attr.control.has_condition)
        control->slots[0].used = true;
    for (int i = 0; i < l->node->input_count; i++)
        control->slots[slot_of_operand(l, i)].value = l->node->inputs[i];
    TBI_TRY(tbi_memory_status((l->starts = find_starts(l))));
    for (int i = 0; i < tbi_body_count(l->node); i++) {
        l->body = tbi_body(l->node, i);
        l->planned = &control->bodies[i];
        l->graph = tb_graph_create();
        const tb_status status = plan_lowered(l);
        tb_graph_free(l->graph);
        TBI_TRY(status);
    }
    tbi_slot *decides = &control->slots[slot_of_operand(l, 0)];
    if (l->node->op == OP_IF && !decides->used)
        compare_on_host(l, decides);
    decides->used = !is_counted;
    return TB_OK;
}

static tbi_control *new_control(tbi_arena *arena, const tbi_node *node) {
    const int results = tbi_result_count(node), slots = results + node->input_count;
    const tbi_control control = {results, slots, .slots = TBI_NEW(arena, tbi_slot, slots)};
    return control.slots ? tbi_arena_copy(arena, &control, sizeof control) : NULL;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
tb_status tbi_plan_bodies(const tbi_target *target, tbi_plan *plan, tbi_control ***controls) {
    const tb_graph *graph = plan->graph;
    tbi_control **all = NULL;
    for (tb_value v = 1; v < graph->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(graph, v);
        if (tbi_has_bodies(node)) {
            all = all ? all : TBI_NEW(&plan->descriptions, tbi_control *, graph->nodes.count);
            TBI_TRY(tbi_memory_status(all && (all[v] = new_control(&plan->descriptions, node))));
        } else if (node->op == OP_PROJECTION && all) {
            all[node->inputs[0]]->slots[node->attr.index] = (tbi_slot){.used = true, .value = v};
        }
    }
    *controls = all;
    tb_status status = TB_OK;
    for (tb_value v = 1; all && v < graph->nodes.count && status == TB_OK; v++) {
        tbi_arena arena = {0};
        lowering l = {target, plan, tbi_node_of(graph, v), all[v], &arena, .trip = {0, {0, 1}}};
        status = all[v] ? plan_control(&l) : TB_OK;
        tbi_arena_free(&arena);
    }
    return status;
}

/* The prologue */

static bool is_invariant(const tbi_kernel *k, const int *writers, const bool *is_fixed) {
    bool invariant = !k->control && k->fault < 0 && (k->result < 0 || writers[k->result] == 1);
    for (int i = 0; i < k->operand_count; i++)
        invariant &= is_fixed[k->operands[i].buffer];
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++) {
        const int buffer = instr->access < 0 ? NONE : tbi_access_of(k, instr)->buffer;
        if (buffer != NONE)
            invariant &= instr->op == OP_STORE ? writers[buffer] == 1 : is_fixed[buffer];
        invariant &= instr->op != OP_PARAM || instr->imm.i != TBI_PARAM_TRIP;
    }
    return invariant;
}

static void find_prologue(tbi_plan *plan, const bool *varies, int *writers, bool *is_fixed,
                          tbi_kernel *later) {
    tbi_kernel *kernels = plan->kernels.items;
    /* Only scratch memory that one kernel writes is sure to stay as the prologue has left it. */
    for (int i = 0; i < plan->buffers.count; i++) {
        const tbi_buffer *b = &plan->buffers.items[i];
        writers[i] = b->kind != TBI_BUFFER_SCRATCH;
        is_fixed[i] =
            b->kind == TBI_BUFFER_CONSTANT || (b->kind == TBI_BUFFER_INPUT && !varies[b->index]);
    }
    for (int i = 0; i < plan->kernels.count; i++)
        for (int k = 0, buffer; (buffer = tbi_next_written(&kernels[i], &k)) >= 0;)
            writers[buffer]++;
    int later_count = 0;
    for (int i = 0; i < plan->kernels.count; i++) {
        const tbi_kernel kernel = kernels[i];
        const bool invariant = is_invariant(&kernel, writers, is_fixed);
        *(invariant ? &kernels[plan->prologue_kernels++] : &later[later_count++]) = kernel;
        for (int k = 0, buffer; (buffer = tbi_next_written(&kernel, &k)) >= 0;)
            is_fixed[buffer] = invariant;
    }
    for (int i = 0; i < later_count; i++)
        kernels[plan->prologue_kernels + i] = later[i];
}

tb_status tbi_find_prologue(tbi_plan *plan, const tbi_request *request) {
    tbi_arena arena = {0};
    int *writers = TBI_NEW(&arena, int, plan->buffers.count);
    bool *is_fixed = TBI_NEW(&arena, bool, plan->buffers.count);
    tbi_kernel *later = TBI_NEW(&arena, tbi_kernel, plan->kernels.count);
    const bool allocated = writers && is_fixed && later;
    if (allocated)
        find_prologue(plan, request->loop->varies, writers, is_fixed, later);
    tbi_arena_free(&arena);
    return tbi_memory_status(allocated);
}
