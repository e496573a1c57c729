/* OpenCL's buffers: ours, and those that the caller lends. */
#include <stdlib.h>

#include "device/opencl/opencl.h"

/* The driver may use the host's block until it has destroyed the buffer, which can be long after
 * our release. */
static void free_host_block(tbi_cl_mem buffer, void *host) {
    (void)buffer;
    free(host);
}

static tb_status create_buffer(const tbi_opencl *cl, size_t bytes, bool host_shared,
                               tbi_memory *memory) {
    enum { PAGE = 16384 };
    void *host = NULL;
    if (host_shared && posix_memalign(&host, PAGE, bytes) != 0)
        return tbi_out_of_memory();
    int32_t error;
    uint64_t flags = TBI_CL_MEM_READ_WRITE | (host ? TBI_CL_MEM_USE_HOST_PTR : 0);
    tbi_cl_mem buffer = tbi_cl.clCreateBuffer(cl->context, flags, bytes, host, &error);
    if (buffer && host) {
        error = tbi_cl.clSetMemObjectDestructorCallback(buffer, free_host_block, host);
        if (error != TBI_CL_SUCCESS)
            tbi_cl.clReleaseMemObject(buffer);
    }
    *memory = (tbi_memory){.base = buffer, .host = host};
    tb_status status = tbi_cl_check(error, "clCreateBuffer");
    if (status != TB_OK)
        free(host);
    return error == TBI_CL_OUT_OF_RESOURCES ? TB_ERROR_MEMORY : status;
}

/* Has the device copy a word that the host has just changed. The second round shows a driver that
 * took its copy of the block in the first. */
static tb_status try_in_place(tb_stream *stream, tbi_memory block, bool *in_place) {
    uint32_t *words = block.host;
    *in_place = true;
    for (uint32_t round = 1; round <= 2; round++) {
        words[0] = round;
        words[1] = 0;
        TBI_TRY(TBI_CL(clEnqueueCopyBuffer, stream->native, block.base, block.base, 0,
                       sizeof *words, sizeof *words, 0, NULL, NULL));
        TBI_TRY(TBI_CL(clFinish, stream->native));
        *in_place &= words[1] == round;
    }
    return TB_OK;
}

/* OpenCL 1.2 has no memory that both sides may hold at once. A device that shares the host's
 * memory can work in place on a page-aligned block, which comes to the same. But its driver is free
 * to keep a copy instead, so each block is tried. */
static tb_status allocate_shared(tb_device *device, size_t bytes, tbi_memory *memory) {
    if (!(device->properties.capabilities & TB_HAS_UNIFIED_MEMORY))
        return tbi_fail(TB_ERROR_UNSUPPORTED, "%s shares no memory with the host", device->id);
    tb_stream *stream;
    bool in_place;
    TBI_TRY(tbi_device_stream(device, &stream));
    TBI_TRY(create_buffer(device->native, bytes, true, memory));
    tb_status status = try_in_place(stream, *memory, &in_place);
    if (status == TB_OK && !in_place)
        status =
            tbi_fail(TB_ERROR_UNSUPPORTED,
                     "the driver of %s works on a copy of memory that the host shares", device->id);
    if (status != TB_OK)
        tbi_opencl_release(device, *memory);
    return status;
}

tb_status tbi_opencl_allocate(tb_device *device, size_t bytes, bool host_shared,
                              tbi_memory *memory) {
    return host_shared ? allocate_shared(device, bytes, memory)
                       : create_buffer(device->native, bytes, false, memory);
}

void tbi_opencl_release(tb_device *device, tbi_memory memory) {
    (void)device;
    tbi_cl.clReleaseMemObject(memory.base);
}

static unsigned forbidden_by(uint64_t flags) {
    return (flags & TBI_CL_MEM_WRITE_ONLY ? TBI_KERNEL_READS : 0) |
           (flags & TBI_CL_MEM_READ_ONLY ? TBI_KERNEL_WRITES : 0) |
           (flags & (TBI_CL_MEM_HOST_WRITE_ONLY | TBI_CL_MEM_HOST_NO_ACCESS) ? TBI_HOST_READS : 0) |
           (flags & (TBI_CL_MEM_HOST_READ_ONLY | TBI_CL_MEM_HOST_NO_ACCESS) ? TBI_HOST_WRITES : 0);
}

#define GET(property, variable) \
    TBI_CL_GET(clGetMemObjectInfo, memory->base, TBI_CL_MEM_##property, variable)

tb_status tbi_opencl_check_memory(tb_device *device, tbi_memory *memory, int64_t first,
                                  int64_t end) {
    const tbi_opencl *cl = device->native;
    tbi_cl_context context;
    uint32_t type;
    uint64_t flags;
    size_t size;
    void *host;
    TBI_TRY(GET(CONTEXT, context));
    TBI_TRY(GET(TYPE, type));
    TBI_TRY(GET(SIZE, size));
    TBI_TRY(GET(HOST_PTR, host));
    if (context != cl->context || type != TBI_CL_MEM_OBJECT_BUFFER)
        return tbi_fail(TB_ERROR_ARGUMENT, "the cl_mem is not a buffer in the context of %s",
                        device->id);
    if (size < (size_t)end)
        return tbi_fail(TB_ERROR_ARGUMENT, "the cl_mem has %zu bytes, and the tensor needs %zu",
                        size, (size_t)end);
    if (first < 0)
        return tbi_fail(TB_ERROR_ARGUMENT, "negative strides reach before the cl_mem");
    /* Such a device works on it in place, and kernels load 16 bytes at a time. */
    if ((uintptr_t)host % 16 && device->properties.capabilities & TB_HAS_UNIFIED_MEMORY)
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "the cl_mem uses host memory at %p, which is not aligned to 16 bytes",
                        host);
    TBI_TRY(GET(FLAGS, flags));
    TBI_TRY(GET(ASSOCIATED_MEMOBJECT, memory->whole.base));
    memory->forbidden = forbidden_by(flags);
    memory->part_bytes = memory->whole.base ? size : 0;
    return GET(OFFSET, memory->whole.offset);
}
