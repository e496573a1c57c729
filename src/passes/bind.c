/* Puts the caller's strides on the inputs, and cuts every tie to a value with no elements, so that
 * no later pass or kernel meets one. */
#include "passes/rewrite.h"

static tb_value bind_input(tbi_rewriter *r, const tbi_node *node) {
    const tbi_request *request = r->request;
    if (!request->input_views || node->count == 0)
        return tbi_keep(r, node);
    const tbi_view *view = &request->input_views[node->attr.index];
    tbi_shape flat = {1, {tbi_view_extent(view)}};
    return tbi_view_of(r->graph, tbi_input(r->graph, "", node->dtype, &flat), view);
}

static tb_value filled(tb_graph *graph, const tbi_node *like, tbi_scalar value) {
    return tbi_expand(graph, tbi_number(graph, like->dtype, value, false), &like->shape);
}

static tb_value concat_the_rest(tbi_rewriter *r, const tbi_node *node) {
    tb_value *parts = TBI_NEW(&r->arena, tb_value, node->input_count);
    int count = 0;
    for (int i = 0; parts && i < node->input_count; i++)
        if (tbi_node_of(r->graph, node->inputs[i])->count)
            parts[count++] = node->inputs[i];
    return parts ? tbi_concat(r->graph, node->dtype, count, parts, node->attr.along.axis)
                 : TB_NO_VALUE;
}

/* `node` has elements, and one of its inputs has none. */
static tb_value without_empty_input(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    const tbi_scalar zero = {0};
    switch (node->op) {
    case OP_CONCAT: return concat_the_rest(r, node);
    case OP_PAD: return filled(g, node, node->attr.pad.fill);
    case OP_REDUCE:
        return filled(g, node,
                      tbi_reduce_identity((tb_reduce_op)node->attr.reduce.op, node->dtype));
    case OP_POOL:
        return filled(g, node, tbi_reduce_identity((tb_reduce_op)node->attr.pool.op, node->dtype));
    case OP_SCATTER: return node->inputs[0];
    case OP_GATHER:
        return tbi_graph_fail(g, TB_ERROR_DATA, "an index is out of range: the axis is empty");
    default: return filled(g, node, zero);
    }
}

static tb_value bind(tbi_rewriter *r, const tbi_node *node) {
    if (node->op == OP_INPUT)
        return bind_input(r, node);
    /* Equal numbers become one node, also if they were borrowed. */
    if (node->op == OP_CONSTANT && node->shape.rank == 0)
        return tbi_number(r->graph, node->dtype, tbi_scalar_load(node->dtype, node->data, 0),
                          false);
    if (node->count == 0)
        return filled(r->graph, node, (tbi_scalar){0});
    for (int i = 0; i < node->input_count && tbi_ops[node->op].op_class != TBI_CONTROL; i++)
        if (tbi_node_of(r->graph, node->inputs[i])->count == 0)
            return without_empty_input(r, node);
    return tbi_keep(r, node);
}

const tbi_pass tbi_bind_pass = {.rule = bind, .sees_constants = true};
