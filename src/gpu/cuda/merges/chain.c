/* Merges a pointwise product with a narrow one that reads it: the host side of chain.cu. */
#include <math.h>

#include "gpu/cuda/hopper.h"
#include "gpu/cuda/merges/matching.h"
#include "gpu/cuda/product/packing.h"
#include "gpu/cuda/product/product.h"
#include "gpu/cuda/product/tma.h"

enum { BARRIER_BYTES = 1024, WORKING_REGISTERS = 32, MOST_STAGES = 8 };

typedef struct chain_tiling {
    tbi_variant variant;
    int consumers, tile_h, blocks_a_core;
    int a_stages, stages, r_stages, blocks;
    int64_t rounds; /* the most tiles of one block that its rings are made for */
    tbi_epilogue_info epilogue;
} chain_tiling;

typedef struct chain {
    tbi_gpu_product first, second;
    const tbi_instr *link;     /* the store of the first kernel that the second reads */
    bool stored;               /* whether it is still made */
    const tbi_instr *residual; /* a load of the first kernel that the copy engine makes, or NULL */
    int64_t residual_pitch;
    int first_weights, second_weights; /* their buffers */
    const tbi_kernel *hidden;          /* the first kernel */
    /* A product of bytes whose result is the first kernel's residual, if `shortcut_load` is set.
     * `first` then has the channels of both, as after the sum merge. */
    const tbi_instr *shortcut_load;
    tbi_gpu_product shortcut, beside;
    double unmerged; /* the least seconds of its kernels without this merge */
} chain;

static int64_t depth_bytes(const chain *c) {
    return c->first.channel_blocks * c->first.block_bytes;
}

/* Of a row's hidden values in one turn. */
static int turn_bytes(const chain *c, const chain_tiling *t) {
    return t->tile_h * (int)tb_dtype_size(c->first.dtype);
}

static int64_t shared_bytes(const chain *c, const chain_tiling *t) {
    int64_t tile_m = (int64_t)64 * t->consumers;
    return t->a_stages * tile_m * depth_bytes(c) + t->r_stages * tile_m * turn_bytes(c, t) +
           t->stages * (t->tile_h * depth_bytes(c) + turn_bytes(c, t) * c->second.packed_filters) +
           tbi_vector_bytes(&c->first.epilogue, 1, c->first.filters) +
           tbi_vector_bytes(&c->shortcut.epilogue, 1, c->first.filters) +
           tbi_vector_bytes(&c->second.epilogue, tile_m / 16, c->second.packed_filters) +
           BARRIER_BYTES;
}

/* Starts with the fewest stages that work, and grows the rings in turn. */
static bool fit_stages(const chain *c, chain_tiling *t, int64_t rounds) {
    const int64_t room = tbi_shared_share(c->first.job.target, t->blocks_a_core);
    const int turns = (int)(c->first.filters / t->tile_h);
    t->a_stages = (int)tbi_min(2, rounds);
    t->r_stages = c->residual ? (int)tbi_min(2, turns * rounds) : 0;
    t->stages = turns;
    if (turns > 2 * MOST_STAGES || shared_bytes(c, t) > room)
        t->stages = (int)tbi_min(2, turns);
    if (shared_bytes(c, t) > room)
        t->a_stages = 1;
    if (shared_bytes(c, t) > room)
        return false;
    int *const stages[] = {&t->r_stages, &t->stages, &t->a_stages};
    const int64_t most[] = {c->residual ? turns * rounds : 0, turns, tbi_min(3, rounds)};
    for (int i = 0; i < 3 * MOST_STAGES; i++) {
        if (*stages[i % 3] >= tbi_min(most[i % 3], MOST_STAGES))
            continue;
        ++*stages[i % 3];
        *stages[i % 3] -= shared_bytes(c, t) > room;
    }
    return true;
}

static double estimate(const chain *c, const chain_tiling *t, int64_t rounds) {
    const tbi_gpu_product *p = &c->first, *q = &c->second;
    const double cores = p->job.target->device->cores, depth = (double)depth_bytes(c) / 2;
    const double hidden = (double)p->filters, size = (double)tb_dtype_size(p->dtype);
    /* The depth and the columns count as halves, so that bytes count half. */
    const double columns = (double)q->packed_filters * size / 2;
    const double turns = hidden / t->tile_h, sharing = ceil(t->blocks / cores);
    const double groups = t->consumers * sharing;
    const double hidden_bytes =
        p->epilogue.bytes - (c->stored ? 0 : size) - (c->shortcut_load ? size : 0);

    /* Clocks of a core for the tile of one warp group. */
    const double first = hidden * depth / 32, second = hidden * columns / 32;
    const double operands = (hidden * (depth + columns) + turns * 64 * depth) / 64;
    const double middle =
        0.55 * hidden * (p->epilogue.instructions + c->shortcut.epilogue.instructions + 0.5);
    const double last = 0.55 * (double)q->packed_filters * q->epilogue.instructions;
    const double weights = 2 * hidden * (depth + columns);
    const double moved =
        64 * (2 * depth + hidden * hidden_bytes + (double)q->packed_filters * q->epilogue.bytes) *
            groups +
        (t->stages == turns ? weights / (double)rounds : weights) * sharing;
    const double busy =
        tbi_overlapped(groups * tbi_overlapped(fmax(first + second, operands), middle + last),
                       moved / fmin(60, 4800 / fmin(t->blocks, cores)));
    const double alone = first + fmax(second, 1.5 * middle) + 1.5 * last + 150 * turns + 400;
    const double bytes = p->read_bytes + (double)p->rows * (hidden * hidden_bytes +
                                                            (double)q->filters * q->epilogue.bytes);
    return 0.8e-6 + tbi_overlapped((double)rounds * tbi_overlapped(busy, alone) / TBI_CLOCK,
                                   tbi_memory_seconds(p->job.target, bytes));
}

static tb_status make_chain(const void *problem, const void *variant, tbi_step *step) {
    const chain *c = problem;
    const chain_tiling *t = variant;
    const tbi_gpu_product *p = &c->first, *q = &c->second;
    const int tile_m = 64 * t->consumers, columns = (int)q->packed_filters;

    tbi_gpu_source s;
    tbi_cuda_begin(&s, &q->job,
                   tbi_arena_printf(&p->job.plan->arena, "chain_%dx%dx%d_by%d", tile_m, t->tile_h,
                                    columns, t->blocks_a_core),
                   p->dtype);
    tbi_gpu_open(&s);
    if (c->shortcut_load) {
        tbi_gpu_turn_to(&s, c->shortcut.job.kernel);
        tbi_add_shortcut_epilogue(&s, c->shortcut.epilogue);
    }
    const bool shortcut_last = c->shortcut_load && p->job.kernel == c->hidden;
    TBI_GPU_DEFINE(&s, {"SHORTCUT_BLOCKS", c->shortcut.channel_blocks},
                   {"SHORTCUT_AT", shortcut_last ? c->beside.channel_blocks : 0});
    tbi_gpu_turn_to(&s, c->hidden);
    tbi_epilogue_info hidden = p->epilogue;
    hidden.residual = c->residual ? c->residual : c->shortcut_load;
    hidden.taken = c->link;
    hidden.still_stored = c->stored;
    tbi_add_hidden_epilogue(&s, &hidden);
    tbi_define_rows(&s, p, p->window.out);
    tbi_add_hopper(&s, t->consumers, t->blocks_a_core);
    tbi_add_rows(&s, p, tile_m, p->window.out);
    tbi_add_weights(&s, "weights", p, c->first_weights, t->tile_h, p->channel_blocks);
    tbi_add_weights(&s, "second_weights", q, c->second_weights, columns, turn_bytes(c, t) / 128);
    if (c->residual)
        tbi_add_pitched_rows(&s, "hidden_residuals", &s.kernel->accesses[c->residual->access],
                             tbi_map_of_rows(p->dtype, p->filters, 128, tile_m), p,
                             c->residual_pitch);
    tbi_gpu_turn_to(&s, q->job.kernel);
    tbi_add_epilogue(&s, &t->epilogue);
    TBI_GPU_DEFINE(&s, {"CONSUMERS", t->consumers}, {"HIDDEN", p->filters}, {"TILE_H", t->tile_h},
                   {"FILTERS", q->filters}, {"TILE_N", columns}, {"FRAGMENTS", 1},
                   {"A_STAGES", t->a_stages}, {"STAGES", t->stages}, {"R_STAGES", t->r_stages},
                   {"TB_MIN_BLOCKS", t->blocks_a_core});
    tbi_gpu_define_size(&s, "BLOCKS", t->blocks);
    tbi_define_multiply(&s, p->dtype, p->weight_dtype, t->tile_h, TBI_FROM_MEMORY);
    tbi_define_multiply(&s, q->dtype, q->weight_dtype, columns, TBI_FROM_REGISTERS);
    return tbi_make_spread_step(&s, "cuda/merges/chain.cu", &t->variant, t->blocks,
                                tbi_hopper_threads(t->consumers, t->blocks_a_core),
                                shared_bytes(c, t), step);
}

static int spare_registers(const chain *c, const chain_tiling *t) {
    return tbi_hopper_registers(t->consumers, t->blocks_a_core) - WORKING_REGISTERS -
           (int)c->second.packed_filters / 2 - turn_bytes(c, t) / 8 * (c->shortcut_load ? 2 : 1) -
           tbi_vector_registers(&c->first.epilogue);
}

/* Sets the number of blocks, and gives the most tiles that one of them takes. */
static int64_t share_tiles(const chain *c, chain_tiling *t) {
    const int64_t tiles = tbi_ceil_div(c->first.rows, (int64_t)64 * t->consumers);
    t->blocks = (int)tbi_min(tiles, (int64_t)c->first.job.target->device->cores * t->blocks_a_core);
    return tbi_ceil_div(tiles, t->blocks);
}

/* Rings for one round cannot take a second. */
static bool adapt(const void *problem, void *variant) {
    const chain *c = problem;
    chain_tiling *t = variant;
    const int64_t rounds = share_tiles(c, t);
    t->epilogue = c->second.epilogue;
    tbi_fit_early_loads(&t->epilogue, spare_registers(c, t), 1, (int)c->second.packed_filters);
    t->variant =
        (tbi_variant){make_chain, estimate(c, t, rounds), t->consumers + 8 * t->blocks_a_core};
    return t->rounds > 1 || rounds == 1;
}

static bool consider(const chain *c, chain_tiling *t) {
    t->rounds = share_tiles(c, t);
    /* The estimate cannot see that rings are short, so an open kernel's are made for many rounds.
     */
    if (t->rounds > 1 && tbi_has_open_rows(c->first.job.target))
        t->rounds = MOST_STAGES;
    const int for_bias = tbi_is_half(c->first.dtype) || c->first.epilogue.bias ? t->tile_h / 8 : 0;
    return c->first.filters % t->tile_h == 0 && turn_bytes(c, t) >= 128 &&
           spare_registers(c, t) >= t->tile_h / 2 + for_bias &&
           tbi_hopper_can_multiply(t->consumers, t->blocks_a_core, c->second.packed_filters) &&
           fit_stages(c, t, t->rounds) && adapt(c, t);
}

static tbi_variants list_all(const void *problem) {
    static const int groups[][2] = {{1, 1}, {1, 2}, {2, 1}, {2, 2}, {3, 1}, {4, 1}};
    tbi_variants tilings = {0};
    for (int i = 0; i < 2 * TBI_COUNT(groups); i++) {
        chain_tiling t = {.consumers = groups[i / 2][0],
                          .blocks_a_core = groups[i / 2][1],
                          .tile_h = 64 << i % 2};
        if (consider(problem, &t))
            tbi_offer(&tilings, &t.variant, sizeof t);
    }
    return tilings;
}

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    chain c = *(const chain *)problem;
    c.first = tbi_sample_product(&c.first, index);
    return tbi_arena_copy(arena, &c, sizeof c);
}

static tbi_variants list_tilings(const chain *c) {
    TBI_MENU_HOST(host, chain_tiling, TBI_PRODUCT_SAMPLES, sample, list_all, adapt);
    const tbi_hash both =
        tbi_hash_join(tbi_product_facts(&c->first), tbi_product_facts(&c->second));
    return tbi_list_choices(
        c->first.job.target, &host,
        tbi_hash_join(both,
                      TBI_FACTS(c->stored, c->residual != NULL, c->shortcut.epilogue.vector_count,
                                llrint(100 * c->shortcut.epilogue.instructions))),
        c);
}

/* Completes a chain from its two products. */
static bool link_products(chain *c) {
    const tbi_gpu_product *p = &c->first, *q = &c->second;
    if (p->dtype == TB_F32 || !tbi_is_pointwise(&q->window) || p->filters != q->channels ||
        p->filters % 64 || q->block_bytes != 128 || q->packed_filters > 256 ||
        p->epilogue.neighbours != q->epilogue.neighbours)
        return false;
    c->hidden = p->job.kernel;
    c->first_weights = c->hidden->operands[TBI_WEIGHTS].buffer;
    c->link = tbi_link_between(&p->job, q->job.kernel);
    c->stored = !tbi_is_private(p->job.plan, q->job.kernel->operands[TBI_DATA].buffer);
    const tbi_instr *residual = p->epilogue.residual;
    int64_t unused;
    if (residual && tbi_lie_alike(residual->dtype, p->dtype) &&
        tbi_find_pitches(&tbi_access_of(c->hidden, residual)->view, p->dtype, 1, p->filters,
                         &c->residual_pitch, &unused))
        c->residual = residual;
    return c->link;
}

static double seconds_alone(const tbi_gpu_product *p) {
    return tbi_least_seconds(&p->job, tbi_list_tilings(p));
}

/* Whether all that `p` stores is bytes which only `q` reads, as its residual. */
static bool is_shortcut(const tbi_gpu_product *p, const tbi_gpu_product *q) {
    const tbi_instr *load = q->epilogue.residual;
    const tbi_access *access = load ? tbi_access_of(q->job.kernel, load) : NULL;
    return load && tbi_is_byte(load->dtype) && tbi_is_byte(p->dtype) && p->dtype == q->dtype &&
           p->weight_dtype == q->weight_dtype && p->filters == q->filters &&
           p->block_bytes == q->block_bytes && p->epilogue.neighbours == q->epilogue.neighbours &&
           (tbi_is_pointwise(&p->window) || tbi_is_pointwise(&q->window)) &&
           tbi_only_instr(p->job.kernel, OP_STORE) &&
           tbi_store_behind(p->job.plan, p->job.kernel, access) &&
           tbi_is_private(p->job.plan, access->buffer);
}

/* A product with a stride keeps its place, and the other becomes its addend. */
static void take_in_shortcut(chain *c, const tbi_gpu_product *shortcut) {
    c->unmerged = seconds_alone(shortcut) +
                  fmin(c->unmerged, tbi_least_seconds(&c->first.job, list_tilings(c)));
    c->shortcut = *shortcut;
    c->shortcut.epilogue.taken = tbi_only_instr(shortcut->job.kernel, OP_STORE);
    c->shortcut_load = c->first.epilogue.residual;
    c->residual = NULL;
    c->beside = c->first;
    const tbi_gpu_product *added = tbi_is_pointwise(&shortcut->window) ? shortcut : &c->beside;
    c->first = added == shortcut ? c->beside : *shortcut;
    c->first.epilogue = c->beside.epilogue;
    c->first.added = (tbi_addend){&added->job.kernel->operands[TBI_DATA], added->channels,
                                  added->pitch, added->channel_blocks};
    c->first.channel_blocks += added->channel_blocks;
    c->first.read_bytes += added->read_bytes;
}

static bool match(tbi_unit *unit, const tbi_kernel *first) {
    chain c = {0};
    if (!tbi_match_hopper_pair(unit, first, &c.first, &c.second))
        return false;
    const tbi_gpu_product shortcut = c.first;
    const bool has_shortcut = is_shortcut(&c.first, &c.second);
    if ((has_shortcut && !tbi_match_hopper_pair(unit, c.second.job.kernel, &c.first, &c.second)) ||
        !link_products(&c))
        return false;
    c.unmerged = seconds_alone(&c.first) + seconds_alone(&c.second);
    if (has_shortcut)
        take_in_shortcut(&c, &shortcut);
    return tbi_keep_state(unit, &c, sizeof c);
}

static double cost(const tbi_unit *unit) {
    const chain *c = unit->state;
    return tbi_least_seconds(&c->first.job, list_tilings(c)) / c->unmerged;
}

/* In each strip, a thread holds neighbouring words where a tensor core expects every fourth. */
static void pack(tbi_unit *unit) {
    chain *c = unit->state;
    tbi_plan *plan = unit->schedule->plan;
    tb_graph *g = plan->graph;
    const int64_t share = c->first.epilogue.neighbours, in_word = tbi_piece_of(c->first.dtype) / 4;
    if (c->shortcut_load) {
        const bool own = c->first.job.kernel == c->hidden;
        const tb_value both[] = {tbi_weights_of(own ? &c->beside : &c->shortcut),
                                 tbi_weights_of(own ? &c->shortcut : &c->beside)};
        c->first_weights =
            tbi_plan_add_constant(plan, tbi_concat(g, c->first.weight_dtype, 2, both, 1));
    }
    tb_value weights = tbi_weights_of(&c->second);
    weights = tbi_reshape(
        g, weights,
        TBI_SHAPE(tbi_node_of(g, weights)->count / 4 / share, 4, share / in_word, in_word));
    weights = tbi_permute(g, weights, (const int64_t[]){0, 2, 1, 3});
    c->second_weights = tbi_plan_add_constant(plan, tbi_dense(g, weights));
}

static tb_status emit(const tbi_unit *unit) {
    const chain *c = unit->state;
    return tbi_emit_fastest(&c->first.job, c, list_tilings(c));
}

const tbi_merge tbi_chain_merge = {match, cost, pack, emit};
