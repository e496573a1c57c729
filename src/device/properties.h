/* What code generation needs to know of a device. */
#ifndef TOMBAC_DEVICE_PROPERTIES_H
#define TOMBAC_DEVICE_PROPERTIES_H

#include "tombac/device.h"

typedef struct tbi_properties {
    tb_device_kind kind;
    uint32_t capabilities; /* tb_capability bits */
    int cores;
    int arch;        /* CUDA: 80, 90, ...; else 0 */
    bool is_gpu;     /* false for the CPU, also through OpenCL */
    int max_threads; /* in a work group */
    int max_shared;  /* bytes of shared (local) memory that a work group can have */
    int64_t cache;   /* bytes of last-level cache */
    int64_t max_allocation;
} tbi_properties;

#endif
