/* Compiling Metal's libraries and launching their kernels. */
#include "base/ints.h"
#include "device/metal/metal.h"

/* The system's version is part of the device's target already. */
tb_status tbi_metal_compiler(tb_device *device, tbi_hash *version) {
    (void)device;
    *version = (tbi_hash){0};
    return TB_OK;
}

/* Metal's default is fast maths, which assumes that there are no infinities or NaNs. */
static tbi_id new_options(void) {
    tbi_id options = tbi_ns_new("MTLCompileOptions");
    TBI_SEND(options, setLanguageVersion, TBI_MTLLanguageVersion3_1);
    if (tbi_macos_is_at_least(15)) {
        TBI_SEND(options, setMathMode, TBI_MTLMathModeSafe);
        TBI_SEND(options, setMathFloatingPointFunctions, TBI_MTLMathFloatingPointFunctionsPrecise);
    } else {
        TBI_SEND(options, setFastMathEnabled, false);
    }
    return options;
}

static tb_status make_pipeline(tbi_function *function, tbi_id library) {
    enum { SIMD_GROUP = 32 };
    tbi_id entry = TBI_SEND(library, newFunctionWithName, tbi_ns_string(function->name));
    if (!entry)
        return tbi_fail(TB_ERROR_INTERNAL, "its source has no such kernel");
    const tbi_metal *metal = function->device->native;
    tbi_id form = tbi_ns_new("MTLComputePipelineDescriptor"), error = NULL;
    TBI_SEND(form, setComputeFunction, entry);
    TBI_SEND(form, setSupportIndirectCommandBuffers, metal->has_indirect_commands);
    tbi_id pipeline = TBI_SEND(metal->gpu, newComputePipelineStateWithDescriptor, form,
                               TBI_MTLPipelineOptionNone, NULL, &error);
    TBI_SEND(form, release);
    TBI_SEND(entry, release);
    if (!pipeline)
        return tbi_fail(TB_ERROR_INTERNAL, "%s", tbi_ns_error_text(error));
    size_t lanes = TBI_SEND(pipeline, threadExecutionWidth);
    if (lanes != SIMD_GROUP) {
        TBI_SEND(pipeline, release);
        return tbi_fail(TB_ERROR_UNSUPPORTED, "its SIMD groups have %zu threads, and not %d", lanes,
                        SIMD_GROUP);
    }
    function->entry = pipeline;
    function->max_threads = (int64_t)TBI_SEND(pipeline, maxTotalThreadsPerThreadgroup);
    function->shared = (int64_t)TBI_SEND(pipeline, staticThreadgroupMemoryLength);
    return TB_OK;
}

tb_status tbi_metal_compile(tbi_function *function, const char *source) {
    tb_device *device = function->device;
    /* Metal compiles only on the GPU that runs the code, so an architecture just gets plans. */
    if (device->compile_only)
        return TB_OK;
    TBI_AUTORELEASE_POOL;
    tbi_id options = new_options(), error = NULL;
    tbi_id library = TBI_SEND(tbi_metal_gpu(device), newLibraryWithSource, tbi_ns_string(source),
                              options, &error);
    TBI_SEND(options, release);
    /* With a library, `error` holds mere warnings. */
    if (!library)
        return tbi_fail(TB_ERROR_INTERNAL, "%s cannot compile kernel %s:\n%s", device->id,
                        function->name, tbi_ns_error_text(error));
    tb_status status = make_pipeline(function, library);
    TBI_SEND(library, release);
    return tbi_context(status, "loading kernel %s", function->name);
}

void tbi_metal_unload(tbi_function *function) {
    if (!function->entry)
        return;
    TBI_AUTORELEASE_POOL;
    TBI_SEND(function->entry, release);
}

static tbi_mtl_xyz size_of(const uint32_t sizes[3]) {
    return (tbi_mtl_xyz){tbi_extent(sizes[0]), tbi_extent(sizes[1]), tbi_extent(sizes[2])};
}

/* Metal's validation wants memory behind every pointer, also behind one that is never used. */
static tbi_address bindable(tbi_address address, tbi_id placeholder) {
    bool is_empty = !address.base || address.offset >= TBI_SEND(address.base, length);
    return is_empty ? (tbi_address){placeholder, 0} : address;
}

void tbi_metal_sort_arguments(const tbi_launch *launch, tbi_id placeholder,
                              tbi_metal_arguments *sorted) {
    sorted->buffer_count = sorted->value_count = 0;
    for (const tbi_arg *arg = launch->args; arg < launch->args + launch->arg_count; arg++) {
        if (arg->kind == TBI_ARG_BUFFER)
            sorted->buffers[sorted->buffer_count++] = bindable(arg->address, placeholder);
        else
            sorted->values[sorted->value_count++] = arg->value;
    }
    sorted->grid = size_of(launch->geometry.grid);
    sorted->group = size_of(launch->geometry.block);
}

static void encode_launch(tbi_id encoder, const tbi_launch *launch, tbi_id placeholder) {
    tbi_metal_arguments a;
    tbi_metal_sort_arguments(launch, placeholder, &a);
    TBI_SEND(encoder, setComputePipelineState, launch->function->entry);
    for (size_t i = 0; i < a.buffer_count; i++)
        TBI_SEND(encoder, setBuffer, a.buffers[i].base, a.buffers[i].offset, i);
    if (a.value_count)
        TBI_SEND(encoder, setBytes, a.values, a.value_count * sizeof *a.values, TBI_METAL_BUFFERS);
    TBI_SEND(encoder, dispatchThreadgroups, a.grid, a.group);
}

typedef struct batch {
    const tbi_launch *launches;
    int count;
    tbi_id placeholder;
} batch;

/* An encoder runs its launches one after another. */
static void encode_batch(tbi_id encoder, const void *user) {
    const batch *b = user;
    for (int i = 0; i < b->count; i++)
        encode_launch(encoder, &b->launches[i], b->placeholder);
}

/* Metal has no error for this: it ends the process, or leaves the launch out. */
static tb_status check_group(const tbi_launch *launch) {
    tbi_mtl_xyz group = size_of(launch->geometry.block);
    int most = (int)launch->function->max_threads;
    if (group.x * group.y * group.z > (size_t)most)
        return tbi_fail(TB_ERROR_DEVICE, "Metal allows it groups of %d threads", most);
    return TB_OK;
}

tb_status tbi_metal_check_groups(int count, const tbi_launch *launches) {
    for (int i = 0; i < count; i++)
        TBI_TRY(tbi_launch_context(check_group(&launches[i]), &launches[i]));
    return TB_OK;
}

tb_status tbi_metal_launch(tb_stream *stream, int count, const tbi_launch *launches) {
    TBI_TRY(tbi_metal_check_groups(count, launches));
    TBI_AUTORELEASE_POOL;
    for (int first = 0; first < count; first += TBI_METAL_BATCH) {
        batch b = {launches + first, (int)tbi_min(TBI_METAL_BATCH, count - first),
                   tbi_metal_scratch(stream)};
        TBI_TRY(tbi_metal_compute(stream, encode_batch, &b, NULL));
    }
    return TB_OK;
}
