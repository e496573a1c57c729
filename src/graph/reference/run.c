/* The reference evaluator's walk: it visits only the nodes that the results need, and frees each
 * value after its last use. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/deadline.h"
#include "base/modes.h"
#include "graph/reference/control.h"
#include "graph/reference/ops.h"

/* Folding keeps results of about a node's own size, or a loop that tests its counter in each round
 * would count from the start each time. */
enum { MOST_BYTES_KEPT = 1024 };

typedef struct slot {
    tb_value value;
    int uses;
    const void *data;
    void *owned;
} slot;

typedef struct evaluation {
    const tb_graph *graph;
    const void *const *inputs;
    const uint64_t *params;
    tbi_arena *memory; /* if set, small results stay here, and in their nodes' `folded` */
    tbi_arena arena, scratch;
    TBI_LIST(tb_value) heap;    /* the uses not yet counted, greatest value first */
    TBI_LIST(slot) slots;       /* the dense values that are needed, in falling order */
    tbi_reference_exit *escape; /* while nodes are computed */
} evaluation;

static tb_value source_of(const evaluation *e, tb_value value) {
    const tbi_node *node = tbi_node_of(e->graph, value);
    return node->op == OP_VIEW && !node->folded ? node->inputs[0] : value;
}

static void add_use(evaluation *e, tb_value used) {
    const tb_value *end = TBI_PUSH(&e->arena, e->heap);
    if (!end)
        return;
    tb_value *heap = e->heap.items, value = source_of(e, used);
    int at = e->heap.count - 1;
    for (; at && heap[(at - 1) / 2] < value; at = (at - 1) / 2)
        heap[at] = heap[(at - 1) / 2];
    heap[at] = value;
}

static tb_value take_greatest_use(evaluation *e) {
    tb_value *heap = e->heap.items, greatest = heap[0], last = heap[--e->heap.count];
    int at = 0;
    for (int child = 1; child < e->heap.count; at = child, child = 2 * at + 1) {
        child += child + 1 < e->heap.count && heap[child + 1] > heap[child];
        if (heap[child] <= last)
            break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return greatest;
}

/* The cost is that of the nodes found, not of the graph: folding asks for thousands of values. */
static void find_needed(evaluation *e) {
    slot *last = NULL;
    while (e->heap.count) {
        tb_value value = take_greatest_use(e);
        if (!last || last->value != value) {
            last = TBI_PUSH(&e->arena, e->slots);
            if (!last)
                return;
            last->value = value;
            const tbi_node *node = tbi_node_of(e->graph, value);
            for (int i = 0; i < node->input_count && !node->folded; i++)
                add_use(e, node->inputs[i]);
        }
        last->uses++;
    }
}

static int compare_slots(const void *a, const void *b) {
    return ((const slot *)b)->value - ((const slot *)a)->value;
}

static slot *slot_under(const evaluation *e, tb_value value) {
    slot key = {.value = source_of(e, value)};
    return bsearch(&key, e->slots.items, (size_t)e->slots.count, sizeof key, compare_slots);
}

static tbi_operand operand_of(const evaluation *e, tb_value value) {
    tbi_operand operand = {.node = tbi_node_of(e->graph, value),
                           .data = slot_under(e, value)->data,
                           .escape = e->escape};
    operand.view = source_of(e, value) == value ? tbi_view_dense(&operand.node->shape)
                                                : operand.node->attr.view;
    if (operand.node->count)
        operand.view = tbi_view_coalesce(&operand.view);
    return operand;
}

static size_t bytes_of(const tbi_node *node) {
    return (size_t)node->count * tb_dtype_size(node->dtype);
}

static tb_status compute(evaluation *e, slot *result, const tbi_node *node) {
    if (node->impl)
        return tbi_fail(TB_ERROR_INTERNAL, "the reference cannot read a packed %s",
                        tbi_ops[node->op].name);
    tbi_operand *in = TBI_NEW(&e->scratch, tbi_operand, node->input_count + 1);
    bool stays = e->memory && bytes_of(node) <= MOST_BYTES_KEPT;
    const size_t bytes = tbi_has_bodies(node) ? tbi_control_bytes(node) : bytes_of(node) + 1;
    void *out = stays ? tbi_arena_alloc(e->memory, bytes, 1) : malloc(bytes);
    result->data = out;
    result->owned = stays ? NULL : out;
    if (!in || !out)
        return tbi_out_of_memory();
    for (int i = 0; i < node->input_count; i++)
        in[i] = operand_of(e, node->inputs[i]);
    tbi_fault fault = {0};
    const tbi_reference_task task = {node, in, out, &fault, &e->scratch, e->escape};
    if (tbi_ops[node->op].op_class == TBI_CONTROL)
        TBI_TRY(tbi_reference_control(&task, e->params));
    else if (node->count)
        TBI_TRY(tbi_reference_compute(&task));
    TBI_TRY(tbi_fault_status(tbi_fault_origin_of(e->graph, node), fault));
    if (e->scratch.failed)
        return tbi_out_of_memory();
    tbi_arena_reset(&e->scratch);
    if (stays)
        ((tbi_node *)node)->folded = out;
    for (int i = 0; i < node->input_count; i++) {
        slot *used = slot_under(e, node->inputs[i]);
        if (--used->uses == 0) {
            free(used->owned);
            used->owned = NULL;
        }
    }
    return TB_OK;
}

static tb_status fill(evaluation *e, slot *result) {
    const tbi_node *node = tbi_node_of(e->graph, result->value);
    if (node->op == OP_CONSTANT)
        result->data = node->data;
    else if (node->folded)
        result->data = node->folded;
    else if (node->op == OP_INPUT && e->inputs)
        result->data = e->inputs[node->attr.index];
    else if (node->op == OP_PARAM && e->params)
        result->data = &e->params[node->attr.index];
    else if (node->op == OP_INPUT || node->op == OP_PARAM || node->op == OP_NONE)
        return tbi_fail(TB_ERROR_ARGUMENT, "value %d has no elements to read", result->value);
    else
        return compute(e, result, node);
    return TB_OK;
}

tb_status tbi_reference_read(tbi_operand operand, void *elements) {
    int64_t size = (int64_t)tb_dtype_size(operand.node->dtype);
    for (int64_t i = 0; i < operand.node->count; i++) {
        if (i % 4096 == 0)
            TBI_TRY(tbi_deadline_status());
        memcpy((char *)elements + i * size,
               (const char *)operand.data + tbi_view_at(&operand.view, i) * size, (size_t)size);
    }
    return TB_OK;
}

static tb_status evaluate(evaluation *e, int count, const tb_value *values, void *const *results) {
    tb_status status = e->arena.failed ? tbi_out_of_memory() : TB_OK;
    tbi_reference_exit escape;
    escape.steps = 0;
    e->escape = &escape;
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    for (int i = e->slots.count - 1; i >= 0 && status == TB_OK; i--)
        status = fill(e, &e->slots.items[i]);
    tbi_float_mode_leave(&mode, status);
    for (int i = 0; i < count && status == TB_OK; i++)
        status = tbi_reference_read(operand_of(e, values[i]), results[i]);
    e->escape = NULL;
    for (int i = 0; i < e->slots.count; i++)
        free(e->slots.items[i].owned);
    tbi_arena_free(&e->scratch);
    return status;
}

tb_status tbi_reference_run(const tb_graph *graph, const void *const *inputs,
                            const uint64_t *params, int count, const tb_value *values,
                            void *const *results) {
    TBI_TRY(tb_graph_status(graph));
    evaluation e = {.graph = graph, .inputs = inputs, .params = params};
    for (int i = 0; i < count; i++)
        add_use(&e, values[i]);
    find_needed(&e);
    tb_status status = evaluate(&e, count, values, results);
    tbi_arena_free(&e.arena);
    return status;
}

/* A view costs nothing itself, but most ops walk over all of it. */
static double work_left(const evaluation *e) {
    double sum = 0;
    for (int i = 0; i < e->slots.count; i++) {
        const tbi_node *node = tbi_node_of(e->graph, e->slots.items[i].value);
        double work = tbi_node_operations(e->graph, node);
        for (int k = 0; k < node->input_count && node->op != OP_GATHER; k++)
            work = fmax(work, (double)tbi_node_of(e->graph, node->inputs[k])->count);
        sum += node->folded ? 0 : work;
    }
    return sum;
}

static tb_status fold(tb_graph *graph, evaluation *e, tb_value value) {
    /* The graph owns its nodes, and the caller owns the graph. */
    tbi_node *node = (tbi_node *)tbi_node_of(graph, value);
    add_use(e, value);
    find_needed(e);
    if ((graph->fold_work += work_left(e) + (double)node->count) > graph->fold_limit)
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "computing the constants that decide shapes and branches would take %.3g "
                        "operations, and the limit is 2^%d",
                        graph->fold_work, ilogb(graph->fold_limit));
    void *elements = tbi_arena_alloc(&graph->arena, bytes_of(node) + 1, 1);
    TBI_TRY(elements ? evaluate(e, 1, &value, &elements) : tbi_out_of_memory());
    node->folded = elements;
    return TB_OK;
}

const void *tbi_reference_fold(tb_graph *graph, tb_value value) {
    if (graph->status != TB_OK)
        return NULL;
    const tbi_node *node = tbi_node_of(graph, value);
    if (node->folded)
        return node->folded;
    if (node->op == OP_CONSTANT && node->data)
        return node->data;
    evaluation e = {.graph = graph, .memory = &graph->arena};
    tb_status status = fold(graph, &e, value);
    tbi_arena_free(&e.arena);
    if (status == TB_OK)
        return node->folded;
    tbi_graph_fail(graph, status, "%s", tb_last_error());
    return NULL;
}
