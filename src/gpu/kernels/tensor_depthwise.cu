/* Depthwise convolution. A thread keeps the weights of WIDTH channels in registers and walks down
 * a tile of TILE_H by TILE_W results. It reads each input row once, AHEAD rows before it needs it,
 * and adds it into every result row that it touches. */

constexpr int TILES_W = ceiling(OUT_W, TILE_W), TILES_H = ceiling(OUT_H, TILE_H);
constexpr int SPAN_W = (TILE_W - 1) * STRIDE_W + SIZE_W, SPAN_H = (TILE_H - 1) * STRIDE_H + SIZE_H;
constexpr int SLABS = FILTERS / WIDTH / SLAB;
constexpr long long TASKS = (long long)IMAGES * SLABS * TILES_H * TILES_W * SLAB;

/* Whether position i of a tile's span can lie outside the input, in the first or the last tile. */
__host__ __device__ constexpr bool may_miss(int i, int pad, int last_start, int size) {
    return i < pad || last_start - pad + i >= size;
}

template <typename T>
DEVICE void load_row(packed<OPERAND, WIDTH> (&row)[SPAN_W], const T *corner, int left, int top,
                     int y) {
    bool inside =
        !may_miss(y, PAD_H, (TILES_H - 1) * TILE_H * STRIDE_H, IN_H) || (word)(top + y) < IN_H;
    UNROLL for (int x = 0; x < SPAN_W; x++) {
        bool beside =
            may_miss(x, PAD_W, (TILES_W - 1) * TILE_W * STRIDE_W, IN_W) && (word)(left + x) >= IN_W;
        row[x].load_or_zero(corner + (y * IN_W + x) * FILTERS, inside && !beside);
    }
}

TB_KERNEL(THREADS) {
    /* Neighbouring threads take a slab of channels, then neighbouring tiles, which share input. */
    const word task = (BACKWARDS ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * THREADS + threadIdx.x;
    const word tile = task / SLAB % (TILES_W * TILES_H), rest = task / (SLAB * TILES_W * TILES_H);
    const int column = (rest % SLABS * SLAB + task % SLAB) * WIDTH, image = rest / SLABS;
    const int first_x = tile % TILES_W * TILE_W, first_y = tile / TILES_W * TILE_H;
    const int left = first_x * STRIDE_W - PAD_W, top = first_y * STRIDE_H - PAD_H;
    if (!CONSTANT_WEIGHTS)
        TB_PROLOGUE;
    packed<KIND_F32, WIDTH> taps[SIZE_H][SIZE_W];
    UNROLL for (int i = 0; i < SIZE_H * SIZE_W; i++) {
        taps[i / SIZE_W][i % SIZE_W].load(weights + i * FILTERS + column);
    }
    float given[WIDTH];
#if EARLY_BIAS
    packed<BIAS_KIND, WIDTH> biases;
    biases.load(bias + column);
    UNROLL for (int c = 0; c < WIDTH; c++) given[c] = biases[c];
#endif
    TB_PROLOGUE;
    if (TASKS % THREADS && task >= TASKS)
        return;

    const auto *corner =
        activations + (((long long)image * IN_H + top) * IN_W + left) * FILTERS + column;
    const int first_row = (image * OUT_H + first_y) * OUT_W + first_x;
    packed<OPERAND, WIDTH> input[SPAN_H][SPAN_W];
    float sums[TILE_H][TILE_W][WIDTH] = {};
    UNROLL for (int y = 0; y < least(AHEAD, SPAN_H); y++) load_row(input[y], corner, left, top, y);
    UNROLL for (int y = 0; y < SPAN_H; y++) {
        if (y + AHEAD < SPAN_H)
            load_row(input[y + AHEAD], corner, left, top, y + AHEAD);
        float line[SPAN_W][WIDTH];
        UNROLL for (int i = 0; i < SPAN_W * WIDTH; i++) line[i / WIDTH][i % WIDTH] =
            input[y][i / WIDTH][i % WIDTH];
        UNROLL for (int tap_y = SIZE_H - 1; tap_y >= 0; tap_y--) {
            const int out_y = (y - tap_y) / STRIDE_H;
            if (y < tap_y || (y - tap_y) % STRIDE_H || out_y >= TILE_H)
                continue;
            UNROLL for (int i = 0; i < SIZE_W * TILE_W * WIDTH; i++) {
                const int c = i % WIDTH, x = i / WIDTH % TILE_W, tap_x = i / (WIDTH * TILE_W);
                sums[out_y][x][c] += line[x * STRIDE_W + tap_x][c] * taps[tap_y][tap_x][c];
            }
            UNROLL for (int x = 0; tap_y == SIZE_H - 1 && x < TILE_W; x++) {
                if ((OUT_H % TILE_H == 0 || first_y + out_y < OUT_H) &&
                    (OUT_W % TILE_W == 0 || first_x + x < OUT_W))
                    CALL_EPILOGUE(first_row + out_y * OUT_W + x, column, sums[out_y][x], given);
            }
        }
    }
}
