/* Softmax and the normalisations. */
#include "formats/onnx/ops/build.h"

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static double epsilon(onnx_call *c) {
    return attr_real(c, "epsilon", 1e-5f);
}

static tb_value softmax(onnx_call *c) {
    tb_value x = input(c, 0);
    tbi_sizes sizes = sizes_of(c, x), rows = sizes;
    int axis = attr_axis(c, x, c->opset < 13 ? 1 : -1);
    /* It used to take all axes from `axis` on as one. */
    if (c->opset < 13) {
        rows.dims[axis] = tbi_sizes_span(c->graph, &sizes, axis, sizes.rank);
        rows.rank = axis + 1;
        x = tbi_reshape_to(c->graph, x, rows);
    }
    if (c->variant == HARDMAX)
        x = cast_like(c,
                      binary(c, TB_EQ, reduce(c, TB_ARGMAX, x, axis, true),
                             along(c, tbi_arange_to(c->graph, rows.dims[axis]), axis, rows.rank)),
                      x);
    else
        x = (c->variant == SOFTMAX ? tb_softmax : tb_log_softmax)(c->graph, x, axis);
    return tbi_reshape_to(c->graph, x, sizes);
}

/* Over the axes from `first` on. */
static moments moments_from(onnx_call *c, tb_value x, int first) {
    static const int64_t axes[TB_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    return moments_of(c, x, rank_of(c, x) - first, axes + first);
}

static tb_value running_average(onnx_call *c, tb_value old, tb_value fresh) {
    double momentum = attr_real(c, "momentum", 0.9f);
    return cast_like(c, add(c, scaled(c, old, momentum), scaled(c, fresh, 1 - momentum)), old);
}

static tb_value batch_norm(onnx_call *c) {
    tb_value x = input(c, 0), mean = input(c, 3), variance = input(c, 4);
    if (c->opset < 14 && wanted(c, 1))
        REFUSE(c, "training mode before opset 14");
    if (attr_int(c, "training_mode", 0)) {
        tbi_onnx_rank_within(c, x, 2, TB_MAX_RANK);
        moments batch = moments_from(c, move_axis(c, x, 1, 0), 1);
        mean = flat(c, batch.mean);
        variance = flat(c, batch.variance);
        output(c, 1, running_average(c, input(c, 3), mean));
        output(c, 2, running_average(c, input(c, 4), variance));
    }
    /* A vector is one channel, and without `spatial` every position is a channel of its own. */
    tb_value rows = x;
    if (rank_of(c, x) == 1 || !attr_int(c, "spatial", 1))
        rows = reshape(c, x, TBI_SHAPE(dim(c, x, 0), count_of(c, mean)));
    tb_value y = tb_batch_norm(c->graph, rows, flat(c, mean), flat(c, variance),
                               flat(c, input(c, 1)), flat(c, input(c, 2)), epsilon(c));
    return tbi_reshape_to(c->graph, cast_like(c, y, x), sizes_of(c, x));
}

/* The input of a norm that has a stash_type. */
static tb_value stashed_input(onnx_call *c) {
    return stashes_doubles(c) ? cast(c, input(c, 0), TB_F64) : input(c, 0);
}

static tb_value layer_norm(onnx_call *c) {
    tb_value x = stashed_input(c);
    int axis = attr_axis(c, x, -1);
    if (wanted(c, 1) || wanted(c, 2)) {
        tb_dtype dtype = tbi_onnx_attr_dtype(c, "stash_type", TB_F32);
        moments m = moments_from(c, x, axis);
        output(c, 1, cast(c, m.mean, dtype));
        output(c, 2, cast(c, unary(c, TB_RSQRT, add(c, m.variance, real(c, epsilon(c)))), dtype));
    }
    return cast_like(c, tb_layer_norm(c->graph, x, input(c, 1), optional(c, 2), axis, epsilon(c)),
                     input(c, 0));
}

static tb_value rms_norm(onnx_call *c) {
    tb_value x = stashed_input(c), scale = input(c, 1);
    return cast_like(c, tb_rms_norm(c->graph, x, scale, attr_axis(c, x, -1), epsilon(c)), scale);
}

static tb_value instance_norm(onnx_call *c) {
    tb_value x = input(c, 0);
    return tb_group_norm(c->graph, x, dim(c, x, 1), input(c, 1), input(c, 2), epsilon(c));
}

/* Before opset 21 the scale and the bias had an entry a group. */
static tb_value per_channel(onnx_call *c, tb_value vector, int64_t groups) {
    int64_t channels = dim(c, input(c, 0), 1);
    if (c->opset >= 21 || count_of(c, vector) != groups)
        return vector;
    return flat(c, expand(c, along(c, vector, 0, 2), TBI_SHAPE(groups, channels / groups)));
}

static tb_value group_norm(onnx_call *c) {
    int64_t groups = tbi_onnx_bounded(c, "num_groups", required_int(c, "num_groups"), 1);
    tb_value y =
        tb_group_norm(c->graph, stashed_input(c), groups, per_channel(c, input(c, 1), groups),
                      per_channel(c, input(c, 2), groups), epsilon(c));
    return cast_like(c, y, input(c, 0));
}

static tb_value mean_variance_norm(onnx_call *c) {
    static const int64_t all_but_channels[] = {0, 2, 3};
    tb_value x = input(c, 0);
    onnx_ints axes = attr_ints(c, "axes");
    moments m =
        axes.at ? moments_of(c, x, axes.count, axes.at) : moments_of(c, x, 3, all_but_channels);
    tb_value spread = add(c, unary(c, TB_SQRT, m.variance), real(c, 1e-9));
    return cast_like(c, divide(c, sub(c, widen(c, x), m.mean), spread), x);
}

static tb_value lp_norm(onnx_call *c) {
    tb_value x = widen(c, input(c, 0));
    int64_t p = attr_int(c, "p", 2);
    REQUIRE(c, p == 1 || p == 2, "p is %" PRId64 ", not 1 or 2", p);
    tb_value norm =
        reduce(c, TB_SUM, p == 1 ? unary(c, TB_ABS, x) : mul(c, x, x), attr_axis(c, x, -1), true);
    if (p == 2)
        norm = unary(c, TB_SQRT, norm);
    tb_value y = where(c, binary(c, TB_EQ, norm, real(c, 0)), real(c, 0), divide(c, x, norm));
    return cast_like(c, y, input(c, 0));
}

static tb_value local_response_norm(onnx_call *c) {
    tb_value x = widen(c, input(c, 0));
    int64_t size = tbi_onnx_bounded(c, "size", required_int(c, "size"), 1), channels = dim(c, x, 1);
    int64_t before[TB_MAX_RANK] = {0, (size - 1) / 2}, after[TB_MAX_RANK] = {0, size / 2};
    tb_value padded = tb_pad(c->graph, x, before, after, TB_PAD_CONSTANT, TB_NO_VALUE);
    tb_value sum = TB_NO_VALUE;
    tbi_onnx_spend(c, size);
    for (int64_t i = 0; i < size; i++) {
        tb_value part = slice(c, padded, 1, i, channels), square = mul(c, part, part);
        sum = sum ? add(c, sum, square) : square;
    }
    tb_value base = add(c, scaled(c, sum, attr_real(c, "alpha", 1e-4f) / (double)size),
                        real(c, attr_real(c, "bias", 1)));
    return cast_like(c, mul(c, x, binary(c, TB_POW, base, real(c, -attr_real(c, "beta", 0.75)))),
                     input(c, 0));
}

const onnx_op tbi_onnx_norms[] = {
    {"BatchNormalization", 7, batch_norm, 0, 5, "epsilon momentum spatial training_mode"},
    {"GroupNormalization", 18, group_norm, 0, 3, "epsilon num_groups stash_type"},
    {"Hardmax", 1, softmax, HARDMAX, 1, "axis"},
    {"InstanceNormalization", 1, instance_norm, 0, 3, "epsilon"},
    {"LRN", 1, local_response_norm, 0, 1, "alpha beta bias size"},
    {"LayerNormalization", 1, layer_norm, 0, 3, "axis epsilon stash_type"},
    {"LogSoftmax", 1, softmax, LOG_SOFTMAX, 1, "axis"},
    {"LpNormalization", 1, lp_norm, 0, 1, "axis p"},
    {"MeanVarianceNormalization", 9, mean_variance_norm, 0, 1, "axes"},
    {"RMSNormalization", 23, rms_norm, 0, 2, "axis epsilon stash_type"},
    {"Softmax", 1, softmax, SOFTMAX, 1, "axis"},
    {0},
};
