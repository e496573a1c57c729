/* Values whose sizes depend on data.
 *
 * Such a value is computed *padded*, at the bounds of its sizes, and its elements are the leading
 * corner of that. The padding may hold anything, NaN too. A CUT node pairs the padded value with
 * its sizes. No other node reads one, so passes and kernels know nothing of this: an op that meets
 * a cut works on the padded value, masks the padding wherever it would matter, and cuts its result.
 * Only an output is ever really cut, after the run (passes/cuts.h).
 *
 * An op that cannot do so *settles* the cut: that fetches its sizes, and turns the node into a
 * plain slice. tbi_accept does this, and so does asking for a cut's shape, so code that knows
 * nothing of cuts is right with them. It only costs a wait, and a plan for each size. */
#ifndef TOMBAC_GRAPH_COUNTED_CUTS_H
#define TOMBAC_GRAPH_COUNTED_CUTS_H

#include "graph/counted/sizes.h"

static inline bool tbi_is_cut(const tb_graph *graph, tb_value x) {
    return graph && tbi_node_of(graph, x)->op == OP_CUT;
}

/* A bit for each axis whose size depends on data. */
static inline int64_t tbi_cut_axes(const tbi_node *node) {
    return node->op == OP_CUT ? node->attr.reduce.axes : 0;
}

/* The node. `sizes` has an i64 of rank 0 for each axis that depends on data, and TB_NO_VALUE for
 * the others. The node has the shape of `padded`. */
tb_value tbi_cut_node(tb_graph *graph, tb_value padded, const tb_value *sizes);
/* Gives those sizes of a CUT node. */
void tbi_cut_sizes(const tbi_node *cut, tb_value sizes[TBI_MAX_RANK]);
/* A vector as long as `padded`, which starts with the corner's elements in row-major order. */
tb_value tbi_pack_corner(tb_graph *graph, tb_value padded, const tb_value *sizes);

/* All of these take any value, cut or not. */

tbi_sizes tbi_sizes_of(tb_graph *graph, tb_value x);
/* With the bounds that its sizes have now, so fetch first. */
tb_value tbi_padded(tb_graph *graph, tb_value x);
/* The corner of `padded`. Only the entries that have a count matter; if none has, it is no cut. */
tb_value tbi_cut(tb_graph *graph, tb_value padded, const tbi_sizes *sizes);
/* `name` is the op that needs the sizes. */
void tbi_settle(tb_graph *graph, const char *name, tb_value x);

/* Bools that broadcast to the padded shape, and are false in the padding of the `axes`, which has a
 * bit for each. TB_NO_VALUE if those have no padding. */
tb_value tbi_in_use(tb_graph *graph, const tbi_sizes *sizes, int64_t axes);
/* tbi_padded, with `fill` in the padding of the `axes`. */
tb_value tbi_padded_with(tb_graph *graph, tb_value x, int64_t axes, tbi_scalar fill);
/* tbi_size_spend for each size of a result, whose elements take `work` each. */
void tbi_spend(tb_graph *graph, const tbi_sizes *sizes, double work);
/* For sizes that must be equal. If they are not, both are fetched, so that the op on the padded
 * values then reports their true shapes. */
void tbi_agree(tb_graph *graph, tbi_size a, tbi_size b);
/* The same for sizes that broadcast. `sizes` becomes the result's. */
void tbi_broadcast_sizes(tb_graph *graph, tbi_sizes *sizes, const tbi_sizes *other);

/* For ops that never mix the padding with the rest. If an operand is a cut, these replace the
 * operands by padded ones and give true. The op then calls itself, and cuts that to `sizes`. */

bool tbi_uncut_elementwise(tb_graph *graph, tbi_sizes *sizes, int count, tb_value *const *operands);
#define TBI_UNCUT(graph, sizes, ...)                                               \
    ((graph) && (graph)->counts &&                                                 \
     tbi_uncut_elementwise(graph, sizes, TBI_COUNT(((tb_value *[]){__VA_ARGS__})), \
                           (tb_value *[]){__VA_ARGS__}))
enum { TBI_BATCH_AXIS = 1 }; /* its bit */
/* For an op that treats the slices along the `axes` apart, as a convolution does its pictures, and
 * does `work` for each element of `x`. The sizes of other axes are fetched. */
bool tbi_uncut_along(tb_graph *graph, tbi_sizes *sizes, int64_t axes, double work, tb_value *x);

#endif
