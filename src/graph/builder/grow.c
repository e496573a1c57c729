/* Ops that make a tensor longer: concat, pad and repeat. */
#include "base/ints.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

/* Whether the parts have one shape off `axis`; `shape` gets that of the whole. */
static bool accept_parts(tb_graph *graph, int count, const tb_value *parts, int64_t axis,
                         tbi_shape *shape) {
    const tbi_shape *first = &tbi_node_of(graph, parts[0])->shape;
    *shape = *first;
    for (int i = 1; i < count; i++) {
        const tbi_node *part = tbi_accept(graph, "concat", parts[i]);
        if (!part)
            return false;
        tbi_shape aligned = part->shape;
        aligned.dims[axis] = first->dims[axis];
        if (!tbi_shape_equal(&aligned, first))
            return TBI_REJECT(graph, "concat: shapes %s and %s differ off axis %" PRId64,
                              TBI_SHAPE_TEXT(*first), TBI_SHAPE_TEXT(part->shape), axis);
        shape->dims[axis] += part->shape.dims[axis];
        if (!tbi_accept_shape(graph, "concat", shape))
            return false;
    }
    return true;
}

tb_value tb_concat(tb_graph *graph, int count, const tb_value *parts, int axis) {
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    if (count < 1 || !parts)
        return TBI_REJECT(graph, "concat: there are no parts");
    for (int i = 0; i < count; i++)
        if (tbi_is_cut(graph, parts[i]))
            return tbi_counted_concat(graph, count, parts, axis);
    const tbi_node *first = tbi_accept(graph, "concat", parts[0]);
    int64_t along = axis;
    tbi_shape shape;
    if (!first || !tbi_accept_axis(graph, "concat", first->shape.rank, &along) ||
        !accept_parts(graph, count, parts, along, &shape))
        return TB_NO_VALUE;
    bool alike = true;
    for (int i = 1; i < count; i++)
        alike &= tbi_node_of(graph, parts[i])->dtype == first->dtype;
    tb_dtype dtype = alike ? first->dtype : tbi_promote(graph, "concat", count, parts);
    tb_value *kept = dtype ? TBI_NEW(&graph->arena, tb_value, count) : NULL;
    if (!kept)
        return tbi_graph_out_of_memory(graph);
    int kept_count = 0;
    for (int i = 0; i < count; i++)
        if (tbi_node_of(graph, parts[i])->count)
            kept[kept_count++] = tbi_cast(graph, parts[i], dtype);
    if (kept_count == 0)
        return tbi_constant(graph, dtype, &shape, "", false);
    return kept_count == 1 ? tbi_fresh(graph, kept[0])
                           : tbi_concat(graph, dtype, kept_count, kept, along);
}

static tb_value crop(tb_graph *graph, tb_value x, int axis, int64_t *before, int64_t *after) {
    int64_t start = tbi_max(-*before, 0), size = tbi_node_of(graph, x)->shape.dims[axis];
    x = tbi_slice(graph, x, axis, start, size - start - tbi_max(-*after, 0), 1);
    *before = tbi_max(*before, 0);
    *after = tbi_max(*after, 0);
    return x;
}

/* For a fill that arrives only with the run. */
static tb_value pad_by_joining(tb_graph *graph, tb_value x, int axis, int64_t before, int64_t after,
                               tb_value fill) {
    const tbi_node *node = tbi_node_of(graph, x);
    int64_t sizes[] = {before, node->shape.dims[axis], after};
    tb_value parts[3];
    for (int i = 0; i < 3; i++) {
        tbi_shape shape = node->shape;
        shape.dims[axis] = sizes[i];
        parts[i] = i == 1 ? x : tbi_expand(graph, fill, &shape);
    }
    return before || after ? tb_concat(graph, 3, parts, axis) : x;
}

static tb_value pad_with_fill(tb_graph *graph, tb_value x, tbi_shape before, tbi_shape after,
                              tb_value fill) {
    tb_dtype dtype = tbi_node_of(graph, x)->dtype;
    for (int axis = 0; axis < before.rank; axis++)
        x = crop(graph, x, axis, &before.dims[axis], &after.dims[axis]);
    tbi_scalar number = {.u = 0};
    if (fill) {
        const tbi_node *node = tbi_accept(graph, "pad", fill);
        if (node && node->count != 1)
            return TBI_REJECT(graph, "pad: the fill must be one number, not of shape %s",
                              TBI_SHAPE_TEXT(node->shape));
        fill = tbi_reshape(graph, tb_cast(graph, fill, dtype), (tbi_shape){0});
    }
    if (!fill || tbi_known_number(graph, fill, dtype, &number))
        return tbi_pad(graph, x, before.dims, after.dims, number);
    for (int axis = 0; axis < before.rank; axis++)
        x = pad_by_joining(graph, x, axis, before.dims[axis], after.dims[axis], fill);
    return x;
}

enum { LONG_AXIS = 1 << 13 };

/* The two margins are slices of `x`, so they must be shorter than its axis. */
static tb_value pad_with_slices(tb_graph *graph, tb_value x, int axis, int64_t before,
                                int64_t after, tb_pad_mode mode) {
    const int64_t size = tbi_node_of(graph, x)->shape.dims[axis];
    const int64_t step = mode == TB_PAD_WRAP ? 1 : mode == TB_PAD_REFLECT ? -1 : 0;
    const int64_t left = mode == TB_PAD_WRAP ? (size - before) % size : -step * before;
    const int64_t right = mode == TB_PAD_WRAP ? 0 : size - 1 + step;
    const tb_value parts[] = {tbi_slice(graph, x, axis, left, before, step), x,
                              tbi_slice(graph, x, axis, right, after, step)};
    return tb_concat(graph, 3, parts, axis);
}

static tb_value pad_from_itself(tb_graph *graph, tb_value x, int axis, int64_t before,
                                int64_t after, tb_pad_mode mode) {
    /* As in PyTorch, only wrapping cannot reach what was cropped at the other end. */
    if (mode == TB_PAD_WRAP || (before <= 0 && after <= 0))
        x = crop(graph, x, axis, &before, &after);
    if (!tbi_building(graph) || (!before && !after))
        return x;
    tbi_shape shape = tbi_node_of(graph, x)->shape;
    if (!shape.dims[axis])
        return TBI_REJECT(graph, "pad: axis %d is empty, so it has nothing to pad with", axis);
    /* A gather fuses better, but the indices for a signal would be larger than the signal. */
    if (shape.dims[axis] >= LONG_AXIS && tbi_min(before, after) >= 0 &&
        tbi_max(before, after) < shape.dims[axis])
        return pad_with_slices(graph, x, axis, before, after, mode);
    double last = (double)shape.dims[axis] - 1;
    shape.dims[axis] += before + after;
    tb_value at =
        tbi_apply_number(graph, OP_SUB, TB_I64, tbi_iota(graph, shape.dims[axis]), (double)before);
    if (mode == TB_PAD_EDGE) {
        at = tbi_apply_number(graph, OP_MAXIMUM, TB_I64, at, 0);
        at = tbi_apply_number(graph, OP_MINIMUM, TB_I64, at, last);
    } else if (mode == TB_PAD_WRAP) {
        at = tbi_apply_number(graph, OP_REMAINDER, TB_I64, at, last + 1);
    } else {
        /* |(at + last) mod 2 last - last| walks there and back. */
        at = tbi_apply_number(graph, OP_ADD, TB_I64, at, last);
        at = tbi_apply_number(graph, OP_REMAINDER, TB_I64, at, 2 * last);
        at = tbi_apply_number(graph, OP_SUB, TB_I64, at, last);
        at = tbi_apply(graph, OP_ABS, TB_I64, at, TB_NO_VALUE);
    }
    return tbi_gather(graph, x, tbi_lay_along(graph, at, &shape, axis), axis);
}

tb_value tb_pad(tb_graph *graph, tb_value x, const int64_t *before, const int64_t *after,
                tb_pad_mode mode, tb_value fill) {
    int64_t kept = 0;
    for (int i = 0; before && after && i < tb_value_rank(graph, x); i++)
        kept |= (int64_t)(!before[i] && !after[i]) << i;
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, kept, 0, &x))
        return tbi_cut(graph, tb_pad(graph, x, before, after, mode, fill), &sizes);
    const tbi_node *node = tbi_accept_tensor(graph, "pad", &x);
    if (!node)
        return TB_NO_VALUE;
    tbi_shape shape = node->shape;
    int rank = (int)shape.rank;
    if (rank && (!before || !after))
        return TBI_REJECT(graph, "pad: the amounts are NULL");
    if ((unsigned)mode > TB_PAD_WRAP)
        return TBI_REJECT(graph, "pad: %d is not a tb_pad_mode", (int)mode);
    for (int i = 0; i < rank; i++) {
        int64_t least = tbi_min(before[i], after[i]), most = tbi_max(before[i], after[i]);
        if (least < -shape.dims[i] || most > TBI_MAX_COUNT || shape.dims[i] + least + most < 0)
            return TBI_REJECT(graph,
                              "pad: amounts %" PRId64 " and %" PRId64 " do not fit axis %d of %s",
                              before[i], after[i], i, TBI_SHAPE_TEXT(node->shape));
        shape.dims[i] += least + most;
    }
    if (!tbi_accept_shape(graph, "pad", &shape))
        return TB_NO_VALUE;
    if (mode == TB_PAD_CONSTANT)
        x = pad_with_fill(graph, x, tbi_shape_of(rank, before), tbi_shape_of(rank, after), fill);
    for (int i = 0; i < rank && mode != TB_PAD_CONSTANT; i++)
        x = pad_from_itself(graph, x, i, before[i], after[i], mode);
    return tbi_fresh(graph, x);
}

tb_value tb_repeat(tb_graph *graph, tb_value x, int rank, const int64_t *repeats) {
    if (!tbi_accept_status(graph, "repeat", tbi_shape_check(rank, repeats)))
        return TB_NO_VALUE;
    int64_t kept = 0;
    for (int i = 0; rank == tb_value_rank(graph, x) && i < rank; i++)
        kept |= (int64_t)(repeats[i] == 1) << i;
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, kept, 0, &x))
        return tbi_cut(graph, tb_repeat(graph, x, rank, repeats), &sizes);
    const tbi_node *node = tbi_accept_tensor(graph, "repeat", &x);
    if (!node)
        return TB_NO_VALUE;
    int64_t added = rank - node->shape.rank;
    if (added < 0)
        return TBI_REJECT(graph, "repeat: %s has fewer counts than shape %s has axes",
                          tbi_dims_text(rank, repeats).text, TBI_SHAPE_TEXT(node->shape));
    tbi_view dense = tbi_view_dense(&node->shape), tiles = {.shape.rank = 2 * (int64_t)rank};
    tbi_shape shape = {.rank = rank};
    for (int64_t i = 0; i < rank; i++) {
        int64_t size = i < added ? 1 : node->shape.dims[i - added];
        tiles.shape.dims[2 * i] = repeats[i];
        tiles.shape.dims[2 * i + 1] = size;
        tiles.strides[2 * i + 1] = i < added ? 0 : dense.strides[i - added];
        if (__builtin_mul_overflow(size, repeats[i], &shape.dims[i]))
            shape.dims[i] = INT64_MAX;
    }
    if (!tbi_accept_shape(graph, "repeat", &shape))
        return TB_NO_VALUE;
    if (!tbi_shape_count(&shape))
        return tbi_constant(graph, node->dtype, &shape, "", false);
    return tbi_fresh(graph, tbi_reshape(graph, tbi_view_of(graph, x, &tiles), shape));
}
