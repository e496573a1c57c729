/* Ops that take or give indices, for values whose sizes depend on data. An index in the padding
 * must raise no fault, and any other must be checked against the true size, not the bound. */
#include <stdio.h>

#include "graph/builder/shorthand.h"
#include "graph/counted/ops.h"
#include "graph/fault.h"

enum { ALL_AXES = -1 };

tb_value tbi_counted_check(tb_graph *g, tb_value x, tb_value ok, const char *message) {
    const tbi_sizes sizes = tbi_sizes_of(g, x);
    if (dtype_of(g, ok) != TB_BOOL || rank_of(g, ok) > sizes.rank)
        return tb_check(g, tbi_padded(g, x), tbi_padded(g, ok), message);
    const bool always_holds = tbi_always_holds(g, tbi_padded(g, ok));
    ok = tbi_expand_to(g, ok, sizes);
    if (!always_holds)
        ok = tbi_padded_with(g, ok, ALL_AXES, (tbi_scalar){.u = 1});
    return tbi_cut(g, tb_check(g, tbi_padded(g, x), tbi_padded(g, ok), message), &sizes);
}

/* The op's own checks have passed, but for the indices' range. */
static bool accept(tb_graph *g, tb_value x, tb_value indices, int *axis) {
    if (!tbi_axis_bit(g, x, *axis) || !tbi_is_integer(dtype_of(g, indices)))
        return false;
    *axis = axis_in(g, *axis, rank_of(g, x));
    return true;
}

/* The indices without the axes along which they are only repeated, and with no padding's. */
static tb_value without_repeats(tb_graph *g, tb_value indices) {
    return tbi_unbroadcast(g, tbi_padded(g, indices), 0);
}

/* Padded indices into an axis of this length, as i64. Those in use are checked, and those in the
 * padding are in range. */
static tb_value safe_indices(tb_graph *g, const char *name, tb_value indices, tbi_size length) {
    /* With nothing to point to, it is the op's error if there are any. */
    if (!tbi_size_most(g, length))
        tbi_settle(g, name, indices);
    length = tbi_size_now(g, length);
    const tbi_sizes sizes = tbi_sizes_of(g, indices);
    const tbi_shape shape = shape_of(g, tbi_padded(g, indices));
    tb_value at = without_repeats(g, indices);
    if (dtype_of(g, at) == TB_U64)
        at = binary(g, TB_MINIMUM, at, whole(g, TBI_MAX_COUNT));
    at = cast(g, at, TB_I64);
    const tb_value in_use = tbi_in_use(g, &sizes, ALL_AXES);
    const tbi_interval bounds = tbi_bounds_of(g, at);
    if (bounds.low >= 0 && bounds.high < (double)tbi_size_least(g, length))
        return expand(g, at, shape);
    if (!length.count)
        return expand(g, in_use ? where(g, in_use, at, whole(g, 0)) : at, shape);

    const tb_value size = tbi_size_value(g, length);
    const tb_value place = bounds.low >= 0 ? at : below_zero(g, at, add(g, at, size));
    tb_value ok = binary(g, TB_LT, place, size);
    ok = bounds.low >= 0 ? ok : binary(g, TB_AND, ok, binary(g, TB_GE, place, whole(g, 0)));
    ok = in_use ? binary(g, TB_OR, ok, unary(g, TB_NOT, in_use)) : ok;
    char message[96];
    snprintf(message, sizeof message, "%s: index {} is out of range for a size that the data set",
             name);
    at = tb_check(g, expand(g, at, shape_of(g, ok)), ok, message);
    at = bounds.low >= 0 ? at : below_zero(g, at, add(g, at, size));
    return expand(g, clamp_index(g, at, tbi_size_most(g, length)), shape);
}

/* The vector that `indices` are, if they differ only along `axis`; else TB_NO_VALUE. */
static tb_value as_vector(tb_graph *g, tb_value indices, int axis) {
    const tb_value distinct = tbi_unbroadcast(g, indices, 0);
    const int64_t length = dim(g, indices, axis);
    return count_of(g, distinct) == length && dim(g, distinct, axis) == length ? flat(g, distinct)
                                                                               : TB_NO_VALUE;
}

/* A few rows of `x[mask]` come straight from x, so that its padded rows are never moved. */
static tb_value take_padded(tb_graph *g, tb_value x, tb_value indices, int axis) {
    const tbi_node *node = tbi_node_of(g, x);
    const bool is_selection = node->op == OP_GATHER && node->attr.along.axis == axis &&
                              count_of(g, indices) < dim(g, x, axis) && !tbi_can_fault(g, node);
    const tb_value rows =
        is_selection ? as_vector(g, node->inputs[TBI_INDICES], axis) : TB_NO_VALUE;
    return rows ? take_padded(g, node->inputs[TBI_DATA], tb_take(g, rows, indices, 0), axis)
                : tb_take(g, x, indices, axis);
}

tb_value tbi_counted_take(tb_graph *g, tb_value x, tb_value indices, int axis) {
    if (!accept(g, x, indices, &axis) || rank_of(g, x) + rank_of(g, indices) > TB_MAX_RANK + 1)
        return tb_take(g, tbi_padded(g, x), tbi_padded(g, indices), axis);
    const tbi_sizes from = tbi_sizes_of(g, x), listed = tbi_sizes_of(g, indices);
    tbi_sizes sizes = {0};
    for (int i = 0; i < from.rank; i++)
        for (int j = 0; j < (i == axis ? listed.rank : 1); j++)
            sizes.dims[sizes.rank++] = i == axis ? listed.dims[j] : from.dims[i];
    tbi_spend(g, &sizes, TBI_WORK_OF_AN_ELEMENT);
    indices = safe_indices(g, "take", indices, from.dims[axis]);
    return tbi_cut(g, take_padded(g, tbi_padded(g, x), indices, axis), &sizes);
}

/* For sizes that must be no greater than the `outer` ones, but on the axis `skipped`. */
static void fit_within(tb_graph *g, const tbi_sizes *inner, const tbi_sizes *outer, int skipped) {
    for (int i = 0; i < inner->rank && inner->rank == outer->rank; i++) {
        const tbi_size fits = tbi_size_apply(g, OP_LE, inner->dims[i], outer->dims[i]);
        if (i != skipped && (!tbi_size_same(g, fits, tbi_fixed(1)) ||
                             tbi_size_most(g, inner->dims[i]) > tbi_size_most(g, outer->dims[i])))
            tbi_agree(g, inner->dims[i], outer->dims[i]);
    }
}

tb_value tbi_counted_gather(tb_graph *g, tb_value x, tb_value indices, int axis) {
    if (!accept(g, x, indices, &axis))
        return tb_gather(g, tbi_padded(g, x), tbi_padded(g, indices), axis);
    const tbi_sizes from = tbi_sizes_of(g, x), sizes = tbi_sizes_of(g, indices);
    tbi_spend(g, &sizes, TBI_WORK_OF_AN_ELEMENT);
    fit_within(g, &sizes, &from, axis);
    indices = safe_indices(g, "gather", indices, from.dims[axis]);
    return tbi_cut(g, tb_gather(g, tbi_padded(g, x), indices, axis), &sizes);
}

/* Replaces whole slices. Only their numbers are scattered, and a gather then moves the elements,
 * which fuses with its readers. `rows` are past the end for updates that do not count. */
static tb_value replace_slices(tb_graph *g, tb_value x, tb_value rows, tb_value updates, int axis) {
    const int64_t length = dim(g, x, axis), count = count_of(g, rows);
    tb_value sources = filled(g, TB_I64, TBI_SHAPE(length + 1), -1);
    sources = tb_scatter(g, sources, rows, tb_arange(g, count), 0, TB_REDUCE_NONE);
    sources = slice(g, sources, 0, 0, length);
    const tb_value is_new = along(g, binary(g, TB_GE, sources, whole(g, 0)), axis, rank_of(g, x));
    updates = tb_take(g, cast_like(g, updates, x), clamp_index(g, sources, count), axis);
    return where(g, is_new, updates, x);
}

static bool has_slices_of(tb_graph *g, tb_value x, tb_value updates, int axis) {
    tbi_shape shape = shape_of(g, updates), wanted = shape_of(g, x);
    shape.dims[axis] = wanted.dims[axis];
    return tbi_shape_equal(&shape, &wanted) && dtype_of(g, x) != TB_C64;
}

tb_value tbi_counted_scatter(tb_graph *g, tb_value x, tb_value indices, tb_value updates, int axis,
                             tb_reduce_op op) {
    if (!accept(g, x, indices, &axis) || rank_of(g, indices) != rank_of(g, x))
        return tb_scatter(g, tbi_padded(g, x), tbi_padded(g, indices), tbi_padded(g, updates), axis,
                          op);
    const tbi_sizes sizes = tbi_sizes_of(g, x), listed = tbi_sizes_of(g, indices);
    const tbi_sizes given = tbi_sizes_of(g, updates);
    tbi_spend(g, &sizes, TBI_WORK_OF_AN_ELEMENT);
    tbi_spend(g, &listed, TBI_WORK_OF_AN_ELEMENT);
    fit_within(g, &listed, &sizes, axis);
    fit_within(g, &listed, &given, -1);
    indices = safe_indices(g, "scatter", indices, sizes.dims[axis]);
    const tb_value in_use = tbi_in_use(g, &listed, ALL_AXES);
    x = tbi_padded(g, x);
    updates = tbi_padded(g, updates);
    if (!in_use || !count_of(g, x) || !count_of(g, indices))
        return tbi_cut(g, tb_scatter(g, x, indices, updates, axis, op), &sizes);

    /* The padding's updates go to one more slice, which is then dropped. Taking from 0, 1, ...
     * checks each index against the true axis first, and wraps it. */
    const int64_t length = dim(g, x, axis);
    const tbi_shape shape = shape_of(g, indices);
    indices = tb_take(g, tb_arange(g, length), tbi_unbroadcast(g, indices, 0), 0);
    indices = expand(g, where(g, in_use, indices, whole(g, length)), shape);
    const tb_value rows = as_vector(g, indices, axis);
    const tbi_shape updated = shape_of(g, updates);
    if (rows && op == TB_REDUCE_NONE && tbi_shape_equal(&updated, &shape) &&
        has_slices_of(g, x, updates, axis))
        return tbi_cut(g, replace_slices(g, x, rows, updates, axis), &sizes);
    x = tb_scatter(g, tbi_pad_to(g, x, axis, length + 1), indices, updates, axis, op);
    return tbi_cut(g, slice(g, x, axis, 0, length), &sizes);
}

/* The sort is stable, so padding that ties with the last elements stays behind them. */
static tb_value with_padding_last(tb_graph *g, tb_value x, int axis, bool descending) {
    const tb_dtype dtype = dtype_of(g, x);
    const tbi_scalar last = tbi_is_float(dtype) && !descending
                                ? (tbi_scalar){.f = NAN}
                                : tbi_reduce_identity(descending ? TB_MAX : TB_MIN, dtype);
    return tbi_padded_with(g, x, tbi_axis_bit(g, x, axis), last);
}

tb_value tbi_topk_to(tb_graph *g, tb_value x, tbi_size k, int axis, bool descending) {
    enum { WORK_OF_SORTING = 4 * TBI_WORK_OF_AN_ELEMENT };
    if (!tbi_axis_bit(g, x, axis) || (!tbi_is_cut(g, x) && !k.count))
        return tb_topk(g, tbi_padded(g, x), tbi_size_fetch(g, k), axis, descending);
    tbi_sizes sizes = tbi_sizes_of(g, x);
    tbi_size *length = &sizes.dims[axis_in(g, axis, sizes.rank)];
    if (tbi_size_least(g, k) < 0 || !tbi_size_fetch(g, tbi_size_apply(g, OP_LE, k, *length))) {
        tbi_size_fetch(g, k);
        tbi_size_fetch(g, *length);
    } else {
        tbi_size_narrow(g, k, 0, tbi_size_most(g, *length));
    }
    tbi_spend(g, &sizes, WORK_OF_SORTING);
    x = with_padding_last(g, x, axis, descending);
    *length = k;
    return tbi_cut(g, tb_topk(g, x, tbi_size_most(g, k), axis, descending), &sizes);
}
