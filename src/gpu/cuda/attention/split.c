/* The host side of split.cu, and of the step that joins its blocks' results. */
#include <math.h>

#include "gpu/cuda/attention/attention.h"

enum { FEW_KEYS = 128, MOST_SPLITS = 128, JOINING_THREADS = 128 };
enum { TILE_ROWS = 16, FLOAT_TILE_ROWS = 8 };

typedef struct problem {
    const tbi_job *job;
    const tbi_attr *a;
    bool floats;
    int64_t keys;            /* the most that are read */
    int64_t rows, tile_rows; /* the queries of all heads that share a key head, and of one block */
    int64_t row_tiles;
    int splits; /* if not zero, the only number that will do */
    int parts;  /* the buffer */
} problem;

/* Without lengths, a causal query sees no more keys than there are queries. */
bool tbi_has_few_queries(const tbi_attr *a) {
    return (!a->attention.causal || tbi_attention_has(&a->attention, TBI_LENGTHS)) &&
           a->attention.queries <= TBI_FEW_QUERIES && a->attention.keys > FEW_KEYS;
}

static int64_t record_of(const tbi_attr *a) {
    return a->attention.value_depth + 4;
}

static int64_t warp_bytes(const problem *p, const tbi_attention_tiling *t) {
    const tbi_attr *a = p->a;
    int64_t key =
        tbi_attention_pitch(a->attention.depth) + tbi_attention_pitch(a->attention.value_depth);
    return tbi_max(p->floats ? 0 : key * t->tile_k * t->stages, record_of(a) * p->tile_rows * 4);
}

static int64_t turns_of(const problem *p, const tbi_attention_tiling *t) {
    return tbi_ceil_div(p->keys, (int64_t)t->tile_k * t->warps * t->splits);
}

/* In f32 a thread has four elements of each of four keys. */
static int float_tile(const tbi_attr *a) {
    int keys = 4;
    while (2 * keys * tbi_max(a->attention.depth, a->attention.value_depth) <= 32 * 4 * 4)
        keys *= 2;
    return keys;
}

static double estimate(const problem *p, const tbi_attention_tiling *t) {
    const tbi_properties *device = p->job->target->device;
    const double depth = (double)(p->a->attention.depth + p->a->attention.value_depth);
    const double blocks = ceil((double)(p->row_tiles * t->splits) / device->cores);
    const double resident = fmin(floor(2048 / ((64 + depth * 3 / 8) * t->warps)),
                                 floor(device->max_shared / (double)(t->warps * warp_bytes(p, t))));
    const double turns = (double)turns_of(p, t);
    const double rows = (double)tbi_min(p->rows, p->tile_rows);
    /* In clocks: the copies of a core or of all, one block's chain of waits, and the second step.
     */
    const double bytes = (p->floats ? 4 : 2) * depth * (double)p->keys;
    const double fetched =
        fmax(blocks * bytes / t->splits / 39,
             (double)p->row_tiles * bytes / device->cores / TBI_MEMORY_BYTES_A_CLOCK);
    const double alone =
        turns * t->tile_k * depth / 8 + 750 * ceil(turns / t->stages) + 0.7 * rows * depth;
    const double join =
        t->leaves_parts ? 2650 + t->splits * (17 + (double)p->row_tiles * rows * depth / 416) : 0;
    return TBI_LAUNCH_SECONDS + (tbi_overlapped(fetched, ceil(blocks / fmax(resident, 1)) * alone) +
                                 600 * blocks + join) /
                                    TBI_CLOCK;
}

static tb_status make_step(const void *user, const void *variant, tbi_step *step) {
    const problem *p = user;
    const tbi_attention_tiling *t = variant;
    const tbi_target *target = p->job->target;
    const char *splits =
        tbi_has_open_rows(target) ? "" : tbi_arena_printf(&p->job->plan->arena, "%d", t->splits);
    const int64_t most_queries = tbi_most_few_queries(target, p->a);
    tbi_gpu_source s;
    tbi_attention_begin(&s, p->job, t,
                        tbi_arena_printf(&p->job->plan->arena, "attention_split%s_%dx%d_stages%d",
                                         tbi_gpu_or_empty(splits), t->warps, t->tile_k, t->stages));
    tbi_add_warp_attention(&s, p->job, t);
    if (t->leaves_parts)
        tbi_gpu_buffer(&s, "parts", p->parts, 0, true);
    tbi_gpu_define_size_if(&s, most_queries > 1, "ROWS", p->rows);
    tbi_gpu_define_size_if(&s, t->leaves_parts, "SPLITS", t->splits);
    TBI_GPU_DEFINE(&s, {"MOST_QUERIES", most_queries}, {"TILE_ROWS", p->tile_rows},
                   {"LEAVES_PARTS", t->leaves_parts}, {"WARP_BYTES", warp_bytes(p, t)});
    tbi_gpu_include(&s, "cuda/attention/parts.cuh");
    tbi_gpu_include(&s, p->floats ? "cuda/attention/split_floats.cuh"
                                  : "cuda/attention/split_halves.cuh");
    return tbi_make_spread_step(&s, "cuda/attention/split.cu", &t->variant,
                                p->row_tiles * t->splits, (int64_t)32 * t->warps,
                                t->warps * warp_bytes(p, t), step);
}

/* Enough blocks for so many quarters of the cores, as far as there are keys for them. */
static int splits_for(const problem *p, const tbi_attention_tiling *t, int quarters) {
    const int64_t most = tbi_min(tbi_ceil_div(p->keys, (int64_t)t->tile_k * t->warps), MOST_SPLITS);
    return (int)tbi_min(tbi_max(quarters * p->job->target->device->cores / 4 / p->row_tiles, 1),
                        most);
}

static tbi_variants list_all(const void *user) {
    const problem *p = user;
    const tbi_properties *device = p->job->target->device;
    tbi_variants tilings = {0};
    for (int i = 0; i < (p->floats ? 3 : 12); i++) {
        tbi_attention_tiling t = {.warps = 2 << i % 3,
                                  .tile_k = p->floats ? float_tile(p->a) : 16 << i / 3 % 2,
                                  .most_keys = TBI_MOST_KEYS};
        for (int quarters = 0, before = 0; quarters <= 8; quarters = quarters ? 2 * quarters : 1) {
            t.splits = splits_for(p, &t, quarters);
            t.leaves_parts = t.splits > 1;
            t.stages = (int)tbi_min(p->floats ? 1 : i < 6 ? 2 : 3, turns_of(p, &t));
            if (t.splits == before || (p->splits && t.splits != p->splits) ||
                (i >= 6 && t.stages < 3) || t.warps * warp_bytes(p, &t) > device->max_shared)
                continue;
            t.variant = (tbi_variant){make_step, estimate(p, &t), 2 * (i % 6) + t.leaves_parts};
            tbi_offer(&tilings, &t.variant, sizeof t);
            before = t.splits;
        }
    }
    return tilings;
}

/* The number of splits is an argument, so it is chosen anew. */
static bool adapt(const void *user, void *variant) {
    const problem *p = user;
    tbi_attention_tiling *t = variant, other = *t;
    t->variant.seconds = t->leaves_parts ? INFINITY : estimate(p, t);
    for (int quarters = 1; t->leaves_parts && quarters <= 8; quarters *= 2) {
        other.splits = splits_for(p, t, quarters);
        other.variant.seconds = estimate(p, &other);
        if (other.splits > 1 && other.variant.seconds < t->variant.seconds)
            *t = other;
    }
    return isfinite(t->variant.seconds);
}

/* Sets all that follows from the batch and the lengths. */
static void set_sizes(problem *p, int64_t batch, int64_t queries, int64_t keys) {
    const tbi_attention_attr *a = &p->a->attention;
    p->keys = keys;
    p->rows = a->heads / a->key_heads * queries;
    p->row_tiles = batch * a->key_heads * tbi_ceil_div(p->rows, p->tile_rows);
}

/* Batches from 1 to 128, each with from 160 to 40,960 keys. */
enum { SAMPLED_BATCHES = 8, SAMPLED_KEYS = 9 };

static const void *sample(const void *user, int index, tbi_arena *arena) {
    problem p = *(const problem *)user;
    set_sizes(&p, (int64_t)1 << index / SAMPLED_KEYS,
              tbi_ceil_div(tbi_most_few_queries(p.job->target, p.a), 2),
              (int64_t)160 << index % SAMPLED_KEYS);
    return tbi_arena_copy(arena, &p, sizeof p);
}

static tbi_variants list_tilings(const problem *p) {
    TBI_MENU_HOST(host, tbi_attention_tiling, SAMPLED_BATCHES * SAMPLED_KEYS, sample, list_all,
                  adapt);
    const tbi_target *target = p->job->target;
    const tbi_hash queries = TBI_FACTS(tbi_most_few_queries(target, p->a), p->tile_rows);
    return tbi_list_choices(target, &host, tbi_hash_join(tbi_attention_facts(p->job), queries), p);
}

/* Each of the threads that share a result joins up to four records. */
static tb_status add_join(const problem *p, tbi_attention_tiling t, int64_t rows) {
    const bool open = tbi_has_open_rows(p->job->target);
    int lanes = open ? 2 : 1;
    while (lanes < 32 && 4 * lanes < t.splits)
        lanes *= open ? 4 : 2;
    tbi_gpu_source s;
    t.leaves_parts = false;
    tbi_attention_begin(&s, p->job, &t, "attention_join");
    tbi_gpu_buffer(&s, "parts", p->parts, 0, false);
    tbi_gpu_define_size(&s, "ROWS", rows);
    tbi_gpu_define_size(&s, "SPLITS", t.splits);
    TBI_GPU_DEFINE(&s, {"MOST_SPLITS", open ? 4 * lanes : t.splits}, {"LANES", lanes});
    tbi_gpu_include(&s, "cuda/attention/parts.cuh");
    int64_t threads = rows * p->a->attention.value_depth / 8 * lanes;
    return tbi_gpu_launch(&s, "cuda/attention/join.cu", tbi_ceil_div(threads, JOINING_THREADS),
                          JOINING_THREADS);
}

tb_status tbi_emit_split_attention(const tbi_job *job) {
    const tbi_attr *a = &job->kernel->anchor->attr;
    const int64_t rows = a->attention.batch * a->attention.heads * a->attention.queries;
    const int64_t tile_rows = a->attention.heads / a->attention.key_heads *
                              tbi_range_top(job->target, a->attention.queries);
    problem p = {.job = job, .a = a, .floats = job->kernel->anchor->dtype == TB_F32};
    p.tile_rows = p.floats ? tbi_min(tile_rows, FLOAT_TILE_ROWS) : TILE_ROWS;
    set_sizes(&p, a->attention.batch, a->attention.queries,
              tbi_most_keys_seen(a, a->attention.queries));
    tbi_attention_tiling first = {0};
    tbi_first_choice(job, list_tilings(&p), &first, sizeof first);
    if (first.leaves_parts)
        p.parts = tbi_plan_add_buffer(job->plan, TBI_BUFFER_SCRATCH, TB_F32,
                                      rows * first.splits * record_of(a));
    /* Rivals keep the number of splits, so that one second step suits them all. */
    p.splits = tbi_has_open_rows(job->target) ? 0 : first.splits;
    TBI_TRY(tbi_emit_fastest(job, &p, list_tilings(&p)));
    return first.leaves_parts ? add_join(&p, first, rows) : TB_OK;
}
