/* What the portable kernels go by when they choose their shapes and state their costs. */
#ifndef TOMBAC_GPU_SIZING_H
#define TOMBAC_GPU_SIZING_H

#include "base/ints.h"
#include "plan/backend.h"

/* Rough figures of one core, taken on an H100. Costs only rank kernels on one device. */
#define TBI_GPU_LAUNCH_SECONDS 2e-6
#define TBI_GPU_CORE_BYTES 22e9
#define TBI_GPU_CORE_MULTIPLY_ADDS 220e9

/* The greatest power of two that is no more than `n`, or 1. */
static inline int64_t tbi_power_below(int64_t n) {
    int64_t power = 1;
    while (power <= n / 2)
        power *= 2;
    return power;
}

/* The greatest power of two that divides `n`, up to the power of two `most`. */
static inline int tbi_power_dividing(int64_t n, int64_t most) {
    return (int)((n | most) & -(n | most));
}

/* Whether the device has CUDA's instructions that convert and multiply fp8. */
static inline bool tbi_has_fp8(const tbi_properties *device) {
    return device->has_mma && device->arch >= 89;
}

/* Bytes that a kernel may declare with TB_SHARED. */
static inline int64_t tbi_gpu_shared_bytes(const tbi_target *target) {
    return tbi_min(target->device->max_shared, 48 << 10) - 256;
}

/* `wanted`, a power of two, or as many as a work group may have. OpenCL drivers often allow a
 * kernel no more than 256, whatever the device's limit. Their local memory may be very small, and
 * kernels count on 64 bytes a thread and a few more. */
static inline int tbi_gpu_threads(const tbi_target *target, int64_t wanted) {
    const tbi_properties *device = target->device;
    int64_t most = device->grants_max_threads
                       ? device->max_threads
                       : tbi_min(256, (tbi_gpu_shared_bytes(target) - 16) / 64);
    return (int)tbi_min(wanted, tbi_power_below(tbi_min(most, device->max_threads)));
}

static inline int tbi_gpu_subgroup(const tbi_target *target) {
    return (int)tbi_max(target->device->subgroup, 1);
}

static inline double tbi_gpu_copy_seconds(const tbi_target *target, double bytes) {
    return TBI_GPU_LAUNCH_SECONDS + bytes / (TBI_GPU_CORE_BYTES * target->device->cores);
}

static inline int64_t tbi_gpu_size_of(tb_dtype dtype) {
    return (int64_t)tb_dtype_size(dtype);
}

#endif
