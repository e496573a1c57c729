/* Softmax and the normalisations. With halves, only the last node of each is narrow. */
#include "base/ints.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

tb_value tb_softmax(tb_graph *graph, tb_value x, int axis) {
    if (tbi_is_cut(graph, x))
        return tbi_counted_softmax(graph, x, axis, tb_softmax);
    const tbi_node *node = tbi_accept_floats(graph, "softmax", &x);
    int64_t along = axis;
    if (!node || !tbi_accept_axis(graph, "softmax", tbi_max(node->shape.rank, 1), &along))
        return TB_NO_VALUE;
    x = node->shape.rank ? x : tbi_reshape(graph, x, TBI_SHAPE(1));
    return tbi_reshape(graph, tbi_softmax(graph, x, along), node->shape);
}

tb_value tb_log_softmax(tb_graph *graph, tb_value x, int axis) {
    if (tbi_is_cut(graph, x))
        return tbi_counted_softmax(graph, x, axis, tb_log_softmax);
    const tbi_node *node = tbi_accept_floats(graph, "log_softmax", &x);
    int64_t along = axis;
    if (!node || !tbi_accept_axis(graph, "log_softmax", tbi_max(node->shape.rank, 1), &along))
        return TB_NO_VALUE;
    tb_dtype wide = tbi_compute_dtype(node->dtype);
    int64_t axes = node->shape.rank ? (int64_t)1 << along : 0;
    x = tbi_apply(graph, OP_SUB, wide, x, tbi_reduce(graph, TB_MAX, wide, x, axes));
    tb_value sum =
        tbi_reduce(graph, TB_SUM, wide, tbi_apply(graph, OP_EXP, wide, x, TB_NO_VALUE), axes);
    return tbi_apply(graph, OP_SUB, node->dtype, x,
                     tbi_apply(graph, OP_LOG, wide, sum, TB_NO_VALUE));
}

static tb_value inverse_deviation(tb_graph *graph, tb_dtype wide, tb_value variance,
                                  double epsilon) {
    return tbi_apply(graph, OP_RSQRT, wide,
                     tbi_apply_number(graph, OP_ADD, wide, variance, epsilon), TB_NO_VALUE);
}

/* Where the variance takes a kernel of its own, centring again in other words is cheaper than
 * storing the centred values. */
typedef enum centring { UNCENTRED, CENTRED, CENTRED_TWICE } centring;

/* `x` over its root mean square along the axes from `first` on, after centring if asked. */
static tb_value normalise(tb_graph *graph, tb_dtype dtype, tb_value x, int64_t first,
                          centring centre, double epsilon) {
    tb_dtype wide = tbi_compute_dtype(dtype);
    int64_t axes = (((int64_t)1 << tbi_node_of(graph, x)->shape.rank) - 1) >> first << first;
    tb_value mean = centre ? tbi_mean(graph, wide, x, axes) : TB_NO_VALUE;
    tb_value centred = centre ? tbi_apply(graph, OP_SUB, wide, x, mean) : x;
    tb_value variance =
        tbi_mean(graph, wide, tbi_apply(graph, OP_MUL, wide, centred, centred), axes);
    x = centre == CENTRED_TWICE
            ? tbi_apply(graph, OP_ADD, wide, x, tbi_apply(graph, OP_NEG, wide, mean, TB_NO_VALUE))
            : centred;
    return tbi_apply(graph, OP_MUL, dtype, x, inverse_deviation(graph, wide, variance, epsilon));
}

/* The dtype of a step that `next` may follow. */
static tb_dtype before_step(tb_dtype dtype, tb_value next) {
    return next ? tbi_compute_dtype(dtype) : dtype;
}

static tb_value scale_and_shift(tb_graph *graph, tb_dtype dtype, tb_value x, tb_value scale,
                                tb_value bias) {
    if (scale)
        x = tbi_apply(graph, OP_MUL, before_step(dtype, bias), x, scale);
    return bias ? tbi_apply(graph, OP_ADD, dtype, x, bias) : x;
}

/* An optional operand that has to broadcast to `shape`, made ready for maths with `x`. */
static tb_value parameter(tb_graph *graph, const char *name, const char *role, tb_value value,
                          const tbi_node *x, const tbi_shape *shape) {
    const tbi_node *node = value ? tbi_accept_real(graph, name, value) : NULL;
    if (!node)
        return TB_NO_VALUE;
    if (!tbi_expands_to(&node->shape, shape))
        return TBI_REJECT(graph, "%s: the %s has shape %s, which does not fit %s", name, role,
                          TBI_SHAPE_TEXT(node->shape), TBI_SHAPE_TEXT(*shape));
    return tbi_expand(graph, tbi_widen(graph, value, x->dtype), shape);
}

static tb_value trailing_norm(tb_graph *graph, const char *name, tb_value x, tb_value scale,
                              tb_value bias, int64_t axis, centring centre, double epsilon) {
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, tbi_axis_bit(graph, x, axis) - 1, 0, &x))
        return tbi_cut(graph, trailing_norm(graph, name, x, scale, bias, axis, centre, epsilon),
                       &sizes);
    const tbi_node *node = tbi_accept_floats(graph, name, &x);
    if (!node || !tbi_accept_axis(graph, name, node->shape.rank, &axis))
        return TB_NO_VALUE;
    scale = parameter(graph, name, "scale", scale, node, &node->shape);
    bias = parameter(graph, name, "bias", bias, node, &node->shape);
    x = normalise(graph, before_step(node->dtype, scale | bias), x, axis, centre, epsilon);
    return scale_and_shift(graph, node->dtype, x, scale, bias);
}

tb_value tb_layer_norm(tb_graph *graph, tb_value x, tb_value scale, tb_value bias, int axis,
                       double epsilon) {
    return trailing_norm(graph, "layer_norm", x, scale, bias, axis, CENTRED, epsilon);
}

tb_value tb_rms_norm(tb_graph *graph, tb_value x, tb_value scale, int axis, double epsilon) {
    return trailing_norm(graph, "rms_norm", x, scale, TB_NO_VALUE, axis, UNCENTRED, epsilon);
}

static const tbi_node *accept_channels(tb_graph *graph, const char *name, tb_value *x) {
    const tbi_node *node = tbi_accept_floats(graph, name, x);
    if (!node || node->shape.rank >= 2)
        return node;
    tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: shape %s has no channel axis", name,
                   TBI_SHAPE_TEXT(node->shape));
    return NULL;
}

static tb_value channel_vector(tb_graph *graph, const char *name, const char *role, tb_value value,
                               const tbi_node *x) {
    return parameter(graph, name, role, value, x, &(tbi_shape){1, {x->shape.dims[1]}});
}

static tb_value per_channel(tb_graph *graph, tb_value vector, const tbi_node *x) {
    return vector ? tbi_lay_along(graph, vector, &x->shape, 1) : TB_NO_VALUE;
}

tb_value tb_batch_norm(tb_graph *graph, tb_value x, tb_value mean, tb_value variance,
                       tb_value scale, tb_value bias, double epsilon) {
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, TBI_BATCH_AXIS, 0, &x))
        return tbi_cut(graph, tb_batch_norm(graph, x, mean, variance, scale, bias, epsilon),
                       &sizes);
    const char *name = "batch_norm";
    const tbi_node *node = accept_channels(graph, name, &x);
    if (!node || !tbi_accept(graph, name, mean) || !tbi_accept(graph, name, variance))
        return TB_NO_VALUE;
    mean = channel_vector(graph, name, "mean", mean, node);
    variance = channel_vector(graph, name, "variance", variance, node);
    scale = channel_vector(graph, name, "scale", scale, node);
    bias = channel_vector(graph, name, "bias", bias, node);

    tb_dtype wide = tbi_compute_dtype(node->dtype);
    tb_value factor = inverse_deviation(graph, wide, variance, epsilon);
    if (scale)
        factor = tbi_apply(graph, OP_MUL, wide, factor, scale);
    tb_value shift = tbi_apply(graph, OP_MUL, wide, mean, factor);
    shift = bias ? tbi_apply(graph, OP_SUB, wide, bias, shift)
                 : tbi_apply(graph, OP_NEG, wide, shift, TB_NO_VALUE);
    factor = per_channel(graph, factor, node);
    return scale_and_shift(graph, node->dtype, x, factor, per_channel(graph, shift, node));
}

tb_value tb_group_norm(tb_graph *graph, tb_value x, int64_t groups, tb_value scale, tb_value bias,
                       double epsilon) {
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, TBI_BATCH_AXIS, 0, &x))
        return tbi_cut(graph, tb_group_norm(graph, x, groups, scale, bias, epsilon), &sizes);
    const char *name = "group_norm";
    const tbi_node *node = accept_channels(graph, name, &x);
    if (!node)
        return TB_NO_VALUE;
    const int64_t *dims = node->shape.dims;
    if (groups < 1 || dims[1] % groups)
        return TBI_REJECT(graph, "%s: %" PRId64 " channels do not part into %" PRId64 " groups",
                          name, dims[1], groups);
    scale = per_channel(graph, channel_vector(graph, name, "scale", scale, node), node);
    bias = per_channel(graph, channel_vector(graph, name, "bias", bias, node), node);
    /* Only the channels are split, which is a view in any layout. */
    tbi_shape split = {node->shape.rank + 1, {dims[0], dims[1] ? groups : 1, dims[1] / groups}};
    for (int i = 2; i < node->shape.rank; i++)
        split.dims[i + 1] = dims[i];
    x = normalise(graph, before_step(node->dtype, scale | bias), tbi_reshape(graph, x, split), 2,
                  CENTRED_TWICE, epsilon);
    return scale_and_shift(graph, node->dtype, tbi_reshape(graph, x, node->shape), scale, bias);
}
