/* Launches, recordings, streams, events and stream-ordered memory on the devices with kernels. */
#include <pthread.h>
#include <string.h>

#include "support/launches.h"

static tbi_function *step_for(tb_device *device) {
    return test_compile_kernel(device, "step_by", test_step_source(device));
}

static tb_stream *new_stream(tb_device *device) {
    tb_stream *stream;
    test_assert_ok(tb_stream_create(device, &stream));
    return stream;
}

static void queue_step(tb_stream *stream, const tb_tensor *in, const tb_tensor *out, uint64_t k) {
    tbi_function *step = step_for(tbi_stream_device(stream));
    tbi_arg args[3];
    tbi_launch launch = test_step(step, in, out, k, args);
    test_assert_ok(tbi_stream_launch(stream, &launch));
    tbi_storage_used_on(in->storage, stream);
    tbi_storage_used_on(out->storage, stream);
    tbi_function_release(step);
}

DEVICE_TEST(launches_run_in_order_at_their_offsets, TEST_GPUS) {
    tb_stream *stream = new_stream(device);
    tb_tensor *whole = test_counting(device, 133, 0), *tail, *out = test_counting(device, 128, 0);
    test_assert_ok(tb_tensor_view(whole, TB_DIMS(128), NULL, 5, &tail));
    queue_step(stream, tail, out, TEST_SLOW(1));
    queue_step(stream, out, out, 2);
    test_assert_line(out, stream, 9, 9 * 5 + 3 + 2);
    tb_tensor_free(whole), tb_tensor_free(tail), tb_tensor_free(out);
    tb_stream_free(stream);
}

DEVICE_TEST(a_read_with_no_stream_waits_for_the_tensors_work, TEST_GPUS) {
    tb_stream *stream = new_stream(device);
    tb_tensor *t = test_counting(device, 32, 0);
    queue_step(stream, t, t, TEST_SLOW(1));
    test_assert_line(t, NULL, 3, 1);
    tb_tensor_free(t);
    tb_stream_free(stream);
}

DEVICE_TEST(a_recording_replays_and_takes_new_arguments, TEST_GPUS) {
    tb_stream *stream = new_stream(device);
    tbi_function *step = step_for(device);
    tb_tensor *t[6];
    for (int i = 0; i < 6; i++)
        t[i] = test_counting(device, 4096, 100 * i);
    tbi_arg args[3][3];
    tbi_launch launches[3];
    for (int i = 0; i < 3; i++)
        launches[i] = test_step(step, t[i], t[i + 1], i == 0 ? TEST_SLOW(1) : 1, args[i]);
    tbi_recording *recording;
    test_assert_ok(tbi_recording_create(device, 3, launches, &recording));
    test_assert_ok(tbi_recording_replay(recording, stream));

    /* The replay that is in flight keeps its own arguments. */
    args[0][0] = test_buffer_arg(t[4]);
    args[2][1] = test_buffer_arg(t[5]);
    args[2][2].value = 7;
    test_assert_ok(tbi_recording_update(recording, 0));
    test_assert_ok(tbi_recording_update(recording, 2));
    test_assert_ok(tbi_recording_replay(recording, stream));
    tbi_recording_free(recording);
    tbi_function_release(step);
    test_assert_line(t[3], stream, 27, 13);
    test_assert_line(t[5], stream, 27, 27 * 400 + 12 + 7);
    for (int i = 0; i < 6; i++)
        tb_tensor_free(t[i]);
    tb_stream_free(stream);
}

/* Metal replays long runs of launches that have not changed, and encodes the others again. */
DEVICE_TEST(a_long_recording_takes_new_arguments_anywhere, TEST_GPUS) {
    enum { COUNT = 110 };
    tb_stream *stream = new_stream(device);
    tbi_function *step = step_for(device);
    tb_tensor *t = test_counting(device, 32, 0), *stepped = test_counting(device, 32, 0);
    tbi_arg args[COUNT][3], own_args[3];
    tbi_launch launches[COUNT];
    for (int i = 0; i < COUNT; i++)
        launches[i] = test_step(step, t, t, (uint64_t)i, args[i]);
    tbi_recording *recording;
    test_assert_ok(tbi_recording_create(device, COUNT, launches, &recording));
    const int changes[] = {20, 24, 0, COUNT - 1};
    for (int round = 0; round <= TBI_COUNT(changes); round++) {
        if (round) {
            args[changes[round - 1]][2].value += 1000;
            test_assert_ok(tbi_recording_update(recording, changes[round - 1]));
        }
        test_assert_ok(tbi_recording_replay(recording, stream));
        for (int i = 0; i < COUNT; i++) {
            tbi_launch own = test_step(step, stepped, stepped, args[i][2].value, own_args);
            test_assert_ok(tbi_stream_launch(stream, &own));
        }
    }
    tbi_recording_free(recording);
    tbi_function_release(step);
    uint32_t got[32], wanted[32];
    test_assert_ok(tb_tensor_read(t, got, sizeof got, stream));
    test_assert_ok(tb_tensor_read(stepped, wanted, sizeof wanted, stream));
    assert_memory_equal(got, wanted, sizeof got);
    assert_int_not_equal(got[1], 1);
    tb_tensor_free(t), tb_tensor_free(stepped);
    tb_stream_free(stream);
}

DEVICE_TEST(a_refused_launch_names_its_kernel, TEST_GPUS) {
    tb_stream *stream = new_stream(device);
    tbi_function *step = step_for(device);
    tb_tensor *t = test_counting(device, 32, 0);
    tbi_arg args[3];
    tbi_launch launch = test_step(step, t, t, 0, args);
    launch.geometry.block[0] = 2 * (uint32_t)tbi_device_properties(device)->max_threads;
    assert_refused(tbi_stream_launch(stream, &launch), TB_ERROR_DEVICE, "kernel step_by");
    queue_step(stream, t, t, 1);
    test_assert_line(t, stream, 3, 1);
    tb_tensor_free(t);
    tbi_function_release(step);
    tb_stream_free(stream);
}

DEVICE_TEST(a_stream_waits_for_a_tensors_work_on_a_stream_that_is_gone, TEST_GPUS) {
    tb_stream *first = new_stream(device), *second = new_stream(device);
    tb_tensor *t = test_counting(device, 32, 0);
    queue_step(first, t, t, TEST_SLOW(1));
    tb_stream_free(first);
    test_assert_ok(tb_stream_wait_tensor(second, t));
    queue_step(second, t, t, 2);
    test_assert_ok(tb_stream_check(second));
    test_assert_line(t, second, 9, 3 + 2);
    tb_tensor_free(t);
    tb_stream_free(second);
}

DEVICE_TEST(an_event_orders_two_streams_and_times_the_work, TEST_GPUS) {
    tb_stream *first = new_stream(device), *second = new_stream(device);
    tb_tensor *a = test_counting(device, 64, 0), *b = test_counting(device, 64, 0);
    tb_event *start, *end;
    test_assert_ok(tb_event_create(device, &start));
    test_assert_ok(tb_event_create(device, &end));
    test_assert_ok(tb_event_record(start, first));
    queue_step(first, a, a, TEST_SLOW(1));
    test_assert_ok(tb_event_record(end, first));
    test_assert_ok(tb_stream_wait(second, end));
    queue_step(second, a, b, 0);
    test_assert_line(b, second, 9, 3);
    bool done = false;
    test_assert_ok(tb_event_query(end, &done));
    assert_true(done);
    /* No processor does four million dependent rounds in a millisecond. */
    double seconds = 0;
    test_assert_ok(tb_event_elapsed(start, end, &seconds));
    assert_true(seconds > 1e-3);
    tb_event_free(start), tb_event_free(end);
    tb_tensor_free(a), tb_tensor_free(b);
    tb_stream_free(first), tb_stream_free(second);
}

static tb_tensor *vector_on(tb_device *device, tb_stream *stream, int64_t count) {
    tb_tensor_desc desc = {.size = sizeof desc,
                           .device = device,
                           .dtype = TB_U32,
                           .rank = 1,
                           .shape = &count,
                           .stream = stream};
    tb_tensor *tensor;
    test_assert_ok(tb_tensor_create_from(&desc, &tensor));
    return tensor;
}

DEVICE_TEST(freed_memory_stays_with_its_stream_until_the_work_ends, TEST_GPUS) {
    for (int closed = 0; closed < 2; closed++) {
        test_assert_ok(tb_memory_empty_cache(device));
        tb_stream *stream = new_stream(device);
        tb_tensor *in = test_counting(device, 992, 0), *out = vector_on(device, stream, 992);
        void *block = tb_tensor_data(in);
        queue_step(stream, in, out, TEST_SLOW(1));
        tb_tensor_free(in);
        if (closed) {
            tb_stream_free(stream);
        } else {
            tb_tensor *next = vector_on(device, stream, 992);
            assert_ptr_equal(tb_tensor_data(next), block);
            tb_tensor_free(next);
        }
        /* Given the same block too early, this would overwrite the kernel's input. */
        tb_tensor *other = test_counting(device, 992, 5000);
        test_assert_line(out, NULL, 3, 1);
        tb_tensor_free(other), tb_tensor_free(out);
        tb_stream_free(closed ? NULL : stream);
    }
}

typedef struct loan {
    tb_event *end;
    int releases;
} loan;

static void end_loan(void *user) {
    loan *l = user;
    bool done = false;
    test_assert_ok(tb_event_query(l->end, &done));
    assert_true(done);
    l->releases++;
}

DEVICE_TEST(borrowed_memory_goes_back_after_the_work_on_a_borrowed_stream, TEST_GPUS) {
    tb_stream *owner = new_stream(device), *stream;
    test_assert_ok(tb_stream_wrap(device, tb_stream_native(owner), &stream));
    tb_tensor *own = test_counting(device, 64, 0), *borrowed;
    loan l = {0};
    test_assert_ok(tb_event_create(device, &l.end));
    tb_tensor_desc desc = {.size = sizeof desc,
                           .device = device,
                           .dtype = TB_U32,
                           .rank = 1,
                           .shape = tb_tensor_shape(own),
                           .data = tb_tensor_data(own),
                           .release = end_loan,
                           .user = &l};
    test_assert_ok(tb_tensor_create_from(&desc, &borrowed));
    queue_step(stream, borrowed, borrowed, TEST_SLOW(4));
    test_assert_ok(tb_event_record(l.end, stream));
    tb_tensor_free(borrowed);
    test_assert_ok(tb_stream_synchronize(stream));
    assert_int_equal(l.releases, 1);
    tb_stream_free(stream);
    test_assert_line(own, owner, 3, 4);
    tb_event_free(l.end);
    tb_tensor_free(own);
    tb_stream_free(owner);
}

DEVICE_TEST(host_shared_memory_is_seen_by_both_sides, TEST_GPUS) {
    const tbi_properties *p = tbi_device_properties(device);
    tb_tensor_desc desc = {.size = sizeof desc,
                           .device = device,
                           .dtype = TB_U32,
                           .rank = 1,
                           .shape = (int64_t[]){64},
                           .host_shared = true};
    tb_tensor *shared;
    tb_status status = tb_tensor_create_from(&desc, &shared);
    if (p->kind == TB_DEVICE_OPENCL && !(p->capabilities & TB_HAS_UNIFIED_MEMORY)) {
        assert_refused(status, TB_ERROR_UNSUPPORTED, "shares no memory");
        return;
    }
    test_assert_ok(status);
    tb_stream *stream = new_stream(device);
    uint32_t *values = tb_tensor_host_data(shared);
    for (uint32_t round = 0; round < 2; round++) {
        for (uint32_t i = 0; i < 64; i++)
            values[i] = i + round;
        queue_step(stream, shared, shared, 2);
        test_assert_ok(tb_stream_synchronize(stream));
        for (uint32_t i = 0; i < 64; i++)
            assert_int_equal(values[i], 3 * (i + round) + 2);
    }
    tb_tensor_free(shared);
    tb_stream_free(stream);
}

typedef struct worker {
    tb_device *device;
    tb_tensor *shared;
    uint32_t number;
    int right;
} worker;

/* cmocka's assertions cannot be used off the main thread. */
static void *launch_many(void *user) {
    worker *w = user;
    for (uint32_t round = 0; round < 50; round++) {
        tbi_compile_job job = {.name = "step_by", .source = test_step_source(w->device)};
        tb_stream *stream = NULL;
        tb_tensor *out = NULL;
        if (tbi_compile_functions(w->device, 1, &job, NULL, NULL) != TB_OK ||
            (round % 2 ? tb_stream_create : tbi_device_stream)(w->device, &stream) != TB_OK ||
            tb_tensor_create(w->device, TB_U32, TB_DIMS(32), NULL, &out) != TB_OK)
            break;
        tbi_arg args[3];
        uint32_t k = 1000 * w->number + round, values[32];
        tbi_launch launch = test_step(job.function, w->shared, out, k, args);
        tbi_storage_used_on(w->shared->storage, stream);
        tbi_storage_used_on(out->storage, stream);
        w->right += tbi_stream_launch(stream, &launch) == TB_OK &&
                    tb_tensor_read(out, values, sizeof values, stream) == TB_OK && values[0] == k &&
                    values[31] == 93 + k;
        tb_tensor_free(out);
        tbi_function_release(job.function);
        tb_stream_free(round % 2 ? stream : NULL);
    }
    return NULL;
}

DEVICE_TEST(threads_share_a_kernel, TEST_GPUS) {
    pthread_t threads[8];
    worker workers[8];
    tb_tensor *shared = test_counting(device, 32, 0);
    for (uint32_t i = 0; i < 8; i++) {
        workers[i] = (worker){device, shared, i, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, launch_many, &workers[i]), 0);
    }
    for (int i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
    for (int i = 0; i < 8; i++)
        assert_int_equal(workers[i].right, 50);
    tb_tensor_free(shared);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(launches_run_in_order_at_their_offsets),
        cmocka_unit_test(a_read_with_no_stream_waits_for_the_tensors_work),
        cmocka_unit_test(a_recording_replays_and_takes_new_arguments),
        cmocka_unit_test(a_long_recording_takes_new_arguments_anywhere),
        cmocka_unit_test(a_refused_launch_names_its_kernel),
        cmocka_unit_test(a_stream_waits_for_a_tensors_work_on_a_stream_that_is_gone),
        cmocka_unit_test(an_event_orders_two_streams_and_times_the_work),
        cmocka_unit_test(freed_memory_stays_with_its_stream_until_the_work_ends),
        cmocka_unit_test(borrowed_memory_goes_back_after_the_work_on_a_borrowed_stream),
        cmocka_unit_test(host_shared_memory_is_seen_by_both_sides),
        cmocka_unit_test(threads_share_a_kernel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
