#include "gpu/tiles/tiles.h"

#include <math.h>

/* Of a core of an H100. Like all estimates, they only rank the tilings of one kernel. */
enum { CORE_REGISTERS = 65536, CORE_SHARED_BYTES = 228 << 10, CORE_BLOCKS = 32 };

tb_dtype tbi_sum_dtype(tb_dtype dtype) {
    if (tbi_is_float(dtype))
        return tbi_compute_dtype(dtype);
    return tb_dtype_size(dtype) == 8 ? TB_U64 : TB_U32;
}

tbi_tiles tbi_matrix_tiles(const tbi_target *target, tb_dtype dtype) {
    const tbi_matrix_units *units = &target->device->matrices;
    const tbi_gpu_dialect *dialect = tbi_gpu_dialect_of(target->device);
    const int subgroup = target->device->subgroup, own_m = dialect->matrices.own_m;
    return (tbi_tiles){.is_matrix = true,
                       .dtype = dtype,
                       .subgroup = subgroup,
                       .m = units->m,
                       .n = units->n,
                       .k = units->k,
                       .own_m = own_m,
                       .own_n = units->m * units->n / subgroup / own_m,
                       .run = 2,
                       .pad = dialect->matrices.pad_bytes / (int)tb_dtype_size(dtype)};
}

tbi_tiles tbi_plain_tiles(tb_dtype dtype, int down, int across, int own_m, int own_n) {
    return (tbi_tiles){.dtype = tbi_sum_dtype(dtype),
                       .subgroup = down * across,
                       .m = down * own_m,
                       .n = across * own_n,
                       .k = 1,
                       .own_m = own_m,
                       .own_n = own_n,
                       .run = own_n,
                       .pad = 4};
}

int64_t tbi_slab_bytes(const tbi_tiles *tiles, int64_t extent, int64_t depth, bool along_k) {
    const int64_t lines = along_k && tiles->is_matrix ? extent : depth;
    return (extent * depth + lines * tiles->pad) * tbi_gpu_size_of(tiles->dtype);
}

int64_t tbi_held_bytes(const tbi_tiles *tiles, int64_t rows, int64_t columns) {
    if (tiles->is_matrix)
        return 0;
    return tbi_slab_bytes(tiles, rows, columns, false) + 4 * rows * (tiles->n / tiles->own_n + 1);
}

static bool sizes_slabs(const tbi_target *target, const tbi_tiles *tiles) {
    return tiles->is_matrix && tbi_gpu_dialect_of(target->device)->matrices.sizes_slabs;
}

bool tbi_block_fits(const tbi_target *target, const tbi_tiles *tiles, const tbi_block *block) {
    return block->threads == tbi_gpu_threads(target, block->threads) &&
           block->shared <= (sizes_slabs(target, tiles) ? target->device->max_shared
                                                        : tbi_gpu_shared_bytes(target));
}

/* A core's blocks take turns at its units, and those that fit at once hide each other's waits. */
double tbi_blocks_seconds(const tbi_target *target, const tbi_block *block, int64_t count,
                          double busy, double alone) {
    const int64_t turns = tbi_ceil_div(count, target->device->cores);
    const int64_t room = tbi_min(CORE_REGISTERS / (block->threads * block->registers),
                                 CORE_SHARED_BYTES / (block->shared + 1024));
    const int64_t waves = tbi_ceil_div(turns, tbi_max(tbi_min(room, CORE_BLOCKS), 1));
    return hypot((double)turns * busy, (double)waves * alone) / TBI_CLOCK;
}

static const char *piece_of(const tbi_tiles *tiles, int count) {
    return tbi_gpu_piece_type(tbi_min(count * tbi_gpu_size_of(tiles->dtype), 16));
}

void tbi_add_tiles(tbi_gpu_source *s, const tbi_tiles *tiles, const tbi_block *block) {
    tbi_gpu_element(s, "tile_element", tiles->dtype);
    TBI_GPU_DEFINE(s, {"TILE_IS_MATRIX", tiles->is_matrix}, {"TILE_IS_F16", tiles->dtype == TB_F16},
                   {"TILE_IS_BF16", tiles->dtype == TB_BF16}, {"SUBGROUP", tiles->subgroup},
                   {"TILE_M", tiles->m}, {"TILE_N", tiles->n}, {"TILE_K", tiles->k},
                   {"OWN_M", tiles->own_m}, {"OWN_N", tiles->own_n},
                   {"OWN_SUMS", (int64_t)tiles->own_m * tiles->own_n}, {"TILE_RUN", tiles->run},
                   {"TILE_PAD", tiles->pad}, {"THREADS", block->threads}, {"STAGES", block->stages},
                   {"ASYNC_COPIES", block->copies}, {"FETCHES_LATE", block->fetches_late},
                   {"TB_MIN_BLOCKS", CORE_REGISTERS / (block->threads * block->registers)});
    if (!tiles->is_matrix)
        tbi_gpu_print(s, "#define LEFT_PIECE %s\n#define RIGHT_PIECE %s\n",
                      piece_of(tiles, tiles->own_m), piece_of(tiles, tiles->own_n));
    tbi_gpu_include(s, tiles->is_matrix ? s->dialect->matrices.file : "tiles/spelling_fma.cl");
    tbi_gpu_include(s, "tiles/slabs.cl");
}

tb_status tbi_make_tiled_step(tbi_gpu_source *s, const char *file, const tbi_tiles *tiles,
                              const tbi_block *block, int64_t count, tbi_step *step) {
    const tbi_geometry geometry = {.grid = {(uint32_t)count},
                                   .block = {(uint32_t)block->threads},
                                   .shared =
                                       sizes_slabs(s->target, tiles) ? (uint32_t)block->shared : 0};
    tbi_gpu_include(s, file);
    return tbi_gpu_make_step(s, &geometry, step);
}
