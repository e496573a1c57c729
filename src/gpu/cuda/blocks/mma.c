/* The host side of mma.cu. */
#include <math.h>

#include "gpu/cuda/blocks/blocks.h"
#include "gpu/sizing.h"

enum { WORKING_REGISTERS = 52, MOST_FRAGMENTS = 14, MOST_STAGES = 24, MOST_ROWS = 32 };

static int64_t blocks_of(const tbi_block_product *p, const tbi_block_tiling *t) {
    return tbi_ceil_div(p->rows, t->tile_m) * tbi_ceil_div(p->records, t->fragments);
}

/* A step of the rows. */
static int64_t row_bytes(const tbi_block_tiling *t) {
    return (int64_t)t->tile_m * (2 * TBI_RECORD_CHANNELS + 16);
}

/* The sums of a warp take the place of its ring at the end. */
static int64_t shared_bytes(const tbi_block_product *p, const tbi_block_tiling *t) {
    return t->warps * tbi_max(t->b_stages * p->record_bytes + row_bytes(t),
                              (int64_t)4 * t->tile_m * (TBI_RECORD_FILTERS * t->fragments + 4));
}

double tbi_estimate_blocks_mma(const tbi_block_product *p, const tbi_block_tiling *t) {
    const double cores = p->job.target->device->cores, blocks = (double)blocks_of(p, t);
    const double sharing = ceil(blocks / cores), resident = fmin(sharing, t->blocks_a_core);
    const double row_tiles = ceil(t->tile_m / 8.0), rows = fmin(t->tile_m, (double)p->rows);
    const double turns = (double)tbi_ceil_div(p->steps, t->warps);

    /* For one step of one warp. */
    const double instructions =
        t->fragments * (tbi_widening_instructions(p) + 30) + 3 * t->tile_m + 10;
    const double bytes = t->fragments * (double)p->record_bytes + rows * 2 * TBI_RECORD_CHANNELS;
    /* Clocks of a core. */
    const double busy =
        sharing * (double)p->steps *
        tbi_overlapped(fmax(instructions / 2.2, 47 * row_tiles * t->fragments), bytes / 60);
    const double alone =
        turns * fmax(fmax(2 * instructions + 200 * (row_tiles - 1) * t->fragments, 1000),
                     1100.0 * t->fragments / t->b_stages) +
        10 * t->warps * ceil(rows * t->fragments / 2 / t->warps) + 500;
    /* Each block that has no room beside the kernel before starts with empty rings. */
    const bool overlaps = p->job.target->device->overlaps_launches;
    const double start = !overlaps || sharing < t->blocks_a_core ? 0.8e-6
                         : t->blocks_a_core > 1                  ? 1.6e-6
                                                                 : 2.8e-6;
    return start + tbi_overlapped(tbi_overlapped(busy, sharing / resident * alone) / TBI_CLOCK,
                                  tbi_blocks_memory_seconds(p));
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_block_product *p = problem;
    const tbi_block_tiling *t = variant;
    tbi_gpu_source s;
    tbi_blocks_begin(&s, p, t,
                     tbi_arena_printf(&p->job.plan->arena, "blocks_mma_%dx%d_warps%d_by%d",
                                      t->tile_m, TBI_RECORD_FILTERS * t->fragments, t->warps,
                                      t->blocks_a_core),
                     1);
    tbi_gpu_operand(&s, "data", TBI_DATA);
    tbi_gpu_define_size_if(&s, p->pitch != p->depth, "PITCH", p->pitch);
    TBI_GPU_DEFINE(&s, {"WARPS", t->warps}, {"STAGES", t->b_stages},
                   {"SHARED_BYTES", shared_bytes(p, t)});
    tbi_gpu_include(&s, "cuda/blocks/mma.cu");
    const tbi_geometry geometry = {.grid = {(uint32_t)blocks_of(p, t)},
                                   .block = {32 * (uint32_t)t->warps},
                                   .shared = (uint32_t)shared_bytes(p, t)};
    return tbi_gpu_make_step(&s, &geometry, step);
}

static void consider(const tbi_block_product *p, tbi_block_tiling t, tbi_variants *tilings) {
    const int64_t room = tbi_shared_share(p->job.target, t.blocks_a_core);
    const int64_t records = tbi_ceil_div(p->steps, t.warps) * t.fragments;
    const int64_t registers =
        WORKING_REGISTERS + 2 * t.tile_m + 4 * tbi_ceil_div(t.tile_m, 8) * (t.fragments + 1);
    t.b_stages = (int)tbi_min(tbi_min(records, MOST_STAGES),
                              (room / t.warps - row_bytes(&t)) / p->record_bytes);
    if (t.b_stages < tbi_min(records, 3) || shared_bytes(p, &t) > room ||
        registers > tbi_min(2048 / t.warps / t.blocks_a_core, 255) ||
        (t.warps > 4 && t.warps / 2 >= p->steps))
        return;
    t.variant = (tbi_variant){make_step, tbi_estimate_blocks_mma(p, &t),
                              -(t.warps + 32 * t.blocks_a_core + 256 * t.tile_m)};
    tbi_offer(tilings, &t.variant, sizeof t);
}

void tbi_list_blocks_mma(const tbi_block_product *p, tbi_variants *tilings) {
    /* Warps, and blocks that fit a core. With two, the next kernel has room to start early. */
    static const int shapes[][2] = {{4, 2}, {8, 2}, {12, 2}, {16, 2}, {8, 1}, {16, 1}};
    const int rows = (int)tbi_min(tbi_power_above(tbi_max(p->rows, 2)), MOST_ROWS);
    for (int tile_m = rows < 16 ? rows : rows / 2; tile_m <= rows; tile_m *= 2)
        for (int fragments = 1; fragments <= tbi_min(p->records, MOST_FRAGMENTS); fragments++)
            for (int i = 0; i < TBI_COUNT(shapes); i++)
                consider(p,
                         (tbi_block_tiling){.tile_m = tile_m,
                                            .fragments = fragments,
                                            .warps = shapes[i][0],
                                            .blocks_a_core = shapes[i][1]},
                         tilings);
}
