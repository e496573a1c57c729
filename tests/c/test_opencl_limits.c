/* OpenCL drivers that allow no more than the specification makes them. This program's own versions
 * of a few calls stand before the real driver's, claim lower limits, and note each launch. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "device/functions.h"
#include "support/child.h"
#include "support/launches.h"

static struct claims {
    cl_device_fp_config lacks;
    size_t arg_bytes;
    size_t threads; /* of a kernel that has local memory */
    cl_ulong added_local;
    bool copies_host_memory;
} claims;

static struct seen {
    size_t most_threads, most_args;
    cl_ulong most_local;
} seen;

static void *library;
static _Atomic(cl_device_id) asked_about;
#define REAL(name) (__extension__(__typeof__(&name)) dlsym(library, #name))
#define EXPORTED __attribute__((visibility("default")))

EXPORTED cl_int clGetDeviceInfo(cl_device_id device, cl_device_info param_name,
                                size_t param_value_size, void *param_value,
                                size_t *param_value_size_ret) {
    cl_int error = REAL(clGetDeviceInfo)(device, param_name, param_value_size, param_value,
                                         param_value_size_ret);
    if (param_name == CL_DEVICE_SINGLE_FP_CONFIG)
        *(cl_device_fp_config *)param_value &= ~claims.lacks;
    if (param_name == CL_DEVICE_MAX_PARAMETER_SIZE && claims.arg_bytes)
        *(size_t *)param_value = claims.arg_bytes;
    return error;
}

static cl_ulong real_local(cl_kernel kernel) {
    cl_ulong bytes = 0;
    REAL(clGetKernelWorkGroupInfo)
    (kernel, asked_about, CL_KERNEL_LOCAL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    return bytes;
}

EXPORTED cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                         cl_kernel_work_group_info param_name,
                                         size_t param_value_size, void *param_value,
                                         size_t *param_value_size_ret) {
    cl_int error = REAL(clGetKernelWorkGroupInfo)(kernel, device, param_name, param_value_size,
                                                  param_value, param_value_size_ret);
    asked_about = device;
    if (param_name == CL_KERNEL_WORK_GROUP_SIZE && claims.threads && real_local(kernel))
        *(size_t *)param_value = claims.threads;
    if (param_name == CL_KERNEL_LOCAL_MEM_SIZE)
        *(cl_ulong *)param_value += claims.added_local;
    return error;
}

EXPORTED cl_int clEnqueueNDRangeKernel(cl_command_queue command_queue, cl_kernel kernel,
                                       cl_uint work_dim, const size_t *global_work_offset,
                                       const size_t *global_work_size,
                                       const size_t *local_work_size,
                                       cl_uint num_events_in_wait_list,
                                       const cl_event *event_wait_list, cl_event *event) {
    cl_uint args = 0;
    REAL(clGetKernelInfo)(kernel, CL_KERNEL_NUM_ARGS, sizeof args, &args, NULL);
    cl_ulong local = real_local(kernel);
    seen.most_args = args > seen.most_args ? args : seen.most_args;
    seen.most_local = local > seen.most_local ? local : seen.most_local;
    if (local && local_work_size[0] > seen.most_threads)
        seen.most_threads = local_work_size[0];
    return REAL(clEnqueueNDRangeKernel)(command_queue, kernel, work_dim, global_work_offset,
                                        global_work_size, local_work_size, num_events_in_wait_list,
                                        event_wait_list, event);
}

EXPORTED cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host_ptr,
                               cl_int *errcode_ret) {
    if (claims.copies_host_memory && flags & CL_MEM_USE_HOST_PTR)
        flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
    return REAL(clCreateBuffer)(context, flags, size, host_ptr, errcode_ret);
}

/* Devices are looked for once in a process, so this comes first and looks in children. */
static void a_device_is_asked_what_the_embedded_profile_leaves_open(void **state) {
    (void)state;
    const char *devices = getenv("TOMBAC_TEST_DEVICES");
    if (!devices || !strstr(devices, "opencl"))
        skip();
    const cl_device_fp_config lacking[] = {0, CL_FP_INF_NAN, CL_FP_ROUND_TO_NEAREST};
    for (int i = 0; i < TBI_COUNT(lacking); i++) {
        pid_t child = start_child();
        if (!child) {
            claims = (struct claims){.lacks = lacking[i], .arg_bytes = 256};
            tb_device *device;
            tb_status status = tb_device_open("opencl", &device);
            _exit(i ? status != TB_ERROR_UNAVAILABLE || !strstr(tb_last_error(), "its floats lack")
                    : status != TB_OK || device->properties.max_arg_bytes != 256);
        }
        assert_succeeds(child);
    }
}

static tb_device *changed;
static tbi_properties real;

static tbi_properties *pretend(tb_device *device, struct claims wanted) {
    if (!changed)
        real = device->properties;
    changed = device;
    claims = wanted;
    seen = (struct seen){0};
    tbi_function_trim(0); /* they hold the last test's limits */
    return &device->properties;
}

static int stop_pretending(void **state) {
    (void)state;
    if (changed)
        changed->properties = real;
    changed = NULL;
    claims = (struct claims){0};
    return 0;
}

/* Each kind of kernel that uses local memory. */
static void run_kernels_with_barriers(const char *name, bool all) {
    test_case *c = case_begin("%s", name);
    tb_graph *g = c->graph;
    tb_value w = tb_permute(g, case_input(c, TB_F32, TB_DIMS(2, 132, 20)), TB_DIMS(0, 2, 1));
    tb_value x = tb_matmul(g, case_input(c, TB_F32, TB_DIMS(2, 10, 20)), w);
    case_check(c, tb_softmax(g, x, 2), SUMS, "softmax");
    if (all) {
        tb_value whole = case_input(c, TB_I64, TB_DIMS(70, 3));
        tb_value counts = case_integers(c, TB_I64, 2, 2, TB_DIMS(70));
        case_check(c, tb_scan(g, TB_SUM, whole, 0), EXACT, "scan");
        case_check(c, tb_argsort(g, whole, 0, false), EXACT, "order");
        case_check(c, tb_repeat_interleave(g, whole, counts, 0, 140), EXACT, "spread");
    }
    case_run(c);
}

/* GPUs allow fewer work items as a kernel needs more registers. */
DEVICE_TEST(a_kernel_may_allow_smaller_groups_than_its_device, TEST_OPENCL) {
    pretend(device, (struct claims){.threads = 48});
    run_kernels_with_barriers("48 work items", false);
    test_case *c = case_begin("48 work items, tuned");
    c->options.tune = true;
    tb_value x = case_input(c, TB_F32, TB_DIMS(32, 32));
    case_check(c, tb_matmul(c->graph, x, x), SUMS, "product");
    case_run(c);
    assert_int_equal(seen.most_threads, 32);
}

/* As on Apple's CPU device. */
DEVICE_TEST(a_kernel_with_a_barrier_may_allow_one_work_item, TEST_OPENCL) {
    pretend(device, (struct claims){.threads = 1});
    run_kernels_with_barriers("one work item", true);
    assert_int_equal(seen.most_threads, 1);
}

DEVICE_TEST(a_device_may_have_one_kilobyte_of_local_memory, TEST_OPENCL) {
    pretend(device, (struct claims){0})->max_shared = 1024;
    run_kernels_with_barriers("one kilobyte", true);
    assert_in_range(seen.most_local, 1, 1024);
}

DEVICE_TEST(a_driver_may_add_local_memory_of_its_own, TEST_OPENCL) {
    pretend(device, (struct claims){.added_local = 7168})->max_shared = 8192;
    run_kernels_with_barriers("added local memory", false);
    assert_in_range(seen.most_local, 1, 1024);

    pretend(device, (struct claims){.added_local = 8193});
    tb_tensor *x = ramp(device, TB_F32, 0, 1, TB_DIMS(4)), *y = NULL;
    tb_graph *g = tb_call_begin(NULL);
    assert_refused(tb_call_end(g, tb_unary(g, TB_NEG, tb_use(g, x)), &y), TB_ERROR_UNSUPPORTED,
                   "bytes of local memory");
    tb_tensor_free(x);
}

DEVICE_TEST(a_device_may_take_256_bytes_of_arguments, TEST_OPENCL) {
    pretend(device, (struct claims){0})->max_arg_bytes = 256;
    test_case *c = case_begin("many operands");
    tb_value sum = case_input(c, TB_I32, TB_DIMS(5));
    for (int i = 0; i < 20; i++)
        sum = tb_binary(c->graph, TB_ADD, sum, case_input(c, TB_I32, TB_DIMS(5)));
    case_check(c, sum, EXACT, "sum");
    case_run(c);
    assert_in_range(seen.most_args, 8, 256 / 8);

    /* A one-op call passes its sizes and strides too. */
    tb_tensor *x = ramp(device, TB_F32, 0, 1, TB_DIMS(64)), *views[8], *y = NULL;
    tb_graph *g = tb_call_begin(NULL);
    sum = tb_int(g, 0);
    for (int i = 0; i < TBI_COUNT(views); i++) {
        views[i] = view_of(x, TB_DIMS(2, 2), STRIDES(20 + i, 2 + i), 0);
        sum = tb_binary(g, TB_ADD, sum, tb_use(g, views[i]));
    }
    test_assert_ok(tb_call_end(g, sum, &y));
    assert_elements(y, ELEMENTS(0, 44, 188, 232));
    assert_in_range(seen.most_args, 8, 256 / 8);

    device->properties.max_arg_bytes = 16;
    g = tb_call_begin(NULL);
    assert_refused(tb_call_end(g, tb_unary(g, TB_ABS, tb_use(g, y)), &y), TB_ERROR_UNSUPPORTED,
                   "bytes of arguments");
    free_tensors(TBI_COUNT(views), views);
    FREE_TENSORS(x, y);
}

DEVICE_TEST(a_driver_that_copies_host_memory_shares_none, TEST_OPENCL) {
    pretend(device, (struct claims){.copies_host_memory = true})->capabilities |=
        TB_HAS_UNIFIED_MEMORY;
    tb_tensor_desc desc = {
        .size = sizeof desc, .device = device, .dtype = TB_F32, .host_shared = true};
    tb_tensor *tensor;
    assert_refused(tb_tensor_create_from(&desc, &tensor), TB_ERROR_UNSUPPORTED, "works on a copy");
}

int main(void) {
#define PRETENDING(test) cmocka_unit_test_teardown(test, stop_pretending)
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_device_is_asked_what_the_embedded_profile_leaves_open),
        PRETENDING(a_kernel_may_allow_smaller_groups_than_its_device),
        PRETENDING(a_kernel_with_a_barrier_may_allow_one_work_item),
        PRETENDING(a_device_may_have_one_kilobyte_of_local_memory),
        PRETENDING(a_driver_may_add_local_memory_of_its_own),
        PRETENDING(a_device_may_take_256_bytes_of_arguments),
        PRETENDING(a_driver_that_copies_host_memory_shares_none),
    };
    library = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_GLOBAL);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
