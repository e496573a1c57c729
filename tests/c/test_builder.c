/* What the builder accepts, the types that it gives, and what it says of bad arguments. */
#include "support/harness.h"

static tb_graph *g;

static tb_value tensor(tb_dtype dtype, int rank, const int64_t *shape) {
    const char *name = tbi_arena_printf(&g->arena, "x%d", g->inputs.count);
    return tb_input(g, name, dtype, rank, shape);
}

#define F32(...) tensor(TB_F32, TB_DIMS(__VA_ARGS__))
#define I64(...) tensor(TB_I64, TB_DIMS(__VA_ARGS__))
#define LIST(...) ((const int64_t[]){__VA_ARGS__})
#define CONV(...) (&(tb_conv_desc){.size = sizeof(tb_conv_desc), __VA_ARGS__})
#define POOL(...) (&(tb_pool_desc){.size = sizeof(tb_pool_desc), __VA_ARGS__})
#define RESIZE(...) (&(tb_resize_desc){.size = sizeof(tb_resize_desc), __VA_ARGS__})
#define QUANT(...) (&(tb_quant_desc){.size = sizeof(tb_quant_desc), __VA_ARGS__})

static void expect_refusal(tb_value value, const char *message) {
    assert_int_equal(value, TB_NO_VALUE);
    assert_int_not_equal(tb_graph_status(g), TB_OK);
    assert_string_equal(tb_last_error(), message);
    assert_int_equal(tb_int(g, 1), TB_NO_VALUE);
    tbi_graph_reset(g);
}

static void bad_leaves_and_maths(void **state) {
    (void)state;
    const int64_t huge = (int64_t)1 << 40;
    expect_refusal(F32(1, 1, 1, 1, 1, 1, 1, 1, 1), "input: rank 9 is not between 0 and 8");
    expect_refusal(F32(2, -3), "input: shape [2, -3] has a negative size");
    expect_refusal(tensor(99, 0, NULL), "input: 99 is not a dtype");
    F32(1);
    expect_refusal(tb_input(g, "x0", TB_F32, 0, NULL), "input: there is one named \"x0\" already");
    expect_refusal(tb_constant(g, TB_F32, TB_DIMS(2), NULL), "constant: the values are NULL");
    expect_refusal(tb_unary(g, TB_EXP, 77), "exp: 77 is not a value of this graph");
    expect_refusal(tb_unary(g, (tb_unary_op)TB_ADD, F32(1)), "unary: 101 is not a tb_unary_op");
    expect_refusal(tb_binary(g, TB_MUL, F32(1), TB_NO_VALUE), "mul: an operand is missing");
    expect_refusal(tb_binary(g, TB_XOR, I64(1), tb_float(g, 1)), "xor: not defined for f32");
    expect_refusal(tb_binary(g, TB_ADD, I64(1), tensor(TB_U64, TB_DIMS(1))),
                   "add: no dtype holds both i64 and u64");
    expect_refusal(tb_binary(g, TB_ADD, F32(huge, 1), F32(huge)),
                   "add: shape [1099511627776, 1099511627776] has more than 2^48 elements");
    expect_refusal(tb_add(g, I64(1), I64(1), tb_float(g, 0.5)),
                   "add: alpha must not be a float for i64 operands");
    expect_refusal(tb_where(g, F32(1), F32(1), F32(1)), "where: the condition is f32, not bool");
    expect_refusal(tb_unary(g, TB_NEG, tensor(TB_C64, 0, NULL)),
                   "neg: c64 can be moved, but not computed with");
    tb_graph_label(g, "layer1");
    expect_refusal(tb_binary(g, TB_SUB, F32(2, 3), F32(4)),
                   "node \"layer1\": sub: shapes [2, 3] and [4] do not broadcast");
    expect_refusal(tb_value_fetch(g, F32(1)) != NULL,
                   "fetch: the value depends on an input, so it is not known while building");
}

static void bad_moves(void **state) {
    (void)state;
    expect_refusal(tb_reshape(g, F32(2, 3), TB_DIMS(4, -1)),
                   "reshape: cannot make [4, -1] from [2, 3]");
    expect_refusal(tb_reshape(g, F32(0), TB_DIMS(0, -1)), "reshape: cannot make [0, -1] from [0]");
    expect_refusal(tb_permute(g, F32(2, 3), TB_DIMS(1, -1)), "permute: [1, -1] repeats axis 1");
    expect_refusal(tb_permute(g, F32(2, 3), TB_DIMS(0)),
                   "permute: [0] does not name each axis of shape [2, 3]");
    expect_refusal(tb_expand(g, F32(2, 3), TB_DIMS(4, 3)),
                   "expand: cannot make [4, 3] from [2, 3]");
    expect_refusal(tb_slice(g, F32(2), 1, 0, 1, 1), "slice: axis 1 is out of range for rank 1");
    expect_refusal(tb_slice(g, F32(2), 0, 0, 1, 0), "slice: the step is 0");
    expect_refusal(
        tb_as_strided(g, F32(6), TB_DIMS(2, 3), LIST(3, 1), 1),
        "as_strided: shape [2, 3] with strides [3, 1] and offset 1 reaches outside the 6 elements");
    expect_refusal(tb_as_strided(g, F32(6), TB_DIMS(3), LIST(INT64_MIN), 0),
                   "as_strided: shape [3] with strides [-9223372036854775808] and offset 0 reaches "
                   "outside the 6 elements");
    expect_refusal(tb_concat(g, 2, (tb_value[]){F32(2, 3), F32(3, 4)}, 0),
                   "concat: shapes [2, 3] and [3, 4] differ off axis 0");
    expect_refusal(tb_pad(g, F32(3), LIST(-2), LIST(-2), TB_PAD_CONSTANT, 0),
                   "pad: amounts -2 and -2 do not fit axis 0 of [3]");
    expect_refusal(tb_pad(g, F32(0), LIST(1), LIST(0), TB_PAD_EDGE, 0),
                   "pad: axis 0 is empty, so it has nothing to pad with");
    expect_refusal(tb_repeat(g, F32(2, 3), TB_DIMS(2)),
                   "repeat: [2] has fewer counts than shape [2, 3] has axes");
    expect_refusal(tb_repeat_interleave(g, F32(3), I64(3), 0, -1),
                   "repeat_interleave: counts that depend on an input need an output_size");
    expect_refusal(tb_repeat_interleave(g, F32(3), tb_int(g, -2), 0, -1),
                   "repeat_interleave: count -2 is negative");
    expect_refusal(tb_repeat_interleave(g, F32(3), tb_arange(g, 3), 0, 4),
                   "repeat_interleave: output_size is 4, but the counts add up to 3");
    expect_refusal(tb_index(g, F32(3, 2), 3, (tb_value[]){I64(1), 0, 0}),
                   "index: shape [3, 2] takes from 1 to 2 indices");
    expect_refusal(tb_index_put(g, F32(3, 2), 0, NULL, F32(1), TB_SUM),
                   "index_put: shape [3, 2] takes from 1 to 2 indices");
    expect_refusal(tb_take(g, F32(3), F32(1), 0), "take: the indices are f32, not integers");
    expect_refusal(tb_gather(g, F32(2, 3), I64(3, 3), 1),
                   "gather: indices of shape [3, 3] do not fit shape [2, 3]");
    expect_refusal(tb_scatter(g, F32(3), I64(3), F32(3), 0, TB_MEAN),
                   "scatter: cannot combine by tb_reduce_op 5");
}

static void bad_reductions_and_products(void **state) {
    (void)state;
    expect_refusal(tb_reduce(g, TB_SUM, F32(2, 3), TB_DIMS(1, -1), false),
                   "sum: axis 1 is listed twice");
    expect_refusal(tb_reduce(g, TB_ARGMAX, F32(2, 0), TB_DIMS(1), false),
                   "argmax: shape [2, 0] has no elements along the axes");
    expect_refusal(tb_softmax(g, I64(2), 0), "softmax: not defined for i64");
    expect_refusal(tb_layer_norm(g, F32(2, 3), F32(2), 0, 1, 0),
                   "layer_norm: the scale has shape [2], which does not fit [2, 3]");
    expect_refusal(tb_group_norm(g, F32(1, 6), 4, 0, 0, 0),
                   "group_norm: 6 channels do not part into 4 groups");
    expect_refusal(tb_matmul(g, F32(2, 3), F32(4, 5)),
                   "matmul: cannot multiply shapes [2, 3] and [4, 5]");
    expect_refusal(tb_attention(g, F32(2, 4), F32(3, 4), F32(5, 4), 0, 0, false),
                   "attention: q [2, 4], k [3, 4] and v [5, 4] do not fit together");
    expect_refusal(tb_conv(g, F32(1, 4, 8), F32(2, 3, 1), 0, NULL),
                   "conv: weights [2, 3, 1] do not fit input [1, 4, 8], which has 4 channels, with "
                   "groups = 1");
    expect_refusal(tb_conv(g, F32(1, 1, 4), F32(1, 1, 3), 0, CONV(.dilation = {2})),
                   "conv: a window that spans 5 does not fit a padded size of 4");
    expect_refusal(tb_conv(g, F32(1, 1, 4), F32(1, 1, 3), 0, CONV(.stride = {-1})),
                   "conv: stride -1 is not between 1 and 2^31 - 1");
    expect_refusal(tb_conv(g, F32(1, 1, 4), F32(2, 1, 3), F32(3), NULL),
                   "conv: the bias has shape [3], but there are 2 filters");
    expect_refusal(
        tb_conv(g, F32(1, 1, 1), F32(1, 1, 2), 0, CONV(.transposed = true, .pad_after = {2})),
        "conv: padding 0 and 2 leaves nothing of a size of 2");
    expect_refusal(tb_pool(g, TB_MAX, F32(1, 1, 4, 4), POOL(.window = {2})),
                   "pool: window size 0 is not between 1 and 2^31 - 1");
}

static void bad_resampling(void **state) {
    (void)state;
    expect_refusal(tb_resize(g, F32(1, 1, 4), NULL),
                   "resize: axis 2 cannot get size 0 by the scale 0");
    expect_refusal(tb_resize(g, F32(4, 4), RESIZE(.output = {2})),
                   "resize: shape [4, 4] needs two axes and 1 to 3 spatial ones");
    expect_refusal(tb_resize(g, F32(1, 1, 4), RESIZE(.mode = TB_NEAREST, .antialias = true)),
                   "resize: the nearest modes take neither align_corners nor antialias");
    expect_refusal(tb_resize(g, F32(1, 1, 0), RESIZE(.output = {2})),
                   "resize: an empty tensor cannot grow");
    expect_refusal(
        tb_resize(g, F32(1, 1, 4), RESIZE(.output = {1 << 26})),
        "resize: tombac does not support a table of 134217728 entries (only up to 67108864)");
    expect_refusal(
        tb_grid_sample(g, F32(1, 1, 4, 4), F32(1, 2, 2, 3), TB_LINEAR, TB_PAD_EDGE, false),
        "grid_sample: a grid of shape [1, 2, 2, 3] does not fit shape [1, 1, 4, 4]");
    expect_refusal(tb_grid_sample(g, F32(1, 1, 4), F32(1, 2, 1), TB_LINEAR, TB_PAD_WRAP, false),
                   "grid_sample: cannot sample by tb_interpolation 0 with tb_pad_mode 3");
    expect_refusal(tb_deform_conv(g, F32(1, 2, 8), F32(1, 3, 8), 0, F32(4, 2, 3), 0, NULL),
                   "deform_conv: the offsets must have shape [1, 3, 6], not [1, 3, 8]");
    expect_refusal(tb_deform_conv(g, F32(1, 3, 8), F32(1, 6, 6), 0, F32(4, 3, 3), 0, NULL),
                   "deform_conv: 3 channels do not part into 2 offset groups");
}

static void bad_detection(void **state) {
    (void)state;
    expect_refusal(tb_roi_pool(g, F32(1, 1, 4, 4), F32(2, 5), I64(2), 2, 2, 1),
                   "roi_pool: the boxes must have shape [2, 4], not [2, 5]");
    expect_refusal(tb_roi_align(g, TB_MEAN, F32(1, 1, 4, 4), F32(2, 4), I64(2), 2, 0, 1, 1, false),
                   "roi_align: cannot cut bins of [2, 0] from shape [1, 1, 4, 4]");
    expect_refusal(
        tb_roi_align(g, TB_MEAN, F32(1, 1, 4, 4), F32(2, 4), I64(2), 2, 2, 1, 5000, false),
        "roi_align: the sampling ratio is over 4096");
    expect_refusal(tb_topk(g, F32(2, 3), 4, 1, true), "topk: k is 4, but the axis has size 3");
    expect_refusal(tb_searchsorted(g, F32(2, 3), F32(3, 3), false),
                   "searchsorted: values of shape [3, 3] do not fit rows of shape [2, 3]");
    expect_refusal(tb_grouped_matmul(g, F32(2, 3), F32(4, 3, 5), I64(3)),
                   "grouped_matmul: the ends must have shape [4], not [3]");
    expect_refusal(tb_nms(g, F32(3, 4), F32(2, 5), tb_float(g, 0.5), 0, 9, NULL),
                   "nms: boxes of shape [3, 4] do not fit scores of shape [2, 5]");
    expect_refusal(tb_nms(g, F32(3, 4), F32(3), F32(3), 0, 9, NULL),
                   "nms: the IoU threshold must have shape [], not [3]");
}

static void bad_transforms_matrices_and_scales(void **state) {
    (void)state;
    expect_refusal(tb_dft(g, F32(8, 3), 0, NULL),
                   "dft: shape [8, 3] needs a last axis of size 1 or 2 after axis 0");
    expect_refusal(tb_dft(g, F32(1 << 30, 2), 0, NULL),
                   "dft: tombac does not support 1073741824 points (only up to 536870912)");
    g->table_limit = 10;
    expect_refusal(
        tb_resize(g, F32(1, 1, 8), &(tb_resize_desc){sizeof(tb_resize_desc), .output = {99}}),
        "resize: tombac does not support tables of more than 10 entries in all");
    expect_refusal(tb_determinant(g, F32(2, 3)),
                   "determinant: shape [2, 3] is not of square matrices");
    expect_refusal(tb_inverse(g, I64(2, 2)), "inverse: not defined for i64");
    expect_refusal(tb_inverse(g, F32(40000, 40000)), "inverse: a matrix has more than 32768 rows");
    expect_refusal(tb_solve(g, F32(2, 2), F32(3, 1)),
                   "solve: a right side of shape [3, 1] does not fit shape [2, 2]");
    expect_refusal(tb_quantize(g, F32(2, 3), F32(3), 0, TB_I8, NULL),
                   "quantize: the scale must have shape [2], not [3]");
    expect_refusal(tb_quantize(g, F32(2), F32(1), 0, TB_F16, NULL),
                   "quantize: f16 is no integer type, nor fp8");
    expect_refusal(tb_quantize(g, F32(2), F32(1), 0, TB_U8, QUANT(.low = -8, .high = 7)),
                   "quantize: -8 to 7 is no range of u8");
    expect_refusal(
        tb_dequantize(g, I64(2, 5), F32(2, 3), I64(2, 2), TB_F32,
                      QUANT(.axis = 1, .block_size = 2)),
        "dequantize: the zero point must have shape [2, 3], not [2, 2], for a block size of 2");
}

static tb_dtype sum_dtype(tb_value a, tb_value b) {
    return tb_value_dtype(g, tb_binary(g, TB_ADD, a, b));
}

static void promotion(void **state) {
    (void)state;
    static const tb_dtype rows[][4] = {
        /* left, right, with both dimensioned, with the right of rank 0 */
        {TB_U8, TB_I8, TB_I16, TB_U8},     {TB_BOOL, TB_I8, TB_I8, TB_I8},
        {TB_I32, TB_I64, TB_I64, TB_I32},  {TB_I64, TB_F16, TB_F16, TB_F16},
        {TB_F16, TB_BF16, TB_F32, TB_F16}, {TB_F32, TB_F64, TB_F64, TB_F32},
        {TB_U16, TB_I8, TB_I32, TB_U16},   {TB_I32, TB_U32, TB_I64, TB_I32},
        {TB_U8, TB_U64, TB_U64, TB_U8},    {TB_I32, TB_F64, TB_F64, TB_F64}};
    for (int i = 0; i < TBI_COUNT(rows); i++) {
        tb_value left = tensor(rows[i][0], TB_DIMS(2));
        assert_int_equal(sum_dtype(left, tensor(rows[i][1], TB_DIMS(2))), rows[i][2]);
        assert_int_equal(sum_dtype(left, tensor(rows[i][1], 0, NULL)), rows[i][3]);
    }
    tb_value third = tb_binary(g, TB_DIV, tb_int(g, 1), tb_int(g, 3));
    assert_true(*(const double *)tb_value_fetch(g, third) == 1.0 / 3);
    assert_int_equal(sum_dtype(tensor(TB_F16, 0, NULL), third), TB_F16);
    assert_int_equal(sum_dtype(I64(2), third), TB_F32);
    assert_int_equal(sum_dtype(I64(2), tb_cast(g, third, TB_F64)), TB_F64);
    assert_int_equal(sum_dtype(tensor(TB_BOOL, TB_DIMS(2)), tb_int(g, 1)), TB_I64);
    tbi_graph_reset(g);
}

static void long_graphs_and_huge_views_fold(void **state) {
    (void)state;
    tb_value x = tb_arange(g, 3);
    for (int i = 0; i < 20000; i++) {
        x = tb_slice(g, tb_binary(g, TB_ADD, x, tb_int(g, 1)), 0, -1, INT64_MIN, -1);
        if (i > 10000)
            assert_int_equal(((const int64_t *)tb_value_fetch(g, x))[1], i + 2);
    }
    x = tb_expand(g, x, TB_DIMS((int64_t)1 << 45, 3));
    x = tb_take(g, x, tb_int(g, (int64_t)1 << 44), 0);
    assert_memory_equal(tb_value_fetch(g, x), LIST(20000, 20001, 20002), 3 * sizeof(int64_t));
    tbi_graph_reset(g);
}

static void a_huge_mean_pool_stores_nothing_for_each_output(void **state) {
    (void)state;
    tb_value y = tb_pool(g, TB_MEAN, F32(1, 1, 4), POOL(.window = {2}, .pad_after = {INT32_MAX}));
    assert_int_equal(tb_value_shape(g, y)[2], (int64_t)INT32_MAX + 3);
    for (tb_value v = 1; v < g->nodes.count; v++)
        assert_true(!tbi_node_of(g, v)->data || tbi_node_of(g, v)->count == 1);
    tbi_graph_reset(g);
}

static void printing(void **state) {
    (void)state;
    tb_value x = tb_permute(g, F32(2, 3), TB_DIMS(1, 0));
    tb_graph_label(g, "total");
    tb_output(g, "y", tb_reduce(g, TB_SUM, x, TB_DIMS(0), true));
    tbi_text text = {0};
    tbi_graph_print(g, &text);
    assert_string_equal(tbi_text_string(&text), "input \"x0\" is %1\n"
                                                "%1: f32[2, 3] = input 0\n"
                                                "%2: f32[3, 2] = view %1 strides=[1, 3]\n"
                                                "%3: f32[1, 2] = reduce %2 sum  # total\n"
                                                "output \"y\" is %3\n");
    tbi_text_free(&text);
    tbi_graph_reset(g);
}

/* Passes and packings add nodes with none of the builder's checks. */
static void an_inner_node_cannot_overflow_its_count(void **state) {
    (void)state;
    const int64_t huge = (int64_t)1 << 40;
    assert_int_not_equal(tbi_pad_to(g, F32(huge, 256), 1, 4096), TB_NO_VALUE);
    expect_refusal(tbi_pad_to(g, F32(huge, 1), 1, huge),
                   "an intermediate result of shape [1099511627776, 1099511627776] has more than "
                   "2^48 elements");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_leaves_and_maths),
        cmocka_unit_test(bad_moves),
        cmocka_unit_test(bad_reductions_and_products),
        cmocka_unit_test(bad_resampling),
        cmocka_unit_test(bad_detection),
        cmocka_unit_test(bad_transforms_matrices_and_scales),
        cmocka_unit_test(promotion),
        cmocka_unit_test(long_graphs_and_huge_views_fold),
        cmocka_unit_test(a_huge_mean_pool_stores_nothing_for_each_output),
        cmocka_unit_test(an_inner_node_cannot_overflow_its_count),
        cmocka_unit_test(printing),
    };
    g = tb_graph_create();
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    tb_graph_free(g);
    return failed;
}
