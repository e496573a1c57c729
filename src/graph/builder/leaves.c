/* Inputs, outputs, constants and numbers, and what can be asked of a value. */
#include "graph/builder/builder.h"
#include "graph/builder/scope.h"
#include "graph/counted/ops.h"
#include "graph/reference.h"

static bool accept_name(tb_graph *graph, const char *kind, const char *name,
                        const tbi_graph_port *ports, int count, tbi_name_table *names) {
    if (!name)
        return TBI_REJECT(graph, "%s: the name is NULL", kind);
    while (names->count < count)
        if (!tbi_name_table_add(&graph->arena, names, ports[names->count].name))
            return tbi_graph_out_of_memory(graph);
    if (tbi_name_table_find(names, name) >= 0)
        return TBI_REJECT(graph, "%s: there is one named \"%s\" already", kind, name);
    return true;
}

static bool accept_type(tb_graph *graph, const char *name, tb_dtype dtype, int rank,
                        const int64_t *shape) {
    return tbi_accept_dtype(graph, name, dtype) &&
           tbi_accept_status(graph, name, tbi_shape_check(rank, shape));
}

tb_value tb_input(tb_graph *graph, const char *name, tb_dtype dtype, int rank,
                  const int64_t *shape) {
    if (!accept_type(graph, "input", dtype, rank, shape) ||
        !accept_name(graph, "input", name, graph->inputs.items, graph->inputs.count,
                     &graph->input_names))
        return TB_NO_VALUE;
    tbi_shape checked = tbi_shape_of(rank, shape);
    return tbi_input(graph, name, dtype, &checked);
}

void tb_output(tb_graph *graph, const char *name, tb_value value) {
    if (tbi_building(graph) && graph->scope)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "output: a loop or branch has not been ended");
    if ((tbi_is_cut(graph, value) || tbi_accept(graph, "output", value)) &&
        accept_name(graph, "output", name, graph->outputs.items, graph->outputs.count,
                    &graph->output_names))
        tbi_output(graph, name, value);
}

void tb_tied_output(tb_graph *graph, const char *name, tb_value value, tb_value input,
                    const void *initial) {
    const tbi_node *next = tbi_accept(graph, "tied_output", value);
    const tbi_node *old = tbi_accept(graph, "tied_output", input);
    if (!next || !old)
        return;
    if (graph->hooks.fetch)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "tied_output: a tb_source lists its ties, and a call has none");
    else if (old->op != OP_INPUT)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "tied_output: an output can be tied only to an input");
    else if (next->dtype != old->dtype || !tbi_shape_equal(&next->shape, &old->shape))
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "tied_output: the value is %s %s, but the input is %s %s",
                       tb_dtype_name(next->dtype), TBI_SHAPE_TEXT(next->shape),
                       tb_dtype_name(old->dtype), TBI_SHAPE_TEXT(old->shape));
    tb_output(graph, name, value);
    tb_tie tie = {.output = graph->outputs.count - 1, .input = (int)old->attr.index};
    if (initial && tbi_building(graph))
        tie.initial =
            tbi_arena_copy(&graph->arena, initial, (size_t)old->count * tb_dtype_size(old->dtype));
    tbi_tie(graph, tie);
}

static tb_value constant(tb_graph *graph, tb_dtype dtype, int rank, const int64_t *shape,
                         const void *values, bool borrow) {
    if (!accept_type(graph, "constant", dtype, rank, shape))
        return TB_NO_VALUE;
    tbi_shape checked = tbi_shape_of(rank, shape);
    if (!values && tbi_shape_count(&checked))
        return TBI_REJECT(graph, "constant: the values are NULL");
    /* The plan of a one-op call outlives the call, and so what the caller lent to it. */
    borrow = borrow && values && !graph->hooks.number;
    return tbi_constant(graph, dtype, &checked, values ? values : "", borrow);
}

tb_value tb_constant(tb_graph *graph, tb_dtype dtype, int rank, const int64_t *shape,
                     const void *values) {
    return constant(graph, dtype, rank, shape, values, false);
}

tb_value tb_constant_borrow(tb_graph *graph, tb_dtype dtype, int rank, const int64_t *shape,
                            const void *values) {
    return constant(graph, dtype, rank, shape, values, true);
}

static tb_value number(tb_graph *graph, tb_dtype dtype, tbi_scalar value) {
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    if (graph->hooks.number)
        return graph->hooks.number(graph->hooks.user, graph, dtype, value);
    return tbi_number(graph, dtype, value, true);
}

tb_value tb_bool(tb_graph *graph, bool value) {
    return number(graph, TB_BOOL, (tbi_scalar){.u = value});
}

tb_value tb_int(tb_graph *graph, int64_t value) {
    return number(graph, TB_I64, (tbi_scalar){.i = value});
}

tb_value tb_float(tb_graph *graph, double value) {
    return number(graph, TB_F64, (tbi_scalar){.f = value});
}

tb_value tb_arange(tb_graph *graph, int64_t count) {
    return accept_type(graph, "arange", TB_I64, 1, &count) ? tbi_iota(graph, count) : TB_NO_VALUE;
}

tb_dtype tb_value_dtype(const tb_graph *graph, tb_value value) {
    return graph ? tbi_node_of(graph, value)->dtype : TB_DTYPE_NONE;
}

int tb_value_rank(const tb_graph *graph, tb_value value) {
    return graph ? (int)tbi_node_of(graph, value)->shape.rank : 0;
}

const int64_t *tb_value_shape(const tb_graph *graph, tb_value value) {
    /* Whoever builds the graph is alone with it. */
    tbi_settle((tb_graph *)graph, "shape", value);
    return graph ? tbi_node_of(graph, value)->shape.dims : NULL;
}

bool tb_value_is_constant(const tb_graph *graph, tb_value value) {
    return graph && tbi_node_of(graph, value)->constant;
}

const void *tb_value_fetch(tb_graph *graph, tb_value value) {
    if (!tbi_accept(graph, "fetch", value))
        return NULL;
    value = tbi_fold_sizes(graph, value);
    const tbi_node *node = tbi_node_of(graph, value);
    if (node->constant)
        return tbi_reference_fold(graph, value);
    if (!graph->hooks.fetch) {
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "fetch: the value depends on an input, so it is not known while building");
        return NULL;
    }
    if (!tbi_is_known_outside(graph, value)) {
        tbi_graph_fail(graph, TB_ERROR_UNSUPPORTED,
                       "fetch: the value is computed in a loop or branch, so it is not known while "
                       "building");
        return NULL;
    }
    void *elements =
        tbi_arena_alloc(&graph->arena, (size_t)node->count + 1, tb_dtype_size(node->dtype));
    tb_status status = elements ? graph->hooks.fetch(graph->hooks.user, graph, value, elements)
                                : tbi_out_of_memory();
    if (status != TB_OK && graph->scope)
        graph->scope->fetch_failed = true;
    if (!tbi_accept_status(graph, "fetch", status))
        return NULL;
    tbi_note_fetched(graph, value, elements);
    return elements;
}
