/* The table of tests. Sizes are odd, so that tiles have edges. */
#include "runtime/devices/tests.h"

#include "graph/graph.h"
#include "tombac/recurrent.h"

static void unary(tb_graph *g, tb_value x, int first, int last) {
    for (int op = first; op <= last; op++)
        tb_output(g, tbi_ops[tbi_op_of_unary((tb_unary_op)op)].name,
                  tb_unary(g, (tb_unary_op)op, x));
}

static void binary(tb_graph *g, tb_value a, tb_value b, int first, int last) {
    for (int op = first; op <= last; op++)
        tb_output(g, tbi_ops[tbi_op_of_binary((tb_binary_op)op)].name,
                  tb_binary(g, (tb_binary_op)op, a, b));
}

static tb_value times(tb_graph *g, tb_value x, double factor) {
    return tb_binary(g, TB_MUL, x, tb_float(g, factor));
}

/* From -limit to limit - 1, where `limit` is a power of two. */
static tb_value indices(tb_graph *g, tb_value x, double limit) {
    return tb_cast(g, times(g, x, limit), TB_I64);
}

/* A compiler that takes the liberties of fast maths fails the last two. */
static void arithmetic(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "gelu", tb_unary(g, TB_GELU, tb_add(g, times(g, a, 4), b, TB_NO_VALUE)));
    tb_output(g, "tanh", tb_unary(g, TB_TANH, times(g, a, 128)));
    tb_output(g, "maximum", tb_binary(g, TB_MAXIMUM, tb_unary(g, TB_SQRT, a), b));
    tb_output(g, "quotient", tb_binary(g, TB_DIV, b, tb_unary(g, TB_RELU, a)));
}

static void functions(tb_graph *g, tb_value a, tb_value b) {
    unary(g, times(g, a, 4), TB_NEG, TB_SIGN);
    unary(g, times(g, a, 4), TB_FLOOR, TB_HARD_SWISH);
    binary(g, a, b, TB_ADD, TB_DIV);
    binary(g, a, b, TB_FMOD, TB_GE);
}

static void integers(tb_graph *g, tb_value a, tb_value b) {
    tb_value small = tb_binary(g, TB_AND, b, tb_int(g, 63));
    unary(g, a, TB_NEG, TB_NOT);
    binary(g, a, b, TB_ADD, TB_MUL);
    binary(g, a, small, TB_DIV_TRUNC, TB_POW);
    binary(g, a, b, TB_MINIMUM, TB_XOR);
    binary(g, a, small, TB_SHIFT_LEFT, TB_SHIFT_RIGHT);
}

static void casts(tb_graph *g, tb_value a, tb_value b) {
    tb_value x = tb_binary(g, TB_MUL, times(g, a, 1024), b);
    for (tb_dtype dtype = TB_BOOL; dtype <= TB_BF16; dtype++)
        tb_output(g, tb_dtype_name(dtype), tb_cast(g, x, dtype));
}

static void transpose(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "sum", tb_add(g, tb_permute(g, a, TB_DIMS(1, 0)), b, TB_NO_VALUE));
}

static void softmax(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "softmax", tb_softmax(g, tb_add(g, times(g, a, 8), b, TB_NO_VALUE), -1));
}

static void layer_norm(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "norm", tb_layer_norm(g, a, b, b, -1, 1e-5));
}

static void reductions(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "columns", tb_reduce(g, TB_SUM, a, TB_DIMS(0), false));
    tb_output(g, "rows", tb_reduce(g, TB_ARGMAX, a, TB_DIMS(1), false));
    tb_output(g, "all", tb_reduce(g, TB_MAX, b, 0, NULL, false));
}

static void product(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "product", tb_unary(g, TB_RELU, tb_matmul(g, a, b)));
}

static void linear(tb_graph *g, tb_value a, tb_value b) {
    product(g, a, tb_permute(g, b, TB_DIMS(1, 0)));
}

/* Of bytes, into sums of 32 bits. */
static void narrow_product(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "product", tbi_narrow_matmul(g, tb_cast(g, a, TB_U8), b));
}

/* `b` gives codes of 5 bits, and its first columns give their scales. */
static void block_product(tb_graph *g, tb_value a, tb_value b) {
    const int64_t *shape = tb_value_shape(g, b);
    const tb_block_desc desc = {.size = sizeof desc, .block_size = 32};
    const tb_value codes = tb_cast(g, times(g, tb_unary(g, TB_ABS, b), 32), TB_U8);
    const tb_value scales = tb_slice(g, b, 1, 0, shape ? shape[1] / 32 : 0, 1);
    linear(g, a, tb_dequantize_blocks(g, tb_pack_codes(g, codes, 5), scales, TB_F16, &desc));
}

/* Depthwise, if the weights have one channel. */
static void convolution(tb_graph *g, tb_value a, tb_value b) {
    const int64_t *data = tb_value_shape(g, a), *weights = tb_value_shape(g, b);
    const tb_conv_desc desc = {.size = sizeof desc,
                               .padding = TB_PADDING_SAME_UPPER,
                               .groups = data && weights ? data[1] / weights[1] : 1};
    tb_output(g, "convolution", tb_conv(g, a, b, TB_NO_VALUE, &desc));
}

static void pools(tb_graph *g, tb_value a, tb_value b) {
    const tb_pool_desc desc = {
        .size = sizeof desc, .window = {3, 3}, .stride = {2, 2}, .pad_before = {1, 1}};
    tb_output(g, "maximum", tb_pool(g, TB_MAX, a, &desc));
    tb_output(g, "mean", tb_pool(g, TB_MEAN, b, &desc));
}

static void attention(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "attention", tb_attention(g, a, b, times(g, b, -2), TB_NO_VALUE, 0, true));
}

/* The keys in use are 301 to 555. */
static void cached_attention(tb_graph *g, tb_value a, tb_value b) {
    const tb_value first = tb_slice(g, tb_reshape(g, a, TB_DIMS(-1)), 0, 0, 2, 1);
    const tb_attention_desc desc = {
        .size = sizeof desc,
        .causal = true,
        .lengths = tb_binary(g, TB_ADD, indices(g, first, 128), tb_int(g, 428))};
    tb_output(g, "attention", tb_attend(g, a, b, times(g, b, -2), &desc));
}

static void gather(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "rows", tb_take(g, a, indices(g, b, 16), 0));
}

static void scatter(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "sums", tb_scatter(g, a, indices(g, b, 16), b, 0, TB_SUM));
}

static void scan_and_sort(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "scan", tb_scan(g, TB_SUM, a, -1));
    tb_output(g, "sort", tb_argsort(g, b, -1, false));
}

static void top_k(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "first", tb_topk(g, tb_binary(g, TB_MAXIMUM, a, b), 20, -1, true));
}

/* Corners are whole numbers, so that no rounding decides which boxes stay. */
static void suppression(tb_graph *g, tb_value a, tb_value b) {
    tb_value low = tb_unary(g, TB_FLOOR, times(g, a, 64));
    tb_value corners[] = {low, tb_add(g, low, tb_float(g, 8), TB_NO_VALUE)};
    tb_output(
        g, "kept",
        tb_nms(g, tb_concat(g, 2, corners, 1), b, tb_float(g, 0.37), TB_NO_VALUE, INT32_MAX, NULL));
}

static void regions(tb_graph *g, tb_value a, tb_value b) {
    tb_value boxes = tb_unary(g, TB_FLOOR, times(g, tb_unary(g, TB_ABS, b), 16));
    tb_output(g, "bins", tb_roi_align(g, TB_MEAN, a, boxes, tb_arange(g, 3), 2, 4, 1, 2, false));
}

static void fourier(tb_graph *g, tb_value a, tb_value b) {
    const tb_dft_desc desc = {.size = sizeof desc, .one_sided = true};
    tb_output(g, "bins", tb_dft(g, tb_binary(g, TB_MUL, a, b), 1, &desc));
}

/* The matrices are close to a permutation, so they need pivots and are well conditioned. */
static void linear_system(tb_graph *g, tb_value a, tb_value b) {
    tb_value row = tb_reshape(g, tb_arange(g, 21), TB_DIMS(21, 1));
    tb_value ones = tb_binary(g, TB_EQ, row, tb_slice(g, tb_arange(g, 21), 0, -1, INT64_MIN, -1));
    tb_output(g, "solution", tb_solve(g, tb_add(g, times(g, a, 0.03125), ones, TB_NO_VALUE), b));
}

static void lstm(tb_graph *g, tb_value a, tb_value b) {
    const tb_recurrent_desc desc = {.size = sizeof desc, .cell = TB_LSTM};
    tb_output(g, "hidden",
              tb_recurrent(g, TB_ALL_HIDDEN, a, TB_NO_VALUE, times(g, b, 0.125), &desc));
}

/* The counts are a permutation of 0 to 39. */
static void spread(tb_graph *g, tb_value a, tb_value b) {
    tb_output(g, "rows", tb_repeat_interleave(g, a, tb_argsort(g, b, 0, false), 0, 39 * 40 / 2));
}

/* Enough launches for a driver to record them, and each needs the one before. */
static void chain(tb_graph *g, tb_value a, tb_value b) {
    for (int i = 0; i < 12; i++)
        a = tb_add(g, tb_scan(g, TB_MAX, a, i % 2), b, TB_NO_VALUE);
    tb_output(g, "last", a);
}

const tbi_device_test tbi_device_tests[] = {
    {"arithmetic", arithmetic, TB_F32, .shapes = {{7, 148}, {148}}, .quick = true},
    {"softmax of open rows", softmax, TB_F32, .shapes = {{5, 3001}, {3001}}, .quick = true,
     .open = true},
    {"matmul", product, TB_F32, .shapes = {{133, 72}, {72, 140}}, .quick = true},
    {"convolution in f16", convolution, TB_F16, .shapes = {{1, 16, 17, 19}, {40, 16, 3, 3}},
     .quick = true},
    {"attention in f16", attention, TB_F16, .shapes = {{1, 2, 37, 64}, {1, 2, 37, 64}},
     .quick = true},
    {"gather", gather, TB_BF16, .shapes = {{16, 24}, {51}}, .quick = true},
    {"a bad index", gather, TB_F32, .shapes = {{3, 24}, {51}}, .quick = true, .faults = true},
    {"recorded launches", chain, TB_F32, .shapes = {{300, 200}, {300, 200}}, .quick = true},
    {"functions", functions, TB_F32, .shapes = {{1027}, {1027}}},
    {"functions in f16", functions, TB_F16, .shapes = {{1032}, {1032}}},
    {"i8", integers, TB_I8, .shapes = {{1040}, {1040}}},
    {"u8", integers, TB_U8, .shapes = {{1027}, {1027}}},
    {"i16", integers, TB_I16, .shapes = {{1032}, {1032}}},
    {"i32", integers, TB_I32, .shapes = {{1027}, {1027}}},
    {"i64", integers, TB_I64, .shapes = {{1027}, {1027}}},
    {"casts", casts, TB_F32, .shapes = {{1027}, {1027}}},
    {"transpose", transpose, TB_F32, .shapes = {{130, 196}, {196, 130}}},
    {"transpose of bytes", transpose, TB_U8, .shapes = {{132, 196}, {196, 132}}},
    {"softmax in bf16", softmax, TB_BF16, .shapes = {{67, 50}, {50}}},
    {"layer norm", layer_norm, TB_F32, .shapes = {{33, 768}, {768}}},
    {"layer norm of open rows in f16", layer_norm, TB_F16, .shapes = {{9, 384}, {384}},
     .open = true},
    {"reductions", reductions, TB_F32, .shapes = {{301, 70}, {200003}}},
    {"reductions of i64", reductions, TB_I64, .shapes = {{301, 70}, {5003}}},
    {"matmul in f16", product, TB_F16, .shapes = {{133, 72}, {72, 136}}},
    {"matmul in bf16", product, TB_BF16, .shapes = {{3, 65, 40}, {3, 40, 72}}},
    {"matmul of open rows", product, TB_F32, .shapes = {{77, 64}, {64, 96}}, .open = true},
    {"linear layer of one row", linear, TB_F16, .shapes = {{1, 1024}, {70, 1024}}, .quick = true},
    {"matmul of one row", product, TB_F32, .shapes = {{1, 1024}, {1024, 200}}},
    {"matmul of three rows in f16", product, TB_F16, .shapes = {{3, 512}, {512, 136}}},
    {"deep matmul", product, TB_F32, .shapes = {{33, 4100}, {4100, 36}}},
    {"matmul of i32", product, TB_I32, .shapes = {{35, 21}, {21, 38}}},
    {"matmul of bytes", narrow_product, TB_I8, .shapes = {{35, 200}, {200, 44}}},
    {"block weights", block_product, TB_F16, .shapes = {{37, 256}, {40, 256}}},
    {"block weights by two rows", block_product, TB_F16, .shapes = {{2, 1024}, {42, 1024}}},
    {"convolution", convolution, TB_F32, .shapes = {{2, 3, 33, 31}, {32, 3, 5, 5}}},
    {"depthwise convolution", convolution, TB_F32, .shapes = {{2, 24, 15, 17}, {24, 1, 3, 3}}},
    {"pools", pools, TB_F32, .shapes = {{2, 12, 15, 17}, {1, 5, 9, 9}}},
    {"attention", attention, TB_F32, .shapes = {{2, 3, 70, 32}, {2, 3, 70, 32}}},
    {"attention in bf16", attention, TB_BF16, .shapes = {{1, 2, 45, 128}, {1, 2, 45, 128}}},
    {"attention over a cache", cached_attention, TB_F16,
     .shapes = {{2, 4, 1, 64}, {2, 2, 600, 64}}},
    {"scatter", scatter, TB_F32, .shapes = {{16, 20}, {300, 20}}},
    {"scan and sort", scan_and_sort, TB_F32, .shapes = {{3, 9001}, {2, 5003}}},
    {"scan and sort of i64", scan_and_sort, TB_I64, .shapes = {{3, 701}, {5, 131}}},
    {"top-k", top_k, TB_F32, .shapes = {{3, 9001}, {9001}}},
    {"NMS", suppression, TB_F32, .shapes = {{1501, 2}, {1501}}},
    {"RoiAlign", regions, TB_F32, .shapes = {{3, 12, 15, 17}, {3, 4}}},
    {"FFT", fourier, TB_F32, .shapes = {{7, 480, 1}, {480, 1}}},
    {"solve", linear_system, TB_F32, .shapes = {{5, 21, 21}, {5, 21, 3}}},
    {"LSTM", lstm, TB_F32, .shapes = {{9, 3, 296}, {2, 148, 37}}},
    {"repeat_interleave", spread, TB_F32, .shapes = {{40, 12}, {40}}},
    {0},
};
