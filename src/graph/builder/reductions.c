/* Reductions and scans. */
#include "base/ints.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

static const char *const names[] = {
    [TB_SUM] = "sum", [TB_PROD] = "prod",     [TB_MAX] = "max",
    [TB_MIN] = "min", [TB_MEAN] = "mean",     [TB_ANY] = "any",
    [TB_ALL] = "all", [TB_ARGMAX] = "argmax", [TB_ARGMIN] = "argmin"};

/* Integers and bools add up and multiply in 64 bits. */
static tb_value widen_for(tb_graph *graph, tb_reduce_op op, tb_value x) {
    tb_dtype dtype = tbi_node_of(graph, x)->dtype;
    bool grows = (op == TB_SUM || op == TB_PROD) && !tbi_is_float(dtype) && dtype != TB_U64;
    return grows ? tbi_cast(graph, x, TB_I64) : x;
}

/* The least position, counted over the reduced axes, at which `x` has its extreme or a NaN. */
static tb_value position_of_extreme(tb_graph *graph, tb_reduce_op op, tb_value x, int64_t axes) {
    const tbi_node *node = tbi_node_of(graph, x);
    tbi_view positions = {.shape = node->shape};
    int64_t length = 1;
    for (int64_t i = node->shape.rank - 1; i >= 0; i--)
        if (axes >> i & 1) {
            positions.strides[i] = length;
            length *= node->shape.dims[i];
        }
    if (!length)
        return TBI_REJECT(graph, "%s: shape %s has no elements along the axes", names[op],
                          TBI_SHAPE_TEXT(node->shape));
    /* A half that stayed wide in one kernel and was rounded in another would equal nothing. */
    if (tbi_is_half(node->dtype))
        x = tbi_apply(graph, OP_CAST, node->dtype, x, TB_NO_VALUE);
    tb_value extreme = tbi_reduce(graph, op == TB_ARGMAX ? TB_MAX : TB_MIN, node->dtype, x, axes);
    tb_value found = tbi_apply(graph, op == TB_ARGMAX ? OP_GE : OP_LE, TB_BOOL, x, extreme);
    if (tbi_is_float(node->dtype))
        found = tbi_apply(graph, OP_OR, TB_BOOL, found,
                          tbi_apply(graph, OP_ISNAN, TB_BOOL, x, TB_NO_VALUE));
    tb_dtype dtype = length <= INT32_MAX ? TB_I32 : TB_I64;
    tb_value at = tbi_cast(graph, tbi_view_of(graph, tbi_iota(graph, length), &positions), dtype);
    at = tbi_scalar_op(graph, OP_WHERE, dtype, found, at,
                       tbi_number_like(graph, at, (double)length - 1));
    return tbi_cast(graph, tbi_reduce(graph, TB_MIN, dtype, at, axes), TB_I64);
}

static tb_value reduce_keeping_axes(tb_graph *graph, tb_reduce_op op, tb_value x, int64_t axes) {
    x = widen_for(graph, op, x);
    tb_dtype dtype = tbi_node_of(graph, x)->dtype;
    switch (op) {
    case TB_MEAN:
        if (!tbi_is_float(dtype))
            return TBI_REJECT(graph, "mean: not defined for %s", tb_dtype_name(dtype));
        return tbi_mean(graph, dtype, x, axes);
    case TB_ANY:
    case TB_ALL:
        x = tbi_cast(graph, x, TB_BOOL);
        x = tbi_reduce(graph, op == TB_ANY ? TB_MAX : TB_MIN, TB_BOOL, x, axes);
        return dtype == TB_U8 ? tbi_cast(graph, x, dtype) : x; /* as in PyTorch */
    case TB_ARGMAX:
    case TB_ARGMIN: return position_of_extreme(graph, op, x, axes);
    default: return tbi_reduce(graph, op, dtype, x, axes);
    }
}

tb_value tb_reduce(tb_graph *graph, tb_reduce_op op, tb_value x, int count, const int64_t *axes,
                   bool keep_dims) {
    if (tbi_is_cut(graph, x))
        return tbi_counted_reduce(graph, op, x, count, axes, keep_dims);
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    if (op < TB_SUM || op > TB_ARGMIN)
        return TBI_REJECT(graph, "reduce: cannot reduce by tb_reduce_op %d", (int)op);
    const tbi_node *node = tbi_accept_real_tensor(graph, names[op], &x);
    if (!node)
        return TB_NO_VALUE;
    if (axes && count < 0)
        return TBI_REJECT(graph, "%s: the number of axes is %d", names[op], count);
    int64_t all = ((int64_t)1 << node->shape.rank) - 1, bits = axes ? 0 : all;
    for (int i = 0; axes && i < count; i++) {
        int64_t axis = axes[i];
        if (!tbi_accept_axis(graph, names[op], tbi_max(node->shape.rank, 1), &axis))
            return TB_NO_VALUE;
        if (bits >> axis & 1)
            return TBI_REJECT(graph, "%s: axis %" PRId64 " is listed twice", names[op], axis);
        bits |= (int64_t)1 << axis;
    }
    tbi_shape shape = {0};
    for (int i = 0; i < node->shape.rank; i++)
        if (keep_dims || !(bits >> i & 1))
            shape.dims[shape.rank++] = bits >> i & 1 ? 1 : node->shape.dims[i];
    return tbi_reshape(graph, reduce_keeping_axes(graph, op, x, bits & all), shape);
}

tb_value tb_scan(tb_graph *graph, tb_reduce_op op, tb_value x, int axis) {
    tbi_sizes sizes;
    if (TBI_UNCUT(graph, &sizes, &x)) /* the padding comes after all elements of a line */
        return tbi_cut(graph, tb_scan(graph, op, x, axis), &sizes);
    const tbi_node *node = tbi_accept_real_tensor(graph, "scan", &x);
    int64_t along = axis;
    if (!node || !tbi_accept_axis(graph, "scan", tbi_max(node->shape.rank, 1), &along))
        return TB_NO_VALUE;
    if (op < TB_SUM || op > TB_MIN)
        return TBI_REJECT(graph, "scan: cannot scan by tb_reduce_op %d", (int)op);
    x = widen_for(graph, op, x);
    return node->shape.rank ? tbi_scan(graph, op, x, along) : tbi_fresh(graph, x);
}
