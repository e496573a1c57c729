/* Cuts a graph that is still growing into stages, one for each value that is fetched from it. A
 * stage leaves results for the later ones, or each would compute all before it again.
 *
 * Where the builder can say which values it will still read (`find_awaited` in graph.h), a stage
 * keeps the costly results that those need, and a last stage computes the outputs from them.
 *
 * Elsewhere, as inside a loop that is unrolled, it shows only when a later node reads a result.
 * That node's stage computes the result a second time and keeps it, so a loop's rounds each run
 * twice. */
#ifndef TOMBAC_GRAPH_STAGES_H
#define TOMBAC_GRAPH_STAGES_H

#include "graph/graph.h"

/* Kept results are numbered from 0, in the order in which the stages give them. */
typedef struct tbi_handover {
    TBI_LIST(int) reads; /* those that the stage takes */
    TBI_LIST(int) drops; /* those that none takes after it */
} tbi_handover;

/* Zero at first. The same graph and values give the same stages. Freeing the arena frees it. */
typedef struct tbi_stages {
    tbi_arena arena;
    TBI_LIST(struct tbi_stage_mark) marks; /* indexed by value */
    TBI_LIST(tb_value) held;               /* kept, and not yet dropped */
    int count, kept_count;
    int searches, last_search; /* for what is awaited */
    int last_sweep;
    bool holds_results; /* of a loop or branch */
    int64_t bytes_since_sweep;
} tbi_stages;

/* The graph of the next stage, which errors stick to. It takes the inputs of `whole` and then the
 * results that it reads, and gives `value` and then those that it keeps. Kept results are flat.
 * `handover` points into the new graph's arena. */
tb_graph *tbi_next_stage(tbi_stages *stages, const tb_graph *whole, tb_value value,
                         tbi_handover *handover);
/* The same for the outputs of the finished graph. NULL if it has no use for what has been kept. */
tb_graph *tbi_last_stage(tbi_stages *stages, const tb_graph *whole, tbi_handover *handover);

#endif
