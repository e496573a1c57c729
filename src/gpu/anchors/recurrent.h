/* The kernels of recurrent nodes, and what their hosts share. */
#ifndef TOMBAC_GPU_ANCHORS_RECURRENT_H
#define TOMBAC_GPU_ANCHORS_RECURRENT_H

#include "gpu/anchors/anchors.h"
#include "graph/recurrent.h"

extern const tbi_impl tbi_gpu_recurrent, tbi_resident_recurrent;

/* The inputs of the gates, with those of one step and row side by side. */
tb_value tbi_pack_gate_inputs(tb_graph *graph, tb_value inputs);
/* Opens a new source, declares the node's operands but for its weights, and appends
 * kernels/cell.cl. `first` becomes the first argument, FIRST, which tells a launch where its part
 * of the work starts.
 */
void tbi_gpu_add_cell(tbi_gpu_source *s, int64_t first);

#endif
