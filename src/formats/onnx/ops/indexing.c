/* Gathering and scattering. Indices stay in the graph, where kernels check their range. */
#include "formats/onnx/ops/build.h"

static tb_value gather(onnx_call *c) {
    tb_value x = input(c, 0), indices = input(c, 1);
    int axis = attr_axis(c, x, 0);
    if (rank_of(c, indices) != 0 || !tb_value_is_constant(c->graph, indices) ||
        sizes_of(c, x).dims[axis].count)
        return tb_take(c->graph, x, indices, axis);
    /* One known index is a view. */
    int64_t index = tbi_onnx_fetch_int(c, indices), size = dim(c, x, axis);
    if (index < -size || index >= size)
        tbi_onnx_fail(c, TB_ERROR_DATA, "index %" PRId64 " is out of range for size %" PRId64,
                      index, size);
    return pick(c, x, axis, index < 0 ? index + size : index);
}

static tb_value gather_elements(onnx_call *c) {
    return tb_gather(c->graph, input(c, 0), input(c, 1), attr_axis(c, input(c, 0), 0));
}

static tb_reduce_op scatter_reduction(onnx_call *c) {
    static const tb_reduce_op ops[] = {TB_REDUCE_NONE, TB_SUM, TB_PROD, TB_MAX, TB_MIN};
    return ops[ATTR_CHOICE(c, "reduction", "none", "add", "mul", "max", "min")];
}

static tb_value scatter_elements(onnx_call *c) {
    return tb_scatter(c->graph, input(c, 0), input(c, 1), input(c, 2), attr_axis(c, input(c, 0), 0),
                      scatter_reduction(c));
}

/* Input 1 holds tuples of coordinates, which follow `batch` axes that it shares with input 0. Fills
 * in an index tensor for each of all those axes, and returns how many they are. */
static int split_tuples(onnx_call *c, int64_t batch, tb_value *indices) {
    tb_value x = input(c, 0), tuples = input(c, 1);
    int last = tbi_onnx_rank_within(c, tuples, 1, TB_MAX_RANK) - 1;
    int64_t length = dim(c, tuples, last);
    REQUIRE(c, batch >= 0 && batch <= last && length >= 1 && batch + length <= rank_of(c, x),
            "%" PRId64 " coordinates after %" PRId64 " batch axes do not fit rank %d", length,
            batch, rank_of(c, x));
    for (int axis = 0; axis < batch; axis++) {
        REQUIRE(c, dim(c, tuples, axis) == dim(c, x, axis), "batch axis %d differs", axis);
        indices[axis] = positions(c, dim(c, x, axis), axis, last);
    }
    for (int i = 0; i < length; i++)
        indices[batch + i] = pick(c, tuples, last, i);
    return (int)(batch + length);
}

static tb_value gather_nd(onnx_call *c) {
    tb_value indices[TB_MAX_RANK];
    int count = split_tuples(c, attr_int(c, "batch_dims", 0), indices);
    return tb_index(c->graph, input(c, 0), count, indices);
}

static tb_value scatter_nd(onnx_call *c) {
    tb_value indices[TB_MAX_RANK];
    int count = split_tuples(c, 0, indices);
    return tb_index_put(c->graph, input(c, 0), count, indices, input(c, 2), scatter_reduction(c));
}

static tb_value tensor_scatter(onnx_call *c) {
    tb_value cache = input(c, 0), update = input(c, 1);
    int axis = attr_axis(c, cache, -2), rank = rank_of(c, cache);
    tb_value at = positions(c, dim(c, update, axis), axis, rank);
    if (optional(c, 2))
        at = add(c, at, along(c, input(c, 2), 0, rank));
    if (ATTR_CHOICE(c, "mode", "linear", "circular"))
        at = binary(c, TB_REMAINDER, at, whole(c, dim(c, cache, axis)));
    return tb_scatter(c->graph, cache, expand(c, at, shape_of(c, update)), update, axis,
                      TB_REDUCE_NONE);
}

static tb_value one_hot(onnx_call *c) {
    int64_t depth = tbi_onnx_bounded(c, "depth", tbi_onnx_fetch_int(c, input(c, 1)), 0);
    tb_value indices = cast(c, input(c, 0), TB_I64), values = flat(c, input(c, 2));
    int rank = rank_of(c, indices) + 1, axis = axis_in(c, attr_int(c, "axis", -1), rank);
    if (c->opset >= 11)
        indices = where(c, binary(c, TB_LT, indices, whole(c, 0)), add(c, indices, whole(c, depth)),
                        indices);
    tb_value hot = binary(c, TB_EQ, insert_axis(c, indices, axis), positions(c, depth, axis, rank));
    return where(c, hot, pick(c, values, 0, 1), pick(c, values, 0, 0));
}

static tb_value trilu(onnx_call *c) {
    tb_value x = input(c, 0), k = optional(c, 1) ? scalar(c, input(c, 1)) : whole(c, 0);
    tb_value offset = sub(c, positions(c, dim(c, x, -1), 1, 2), positions(c, dim(c, x, -2), 0, 2));
    return where(c, binary(c, attr_int(c, "upper", 1) ? TB_GE : TB_LE, offset, k), x,
                 filled(c, dtype_of(c, x), (tbi_shape){0}, 0));
}

static tb_value reverse_sequence(onnx_call *c) {
    tb_value x = input(c, 0);
    int rank = rank_of(c, x), time = axis_in(c, attr_int(c, "time_axis", 0), rank);
    tb_value length = along(c, input(c, 1), axis_in(c, attr_int(c, "batch_axis", 1), rank), rank);
    tb_value step = positions(c, dim(c, x, time), time, rank);
    tb_value from =
        where(c, binary(c, TB_LT, step, length), sub(c, sub(c, length, whole(c, 1)), step), step);
    return tb_gather(c->graph, x, expand(c, from, shape_of(c, x)), time);
}

const onnx_op tbi_onnx_indexing[] = {
    {"Gather", 1, gather, 0, 2, "axis"},
    {"GatherElements", 11, gather_elements, 0, 2, "axis"},
    {"GatherND", 11, gather_nd, 0, 2, "batch_dims"},
    {"OneHot", 9, one_hot, 0, 3, "axis"},
    {"ReverseSequence", 10, reverse_sequence, 0, 2, "batch_axis time_axis"},
    {"Scatter", 9, scatter_elements, 0, 3, "axis"},
    {"ScatterElements", 11, scatter_elements, 0, 3, "axis reduction"},
    {"ScatterND", 11, scatter_nd, 0, 3, "reduction"},
    {"TensorScatter", 24, tensor_scatter, 0, 3, "axis mode"},
    {"Trilu", 14, trilu, 0, 2, "upper"},
    {0},
};
