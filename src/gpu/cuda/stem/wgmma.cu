/* A stem of stride 2 and its max pool, on Hopper.
 *
 * The patch lies in shared memory with four halves a pixel. The windows of neighbouring results
 * then start 16 bytes apart, which is just how wgmma reads an operand that is not swizzled: a row
 * of the patch is its own im2col matrix. The weights of 64 filters are the other operand, in
 * registers. So a thread gets two filters along a row of results, and pools them without memory.
 *
 * That widens the window to a multiple of four pixels, with weights of zero, which make a NaN of an
 * infinity or a NaN beside it. The epilogue and the pool keep a NaN, so a thread that has stored
 * one computes that pool again the plain way. */

constexpr int THREADS = 128, ROW_STEPS = ceiling(SIZE_W, 4), STEPS = SIZE_H * ROW_STEPS;
#define TILES_W ceiling(POOL_OUT_W, POOLS_W)
#define TILES_H ceiling(POOL_OUT_H, POOLS_H)
constexpr int TILE_H = 2 * (POOLS_H - 1) + POOL_SIZE_H, RUNS = TILE_W / 8;
constexpr int PATCH_H = 2 * (TILE_H - 1) + SIZE_H, PATCH_W = 2 * (TILE_W - 1) + 4 * ROW_STEPS;
constexpr int ROWS_AT_ONCE = ceiling(PATCH_H, ceiling(PATCH_H *CHANNELS, 72));
static_assert(8 * PATCH_H * PATCH_W <= SHARED_BYTES, "the host's patch is smaller");

template <typename T> DEVICE void copy_patch(TB_PARAMS const T *image, int left, int top) {
    _Pragma("unroll 1") for (int x = threadIdx.x; x < PATCH_W; x += THREADS) {
        const T *from = image + ((left + x) * X_PITCH + top * Y_PITCH);
        UNROLL for (int first = 0; first < PATCH_H; first += ROWS_AT_ONCE) {
            input_element values[ROWS_AT_ONCE][4] = {};
            UNROLL for (int y = first; y < least(first + ROWS_AT_ONCE, PATCH_H); y++) {
                UNROLL for (int c = 0; c < CHANNELS; c++) {
                    values[y - first][c].load(from + y * Y_PITCH + c * CHANNEL_PITCH,
                                              (word)(left + x) < IN_W && (word)(top + y) < IN_H);
                }
            }
            UNROLL for (int y = first; y < least(first + ROWS_AT_ONCE, PATCH_H); y++) {
                const auto *pixel = values[y - first];
                *(uint2 *)(shared_memory + 8 * (y * PATCH_W + x)) = {
                    narrow_pair<OPERAND>(pixel[0].value(TB_ARGS 0), pixel[1].value(TB_ARGS 0)),
                    narrow_pair<OPERAND>(pixel[2].value(TB_ARGS 0), pixel[3].value(TB_ARGS 0))};
            }
        }
    }
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

DEVICE bool has_nan(word pair) {
    return isnan(widen_half<OPERAND>(pair, 0)) || isnan(widen_half<OPERAND>(pair, 1));
}

/* The thread's two filters at one result of the tile, from the patch and the packed weights. */
DEVICE void convolve_plainly(float (&result)[2], const unsigned short *weights, int x, int y) {
    const auto *corner = (const unsigned short *)shared_memory + 8 * (y * PATCH_W + x);
    _Pragma("unroll 1") for (word i = 0; i < SIZE_H * SIZE_W * CHANNELS; i++) {
        const word channel = i % CHANNELS, dx = i / CHANNELS % SIZE_W, dy = i / (CHANNELS * SIZE_W);
        const word step = blockIdx.y * STEPS + dy * ROW_STEPS + dx / 4, k = dx % 4 * 4 + channel;
        const unsigned short *own =
            weights + 8 * (step * THREADS + threadIdx.x / 4 * 4 + k % 8 / 2) + k / 8 * 4 + k % 2;
        const float value = widen(corner[4 * (dy * PATCH_W + dx) + channel]);
        UNROLL for (int f = 0; f < 2; f++) result[f] = fmaf(value, widen(own[2 * f]), result[f]);
    }
}

/* Goes over the pools that this thread has stored. */
DEVICE void mend_pools(TB_PARAMS unsigned short *image, const unsigned short *weights,
                       const float *given, int column, int first_x, int first_y) {
    _Pragma("unroll 1") for (int i = 0; i < POOLS_H * ceiling(POOLS_W, 4); i++) {
        const int x = i / POOLS_H * 4 + threadIdx.x % 4, y = i % POOLS_H;
        const int pool_x = first_x + x, pool_y = first_y + y;
        word *stored =
            (word *)(image + ((long long)pool_y * POOL_OUT_W + pool_x) * FILTERS + column);
        if (x >= POOLS_W || pool_x >= POOL_OUT_W || pool_y >= POOL_OUT_H || column >= FILTERS ||
            !has_nan(*stored))
            continue;
        word most = LOWEST_PAIR;
        _Pragma("unroll 1") for (int tap = 0; tap < POOL_SIZE_H * POOL_SIZE_W; tap++) {
            const int dx = tap % POOL_SIZE_W, dy = tap / POOL_SIZE_W;
            if ((word)(2 * pool_x - POOL_PAD_W + dx) >= OUT_W ||
                (word)(2 * pool_y - POOL_PAD_H + dy) >= OUT_H)
                continue;
            float result[2] = {}, taken[2];
            convolve_plainly(result, weights, 2 * x + dx, 2 * y + dy);
            TB_EPILOGUE(0, column, result, given, taken);
            most = greater_pair(most, narrow_pair<OPERAND>(taken[0], taken[1]));
        }
        *stored = most;
    }
}

/* Stores the pools of one row, given the maxima of its columns from `left` on, and raises
 * `greatest` to them. */
template <typename T>
DEVICE void store_pools(T *row, word (&columns)[2 * RUNS], int left, int pools, word &greatest) {
    const int member = threadIdx.x % 4;
    UNROLL for (int i = 0; i < 2 * RUNS; i++) {
        /* Only the first and the last tile have columns outside. */
        const int at = i / 2 * 8 + i % 2, last = 2 * (TILES_W - 1) * POOLS_W - POOL_PAD_W;
        if ((at < POOL_PAD_W || last + at + 6 >= OUT_W) && (word)(left + at + 2 * member) >= OUT_W)
            columns[i] = LOWEST_PAIR;
    }
    UNROLL for (int run = 0; 4 * run < POOLS_W; run++) {
        word most = greater_pair(columns[2 * run], columns[2 * run + 1]);
        if (POOL_SIZE_W == 3) {
            const word even = member || run == RUNS - 1 ? columns[2 * run]
                                                        : columns[least(2 * run + 2, 2 * RUNS - 1)];
            most = greater_pair(most, __shfl_sync(~0u, even, member + 1, 4));
        }
        T *to = row + (4 * run + member) * FILTERS;
        if (4 * run + member < pools && POOLS_BYTES)
            *(unsigned short *)to = pooled_bytes(most, most);
        else if (4 * run + member < pools)
            *(word *)to = most;
        greatest = greater_pair(greatest, most);
    }
}

TB_KERNEL(THREADS) {
    const int first_x = blockIdx.x % TILES_W * POOLS_W,
              first_y = blockIdx.x / TILES_W % TILES_H * POOLS_H;
    const int left = 2 * first_x - POOL_PAD_W, top = 2 * first_y - POOL_PAD_H;
    const int image = blockIdx.x / (TILES_W * TILES_H),
              column = blockIdx.y * 64 + threadIdx.x / 4 * 2;
    packed<OPERAND, 8> filters[STEPS];
    UNROLL for (int step = 0; step < STEPS; step++) filters[step].load(
        weights + 8 * ((blockIdx.y * STEPS + step) * THREADS + threadIdx.x));
    float given[2 * EARLY_VECTORS + 2];
#if EARLY_BIAS
    packed<EARLY_BIAS_KIND, 2> biases;
    biases.load_or_zero(bias + column, column < FILTERS);
    UNROLL for (int i = 0; i < 2; i++) given[2 * EARLY_VECTORS + i] = biases[i];
#endif
    TB_PROLOGUE;
#if EARLY_VECTORS
    const float *const vectors[] = {EARLY_VECTOR_LIST};
    UNROLL for (int i = 0; i < 2 * EARLY_VECTORS; i++) given[i] =
        column < FILTERS ? vectors[i / 2][column + i % 2] : 0;
#endif
    copy_patch(TB_ARGS activations + (long long)image * IMAGE_PITCH, 2 * left - PAD_W,
               2 * top - PAD_H);
    __syncthreads();

    /* Each word is this thread's two filters. */
    word columns[2 * RUNS], greatest = 0;
    UNROLL for (int i = 0; i < 2 * RUNS; i++) columns[i] = LOWEST_PAIR;
    _Pragma("unroll 1") for (int y = 0; y < TILE_H; y++) {
        word newest[2 * RUNS];
        UNROLL for (int i = 0; i < 2 * RUNS; i++) newest[i] = LOWEST_PAIR;
        if ((word)(top + y) < OUT_H) {
            const address row = unswizzled_at(shared_base() + 16 * PATCH_W * y, 16, 128);
            float sums[TILE_W / 2];
            begin_products();
            UNROLL for (int step = 0; step < STEPS; step++) {
                group_multiply(sums, filters[step].raw,
                               row + step / ROW_STEPS * PATCH_W / 2 + step % ROW_STEPS * 2, step);
            }
            commit_products();
            await_products<0>();
            pin(sums);
            UNROLL for (int i = 0; i < 2 * RUNS; i++) {
                float result[] = {sums[i / 2 * 4 + i % 2], sums[i / 2 * 4 + i % 2 + 2]}, taken[2];
                TB_EPILOGUE(0, column, result, given, taken);
                newest[i] = pair_to_pool(taken, 0);
            }
        }
        UNROLL for (int i = 0; i < 2 * RUNS; i++) columns[i] = greater_pair(columns[i], newest[i]);
        const int past = y - (POOL_SIZE_H - 1), pool_y = first_y + past / 2;
        if (past < 0 || past % 2)
            continue;
        store_pools(
            pooled + (((long long)image * POOL_OUT_H + pool_y) * POOL_OUT_W + first_x) * FILTERS +
                column,
            columns, left,
            pool_y < POOL_OUT_H && column < FILTERS ? least(POOLS_W, POOL_OUT_W - first_x) : 0,
            greatest);
        UNROLL for (int i = 0; i < 2 * RUNS; i++) columns[i] =
            POOL_SIZE_H == 3 ? newest[i] : LOWEST_PAIR;
    }
#if POOLED_KIND == OPERAND
    if (__builtin_expect(has_nan(greatest), false))
        mend_pools(TB_ARGS pooled + (long long)image * POOL_OUT_H * POOL_OUT_W * FILTERS, weights,
                   given, column, first_x, first_y);
#endif
}
