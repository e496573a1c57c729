/* A process exits while kernels are compiled and run. Each scene plays in a new process, since a
 * compiler adds most of its exit handlers when it is first used. TOMBAC_TEST_EXITS=N plays each N
 * times, at different moments. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/child.h"
#include "support/folder.h"
#include "support/tensors.h"

static const char *device_id, *folder;
static atomic_int models_begun, models_made;

/* A new number each time, so that each model has a kernel to compile. */
static tb_status compile_and_run(bool waits) {
    tb_options options = {.size = sizeof options, .threads = 2};
    TBI_TRY(tb_device_open(device_id, &options.device));
    models_begun++;
    tb_graph *g = tb_graph_create();
    tb_value x = tb_input(g, "x", TB_F32, TB_DIMS(1 << 16));
    tb_output(g, "y", tb_binary(g, TB_POW, x, tb_float(g, (double)random())));
    tb_model *model = NULL;
    tb_tensor *input = NULL, *output = NULL;
    tb_stream *stream = NULL;
    tb_status status = tb_compile(g, &options, &model);
    if (status == TB_OK && test_device_runs(options.device)) {
        status = tb_tensor_create(options.device, TB_F32, TB_DIMS(1 << 16), NULL, &input);
        if (status == TB_OK && !waits)
            status = tb_stream_create(options.device, &stream);
        if (status == TB_OK)
            status = tb_run(model, 1, &input, 1, &output, stream);
    }
    models_made += status == TB_OK;
    if (waits) {
        FREE_TENSORS(input, output);
        tb_model_free(model);
        tb_graph_free(g);
    }
    return status;
}

static void require(bool condition) {
    if (!condition) {
        print_error("%s\n", tb_last_error());
        _exit(2);
    }
}

static void *work_for_ever(void *unused) {
    for (;; usleep(100))
        require(compile_and_run(true) == TB_OK || strstr(tb_last_error(), "exiting"));
    return unused;
}

static void start_workers(void) {
    pthread_t thread;
    for (int i = 0; i < 2; i++)
        require(pthread_create(&thread, NULL, work_for_ever, NULL) == 0);
}

static void wait_until(const atomic_int *count, int least) {
    while (*count < least)
        usleep(1000);
}

static useconds_t delay;

static void *exit_later(void *unused) {
    (void)unused;
    usleep(delay);
    exit(0);
}

/* As the rest of a large program's exit would. */
static void linger(void) {
    usleep(100000);
}

static void work_in_handler(void) {
    require(compile_and_run(true) == TB_OK);
}

typedef enum scene { OPENING, FIRST_COMPILE, OTHER_THREAD, QUEUED, HANDLER } scene;

static void play(scene chosen) {
    pthread_t thread;
    atexit(linger);
    switch (chosen) {
    case OPENING: start_workers(); break;
    case FIRST_COMPILE:
        start_workers();
        wait_until(&models_begun, 1);
        break;
    case OTHER_THREAD:
        start_workers();
        wait_until(&models_made, 2);
        require(pthread_create(&thread, NULL, exit_later, NULL) == 0);
        pthread_join(thread, NULL);
        break;
    case QUEUED: require(compile_and_run(false) == TB_OK); break;
    case HANDLER:
        require(compile_and_run(true) == TB_OK);
        atexit(work_in_handler);
        break;
    }
    exit_later(NULL);
}

static void assert_exits(scene chosen) {
    tb_device_info info = {.size = sizeof info};
    test_assert_ok(tb_device_get_info(current_device, &info));
    for (int i = 0; i < test_setting("TOMBAC_TEST_EXITS", 1); i++) {
        char number[16], microseconds[16];
        snprintf(number, sizeof number, "%d", (int)chosen);
        snprintf(microseconds, sizeof microseconds, "%d", (20 + 37 * i) % 150 * 1000);
        pid_t child = start_child();
        if (!child) {
            setenv("TOMBAC_CACHE_DIR", "", 1);
            setenv("POCL_KERNEL_CACHE", "0", 1);
            setenv("POCL_CACHE_DIR", folder, 1);
            setenv("CUDA_CACHE_DISABLE", "1", 1);
            setenv("ASAN_OPTIONS", "detect_leaks=0", 1); /* the threads are cut off */
            _exit(execl("/proc/self/exe", "exiting", info.id, number, microseconds, NULL));
        }
        assert_succeeds(child);
    }
}

#define SCENE(name, chosen)          \
    static void name(void **state) { \
        (void)state;                 \
        assert_exits(chosen);        \
    }
SCENE(while_the_device_is_opened, OPENING)
SCENE(during_the_first_compile, FIRST_COMPILE)
SCENE(from_another_thread, OTHER_THREAD)
SCENE(with_work_still_queued, QUEUED)
SCENE(through_a_handler_that_compiles, HANDLER)

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(while_the_device_is_opened),
        cmocka_unit_test(during_the_first_compile),
        cmocka_unit_test(from_another_thread),
        cmocka_unit_test(with_work_still_queued),
        cmocka_unit_test(through_a_handler_that_compiles),
    };
    if (argc == 4) {
        device_id = argv[1];
        delay = (useconds_t)strtol(argv[3], NULL, 10);
        play((scene)strtol(argv[2], NULL, 10));
    }
    folder = enter_scratch_folder();
    int failed = run_on_each_device(tests, TBI_COUNT(tests));
    test_assert_ok(tb_device_open("cuda:sm_80", &current_device));
    failed += cmocka_run_group_tests_name("NVRTC", tests, NULL, NULL);
    leave_scratch_folder();
    return failed;
}
