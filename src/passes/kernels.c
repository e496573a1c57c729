/* Turns each group of nodes into a kernel description, and gives stored values their buffers. */
#include <stdlib.h>
#include <string.h>

#include "base/deadline.h"
#include "passes/fusion.h"

typedef struct writer {
    tbi_fusion *f;
    tbi_plan *plan;
    int *buffers; /* for each value; -1 until it has one */
    int first_output;
    /* For each value: the instruction that holds it in the kernel numbered `written_in`. */
    int *registers, *written_in;
    int number;
    tbi_kernel kernel;
    tbi_text labels;
    /* One spare entry each takes whatever comes past the limit, which is then an error. */
    tbi_instr instrs[TBI_MAX_INSTRS + 1];
    tbi_access accesses[TBI_MAX_INSTRS + 1], operands[TBI_MAX_ROLES];
} writer;

static int buffer_of(writer *w, tb_value value) {
    value = w->f->members[value].host ? w->f->members[value].host : value;
    if (w->buffers[value] >= 0)
        return w->buffers[value];
    const tbi_node *node = tbi_node_of(w->f->graph, value);
    if (w->f->members[value].output >= 0)
        return w->first_output + w->f->members[value].output;
    return w->buffers[value] =
               tbi_is_given(w->f->target, w->f->graph, value)
                   ? tbi_plan_add_constant(w->plan, value)
                   : tbi_plan_add_buffer(w->plan, TBI_BUFFER_SCRATCH, node->dtype, node->count);
}

/* Adds a fault record. Returns its number within the kernel, so that kernels which do the same work
 * keep the same source. */
static int64_t add_record(writer *w, tbi_fault_site added) {
    tbi_plan *plan = w->plan;
    int number = plan->fault_sites.count;
    tbi_fault_site *site = TBI_PUSH(&plan->arena, plan->fault_sites);
    bool first = w->kernel.fault < 0;
    if (first)
        w->kernel.fault = tbi_plan_add_buffer(plan, TBI_BUFFER_FAULT, TB_I64, 0);
    if (!site || w->kernel.fault < 0)
        return 0;
    *site = added;
    tbi_buffer *records = &plan->buffers.items[w->kernel.fault];
    if (first)
        records->index = number;
    records->count += sizeof(tbi_fault) / sizeof(int64_t);
    return number - records->index;
}

static int64_t add_fault_site(writer *w, const tbi_node *node) {
    tb_graph *g = w->f->graph;
    return add_record(w, (tbi_fault_site){tbi_fault_origin_of(g, node), tbi_can_fault(g, node)});
}

static tbi_instr *add_instr(writer *w, tbi_op op, tb_dtype dtype, int64_t count) {
    tbi_kernel *k = &w->kernel;
    tbi_instr *instr = &w->instrs[k->instr_count];
    k->instr_count += k->instr_count < TBI_MAX_INSTRS;
    *instr = (tbi_instr){.op = op, .dtype = dtype, .in = {-1, -1, -1}, .access = -1};
    instr->reduced = count < k->outer * k->length * k->inner;
    return instr;
}

static tbi_access *add_access(writer *w, tbi_instr *instr, int buffer, const tbi_view *view) {
    tbi_kernel *k = &w->kernel;
    instr->access = k->access_count;
    k->access_count += k->access_count < TBI_MAX_INSTRS;
    tbi_access *access = &w->accesses[instr->access];
    access->buffer = buffer;
    access->view = *view;
    memset(access->first, 0, sizeof *access - offsetof(tbi_access, first));
    if (buffer >= 0 && instr->op != OP_STORE)
        w->plan->buffers.items[buffer].reads++;
    return access;
}

static int number_of(const writer *w, const tbi_instr *instr) {
    return (int)(instr - w->instrs);
}

/* A COPY is its operand's register. */
static int compute(writer *w, const tbi_node *node, const int *operands, int64_t count) {
    if (node->op == OP_COPY)
        return operands[0];
    tbi_instr *instr = add_instr(w, node->op, node->dtype, count);
    memcpy(instr->in, operands, (size_t)node->input_count * sizeof *operands);
    if (node->op == OP_CHECK)
        instr->imm.i = add_fault_site(w, node);
    else if (node->op == OP_REDUCE)
        instr->imm.i = node->attr.reduce.op;
    return number_of(w, instr);
}

/* `source` through `view`, from outside the kernel. Recurses at most its inline cost deep. */
static int fetch(writer *w, tb_value source, const tbi_view *view, bool may_inline) {
    tb_graph *g = w->f->graph;
    const tbi_node *node = tbi_node_of(g, source);
    int64_t count = tbi_shape_count(&view->shape);
    tbi_scalar number;
    tbi_instr *instr;
    if (node->op == OP_IOTA) {
        instr = add_instr(w, OP_IOTA, TB_I64, count);
        add_access(w, instr, -1, view);
    } else if (node->op == OP_PARAM) {
        instr = add_instr(w, OP_PARAM, node->dtype, count);
        instr->imm.i = node->attr.index;
    } else if (tbi_is_given(w->f->target, g, source) && tbi_is_uniform(g, source, &number)) {
        instr = add_instr(w, OP_CONSTANT, node->dtype, count);
        instr->imm = number;
    } else if (may_inline && w->f->members[source].inline_cost) {
        int operands[3] = {0};
        for (int i = 0; i < node->input_count; i++) {
            tbi_view inner;
            tb_value next = tbi_source(g, node->inputs[i], &inner);
            tbi_view_compose(view, &inner, &inner);
            operands[i] = fetch(w, next, &inner, true);
        }
        return compute(w, node, operands, count);
    } else {
        instr = add_instr(w, OP_LOAD, node->dtype, count);
        const tbi_view *place = w->f->members[source].place;
        add_access(w, instr, buffer_of(w, source), place ? place : view);
    }
    return number_of(w, instr);
}

static int remember(writer *w, tb_value value, int instr) {
    w->written_in[value] = w->number;
    return w->registers[value] = instr;
}

static int read_operand(writer *w, const tbi_node *node, int operand, int group) {
    tb_value value = node->inputs[operand], source;
    tbi_read read = tbi_read_of(w->f, node, operand, &source);
    if (read != TBI_READ_INLINE && w->f->members[source].group == group)
        return w->registers[source];
    if (w->written_in[value] == w->number)
        return w->registers[value];
    tbi_view view;
    tbi_source(w->f->graph, value, &view);
    return remember(w, value, fetch(w, source, &view, read == TBI_READ_INLINE));
}

static int look_up(writer *w, const tbi_node *node, int group) {
    int index = node->op == OP_GATHER ? read_operand(w, node, 1, group) : -1;
    tbi_view from;
    int buffer = buffer_of(w, tbi_source(w->f->graph, node->inputs[0], &from));
    tbi_instr *instr = add_instr(w, node->op, node->dtype, node->count);
    tbi_access *access = add_access(w, instr, buffer, &from);
    access->view.shape = node->shape;
    instr->in[0] = index;
    if (node->op == OP_GATHER) {
        int64_t axis = node->attr.along.axis;
        access->extent = from.shape.dims[axis];
        access->step = from.strides[axis];
        access->view.strides[axis] = 0;
        instr->imm.i = add_fault_site(w, node);
        return number_of(w, instr);
    }
    for (int i = 0; i < from.shape.rank; i++) {
        access->first[i] = node->attr.pad.before[i];
        access->end[i] = access->first[i] + from.shape.dims[i];
        access->view.offset -= access->first[i] * from.strides[i];
    }
    instr->imm = node->attr.pad.fill;
    return number_of(w, instr);
}

static void store(writer *w, int from, int buffer, const tbi_view *view) {
    if (buffer < 0)
        return;
    tbi_instr *instr =
        add_instr(w, OP_STORE, w->plan->buffers.items[buffer].dtype, tbi_shape_count(&view->shape));
    instr->in[0] = from;
    add_access(w, instr, buffer, view);
}

/* A result with no projection has a buffer all the same, if the loop itself reads it. */
static int buffer_of_result(writer *w, tb_value control, int index) {
    tbi_slot *slot = &w->f->controls[control]->slots[index];
    if (slot->value)
        return buffer_of(w, slot->value);
    const tbi_node *node = tbi_output_node(tbi_body(tbi_node_of(w->f->graph, control), 0), index);
    if (slot->buffer <= 0)
        slot->buffer = tbi_plan_add_buffer(w->plan, TBI_BUFFER_SCRATCH, node->dtype, node->count);
    return slot->buffer;
}

static void store_sink(writer *w, int from, const tbi_sink *sink) {
    const int buffer = !sink->owner ? w->first_output + sink->output
                       : tbi_has_bodies(tbi_node_of(w->f->graph, sink->owner))
                           ? buffer_of_result(w, sink->owner, sink->output)
                           : buffer_of(w, sink->owner);
    store(w, from, buffer, &sink->view);
}

static void take_anchor(writer *w, tb_value value) {
    const tbi_node *node = w->kernel.anchor = tbi_node_of(w->f->graph, value);
    w->kernel.operand_count = node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        tbi_access *operand = &w->operands[i];
        operand->buffer = buffer_of(w, tbi_source(w->f->graph, node->inputs[i], &operand->view));
        if (operand->buffer >= 0)
            w->plan->buffers.items[operand->buffer].reads++;
    }
    if (node->op == OP_SCATTER || node->op == OP_SPREAD)
        add_fault_site(w, node);
    if (!node->impl->epilogue)
        w->kernel.result = buffer_of(w, value);
}

static void write_node(writer *w, tb_value value, int group) {
    const tbi_node *node = tbi_node_of(w->f->graph, value);
    const tbi_member *member = &w->f->members[value];
    tbi_view dense;
    if (member->stored || tbi_ops[node->op].op_class == TBI_LEAF)
        tbi_view_set_dense(&dense, &node->shape);
    int result;
    if (node->impl) {
        take_anchor(w, value);
        if (!node->impl->epilogue)
            return;
        result = number_of(w, add_instr(w, OP_RESULT, node->dtype, node->count));
    } else if (tbi_ops[node->op].op_class == TBI_LEAF) {
        result = fetch(w, value, &dense, false);
    } else if (tbi_ops[node->op].op_class == TBI_LOOKUP) {
        result = look_up(w, node, group);
    } else {
        int operands[3] = {0};
        for (int i = 0; i < node->input_count; i++)
            operands[i] = read_operand(w, node, i, group);
        result = compute(w, node, operands, node->count);
    }
    remember(w, value, result);
    if (member->stored)
        store(w, result, buffer_of(w, value), &dense);
    for (const tbi_sink *sink = member->sinks; sink; sink = sink->next)
        store_sink(w, result, sink);
}

static void begin_kernel(writer *w, int64_t outer, int64_t length, int64_t inner) {
    w->number++;
    w->kernel = (tbi_kernel){.outer = outer,
                             .length = length,
                             .inner = inner,
                             .operands = w->operands,
                             .result = -1,
                             .fault = -1};
}

static tb_status end_kernel(writer *w, const char *label) {
    tbi_arena *arena = &w->plan->descriptions;
    tbi_kernel *k = &w->kernel;
    if (k->instr_count == TBI_MAX_INSTRS)
        return tbi_fail(TB_ERROR_INTERNAL, "the kernel of \"%s\" is too long", label);
    k->label = tbi_arena_copy(&w->plan->arena, label, strlen(label) + 1);
    k->instrs = tbi_arena_copy(arena, w->instrs, (size_t)k->instr_count * sizeof(tbi_instr));
    k->accesses = tbi_arena_copy(arena, w->accesses, (size_t)k->access_count * sizeof(tbi_access));
    k->operands = tbi_arena_copy(arena, k->operands, (size_t)k->operand_count * sizeof(tbi_access));
    tbi_kernel *added = TBI_PUSH(arena, w->plan->kernels);
    if (!added || arena->failed || !k->label)
        return tbi_out_of_memory();
    *added = *k;
    return tb_graph_status(w->f->graph);
}

static tb_status write_copy(writer *w, const tbi_sink *sink) {
    const tbi_node *node = tbi_node_of(w->f->graph, sink->value);
    tbi_view view;
    tb_value source = tbi_source(w->f->graph, sink->value, &view);
    begin_kernel(w, node->count, 1, 1);
    store_sink(w, fetch(w, source, &view, false), sink);
    const char *label = sink->owner ? tbi_node_of(w->f->graph, sink->owner)->label : node->label;
    return end_kernel(w, label ? label : "");
}

/* The slots that no body uses share an empty buffer. The bodies' fault records are the kernel's. */
static tb_status write_control(writer *w, tb_value value) {
    const tbi_node *node = tbi_node_of(w->f->graph, value);
    const tbi_control *control = w->f->controls[value];
    const tbi_member *member = &w->f->members[value];
    tbi_kernel *k = &w->kernel;
    begin_kernel(w, 1, 1, 1);
    k->anchor = node;
    k->control = control;
    k->operand_count = control->slot_count;
    k->written_operands = control->result_count;
    k->operands = TBI_NEW(&w->f->arena, tbi_access, control->slot_count);
    const int unused = tbi_plan_add_buffer(w->plan, TBI_BUFFER_SCRATCH, TB_U8, 0);
    for (int i = 0; k->operands && i < control->slot_count; i++) {
        const tbi_slot *slot = &control->slots[i];
        tbi_access *access = &k->operands[i];
        access->buffer = !slot->used ? unused
                         : i < control->result_count
                             ? buffer_of_result(w, value, i)
                             : buffer_of(w, tbi_source(w->f->graph, slot->value, &access->view));
        if (access->buffer >= 0)
            w->plan->buffers.items[access->buffer].reads++;
    }
    if (member->stored || member->output >= 0)
        k->result = buffer_of(w, value);
    for (int i = 0; i < tbi_body_count(node); i++)
        for (int j = 0; j < control->bodies[i].plan->fault_sites.count; j++)
            add_record(w, control->bodies[i].plan->fault_sites.items[j]);
    TBI_TRY(tbi_memory_status(k->operands && !w->plan->arena.failed));
    return end_kernel(w, node->label ? node->label : "");
}

static tb_status write_group(writer *w, int index) {
    const tbi_group *group = &w->f->groups.items[index];
    for (const tbi_sink *sink = group->copies; sink; sink = sink->next)
        TBI_TRY(write_copy(w, sink));
    if (!group->first)
        return group->control ? write_control(w, group->control) : TB_OK;
    begin_kernel(w, group->outer, group->length, group->inner);
    tbi_text *labels = &w->labels;
    const char *previous = "";
    labels->length = 0;
    for (tb_value v = group->first; v; v = w->f->members[v].next) {
        write_node(w, v, index);
        const char *label = tbi_node_of(w->f->graph, v)->label;
        if (label && label != previous && *label && strcmp(label, previous) != 0) {
            if (*previous)
                tbi_text_add(labels, ", ");
            tbi_text_add(labels, previous = label);
        }
    }
    return labels->failed ? tbi_out_of_memory() : end_kernel(w, *previous ? labels->data : "");
}

static void add_port_buffers(writer *w, const tbi_view *output_views) {
    const tb_graph *g = w->f->graph;
    for (int i = 0; i < g->inputs.count; i++) {
        const tbi_node *node = tbi_node_of(g, g->inputs.items[i].value);
        int buffer = tbi_plan_add_buffer(w->plan, TBI_BUFFER_INPUT, node->dtype, node->count);
        w->buffers[g->inputs.items[i].value] = buffer;
        if (buffer >= 0)
            w->plan->buffers.items[buffer].index = i;
    }
    w->first_output = w->plan->buffers.count;
    for (int i = 0; i < g->outputs.count; i++) {
        const tbi_node *node = tbi_node_of(g, g->outputs.items[i].value);
        int buffer = tbi_plan_add_buffer(w->plan, TBI_BUFFER_OUTPUT, node->dtype,
                                         tbi_view_extent(&output_views[i]));
        if (buffer >= 0)
            w->plan->buffers.items[buffer].index = i;
    }
}

static int by_running_order(const void *a, const void *b) {
    const tbi_group *x = *(const tbi_group *const *)a, *y = *(const tbi_group *const *)b;
    return x->base != y->base ? x->base - y->base : y->lead - x->lead;
}

tb_status tbi_describe_kernels(tbi_fusion *f, const tbi_view *output_views, tbi_plan *plan) {
    int values = f->graph->nodes.count;
    writer *w = tbi_arena_take(&f->arena, sizeof *w);
    const tbi_group **order = TBI_NEW(&f->arena, const tbi_group *, f->groups.count);
    int *tables = TBI_NEW(&f->arena, int, 3 * values);
    if (!w || !order || !tables)
        return tbi_out_of_memory();
    memset(w, 0, offsetof(writer, instrs));
    memset(w->operands, 0, sizeof w->operands);
    w->f = f;
    w->plan = plan;
    w->buffers = memset(tables, -1, (size_t)values * sizeof(int));
    w->registers = tables + values;
    w->written_in = w->registers + values;
    add_port_buffers(w, output_views);
    if (plan->arena.failed)
        return tbi_out_of_memory();

    for (int i = 0; i < f->groups.count; i++)
        order[i] = &f->groups.items[i];
    qsort(order, (size_t)f->groups.count, sizeof(const tbi_group *), by_running_order);
    tb_status status = TB_OK;
    for (int i = 0; status == TB_OK && i < f->groups.count; i++)
        if ((status = tbi_deadline_status()) == TB_OK)
            status = write_group(w, (int)(order[i] - f->groups.items));
    tbi_text_free(&w->labels);
    return status;
}
