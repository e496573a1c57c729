/* Depthwise convolution from global memory. */

constexpr int SLABS = FILTERS / WIDTH / SLAB;
#define TASKS ((long long)IMAGES * SLABS * TILES_H * TILES_W * SLAB)

/* Whether position i of a tile's span can lie outside the input, in the first or the last tile. */
__host__ __device__ constexpr bool may_miss(bool open, int i, int pad, int last_start, int size) {
    return open || i < pad || last_start - pad + i >= size;
}

template <typename T>
DEVICE void load_row(packed<OPERAND, WIDTH> (&row)[SPAN_W], const T *corner, int left, int top,
                     int y) {
    bool inside = !may_miss(OPEN_H, y, PAD_H, (TILES_H - 1) * TILE_H * STRIDE_H, IN_H) ||
                  (word)(top + y) < IN_H;
    UNROLL for (int x = 0; x < SPAN_W; x++) {
        bool beside = may_miss(OPEN_W, x, PAD_W, (TILES_W - 1) * TILE_W * STRIDE_W, IN_W) &&
                      (word)(left + x) >= IN_W;
        row[x].load_or_fill(corner + (y * IN_W + x) * FILTERS, inside && !beside, FILL);
    }
}

TB_KERNEL(THREADS) {
    /* Neighbouring threads take a slab of channels, then neighbouring tiles, which share input. */
    const word task = (BACKWARDS ? gridDim.x - 1 - blockIdx.x : blockIdx.x) * THREADS + threadIdx.x;
    const word tile = TB_MOD(task / SLAB, TILES), rest = TB_DIV(task / SLAB, TILES);
    const int column = (rest % SLABS * SLAB + task % SLAB) * WIDTH, image = rest / SLABS;
    const int first_x = TB_MOD(tile, TILES_W) * TILE_W, first_y = TB_DIV(tile, TILES_W) * TILE_H;
    const int left = first_x * STRIDE_W - PAD_W, top = first_y * STRIDE_H - PAD_H;
    if (!CONSTANT_WEIGHTS)
        TB_PROLOGUE;
    slider own = {image, first_y, first_x, column};
    own.fetch(weights, BIASES);
    TB_PROLOGUE;
    if (!TB_WHOLE(TASKS, THREADS) && task >= TASKS)
        return;

    const auto *corner =
        activations + (((long long)image * IN_H + top) * IN_W + left) * FILTERS + column;
    own.slide(TB_ARGS TOTALS, [&](packed<OPERAND, WIDTH>(&row)[SPAN_W], int y) {
        load_row(row, corner, left, top, y);
    });
}
