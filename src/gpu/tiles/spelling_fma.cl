/* The tile operations (tiles.h) on the ordinary multipliers, for any device and any type of sums.
 *
 * A subgroup is only a run of threads here, which exchange values through shared memory. A thread
 * owns a rectangle of OWN_M by OWN_N sums. Tiles are one element deep, and slabs never run along
 * k, so a thread's share of an operand's tile is one vector. */
#define TILE_ROW(r) ((int)(tile_lane / LANES_ACROSS) * OWN_M + (r))
#define TILE_PLACE (int)(tile_lane % LANES_ACROSS)

typedef struct {
    sum own[OWN_SUMS];
} tile_sums;
typedef TB_VECTOR(sum, OWN_M, LEFT_PIECE) tile_left;
typedef TB_VECTOR(sum, OWN_N, RIGHT_PIECE) tile_right;

#define TILE_MEMORY(count) TB_SHARED sum slabs[count]
#define TILE_AT(line, offset, length) ((line) * ((length) + TILE_PAD) + (offset))
#define TILE_EACH_K(k, count) _Pragma("unroll 16") for (int k = 0; k < (count); k++)

#define TILE_CLEAR(sums) TB_EACH(tb_i, OWN_SUMS)(sums).own[tb_i] = 0
#define TILE_LOAD_LEFT(left, slab, length, along_k, row, k) \
    TB_READ_SHARED(left, LEFT_PIECE, slabs, (slab) + TILE_AT(k, (row) + TILE_ROW(0), length))
#define TILE_LOAD_RIGHT(right, slab, length, along_k, column, k) \
    TB_READ_SHARED(right, RIGHT_PIECE, slabs,                    \
                   (slab) + TILE_AT(k, (column) + TILE_PLACE * OWN_N, length))
#define TILE_MULTIPLY(sums, left, right) \
    TB_EACH(tb_i, OWN_SUMS)              \
    (sums).own[tb_i] =                   \
        add_product((left).lane[tb_i / OWN_N], (right).lane[tb_i % OWN_N], (sums).own[tb_i])
#define TILE_READ(to, sums) TB_EACH(tb_i, OWN_SUMS)(to)[tb_i] = (sums).own[tb_i]
#define TILE_SCALE(sums, factors) TB_EACH(tb_i, OWN_SUMS)(sums).own[tb_i] *= (factors)[tb_i / OWN_N]

/* Held tiles are one more slab, which has a line for each column. */
#define HELD_ROWS (THREADS / SUBGROUP * TILES_M * TILE_M)
#define HELD_ROW(i) (((int)subgroup * TILES_M + (i)) * TILE_M + TILE_ROW(0))
#define TILE_DECLARE_HELD(columns)                      \
    TB_SHARED sum held[TILE_AT(columns, 0, HELD_ROWS)]; \
    TB_SHARED sum shares[HELD_ROWS * (LANES_ACROSS + 1)]
#define TILE_HOLD(i, j, from)                                                                  \
    TB_EACH(tb_c, OWN_N) {                                                                     \
        tile_left tb_column;                                                                   \
        TB_EACH(tb_r, OWN_M) tb_column.lane[tb_r] = (from)[tb_r * OWN_N + tb_c];               \
        TB_WRITE_SHARED(held, TILE_AT((j)*TILE_N + TILE_COLUMN(tb_c), HELD_ROW(i), HELD_ROWS), \
                        LEFT_PIECE, tb_column);                                                \
    }
#define TILE_LOAD_HELD(left, i, k) \
    TB_READ_SHARED(left, LEFT_PIECE, held, TILE_AT(k, HELD_ROW(i), HELD_ROWS))

#define SHARE(i, r, place) shares[(HELD_ROW(i) + (r)) * (LANES_ACROSS + 1) + (place)]
#define TILE_JOIN_ROWS(values, join)                                          \
    TB_EACH(tb_i, TILES_M) TB_EACH(tb_r, OWN_M) {                             \
        SHARE(tb_i, tb_r, TILE_PLACE) = (values)[tb_i][tb_r];                 \
    }                                                                         \
    TB_SYNC;                                                                  \
    TB_EACH(tb_i, TILES_M) TB_EACH(tb_r, OWN_M) {                             \
        float tb_all = SHARE(tb_i, tb_r, 0);                                  \
        _Pragma("unroll 8") for (int tb_p = 1; tb_p < LANES_ACROSS; tb_p++) { \
            tb_all = join(tb_all, SHARE(tb_i, tb_r, tb_p));                   \
        }                                                                     \
        (values)[tb_i][tb_r] = tb_all;                                        \
    }
