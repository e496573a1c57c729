/* Products, windows, reductions and normalisations. */
#include "formats/executorch/mps/node.h"

static tb_value matmul(mps_node *n) {
    tb_value a = operand(n, 0);
    return tb_matmul(n->graph, a, operand(n, 1));
}

static tb_value times_field(mps_node *n, tb_value x, int slot) {
    return tbi_flat_float(n->fields, slot) == 1 ? x : mul(n, x, number(n, slot));
}

/* With a beta of zero, PyTorch does not read the addend, which may hold NaN. */
static tb_value addmm(mps_node *n) {
    tb_value a = operand(n, 1), product = times_field(n, tb_matmul(n->graph, a, operand(n, 2)), 5);
    if (tbi_flat_float(n->fields, 4) == 0)
        return product;
    return add(n, product, times_field(n, operand(n, 0), 4));
}

/* The exporter drops the zero points, which its recipe leaves at zero. */
static tb_value dequantize(mps_node *n) {
    enum { SCALES = 2, ZERO_POINTS, GROUP_SIZE = 7 };
    if (field(n, ZERO_POINTS) != MPS_ABSENT)
        return ET_REFUSE(n->im, "Apple's runtime gave zero points no meaning");
    const tb_quant_desc desc = {
        .size = sizeof desc, .axis = 1, .block_size = field(n, GROUP_SIZE), .bits = 4};
    const tb_value codes = tbi_mps_get_int4(n->blob, field(n, 0));
    return tb_dequantize(n->graph, codes, raw(n, SCALES), filled(n, TB_U8, (tbi_shape){0}, 8),
                         n->dtype, &desc);
}

/* The exporter writes a transposed convolution as an ordinary one. Only shapes give it away. */
static tb_value convolution(mps_node *n) {
    enum { STRIDE_X = 4, DILATION_X = 6, GROUPS = 8, LEFT, RIGHT };
    tb_value x = operand(n, 0), weights = operand(n, 1);
    tbi_shape in = shape_of(n, x), filter = shape_of(n, weights);
    if (in.rank != 3 && in.rank != 4)
        return ET_REFUSE(n->im, "the file can describe only 1-D and 2-D convolutions");
    tb_conv_desc desc = {.size = sizeof desc, .groups = field(n, GROUPS)};
    bool ordinary = filter.dims[1] && in.dims[1] / filter.dims[1] == desc.groups &&
                    n->shape.dims[1] == filter.dims[0];
    for (int i = 0; i < in.rank - 2; i++) {
        int y = i == 0 && in.rank == 4; /* its fields follow those of x */
        desc.stride[i] = field(n, STRIDE_X + y);
        desc.dilation[i] = field(n, DILATION_X + y);
        desc.pad_before[i] = field(n, LEFT + 2 * y);
        desc.pad_after[i] = field(n, RIGHT + 2 * y);
    }
    tb_value bias = field(n, 2) == MPS_ABSENT ? TB_NO_VALUE : operand(n, 2);
    tb_value y = ordinary ? tb_conv(n->graph, x, weights, bias, &desc) : TB_NO_VALUE;
    tbi_shape out = shape_of(n, y);
    if (tbi_shape_equal(&out, &n->shape))
        return y;
    return ET_REFUSE(n->im,
                     "an ordinary convolution cannot give the declared shape %s; the exporter "
                     "does not mark a transposed one",
                     TBI_SHAPE_TEXT(n->shape));
}

enum { CEIL_MODE = 11, COUNT_PADDING, DIVISOR, POOLED, PLACES };

/* Zero means 1, as it does to the builder. */
static int step(const mps_node *n, int slot) {
    return field(n, slot) ? field(n, slot) : 1;
}

/* With ceil_mode the exporter miswrites the bottom and right padding, which equal the others. */
static tb_pool_desc pool_desc(const mps_node *n) {
    enum {
        HEIGHT = 1,
        WIDTH,
        STRIDE_Y,
        STRIDE_X,
        LEFT,
        RIGHT,
        TOP,
        BOTTOM,
        DILATION_Y,
        DILATION_X
    };
    bool ceil_mode = tbi_flat_int(n->fields, CEIL_MODE, 1) != 0;
    return (tb_pool_desc){
        .size = sizeof(tb_pool_desc),
        .ceil_mode = ceil_mode,
        .count_padding = tbi_flat_int(n->fields, COUNT_PADDING, 1) != 0,
        .window = {field(n, HEIGHT), field(n, WIDTH)},
        .stride = {step(n, STRIDE_Y), step(n, STRIDE_X)},
        .dilation = {step(n, DILATION_Y), step(n, DILATION_X)},
        .pad_before = {field(n, TOP), field(n, LEFT)},
        .pad_after = {field(n, ceil_mode ? TOP : BOTTOM), field(n, ceil_mode ? LEFT : RIGHT)},
    };
}

/* Pooling also takes one picture without a batch axis. */
static tb_value pictures(mps_node *n) {
    tb_value x = operand(n, 0);
    tbi_shape in = shape_of(n, x);
    if (in.rank == 3)
        return reshape(n, x, TBI_SHAPE(1, in.dims[0], in.dims[1], in.dims[2]));
    return in.rank == 4 ? x : ET_DAMAGED(n->im, "it pools a tensor of %" PRId64 " axes", in.rank);
}

static tb_value average_pool(mps_node *n) {
    tb_pool_desc desc = pool_desc(n);
    int divisor = field(n, DIVISOR);
    tb_value y = tb_pool(n->graph, divisor ? TB_SUM : TB_MEAN, pictures(n), &desc);
    tb_binary_op division = tbi_is_float(n->dtype) ? TB_DIV : TB_DIV_TRUNC;
    return divisor ? binary(n, division, y, whole(n, divisor)) : y;
}

static tb_value max_pool(mps_node *n) {
    tb_pool_desc desc = pool_desc(n);
    tb_value x = pictures(n), y = tb_pool(n->graph, TB_MAX, x, &desc);
    if (y && field(n, PLACES) != MPS_ABSENT)
        tbi_mps_set(n->blob, field(n, PLACES), tb_pool(n->graph, TB_ARGMAX, x, &desc));
    return y;
}

static tb_value mean(mps_node *n) {
    tbi_shape axes = tbi_et_axes(n->im, flat_list(n->fields, 3));
    return tb_reduce(n->graph, TB_MEAN, operand(n, 0), (int)axes.rank, axes.rank ? axes.dims : NULL,
                     tbi_flat_int(n->fields, 4, 1) != 0);
}

static tb_value softmax(mps_node *n) {
    return (n->variant ? tb_log_softmax : tb_softmax)(n->graph, operand(n, 0), field(n, 2));
}

/* The other two results are empty when not training. */
static tb_value batch_norm(mps_node *n) {
    tb_value in[] = {operand(n, 0), raw(n, 1), raw(n, 2), optional(n, 3), optional(n, 4)};
    return tb_batch_norm(n->graph, in[0], in[1], in[2], in[3], in[4], tbi_flat_float(n->fields, 6));
}

/* The third result is one over the deviation, as in PyTorch; Apple's runtime gave the variance. */
static tb_value layer_norm(mps_node *n) {
    enum { EPSILON = 4, MEAN, INVERSE_DEVIATION = 7 };
    tb_value in[] = {operand(n, 0), optional(n, 2), optional(n, 3)};
    tbi_shape axes = tbi_et_axes(n->im, flat_list(n->fields, 1));
    int count = (int)axes.rank;
    for (int i = 0; i < count; i++)
        axes.dims[i] = i - count;
    double epsilon = tbi_flat_float(n->fields, EPSILON);
    tb_value y = tb_layer_norm(n->graph, in[0], in[1], in[2], -count, epsilon);

    moments m = moments_of(n, in[0], count, axes.dims);
    tb_value inverse = unary(n, TB_RSQRT, add(n, m.variance, real(n, epsilon)));
    for (int slot = MEAN; slot <= INVERSE_DEVIATION; slot += 2)
        if (field(n, slot) != MPS_ABSENT) {
            tb_dtype dtype = tbi_mps_declared_dtype(n->blob, field(n, slot));
            tbi_mps_set(n->blob, field(n, slot), cast(n, slot == MEAN ? m.mean : inverse, dtype));
        }
    return y;
}

const mps_op tbi_mps_layers[] = {
    {5, "Softmax", softmax, 1, false},
    {6, "LogSoftmax", softmax, 1, true},
    {53, "MatMul", matmul, 2, 0},
    {54, "Addmm", addmm, 3, 0},
    {64, "Mean", mean, 1, 0},
    {76, "Conv2D", convolution, 3, 0},
    {77, "DepthwiseConv2D", convolution, 3, 0},
    {84, "BatchNorm", batch_norm, 8, 0},
    {85, "LayerNorm", layer_norm, 6, 0},
    {86, "MaxPool2DWithIndices", max_pool, POOLED, 0},
    {87, "AvgPool2D", average_pool, POOLED, 0},
    {90, "DequantizePerChannelGroup", dequantize, 1, 0},
    {0},
};
