/* Non-maximum suppression, and pooling regions of interest. */
#include "graph/builder/detection.h"

#include "graph/builder/shorthand.h"

/* For lists whose length depends on data. The kernels look only at the boxes that exist. */
static tb_value suppress_padded(tb_graph *g, tb_value boxes, tb_value scores,
                                tbi_nms_options options) {
    tbi_sizes lists = sizes_of(g, scores), corners = sizes_of(g, boxes);
    const int axis = lists.rank - 1;
    tbi_agree(g, lists.dims[axis], corners.dims[corners.rank - 2]);
    tbi_uncut_along(g, &corners, tbi_axis_bit(g, boxes, -2), 0, &(tb_value){boxes});
    tbi_uncut_along(g, &lists, tbi_axis_bit(g, scores, -1), 0, &scores);
    options.box_count = tbi_size_value(g, lists.dims[axis]);
    return tbi_suppress(g, tbi_padded(g, boxes), scores, &options);
}

tb_value tbi_suppress(tb_graph *g, tb_value boxes, tb_value scores,
                      const tbi_nms_options *options) {
    if ((tbi_is_cut(g, boxes) || tbi_is_cut(g, scores)) && rank_of(g, boxes) > 1 &&
        rank_of(g, scores))
        return suppress_padded(g, boxes, scores, *options);
    const tb_value iou_threshold = options->iou_threshold,
                   score_threshold = options->score_threshold;
    int64_t limit = options->limit;
    if (!tbi_accept_floats(g, "nms", &boxes) || !tbi_accept_floats(g, "nms", &scores) ||
        !tbi_accept_operand(g, "nms", "IoU threshold", iou_threshold, (tbi_shape){0}) ||
        (score_threshold &&
         !tbi_accept_operand(g, "nms", "score threshold", score_threshold, (tbi_shape){0})))
        return TB_NO_VALUE;
    tbi_shape lists = shape_of(g, scores), given = shape_of(g, boxes), corners = lists;
    corners.dims[corners.rank++] = 4;
    int axis = (int)lists.rank - 1;
    if (axis < 0 || given.rank < 2 || !tbi_expands_to(&given, &corners) || dim(g, boxes, -1) != 4 ||
        dim(g, boxes, -2) != lists.dims[axis])
        return TBI_REJECT(g, "nms: boxes of shape %s do not fit scores of shape %s",
                          TBI_SHAPE_TEXT(given), TBI_SHAPE_TEXT(lists));
    if (limit < 0)
        return TBI_REJECT(g, "nms: the limit is %" PRId64, limit);
    if (lists.dims[axis] > TBI_MOST_BOXES)
        return tbi_graph_fail(g, TB_ERROR_UNSUPPORTED, "nms: a list has more than %d boxes",
                              TBI_MOST_BOXES);
    limit = tbi_min(limit, lists.dims[axis]);

    const tb_dtype dtype =
        dtype_of(g, boxes) == TB_F64 || dtype_of(g, scores) == TB_F64 ? TB_F64 : TB_F32;
    /* The threshold is rounded as the scores were, or a score that equals it could pass. */
    const tb_dtype of_scores = tbi_compute_dtype(dtype_of(g, scores));
    const tb_value operands[] = {
        [TBI_DATA] = cast(g, scores, dtype),
        [TBI_BOXES] = tbi_expand(g, cast(g, boxes, dtype), &corners),
        [TBI_BOX_COUNT] = tbi_convert(
            g, options->box_count ? options->box_count : whole(g, lists.dims[axis]), TB_I64),
        [TBI_IOU_THRESHOLD] = tbi_convert(g, iou_threshold, dtype),
        [TBI_SCORE_THRESHOLD] = score_threshold
                                    ? cast(g, tbi_convert(g, score_threshold, of_scores), dtype)
                                    : TB_NO_VALUE};
    lists.dims[axis] = 1;
    return limit ? tbi_nms(g, operands, options->form, limit) : filled(g, TB_I32, lists, 0);
}

tb_value tb_nms(tb_graph *g, tb_value boxes, tb_value scores, tb_value iou_threshold,
                tb_value score_threshold, int64_t limit, tb_value *counts) {
    const tbi_nms_options options = {
        .iou_threshold = iou_threshold, .score_threshold = score_threshold, .limit = limit};
    const tb_value both = tbi_suppress(g, boxes, scores, &options);
    const tb_value sizes = tb_slice(g, both, -1, -1, INT64_MAX, 1);
    if (counts)
        *counts = both ? tb_cast(g, pick(g, sizes, rank_of(g, both) - 1, 0), TB_I64) : TB_NO_VALUE;
    tb_value kept = tb_slice(g, both, -1, 0, -1, 1);
    if (kept && tbi_is_cut(g, scores))
        kept = tbi_slice_by(g, kept, -1, tbi_fixed(0),
                            sizes_of(g, scores).dims[rank_of(g, kept) - 1], 1);
    return tb_cast(g, kept, TB_I64);
}

/* For boxes whose number depends on data: those of the padding become empty ones, of picture 0. */
static tbi_sizes uncut_regions(tb_graph *g, tb_value x, tb_value *boxes, tb_value *pictures,
                               const tbi_roi_options *options) {
    const tbi_sizes rows = {1, {sizes_of(g, *boxes).dims[0]}};
    tbi_agree(g, rows.dims[0], sizes_of(g, *pictures).dims[0]);
    const double bins = (double)dim(g, x, 1) * (double)options->height * (double)options->width;
    tbi_spend(g, &rows, 2 * bins * TBI_WORK_OF_AN_ELEMENT);
    *boxes = tbi_padded_with(g, *boxes, -1, (tbi_scalar){0});
    *pictures = tbi_padded_with(g, *pictures, -1, (tbi_scalar){0});
    return rows;
}

static tb_value pool_regions(tb_graph *g, const char *name, tb_value x, tb_value boxes,
                             tb_value pictures, double scale, const tbi_roi_options *options) {
    if (tbi_is_cut(g, boxes) && tbi_cut_axes(tbi_node_of(g, boxes)) == TBI_BATCH_AXIS &&
        rank_of(g, pictures) == 1 && rank_of(g, x) == 4) {
        const tbi_sizes rows = uncut_regions(g, x, &boxes, &pictures, options);
        return tbi_cut(g, pool_regions(g, name, x, boxes, pictures, scale, options), &rows);
    }
    if (!tbi_accept_floats(g, name, &x) || !tbi_accept_floats(g, name, &boxes))
        return TB_NO_VALUE;
    const tbi_shape in = shape_of(g, x), bins = TBI_SHAPE(options->height, options->width);
    if (in.rank != 4 || bins.dims[0] < 1 || bins.dims[1] < 1)
        return TBI_REJECT(g, "%s: cannot cut bins of %s from shape %s", name, TBI_SHAPE_TEXT(bins),
                          TBI_SHAPE_TEXT(in));
    const int64_t count = shape_of(g, boxes).dims[0];
    const tbi_shape result = TBI_SHAPE(count, in.dims[1], bins.dims[0], bins.dims[1]);
    if (!tbi_accept_operand(g, name, "boxes", boxes, TBI_SHAPE(count, 4)) ||
        !tbi_accept_operand(g, name, "batch indices", pictures, TBI_SHAPE(count)) ||
        !tbi_accept_shape(g, name, &result))
        return TB_NO_VALUE;
    if (count && !in.dims[0])
        return tbi_graph_fail(g, TB_ERROR_DATA, "%s: there are boxes, but no pictures", name);

    boxes = scaled(g, cast(g, boxes, tbi_compute_dtype(dtype_of(g, x))), scale);
    if (options->aligned)
        boxes = sub(g, boxes, real(g, 0.5));
    if (options->mode == TBI_ROI_POOL) /* to the nearest pixel, and from halves away from zero */
        boxes = unary(g, TB_TRUNC, add(g, boxes, scaled(g, unary(g, TB_SIGN, boxes), 0.5)));
    pictures = cast(g, pictures, TB_I64);
    pictures = tb_check(g, pictures, within(g, pictures, in.dims[0]),
                        "a box is in picture {}, which the batch lacks");
    const tb_value operands[] = {move_axis(g, x, 1, 3), boxes, pictures};
    return move_axis(g, tbi_roi(g, operands, options), 3, 1);
}

tb_value tb_roi_align(tb_graph *g, tb_reduce_op op, tb_value x, tb_value boxes,
                      tb_value batch_indices, int64_t height, int64_t width, double scale,
                      int64_t sampling_ratio, bool aligned) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    if (op != TB_MEAN && op != TB_MAX)
        return TBI_REJECT(g, "roi_align: cannot pool by tb_reduce_op %d", (int)op);
    if (sampling_ratio > TBI_MOST_SAMPLING_RATIO)
        return tbi_graph_fail(g, TB_ERROR_UNSUPPORTED, "roi_align: the sampling ratio is over %d",
                              TBI_MOST_SAMPLING_RATIO);
    const tbi_roi_options options = {op == TB_MAX ? TBI_ROI_ALIGN_MAX : TBI_ROI_ALIGN, height,
                                     width, tbi_max(sampling_ratio, 0), aligned};
    return pool_regions(g, "roi_align", x, boxes, batch_indices, scale, &options);
}

tb_value tb_roi_pool(tb_graph *g, tb_value x, tb_value boxes, tb_value batch_indices,
                     int64_t height, int64_t width, double scale) {
    const tbi_roi_options options = {.mode = TBI_ROI_POOL, .height = height, .width = width};
    return pool_regions(g, "roi_pool", x, boxes, batch_indices, scale, &options);
}
