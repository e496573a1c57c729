/* Lets each node work in the order in which its newest operand lies in memory, and permutes its
 * result back. The permutes so sink until they cancel: convolutions are channels-last, and so
 * becomes all that lies between them. Afterwards a reduction's axes are neighbours. */
#include <stdlib.h>

#include "passes/rewrite.h"

/* The operand whose order counts: the newest one, since the node may become its epilogue. */
static bool find_lead(const tbi_rewriter *r, const tbi_node *node, tbi_view *lead) {
    bool any_operand = node->op == OP_CONCAT || tbi_ops[node->op].op_class == TBI_SCALAR;
    tb_value newest = TB_NO_VALUE;
    int64_t largest = 0;
    for (int i = 0; i < (any_operand ? node->input_count : 1); i++) {
        tbi_view view;
        tb_value source = tbi_source(r->graph, node->inputs[i], &view);
        /* A broadcast operand says nothing of the axes that it lacks. */
        int64_t share = 0;
        for (int axis = 0; axis < view.shape.rank; axis++)
            share += view.strides[axis] != 0;
        share = 2 * share + !tbi_is_given(r->target, r->graph, source);
        if (share > largest || (share == largest && source > newest)) {
            largest = share;
            newest = source;
            *lead = view;
        }
    }
    return newest != TB_NO_VALUE;
}

/* Sorts the axes by stride, greatest first. One that moves nothing stays behind its neighbour. */
static bool sort_axes(const tbi_view *view, int64_t *order) {
    int64_t keys[TBI_MAX_RANK];
    bool moved = false;
    for (int i = 0; i < view->shape.rank; i++) {
        bool moves = view->shape.dims[i] > 1 && view->strides[i];
        keys[i] = moves ? llabs(view->strides[i]) : i ? keys[i - 1] : INT64_MAX;
        int place = i;
        for (; place > 0 && keys[order[place - 1]] < keys[i]; place--)
            order[place] = order[place - 1];
        order[place] = i;
        moved |= place != i;
    }
    return moved;
}

/* The longest run of neighbouring axes in `axes`, counted in elements; 0 if they are all of size 1.
 */
static int64_t longest_run(const tbi_shape *shape, int64_t axes) {
    int64_t best = 0, best_length = 1, run = 0, length = 1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == 1)
            continue;
        bool reduced = axes >> i & 1;
        run = reduced ? run | (int64_t)1 << i : 0;
        length = reduced ? length * shape->dims[i] : 1;
        if (length > best_length) {
            best = run;
            best_length = length;
        }
    }
    return best;
}

static tb_value reduce_by_runs(tb_graph *g, const tbi_node *node) {
    tb_value x = node->inputs[0];
    for (int64_t run; (run = longest_run(&tbi_node_of(g, x)->shape, node->attr.reduce.axes));) {
        const tbi_node *from = tbi_node_of(g, x);
        bool last = !longest_run(&from->shape, node->attr.reduce.axes & ~run);
        x = tbi_reduce(g, (tb_reduce_op)node->attr.reduce.op,
                       last ? node->dtype : tbi_compute_dtype(node->dtype), x, run);
    }
    return tbi_cast(g, x, node->dtype);
}

static tb_value add(tb_graph *g, const tbi_node *node) {
    if (node->op == OP_COPY)
        return tbi_dense(g, node->inputs[0]);
    return node->op == OP_REDUCE ? reduce_by_runs(g, node) : tbi_add_node(g, node);
}

static tb_value add_permuted(tbi_rewriter *r, const tbi_node *node, const int64_t *order) {
    tb_value *inputs = TBI_NEW(&r->arena, tb_value, node->input_count);
    if (!inputs)
        return TB_NO_VALUE;
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = tbi_permute(r->graph, node->inputs[i], order);
    tbi_node moved = *node;
    moved.inputs = inputs;
    int64_t back[TBI_MAX_RANK] = {0}, axes = 0;
    for (int i = 0; i < node->shape.rank; i++) {
        back[order[i]] = i;
        moved.shape.dims[i] = node->shape.dims[order[i]];
        if (node->op == OP_PAD)
            moved.attr.pad.before[i] = node->attr.pad.before[order[i]];
        if (node->op == OP_REDUCE)
            axes |= (node->attr.reduce.axes >> order[i] & 1) << i;
    }
    if (node->op == OP_REDUCE)
        moved.attr.reduce.axes = axes;
    else if (node->op != OP_PAD && tbi_ops[node->op].op_class != TBI_SCALAR)
        moved.attr.along.axis = back[node->attr.along.axis];
    return tbi_permute(r->graph, add(r->graph, &moved), back);
}

/* Where a view needs a copy under it, as a channel shuffle does, the copy keeps the fastest axis
 * last if it can, with as few of the axes behind it as the view allows. */
static tb_value copy_for(tb_graph *g, tb_value x, const tbi_view *wanted) {
    tbi_view view, composed;
    tbi_source(g, x, &view);
    if (tbi_view_compose(wanted, &view, &composed))
        return x;
    int64_t rank = view.shape.rank, fastest = rank - 1;
    for (int64_t i = 0; i < rank; i++)
        if (view.shape.dims[i] > 1 && view.strides[i] == 1)
            fastest = i;
    for (int64_t end = fastest + 1; end < rank; end++) {
        int64_t order[TBI_MAX_RANK], back[TBI_MAX_RANK];
        for (int64_t i = 0; i < rank; i++) {
            back[i] = i < fastest ? i : i < end ? i + rank - end : i - (end - fastest);
            order[back[i]] = i;
        }
        tbi_view moved = tbi_view_permute(&view, order);
        moved = tbi_view_dense(&moved.shape);
        moved = tbi_view_permute(&moved, back);
        if (tbi_view_compose(wanted, &moved, &composed))
            return tbi_permute(g, tbi_dense(g, tbi_permute(g, x, order)), back);
    }
    return x;
}

static tb_value lay_out(tbi_rewriter *r, const tbi_node *node) {
    if (node->op == OP_VIEW)
        return tbi_view_of(r->graph, copy_for(r->graph, node->inputs[0], &node->attr.view),
                           &node->attr.view);
    tbi_op_class c = tbi_ops[node->op].op_class;
    if (c == TBI_LEAF || c == TBI_ANCHOR || node->op == OP_ATTENTION)
        return tbi_keep(r, node);
    tbi_view lead;
    int64_t order[TBI_MAX_RANK];
    if (find_lead(r, node, &lead) && sort_axes(&lead, order))
        return add_permuted(r, node, order);
    return add(r->graph, node);
}

const tbi_pass tbi_layout_pass = {.rule = lay_out};
