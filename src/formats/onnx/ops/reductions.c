/* Reductions and running sums. Unlike the builder's, their results keep the input's type. */
#include "formats/onnx/ops/build.h"

typedef struct reduction {
    onnx_ints axes;
    bool keep;
} reduction;

/* ReduceSum got `axes` as an input before the others did. */
static reduction read_reduction(onnx_call *c) {
    int rank = rank_of(c, input(c, 0));
    onnx_ints axes = moved_ints(c, "axes", c->variant == TB_SUM ? 13 : 18, 1);
    if (!axes.count)
        axes = tbi_onnx_axes(c, (onnx_ints){0}, rank,
                             attr_int(c, "noop_with_empty_axes", 0) ? 0 : rank);
    return (reduction){axes, attr_int(c, "keepdims", 1) != 0};
}

static tb_value apply(onnx_call *c, reduction r, tb_reduce_op op, tb_value x) {
    if (!r.axes.count)
        return x;
    if ((op == TB_MAX || op == TB_MIN) && is_always_empty(c, x)) {
        /* The builder has no greatest of nothing; here it is the least value of the type. */
        tb_dtype dtype = dtype_of(c, x);
        tb_value least = tbi_number(c->graph, dtype, tbi_reduce_identity(op, dtype), false);
        return expand_like(c, least, apply(c, r, TB_SUM, x));
    }
    return tb_reduce(c->graph, op, x, r.axes.count, r.axes.at, r.keep);
}

static tb_value over_axes(onnx_call *c, tb_reduce_op op, tb_value x) {
    return apply(c, read_reduction(c), op, x);
}

static tb_value narrowed(onnx_call *c, tb_value y) {
    return cast_like(c, y, input(c, 0));
}

static tb_value plain_reduce(onnx_call *c) {
    return narrowed(c, over_axes(c, (tb_reduce_op)c->variant, input(c, 0)));
}

static tb_value reduce_mean(onnx_call *c) {
    tb_value x = input(c, 0);
    if (tbi_is_float(dtype_of(c, x)))
        return over_axes(c, TB_MEAN, x);
    tb_value sum = over_axes(c, TB_SUM, x);
    int64_t terms = count_of(c, x) / tbi_max(count_of(c, sum), 1);
    return narrowed(c, binary(c, TB_DIV_TRUNC, sum, whole(c, terms)));
}

static tb_value reduce_l1(onnx_call *c) {
    return narrowed(c, over_axes(c, TB_SUM, unary(c, TB_ABS, input(c, 0))));
}

static tb_value sum_of_squares(onnx_call *c) {
    tb_value x = widen(c, input(c, 0));
    return over_axes(c, TB_SUM, mul(c, x, x));
}

static tb_value reduce_sum_square(onnx_call *c) {
    return narrowed(c, sum_of_squares(c));
}

static tb_value reduce_l2(onnx_call *c) {
    return narrowed(c, unary(c, TB_SQRT, sum_of_squares(c)));
}

static tb_value reduce_log_sum(onnx_call *c) {
    return narrowed(c, unary(c, TB_LOG, over_axes(c, TB_SUM, widen(c, input(c, 0)))));
}

static tb_value reduce_log_sum_exp(onnx_call *c) {
    reduction r = read_reduction(c);
    tb_value x = cast(c, input(c, 0), dtype_of(c, input(c, 0)) == TB_F64 ? TB_F64 : TB_F32);
    tb_value peak = apply(c, (reduction){r.axes, true}, TB_MAX, x);
    peak = where(c, unary(c, TB_ISINF, peak), real(c, 0), peak);
    tb_value sum = apply(c, r, TB_SUM, unary(c, TB_EXP, sub(c, x, peak)));
    return narrowed(
        c, add(c, unary(c, TB_LOG, sum), tbi_reshape_to(c->graph, peak, sizes_of(c, sum))));
}

static tb_value arg_extreme(onnx_call *c) {
    tb_value x = input(c, 0);
    int axis = attr_axis(c, x, 0);
    bool last = attr_int(c, "select_last_index", 0);
    tb_value index = reduce(c, (tb_reduce_op)c->variant, last ? reverse(c, x, axis) : x, axis,
                            attr_int(c, "keepdims", 1));
    return last ? sub(c, whole(c, dim(c, x, axis) - 1), index) : index;
}

static tb_value cumulative(onnx_call *c) {
    tb_value x = input(c, 0);
    int axis = axis_in(c, tbi_onnx_fetch_int(c, input(c, 1)), rank_of(c, x));
    bool backward = attr_int(c, "reverse", 0);
    if (backward)
        x = reverse(c, x, axis);
    if (attr_int(c, "exclusive", 0) && count_of(c, x)) {
        int64_t before[TB_MAX_RANK] = {0}, after[TB_MAX_RANK] = {0};
        before[axis] = 1;
        after[axis] = -1;
        x = tb_pad(c->graph, x, before, after, TB_PAD_CONSTANT, whole(c, c->variant == TB_PROD));
    }
    x = narrowed(c, tb_scan(c->graph, (tb_reduce_op)c->variant, x, axis));
    return backward ? reverse(c, x, axis) : x;
}

const onnx_op tbi_onnx_reductions[] = {
    {"ArgMax", 1, arg_extreme, TB_ARGMAX, 1, "axis keepdims select_last_index"},
    {"ArgMin", 1, arg_extreme, TB_ARGMIN, 1, "axis keepdims select_last_index"},
    {"CumProd", 26, cumulative, TB_PROD, 2, "exclusive reverse"},
    {"CumSum", 11, cumulative, TB_SUM, 2, "exclusive reverse"},
    {"ReduceL1", 1, reduce_l1, 0, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceL2", 1, reduce_l2, 0, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSum", 1, reduce_log_sum, 0, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceLogSumExp", 1, reduce_log_sum_exp, 0, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceMax", 1, plain_reduce, TB_MAX, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceMean", 1, reduce_mean, 0, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceMin", 1, plain_reduce, TB_MIN, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceProd", 1, plain_reduce, TB_PROD, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceSum", 1, plain_reduce, TB_SUM, 2, "axes keepdims noop_with_empty_axes"},
    {"ReduceSumSquare", 1, reduce_sum_square, 0, 2, "axes keepdims noop_with_empty_axes"},
    {0},
};
