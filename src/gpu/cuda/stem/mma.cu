/* Convolution of a picture with few channels, on tensor cores.
 *
 * A block copies its patch of the input, whatever its layout and width, into shared memory as
 * channels-last halves. One row of a window is then RUN neighbouring elements, and the warps read
 * their fragments from the patch as it lies. The weights come in the order of their fragments.
 *
 * If a max pool follows, tiles overlap so that each holds whole windows, and only the maxima are
 * stored. */

constexpr int CHUNKS = TILE_N / 32, THREADS = 32 * WARPS, TILE_W = 16, TILE_H = WARPS * FRAGMENTS;
/* Without a pool, its sizes are those of one that changes nothing. */
constexpr int POOLS_W = (TILE_W - POOL_SIZE_W) / POOL_STRIDE_W + 1;
constexpr int POOLS_H = (TILE_H - POOL_SIZE_H) / POOL_STRIDE_H + 1;
#define TILES_W ceiling(POOL_OUT_W, POOLS_W)
#define TILES_H ceiling(POOL_OUT_H, POOLS_H)
constexpr bool WHOLE_TILES = !POOLED && TB_WHOLE(OUT_W, TILE_W) && TB_WHOLE(OUT_H, TILE_H);
constexpr int HELD_PITCH = 2 * TILE_N + 16, PATCH_AT = POOLED ? TILE_H * TILE_W * HELD_PITCH : 0;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + SIZE_W;
constexpr int PATCH_H = (TILE_H - 1) * STRIDE_H + (SIZE_H - 1) * DILATION_H + 1;
constexpr int PATCH_PITCH = (TILE_W - 1) * STRIDE_W * PIXEL + RUN;
constexpr int STEPS = ceiling(SIZE_H * RUN, 16);
static_assert(PATCH_AT + 2 * PATCH_H * PATCH_PITCH <= SHARED_BYTES, "the host's patch is smaller");

/* A thread keeps to one place along the input's lines, so that all its offsets are constants. */
constexpr int PLANES = CHANNELS_LAST ? 1 : PIXEL, LINE = PATCH_W * PIXEL / PLANES;
constexpr int ACROSS = least(LINE, THREADS), DOWN = THREADS / ACROSS;
constexpr int COPIES = ceiling(PATCH_H, DOWN) * PLANES,
              AT_ONCE = ceiling(COPIES, ceiling(COPIES, 42));

template <typename T> DEVICE void copy_patch(TB_PARAMS const T *image, int left, int top) {
    const int first_y = threadIdx.x / ACROSS;
    for (word along = threadIdx.x % ACROSS; along < LINE && first_y < DOWN; along += ACROSS) {
        const int x = along / (PIXEL / PLANES), channel = along % (PIXEL / PLANES);
        const bool inside = (word)(left + x) < IN_W && channel < CHANNELS;
        const T *from =
            image + ((left + x) * X_PITCH + (top + first_y) * Y_PITCH + channel * CHANNEL_PITCH);
        auto *to = (unsigned short *)(shared_memory + PATCH_AT) + first_y * PATCH_PITCH +
                   x * PIXEL + channel;
        UNROLL for (int first = 0; first < COPIES; first += AT_ONCE) {
            input_element values[AT_ONCE];
            UNROLL for (int i = first; i < least(first + AT_ONCE, COPIES); i++) {
                const int y = i / PLANES * DOWN, plane = i % PLANES;
                values[i - first].load(from + y * Y_PITCH + plane * CHANNEL_PITCH,
                                       inside && plane < CHANNELS &&
                                           (word)(top + first_y + y) < IN_H);
            }
            UNROLL for (int i = first; i < least(first + AT_ONCE, COPIES); i++) {
                const int y = i / PLANES * DOWN, plane = i % PLANES;
                const auto &value = values[i - first];
                if (y + DOWN <= PATCH_H || first_y + y < PATCH_H)
                    to[y * PATCH_PITCH + plane] =
                        INPUT_KIND == OPERAND && !QUANTIZED
                            ? value.stored.raw[0]
                            : narrow_pair<OPERAND>(value.value(TB_ARGS 0), 0);
            }
        }
    }
}

/* Elements k and k + 1 of a pixel's window, for k = first + 2 * (lane % 4). What lies past the
 * window is cleared: its weight is zero, but it might be infinite. */
DEVICE word window_pair(const word *pixel, int first) {
    const int along = first % RUN, left = SIZE_W * PIXEL - along - 2 * (threadIdx.x % 4);
    if (first >= SIZE_H * RUN)
        return 0;
    word pair = pixel[(first / RUN * DILATION_H * PATCH_PITCH + along) / 2];
    return along + 8 <= SIZE_W * PIXEL ? pair : pair & (left > 1 ? ~0u : left > 0 ? 0xffffu : 0);
}

#if POOLED
/* The epilogue's results for a thread's row r and chunk c go to shared memory. */
DEVICE void hold(const float (&values)[8], int r, int c) {
    const int pixel = (threadIdx.x / 32 * 2 * FRAGMENTS + r) * 8 + threadIdx.x % 32 / 4;
    *(uint4 *)(shared_memory + pixel * HELD_PITCH + 64 * c +
               threadIdx.x % 4 * 16) = {pair_to_pool(values, 0), pair_to_pool(values, 1),
                                        pair_to_pool(values, 2), pair_to_pool(values, 3)};
}

#undef CALL_EPILOGUE
#define CALL_EPILOGUE(row, column, result, given)       \
    do {                                                \
        float taken[8];                                 \
        TB_EPILOGUE(row, column, result, given, taken); \
        hold(taken, r, c);                              \
    } while (0)

template <typename T> DEVICE void store_maxima(T *image, int first_x, int first_y) {
    constexpr word PIECES = TILE_N / 8;
    for (word i = threadIdx.x; i < POOLS_H * POOLS_W * PIECES; i += THREADS) {
        const int x = i / PIECES % POOLS_W, y = i / (PIECES * POOLS_W);
        const int column = blockIdx.y * TILE_N + i % PIECES * 8;
        if (first_x + x >= POOL_OUT_W || first_y + y >= POOL_OUT_H || column >= FILTERS)
            continue;
        const char *corner = shared_memory +
                             (y * POOL_STRIDE_H * TILE_W + x * POOL_STRIDE_W) * HELD_PITCH +
                             i % PIECES * 16;
        uint4 most = {LOWEST_PAIR, LOWEST_PAIR, LOWEST_PAIR, LOWEST_PAIR};
        UNROLL for (int tap = 0; tap < POOL_SIZE_H * POOL_SIZE_W; tap++) {
            const int dx = tap % POOL_SIZE_W, dy = tap / POOL_SIZE_W;
            if ((word)((first_x + x) * POOL_STRIDE_W - POOL_PAD_W + dx) >= OUT_W ||
                (word)((first_y + y) * POOL_STRIDE_H - POOL_PAD_H + dy) >= OUT_H)
                continue;
            const uint4 held = *(const uint4 *)(corner + (dy * TILE_W + dx) * HELD_PITCH);
            most = {greater_pair(most.x, held.x), greater_pair(most.y, held.y),
                    greater_pair(most.z, held.z), greater_pair(most.w, held.w)};
        }
        T *to = image + ((long long)(first_y + y) * POOL_OUT_W + first_x + x) * FILTERS + column;
        if (POOLS_BYTES)
            *(uint2 *)to = {pooled_bytes(most.x, most.y), pooled_bytes(most.z, most.w)};
        else
            *(uint4 *)to = most;
    }
}
#endif

TB_KERNEL(THREADS) {
    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * FRAGMENTS;
    const int first_x = blockIdx.x % TILES_W * POOLS_W,
              first_y = blockIdx.x / TILES_W % TILES_H * POOLS_H;
    const int left = first_x * POOL_STRIDE_W - POOL_PAD_W,
              top = first_y * POOL_STRIDE_H - POOL_PAD_H;
    const int image = blockIdx.x / (TILES_W * TILES_H);
    DECLARE_EPILOGUE;
    SET_COLUMNS(0, blockIdx.y * TILE_N);
    FETCH_BIASES;
    TB_PROLOGUE;
    copy_patch(TB_ARGS activations + (long long)image * IMAGE_PITCH, left * STRIDE_W - PAD_W,
               top * STRIDE_H - PAD_H);
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
        int x = left + r % 2 * 8 + lane / 4, y = top + first_row + r / 2;
        rows[r] = (word)x < OUT_W && (word)y < OUT_H ? (image * OUT_H + y) * OUT_W + x : -1;
    }
    __syncthreads();

    const word *corner = (const word *)(shared_memory + PATCH_AT) + lane % 4 +
                         (first_row * STRIDE_H * PATCH_PITCH + lane / 4 * STRIDE_W * PIXEL) / 2;
    const uint4 *fragments = (const uint4 *)weights + blockIdx.y * STEPS * CHUNKS * 64 + lane;
    float sums[FRAGMENTS][16 * CHUNKS] = {};
    UNROLL for (int step = 0; step < STEPS; step++) {
        word a[FRAGMENTS][4];
        UNROLL for (int i = 0; i < 4 * FRAGMENTS; i++) {
            int moved = i / 4 * STRIDE_H * PATCH_PITCH + i % 2 * 8 * STRIDE_W * PIXEL;
            a[i / 4][i % 4] = window_pair(corner + moved / 2, 16 * step + i % 4 / 2 * 8);
        }
        UNROLL for (int n = 0; n < 2 * CHUNKS; n++) {
            const uint4 *at = fragments + (step * 2 * CHUNKS + n) * 32;
            uint4 b = CONSTANT_WEIGHTS ? __ldg(at) : *at;
            UNROLL for (int f = 0; f < FRAGMENTS; f++) {
                warp_multiply(sums[f] + 8 * n, a[f], b.x, b.y);
                warp_multiply(sums[f] + 8 * n + 4, a[f], b.z, b.w);
            }
        }
    }
    RUN_EPILOGUE(sums);
#if POOLED
    __syncthreads();
    store_maxima(pooled + (long long)image * POOL_OUT_H * POOL_OUT_W * FILTERS, first_x, first_y);
#endif
}
