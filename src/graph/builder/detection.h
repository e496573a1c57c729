/* What importers need of the detectors' ops beyond the public functions. */
#ifndef TOMBAC_GRAPH_BUILDER_DETECTION_H
#define TOMBAC_GRAPH_BUILDER_DETECTION_H

#include "graph/detection.h"

typedef struct tbi_nms_options {
    tbi_box_form form;
    tb_value iou_threshold, score_threshold; /* the second is optional */
    tb_value box_count; /* optional, of rank 0: only the first so many boxes of each list exist */
    int64_t limit;
} tbi_nms_options;

/* tb_nms with more options. The result is that of tbi_nms, which has the counts at its end. */
tb_value tbi_suppress(tb_graph *graph, tb_value boxes, tb_value scores,
                      const tbi_nms_options *options);

#endif
