/* What the rest of the library needs to know of a device. Code asks these what a device can do, and
 * not its kind, so that a new driver has only to fill them in. */
#ifndef TOMBAC_DEVICE_PROPERTIES_H
#define TOMBAC_DEVICE_PROPERTIES_H

#include "tombac/device.h"

/* A GPU's matrix units, as the portable kernels use them (gpu/tiles/tiles.h). */
typedef struct tbi_matrix_units {
    uint32_t dtypes; /* a bit for each tb_dtype that they multiply, with sums in f32 */
    int m, n, k;     /* a subgroup multiplies [m, k] by [k, n] at once */
    int most_sums;   /* that a thread has registers for, beside its operands */
} tbi_matrix_units;

typedef struct tbi_properties {
    tb_device_kind kind;
    uint32_t capabilities; /* tb_capability bits */
    int cores;
    int arch;    /* CUDA: 80, 90, ...; else 0 */
    bool is_gpu; /* false for the CPU, also through OpenCL */
    /* Work is no generated code, and is done at once by the caller's threads, in plain memory. */
    bool is_host;
    /* Memory is named by handles, such as MTLBuffer and cl_mem. Else by addresses. */
    bool has_buffer_handles;
    /* Wrapping the handle of a stream that was wrapped before may take up its old state again. */
    bool resumes_streams;
    /* Threads that can shuffle values among themselves; zero if kernels cannot count on any. */
    int subgroup;
    tbi_matrix_units matrices;
    /* CUDA's own kernels may run: those for mma.sync with cp.async, and those for wgmma with the
     * TMA and clusters. */
    bool has_mma, has_wgmma;
    bool overlaps_launches; /* see tbi_geometry */
    /* Every kernel may have `max_threads`. OpenCL's drivers often allow one fewer. */
    bool grants_max_threads;
    int max_threads;   /* in a work group */
    int max_shared;    /* bytes of shared (local) memory that a work group can have */
    int max_arg_bytes; /* of one kernel; zero if no kernel can pass the limit */
    int max_buffers;   /* among one kernel's arguments; zero if only their bytes count */
    int64_t cache;     /* bytes of last-level cache */
    int64_t max_allocation;
} tbi_properties;

/* A kernel's share of `count` arguments, which fit the 1,024 bytes of OpenCL's full profile. */
static inline int tbi_share_of_args(const tbi_properties *device, int count) {
    int bytes = device->max_arg_bytes;
    return bytes && bytes < 1024 ? count * bytes / 1024 : count;
}

/* The same for buffers. It leaves room for those that fusion does not count, such as the fault
 * record and partial sums. */
static inline int tbi_share_of_buffers(const tbi_properties *device, int count) {
    int share = tbi_share_of_args(device, count), room = device->max_buffers - 4;
    return device->max_buffers && room < share ? room : share;
}

#endif
