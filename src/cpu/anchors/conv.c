/* Convolution as a product whose rows are output pixels. Each tap of each pixel is a pointer into
 * the input, or to zeros, so there is no im2col buffer. */
#include "base/ints.h"
#include "cpu/anchors/gemm.h"

enum { FEW_CHANNELS = 16 };

typedef struct layout {
    tbi_window given;  /* the node's */
    tbi_window window; /* the stored one, with the taps of a line as one if they are one run */
    tbi_image_steps steps;
    int64_t inner_end[3]; /* the first output whose window ends past the input */
    const void *zeros;
    const int64_t *tap_offsets; /* bytes from a window's first tap to each */
} layout;

static bool taps_touch(const tbi_attr *attr) {
    const tbi_window *w = &attr->conv.window;
    return attr->conv.groups == 1 && w->size[2] > 1 && w->dilation[2] == 1;
}

static bool has_short_taps(const tbi_attr *attr) {
    return taps_touch(attr) && attr->conv.window.channels < FEW_CHANNELS;
}

/* With few channels a tap is too short a run. Once its padding is stored with it, a line of the
 * window is one run. */
tbi_window tbi_stored_window(const tbi_attr *attr) {
    tbi_window w = attr->conv.window;
    bool little_padding =
        w.pad[2] >= 0 && tbi_max(w.pad[2], tbi_window_overhang(&w, 2)) <= w.size[2];
    bool empty = !w.batch || !w.channels || !w.in[0] || !w.in[1] || !w.in[2];
    if (has_short_taps(attr) && little_padding && !empty) {
        w.in[2] += w.pad[2] + tbi_max(tbi_window_overhang(&w, 2), 0);
        w.pad[2] = 0;
    }
    return w;
}

static tb_value with_padded_lines(tb_graph *graph, tb_value x, const tbi_attr *attr) {
    const tbi_window *given = &attr->conv.window, stored = tbi_stored_window(attr);
    int64_t before[TBI_MAX_RANK] = {0}, after[TBI_MAX_RANK] = {0};
    int64_t axis = tbi_node_of(graph, x)->shape.rank - 2;
    before[axis] = given->pad[2] - stored.pad[2];
    after[axis] = stored.in[2] - given->in[2] - before[axis];
    return tbi_dense(graph, tbi_pad(graph, x, before, after, (tbi_scalar){.u = 0}));
}

static void pack_filters(tb_graph *graph, const tbi_attr *attr, tb_value *operands) {
    const tbi_node *weights = tbi_node_of(graph, operands[TBI_WEIGHTS]);
    int64_t groups = attr->conv.groups, filters = attr->conv.filters;
    tb_dtype dtype =
        groups > 1 ? tbi_gemm_dtype(weights->dtype) : tbi_keep_narrow(graph, operands, 0);
    /* The window's axes stay apart, since merging them would take one more copy of the weights. */
    tbi_shape grouped = {weights->shape.rank + 1, {groups, filters / groups}};
    int64_t order[TBI_MAX_RANK] = {0};
    for (int64_t i = 2; i < grouped.rank; i++) {
        grouped.dims[i] = weights->shape.dims[i - 1];
        order[i - 1] = i;
    }
    order[grouped.rank - 1] = 1;
    tb_value matrices =
        tbi_permute(graph, tbi_reshape(graph, operands[TBI_WEIGHTS], grouped), order);
    operands[TBI_WEIGHTS] = tbi_pack_panels(graph, matrices, grouped.rank - 2, dtype);
}

void tbi_pack_cpu_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                       tb_value *operands) {
    (void)target;
    const tbi_node *x = tbi_node_of(graph, operands[TBI_DATA]);
    if (has_short_taps(attr))
        operands[TBI_DATA] = with_padded_lines(graph, operands[TBI_DATA], attr);
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], tbi_gemm_dtype(x->dtype));
    pack_filters(graph, attr, operands);
}

static void find_pixels(const tbi_gemm *p, const char *data, int64_t row, int64_t count,
                        const void **inputs) {
    const layout *l = p->layout;
    for (int64_t r = 0; r < count; r++)
        inputs[r] = data + (row + r) * l->steps.spatial[2] * p->size;
}

static int64_t count_pixels(const tbi_gemm *p, int64_t row) {
    return p->rows - row;
}

/* The pixels from `row` on that share an output line, and whose windows lie inside the input. If
 * there are any, `offset` gets that of the first one's first tap. */
static int64_t find_inner_pixels(const layout *l, int64_t row, int64_t *offset) {
    const tbi_window *w = &l->window;
    int64_t count = 0;
    *offset = 0;
    for (int i = 2; i >= 0; i--) {
        int64_t at = w->out[i] > 1 ? row % w->out[i] : 0;
        row = w->out[i] > 1 ? row / w->out[i] : row;
        if (at * w->stride[i] < w->pad[i] || at >= l->inner_end[i])
            return 0;
        count = i == 2 ? l->inner_end[i] - at : count;
        *offset += (at * w->stride[i] - w->pad[i]) * l->steps.spatial[i];
    }
    *offset += row * l->steps.batch;
    return count;
}

static int64_t count_inner_pixels(const tbi_gemm *p, int64_t row) {
    return find_inner_pixels(p->layout, row, &(int64_t){0});
}

/* The usual case, in which all the pixels are inner ones. */
static bool find_inner_taps(const tbi_gemm *p, const char *data, int64_t row, int64_t count,
                            const void **inputs) {
    const layout *l = p->layout;
    int64_t offset;
    if (find_inner_pixels(l, row, &offset) < count)
        return false;
    data += offset * p->size;
    int64_t step = p->pitch * p->size;
    for (int64_t tap = 0; tap < p->taps; tap++, inputs += TBI_STRIP_ROWS)
        for (int64_t r = 0, at = l->tap_offsets[tap]; r < count; r++, at += step)
            inputs[r] = data + at;
    return true;
}

static void find_taps(const tbi_gemm *p, const char *data, int64_t row, int64_t count,
                      const void **inputs) {
    const layout *l = p->layout;
    const tbi_window *w = &l->window;
    const int64_t *step = l->steps.spatial;
    if (find_inner_taps(p, data, row, count, inputs))
        return;
    /* Pixels of one output line at a time. */
    for (int64_t done = 0, run; done < count; done += run) {
        int64_t line = (row + done) / w->out[2], x = (row + done) % w->out[2];
        int64_t plane = line / w->out[1];
        int64_t z = plane % w->out[0] * w->stride[0] - w->pad[0];
        int64_t image = plane / w->out[0] * l->steps.batch;
        const void **tap = inputs + done;
        run = tbi_min(count - done, w->out[2] - x);
        for (int64_t i = 0; i < w->size[0]; i++, z += w->dilation[0]) {
            int64_t y = line % w->out[1] * w->stride[1] - w->pad[1];
            for (int64_t j = 0; j < w->size[1]; j++, y += w->dilation[1]) {
                bool inside = z >= 0 && z < w->in[0] && y >= 0 && y < w->in[1];
                uint64_t width = inside ? (uint64_t)w->in[2] : 0;
                int64_t start = image + z * step[0] + y * step[1];
                for (int64_t k = 0; k < w->size[2]; k++, tap += TBI_STRIP_ROWS) {
                    int64_t at = x * w->stride[2] - w->pad[2] + k * w->dilation[2];
                    for (int64_t r = 0; r < run; r++, at += w->stride[2])
                        tap[r] = (uint64_t)at < width ? data + (start + at * step[2]) * p->size
                                                      : l->zeros;
                }
            }
        }
    }
}

static tbi_run_part find_real(const tbi_gemm *p, int64_t row, int64_t tap) {
    const layout *l = p->layout;
    const tbi_window *w = &l->given;
    int64_t run = w->size[2] / l->window.size[2], channels = p->depth / run;
    tbi_run_part real = {0, run};
    tap *= run;
    for (int i = 2; i >= 0; row /= w->out[i], tap /= w->size[i], i--) {
        int64_t at = row % w->out[i] * w->stride[i] + tap % w->size[i] * w->dilation[i] - w->pad[i];
        if (i == 2)
            real = (tbi_run_part){tbi_max(-at, 0), tbi_min(w->in[i] - at, run)};
        else if (at < 0 || at >= w->in[i])
            return (tbi_run_part){0, 0};
    }
    return (tbi_run_part){real.first * channels, real.end * channels};
}

/* Whether output pixel i reads just input pixel i, and those are evenly spaced. */
static bool is_pointwise(const layout *l) {
    const tbi_window *w = &l->window;
    int64_t span = l->steps.spatial[2];
    for (int i = 2; i >= 0; i--) {
        if (w->size[i] != 1 || w->stride[i] != 1 || w->pad[i] || w->in[i] != w->out[i] ||
            (w->in[i] > 1 && l->steps.spatial[i] != span))
            return false;
        span *= w->in[i];
    }
    return w->batch == 1 || l->steps.batch == span;
}

static const int64_t *tap_offsets_of(tbi_arena *arena, const layout *l, int64_t size) {
    tbi_view taps = {.shape = tbi_shape_of(3, l->window.size)};
    for (int i = 0; i < 3; i++)
        taps.strides[i] = l->window.dilation[i] * l->steps.spatial[i] * size;
    int64_t count = tbi_shape_count(&taps.shape), *offsets = TBI_NEW(arena, int64_t, count);
    for (int64_t i = 0; offsets && i < count; i++)
        offsets[i] = tbi_view_at(&taps, i);
    return offsets;
}

tbi_gemm tbi_gemm_of_conv(tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_attr *attr = &kernel->anchor->attr;
    int64_t groups = attr->conv.groups;
    layout l = {.given = attr->conv.window,
                .window = tbi_stored_window(attr),
                .steps = tbi_image_steps_of(&kernel->operands[TBI_DATA].view)};
    tbi_window *w = &l.window;
    tbi_view panels = {{1, {groups}}, {kernel->operands[TBI_WEIGHTS].view.strides[0]}, 0};
    tbi_gemm p = {.parts = groups,
                  .rows = kernel->anchor->count / attr->conv.filters,
                  .columns = attr->conv.filters / groups,
                  .depth = w->channels / groups,
                  .side_by_side = true,
                  .has_window = !is_pointwise(&l),
                  .find_rows = is_pointwise(&l) ? find_pixels : find_taps,
                  .count_even = is_pointwise(&l) ? count_pixels : count_inner_pixels,
                  .pitch = w->stride[2] * l.steps.spatial[2],
                  .find_real = tbi_window_is_padded(&l.given) ? find_real : NULL,
                  .panels = tbi_arena_copy(&plan->arena, &panels, sizeof panels)};
    for (int i = 0; i < 3; i++)
        l.inner_end[i] =
            w->out[i] - tbi_ceil_div(tbi_max(tbi_window_overhang(w, i), 0), w->stride[i]);
    if (taps_touch(attr) && w->pad[2] <= 0 && tbi_window_overhang(w, 2) <= 0 &&
        l.steps.spatial[2] == w->channels) {
        p.depth *= w->size[2];
        w->size[2] = 1;
    }
    p.taps = tbi_window_taps(w);
    if (p.find_rows == find_taps) {
        int64_t size = (int64_t)tb_dtype_size(tbi_gemm_dtype(kernel->anchor->dtype));
        l.zeros = TBI_NEW(&plan->arena, char, (groups * p.depth + 1) * size);
        l.tap_offsets = tap_offsets_of(&plan->arena, &l, size);
    }
    p.layout = tbi_arena_copy(&plan->arena, &l, sizeof l);
    return p;
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_gemm p = tbi_gemm_of_conv(plan, kernel);
    return tbi_emit_gemm(&(tbi_draft){.plan = plan, .kernel = kernel}, target->threads, "conv", &p);
}

const tbi_impl tbi_cpu_conv = {"conv", OP_CONV, true, tbi_cost_of_general, tbi_pack_cpu_conv, emit};
