/* A graph to and from the index of a file. */
#ifndef TOMBAC_FORMATS_TOMBAC_GRAPH_H
#define TOMBAC_FORMATS_TOMBAC_GRAPH_H

#include "formats/tombac/container.h"
#include "graph/graph.h"

/* Writes the inputs, and the nodes that the outputs need. `*saved` points into the graph. */
tb_status tbi_write_graph(tbi_container *container, tb_graph *graph, Tbi__Saved__Graph **saved);
/* Fills a new graph, whose constants and labels then point into `file` and `saved`. */
tb_status tbi_read_graph(const tbi_file *file, const Tbi__Saved__Graph *saved, tb_graph *graph);

#endif
