/* The registry rows for tensor-core matmul and convolution: their sizes, and the choice of tiles.
 */
#include "gpu/cuda/product/product.h"

#include <stdlib.h>

#include "gpu/cuda/product/packing.h"
#include "gpu/cuda/product/tma.h"

/* The most terms of fp8 that wgmma adds by itself. */
enum { MOST_PLAIN_DEPTH = 1024 };

/* The kernels count rows, tiles and positions in 32 bits. */
static bool fits_indices(const tbi_gpu_product *p) {
    const tbi_window *w = &p->window;
    const double limit = 0x1p30, rows = (double)p->batch * (double)tbi_round_up(p->rows, 32);
    bool fits =
        rows < limit && rows / 32 * (double)(p->groups * p->packed_filters) / 32 < limit &&
        (double)(p->batch * p->groups * p->channel_blocks) * (double)p->taps < limit / 256 &&
        (double)(p->groups * p->packed_filters) < limit;
    for (int i = 0; i < 3; i++)
        fits &= (double)(w->in[i] + llabs(w->pad[i]) + w->out[i] * w->stride[i] +
                         w->size[i] * w->dilation[i]) < limit;
    return fits;
}

/* This competes with the ordinary multipliers, so it counts all that they would not do: the wider
 * weights, and the launches that pad operands and split weights that are not constant. */
static double bf16x6_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node,
                          const tbi_gpu_product *p) {
    if (!tbi_copies_can_follow(&p->window, 0))
        return -1;
    if (target->forces_tiling)
        return 0;
    /* Packing makes one tap of each row of a thin window. */
    const int64_t joined = p->groups == 1 && p->channels < 4 ? p->window.size[2] : 1;
    const int64_t taps = p->taps / joined;
    double weights = (double)(p->batch * p->groups * p->packed_filters) * (double)taps *
                     (double)tbi_round_up(p->channels * joined, 16);
    /* The ranges are those of the portable kernel, so that one of the two takes each whole. */
    const int64_t rows = tbi_range_top(target, p->rows);
    const double growth = (double)rows / (double)p->rows;
    double inputs = growth * (double)tbi_node_of(graph, node->inputs[TBI_DATA])->count;
    double seconds = tbi_roofline(target, 12 * weights * (double)tbi_round_up(rows, 64), 0.7,
                                  4 * (growth * (double)node->count + inputs) + 6 * weights);
    /* Open matrices count as ragged, or the few sizes that are not would get kernels of their own.
     */
    const bool constant = tbi_node_of(graph, node->inputs[TBI_WEIGHTS])->constant;
    const bool ragged = !constant && tbi_has_open_rows(target);
    if (ragged || p->channels % 4)
        seconds += tbi_roofline(target, 0, 1, 8 * inputs);
    if (!constant) {
        seconds += tbi_roofline(target, 0, 1, 10 * weights);
        if (ragged || p->channels % 32 || p->filters % 32)
            seconds += tbi_roofline(target, 0, 1, 8 * weights);
    }
    return seconds;
}

static double product_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const tb_dtype dtype = tbi_node_of(graph, node->inputs[TBI_DATA])->dtype;
    if (!tbi_suits_tensor_cores(target, dtype) && !tbi_takes_bytes(target, graph, node))
        return -1;
    tbi_gpu_product p = tbi_gpu_product_sizes(target, node, dtype);
    int64_t merged = node->op == OP_CONV ? tbi_groups_to_merge(&node->attr, dtype) : 1;
    if (!merged || !fits_indices(&p))
        return -1;
    if (p.terms > 1)
        return merged == 1 ? bf16x6_cost(target, graph, node, &p) : -1;
    double size = (double)tb_dtype_size(p.dtype);
    int64_t matrices = p.batch * p.groups / merged;
    double results = (double)matrices * (double)tbi_round_up(p.rows, 32) *
                     (double)tbi_round_up(p.filters * merged, 32);
    double depth =
        (double)p.taps * (double)tbi_round_up(p.channels * merged, 2 * tbi_piece_of(p.dtype));
    double elements = (double)(node->count + tbi_node_of(graph, node->inputs[TBI_DATA])->count);
    return tbi_roofline(target, results * depth * size, 0.7, elements * size);
}

bool tbi_suits_columns(const tbi_gpu_product *p, int tile_n) {
    return tile_n % (4 * p->epilogue.neighbours) == 0 &&
           8 * tbi_round_up(p->filters, tile_n) <= 9 * p->packed_filters;
}

void tbi_define_rows(tbi_gpu_source *s, const tbi_gpu_product *p, const int64_t *grid) {
    tbi_define_order(s);
    tbi_gpu_define_window(s, "", &p->window);
    static const char *const axes[] = {"GRID_D", "GRID_H", "GRID_W"};
    for (int i = 0; i < 3; i++)
        tbi_gpu_define_divisor(s, i + p->open_axes >= 3, axes[i], grid[i]);
    tbi_gpu_define_size(s, "GRID_ROWS", p->window.batch * grid[0] * grid[1] * grid[2]);
    tbi_gpu_define_size_if(s, p->open_matrices, "CHANNELS", p->channels);
    tbi_gpu_define_size_if(s, p->open_matrices, "CHANNEL_BLOCKS", p->channel_blocks);
    TBI_GPU_DEFINE(s, {"BLOCK_BYTES", p->block_bytes}, {"TERMS", p->terms});
}

/* How many of the model's groups are one of the product's; 0 if no filter meets a foreign channel.
 * Only Hopper's copies read past the end of a group, which bf16x6.cuh allows for by itself.
 * Integers need no care, since none is infinite. */
static int64_t merged_groups(const tbi_gpu_product *p, const tbi_tiling *t) {
    if (tbi_is_integer(p->dtype))
        return 0;
    if (p->merged_groups > 1)
        return p->merged_groups;
    return t->hopper && p->groups > 1 && p->terms == 1 &&
           p->channels * (int64_t)tb_dtype_size(p->dtype) % p->block_bytes;
}

void tbi_product_begin(tbi_gpu_source *s, const tbi_gpu_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid) {
    tbi_cuda_begin(s, &p->job, name, p->dtype);
    tbi_gpu_open(s);
    tbi_add_epilogue(s, &t->epilogue);
    tbi_define_rows(s, p, grid);
    tbi_gpu_define_size_if(s, p->batch > 1, "BATCH", p->batch);
    TBI_GPU_DEFINE(s, {"GROUPS", p->groups}, {"OPEN_MATRICES", p->open_matrices},
                   {"FRAGMENTS", t->fragments}, {"TILE_N", t->tile_n},
                   {"TB_MIN_BLOCKS", t->blocks_a_core}, {"MERGED_GROUPS", merged_groups(p, t)});
    tbi_gpu_define_size_if(s, p->open_matrices || p->pitch != p->window.channels, "PITCH",
                           p->pitch);
    tbi_gpu_define_size_if(s, p->open_matrices, "FILTERS", p->filters);
    tbi_gpu_define_size_if(s, p->open_matrices, "PACKED_FILTERS", p->packed_filters);
    if (merged_groups(p, t)) {
        tbi_gpu_operand(s, "plain_activations", TBI_DATA);
        tbi_gpu_operand(s, "plain_weights", TBI_WEIGHTS);
        tbi_gpu_include(s, "cuda/product/groups.cuh");
    }
}

bool tbi_sums_suit_wgmma(const tbi_gpu_product *p) {
    const tbi_kernel *k = p->job.kernel;
    const tb_precision precision = p->job.target->precision;
    bool needs_f32 = precision == TB_PRECISION_FP32;
    for (int i = 0; precision == TB_PRECISION_DEFAULT && i < k->instr_count; i++)
        needs_f32 |= k->instrs[i].op == OP_STORE && tb_dtype_size(k->instrs[i].dtype) >= 4;
    return !tbi_is_fp8(p->dtype) || !needs_f32;
}

bool tbi_sums_in_runs(const tbi_gpu_product *p) {
    return tbi_is_fp8(p->dtype) && (p->open_matrices || p->channels * p->taps > MOST_PLAIN_DEPTH);
}

static tbi_variants list_all(const void *problem) {
    const tbi_gpu_product *p = problem;
    tbi_variants tilings = {0};
    if (tbi_sums_suit_wgmma(p))
        tbi_list_wgmma(p, &tilings);
    if (!p->added.blocks && p->terms == 1)
        tbi_list_mma(p, &tilings);
    return tilings;
}

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    const tbi_gpu_product p = tbi_sample_product(problem, index);
    return tbi_arena_copy(arena, &p, sizeof p);
}

static bool adapt(const void *problem, void *variant) {
    tbi_tiling *t = variant;
    if (t->hopper)
        return tbi_adapt_wgmma(problem, t);
    tbi_adapt_mma(problem, t);
    return true;
}

tbi_variants tbi_list_tilings(const tbi_gpu_product *p) {
    TBI_MENU_HOST(host, tbi_tiling, TBI_PRODUCT_SAMPLES, sample, list_all, adapt);
    return tbi_list_choices(p->job.target, &host,
                            tbi_hash_join(tbi_product_facts(p), TBI_FACTS(tbi_sums_suit_wgmma(p))),
                            p);
}

static tb_status emit_product(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_gpu_product p = tbi_gpu_product_of((tbi_job){target, plan, kernel});
    return tbi_emit_fastest(&p.job, &p, tbi_list_tilings(&p));
}

const tbi_impl tbi_tensor_matmul = {.name = "tensor_matmul",
                                    .op = OP_MATMUL,
                                    .epilogue = true,
                                    .narrow = true,
                                    .cost = product_cost,
                                    .pack = tbi_pack_matmul,
                                    .emit = emit_product};
const tbi_impl tbi_tensor_conv = {.name = "tensor_conv",
                                  .op = OP_CONV,
                                  .epilogue = true,
                                  .narrow = true,
                                  .cost = product_cost,
                                  .pack = tbi_pack_conv,
                                  .emit = emit_product};
