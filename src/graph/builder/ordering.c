/* Sorting, and searching in what is sorted. */
#include "graph/builder/shorthand.h"

/* `k` is NULL for the whole order. */
static tb_value first_in_order(tb_graph *g, const char *name, tb_value x, const int64_t *k,
                               int64_t axis, bool descending) {
    const tbi_node *node = tbi_accept_real_tensor(g, name, &x);
    if (!node || !tbi_accept_axis(g, name, tbi_max(node->shape.rank, 1), &axis))
        return TB_NO_VALUE;
    const int64_t length = node->shape.rank ? node->shape.dims[axis] : 1;
    if (k && (*k < 0 || *k > length))
        return TBI_REJECT(g, "%s: k is %" PRId64 ", but the axis has size %" PRId64, name, *k,
                          length);
    if (node->shape.rank == 0)
        return tbi_number(g, TB_I64, (tbi_scalar){.i = 0}, false);
    return tbi_argsort(g, x, axis, descending, k ? *k : length);
}

tb_value tb_argsort(tb_graph *g, tb_value x, int axis, bool descending) {
    if (tbi_is_cut(g, x) && tbi_axis_bit(g, x, axis))
        return tbi_topk_to(g, x, sizes_of(g, x).dims[axis_in(g, axis, rank_of(g, x))], axis,
                           descending);
    return first_in_order(g, "argsort", x, NULL, axis, descending);
}

tb_value tb_topk(tb_graph *g, tb_value x, int64_t k, int axis, bool descending) {
    if (tbi_is_cut(g, x))
        return tbi_topk_to(g, x, tbi_fixed(k), axis, descending);
    return first_in_order(g, "topk", x, &k, axis, descending);
}

/* A binary search with its steps unrolled, which fuse into one loop. It halves the range as PyTorch
 * does, so that a NaN in a row gives the same result. */
tb_value tb_searchsorted(tb_graph *g, tb_value sorted, tb_value values, bool right) {
    const char *name = "searchsorted";
    const tb_dtype dtype = tbi_promote(g, name, 2, (tb_value[]){sorted, values});
    if (!tbi_accept(g, name, sorted) || !tbi_accept(g, name, values))
        return TB_NO_VALUE;
    const tbi_shape shape = shape_of(g, values);
    tbi_shape rows = shape_of(g, sorted);
    const int64_t last = tbi_max(rows.rank - 1, 0), length = rows.dims[last];
    rows.dims[last] = shape.dims[last];
    if (rows.rank != 1 && (!rows.rank || !tbi_shape_equal(&rows, &shape)))
        return TBI_REJECT(g, "%s: values of shape %s do not fit rows of shape %s", name,
                          TBI_SHAPE_TEXT(shape), TBI_SHAPE_TEXT(shape_of(g, sorted)));
    sorted = tbi_convert(g, sorted, dtype);
    values = tbi_convert(g, values, dtype);
    values = last ? values : flat(g, values);

    tb_value low = filled(g, TB_I64, shape_of(g, values), 0), high = whole(g, length);
    const tb_value one = whole(g, 1);
    for (int64_t left = length; left > 0; left /= 2) {
        const tb_value middle = binary(g, TB_SHIFT_RIGHT, add(g, low, high), one);
        const tb_value probe = tb_gather(g, sorted, clamp_index(g, middle, length), -1);
        const tb_value past = binary(g, right ? TB_GT : TB_GE, probe, values);
        low = where(g, past, low, binary(g, TB_MINIMUM, add(g, middle, one), high));
        high = where(g, past, middle, high);
    }
    return reshape(g, low, shape);
}
