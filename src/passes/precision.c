/* Gives products their operands in the requested precision, and stores what follows from them in
 * it too. Kernels compute in f32 either way; the results of reductions stay f32. */
#include "graph/attention.h"
#include "passes/ties.h"

static tb_dtype dtype_of(tb_precision precision) {
    return precision == TB_PRECISION_FP16   ? TB_F16
           : precision == TB_PRECISION_BF16 ? TB_BF16
                                            : TB_F32;
}

/* A broadcast or constant operand is cast under its view, so that it is cast once. */
static tb_value cast_operand(tb_graph *g, tb_value x, tb_dtype dtype) {
    tbi_view view;
    tb_value source = tbi_source(g, x, &view);
    if (tbi_node_of(g, x)->dtype == dtype ||
        tbi_node_of(g, x)->count < tbi_node_of(g, source)->count)
        return tbi_cast(g, x, dtype);
    return tbi_view_of(g, tbi_cast(g, source, dtype), &view);
}

/* The f32 sums of a narrow product stay as they are, and what is made of them changes. */
static bool is_narrow_sum(const tb_graph *g, tb_value x) {
    const tbi_node *node = tbi_node_of(g, tbi_source(g, x, NULL));
    if (node->op == OP_CAST)
        node = tbi_node_of(g, tbi_source(g, node->inputs[0], NULL));
    return tbi_is_narrow_product(g, node);
}

static bool follows_a_change(const tbi_rewriter *r, const tbi_node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (is_narrow_sum(r->graph, node->inputs[i]) ||
            tbi_node_of(r->graph, node->inputs[i])->dtype !=
                tbi_node_of(r->from, r->old_inputs[i])->dtype)
            return true;
    return false;
}

static tb_value with_operands_in(tbi_rewriter *r, const tbi_node *node, tb_dtype dtype) {
    tb_value inputs[TBI_MAX_ROLES];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = tbi_ops[node->op].roles[i].in_precision
                        ? cast_operand(r->graph, node->inputs[i], dtype)
                        : node->inputs[i];
    tbi_node changed = *node;
    changed.inputs = inputs;
    changed.dtype = dtype;
    return tbi_add_node(r->graph, &changed);
}

/* A few queries take less time than converting a whole cache would, so they work in its dtype. */
static tb_dtype attention_dtype(const tbi_rewriter *r, const tbi_node *node, tb_dtype wanted) {
    enum { FEW_QUERIES = 16 };
    const tbi_attention_attr *a = &node->attr.attention;
    const tbi_node *keys =
        tbi_node_of(r->graph, tbi_source(r->graph, node->inputs[TBI_KEYS], NULL));
    const bool is_cache = tbi_updates_tied_input(r, keys) ||
                          (keys->op == OP_INPUT && tbi_attention_has(a, TBI_LENGTHS));
    return is_cache && a->queries <= FEW_QUERIES && wanted != TB_F32 ? keys->dtype : wanted;
}

/* A body takes the dtypes that it was built for. */
static tb_value with_operands_as_before(tbi_rewriter *r, const tbi_node *node) {
    tb_value *inputs = TBI_NEW(&r->arena, tb_value, node->input_count);
    for (int i = 0; inputs && i < node->input_count; i++)
        inputs[i] =
            cast_operand(r->graph, node->inputs[i], tbi_node_of(r->from, r->old_inputs[i])->dtype);
    tbi_node changed = *node;
    changed.inputs = inputs;
    return inputs ? tbi_add_node(r->graph, &changed) : TB_NO_VALUE;
}

static tb_value set_precision(tbi_rewriter *r, const tbi_node *node) {
    tb_dtype to = dtype_of(r->target->precision);
    tbi_op_class c = tbi_ops[node->op].op_class;
    if (c == TBI_CONTROL)
        return with_operands_as_before(r, node);
    if (tbi_compute_dtype(node->dtype) != TB_F32 || c == TBI_LEAF || c == TBI_VIEW ||
        node->op == OP_CAST || tbi_is_narrow_product(r->graph, node) ||
        (c == TBI_JOIN && tbi_updates_tied_input(r, node)))
        return tbi_keep(r, node);
    tbi_node changed = *node;
    switch (node->op) {
    case OP_RECURRENT:
    case OP_GROUPED_MATMUL:
    case OP_MATMUL:
    case OP_BLOCK_MATMUL:
    case OP_CONV: return with_operands_in(r, node, to);
    case OP_ATTENTION: return with_operands_in(r, node, attention_dtype(r, node, to));
    case OP_FFT:
    case OP_SOLVE:
    case OP_SCAN:
    case OP_SCATTER: return with_operands_in(r, node, node->dtype);
    case OP_COPY:
    case OP_PAD:
    case OP_GATHER:
    case OP_SPREAD:
    case OP_ROI:
    case OP_SOFTMAX: changed.dtype = tbi_node_of(r->graph, node->inputs[0])->dtype; break;
    default: {
        /* Squares and exponentials on their way into a sum would overflow a half. */
        bool grows = node->op == OP_MUL || node->op == OP_POW || node->op == OP_EXP;
        bool summed =
            node->op == OP_REDUCE || (grows && r->readers[r->old] == 1 &&
                                      tbi_node_of(r->from, r->reader[r->old])->op == OP_REDUCE);
        if (to == TB_F32 || (!summed && follows_a_change(r, node)))
            changed.dtype = to;
    }
    }
    return changed.dtype == node->dtype ? tbi_keep(r, node) : tbi_add_node(r->graph, &changed);
}

const tbi_pass tbi_precision_pass = {.rule = set_precision, .output = cast_operand};
