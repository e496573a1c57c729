#include "runtime/program/excerpt.h"

#include <stdlib.h>

#include "graph/control.h"
#include "graph/fault.h"
#include "graph/reference.h"

/* In operations of the reference evaluator, which takes about a tenth of a millisecond for so many.
 * It copies elements, and reduces i64, QUICK times as fast. */
enum { MOST_WORK = 1 << 12, QUICK = 32 };

struct tbi_excerpt {
    tb_graph *graph;
    tb_value values[2];  /* whether all checks pass, and then any result */
    TBI_LIST(int) ports; /* for each input of `graph`, its number in the whole graph */
};

/* Making one */

typedef struct mark {
    bool live;   /* an output depends on it */
    bool checks; /* it is live, and can fault */
    bool needed; /* by a check or by the result */
    tb_value copy;
} mark;

static double work_of_reducing(const tb_graph *graph, tb_value value) {
    const tbi_node *node = tbi_node_of(graph, value);
    return (double)node->count / (node->dtype == TB_I64 ? QUICK : 1);
}

static double work_of(const tb_graph *graph, const tbi_node *node) {
    switch (node->op) {
    case OP_VIEW: return 0;
    case OP_INPUT:
    case OP_CONSTANT: return (double)node->count / QUICK;
    case OP_REDUCE: return (double)node->count + work_of_reducing(graph, node->inputs[0]);
    default: return tbi_node_operations(graph, node);
    }
}

/* Says whether the host can compute all that is needed. */
static bool mark_needed(tb_graph *whole, tb_value result, mark *marks) {
    for (int i = 0; i < whole->outputs.count; i++)
        marks[whole->outputs.items[i].value].live = true;
    marks[result].needed = true;
    double work = 0;
    for (tb_value v = whole->nodes.count - 1; v > 0; v--) {
        const tbi_node *node = tbi_node_of(whole, v);
        mark *m = &marks[v];
        if (!m->live)
            continue;
        m->checks = node->count && tbi_checks_data(node->op) && tbi_can_fault(whole, node);
        for (int i = 0; i < node->input_count; i++) {
            marks[node->inputs[i]].live = true;
            marks[node->inputs[i]].needed |= m->needed || (m->checks && i == TBI_INDICES);
        }
        work += m->needed ? work_of(whole, node) : 0;
        if (m->checks)
            work += 2 * work_of_reducing(whole, tbi_source(whole, node->inputs[TBI_INDICES], NULL));
        if (work > MOST_WORK || tbi_has_bodies(node) || (m->checks && node->op == OP_SPREAD) ||
            (m->needed && (tbi_is_float(node->dtype) || node->op == OP_PARAM)))
            return false;
    }
    return true;
}

/* The copy points to nothing of the whole graph. */
static tb_value copy_of(tbi_excerpt *e, tbi_node node, const mark *marks) {
    tb_graph *g = e->graph;
    switch (node.op) {
    case OP_INPUT:
        TBI_APPEND(&g->arena, e->ports, (int)node.attr.index);
        return tbi_input(g, "", node.dtype, &node.shape);
    case OP_CONSTANT: return tbi_constant(g, node.dtype, &node.shape, node.data, false);
    case OP_CHECK: return tbi_dense(g, marks[node.inputs[0]].copy);
    default: break;
    }
    tb_value *inputs = TBI_NEW(&g->arena, tb_value, node.input_count);
    if (!inputs)
        return tbi_graph_out_of_memory(g);
    for (int i = 0; i < node.input_count; i++)
        inputs[i] = marks[node.inputs[i]].copy;
    tbi_node copy = tbi_node_start(node.op, node.dtype, &node.shape, node.input_count, inputs);
    copy.attr = node.attr;
    return tbi_add_node(g, &copy);
}

static tb_value both(tb_graph *g, tb_value a, tb_value b) {
    return tbi_scalar_op(g, OP_AND, TB_BOOL, a, b, TB_NO_VALUE);
}

/* The least or the greatest element, as an i64 of rank 0. */
static tb_value extreme_of(tb_graph *g, tb_reduce_op op, tb_value x) {
    const tbi_node *node = tbi_node_of(g, x = tbi_unbroadcast(g, x, 0));
    x = tbi_reduce(g, op, node->dtype, x, ((int64_t)1 << node->shape.rank) - 1);
    return tbi_cast(g, tbi_reshape(g, x, (tbi_shape){0}), TB_I64);
}

static tb_value compare(tb_graph *g, tbi_op op, tb_value x, int64_t bound) {
    return tbi_scalar_op(g, op, TB_BOOL, x, tbi_number(g, TB_I64, (tbi_scalar){.i = bound}, false),
                         TB_NO_VALUE);
}

/* Whether a node passes, given the copy of its condition or its indices. */
static tb_value verdict_of(tb_graph *g, tbi_fault_origin node, tb_value checked) {
    const tb_value least = extreme_of(g, TB_MIN, checked);
    if (node.op == OP_CHECK)
        return compare(g, OP_GT, least, 0);
    return both(g, compare(g, OP_GE, least, -node.extent),
                compare(g, OP_LT, extreme_of(g, TB_MAX, checked), node.extent));
}

static tb_status fill(tbi_excerpt *e, const tb_graph *whole, tb_value result, mark *marks) {
    tb_graph *g = e->graph = tb_graph_create();
    TBI_TRY(tb_graph_status(g));
    tb_value passes = tbi_number(g, TB_BOOL, (tbi_scalar){.u = 1}, false);
    for (tb_value v = 1; v < whole->nodes.count && g->status == TB_OK; v++) {
        const tbi_node *node = tbi_node_of(whole, v);
        if (marks[v].checks)
            passes = both(g, passes,
                          verdict_of(g, tbi_fault_origin_of(whole, node),
                                     marks[node->inputs[TBI_INDICES]].copy));
        if (marks[v].needed)
            marks[v].copy = copy_of(e, *node, marks);
    }
    e->values[0] = passes;
    e->values[1] = marks[result].copy;
    return g->arena.failed ? tbi_out_of_memory() : tb_graph_status(g);
}

tb_status tbi_excerpt_create(tb_graph *graph, tb_value result, tbi_excerpt **excerpt) {
    *excerpt = NULL;
    mark *marks = calloc((size_t)graph->nodes.count, sizeof *marks);
    tb_status status = tbi_memory_status(marks);
    if (marks && mark_needed(graph, result, marks)) {
        tbi_excerpt *made = calloc(1, sizeof *made);
        status = made ? fill(made, graph, result, marks) : tbi_out_of_memory();
        if (status == TB_OK)
            *excerpt = made;
        else
            tbi_excerpt_free(made);
    }
    free(marks);
    return status;
}

size_t tbi_excerpt_bytes(const tbi_excerpt *e) {
    return e ? sizeof *e + sizeof *e->graph + tbi_arena_bytes(&e->graph->arena) : 0;
}

void tbi_excerpt_free(tbi_excerpt *e) {
    if (e)
        tb_graph_free(e->graph);
    free(e);
}

/* Running one */

/* The elements of a host tensor in row-major order. */
static const void *dense_copy(tbi_arena *arena, const tb_tensor *tensor) {
    const size_t size = tb_dtype_size(tensor->dtype);
    void *dense = tbi_arena_alloc(arena, (size_t)tb_tensor_count(tensor), size);
    if (dense && tb_tensor_count(tensor))
        tbi_gather_elements(dense, tbi_storage_address(tensor->storage).base, &tensor->view, size);
    return dense;
}

bool tbi_excerpt_passes(const tbi_excerpt *e, tb_tensor *const *inputs, void *result) {
    if (!e)
        return false;
    for (int i = 0; i < e->ports.count; i++)
        if (inputs[e->ports.items[i]]->device != tbi_host_device())
            return false;
    tbi_arena arena = {0};
    const void **elements = TBI_NEW(&arena, const void *, e->ports.count);
    for (int i = 0; elements && i < e->ports.count; i++)
        elements[i] = dense_copy(&arena, inputs[e->ports.items[i]]);
    bool passes = false;
    const bool ran =
        !arena.failed && tbi_reference_run(e->graph, elements, NULL, result ? 2 : 1, e->values,
                                           (void *[]){&passes, result}) == TB_OK;
    tbi_arena_free(&arena);
    return ran && passes;
}
