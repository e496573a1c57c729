/* The host side of tensor_attention.cu. */
#include <math.h>
#include <stdio.h>

#include "gpu/indexing.h"
#include "gpu/tensor/tensor.h"

enum { TILE_K = 64, MAX_DEPTH = 128 };

typedef struct attention_variant {
    tbi_variant variant;
    int warps, fragments, stages;
} attention_variant;

static double attention_cost(const tbi_target *target, const tb_graph *graph,
                             const tbi_node *node) {
    (void)graph;
    const tbi_attr *a = &node->attr;
    int64_t rows = node->count / a->attention.value_depth;
    if (!tbi_has_sm80(target) || !tbi_is_half(node->dtype) || a->attention.depth % 8 ||
        a->attention.value_depth % 8 || a->attention.depth > MAX_DEPTH ||
        a->attention.value_depth > MAX_DEPTH || rows > 1 << 30 || a->attention.keys > 1 << 30 ||
        !(fabs(a->attention.scale) < 1e30))
        return -1;
    return tbi_roofline(target, 4.0 * (double)node->count * (double)a->attention.keys, 0.4,
                        8.0 * (double)node->count);
}

static bool split_mask(const tbi_view *view, const tbi_attr *a, tbi_view *heads, tbi_view *rows,
                       tbi_view *columns) {
    tbi_view plane;
    return tbi_view_split(view, a->attention.queries * a->attention.keys, heads, &plane) &&
           tbi_view_split(&plane, a->attention.keys, rows, columns) && rows->shape.rank <= 1 &&
           columns->shape.rank <= 1;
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
    /* A mask that repeats in a way that two axes cannot express is read as it was, not copied. */
    tbi_view view, heads, rows, columns;
    const tbi_node *copy = tbi_node_of(g, tbi_source(g, operands[3], &view));
    if (copy->op != OP_COPY || !tbi_is_dense(g, operands[3]))
        return;
    tbi_source(g, copy->inputs[0], &view);
    if (split_mask(&view, attr, &heads, &rows, &columns))
        operands[3] = copy->inputs[0];
}

static int64_t shared_bytes(const tbi_attr *a, const attention_variant *v) {
    int64_t key = 2 * tbi_round_up(a->attention.depth, 16) + 16;
    int64_t value = 2 * tbi_round_up(a->attention.value_depth, 16) + 16;
    return tbi_max((int64_t)v->stages * TILE_K * (key + value) +
                       (int64_t)16 * v->fragments * v->warps * key,
                   (int64_t)32 * v->warps * value);
}

static int64_t blocks_of(const tbi_attr *a, const attention_variant *v) {
    return a->attention.batch * a->attention.heads *
           tbi_ceil_div(a->attention.queries, (int64_t)16 * v->fragments * v->warps);
}

static void add_operand(tbi_gpu_source *s, int index, const char *name, const char *prefix) {
    static const char *const axes[] = {"BATCH", "HEAD", "ROW"};
    tbi_gpu_operand(s, name, index);
    for (int i = 0; i < TBI_COUNT(axes); i++) {
        char macro[32];
        snprintf(macro, sizeof macro, "%s_%s_PITCH", prefix, axes[i]);
        tbi_gpu_define(s, macro, s->kernel->operands[index].view.strides[i]);
    }
}

static tb_status make_attention(const void *problem, const tbi_variant *variant, tbi_step *step) {
    const tbi_job *job = problem;
    const attention_variant *v = (const attention_variant *)variant;
    const tbi_node *node = job->kernel->anchor;
    const tbi_attr *a = &node->attr;
    bool masked = node->input_count > 3;
    const char *name = tbi_arena_printf(&job->plan->arena, "attention_warps%dx%d_stages%d",
                                        v->warps, v->fragments, v->stages);
    tbi_gpu_source s;
    tbi_tensor_begin(&s, job, name, node->dtype);
    add_operand(&s, 0, "q", "Q");
    add_operand(&s, 1, "k", "K");
    add_operand(&s, 2, "v", "V");
    if (masked) {
        tbi_view heads, rows = {0}, columns = {0};
        split_mask(&job->kernel->operands[3].view, a, &heads, &rows, &columns);
        tbi_gpu_operand(&s, "mask", 3);
        tbi_gpu_map(&s, "MASK_HEAD", &heads);
        tbi_gpu_define(&s, "MASK_ROW_PITCH", rows.strides[0]);
        tbi_gpu_define(&s, "MASK_COLUMN_PITCH", columns.strides[0]);
        tbi_gpu_define(&s, "MASK_KIND",
                       tbi_tensor_kind(tbi_node_of(job->plan->graph, node->inputs[3])->dtype));
    }
    tbi_gpu_epilogue(&s, &(tbi_gpu_epilogue_desc){.columns = a->attention.value_depth, .width = 8});
    tbi_gpu_define(&s, "MASKED", masked);
    tbi_gpu_define(&s, "CAUSAL", a->attention.causal);
    tbi_gpu_define(&s, "HEADS", a->attention.heads);
    tbi_gpu_define(&s, "QUERIES", a->attention.queries);
    tbi_gpu_define(&s, "KEYS", a->attention.keys);
    tbi_gpu_define(&s, "DEPTH", a->attention.depth);
    tbi_gpu_define(&s, "VALUE_DEPTH", a->attention.value_depth);
    /* As a fraction of whole numbers, which no locale spells differently. */
    int exponent;
    double fraction = frexp(a->attention.scale, &exponent);
    tbi_text_printf(&s.body, "#define SCALE ((float)(%d * 0x1p%d))\n",
                    (int)lrint(ldexp(fraction, 30)), exponent - 30);
    tbi_gpu_define(&s, "WARPS", v->warps);
    tbi_gpu_define(&s, "FRAGMENTS", v->fragments);
    tbi_gpu_define(&s, "STAGES", v->stages);
    tbi_gpu_define(&s, "SHARED_BYTES", shared_bytes(a, v));
    tbi_gpu_include(&s, "tensor_attention.cu");
    tbi_geometry geometry = {
        .grid = {(uint32_t)blocks_of(a, v)},
        .block = {32 * (uint32_t)v->warps},
        .shared = tbi_spreading_memory(job, variant, blocks_of(a, v), shared_bytes(a, v))};
    return tbi_gpu_make_step(&s, &geometry, step);
}

static double estimate(const tbi_target *target, const tbi_attr *a, const attention_variant *v) {
    const double depth = (double)(a->attention.depth + a->attention.value_depth);
    const double keys = (double)tbi_round_up(a->attention.keys, 16), tiles = ceil(keys / TILE_K);
    const double blocks = ceil((double)blocks_of(a, v) / target->device->cores);
    const double registers = 40 + v->fragments * (32 + depth * 3 / 8);
    const double resident =
        fmax(1, fmin(floor(2048 / (registers * v->warps)),
                     floor(target->device->max_shared / (double)shared_bytes(a, v))));
    /* Clocks of a core for a block: products and softmax, reading fragments, and copies. */
    const double warp = keys * (v->fragments * (depth / 80 + 1) + depth / 96);
    const double busy = v->warps * warp + keys * depth / 24;
    const double alone = fmax(busy, 5 * warp) + 700 * ceil(tiles / v->stages) + 700;
    return TBI_LAUNCH_SECONDS +
           tbi_overlapped(blocks * busy, ceil(blocks / resident) * alone) / TBI_CLOCK;
}

static tb_status emit_attention(const tbi_target *target, tbi_plan *plan,
                                const tbi_kernel *kernel) {
    enum { MOST_WARPS = 8 };
    const tbi_attr *a = &kernel->anchor->attr;
    const int64_t key_tiles = tbi_ceil_div(a->attention.keys, TILE_K);
    attention_variant variants[4 * MOST_WARPS];
    int count = 0;
    for (int i = 0; i < TBI_COUNT(variants); i++) {
        attention_variant v = {.warps = 1 + i / 4,
                               .fragments = 1 + i % 2,
                               .stages = (int)tbi_min(i % 4 < 2 ? 2 : 4, key_tiles)};
        if (shared_bytes(a, &v) > target->device->max_shared || (i % 4 >= 2 && key_tiles <= 2) ||
            (v.fragments > 1 && a->attention.depth + a->attention.value_depth > MAX_DEPTH))
            continue;
        v.variant = (tbi_variant){estimate(target, a, &v), i % 4};
        variants[count++] = v;
    }
    tbi_job job = {target, plan, kernel};
    return tbi_emit_fastest(&job, &job, variants, count, sizeof *variants, make_attention);
}

const tbi_impl tbi_tensor_attention = {"tensor_attention", OP_ATTENTION,   true,
                                       attention_cost,     pack_attention, emit_attention};
