/* One thread's share of a depthwise convolution. It keeps the weights of WIDTH channels in
 * registers and walks down a tile of TILE_H by TILE_W results. It reads each input row once, AHEAD
 * rows before it needs it, and adds it into every result row that it touches. Integers are
 * added as floats too, which hold every sum of 81 taps exactly.
 *
 *   FILL            what a tap outside the picture reads
 *   SUMMED          it also stores the sum of its results, for the pooling that follows
 *   OPEN_H, OPEN_W  that side is an argument, so any place of a tile may lie outside */
constexpr int SPAN_W = (TILE_W - 1) * STRIDE_W + SIZE_W, SPAN_H = (TILE_H - 1) * STRIDE_H + SIZE_H;

#if SUMMED
#define TOTALS totals
#else
#define TOTALS nullptr
#endif
#if EARLY_BIAS
#define BIASES bias
#else
#define BIASES weights
#endif

/* Whether a place in the span is a zero for every tile, as where one tile is the whole picture. */
__host__ __device__ constexpr bool is_padding(bool open, int i, int tiles, int pad, int size) {
    return !FILL && !open && tiles == 1 && (i < pad || i - pad >= size);
}

struct slider {
    int image, first_y, first_x, column;
    packed<KIND_F32, WIDTH> taps[SIZE_H][SIZE_W];
    packed<EARLY_BIAS_KIND, WIDTH> biases;

    template <typename T> DEVICE void fetch(const float *weights, const T *all_biases) {
        UNROLL for (int i = 0; i < SIZE_H * SIZE_W; i++) {
            taps[i / SIZE_W][i % SIZE_W].load(weights + i * FILTERS + column);
        }
        if (EARLY_BIAS)
            biases.load(all_biases + column);
    }

    /* read(row, y) fills one row of the tile's span. */
    template <typename Read> DEVICE void slide(TB_PARAMS float *tile_sums, Read read) const {
        const int first_row = (image * OUT_H + first_y) * OUT_W + first_x;
        packed<OPERAND, WIDTH> input[SPAN_H][SPAN_W];
        float sums[TILE_H][TILE_W][WIDTH] = {}, given[WIDTH], total[WIDTH] = {};
        /* Adding -0 costs nothing. */
        UNROLL for (int c = 0; EARLY_BIAS && c < WIDTH; c++) {
            given[c] = EARLY_BIAS_ADDS ? -0.0f : biases[c];
            UNROLL for (int i = 0; EARLY_BIAS_ADDS && i < TILE_H * TILE_W; i++)
                sums[i / TILE_W][i % TILE_W][c] = biases[c];
        }
        UNROLL for (int y = 0; y < least(AHEAD, SPAN_H); y++) read(input[y], y);
        UNROLL for (int y = 0; y < SPAN_H; y++) {
            if (y + AHEAD < SPAN_H)
                read(input[y + AHEAD], y + AHEAD);
            float line[SPAN_W][WIDTH];
            UNROLL for (int i = 0; i < SPAN_W * WIDTH; i++) line[i / WIDTH][i % WIDTH] =
                input[y][i / WIDTH][i % WIDTH];
            UNROLL for (int tap_y = SIZE_H - 1; tap_y >= 0; tap_y--) {
                const int out_y = (y - tap_y) / STRIDE_H;
                if (y < tap_y || (y - tap_y) % STRIDE_H || out_y >= TILE_H)
                    continue;
                UNROLL for (int i = 0; i < SIZE_W * TILE_W * WIDTH; i++) {
                    const int c = i % WIDTH, x = i / WIDTH % TILE_W, tap_x = i / (WIDTH * TILE_W);
                    if (!is_padding(OPEN_H, y, TILES_H, PAD_H, IN_H) &&
                        !is_padding(OPEN_W, x * STRIDE_W + tap_x, TILES_W, PAD_W, IN_W))
                        sums[out_y][x][c] += line[x * STRIDE_W + tap_x][c] * taps[tap_y][tap_x][c];
                }
                UNROLL for (int x = 0; tap_y == SIZE_H - 1 && x < TILE_W; x++) {
                    const int row = first_row + out_y * OUT_W + x;
                    if (((OPEN_H || OUT_H % TILE_H) && first_y + out_y >= OUT_H) ||
                        ((OPEN_W || OUT_W % TILE_W) && first_x + x >= OUT_W))
                        continue;
#if SUMMED
                    float taken[WIDTH];
                    TB_EPILOGUE(row, column, sums[out_y][x], given, taken);
                    UNROLL for (int c = 0; c < WIDTH; c++) total[c] += taken[c];
#else
                    CALL_EPILOGUE(row, column, sums[out_y][x], given);
#endif
                }
            }
        }
        const int tile = (image * TILES_H + first_y / TILE_H) * TILES_W + first_x / TILE_W;
        UNROLL for (int c = 0; SUMMED && c < WIDTH; c++) tile_sums[tile * FILTERS + column + c] =
            total[c];
    }
};
