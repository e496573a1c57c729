/* Images: data as [batch, blocks of four channels, height, width, 4]. */
#ifndef TOMBAC_GRAPH_BUILDER_IMAGE_H
#define TOMBAC_GRAPH_BUILDER_IMAGE_H

#include "graph/builder/builder.h"

enum { TBI_IMAGE_LANES = 4 };

/* tb_conv for a `desc` whose data layout is TB_IMAGE. */
tb_value tbi_conv_image(tb_graph *graph, tb_value image, tb_value weights, tb_value bias,
                        tb_conv_desc desc);
/* `image` with zeros in the lanes from `channels` on. */
tb_value tbi_clear_spare_lanes(tb_graph *graph, tb_value image, int64_t channels);

#endif
