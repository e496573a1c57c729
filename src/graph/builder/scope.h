/* A body while it is being built.
 *
 * Its nodes go into the same graph as all others, so every function of the builder works in a body,
 * and can read values from outside. Closing the scope *outlines* them: it copies them into closed
 * graphs (graph/control.h), and erases them from this one. */
#ifndef TOMBAC_GRAPH_BUILDER_SCOPE_H
#define TOMBAC_GRAPH_BUILDER_SCOPE_H

#include "graph/control.h"

typedef struct tbi_carried {
    tb_value variable, initial;
    bool counts; /* it starts as a constant integer, and each trip adds another */
    tbi_progression progression;
} tbi_carried;

/* It lies in the graph's arena. */
typedef struct tbi_scope {
    struct tbi_scope *outer;
    tbi_op op;
    int depth;          /* 1 for the outermost */
    tb_value start;     /* its first node */
    tb_value condition; /* of the branch, or of a loop's first trip */
    tb_value node;      /* once it is closed */
    bool fetch_failed;  /* the runtime could not give a value, which no other way to build mends */

    /* A loop's. `trips` is an i64 of rank 0, and may be lowered until the loop is ended. */
    tb_value trips, trip;
    TBI_LIST(tbi_carried) carried;

    /* A branch's, from tb_if_else on. */
    int result_count;
    const tb_value *first_results;
} tbi_scope;

/* NULL if the graph has failed. */
tbi_scope *tbi_open_scope(tb_graph *graph, tbi_op op);
/* A leaf that stands for an input of a loop's body. */
tb_value tbi_variable(tb_graph *graph, tb_dtype dtype, const tbi_shape *shape);
/* Makes the innermost scope a node, whose bodies give `count` outputs each. `runs` says that a loop
 * is sure to make a trip. What does not change from trip to trip stays outside it, but for what
 * could fault or take long in vain. */
tb_value tbi_close_scope(tb_graph *graph, int count, const tb_value *const *outputs,
                         bool has_condition, bool runs);
/* Drops the scopes inside `outer`, which may be NULL, with their nodes and any error in them. False
 * if the error is not of their making, such as a timeout. */
bool tbi_abandon_scopes(tb_graph *graph, tbi_scope *outer);
/* Whether a value can be computed ahead of the open bodies, for tb_value_fetch: it is from outside
 * them, or follows from such values by a little arithmetic. */
bool tbi_is_known_outside(tb_graph *graph, tb_value value);

/* control.c */

/* Whether `value` is a progression over the trips of the innermost open loop, which makes at most
 * a constant number of `trips`. */
bool tbi_moves_with_loop(tb_graph *graph, tb_value value, tbi_progression *found, int64_t *trips);
/* The trips that the open loop would make if it were ended with these arguments; -1 if the data
 * decides. `next` has an entry for each carried value. */
int64_t tbi_foresee_trips(tb_graph *graph, tb_value condition, const tb_value *next);

#endif
