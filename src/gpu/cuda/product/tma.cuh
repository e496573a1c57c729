/* Copies a product's activations, a block of channels at a time.
 *
 *   IM2COL        rows are the pixels of a grid with so many axes; else they lie at one pitch
 *   ADDED_BLOCKS  the last blocks come from a second tensor, whose product is added to this one */

constexpr int BLOCK = BLOCK_BYTES / size_of(OPERAND);
/* Weights are one matrix, or for bf16x6.cuh three matrices of bf16 terms. */
constexpr int B_ROW_BYTES = TERMS > 1 ? 2 * BLOCK : BLOCK_BYTES;
#define OWN_BLOCKS (CHANNEL_BLOCKS - ADDED_BLOCKS)

struct row_maps {
    const tb_tensor_map &own, &added;
};

#if ADDED_BLOCKS
#define ROW_MAPS (row_maps{activations, added_activations})
#else
#define ROW_MAPS (row_maps{activations, activations})
#endif

struct row_tile {
    int row, batch, x, y, z, image;

    DEVICE row_tile(word first, int matrix) : row(first), batch(matrix) {
        const word line = TB_DIV(first, GRID_W), plane = TB_DIV(line, GRID_H);
        x = TB_MOD(first, GRID_W) * STRIDE_W - PAD_W;
        y = TB_MOD(line, GRID_H) * STRIDE_H - PAD_H;
        z = TB_MOD(plane, GRID_D) * STRIDE_D - PAD_D;
        image = TB_DIV(plane, GRID_D);
    }

    DEVICE void copy(word to, const row_maps &maps, word barrier, int group, int block,
                     word tap) const {
        const int channel = group * CHANNELS + block * BLOCK;
        if (ADDED_BLOCKS && block >= OWN_BLOCKS)
            copy_box(to, maps.added, barrier, (block - OWN_BLOCKS) * BLOCK, row, 0);
        else if (IM2COL == 3)
            copy_voxels(to, maps.own, barrier, channel, x, y, z, image, tap % SIZE_W * DILATION_W,
                        tap / SIZE_W % SIZE_H * DILATION_H, tap / (SIZE_W * SIZE_H) * DILATION_D);
        else if (IM2COL)
            copy_pixels(to, maps.own, barrier, channel, x, y, image, tap % SIZE_W * DILATION_W,
                        tap / SIZE_W * DILATION_H);
        else
            copy_box(to, maps.own, barrier, channel, row, batch);
    }
};
