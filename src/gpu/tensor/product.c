/* The registry rows for tensor-core matmul and convolution: their sizes, and the choice of tiles.
 */
#include "gpu/tensor/product.h"

#include <stdlib.h>

/* The sizes; they are those of the packed operands once `attr` has been restated. */
static tbi_product sizes_of(const tbi_node *node) {
    const tbi_attr *a = &node->attr;
    tbi_product p = {.dtype = node->dtype, .window = a->conv.window, .batch = 1, .groups = 1};
    if (node->op == OP_MATMUL) {
        int64_t m = a->matmul.m;
        p.window = (tbi_window){1,         a->matmul.k, {1, 1, m}, {1, 1, m},
                                {1, 1, 1}, {1, 1, 1},   {1, 1, 1}, {0}};
        p.batch = a->matmul.batch;
        p.filters = a->matmul.n;
    } else {
        p.groups = a->conv.groups;
        p.filters = a->conv.filters / p.groups;
    }
    p.channels = p.window.channels / p.groups;
    p.rows = p.window.batch * p.window.out[0] * p.window.out[1] * p.window.out[2];
    p.taps = tbi_window_taps(&p.window);
    p.block_bytes = tbi_block_bytes(p.channels, p.dtype);
    p.channel_blocks = tbi_ceil_div(p.channels * (int64_t)tb_dtype_size(p.dtype), p.block_bytes);
    p.packed_filters = tbi_round_up(p.filters, 32);
    return p;
}

/* The kernels count rows, tiles and positions in 32 bits. */
static bool fits_indices(const tbi_product *p) {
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

static double product_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    if (!tbi_suits_tensor_cores(target, node->dtype))
        return -1;
    tbi_product p = sizes_of(node);
    int64_t merged = node->op == OP_CONV ? tbi_groups_to_merge(&node->attr, node->dtype) : 1;
    if (!merged || !fits_indices(&p))
        return -1;
    double size = (double)tb_dtype_size(p.dtype);
    int64_t matrices = p.batch * p.groups / merged;
    double results = (double)matrices * (double)tbi_round_up(p.rows, 32) *
                     (double)tbi_round_up(p.filters * merged, 32);
    double depth =
        (double)p.taps * (double)tbi_round_up(p.channels * merged, 2 * tbi_piece_of(p.dtype));
    double elements = (double)(node->count + tbi_node_of(graph, node->inputs[0])->count);
    return tbi_roofline(target, results * depth * size, 0.7, elements * size);
}

void tbi_add_tiling(tbi_tilings *tilings, const tbi_tiling *tiling) {
    tbi_tiling *added = TBI_PUSH(&tilings->arena, tilings->list);
    if (added)
        *added = *tiling;
}

bool tbi_suits_columns(const tbi_product *p, int tile_n) {
    return 8 * tbi_round_up(p->filters, tile_n) <= 9 * p->packed_filters;
}

double tbi_product_memory_seconds(const tbi_product *p) {
    return tbi_memory_seconds(p->job.target,
                              p->read_bytes + (double)p->job.kernel->outer * p->finish.bytes);
}

tb_value tbi_weights_of(const tbi_product *p) {
    const tbi_access *weights = &p->job.kernel->operands[1];
    tb_value value = tbi_plan_constant(p->job.plan, weights->buffer);
    int64_t block = p->block_bytes / (int64_t)tb_dtype_size(p->dtype);
    tbi_shape shape = TBI_SHAPE(1, p->channel_blocks, p->packed_filters, block);
    return tbi_reshape(p->job.plan->graph, value, shape);
}

bool tbi_has_one_matrix(const tbi_product *p) {
    return !p->job.target->no_fusion && p->batch == 1 && p->groups == 1 && p->taps == 1 &&
           tbi_plan_constant(p->job.plan, p->job.kernel->operands[1].buffer);
}

static bool merges_on_hopper(const tbi_product *p) {
    return p->job.target->device->arch == 90 && tbi_has_one_matrix(p) && p->finish.width == 8 &&
           tbi_copies_can_follow(&p->window, 0);
}

void tbi_define_rows(tbi_gpu_source *s, const tbi_product *p, const int64_t *grid) {
    tbi_define_order(s);
    tbi_gpu_define_window(s, "", &p->window);
    TBI_GPU_DEFINE(s, {"GRID_D", grid[0]}, {"GRID_H", grid[1]}, {"GRID_W", grid[2]},
                   {"GRID_ROWS", p->window.batch * grid[0] * grid[1] * grid[2]},
                   {"CHANNELS", p->channels}, {"BLOCK_BYTES", p->block_bytes},
                   {"CHANNEL_BLOCKS", p->channel_blocks});
}

void tbi_product_begin(tbi_gpu_source *s, const tbi_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid) {
    tbi_tensor_begin(s, &p->job, name, p->dtype);
    tbi_add_finish(s, &t->finish);
    tbi_define_rows(s, p, grid);
    TBI_GPU_DEFINE(s, {"BATCH", p->batch}, {"GROUPS", p->groups}, {"FILTERS", p->filters},
                   {"FRAGMENTS", t->fragments}, {"TILE_N", t->tile_n},
                   {"TB_MIN_BLOCKS", t->blocks_a_core});
}

static tb_status make_step(const void *problem, const tbi_variant *variant, tbi_step *step) {
    const tbi_tiling *tiling = (const tbi_tiling *)variant;
    return (tiling->hopper ? tbi_make_wgmma : tbi_make_mma)(problem, tiling, step);
}

static tbi_product product_of(tbi_job job) {
    const tbi_kernel *kernel = job.kernel;
    tbi_product p = sizes_of(kernel->anchor);
    /* A convolution with weights for each image is a batch of one-image convolutions. */
    int64_t matrices = kernel->operands[1].view.shape.dims[0] / p.groups;
    if (matrices > p.batch) {
        p.batch = matrices;
        p.rows /= matrices;
        p.window.batch = 1;
    }
    p.job = job;
    p.finish = tbi_study_tile_finish(&p.job, p.filters, p.groups);
    const tbi_view *x = &kernel->operands[0].view;
    tbi_find_pitches(x, p.dtype, p.batch, p.window.channels, &p.pitch, &p.batch_pitch);
    int64_t read =
        tbi_min(tbi_shape_count(&x->shape), p.batch * p.rows * p.taps * p.window.channels) +
        tbi_shape_count(&kernel->operands[1].view.shape);
    p.read_bytes = (double)read * (double)tb_dtype_size(p.dtype);
    return p;
}

bool tbi_next_product(const tbi_job *job, tbi_product *next) {
    const tbi_kernel *kernel = tbi_next_kernel(job);
    const tbi_impl *impl = kernel && kernel->anchor ? kernel->anchor->impl : NULL;
    if (impl != &tbi_tensor_conv && impl != &tbi_tensor_matmul)
        return false;
    *next = product_of(tbi_job_of(job->target, job->plan, kernel));
    return true;
}

static bool find_next(const tbi_product *p, tbi_product *next) {
    return merges_on_hopper(p) && tbi_next_product(&p->job, next) && merges_on_hopper(next) &&
           next->dtype == p->dtype && next->rows == p->rows;
}

/* Returns the least of their seconds. */
static double list_tilings(const tbi_product *p, tbi_tilings *tilings) {
    tilings->list.count = 0;
    tbi_list_wgmma(p, tilings);
    if (!p->added.blocks)
        tbi_list_mma(p, tilings);
    return tbi_least_seconds(tilings->list.items, tilings->list.count, sizeof(tbi_tiling));
}

static tb_status emit_with_neighbours(tbi_product p, tbi_tilings *tilings) {
    bool merged;
    TBI_TRY(tbi_try_squeeze(&p, &merged));
    if (merged)
        return TB_OK;
    tbi_product next, alone = p;
    if (find_next(&alone, &next))
        TBI_TRY(tbi_add_products(&alone, &next, &p));
    bool follows = find_next(&p, &next) && tbi_can_chain(&p, &next);
    double apart = follows ? list_tilings(&next, tilings) : 0;
    apart += list_tilings(&p, tilings);
    if (tilings->arena.failed)
        return tbi_out_of_memory();
    if (follows)
        TBI_TRY(tbi_try_chain(&p, &next, apart, &merged));
    else
        TBI_TRY(tbi_try_expansion(&p, apart, &merged));
    return merged ? TB_OK
                  : tbi_emit_fastest(&p.job, &p, tilings->list.items, tilings->list.count,
                                     sizeof(tbi_tiling), make_step);
}

static tb_status emit_product(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_tilings tilings = {0};
    tb_status status = emit_with_neighbours(product_of(tbi_job_of(target, plan, kernel)), &tilings);
    tbi_arena_free(&tilings.arena);
    return status;
}

const tbi_impl tbi_tensor_matmul = {"tensor_matmul", OP_MATMUL,       true,
                                    product_cost,    tbi_pack_matmul, emit_product};
const tbi_impl tbi_tensor_conv = {"tensor_conv", OP_CONV,       true,
                                  product_cost,  tbi_pack_conv, emit_product};
