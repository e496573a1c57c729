/* What code generation needs to know of a device. */
#ifndef TOMBAC_DEVICE_PROPERTIES_H
#define TOMBAC_DEVICE_PROPERTIES_H

#include "tombac/device.h"

typedef struct tbi_properties {
    tb_device_kind kind;
    uint32_t capabilities; /* tb_capability bits */
    int cores;
    int arch;          /* CUDA: 80, 90, ...; else 0 */
    bool is_gpu;       /* false for the CPU, also through OpenCL */
    int max_threads;   /* in a work group */
    int max_shared;    /* bytes of shared (local) memory that a work group can have */
    int max_arg_bytes; /* of one kernel; zero if no kernel can pass the limit */
    int64_t cache;     /* bytes of last-level cache */
    int64_t max_allocation;
} tbi_properties;

/* A kernel's share of `count` arguments, which fit the 1,024 bytes of OpenCL's full profile. */
static inline int tbi_share_of_args(const tbi_properties *device, int count) {
    int bytes = device->max_arg_bytes;
    return bytes && bytes < 1024 ? count * bytes / 1024 : count;
}

#endif
