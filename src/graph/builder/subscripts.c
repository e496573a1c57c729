/* NumPy's indexing by several tensors, and the indices of a mask. */
#include "graph/builder/shorthand.h"

/* Several index tensors as one. The indexed axes are moved together, to where NumPy's rule puts
 * the indices' own axes, and merged into axis `axis` of `x`. */
typedef struct selection {
    tb_value x, indices;
    int axis;
    tbi_shape order; /* the permutation */
    tbi_sizes moved; /* the sizes after it */
} selection;

static selection select_by(tb_graph *g, const char *name, tb_value x, int count,
                           const tb_value *indices) {
    selection s = {0};
    if (!tbi_is_cut(g, x) && !tbi_accept_tensor(g, name, &x))
        return s;
    const tbi_sizes in = sizes_of(g, x);
    tbi_shape indexed = {0}, rest = {0};
    for (int i = 0; i < in.rank; i++) {
        tbi_shape *side = indices && i < count && indices[i] ? &indexed : &rest;
        side->dims[side->rank++] = i;
    }
    if (!indexed.rank || count > in.rank)
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "%s: shape %s takes from 1 to %d indices", name,
                       TBI_SHAPE_TEXT(shape_of(g, x)), in.rank);
    else if (indexed.dims[indexed.rank - 1] - indexed.dims[0] == indexed.rank - 1)
        s.axis = (int)indexed.dims[0];
    tbi_sizes merged = {.rank = (int)rest.rank + 1};
    for (int i = 0; i < rest.rank; i++) {
        s.order.dims[i < s.axis ? i : i + indexed.rank] = rest.dims[i];
        merged.dims[i < s.axis ? i : i + 1] = in.dims[rest.dims[i]];
    }
    merged.dims[s.axis] = tbi_fixed(1);
    for (int i = 0; i < indexed.rank; i++) {
        const int64_t axis = indexed.dims[i];
        const tbi_size size = in.dims[axis];
        /* Taking from 0, 1, ... checks each index against its own axis, and wraps it. */
        tb_value at = indices[axis];
        at = indexed.rank > 1 ? tb_take(g, tbi_arange_to(g, size), at, 0) : at;
        s.indices = i ? add(g, mul(g, s.indices, tbi_size_number(g, size)), at) : at;
        s.order.dims[s.axis + i] = axis;
        merged.dims[s.axis] = tbi_size_apply(g, OP_MUL, merged.dims[s.axis], size);
    }
    x = tb_permute(g, x, in.rank, s.order.dims);
    s.moved = sizes_of(g, x);
    s.x = tbi_reshape_to(g, x, merged);
    return s;
}

tb_value tb_index(tb_graph *g, tb_value x, int count, const tb_value *indices) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    selection s = select_by(g, "index", x, count, indices);
    return tb_take(g, s.x, s.indices, s.axis);
}

tb_value tb_index_put(tb_graph *g, tb_value x, int count, const tb_value *indices, tb_value updates,
                      tb_reduce_op op) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    selection s = select_by(g, "index_put", x, count, indices);
    tb_value selected = tb_take(g, s.x, s.indices, s.axis);
    if (!selected || (!tbi_is_cut(g, updates) && !tbi_accept(g, "index_put", updates)))
        return TB_NO_VALUE;
    updates = expand_like(g, tb_cast(g, updates, dtype_of(g, x)), selected);
    tbi_sizes listed = sizes_of(g, s.x);
    listed.dims[s.axis] = sizes_of(g, flat(g, s.indices)).dims[0];
    tb_value places = tbi_expand_to(g, along(g, s.indices, s.axis, listed.rank), listed);
    x = tb_scatter(g, s.x, places, tbi_reshape_to(g, updates, listed), s.axis, op);
    int64_t back[TB_MAX_RANK];
    for (int i = 0; i < s.moved.rank; i++)
        back[s.order.dims[i]] = i;
    return tb_permute(g, tbi_reshape_to(g, x, s.moved), s.moved.rank, back);
}

tb_value tb_truncate(tb_graph *g, tb_value x, tb_value count, int axis) {
    const tbi_node *node = tbi_accept_tensor(g, "truncate", &count);
    int64_t along = axis;
    if (!node || (!tbi_is_cut(g, x) && !tbi_accept_tensor(g, "truncate", &x)) ||
        !tbi_accept_axis(g, "truncate", rank_of(g, x), &along))
        return TB_NO_VALUE;
    if (node->count != 1 || !tbi_is_integer(node->dtype))
        return TBI_REJECT(g, "truncate: the count is %s %s, not one integer",
                          tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape));
    const int64_t most = tbi_size_most(g, sizes_of(g, x).dims[along]);
    if (node->dtype == TB_U64)
        count = binary(g, TB_MINIMUM, count, whole(g, most));
    const tbi_size stop = tbi_new_count(g, clamp_index(g, scalar(g, count), most + 1), most);
    return tbi_slice_by(g, x, axis, tbi_fixed(0), stop, 1);
}

/* An element of a cut has the same coordinates in the padded value. */
tb_value tb_nonzero(tb_graph *g, tb_value x) {
    if (tbi_is_cut(g, x))
        x = tbi_padded_with(g, x, -1, (tbi_scalar){0});
    if (!tbi_accept_real_tensor(g, "nonzero", &x))
        return TB_NO_VALUE;
    const int rank = rank_of(g, x);
    tb_value ones = cast(g, flat(g, cast(g, x, TB_BOOL)), TB_I64);
    const tbi_size count = tbi_new_count(g, reduce_all(g, TB_SUM, ones), count_of(g, x));
    tbi_spend(g, &(tbi_sizes){1, {count}}, rank * TBI_WORK_OF_AN_ELEMENT);
    tb_value coordinates[TB_MAX_RANK] = {
        tbi_repeat_to(g, tb_arange(g, count_of(g, x)), ones, 0, count)};
    for (int axis = rank - 1; axis > 0; axis--) {
        coordinates[axis] = binary(g, TB_FMOD, coordinates[0], whole(g, dim(g, x, axis)));
        coordinates[0] = binary(g, TB_DIV_TRUNC, coordinates[0], whole(g, dim(g, x, axis)));
    }
    return rank ? stack(g, rank, coordinates, 1)
                : tbi_expand_to(g, filled(g, TB_I64, (tbi_shape){0}, 0),
                                (tbi_sizes){2, {count, tbi_fixed(0)}});
}
