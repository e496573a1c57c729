/* Every kind of convolution and pooling. */
#include <math.h>

#include "support/modes.h"

enum { LAST = 1, RESIDUAL = 2, STRIDED = 4, LIVE_WEIGHTS = 8, TRANSPOSED = 16, NO_BIAS = 32 };

typedef struct layer {
    int64_t batch, channels, filters, groups;
    int64_t in[3], size[3]; /* as many as there are spatial axes */
    int flags;
    int64_t stride[3], before[3], after[3], dilation[3];
} layer;

static tbi_shape laid_out(int64_t first, int64_t channels, const int64_t *spatial, bool last) {
    tbi_shape shape = {last ? 1 : 2, {first, channels}};
    for (int i = 0; i < 3 && spatial[i]; i++)
        shape.dims[shape.rank++] = spatial[i];
    if (last)
        shape.dims[shape.rank++] = channels;
    return shape;
}

static void check_layer(test_case *c, const layer *l, tb_dtype dtype, tb_padding padding) {
    tb_graph *g = c->graph;
    bool last = l->flags & LAST, transposed = l->flags & TRANSPOSED;
    tb_conv_desc desc = {
        .size = sizeof desc, .groups = l->groups, .transposed = transposed, .padding = padding};
    desc.data_layout = desc.weight_layout = last ? TB_CHANNELS_LAST : TB_CHANNELS_FIRST;
    for (int i = 0; i < 3; i++) {
        desc.stride[i] = l->stride[i];
        desc.dilation[i] = l->dilation[i];
        desc.pad_before[i] = l->before[i];
        desc.pad_after[i] = l->after[i];
    }
    tbi_shape x = laid_out(l->batch, l->channels, l->in, last);
    tbi_shape w = transposed ? laid_out(l->channels, l->filters / l->groups, l->size, last)
                             : laid_out(l->filters, l->channels / l->groups, l->size, last);
    double scale = 3 / sqrt((double)tbi_shape_count(&w) / (double)l->filters);
    tb_value weights = l->flags & LIVE_WEIGHTS
                           ? case_input(c, dtype, (int)w.rank, w.dims)
                           : case_constant(c, dtype, scale, (int)w.rank, w.dims);
    tb_value bias = l->flags & NO_BIAS ? TB_NO_VALUE : case_constant(c, dtype, 1, 1, &l->filters);
    tb_value y = tb_conv(g, case_input(c, dtype, (int)x.rank, x.dims), weights, bias, &desc);
    if (l->flags & RESIDUAL) {
        tb_value skip = case_input(c, dtype, tb_value_rank(g, y), tb_value_shape(g, y));
        y = tb_unary(g, TB_RELU, tb_binary(g, TB_ADD, y, skip));
    }
    c->strided = l->flags & STRIDED;
    case_check(c, y, (tolerance){.epsilons = -1, .spread = l->flags & RESIDUAL ? 2 : 1.5}, "y");
    case_run(c);
}

static void convolutions(void **state) {
    (void)state;
    static const layer layers[] = {
        {2, 5, 7, 1, {9, 11}, {3, 2}, 0, {2, 1}, {1, 0}, {2, 1}, {1, 3}},
        {2, 64, 72, 1, {13, 9}, {3, 3}, LAST | RESIDUAL, {1, 1}, {1, 1}, {1, 1}, {0}},
        {1, 24, 24, 24, {15, 17}, {3, 3}, LAST, {2, 2}, {1, 1}, {1, 1}, {0}},
        {1, 3, 64, 1, {37, 38}, {7, 7}, 0, {2, 2}, {3, 3}, {3, 3}, {0}},
        {3, 72, 200, 1, {7, 7}, {1, 1}, LAST | RESIDUAL, {0}, {0}, {0}, {0}},
        {1, 6, 9, 3, {4, 5, 6}, {2, 3, 2}, STRIDED, {1, 2, 1}, {1, 0, 1}, {0, 2, 1}, {2, 1, 1}},
        {2, 8, 24, 1, {101}, {5}, NO_BIAS, {3}, {4}, {0}, {2}},
        {1, 5, 15, 5, {8, 9}, {3, 3}, RESIDUAL, {0}, {2, 2}, {2, 2}, {2, 2}},
        {1, 6, 4, 2, {5, 4}, {3, 4}, TRANSPOSED, {2, 3}, {1, 2}, {0, 1}, {2, 1}},
        {1, 200, 64, 1, {9, 10}, {3, 3}, LAST, {2, 2}, {1, 1}, {1, 1}, {0}},
        {2, 64, 128, 1, {12, 12}, {1, 1}, NO_BIAS, {2, 2}, {0}, {0}, {0}},
        {1, 128, 128, 32, {10, 11}, {3, 3}, LAST | RESIDUAL, {0}, {1, 1}, {1, 1}, {0}},
        {1, 128, 64, 2, {8, 8}, {3, 3}, LAST | LIVE_WEIGHTS, {0}, {1, 1}, {1, 1}, {0}},
        {2, 72, 72, 72, {14, 14}, {7, 7}, RESIDUAL, {0}, {3, 3}, {3, 3}, {0}},
        {1, 7, 7, 7, {9, 6}, {5, 5}, LAST | LIVE_WEIGHTS | STRIDED, {0}, {2, 2}, {2, 2}, {0}},
        {2, 3, 96, 1, {32, 48}, {16, 16}, 0, {16, 16}, {0}, {0}, {0}},
        {1, 512, 64, 1, {4, 4}, {3, 3}, LAST | RESIDUAL, {0}, {1, 1}, {1, 1}, {0}},
        {1, 64, 64, 1, {30, 29}, {3, 3}, RESIDUAL, {0}, {1, 1}, {1, 1}, {0}},
        {1, 24, 8, 1, {3, 3}, {3, 3}, LAST, {0}, {4, 0}, {0, 5}, {0}},
        {1, 16, 24, 1, {5, 6, 7}, {3, 3, 3}, LAST, {1, 2, 2}, {1, 1, 1}, {1, 1, 1}, {0}},
        {2, 64, 24, 1, {7, 6}, {4, 4}, LAST | TRANSPOSED | RESIDUAL, {2, 2}, {1, 1}, {1, 1}, {0}},
        {1, 8, 8, 8, {19}, {3}, TRANSPOSED | LIVE_WEIGHTS, {1}, {3}, {1}, {2}},
        {1, 4, 3, 1, {3, 2, 4}, {2, 1, 3}, TRANSPOSED, {2, 3, 2}, {0, 0, 3}, {1, 0, 0}, {0}},
        {1, 64, 1, 1, {17, 17}, {3, 3}, LAST, {0}, {6, 6}, {6, 6}, {6, 6}},
        {5, 1, 8, 1, {1, 1}, {1, 1}, 0, {0}, {0}, {0}, {0}},
        {2, 32, 32, 32, {200}, {9}, 0, {0}, {8}, {0}, {0}},
        {1, 3, 32, 1, {33, 31}, {3, 3}, LAST, {2, 2}, {0, 0}, {1, 1}, {0}},
        {0, 4, 4, 1, {5, 5}, {3, 3}, 0, {0}, {0}, {0}, {0}},
    };
    for (int i = 0; i < TBI_COUNT(layers); i++)
        for (int mode = 0; mode < (i < 3 ? ALL_MODES : FLOAT_MODES); mode++) {
            test_case *c = case_in_mode("conv", i, 1, mode);
            c->extended |= i > 16;
            check_layer(c, &layers[i], product_modes[mode].dtype, TB_PADDING_EXPLICIT);
        }
}

static void random_convolutions(void **state) {
    (void)state;
    static const int64_t widths[] = {1, 2, 3, 4, 8, 16, 24, 40};
    for (int i = 0; i < test_setting("TOMBAC_TEST_GRAPHS", 120); i++) {
        int mode = i % 4;
        test_case *c = case_in_mode("random conv", i, 1, mode);
        c->extended = true;
        int64_t groups = case_pick(c, 0, 1) ? 1 : widths[case_pick(c, 1, 4)];
        layer l = {
            .batch = case_pick(c, 1, 3), .groups = groups, .flags = (int)case_pick(c, 0, 63)};
        l.channels = groups * widths[case_pick(c, 0, groups > 1 ? 3 : 7)];
        l.filters = groups * widths[case_pick(c, 0, groups > 1 ? 3 : 7)];
        int64_t spatial = case_pick(c, 1, 3);
        for (int axis = 0; axis < spatial; axis++) {
            l.size[axis] = case_pick(c, 1, 6 - spatial);
            l.stride[axis] = case_pick(c, 1, 3);
            l.dilation[axis] = case_pick(c, 1, 2);
            l.before[axis] = case_pick(c, 0, l.size[axis] - 1);
            l.after[axis] = case_pick(c, 0, 1);
            l.in[axis] = (l.size[axis] - 1) * l.dilation[axis] + case_pick(c, 2, 24 >> spatial);
        }
        check_layer(c, &l, product_modes[mode].dtype,
                    i % 3 ? TB_PADDING_EXPLICIT : case_pick(c, 1, 3));
    }
}

static void convolutions_worked_out_by_hand(void **state) {
    (void)state;
    test_case *c = case_begin("literal convolutions");
    tb_graph *g = c->graph;
    c->extended = true;
    tb_value x = tb_reshape(g, VECTOR(c, TB_F32, 1, 2, 3), TB_DIMS(1, 1, 3));
    tb_value w = tb_constant(g, TB_F32, TB_DIMS(1, 1, 2), (float[]){1, 10});
    tb_conv_desc desc = {.size = sizeof desc, .padding = TB_PADDING_SAME_UPPER};
    case_expect(c, tb_conv(g, x, w, 0, &desc), TB_F32, EXACT, ELEMENTS(21, 32, 3));
    desc.padding = TB_PADDING_SAME_LOWER;
    case_expect(c, tb_conv(g, x, w, 0, &desc), TB_F32, EXACT, ELEMENTS(10, 21, 32));
    desc = (tb_conv_desc){.size = sizeof desc,
                          .transposed = true,
                          .stride = {2},
                          .dilation = {3},
                          .pad_before = {1},
                          .output_padding = {1}};
    case_expect(c, tb_conv(g, x, w, 0, &desc), TB_F32, EXACT, ELEMENTS(0, 2, 10, 3, 20, 0, 30, 0));
    case_run(c);
}

static void pools(void **state) {
    (void)state;
    static const struct {
        int64_t batch, channels, in[3];
        tb_pool_desc desc;
    } windows[] = {
        {2,
         5,
         {11, 12},
         {.window = {3, 2},
          .stride = {2, 3},
          .pad_before = {1, 0},
          .pad_after = {1, 1},
          .ceil_mode = true}},
        {1,
         64,
         {23, 22},
         {.data_layout = TB_CHANNELS_LAST,
          .window = {3, 3},
          .stride = {2, 2},
          .pad_before = {1, 1},
          .pad_after = {1, 1}}},
        {2, 24, {7, 7}, {.data_layout = TB_CHANNELS_LAST, .window = {7, 7}}},
        {3, 3, {50}, {.window = {4}, .dilation = {3}, .padding = TB_PADDING_SAME_LOWER}},
        {1,
         8,
         {5, 6, 7},
         {.window = {2, 3, 2},
          .stride = {2, 2, 2},
          .pad_before = {1, 1, 0},
          .pad_after = {0, 1, 0},
          .ceil_mode = true,
          .count_padding = true}},
    };
    static const tb_reduce_op ops[] = {TB_MAX, TB_MEAN, TB_SUM};
    static const tb_dtype dtypes[] = {TB_F32, TB_F16, TB_BF16, TB_F64, TB_I8};
    for (int i = 0; i < TBI_COUNT(windows); i++)
        for (int k = 0; k < 15; k++) {
            tb_reduce_op op = ops[k % 3];
            tb_dtype dtype = dtypes[k / 3];
            if (op == TB_MEAN && dtype == TB_I8)
                continue;
            test_case *c = case_begin("pool %d of %s by %d", i, tb_dtype_name(dtype), (int)op);
            c->extended = k != (1 + 2 * i) % 8;
            c->strided = i == 3;
            tb_pool_desc desc = windows[i].desc;
            desc.size = sizeof desc;
            tbi_shape shape = laid_out(windows[i].batch, windows[i].channels, windows[i].in,
                                       desc.data_layout == TB_CHANNELS_LAST);
            tb_value x = case_input(c, dtype, (int)shape.rank, shape.dims);
            case_check(c, tb_pool(c->graph, op, x, &desc), op == TB_MAX ? EXACT : SUMS, "y");
            case_run(c);
        }
}

static void pools_worked_out_by_hand(void **state) {
    (void)state;
    test_case *c = case_begin("literal pools");
    tb_graph *g = c->graph;
    c->extended = true;
    tb_value x = tb_reshape(g, VECTOR(c, TB_F32, -3, -9, -6, -12), TB_DIMS(1, 1, 4));
    tb_pool_desc desc = {.size = sizeof desc,
                         .window = {3},
                         .stride = {2},
                         .pad_before = {1},
                         .pad_after = {1},
                         .ceil_mode = true};
    case_expect(c, tb_pool(g, TB_MAX, x, &desc), TB_F32, EXACT, ELEMENTS(-3, -6, -12));
    case_expect(c, tb_pool(g, TB_MEAN, x, &desc), TB_F32, ULPS(1), ELEMENTS(-6, -9, -12));
    desc.count_padding = true;
    case_expect(c, tb_pool(g, TB_MEAN, x, &desc), TB_F32, ULPS(1), ELEMENTS(-4, -9, -6));
    x = tb_reshape(g, VECTOR(c, TB_F32, 1, NAN, 2, 3), TB_DIMS(1, 1, 4));
    case_expect(c, tb_pool(g, TB_MAX, x, &desc), TB_F32, EXACT, ELEMENTS(NAN, NAN, 3));
    case_run(c);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions),
        cmocka_unit_test(random_convolutions),
        cmocka_unit_test(convolutions_worked_out_by_hand),
        cmocka_unit_test(pools),
        cmocka_unit_test(pools_worked_out_by_hand),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
