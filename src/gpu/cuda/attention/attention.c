/* The registry row for attention, and the choice between its kernels. */
#include "gpu/cuda/attention/attention.h"

#include <math.h>

#include "gpu/spelling.h"
#include "gpu/tiles/attention.h"

enum { MAX_DEPTH = 256, MAX_F32_DEPTH = 128, SHORT_CACHE = 512 };

/* Halves that these kernels leave go to the portable one. */
static bool takes_dtype(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    if (node->dtype != TB_F32)
        return tbi_is_half(node->dtype) && !tbi_is_slight_attention(target, node) &&
               (tbi_has_few_queries(a) || tbi_suits_attention_wgmma(target, graph, node));
    /* The primitives do a few f32 queries well, but they would read a cache to its end. */
    bool is_cache = tbi_attention_has(&a->attention, TBI_LENGTHS) ||
                    (tbi_attention_has(&a->attention, TBI_MASK) && a->attention.keys > SHORT_CACHE);
    bool has_kernel = tbi_has_few_queries(a) ? is_cache : target->device->has_wgmma;
    return has_kernel && fabs(a->attention.scale) < 1e6 &&
           tbi_max(a->attention.depth, a->attention.value_depth) <= MAX_F32_DEPTH;
}

static double attention_cost(const tbi_target *target, const tb_graph *graph,
                             const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    int64_t rows = node->count / a->attention.value_depth;
    if (!target->device->has_mma || !takes_dtype(target, graph, node) || a->attention.depth % 8 ||
        a->attention.value_depth % 8 || a->attention.depth > MAX_DEPTH ||
        a->attention.value_depth > MAX_DEPTH || rows > 1 << 30 ||
        a->attention.keys > TBI_MOST_KEYS || !(fabs(a->attention.scale) < 1e30))
        return -1;
    return tbi_roofline(target, 4.0 * (double)node->count * (double)a->attention.keys, 0.4,
                        8.0 * (double)node->count);
}

static void pack_attention(const tbi_target *target, tb_graph *g, tbi_attr *attr,
                           tb_value *operands) {
    (void)target;
    for (int i = 0; i < 3; i++) {
        tbi_view view, rows;
        tbi_source(g, operands[i], &view);
        if (!tbi_has_aligned_rows(
                &view, i < 2 ? attr->attention.depth : attr->attention.value_depth, 8, &rows))
            operands[i] = tbi_dense(g, operands[i]);
    }
    /* In f32 only the kernel for few queries skips keys. */
    const bool halves = tbi_is_half(tbi_node_of(g, operands[TBI_QUERIES])->dtype);
    if (tbi_attention_has(&attr->attention, TBI_MASK))
        tbi_pack_mask(g, attr, operands, halves || tbi_has_few_queries(attr));
}

/* As a fraction of whole numbers, which no locale spells differently. */
static void define_float(tbi_gpu_source *s, const char *name, double value) {
    int exponent;
    double fraction = frexp(value, &exponent);
    tbi_text_printf(&s->body, "#define %s ((float)(%d * 0x1p%d))\n", name,
                    (int)lrint(ldexp(fraction, 30)), exponent - 30);
}

/* The lengths or the sinks, as the argument `name`. `macro` says whether it is there. */
static void add_vector(tbi_gpu_source *s, int role, const char *name, const char *macro) {
    const tbi_attention_attr *a = &s->kernel->anchor->attr.attention;
    const bool given = tbi_attention_has(a, role);
    const int place = tbi_attention_place(a, role);
    tbi_gpu_define(s, macro, given);
    tbi_gpu_define(s, tbi_gpu_format(s, "%s_PITCH", macro),
                   given ? s->kernel->operands[place].view.strides[0] : 0);
    if (given)
        tbi_gpu_operand(s, name, place);
}

/* MOST_KEYS is a constant that KEYS does not exceed. */
static void define_lengths(tbi_gpu_source *s, const tbi_attr *a, const tbi_attention_tiling *t) {
    tbi_gpu_define_size(s, "KEYS", a->attention.keys);
    tbi_gpu_define(s, "MOST_KEYS", s->open ? t->most_keys : a->attention.keys);
    tbi_gpu_define_size_if(s, !tbi_has_few_queries(a) || a->attention.queries > 1, "QUERIES",
                           a->attention.queries);
    if (!tbi_has_few_queries(a))
        tbi_gpu_define_divisor(s, true, "QUERY_TILES", tbi_query_tiles(a, t));
}

void tbi_attention_begin(tbi_gpu_source *s, const tbi_job *job, const tbi_attention_tiling *t,
                         const char *name) {
    static const char *const axes[] = {"BATCH", "HEAD", "ROW"};
    const tbi_node *node = job->kernel->anchor;
    const tbi_attr *a = &node->attr;

    tbi_cuda_begin(s, job, name, node->dtype == TB_F32 ? TB_BF16 : node->dtype);
    tbi_gpu_open(s);
    tbi_gpu_define(s, "FLOATS", node->dtype == TB_F32);
    for (int i = 0; i < 9; i++)
        tbi_gpu_define_size(s, tbi_gpu_format(s, "%c_%s_PITCH", "QKV"[i / 3], axes[i % 3]),
                            job->kernel->operands[i / 3].view.strides[i % 3]);
    define_lengths(s, a, t);
    tbi_gpu_define(s, "KEY_GROUP", a->attention.heads / a->attention.key_heads);
    tbi_define_mask(s, job);
    tbi_gpu_define(s, "MASK_KIND", tbi_cuda_kind(tbi_mask_of(job).dtype));
    add_vector(s, TBI_LENGTHS, "lengths", "LENGTHS");
    add_vector(s, TBI_SINKS, "sinks", "SINKS");
    if (!t->leaves_parts)
        tbi_gpu_epilogue(s,
                         &(tbi_gpu_epilogue_desc){.columns = a->attention.value_depth, .width = 8});
    TBI_GPU_DEFINE(s, {"CAUSAL", a->attention.causal}, {"HEADS", a->attention.heads},
                   {"DEPTH", a->attention.depth}, {"VALUE_DEPTH", a->attention.value_depth},
                   {"WINDOW", a->attention.window}, {"TILE_K", t->tile_k}, {"STAGES", t->stages});
    define_float(s, "SCALE", a->attention.scale);
    define_float(s, "SOFTCAP", a->attention.softcap);
    tbi_gpu_include(s, "cuda/attention/keys.cuh");
    tbi_gpu_include(s, "cuda/attention/softmax.cuh");
}

void tbi_add_warp_attention(tbi_gpu_source *s, const tbi_job *job, const tbi_attention_tiling *t) {
    tbi_gpu_operand(s, "q", TBI_QUERIES);
    tbi_gpu_operand(s, "k", TBI_KEYS);
    tbi_gpu_operand(s, "v", TBI_VALUES);
    if (tbi_mask_of(job).rows)
        tbi_gpu_operand(s, "mask", TBI_MASK);
    tbi_gpu_define(s, "WARPS", t->warps);
    if (tbi_is_half(job->kernel->anchor->dtype))
        tbi_gpu_include(s, "cuda/attention/warp.cuh");
}

tbi_hash tbi_attention_facts(const tbi_job *job) {
    const tbi_attention_attr *a = &job->kernel->anchor->attr.attention;
    const tbi_mask mask = tbi_mask_of(job);
    return TBI_FACTS(job->kernel->anchor->dtype, a->heads, a->key_heads, a->depth, a->value_depth,
                     a->causal, a->window, a->roles, mask.dtype, tbi_min(mask.rows, 2));
}

static tbi_variants list_all(const void *problem) {
    const tbi_job *job = problem;
    tbi_variants tilings = {0};
    if (job->kernel->anchor->dtype == TB_F32)
        tbi_list_attention_bf16x6(job, &tilings);
    else
        tbi_list_attention_wgmma(job, &tilings);
    return tilings;
}

/* Each sampled batch has lengths from 8 to 5,000 for both queries and keys, and then some pairs. */
enum { SAMPLED_BATCHES = 5, SAMPLED_LENGTHS = 29, SAMPLED_PAIRS = 5 };

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    static const int64_t batches[SAMPLED_BATCHES] = {1, 3, 8, 22, 64};
    static const int64_t pairs[SAMPLED_PAIRS][2] = {
        {1, 50}, {1, 120}, {40, 1500}, {250, 1500}, {1000, 77}};
    tbi_job job = *(const tbi_job *)problem;
    tbi_kernel kernel = *job.kernel;
    tbi_node anchor = *kernel.anchor;
    const int place = index / SAMPLED_BATCHES, pair = place - SAMPLED_LENGTHS;
    const int64_t length = tbi_sample_size(8, 2 * place + index % 2);
    anchor.attr.attention.batch = batches[index % SAMPLED_BATCHES];
    anchor.attr.attention.queries = pair < 0 ? length : pairs[pair][0];
    anchor.attr.attention.keys = pair < 0 ? length : pairs[pair][1];
    kernel.anchor = tbi_arena_copy(arena, &anchor, sizeof anchor);
    job.kernel = tbi_arena_copy(arena, &kernel, sizeof kernel);
    return arena->failed ? NULL : tbi_arena_copy(arena, &job, sizeof job);
}

static bool adapt(const void *problem, void *variant) {
    const tbi_job *job = problem;
    tbi_attention_tiling *t = variant;
    t->adapt(job, t);
    return job->kernel->anchor->attr.attention.keys <= t->most_keys;
}

static tb_status emit_attention(const tbi_target *target, tbi_plan *plan,
                                const tbi_kernel *kernel) {
    TBI_MENU_HOST(host, tbi_attention_tiling, SAMPLED_BATCHES * (SAMPLED_LENGTHS + SAMPLED_PAIRS),
                  sample, list_all, adapt);
    const tbi_job job = {target, plan, kernel};
    if (tbi_has_few_queries(&kernel->anchor->attr))
        return tbi_emit_split_attention(&job);
    return tbi_emit_fastest(&job, &job,
                            tbi_list_choices(target, &host, tbi_attention_facts(&job), &job));
}

const tbi_impl tbi_tensor_attention = {"tensor_attention", OP_ATTENTION,   true,
                                       attention_cost,     pack_attention, emit_attention};
