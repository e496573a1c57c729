/* Convolution of a picture with few channels, on tensor cores.
 *
 * A block copies its patch of the input, whatever its layout and width, into shared memory as
 * channels-last halves. One row of a window is then RUN neighbouring elements, and the warps read
 * their fragments from the patch as it lies. The weights come in the order of their fragments. */

constexpr int CHUNKS = TILE_N / 32, THREADS = 32 * WARPS, TILE_W = 16, TILE_H = WARPS * FRAGMENTS;
constexpr int TILES_W = ceiling(OUT_W, TILE_W), TILES_H = ceiling(OUT_H, TILE_H);
constexpr bool WHOLE_TILES = OUT_W % TILE_W == 0 && OUT_H % TILE_H == 0;
constexpr int PATCH_W = (TILE_W - 1) * STRIDE_W + SIZE_W;
constexpr int PATCH_H = (TILE_H - 1) * STRIDE_H + (SIZE_H - 1) * DILATION_H + 1;
constexpr int PATCH_PITCH = (TILE_W - 1) * STRIDE_W * PIXEL + RUN;
constexpr int STEPS = ceiling(SIZE_H * RUN, 16);
static_assert(2 * PATCH_H * PATCH_PITCH <= SHARED_BYTES, "the host's patch is smaller");

/* A thread keeps to one place along the input's lines, so that all its offsets are constants. */
constexpr int PLANES = CHANNELS_LAST ? 1 : PIXEL, LINE = PATCH_W * PIXEL / PLANES;
constexpr int ACROSS = least(LINE, THREADS), DOWN = THREADS / ACROSS;
constexpr int COPIES = ceiling(PATCH_H, DOWN) * PLANES,
              AT_ONCE = ceiling(COPIES, ceiling(COPIES, 42));

template <typename T> DEVICE void copy_patch(const T *image, int left, int top) {
    const int first_y = threadIdx.x / ACROSS;
    for (word along = threadIdx.x % ACROSS; along < LINE && first_y < DOWN; along += ACROSS) {
        const int x = along / (PIXEL / PLANES), channel = along % (PIXEL / PLANES);
        const bool inside = (word)(left + x) < IN_W && channel < CHANNELS;
        const T *from =
            image + ((left + x) * X_PITCH + (top + first_y) * Y_PITCH + channel * CHANNEL_PITCH);
        auto *to = (unsigned short *)shared_memory + first_y * PATCH_PITCH + x * PIXEL + channel;
        UNROLL for (int first = 0; first < COPIES; first += AT_ONCE) {
            packed<INPUT_KIND, 1> values[AT_ONCE];
            UNROLL for (int i = first; i < least(first + AT_ONCE, COPIES); i++) {
                const int y = i / PLANES * DOWN, plane = i % PLANES;
                values[i - first].load_or_zero(from + y * Y_PITCH + plane * CHANNEL_PITCH,
                                               inside && plane < CHANNELS &&
                                                   (word)(top + first_y + y) < IN_H);
            }
            UNROLL for (int i = first; i < least(first + AT_ONCE, COPIES); i++) {
                const int y = i / PLANES * DOWN, plane = i % PLANES;
                const auto &value = values[i - first];
                if (y + DOWN <= PATCH_H || first_y + y < PATCH_H)
                    to[y * PATCH_PITCH + plane] =
                        INPUT_KIND == OPERAND ? value.raw[0] : narrow_pair<OPERAND>(value[0], 0);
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

TB_KERNEL(THREADS) {
    const int lane = threadIdx.x % 32, first_row = threadIdx.x / 32 * FRAGMENTS;
    const int left = blockIdx.x % TILES_W * TILE_W, top = blockIdx.x / TILES_W % TILES_H * TILE_H;
    const int image = blockIdx.x / (TILES_W * TILES_H);
    DECLARE_FINISH;
    SET_COLUMNS(0, blockIdx.y * TILE_N);
    FETCH_BIASES;
    TB_PROLOGUE;
    copy_patch(activations + (long long)image * IMAGE_PITCH, left * STRIDE_W - PAD_W,
               top * STRIDE_H - PAD_H);
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
        int x = left + r % 2 * 8 + lane / 4, y = top + first_row + r / 2;
        rows[r] = x < OUT_W && y < OUT_H ? (image * OUT_H + y) * OUT_W + x : -1;
    }
    FETCH_RESIDUALS;
    __syncthreads();

    const word *corner = (const word *)shared_memory + lane % 4 +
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
    FINISH(sums);
}
