/* Cuts a graph that is still growing into stages, one for each value that is fetched from it. A
 * stage leaves results for the later ones, or each round of a loop would compute all before it.
 *
 * Which results those are shows only when a later node reads them. That node's stage computes them
 * a second time and keeps them, so a loop's rounds each run twice. */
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
    int last_sweep;
    int64_t bytes_since_sweep;
} tbi_stages;

/* The graph of the next stage, which errors stick to. It takes the inputs of `whole` and then the
 * results that it reads, and gives `value` and then those that it keeps. Kept results are flat.
 * `handover` points into the new graph's arena. */
tb_graph *tbi_next_stage(tbi_stages *stages, const tb_graph *whole, tb_value value,
                         tbi_handover *handover);

#endif
