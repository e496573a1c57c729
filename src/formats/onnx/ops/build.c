#include "formats/onnx/ops/build.h"

int tbi_onnx_rank_within(const onnx_call *c, tb_value x, int least, int most) {
    const int rank = rank_of(c, x);
    REQUIRE(c, rank >= least && rank <= most, "a tensor of shape %s must have %s%d axes",
            TBI_SHAPE_TEXT(shape_of(c, x)),
            least == most  ? ""
            : rank < least ? "at least "
                           : "at most ",
            rank < least ? least : most);
    return rank;
}

tbi_shape tbi_onnx_ranked(const onnx_call *c, tb_value x, int least, int most) {
    tbi_onnx_rank_within(c, x, least, most);
    return shape_of(c, x);
}

int64_t tbi_onnx_bounded(const onnx_call *c, const char *what, int64_t value, int64_t least) {
    REQUIRE(c, value >= least && value <= INT32_MAX, "%s is %" PRId64 ", which is out of range",
            what, value);
    return value;
}

int64_t tbi_onnx_times(const onnx_call *c, int64_t a, int64_t b) {
    int64_t product;
    REQUIRE(c, !__builtin_mul_overflow(a, b, &product) && product <= TBI_MAX_COUNT,
            "a tensor would be too large");
    return product;
}

tbi_shape tbi_onnx_shape_from(const onnx_call *c, onnx_ints sizes) {
    tb_status status = tbi_shape_check(sizes.count, sizes.at);
    if (status != TB_OK)
        tbi_onnx_fail(c, status, "%s", tb_last_error());
    return tbi_shape_of(sizes.count, sizes.at);
}

tbi_sizes tbi_onnx_sizes_from(const onnx_call *c, tb_value list) {
    tbi_sizes sizes = {0};
    if (!tb_value_is_constant(graph_of(c), list) && tbi_trace_sizes(c->graph, list, sizes.dims)) {
        sizes.rank = (int)count_of(c, list);
    } else {
        const onnx_ints fetched = tbi_onnx_fetch_ints(c, list);
        for (; sizes.rank < tbi_min(fetched.count, TBI_MAX_RANK); sizes.rank++)
            sizes.dims[sizes.rank] = tbi_fixed(fetched.at[sizes.rank]);
    }
    if (sizes.rank > TB_MAX_RANK)
        REFUSE(c, "more than %d axes", TB_MAX_RANK);
    return sizes;
}

tbi_sizes tbi_onnx_shape_of_list(const onnx_call *c, tb_value list) {
    const tbi_sizes sizes = tbi_onnx_sizes_from(c, list);
    int64_t least[TB_MAX_RANK];
    for (int i = 0; i < sizes.rank; i++) {
        least[i] = tbi_size_least(c->graph, sizes.dims[i]);
        least[i] = least[i] < 0 ? tbi_size_fetch(c->graph, sizes.dims[i]) : least[i];
    }
    tbi_onnx_shape_from(c, (onnx_ints){sizes.rank, least});
    return sizes;
}

tbi_size tbi_onnx_size_from(const onnx_call *c, tb_value value) {
    REQUIRE(c, count_of(c, value) == 1, "expected one number, not %" PRId64, count_of(c, value));
    return tbi_onnx_sizes_from(c, value).dims[0];
}

onnx_ints tbi_onnx_axes(const onnx_call *c, onnx_ints axes, int64_t rank, int count) {
    if (axes.at)
        count = axes.count;
    int64_t *front = SCRATCH(c, int64_t, count);
    unsigned seen = 0;
    for (int i = 0; i < count; i++) {
        front[i] = axis_in(c, axes.at ? axes.at[i] : i, rank);
        REQUIRE(c, !(seen >> front[i] & 1), "axis %" PRId64 " is listed twice", front[i]);
        seen |= 1u << front[i];
    }
    return (onnx_ints){count, front};
}

const onnx_value *tbi_onnx_apply(const onnx_call *c, const char *op, int count,
                                 const tb_value *inputs) {
    onnx_frame frame = *c->frame;
    frame.slots = SCRATCH(c, onnx_value, count + ONNX_APPLIED_OUTPUTS);
    int *slots = SCRATCH(c, int, count + ONNX_APPLIED_OUTPUTS);
    for (int i = 0; i < count + ONNX_APPLIED_OUTPUTS; i++) {
        slots[i] = i;
        frame.slots[i].tensor = i < count ? inputs[i] : TB_NO_VALUE;
    }
    onnx_node node = *c->node;
    node.op = tbi_onnx_find_op("", op);
    node.op = node.op ? node.op : tbi_onnx_find_op("com.microsoft", op);
    node.input_count = count;
    node.inputs = slots;
    node.output_count = ONNX_APPLIED_OUTPUTS;
    node.outputs = slots + count;
    onnx_call part = {c->graph, c->translation, &frame, &node, 21, node.op->variant, c->visit};
    tbi_onnx_check(c);
    tb_value first = node.op->translate(&part);
    tbi_onnx_check(c);
    if (first)
        output(&part, 0, first);
    return frame.slots + count;
}
