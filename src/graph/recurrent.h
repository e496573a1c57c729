/* What a recurrent node means, for all that build, evaluate or run one. tombac/recurrent.h has the
 * cells and their options. The node is only the part of a layer that must go step by step.
 *
 * Its operands, by role:
 *   inputs        [steps, batch, directions, gates * units]: what the layer's input and its biases
 *                 add to each gate
 *   recurrence    [directions, gates * units, width]
 *   first hidden  [directions, batch, width]
 *   first cell    [directions, batch, units], of an LSTM
 *   step counts   optional i32 [batch], the sequences' lengths. Any number is safe.
 *   gate vector   optional: an LSTM's peepholes, [directions, 3 * units], or the bias that a GRU
 *                 resets along with its product, [directions, units]
 *   projection    optional [directions, width, units], of an LSTM
 *
 * A number of rank 0 holds the place of an operand that is left out. The inputs, the recurrence and
 * the projection have the node's dtype, and the other floats share its compute dtype.
 *
 * The result is a vector of three parts: the hidden state of every step, [steps, batch, directions,
 * width], then the last hidden state, and then an LSTM's last cell state. */
#ifndef TOMBAC_GRAPH_RECURRENT_H
#define TOMBAC_GRAPH_RECURRENT_H

#include "graph/graph.h"
#include "tombac/recurrent.h"

/* `operands` is indexed by role, with TB_NO_VALUE for those left out. It has at least one step. The
 * sizes and `roles` of `options` are not read. */
tb_value tbi_recurrent(tb_graph *graph, const tb_value operands[TBI_RECURRENT_ROLES],
                       const tbi_recurrent_attr *options);

static inline bool tbi_recurrent_has(const tbi_recurrent_attr *a, int role) {
    return a->roles >> role & 1;
}

static inline int tbi_gates_of(int64_t cell) {
    return cell == TB_LSTM ? 4 : cell == TB_GRU ? 3 : 1;
}

static inline bool tbi_is_reverse(const tbi_recurrent_attr *a, int64_t direction) {
    return direction || a->reverse;
}

/* Whether each step has a second product, which needs all units' results of the first. */
static inline bool tbi_has_second_product(const tbi_recurrent_attr *a) {
    return a->resets_first || tbi_recurrent_has(a, TBI_PROJECTION);
}

/* Where the last states start in the result. */
static inline int64_t tbi_last_hidden_at(const tbi_recurrent_attr *a) {
    return a->steps * a->batch * a->directions * a->width;
}

static inline int64_t tbi_last_cell_at(const tbi_recurrent_attr *a) {
    return tbi_last_hidden_at(a) + a->directions * a->batch * a->width;
}

/* The node's activation number `which` of `x`. A NaN stays one. */
double tbi_activate(const tbi_recurrent_attr *a, int which, double x);

#endif
