/* The host of attention.cl. */
#include "graph/attention.h"

#include <float.h>
#include <math.h>

#include "gpu/mask.h"
#include "gpu/tiles/attention.h"
#include "gpu/tiles/operands.h"

enum { MOST_SUBGROUPS = 8, MOST_SPLITS = 64, MOST_LENGTH = 1 << 30, MOST_SUMS = 128 };
enum { LEAST_KEYS = 128 }; /* that are worth a block of their own */

/* What all tilings of a node have in common. */
typedef struct attention {
    tbi_job job;
    const tbi_node *node;
    int64_t matrices, queries, keys; /* key heads, and what each has, at the top of their ranges */
    tbi_operand operands[3];         /* by role, each with the widest vectors that it has */
    int64_t splits;                  /* blocks that divide the keys, or 0 while that is open */
    int records;                     /* the buffer that they fill */
} attention;

/* attention.cl says what these are. */
typedef struct tiling {
    tbi_variant variant;
    tbi_tiles tiles;
    tbi_block block;
    int tiles_m, keys, part, part_keys, value_columns;
    int64_t splits;
} tiling;

static attention attention_of(const tbi_target *target, const tbi_node *node) {
    const tbi_attention_attr *a = &node->attr.attention;
    const tbi_operand aligned = {.dtype = node->dtype, .width = 8}; /* as far as a cost can know */
    return (attention){.job.target = target,
                       .node = node,
                       .matrices = tbi_range_top(target, a->batch) * a->key_heads,
                       .queries = a->heads / a->key_heads * tbi_range_top(target, a->queries),
                       .keys = tbi_range_top(target, a->keys),
                       .operands = {aligned, aligned, aligned}};
}

static int64_t rows_of(const tiling *t) {
    return (int64_t)t->block.threads / t->tiles.subgroup * t->tiles_m * t->tiles.m;
}

static void define_float(tbi_gpu_source *s, const char *macro, double value) {
    tbi_gpu_print(s, "#define %s (%s)\n", macro,
                  tbi_gpu_literal(s, TB_F32, (tbi_scalar){.f = value}));
}

/* Starts either step. The last of them applies the sinks and the epilogue. */
static void begin(tbi_gpu_source *s, const attention *p, int width, bool is_last) {
    const tbi_attention_attr *a = &p->node->attr.attention;
    const bool is_half = tbi_is_half(p->node->dtype);
    const bool has_sinks = is_last && tbi_attention_has(a, TBI_SINKS);
    tbi_gpu_begin(s, p->job.target, p->job.plan, p->job.kernel, "attention_tiled_join");
    tbi_gpu_open(s);
    if (is_half)
        tbi_gpu_use(s, "quick", TB_DTYPE_NONE);
    if (p->splits > 1)
        tbi_gpu_buffer(s, "records", p->records, 0, !is_last);
    if (has_sinks)
        tbi_gpu_strided_operand(s, "sinks", tbi_attention_place(a, TBI_SINKS));
    if (is_last)
        tbi_gpu_epilogue(s, &(tbi_gpu_epilogue_desc){.columns = a->value_depth, .width = width});
    tbi_gpu_define_size_if(s, p->splits > 1, "SPLITS", p->splits);
    tbi_gpu_define_size(s, "QUERIES", a->queries);
    /* Times log2(e), the least finite number of a mask would overflow. */
    TBI_GPU_DEFINE(s, {"IS_HALF", is_half}, {"IN_BITS", is_half && !tbi_attention_has(a, TBI_MASK)},
                   {"IS_SPLIT", p->splits > 1}, {"HEADS", a->heads}, {"WIDTH", width},
                   {"VALUE_DEPTH", a->value_depth}, {"HAS_SINKS", has_sinks});
    tbi_gpu_include(s, "tiles/softmax.cl");
}

static void add_operands(tbi_gpu_source *s, const attention *p, const tbi_tiles *tiles) {
    const tbi_attention_attr *a = &p->node->attr.attention;
    for (int role = TBI_QUERIES; role <= TBI_VALUES; role++) {
        const char *name = (const char *[]){"Q", "K", "V"}[role];
        tbi_operand x = p->operands[role];
        x.width = (int)tbi_min(x.width, tbi_slab_lanes(tiles));
        x.along_k = role != TBI_VALUES;
        tbi_add_slab_operand(s, name, tiles, &x);
        tbi_define_index(s, name, &x);
    }
    tbi_define_mask(s, &p->job);
    if (tbi_attention_has(a, TBI_MASK)) {
        const tb_dtype dtype = tbi_mask_of(&p->job).dtype;
        tbi_gpu_operand(s, "mask", TBI_MASK);
        tbi_gpu_element(s, "mask_element", dtype);
        tbi_gpu_print(s, "#define MASK_PIECE %s\n",
                      tbi_gpu_piece_type(tiles->run * tbi_gpu_size_of(dtype)));
    }
    if (tbi_attention_has(a, TBI_LENGTHS))
        tbi_gpu_strided_operand(s, "lengths", tbi_attention_place(a, TBI_LENGTHS));
    tbi_gpu_define(s, "HAS_LENGTHS", tbi_attention_has(a, TBI_LENGTHS));
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const attention *p = problem;
    const tiling *t = variant;
    const tbi_attention_attr *a = &p->node->attr.attention;
    const int64_t group = a->heads / a->key_heads;
    const int64_t blocks_m = tbi_ceil_div(group * a->queries, rows_of(t));
    tbi_gpu_source s;
    begin(&s, p, tbi_power_dividing(a->value_depth, t->tiles.run), p->splits == 1);
    s.name = tbi_gpu_format(&s, "attention_tiled_%dx%dx%d_threads%d", (int)rows_of(t), t->keys,
                            t->part, t->block.threads);
    tbi_gpu_define_sum(&s, p->node->dtype);
    tbi_add_tiles(&s, &t->tiles, &t->block);
    add_operands(&s, p, &t->tiles);
    tbi_gpu_define_size(&s, "KEYS", a->keys);
    tbi_gpu_define_size(&s, "BLOCKS_M", blocks_m);
    define_float(&s, "SCALE", a->scale);
    if (a->softcap != 0)
        define_float(&s, "SOFTCAP", a->softcap);
    TBI_GPU_DEFINE(&s, {"GROUP", group}, {"DEPTH", a->depth}, {"CAUSAL", a->causal},
                   {"WINDOW", tbi_min(a->window, MOST_LENGTH)}, {"BLOCK_M", rows_of(t)},
                   {"TILES_M", t->tiles_m}, {"BLOCK_KEYS", t->keys}, {"PART", t->part},
                   {"PART_KEYS", t->part_keys}, {"VALUE_COLUMNS", t->value_columns});
    return tbi_make_tiled_step(&s, "tiles/attention.cl", &t->tiles, &t->block,
                               a->batch * a->key_heads * blocks_m * p->splits, step);
}

/* Sets its splits, unless the problem has, and its seconds. */
static void estimate(const attention *p, tiling *t) {
    const tbi_attention_attr *a = &p->node->attr.attention;
    const tbi_target *target = p->job.target;
    const int64_t blocks = p->matrices * tbi_ceil_div(p->queries, rows_of(t));
    const int64_t seen = a->window ? tbi_min(a->window, p->keys) : p->keys;
    const int64_t wanted = (int64_t)target->device->cores * tbi_max(512 / t->block.threads, 2);
    const int64_t most = tbi_min(seen / LEAST_KEYS, MOST_SPLITS);
    const bool is_idle = blocks * t->block.threads < (int64_t)target->device->cores * 128;
    t->splits = p->splits ? p->splits : is_idle ? tbi_max(tbi_min(wanted / blocks, most), 1) : 1;

    /* Clocks of a core for a block's keys: to multiply, to load tiles, for the softmax, and to
     * fetch slabs. */
    const double depth =
        (double)(tbi_round_up(a->depth, t->tiles.k) + tbi_round_up(a->value_depth, t->tiles.n));
    const double parts =
        (double)(tbi_ceil_div(a->depth, t->part) + tbi_ceil_div(t->keys, t->part_keys));
    const double scores = (double)(rows_of(t) * t->keys), own_rows = t->tiles_m * t->tiles.own_m;
    const double own_columns = (double)t->keys / t->tiles.n * t->tiles.own_n;
    const double work = t->tiles.is_matrix
                            ? scores * depth * (1.0 / 2500 + 1.0 / (64 * t->tiles_m * t->tiles.m))
                            : scores * depth / 128 * (1 + 2 / own_rows + 2 / own_columns);
    const double step = work + scores / 12 + t->keys * depth / (t->tiles.is_matrix ? 32 : 12) +
                        parts * t->block.threads / 8;
    const double steps = (double)tbi_ceil_div(seen, t->keys * t->splits);
    const double waiting = parts * 600 / (t->block.stages - 1);
    const double alone = steps * (waiting + step * fmax(256.0 / t->block.threads, 1.5)) + 1500;
    const double record_bytes = 4.0 * (double)(p->matrices * p->queries * a->value_depth);
    t->variant.seconds =
        tbi_blocks_seconds(target, &t->block, blocks * t->splits, steps * step, alone) +
        (t->splits > 1 ? tbi_gpu_copy_seconds(target, 2 * record_bytes * (double)t->splits) : 0);
}

/* Completes a tiling that has its tiles and their counts, and offers it if it fits. */
static void consider(const attention *p, tiling t, int subgroups, tbi_variants *tilings) {
    const tbi_attention_attr *a = &p->node->attr.attention;
    const tbi_target *target = p->job.target;
    const tbi_tiles *tiles = &t.tiles;
    const int64_t sums = (int64_t)t.tiles_m * tiles->m *
                         (t.keys + tbi_round_up(a->value_depth, tiles->n)) / tiles->subgroup;
    const int most_sums = tiles->is_matrix ? target->device->matrices.most_sums : 96;
    if (sums > (t.tiles_m > 1 ? most_sums : MOST_SUMS + 32))
        return;
    t.part_keys =
        (int)tbi_min(tbi_max(t.keys * t.part / t.value_columns, tbi_max(tiles->k, 8)), t.keys);
    t.block = (tbi_block){.threads = subgroups * tiles->subgroup,
                          .registers = sums > 96                        ? 256
                                       : sums > 64 || !tiles->is_matrix ? 168
                                                                        : 128,
                          .copies = true};
    for (int i = 0; i < TBI_COUNT(p->operands); i++)
        t.block.copies = t.block.copies && tbi_can_copy(target, tiles, &p->operands[i]);
    t.block.stages = t.block.copies ? 4 : 2;
    const int64_t ring = tbi_max(tbi_slab_bytes(tiles, t.keys, t.part, true),
                                 tbi_slab_bytes(tiles, t.value_columns, t.part_keys, false));
    t.block.shared =
        tbi_ceil_div(a->depth, t.part) * tbi_slab_bytes(tiles, rows_of(&t), t.part, true) +
        t.block.stages * ring + tbi_held_bytes(tiles, rows_of(&t), t.keys);
    if (!tbi_block_fits(target, tiles, &t.block) ||
        (rows_of(&t) > tiles->m && rows_of(&t) >= 2 * p->queries))
        return;
    t.variant = (tbi_variant){.make = make_step, .family = t.tiles_m};
    estimate(p, &t);
    tbi_offer(tilings, &t.variant, sizeof t);
}

static void list_for_tiles(const attention *p, tbi_tiles tiles, tbi_variants *tilings) {
    const tbi_attention_attr *a = &p->node->attr.attention;
    const int64_t widest = tbi_min(tbi_power_above(tbi_max(a->depth, 16)),
                                   tiles.n > 32 ? 64 : 128 / tbi_gpu_size_of(tiles.dtype));
    tiling t = {.tiles = tiles,
                .value_columns =
                    (int)tbi_power_above(tbi_max(a->value_depth, tbi_max(tiles.n, 16)))};
    for (t.part = (int)widest; t.part >= tbi_max(widest / 2, 16); t.part /= 2)
        for (t.keys = (int)tbi_max(tiles.n, 32); t.keys <= 64; t.keys *= 2)
            for (t.tiles_m = 1; t.tiles_m <= 2; t.tiles_m++)
                for (int subgroups = 1; subgroups <= MOST_SUBGROUPS; subgroups *= 2)
                    consider(p, t, subgroups, tilings);
}

bool tbi_is_slight_attention(const tbi_target *target, const tbi_node *node) {
    const tbi_attention_attr *a = &node->attr.attention;
    return tbi_range_top(target, a->keys) <= 32 && a->depth < 16;
}

static tbi_variants list_tilings(const attention *p) {
    const tbi_target *target = p->job.target;
    const tb_dtype dtype = p->node->dtype;
    tbi_variants tilings = {0};
    if (tbi_has_matrix_tiles(target, dtype) && !tbi_is_slight_attention(target, p->node)) {
        list_for_tiles(p, tbi_matrix_tiles(target, dtype), &tilings);
        return tilings;
    }
    /* With few queries, each thread has them all, and one key. */
    const int own_m = (int)tbi_min(tbi_power_above(p->queries), 4);
    list_for_tiles(p, tbi_plain_tiles(dtype, 4, 8, 4, 4), &tilings);
    for (int across = 32; across <= 64 && (p->queries <= 8 || !tilings.list.count); across *= 2)
        list_for_tiles(p, tbi_plain_tiles(dtype, 1, across, own_m, 1), &tilings);
    return tilings;
}

/* Any other kernel that takes the node is better. So are the primitives where only they would run
 * on matrix units, unless they would read a cache to its end. */
static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)graph;
    const tbi_attention_attr *a = &node->attr.attention;
    const bool lags = target->device->has_mma && !tbi_has_matrix_tiles(target, node->dtype);
    if ((lags && !tbi_attention_has(a, TBI_LENGTHS)) || tbi_compute_dtype(node->dtype) != TB_F32 ||
        !node->count || !a->depth || !a->keys ||
        tbi_max(a->keys, node->count / a->value_depth) > MOST_LENGTH)
        return -1;
    const attention p = attention_of(target, node);
    tbi_variants tilings = list_tilings(&p);
    const bool fits = tilings.list.count || tilings.arena.failed;
    tbi_arena_free(&tilings.arena);
    return fits ? DBL_MAX : -1;
}

/* Keys and values are read where they lie, since a copy would be of a whole cache. */
static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target;
    if (tbi_attention_has(&attr->attention, TBI_MASK))
        tbi_pack_mask(graph, attr, operands, true);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const int64_t value_depth = node->attr.attention.value_depth;
    attention p = attention_of(target, node);
    p.job = (tbi_job){target, plan, kernel};
    for (int role = TBI_QUERIES; role <= TBI_VALUES; role++) {
        tbi_operand *x = &p.operands[role];
        *x = tbi_operand_of(&p.job, role);
        x->width = tbi_vector_width(&x->view, x->dtype, 3, 16);
    }
    /* Rivals keep the number of splits, so that one second step suits them all. */
    tiling best = {.splits = 1};
    tbi_first_choice(&p.job, list_tilings(&p), &best, sizeof best);
    p.splits = best.splits;
    if (p.splits > 1)
        p.records = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, TB_F32,
                                        node->count / value_depth * p.splits * (value_depth + 2));
    TBI_TRY(tbi_emit_fastest(&p.job, &p, list_tilings(&p)));
    if (p.splits == 1)
        return TB_OK;

    const int threads = tbi_gpu_threads(target, 128);
    tbi_gpu_source s;
    begin(&s, &p, 1, true);
    tbi_gpu_define_size(&s, "COUNT", node->count);
    return tbi_gpu_launch(&s, "tiles/attention_join.cl", tbi_ceil_div(node->count, threads),
                          threads);
}

const tbi_impl tbi_gpu_attention = {.name = "attention_tiled",
                                    .op = OP_ATTENTION,
                                    .epilogue = true,
                                    .cost = cost,
                                    .pack = pack,
                                    .emit = emit};
