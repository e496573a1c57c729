/* Runs the epilogue on a thread's sums, straight from registers to global memory.
 *
 * A tensor core leaves each thread two neighbouring columns out of every eight. The weights'
 * columns are permuted when they are packed, so that a thread gets pieces of NEIGHBOURS columns
 * instead, which are 16 bytes of the usual result: stores need no trip through shared memory. A
 * thread works on its SHARE of one strip of 32 or 64 columns at a time.
 *
 * Some of the epilogue's loads may be made before the main loop, to hide their latency: `bias`, a
 * value a column, and `residual`, a value an element. Products of bytes also have scales for their
 * columns, which would take too many registers. These VECTORS wait in shared memory. */

constexpr int SHARE = NEIGHBOURS < 8 ? 8 : NEIGHBOURS;
#define STRIPS (8 * CHUNKS / SHARE)

/* How far column i of a thread's share of strip c lies from its first. */
DEVICE constexpr int column_offset(int c, int i) {
    return 4 * SHARE * c + i / NEIGHBOURS * 4 * NEIGHBOURS + i % NEIGHBOURS;
}

/* A thread's values of one strip. */
template <int KIND> struct strip_values { packed<KIND, NEIGHBOURS> pieces[SHARE / NEIGHBOURS]; };

#define LOAD_STRIP(values, from, c, wanted)                    \
    UNROLL for (int i = 0; i < SHARE; i += NEIGHBOURS)(values) \
        .pieces[i / NEIGHBOURS]                                \
        .load_or_zero((from) + column_offset(c, i), (wanted) && HAS_COLUMN(column_offset(c, i)))

/* Puts a piece among the values that the epilogue is given. Bytes stay four to a word. */
template <int KIND> DEVICE void give(float *given, const packed<KIND, NEIGHBOURS> &piece) {
    UNROLL for (int i = 0; i < (piece.SIZE == 1 ? NEIGHBOURS / 4 : NEIGHBOURS); i++) given[i] =
        piece.SIZE == 1 ? __uint_as_float(piece.raw[i]) : piece[i];
}

/* Each of `threads` copies its part of `count` floats to shared memory; past `left` they are zeros.
 * The four threads that share a row then find their pieces in different banks. The copies go
 * through L1, or all warps of the GPU would queue at the few lines of L2. */
DEVICE void stage_vector(word to, const float *from, int count, int left, int thread, int threads) {
    constexpr int EACH = NEIGHBOURS / 4;
    UNROLL for (int first = 0; 4 * first < count; first += threads) {
        const word i = first + thread,
                   place = i / NEIGHBOURS * NEIGHBOURS + i % EACH * 4 + i / EACH % 4;
        if (4 * i < count)
            asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(to + 16 * place),
                         "l"(from + 4 * i), "r"(4 * (int)i < left ? 16 : 0)
                         : "memory");
    }
}

/* A thread's share of strip c, from `count` staged vectors of `length`. */
DEVICE void read_vectors(float *given, int at, int count, int length, int c) {
    UNROLL for (int i = 0; i < count * NEIGHBOURS; i += 4) {
        const int v = i / NEIGHBOURS, place = v * length + 4 * SHARE * c + 4 * (i % NEIGHBOURS);
        const float4 four =
            *(const float4 *)(shared_memory + at + 4 * place + threadIdx.x % 4 * 16);
        given[i] = four.x, given[i + 1] = four.y, given[i + 2] = four.z, given[i + 3] = four.w;
    }
}

#if EARLY_BIAS || EARLY_VECTORS || EARLY_RESIDUAL
#define CALL_EPILOGUE(row, column, result, given) TB_EPILOGUE(row, column, result, given, nullptr)
#else
#define CALL_EPILOGUE(row, column, result, given) TB_EPILOGUE(row, column, result)
#endif

/* These are macros because the epilogue needs the kernel's arguments in scope. Each warp has
 * FRAGMENTS tiles of 16 rows by CHUNKS of 32 columns; a thread has two rows of each. */
#define DECLARE_EPILOGUE                                                   \
    int rows[2 * FRAGMENTS];  /* negative where there is nothing to do */  \
    int column, group_column; /* the first: in the result, in its group */ \
    strip_values<EARLY_BIAS_KIND> biases[STRIPS];                          \
    strip_values<RESIDUAL_KIND> residuals[2 * FRAGMENTS][STRIPS]

#define SET_COLUMNS(group, first)                            \
    group_column = (first) + NEIGHBOURS * (threadIdx.x % 4); \
    column = (group)*FILTERS + group_column

/* The kernel says in WHOLE_TILES whether every row of every tile exists. */
#define HAS_ROW(r) (WHOLE_TILES || rows[r] >= 0)
#define HAS_COLUMN(offset) (FILTERS % TILE_N == 0 || group_column + (offset) < FILTERS)

/* Each warp has a copy of its own, at the end of shared memory, so no barrier is needed. */
#if EARLY_VECTORS
#define VECTORS_AT (SHARED_BYTES - (threadIdx.x / 32 + 1) * (EARLY_VECTORS * 128 * CHUNKS))
#define FETCH_VECTORS                                                                          \
    const float *const all_vectors[] = {EARLY_VECTOR_LIST};                                    \
    const int before_own = NEIGHBOURS * (threadIdx.x % 4);                                     \
    if (!EARLY_VECTORS_CONSTANT)                                                               \
        TB_PROLOGUE;                                                                           \
    __syncwarp();                                                                              \
    UNROLL for (int v = 0; v < EARLY_VECTORS; v++) stage_vector(                               \
        shared_base() + VECTORS_AT + v * 128 * CHUNKS, all_vectors[v] + (column - before_own), \
        32 * CHUNKS, FILTERS % TILE_N ? FILTERS - (group_column - before_own) : TILE_N,        \
        threadIdx.x % 32, 32);                                                                 \
    commit_copies()
#else
#define VECTORS_AT 0
#define FETCH_VECTORS
#endif

#if EARLY_BIAS
#define FETCH_BIASES \
    UNROLL for (int c = 0; c < STRIPS; c++) LOAD_STRIP(biases[c], bias + column, c, true)
#else
#define FETCH_BIASES
#endif

/* The first EARLY_RESIDUAL strips come before the main loop. Each strip that is finished frees the
 * registers for two more. */
#if EARLY_RESIDUAL
#define FETCH_RESIDUAL_STRIPS(first, count)                                          \
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {                                 \
        const auto *from = residual + RESIDUAL_ROW(rows[r]) + column;                \
        UNROLL for (int at = (first); at < least((first) + (count), STRIPS); at++) { \
            LOAD_STRIP(residuals[r][at], from, at, HAS_ROW(r));                      \
        }                                                                            \
    }
/* Only as far as the cache, for a kernel that has no registers for them yet. */
#define PREFETCH_RESIDUALS                                                                   \
    UNROLL for (int n = 0; n < 2 * FRAGMENTS * CHUNKS; n++) {                                \
        const int r = n / CHUNKS, offset = 32 * (n % CHUNKS);                                \
        if (HAS_ROW(r) && HAS_COLUMN(offset))                                                \
            asm volatile("prefetch.global.L2 [%0];" ::"l"(residual + RESIDUAL_ROW(rows[r]) + \
                                                          column + offset));                 \
    }
#else
#define PREFETCH_RESIDUALS
#define FETCH_RESIDUAL_STRIPS(first, count)
#endif
#define FETCH_RESIDUALS FETCH_RESIDUAL_STRIPS(0, EARLY_RESIDUAL)

/* Column i of a thread's share, in its row r and strip c. */
#define SUM_OF(sums, r, c, i) \
    (sums)[(r) / 2][2 * SHARE * (c) + 4 * ((i) / 2) + 2 * ((r) % 2) + (i) % 2]

/* Thread g of each eight that share their columns gets column g of all their rows. */
DEVICE void transpose_in_warp(sum (&values)[8]) {
    UNROLL for (int bit = 1; bit < 8; bit *= 2) {
        const bool upper = threadIdx.x / 4 & bit;
        UNROLL for (int i = 0; i < 8; i++) {
            if (i & bit)
                continue;
            const sum got = __shfl_xor_sync(~0u, upper ? values[i] : values[i + bit], 4 * bit);
            values[i] = upper ? got : values[i];
            values[i + bit] = upper ? values[i + bit] : got;
        }
    }
}

#if TRANSPOSED
/* Rows that start anywhere are stored an element at a time, a warp's 32 side by side. */
#define RUN_EPILOGUE(sums)                                                                     \
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {                                           \
        const int own = threadIdx.x % 32 / 4;                                                  \
        int all_rows[8];                                                                       \
        UNROLL for (int i = 0; i < 8; i++) all_rows[i] = __shfl_sync(~0u, rows[r], 4 * i);     \
        UNROLL for (int c = 0; c < CHUNKS; c++) {                                              \
            sum result[8];                                                                     \
            TB_epilogue_loads loads[8];                                                        \
            UNROLL for (int i = 0; i < 8; i++) {                                               \
                result[i] = SUM_OF(sums, r, c, i);                                             \
                if ((WHOLE_TILES || all_rows[i] >= 0) && HAS_COLUMN(column_offset(c, own)))    \
                    TB_EPILOGUE_FETCH(all_rows[i], column + column_offset(c, own), loads + i); \
            }                                                                                  \
            transpose_in_warp(result);                                                         \
            UNROLL for (int i = 0; i < 8; i++) {                                               \
                if ((WHOLE_TILES || all_rows[i] >= 0) && HAS_COLUMN(column_offset(c, own)))    \
                    TB_EPILOGUE_FINISH(all_rows[i], column + column_offset(c, own), loads + i, \
                                       (result + i));                                          \
            }                                                                                  \
        }                                                                                      \
    }
#else
#define RUN_EPILOGUE(sums)                                                                     \
    if (EARLY_VECTORS) {                                                                       \
        await_copies<0>();                                                                     \
        __syncwarp();                                                                          \
    }                                                                                          \
    UNROLL for (int c = 0; c < STRIPS; c++) {                                                  \
        if (c) {                                                                               \
            FETCH_RESIDUAL_STRIPS(EARLY_RESIDUAL + 2 * (c - 1), 2)                             \
        }                                                                                      \
        float given[(EARLY_VECTORS + 2) * NEIGHBOURS],                                         \
            *after = given + EARLY_VECTORS * NEIGHBOURS;                                       \
        read_vectors(given, VECTORS_AT, EARLY_VECTORS, 32 * CHUNKS, c);                        \
        UNROLL for (int n = 0; n < 2 * FRAGMENTS * SHARE; n += WIDTH) {                        \
            const int r = n / SHARE, i = n % SHARE;                                            \
            sum result[WIDTH];                                                                 \
            UNROLL for (int l = 0; l < WIDTH; l++) result[l] = SUM_OF(sums, r, c, i + l);      \
            if (EARLY_BIAS)                                                                    \
                give(after, biases[c].pieces[i / NEIGHBOURS]);                                 \
            if (EARLY_RESIDUAL)                                                                \
                give(after + EARLY_BIAS * NEIGHBOURS, residuals[r][c].pieces[i / NEIGHBOURS]); \
            if (HAS_ROW(r) && HAS_COLUMN(column_offset(c, i)))                                 \
                CALL_EPILOGUE(rows[r], column + column_offset(c, i), result, given);           \
        }                                                                                      \
    }
#endif
