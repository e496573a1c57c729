/* What the ops build with: the builder's shorthand, and checks of what a model says. */
#ifndef TOMBAC_FORMATS_ONNX_OPS_BUILD_H
#define TOMBAC_FORMATS_ONNX_OPS_BUILD_H

#include "formats/onnx/call.h"

#define SHORTHAND_CONTEXT const onnx_call
#define SHORTHAND_REJECT(c, ...) tbi_onnx_fail(c, TB_ERROR_ARGUMENT, __VA_ARGS__)
#define graph_of(c) (tbi_onnx_check(c), (c)->graph)
#include "graph/builder/shorthand.h"

static inline int attr_axis(const onnx_call *c, tb_value x, int64_t fallback) {
    return axis_in(c, attr_int(c, "axis", fallback), rank_of(c, x));
}

/* The rank of `x`, which must be from `least` to `most`. */
int tbi_onnx_rank_within(const onnx_call *c, tb_value x, int least, int most);
/* The shape of such an `x`. */
tbi_shape tbi_onnx_ranked(const onnx_call *c, tb_value x, int least, int most);
/* Checks a size, stride or amount from the model, so that sums and products of two fit an i64. */
int64_t tbi_onnx_bounded(const onnx_call *c, const char *what, int64_t value, int64_t least);
/* The product, checked against the largest tensor. */
int64_t tbi_onnx_times(const onnx_call *c, int64_t a, int64_t b);
/* Checks a list from the model. */
tbi_shape tbi_onnx_shape_from(const onnx_call *c, onnx_ints sizes);
/* A list that may follow from sizes that depend on data. It is fetched only if it cannot be traced
 * to those (graph/counted/sizes.h). */
tbi_sizes tbi_onnx_sizes_from(const onnx_call *c, tb_value list);
/* The same, checked as a shape. */
tbi_sizes tbi_onnx_shape_of_list(const onnx_call *c, tb_value list);
/* The same for a list of one. */
tbi_size tbi_onnx_size_from(const onnx_call *c, tb_value value);
/* Each axis counted from the front, with none twice; the first `count` if `axes` is left out. */
onnx_ints tbi_onnx_axes(const onnx_call *c, onnx_ints axes, int64_t rank, int count);

/* Standard ops, or else ONNX Runtime's, as parts of another. They see the node's attributes, and
 * follow opset 21. */

enum { ONNX_APPLIED_OUTPUTS = 3 };
/* Returns the op's first ONNX_APPLIED_OUTPUTS outputs. An input may be left out. */
const onnx_value *tbi_onnx_apply(const onnx_call *c, const char *op, int count,
                                 const tb_value *inputs);
#define APPLY(c, op, ...) \
    tbi_onnx_apply(c, op, TBI_COUNT(((tb_value[]){__VA_ARGS__})), (tb_value[]){__VA_ARGS__})->tensor

/* A matrix from input `index`, transposed if the attribute `flag` is set. */
static inline tb_value gemm_operand(const onnx_call *c, int index, const char *flag) {
    tbi_onnx_rank_within(c, input(c, index), 2, 2);
    return attr_int(c, flag, 0) ? transposed(c, input(c, index)) : input(c, index);
}

/* Adds input `index`, unless that is left out. The sum keeps the shape of `x`. */
static inline tb_value plus_input(const onnx_call *c, tb_value x, int index) {
    return optional(c, index) ? add(c, x, expand_like(c, input(c, index), x)) : x;
}

#endif
