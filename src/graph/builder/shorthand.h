/* Short names for the builder's functions, for code that writes one op in terms of others.
 *
 * Each takes a context `c` first. In the builder that is the graph, and all of these are safe to
 * call after it has failed. An importer may have a context of its own, by defining the three macros
 * below before it includes this. An `int axis` counts from the front. */
#ifndef TOMBAC_GRAPH_BUILDER_SHORTHAND_H
#define TOMBAC_GRAPH_BUILDER_SHORTHAND_H

#include <math.h>

#include "base/ints.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

#ifndef SHORTHAND_CONTEXT
#define SHORTHAND_CONTEXT tb_graph
#define SHORTHAND_REJECT(c, ...) tbi_graph_fail(c, TB_ERROR_ARGUMENT, __VA_ARGS__)
#define graph_of(c) (c)
#endif
typedef SHORTHAND_CONTEXT context;

/* Looking at values. Asking for a size that depends on data fetches it (counted/cuts.h). */

static inline tb_dtype dtype_of(context *c, tb_value x) {
    return tb_value_dtype(graph_of(c), x);
}

static inline int rank_of(context *c, tb_value x) {
    return tb_value_rank(graph_of(c), x);
}

static inline const tbi_node *settled(context *c, tb_value x) {
    if (tbi_node_of(graph_of(c), x)->op == OP_CUT)
        tbi_settle(graph_of(c), "shape", x);
    return tbi_node_of(graph_of(c), x);
}

static inline tbi_shape shape_of(context *c, tb_value x) {
    return settled(c, x)->shape;
}

static inline tbi_sizes sizes_of(context *c, tb_value x) {
    return tbi_sizes_of(graph_of(c), x);
}

static inline int64_t count_of(context *c, tb_value x) {
    return settled(c, x)->count;
}

/* Whether it has no elements, whatever the data. */
static inline bool is_always_empty(context *c, tb_value x) {
    return !tbi_node_of(graph_of(c), x)->count;
}

/* Checks an axis that may be negative, and counts it from the front. */
static inline int axis_in(context *c, int64_t axis, int64_t rank) {
    if (axis >= -rank && axis < rank)
        return (int)(axis < 0 ? axis + rank : axis);
    SHORTHAND_REJECT(c, "axis %" PRId64 " is out of range for rank %" PRId64, axis, rank);
    return 0;
}

static inline int64_t dim(context *c, tb_value x, int64_t axis) {
    const int at = axis_in(c, axis, rank_of(c, x));
    const tbi_node *node = tbi_node_of(graph_of(c), x);
    return node->op == OP_CUT ? tbi_size_fetch(graph_of(c), sizes_of(c, x).dims[at])
                              : node->shape.dims[at];
}

/* Numbers and arithmetic */

/* Plain numbers. Unlike tb_float and tb_int, they are constants in a one-op call too. */
static inline tb_value real(context *c, double value) {
    return tbi_number(graph_of(c), TB_F64, (tbi_scalar){.f = value}, true);
}

static inline tb_value whole(context *c, int64_t value) {
    return tbi_number(graph_of(c), TB_I64, (tbi_scalar){.i = value}, true);
}

static inline tb_value cast(context *c, tb_value x, tb_dtype dtype) {
    return dtype_of(c, x) == dtype ? x : tb_cast(graph_of(c), x, dtype);
}

static inline tb_value cast_like(context *c, tb_value x, tb_value like) {
    return cast(c, x, dtype_of(c, like));
}

/* Halves as f32, for steps that would overflow or lose too much in between. */
static inline tb_value widen(context *c, tb_value x) {
    return cast(c, x, tbi_compute_dtype(dtype_of(c, x)));
}

/* A value of one element, which tb_value_fetch must be able to give. Zero if the graph fails. */
static inline int64_t fetch_int(context *c, tb_value x) {
    const int64_t *element = tb_value_fetch(graph_of(c), cast(c, x, TB_I64));
    return element ? *element : 0;
}

static inline tb_value clamp(context *c, tb_value x, double low, double high) {
    return tb_clamp(graph_of(c), x, real(c, low), real(c, high));
}

/* Whole floats as an integer type, clamped to `low` and `high` and to the range of the type. */
static inline tb_value saturate(context *c, tb_value x, tb_dtype dtype, double low, double high) {
    float past = ldexpf(1, 8 * (int)tb_dtype_size(dtype) - tbi_is_signed(dtype));
    low = fmax(low, tbi_is_signed(dtype) ? -past : 0);
    return cast(c, clamp(c, x, low, fmin(high, floorf(nextafterf(past, 0)))), dtype);
}

static inline tb_value unary(context *c, tb_unary_op op, tb_value x) {
    return tb_unary(graph_of(c), op, x);
}

static inline tb_value binary(context *c, tb_binary_op op, tb_value a, tb_value b) {
    return tb_binary(graph_of(c), op, a, b);
}

static inline tb_value add(context *c, tb_value a, tb_value b) {
    return binary(c, TB_ADD, a, b);
}

static inline tb_value sub(context *c, tb_value a, tb_value b) {
    return binary(c, TB_SUB, a, b);
}

static inline tb_value mul(context *c, tb_value a, tb_value b) {
    return binary(c, TB_MUL, a, b);
}

static inline tb_value divide(context *c, tb_value a, tb_value b) {
    return binary(c, TB_DIV, a, b);
}

static inline tb_value scaled(context *c, tb_value x, double factor) {
    return factor == 1 ? x : mul(c, x, real(c, factor));
}

static inline tb_value where(context *c, tb_value condition, tb_value a, tb_value b) {
    return tb_where(graph_of(c), condition, a, b);
}

static inline tb_value below_zero(context *c, tb_value x, tb_value instead) {
    return where(c, binary(c, TB_LT, x, whole(c, 0)), instead, x);
}

/* `index` as an i64 within 0 <= index < size. The proof that a gather cannot fault sees this. */
static inline tb_value clamp_index(context *c, tb_value index, int64_t size) {
    return tb_clamp(graph_of(c), cast(c, index, TB_I64), whole(c, 0), whole(c, size - 1));
}

/* Whether 0 <= index < size. */
static inline tb_value within(context *c, tb_value index, int64_t size) {
    return binary(c, TB_AND, binary(c, TB_GE, index, whole(c, 0)),
                  binary(c, TB_LT, index, whole(c, size)));
}

static inline tb_value reduce(context *c, tb_reduce_op op, tb_value x, int64_t axis, bool keep) {
    return tb_reduce(graph_of(c), op, x, 1, &axis, keep);
}

static inline tb_value reduce_all(context *c, tb_reduce_op op, tb_value x) {
    return tb_reduce(graph_of(c), op, x, 0, NULL, false);
}

typedef struct moments {
    tb_value mean, variance;
} moments;

static inline moments moments_of(context *c, tb_value x, int count, const int64_t *axes) {
    x = widen(c, x);
    tb_value mean = tb_reduce(graph_of(c), TB_MEAN, x, count, axes, true);
    x = sub(c, x, mean);
    return (moments){mean, tb_reduce(graph_of(c), TB_MEAN, mul(c, x, x), count, axes, true)};
}

/* Views and small tensors */

static inline tb_value reshape(context *c, tb_value x, tbi_shape shape) {
    return tb_reshape(graph_of(c), x, (int)shape.rank, shape.dims);
}

static inline tb_value expand(context *c, tb_value x, tbi_shape shape) {
    return tb_expand(graph_of(c), x, (int)shape.rank, shape.dims);
}

static inline tb_value expand_like(context *c, tb_value x, tb_value like) {
    return tbi_expand_to(graph_of(c), x, sizes_of(c, like));
}

static inline tb_value flat(context *c, tb_value x) {
    return reshape(c, x, TBI_SHAPE(-1));
}

static inline tb_value scalar(context *c, tb_value x) {
    return reshape(c, x, (tbi_shape){0});
}

static inline tb_value slice(context *c, tb_value x, int axis, int64_t start, int64_t count) {
    return tb_slice(graph_of(c), x, axis, start, start + count, 1);
}

static inline tb_value reverse(context *c, tb_value x, int axis) {
    return tb_slice(graph_of(c), x, axis, -1, INT64_MIN, -1);
}

static inline tb_value join(context *c, tb_value a, tb_value b, int axis) {
    return tb_concat(graph_of(c), 2, (tb_value[]){a, b}, axis);
}

static inline tb_value filled(context *c, tb_dtype dtype, tbi_shape shape, double value) {
    uint64_t element = 0;
    tbi_scalar_store(dtype, &element, 0, tbi_scalar_cast((tbi_scalar){.f = value}, TB_F64, dtype));
    return expand(c, tb_constant(graph_of(c), dtype, 0, NULL, &element), shape);
}

static inline tb_value int_vector(context *c, int64_t count, const int64_t *values) {
    return tb_constant(graph_of(c), TB_I64, 1, &count, values);
}

/* The elements of `x` along `axis` of a tensor whose other `rank - 1` axes have size 1. */
static inline tb_value along(context *c, tb_value x, int axis, int rank) {
    tbi_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = i == axis ? -1 : 1;
    return reshape(c, x, shape);
}

/* 0, 1, ... along `axis`. */
static inline tb_value positions(context *c, int64_t count, int axis, int rank) {
    return along(c, tb_arange(graph_of(c), count), axis, rank);
}

static inline tb_value insert_axis(context *c, tb_value x, int axis) {
    tbi_sizes sizes = sizes_of(c, x);
    for (int i = sizes.rank++; i > axis; i--)
        sizes.dims[i] = sizes.dims[i - 1];
    sizes.dims[axis] = tbi_fixed(1);
    return tbi_reshape_to(graph_of(c), x, sizes);
}

/* Slice `index` of `axis`, without that axis. */
static inline tb_value pick(context *c, tb_value x, int axis, int64_t index) {
    if (index >= dim(c, x, axis))
        SHORTHAND_REJECT(c, "a tensor of shape %s is too short along axis %d",
                         TBI_SHAPE_TEXT(shape_of(c, x)), axis);
    tbi_sizes sizes = sizes_of(c, x);
    for (int i = axis; i < sizes.rank; i++)
        sizes.dims[i] = sizes.dims[i + 1];
    sizes.rank--;
    return tbi_reshape_to(graph_of(c), slice(c, x, axis, index, 1), sizes);
}

static inline tb_value move_axis(context *c, tb_value x, int from, int to) {
    int64_t order[TB_MAX_RANK];
    int rank = rank_of(c, x);
    for (int i = 0, next = 0; i < rank; i++) {
        next += next == from;
        order[i] = i == to ? from : next++;
    }
    return tb_permute(graph_of(c), x, rank, order);
}

/* Swaps the last two axes. */
static inline tb_value transposed(context *c, tb_value x) {
    int rows = axis_in(c, -2, rank_of(c, x));
    return move_axis(c, x, rows + 1, rows);
}

/* Joins `parts`, which it overwrites, along a new axis. */
static inline tb_value stack(context *c, int count, tb_value *parts, int64_t axis) {
    for (int i = 0; i < count; i++)
        parts[i] = insert_axis(c, parts[i], axis_in(c, axis, rank_of(c, parts[i]) + 1));
    return tb_concat(graph_of(c), count, parts, (int)axis);
}

#endif
