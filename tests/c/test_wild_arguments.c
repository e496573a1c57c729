/* Calls the builder with random and extreme arguments. Each call must fail with a message, or give
 * a value of a valid shape; small ones are then computed, by the reference and on the CPU. */
#include <string.h>

#include "support/harness.h"

static test_case *c;
static tb_graph *g;
static bool extreme;

static int64_t number(void) {
    static const int64_t edges[] = {INT64_MIN, INT64_MAX, INT32_MAX, (int64_t)1 << 47, 1 << 24, -9};
    static const int64_t usual[] = {-1, 0, 0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3, 3};
    if (extreme && !case_pick(c, 0, 5))
        return edges[case_pick(c, 0, TBI_COUNT(edges) - 1)];
    return usual[case_pick(c, 0, TBI_COUNT(usual) - 1)];
}

static int small(int last) {
    return (int)case_pick(c, 0, last);
}

static int64_t *list(int64_t *items, int count) {
    for (int i = 0; i < count; i++)
        items[i] = number();
    return items;
}

/* An expanded input, so that a huge one takes no memory. */
static tb_value tensor(tb_dtype dtype, int rank) {
    int64_t shape[TB_MAX_RANK], stored[TB_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        shape[i] = small(3) ? 2 : number();
        shape[i] = shape[i] < 0 ? 4 : shape[i];
        stored[i] = shape[i] > 4 ? 1 : shape[i];
    }
    return tb_expand(g, case_integers(c, dtype, 0, 1, rank, stored), rank, shape);
}

static tb_value windowed(tb_value x, tb_value y, tb_value optional) {
    tb_conv_desc conv = {sizeof conv, small(2), small(1), small(3), small(1), .groups = number()};
    tb_pool_desc pool = {sizeof pool, small(1), small(3), small(1), small(1), .window = {0}};
    int64_t *lists[] = {conv.stride,    conv.dilation,       conv.pad_before,
                        conv.pad_after, conv.output_padding, pool.stride,
                        pool.dilation,  pool.pad_before,     pool.pad_after};
    for (int i = 0; i < TBI_COUNT(lists); i++)
        list(lists[i], small(1) * small(3));
    list(pool.window, 3);
    if (!small(4))
        return tb_deform_conv(g, x, y, optional, y, TB_NO_VALUE, &conv);
    return small(2) ? tb_conv(g, x, y, optional, &conv) : tb_pool(g, small(8), x, &pool);
}

/* The builder's higher ops. `a` has nine numbers. */
static tb_value recurrent(tb_value optional, const int64_t *a) {
    const tb_recurrent_desc desc = {sizeof desc,
                                    small(3),
                                    !small(3),
                                    .first_hidden = small(1) ? 0 : optional,
                                    .lengths = small(1) ? 0 : tensor(TB_I64, 1),
                                    .projection = small(3) ? 0 : tensor(TB_F32, 3)};
    const tb_value one = tensor(TB_F32, 0), x = tb_expand(g, one, 3, a);
    const int64_t directions = 1 + small(1), rows = desc.cell == TB_RNN ? a[3] : desc.cell + 1;
    return tb_recurrent(g, small(2), x, tb_expand(g, one, TB_DIMS(directions, rows, a[2])),
                        tb_expand(g, one, TB_DIMS(directions, rows, a[3])), &desc);
}

static tb_value composite(tb_value x, tb_value y, tb_value optional, int axis, const int64_t *a) {
    tb_resize_desc resize = {sizeof resize, small(4),           !small(3),
                             !small(3),     {a[0], a[1], a[2]}, {(double)a[3], 1.5, 1}};
    tb_dft_desc dft = {sizeof dft, small(1), small(1), a[0], 0};
    tb_quant_desc quant = {sizeof quant,         a[0],         a[1],    a[2] * small(1), a[3],
                           small(13) * small(1), 4 * small(1), small(1)};
    tb_block_desc blocks = {
        sizeof blocks, small(1) ? 32 : a[0], small(1) * small(5), small(1) * small(3),
        optional,      small(3) ? 0 : y};
    tb_value boxes = tb_expand(g, tensor(TB_F32, 0), TB_DIMS(a[4], 4)), one = tb_float(g, 1);
    tb_value pictures = tb_expand(g, tb_int(g, 0), TB_DIMS(a[4]));
    tb_value indices[] = {small(1) ? pictures : 0, small(1) ? pictures : 0, pictures};
    switch (small(16)) {
    case 0: return tb_resize(g, x, &resize);
    case 1: return tb_grid_sample(g, x, y, small(3), small(3), small(1));
    case 2: return tb_roi_align(g, 3 + small(2), x, boxes, pictures, a[0], a[1], 1, a[2], small(1));
    case 3: return tb_roi_pool(g, x, boxes, pictures, a[0], a[1], 1);
    case 4: return tb_nms(g, boxes, x, one, optional, a[0], NULL);
    case 5: return tb_dft(g, x, axis, &dft);
    case 6: return tb_determinant(g, x);
    case 7: return tb_solve_triangular(g, x, y, small(1), true);
    case 8: return tb_quantize(g, x, optional ? optional : one, y, small(16), &quant);
    case 9: return tb_index(g, x, small(3), indices);
    case 10: return tb_index_put(g, x, small(3), indices, optional, small(5));
    case 11:
        return tb_dequantize_blocks(
            g, tb_pack_codes(g, tb_expand(g, tensor(TB_U8, 0), TB_DIMS(a[1], 64)), 4 + small(4)), x,
            10 + small(3), &blocks);
    case 12: return tb_topk(g, x, a[0], axis, small(1));
    case 13: return tb_searchsorted(g, x, y, small(1));
    case 14: return tb_grouped_matmul(g, x, y, pictures);
    case 15: return recurrent(optional, a);
    default: return tb_dequantize(g, x, y, optional, small(16), &quant);
    }
}

static tb_value any_call(void) {
    int rank = small(1) ? small(5) : 4, axis = small(rank + 1) - 1,
        count = small(3) ? rank : small(9);
    tb_dtype dtype = small(2) ? TB_F32 : (tb_dtype)(1 + small(13));
    tb_value x = tensor(dtype, rank), y = tensor(dtype, small(3) ? rank : small(8));
    tb_value at = tensor(TB_I64, small(1) ? rank : small(1));
    tb_value optional = small(1) ? TB_NO_VALUE : tensor(dtype, small(1));
    int64_t a[9], b[9];
    list(a, 9);
    list(b, 9);
    if (!small(4))
        return composite(x, y, optional, axis, a);
    switch (small(25)) {
    case 0: return tb_add(g, x, y, optional);
    case 1: return tb_clamp(g, x, y, optional);
    case 2: return tb_reshape(g, x, count, a);
    case 3: return tb_permute(g, x, count, a);
    case 4: return tb_expand(g, x, count, a);
    case 5: return tb_slice(g, x, axis, a[0], a[1], a[2]);
    case 6: return tb_as_strided(g, x, count, a, b, a[8]);
    case 7: return tb_concat(g, small(3), (tb_value[]){x, y, at}, axis);
    case 8: return tb_pad(g, x, a, b, small(4), optional);
    case 9: return tb_repeat(g, x, count, a);
    case 10: return tb_repeat_interleave(g, x, tb_int(g, a[0]), axis, small(1) ? -1 : a[1]);
    case 11: return tb_take(g, x, tb_binary(g, TB_MUL, at, tb_int(g, 0)), axis);
    case 12: return tb_gather(g, x, tb_unary(g, TB_NEG, at), axis);
    case 13: return tb_scatter(g, x, tb_unary(g, TB_NEG, at), y, axis, small(5));
    case 14: return tb_reduce(g, small(10), x, small(2), small(3) ? a : NULL, small(1));
    case 15: return tb_scan(g, small(5), x, axis);
    case 16: return tb_argsort(g, x, axis, small(1));
    case 17: return small(1) ? tb_softmax(g, x, axis) : tb_log_softmax(g, x, axis);
    case 18: return tb_layer_norm(g, x, optional, optional, axis, 1);
    case 19: return tb_group_norm(g, x, a[0], optional, optional, 1);
    case 20: return tb_matmul(g, x, y);
    case 21: return tb_attention(g, x, y, y, optional, 0, small(1));
    case 22: return small(1) ? tb_to_image(g, x, small(2)) : tb_from_image(g, x, a[0], small(2));
    default: return windowed(x, y, optional);
    }
}

static bool is_quick_to_compute(void) {
    bool quick = true;
    for (tb_value v = 1; v < g->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(g, v);
        const int64_t *taps = node->attr.pool.window.size;
        quick &= node->count <= 4096 && (node->op != OP_POOL || taps[0] * taps[1] * taps[2] < 99);
    }
    return quick;
}

static void wild_calls(void **state) {
    (void)state;
    int accepted = 0, count = 20 * (int)test_setting("TOMBAC_TEST_GRAPHS", 1000);
    for (int i = 0; i < count; i++) {
        c = case_begin("wild call %d", i);
        g = c->graph;
        g->table_limit = 1 << 16; /* longer ones take a while to fill */
        c->extended = true;
        extreme = i % 2;
        tb_value y = any_call();
        tb_status status = tb_graph_status(g);
        assert_int_equal(y == TB_NO_VALUE, status != TB_OK);
        if (y)
            test_assert_ok(tbi_shape_check(tb_value_rank(g, y), tb_value_shape(g, y)));
        else if (status == TB_ERROR_INTERNAL || !strchr(tb_last_error(), ':'))
            fail_msg("%s: %s", c->name, tb_last_error());
        accepted += y != TB_NO_VALUE;
        if (y && is_quick_to_compute()) {
            case_check(c, y, (tolerance){.epsilons = -1, .floor = 1}, "y");
            case_run(c);
        } else {
            case_free(c);
        }
    }
    assert_true(accepted > count / 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(wild_calls)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
