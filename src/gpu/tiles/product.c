/* The host of product.cl: matmul, and convolution as one. */
#include <math.h>

#include "gpu/tiles/matmuls.h"

typedef struct block_shape {
    int m, n, k;                /* of a block */
    int subgroup_m, subgroup_n; /* of each of its subgroups */
    double share;               /* of the ordinary multipliers' rate that its inner loop reaches */
} block_shape;

/* A subgroup's tile is 16 by 32, so a thread has 4 or 8 rows and columns. */
static const block_shape plain_shapes[] = {
    {128, 128, 8, 32, 64, 0.74}, {128, 64, 8, 32, 64, 0.70}, {64, 64, 16, 32, 32, 0.58},
    {128, 32, 16, 32, 32, 0.50}, {64, 64, 16, 16, 32, 0.48}, {32, 32, 16, 16, 32, 0.38},
    {16, 64, 16, 16, 32, 0.34},  {16, 32, 8, 16, 32, 0.25},
};

/* Here k is in bytes. */
static const block_shape matrix_shapes[] = {
    {128, 128, 128, 64, 64, 0}, {128, 128, 128, 32, 64, 0}, {128, 64, 128, 32, 64, 0},
    {128, 64, 64, 32, 64, 0},   {64, 128, 128, 32, 64, 0},  {64, 64, 128, 32, 32, 0},
    {64, 64, 64, 32, 32, 0},    {128, 32, 64, 32, 32, 0},   {32, 64, 128, 16, 32, 0},
    {32, 32, 64, 16, 16, 0},    {16, 16, 64, 16, 16, 0},
};

/* What all tilings of a node have in common. */
typedef struct product {
    tbi_job job;
    tbi_matmuls sizes;
    tbi_tiles tiles;
    tbi_operand a, b;
    bool copies;        /* both operands can go through TILE_COPY */
    bool loads_results; /* the epilogue reads a tensor as large as the result */
    tbi_splits splits;
} product;

typedef struct tiling {
    tbi_variant variant;
    block_shape shape;
    tbi_block block;
    int64_t splits;
} tiling;

/* As far as a cost can know it. */
static product product_of(const tbi_target *target, const tb_graph *graph, const tbi_node *node,
                          bool may_use_matrices) {
    product p = {.job.target = target, .sizes = tbi_matmuls_of(graph, node)};
    p.tiles = may_use_matrices && tbi_has_matrix_tiles(target, p.sizes.multiplied)
                  ? tbi_matrix_tiles(target, p.sizes.multiplied)
                  : tbi_plain_tiles(node->dtype, 4, 8, 4, 4);
    p.a.along_k = p.b.along_k = true;
    return p;
}

static int sums_of(const product *p, const block_shape *shape) {
    return shape->subgroup_m * shape->subgroup_n / p->tiles.subgroup;
}

static int64_t blocks_of(const tbi_matmuls *sizes, const block_shape *shape) {
    return sizes->batch * tbi_ceil_div(sizes->m, shape->m) * tbi_ceil_div(sizes->n, shape->n);
}

/* A thread has a copy of the epilogue for each vector of its results, so narrow ones must be few.
 */
static int most_sums(const product *p) {
    const bool wide = p->sizes.n % 4 == 0;
    if (p->tiles.is_matrix)
        return (int)tbi_min(p->job.target->device->matrices.most_sums, wide ? 128 : 32);
    return wide && tb_dtype_size(p->tiles.dtype) == 4 ? 64 : 16;
}

/* Whether the epilogue's loads are made before the main loop, to hide their latency. */
static bool loads_early(const product *p, const block_shape *shape) {
    return p->loads_results && p->tiles.is_matrix &&
           2 * sums_of(p, shape) <= p->job.target->device->matrices.most_sums;
}

static tbi_block block_of(const product *p, const tbi_matmuls *sizes, const block_shape *shape) {
    const int sums = sums_of(p, shape);
    tbi_block block = {.threads = shape->m * shape->n / sums,
                       .registers = sums + 64,
                       .copies = p->copies,
                       .stages = 2};
    if (p->tiles.is_matrix)
        block.registers = sums > 64                                            ? 256
                          : sums > 32 && (loads_early(p, shape) || !p->copies) ? 168
                                                                               : 128;
    /* Where large blocks fill the cores they hide each other's loads, and registers count for more.
     */
    block.fetches_late =
        !p->tiles.is_matrix && sums == 64 &&
        blocks_of(sizes, shape) * block.threads >= (int64_t)p->job.target->device->cores * 512;
    if (p->copies && (!sizes->weighted || sizes->k > shape->k))
        block.stages = shape->k < 64 ? 4 : 3;
    block.shared = block.stages * (tbi_slab_bytes(&p->tiles, shape->m, shape->k, p->a.along_k) +
                                   tbi_slab_bytes(&p->tiles, shape->n, shape->k, p->b.along_k));
    return block;
}

static double seconds_of(const product *p, const tbi_matmuls *sizes, const tiling *t) {
    const block_shape *shape = &t->shape;
    const double steps = (double)tbi_ceil_div(sizes->k, shape->k * t->splits);
    const double results = shape->m * shape->n;
    double busy, alone;
    if (p->tiles.is_matrix) {
        /* Clocks of one step: for the matrix units, to load tiles, and to fetch slabs. */
        const double line = (double)(shape->k * tbi_gpu_size_of(p->tiles.dtype));
        const double multiplying = results * line / 1700;
        const double loading =
            results * line * (1.0 / shape->subgroup_m + 1.0 / shape->subgroup_n) / 330;
        const double fetching = (shape->m + shape->n) * line / 250;
        const int late_loads = p->loads_results && !loads_early(p, shape) ? sums_of(p, shape) : 0;
        busy = steps * (tbi_overlapped(tbi_overlapped(multiplying, loading), fetching) + 44) +
               results * (1 + p->loads_results) / 9.5;
        alone = steps * 1370 / (t->block.stages - 1) + 860 + 44 * late_loads;
    } else {
        const double with_ends = steps + 32.0 / shape->k;
        busy = with_ends * results * shape->k * TBI_CLOCK /
               (TBI_GPU_CORE_MULTIPLY_ADDS * shape->share);
        alone = with_ends * 680;
    }
    const double partial_bytes = (double)(sizes->batch * sizes->m * sizes->n) *
                                 (double)(t->splits * tbi_gpu_size_of(tbi_sum_dtype(sizes->dtype)));
    return tbi_blocks_seconds(p->job.target, &t->block, blocks_of(sizes, shape) * t->splits, busy,
                              alone) +
           (t->splits > 1 ? tbi_gpu_copy_seconds(p->job.target, 2 * partial_bytes) : 0);
}

static tb_status make_step(const void *problem, const void *variant, tbi_step *step) {
    const product *p = problem;
    const tiling *t = variant;
    const block_shape *shape = &t->shape;
    const tbi_tiles *tiles = &p->tiles;
    const tbi_node *node = p->job.kernel->anchor;
    const int tiles_m = shape->subgroup_m / tiles->m, tiles_n = shape->subgroup_n / tiles->n;
    const int shuffled = (int)tbi_min(tbi_slab_lanes(tiles), (int64_t)tiles_n * tiles->own_n);
    const int width =
        tbi_power_dividing(p->sizes.n, tiles->is_matrix && p->b.along_k ? shuffled : tiles->run);
    const int vectors = sums_of(p, shape) / width;

    tbi_gpu_source s;
    tbi_begin_matmuls(&s, &p->job, &p->sizes, &p->splits, width);
    s.name = tbi_gpu_format(&s, "%s_tiled_%dx%dx%d_each%dx%d",
                            node->op == OP_CONV ? "conv" : "matmul", shape->m, shape->n, shape->k,
                            tiles_m * tiles->own_m, tiles_n * tiles->own_n);
    s.balanced = true;
    tbi_add_tiles(&s, tiles, &t->block);
    tbi_add_slab_operand(&s, "A", tiles, &p->a);
    tbi_add_slab_operand(&s, "B", tiles, &p->b);
    tbi_define_index(&s, "B", &p->b);
    if (node->op == OP_CONV) {
        tbi_gpu_add_window(&s, &node->attr.conv.window);
        tbi_gpu_define(&s, "DEPTH", node->attr.conv.window.channels / p->sizes.batch);
    } else {
        tbi_define_index(&s, "A", &p->a);
    }
    tbi_gpu_define_size(&s, "M", p->sizes.m);
    tbi_gpu_define_size_if(&s, !p->sizes.weighted, "N", p->sizes.n);
    TBI_GPU_DEFINE(&s, {"BLOCK_M", shape->m}, {"BLOCK_N", shape->n}, {"BLOCK_K", shape->k},
                   {"TILES_M", tiles_m}, {"TILES_N", tiles_n},
                   {"NEIGHBOURS", tbi_max(width, tiles->run)},
                   {"LOADS_EARLY", loads_early(p, shape)},
                   {"AT_ONCE", tbi_min(vectors, loads_early(p, shape) ? 8 : 4)});
    return tbi_make_tiled_step(&s, "tiles/product.cl", tiles, &t->block,
                               blocks_of(&p->sizes, shape) * p->splits.count, step);
}

/* Fills `tilings`, which has room for the longer table, with those that fit. None is split. */
static int list_tilings(const product *p, const tbi_matmuls *sizes, tiling *tilings) {
    const bool matrix = p->tiles.is_matrix;
    int count = 0;
    for (int i = 0; i < (matrix ? TBI_COUNT(matrix_shapes) : TBI_COUNT(plain_shapes)); i++) {
        tiling t = {.variant.make = make_step, .splits = 1};
        t.shape = matrix ? matrix_shapes[i] : plain_shapes[i];
        t.shape.k /= matrix ? (int)tb_dtype_size(p->tiles.dtype) : 1;
        t.block = block_of(p, sizes, &t.shape);
        if (sums_of(p, &t.shape) <= most_sums(p) && blocks_of(sizes, &t.shape) <= INT32_MAX &&
            tbi_block_fits(p->job.target, &p->tiles, &t.block))
            tilings[count++] = t;
    }
    return count;
}

/* With the number of splits that suits it. Its seconds are negative if the device can run none. */
static tiling best_tiling(const product *p) {
    const tbi_matmuls sizes = tbi_greatest_matmuls(p->job.target, p->sizes);
    tiling tilings[TBI_COUNT(matrix_shapes)], best = {.variant.seconds = -1};
    const int count = list_tilings(p, &sizes, tilings);
    for (tiling *t = tilings; t < tilings + count; t++) {
        const int64_t steps = tbi_ceil_div(sizes.k, t->shape.k);
        const int64_t most = tbi_min(tbi_max(steps / 2, 1), 256);
        for (int64_t splits = 1; splits <= most; splits += 1 + splits / 4) {
            t->splits = splits > 1 ? tbi_ceil_div(steps, tbi_ceil_div(steps, splits)) : 1;
            t->variant.seconds = seconds_of(p, &sizes, t);
            if (best.variant.seconds < 0 || t->variant.seconds < best.variant.seconds)
                best = *t;
            if (blocks_of(&sizes, &t->shape) * splits > 8 * (int64_t)p->job.target->device->cores)
                break;
        }
    }
    return best;
}

/* Beside CUDA's own kernels it counts as having no matrix units, so as to take only what they
 * leave. */
static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const product p = product_of(target, graph, node, !target->device->has_mma);
    const double seconds = best_tiling(&p).variant.seconds;
    return seconds < 0 ? -1 : hypot(seconds, tbi_gpu_streaming_cost(target, graph, node));
}

/* As pack_conv leaves them. */
static void find_conv_operands(product *p) {
    const tbi_matmuls *sizes = &p->sizes;
    const int64_t depth = p->job.kernel->anchor->attr.conv.window.channels / sizes->batch;
    const tbi_shape shape = TBI_SHAPE(sizes->batch, sizes->n, sizes->k);
    p->a = tbi_operand_of(&p->job, TBI_DATA);
    p->a.width = tbi_power_dividing(depth, tbi_slab_lanes(&p->tiles));
    p->a.fill = p->job.kernel->anchor->attr.conv.fill;
    p->b = tbi_operand_of(&p->job, TBI_WEIGHTS);
    p->b.varies = false;
    p->b.view = p->tiles.is_matrix ? (tbi_view){shape, {sizes->n * sizes->k, sizes->k, 1}, 0}
                                   : (tbi_view){shape, {sizes->n, 1, sizes->batch * sizes->n}, 0};
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    product p = product_of(target, plan->graph, kernel->anchor, true);
    p.job = (tbi_job){target, plan, kernel};
    if (kernel->anchor->op == OP_CONV) {
        find_conv_operands(&p);
    } else {
        tbi_matmul_operands(&p.job, &p.sizes, &p.a, &p.b);
        tbi_choose_vectors(&p.a, tbi_slab_lanes(&p.tiles));
    }
    tbi_choose_vectors(&p.b, tbi_slab_lanes(&p.tiles));
    p.copies = tbi_can_copy(target, &p.tiles, &p.a) && tbi_can_copy(target, &p.tiles, &p.b);
    p.loads_results = tbi_study_epilogue(&p.job, p.sizes.n, 1).residual != NULL;
    p.splits = tbi_plan_splits(&p.job, &p.sizes, tbi_max(best_tiling(&p).splits, 1));

    /* Rivals keep the number of splits, so that one second step suits them all. */
    const tbi_matmuls sizes = tbi_greatest_matmuls(target, p.sizes);
    tiling tilings[TBI_COUNT(matrix_shapes)];
    tbi_variants variants = {0};
    const int count = list_tilings(&p, &sizes, tilings);
    for (tiling *t = tilings; t < tilings + count; t++) {
        t->splits = p.splits.count;
        t->variant.seconds = seconds_of(&p, &sizes, t);
        tbi_offer(&variants, &t->variant, sizeof *t);
    }
    TBI_TRY(tbi_emit_fastest(&p.job, &p, variants));
    return tbi_add_splits(&p.job, &p.sizes, &p.splits);
}

/* Matrix units get weights that run along k, and a fourth channel of zeros for a picture's three,
 * so that a pixel is one vector. */
static void pack_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                      tb_value *operands) {
    if (!tbi_has_matrix_tiles(target, tbi_multiplied_dtype(graph, operands[TBI_DATA]))) {
        tbi_gpu_pack_conv(target, graph, attr, operands);
        return;
    }
    if (attr->conv.groups == 1 && attr->conv.window.channels == 3)
        attr->conv.window.channels = 4;
    for (int i = TBI_DATA; i <= TBI_WEIGHTS; i++) {
        const int64_t last = tbi_node_of(graph, operands[i])->shape.rank - 1;
        const int64_t channels =
            attr->conv.window.channels / (i == TBI_DATA ? 1 : attr->conv.groups);
        operands[i] = tbi_dense(graph, tbi_pad_to(graph, operands[i], last, channels));
    }
}

const tbi_impl tbi_gpu_tiled_matmul = {.name = "matmul_tiled",
                                       .op = OP_MATMUL,
                                       .epilogue = true,
                                       .cost = cost,
                                       .pack = tbi_pack_tiled_matmul,
                                       .emit = emit,
                                       .narrow = true};
const tbi_impl tbi_gpu_tiled_conv = {.name = "conv_tiled",
                                     .op = OP_CONV,
                                     .epilogue = true,
                                     .cost = cost,
                                     .pack = pack_conv,
                                     .emit = emit,
                                     .narrow = true};
const tbi_impl tbi_gpu_tiled_blocks = {.name = "blocks_tiled",
                                       .op = OP_BLOCK_MATMUL,
                                       .epilogue = true,
                                       .cost = cost,
                                       .pack = tbi_pack_block_operands,
                                       .emit = emit};
