/* The results of a branch, where one of its sides gives a cut (cuts.h).
 *
 * The two sides are padded to one shape. Each size in which they differ becomes one more result of
 * the branch, and a new count after it. */
#ifndef TOMBAC_GRAPH_COUNTED_BRANCHES_H
#define TOMBAC_GRAPH_COUNTED_BRANCHES_H

#include "graph/counted/cuts.h"

/* All of it lies in the graph's arena. */
typedef struct tbi_sides {
    int given,
        count; /* the results that the caller has given, and those with the sizes after them */
    tb_value *values[2];
    struct tbi_side_sizes *sizes; /* of each given one */
} tbi_sides;

/* For the open branch. Sides that cannot be joined, such as those of two ranks, are left apart. */
tbi_sides tbi_join_sides(tb_graph *graph, int count, const tb_value *const sides[2]);
/* Turns the graph's `results`, one for each of the sides' values, into the given ones. */
void tbi_cut_results(tb_graph *graph, const tbi_sides *sides);

#endif
