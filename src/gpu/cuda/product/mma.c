/* The host side of mma.cu. */
#include <math.h>

#include "gpu/cuda/product/product.h"

enum { WORKING_REGISTERS = 56, CORE_REGISTERS = 65536 };

static int tile_m_of(const tbi_tiling *t) {
    return 16 * t->fragments * t->team;
}

static int64_t blocks_of(const tbi_gpu_product *p, const tbi_tiling *t) {
    return p->batch * p->groups * tbi_ceil_div(p->filters, t->tile_n) *
           tbi_ceil_div(p->rows, tile_m_of(t));
}

static double estimate(const tbi_gpu_product *p, const tbi_tiling *t, int resident) {
    const double cores = p->job.target->device->cores, block = p->block_bytes;
    const double steps = (double)(p->channel_blocks * p->taps), warps = t->teams * t->team;
    const double tile_m = tile_m_of(t), elements = tile_m * t->tile_n;
    const double tiles = ceil(t->blocks / cores);

    /* Clocks of a core for one tile. */
    double products = steps * elements * block / 4096 * 1.6;
    double operands = steps * block * (tile_m * (t->teams + 1) + t->tile_n * (t->team + 1.0)) / 128;
    double fetched = steps * block * (tile_m + t->tile_n) / fmin(70, 6000 / fmin(t->blocks, cores));
    double epilogue =
        elements * tbi_overlapped(p->epilogue.instructions / 128, p->epilogue.bytes / 100);
    double busy =
        tbi_overlapped(tbi_overlapped(products, operands), fetched) + epilogue + 45 * warps;
    double alone =
        busy * fmax(1, 6 / warps) + 500 * (ceil(steps / t->a_stages) - 1) + 60 * steps + 60;
    double clocks = fmax(tiles * busy, ceil(tiles / resident) * alone);
    return 0.7e-6 + tbi_overlapped(clocks / TBI_CLOCK, 1.07 * tbi_product_memory_seconds(p));
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_gpu_product *p = problem;
    const tbi_tiling *t = variant;
    const char *name = tbi_arena_printf(&p->job.plan->arena, "mma_%dx%d_warps%dx%d_stages%d",
                                        tile_m_of(t), t->tile_n, t->team, t->teams, t->a_stages);
    tbi_gpu_source s;
    tbi_product_begin(&s, p, t, name, p->window.out);
    tbi_gpu_operand(&s, "activations", TBI_DATA);
    tbi_gpu_operand(&s, "weights", TBI_WEIGHTS);
    tbi_gpu_define(&s, "WARPS_M", t->team);
    tbi_gpu_define(&s, "WARPS_N", t->teams);
    tbi_gpu_define(&s, "STAGES", t->a_stages);
    tbi_gpu_define_size(&s, "BATCH_PITCH", p->batch_pitch);
    tbi_gpu_define_divisor(&s, p->open_matrices, "GROUP_TILES",
                           tbi_ceil_div(p->filters, t->tile_n));
    tbi_gpu_define(&s, "AHEAD",
                   t->a_stages - (p->open_matrices || p->channel_blocks * p->taps > t->a_stages));
    tbi_gpu_define_divisor(&s, true, "TILES_M", tbi_ceil_div(p->rows, tile_m_of(t)));
    return tbi_make_spread_step(&s, "cuda/product/mma.cu", &t->variant, blocks_of(p, t),
                                (int64_t)32 * t->teams * t->team, t->shared, step);
}

static int sums_of(const tbi_tiling *t) {
    return t->fragments * t->tile_n / t->teams / 2;
}

void tbi_adapt_mma(const tbi_gpu_product *p, tbi_tiling *t) {
    const int threads = 32 * t->teams * t->team, budget = sums_of(t) > 64 ? 248 : 168;
    t->epilogue = p->epilogue;
    int registers = budget - tbi_fit_early_loads(&t->epilogue,
                                                 budget - sums_of(t) - WORKING_REGISTERS -
                                                     tbi_vector_registers(&t->epilogue),
                                                 t->fragments, t->tile_n / t->teams);
    int resident = (int)tbi_min(tbi_min(CORE_REGISTERS / (registers * threads), 16),
                                (p->job.target->device->max_shared + 1024) / (t->shared + 1024));
    t->blocks = (int)blocks_of(p, t);
    t->variant = (tbi_variant){make_step, estimate(p, t, resident), -t->fragments};
}

static void consider(const tbi_gpu_product *p, tbi_tiling t, int stages, tbi_variants *tilings) {
    const int64_t steps = p->channel_blocks * p->taps;
    if (t.tile_n / t.teams % tbi_max(32, 4 * p->epilogue.neighbours) || sums_of(&t) > 128 ||
        (stages > 3 && steps < stages))
        return;
    t.a_stages = p->open_matrices ? stages : (int)tbi_min(stages, steps);
    t.shared = t.a_stages * (tile_m_of(&t) + t.tile_n) * p->block_bytes +
               tbi_vector_bytes(&p->epilogue, t.team, t.tile_n);
    if (t.shared > p->job.target->device->max_shared)
        return;
    t.blocks_a_core = 1;
    tbi_adapt_mma(p, &t);
    tbi_offer(tilings, &t.variant, sizeof t);
}

void tbi_list_mma(const tbi_gpu_product *p, tbi_variants *tilings) {
    /* Warps across, warps down, fragments. */
    static const int shapes[][3] = {{1, 2, 1}, {1, 4, 1}, {2, 2, 1}, {1, 4, 2},
                                    {2, 2, 2}, {2, 4, 2}, {2, 2, 4}, {4, 2, 4}};
    for (int tile_n = 32; tile_n <= 256; tile_n += 32) {
        for (int i = 0; tbi_suits_columns(p, tile_n) && i < TBI_COUNT(shapes); i++) {
            tbi_tiling t = {.tile_n = tile_n,
                            .teams = shapes[i][0],
                            .team = shapes[i][1],
                            .fragments = shapes[i][2]};
            consider(p, t, 3, tilings);
            consider(p, t, 6, tilings);
        }
    }
}
