/* Keeps an infinity or a NaN within its group of a convolution.
 *
 * Tensor cores also multiply a group's filters by channels of other groups, with weights of zero:
 * where MERGED_GROUPS small groups are treated as one, and where a block of channels reaches past
 * the end of its group. A value there that is not finite spoils every sum of the row, so looking at
 * one is enough. Such a row is computed again from global memory, the plain way. */

/* One result of a row. `filter` counts within `group`, and its weights lie at `packed_filter`. */
template <typename T>
DEVICE float convolve_plainly(const T *data, const T *weights, word row, int group, int filter,
                              int packed_filter) {
    constexpr int OWN_CHANNELS = CHANNELS / MERGED_GROUPS, IN_BLOCK = BLOCK_BYTES / sizeof(T);
    constexpr int ALL_TAPS = SIZE_D * SIZE_H * SIZE_W;
    const int first = filter / (FILTERS / MERGED_GROUPS) * OWN_CHANNELS;
    const long long image = row / (OUT_W * OUT_H * OUT_D);
    float total = 0;
    _Pragma("unroll 1") for (word tap = 0; tap < ALL_TAPS; tap++) {
        const word x = row % OUT_W * STRIDE_W - PAD_W + tap % SIZE_W * DILATION_W;
        const word y = row / OUT_W % OUT_H * STRIDE_H - PAD_H + tap / SIZE_W % SIZE_H * DILATION_H;
        const word z =
            row / (OUT_W * OUT_H) % OUT_D * STRIDE_D - PAD_D + tap / (SIZE_W * SIZE_H) * DILATION_D;
        if (x >= IN_W || y >= IN_H || z >= IN_D)
            continue;
        const T *pixel = data + (((image * IN_D + z) * IN_H + y) * IN_W + x) * PITCH +
                         (long long)group * CHANNELS;
        _Pragma("unroll 1") for (word channel = first; channel < first + OWN_CHANNELS; channel++) {
            const long long step = (group * CHANNEL_BLOCKS + channel / IN_BLOCK) * ALL_TAPS + tap;
            const T weight =
                weights[(step * PACKED_FILTERS + packed_filter) * IN_BLOCK + channel % IN_BLOCK];
            total = fmaf(widen(pixel[channel]), widen<WEIGHT_KIND>(weight), total);
        }
    }
    return total;
}

/* `sums`, `rows` and the columns are those of cuda/epilogue.cuh. The loops stay rolled, which keeps
 * this rare path small, so they reach a register by comparing its number. */
template <typename T, int SUMS>
DEVICE void mend_groups(float (&sums)[FRAGMENTS][SUMS], const int (&rows)[2 * FRAGMENTS],
                        int column, int group_column, const T *data, const T *weights) {
    word spoiled = 0;
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) spoiled |=
        (rows[r] >= 0 && !isfinite(SUM_OF(sums, r, 0, 0))) << r;
    const int member = threadIdx.x % 4;
    _Pragma("unroll 1") for (; __builtin_expect(spoiled, 0); spoiled &= spoiled - 1) {
        const int r = __ffs(spoiled) - 1;
        int row = 0;
        UNROLL for (int i = 0; i < 2 * FRAGMENTS; i++) row = i == r ? rows[i] : row;
        _Pragma("unroll 1") for (int n = 0; n < SUMS / 2; n++) {
            const int filter = group_column + column_offset(n / SHARE, n % SHARE);
            if (filter >= FILTERS)
                continue;
            const float total = convolve_plainly(
                data, weights, row, (column - group_column) / FILTERS, filter,
                group_column - NEIGHBOURS * member + n / 2 * 8 + 2 * member + n % 2);
            UNROLL for (int i = 0; i < FRAGMENTS * SUMS; i++) {
                float &own = SUM_OF(sums, i / (SUMS / 2), i % (SUMS / 2) / SHARE, i % SHARE);
                own = i == r * (SUMS / 2) + n ? total : own;
            }
        }
    }
}
