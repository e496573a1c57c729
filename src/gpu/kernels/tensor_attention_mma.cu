/* Attention with mma.sync. A warp keeps FRAGMENTS tiles of 16 queries in registers;
 * the keys and values pass by in tiles. */

constexpr int THREADS = 32 * WARPS, TILE_Q = 16 * FRAGMENTS * WARPS;
constexpr int QUERY_TILES = ceiling(QUERIES, TILE_Q), KEY_TILES = ceiling(KEYS, TILE_K);
/* Sixteen bytes more a row put eight rows into different banks. */
constexpr int KEY_PITCH = 32 * DEPTH_STEPS + 16, VALUE_PITCH = 32 * VALUE_STEPS + 16;
constexpr int STAGE_BYTES = TILE_K * (KEY_PITCH + VALUE_PITCH), QUERIES_AT = STAGES * STAGE_BYTES;
static_assert(QUERIES_AT + TILE_Q * KEY_PITCH <= SHARED_BYTES && WARPS * TURN_BYTES <= SHARED_BYTES,
              "the host's layout of shared memory is smaller");

template <int ROWS, int ELEMENTS>
DEVICE void copy_rows(word to, const unsigned short *from, long long pitch, int first, int end) {
    constexpr int PIECES = 2 * ceiling(ELEMENTS, 16);
    UNROLL for (int round = 0; round < ceiling(ROWS * PIECES, THREADS); round++) {
        const word i = round * THREADS + threadIdx.x;
        const int row = i / PIECES, piece = i % PIECES;
        if (ROWS * PIECES % THREADS == 0 || row < ROWS)
            copy_async(to + row * (16 * PIECES + 16) + 16 * piece,
                       from + (first + row) * pitch + 8 * piece,
                       first + row < end && 8 * piece < ELEMENTS);
    }
}

struct queries {
    word fragments[FRAGMENTS][DEPTH_STEPS][4];
    float sums[FRAGMENTS][8 * VALUE_STEPS];
    softmax rows[FRAGMENTS];
};

/* One tile of PARTS times 16 keys. */
template <int PARTS, bool RAGGED>
DEVICE void attend(queries &q, int tile, const void *mask, bool masks) {
    const int lane = threadIdx.x % 32;
    const word stage = shared_base() + tile % STAGES * STAGE_BYTES;
    const word keys = stage + (lane / 16 * 8 + lane % 8) * KEY_PITCH + lane / 8 % 2 * 16;
    const word values = stage + TILE_K * KEY_PITCH + lane % 16 * VALUE_PITCH + lane / 16 * 16;
    float scores[FRAGMENTS][8 * PARTS] = {};
    word b[4];
    UNROLL for (int i = 0; i < DEPTH_STEPS * PARTS; i++) {
        const int step = i / PARTS, part = i % PARTS;
        load_matrices(b, keys + 16 * part * KEY_PITCH + 32 * step);
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
            warp_multiply(scores[f] + 8 * part, q.fragments[f][step], b[0], b[1]);
            warp_multiply(scores[f] + 8 * part + 4, q.fragments[f][step], b[2], b[3]);
        }
    }
    UNROLL for (int f = 0; f < FRAGMENTS; f++) {
        q.rows[f].load_mask<RAGGED>(scores[f], tile * TILE_K, mask, blockIdx.x / QUERY_TILES,
                                    masks);
        q.rows[f].weigh<RAGGED>(scores[f], tile * TILE_K);
        q.rows[f].rescale(q.sums[f]);
    }
    /* The weights' rounding errors do not average out over a few keys, so those get a second term.
     */
    UNROLL for (int term = 0; term < (KEYS <= 32 ? 2 : 1) * PARTS; term++) {
        const int part = term % PARTS;
        word a[FRAGMENTS][4];
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
            narrow_operand(a[f], scores[f] + 8 * part);
            UNROLL for (int i = 0; i < 8; i++) scores[f][8 * part + i] -=
                widen_half<OPERAND>(a[f][i / 2], i % 2);
        }
        UNROLL for (int step = 0; step < VALUE_STEPS; step++) {
            load_matrices_transposed(b, values + 16 * part * VALUE_PITCH + 32 * step);
            UNROLL for (int f = 0; f < FRAGMENTS; f++) {
                warp_multiply(q.sums[f] + 8 * step, a[f], b[0], b[1]);
                warp_multiply(q.sums[f] + 8 * step + 4, a[f], b[2], b[3]);
            }
        }
    }
}

TB_KERNEL(THREADS) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_query = blockIdx.x % QUERY_TILES * TILE_Q,
              warp_query = first_query + 16 * FRAGMENTS * warp;
    const long long head = blockIdx.x / QUERY_TILES % HEADS,
                    batch = blockIdx.x / (QUERY_TILES * HEADS);
    TB_PROLOGUE;
    const key_range<TILE_Q> keys(bounds, blockIdx.x / QUERY_TILES, first_query);
    const int tiles = keys.tiles;
    auto copy_tile = [&](int tile) {
        const word stage = shared_base() + tile % STAGES * STAGE_BYTES;
        if (tile < tiles) {
            copy_rows<TILE_K, DEPTH>(stage,
                                     k + batch * K_BATCH_PITCH + head / K_GROUP * K_HEAD_PITCH,
                                     K_ROW_PITCH, tile * TILE_K, KEYS);
            copy_rows<TILE_K, VALUE_DEPTH>(stage + TILE_K * KEY_PITCH,
                                           v + batch * V_BATCH_PITCH +
                                               head / V_GROUP * V_HEAD_PITCH,
                                           V_ROW_PITCH, tile * TILE_K, KEYS);
        }
        commit_copies();
    };
    constexpr int AHEAD = KEY_TILES <= STAGES ? KEY_TILES : STAGES - 1;
    copy_rows<TILE_Q, DEPTH>(shared_base() + QUERIES_AT,
                             q + batch * Q_BATCH_PITCH + head * Q_HEAD_PITCH, Q_ROW_PITCH,
                             first_query, QUERIES);
    UNROLL for (int tile = 0; tile < AHEAD; tile++) copy_tile(tile);

    queries mine = {};
    UNROLL for (int f = 0; f < FRAGMENTS; f++) mine.rows[f].query = warp_query + 16 * f + lane / 4;
    await_copies<AHEAD - 1>();
    __syncthreads();
    UNROLL for (int i = 0; i < FRAGMENTS * DEPTH_STEPS; i++) {
        const int f = i / DEPTH_STEPS, step = i % DEPTH_STEPS,
                  row = 16 * (FRAGMENTS * warp + f) + lane % 16;
        load_matrices(mine.fragments[f][step],
                      shared_base() + QUERIES_AT + row * KEY_PITCH + 32 * step + lane / 16 * 16);
    }
    _Pragma("unroll 1") for (int tile = 0; tile < tiles; tile++) {
        copy_tile(tile + AHEAD);
        if (warp_query < QUERIES && (KEYS % TILE_K == 0 || tile < KEY_TILES - 1))
            attend<TILE_K / 16, false>(mine, tile, mask, keys.masks(tile));
        else if (warp_query < QUERIES)
            attend<ceiling(KEYS - (KEY_TILES - 1) * TILE_K, 16), true>(mine, tile, mask,
                                                                       keys.masks(tile));
        await_copies<AHEAD - 1>();
        __syncthreads();
    }

    UNROLL for (int f = 0; f < FRAGMENTS; f++) {
        mine.rows[f].finish(mine.sums[f], shared_memory + warp * TURN_BYTES,
                            EMIT_INTO(batch * HEADS + head));
    }
}
