/* Copies nodes from one graph to another. Errors stick to the graph that receives them. */
#ifndef TOMBAC_GRAPH_COPY_H
#define TOMBAC_GRAPH_COPY_H

#include "graph/graph.h"

/* Makes a new graph keep `from` alive, whose constants and labels the copies point to. */
void tbi_graph_copy_from(tb_graph *to, const tb_graph *from);
/* Sets `copies[value]`, which must be set for the node's inputs already. */
void tbi_graph_copy_node(tb_graph *to, const tb_graph *from, tb_value value, tb_value *copies);
/* Copies every node and output into a graph that holds the same inputs and nothing else. */
void tbi_graph_copy(tb_graph *to, const tb_graph *from);
/* A copy that no later change to `from` reaches. The `values` are turned into their copies. */
tb_graph *tbi_graph_snapshot(const tb_graph *from, int count, tb_value *values);

#endif
