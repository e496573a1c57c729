/* Ops whose results are sized by data (graph/counted/cuts.h). */
#include "formats/onnx/ops/build.h"
#include "graph/builder/detection.h"

/* The flat places of the elements that are true. */
static tb_value places_of(onnx_call *c, tb_value mask) {
    return flat(c, tb_nonzero(c->graph, flat(c, mask)));
}

static tb_value non_zero(onnx_call *c) {
    return transposed(c, tb_nonzero(c->graph, input(c, 0)));
}

/* Without the attribute, the op works on the flattened input. */
static tb_value with_axis(onnx_call *c, int *axis) {
    tb_value x = tbi_onnx_attribute(c, "axis") ? input(c, 0) : flat(c, input(c, 0));
    *axis = attr_axis(c, x, 0);
    return x;
}

static tb_value compress(onnx_call *c) {
    int axis;
    tb_value x = with_axis(c, &axis);
    return tb_take(c->graph, x, places_of(c, input(c, 1)), axis);
}

static tb_value top_k(onnx_call *c) {
    tb_value x = input(c, 0);
    int axis = attr_axis(c, x, -1);
    tbi_size k =
        c->opset < 10 ? tbi_fixed(required_int(c, "k")) : tbi_onnx_size_from(c, input(c, 1));
    tb_value order = tbi_topk_to(c->graph, x, k, axis, attr_int(c, "largest", 1));
    output(c, 1, order);
    return tb_gather(c->graph, x, order, axis);
}

static tb_value take(onnx_call *c, tb_value x, tb_value indices) {
    return tb_take(c->graph, x, indices, 0);
}

static tb_value ascending(onnx_call *c, tb_value x) {
    return tb_argsort(c->graph, x, 0, false);
}

/* For each element of a matrix, how many distinct ones in its row are less. NaNs count as one. */
static tb_value ranks_in_rows(onnx_call *c, tb_value x) {
    tb_value order = tb_argsort(c->graph, x, 1, false), sorted = tb_gather(c->graph, x, order, 1);
    int64_t none[2] = {0}, one[2] = {0, 1}, count = dim(c, x, 1);
    tb_value before = slice(c, sorted, 1, 0, count - 1), after = slice(c, sorted, 1, 1, count - 1);
    tb_value rises =
        binary(c, TB_AND, binary(c, TB_NE, before, after), binary(c, TB_EQ, before, before));
    rises = tb_pad(c->graph, rises, one, none, TB_PAD_CONSTANT, TB_NO_VALUE);
    return tb_scatter(c->graph, order, order, tb_scan(c->graph, TB_SUM, rises, 1), 1,
                      TB_REDUCE_NONE);
}

/* The order of a matrix's rows, as in a dictionary. Each round turns every two neighbouring columns
 * into one that sorts as they do, so the number of sorts grows with the logarithm of the width. */
static tb_value order_of_rows(onnx_call *c, tb_value rows) {
    if (!count_of(c, rows))
        return tb_arange(c->graph, dim(c, rows, 0));
    tb_value columns = transposed(c, rows), count = whole(c, dim(c, rows, 0));
    for (int64_t width = dim(c, rows, 1); width > 1; width = (width + 1) / 2) {
        tb_value ranks = tbi_pad_to(c->graph, ranks_in_rows(c, columns), 0, width + width % 2);
        columns = add(c, mul(c, tb_slice(c->graph, ranks, 0, 0, INT64_MAX, 2), count),
                      tb_slice(c->graph, ranks, 0, 1, INT64_MAX, 2));
    }
    return ascending(c, flat(c, columns));
}

static tb_value unique(onnx_call *c) {
    int axis;
    tb_value x = with_axis(c, &axis);
    int64_t count = dim(c, x, axis), width = count ? count_of(c, x) / count : 0;
    tb_value rows = reshape(c, move_axis(c, x, axis, 0), TBI_SHAPE(count, width));
    tb_value place = tb_arange(c->graph, count), order = order_of_rows(c, rows);
    rows = take(c, rows, order);
    tb_value differs = binary(c, TB_NE, rows, take(c, rows, sub(c, place, whole(c, 1))));
    tb_value fresh = binary(c, TB_OR, reduce(c, TB_ANY, differs, 1, false),
                            binary(c, TB_EQ, place, whole(c, 0)));
    tb_value starts = places_of(c, fresh), firsts = take(c, order, starts);
    tb_value ends = join(c, starts, int_vector(c, 1, &count), 0);
    tb_value sizes = sub(c, tb_slice(c->graph, ends, 0, 1, INT64_MAX, 1), starts);
    tb_value groups = sub(c, tb_scan(c->graph, TB_SUM, cast(c, fresh, TB_I64), 0), whole(c, 1));
    groups = take(c, groups, ascending(c, order));
    if (!attr_int(c, "sorted", 1)) {
        tb_value met = ascending(c, firsts);
        firsts = take(c, firsts, met);
        sizes = take(c, sizes, met);
        groups = take(c, ascending(c, met), groups);
    }
    output(c, 1, firsts);
    output(c, 2, groups);
    output(c, 3, sizes);
    return tb_take(c->graph, x, firsts, axis);
}

/* A row for each box that stays: its picture, its class and its number. `kept` is from tbi_nms. */
static tb_value rows_of_kept(onnx_call *c, tb_value kept) {
    const int64_t pitch = dim(c, kept, 2);
    const tb_value counts = clamp_index(c, flat(c, pick(c, kept, 2, pitch - 1)), pitch);
    tb_value list, box;
    if (count_of(c, counts) == 1) {
        box = tb_truncate(c->graph, slice(c, flat(c, kept), 0, 0, pitch - 1), counts, 0);
        list = expand_like(c, filled(c, TB_I64, (tbi_shape){0}, 0), box);
    } else {
        list = tb_repeat_interleave(c->graph, TB_NO_VALUE, counts, 0, -1);
        const tb_value starts = sub(c, tb_scan(c->graph, TB_SUM, counts, 0), counts);
        const tb_value place =
            sub(c, tbi_arange_to(c->graph, sizes_of(c, list).dims[0]), take(c, starts, list));
        box = take(c, flat(c, kept), add(c, mul(c, list, whole(c, pitch)), place));
    }
    tb_value columns[] = {mul(c, list, whole(c, 0)), list, cast(c, box, TB_I64)};
    if (dim(c, kept, 0) > 1) { /* dividing is slow, and most files have one picture */
        columns[0] = binary(c, TB_DIV_TRUNC, list, whole(c, dim(c, kept, 1)));
        columns[1] = binary(c, TB_FMOD, list, whole(c, dim(c, kept, 1)));
    }
    return stack(c, 3, columns, 1);
}

static tb_value non_max_suppression(onnx_call *c) {
    tb_value boxes = input(c, 0), scores = input(c, 1);
    tbi_onnx_rank_within(c, scores, 3, 3);
    REQUIRE(c,
            rank_of(c, boxes) == 3 && dim(c, boxes, 0) == dim(c, scores, 0) &&
                dim(c, boxes, 2) == 4 &&
                tbi_size_match(c->graph, sizes_of(c, boxes).dims[1], sizes_of(c, scores).dims[2]),
            "the boxes do not fit the scores");
    int64_t limit = optional(c, 2) ? tbi_onnx_fetch_int(c, input(c, 2)) : 0;
    if (limit <= 0 || is_always_empty(c, scores))
        return filled(c, TB_I64, TBI_SHAPE(0, 3), 0);
    const tbi_nms_options options = {
        .form = attr_int(c, "center_point_box", 0) ? TBI_CENTRE_AND_SIZE : TBI_ANY_CORNERS,
        .iou_threshold = optional(c, 3) ? scalar(c, input(c, 3)) : real(c, 0),
        .score_threshold = optional(c, 4) ? scalar(c, input(c, 4)) : TB_NO_VALUE,
        .limit = limit};
    tb_value kept = tbi_suppress(c->graph, insert_axis(c, boxes, 1), scores, &options);
    return rows_of_kept(c, kept);
}

const onnx_op tbi_onnx_selection[] = {
    {"Compress", 9, compress, 0, 2, "axis"},
    {"NonMaxSuppression", 10, non_max_suppression, 0, 5, "center_point_box"},
    {"NonZero", 9, non_zero, 0, 1, ""},
    {"TopK", 1, top_k, 0, 2, "axis k largest sorted"},
    {"Unique", 11, unique, 0, 1, "axis sorted"},
    {0},
};
