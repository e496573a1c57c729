/* The int8 product for processors with a dot product of bytes. The instruction set defines
 * TILE_ROWS, TILE_PANELS (at most 4) and dot(sum, data, weights), which adds the four products of
 * each lane's bytes to that lane's sum. */

/* Moves on by `ahead_step` for each step, and returns where the fetching got to. */
INLINE uintptr_t multiply_tile(int rows, int panels, const tbi_int8_tile *t, int64_t row,
                               int64_t panel, uintptr_t ahead, uintptr_t ahead_step) {
    const int64_t steps = t->steps, pitch = t->pitch, column = panel * TBI_BYTE_PANEL;
    const int vectors = panels * VECTORS;
    ivec sums[TILE_ROWS][TILE_PANELS * VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) {
        const ivec start = t->starts ? load_words(t->starts + column + v * LANES) : (ivec){0};
        EACH_ROW sums[r][v] = start;
    }
    const uint8_t *data = t->data + row * pitch;
    const int8_t *weights = t->weights + panel * steps * TBI_STEP_BYTES;
    for (int64_t s = 0; s < steps; s++, data += TBI_STEP_DEPTH, weights += TBI_STEP_BYTES) {
        ivec w[TILE_PANELS * VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) {
            w[v] = words_in_order(load_words(weights + v / VECTORS * steps * TBI_STEP_BYTES +
                                             v % VECTORS * sizeof(ivec)));
        }
        tbi_prefetch(ahead += ahead_step);
        EACH_ROW {
            const ivec x = splat_word(data + r * pitch);
            UNROLLED for (int v = 0; v < vectors; v++) sums[r][v] = dot(sums[r][v], x, w[v]);
        }
    }
    const int64_t width = t->panels * TBI_BYTE_PANEL;
    int32_t *out = t->sums + row * width + column;
    EACH_ROW {
        UNROLLED for (int v = 0; v < vectors; v++)
            store_words(out + r * width + v * LANES, sums[r][v]);
    }
    return ahead;
}

INLINE uintptr_t multiply_panels(int panels, const tbi_int8_tile *t, int64_t panel, uintptr_t ahead,
                                 uintptr_t ahead_step) {
    int64_t row = 0;
    for (; row + TILE_ROWS <= t->rows; row += TILE_ROWS)
        ahead = multiply_tile(TILE_ROWS, panels, t, row, panel, ahead, ahead_step);
    for (; TILE_ROWS > 2 && row + 2 <= t->rows; row += 2)
        ahead = multiply_tile(2, panels, t, row, panel, ahead, ahead_step);
    return row < t->rows ? multiply_tile(1, panels, t, row, panel, ahead, ahead_step) : ahead;
}

KERNEL void multiply(const tbi_int8_tile *t) {
    const int64_t tiles = (t->rows / TILE_ROWS + tbi_ceil_div(t->rows % TILE_ROWS, 2)) *
                          tbi_ceil_div(t->panels, TILE_PANELS);
    const uintptr_t step = (uintptr_t)tbi_min(t->ahead_bytes / (tiles * t->steps + 1), 64);
    uintptr_t ahead = (uintptr_t)t->ahead;
    for (int64_t panel = 0; panel < t->panels; panel += TILE_PANELS) {
        const int64_t panels = tbi_min(t->panels - panel, TILE_PANELS);
        UNROLLED for (int count = 1; count <= TILE_PANELS; count++) {
            if (panels == count)
                ahead = multiply_panels(count, t, panel, ahead, step);
        }
    }
}
