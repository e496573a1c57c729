/* The registry row for stems, and the host side of mma.cu. */
#include "gpu/cuda/stem/stem.h"

#include <math.h>
#include <stdlib.h>

enum { TILE_W = 16, MOST_CHANNELS = 4 };
/* Open pictures are tiled as so many of this side, after any pool, as hold all their pixels. */
enum { TYPICAL_SIDE = 60 };

/* Halves a pixel of the patch: every window must start on a whole word. */
static int64_t pixel_of(const tbi_window *w) {
    return w->stride[2] % 2 ? tbi_round_up(w->channels, 2) : w->channels;
}

static int64_t run_of(const tbi_window *w) {
    return tbi_round_up(w->size[2] * pixel_of(w), 8);
}

static int64_t tile_n_of(int64_t filters) {
    return filters <= 96 ? tbi_round_up(filters, 32) : 64;
}

static int64_t patch_bytes(const tbi_window *w, int64_t tile_h) {
    return 2 * ((tile_h - 1) * w->stride[1] + (w->size[1] - 1) * w->dilation[1] + 1) *
           ((TILE_W - 1) * w->stride[2] * pixel_of(w) + run_of(w));
}

/* The input as [batch, height, width, channels], from before any cast: the kernel makes that. */
static tb_value picture_of(tb_graph *g, tb_value x, const tbi_window *w) {
    tbi_view view;
    const tbi_node *source = tbi_node_of(g, tbi_source(g, x, &view));
    if (source->op == OP_CAST && tbi_is_half(source->dtype) &&
        tbi_compute_dtype(tbi_node_of(g, source->inputs[0])->dtype) == TB_F32)
        x = tbi_view_of(g, source->inputs[0], &view);
    x = tbi_reshape(g, x, TBI_SHAPE(w->batch, w->in[1], w->in[2], w->channels));
    tbi_source(g, x, &view);
    /* Offsets within a picture are 32-bit. */
    int64_t reach = 0;
    for (int i = 1; i < 4; i++)
        reach += llabs(view.strides[i]) * view.shape.dims[i];
    return reach < 1 << 30 ? x : tbi_dense(g, x);
}

static double stem_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const tbi_window *w = &node->attr.conv.window;
    int64_t filters = node->attr.conv.filters,
            inputs = tbi_node_of(graph, node->inputs[TBI_DATA])->count;
    const bool integer = node->dtype == TB_I32 && tbi_takes_bytes(target, graph, node);
    if (!target->device->has_mma || !(integer || tbi_is_half(node->dtype)) ||
        node->attr.conv.groups != 1 || w->channels > MOST_CHANNELS ||
        w->in[0] * w->out[0] * w->size[0] != 1 || w->pad[0] || w->out[1] < 4 || w->size[1] > 11 ||
        w->size[2] > 11 || w->dilation[2] != 1 || patch_bytes(w, 16) > 32768 ||
        llabs(w->pad[1]) > 1024 || llabs(w->pad[2]) > 1024 || inputs / w->batch > 1 << 26 ||
        node->count / filters > 1 << 30 || filters > 4096)
        return -1;
    /* Half the roofline, since the general kernel would need a padded copy of the input first. */
    double flops = 2.0 * (double)node->count * (double)(w->size[1] * run_of(w));
    return tbi_roofline(target, flops, 0.5, 2.0 * (double)(node->count + inputs)) / 2;
}

static void pack_stem(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    (void)target;
    const tbi_window *w = &attr->conv.window;
    operands[TBI_DATA] = picture_of(g, operands[TBI_DATA], w);
    int64_t filters = attr->conv.filters, tile_n = tile_n_of(filters),
            tiles = tbi_ceil_div(filters, tile_n);
    int64_t steps = tbi_ceil_div(w->size[1] * run_of(w), 16);
    tb_value k = tbi_reshape(g, operands[TBI_WEIGHTS],
                             TBI_SHAPE(filters, w->size[1], w->size[2], w->channels));
    if (tbi_node_of(g, k)->dtype == TB_I8)
        k = tbi_cast(g, k, TB_F16);
    k = tbi_reshape(g, tbi_pad_to(g, k, 3, pixel_of(w)),
                    TBI_SHAPE(filters, w->size[1], w->size[2] * pixel_of(w)));
    k = tbi_reshape(g, tbi_pad_to(g, k, 2, run_of(w)), TBI_SHAPE(filters, w->size[1] * run_of(w)));
    k = tbi_pad_to(g, tbi_pad_to(g, k, 1, 16 * steps), 0, tiles * tile_n);
    /* A lane loads 16 bytes: its fragments of one step for two blocks of eight filters. */
    k = tbi_reshape(g, k, TBI_SHAPE(tiles, tile_n / 32, 4, 2, 2, 2, steps, 2, 4, 2));
    operands[TBI_WEIGHTS] =
        tbi_dense(g, tbi_permute(g, k, (const int64_t[]){0, 6, 1, 3, 2, 5, 8, 4, 7, 9}));
}

tb_value tbi_stem_weights(const tbi_stem *p) {
    tb_graph *g = p->job.plan->graph;
    const tbi_attr *attr = &p->job.kernel->anchor->attr;
    const tbi_window *w = &attr->conv.window;
    const int64_t filters = attr->conv.filters, depth = w->size[1] * run_of(w);
    tb_value k = tbi_plan_constant(p->job.plan, p->job.kernel->operands[TBI_WEIGHTS].buffer);
    k = tbi_reshape(g, k, p->job.kernel->operands[TBI_WEIGHTS].view.shape);
    k = tbi_reshape(g, tbi_permute(g, k, (const int64_t[]){0, 2, 4, 3, 7, 5, 1, 8, 6, 9}),
                    TBI_SHAPE(tbi_round_up(filters, tile_n_of(filters)), tbi_round_up(depth, 16)));
    k = tbi_slice(g, tbi_slice(g, k, 0, 0, filters, 1), 1, 0, depth, 1);
    k = tbi_reshape(g, k, TBI_SHAPE(filters, w->size[1], run_of(w)));
    k = tbi_reshape(g, tbi_slice(g, k, 2, 0, w->size[2] * pixel_of(w), 1),
                    TBI_SHAPE(filters, w->size[1], w->size[2], pixel_of(w)));
    return tbi_slice(g, k, 3, 0, w->channels, 1);
}

static int64_t blocks_of(const tbi_stem *p, const tbi_stem_tiling *v) {
    const tbi_window *w = &p->pool;
    int64_t down = ((int64_t)v->warps * v->fragments - w->size[1]) / w->stride[1] + 1;
    int64_t across = (TILE_W - w->size[2]) / w->stride[2] + 1;
    return w->batch * tbi_ceil_div(w->out[1], down) * tbi_ceil_div(w->out[2], across);
}

static int64_t shared_bytes(const tbi_stem *p, int64_t tile_h) {
    const tbi_attr *attr = &p->job.kernel->anchor->attr;
    int64_t held = p->pooled ? tile_h * TILE_W * (2 * tile_n_of(attr->conv.filters) + 16) : 0;
    return held + patch_bytes(&attr->conv.window, tile_h);
}

void tbi_stem_begin(tbi_gpu_source *s, const tbi_stem *p, const char *name,
                    tbi_epilogue_info epilogue) {
    const tbi_node *node = p->job.kernel->anchor;
    const tbi_access *x = &p->job.kernel->operands[TBI_DATA];
    epilogue.residual = NULL;
    epilogue.taken = p->pooled ? tbi_only_instr(p->job.kernel, OP_STORE) : NULL;
    epilogue.float_sums = node->dtype == TB_I32;
    tbi_cuda_begin(s, &p->job, name, tbi_halves_for(node->dtype));
    tbi_gpu_open(s);
    const int picture = p->quantizing ? p->picture : x->buffer;
    const tb_dtype dtype = s->plan->buffers.items[picture].dtype;
    tbi_gpu_buffer(s, "activations", picture, x->view.offset * (int64_t)tb_dtype_size(dtype),
                   false);
    if (p->quantizing) {
        tbi_gpu_turn_to(s, p->quantizing);
        tbi_add_hidden_epilogue(
            s, &(tbi_epilogue_info){.columns = 1,
                                    .width = 1,
                                    .float_sums = true,
                                    .taken = tbi_only_instr(p->quantizing, OP_STORE)});
        tbi_gpu_turn_to(s, p->job.kernel);
    }
    if (p->pooled)
        tbi_gpu_buffer(s, "pooled", p->pooled->buffer, 0, true);
    tbi_add_epilogue(s, &epilogue);
    tbi_define_order(s);
    tbi_gpu_define_window(s, "", &node->attr.conv.window);
    tbi_gpu_define_window(s, "POOL_", &p->pool);
    TBI_GPU_DEFINE(
        s, {"INPUT_KIND", tbi_cuda_kind(dtype)},
        {"QUANTIZED", p->quantizing ? tbi_cuda_kind(tbi_operand_dtype(&p->job, TBI_DATA)) : 0},
        {"CHANNELS", node->attr.conv.window.channels}, {"FILTERS", node->attr.conv.filters},
        {"FILL", node->attr.conv.fill},
        {"POOLED_KIND", epilogue.taken ? tbi_cuda_kind(epilogue.taken->dtype) : 0});
    tbi_gpu_include(s, "cuda/stem/pixels.cuh");
    static const char *const pitches[] = {"IMAGE_PITCH", "Y_PITCH", "X_PITCH", "CHANNEL_PITCH"};
    /* Pitches within one pixel, or from one to the next, do not follow the picture's sides. */
    for (int i = 0; i < 4; i++)
        tbi_gpu_define_size_if(s,
                               tbi_has_open_sides(p) && llabs(x->view.strides[i]) > MOST_CHANNELS,
                               pitches[i], x->view.strides[i]);
}

static tb_status make_stem(const void *problem, const void *variant, tbi_step *step) {
    const tbi_stem *p = problem;
    const tbi_job *job = &p->job;
    const tbi_stem_tiling *v = variant;
    const tbi_attr *attr = &job->kernel->anchor->attr;
    const tbi_window *w = &attr->conv.window;
    int64_t filters = attr->conv.filters, tile_n = tile_n_of(filters);
    int64_t shared = shared_bytes(p, (int64_t)v->warps * v->fragments);
    tbi_epilogue_info epilogue =
        tbi_study_tile_epilogue(job, tbi_halves_for(job->kernel->anchor->dtype), filters, 1);
    if (v->fragments > 1)
        epilogue.bias = NULL;

    tbi_gpu_source s;
    tbi_stem_begin(&s, p,
                   tbi_arena_printf(&job->plan->arena, "stem%s_warps%d_rows%d",
                                    p->pooled ? "_pool" : "", v->warps, v->fragments),
                   epilogue);
    tbi_gpu_operand(&s, "weights", TBI_WEIGHTS);
    tbi_gpu_define(&s, "POOLED", p->pooled != NULL);
    tbi_gpu_define(&s, "CHANNELS_LAST", job->kernel->operands[TBI_DATA].view.strides[3] == 1);
    tbi_gpu_define(&s, "PIXEL", pixel_of(w));
    tbi_gpu_define(&s, "RUN", run_of(w));
    tbi_gpu_define(&s, "TILE_N", tile_n);
    tbi_gpu_define(&s, "WARPS", v->warps);
    tbi_gpu_define(&s, "FRAGMENTS", v->fragments);
    /* Left alone, the compiler takes every register to load all weights ahead. */
    tbi_gpu_define(&s, "TB_MIN_BLOCKS",
                   (v->fragments * tile_n > 128  ? 8
                    : v->fragments * tile_n > 64 ? 16
                                                 : 24) /
                       v->warps);
    tbi_gpu_define(&s, "SHARED_BYTES", shared);
    tbi_gpu_include(&s, "cuda/stem/mma.cu");
    tbi_geometry geometry = {
        .grid = {(uint32_t)blocks_of(p, v), (uint32_t)tbi_ceil_div(filters, tile_n)},
        .block = {32 * (uint32_t)v->warps},
        .shared = (uint32_t)shared};
    return tbi_gpu_make_step(&s, &geometry, step);
}

/* The stem to choose a tiling for. */
static tbi_stem typical_stem(tbi_stem p) {
    tbi_window *w = &p.pool;
    if (tbi_has_open_sides(&p)) {
        w->batch =
            tbi_ceil_div(w->batch * w->out[1] * w->out[2], (int64_t)TYPICAL_SIDE * TYPICAL_SIDE);
        w->out[1] = w->out[2] = TYPICAL_SIDE;
    }
    w->batch = tbi_range_top(p.job.target, w->batch);
    return p;
}

tb_status tbi_emit_stem(const tbi_stem *p) {
    const tbi_target *target = p->job.target;
    const tbi_stem typical = typical_stem(*p);
    const tbi_attr *attr = &p->job.kernel->anchor->attr;
    const tbi_window *w = &attr->conv.window;
    const double tile_n = (double)tile_n_of(attr->conv.filters),
                 steps = (double)(w->size[1] * run_of(w)) / 16;
    static const int shapes[][2] = {{4, 1}, {8, 1}, {2, 2}, {4, 2}, {8, 2},
                                    {2, 4}, {4, 4}, {3, 3}, {5, 3}};
    tbi_variants variants = {0};
    tbi_list_stem_wgmma(&typical, &variants);
    for (int i = 0; i < TBI_COUNT(shapes); i++) {
        tbi_stem_tiling v = {
            .variant.make = make_stem, .warps = shapes[i][0], .fragments = shapes[i][1]};
        if (v.fragments * tile_n > 256 ||
            shared_bytes(p, (int64_t)v.warps * v.fragments) > target->device->max_shared)
            continue;
        /* Clocks for a block: its patch, its reads of shared memory and weights, its results. */
        double block = (double)patch_bytes(w, (int64_t)v.warps * v.fragments) / 16 +
                       v.warps * (steps * (4 * v.fragments + tile_n / 4) + v.fragments * tile_n);
        double blocks = ceil((double)blocks_of(&typical, &v) / target->device->cores);
        v.variant.seconds = (blocks * block + block * 4 / v.warps) *
                                (v.fragments > 2 ? 1.6
                                 : v.warps == 4  ? 1
                                                 : 1.15) /
                                TBI_CLOCK +
                            TBI_LAUNCH_SECONDS;
        tbi_offer(&variants, &v.variant, sizeof v);
    }
    return tbi_emit_fastest(&p->job, p, variants);
}

tbi_stem tbi_stem_of(tbi_job job) {
    const tbi_window *w = &job.kernel->anchor->attr.conv.window;
    const tbi_window no_pool = {.batch = w->batch,
                                .out = {1, w->out[1], w->out[2]},
                                .size = {1, 1, 1},
                                .stride = {1, 1, 1}};
    return (tbi_stem){.job = job, .pool = no_pool};
}

static tb_status emit_stem(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_stem stem = tbi_stem_of((tbi_job){target, plan, kernel});
    return tbi_emit_stem(&stem);
}

const tbi_impl tbi_tensor_stem = {.name = "tensor_stem",
                                  .op = OP_CONV,
                                  .epilogue = true,
                                  .narrow = true,
                                  .cost = stem_cost,
                                  .pack = pack_stem,
                                  .emit = emit_stem};
