/* The host side of wgmma.cu. */
#include <math.h>

#include "gpu/cuda/blocks/blocks.h"
#include "gpu/cuda/hopper.h"

enum { BARRIER_BYTES = 1024, MOST_STAGES = 12, FRAGMENT_REGISTERS = 46, WORKING_REGISTERS = 12 };

static int tile_records(const tbi_block_tiling *t) {
    return t->warps * t->fragments;
}

static int64_t column_tiles(const tbi_block_product *p, const tbi_block_tiling *t) {
    return tbi_ceil_div(p->records, tile_records(t));
}

static int64_t tiles_of(const tbi_block_product *p, const tbi_block_tiling *t) {
    return tbi_ceil_div(p->rows, t->tile_m) * column_tiles(p, t);
}

static int64_t blocks_of(const tbi_block_product *p, const tbi_block_tiling *t) {
    return tbi_min(tiles_of(p, t), (int64_t)p->job.target->device->cores * t->blocks_a_core);
}

/* A stage of the rows holds half a step. */
static int64_t a_bytes(const tbi_block_tiling *t) {
    return (int64_t)t->tile_m * TBI_RECORD_CHANNELS;
}

static int64_t b_bytes(const tbi_block_product *p, const tbi_block_tiling *t) {
    return tile_records(t) * p->record_bytes;
}

double tbi_estimate_blocks_wgmma(const tbi_block_product *p, const tbi_block_tiling *t) {
    const double cores = p->job.target->device->cores, blocks = (double)blocks_of(p, t);
    const double turns = ceil((double)tiles_of(p, t) / blocks), sharing = ceil(blocks / cores);
    const double groups = sharing * t->warps / 4;

    /* Clocks of a core for one step. */
    const double products = t->fragments * 4.0 * t->tile_m;
    const double widening = t->fragments * (tbi_widening_instructions(p) + 16) + 50;
    const double fetched =
        sharing * (double)(2 * a_bytes(t) + b_bytes(p, t)) / fmin(90, 6000 / fmin(blocks, cores));
    const double step =
        tbi_overlapped(tbi_overlapped(groups * tbi_overlapped(products, 1.6 * widening), fetched),
                       2 * widening + 150);
    const double epilogue =
        groups * t->fragments * t->tile_m * (p->epilogue.instructions + 2 * p->epilogue.bytes) +
        500;
    return 1.5e-6 + tbi_overlapped(turns * ((double)p->steps * step + epilogue) / TBI_CLOCK,
                                   tbi_blocks_memory_seconds(p));
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_block_product *p = problem;
    const tbi_block_tiling *t = variant;
    const tb_dtype dtype = p->job.kernel->anchor->dtype;
    const tbi_access *data = &p->job.kernel->operands[TBI_DATA];
    const int consumers = t->warps / 4;
    tbi_gpu_source s;
    tbi_blocks_begin(&s, p, t,
                     tbi_arena_printf(&p->job.plan->arena, "blocks_wgmma_%dx%d_groups%d_by%d",
                                      t->tile_m, TBI_RECORD_FILTERS * tile_records(t), consumers,
                                      t->blocks_a_core),
                     p->filters % 2 ? 1 : 2);
    tbi_tensor_map map = tbi_map_of_rows(dtype, p->depth, 128, t->tile_m);
    tbi_add_axis(&map, p->rows, p->pitch);
    tbi_add_axis(&map, 1, p->rows * p->pitch);
    tbi_gpu_tensor_map(&s, "data", data->buffer, data->view.offset * map.element_size, &map);
    tbi_add_hopper(&s, consumers, t->blocks_a_core);
    TBI_GPU_DEFINE(
        &s, {"CONSUMERS", consumers}, {"A_STAGES", t->a_stages}, {"B_STAGES", t->b_stages},
        {"PANEL", tbi_dividing_panel(column_tiles(p, t),
                                     tbi_most_panel(p->job.target, p->steps * b_bytes(p, t)))});
    tbi_define_multiply(&s, dtype, dtype, t->tile_m, TBI_FROM_REGISTERS);
    return tbi_make_spread_step(
        &s, "cuda/blocks/wgmma.cu", &t->variant, blocks_of(p, t),
        tbi_hopper_threads(consumers, t->blocks_a_core),
        t->a_stages * a_bytes(t) + t->b_stages * b_bytes(p, t) + BARRIER_BYTES, step);
}

static void consider(const tbi_block_product *p, tbi_block_tiling t, tbi_variants *tilings) {
    const int consumers = t.warps / 4;
    const int64_t room = tbi_shared_share(p->job.target, t.blocks_a_core) - BARRIER_BYTES;
    t.b_stages = (int)tbi_min(room / (2 * a_bytes(&t) + b_bytes(p, &t)), MOST_STAGES);
    t.a_stages = (int)tbi_min((room - t.b_stages * b_bytes(p, &t)) / a_bytes(&t), MOST_STAGES);
    if (t.b_stages < 2 || !tbi_hopper_can_multiply(consumers, t.blocks_a_core, t.tile_m) ||
        t.fragments * (t.tile_m / 2 + FRAGMENT_REGISTERS) + WORKING_REGISTERS >
            tbi_hopper_registers(consumers, t.blocks_a_core))
        return;
    t.variant = (tbi_variant){make_step, tbi_estimate_blocks_wgmma(p, &t),
                              consumers + 8 * t.fragments + 32 * t.blocks_a_core};
    tbi_offer(tilings, &t.variant, sizeof t);
}

void tbi_list_blocks_wgmma(const tbi_block_product *p, tbi_variants *tilings) {
    /* Warp groups, their fragments, and blocks that fit a core. */
    static const int shapes[][3] = {{1, 1, 2}, {1, 1, 1}, {2, 1, 1},
                                    {3, 1, 1}, {4, 1, 1}, {2, 2, 1}};
    static const int heights[] = {16, 32, 64, 96, 128, 176, 256};
    for (int i = 0; p->job.target->device->has_wgmma && i < TBI_COUNT(heights); i++)
        for (int j = 0; j < TBI_COUNT(shapes) && (i == 0 || heights[i - 1] < p->rows); j++)
            consider(p,
                     (tbi_block_tiling){.hopper = true,
                                        .tile_m = heights[i],
                                        .warps = 4 * shapes[j][0],
                                        .fragments = shapes[j][1],
                                        .blocks_a_core = shapes[j][2]},
                     tilings);
}
