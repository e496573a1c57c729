/* Metal's GPUs, and their properties. */
#include <stdio.h>
#include <string.h>

#include "base/ints.h"
#include "device/metal/metal.h"

/* What every GPU from the M1 on has at least. Metal does not tell the size of the cache. */
static const tbi_properties m1 = {
    .capabilities = TB_HAS_IMAGES | TB_HAS_UNIFIED_MEMORY,
    .cores = 7,
    .is_gpu = true,
    .has_buffer_handles = true,
    .subgroup = 32,
    .matrices = {1u << TB_F16 | 1u << TB_BF16 | 1u << TB_F32, 8, 8, 8, .most_sums = 32},
    .max_threads = 1024,
    .max_shared = 32 << 10,
    .max_buffers = TBI_METAL_BUFFERS,
    .cache = 8 << 20};

/* Metal has no call for this, but the GPU's entry in the system's registry has a property. */
static int count_cores(tbi_id gpu) {
    tbi_id wanted = tbi_mtl.IORegistryEntryIDMatching(TBI_SEND(gpu, registryID));
    uint32_t entry = tbi_mtl.IOServiceGetMatchingService(0, wanted); /* releases `wanted` */
    if (!entry)
        return 0;
    tbi_id number = tbi_mtl.IORegistryEntrySearchCFProperty(
        entry, "IOService", tbi_ns_string("gpu-core-count"), NULL,
        TBI_kIORegistryIterateRecursively | TBI_kIORegistryIterateParents);
    int cores = TBI_SEND(number, intValue);
    TBI_SEND(number, release);
    tbi_mtl.IOObjectRelease(entry);
    return cores;
}

static tb_status query(tb_device *device, tbi_id gpu) {
    snprintf(device->name, sizeof device->name, "%s", tbi_ns_text(TBI_SEND(gpu, name)));
    /* Kernels count on SIMD groups of 32, and the driver on memory that the host shares. */
    if (!TBI_SEND(gpu, supportsFamily, TBI_MTLGPUFamilyApple7) || !TBI_SEND(gpu, hasUnifiedMemory))
        return tbi_fail(TB_ERROR_UNAVAILABLE, "it is not an Apple GPU from the M1 on");
    if (!tbi_macos_is_at_least(14)) /* for version 3.1 of the language */
        return tbi_fail(TB_ERROR_UNAVAILABLE, "it needs macOS 14 or later");

    long family = TBI_MTLGPUFamilyApple10;
    while (!TBI_SEND(gpu, supportsFamily, family))
        family--;
    snprintf(device->arch, sizeof device->arch, "apple%ld", 7 + family - TBI_MTLGPUFamilyApple7);
    bool has_metal4 = TBI_SEND(gpu, supportsFamily, TBI_MTLGPUFamilyMetal4);
    device->driver_major = has_metal4 ? 4 : 3;
    device->driver_minor = has_metal4 ? 0 : 1;
    device->memory = TBI_SEND(gpu, recommendedMaxWorkingSetSize);

    tbi_properties *p = &device->properties;
    *p = m1;
    int cores = count_cores(gpu);
    p->cores = cores > 0 ? cores : m1.cores;
    p->max_shared = (int)TBI_SEND(gpu, maxThreadgroupMemoryLength);
    p->max_allocation = (int64_t)TBI_SEND(gpu, maxBufferLength);

    /* The compiler and the GPU's driver are part of the system. */
    const char *system = tbi_ns_text(TBI_SEND(tbi_ns_process(), operatingSystemVersionString));
    snprintf(device->driver_build, sizeof device->driver_build, "macOS %s", system);
    device->target =
        tbi_hash_more(tbi_hash_bytes(device->name, strlen(device->name)), system, strlen(system));
    return TB_OK;
}

tb_status tbi_metal_find(tb_device *devices, int *count) {
    static tbi_metal found[TBI_MAX_DEVICES];
    TBI_TRY(tbi_mtl_load());
    TBI_AUTORELEASE_POOL;
    /* MTLCreateSystemDefaultDevice gives none to a program that has not loaded Core Graphics. */
    tbi_id all = tbi_mtl.MTLCopyAllDevices();
    *count = (int)tbi_min((int64_t)TBI_SEND(all, count), TBI_MAX_DEVICES);
    for (int i = 0; i < *count; i++) {
        found[i].gpu = TBI_SEND(TBI_SEND(all, objectAtIndex, (size_t)i), retain);
        found[i].has_indirect_commands =
            TBI_SEND(found[i].gpu, supportsFamily, TBI_MTLGPUFamilyApple9);
        devices[i].native = &found[i];
        if (query(&devices[i], found[i].gpu) != TB_OK)
            tbi_device_rule_out(&devices[i]);
    }
    TBI_SEND(all, release);
    return *count ? TB_OK : tbi_fail(TB_ERROR_UNAVAILABLE, "Metal sees no GPU");
}

tb_status tbi_metal_describe(const char *arch, tb_device *device) {
    if (strcmp(arch, "apple7") != 0)
        return tbi_fail(TB_ERROR_ARGUMENT, "unknown Metal architecture '%s': use apple7", arch);
    device->properties = m1;
    device->memory = (uint64_t)8 << 30;
    snprintf(device->id, sizeof device->id, "metal:apple7");
    snprintf(device->arch, sizeof device->arch, "apple7");
    snprintf(device->name, sizeof device->name, "a GPU like the M1's");
    return TB_OK;
}
