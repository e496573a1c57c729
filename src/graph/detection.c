#include "graph/detection.h"

#include <math.h>

#include "base/ints.h"

const char *const tbi_box_form_names[8] = {[TBI_ORDERED_CORNERS] = "ordered corners",
                                           [TBI_ANY_CORNERS] = "any corners",
                                           [TBI_CENTRE_AND_SIZE] = "centre and size"};
const char *const tbi_roi_mode_names[8] = {
    [TBI_ROI_ALIGN] = "align", [TBI_ROI_ALIGN_MAX] = "align max", [TBI_ROI_POOL] = "pool"};

void tbi_widen_nms_operands(tb_graph *graph, tb_value *operands) {
    for (int role = 0; operands[role]; role++) {
        const tbi_node *node = tbi_node_of(graph, operands[role]);
        const tb_value distinct = tbi_unbroadcast(graph, operands[role], 0);
        operands[role] = tbi_expand(
            graph, tbi_cast(graph, distinct, tbi_compute_dtype(node->dtype)), &node->shape);
    }
}

tbi_roi_geometry tbi_roi_geometry_of(const tbi_node *roi, const tbi_shape *pictures) {
    const tbi_roi_options options = {(tbi_roi_mode)roi->attr.roi.mode, roi->shape.dims[1],
                                     roi->shape.dims[2], roi->attr.roi.ratio,
                                     roi->attr.roi.aligned != 0};
    return (tbi_roi_geometry){
        options, pictures->dims[0], {pictures->dims[1], pictures->dims[2]}, roi->dtype != TB_F64};
}

int64_t tbi_first_pixel(const tbi_roi_geometry *g, int64_t picture) {
    return tbi_max(tbi_min(picture, g->pictures - 1), 0) * g->sides[0] * g->sides[1];
}

static double rounded(const tbi_bin_side *side, double x) {
    return side->in_f32 ? (float)x : x;
}

/* A NaN gives 0. */
static double clamped(double x, double most) {
    return x > most ? most : x > 0 ? x : 0;
}

tbi_bin_side tbi_bin_side_of(const tbi_roi_geometry *g, const double *box, int axis, int64_t bin) {
    tbi_bin_side s = {
        .pools = g->options.mode == TBI_ROI_POOL, .in_f32 = g->in_f32, .size = g->sides[axis]};
    const double low = box[1 - axis], size = (double)s.size;
    double span = rounded(&s, box[3 - axis] - low + s.pools);
    if (!g->options.aligned && span < 1)
        span = 1;
    s.step = rounded(&s, span / (double)(axis ? g->options.width : g->options.height));
    const double start = rounded(&s, (double)bin * s.step);
    if (s.pools) {
        s.first = clamped(low + floor(start), size);
        const double end = clamped(low + ceil(rounded(&s, (double)(bin + 1) * s.step)), size);
        s.points = clamped(end - s.first, size);
        s.count = (int64_t)s.points;
        return s;
    }
    s.origin = rounded(&s, low + start);
    s.points = (double)(s.count = g->options.ratio);
    if (!s.count) {
        /* Several points are at least half a pixel apart, so only so many can lie in the picture.
         */
        s.points = clamped(ceil(s.step), INFINITY);
        s.first = clamped(floor((-1 - s.origin) / s.step * s.points) - 1, s.points);
        s.count = (int64_t)clamped(s.points - s.first, 2 * size + 6);
    }
    return s;
}

tbi_point_taps tbi_taps_of_point(const tbi_bin_side *s, int64_t point) {
    const double number = s->first + (double)point, last = (double)s->size - 1;
    if (s->pools)
        return (tbi_point_taps){1, {(int64_t)number}, {1}};
    double place =
        rounded(s, s->origin + rounded(s, rounded(s, (number + 0.5) * s->step) / s->points));
    /* Up to a pixel outside, a point moves to the edge. */
    if (!(place >= -1 && place <= last + 1) || !s->size)
        return (tbi_point_taps){0};
    place = clamped(place, last);
    const int64_t at = (int64_t)place;
    const double fraction = place - (double)at;
    return (tbi_point_taps){2, {at, tbi_min(at + 1, s->size - 1)}, {1 - fraction, fraction}};
}
