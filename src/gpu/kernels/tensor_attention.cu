/* Attention that never stores its scores. A warp keeps FRAGMENTS tiles of 16 queries in registers;
 * the keys and values pass by in tiles of 64, and the softmax is rescaled as its maximum grows. */

constexpr int THREADS = 32 * WARPS, TILE_Q = 16 * FRAGMENTS * WARPS, TILE_K = 64;
constexpr int QUERY_TILES = ceiling(QUERIES, TILE_Q), KEY_TILES = ceiling(KEYS, TILE_K);
constexpr int DEPTH_STEPS = ceiling(DEPTH, 16), VALUE_STEPS = ceiling(VALUE_DEPTH, 16);
/* Sixteen bytes more a row put eight rows into different banks. */
constexpr int KEY_PITCH = 32 * DEPTH_STEPS + 16, VALUE_PITCH = 32 * VALUE_STEPS + 16;
constexpr int STAGE_BYTES = TILE_K * (KEY_PITCH + VALUE_PITCH), QUERIES_AT = STAGES * STAGE_BYTES;
constexpr int RESULT_PITCH = 16 * VALUE_STEPS + 8;
static_assert(QUERIES_AT + TILE_Q * KEY_PITCH <= SHARED_BYTES &&
                  64 * WARPS * RESULT_PITCH <= SHARED_BYTES,
              "the host's layout of shared memory is smaller");
constexpr float LOG2_E = 1.4426950408889634f;
#define LOWEST __uint_as_float(0xff800000u)
/* Without a mask, a positive scale is applied inside the exponent. */
constexpr bool SCALES_LATE = !MASKED && SCALE > 0;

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

DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

struct queries {
    int first; /* of this thread's rows */
    word fragments[FRAGMENTS][DEPTH_STEPS][4];
    float sums[FRAGMENTS][8 * VALUE_STEPS];
    float peak[2 * FRAGMENTS], total[2 * FRAGMENTS];
};

/* Turns one row's scores into weights, in place. RAGGED: some keys may lie past the end. */
template <int PARTS, bool RAGGED, typename T>
DEVICE void soften(queries &q, float (&scores)[8 * PARTS], int r, int first_key, const T *mask) {
    const int query = q.first + 8 * r;
    float peak = q.peak[r];
    UNROLL for (int i = 0; i < 4 * PARTS; i++) {
        float &score = scores[i / 2 * 4 + r % 2 * 2 + i % 2];
        const int key = first_key + i / 2 * 8 + 2 * (threadIdx.x % 4) + i % 2;
        if (!SCALES_LATE)
            score *= SCALE;
#if MASKED
        if (query < QUERIES && (!RAGGED || key < KEYS)) {
            T bits = mask[(long long)query * MASK_ROW_PITCH + (long long)key * MASK_COLUMN_PITCH];
            score += MASK_KIND == KIND_F32 ? (float)bits : widen_half<MASK_KIND>((word)bits, 0);
        }
#endif
        if ((RAGGED && key >= KEYS) || (CAUSAL && key > query))
            score = LOWEST;
        peak = fmaxf(peak, score);
    }
    peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(~0u, peak, 2));
    const float base = peak == LOWEST ? 0 : peak, unit = SCALES_LATE ? SCALE * LOG2_E : LOG2_E;
    const float shrink = power_of_two((q.peak[r] - base) * unit);
    q.peak[r] = peak;
    q.total[r] *= shrink;
    UNROLL for (int i = 0; i < 4 * VALUE_STEPS; i++) q.sums[r / 2][i / 2 * 4 + r % 2 * 2 + i % 2] *=
        shrink;
    UNROLL for (int i = 0; i < 4 * PARTS; i++) {
        float &score = scores[i / 2 * 4 + r % 2 * 2 + i % 2];
        score = power_of_two(SCALES_LATE ? score * unit - base * unit : (score - base) * unit);
        q.total[r] += score;
    }
}

/* One tile of PARTS times 16 keys. */
template <int PARTS, bool RAGGED, typename T>
DEVICE void attend(queries &q, int tile, const T *mask) {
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
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++)
        soften<PARTS, RAGGED>(q, scores[r / 2], r, tile * TILE_K, mask);
    UNROLL for (int part = 0; part < PARTS; part++) {
        word a[FRAGMENTS][4];
        UNROLL for (int i = 0; i < 4 * FRAGMENTS; i++) {
            const float *pair = scores[i / 4] + 8 * part + 2 * (i % 4);
            a[i / 4][i % 4] = narrow_pair<OPERAND>(pair[0], pair[1]);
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

/* Writes one fragment's results to the warp's rows in shared memory. A query that may look at no
 * key gives zeros. */
DEVICE void normalise(const queries &q, int f, float *rows) {
    UNROLL for (int half = 0; half < 2; half++) {
        float total = q.total[2 * f + half];
        total += __shfl_xor_sync(~0u, total, 1);
        total += __shfl_xor_sync(~0u, total, 2);
        const float share = total == 0 ? 0 : __fdividef(1, total);
        float *row =
            rows + (8 * half + threadIdx.x % 32 / 4) * RESULT_PITCH + 2 * (threadIdx.x % 4);
        UNROLL for (int i = 0; i < 2 * VALUE_STEPS; i++) {
            const float *pair = q.sums[f] + 4 * i + 2 * half;
            *(float2 *)(row + 8 * i) = {pair[0] * share, pair[1] * share};
        }
    }
}

TB_KERNEL(THREADS) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int first_query = blockIdx.x % QUERY_TILES * TILE_Q,
              warp_query = first_query + 16 * FRAGMENTS * warp;
    const long long head = blockIdx.x / QUERY_TILES % HEADS,
                    batch = blockIdx.x / (QUERY_TILES * HEADS);
    const int tiles = CAUSAL ? least(KEY_TILES, ceiling(first_query + TILE_Q, TILE_K)) : KEY_TILES;
#if MASKED
    const auto *bias = mask + MASK_HEAD(blockIdx.x / QUERY_TILES);
#else
    const float *bias = nullptr;
#endif
    auto copy_tile = [&](int tile) {
        const word stage = shared_base() + tile % STAGES * STAGE_BYTES;
        if (tile < tiles) {
            copy_rows<TILE_K, DEPTH>(stage, k + batch * K_BATCH_PITCH + head * K_HEAD_PITCH,
                                     K_ROW_PITCH, tile * TILE_K, KEYS);
            copy_rows<TILE_K, VALUE_DEPTH>(stage + TILE_K * KEY_PITCH,
                                           v + batch * V_BATCH_PITCH + head * V_HEAD_PITCH,
                                           V_ROW_PITCH, tile * TILE_K, KEYS);
        }
        commit_copies();
    };
    constexpr int AHEAD = KEY_TILES <= STAGES ? KEY_TILES : STAGES - 1;
    TB_PROLOGUE;
    copy_rows<TILE_Q, DEPTH>(shared_base() + QUERIES_AT,
                             q + batch * Q_BATCH_PITCH + head * Q_HEAD_PITCH, Q_ROW_PITCH,
                             first_query, QUERIES);
    UNROLL for (int tile = 0; tile < AHEAD; tile++) copy_tile(tile);

    queries mine = {warp_query + lane / 4};
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) mine.peak[r] = LOWEST;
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
            attend<TILE_K / 16, false>(mine, tile, bias);
        else if (warp_query < QUERIES)
            attend<ceiling(KEYS - (KEY_TILES - 1) * TILE_K, 16), true>(mine, tile, bias);
        await_copies<AHEAD - 1>();
        __syncthreads();
    }

    float *rows = (float *)shared_memory + 16 * warp * RESULT_PITCH;
    UNROLL for (int f = 0; f < FRAGMENTS; f++) {
        __syncwarp();
        normalise(mine, f, rows);
        __syncwarp();
        UNROLL for (int round = 0; round < VALUE_STEPS; round++) {
            const int i = 32 * round + lane, row = i / (2 * VALUE_STEPS),
                      column = i % (2 * VALUE_STEPS) * 8;
            const int query = warp_query + 16 * f + row;
            const float4 *from = (const float4 *)(rows + row * RESULT_PITCH + column);
            const float4 low = from[0], high = from[1];
            float result[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
            if (query < QUERIES && column < VALUE_DEPTH)
                TB_EPILOGUE((batch * HEADS + head) * QUERIES + query, column, result);
        }
    }
}
