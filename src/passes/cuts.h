/* Outputs whose sizes depend on data (graph/counted/cuts.h).
 *
 * A plan writes the elements of such an output at the start of a buffer of its bounds, with no
 * gaps. It also has one more output than its request, which lists the sizes of all cut axes in
 * turn. The runtime reads those, and gives the tensors their shapes (runtime/run/cuts.h). */
#ifndef TOMBAC_PASSES_CUTS_H
#define TOMBAC_PASSES_CUTS_H

#include "passes/pipeline.h"

/* Over all outputs. */
int tbi_count_cut_axes(const tbi_request *request);
/* Sets `padded` to a request for that plan, and gives its graph, which errors stick to, for the
 * caller to free. */
tb_graph *tbi_without_cuts(const tbi_request *request, tbi_request *padded);

#endif
