/* The shape of a GPU launch, as back ends describe it and drivers carry it out.
 *
 * Arguments reach a kernel like this:
 *                CUDA                              OpenCL
 *   a buffer     one pointer                       `global char *` and a `ulong` byte offset
 *   a value      8 bytes                           8 bytes
 *   a tensor map 128 bytes, `__grid_constant__`    never
 *
 * Metal has 31 slots. Buffers take the first in order, and the last holds all values as one
 * array of `ulong`. */
#ifndef TOMBAC_DEVICE_LAUNCH_H
#define TOMBAC_DEVICE_LAUNCH_H

#include "tombac/base.h"

enum { TBI_METAL_BUFFERS = 30 };

typedef struct tbi_geometry {
    uint32_t grid[3];  /* work groups; zero means 1 */
    uint32_t block[3]; /* threads in each; zero means 1 */
    /* The rest is for CUDA. */
    uint32_t cluster; /* blocks along x that form a cluster; zero for none */
    uint32_t shared;  /* bytes of dynamic shared memory */
    /* The kernel may start before the one ahead of it ends (sm_90 on). Until it has executed
     * griddepcontrol.wait, it touches no global memory but constants. */
    bool overlaps;
    /* All blocks run at once, so they may wait for each other. The launch before prepares the
     * memory that they wait on: without that one they could wait for ever. */
    bool cooperative;
} tbi_geometry;

/* A descriptor for the tensor memory accelerator (sm_90 on), less its address. Axis 0 is the
 * fastest. Reads outside `dims` give zeros. */
typedef struct tbi_tensor_map {
    int element_size; /* 1, 2, 4 or 8 bytes */
    bool tf32;        /* the elements are f32, which the copy rounds to tf32 */
    int rank;
    uint64_t dims[5];
    uint64_t strides[5]; /* bytes; entry 0 is not used */
    uint32_t box[5];     /* for im2col, only [0] (channels) and [1] (pixels) */
    uint32_t steps[5];   /* zero means 1 */
    int swizzle;         /* 0, 32, 64 or 128 bytes */
    bool im2col;
    int lower[3], upper[3]; /* im2col: the corners of the pixel box, fastest axis first */
} tbi_tensor_map;

#endif
