#include "gpu/cuda/product/packing.h"

#include "gpu/cuda/base.h"

/* Below this, a pass over the activations costs no more than the launch that would replace it. */
enum { GATED_ELEMENTS = 2 << 20 };

tb_value tbi_pack_activations(tb_graph *g, tb_value x, int64_t batch, int64_t *channels) {
    const tbi_node *node = tbi_node_of(g, x);
    *channels = tbi_round_up(*channels, tbi_piece_of(node->dtype));
    x = tbi_pad_to(g, x, node->shape.rank - 1, *channels);
    tbi_view view;
    int64_t pitch, batch_pitch;
    tbi_source(g, x, &view);
    return !x || tbi_find_pitches(&view, node->dtype, batch, *channels, &pitch, &batch_pitch)
               ? x
               : tbi_dense(g, x);
}

static tb_value arithmetic(tb_graph *g, tbi_op op, tb_value a, tb_value b) {
    return tbi_scalar_op(g, op, TB_F32, a, b, TB_NO_VALUE);
}

/* From packed f32 to [matrices, blocks, taps, terms, filters, block], as bf16x6.cuh describes. The
 * upper terms stop at the greatest bf16, so that the three still add up to a greater weight. */
static tb_value split_weights(tb_graph *g, tb_value w) {
    const int64_t *dims = tbi_node_of(g, w)->shape.dims;
    w = tbi_reshape(
        g, w, TBI_SHAPE(dims[0], dims[1], dims[2], 1, dims[3], dims[4], 4, 2, dims[7] / 8, 2, 4));
    w = tbi_permute(g, w, (const int64_t[]){0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 9});
    tb_value terms[3];
    for (int i = 0; i < 2; i++) {
        tb_value held = arithmetic(g, OP_MINIMUM, w, tbi_number_like(g, w, 0x1.fep127));
        held = arithmetic(g, OP_MAXIMUM, held, tbi_number_like(g, w, -0x1.fep127));
        terms[i] = tbi_cast(g, held, TB_BF16);
        w = arithmetic(g, OP_MUL, arithmetic(g, OP_SUB, w, terms[i]), tbi_number_like(g, w, 256));
    }
    terms[2] = tbi_cast(g, w, TB_BF16);
    return tbi_concat(g, TB_BF16, 3, terms, 3);
}

/* From [matrices, filters, taps, channels]; cuda/epilogue.cuh says why the filters are permuted. */
static tb_value pack_weights(tb_graph *g, tbi_op op, tb_value w, int64_t padded_channels,
                             int terms) {
    const tbi_node *node = tbi_node_of(g, w);
    if (!w)
        return w;
    const int64_t *dims = node->shape.dims;
    int64_t block =
        tbi_block_bytes(padded_channels, node->dtype, terms) / (int64_t)tb_dtype_size(node->dtype);
    int64_t chunks = tbi_ceil_div(dims[1], 32), blocks = tbi_ceil_div(padded_channels, block);
    const int64_t before[4] = {0},
                  after[] = {0, 32 * chunks - dims[1], 0, block * blocks - dims[3]};
    w = tbi_pad(g, w, before, after, (tbi_scalar){0});
    int64_t piece = tbi_neighbours_of(op, node->dtype, dims[1]);
    w = tbi_reshape(
        g, w, TBI_SHAPE(dims[0], chunks * 8 / piece, 4, piece / 2, 2, dims[2], blocks, block));
    w = tbi_permute(g, w, (const int64_t[]){0, 6, 5, 1, 3, 2, 4, 7});
    return terms > 1 && w ? split_weights(g, w) : tbi_dense(g, w);
}

tb_value tbi_weights_of(const tbi_gpu_product *p) {
    const tbi_access *weights = &p->job.kernel->operands[TBI_WEIGHTS];
    tb_value value = tbi_plan_constant(p->job.plan, weights->buffer);
    int64_t block = p->block_bytes / (int64_t)tb_dtype_size(p->dtype);
    tbi_shape shape = TBI_SHAPE(1, p->channel_blocks, p->terms * p->packed_filters, block);
    return tbi_reshape(p->job.plan->graph, value, shape);
}

tb_value tbi_plain_weights(const tbi_gpu_product *p) {
    tb_graph *g = p->job.plan->graph;
    const int64_t block = p->block_bytes / (int64_t)tb_dtype_size(p->dtype),
                  own = p->epilogue.neighbours;
    tb_value w = tbi_reshape(
        g, tbi_weights_of(p),
        TBI_SHAPE(p->channel_blocks, p->packed_filters / 4 / own, own / 2, 4, 2, block));
    return tbi_reshape(g, tbi_permute(g, w, (const int64_t[]){1, 3, 2, 4, 0, 5}),
                       TBI_SHAPE(p->packed_filters, p->channel_blocks * block));
}

int tbi_left_operand(const tbi_gpu_product *p, int64_t piece) {
    tb_graph *g = p->job.plan->graph;
    const int64_t depth = tbi_round_up(p->channels, 16), filters = tbi_round_up(p->filters, 64);
    tb_value w = tbi_cast(g, tbi_plain_weights(p), tbi_halves_for(p->dtype));
    w = tbi_pad_to(g, tbi_slice(g, w, 1, 0, depth, 1), 0, filters);
    w = tbi_reshape(g, w, TBI_SHAPE(filters / 32, 8, 2, 2, depth / piece / 4, 4, piece / 4, 2, 2));
    w = tbi_permute(g, w, (const int64_t[]){0, 4, 6, 2, 1, 5, 7, 3, 8});
    return tbi_plan_add_constant(p->job.plan, tbi_dense(g, w));
}

void tbi_pack_matmul(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    int terms = tbi_weight_terms(target, tbi_node_of(g, operands[TBI_DATA])->dtype);
    int64_t batch = attr->matmul.batch, k = attr->matmul.k;
    operands[TBI_DATA] = tbi_pack_activations(g, operands[TBI_DATA], batch, &attr->matmul.k);
    tb_value b = tbi_reshape(g, operands[TBI_WEIGHTS], TBI_SHAPE(batch, k, 1, attr->matmul.n));
    operands[TBI_WEIGHTS] = pack_weights(
        g, OP_MATMUL, tbi_permute(g, b, (const int64_t[]){0, 3, 2, 1}), attr->matmul.k, terms);
}

int64_t tbi_groups_to_merge(const tbi_attr *attr, tb_dtype dtype) {
    int64_t groups = attr->conv.groups, best = groups == 1;
    int64_t channels = attr->conv.window.channels / groups, filters = attr->conv.filters / groups;
    for (int64_t merged = 1; merged <= tbi_min(groups, 64) && best * filters < 32; merged++)
        if (groups % merged == 0 && merged * channels % tbi_piece_of(dtype) == 0)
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
    bool cuts =
        attr->conv.groups == 1 && w->channels < 2 * tbi_piece_of(dtype) && tbi_window_taps(w) > 1;
    for (int i = 0; i < 3; i++)
        cuts &= w->stride[i] == w->size[i] && w->pad[i] == 0 &&
                w->out[i] * w->size[i] <= w->in[i] && (w->dilation[i] == 1 || w->size[i] == 1);
    return cuts;
}

/* Each patch becomes one pixel, its elements in the order in which the picture holds them. */
static void gather_patches(tb_graph *g, tbi_window *w, tb_value *operands) {
    tbi_view view;
    tbi_source(g, operands[TBI_DATA], &view);
    bool planar = view.strides[view.shape.rank - 1] != 1;
    int64_t depth = tbi_window_taps(w) * w->channels,
            filters = tbi_node_of(g, operands[TBI_WEIGHTS])->shape.dims[0];
    tb_value x = tbi_reshape(g, operands[TBI_DATA],
                             TBI_SHAPE(w->batch, w->in[0], w->in[1], w->in[2], w->channels));
    for (int i = 0; i < 3; i++)
        x = tbi_slice(g, x, 1 + i, 0, w->out[i] * w->size[i], 1);
    x = tbi_reshape(g, x,
                    TBI_SHAPE(w->batch, w->out[0], w->size[0], w->out[1], w->size[1], w->out[2],
                              w->size[2], w->channels));
    static const int64_t orders[2][8] = {{0, 1, 3, 5, 2, 4, 6, 7}, {0, 1, 3, 5, 7, 2, 4, 6}};
    operands[TBI_DATA] =
        tbi_reshape(g, tbi_permute(g, x, orders[planar]),
                    TBI_SHAPE(w->batch * w->out[0] * w->out[1] * w->out[2], depth));
    operands[TBI_WEIGHTS] =
        tbi_reshape(g, operands[TBI_WEIGHTS], TBI_SHAPE(filters, tbi_window_taps(w), w->channels));
    if (planar)
        operands[TBI_WEIGHTS] = tbi_permute(g, operands[TBI_WEIGHTS], (const int64_t[]){0, 2, 1});
    w->channels = depth;
    for (int i = 0; i < 3; i++) {
        w->in[i] = w->out[i];
        w->size[i] = w->stride[i] = 1;
    }
}

/* Whether taps have so few channels that most of each block would be padding, and a row of
 * them is not much larger than a result. */
static bool is_thin(const tbi_attr *attr, tb_dtype dtype) {
    const tbi_window *w = &attr->conv.window;
    return attr->conv.groups == 1 && w->size[2] > 1 && w->channels < tbi_piece_of(dtype) &&
           w->pad[2] >= 0 && w->size[2] * w->channels <= tbi_max(64, attr->conv.filters);
}

/* The pixels under each row of a window become one. */
static void gather_rows(tb_graph *g, tbi_window *w, tb_value *operands) {
    const int64_t reach = (w->out[2] - 1) * w->stride[2] + (w->size[2] - 1) * w->dilation[2] + 1;
    const int64_t before[] = {0, 0, w->pad[2], 0},
                  after[] = {0, 0, tbi_max(reach - w->pad[2] - w->in[2], 0), 0};
    const int64_t lines = w->in[0] * w->in[1], depth = w->size[2] * w->channels;
    tb_value x =
        tbi_reshape(g, operands[TBI_DATA], TBI_SHAPE(w->batch, lines, w->in[2], w->channels));
    x = tbi_dense(g, tbi_pad(g, x, before, after, (tbi_scalar){0}));
    const int64_t pitch = tbi_node_of(g, x)->shape.dims[2] * w->channels;
    tbi_view rows = {TBI_SHAPE(w->batch * lines, w->out[2], w->size[2], w->channels),
                     {pitch, w->stride[2] * w->channels, w->dilation[2] * w->channels, 1},
                     0};
    operands[TBI_DATA] =
        tbi_reshape(g, tbi_view_of(g, x, &rows), TBI_SHAPE(w->batch * lines, w->out[2], depth));
    w->channels = depth;
    w->in[2] = w->out[2];
    w->size[2] = w->stride[2] = w->dilation[2] = 1;
    w->pad[2] = 0;
}

/* Whether `x` is a product with a gate that has one value for each image and channel, as after
 * squeeze-and-excite. If so, `parts` receives the other factor and the gate [images, channels]. */
static bool is_gated(tb_graph *g, tb_value x, const tbi_window *w, tb_value *parts) {
    tbi_view view;
    const tbi_node *product = tbi_node_of(g, tbi_source(g, x, &view));
    if (product->op != OP_MUL || !tbi_is_dense(g, x))
        return false;
    tbi_shape shape = TBI_SHAPE(w->batch, product->count / w->batch / w->channels, w->channels);
    for (int side = 0; side < 2; side++) {
        tb_value gate = tbi_source(g, product->inputs[1 - side], &view);
        parts[0] = product->inputs[side];
        if (tbi_node_of(g, parts[0])->dtype != product->dtype || !tbi_is_dense(g, parts[0]) ||
            (tbi_node_of(g, gate)->op != OP_SIGMOID && tbi_node_of(g, gate)->op != OP_HARD_SIGMOID))
            continue;
        if (tbi_view_reshape(&view, &shape, &view) && view.strides[1] == 0) {
            parts[1] = tbi_slice(g, tbi_view_of(g, gate, &view), 1, 0, 1, 1);
            return true;
        }
    }
    return false;
}

/* Scales a copy of the packed weights for each image. That is far less work than scaling the
 * activations, and safe in halves since the gate lies between 0 and 1. */
static tb_value gate_weights(tb_graph *g, tb_value packed, tb_value gate, int64_t images) {
    const tbi_node *node = tbi_node_of(g, packed);
    tbi_shape shape = node->shape;
    if (!packed)
        return packed;
    int64_t blocks = shape.dims[1], block = shape.dims[7];
    shape.dims[0] = images;
    gate = tbi_reshape(g, tbi_pad_to(g, gate, 2, blocks * block),
                       TBI_SHAPE(images, blocks, 1, 1, 1, 1, 1, block));
    return tbi_scalar_op(g, OP_MUL, node->dtype, tbi_expand(g, packed, &shape),
                         tbi_expand(g, gate, &shape), TB_NO_VALUE);
}

/* Copies pad only with zeros, so any other padding is written out. */
static void write_padding(tb_graph *g, tbi_attr *attr, tb_value *data) {
    tbi_window *w = &attr->conv.window;
    int64_t before[5] = {0}, after[5] = {0};
    *data = tbi_reshape(g, *data, TBI_SHAPE(w->batch, w->in[0], w->in[1], w->in[2], w->channels));
    for (int i = 0; i < 3; i++) {
        before[1 + i] = tbi_max(w->pad[i], 0);
        after[1 + i] = tbi_max(tbi_window_overhang(w, i), 0);
        w->in[i] += before[1 + i] + after[1 + i];
        w->pad[i] -= before[1 + i];
    }
    *data = tbi_pad(g, *data, before, after, (tbi_scalar){.i = attr->conv.fill});
    attr->conv.fill = 0;
}

void tbi_pack_conv(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    tbi_window *w = &attr->conv.window;
    tb_dtype dtype = tbi_node_of(g, operands[TBI_DATA])->dtype;
    int terms = tbi_weight_terms(target, dtype);
    if (attr->conv.fill)
        write_padding(g, attr, &operands[TBI_DATA]);
    if (cuts_patches(attr, dtype))
        gather_patches(g, w, operands);
    else if (is_thin(attr, dtype))
        gather_rows(g, w, operands);
    int64_t groups = attr->conv.groups, merged = tbi_groups_to_merge(attr, dtype);
    tb_value weights = tbi_reshape(
        g, operands[TBI_WEIGHTS],
        TBI_SHAPE(groups, attr->conv.filters / groups, tbi_window_taps(w), w->channels / groups));
    if (merged > 1)
        weights = merge_groups(g, weights, merged);
    int64_t pixels = w->in[0] * w->in[1] * w->in[2];
    tb_value parts[2];
    bool gated = terms == 1 && groups == 1 && tbi_is_pointwise(w) &&
                 w->channels % tbi_piece_of(dtype) == 0 &&
                 pixels >= 4 * tbi_round_up(attr->conv.filters, 32) &&
                 w->batch * pixels * w->channels >= GATED_ELEMENTS &&
                 is_gated(g, operands[TBI_DATA], w, parts);
    operands[TBI_DATA] =
        gated ? parts[0] : tbi_pack_activations(g, operands[TBI_DATA], 1, &w->channels);
    operands[TBI_WEIGHTS] =
        pack_weights(g, OP_CONV, weights, w->channels / groups * tbi_max(merged, 1), terms);
    if (gated)
        operands[TBI_WEIGHTS] = gate_weights(g, operands[TBI_WEIGHTS], parts[1], w->batch);
}
