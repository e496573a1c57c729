/* The tile operations (tiles.h) on NVIDIA's tensor cores, for halves. A tile is 16 by 16, which
 * takes two mma.sync. A thread owns two rows, eight apart. */
#define TILE_ROW(r) ((int)(tile_lane / 4) + 8 * (r))
#define TILE_PLACE (int)(tile_lane % 4)
/* Where the instruction keeps element `i` of a thread's own, which are counted row by row. */
#define REGISTER_OF(i) ((i) % 4 / 2 * 4 + (i) / 4 * 2 + (i) % 2)

struct tile_sums {
    float own[8];
};
struct tile_left {
    uint pairs[4];
};
typedef tile_left tile_right;

#if TILE_IS_BF16
#define MMA_TYPES "f32.bf16.bf16.f32"
#define tile_pack tb_pack_bf16
#else
#define MMA_TYPES "f32.f16.f16.f32"
#define tile_pack tb_pack_f16
#endif

#define TILE_MEMORY(count) extern __shared__ __align__(128) ushort slabs[]
#define SHARED_ADDRESS(index) ((uint)__cvta_generic_to_shared(slabs) + 2 * (index))
/* Lines have no padding. Their pieces of 16 bytes are swizzled instead, so that the same piece of
 * eight lines lies in eight different banks. */
#define TILE_AT(line, offset, length)                                                          \
    ((line) * (length) + ((offset) ^ ((length) < 64 ? (uint)(line) * (length) / 8 & (length)-8 \
                                                    : (uint)(line) % 8 * 8)))
#define TILE_EACH_K(k, count) TB_UNROLL for (int k = 0; k < (count); k += 16)

/* Four squares of 8 by 8, of which each lane names one line. */
template <bool ALONG_K> TB_INLINE void load_squares(uint (&to)[4], uint from) {
    if (ALONG_K)
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(from)
                     : "memory");
    else
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                     : "r"(from)
                     : "memory");
}

/* With `down`, the second square lies below the first in the slab, and else beside it. */
#define LOAD_TILE(tile, slab, length, along_k, at, k, down)                                       \
    load_squares<along_k>(                                                                        \
        (tile).pairs,                                                                             \
        SHARED_ADDRESS(                                                                           \
            (slab) + ((along_k) ? (at) : (k)) * (length) +                                        \
            TILE_AT((down) ? tile_lane % 16 : tile_lane / 16 * 8 + tile_lane % 8,                 \
                    ((along_k) ? (k) : (at)) + ((down) ? tile_lane / 16 : tile_lane / 8 % 2) * 8, \
                    length)))
#define TILE_LOAD_LEFT(left, slab, length, along_k, row, k) \
    LOAD_TILE(left, slab, length, along_k, row, k, along_k)
#define TILE_LOAD_RIGHT(right, slab, length, along_k, column, k) \
    LOAD_TILE(right, slab, length, along_k, column, k, !(along_k))

TB_INLINE void TILE_MULTIPLY(tile_sums &sums, const tile_left &left, const tile_right &right) {
    TB_EACH(i, 2) {
        asm("mma.sync.aligned.m16n8k16.row.col." MMA_TYPES
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums.own[4 * i]), "+f"(sums.own[4 * i + 1]), "+f"(sums.own[4 * i + 2]),
              "+f"(sums.own[4 * i + 3])
            : "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]),
              "r"(right.pairs[2 * i]), "r"(right.pairs[2 * i + 1]));
    }
}

#define TILE_CLEAR(sums) TB_EACH(tb_i, 8)(sums).own[tb_i] = 0
#define TILE_READ(to, sums) TB_EACH(tb_i, 8)(to)[tb_i] = (sums).own[REGISTER_OF(tb_i)]
#define TILE_SCALE(sums, factors) \
    TB_EACH(tb_i, 8)(sums).own[REGISTER_OF(tb_i)] *= (factors)[tb_i / 4]

/* Sums and left operands have the same owners, so held tiles stay in registers. */
#define TILE_DECLARE_HELD(columns) tile_left held[TILES_M][(columns) / 16]
#define TILE_HOLD(i, j, from) \
    TB_EACH(tb_i, 4)          \
    held[i][j].pairs[REGISTER_OF(2 * tb_i) / 2] = tile_pack((from)[2 * tb_i], (from)[2 * tb_i + 1])
#define TILE_LOAD_HELD(left, i, k) left = held[i][(k) / 16]
#define TILE_JOIN_ROWS(values, join)                                              \
    TB_EACH(tb_i, TILES_M) TB_EACH(tb_r, 2) TB_EACH(tb_bit, 2) {                  \
        const float tb_other = TB_SHUFFLE_XOR((values)[tb_i][tb_r], 1 << tb_bit); \
        (values)[tb_i][tb_r] = join((values)[tb_i][tb_r], tb_other);              \
    }

template <int BYTES> TB_INLINE void copy_ahead(uint to, const void *from, bool inside) {
    if (BYTES == 16)
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                     "r"(inside ? 16 : 0)
                     : "memory");
    else
        asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(to), "l"(from),
                     "r"(inside ? BYTES : 0), "n"(BYTES)
                     : "memory");
}
#define TILE_COPY(to, count, from, index, inside) \
    copy_ahead<2 * (count)>(SHARED_ADDRESS(to), (from) + (index), inside)
#define TILE_END_COPIES asm volatile("cp.async.commit_group;" ::: "memory")
#define TILE_AWAIT_COPIES(pending) asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory")
