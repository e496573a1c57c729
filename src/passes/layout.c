/* Lets each node work in the order in which its newest operand lies in memory, and permutes its
 * result back. The permutes so sink until they cancel: convolutions are channels-last, and so
 * becomes all that lies between them. Afterwards a reduction's axes are neighbours. */
#include <stdlib.h>
#include <string.h>

#include "passes/rewrite.h"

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

static bool keeps_order(const tb_graph *g, tb_value x) {
    tbi_view view;
    int64_t order[TBI_MAX_RANK];
    tbi_source(g, x, &view);
    return !sort_axes(&view, order);
}

/* Whether most of a concat's elements lie in another order than its own. */
static bool is_mostly_permuted(const tb_graph *g, const tbi_node *node) {
    int64_t balance = 0;
    for (int i = 0; i < node->input_count; i++)
        balance +=
            (keeps_order(g, node->inputs[i]) ? -1 : 1) * tbi_node_of(g, node->inputs[i])->count;
    return balance > 0;
}

/* The operand whose order counts: the newest one, since the node may become its epilogue. */
static tb_value find_lead(const tbi_rewriter *r, const tbi_node *node) {
    bool any_operand = node->op == OP_CONCAT || tbi_ops[node->op].op_class == TBI_SCALAR;
    bool permuted = node->op == OP_CONCAT && is_mostly_permuted(r->graph, node);
    tb_value newest = TB_NO_VALUE, lead = TB_NO_VALUE;
    int64_t largest = 0;
    for (int i = 0; i < (any_operand ? node->input_count : 1); i++) {
        tbi_view view;
        tb_value source = tbi_source(r->graph, node->inputs[i], &view);
        if (node->op == OP_CONCAT && keeps_order(r->graph, node->inputs[i]) == permuted)
            continue;
        /* A broadcast operand says nothing of the axes that it lacks. */
        int64_t share = 0;
        for (int axis = 0; axis < view.shape.rank; axis++)
            share += view.strides[axis] != 0;
        share = 2 * share + !tbi_is_given(r->target, r->graph, source);
        if (share > largest || (share == largest && source > newest)) {
            largest = share;
            newest = source;
            lead = node->inputs[i];
        }
    }
    return lead;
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

static tb_value add_in_order_of(tbi_rewriter *r, const tbi_node *node, tb_value lead) {
    tbi_view view;
    int64_t order[TBI_MAX_RANK];
    tbi_source(r->graph, lead, &view);
    return sort_axes(&view, order) ? add_permuted(r, node, order) : add(r->graph, node);
}

/* A reshape that merges channels with the pixels behind them, as in ONNX's group norm, would
 * transpose its operand. Then `parts` is that operand as it lies, with the last axis in parts. */
static bool find_parts(const tb_graph *g, tb_value x, tbi_view *parts, tb_value *source) {
    tbi_view view, under;
    const tbi_node *copy = tbi_node_of(g, tbi_source(g, x, &view));
    if (copy->op != OP_COPY || !tbi_is_dense(g, x) || !view.shape.rank)
        return false;
    *source = tbi_source(g, copy->inputs[0], &under);
    tbi_shape shape = view.shape;
    tbi_view rows, across;
    if (!tbi_view_split(&under, shape.dims[--shape.rank], &rows, &across) ||
        across.shape.rank != 2 || across.strides[0] != 1 || shape.rank + 2 > TBI_MAX_RANK)
        return false;
    for (int i = 0; i < 2; i++)
        shape.dims[shape.rank++] = across.shape.dims[i];
    return tbi_view_reshape(&under, &shape, parts);
}

/* A value for each group is spelt out for each of its channels, which a kernel loads as vectors. */
static tb_value for_each_channel(tb_graph *g, tb_value x) {
    tbi_view view;
    const tbi_node *source = tbi_node_of(g, tbi_source(g, x, &view));
    const int64_t last = view.shape.rank - 1, channels = view.shape.dims[last - 1];
    if (source->count == 1 || !tbi_is_float(source->dtype) || view.strides[last] ||
        view.strides[last - 1] || channels % 8 == 0)
        return x;
    x = tbi_unbroadcast(g, x, 0);
    tbi_shape shape = tbi_node_of(g, x)->shape;
    shape.dims[last - 1] = channels;
    /* Later passes would see through a COPY. */
    x = tbi_scalar_op(g, OP_CAST, source->dtype, tbi_expand(g, x, &shape), TB_NO_VALUE,
                      TB_NO_VALUE);
    return tbi_expand(g, x, &view.shape);
}

static tb_value add_in_parts(tbi_rewriter *r, const tbi_node *node, tb_value whole,
                             tb_value parts) {
    tb_graph *g = r->graph;
    const tbi_shape shape = tbi_node_of(g, parts)->shape;
    tb_value inputs[3] = {0};
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i] == whole
                        ? parts
                        : for_each_channel(g, tbi_reshape(g, node->inputs[i], shape));
    tbi_node split = *node;
    split.inputs = inputs;
    split.shape = shape;
    if (node->op == OP_REDUCE) {
        split.attr.reduce.axes |= (node->attr.reduce.axes >> (shape.rank - 2)) << (shape.rank - 1);
        for (int i = 0; i < shape.rank; i++)
            split.shape.dims[i] = split.attr.reduce.axes >> i & 1 ? 1 : shape.dims[i];
    }
    return tbi_reshape(g, add_in_order_of(r, &split, parts), node->shape);
}

/* Gives `r->user` a flag for each value that goes on to outputs alone, and in its own order. */
static void find_last_steps(tbi_rewriter *r) {
    bool *bound = r->user = TBI_NEW(&r->arena, bool, r->from->nodes.count);
    if (!bound)
        return;
    memset(bound, true, (size_t)r->from->nodes.count);
    for (tb_value v = r->from->nodes.count - 1; v > 0; v--) {
        const tbi_node *node = tbi_node_of(r->from, v);
        bool in_order = tbi_ops[node->op].op_class == TBI_SCALAR || node->op == OP_GATHER ||
                        node->op == OP_REDUCE || (node->op == OP_VIEW && keeps_order(r->from, v));
        for (int i = 0; r->readers[v] && i < node->input_count; i++)
            bound[node->inputs[i]] &= in_order && bound[v];
    }
}

/* What is enlarged on its way out, as a map of classes is, is transposed while it is small. */
static tb_value gather_for_output(tbi_rewriter *r, const tbi_node *node) {
    tb_value inputs[] = {tbi_dense(r->graph, node->inputs[0]), node->inputs[1]};
    tbi_node plain = *node;
    plain.inputs = inputs;
    return tbi_add_node(r->graph, &plain);
}

static tb_value lay_out(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    if (node->op == OP_VIEW) {
        tbi_node moved = *node;
        moved.inputs = (const tb_value[]){copy_for(g, node->inputs[0], &node->attr.view)};
        return tbi_keep(r, &moved);
    }
    tbi_op_class c = tbi_ops[node->op].op_class;
    if (c == TBI_LEAF || c == TBI_ANCHOR || c == TBI_CONTROL ||
        (c == TBI_COMPOSITE && node->op != OP_SOFTMAX))
        return tbi_keep(r, node);
    tb_value lead = find_lead(r, node), source;
    tbi_view view;
    if (node->op == OP_GATHER && ((const bool *)r->user)[r->old] &&
        node->count >= 2 * tbi_node_of(g, lead)->count && !keeps_order(g, lead) &&
        !tbi_is_given(r->target, g, lead))
        return gather_for_output(r, node);
    if ((c == TBI_SCALAR || c == TBI_REDUCTION) && node->op != OP_COPY &&
        find_parts(g, lead, &view, &source))
        return add_in_parts(r, node, lead, tbi_view_of(g, source, &view));
    return add_in_order_of(r, node, lead);
}

const tbi_pass tbi_layout_pass = {.rule = lay_out, .start = find_last_steps};
