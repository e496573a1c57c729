/* The tile operations (tiles.h) on Metal's SIMD-group matrices of 8 by 8, for half, bfloat and
 * float. Sums are always floats.
 *
 * A thread owns two neighbours in one row. The specification does not say which, but Apple's MLX
 * relies on these, and the check of a new GPU would catch any others. */
#define TILE_ROW(r) (int)(tile_lane / 16 * 4 + tile_lane / 2 % 4)
#define TILE_PLACE (int)(tile_lane / 8 % 2 * 2 + tile_lane % 2)

#if TILE_IS_BF16
typedef bfloat tile_number;
#elif TILE_IS_F16
typedef half tile_number;
#else
typedef float tile_number;
#endif
typedef metal::simdgroup_matrix<float, 8, 8> tile_sums;
typedef metal::simdgroup_matrix<tile_number, 8, 8> tile_left;
typedef tile_left tile_right;

#define TILE_MEMORY(count) TB_SHARED tile_element slabs[count]
#define TILE_AT(line, offset, length) ((line) * ((length) + TILE_PAD) + (offset))
#define TILE_EACH_K(k, count) TB_UNROLL for (int k = 0; k < (count); k += 8)

#define LOAD_TILE(tile, slab, length, along_k, at, k, transposes)                            \
    metal::simdgroup_load(tile,                                                              \
                          (const threadgroup tile_number *)slabs + (slab) +                  \
                              ((along_k) ? TILE_AT(at, k, length) : TILE_AT(k, at, length)), \
                          (length) + TILE_PAD, ulong2(0, 0), transposes)
#define TILE_LOAD_LEFT(left, slab, length, along_k, row, k) \
    LOAD_TILE(left, slab, length, along_k, row, k, !(along_k))
#define TILE_LOAD_RIGHT(right, slab, length, along_k, column, k) \
    LOAD_TILE(right, slab, length, along_k, column, k, along_k)
#define TILE_MULTIPLY(sums, left, right) \
    metal::simdgroup_multiply_accumulate(sums, left, right, sums)

#define TILE_CLEAR(sums) sums = metal::make_filled_simdgroup_matrix<float, 8, 8>(0.0f)
#define TILE_READ(to, sums) TB_EACH(tb_i, 2)(to)[tb_i] = (sums).thread_elements()[tb_i]
#define TILE_SCALE(sums, factors) TB_EACH(tb_i, 2)(sums).thread_elements()[tb_i] *= (factors)[0]

/* All matrices have the same owners, so held tiles stay in registers. */
#define TILE_DECLARE_HELD(columns) tile_left held[TILES_M][(columns) / 8]
#define TILE_HOLD(i, j, from) \
    TB_EACH(tb_i, 2) held[i][j].thread_elements()[tb_i] = (tile_number)(from)[tb_i]
#define TILE_LOAD_HELD(left, i, k) left = held[i][(k) / 8]
#define TILE_JOIN_ROWS(values, join)                                              \
    TB_EACH(tb_i, TILES_M) TB_EACH(tb_bit, 2) {                                   \
        const float tb_other = TB_SHUFFLE_XOR((values)[tb_i][0], tb_bit ? 8 : 1); \
        (values)[tb_i][0] = join((values)[tb_i][0], tb_other);                    \
    }
