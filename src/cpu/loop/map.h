/* Moves a tile between memory and a register, through one access of a kernel. */
#ifndef TOMBAC_CPU_LOOP_MAP_H
#define TOMBAC_CPU_LOOP_MAP_H

#include "plan/kernel.h"

/* The linear indices start + row * pitch + column. A register holds them dense, row by row. */
typedef struct tbi_tile {
    int64_t start, rows, pitch, columns;
} tbi_tile;

typedef struct tbi_map_axis {
    int64_t size, stride;
    int64_t span;       /* linear indices in one step along it */
    int64_t first, end; /* the positions that lie in the buffer */
} tbi_map_axis;

/* An access with its axes merged, the fastest first. There is at least one. */
typedef struct tbi_map {
    int rank, element_size;
    bool padded;
    int64_t offset, extent, step;
    const tbi_map_axis *axes;
    /* Where the fastest axes are tiny, as in packed weights, loads go by a table of the offsets
     * along the first `tabled` axes. Else it is NULL. */
    const int64_t *table;
    int tabled;
} tbi_map;

/* The axes go into `arena`, which the caller must check. */
tbi_map tbi_map_of(tbi_arena *arena, const tbi_access *access, int element_size, bool padded);

/* Where the tile is, if it lies in `buffer` just as in a register; else NULL. */
void *tbi_map_find(const tbi_map *map, void *buffer, const tbi_tile *tile);
/* `fill` is the element that padding reads as. */
void tbi_map_load(const tbi_map *map, void *buffer, const tbi_tile *tile, const void *fill,
                  void *values);
/* With `bypass`, long runs go through tbi_bypass_copy. */
void tbi_map_store(const tbi_map *map, void *buffer, const tbi_tile *tile, const void *values,
                   bool bypass);
void tbi_map_offsets(const tbi_map *map, const tbi_tile *tile, int64_t *offsets);
/* False if an index was out of range. */
bool tbi_map_gather(const tbi_map *map, const void *buffer, const tbi_tile *tile,
                    const int64_t *indices, void *values);

#endif
