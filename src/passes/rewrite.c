#include "passes/rewrite.h"

#include <math.h>

#include "graph/copy.h"
#include "graph/reference.h"

/* Returns how many inputs the live nodes have in all. */
static size_t count_readers(tbi_rewriter *r, int output_count, const tb_value *outputs) {
    int *readers = r->readers;
    size_t links = 0;
    for (int i = 0; i < output_count; i++)
        readers[outputs[i]]++;
    for (tb_value v = r->from->nodes.count - 1; v > 0; v--) {
        if (!readers[v])
            continue;
        const tbi_node *node = r->from->nodes.items[v];
        const bool view = node->op == OP_VIEW;
        const int count = node->input_count;
        links += (size_t)count;
        for (int i = 0; i < count; i++) {
            tb_value input = node->inputs[i];
            if (i && input == node->inputs[i - 1])
                continue;
            readers[input] += view ? readers[v] : 1;
            if (!r->reader[input])
                r->reader[input] = view ? r->reader[v] : v;
        }
    }
    return links;
}

static bool enlarge_new_readers(tbi_rewriter *r, int capacity) {
    int *items = TBI_NEW(&r->arena, int, capacity);
    if (!items)
        return false;
    for (int i = 0; i < r->new_readers.count; i++)
        items[i] = r->new_readers.items[i];
    r->new_readers.items = items;
    r->new_readers.capacity = capacity;
    return true;
}

/* Credits the old node's readers to the dense node that now stands for it. */
static void carry_readers(tbi_rewriter *r, const tbi_node *old, tb_value now) {
    const tb_value source = tbi_source(r->graph, now, NULL);
    const bool fresh = source >= r->new_readers.count;
    const int count = r->graph->nodes.count;
    if (count > r->new_readers.capacity && !enlarge_new_readers(r, 2 * count))
        return;
    r->new_readers.count = count;
    if (fresh || old->op != OP_VIEW)
        r->new_readers.items[source] += r->readers[r->old];
}

bool tbi_read_once(const tbi_rewriter *r, tb_value value) {
    tb_value source = tbi_source(r->graph, value, NULL);
    /* Zero is for a node that a rule made for the one node after it. */
    return source >= r->new_readers.count || r->new_readers.items[source] <= 1;
}

static inline void rewrite_node(tbi_rewriter *r, const tbi_pass *pass) {
    tb_graph *graph = r->graph;
    tbi_node copy, *node = r->from->nodes.items[r->old];
    r->given = tbi_is_given(r->target, r->from, r->old);
    if (r->from == r->request->graph) {
        copy = *node;
        node = &copy;
    } else {
        graph->returning = node;
    }
    const int count = node->input_count;
    const tb_value *old_inputs = r->old_inputs = node->inputs, *map = r->map;
    tb_value *inputs = r->spare_inputs;
    for (int i = 0; i < count; i++)
        inputs[i] = map[old_inputs[i]];
    r->spare_inputs += count;
    node->inputs = inputs;
    node->weak = false;
    graph->label = node->label;
    const tb_value now =
        r->given && !pass->sees_constants ? tbi_keep(r, node) : pass->rule(r, node);
    graph->returning = NULL;
    carry_readers(r, node, r->map[r->old] = now);
}

void tbi_keep_constants(tbi_rewriter *r) {
    static const tbi_pass keeping = {.rule = tbi_keep};
    for (r->old = 1; r->old < r->from->nodes.count && !r->arena.failed && !r->graph->status;
         r->old++)
        if (r->readers[r->old] && tbi_node_of(r->from, r->old)->constant)
            rewrite_node(r, &keeping);
}

static tb_status run(tbi_rewriter *r, const tbi_pass *pass, const tb_value *outputs) {
    TBI_TRY(tb_graph_status(r->graph));
    const int values = r->from->nodes.count, count = r->request->output_count;
    r->map = TBI_NEW(&r->arena, tb_value, values);
    r->readers = TBI_NEW(&r->arena, int, values);
    r->reader = TBI_NEW(&r->arena, tb_value, values);
    enlarge_new_readers(r, values);
    if (r->arena.failed)
        return tbi_out_of_memory();
    r->spare_inputs =
        tbi_arena_take(&r->graph->arena, count_readers(r, count, outputs) * sizeof(tb_value));
    if (!r->spare_inputs)
        return tbi_out_of_memory();
    if (pass->start)
        pass->start(r);
    for (r->old = 1; r->old < values && !r->arena.failed && !r->graph->status; r->old++)
        if (!r->map[r->old] && (r->readers[r->old] || tbi_node_of(r->from, r->old)->op == OP_INPUT))
            rewrite_node(r, pass);
    if (r->arena.failed)
        return tbi_out_of_memory();
    for (int i = 0; i < count; i++) {
        const tbi_node *old = tbi_node_of(r->from, outputs[i]);
        tb_value value = r->map[outputs[i]];
        r->graph->label = old->label;
        tbi_output(r->graph, "", pass->output ? pass->output(r->graph, value, old->dtype) : value);
    }
    return tb_graph_status(r->graph);
}

tb_status tbi_rewrite_request(const tbi_request *request, const tbi_target *target,
                              const tbi_pass *pass, tb_graph **graph) {
    const tb_graph *from = request->graph;
    *graph = tb_graph_create();
    tbi_graph_copy_from(*graph, from->parent ? from->parent : from);
    tbi_graph_reserve(*graph, from->nodes.count);
    tbi_rewriter r = {.target = target, .request = request, .from = from, .graph = *graph};
    const tb_status status = run(&r, pass, request->outputs);
    tbi_arena_free(&r.arena);
    return status;
}

static bool has_work(const tb_graph *graph, const tbi_target *target, const tbi_pass *pass) {
    for (tb_value v = 1; pass->may_change && v < graph->nodes.count; v++)
        if (pass->may_change(target, graph, graph->nodes.items[v]))
            return true;
    return !pass->may_change;
}

tb_status tbi_rewrite(tb_graph *graph, const tbi_request *request, const tbi_target *target,
                      const tbi_pass *pass) {
    if (!has_work(graph, target, pass))
        return TB_OK;
    tb_graph from;
    tbi_graph_restart(graph, &from);
    tbi_rewriter r = {.target = target, .request = request, .from = &from, .graph = graph};
    tb_value *outputs = TBI_NEW(&r.arena, tb_value, from.outputs.count);
    for (int i = 0; outputs && i < from.outputs.count; i++)
        outputs[i] = from.outputs.items[i].value;
    const tb_status status = outputs ? run(&r, pass, outputs) : tbi_out_of_memory();
    tbi_arena_free(&r.arena);
    return status;
}

/* A reshape that needed a copy may be undone by the views after it. */
static tb_value view_past_copy(tb_graph *graph, tb_value x, const tbi_view *view) {
    tb_value plain = tbi_view_of(graph, x, view);
    tbi_view outer, inner;
    const tbi_node *copy = tbi_node_of(graph, tbi_source(graph, plain, &outer));
    if (copy->op != OP_COPY)
        return plain;
    tb_value source = tbi_source(graph, copy->inputs[0], &inner);
    return tbi_view_compose(&outer, &inner, &inner) ? tbi_view_of(graph, source, &inner) : plain;
}

/* Whether a view is as simple on its new operand as it was on the old, which is so for most. */
static bool stays_a_view(const tb_graph *graph, const tbi_node *view) {
    const tbi_node *under = tbi_node_of(graph, view->inputs[0]);
    return under->op != OP_VIEW && under->op != OP_COPY && under->dtype == view->dtype &&
           !tbi_shape_equal(&under->shape, &view->shape);
}

tb_value tbi_keep(tbi_rewriter *r, const tbi_node *node) {
    switch (node->op) {
    case OP_INPUT: return tbi_input(r->graph, "", node->dtype, &node->shape);
    case OP_VIEW:
        return stays_a_view(r->graph, node)
                   ? tbi_add_node(r->graph, node)
                   : view_past_copy(r->graph, node->inputs[0], &node->attr.view);
    default: return tbi_add_node(r->graph, node);
    }
}

bool tbi_is_uniform(tb_graph *graph, tb_value value, tbi_scalar *scalar) {
    tb_value source = tbi_source(graph, value, NULL);
    const tbi_node *node = tbi_node_of(graph, source);
    if (!node->cheap || node->count != 1)
        return false;
    const void *element = tbi_reference_fold(graph, source);
    if (element)
        *scalar = tbi_scalar_load(node->dtype, element, 0);
    return element != NULL;
}

bool tbi_is_near(tb_graph *graph, tb_value value, double number) {
    tb_dtype dtype = tbi_node_of(graph, value)->dtype;
    double slack = dtype == TB_BF16 ? 0x1p-8 : dtype == TB_F16 ? 0x1p-11 : 0x1p-22;
    tbi_scalar scalar;
    return tbi_is_float(dtype) && tbi_is_uniform(graph, value, &scalar) &&
           fabs(scalar.f - number) <= slack * fabs(number);
}
