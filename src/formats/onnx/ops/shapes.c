/* Ops that rearrange, cut, join and pad. */
#include "formats/onnx/ops/build.h"
#include "graph/builder/scope.h"

/* Whether a count that comes to zero, and so copies this axis of `x`, could change the result. With
 * no -1 it could only make the shapes disagree. */
static bool may_copy(onnx_call *c, const tbi_sizes *given, int axis) {
    bool has_open = false;
    for (int i = 0; i < given->rank; i++)
        has_open |= tbi_size_least(c->graph, given->dims[i]) < 0;
    return has_open && axis < rank_of(c, input(c, 0)) &&
           given->dims[axis].count != sizes_of(c, input(c, 0)).dims[axis].count;
}

static tb_value reshape_op(onnx_call *c) {
    const tb_value x = input(c, 0);
    tbi_sizes to = tbi_onnx_sizes_from(c, input(c, 1));
    const bool zero_copies = !attr_int(c, "allowzero", 0);
    for (int i = 0; zero_copies && i < to.rank; i++) {
        const tbi_size size = to.dims[i];
        if (size.count ? may_copy(c, &to, i) && tbi_size_match(c->graph, size, tbi_fixed(0))
                       : !size.factor)
            to.dims[i] = sizes_of(c, x).dims[axis_in(c, i, rank_of(c, x))];
    }
    return tbi_reshape_to(c->graph, x, to);
}

static tb_value flatten(onnx_call *c) {
    const tbi_sizes from = sizes_of(c, input(c, 0));
    const int64_t given = attr_int(c, "axis", 1);
    const int axis = given == from.rank ? from.rank : axis_in(c, given, from.rank);
    const tbi_size rows = tbi_sizes_span(c->graph, &from, 0, axis);
    const tbi_size columns = tbi_sizes_span(c->graph, &from, axis, from.rank);
    return tbi_reshape_to(c->graph, input(c, 0), (tbi_sizes){2, {rows, columns}});
}

static unsigned axis_bits(onnx_call *c, onnx_ints axes, int64_t rank) {
    unsigned bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= 1u << axis_in(c, axes.at[i], rank);
    return bits;
}

static tb_value squeeze(onnx_call *c) {
    const tbi_sizes from = sizes_of(c, input(c, 0));
    tbi_sizes kept = {0};
    onnx_ints axes = moved_ints(c, "axes", 13, 1);
    unsigned bits = axes.count ? axis_bits(c, axes, from.rank) : ~0u;
    for (int i = 0; i < from.rank; i++) {
        if ((bits >> i & 1) && tbi_size_match(c->graph, from.dims[i], tbi_fixed(1)))
            continue;
        REQUIRE(c, !axes.count || !(bits >> i & 1), "axis %d has size %" PRId64 ", not 1", i,
                dim(c, input(c, 0), i));
        kept.dims[kept.rank++] = from.dims[i];
    }
    return tbi_reshape_to(c->graph, input(c, 0), kept);
}

static tb_value unsqueeze(onnx_call *c) {
    onnx_ints axes = moved_ints(c, "axes", 13, 1);
    const tbi_sizes from = sizes_of(c, input(c, 0));
    tbi_sizes grown = {.rank = from.rank + axes.count};
    if (grown.rank > TB_MAX_RANK)
        REFUSE(c, "more than %d axes", TB_MAX_RANK);
    unsigned bits = axis_bits(c, tbi_onnx_axes(c, axes, grown.rank, 0), grown.rank);
    for (int i = 0, next = 0; i < grown.rank; i++)
        grown.dims[i] = bits >> i & 1 ? tbi_fixed(1) : from.dims[next++];
    return tbi_reshape_to(c->graph, input(c, 0), grown);
}

static tb_value transpose(onnx_call *c) {
    onnx_ints order = attr_ints(c, "perm");
    int64_t reversed[TB_MAX_RANK];
    int rank = rank_of(c, input(c, 0));
    for (int i = 0; i < rank; i++)
        reversed[i] = rank - 1 - i;
    return order.at ? tb_permute(c->graph, input(c, 0), order.count, order.at)
                    : tb_permute(c->graph, input(c, 0), rank, reversed);
}

/* Broadcasts both ways: the input may be the larger. */
static tb_value expand_op(onnx_call *c) {
    tbi_sizes sizes = tbi_onnx_shape_of_list(c, input(c, 1));
    const tbi_sizes own = sizes_of(c, input(c, 0));
    tbi_broadcast_sizes(c->graph, &sizes, &own);
    return tbi_expand_to(c->graph, input(c, 0), sizes);
}

static tb_value tile(onnx_call *c) {
    onnx_ints repeats = tbi_onnx_fetch_ints(c, input(c, 1));
    REQUIRE(c, repeats.count == rank_of(c, input(c, 0)), "it needs one repeat for each axis");
    return tb_repeat(c->graph, input(c, 0), repeats.count, repeats.at);
}

static tb_value concat(onnx_call *c) {
    tb_value *parts = SCRATCH(c, tb_value, c->node->input_count);
    int count = 0;
    /* Exporters write an empty part as a vector, whatever the rank of the others. */
    for (int i = 0; i < c->node->input_count; i++)
        if (rank_of(c, input(c, i)) != 1 || !is_always_empty(c, input(c, i)))
            parts[count++] = input(c, i);
    if (!count)
        return input(c, 0);
    return tb_concat(c->graph, count, parts,
                     axis_in(c, required_int(c, "axis"), rank_of(c, parts[0])));
}

static tb_value split(onnx_call *c) {
    tb_value x = input(c, 0);
    int axis = attr_axis(c, x, 0), count = c->node->output_count;
    int64_t total = dim(c, x, axis), start = 0;
    onnx_ints sizes = moved_ints(c, "split", 13, 1);
    REQUIRE(c, count && (!sizes.count || sizes.count == count), "it needs one size an output");
    REQUIRE(c, sizes.count || c->opset >= 18 || total % count == 0,
            "%" PRId64 " does not divide into %d equal parts", total, count);
    for (int i = 0; i < count; i++) {
        int64_t size =
            sizes.count ? sizes.at[i] : tbi_min(tbi_ceil_div(total, count), total - start);
        REQUIRE(c, size >= 0 && (i + 1 < count ? size <= total - start : size == total - start),
                "the sizes do not add up to %" PRId64, total);
        output(c, i, slice(c, x, axis, start, size));
        start += size;
    }
    return TB_NO_VALUE;
}

/* A slice that moves with the trips of a loop, as x[i:i + 1] does, and is in range for all of them.
 * Its size is then known, although its bounds are not. TB_NO_VALUE for any other. */
static tb_value moving_slice(onnx_call *c) {
    const tb_value x = input(c, 0), start = optional(c, 1), end = optional(c, 2);
    tbi_progression from, to;
    int64_t trips;
    if (!start || !end || count_of(c, start) != 1 || count_of(c, end) != 1 ||
        !tbi_moves_with_loop(c->graph, start, &from, &trips) ||
        !tbi_moves_with_loop(c->graph, end, &to, &trips) || from.step != to.step || !from.step ||
        to.first <= from.first || (optional(c, 4) && tbi_onnx_fetch_int(c, input(c, 4)) != 1))
        return TB_NO_VALUE;
    const int axis =
        axis_in(c, optional(c, 3) ? tbi_onnx_fetch_int(c, input(c, 3)) : 0, rank_of(c, x));
    if (!tbi_stays_below(from, trips, dim(c, x, axis)) ||
        !tbi_stays_below(to, trips, dim(c, x, axis) + 1))
        return TB_NO_VALUE;
    return tb_take(c->graph, x, add(c, flat(c, start), tb_arange(c->graph, to.first - from.first)),
                   axis);
}

static tbi_sizes slice_bounds(onnx_call *c, const char *name, int index) {
    if (!in_attribute(c, name, 10, index))
        return optional(c, index) ? tbi_onnx_sizes_from(c, input(c, index)) : (tbi_sizes){0};
    const onnx_ints given = attr_ints(c, name);
    return tbi_onnx_sizes_from(c, int_vector(c, given.count, given.at));
}

static tb_value slice_op(onnx_call *c) {
    const tb_value moving = c->graph->scope ? moving_slice(c) : TB_NO_VALUE;
    if (moving)
        return moving;
    tb_value x = input(c, 0);
    const tbi_sizes starts = slice_bounds(c, "starts", 1), ends = slice_bounds(c, "ends", 2);
    onnx_ints axes = tbi_onnx_axes(c, moved_ints(c, "axes", 10, 3), rank_of(c, x), starts.rank);
    onnx_ints steps = tbi_onnx_fetch_ints(c, optional(c, 4));
    REQUIRE(c,
            ends.rank == starts.rank && axes.count == starts.rank &&
                (!steps.at || steps.count == starts.rank),
            "starts, ends, axes and steps differ in length");
    for (int i = 0; i < starts.rank; i++) {
        const tbi_size size = sizes_of(c, x).dims[axes.at[i]];
        const int64_t most = tbi_size_most(c->graph, size), step = steps.at ? steps.at[i] : 1;
        tbi_size start = starts.dims[i];
        /* Unlike Python, a backward slice that starts before the front still has one element. */
        if (step < 0)
            start = tbi_size_apply(c->graph, OP_MAXIMUM, start,
                                   tbi_size_apply(c->graph, OP_SUB, tbi_fixed(0), size));
        x = tbi_slice_by(c->graph, x, (int)axes.at[i], start, ends.dims[i],
                         tbi_min(tbi_max(step, -most - 1), most + 1));
    }
    return x;
}

static tb_value pad(onnx_call *c) {
    static const tb_pad_mode modes[] = {TB_PAD_CONSTANT, TB_PAD_EDGE, TB_PAD_REFLECT, TB_PAD_WRAP};
    tb_pad_mode mode = modes[ATTR_CHOICE(c, "mode", "constant", "edge", "reflect", "wrap")];
    tb_value x = input(c, 0), fill = TB_NO_VALUE;
    int rank = rank_of(c, x);
    onnx_ints amounts = moved_ints(c, "pads", 11, 1);
    onnx_ints axes = tbi_onnx_axes(c, tbi_onnx_fetch_ints(c, optional(c, 3)), rank, rank);
    REQUIRE(c, amounts.count == 2 * axes.count, "pads has %d entries, not %d", amounts.count,
            2 * axes.count);
    int64_t before[TB_MAX_RANK] = {0}, after[TB_MAX_RANK] = {0};
    for (int i = 0; amounts.at && i < axes.count; i++) {
        before[axes.at[i]] = amounts.at[i];
        after[axes.at[i]] = amounts.at[axes.count + i];
    }
    if (mode == TB_PAD_CONSTANT && in_attribute(c, "value", 11, 2))
        fill = filled(c, dtype_of(c, x), (tbi_shape){0}, attr_real(c, "value", 0));
    else if (mode == TB_PAD_CONSTANT && optional(c, 2) && count_of(c, input(c, 2)))
        fill = scalar(c, input(c, 2));
    return tb_pad(c->graph, x, before, after, mode, fill);
}

static tb_value center_crop_pad(onnx_call *c) {
    tb_value x = input(c, 0);
    tbi_shape sizes = tbi_onnx_shape_from(c, tbi_onnx_fetch_ints(c, input(c, 1)));
    onnx_ints axes = tbi_onnx_axes(c, attr_ints(c, "axes"), rank_of(c, x), rank_of(c, x));
    REQUIRE(c, axes.count == sizes.rank, "it needs one size for each of %d axes", axes.count);
    int64_t before[TB_MAX_RANK] = {0}, after[TB_MAX_RANK] = {0};
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = sizes.dims[i] - dim(c, x, axes.at[i]);
        before[axes.at[i]] = growth / 2;
        after[axes.at[i]] = growth - growth / 2;
    }
    return tb_pad(c->graph, x, before, after, TB_PAD_CONSTANT, TB_NO_VALUE);
}

static tb_value depth_to_space(onnx_call *c) {
    tbi_shape s = tbi_onnx_ranked(c, input(c, 0), 4, 4);
    int64_t b = tbi_onnx_bounded(c, "blocksize", required_int(c, "blocksize"), 1);
    int64_t n = s.dims[0], depth = s.dims[1] / (b * b), h = s.dims[2], w = s.dims[3];
    tb_value y =
        ATTR_CHOICE(c, "mode", "DCR", "CRD")
            ? tb_permute(c->graph, reshape(c, input(c, 0), TBI_SHAPE(n, depth, b, b, h, w)),
                         TB_DIMS(0, 1, 4, 2, 5, 3))
            : tb_permute(c->graph, reshape(c, input(c, 0), TBI_SHAPE(n, b, b, depth, h, w)),
                         TB_DIMS(0, 3, 4, 1, 5, 2));
    return reshape(c, y, TBI_SHAPE(n, depth, tbi_onnx_times(c, h, b), tbi_onnx_times(c, w, b)));
}

static tb_value space_to_depth(onnx_call *c) {
    tbi_shape s = tbi_onnx_ranked(c, input(c, 0), 4, 4);
    int64_t b = tbi_onnx_bounded(c, "blocksize", required_int(c, "blocksize"), 1);
    int64_t n = s.dims[0], depth = s.dims[1], h = s.dims[2] / b, w = s.dims[3] / b;
    tb_value y = reshape(c, input(c, 0), TBI_SHAPE(n, depth, h, b, w, b));
    y = ATTR_CHOICE(c, "mode", "DCR", "CRD") ? tb_permute(c->graph, y, TB_DIMS(0, 1, 3, 5, 2, 4))
                                             : tb_permute(c->graph, y, TB_DIMS(0, 3, 5, 1, 2, 4));
    return reshape(c, y, TBI_SHAPE(n, tbi_onnx_times(c, depth, b * b), h, w));
}

const onnx_op tbi_onnx_shapes[] = {
    {"CenterCropPad", 18, center_crop_pad, 0, 2, "axes"},
    {"Concat", 4, concat, 0, ONNX_VARIADIC, "axis"},
    {"DepthToSpace", 1, depth_to_space, 0, 1, "blocksize mode"},
    {"Expand", 8, expand_op, 0, 2, ""},
    {"Flatten", 1, flatten, 0, 1, "axis"},
    {"Pad", 2, pad, 0, 4, "mode pads value"},
    {"Reshape", 5, reshape_op, 0, 2, "allowzero"},
    {"Slice", 1, slice_op, 0, 5, "axes ends starts"},
    {"SpaceToDepth", 1, space_to_depth, 0, 1, "blocksize mode"},
    {"Split", 2, split, 0, 2, "axis num_outputs split"},
    {"Squeeze", 1, squeeze, 0, 2, "axes"},
    {"Tile", 6, tile, 0, 2, ""},
    {"Transpose", 1, transpose, 0, 1, "perm"},
    {"Unsqueeze", 1, unsqueeze, 0, 2, "axes"},
    {0},
};
