/* Convolution. A transposed one is written as ordinary ones, so back ends need no kernel for it.
 *
 * Along an axis with stride s, output `step * s + phase` is a convolution at `step` with the taps
 * that fall on that phase. With s = 2 and taps a, b, c, the even outputs take (c, a) and the odd
 * ones (b). Phases with the same window, as all have if s divides the number of taps, are further
 * filters of one convolution. The others get their own: a tap of zero to even out the windows would
 * spread an infinity or a NaN to outputs that do not depend on it. */
#include "base/ints.h"
#include "graph/builder/window.h"
#include "graph/counted/ops.h"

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

/* Transposed */

/* Dilation can give each tap a convolution of its own, and each is a kernel to compile. */
enum { MOST_CONVOLUTIONS = 4096 };

/* Along one axis, `count` neighbouring phases that have the same window. The first takes `taps`
 * taps of the weights from `first_tap` on, and each further phase the taps next to those. */
typedef struct phase_run {
    int64_t count, first_tap, taps;
    int64_t pad; /* of its window; negative if that starts inside the input */
} phase_run;

/* The taps from one to the next that falls on the same phase. */
static int64_t tap_period(const tbi_window *w, int64_t axis) {
    return w->stride[axis] / tbi_gcd(w->stride[axis], w->dilation[axis]);
}

/* Outputs before the first that are computed and dropped, where that saves a convolution. */
static int64_t dropped_outputs(const tbi_window *w, int64_t axis) {
    int64_t rest = w->pad[axis] % w->stride[axis];
    return w->dilation[axis] == 1 && rest != w->size[axis] % w->stride[axis] ? rest : 0;
}

static int64_t steps_along(const tbi_window *w, int64_t axis) {
    return tbi_ceil_div(dropped_outputs(w, axis) + w->out[axis], w->stride[axis]);
}

static phase_run run_from(const tbi_window *w, int64_t axis, int64_t phase) {
    const int64_t stride = w->stride[axis], dilation = w->dilation[axis], size = w->size[axis];
    const int64_t period = tap_period(w, axis);
    /* Tap t of input i falls on position i * stride + t * dilation; step 0 of the phase is here: */
    const int64_t position = w->pad[axis] - dropped_outputs(w, axis) + phase;
    int64_t tap = position % stride, gap = tap < size ? 0 : stride - tap;
    if (dilation > 1) {
        gap = stride;
        for (int64_t t = 0; t < tbi_min(period, size) && gap; t++) {
            gap = tbi_min(gap, (t * dilation + stride - position % stride) % stride);
            tap = t;
        }
    }
    if (gap)
        return (phase_run){.count = tbi_min(gap, stride - phase)};
    int64_t taps = tbi_ceil_div(size - tap, period), last = tap + (taps - 1) * period;
    int64_t alike = dilation > 1 ? 1 : tbi_min(stride - tap, size - last);
    return (phase_run){tbi_min(alike, stride - phase), tap, taps,
                       (last * dilation - position) / stride};
}

/* [batch, steps, phases, ..., groups, filters / groups], with a pair for each spatial axis. */
static tbi_shape shape_of_phases(const convolution *c, const phase_run *runs) {
    tbi_shape shape = {1, {c->window.batch}};
    for (int64_t i = 0; i < c->spatial; i++) {
        shape.dims[shape.rank++] = steps_along(&c->window, 3 - c->spatial + i);
        shape.dims[shape.rank++] = runs[i].count;
    }
    shape.dims[shape.rank++] = c->groups;
    shape.dims[shape.rank++] = c->filters / c->groups;
    return shape;
}

/* From [channels, size..., filters / groups], the taps of the runs in reverse, as
 * [groups * phases * filters / groups, taps..., channels / groups]. */
static tb_value weights_of_phases(tb_graph *graph, const convolution *c, const phase_run *runs) {
    const int64_t n = c->spatial, depth = c->window.channels / c->groups;
    tbi_view all;
    tb_value source = tbi_source(graph, c->weights, &all);
    tbi_view view = {{2 * n + 3, {c->groups}}, {depth * all.strides[0]}, all.offset};
    tbi_shape shape = {n + 2, {c->filters}};
    for (int64_t i = 0; i < n; i++) {
        int64_t step = all.strides[1 + i], period = tap_period(&c->window, 3 - n + i);
        view.shape.dims[1 + i] = runs[i].count;
        view.strides[1 + i] = step;
        view.shape.dims[2 + n + i] = shape.dims[1 + i] = runs[i].taps;
        view.strides[2 + n + i] = runs[i].taps > 1 ? -period * step : 0;
        view.offset += (runs[i].first_tap + (runs[i].taps - 1) * period) * step;
        shape.dims[0] *= runs[i].count;
    }
    view.shape.dims[1 + n] = c->filters / c->groups;
    view.strides[1 + n] = all.strides[1 + n];
    view.shape.dims[2 + 2 * n] = shape.dims[1 + n] = depth;
    view.strides[2 + 2 * n] = all.strides[0];
    return tbi_reshape(graph, tbi_view_of(graph, source, &view), shape);
}

/* A run along spatial axis `i` that no input reaches holds the bias, in all later axes' phases. */
static tb_value bias_alone(tb_graph *graph, const convolution *c, phase_run *runs, int64_t i) {
    while (++i < c->spatial)
        runs[i].count = c->window.stride[3 - c->spatial + i];
    const tbi_shape shape = shape_of_phases(c, runs);
    const tbi_shape by_group = TBI_SHAPE(c->groups, c->filters / c->groups);
    tb_value bias = c->bias ? tbi_reshape(graph, c->bias, by_group)
                            : tbi_number(graph, c->dtype, (tbi_scalar){.u = 0}, false);
    return tbi_expand(graph, tbi_cast(graph, bias, c->dtype), &shape);
}

/* [batch, steps..., groups * phases * filters / groups] in the `shape` of shape_of_phases. */
static tb_value interleave(tb_graph *graph, tb_value y, const tbi_shape *shape) {
    const int64_t n = (shape->rank - 3) / 2;
    int64_t order[TBI_MAX_RANK] = {0};
    for (int64_t i = 0; i <= n; i++) {
        order[1 + 2 * i] = 1 + i;
        order[2 + 2 * i] = 2 + n + i;
    }
    tbi_shape split = *shape;
    for (int64_t i = 0; i < shape->rank; i++)
        split.dims[order[i]] = shape->dims[i];
    return tbi_permute(graph, tbi_reshape(graph, y, split), order);
}

/* One run of each axis, by one ordinary convolution. */
static tb_value convolve_phases(tb_graph *graph, const convolution *c, const phase_run *runs) {
    const int64_t n = c->spatial, each = c->filters / c->groups;
    const tbi_shape shape = shape_of_phases(c, runs);
    convolution plain = *c;
    tbi_window *w = &plain.window;
    int64_t phases = 1;
    w->out[0] = w->out[1] = 1; /* unless they are spatial axes */
    for (int64_t i = 0, axis = 3 - n; i < n; i++, axis++) {
        int64_t unread = tbi_max(-runs[i].pad, 0);
        w->in[axis] -= unread;
        plain.x = tbi_slice(graph, plain.x, 1 + i, unread, w->in[axis], 1);
        w->pad[axis] = runs[i].pad + unread;
        w->size[axis] = runs[i].taps;
        w->dilation[axis] /= tbi_gcd(w->stride[axis], w->dilation[axis]);
        w->stride[axis] = 1;
        w->out[axis] = steps_along(&c->window, axis);
        phases *= runs[i].count;
    }
    plain.weights = weights_of_phases(graph, c, runs);
    if (c->bias) {
        tbi_shape repeated = TBI_SHAPE(c->groups, phases, each);
        plain.bias = tbi_reshape(graph, c->bias, TBI_SHAPE(c->groups, 1, each));
        plain.bias = tbi_reshape(graph, tbi_expand(graph, plain.bias, &repeated),
                                 TBI_SHAPE(phases * c->filters));
    }
    return interleave(graph, convolve(graph, &plain), &shape);
}

/* All phases of spatial axis `i` and those after it, for the runs chosen along those before. */
static tb_value join_phases(tb_graph *graph, const convolution *c, phase_run *runs, int64_t i) {
    if (i == c->spatial)
        return convolve_phases(graph, c, runs);
    const int64_t axis = 3 - c->spatial + i;
    TBI_LIST(tb_value) parts = {0};
    for (int64_t phase = 0; phase < c->window.stride[axis]; phase += runs[i].count) {
        runs[i] = run_from(&c->window, axis, phase);
        tb_value *part = TBI_PUSH(&graph->arena, parts);
        if (!part)
            return tbi_graph_out_of_memory(graph);
        bool reached = runs[i].taps && -runs[i].pad < c->window.in[axis];
        *part = reached ? join_phases(graph, c, runs, i + 1) : bias_alone(graph, c, runs, i);
    }
    if (parts.count == 1)
        return parts.items[0];
    return tbi_concat(graph, c->dtype, parts.count, parts.items, 2 + 2 * i);
}

static tb_value convolve_transposed(tb_graph *graph, const convolution *c) {
    const tbi_window *w = &c->window;
    const int64_t lead = 3 - c->spatial;
    tbi_shape shape = {1, {w->batch}};
    int64_t convolutions = 1;
    for (int64_t axis = lead; axis < 3; axis++) {
        shape.dims[shape.rank++] = steps_along(w, axis) * w->stride[axis];
        convolutions *= w->dilation[axis] > 1 ? tbi_min(tap_period(w, axis), w->size[axis]) : 1;
    }
    shape.dims[shape.rank++] = c->filters;
    if (convolutions > MOST_CONVOLUTIONS)
        return TBI_REJECT(graph,
                          "conv: this stride and dilation part the taps into %" PRId64
                          " sets, and at most %d are supported",
                          convolutions, MOST_CONVOLUTIONS);
    tb_value y = tbi_reshape(graph, join_phases(graph, c, (phase_run[3]){{0}}, 0), shape);
    for (int64_t axis = lead; axis < 3; axis++)
        y = tbi_slice(graph, y, 1 + axis - lead, dropped_outputs(w, axis), w->out[axis], 1);
    return y;
}

/* Fills `out`, and the padding that SAME asks for. */
static bool size_transposed(tb_graph *graph, const tb_conv_desc *desc, convolution *c) {
    tbi_window *w = &c->window;
    tbi_shape uncropped = {c->spatial + 2, {w->batch, c->filters}};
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
    }
    return tbi_accept_shape(graph, "conv", &uncropped);
}

/* Both kinds */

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

/* Roughly, in multiply-adds. */
static double work_of_an_input(const tb_graph *graph, tb_value weights) {
    const tbi_node *node = tbi_node_of(graph, weights);
    return (double)node->count / (double)tbi_max(node->shape.dims[0], 1);
}

tb_value tb_conv(tb_graph *graph, tb_value x, tb_value weights, tb_value bias,
                 const tb_conv_desc *desc) {
    tbi_sizes sizes;
    if (tbi_is_cut(graph, x) &&
        tbi_uncut_along(graph, &sizes, TBI_BATCH_AXIS, work_of_an_input(graph, weights), &x))
        return tbi_cut(graph, tb_conv(graph, x, weights, bias, desc), &sizes);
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
