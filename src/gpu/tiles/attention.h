/* What a GPU's own attention kernels need to know of the portable one. */
#ifndef TOMBAC_GPU_TILES_ATTENTION_H
#define TOMBAC_GPU_TILES_ATTENTION_H

#include "gpu/tiles/tiles.h"

/* Matrix units round attention's weights to halves, which only many keys average out. Where a few
 * keys are also too shallow to fill a tile, plain multiplies are more exact for little time. */
bool tbi_is_slight_attention(const tbi_target *target, const tbi_node *node);

#endif
