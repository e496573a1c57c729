/* The public views. */
#include <stdlib.h>

#include "base/ints.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

/* Takes a list of sizes in which some may still be -1. */
static bool accept_list(tb_graph *graph, const char *name, int rank, const int64_t *items,
                        tbi_shape *list) {
    if (rank < 0 || rank > TB_MAX_RANK || (rank && !items))
        return tbi_accept_status(graph, name, tbi_shape_check(rank, items));
    *list = tbi_shape_of(rank, items);
    return true;
}

/* Whether `x` is a cut, and the list can be taken as its new `sizes`. */
static bool is_for_cut(tb_graph *graph, tb_value x, int rank, const int64_t *items,
                       tbi_sizes *sizes) {
    if (!tbi_is_cut(graph, x) || rank < 0 || rank > TB_MAX_RANK || (rank && !items))
        return false;
    for (sizes->rank = 0; sizes->rank < rank; sizes->rank++)
        sizes->dims[sizes->rank] = tbi_fixed(items[sizes->rank]);
    return true;
}

tb_value tb_reshape(tb_graph *graph, tb_value x, int rank, const int64_t *shape) {
    tbi_sizes sizes;
    if (is_for_cut(graph, x, rank, shape, &sizes))
        return tbi_reshape_to(graph, x, sizes);
    const tbi_node *node = tbi_accept_tensor(graph, "reshape", &x);
    tbi_shape to = {0};
    if (!node || !accept_list(graph, "reshape", rank, shape, &to))
        return TB_NO_VALUE;
    int open = -1;
    for (int i = 0; i < rank; i++) {
        if (shape[i] != -1)
            continue;
        if (open >= 0)
            return TBI_REJECT(graph, "reshape: %s has more than one -1",
                              tbi_dims_text(rank, shape).text);
        open = i;
        to.dims[i] = 1;
    }
    if (!tbi_accept_shape(graph, "reshape", &to))
        return TB_NO_VALUE;
    int64_t known = tbi_shape_count(&to);
    if (open >= 0 && known)
        to.dims[open] = node->count / known;
    if (tbi_shape_count(&to) != node->count || (open >= 0 && !known))
        return TBI_REJECT(graph, "reshape: cannot make %s from %s", tbi_dims_text(rank, shape).text,
                          TBI_SHAPE_TEXT(node->shape));
    return tbi_reshape(graph, x, to);
}

tb_value tb_permute(tb_graph *graph, tb_value x, int rank, const int64_t *axes) {
    if (tbi_is_cut(graph, x))
        return tbi_counted_permute(graph, x, rank, axes);
    const tbi_node *node = tbi_accept_tensor(graph, "permute", &x);
    tbi_shape order = {0};
    if (!node || !accept_list(graph, "permute", rank, axes, &order))
        return TB_NO_VALUE;
    if (rank != node->shape.rank)
        return TBI_REJECT(graph, "permute: %s does not name each axis of shape %s",
                          TBI_SHAPE_TEXT(order), TBI_SHAPE_TEXT(node->shape));
    bool seen[TB_MAX_RANK] = {false};
    for (int i = 0; i < rank; i++) {
        if (!tbi_accept_axis(graph, "permute", rank, &order.dims[i]))
            return TB_NO_VALUE;
        if (seen[order.dims[i]])
            return TBI_REJECT(graph, "permute: %s repeats axis %" PRId64,
                              tbi_dims_text(rank, axes).text, order.dims[i]);
        seen[order.dims[i]] = true;
    }
    return tbi_permute(graph, x, order.dims);
}

tb_value tb_expand(tb_graph *graph, tb_value x, int rank, const int64_t *shape) {
    tbi_sizes sizes;
    if (is_for_cut(graph, x, rank, shape, &sizes))
        return tbi_expand_to(graph, x, sizes);
    const tbi_node *node = tbi_accept_tensor(graph, "expand", &x);
    tbi_shape to = {0};
    if (!node || !accept_list(graph, "expand", rank, shape, &to))
        return TB_NO_VALUE;
    int64_t added = rank - node->shape.rank;
    for (int64_t i = added; i >= 0 && i < rank; i++)
        if (to.dims[i] == -1)
            to.dims[i] = node->shape.dims[i - added];
    if (!tbi_expands_to(&node->shape, &to))
        return TBI_REJECT(graph, "expand: cannot make %s from %s", tbi_dims_text(rank, shape).text,
                          TBI_SHAPE_TEXT(node->shape));
    return tbi_accept_shape(graph, "expand", &to) ? tbi_expand(graph, x, &to) : TB_NO_VALUE;
}

static int64_t slice_bound(int64_t bound, int64_t size, bool reversed) {
    return tbi_min(tbi_max(bound < 0 ? bound + size : bound, -reversed), size - reversed);
}

tb_value tb_slice(tb_graph *graph, tb_value x, int axis, int64_t start, int64_t stop,
                  int64_t step) {
    if (tbi_is_cut(graph, x))
        return tbi_slice_by(graph, x, axis, tbi_fixed(start), tbi_fixed(stop), step);
    const tbi_node *node = tbi_accept_tensor(graph, "slice", &x);
    int64_t along = axis;
    if (!node || !tbi_accept_axis(graph, "slice", node->shape.rank, &along))
        return TB_NO_VALUE;
    if (step == 0)
        return TBI_REJECT(graph, "slice: the step is 0");
    int64_t size = node->shape.dims[along];
    start = slice_bound(start, size, step < 0);
    stop = slice_bound(stop, size, step < 0);
    int64_t span = tbi_max(step < 0 ? start - stop : stop - start, 0);
    int64_t count = span ? 1 + llabs((span - 1) / step) : 0;
    return tbi_slice(graph, x, along, start, count, step);
}

/* Clears the strides that move nothing, since they may be of any size. */
static bool lies_within(tbi_view *view, int64_t count) {
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t steps = view->shape.dims[i] - 1;
        if (!steps)
            view->strides[i] = 0;
        else if (view->strides[i] > count / steps || view->strides[i] < -count / steps)
            return false;
    }
    if (view->offset < 0 || view->offset >= count)
        return false;
    tbi_bounds bounds = tbi_view_bounds(view);
    return bounds.least >= 0 && bounds.end <= count;
}

tb_value tb_as_strided(tb_graph *graph, tb_value x, int rank, const int64_t *shape,
                       const int64_t *strides, int64_t offset) {
    const tbi_node *node = tbi_accept_tensor(graph, "as_strided", &x);
    if (!node || !tbi_accept_status(graph, "as_strided", tbi_shape_check(rank, shape)))
        return TB_NO_VALUE;
    if (rank && !strides)
        return TBI_REJECT(graph, "as_strided: the strides are NULL");
    tbi_view view = {.shape = tbi_shape_of(rank, shape), .offset = offset};
    if (!tbi_shape_count(&view.shape))
        return tbi_reshape(graph, x, view.shape);
    for (int i = 0; i < rank; i++)
        view.strides[i] = strides[i];
    if (!lies_within(&view, node->count))
        return TBI_REJECT(graph,
                          "as_strided: shape %s with strides %s and offset %" PRId64
                          " reaches outside the %" PRId64 " elements",
                          TBI_SHAPE_TEXT(view.shape), tbi_dims_text(rank, strides).text, offset,
                          node->count);
    return tbi_view_of(graph, x, &view);
}
