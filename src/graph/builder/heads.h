/* What importers need around attention. Heads are [batch, heads, tokens, depth]. */
#ifndef TOMBAC_GRAPH_BUILDER_HEADS_H
#define TOMBAC_GRAPH_BUILDER_HEADS_H

#include "graph/graph.h"

/* From and to [batch, tokens, heads * depth]. */
tb_value tbi_split_heads(tb_graph *graph, tb_value x, int64_t heads);
tb_value tbi_join_heads(tb_graph *graph, tb_value x);
/* Rotary embedding: turns the first `turned` elements of each head in pairs, which are neighbours
 * if `interleaved`, and else `turned` / 2 apart. The angles broadcast, with one for each pair. */
tb_value tbi_rotate(tb_graph *graph, tb_value x, tb_value cosines, tb_value sines, int64_t turned,
                    bool interleaved);

#endif
