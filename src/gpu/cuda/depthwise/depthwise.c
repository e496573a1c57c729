/* Depthwise convolution: the host side of depthwise.cu, and of slide.cuh, which it is built on. */
#include "gpu/cuda/depthwise/depthwise.h"

#include <math.h>
#include <stdlib.h>

enum { THREADS = 128 };

static double depthwise_cost(const tbi_target *target, const tb_graph *graph,
                             const tbi_node *node) {
    const tbi_window *w = &node->attr.conv.window;
    int64_t inputs = tbi_node_of(graph, node->inputs[TBI_DATA])->count;
    const tb_dtype dtype = tbi_node_of(graph, node->inputs[TBI_DATA])->dtype;
    bool takes = target->device->has_mma &&
                 (tbi_compute_dtype(dtype) == TB_F32 || tbi_takes_bytes(target, graph, node)) &&
                 node->attr.conv.groups == w->channels && node->attr.conv.filters == w->channels &&
                 w->channels > 1 && w->in[0] * w->out[0] * w->size[0] == 1 && w->pad[0] == 0 &&
                 w->size[1] * w->size[2] <= 81 && node->count < 1 << 30 &&
                 w->in[2] * w->channels < 1 << 22;
    for (int i = 1; i < 3; i++)
        takes &= w->dilation[i] == 1 && w->stride[i] <= tbi_min(w->size[i], 4) &&
                 w->size[i] <= 31 && llabs(w->pad[i]) < 1024;
    /* Under the roofline, so that it is preferred to tensor cores multiplying mostly zeros. */
    double bytes = (double)(node->count + inputs) * (double)tb_dtype_size(dtype);
    return takes ? tbi_roofline(target, 0, 1, bytes) / 2 : -1;
}

static void pack_depthwise(const tbi_target *target, tb_graph *g, tbi_attr *attr,
                           tb_value *operands) {
    (void)target;
    const tbi_window *w = &attr->conv.window;
    tb_value taps =
        tbi_reshape(g, operands[TBI_WEIGHTS], TBI_SHAPE(w->channels, w->size[1] * w->size[2]));
    operands[TBI_DATA] = tbi_dense(g, operands[TBI_DATA]);
    operands[TBI_WEIGHTS] =
        tbi_dense(g, tbi_cast(g, tbi_permute(g, taps, (const int64_t[]){1, 0}), TB_F32));
}

static tb_dtype dtype_of(const tbi_depthwise *d) {
    return tbi_operand_dtype(&d->job, TBI_DATA);
}

tbi_depthwise tbi_depthwise_of(tbi_job job) {
    const tbi_window *w = &job.kernel->anchor->attr.conv.window;
    return (tbi_depthwise){job, *w, tbi_study_epilogue(&job, w->channels, 1), .totals = -1};
}

bool tbi_has_open_side(const tbi_depthwise *d, int axis) {
    return axis + tbi_open_axes(d->job.target, d->job.kernel->anchor) >= 3;
}

/* Four batches of ten sizes of picture, or else forty batches. */
tbi_depthwise tbi_sample_depthwise(const tbi_depthwise *d, int index) {
    static const int64_t sides[] = {7, 10, 14, 19, 28, 40, 56, 83, 112, 225};
    const int64_t side = sides[index % TBI_COUNT(sides)];
    tbi_depthwise sample = *d;
    tbi_window *w = &sample.window;
    w->batch = tbi_has_open_side(d, 2) ? 1 << 2 * (index / TBI_COUNT(sides))
                                       : tbi_sample_size(1, index * 4 / 3);
    for (int axis = 1; axis < 3; axis++) {
        if (tbi_has_open_side(d, axis)) {
            w->out[axis] = tbi_has_open_side(d, 1) ? side : side * side;
            w->in[axis] = w->out[axis] * w->stride[axis];
        }
    }
    sample.tile_h = sample.tile_w = 0;
    return sample;
}

tbi_hash tbi_depthwise_facts(const tbi_depthwise *d) {
    const tbi_window first = tbi_sample_depthwise(d, 0).window;
    return tbi_hash_more(TBI_FACTS(dtype_of(d), tbi_has_open_side(d, 1), tbi_has_open_side(d, 2),
                                   llrint(100 * d->epilogue.instructions),
                                   llrint(d->epilogue.bytes)),
                         &first, sizeof first);
}

int64_t tbi_slide_span(const tbi_window *w, const tbi_slide *v, int axis) {
    return ((axis == 1 ? v->tile_h : v->tile_w) - 1) * w->stride[axis] + w->size[axis];
}

double tbi_slide_registers(const tbi_depthwise *d, const tbi_slide *v) {
    const tbi_window *w = &d->window;
    const double size = (double)tb_dtype_size(dtype_of(d));
    const double span_h = (double)tbi_slide_span(w, v, 1), span_w = (double)tbi_slide_span(w, v, 2);
    const double open_rows = fmin(v->tile_h, ceil((double)w->size[1] / (double)w->stride[1]));
    return ((double)tbi_window_taps(w) + open_rows * v->tile_w + 1 + (size < 4 ? span_w / 2 : 0)) *
               v->width +
           fmin(v->ahead + 1, span_h) * span_w * ceil(v->width * size / 4) + 20;
}

/* The share of a tile's taps along an axis that are not known to be padding. */
static double live_share(const tbi_depthwise *d, int tile, int axis) {
    const tbi_window *w = &d->window;
    if (tbi_has_open_side(d, axis))
        return 1;
    int64_t live = 0;
    for (int64_t i = 0; i < tile * w->size[axis]; i++) {
        int64_t at = i / w->size[axis] * w->stride[axis] + i % w->size[axis] - w->pad[axis];
        live += tile < w->out[axis] || (at >= 0 && at < w->in[axis]);
    }
    return (double)live / (double)(tile * w->size[axis]);
}

double tbi_slide_instructions(const tbi_depthwise *d, const tbi_slide *v) {
    const double size = (double)tb_dtype_size(dtype_of(d));
    const double taps = (double)tbi_window_taps(&d->window), pixels = v->tile_h * v->tile_w;
    const double span =
        (double)(tbi_slide_span(&d->window, v, 1) * tbi_slide_span(&d->window, v, 2));
    const double live = live_share(d, v->tile_h, 1) * live_share(d, v->tile_w, 2);
    return pixels * (v->width * (live * taps + d->epilogue.instructions) + 3) + taps + 20 +
           span * (2 + ceil(v->width * size / 4) / 2 +
                   (size == 1   ? 2
                    : size == 2 ? 0.3
                                : 0) *
                       v->width);
}

void tbi_add_slide(tbi_gpu_source *s, const tbi_depthwise *d, const tbi_slide *v) {
    tbi_epilogue_info epilogue = tbi_study_epilogue(&d->job, d->window.channels, v->width);
    epilogue.residual = NULL;
    epilogue.taken = d->epilogue.taken;
    epilogue.still_stored = true;
    epilogue.float_sums = tbi_is_integer(dtype_of(d));
    tbi_gpu_operand(s, "weights", TBI_WEIGHTS);
    if (d->totals >= 0)
        tbi_gpu_buffer(s, "totals", d->totals, 0, true);
    tbi_add_epilogue(s, &epilogue);
    tbi_define_order(s);
    tbi_gpu_define_window(s, "", &d->window);
    const int64_t tiles_h = tbi_ceil_div(d->window.out[1], v->tile_h),
                  tiles_w = tbi_ceil_div(d->window.out[2], v->tile_w);
    tbi_gpu_define_size_if(s, tbi_has_open_side(d, 1), "TILES_H", tiles_h);
    tbi_gpu_define_divisor(s, tbi_has_open_side(d, 2), "TILES_W", tiles_w);
    tbi_gpu_define_divisor(s, tbi_has_open_side(d, 2), "TILES", tiles_h * tiles_w);
    TBI_GPU_DEFINE(s, {"OPEN_H", tbi_has_open_side(d, 1)}, {"OPEN_W", tbi_has_open_side(d, 2)},
                   {"FILTERS", d->window.channels}, {"TILE_H", v->tile_h}, {"TILE_W", v->tile_w},
                   {"AHEAD", v->ahead}, {"SUMMED", d->totals >= 0},
                   {"FILL", d->job.kernel->anchor->attr.conv.fill});
    tbi_gpu_include(s, "cuda/depthwise/slide.cuh");
}

/* Threads that share a tile: about a warp, over whole 32-byte sectors if the channels allow. */
static int64_t slab_of(const tbi_depthwise *d, int width) {
    int64_t vectors = d->window.channels / width,
            bytes = width * (int64_t)tb_dtype_size(dtype_of(d));
    for (int64_t slab = tbi_min(vectors, 32); slab * bytes >= 96; slab--)
        if (vectors % slab == 0 && slab * bytes % 32 == 0)
            return slab;
    return vectors;
}

static int64_t tasks_of(const tbi_window *w, const tbi_slide *v) {
    return w->batch * tbi_ceil_div(w->out[1], v->tile_h) * tbi_ceil_div(w->out[2], v->tile_w) *
           (w->channels / v->width);
}

/* Negative if it would not fit the registers, or be too long to compile quickly. */
static double estimate(const tbi_depthwise *d, const tbi_slide *v) {
    const tbi_job *job = &d->job;
    const tbi_window *w = &d->window;
    const double size = (double)tb_dtype_size(dtype_of(d)), cores = job->target->device->cores;
    const double taps = (double)tbi_window_taps(w), registers = tbi_slide_registers(d, v);
    const double span_h = (double)tbi_slide_span(w, v, 1), span_w = (double)tbi_slide_span(w, v, 2);
    if (registers > 232 || v->tile_h * v->tile_w * v->width * taps > 5600 || v->ahead > span_h)
        return -1;
    const double instructions = tbi_slide_instructions(d, v);
    const double warps = ceil((double)tasks_of(w, v) / THREADS / cores) * THREADS / 32;
    const double resident = fmin(48, 4 * floor(512 / registers));
    const double sectors =
        warps * (span_h * span_w + taps * 4 / size) * fmax(1, v->width * size / 4);
    const double busy = 1.1 * tbi_overlapped(warps * instructions / 4, sectors);
    const double alone =
        1.7 * instructions + 110 * span_h / v->ahead + (warps > resident ? 650 : 0);
    const double bytes =
        (double)(w->batch * w->channels) * ((double)(w->in[1] * w->in[2]) * size +
                                            (double)(w->out[1] * w->out[2]) * d->epilogue.bytes);
    double clocks = tbi_overlapped(busy, ceil(warps / resident) * alone);
    return 0.8e-6 + tbi_overlapped(clocks / TBI_CLOCK, tbi_memory_seconds(job->target, bytes)) +
           (0.04 * alone + 0.2 * instructions + 12 * span_w) / TBI_CLOCK;
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_depthwise *d = problem;
    const tbi_slide *v = variant;
    const char *name = tbi_arena_printf(&d->job.plan->arena, "depthwise_%dx%dx%d_ahead%d",
                                        v->tile_h, v->tile_w, v->width, v->ahead);
    tbi_gpu_source s;
    tbi_cuda_begin(&s, &d->job, name, dtype_of(d));
    tbi_gpu_open(&s);
    tbi_gpu_operand(&s, "activations", TBI_DATA);
    tbi_add_slide(&s, d, v);
    tbi_gpu_define_size(&s, "IMAGES", d->window.batch);
    TBI_GPU_DEFINE(&s, {"SLAB", slab_of(d, v->width)}, {"THREADS", THREADS});
    tbi_gpu_include(&s, "cuda/depthwise/depthwise.cu");
    tbi_geometry geometry = {.grid = {(uint32_t)tbi_ceil_div(tasks_of(&d->window, v), THREADS)},
                             .block = {THREADS}};
    return tbi_gpu_make_step(&s, &geometry, step);
}

static tbi_variants list_all(const void *problem) {
    const tbi_depthwise *d = problem;
    static const int heights[] = {1, 2, 4, 7, 8, 14}, widths[] = {1, 2, 4, 7};
    const tbi_window *w = &d->window;
    const int64_t widest = tbi_min(w->channels & -w->channels, dtype_of(d) == TB_F32 ? 4 : 8);
    tbi_variants variants = {0};
    for (int width = 1; width <= widest; width *= 2) {
        for (int i = 0; i < TBI_COUNT(heights) * TBI_COUNT(widths); i++) {
            tbi_slide v = {.width = width,
                           .tile_h = heights[i / TBI_COUNT(widths)],
                           .tile_w = widths[i % TBI_COUNT(widths)]};
            int span_h = (int)tbi_slide_span(w, &v, 1);
            const int aheads[] = {1, 2, 4,
                                  span_h == 1 || span_h == 2 || span_h == 4 ? span_h + 1 : span_h};
            for (int j = 0; j < TBI_COUNT(aheads) && tbi_allows_tile(d, &v); j++) {
                v.ahead = aheads[j];
                v.variant = (tbi_variant){make_step, estimate(d, &v), 16 * width + v.tile_w};
                if (v.variant.seconds >= 0)
                    tbi_offer(&variants, &v.variant, sizeof v);
            }
        }
    }
    return variants;
}

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    const tbi_depthwise d = tbi_sample_depthwise(problem, index);
    return tbi_arena_copy(arena, &d, sizeof d);
}

static bool adapt(const void *problem, void *variant) {
    tbi_slide *v = variant;
    v->variant.seconds = estimate(problem, v);
    return tbi_allows_tile(problem, v);
}

tbi_variants tbi_list_depthwise(const tbi_depthwise *d) {
    TBI_MENU_HOST(host, tbi_slide, TBI_DEPTHWISE_SAMPLES, sample, list_all, adapt);
    return tbi_list_choices(d->job.target, &host, tbi_depthwise_facts(d), d);
}

static tb_status emit_depthwise(const tbi_target *target, tbi_plan *plan,
                                const tbi_kernel *kernel) {
    const tbi_depthwise d = tbi_depthwise_of((tbi_job){target, plan, kernel});
    return tbi_emit_fastest(&d.job, &d, tbi_list_depthwise(&d));
}

const tbi_impl tbi_tensor_depthwise = {.name = "tensor_depthwise",
                                       .op = OP_CONV,
                                       .epilogue = true,
                                       .narrow = true,
                                       .cost = depthwise_cost,
                                       .pack = pack_depthwise,
                                       .emit = emit_depthwise};
