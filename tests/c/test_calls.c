/* One-op calls and their cache. */
#include "support/tensors.h"

static tb_call_stats call_stats(void) {
    tb_call_stats stats = {.size = sizeof stats};
    test_assert_ok(tb_call_get_stats(&stats));
    return stats;
}

static tb_tensor *finish(tb_graph *g, tb_value value) {
    tb_tensor *out = NULL;
    test_assert_ok(tb_call_end(g, value, &out));
    return out;
}

static void expect(tb_graph *g, tb_value value, tb_dtype dtype, int count, const double *elements) {
    tb_tensor *out = finish(g, value);
    assert_int_equal(tb_tensor_dtype(out), dtype);
    assert_elements(out, count, elements);
    tb_tensor_free(out);
}

static tb_status add_into(const tb_tensor *a, const tb_tensor *b, double alpha, tb_tensor *out) {
    tb_graph *g = tb_call_begin(NULL);
    tb_value x = tb_use(g, a), y = tb_use(g, b);
    return tb_call_end(g, tb_add(g, x, y, tb_float(g, alpha)), &out);
}

static void numbers_are_arguments_and_not_part_of_the_key(void **state) {
    (void)state;
    tb_tensor *a = numbers(current_device, TB_F32, ELEMENTS(1, 2, 3));
    tb_tensor *out = numbers(current_device, TB_F32, ELEMENTS(0, 0, 0));
    test_assert_ok(add_into(a, a, 0.5, out));
    tb_call_stats before = call_stats();
    for (int alpha = -100; alpha < 100; alpha++) {
        test_assert_ok(add_into(a, a, alpha, out));
        assert_elements(out, ELEMENTS(1 + alpha, 2 + 2 * alpha, 3 + 3 * alpha));
    }
    assert_int_equal(call_stats().hits, before.hits + 200);
    assert_int_equal(call_stats().misses, before.misses);
    FREE_TENSORS(a, out);
}

static void the_key_tells_shapes_apart(void **state) {
    (void)state;
    const int64_t shapes[][2] = {{2, 3}, {2, 7}, {5, 4}, {2, 3}};
    for (int i = 0; i < TBI_COUNT(shapes); i++) {
        int rows = (int)shapes[i][0], columns = (int)shapes[i][1];
        tb_tensor *x = ramp(current_device, TB_F32, 0, 1, 2, shapes[i]);
        double greatest[5], where[5];
        for (int row = 0; row < rows; row++) {
            where[row] = columns - 1;
            greatest[row] = row * columns + where[row];
        }
        tb_graph *g = tb_call_begin(NULL);
        expect(g, tb_reduce(g, TB_MAX, tb_use(g, x), TB_DIMS(1), false), TB_F32, rows, greatest);
        g = tb_call_begin(NULL);
        expect(g, tb_reduce(g, TB_ARGMAX, tb_use(g, x), TB_DIMS(1), false), TB_I64, rows, where);
        tb_tensor_free(x);
    }
}

static void the_key_tells_dtypes_strides_and_constants_apart(void **state) {
    (void)state;
    tb_tensor *floats = ramp(current_device, TB_F32, 0.5, 1, TB_DIMS(5));
    tb_tensor *integers = ramp(current_device, TB_I32, 1, 1, TB_DIMS(5));
    tb_tensor *repeated = view_of(floats, TB_DIMS(5), STRIDES(0), 1);
    tb_graph *g = tb_call_begin(NULL);
    expect(g, tb_reduce(g, TB_SUM, tb_use(g, floats), 0, NULL, false), TB_F32, ELEMENTS(12.5));
    g = tb_call_begin(NULL);
    expect(g, tb_reduce(g, TB_SUM, tb_use(g, integers), 0, NULL, false), TB_I64, ELEMENTS(15));
    g = tb_call_begin(NULL);
    expect(g, tb_reduce(g, TB_SUM, tb_use(g, repeated), 0, NULL, false), TB_F32, ELEMENTS(7.5));

    int32_t lent[5] = {0};
    for (lent[4] = 10; lent[4] <= 20; lent[4] += 10) {
        g = tb_call_begin(NULL);
        tb_value addend = tb_constant_borrow(g, TB_I32, TB_DIMS(5), lent);
        expect(g, tb_binary(g, TB_ADD, tb_use(g, integers), addend), TB_I32,
               ELEMENTS(1, 2, 3, 4, 5 + lent[4]));
    }
    FREE_TENSORS(floats, integers, repeated);
}

static void views_share_their_storage(void **state) {
    (void)state;
    tb_tensor *whole = ramp(current_device, TB_I64, 0, 1, TB_DIMS(13));
    tb_tensor *x = view_of(whole, TB_DIMS(3, 2), STRIDES(4, 1), 3);
    tb_call_stats before = call_stats();
    tb_graph *g = tb_call_begin(NULL);
    tb_tensor *turned = finish(g, tb_permute(g, tb_use(g, x), TB_DIMS(1, 0)));
    g = tb_call_begin(NULL);
    tb_tensor *row = finish(g, tb_slice(g, tb_use(g, turned), 0, 1, 2, 1));
    g = tb_call_begin(NULL);
    tb_tensor *nothing = finish(g, tb_slice(g, tb_use(g, x), 0, 3, 3, 1));
    assert_int_equal(call_stats().hits + call_stats().misses, before.hits + before.misses);
    assert_int_equal(tb_tensor_count(nothing), 0);
    assert_elements(turned, ELEMENTS(3, 7, 11, 4, 8, 12));

    /* No strides make this one flat, so it is a copy. */
    g = tb_call_begin(NULL);
    tb_tensor *flat = finish(g, tb_reshape(g, tb_use(g, turned), TB_DIMS(6)));
    test_assert_ok(tb_tensor_write(row, (int64_t[]){-1, -2, -3}, 3 * sizeof(int64_t), NULL));
    assert_elements(whole, ELEMENTS(0, 1, 2, 3, -1, 5, 6, 7, -2, 9, 10, 11, -3));
    assert_elements(flat, ELEMENTS(3, 7, 11, 4, 8, 12));
    FREE_TENSORS(whole, x, turned, row, nothing, flat);
}

static void out_may_be_a_view_or_an_input(void **state) {
    (void)state;
    tb_tensor *a = ramp(current_device, TB_F32, 1, 0, TB_DIMS(2, 2));
    tb_tensor *b = ramp(current_device, TB_F32, 1, 1, TB_DIMS(2, 2));
    tb_tensor *a_column = view_of(a, TB_DIMS(2), STRIDES(2), 0);
    tb_tensor *b_column = view_of(b, TB_DIMS(2), STRIDES(2), 1);
    test_assert_ok(add_into(a_column, b_column, 1, a_column));
    assert_elements(a, ELEMENTS(3, 1, 5, 1));

    tb_tensor *turned = view_of(b, TB_DIMS(2, 2), STRIDES(1, 2), 0);
    test_assert_ok(add_into(b, turned, 10, b));
    assert_elements(b, ELEMENTS(11, 32, 23, 44));
    tb_graph *g = tb_call_begin(NULL);
    test_assert_ok(tb_call_end(g, tb_permute(g, tb_use(g, b), TB_DIMS(1, 0)), &b));
    assert_elements(b, ELEMENTS(11, 23, 32, 44));
    FREE_TENSORS(a, b, a_column, b_column, turned);
}

static void out_takes_the_casts_that_pytorch_allows(void **state) {
    (void)state;
    tb_tensor *halves = numbers(current_device, TB_F16, ELEMENTS(1024, 1));
    tb_tensor *floats = numbers(current_device, TB_F32, ELEMENTS(1.5, 1));
    tb_tensor *integers = numbers(current_device, TB_I32, ELEMENTS(5, 300));
    tb_tensor *bytes = numbers(current_device, TB_U8, ELEMENTS(0, 0));
    tb_tensor *bools = numbers(current_device, TB_BOOL, ELEMENTS(0, 0));
    test_assert_ok(add_into(halves, floats, 0.5, halves));
    assert_elements(halves, ELEMENTS(1025, 1.5));
    assert_refused(add_into(floats, floats, 1, integers), TB_ERROR_ARGUMENT,
                   "out: a result of type f32 cannot be cast to i32");
    tb_graph *g = tb_call_begin(NULL);
    assert_refused(tb_call_end(g, tb_use(g, integers), &bools), TB_ERROR_ARGUMENT, "cast to bool");
    g = tb_call_begin(NULL);
    test_assert_ok(tb_call_end(g, tb_use(g, integers), &bytes));
    assert_elements(bytes, ELEMENTS(5, 44));
    FREE_TENSORS(halves, floats, integers, bytes, bools);
}

static void a_call_can_fetch_its_values(void **state) {
    (void)state;
    tb_stream *stream;
    test_assert_ok(tb_stream_create(current_device, &stream));
    tb_tensor *x = numbers(current_device, TB_F32, ELEMENTS(7, 8));
    for (int first = 0; first < 2; first++) {
        tb_tensor *counts = numbers(current_device, TB_I64, ELEMENTS(first, 2));
        tb_graph *g = tb_call_begin(stream);
        tb_value values = tb_use(g, x), times = tb_use(g, counts);
        const int64_t *fetched = tb_value_fetch(g, times);
        const double *number = tb_value_fetch(g, tb_float(g, first + 0.5));
        assert_true(fetched && fetched[0] == first && number && *number == first + 0.5);
        tb_tensor *out = finish(g, tb_repeat_interleave(g, values, times, 0, -1));
        test_assert_ok(tb_stream_synchronize(stream));
        assert_elements(out, 2 + first, NUMBERS(7, 8, 8) + 1 - first);
        FREE_TENSORS(counts, out);
    }
    tb_graph *g = tb_call_begin(stream);
    tb_tensor *range = finish(g, tb_arange(g, 3));
    test_assert_ok(tb_stream_synchronize(stream));
    assert_ptr_equal(tb_tensor_device(range), current_device);
    assert_elements(range, ELEMENTS(0, 1, 2));
    FREE_TENSORS(x, range);
    tb_stream_free(stream);
}

static void mistakes_are_reported_and_the_next_call_works(void **state) {
    (void)state;
    tb_tensor *a = numbers(current_device, TB_F32, ELEMENTS(1, 2, 3)), *out = NULL;
    tb_tensor *two = numbers(current_device, TB_F32, ELEMENTS(1, 2));
    tb_tensor *host = numbers(NULL, TB_F32, ELEMENTS(1, 2, 3));
    tb_tensor *broadcast = view_of(two, TB_DIMS(3), STRIDES(0), 0);
    const tb_status bad = TB_ERROR_ARGUMENT;
    assert_refused(add_into(a, two, 1, a), bad, "[2]");
    assert_refused(add_into(a, a, 1, two), bad, "out: the tensor has shape [2]");
    assert_refused(add_into(a, a, 1, broadcast), bad, "holds an element twice");
    assert_refused(add_into(a, NULL, 1, a), bad, "the tensor is NULL");
    if (!current_device_is_cpu())
        assert_refused(add_into(a, host, 1, a), bad, "a tensor lies on cpu");

    tb_graph *g = tb_call_begin(NULL), *plain = tb_graph_create();
    tb_use(plain, a);
    assert_refused(tb_graph_status(plain), bad, "tb_call_begin");
    assert_refused(tb_call_end(plain, 1, &out), bad, "tb_call_begin");
    assert_refused(tb_call_end(g, tb_input(g, "x", TB_F32, TB_DIMS(1)), &out), bad, "tb_input");
    assert_refused(tb_call_end(g, 1, &out), bad, "tb_call_begin");
    assert_refused(tb_call_end(tb_call_begin(NULL), 5, &out), bad, "no value");
    assert_null(out);
    tb_use(tb_call_begin(NULL), two); /* never ended */
    test_assert_ok(add_into(a, a, 2, a));
    assert_elements(a, ELEMENTS(3, 6, 9));
    tb_graph_free(plain);
    FREE_TENSORS(a, two, host, broadcast);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_arguments_and_not_part_of_the_key),
        cmocka_unit_test(the_key_tells_shapes_apart),
        cmocka_unit_test(the_key_tells_dtypes_strides_and_constants_apart),
        cmocka_unit_test(views_share_their_storage),
        cmocka_unit_test(out_may_be_a_view_or_an_input),
        cmocka_unit_test(out_takes_the_casts_that_pytorch_allows),
        cmocka_unit_test(a_call_can_fetch_its_values),
        cmocka_unit_test(mistakes_are_reported_and_the_next_call_works),
    };
    return run_on_each_device(tests, TBI_COUNT(tests));
}
