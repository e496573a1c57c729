/* Views and concats of values whose sizes depend on data. Most are the same op on the padded value.
 * The others would move the padding in among the elements, and are gathers. */
#include "graph/builder/shorthand.h"
#include "graph/counted/ops.h"

static tbi_size apply(tb_graph *g, tbi_op op, tbi_size a, int64_t b) {
    return tbi_size_apply(g, op, a, tbi_fixed(b));
}

static tbi_shape bounds_of(const tb_graph *g, const tbi_sizes *sizes) {
    tbi_shape shape = {.rank = sizes->rank};
    for (int i = 0; i < sizes->rank; i++)
        shape.dims[i] = tbi_size_most(g, sizes->dims[i]);
    return shape;
}

/* Whether any has a count. One that could be negative is fetched, since that means something else,
 * or is an error. */
static bool take_sizes(tb_graph *g, tbi_sizes *sizes) {
    bool any = false;
    for (int i = 0; i < sizes->rank; i++) {
        if (tbi_size_least(g, sizes->dims[i]) < 0)
            tbi_size_fetch(g, sizes->dims[i]);
        sizes->dims[i] = tbi_size_now(g, sizes->dims[i]);
        any |= sizes->dims[i].count != 0;
    }
    return any;
}

static void fetch_all(tb_graph *g, const tbi_sizes *sizes) {
    for (int i = 0; i < sizes->rank; i++)
        tbi_size_fetch(g, sizes->dims[i]);
}

tb_value tbi_size_vector(tb_graph *g, int count, const tbi_size *sizes) {
    int64_t numbers[TBI_MAX_RANK];
    bool is_fixed = true;
    for (int i = 0; i < count; i++) {
        numbers[i] = tbi_size_least(g, sizes[i]);
        is_fixed &= !tbi_size_now(g, sizes[i]).count;
    }
    if (is_fixed)
        return int_vector(g, count, numbers);
    tb_value parts[TBI_MAX_RANK];
    for (int i = 0; i < count; i++)
        parts[i] = tbi_size_value(g, sizes[i]);
    return stack(g, count, parts, 0);
}

tb_value tbi_arange_to(tb_graph *g, tbi_size count) {
    tbi_sizes sizes = {1, {count}};
    take_sizes(g, &sizes);
    return tbi_cut(g, tb_arange(g, tbi_size_most(g, count)), &sizes);
}

tb_value tbi_counted_permute(tb_graph *g, tb_value x, int rank, const int64_t *axes) {
    const tbi_sizes from = tbi_sizes_of(g, x);
    const tb_value padded = tb_permute(g, tbi_padded(g, x), rank, axes);
    tbi_sizes to = {.rank = rank_of(g, padded)};
    for (int i = 0; i < to.rank; i++)
        to.dims[i] = from.dims[axis_in(g, axes[i], rank)];
    return tbi_cut(g, padded, &to);
}

/* Reshape */

/* Puts the size that is left in the place of a -1, and says whether the elements then fit. */
static bool complete(tb_graph *g, const tbi_sizes *from, tbi_sizes *to) {
    const tbi_size total = tbi_sizes_span(g, from, 0, from->rank);
    tbi_size *open = NULL;
    for (int i = 0; i < to->rank; i++) {
        if (to->dims[i].count || to->dims[i].factor >= 0)
            continue;
        if (open || to->dims[i].factor != -1)
            return false;
        *(open = &to->dims[i]) = tbi_fixed(1);
    }
    const tbi_size known = tbi_sizes_span(g, to, 0, to->rank);
    if (!open)
        return tbi_size_match(g, total, known);
    /* A count on both sides cancels, so [n, 8] into [n, -1] is [n, 8] also where n is zero. */
    if (known.count && known.count == total.count && total.factor % known.factor == 0) {
        *open = tbi_fixed(total.factor / known.factor);
        return true;
    }
    if (tbi_size_fetch(g, apply(g, OP_EQ, known, 0)))
        return false;
    tbi_size_narrow(g, known, 1, tbi_size_most(g, known));
    *open = tbi_size_apply(g, OP_DIV_FLOOR, total, known);
    return tbi_size_match(g, total, tbi_size_apply(g, OP_MUL, *open, known));
}

/* Whether reshaping the padded value leaves the elements in its corner. It does if each count has
 * as many padded slices before it in both shapes. */
static bool keeps_corner(const tb_graph *g, const tbi_sizes *from, const tbi_sizes *to) {
    const tbi_shape before = bounds_of(g, from), after = bounds_of(g, to);
    for (int i = 0, j = 0;; i++, j++) {
        while (i < from->rank && !from->dims[i].count)
            i++;
        while (j < to->rank && !to->dims[j].count)
            j++;
        if (tbi_shape_span(&before, 0, i) != tbi_shape_span(&after, 0, j))
            return false;
        if (i == from->rank || j == to->rank)
            return i == from->rank && j == to->rank;
        if (from->dims[i].count != to->dims[j].count)
            return false;
    }
}

/* The opposite of tbi_pack_corner. */
static tb_value unpack(tb_graph *g, tb_value packed, const tbi_sizes *to) {
    const tbi_shape shape = bounds_of(g, to);
    if (!tbi_accept_shape(g, "reshape", &shape))
        return TB_NO_VALUE;
    const int64_t length = tbi_shape_count(&shape);
    packed = count_of(g, packed) < length ? tbi_pad_to(g, packed, 0, length)
                                          : slice(g, packed, 0, 0, length);
    bool is_packed = true;
    for (int i = 1; i < to->rank; i++)
        is_packed &= !to->dims[i].count || tbi_shape_span(&shape, 0, i) == 1;
    if (is_packed || !length)
        return reshape(g, packed, shape);
    tb_value place = whole(g, 0);
    for (int i = 0; i < to->rank; i++)
        place = add(g, mul(g, place, tbi_size_value(g, to->dims[i])),
                    positions(g, shape.dims[i], i, to->rank));
    return tb_take(g, packed, clamp_index(g, place, length), 0);
}

tb_value tbi_reshape_to(tb_graph *g, tb_value x, tbi_sizes to) {
    if (!take_sizes(g, &to) && !tbi_is_cut(g, x))
        return reshape(g, x, bounds_of(g, &to));
    tbi_sizes from = tbi_sizes_of(g, x);
    const tbi_sizes given = to;
    if (!complete(g, &from, &to)) {
        fetch_all(g, &from);
        fetch_all(g, &given);
        return reshape(g, tbi_padded(g, x), bounds_of(g, &given));
    }
    take_sizes(g, &from);
    take_sizes(g, &to);
    if (keeps_corner(g, &from, &to))
        return tbi_cut(g, reshape(g, tbi_padded(g, x), bounds_of(g, &to)), &to);
    tbi_spend(g, &from, TBI_WORK_OF_AN_ELEMENT);
    tbi_spend(g, &to, TBI_WORK_OF_AN_ELEMENT);
    take_sizes(g, &from);
    take_sizes(g, &to);
    tb_value values[TBI_MAX_RANK] = {TB_NO_VALUE};
    for (int i = 0; i < from.rank; i++)
        values[i] = from.dims[i].count ? tbi_size_value(g, from.dims[i]) : TB_NO_VALUE;
    return tbi_cut(g, unpack(g, tbi_pack_corner(g, tbi_padded(g, x), values), &to), &to);
}

tb_value tbi_expand_to(tb_graph *g, tb_value x, tbi_sizes to) {
    if (!take_sizes(g, &to) && !tbi_is_cut(g, x))
        return expand(g, x, bounds_of(g, &to));
    const tbi_sizes from = tbi_sizes_of(g, x);
    for (int back = 1; back <= tbi_min(from.rank, to.rank); back++) {
        const tbi_size own = from.dims[from.rank - back];
        tbi_size *wanted = &to.dims[to.rank - back];
        if (tbi_size_same(g, *wanted, tbi_fixed(-1)))
            *wanted = own;
        else if (!tbi_size_same(g, own, tbi_fixed(1)))
            tbi_agree(g, own, *wanted);
    }
    /* A view costs nothing, but whatever reads it goes through all of it. */
    tbi_spend(g, &to, 1);
    return tbi_cut(g, expand(g, tbi_padded(g, x), bounds_of(g, &to)), &to);
}

/* Slice */

/* Where an index lies on an axis of this length, by Python's rule. */
static tbi_size place_on(tb_graph *g, tbi_size index, tbi_size length, bool reversed) {
    index = apply(g, OP_MAXIMUM, apply(g, OP_MINIMUM, index, TBI_MAX_COUNT), -TBI_MAX_COUNT - 1);
    const tbi_size from_end = tbi_size_apply(g, OP_ADD, apply(g, OP_MINIMUM, index, -1), length);
    const tbi_size last = apply(g, OP_SUB, length, reversed);
    return tbi_size_choose(g, apply(g, OP_LT, index, 0), apply(g, OP_MAXIMUM, from_end, -reversed),
                           tbi_size_apply(g, OP_MINIMUM, index, last));
}

tb_value tbi_slice_by(tb_graph *g, tb_value x, int axis, tbi_size start, tbi_size stop,
                      int64_t step) {
    start = tbi_size_now(g, start);
    stop = tbi_size_now(g, stop);
    tbi_sizes sizes = tbi_sizes_of(g, x);
    const int along = axis < 0 ? axis + sizes.rank : axis;
    const bool is_valid = step && tbi_axis_bit(g, x, axis);
    if (!is_valid || !(start.count || stop.count || sizes.dims[along].count))
        return tbi_cut(g, tb_slice(g, tbi_padded(g, x), axis, start.factor, stop.factor, step),
                       &sizes);
    const tbi_size length = sizes.dims[along];
    const bool is_view = step > 0 && !start.count && start.factor >= 0;
    step = tbi_max(tbi_min(step, TBI_MAX_COUNT), -TBI_MAX_COUNT);
    start =
        is_view ? apply(g, OP_MINIMUM, start, TBI_MAX_COUNT) : place_on(g, start, length, step < 0);
    stop = place_on(g, stop, length, step < 0);
    tbi_size span = tbi_size_apply(g, OP_SUB, step < 0 ? start : stop, step < 0 ? stop : start);
    /* The bounds of the parts alone may not show how much of the axis is left. */
    const int64_t room = tbi_size_most(g, length) - (is_view ? start.factor : 0);
    span = apply(g, OP_MAXIMUM, apply(g, OP_MINIMUM, span, room), 0);
    const int64_t stride = step < 0 ? -step : step;
    sizes.dims[along] = apply(g, OP_DIV_FLOOR, apply(g, OP_ADD, span, stride - 1), stride);

    const tb_value padded = tbi_padded(g, x);
    const int64_t most = tbi_size_most(g, sizes.dims[along]);
    if (is_view || !most)
        return tbi_cut(g, tbi_slice(g, padded, along, start.factor, most, step), &sizes);
    const tb_value places =
        add(g, mul(g, tb_arange(g, most), whole(g, step)), tbi_size_value(g, start));
    return tbi_cut(g, tb_take(g, padded, clamp_index(g, places, dim(g, padded, along)), along),
                   &sizes);
}

/* Concat */

/* `joined` has the padded parts end to end. This closes the gaps between their elements. */
static tb_value close_gaps(tb_graph *g, tb_value joined, int axis, int count,
                           const tbi_size *lengths, tbi_size total) {
    tb_value *values = TBI_NEW(&g->arena, tb_value, count);
    int64_t *bounds = TBI_NEW(&g->arena, int64_t, count);
    if (!values || !bounds)
        return tbi_graph_out_of_memory(g);
    bool has_gaps = false;
    for (int i = 0; i < count; i++) {
        values[i] = tbi_size_value(g, lengths[i]);
        bounds[i] = tbi_size_most(g, lengths[i]);
        has_gaps |= i + 1 < count && tbi_size_now(g, lengths[i]).count;
    }
    if (!has_gaps)
        return joined;
    const tb_value used = stack(g, count, values, 0);
    const tb_value gaps = sub(g, int_vector(g, count, bounds), used);
    const tb_value gaps_before = sub(g, tb_scan(g, TB_SUM, gaps, 0), gaps);
    const tb_value shifts = tbi_padded(g, tbi_repeat_to(g, gaps_before, used, 0, total));
    const tb_value places = add(g, tb_arange(g, count_of(g, shifts)), shifts);
    return tb_take(g, joined, clamp_index(g, places, dim(g, joined, axis)), axis);
}

tb_value tbi_counted_concat(tb_graph *g, int count, const tb_value *parts, int axis) {
    tb_value *padded = TBI_NEW(&g->arena, tb_value, count);
    tbi_size *lengths = TBI_NEW(&g->arena, tbi_size, count);
    tbi_sizes sizes = tbi_sizes_of(g, parts[0]);
    int64_t along = axis;
    if (!padded || !lengths)
        return tbi_graph_out_of_memory(g);
    if (!tbi_accept_axis(g, "concat", sizes.rank, &along))
        return TB_NO_VALUE;
    tbi_size total = tbi_fixed(0);
    for (int i = 0; i < count; i++) {
        const tbi_sizes own = tbi_sizes_of(g, parts[i]);
        for (int k = 0; k < sizes.rank && own.rank == sizes.rank; k++)
            if (k != along)
                tbi_agree(g, sizes.dims[k], own.dims[k]);
        lengths[i] = own.dims[along];
        total = tbi_size_apply(g, OP_ADD, total, lengths[i]);
    }
    sizes.dims[along] = total;
    tbi_spend(g, &sizes, TBI_WORK_OF_AN_ELEMENT);
    for (int i = 0; i < count; i++)
        padded[i] = tbi_padded(g, parts[i]);
    tb_value joined = tb_concat(g, count, padded, axis);
    joined = close_gaps(g, joined, (int)along, count, lengths, total);
    return tbi_cut(g, joined, &sizes);
}

/* The last slice is repeated through the padding too. */
tb_value tbi_repeat_to(tb_graph *g, tb_value x, tb_value counts, int axis, tbi_size total) {
    tbi_sizes sizes = tbi_sizes_of(g, x);
    sizes.dims[axis] = total;
    const tbi_shape shape = bounds_of(g, &sizes);
    if (!tbi_accept_shape(g, "repeat_interleave", &shape))
        return TB_NO_VALUE;
    x = tbi_padded(g, x);
    if (!tbi_shape_count(&shape))
        return tbi_cut(g, tbi_constant(g, dtype_of(g, x), &shape, "", false), &sizes);
    tb_value ends = tbi_scan(g, TB_SUM, counts, 0);
    if (tbi_size_now(g, total).count) {
        const int64_t last = count_of(g, counts) - 1;
        ends = where(g, binary(g, TB_EQ, tb_arange(g, last + 1), whole(g, last)),
                     whole(g, shape.dims[axis]), ends);
    }
    return tbi_cut(g, tbi_spread(g, x, ends, axis, shape.dims[axis]), &sizes);
}
