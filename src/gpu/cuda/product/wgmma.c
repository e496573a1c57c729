/* The host side of wgmma.cu: which tilings fit, what each should take, and its launch. */
#include <math.h>

#include "gpu/cuda/hopper.h"
#include "gpu/cuda/product/product.h"
#include "gpu/cuda/product/tma.h"

enum {
    MAX_STAGES = 24,
    BARRIER_BYTES = 2048,
    RUN_DEPTH = 512,       /* see tbi_sums_in_runs */
    WORKING_REGISTERS = 40 /* what a consumer needs beside its sums and early loads */
};

/* What follows from a tiling. */
typedef struct layout {
    int64_t grid[3];
    int64_t tile_m, a_rows, a_bytes, b_bytes;
    int64_t extra_bytes;  /* beside the rings: the inbox of a split, and the epilogue's vectors */
    int64_t loads, steps; /* of activations and of weights, for one block's share of a tile */
    int64_t tiles_n, tiles;
    int consumers, cluster;
} layout;

static int64_t taps_a_load(const tbi_window *w, int halo) {
    return (halo > 1 ? w->size[1] : 1) * (halo ? w->size[2] : 1);
}

static int64_t loads_of(const tbi_gpu_product *p, const tbi_tiling *t) {
    return p->channel_blocks * p->taps / taps_a_load(&p->window, t->halo);
}

static layout layout_of(const tbi_gpu_product *p, const tbi_tiling *t) {
    const tbi_window *w = &p->window;
    layout l = {.consumers = t->teams * t->team, .cluster = t->paired ? 2 : t->split};
    tbi_grid_of(w, t->halo, l.grid);
    l.a_rows = l.tile_m = (int64_t)64 * t->fragments * t->team;
    for (int i = 3 - t->halo; i < 3; i++)
        l.a_rows += (w->size[i] - 1) * w->dilation[i] * (i == 1 ? l.grid[2] : 1);
    l.a_bytes = tbi_round_up(l.a_rows * p->block_bytes, 1024);
    l.b_bytes = (int64_t)t->tile_n * p->block_bytes * (p->terms > 1 ? 3 : 2) / 2;
    l.extra_bytes = tbi_vector_bytes(&p->epilogue, (int64_t)4 * l.consumers, t->tile_n);
    if (t->split > 1)
        l.extra_bytes += tbi_round_up(l.tile_m / 8, t->split) * t->tile_n * 32;
    l.loads = tbi_ceil_div(loads_of(p, t), t->split);
    l.steps = l.loads * taps_a_load(w, t->halo);
    l.tiles_n = p->groups * tbi_ceil_div(p->filters, t->tile_n);
    l.tiles = p->batch * l.tiles_n *
              tbi_ceil_div(w->batch * l.grid[0] * l.grid[1] * l.grid[2], l.tile_m << t->paired);
    return l;
}

/* A ring that is refilled needs a few stages. */
static bool has_enough_stages(const tbi_tiling *t, const layout *l, int64_t turns) {
    return t->a_stages >= tbi_min(t->halo ? 2 : 3, l->loads * turns) &&
           t->b_stages >= (t->resident ? l->steps : tbi_min(3, l->steps * turns));
}

/* Shares the memory out between the rings. */
static bool fit_stages(const tbi_gpu_product *p, const layout *l, int64_t turns, tbi_tiling *t) {
    int64_t room =
                tbi_shared_share(p->job.target, t->blocks_a_core) - BARRIER_BYTES - l->extra_bytes,
            a, b;
    if (t->resident) {
        b = l->steps;
        a = (room - b * l->b_bytes) / l->a_bytes;
    } else if (t->halo) {
        a = t->halo > 1 ? 2 : tbi_max(2, room / (l->a_bytes + l->steps / l->loads * l->b_bytes));
        a = tbi_min(a, l->loads * turns);
        b = (room - a * l->a_bytes) / l->b_bytes;
    } else {
        a = b = room / (l->a_bytes + l->b_bytes);
    }
    t->a_stages = (int)tbi_min(tbi_min(a, MAX_STAGES), l->loads * turns);
    t->b_stages = (int)tbi_min(tbi_min(b, (int64_t)3 * MAX_STAGES), l->steps * turns);
    t->shared =
        (int)(t->a_stages * l->a_bytes + t->b_stages * l->b_bytes + l->extra_bytes + BARRIER_BYTES);
    return has_enough_stages(t, l, turns);
}

/* Large clusters cannot use the cores that are left over in each cluster of the chip. */
static double blocks_sharing_a_core(const tbi_gpu_product *p, const tbi_tiling *t) {
    const bool fills_cores = p->terms > 1 && t->blocks_a_core == 1;
    const double usable = t->split == 6 && fills_cores ? 0.8
                          : t->split > 6               ? 0.85
                          : t->split > 2               ? 0.91
                                                       : 1;
    return ceil(t->blocks / (p->job.target->device->cores * usable));
}

/* The constants are a least-squares fit to timings on an H100. */
static double estimate(const tbi_gpu_product *p, const tbi_tiling *t, const layout *l,
                       int64_t turns) {
    const double cores = p->job.target->device->cores, block = p->block_bytes;
    const double sharing = blocks_sharing_a_core(p, t), busy = fmin(t->blocks, cores);
    const double steps = (double)l->steps, loads = (double)l->loads;
    const double elements = (double)l->tile_m * t->tile_n, a_bytes = loads * (double)l->a_bytes;
    const double refill = t->resident ? 0 : steps * (double)l->b_bytes;

    /* Clocks of a core for one tile. */
    double products = steps * elements * block / 4096;
    double operands =
        (steps * t->fragments * t->team * (64 + t->tile_n) * block + a_bytes + refill) / 128;
    double fetched = tbi_overlapped((a_bytes + refill / (1 + t->paired)) / fmin(120, 7200 / busy),
                                    1.6 * a_bytes / block);
    double work = tbi_overlapped(tbi_overlapped(products, 0.4 * operands), fetched) * sharing *
                  (!t->paired  ? 1
                   : turns > 4 ? 1.06
                               : 1.1);
    double a_waits = t->a_stages < l->loads * turns ? loads / fmax(t->a_stages - 1, 1) : 0;
    double b_waits = t->resident ? 0 : steps / fmax(t->b_stages - 1, 1);
    double main = tbi_overlapped(tbi_overlapped(work, 800 * fmax(a_waits, b_waits)), steps * 170);
    double epilogue = elements / t->split * sharing *
                      tbi_overlapped(1.1 * p->epilogue.instructions / 128, p->epilogue.bytes / 70);
    double alone = 0.9 * epilogue / sqrt(t->team * sharing) + 65;
    if (p->epilogue.bias && !t->epilogue.bias)
        alone += 4.0 * t->tile_n;
    if (p->epilogue.residual)
        alone += 160 * log2(t->tile_n / 32.0 / fmax(t->epilogue.early_chunks, 0.25));
    double both = tbi_overlapped(main, (t->teams > 2 ? 0.9 : 1) * epilogue),
           turn = fmax(both, (main + alone) / t->teams);
    if (t->teams == 1 && sharing > 1)
        turn = (turn + both) / 2;

    double clocks =
        (double)(turns - 1) * turn + main + alone + (t->paired ? 50 : 0) + (sharing > 1 ? 600 : 0);
    if (t->split > 1)
        clocks += 90 + elements / 3 + 70.0 * t->split;
    /* A block that fills its core cannot fetch weights while the kernel before still runs. */
    if (t->resident && t->shared > p->job.target->device->max_shared / 2)
        clocks += steps * (double)l->b_bytes / 185;
    return 0.93e-6 + tbi_overlapped(clocks / TBI_CLOCK, tbi_product_memory_seconds(p)) +
           0.85 * alone / TBI_CLOCK;
}

/* The same for f32 as bf16 terms, where the products outweigh all copies. A warp group cannot
 * split and multiply at once, so it needs others to keep the tensor cores busy. */
static double estimate_bf16x6(const tbi_gpu_product *p, const tbi_tiling *t, const layout *l,
                              int64_t turns) {
    const double sharing = blocks_sharing_a_core(p, t), depth = p->block_bytes / 4.0;
    const double products = t->tile_n * depth * 3 / 16;
    const double main = (double)l->steps * (t->paired ? 1.01 : 1) *
                        tbi_overlapped(sharing * t->team * (products + 160), products + 450);
    const double elements = (double)l->tile_m * t->tile_n;
    const double epilogue =
        elements / t->split * (p->epilogue.instructions / 30 + p->epilogue.bytes / 340);
    const double turn = main + epilogue * (t->teams > 1 ? 0.65 : sharing);
    double clocks = (double)(turns - 1) * turn + main + epilogue + (sharing > 1 ? 1600 : 0);
    if (t->split > 1)
        clocks += elements / 4 + 200.0 * t->split;
    return 1.04e-6 + tbi_overlapped(clocks / TBI_CLOCK, tbi_product_memory_seconds(p));
}

/* With bytes, products are too quick to hide reading the rows once for each of many narrow panels.
 * So the panels need not divide the tiles. */
static int64_t panel_of(const tbi_gpu_product *p, const tbi_tiling *t, const layout *l) {
    if (t->resident)
        return l->tiles_n;
    const int64_t most = tbi_most_panel(p->job.target, l->steps * l->b_bytes);
    if (tbi_is_byte(p->dtype) && p->batch == 1 && !p->open_matrices)
        return tbi_ceil_div(l->tiles_n, tbi_ceil_div(l->tiles_n, most));
    return tbi_dividing_panel(l->tiles_n, most);
}

/* The sums of one block of channels, and its split activations. */
static int bf16x6_registers(const tbi_gpu_product *p, const tbi_tiling *t) {
    return p->terms > 1 ? t->tile_n / 2 + 24 * p->block_bytes / 64 - 8 : 0;
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_gpu_product *p = problem;
    const tbi_tiling *t = variant;
    static const char *const halos[] = {"", "_rowhalo", "_halo"};
    layout l = layout_of(p, t);
    int threads = tbi_hopper_threads(l.consumers, t->blocks_a_core);
    const char *name =
        tbi_arena_printf(&p->job.plan->arena, "wgmma%s_%dx%d_teams%dx%d_split%d_by%d%s%s%s",
                         p->terms > 1 ? "_bf16x6" : "", (int)l.tile_m, t->tile_n, t->teams, t->team,
                         t->split, t->blocks_a_core, halos[t->halo], t->resident ? "_resident" : "",
                         t->paired ? "_paired" : "");
    tbi_gpu_source s;
    tbi_product_begin(&s, p, t, name, l.grid);
    tbi_add_hopper(&s, l.consumers, t->blocks_a_core);
    tbi_add_rows(&s, p, l.a_rows, l.grid);
    tbi_add_weights(&s, "weights", p, p->job.kernel->operands[TBI_WEIGHTS].buffer,
                    t->tile_n >> t->paired, 1);
    tbi_gpu_define(&s, "HALO", t->halo);
    tbi_gpu_define(&s, "RESIDENT", t->resident);
    tbi_gpu_define(&s, "PAIRED", t->paired);
    tbi_gpu_define(&s, "SPLIT", t->split);
    tbi_gpu_define(&s, "TEAMS", t->teams);
    tbi_gpu_define(&s, "TEAM", t->team);
    const int64_t panel = panel_of(p, t, &l);
    tbi_gpu_define(&s, "LAST_PANEL", l.tiles_n % panel);
    tbi_gpu_define_divisor(&s, p->open_matrices, "PANEL", panel);
    tbi_gpu_define_divisor(&s, p->open_matrices, "PANELS", l.tiles_n / panel);
    tbi_gpu_define_divisor(&s, p->open_matrices, "TILES_N", l.tiles_n);
    tbi_gpu_define(&s, "A_ROWS", l.a_rows);
    tbi_gpu_define(&s, "A_STAGES", t->a_stages);
    tbi_gpu_define(&s, "B_STAGES", t->b_stages);
    tbi_gpu_define_size(&s, "BLOCKS", t->blocks);
    tbi_gpu_define_divisor(&s, true, "TILES_M", l.tiles / l.tiles_n / p->batch);
    tbi_gpu_define(&s, "ONE_TURN", t->turns == 1);
    tbi_gpu_define(&s, "REFILLS",
                   !t->resident || t->a_stages < t->turns * l.loads || (s.open && t->turns > 1));
    tbi_gpu_define(&s, "RUN_STEPS", tbi_sums_in_runs(p) ? RUN_DEPTH / p->block_bytes : 0);
    tbi_gpu_define(&s, "LATE_LOADS", t->late_loads);
    tbi_gpu_define(&s, "TERM_BYTES", l.b_bytes / p->terms);
    tbi_define_multiply(&s, p->terms > 1 ? TB_BF16 : p->dtype, tbi_weight_dtype(p), t->tile_n,
                        p->terms > 1 ? TBI_FROM_REGISTERS : TBI_FROM_MEMORY);
    if (p->terms > 1)
        tbi_gpu_include(&s, "cuda/product/bf16x6.cuh");
    TBI_TRY(tbi_make_spread_step(&s, "cuda/product/wgmma.cu", &t->variant, t->blocks, threads,
                                 t->shared, step));
    step->geometry.cluster = l.cluster > 1 ? (uint32_t)l.cluster : 0;
    return TB_OK;
}

static int spare_registers(const tbi_gpu_product *p, const tbi_tiling *t) {
    const int for_run = tbi_sums_in_runs(p) ? t->tile_n / 2 : 0;
    return tbi_hopper_registers(t->teams * t->team, t->blocks_a_core) -
           t->fragments * t->tile_n / 2 - WORKING_REGISTERS - bf16x6_registers(p, t) -
           (int)tbi_max(for_run, tbi_vector_registers(&p->epilogue));
}

/* The clusters that share out the tiles. Zero if resident weights cannot stay with their blocks. */
static int64_t workers_of(const tbi_gpu_product *p, const tbi_tiling *t, const layout *l) {
    const int64_t workers = (int64_t)p->job.target->device->cores * t->blocks_a_core / l->cluster;
    if (t->resident && l->tiles > workers)
        return p->batch == 1 ? workers / l->tiles_n * l->tiles_n : 0;
    return workers;
}

/* Sets the launch, the early loads and the estimate of a tiling whose rings are settled. */
static void complete(const tbi_gpu_product *p, tbi_tiling *t, const layout *l, int64_t workers) {
    t->blocks = (int)tbi_min(l->tiles, workers) * l->cluster;
    t->epilogue = p->epilogue;
    tbi_fit_early_loads(&t->epilogue, spare_registers(p, t), t->fragments, t->tile_n);
    t->late_loads = (p->terms > 1 || tbi_sums_in_runs(p)) &&
                    (t->epilogue.bias != p->epilogue.bias ||
                     (p->epilogue.residual && t->epilogue.early_chunks < t->tile_n / 32));
    if (t->late_loads) {
        t->epilogue = p->epilogue;
        t->epilogue.early_chunks = t->tile_n / 32;
        if (p->terms == 1)
            tbi_fit_early_loads(&t->epilogue,
                                spare_registers(p, t) + t->tile_n / 2 -
                                    tbi_vector_registers(&p->epilogue),
                                1, t->tile_n);
    }
    t->variant.seconds =
        (p->terms > 1 ? estimate_bf16x6 : estimate)(p, t, l, tbi_ceil_div(l->tiles, workers));
}

/* A tiling for one turn cannot take a second. Any other can take any number, though with too few
 * it has teams and stages to start that do nothing. */
bool tbi_adapt_wgmma(const tbi_gpu_product *p, tbi_tiling *t) {
    const layout l = layout_of(p, t);
    const int64_t workers = workers_of(p, t, &l);
    if (workers == 0 || (t->turns == 1 && l.tiles > workers) || t->split > loads_of(p, t) ||
        !has_enough_stages(t, &l, tbi_ceil_div(l.tiles, workers)) ||
        !tbi_copies_can_follow(&p->window, t->halo))
        return false;
    complete(p, t, &l, workers);
    if (t->turns > 1 && l.tiles <= workers * tbi_max(t->teams - 1, 1))
        t->variant.seconds += TBI_LAUNCH_SECONDS / 3;
    return true;
}

static void consider(const tbi_gpu_product *p, tbi_tiling t, tbi_variants *tilings) {
    const layout l = layout_of(p, &t);
    const int64_t workers = workers_of(p, &t, &l);
    if (spare_registers(p, &t) < 0 || (tbi_sums_in_runs(p) && t.fragments > 1) ||
        (p->terms > 1 && (t.fragments > 1 || t.tile_n > 128)) ||
        !tbi_hopper_can_multiply(l.consumers, t.blocks_a_core, t.tile_n) || workers == 0 ||
        l.a_rows > (tbi_is_pointwise(&p->window) ? 256 : 1024) || t.split > loads_of(p, &t))
        return;
    int64_t turns = tbi_ceil_div(l.tiles, workers);
    if (turns < t.teams || (t.split > 1 && turns > 1) ||
        (t.paired && (t.resident || l.steps < 4 || t.blocks_a_core > 1)) ||
        !fit_stages(p, &l, turns, &t) ||
        (!t.resident && !t.paired && turns == 1 && t.b_stages == l.steps))
        return;
    /* If it needs only half a core anyway, the same tiling is listed for two blocks a core. */
    if (t.blocks_a_core == 1 && turns == 1 && t.shared < p->job.target->device->max_shared / 2 &&
        tbi_hopper_registers(l.consumers, 2) >=
            t.fragments * t.tile_n / 2 + WORKING_REGISTERS + t.tile_n / 2 + bf16x6_registers(p, &t))
        return;
    t.turns = turns;

    complete(p, &t, &l, workers);
    t.variant.make = make_step;
    t.variant.family = t.teams + 4 * t.team + 4096 * t.halo + 32 * t.paired + 64 * t.split +
                       1024 * t.blocks_a_core;
    tbi_offer(tilings, &t.variant, sizeof t);
}

static void consider_modes(const tbi_gpu_product *p, tbi_tiling t, tbi_variants *tilings) {
    static const int splits[] = {1, 2, 3, 4, 6, 8};

    for (int mode = 0; mode < 24; mode++) {
        t.resident = mode & 1;
        t.paired = mode & 2;
        t.blocks_a_core = 1 + mode / 4 % 2;
        t.halo = mode / 8;
        if ((t.halo && p->window.size[3 - t.halo] == 1) || taps_a_load(&p->window, t.halo) > 128 ||
            !tbi_copies_can_follow(&p->window, t.halo))
            continue;
        /* With two axes, the size of a load would follow the width of the picture. */
        if (t.halo > 1 && p->open_axes)
            continue;
        for (int i = 0; i < (t.paired || t.teams > 1 ? 1 : TBI_COUNT(splits)); i++) {
            t.split = splits[i];
            consider(p, t, tilings);
        }
    }
}

void tbi_list_wgmma(const tbi_gpu_product *p, tbi_variants *tilings) {
    /* The last is only for f32 as bf16 terms, which needs more warp groups at work. */
    static const int teams[][2] = {{1, 1}, {2, 1}, {3, 1}, {1, 2}, {2, 2}, {1, 3}};
    if (!p->job.target->device->has_wgmma)
        return;
    for (int tile_n = 32; tile_n <= 256; tile_n += 32)
        for (int i = 0;
             tbi_suits_columns(p, tile_n) && i < 2 * (TBI_COUNT(teams) - (p->terms == 1)); i++)
            consider_modes(p,
                           (tbi_tiling){.hopper = true,
                                        .fragments = 1 + i % 2,
                                        .tile_n = tile_n,
                                        .teams = teams[i / 2][0],
                                        .team = teams[i / 2][1]},
                           tilings);
}
