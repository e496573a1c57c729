/* The grouped product of a mixture of experts, for back ends that have no kernel for it. */
#ifndef TOMBAC_GRAPH_BUILDER_EXPERTS_H
#define TOMBAC_GRAPH_BUILDER_EXPERTS_H

#include "graph/builder/builder.h"

/* The part of tbi_decompose for this op. */
tb_value tbi_decompose_grouped_matmul(tb_graph *graph, const tbi_node *node);

#endif
