/* What the runtime allocates: nothing when warm, no more as time goes on, and nothing that a
 * failure leaves behind. The linker sends the library's allocations through the functions below. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "support/folder.h"
#include "support/tensors.h"

static atomic_long allocations, live_bytes;
static atomic_long failing; /* the number of the allocation that fails; zero for none */

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *memory, size_t size);
int __real_posix_memalign(void **memory, size_t alignment, size_t size);
void __real_free(void *memory);
void *__wrap_malloc(size_t size);
void *__wrap_calloc(size_t count, size_t size);
void *__wrap_realloc(void *memory, size_t size);
int __wrap_posix_memalign(void **memory, size_t alignment, size_t size);
void __wrap_free(void *memory);

static bool may_allocate(void) {
    return ++allocations != failing;
}

static void *counted(void *memory) {
    live_bytes += (long)malloc_usable_size(memory);
    return memory;
}

void *__wrap_malloc(size_t size) {
    return may_allocate() ? counted(__real_malloc(size)) : NULL;
}

void *__wrap_calloc(size_t count, size_t size) {
    return may_allocate() ? counted(__real_calloc(count, size)) : NULL;
}

int __wrap_posix_memalign(void **memory, size_t alignment, size_t size) {
    int error = may_allocate() ? __real_posix_memalign(memory, alignment, size) : ENOMEM;
    counted(error ? NULL : *memory);
    return error;
}

void *__wrap_realloc(void *memory, size_t size) {
    long before = (long)malloc_usable_size(memory);
    void *moved = may_allocate() ? counted(__real_realloc(memory, size)) : NULL;
    live_bytes -= moved ? before : 0;
    return moved;
}

void __wrap_free(void *memory) {
    live_bytes -= (long)malloc_usable_size(memory);
    __real_free(memory);
}

static tb_memory_stats device_memory(void) {
    tb_memory_stats stats = {.size = sizeof stats};
    test_assert_ok(tb_memory_get_stats(current_device, &stats));
    return stats;
}

static float weights[32 * 32] = {1, 2, 3, [33] = 1};

static tb_status build_layers(void *user, tb_graph *g, const tb_value *inputs) {
    tb_value w = tb_constant_borrow(g, TB_F32, TB_DIMS(32, 32), weights), y = inputs[0];
    for (int layer = 0; layer < *(const int *)user; layer++)
        y = tb_matmul(g, y, w);
    tb_output(g, "y", y);
    return TB_OK;
}

static tb_status clamp(const tb_tensor *x, double margin, tb_tensor **out, tb_stream *stream) {
    tb_graph *g = tb_call_begin(stream);
    tb_value value = tb_use(g, x), low = tb_float(g, 1 - margin), high = tb_float(g, 1 + margin);
    return tb_call_end(g, tb_clamp(g, value, low, high), out);
}

static void warm_runs_and_calls_allocate_nothing(void **state) {
    (void)state;
    int layers = 3;
    tb_model *model = compile_open(build_layers, &layers, current_options(), TB_DIMS(-1, 32));
    tb_tensor *x[] = {ramp(current_device, TB_F32, 1, 0, TB_DIMS(4, 32)),
                      ramp(NULL, TB_F32, 1, 0, TB_DIMS(4, 32))};
    tb_tensor *y = NULL, *clamped = NULL;
    tb_stream *stream;
    test_assert_ok(tb_stream_create(current_device, &stream));
    long before = 0;
    for (int i = -8; i < 1000; i++) {
        before = i ? before : allocations;
        test_assert_ok(tb_run(model, 1, &x[i & 1], 1, &y, i & 2 ? stream : NULL));
        test_assert_ok(clamp(y, i * i, &clamped, i & 2 ? stream : NULL));
        test_assert_ok(tb_stream_synchronize(stream));
    }
    assert_int_equal(allocations, before);
    tb_tensor *corner = view_of(clamped, TB_DIMS(4), STRIDES(1), 0);
    assert_elements(corner, ELEMENTS(1, 7, 3, 0));
    tb_stream_free(stream);
    FREE_TENSORS(x[0], x[1], y, clamped, corner);
    tb_model_free(model);
}

static void new_numbers_take_no_memory(void **state) {
    (void)state;
    tb_tensor *x = ramp(current_device, TB_F32, 3, 0, 0, NULL);
    long host = 0;
    uint64_t device = 0;
    for (int i = 0; i < 10000; i++) {
        tb_tensor *y = NULL;
        test_assert_ok(clamp(x, i / 8192.0, &y, NULL));
        assert_elements(y, ELEMENTS(1 + i / 8192.0));
        tb_tensor_free(y);
        host = i == 10 ? live_bytes : host;
        device = i == 10 ? device_memory().reserved : device;
    }
    assert_true(live_bytes <= host && device_memory().reserved <= device);
    tb_tensor_free(x);
}

static void new_lengths_take_no_more_memory_once_the_cache_is_full(void **state) {
    (void)state;
    enum { LENGTHS = 10000 };
    tb_tensor *whole = ramp(current_device, TB_F32, 0, 1, TB_DIMS(LENGTHS + 4096));
    long full = 0;
    for (int64_t i = 0; i < LENGTHS; i++) {
        tb_tensor *x = view_of(whole, TB_DIMS(4096 + i), STRIDES(1), 0);
        test_assert_ok(clamp(x, 1, &x, NULL));
        tb_tensor_free(x);
        full = i == 1000 ? live_bytes : full;
    }
    assert_true(live_bytes <= full + full / 100);
    tb_tensor *end = view_of(whole, TB_DIMS(2), STRIDES(1), LENGTHS + 4094);
    assert_elements(end, ELEMENTS(2, LENGTHS + 4095));
    FREE_TENSORS(whole, end);
}

static void new_shapes_take_no_more_memory_once_the_cache_is_full(void **state) {
    (void)state;
    /* Each shape compiles a kernel, where there is a compiler. */
    if (!current_device_is_cpu() && !test_setting("TOMBAC_TEST_FULL", 0))
        skip();
    int layers = 1, shapes = current_device_is_cpu() ? 1024 : 140;
    tb_model *model = compile_open(build_layers, &layers, current_options(), TB_DIMS(-1, 32));
    tb_tensor *in = ramp(current_device, TB_F32, 1, 0, TB_DIMS(1024, 32));
    tb_tensor *out = ramp(current_device, TB_F32, 0, 0, TB_DIMS(1024, 32));
    long full = 0;
    uint64_t device = 0;
    for (int64_t rows = 1; rows <= shapes; rows++) {
        tb_tensor *x = view_of(in, TB_DIMS(rows, 32), STRIDES(32, 1), 0);
        tb_tensor *y = view_of(out, TB_DIMS(rows, 32), STRIDES(32, 1), 0);
        test_assert_ok(tb_run(model, 1, &x, 1, &y, NULL));
        FREE_TENSORS(x, y);
        full = rows == 100 ? live_bytes : full;
        device = rows == 100 ? device_memory().current : device;
    }
    assert_true(live_bytes <= full + (1 << 20));
    assert_true(device_memory().current <= device + sizeof weights * 256);
    FREE_TENSORS(in, out);
    tb_model_free(model);
}

/* The maximum over all of the convolution's result keeps that in scratch memory. */
static tb_status build_convolution(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    tb_value w = tb_constant_borrow(g, TB_F32, TB_DIMS(3, 3, 3, 3), weights);
    tb_value y = tb_conv(g, inputs[0], w, TB_NO_VALUE, NULL);
    tb_output(g, "y", tb_binary(g, TB_SUB, y, tb_reduce(g, TB_MAX, y, 0, NULL, true)));
    return TB_OK;
}

static void trimming_gives_back_what_a_large_shape_took(void **state) {
    (void)state;
    int64_t side = test_setting("TOMBAC_TEST_FULL", 0) ? 2048 : 768;
    tb_model *model =
        compile_open(build_convolution, NULL, current_options(), TB_DIMS(1, 3, -1, -1));
    tb_tensor *large = ramp(NULL, TB_F32, 1, 0, TB_DIMS(1, 3, side, side));
    tb_tensor *small = ramp(NULL, TB_F32, 0, 1, TB_DIMS(1, 3, 64, 64)),
              *first = run_one(model, small);
    tb_tensor_free(run_one(model, large));
    uint64_t scratch = stats_of(model).scratch_bytes;
    assert_true(scratch >= (uint64_t)(side - 2) * (uint64_t)(side - 2) * 3 * sizeof(float));
    for (int i = 0; i < 100; i++)
        tb_tensor_free(run_one(model, small));
    tb_memory_stats before = device_memory();
    test_assert_ok(tb_model_trim(model));
    assert_true(device_memory().current + scratch <= before.current);
    assert_true(device_memory().reserved + scratch <= before.reserved);
    tb_tensor *again = run_one(model, small);
    assert_same_tensors(again, first);
    FREE_TENSORS(large, small, first, again);
    tb_model_free(model);
}

/* Compiles, runs, saves, loads and runs again, and ends with a one-op call. */
static tb_status whole_life(tb_tensor *x, const char *path, tb_tensor **y) {
    tb_graph *g = tb_graph_create();
    int layers = 3;
    tb_value input = tb_input(g, "x", TB_F32, TB_DIMS(4, 32));
    build_layers(&layers, g, &input);
    tb_options options = current_options();
    tb_model *model = NULL, *loaded = NULL;
    tb_status status = tb_compile(g, &options, &model);
    status = status == TB_OK ? tb_run(model, 1, &x, 1, y, NULL) : status;
    status = status == TB_OK ? tb_model_save(model, path) : status;
    status = status == TB_OK ? tb_load(path, &options, &loaded) : status;
    status = status == TB_OK ? tb_run(loaded, 1, &x, 1, y, NULL) : status;
    status = status == TB_OK ? clamp(*y, 4, y, NULL) : status;
    tb_model_free(loaded);
    tb_model_free(model);
    tb_graph_free(g);
    return status;
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    const char *path = "model.tombac";
    tb_tensor *x = ramp(NULL, TB_F32, 1, 0, TB_DIMS(4, 32)), *expected = NULL;
    test_assert_ok(whole_life(x, path, &expected));
    int failures = 0;
    long settled = 0;
    for (long n = 0, reached = 0; reached >= n - 1; n++) {
        tb_tensor *y = NULL;
        allocations = 0;
        failing = n;
        tb_status status = whole_life(x, path, &y);
        failing = 0;
        reached = allocations;
        if (status == TB_OK)
            assert_same_tensors(y, expected);
        else
            assert_refused(status, TB_ERROR_MEMORY, "memory");
        failures += status != TB_OK;
        tb_tensor_free(y);
        settled = n ? settled : live_bytes;
    }
    assert_true(failures > 20);
    /* The caches may have changed a little; one arena that leaked each time would be megabytes. */
    assert_true(live_bytes <= settled + (256 << 10));
    FREE_TENSORS(x, expected);
}

static void a_model_survives_a_full_device(void **state) {
    (void)state;
    tb_model *model =
        compile_open(build_convolution, NULL, current_options(), TB_DIMS(1, 3, -1, -1));
    tb_tensor *x = ramp(current_device, TB_F32, 0, 1, TB_DIMS(1, 3, 768, 768));
    tb_tensor *y = run_one(model, x), *again = run_one(model, x);
    test_assert_ok(tb_model_trim(model));
    test_assert_ok(tb_memory_set_limits(current_device, 0, device_memory().reserved));
    assert_refused(tb_run(model, 1, &x, 1, &again, NULL), TB_ERROR_MEMORY, "limit");
    test_assert_ok(tb_memory_set_limits(current_device, 0, 0));
    test_assert_ok(tb_run(model, 1, &x, 1, &again, NULL));
    assert_same_tensors(again, y);
    FREE_TENSORS(x, y, again);
    tb_model_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(warm_runs_and_calls_allocate_nothing),
        cmocka_unit_test(new_numbers_take_no_memory),
        cmocka_unit_test(new_lengths_take_no_more_memory_once_the_cache_is_full),
        cmocka_unit_test(new_shapes_take_no_more_memory_once_the_cache_is_full),
        cmocka_unit_test(trimming_gives_back_what_a_large_shape_took),
        cmocka_unit_test(every_allocation_may_fail),
        cmocka_unit_test(a_model_survives_a_full_device),
    };
    enter_scratch_folder();
    int failed = run_on_each_device(tests, TBI_COUNT(tests));
    leave_scratch_folder();
    return failed;
}
