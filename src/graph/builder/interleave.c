/* repeat_interleave. */
#include "graph/builder/shorthand.h"
#include "graph/fault.h"

static const char name[] = "repeat_interleave";

/* The counts' sum, or -1 with the graph failed. Only two numbers come to the host. */
static int64_t fetch_total(tb_graph *graph, tb_value counts, int64_t length) {
    if (!tbi_node_of(graph, counts)->constant && !graph->hooks.fetch) {
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "%s: counts that depend on an input need an output_size", name);
        return -1;
    }
    bool single = tbi_node_of(graph, counts)->count == 1;
    if (!single) {
        tb_value capped = tbi_apply_number(graph, OP_MINIMUM, TB_I64, counts, 2.0 * TBI_MAX_COUNT);
        tb_value least = tbi_reduce(graph, TB_MIN, TB_I64, counts, 1);
        tb_value both[] = {least, tbi_reduce(graph, TB_SUM, TB_I64, capped, 1)};
        counts = tbi_concat(graph, TB_I64, 2, both, 0);
    }
    const void *found = tb_value_fetch(graph, counts);
    if (!found)
        return -1;
    int64_t least = tbi_scalar_load(TB_I64, found, 0).i, total;
    if (least < 0 && length) {
        tbi_graph_fail(graph, TB_ERROR_DATA, "%s: count %" PRId64 " is negative", name, least);
        return -1;
    }
    if (single)
        return __builtin_mul_overflow(least, length, &total) ? INT64_MAX : total;
    total = tbi_scalar_load(TB_I64, found, 1).i;
    return total < 0 ? INT64_MAX : total;
}

static bool accept_counts(tb_graph *graph, const tbi_node *counts, const tbi_node *x,
                          int64_t axis) {
    if (!tbi_is_integer(counts->dtype))
        return TBI_REJECT(graph, "%s: the counts are %s, not integers", name,
                          tb_dtype_name(counts->dtype));
    if (counts->shape.rank > 1 || (counts->count != 1 && counts->count != x->shape.dims[axis]))
        return TBI_REJECT(graph, "%s: counts of shape %s do not fit axis %" PRId64 " of %s", name,
                          TBI_SHAPE_TEXT(counts->shape), axis, TBI_SHAPE_TEXT(x->shape));
    return true;
}

/* Leaves the counts' sum on the device, if the graph shows a bound for it. Else TB_NO_VALUE. */
static tb_value repeat_under_bound(tb_graph *graph, tb_value x, tb_value counts, int axis) {
    if (rank_of(graph, counts) != 1 || !tbi_is_integer(dtype_of(graph, counts)) ||
        tb_value_is_constant(graph, counts) || (x && !tbi_axis_bit(graph, x, axis)) ||
        (!x && axis != 0 && axis != -1))
        return TB_NO_VALUE;
    const tbi_size length = sizes_of(graph, counts).dims[0];
    const tbi_interval each = tbi_bounds_of(graph, tbi_padded(graph, counts));
    const double most = each.high * (double)tbi_size_most(graph, length);
    if (each.low < 0 || most > INT32_MAX)
        return TB_NO_VALUE;
    x = x ? x : tbi_arange_to(graph, length);
    axis = axis_in(graph, axis, rank_of(graph, x));
    tbi_sizes sizes = sizes_of(graph, x);
    if (!tbi_size_match(graph, length, sizes.dims[axis]))
        return TB_NO_VALUE;
    counts = cast(graph, counts, TB_I64);
    sizes.dims[axis] = tbi_new_count(graph, reduce_all(graph, TB_SUM, counts), (int64_t)most);
    tbi_spend(graph, &sizes, TBI_WORK_OF_AN_ELEMENT);
    return tbi_repeat_to(graph, x, tbi_padded_with(graph, counts, -1, (tbi_scalar){0}), axis,
                         sizes.dims[axis]);
}

tb_value tb_repeat_interleave(tb_graph *graph, tb_value x, tb_value counts, int axis,
                              int64_t output_size) {
    const tb_value bounded = output_size == -1 && tbi_building(graph)
                                 ? repeat_under_bound(graph, x, counts, axis)
                                 : TB_NO_VALUE;
    if (bounded)
        return bounded;
    const tbi_node *given = tbi_accept(graph, name, counts);
    if (given && !x)
        x = tbi_iota(graph, given->count);
    const tbi_node *node = tbi_accept_tensor(graph, name, &x);
    int64_t along = axis;
    if (!given || !node || !tbi_accept_axis(graph, name, node->shape.rank, &along) ||
        !accept_counts(graph, given, node, along))
        return TB_NO_VALUE;
    if (output_size < -1)
        return TBI_REJECT(graph, "%s: output_size %" PRId64 " is negative", name, output_size);
    counts = tbi_cast(graph, counts, TB_I64);

    tbi_shape shape = node->shape;
    int64_t length = shape.dims[along], size = length ? output_size : 0;
    /* An empty result runs no kernel that could check the counts. */
    bool unchecked = (!size || !node->count) && graph->hooks.fetch;
    bool known = length && (size < 0 || given->constant || unchecked);
    if (known)
        size = fetch_total(graph, counts, length);
    if (size >= 0 && output_size >= 0 && size != output_size)
        return tbi_graph_fail(graph, TB_ERROR_DATA,
                              "%s: output_size is %" PRId64 ", but the counts add up to %" PRId64,
                              name, output_size, size);
    shape.dims[along] = size;
    if (size < 0 || !tbi_accept_shape(graph, name, &shape))
        return TB_NO_VALUE;
    if (!tbi_shape_count(&shape))
        return tbi_constant(graph, node->dtype, &shape, "", false);
    if (known && given->count == 1) /* one count for every slice needs no search */
        return tbi_fresh(graph, tbi_repeat_each(graph, x, along, size / length));
    counts = tbi_expand(graph, counts, &(tbi_shape){1, {length}});
    return tbi_spread(graph, x, tbi_scan(graph, TB_SUM, counts, 0), along, size);
}
