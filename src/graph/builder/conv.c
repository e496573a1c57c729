/* Convolution. A transposed one with stride s is an ordinary one that computes the s phases of
 * its result as so many more filters, so the back ends need no kernel for it. */
#include "base/ints.h"
#include "graph/builder/image.h"
#include "graph/builder/window.h"

/* Channels-last operands of one dtype. */
typedef struct convolution {
    tb_value x, weights, bias;
    tb_dtype dtype;
    int64_t spatial, groups, filters;
    tbi_window window;
    int64_t after[3];
} convolution;

static tb_value convolve(tb_graph *graph, const convolution *c) {
    tb_value y = tbi_conv(graph, c->x, c->weights, &c->window, c->groups);
    return c->bias ? tbi_apply(graph, OP_ADD, c->dtype, y, c->bias) : y;
}

/* `x` with `axis` replaced by two. */
static tb_value split_axis(tb_graph *graph, tb_value x, int64_t axis, int64_t outer,
                           int64_t inner) {
    const tbi_shape *from = &tbi_node_of(graph, x)->shape;
    tbi_shape shape = {.rank = from->rank + 1};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i == axis ? outer : i == axis + 1 ? inner : from->dims[i - (i > axis)];
    return tbi_reshape(graph, x, shape);
}

/* Puts zeros between the taps along `axis`, and after them up to `size`. */
static tb_value space_taps(tb_graph *graph, tb_value weights, int64_t axis, int64_t dilation,
                           int64_t size) {
    tbi_shape shape = tbi_node_of(graph, weights)->shape;
    int64_t taps = shape.dims[axis];
    if (taps > 1 && dilation > 1) {
        weights = tbi_pad_to(graph, split_axis(graph, weights, axis, taps, 1), axis + 1, dilation);
        shape.dims[axis] *= dilation;
        weights = tbi_reshape(graph, weights, shape);
        weights = tbi_slice(graph, weights, axis, 0, (taps - 1) * dilation + 1, 1);
    }
    return tbi_pad_to(graph, weights, axis, size);
}

/* [channels, size..., filters / groups] to [groups * phases * filters / groups, taps..., depth]. */
static tb_value weights_by_phase(tb_graph *graph, const convolution *c, const int64_t *taps) {
    int64_t n = c->spatial, depth = c->window.channels / c->groups, order[9] = {0};
    tbi_shape shape = {n + 2, {c->filters}};
    tb_value w = c->weights;
    for (int64_t i = n - 1; i >= 0; i--) {
        int64_t stride = c->window.stride[3 - n + i];
        if (stride > 1)
            w = space_taps(graph, w, 1 + i, c->window.dilation[3 - n + i], taps[i] * stride);
        w = split_axis(graph, w, 1 + i, taps[i], stride);
        w = tbi_slice(graph, w, 1 + i, taps[i] - 1, taps[i], -1);
        order[1 + i] = 3 + 2 * i;
        order[2 + n + i] = 2 + 2 * i;
        shape.dims[0] *= stride;
        shape.dims[1 + i] = taps[i];
    }
    order[1 + n] = 2 + 2 * n;
    order[2 + 2 * n] = 1;
    shape.dims[1 + n] = depth;
    w = tbi_permute(graph, split_axis(graph, w, 0, c->groups, depth), order);
    return tbi_reshape(graph, w, shape);
}

/* [batch, steps..., groups * phases * filters / groups] to [batch, steps * stride..., filters]. */
static tb_value interleave_phases(tb_graph *graph, const convolution *c, tb_value y,
                                  const int64_t *steps) {
    int64_t n = c->spatial, order[9] = {0};
    tbi_shape split = {2 * n + 3, {c->window.batch}}, shape = {n + 2, {c->window.batch}};
    for (int64_t i = 0; i < n; i++) {
        split.dims[1 + i] = steps[i];
        split.dims[2 + n + i] = c->window.stride[3 - n + i];
        shape.dims[1 + i] = steps[i] * split.dims[2 + n + i];
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 2 + n + i;
    }
    split.dims[1 + n] = c->groups;
    split.dims[2 + 2 * n] = c->filters / c->groups;
    order[1 + 2 * n] = 1 + n;
    order[2 + 2 * n] = 2 + 2 * n;
    shape.dims[1 + n] = c->filters;
    return tbi_reshape(graph, tbi_permute(graph, tbi_reshape(graph, y, split), order), shape);
}

/* Fills `out`, and the padding that SAME asks for. */
static bool size_transposed(tb_graph *graph, const tb_conv_desc *desc, convolution *c) {
    tbi_window *w = &c->window;
    tbi_shape uncropped = {c->spatial + 2, {w->batch, c->filters}};
    tbi_shape spaced = {c->spatial + 2, {w->channels, c->filters / c->groups}};
    for (int64_t i = 0, axis = 3 - c->spatial; axis < 3; i++, axis++) {
        int64_t extra = desc->output_padding[i], stride = w->stride[axis];
        if (extra < 0 || extra > INT32_MAX)
            return TBI_REJECT(graph, "conv: output_padding %" PRId64 " is out of range", extra);
        int64_t reach = tbi_window_reach(w, axis);
        if (!w->in[axis] || w->in[axis] > TBI_MAX_COUNT / stride || reach > TBI_MAX_COUNT)
            return TBI_REJECT(graph, "conv: cannot spread a size of %" PRId64 " by stride %" PRId64,
                              w->in[axis], stride);
        int64_t full = (w->in[axis] - 1) * stride + reach + extra;
        if (desc->padding >= TB_PADDING_SAME_UPPER) {
            int64_t total = full - w->in[axis] * stride;
            w->pad[axis] = tbi_max(total + (desc->padding == TB_PADDING_SAME_LOWER), 0) / 2;
            c->after[axis] = total - w->pad[axis];
        }
        w->out[axis] = full - w->pad[axis] - c->after[axis];
        if (w->out[axis] < 1)
            return TBI_REJECT(graph,
                              "conv: padding %" PRId64 " and %" PRId64
                              " leaves nothing of a size of %" PRId64,
                              w->pad[axis], c->after[axis], full);
        uncropped.dims[2 + i] = full + 2 * stride;
        spaced.dims[2 + i] = reach + stride + w->dilation[axis];
    }
    return tbi_accept_shape(graph, "conv", &uncropped) && tbi_accept_shape(graph, "conv", &spaced);
}

static tb_value convolve_transposed(tb_graph *graph, const convolution *c) {
    convolution plain = *c;
    tbi_window *to = &plain.window;
    const tbi_window *from = &c->window;
    int64_t lead = 3 - c->spatial, skipped[3] = {0}, phases = 1;
    for (int64_t axis = 0; axis < 3; axis++) {
        int64_t stride = from->stride[axis];
        if (stride > 1) {
            to->size[axis] = tbi_ceil_div(tbi_window_reach(from, axis), stride);
            to->dilation[axis] = to->stride[axis] = 1;
        }
        int64_t back = tbi_window_reach(to, axis) - 1;
        int64_t first = tbi_min(from->pad[axis] / stride, back);
        skipped[axis] = from->pad[axis] - first * stride;
        to->pad[axis] = back - first;
        to->out[axis] = axis < lead ? 1 : tbi_ceil_div(skipped[axis] + from->out[axis], stride);
        phases *= stride;
    }
    plain.weights = weights_by_phase(graph, c, to->size + lead);
    if (c->bias) {
        tbi_shape each = TBI_SHAPE(c->groups, phases, c->filters / c->groups);
        plain.bias = tbi_reshape(graph, c->bias, TBI_SHAPE(c->groups, 1, each.dims[2]));
        plain.bias = tbi_reshape(graph, tbi_expand(graph, plain.bias, &each),
                                 TBI_SHAPE(phases * c->filters));
    }
    tb_value y = interleave_phases(graph, c, convolve(graph, &plain), to->out + lead);
    for (int64_t axis = lead; axis < 3; axis++)
        y = tbi_slice(graph, y, 1 + axis - lead, skipped[axis], from->out[axis], 1);
    return y;
}

/* Fills in all but the window. */
static bool accept_operands(tb_graph *graph, const tb_conv_desc *desc, convolution *c) {
    const tbi_node *x = tbi_accept(graph, "conv", c->x);
    const tbi_node *weights = tbi_accept(graph, "conv", c->weights);
    if (!x || !weights)
        return false;
    c->dtype = tbi_promote(graph, "conv", 2, (tb_value[]){c->x, c->weights});
    if (c->dtype == TB_BOOL)
        return TBI_REJECT(graph, "conv: not defined for bool");
    c->x = tbi_to_channels_last(graph, "conv", tbi_cast(graph, c->x, c->dtype), desc->data_layout);
    c->weights = tbi_to_channels_last(graph, "conv", tbi_cast(graph, c->weights, c->dtype),
                                      desc->weight_layout);
    if (!tbi_building(graph))
        return false;
    c->spatial = x->shape.rank - 2;
    c->groups = desc->groups ? desc->groups : 1;
    const int64_t *w = tbi_node_of(graph, c->weights)->shape.dims;
    int64_t channels = tbi_node_of(graph, c->x)->shape.dims[c->spatial + 1];
    int64_t per_group = w[weights->shape.rank - 1];
    if (weights->shape.rank != x->shape.rank || c->groups < 1 || c->groups > tbi_max(channels, 1) ||
        channels % c->groups || w[0] % c->groups ||
        (desc->transposed ? w[0] != channels : per_group != channels / c->groups))
        return TBI_REJECT(graph,
                          "conv: weights %s do not fit input %s, which has %" PRId64
                          " channels, with groups = %" PRId64,
                          TBI_SHAPE_TEXT(weights->shape), TBI_SHAPE_TEXT(x->shape), channels,
                          c->groups);
    c->filters = desc->transposed ? per_group * c->groups : w[0];
    const tbi_node *bias = c->bias ? tbi_accept_real(graph, "conv", c->bias) : NULL;
    if (bias && (bias->shape.rank != 1 || bias->count != c->filters))
        return TBI_REJECT(graph, "conv: the bias has shape %s, but there are %" PRId64 " filters",
                          TBI_SHAPE_TEXT(bias->shape), c->filters);
    if (bias)
        c->bias = tbi_widen(graph, c->bias, c->dtype);
    return tbi_building(graph);
}

tb_value tb_conv(tb_graph *graph, tb_value x, tb_value weights, tb_value bias,
                 const tb_conv_desc *desc) {
    tb_conv_desc d;
    convolution c = {.x = x, .weights = weights, .bias = bias};
    if (!tbi_accept_status(graph, "conv", tbi_struct_read(&d, sizeof d, desc, "tb_conv_desc")))
        return TB_NO_VALUE;
    if (d.data_layout == TB_IMAGE)
        return tbi_conv_image(graph, x, weights, bias, d);
    if (!accept_operands(graph, &d, &c))
        return TB_NO_VALUE;
    const tbi_shape *shape = &tbi_node_of(graph, c.x)->shape;
    const int64_t *size = tbi_node_of(graph, c.weights)->shape.dims + 1;
    tbi_window_request request = {"conv",   d.padding,  false,        size,
                                  d.stride, d.dilation, d.pad_before, d.pad_after};
    if (!tbi_window_start(graph, &request, shape, &c.window, c.after))
        return TB_NO_VALUE;
    for (int i = 0; i < c.spatial && !d.transposed; i++)
        if (d.output_padding[i])
            return TBI_REJECT(graph, "conv: only a transposed convolution takes output_padding");
    if (d.transposed ? !size_transposed(graph, &d, &c)
                     : !tbi_window_slide(graph, &request, shape, c.filters, &c.window, c.after))
        return TB_NO_VALUE;
    tb_value y = d.transposed ? convolve_transposed(graph, &c) : convolve(graph, &c);
    return tbi_from_channels_last(graph, y, d.data_layout);
}
