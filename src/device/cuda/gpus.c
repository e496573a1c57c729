/* The properties of NVIDIA GPUs, present or only named. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/ints.h"
#include "device/cuda/cuda.h"

enum { OLDEST_ARCH = 50 };

static void set_arch(tb_device *device, int arch) {
    tbi_properties *p = &device->properties;
    /* Hopper's tensor-core instructions exist only in its architecture-specific target. */
    snprintf(device->arch, sizeof device->arch, "sm_%d%s", arch, arch == 90 ? "a" : "");
    device->target = tbi_hash_bytes(device->arch, strlen(device->arch));
    p->arch = arch;
    p->is_gpu = p->resumes_streams = p->grants_max_threads = true;
    p->max_allocation = (int64_t)device->memory;
    p->subgroup = 32;

    /* Runs an older architecture's kernels on a newer GPU, so that they can be tested. "portable"
     * is sm_80 with only the kernels that every kind of GPU has. */
    const char *cap = getenv("TOMBAC_MAX_ARCH");
    const bool only_portable = cap && strcmp(cap, "portable") == 0;
    long capped = only_portable ? 80 : cap ? strtol(cap, NULL, 10) : 0;
    if (capped >= OLDEST_ARCH && capped < arch) {
        p->arch = (int)capped;
        p->max_shared = (int)tbi_min(p->max_shared, (capped >= 80 ? 99 : 48) << 10);
    }
    if (p->arch >= 80)
        p->matrices =
            (tbi_matrix_units){1u << TB_F16 | 1u << TB_BF16, 16, 16, 16, .most_sums = 128};
    p->has_mma = p->arch >= 80 && !only_portable;
    p->has_wgmma = p->arch == 90;
    p->overlaps_launches = p->arch >= 90;
    p->capabilities |= TB_HAS_F64 | (p->matrices.dtypes ? TB_HAS_TENSOR_CORES : 0);
}

static tb_status query(tb_device *device, int ordinal) {
    tbi_properties *p = &device->properties;
    int gpu, major, minor, integrated, mode, cache;
    const struct {
        unsigned attribute;
        int *value;
    } wanted[] = {
        {TBI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major},
        {TBI_CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor},
        {TBI_CU_DEVICE_ATTRIBUTE_INTEGRATED, &integrated},
        {TBI_CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, &mode},
        {TBI_CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE, &cache},
        {TBI_CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &p->cores},
        {TBI_CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, &p->max_threads},
        {TBI_CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &p->max_shared},
    };
    size_t memory;
    TBI_TRY(TBI_CU(cuDeviceGet, &gpu, ordinal));
    TBI_TRY(TBI_CU(cuDeviceGetName, device->name, (int)sizeof device->name - 1, gpu));
    TBI_TRY(TBI_CU(cuDeviceTotalMem_v2, &memory, gpu));
    for (int i = 0; i < TBI_COUNT(wanted); i++)
        TBI_TRY(TBI_CU(cuDeviceGetAttribute, wanted[i].value, wanted[i].attribute, gpu));
    device->memory = memory;
    p->cache = cache;
    p->capabilities = integrated ? TB_HAS_UNIFIED_MEMORY : 0;
    set_arch(device, 10 * major + minor);
    if (mode == TBI_CU_COMPUTEMODE_PROHIBITED)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "its compute mode is set to prohibited");
    return TB_OK;
}

tb_status tbi_cuda_find(tb_device *devices, int *count) {
    int version;
    TBI_TRY(tbi_cu_load(&version));
    TBI_TRY(TBI_CU(cuDeviceGetCount, count));
    if (*count == 0)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "NVIDIA's driver sees no GPU");
    *count = (int)tbi_min(*count, TBI_MAX_DEVICES);
    for (int i = 0; i < *count; i++) {
        tb_device *device = &devices[i];
        device->driver_major = version / 1000;
        device->driver_minor = version % 1000 / 10;
        if (query(device, i) != TB_OK)
            tbi_device_rule_out(device);
    }
    return TB_OK;
}

tb_status tbi_cuda_start(tb_device *device) {
    int gpu;
    tbi_cu_context context;
    TBI_TRY(TBI_CU(cuDeviceGet, &gpu, device->index));
    TBI_TRY(TBI_CU(cuDevicePrimaryCtxRetain, &context, gpu));
    device->native = context;
    return TB_OK;
}

/* A common GPU of each architecture. */
static const struct {
    int arch, cores, shared_kb, cache_mb, memory_gb;
    const char *name;
} typical[] = {
    {75, 40, 64, 4, 16, "T4"},         {80, 108, 163, 40, 80, "A100"},
    {86, 82, 99, 6, 24, "RTX 3090"},   {87, 16, 163, 4, 64, "Jetson AGX Orin"},
    {89, 128, 99, 72, 24, "RTX 4090"}, {90, 132, 227, 50, 80, "H100"},
    {100, 148, 227, 126, 180, "B200"}, {120, 170, 99, 96, 32, "RTX 5090"},
};

tb_status tbi_cuda_describe(const char *arch, tb_device *device) {
    char *end = "";
    long number = strncmp(arch, "sm_", 3) == 0 ? strtol(arch + 3, &end, 10) : 0;
    for (int i = 0; i < TBI_COUNT(typical); i++) {
        if (typical[i].arch != number || (*end && (number != 90 || strcmp(end, "a") != 0)))
            continue;
        device->properties = (tbi_properties){.cores = typical[i].cores,
                                              .max_threads = 1024,
                                              .max_shared = typical[i].shared_kb << 10,
                                              .cache = (int64_t)typical[i].cache_mb << 20};
        device->memory = (uint64_t)typical[i].memory_gb << 30;
        set_arch(device, typical[i].arch);
        snprintf(device->id, sizeof device->id, "cuda:%.16s", device->arch);
        snprintf(device->name, sizeof device->name, "a GPU like the %s", typical[i].name);
        return TB_OK;
    }
    return tbi_fail(TB_ERROR_ARGUMENT,
                    "unknown CUDA architecture '%s': use sm_75, sm_80, sm_86, sm_87, sm_89, "
                    "sm_90a, sm_100 or sm_120",
                    arch);
}
