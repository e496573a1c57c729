/* Ops that take indices. */
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

/* Checks `x`, `axis` and the indices, which become i32 or i64. Returns the node of `x`. */
static const tbi_node *accept_indexing(tb_graph *graph, const char *name, tb_value *x,
                                       tb_value *indices, int64_t *axis) {
    const tbi_node *node = tbi_accept_tensor(graph, name, x);
    const tbi_node *at = tbi_accept_tensor(graph, name, indices);
    if (!node || !at || !tbi_accept_axis(graph, name, node->shape.rank, axis))
        return NULL;
    if (!tbi_is_integer(at->dtype))
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: the indices are %s, not integers", name,
                       tb_dtype_name(at->dtype));
    if (at->count && !node->shape.dims[*axis])
        tbi_graph_fail(graph, TB_ERROR_DATA, "%s: no index is in range for axis %" PRId64 " of %s",
                       name, *axis, TBI_SHAPE_TEXT(node->shape));
    /* A u64 past 2^63 would pass for an index from the end. */
    if (at->dtype == TB_U64)
        *indices = tbi_apply_number(graph, OP_MINIMUM, TB_U64, *indices, (double)TBI_MAX_COUNT);
    if (at->dtype != TB_I32)
        *indices = tbi_cast(graph, *indices, TB_I64);
    return tbi_building(graph) ? node : NULL;
}

tb_value tb_take(tb_graph *graph, tb_value x, tb_value indices, int axis) {
    if (tbi_is_cut(graph, x) || tbi_is_cut(graph, indices))
        return tbi_counted_take(graph, x, indices, axis);
    int64_t along = axis;
    const tbi_node *node = accept_indexing(graph, "take", &x, &indices, &along);
    if (!node)
        return TB_NO_VALUE;
    const tbi_node *at = tbi_node_of(graph, indices);
    tbi_shape shape = {0}, flat = node->shape;
    for (int i = 0; i < node->shape.rank; i++)
        for (int j = 0; j < (i == along ? at->shape.rank : 1); j++)
            shape.dims[shape.rank++] = i == along ? at->shape.dims[j] : node->shape.dims[i];
    if (!tbi_accept_shape(graph, "take", &shape))
        return TB_NO_VALUE;
    flat.dims[along] = at->count;
    x = tbi_gather(graph, x, tbi_lay_along(graph, indices, &flat, along), along);
    return tbi_reshape(graph, x, shape);
}

/* The part of `x` that is no larger than `shape`, but for the axis `whole`. */
static tb_value corner_of(tb_graph *graph, const char *name, tb_value x, const tbi_shape *shape,
                          int64_t whole) {
    const tbi_shape *all = &tbi_node_of(graph, x)->shape;
    bool fits = shape->rank == all->rank;
    for (int i = 0; i < shape->rank && fits; i++) {
        fits = i == whole || shape->dims[i] <= all->dims[i];
        if (fits && i != whole)
            x = tbi_slice(graph, x, i, 0, shape->dims[i], 1);
    }
    return fits ? x
                : TBI_REJECT(graph, "%s: indices of shape %s do not fit shape %s", name,
                             TBI_SHAPE_TEXT(*shape), TBI_SHAPE_TEXT(*all));
}

tb_value tb_gather(tb_graph *graph, tb_value x, tb_value indices, int axis) {
    if (tbi_is_cut(graph, x) || tbi_is_cut(graph, indices))
        return tbi_counted_gather(graph, x, indices, axis);
    int64_t along = axis;
    if (!accept_indexing(graph, "gather", &x, &indices, &along))
        return TB_NO_VALUE;
    x = corner_of(graph, "gather", x, &tbi_node_of(graph, indices)->shape, along);
    return tbi_gather(graph, x, indices, along);
}

/* `corner` in place of that part of `x`. */
static tb_value put_back(tb_graph *graph, tb_value x, tb_value corner) {
    const tbi_node *whole = tbi_node_of(graph, x);
    const tbi_shape part = tbi_node_of(graph, corner)->shape;
    for (int i = 0; i < part.rank; i++) {
        if (part.dims[i] == whole->shape.dims[i])
            continue;
        tb_value rest =
            tbi_slice(graph, x, i, part.dims[i], whole->shape.dims[i] - part.dims[i], 1);
        for (int j = i + 1; j < part.rank; j++)
            rest = tbi_slice(graph, rest, j, 0, part.dims[j], 1);
        corner = tbi_concat(graph, whole->dtype, 2, (tb_value[]){corner, rest}, i);
    }
    return corner;
}

tb_value tb_scatter(tb_graph *graph, tb_value x, tb_value indices, tb_value updates, int axis,
                    tb_reduce_op op) {
    if (tbi_is_cut(graph, x) || tbi_is_cut(graph, indices) || tbi_is_cut(graph, updates))
        return tbi_counted_scatter(graph, x, indices, updates, axis, op);
    int64_t along = axis;
    const tbi_node *node = accept_indexing(graph, "scatter", &x, &indices, &along);
    if (!node || !tbi_accept(graph, "scatter", updates) ||
        (op != TB_REDUCE_NONE && !tbi_accept_real(graph, "scatter", x)))
        return TB_NO_VALUE;
    if ((unsigned)op > TB_MIN)
        return TBI_REJECT(graph, "scatter: cannot combine by tb_reduce_op %d", (int)op);
    const tbi_node *at = tbi_node_of(graph, indices);
    updates = tb_cast(graph, updates, node->dtype);
    if (tbi_node_of(graph, updates)->shape.rank == 0)
        updates = tbi_expand(graph, updates, &at->shape);
    updates = corner_of(graph, "scatter", updates, &at->shape, -1);
    tb_value corner = corner_of(graph, "scatter", x, &at->shape, along);
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    if (!at->count)
        return tbi_fresh(graph, x);
    return put_back(graph, x, tbi_scatter(graph, corner, indices, updates, along, op));
}
