/* What the files of the public builder share.
 *
 * `name` is the op that a message blames. Like the constructors of graph.h, all of these are safe
 * to call on a graph that has failed, and then give TB_NO_VALUE or false. */
#ifndef TOMBAC_GRAPH_BUILDER_BUILDER_H
#define TOMBAC_GRAPH_BUILDER_BUILDER_H

#include <inttypes.h>

#include "graph/graph.h"

/* Checks */

#define TBI_REJECT(graph, ...) (tbi_graph_fail(graph, TB_ERROR_ARGUMENT, __VA_ARGS__), TB_NO_VALUE)

/* False also for a NULL graph. */
static inline bool tbi_building(const tb_graph *graph) {
    return graph && graph->status == TB_OK;
}

/* Fails the graph with the thread's last error unless `status` is TB_OK. */
bool tbi_accept_status(tb_graph *graph, const char *name, tb_status status);
bool tbi_accept_shape(tb_graph *graph, const char *name, const tbi_shape *shape);
bool tbi_accept_dtype(tb_graph *graph, const char *name, tb_dtype dtype);
/* The node of a value of this graph, or NULL. It settles a cut (counted/cuts.h). */
const tbi_node *tbi_accept(tb_graph *graph, const char *name, tb_value value);
/* The same, but not c64 or fp8. */
const tbi_node *tbi_accept_real(tb_graph *graph, const char *name, tb_value value);
/* Also replaces a plain number by a tensor: a float becomes f32. */
const tbi_node *tbi_accept_tensor(tb_graph *graph, const char *name, tb_value *value);
const tbi_node *tbi_accept_real_tensor(tb_graph *graph, const char *name, tb_value *value);
const tbi_node *tbi_accept_floats(tb_graph *graph, const char *name, tb_value *value);
/* Whether `value`, which a message calls `role`, is real and has this shape. */
bool tbi_accept_operand(tb_graph *graph, const char *name, const char *role, tb_value value,
                        tbi_shape shape);
/* Makes a negative axis count from the start. */
bool tbi_accept_axis(tb_graph *graph, const char *name, int64_t rank, int64_t *axis);
/* Widens `shape` to what it and `other` broadcast to. */
bool tbi_broadcast(tb_graph *graph, const char *name, tbi_shape *shape, const tbi_shape *other);
bool tbi_expands_to(const tbi_shape *from, const tbi_shape *to);

/* Types, by PyTorch's rules */

/* The dtype in which the values meet, skipping TB_NO_VALUE; TB_DTYPE_NONE if there is none. */
tb_dtype tbi_promote(tb_graph *graph, const char *name, int count, const tb_value *values);
/* `x` as a tensor of `dtype`, never a plain number. */
tb_value tbi_convert(tb_graph *graph, tb_value x, tb_dtype dtype);
/* `x` as an operand of maths in `dtype`: cast only if the compute dtypes differ. */
tb_value tbi_widen(tb_graph *graph, tb_value x, tb_dtype dtype);
/* Whether `x` is one element that is cheap to know while building, and which, as a `dtype`. */
bool tbi_known_number(tb_graph *graph, tb_value x, tb_dtype dtype, tbi_scalar *number);

/* Lowering, with arguments that have been checked */

/* A unary or binary op; `b` is expanded to the shape of `a`. */
tb_value tbi_apply(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b);
/* The same with a number as `b`. */
tb_value tbi_apply_number(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, double b);
/* A vector laid along `axis` of `shape`, and expanded to it. */
tb_value tbi_lay_along(tb_graph *graph, tb_value vector, const tbi_shape *shape, int64_t axis);
/* For ops that promise new storage: a one-op call would hand a view of an input back as that. */
tb_value tbi_fresh(tb_graph *graph, tb_value x);
/* The mean over the bits of `axes`, which stay with size 1. */
tb_value tbi_mean(tb_graph *graph, tb_dtype dtype, tb_value x, int64_t axes);

#endif
