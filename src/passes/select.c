/* Asks the back end for each anchor's kernel, and decomposes the composites that it has none for.
 */
#include <string.h>

#include "passes/ties.h"

/* The kernels that recent anchors got, by their form. */
enum { CHOICES = 61 };
typedef struct choice {
    const tbi_node *node; /* as it was before packing */
    const tbi_impl *impl;
} choice;

static const tbi_impl *cheapest(const tbi_target *target, const tb_graph *graph,
                                const tbi_node *node) {
    const tbi_impl *best = NULL;
    const bool narrow = tbi_is_narrow_product(graph, node);
    double least = 0;
    for (const tbi_impl *const *impl = target->backend->impls; *impl; impl++) {
        const bool asked = (*impl)->op == node->op && ((*impl)->narrow || !narrow);
        double cost = asked ? (*impl)->cost(target, graph, node) : -1;
        if (cost >= 0 && (!best || cost < least)) {
            best = *impl;
            least = cost;
        }
    }
    return best;
}

static bool lacks_kernel(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const bool decomposes = tbi_ops[node->op].op_class == TBI_COMPOSITE ||
                            (tbi_is_narrow_product(graph, node) && node->dtype == TB_F32);
    return decomposes && !cheapest(target, graph, node);
}

static tb_value decompose(tbi_rewriter *r, const tbi_node *node) {
    return lacks_kernel(r->target, r->graph, node) ? tbi_decompose(r->graph, node)
                                                   : tbi_keep(r, node);
}

const tbi_pass tbi_decompose_pass = {.rule = decompose, .may_change = lacks_kernel};

/* Whether two anchors agree in all that a cost may depend on (plan/backend.h). */
static bool cost_the_same(const tb_graph *g, const tbi_node *a, const tbi_node *b) {
    bool same = a->input_count == b->input_count && tbi_forms_equal(a, b);
    for (int i = 0; same && i < a->input_count; i++) {
        const tbi_node *x = tbi_node_of(g, a->inputs[i]), *y = tbi_node_of(g, b->inputs[i]);
        same = x->constant == y->constant && x->dtype == y->dtype &&
               (x->op == OP_VIEW || y->op == OP_VIEW ? tbi_forms_equal(x, y)
                                                     : tbi_shape_equal(&x->shape, &y->shape));
    }
    return same;
}

static void start_choices(tbi_rewriter *r) {
    r->user = TBI_NEW(&r->arena, choice, CHOICES);
}

/* Estimating is slow, and each layer asks the same. */
static const tbi_impl *kernel_for(tbi_rewriter *r, const tbi_node *node) {
    choice *earlier = (choice *)r->user + node->form % CHOICES;
    if (!earlier->node || !cost_the_same(r->graph, earlier->node, node))
        *earlier = (choice){node, cheapest(r->target, r->graph, node)};
    return earlier->impl;
}

/* `node` is the rule's own, which lasts, and `inputs` stand for its inputs. */
static tb_value select_kernel(tbi_rewriter *r, const tbi_node *node, const tb_value *inputs) {
    tbi_node chosen = *node;
    tb_value operands[TBI_MAX_ROLES] = {0};
    chosen.impl = kernel_for(r, node);
    if (!chosen.impl)
        return tbi_graph_fail(r->graph, TB_ERROR_UNSUPPORTED,
                              "this device has no kernel for a %s in %s of shape %s",
                              tbi_ops[node->op].name, tb_dtype_name(node->dtype),
                              tbi_dims_text(node->shape.rank, node->shape.dims).text);
    for (int i = 0; i < node->input_count; i++)
        operands[i] = inputs[i];
    if (chosen.impl->pack)
        chosen.impl->pack(r->target, r->graph, &chosen.attr, operands);
    chosen.inputs = operands;
    chosen.input_count = 0;
    while (chosen.input_count < TBI_MAX_ROLES && operands[chosen.input_count])
        chosen.input_count++;
    return tbi_add_node(r->graph, &chosen);
}

static tb_value with_inputs(tbi_rewriter *r, const tbi_node *node, const tb_value *inputs) {
    if (!memcmp(inputs, node->inputs, (size_t)node->input_count * sizeof *inputs))
        return tbi_keep(r, node);
    tbi_node changed = *node;
    changed.inputs = inputs;
    return tbi_add_node(r->graph, &changed);
}

/* Whether a constant view goes through its buffer in order, but for the axes along which it is
 * broadcast. Where sizes vary a part of the buffer will do, so that all sizes share the whole. */
static bool is_read_in_order(const tbi_rewriter *r, const tbi_node *node) {
    const tbi_view *view = &node->attr.view;
    int64_t count = 1;
    for (int64_t i = view->shape.rank - 1; i >= 0; i--) {
        if (view->strides[i] && view->shape.dims[i] > 1 && view->strides[i] != count)
            return false;
        count *= view->strides[i] ? view->shape.dims[i] : 1;
    }
    return count == tbi_node_of(r->graph, node->inputs[0])->count ||
           (count > 1 && tbi_sizes_vary(r->target));
}

/* A strided constant is stored in the order in which the node reads it. */
static tb_value with_dense_constants(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    tb_value inputs[3];
    for (int i = 0; i < node->input_count; i++) {
        const tbi_node *input = tbi_node_of(g, inputs[i] = node->inputs[i]);
        if (!r->target->folding && input->constant && input->op == OP_VIEW &&
            tbi_node_of(g, input->inputs[0])->op != OP_IOTA && !is_read_in_order(r, input))
            inputs[i] = tbi_expand(g, tbi_dense(g, tbi_unbroadcast(g, inputs[i], 0)), &node->shape);
    }
    return with_inputs(r, node, inputs);
}

static tb_value select_node(tbi_rewriter *r, const tbi_node *node) {
    const tb_value *inputs = node->inputs;
    tb_value checked[TBI_MAX_ROLES];
    if (tbi_guards_ties(r->request) && (node->op == OP_GATHER || node->op == OP_SCATTER)) {
        inputs = memcpy(checked, node->inputs, (size_t)node->input_count * sizeof *inputs);
        checked[TBI_INDICES] = tbi_checked_indices(r, node);
    }
    switch (tbi_ops[node->op].op_class) {
    case TBI_ANCHOR:
    case TBI_COMPOSITE: return select_kernel(r, node, inputs);
    case TBI_SCALAR: return with_dense_constants(r, node);
    case TBI_LOOKUP: return with_inputs(r, node, inputs);
    default: return tbi_keep(r, node);
    }
}

const tbi_pass tbi_select_pass = {.rule = select_node, .start = start_choices};
