/* Adds a node that comes from a file. The graph's constructors trust their arguments, so all that
 * they rely on is checked here. */
#ifndef TOMBAC_FORMATS_TOMBAC_REBUILD_H
#define TOMBAC_FORMATS_TOMBAC_REBUILD_H

#include "graph/graph.h"

/* `node` is no input or constant. Its dtype and shape are valid, its inputs are values of `graph`,
 * and it has the attributes that a file stores. */
tb_status tbi_rebuild_node(tb_graph *graph, const tbi_node *node, tb_value *value);

#endif
