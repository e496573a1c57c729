/* Ops that make a tensor from attributes and shapes alone. */
#include <math.h>

#include "formats/onnx/ops/build.h"

static tb_value constant(onnx_call *c) {
    const onnx_attribute *a;
    if (((a = tbi_onnx_attribute_as(c, "value", ONNX_TENSOR)) ||
         (a = tbi_onnx_attribute_as(c, "sparse_value", ONNX_TENSOR))) &&
        a->tensor)
        return typed_output(c, tbi_onnx_constant(c, a->tensor));
    if (tbi_onnx_attribute(c, "value_float"))
        return filled(c, TB_F32, (tbi_shape){0}, attr_real(c, "value_float", 0));
    if (tbi_onnx_attribute(c, "value_int"))
        return tb_constant(c->graph, TB_I64, 0, NULL, &(int64_t){attr_int(c, "value_int", 0)});
    if ((a = tbi_onnx_attribute_as(c, "value_floats", ONNX_REALS)))
        return tb_constant(c->graph, TB_F32, TB_DIMS((int64_t)a->proto->n_reals), a->proto->reals);
    if ((a = tbi_onnx_attribute_as(c, "value_ints", ONNX_INTS)))
        return int_vector(c, (int64_t)a->proto->n_integers, a->proto->integers);
    REFUSE(c, "constants that hold strings or nothing");
}

static tb_value constant_of_shape(onnx_call *c) {
    const tbi_sizes sizes = tbi_onnx_shape_of_list(c, input(c, 0));
    const onnx_attribute *value = tbi_onnx_attribute_as(c, "value", ONNX_TENSOR);
    if (!value || !value->tensor)
        return tbi_expand_to(c->graph, filled(c, TB_F32, (tbi_shape){0}, 0), sizes);
    onnx_value fill = tbi_onnx_constant(c, value->tensor);
    fill.tensor = tbi_expand_to(c->graph, scalar(c, fill.tensor), sizes);
    return typed_output(c, fill);
}

static int64_t clamped_axis(int64_t axis, int64_t rank) {
    return axis < 0 ? tbi_max(axis + rank, 0) : tbi_min(axis, rank);
}

static tb_value shape_op(onnx_call *c) {
    const tbi_sizes sizes = sizes_of(c, input(c, 0));
    int64_t start = clamped_axis(attr_int(c, "start", 0), sizes.rank);
    int64_t end = clamped_axis(attr_int(c, "end", sizes.rank), sizes.rank);
    return tbi_size_vector(c->graph, (int)tbi_max(end - start, 0), sizes.dims + start);
}

static tb_value size_op(onnx_call *c) {
    const tbi_sizes sizes = sizes_of(c, input(c, 0));
    return tbi_size_value(c->graph, tbi_sizes_span(c->graph, &sizes, 0, sizes.rank));
}

static tb_value eye_like(onnx_call *c) {
    tbi_shape shape = tbi_onnx_ranked(c, input(c, 0), 2, 2);
    tb_value offset = sub(c, positions(c, shape.dims[1], 1, 2), positions(c, shape.dims[0], 0, 2));
    return cast(c, binary(c, TB_EQ, offset, whole(c, attr_int(c, "k", 0))),
                tbi_onnx_attr_dtype(c, "dtype", dtype_of(c, input(c, 0))));
}

static tbi_size length_of_range(onnx_call *c, tb_value start, tb_value limit, double step) {
    double span;
    if (tbi_is_float(dtype_of(c, start))) {
        span = tbi_onnx_fetch_real(c, limit) - tbi_onnx_fetch_real(c, start);
    } else {
        const tbi_size size =
            tbi_onnx_size_from(c, sub(c, cast(c, limit, TB_I64), cast(c, start, TB_I64)));
        if (size.count && step == 1)
            return tbi_size_apply(c->graph, OP_MAXIMUM, size, tbi_fixed(0));
        span = (double)tbi_size_fetch(c->graph, size);
    }
    const double count = step != 0 ? ceil(span / step) : NAN;
    REQUIRE(c, count <= (double)TBI_MAX_COUNT, "%g cannot be covered in steps of %g", span, step);
    return tbi_fixed(count > 0 ? (int64_t)count : 0);
}

/* At most the length is fetched, so that one plan serves a window that moves from run to run. */
static tb_value range(onnx_call *c) {
    tb_value start = widen(c, scalar(c, input(c, 0))), delta = widen(c, scalar(c, input(c, 2)));
    if (stashes_doubles(c) && tbi_is_half(dtype_of(c, input(c, 0))))
        start = cast(c, start, TB_F64);
    tb_value limit = widen(c, scalar(c, input(c, 1)));
    const tbi_size length = length_of_range(c, start, limit, tbi_onnx_fetch_real(c, delta));
    tb_value steps = cast_like(c, tbi_arange_to(c->graph, length), start);
    return cast_like(c, add(c, start, mul(c, steps, delta)), input(c, 0));
}

const onnx_op tbi_onnx_constants[] = {
    {"Constant", 1, constant, 0, 0,
     "sparse_value value value_float value_floats value_int value_ints value_string value_strings"},
    {"ConstantOfShape", 9, constant_of_shape, 0, 1, "value"},
    {"EyeLike", 9, eye_like, 0, 1, "dtype k"},
    {"Range", 11, range, 0, 3, "stash_type"},
    {"Shape", 1, shape_op, 0, 1, "end start"},
    {"Size", 1, size_op, 0, 1, ""},
    {0},
};
