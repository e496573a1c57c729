/* The portable product, few-rows product and attention, and the tile operations under them.
 *
 * A template is written once over the operations below, and includes one of their *spellings*:
 * for the dialect's matrix units, or for the ordinary multipliers (spelling_*).
 *
 * SUBGROUP threads work on a tile together, and all call each operation with the same arguments.
 * `tile_left` is TILE_M by TILE_K elements, `tile_right` TILE_K by TILE_N, and `tile_sums` TILE_M
 * by TILE_N. The three types are opaque. Operands come only from slabs (slabs.cl), which lie in the
 * array that TILE_MEMORY(count) declares, at TILE_AT(line, offset, length of a line).
 *
 *     TILE_CLEAR(sums)
 *     TILE_LOAD_LEFT(left, slab, length, along_k, row, k), and TILE_LOAD_RIGHT alike
 *     TILE_MULTIPLY(sums, left, right)    adds their product to the sums
 *     TILE_EACH_K(k, count)               a loop in steps of TILE_K
 *     TILE_READ(to, sums)                 gives each thread its OWN_SUMS sums, row by row
 *
 * A thread owns OWN_M rows, TILE_ROW(r), by OWN_N columns, TILE_COLUMN(c), of which each TILE_RUN
 * are neighbours. TILE_PLACE numbers the threads that share rows. The spelling chooses these. Where
 * it cannot know which thread has which sum, it is free to pass them through shared memory.
 *
 * Attention also needs these. All threads of the block call them, for TILES_M rows of tiles:
 *
 *     TILE_SCALE(sums, factors)           multiplies by a factor for each row that the thread owns
 *     TILE_JOIN_ROWS(values, join)        reduces values[TILES_M][OWN_M] over the owners of each
 * row TILE_HOLD(i, j, from)               the reverse of TILE_READ, into TILE_DECLARE_HELD(columns)
 *     TILE_LOAD_HELD(left, i, k)          after a barrier, takes a left operand from those
 *
 * A spelling may also have TILE_COPY, which fills a slab in the background. */
#ifndef TOMBAC_GPU_TILES_TILES_H
#define TOMBAC_GPU_TILES_TILES_H

#include "gpu/anchors/anchors.h"

extern const tbi_impl tbi_gpu_tiled_matmul, tbi_gpu_tiled_conv, tbi_gpu_tiled_blocks,
    tbi_gpu_few_rows, tbi_gpu_few_rows_blocks, tbi_gpu_attention;

/* A spelling, with its shapes. */
typedef struct tbi_tiles {
    bool is_matrix;
    tb_dtype dtype; /* of the elements of slabs */
    int subgroup, m, n, k;
    int own_m, own_n, run;
    int pad; /* elements after each line of a slab */
} tbi_tiles;

static inline bool tbi_has_matrix_tiles(const tbi_target *target, tb_dtype dtype) {
    return target->device->matrices.dtypes >> dtype & 1;
}

tbi_tiles tbi_matrix_tiles(const tbi_target *target, tb_dtype dtype);
/* On the ordinary multipliers, for `down` by `across` threads and results of `dtype`. */
tbi_tiles tbi_plain_tiles(tb_dtype dtype, int down, int across, int own_m, int own_n);
/* What products with results of `dtype` are added up in. */
tb_dtype tbi_sum_dtype(tb_dtype dtype);

/* The most neighbours that a thread moves into a slab at once. */
static inline int tbi_slab_lanes(const tbi_tiles *tiles) {
    return (int)(16 / tbi_gpu_size_of(tiles->dtype));
}

/* Of a slab of `extent` rows or columns, `depth` long, whose operand may run along k. */
int64_t tbi_slab_bytes(const tbi_tiles *tiles, int64_t extent, int64_t depth, bool along_k);
/* Of TILE_DECLARE_HELD, for a block of so many rows. */
int64_t tbi_held_bytes(const tbi_tiles *tiles, int64_t rows, int64_t columns);

/* What a block needs of a core, and what it does there. */
typedef struct tbi_block {
    int threads, registers; /* the latter of each thread */
    int64_t shared;         /* bytes */
    bool copies;            /* it fills its slabs with TILE_COPY */
    bool fetches_late;      /* see slabs.cl */
    int stages;
} tbi_block;

bool tbi_block_fits(const tbi_target *target, const tbi_tiles *tiles, const tbi_block *block);
/* For `count` blocks, each of which keeps a core `busy` for so many clocks, and lasts at least as
 * many as it would take `alone`. */
double tbi_blocks_seconds(const tbi_target *target, const tbi_block *block, int64_t count,
                          double busy, double alone);

/* Adds the spelling and slabs.cl, and defines THREADS, STAGES and ASYNC_COPIES. The type `sum` must
 * be declared. */
void tbi_add_tiles(tbi_gpu_source *s, const tbi_tiles *tiles, const tbi_block *block);
/* Appends the template `file`, and gives the step for `count` blocks. */
tb_status tbi_make_tiled_step(tbi_gpu_source *s, const char *file, const tbi_tiles *tiles,
                              const tbi_block *block, int64_t count, tbi_step *step);

#endif
