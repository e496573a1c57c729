/* The builder's ops for sizes that depend on data (cuts.h). Errors stick to the graph. */
#ifndef TOMBAC_GRAPH_COUNTED_OPS_H
#define TOMBAC_GRAPH_COUNTED_OPS_H

#include "graph/counted/cuts.h"

/* The functions that take sizes, for importers and recordings. With fixed sizes and no cut, each is
 * just its public twin. */

tb_value tbi_reshape_to(tb_graph *graph, tb_value x, tbi_sizes to);
tb_value tbi_expand_to(tb_graph *graph, tb_value x, tbi_sizes to);
tb_value tbi_slice_by(tb_graph *graph, tb_value x, int axis, tbi_size start, tbi_size stop,
                      int64_t step);
tb_value tbi_arange_to(tb_graph *graph, tbi_size count);
tb_value tbi_topk_to(tb_graph *graph, tb_value x, tbi_size k, int axis, bool descending);
/* Up to TBI_MAX_RANK sizes as an i64 vector. */
tb_value tbi_size_vector(tb_graph *graph, int count, const tbi_size *sizes);

/* What the public function of that name does if an operand is a cut. */

tb_value tbi_counted_permute(tb_graph *graph, tb_value x, int rank, const int64_t *axes);
tb_value tbi_counted_concat(tb_graph *graph, int count, const tb_value *parts, int axis);
tb_value tbi_counted_check(tb_graph *graph, tb_value x, tb_value ok, const char *message);
tb_value tbi_counted_take(tb_graph *graph, tb_value x, tb_value indices, int axis);
tb_value tbi_counted_gather(tb_graph *graph, tb_value x, tb_value indices, int axis);
tb_value tbi_counted_scatter(tb_graph *graph, tb_value x, tb_value indices, tb_value updates,
                             int axis, tb_reduce_op op);
tb_value tbi_counted_reduce(tb_graph *graph, tb_reduce_op op, tb_value x, int count,
                            const int64_t *axes, bool keep_dims);
tb_value tbi_counted_softmax(tb_graph *graph, tb_value x, int axis,
                             tb_value (*softmax)(tb_graph *, tb_value, int));
tb_value tbi_counted_matmul(tb_graph *graph, tb_value a, tb_value b);

/* Each slice of `x` along `axis` as often as its count says, which are an i64 vector with no cut
 * that adds up to `total`. */
tb_value tbi_repeat_to(tb_graph *graph, tb_value x, tb_value counts, int axis, tbi_size total);

/* The bit of an axis of `x` that may be negative; none if it is out of range. */
static inline int64_t tbi_axis_bit(const tb_graph *graph, tb_value x, int64_t axis) {
    const int64_t rank = tb_value_rank(graph, x);
    return axis >= -rank && axis < rank ? (int64_t)1 << (axis < 0 ? axis + rank : axis) : 0;
}

#endif
