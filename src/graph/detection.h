/* The primitives of detectors: non-maximum suppression (NMS), and pooling regions of interest. */
#ifndef TOMBAC_GRAPH_DETECTION_H
#define TOMBAC_GRAPH_DETECTION_H

#include "graph/graph.h"

/* The names that plans and saved files use, padded with NULL as formats/tombac needs. */
extern const char *const tbi_box_form_names[8], *const tbi_roi_mode_names[8];

/* Non-maximum suppression */

/* What the four numbers of a box are. */
typedef enum tbi_box_form {
    TBI_ORDERED_CORNERS, /* the low corner, then the high one */
    TBI_ANY_CORNERS,     /* two opposite corners */
    TBI_CENTRE_AND_SIZE
} tbi_box_form;

enum { TBI_MOST_BOXES = 1 << 30 }; /* in one list, so that kernels can count them in an int */

/* tb_nms of the scores [..., N] and the boxes [..., N, 4], which are both f32 or both f64. So are
 * the thresholds, of which that of the scores is optional. Only the first boxes of each list take
 * part, as many as the i64 TBI_BOX_COUNT says. Those three have rank 0. `limit` is from 1 to N.
 *
 * The result is i32 [..., limit + 1]: the indices that stay, then -1s, and last their count. */
tb_value tbi_nms(tb_graph *graph, const tb_value operands[5], tbi_box_form form, int64_t limit);
/* For a kernel's packing: undoes the narrowing by a lower precision. */
void tbi_widen_nms_operands(tb_graph *graph, tb_value *operands);

/* Regions of interest */

typedef enum tbi_roi_mode {
    TBI_ROI_ALIGN,     /* the mean of a bin's interpolated points */
    TBI_ROI_ALIGN_MAX, /* the greatest weighted pixel of any of those points */
    TBI_ROI_POOL       /* the greatest pixel; the boxes are whole numbers */
} tbi_roi_mode;

enum { TBI_MOST_SAMPLING_RATIO = 1 << 12 };

typedef struct tbi_roi_options {
    tbi_roi_mode mode;
    int64_t height, width; /* in bins */
    int64_t ratio;         /* points along each side of a bin; zero means about one a pixel */
    bool aligned;          /* if not, a box is at least one pixel high and wide */
} tbi_roi_options;

/* Gives [K, height, width, channels] from channels-last pictures of rank 4, boxes [K, 4] in their
 * compute dtype, and for each box the i64 number of its picture, which is clamped. */
tb_value tbi_roi(tb_graph *graph, const tb_value operands[3], const tbi_roi_options *options);

/* What decides where a node's points lie. */
typedef struct tbi_roi_geometry {
    tbi_roi_options options;
    int64_t pictures, sides[2];
    bool in_f32;
} tbi_roi_geometry;

tbi_roi_geometry tbi_roi_geometry_of(const tbi_node *roi, const tbi_shape *pictures);
/* The number, among all pixels, of the first one of a box's picture. */
int64_t tbi_first_pixel(const tbi_roi_geometry *geometry, int64_t picture);

/* One side of a bin, as the reference evaluator and the CPU walk along it. gpu/kernels/roi.cl has
 * the same steps. They round as torchvision's do, since a last bit can decide which pixels count.
 */
typedef struct tbi_bin_side {
    bool pools, in_f32;
    int64_t size; /* of the picture */
    double origin, step;
    double points; /* all that the bin has */
    /* Those that may lie in the picture. The others are zeros, and a huge box has very many. */
    double first;
    int64_t count;
} tbi_bin_side;

/* `axis` is 0 for the height and 1 for the width, and `box` is x1, y1, x2, y2. */
tbi_bin_side tbi_bin_side_of(const tbi_roi_geometry *geometry, const double *box, int axis,
                             int64_t bin);

/* The pixels along one side that a point blends: two, one when pooling, or none if it is outside.
 */
typedef struct tbi_point_taps {
    int count;
    int64_t at[2];
    double weight[2];
} tbi_point_taps;

/* `point` is below `side->count`. */
tbi_point_taps tbi_taps_of_point(const tbi_bin_side *side, int64_t point);

#endif
