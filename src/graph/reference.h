/* The plain scalar evaluator: it folds small constants and judges every kernel. */
#ifndef TOMBAC_GRAPH_REFERENCE_H
#define TOMBAC_GRAPH_REFERENCE_H

#include "graph/graph.h"

/* One scalar op (class TBI_SCALAR, but with no attributes) on operands of dtype `from`, giving a
 * `to`. */
tbi_scalar tbi_reference_scalar(tbi_op op, tb_dtype from, tb_dtype to, const tbi_scalar *operands);

/* Computes `count` values, and only what they need, into the caller's dense `results`. `inputs`
 * has a dense array for each graph input, `params` 8 bytes for each PARAM. */
tb_status tbi_reference_run(const tb_graph *graph, const void *const *inputs,
                            const uint64_t *params, int count, const tb_value *values,
                            void *const *results);

/* The dense elements of a constant value, kept in its node's `folded`. NULL if the graph fails,
 * as it does past its `fold_limit`. */
const void *tbi_reference_fold(tb_graph *graph, tb_value value);

#endif
