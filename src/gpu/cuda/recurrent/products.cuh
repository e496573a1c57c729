/* How the warps of resident.cu multiply, and the form in which they take weights and states. These
 * move in pieces of 16 bytes.
 *
 * A lane holds one piece of each chunk of its unit's weights, and reads the same piece of the
 * hidden state. A tensor core takes those for other places in the depth, but for both alike. */

/* METHOD: FMA, tensor cores, or those on f32 that is split into f16, which keeps its accuracy */
enum { BY_LANES, BY_TENSOR, BY_SPLITTING };

constexpr int SIZE = sizeof(element), PIECE = 16 / SIZE, OWN = 8 * UNIT_WARPS;
constexpr int WEIGHT_PITCH = ceiling(UNITS, PIECE) * PIECE;
constexpr int ITEMS = ROWS * OWN;
constexpr int ROW_PIECES = TEAM * OWN / PIECE, TILE_PIECES = ROWS * ROW_PIECES;

typedef uint4 fragments[GATES][CHUNKS];

DEVICE word word_of(uint4 piece, int i) {
    return i == 0 ? piece.x : i == 1 ? piece.y : i == 2 ? piece.z : piece.w;
}

/* BY_SPLITTING, a value is an f16 and, REST_SCALE times as large, an f16 of what is left. Three
 * products of such terms miss only 2^-22 of the whole. It is for an LSTM, whose hidden states lie
 * between -1 and 1, and so fit an f16 after HIDDEN_SCALE. Weights have a scale for each row. */
constexpr float REST_SCALE = 2048, HIDDEN_SCALE = 256;

/* A piece as the products take it. Four values that are split become their four first terms, and
 * then their rests. */
DEVICE uint4 as_operand(uint4 piece, float scale) {
    word out[4];
    UNROLL for (int i = 0; i < 4; i++) {
        out[i] = word_of(piece, i);
        if (SIZE == 4 && METHOD == BY_TENSOR) /* which would else cut off the last bits */
            asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(out[i]) : "f"(__uint_as_float(out[i])));
    }
    UNROLL for (int i = 0; METHOD == BY_SPLITTING && i < 2; i++) {
        const float a = __uint_as_float(word_of(piece, 2 * i)) * scale;
        const float b = __uint_as_float(word_of(piece, 2 * i + 1)) * scale;
        out[i] = narrow_pair<KIND_F16>(a, b);
        out[2 + i] = narrow_pair<KIND_F16>((a - widen_half<KIND_F16>(out[i], 0)) * REST_SCALE,
                                           (b - widen_half<KIND_F16>(out[i], 1)) * REST_SCALE);
    }
    return make_uint4(out[0], out[1], out[2], out[3]);
}

/* The power of two that brings the largest of a row's weights in this warp to about 2^14. */
DEVICE float scale_for(const uint4 (&row)[CHUNKS]) {
    constexpr word EXPONENT = 0x7f800000, LEAST = 32 << 23;
    word most = LEAST;
    UNROLL for (int i = 0; i < 4 * CHUNKS; i++) most =
        max(most, word_of(row[i / 4], i % 4) & EXPONENT);
    most = max(most, __shfl_xor_sync(~0u, most, 1));
    most = max(most, __shfl_xor_sync(~0u, most, 2));
    return __uint_as_float(((2u * 127 + 14) << 23) - most);
}

DEVICE void multiply_by_lanes(const fragments &w, const uint4 *hidden, float4 *sums) {
    const int lane = threadIdx.x % 32;
    _Pragma("unroll 2") for (int r = 0; r < ROWS; r++) {
        float s[4] = {};
        UNROLL for (int c = 0; c < CHUNKS; c++) {
            const uint4 x = hidden[r * HIDDEN_PITCH + 4 * c];
            UNROLL for (int i = 0; i < 4; i++) UNROLL for (int g = 0; g < GATES; g++) {
                s[g] = fmaf(__uint_as_float(word_of(w[g][c], i)), __uint_as_float(word_of(x, i)),
                            s[g]);
            }
        }
        /* The unit's four lanes trade, so that each ends with the sum of one gate. */
        const bool odd = lane & 1, upper = lane & 2;
        const float low = (odd ? s[1] : s[0]) + __shfl_xor_sync(~0u, odd ? s[0] : s[1], 1);
        const float high = (odd ? s[3] : s[2]) + __shfl_xor_sync(~0u, odd ? s[2] : s[3], 1);
        ((float *)(sums + r * (OWN + 1)))[lane % 4] =
            (upper ? high : low) + __shfl_xor_sync(~0u, upper ? low : high, 2);
    }
}

/* Two gates make the 16 rows of a tensor core's left operand, and eight sequences its columns.
 * `unscale` undoes the scales of split values. */
DEVICE void multiply_by_tensor(const fragments &w, const gates &unscale, const uint4 *hidden,
                               float4 *sums) {
    constexpr int PAIRS = ceiling(GATES, 2), GROUPS = ceiling(ROWS, 8);
    /* Each product has to wait for the last one into the same sums. */
    constexpr int CHAINS = METHOD == BY_SPLITTING || GROUPS == 1 ? 2 : 1;
    const int lane = threadIdx.x % 32;
    float s[CHAINS][GROUPS][2][4] = {};
    UNROLL for (int c = 0; c < CHUNKS; c++) {
        uint4 x[GROUPS];
        UNROLL for (int n = 0; n < GROUPS; n++) {
            x[n] = hidden[(8 * n + lane / 4) % ROWS * HIDDEN_PITCH + 4 * c];
        }
        UNROLL for (int p = 0; p < PAIRS; p++) {
            word a[2][4];
            UNROLL for (int half = 0; half < 2; half++) UNROLL for (int i = 0; i < 4; i++) {
                const int g = 2 * p + i % 2;
                a[half][i] = g < GATES ? word_of(w[g % GATES][c], 2 * half + i / 2) : 0;
            }
            UNROLL for (int n = 0; n < GROUPS; n++) {
                float *other = s[CHAINS - 1][n][p];
                warp_multiply(s[0][n][p], a[0], x[n].x, x[n].y);
                warp_multiply(other, a[METHOD != BY_SPLITTING], x[n].z, x[n].w);
                if (METHOD == BY_SPLITTING)
                    warp_multiply(other, a[1], x[n].x, x[n].y);
            }
        }
    }
    UNROLL for (int n = 0; n < GROUPS; n++) UNROLL for (int j = 0; j < 2; j++) {
        const int r = 8 * n + 2 * (lane % 4) + j;
        float total[4];
        UNROLL for (int g = 0; g < 4; g++) {
            const float other = s[CHAINS - 1][n][g / 2][g % 2 * 2 + j];
            total[g] = s[0][n][g / 2][g % 2 * 2 + j];
            /* The rest of an infinity is a NaN. A real NaN shows in the main sum too. */
            if (METHOD == BY_SPLITTING)
                total[g] = fmaf(isnan(other) ? 0 : other, 1 / REST_SCALE, total[g]) * unscale.at[g];
            else if (CHAINS == 2)
                total[g] += other;
        }
        if (r < ROWS)
            sums[r * (OWN + 1)] = make_float4(total[0], total[1], total[2], total[3]);
    }
}

/* Gives each of PIECE neighbouring lanes the states of all. No word of them is all ones, which
 * mail.cuh takes for unwritten.
 */
DEVICE uint4 piece_of(float hidden) {
    constexpr int GAP = PIECE / 4;
    constexpr word QUIET_NAN = 0x7fc00000;
    word bits = isnan(hidden) ? QUIET_NAN : __float_as_uint(hidden);
    if (SIZE == 2)
        bits = narrow_pair<OPERAND>(hidden, __shfl_xor_sync(~0u, hidden, 1));
    return as_operand(
        make_uint4(__shfl_sync(~0u, bits, 0, PIECE), __shfl_sync(~0u, bits, GAP, PIECE),
                   __shfl_sync(~0u, bits, 2 * GAP, PIECE), __shfl_sync(~0u, bits, 3 * GAP, PIECE)),
        HIDDEN_SCALE);
}
