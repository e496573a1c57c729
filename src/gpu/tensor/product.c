/* The registry rows for tensor-core matmul and convolution: their packing, and the choice of tiles.
 */
#include "gpu/tensor/product.h"

#include <stdlib.h>

static int64_t unit_of(tb_dtype dtype) {
    return 16 / (int64_t)tb_dtype_size(dtype);
}

static int64_t taps_of(const tbi_window *w) {
    return w->size[0] * w->size[1] * w->size[2];
}

/* The widest block of channels that adds little padding. */
static int block_bytes_for(int64_t channels, tb_dtype dtype) {
    int64_t bytes = channels * (int64_t)tb_dtype_size(dtype);
    for (int block = 128; block > 32; block /= 2)
        if (4 * tbi_round_up(bytes, block) <= 5 * tbi_round_up(bytes, 32))
            return block;
    return 32;
}

/* Whether the activations are `batch` matrices of evenly spaced, aligned rows. */
static bool find_pitches(const tbi_view *view, tb_dtype dtype, int64_t batch, int64_t channels,
                         int64_t *pitch, int64_t *batch_pitch) {
    tbi_view rows, matrices, within;
    int64_t count = tbi_shape_count(&view->shape) / channels / batch;
    if (!tbi_has_aligned_rows(view, channels, unit_of(dtype), &rows) ||
        !tbi_view_split(&rows, count, &matrices, &within))
        return false;
    *pitch = count > 1 ? within.strides[0] : channels;
    *batch_pitch = batch > 1 ? matrices.strides[0] : count * *pitch;
    return within.shape.rank <= 1 && matrices.shape.rank <= 1 && *pitch >= channels &&
           *batch_pitch > 0;
}

/* Pads the last axis to whole 16-byte pieces, and copies rows that do not lie regularly. */
static tb_value pack_activations(tb_graph *g, tb_value x, int64_t batch, int64_t *channels) {
    const tbi_node *node = tbi_node_of(g, x);
    *channels = tbi_round_up(*channels, unit_of(node->dtype));
    x = tbi_pad_to(g, x, node->shape.rank - 1, *channels);
    tbi_view view;
    int64_t pitch, batch_pitch;
    tbi_source(g, x, &view);
    return !x || find_pitches(&view, node->dtype, batch, *channels, &pitch, &batch_pitch)
               ? x
               : tbi_dense(g, x);
}

/* From [matrices, filters, taps, channels]; tensor_finish.cuh says why the filters are permuted. */
static tb_value pack_weights(tb_graph *g, tb_value w, int64_t padded_channels) {
    const tbi_node *node = tbi_node_of(g, w);
    if (!w)
        return w;
    const int64_t *dims = node->shape.dims;
    int64_t block =
        block_bytes_for(padded_channels, node->dtype) / (int64_t)tb_dtype_size(node->dtype);
    int64_t chunks = tbi_ceil_div(dims[1], 32), blocks = tbi_ceil_div(padded_channels, block);
    const int64_t before[4] = {0},
                  after[] = {0, 32 * chunks - dims[1], 0, block * blocks - dims[3]};
    w = tbi_pad(g, w, before, after, (tbi_scalar){0});
    w = tbi_reshape(g, w, TBI_SHAPE(dims[0], chunks, 4, 4, 2, dims[2], blocks, block));
    return tbi_dense(g, tbi_permute(g, w, (const int64_t[]){0, 6, 5, 1, 3, 2, 4, 7}));
}

static void pack_matmul(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    (void)target;
    int64_t batch = attr->matmul.batch, k = attr->matmul.k;
    operands[0] = pack_activations(g, operands[0], batch, &attr->matmul.k);
    tb_value b = tbi_reshape(g, operands[1], TBI_SHAPE(batch, k, 1, attr->matmul.n));
    operands[1] = pack_weights(g, tbi_permute(g, b, (const int64_t[]){0, 3, 2, 1}), attr->matmul.k);
}

/* How many small groups to treat as one, with zeros between them; 0 if none gives aligned rows. */
static int64_t groups_to_merge(const tbi_attr *attr, tb_dtype dtype) {
    int64_t groups = attr->conv.groups, best = groups == 1;
    int64_t channels = attr->conv.window.channels / groups, filters = attr->conv.filters / groups;
    for (int64_t merged = 1; merged <= tbi_min(groups, 64) && best * filters < 32; merged++)
        if (groups % merged == 0 && merged * channels % unit_of(dtype) == 0)
            best = merged;
    return best;
}

static tb_value merge_groups(tb_graph *g, tb_value w, int64_t merged) {
    const int64_t *dims = tbi_node_of(g, w)->shape.dims;
    tbi_shape square = TBI_SHAPE(merged, 1, 1, merged, 1);
    tbi_shape wide = TBI_SHAPE(dims[0] / merged, merged, dims[1], dims[2], merged, dims[3]);
    tb_value index = tbi_iota(g, merged);
    tb_value row = tbi_expand(g, tbi_reshape(g, index, TBI_SHAPE(merged, 1, 1, 1, 1)), &square);
    tb_value column = tbi_expand(g, tbi_reshape(g, index, TBI_SHAPE(merged, 1)), &square);
    tb_value own = tbi_expand(g, tbi_scalar_op(g, OP_EQ, TB_BOOL, row, column, TB_NO_VALUE), &wide);
    tb_value all = tbi_expand(
        g, tbi_reshape(g, w, TBI_SHAPE(dims[0] / merged, merged, dims[1], dims[2], 1, dims[3])),
        &wide);
    tb_value kept =
        tbi_scalar_op(g, OP_WHERE, tbi_node_of(g, w)->dtype, own, all, tbi_number_like(g, all, 0));
    return tbi_reshape(g, kept,
                       TBI_SHAPE(dims[0] / merged, merged * dims[1], dims[2], merged * dims[3]));
}

/* Windows that tile a picture of few channels, as a vision transformer's patches do. */
static bool cuts_patches(const tbi_attr *attr, tb_dtype dtype) {
    const tbi_window *w = &attr->conv.window;
    bool cuts = attr->conv.groups == 1 && w->channels < 2 * unit_of(dtype) && taps_of(w) > 1;
    for (int i = 0; i < 3; i++)
        cuts &= w->stride[i] == w->size[i] && w->pad[i] == 0 &&
                w->out[i] * w->size[i] <= w->in[i] && (w->dilation[i] == 1 || w->size[i] == 1);
    return cuts;
}

/* Each patch becomes one pixel, its elements in the order in which the picture holds them. */
static void gather_patches(tb_graph *g, tbi_window *w, tb_value *operands) {
    tbi_view view;
    tbi_source(g, operands[0], &view);
    bool planar = view.strides[view.shape.rank - 1] != 1;
    int64_t depth = taps_of(w) * w->channels, filters = tbi_node_of(g, operands[1])->shape.dims[0];
    tb_value x =
        tbi_reshape(g, operands[0], TBI_SHAPE(w->batch, w->in[0], w->in[1], w->in[2], w->channels));
    for (int i = 0; i < 3; i++)
        x = tbi_slice(g, x, 1 + i, 0, w->out[i] * w->size[i], 1);
    x = tbi_reshape(g, x,
                    TBI_SHAPE(w->batch, w->out[0], w->size[0], w->out[1], w->size[1], w->out[2],
                              w->size[2], w->channels));
    static const int64_t orders[2][8] = {{0, 1, 3, 5, 2, 4, 6, 7}, {0, 1, 3, 5, 7, 2, 4, 6}};
    operands[0] = tbi_reshape(g, tbi_permute(g, x, orders[planar]),
                              TBI_SHAPE(w->batch * w->out[0] * w->out[1] * w->out[2], depth));
    operands[1] = tbi_reshape(g, operands[1], TBI_SHAPE(filters, taps_of(w), w->channels));
    if (planar)
        operands[1] = tbi_permute(g, operands[1], (const int64_t[]){0, 2, 1});
    w->channels = depth;
    for (int i = 0; i < 3; i++) {
        w->in[i] = w->out[i];
        w->size[i] = w->stride[i] = 1;
    }
}

static void pack_conv(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    (void)target;
    tbi_window *w = &attr->conv.window;
    tb_dtype dtype = tbi_node_of(g, operands[0])->dtype;
    if (cuts_patches(attr, dtype))
        gather_patches(g, w, operands);
    int64_t groups = attr->conv.groups, merged = groups_to_merge(attr, dtype);
    tb_value weights = tbi_reshape(
        g, operands[1],
        TBI_SHAPE(groups, attr->conv.filters / groups, taps_of(w), w->channels / groups));
    if (merged > 1)
        weights = merge_groups(g, weights, merged);
    attr->conv.groups /= merged;
    operands[0] = pack_activations(g, operands[0], 1, &w->channels);
    operands[1] = pack_weights(g, weights, w->channels / attr->conv.groups);
}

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
    p.taps = taps_of(&p.window);
    p.block_bytes = block_bytes_for(p.channels, p.dtype);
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
    int64_t merged = node->op == OP_CONV ? groups_to_merge(&node->attr, node->dtype) : 1;
    if (!merged || !fits_indices(&p))
        return -1;
    double size = (double)tb_dtype_size(p.dtype);
    double results = (double)(p.batch * p.groups / merged) * (double)tbi_round_up(p.rows, 32) *
                     (double)tbi_round_up(p.filters * merged, 32);
    double depth = (double)p.taps * (double)tbi_round_up(p.channels * merged, 2 * unit_of(p.dtype));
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

void tbi_product_begin(tbi_gpu_source *s, const tbi_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid) {
    tbi_tensor_begin(s, &p->job, name, p->dtype);
    tbi_add_finish(s, &t->finish);
    tbi_define_order(s);
    tbi_define_window(s, &p->window);
    tbi_gpu_define(s, "GRID_D", grid[0]);
    tbi_gpu_define(s, "GRID_H", grid[1]);
    tbi_gpu_define(s, "GRID_W", grid[2]);
    tbi_gpu_define(s, "GRID_ROWS", p->window.batch * grid[0] * grid[1] * grid[2]);
    tbi_gpu_define(s, "BATCH", p->batch);
    tbi_gpu_define(s, "GROUPS", p->groups);
    tbi_gpu_define(s, "CHANNELS", p->channels);
    tbi_gpu_define(s, "FILTERS", p->filters);
    tbi_gpu_define(s, "BLOCK_BYTES", p->block_bytes);
    tbi_gpu_define(s, "CHANNEL_BLOCKS", p->channel_blocks);
    tbi_gpu_define(s, "FRAGMENTS", t->fragments);
    tbi_gpu_define(s, "TILE_N", t->tile_n);
    tbi_gpu_define(s, "TB_MIN_BLOCKS", t->blocks_a_core);
}

static tb_status make_step(const void *problem, const tbi_variant *variant, tbi_step *step) {
    const tbi_tiling *tiling = (const tbi_tiling *)variant;
    return (tiling->hopper ? tbi_make_wgmma : tbi_make_mma)(problem, tiling, step);
}

static tb_status emit_product(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_product p = sizes_of(kernel->anchor);
    p.job = (tbi_job){target, plan, kernel};
    p.finish = tbi_study_tile_finish(&p.job, p.filters, p.groups);
    const tbi_view *x = &kernel->operands[0].view;
    find_pitches(x, p.dtype, p.batch, p.window.channels, &p.pitch, &p.batch_pitch);
    int64_t read =
        tbi_min(tbi_shape_count(&x->shape), p.batch * p.rows * p.taps * p.window.channels) +
        tbi_shape_count(&kernel->operands[1].view.shape);
    p.memory_seconds = tbi_memory_seconds(target, (double)read * (double)tb_dtype_size(p.dtype) +
                                                      (double)kernel->outer * p.finish.bytes);
    tbi_tilings tilings = {0};
    tbi_list_wgmma(&p, &tilings);
    tbi_list_mma(&p, &tilings);
    tb_status status = tilings.arena.failed
                           ? tbi_out_of_memory()
                           : tbi_emit_fastest(&p.job, &p, tilings.list.items, tilings.list.count,
                                              sizeof(tbi_tiling), make_step);
    tbi_arena_free(&tilings.arena);
    return status;
}

const tbi_impl tbi_tensor_matmul = {"tensor_matmul", OP_MATMUL,   true,
                                    product_cost,    pack_matmul, emit_product};
const tbi_impl tbi_tensor_conv = {"tensor_conv", OP_CONV,   true,
                                  product_cost,  pack_conv, emit_product};
