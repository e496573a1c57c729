/* Loops and branches: the two nodes that have bodies.
 *
 * A body is a closed graph. It has an input for each operand of its node, and an output for each of
 * the node's results, which PROJECTION nodes give. It holds the constants that it reads, so they
 * are folded and packed like any others.
 *
 *   LOOP  Operand 0 is the most trips to make, and input 0 the number of the trip, both i64 of rank
 *         0. The next operands are the first values of what is carried, one for each result: output
 *         i of a trip is input 1 + i of the next. The other operands are the same in every trip. If
 *         it `has_condition`, the first carried value is a bool of rank 0, and a trip starts only
 *         while that is true. The node's own value is the number of trips made.
 *   IF    Operand 0 is a bool of rank 0. The first body runs if that is true, and else the second.
 *         The node's own value is 1 for the first and 0 for the second, as an i64.
 *
 * Neither node is ever `constant`. */
#ifndef TOMBAC_GRAPH_CONTROL_H
#define TOMBAC_GRAPH_CONTROL_H

#include "graph/graph.h"

enum { TBI_MAX_NESTING = 48 }; /* of bodies inside each other */

static inline bool tbi_has_bodies(const tbi_node *node) {
    return node->op == OP_LOOP || node->op == OP_IF;
}

static inline int tbi_body_count(const tbi_node *node) {
    return node->op == OP_IF ? 2 : node->op == OP_LOOP;
}

/* It never changes, and several threads may read it at once. */
static inline const tb_graph *tbi_body(const tbi_node *node, int index) {
    return ((const tb_graph *const *)node->data)[index];
}

static inline int tbi_result_count(const tbi_node *node) {
    return tbi_body(node, 0)->outputs.count;
}

/* The node of a body's output, which has the dtype and shape of that result. */
static inline const tbi_node *tbi_output_node(const tb_graph *body, int index) {
    return tbi_node_of(body, body->outputs.items[index].value);
}

/* An empty graph that lives as long as `owner`, whose constants and labels it may point to. NULL if
 * `owner` has failed. */
tb_graph *tbi_new_body(tb_graph *owner);
/* Gives a LOOP or IF node, which is about to be added to `graph`, its finished bodies. */
void tbi_set_bodies(tb_graph *graph, tbi_node *node, tb_graph *const *bodies);
/* Result number `index` of a LOOP or IF. */
tb_value tbi_projection(tb_graph *graph, tb_value control, int index);

/* Counting */

/* An integer that is `first` in trip 0, and grows by `step` in each trip. */
typedef struct tbi_progression {
    int64_t first, step;
} tbi_progression;

/* A leaf whose progression is known, such as the number of the trip. */
typedef struct tbi_counter {
    tb_value value;
    tbi_progression progression;
} tbi_counter;

typedef struct tbi_counters {
    int count;
    const tbi_counter *items;
} tbi_counters;

/* Whether all elements of `value` are one progression through the first `trips` trips: whether it
 * is made of counters and constants by sums and multiples, none of which wraps. */
bool tbi_find_progression(tb_graph *graph, tb_value value, tbi_counters counters, int64_t trips,
                          tbi_progression *found);
/* Whether it stays from 0 up to but not including `end` in the first `trips` trips, of which there
 * is at least one. */
bool tbi_stays_below(tbi_progression p, int64_t trips, int64_t end);
/* The trips that a loop makes if each ends with this `condition`, which compares progressions or is
 * constant: INT64_MAX if it always holds, and -1 if the graph does not show how many. */
int64_t tbi_trips_by_condition(tb_graph *graph, tb_value condition, tbi_counters counters);

#endif
