/* The host side of wgmma.cu. */
#include <math.h>

#include "gpu/cuda/hopper.h"
#include "gpu/cuda/stem/stem.h"

static const tbi_window *window_of(const tbi_stem *p) {
    return &p->job.kernel->anchor->attr.conv.window;
}

/* Results of the convolution along one axis of a tile. */
static int64_t side_of(const tbi_stem *p, const tbi_stem_tiling *t, int axis) {
    int64_t side = 2 * (int64_t)((axis == 1 ? t->pools_h : t->pools_w) - 1) + p->pool.size[axis];
    return axis == 1 ? side : tbi_round_up(side, 8);
}

static int64_t steps_of(const tbi_window *w) {
    return w->size[1] * tbi_ceil_div(w->size[2], 4);
}

static int64_t shared_bytes(const tbi_stem *p, const tbi_stem_tiling *t) {
    const tbi_window *w = window_of(p);
    return 8 * (2 * (side_of(p, t, 1) - 1) + w->size[1]) *
           (2 * (side_of(p, t, 2) - 1) + tbi_round_up(w->size[2], 4));
}

static int64_t blocks_of(const tbi_stem *p, const tbi_stem_tiling *t) {
    return p->pool.batch * tbi_ceil_div(p->pool.out[1], t->pools_h) *
           tbi_ceil_div(p->pool.out[2], t->pools_w);
}

static int64_t filter_tiles(const tbi_stem *p) {
    return tbi_ceil_div(p->job.kernel->anchor->attr.conv.filters, 64);
}

static int64_t resident_of(const tbi_stem *p, const tbi_stem_tiling *t) {
    int64_t registers = 4 * steps_of(window_of(p)) + tbi_max(3 * side_of(p, t, 2) / 4, 50) + 20;
    return tbi_min(512 / tbi_round_up(registers, 8),
                   p->job.target->device->max_shared / (shared_bytes(p, t) + 1024));
}

static double estimate(const tbi_stem *p, const tbi_stem_tiling *t) {
    const double rows = (double)side_of(p, t, 1), width = (double)side_of(p, t, 2);
    const double blocks =
        ceil((double)(blocks_of(p, t) * filter_tiles(p)) / p->job.target->device->cores);
    const double products = rows * (double)steps_of(window_of(p)) * fmax(width, 32) / 2;
    const double copies = (double)shared_bytes(p, t) / 60;
    const double alone = products + rows * (4 * width + 150) + 2 * copies + 900 * ceil(width / 62);
    return TBI_LAUNCH_SECONDS / 2 +
           tbi_overlapped(blocks * (products + copies / 2),
                          ceil(blocks / (double)resident_of(p, t)) * alone) /
               TBI_CLOCK;
}

static tbi_epilogue_info epilogue_of(const tbi_stem *p) {
    const tbi_node *conv = p->job.kernel->anchor;
    return (conv->dtype == TB_I32 ? tbi_study_scaled_epilogue
                                  : tbi_study_epilogue)(&p->job, conv->attr.conv.filters, 2);
}

/* Whether the kernel stores a NaN wherever its anchor's result is one. */
static bool keeps_nan(const tbi_kernel *kernel) {
    bool keeps[TBI_MAX_INSTRS] = {0};
    for (int i = 0; i < kernel->instr_count; i++) {
        const int *in = kernel->instrs[i].in;
        switch (kernel->instrs[i].op) {
        case OP_RESULT: keeps[i] = true; break;
        case OP_WHERE: keeps[i] = keeps[in[1]] && keeps[in[2]]; break;
        case OP_ADD:
        case OP_SUB:
        case OP_MUL:
        case OP_MINIMUM:
        case OP_MAXIMUM: keeps[i] = keeps[in[0]] || keeps[in[1]]; break;
        case OP_RELU:
        case OP_SILU:
        case OP_GELU:
        case OP_GELU_TANH:
        case OP_HARD_SWISH:
        case OP_CAST:
        case OP_STORE: keeps[i] = keeps[in[0]] && tbi_is_float(kernel->instrs[i].dtype); break;
        default: break;
        }
    }
    return keeps[tbi_only_instr(kernel, OP_STORE) - kernel->instrs];
}

static bool suits(const tbi_stem *p) {
    const tbi_window *w = window_of(p);
    const tbi_kernel *kernel = p->job.kernel;
    const tbi_epilogue_info epilogue = epilogue_of(p);
    /* The epilogue is not told the row, so it may only read values of columns. */
    bool can = p->job.target->device->has_wgmma && p->pooled &&
               (kernel->anchor->dtype == TB_I32 || keeps_nan(kernel)) && w->dilation[1] == 1 &&
               steps_of(w) <= 16 &&
               kernel->access_count == 1 + (epilogue.bias != NULL) + epilogue.vector_count &&
               tbi_plan_constant(p->job.plan, kernel->operands[TBI_WEIGHTS].buffer);
    for (int i = 1; i < 3; i++)
        can &= w->stride[i] == 2 && p->pool.size[i] > 1;
    return can;
}

/* In the order of wgmma's left operand, with two neighbouring filters for each thread. */
void tbi_pack_stem_wgmma(tbi_stem *p) {
    if (!suits(p))
        return;
    tb_graph *g = p->job.plan->graph;
    const tbi_window *w = window_of(p);
    tb_value k =
        tbi_pad_to(g, tbi_pad_to(g, tbi_stem_weights(p), 3, 4), 2, tbi_round_up(w->size[2], 4));
    k = tbi_reshape(g, tbi_pad_to(g, k, 0, 64 * filter_tiles(p)),
                    TBI_SHAPE(filter_tiles(p), 32, 2, steps_of(w), 2, 4, 2));
    k = tbi_permute(g, k, (const int64_t[]){0, 3, 1, 5, 4, 2, 6});
    p->wgmma_weights = tbi_plan_add_constant(p->job.plan, tbi_dense(g, k));
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_stem *p = problem;
    const tbi_stem_tiling *t = variant;
    const tb_dtype dtype = tbi_halves_for(p->job.kernel->anchor->dtype);
    tbi_gpu_source s;
    tbi_stem_begin(
        &s, p,
        tbi_arena_printf(&p->job.plan->arena, "stem_pool_wgmma_%dx%d", t->pools_h, t->pools_w),
        epilogue_of(p));
    tbi_gpu_buffer(&s, "weights", p->wgmma_weights, 0, false);
    TBI_GPU_DEFINE(&s, {"POOLS_H", t->pools_h}, {"POOLS_W", t->pools_w},
                   {"TILE_W", side_of(p, t, 2)}, {"TB_MIN_BLOCKS", resident_of(p, t)},
                   {"SHARED_BYTES", shared_bytes(p, t)});
    tbi_define_multiply(&s, dtype, dtype, (int)side_of(p, t, 2), TBI_FROM_REGISTERS);
    tbi_gpu_include(&s, "cuda/hopper.cuh");
    tbi_gpu_include(&s, "cuda/stem/wgmma.cu");
    /* compute-sanitizer does not know that the windows overlap, and takes wgmma to read further. */
    int64_t slack = 16 * side_of(p, t, 2);
    tbi_geometry geometry = {.grid = {(uint32_t)blocks_of(p, t), (uint32_t)filter_tiles(p)},
                             .block = {128},
                             .shared = (uint32_t)(shared_bytes(p, t) + slack)};
    return tbi_gpu_make_step(&s, &geometry, step);
}

void tbi_list_stem_wgmma(const tbi_stem *p, tbi_variants *tilings) {
    static const int heights[] = {1, 2, 3, 4, 5, 7}, widest[] = {15, 31, 59};
    if (!suits(p))
        return;
    for (int i = 0; i < TBI_COUNT(heights) * TBI_COUNT(widest); i++) {
        /* Wide tiles would waste too much at some widths. */
        if (tbi_has_open_sides(p) && i % TBI_COUNT(widest))
            continue;
        int64_t across = tbi_ceil_div(p->pool.out[2], widest[i % TBI_COUNT(widest)]);
        tbi_stem_tiling t = {.pools_h = heights[i / TBI_COUNT(widest)],
                             .pools_w = (int)tbi_ceil_div(p->pool.out[2], across)};
        t.variant = (tbi_variant){make_step, estimate(p, &t), 1 + i % TBI_COUNT(widest)};
        tbi_offer(tilings, &t.variant, sizeof t);
    }
}
