/* The host side of wgmma.cu. */
#include <math.h>

#include "gpu/cuda/attention/attention.h"
#include "gpu/cuda/hopper.h"

enum { BARRIER_BYTES = 256, WORKING_REGISTERS = 24, MASK_REGISTERS = 8, MOST_STAGES = 4 };

/* A mask of so few keys is read through each core's own cache, which the copy engine passes by. */
enum { SMALL_MASK = 64 };

static int64_t row_bytes(int64_t depth) {
    return 2 * tbi_round_up(depth, 64);
}

static int64_t mask_rows(const tbi_mask *mask, const tbi_attention_tiling *t) {
    return mask->rows > 1 ? 16 * t->warps : mask->rows;
}

static int64_t mask_bytes(const tbi_job *job, const tbi_attention_tiling *t) {
    const tbi_mask mask = tbi_mask_of(job);
    return !mask.rows ? 0
                      : tbi_round_up(mask_rows(&mask, t), 8) *
                            tbi_round_up(t->tile_k * (int64_t)tb_dtype_size(mask.dtype), 128);
}

/* Whether some queries see more keys than others. Most masks with a row for each query do that. */
static bool is_uneven(const tbi_job *job) {
    const tbi_mask mask = tbi_mask_of(job);
    const tbi_attention_attr *a = &job->kernel->anchor->attr.attention;
    return a->causal || tbi_attention_has(a, TBI_LENGTHS) || (mask.bounded && mask.rows > 1);
}

static int64_t shared_bytes(const tbi_job *job, const tbi_attention_tiling *t) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    int64_t key = row_bytes(a->attention.depth), value = row_bytes(a->attention.value_depth);
    return (int64_t)t->query_stages * 16 * t->warps * key +
           (int64_t)t->stages * t->tile_k * (key + value) + (int64_t)t->warps * TBI_TURN_BYTES +
           t->mask_stages * mask_bytes(job, t) + BARRIER_BYTES;
}

/* By a block's queries. A cache counts as full. */
static double mean_keys_seen(const tbi_job *job, const tbi_attention_tiling *t) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    const double most = (double)tbi_most_keys_seen(a, (int64_t)16 * t->warps);
    const int64_t past = tbi_attention_has(&a->attention, TBI_LENGTHS)
                             ? tbi_max(a->attention.keys - a->attention.queries, 0)
                             : 0;
    return is_uneven(job)
               ? fmin(most, (double)past + (double)a->attention.queries / 2 + 8 * t->warps)
               : most;
}

static double estimate(const tbi_job *job, const tbi_attention_tiling *t) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    const double depth =
        (double)(tbi_round_up(a->attention.depth, 16) + tbi_round_up(a->attention.value_depth, 16));
    const double seen = mean_keys_seen(job, t);
    const double tiles = !is_uneven(job)
                             ? ceil(seen / t->tile_k)
                             : fmax(1, seen / t->tile_k + (16 * t->warps % t->tile_k ? 0.5 : 0));
    const double groups = t->warps / 4.0;
    const double items = ceil((double)tbi_attention_items(a, t) / job->target->device->cores);
    /* Clocks of a core for one tile of one warp group. */
    const double products = t->tile_k * depth / 32, softmax = 4.4 * t->tile_k + depth / 2 + 40;
    const double fetched =
        t->tile_k * depth / 20 + (t->mask_stages && tbi_mask_of(job).rows > 1
                                      ? (double)mask_bytes(job, t) / (is_uneven(job) ? 80 : 40)
                                      : 0);
    const double busy = tbi_overlapped(groups * tbi_overlapped(products, softmax), fetched);
    const double alone = products / 2 + 1.3 * softmax + 200;
    return TBI_LAUNCH_SECONDS +
           (800 + tbi_overlapped(items * tiles * busy,
                                 ceil(items / t->blocks_a_core) * (tiles * alone + 600))) /
               TBI_CLOCK;
}

/* The copy engine steps forwards only, and repeats no row. */
static bool copies_can_follow(const tbi_view *view) {
    return view->strides[0] >= 0 && view->strides[1] >= 0 &&
           (view->strides[2] > 0 || view->shape.dims[2] == 1);
}

/* As many stages as there is room for, for a block that takes `tiles` in all. */
static bool fit_stages(const tbi_job *job, tbi_attention_tiling *t, int64_t tiles) {
    const bool copies_mask =
        tbi_mask_of(job).rows && job->kernel->anchor->attr.attention.keys > SMALL_MASK;
    for (t->stages = (int)tbi_min(MOST_STAGES, tiles); t->stages >= tbi_min(2, tiles);
         t->stages--) {
        /* One stage of the mask will do, since it is free again as soon as the scores are there. */
        for (int fewer = 0; fewer < (t->stages > 2 ? 1 : t->stages); fewer++) {
            t->mask_stages = copies_mask ? t->stages - fewer : 0;
            if (shared_bytes(job, t) <= tbi_shared_share(job->target, t->blocks_a_core))
                return true;
        }
    }
    return false;
}

static void adapt(const tbi_job *job, tbi_attention_tiling *t) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    const int64_t items = tbi_attention_items(a, t);
    /* Items that differ in length are handed out by the GPU. */
    t->blocks = (int)(is_uneven(job) && a->attention.keys > 2 * t->tile_k
                          ? items
                          : tbi_min(items, (int64_t)job->target->device->cores * t->blocks_a_core));
    t->variant.seconds = estimate(job, t);
}

static bool fit(const tbi_job *job, tbi_attention_tiling *t) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    const int64_t tiles = tbi_ceil_div(a->attention.keys, t->tile_k);
    /* With one tile the scores are gone before the sums begin. */
    const int64_t sums = tbi_round_up(a->attention.value_depth, 16) / 2;
    const int64_t held =
        tiles > 1 ? 3 * t->tile_k / 4 + sums : tbi_max(t->tile_k / 2 + 8, t->tile_k / 4 + sums);
    const int masking = tbi_mask_of(job).rows ? MASK_REGISTERS : 0;
    if (held + masking + WORKING_REGISTERS > tbi_hopper_registers(t->warps / 4, t->blocks_a_core) ||
        !tbi_hopper_can_multiply(t->warps / 4, t->blocks_a_core, tbi_max(t->tile_k, 2 * sums)))
        return false;
    t->most_keys = tiles > 1 ? TBI_MOST_KEYS : t->tile_k;
    adapt(job, t);
    /* An open kernel's rings are made for many turns, which the estimate cannot tell from one. */
    const int64_t turns = tbi_has_open_rows(job->target)
                              ? MOST_STAGES
                              : tbi_ceil_div(tbi_attention_items(a, t), t->blocks);
    for (t->query_stages = (int)tbi_min(turns, 2); t->query_stages; t->query_stages--)
        if (fit_stages(job, t, turns * tiles))
            return true;
    return false;
}

/* The most matrices whose keys and values stay in the cache together. */
static int64_t group_of(const tbi_job *job) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    int64_t matrices = a->attention.batch * a->attention.heads;
    int64_t bytes = 2 * a->attention.keys * (a->attention.depth + a->attention.value_depth);
    int64_t group = tbi_max(1, tbi_min(matrices, job->target->device->cache / 2 / bytes));
    while (matrices % group)
        group--;
    return group;
}

static void add_map(tbi_gpu_source *s, const char *name, int role, int rows) {
    const tbi_access *operand = &s->kernel->operands[role];
    const tbi_view *view = &operand->view;
    tbi_tensor_map map = tbi_map_of_rows(s->kernel->anchor->dtype, view->shape.dims[3], 128, rows);
    for (int axis = 2; axis >= 0; axis--) {
        bool moves = view->shape.dims[axis] > 1 && view->strides[axis];
        tbi_add_axis(&map, moves ? view->shape.dims[axis] : 1,
                     moves ? view->strides[axis] : view->shape.dims[3]);
    }
    tbi_gpu_tensor_map(s, name, operand->buffer, view->offset * map.element_size, &map);
}

static void add_mask(tbi_gpu_source *s, const tbi_mask *mask, int64_t rows) {
    tbi_tensor_map map = tbi_map_of_rows(mask->dtype, mask->pitch, 128, rows);
    map.tf32 = false;
    tbi_add_axis(&map, mask->rows, mask->pitch);
    tbi_add_axis(&map, mask->matrices, mask->rows * mask->pitch);
    tbi_gpu_tensor_map(s, "mask", s->kernel->operands[TBI_MASK].buffer, 0, &map);
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const tbi_job *job = problem;
    const tbi_attention_tiling *t = variant;
    const tbi_node *node = job->kernel->anchor;
    const tbi_attr *a = &node->attr;
    const int consumers = t->warps / 4;

    tbi_gpu_source s;
    tbi_attention_begin(&s, job, t,
                        tbi_arena_printf(&job->plan->arena, "attention_wgmma_%dx%d_by%d",
                                         16 * t->warps, t->tile_k, t->blocks_a_core));
    tbi_define_order(&s);
    add_map(&s, "q", TBI_QUERIES, 16 * t->warps);
    add_map(&s, "k", TBI_KEYS, t->tile_k);
    add_map(&s, "v", TBI_VALUES, t->tile_k);
    const tbi_mask mask = tbi_mask_of(job);
    if (t->mask_stages)
        add_mask(&s, &mask, mask_rows(&mask, t));
    else if (mask.rows)
        tbi_gpu_operand(&s, "mask", TBI_MASK);
    TBI_GPU_DEFINE(&s, {"CONSUMERS", consumers}, {"M_STAGES", t->mask_stages},
                   {"Q_STAGES", t->query_stages}, {"TB_MIN_BLOCKS", t->blocks_a_core});
    tbi_gpu_define_divisor(&s, is_uneven(job), "GROUP", is_uneven(job) ? group_of(job) : 1);
    tbi_gpu_define_size(&s, "MATRICES", a->attention.batch * a->attention.heads);
    tbi_gpu_define_size(&s, "BLOCKS", t->blocks);
    tbi_define_multiply(&s, node->dtype, node->dtype, t->tile_k, TBI_FROM_MEMORY);
    tbi_define_multiply(&s, node->dtype, node->dtype,
                        (int)tbi_round_up(a->attention.value_depth, 16),
                        TBI_FROM_REGISTERS_TRANSPOSED);
    tbi_add_hopper(&s, consumers, t->blocks_a_core);
    return tbi_make_spread_step(&s, "cuda/attention/wgmma.cu", &t->variant, t->blocks,
                                tbi_hopper_threads(consumers, t->blocks_a_core),
                                shared_bytes(job, t), step);
}

bool tbi_suits_attention_wgmma(const tbi_target *target, const tb_graph *graph,
                               const tbi_node *node) {
    bool suits = target->device->has_wgmma;
    for (int i = 0; i < 3; i++) {
        tbi_view view, rows;
        tbi_source(graph, node->inputs[i], &view);
        /* Packing makes a dense copy of rows that are not aligned. */
        suits &=
            !tbi_has_aligned_rows(&view, view.shape.dims[3], 8, &rows) || copies_can_follow(&view);
    }
    return suits;
}

void tbi_list_attention_wgmma(const tbi_job *job, tbi_variants *tilings) {
    static const int groups[][2] = {{1, 2}, {1, 3}, {2, 1}, {2, 2}, {3, 1}, {4, 1}};
    static const int widest[] = {64, 80, 96, 128, 160, 176, 256};
    const int64_t keys = job->kernel->anchor->attr.attention.keys;
    for (int i = 0, before = 0; i < TBI_COUNT(widest); i++) {
        int tile_k = (int)tbi_round_up(tbi_ceil_div(keys, tbi_ceil_div(keys, widest[i])), 16);
        for (int j = 0; tile_k != before && j < TBI_COUNT(groups); j++) {
            tbi_attention_tiling t = {.warps = 4 * groups[j][0],
                                      .tile_k = tile_k,
                                      .blocks_a_core = groups[j][1],
                                      .adapt = adapt};
            if (!fit(job, &t))
                continue;
            t.variant = (tbi_variant){make_step, estimate(job, &t), 16 + j};
            tbi_offer(tilings, &t.variant, sizeof t);
        }
        before = tile_k;
    }
}
