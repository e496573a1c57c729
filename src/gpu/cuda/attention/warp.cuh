/* A warp's work on one tile of keys and values in shared memory, with mma.sync. */

/* Sixteen bytes more a row put eight rows into different banks. */
constexpr int KEY_PITCH = 32 * DEPTH_STEPS + 16, VALUE_PITCH = 32 * VALUE_STEPS + 16;
constexpr int STAGE_BYTES = TILE_K * (KEY_PITCH + VALUE_PITCH);

/* By a block or a warp of COPIERS threads. Rows from `end` on become zeros. */
template <int COPIERS, int ROWS, int ELEMENTS>
DEVICE void copy_rows(word to, const unsigned short *from, long long pitch, int first, int end) {
    constexpr int PIECES = 2 * ceiling(ELEMENTS, 16);
    UNROLL for (int round = 0; round < ceiling(ROWS * PIECES, COPIERS); round++) {
        const word i = round * COPIERS + threadIdx.x % COPIERS;
        const int row = i / PIECES, piece = i % PIECES;
        if (ROWS * PIECES % COPIERS == 0 || row < ROWS)
            copy_async(to + row * (16 * PIECES + 16) + 16 * piece,
                       from + (first + row) * pitch + 8 * piece,
                       first + row < end && 8 * piece < ELEMENTS);
    }
}

struct queries {
    word fragments[DEPTH_STEPS][4];
    float sums[8 * VALUE_STEPS];
    softmax rows;
};

/* One tile of PARTS times 16 keys. */
template <int PARTS, bool RAGGED, typename Row>
DEVICE void attend(queries &q, word stage, int tile, const void *mask, Row mask_row, bool masks) {
    const int lane = threadIdx.x % 32;
    const word keys = stage + (lane / 16 * 8 + lane % 8) * KEY_PITCH + lane / 8 % 2 * 16;
    const word values = stage + TILE_K * KEY_PITCH + lane % 16 * VALUE_PITCH + lane / 16 * 16;
    float scores[8 * PARTS] = {};
    word a[4], b[4];
    UNROLL for (int i = 0; i < DEPTH_STEPS * PARTS; i++) {
        const int step = i / PARTS, part = i % PARTS;
        load_matrices(b, keys + 16 * part * KEY_PITCH + 32 * step);
        warp_multiply(scores + 8 * part, q.fragments[step], b[0], b[1]);
        warp_multiply(scores + 8 * part + 4, q.fragments[step], b[2], b[3]);
    }
    q.rows.load_mask<RAGGED>(scores, tile * TILE_K, mask, mask_row, masks);
    q.rows.weigh<RAGGED>(scores, tile * TILE_K);
    q.rows.rescale(q.sums);
    UNROLL for (int part = 0; part < PARTS; part++) {
        narrow_operand(a, scores + 8 * part);
        UNROLL for (int step = 0; step < VALUE_STEPS; step++) {
            load_matrices_transposed(b, values + 16 * part * VALUE_PITCH + 32 * step);
            warp_multiply(q.sums + 8 * step, a, b[0], b[1]);
            warp_multiply(q.sums + 8 * step + 4, a, b[2], b[3]);
        }
    }
}
