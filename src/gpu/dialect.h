/* How one language for device code differs from the others. */
#ifndef TOMBAC_GPU_DIALECT_H
#define TOMBAC_GPU_DIALECT_H

#include "device/properties.h"

typedef struct tbi_gpu_dialect {
    const char *prelude; /* a file of device code */
    /* Patterns for a buffer argument: $0 is its name, $1 its element type, $2 `restrict` or
     * nothing, and $3 its place among the buffers. `pointer` makes the pointer of that name, where
     * the argument is not it. */
    const char *parameter, *pointer;
    /* Where values are not parameters of their own: the one parameter that holds them all, and the
     * pattern that takes one from it. $0 is its name, and $1 its place among the values. */
    const char *values, *value;
    const char *last_parameters; /* those that tell a thread its place, or NULL */
    const char *restrict_word;
    /* How it spells the tile operations on matrix units (tiles/tiles.h), if it can reach any. */
    struct {
        const char *file;
        int own_m;        /* the rows of a tile that a thread owns */
        int pad_bytes;    /* after each line of a slab */
        bool copies;      /* it has TILE_COPY */
        bool sizes_slabs; /* their memory is given at the launch, and so may pass 48 KB */
    } matrices;
} tbi_gpu_dialect;

const tbi_gpu_dialect *tbi_gpu_dialect_of(const tbi_properties *device);

#endif
