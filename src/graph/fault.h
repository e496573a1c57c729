/* Faults: what a node can find wrong with its data while it runs, such as an index out of range.
 *
 * Each node that can raise one has a record of its own in the run. Its kernel fills the record and
 * carries on within bounds, and the run then fails with the first node's fault. */
#ifndef TOMBAC_GRAPH_FAULT_H
#define TOMBAC_GRAPH_FAULT_H

#include "graph/graph.h"

typedef enum tbi_fault_code {
    TBI_FAULT_NONE,
    TBI_FAULT_ELEMENT, /* a bad index, or an element that fails a CHECK */
    TBI_FAULT_NEGATIVE_COUNT,
    TBI_FAULT_OUTPUT_SIZE
} tbi_fault_code;

/* Device code writes this as two longs: see tb_raise in gpu/kernels/helpers.cl. */
typedef struct tbi_fault {
    int64_t code;
    int64_t element; /* the offending one */
} tbi_fault;

/* Several threads may raise at once. Whichever element stays is a bad one. */
static inline void tbi_raise(tbi_fault *record, tbi_fault_code code, int64_t element) {
    __atomic_store_n(&record->code, code, __ATOMIC_RELAXED);
    __atomic_store_n(&record->element, element, __ATOMIC_RELAXED);
}

/* What is wrong with one count of a repeat_interleave to `size`, given the wrapping sums before and
 * after it. A sum that wraps could come round to `size` again. */
static inline tbi_fault_code tbi_fault_of_count(int64_t before, int64_t after, bool last,
                                                int64_t size) {
    if ((int64_t)((uint64_t)after - (uint64_t)before) < 0)
        return TBI_FAULT_NEGATIVE_COUNT;
    return after < before || (last && after != size) ? TBI_FAULT_OUTPUT_SIZE : TBI_FAULT_NONE;
}

/* What a fault's message says of its node. The strings are the graph's, or NULL. */
typedef struct tbi_fault_origin {
    tbi_op op;
    tb_dtype dtype;
    int64_t extent; /* of the axis that a GATHER or SCATTER indexes */
    const char *label, *message;
} tbi_fault_origin;

tbi_fault_origin tbi_fault_origin_of(const tb_graph *graph, const tbi_node *node);
/* TB_OK for an empty record; else TB_ERROR_DATA, with a message that names the node. */
tb_status tbi_fault_status(tbi_fault_origin origin, tbi_fault fault);

static inline bool tbi_checks_data(tbi_op op) {
    return op == OP_CHECK || op == OP_GATHER || op == OP_SCATTER || op == OP_SPREAD;
}

/* False if the graph itself shows that no input can make this CHECK, GATHER, SCATTER or SPREAD
 * fault: its indices are constant, clamped or sorted positions, for example. */
bool tbi_can_fault(tb_graph *graph, const tbi_node *node);

typedef struct tbi_interval {
    double low, high;
} tbi_interval;

/* Bounds that the graph itself shows for the elements of an integer or bool value. */
tbi_interval tbi_bounds_of(tb_graph *graph, tb_value value);
/* Whether the graph itself shows that every element of a bool value is true. */
bool tbi_always_holds(tb_graph *graph, tb_value condition);
/* Whether it shows that a SCATTER's indices are in range, not negative, and different along each
 * line, as a length plus 0, 1, 2, ... is. */
bool tbi_scatters_apart(tb_graph *graph, const tbi_node *scatter);

#endif
