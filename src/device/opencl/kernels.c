/* Building OpenCL programs and launching their kernels. */
#include <stdlib.h>
#include <string.h>

#include "device/opencl/opencl.h"

/* The driver's version is part of the device's target already. */
tb_status tbi_opencl_compiler(tb_device *device, tbi_hash *version) {
    const tbi_opencl *cl = device->native;
    *version = tbi_hash_bytes(cl->options, strlen(cl->options));
    return TB_OK;
}

static tb_status build_failure(const tbi_function *function, tbi_cl_program program) {
    const tbi_opencl *cl = function->device->native;
    size_t size = 0;
    tbi_cl.clGetProgramBuildInfo(program, cl->id, TBI_CL_PROGRAM_BUILD_LOG, 0, NULL, &size);
    char *log = calloc(size + 1, 1);
    if (log)
        tbi_cl.clGetProgramBuildInfo(program, cl->id, TBI_CL_PROGRAM_BUILD_LOG, size, log, NULL);
    tb_status status = tbi_fail(TB_ERROR_INTERNAL, "%s cannot compile kernel %s:\n%s",
                                function->device->id, function->name, log ? log : "");
    free(log);
    return status;
}

static tb_status query_limits(tbi_function *function, tbi_cl_kernel kernel) {
    const tbi_opencl *cl = function->device->native;
    size_t threads;
    uint64_t local;
    TBI_TRY(TBI_CL(clGetKernelWorkGroupInfo, kernel, cl->id, TBI_CL_KERNEL_WORK_GROUP_SIZE,
                   sizeof threads, &threads, NULL));
    TBI_TRY(TBI_CL(clGetKernelWorkGroupInfo, kernel, cl->id, TBI_CL_KERNEL_LOCAL_MEM_SIZE,
                   sizeof local, &local, NULL));
    function->max_threads = (int64_t)threads;
    function->shared = (int64_t)local;
    return TB_OK;
}

static tb_status create_kernel(tbi_function *function, tbi_cl_program program) {
    int32_t error;
    tbi_cl_kernel kernel = tbi_cl.clCreateKernel(program, function->name, &error);
    TBI_TRY(tbi_cl_check(error, "clCreateKernel"));
    tb_status status = query_limits(function, kernel);
    if (status == TB_OK)
        function->entry = kernel;
    else
        tbi_cl.clReleaseKernel(kernel);
    return status;
}

/* Takes `program` over. */
static tb_status build(tbi_function *function, tbi_cl_program program) {
    const tbi_opencl *cl = function->device->native;
    int32_t error = tbi_cl.clBuildProgram(program, 1, &cl->id, cl->options, NULL, NULL);
    tb_status status = error == TBI_CL_BUILD_PROGRAM_FAILURE
                           ? build_failure(function, program)
                           : tbi_cl_check(error, "clBuildProgram");
    if (status == TB_OK)
        status = tbi_context(create_kernel(function, program), "loading kernel %s", function->name);
    if (status == TB_OK)
        function->module = program;
    else
        tbi_cl.clReleaseProgram(program);
    return status;
}

tb_status tbi_opencl_compile(tbi_function *function, const char *source) {
    const tbi_opencl *cl = function->device->native;
    int32_t error;
    tbi_cl_program program =
        tbi_cl.clCreateProgramWithSource(cl->context, 1, &source, NULL, &error);
    TBI_TRY(tbi_cl_check(error, "clCreateProgramWithSource"));
    return build(function, program);
}

tb_status tbi_opencl_load(tbi_function *function, const void *code, size_t bytes) {
    const tbi_opencl *cl = function->device->native;
    const unsigned char *binary = code;
    int32_t error;
    tbi_cl_program program =
        tbi_cl.clCreateProgramWithBinary(cl->context, 1, &cl->id, &bytes, &binary, NULL, &error);
    TBI_TRY(tbi_cl_check(error, "clCreateProgramWithBinary"));
    return build(function, program);
}

tb_status tbi_opencl_fetch_code(tbi_function *function) {
    size_t size;
    TBI_TRY(TBI_CL_GET(clGetProgramInfo, function->module, TBI_CL_PROGRAM_BINARY_SIZES, size));
    if (!size)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "%s gives out no code", function->device->id);
    unsigned char *code = malloc(size);
    if (!code)
        return tbi_out_of_memory();
    tb_status status =
        TBI_CL_GET(clGetProgramInfo, function->module, TBI_CL_PROGRAM_BINARIES, code);
    if (status == TB_OK)
        status = tbi_function_set_code(function, code, size);
    free(code);
    return status;
}

void tbi_opencl_unload(tbi_function *function) {
    tbi_cl.clReleaseKernel(function->entry);
    tbi_cl.clReleaseProgram(function->module);
}

static tb_status enqueue(tb_stream *stream, const tbi_launch *launch) {
    tbi_cl_kernel kernel = launch->function->entry;
    uint32_t index = 0;
    for (int i = 0; i < launch->arg_count; i++) {
        const tbi_arg *arg = &launch->args[i];
        uint64_t value = arg->value;
        if (arg->kind == TBI_ARG_BUFFER) {
            TBI_TRY(TBI_CL(clSetKernelArg, kernel, index++, sizeof(void *), &arg->address.base));
            value = arg->address.offset;
        }
        TBI_TRY(TBI_CL(clSetKernelArg, kernel, index++, sizeof value, &value));
    }
    size_t global[3], local[3];
    for (int i = 0; i < 3; i++) {
        local[i] = tbi_extent(launch->geometry.block[i]);
        global[i] = local[i] * tbi_extent(launch->geometry.grid[i]);
    }
    return TBI_CL(clEnqueueNDRangeKernel, stream->native, kernel, 3, NULL, global, local, 0, NULL,
                  NULL);
}

tb_status tbi_opencl_launch(tb_stream *stream, int count, const tbi_launch *launches) {
    for (int i = 0; i < count; i++) {
        /* A kernel object holds one set of arguments, until the launch copies them. */
        pthread_mutex_lock(&launches[i].function->lock);
        tb_status status = enqueue(stream, &launches[i]);
        pthread_mutex_unlock(&launches[i].function->lock);
        TBI_TRY(tbi_launch_context(status, &launches[i]));
    }
    return TBI_CL(clFlush, stream->native);
}
