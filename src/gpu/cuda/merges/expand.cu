/* A pointwise convolution of few channels and the depthwise one that follows it, as in an inverted
 * residual block. The values between them, the widest of such a network, stay in shared memory.
 *
 * A block makes CHUNKS times 32 channels of a patch on tensor cores, with both operands read
 * straight into registers. Then DOWN by ACROSS groups of threads each slide over one tile of it.
 *
 * The weights are the left operand, so a warp takes a run of eight pixels at a time, and keeps to
 * the same columns of the patch. Pixels in the padding are made from a neighbour, and replaced.
 *
 * Integers, of INPUT_KIND and HIDDEN_KIND, are widened to f16 on their way. */

constexpr int LANES = 32 * CHUNKS / WIDTH, THREADS = 32 * WARPS;
constexpr int STEPS = ceiling(DEPTH, 16), LOADS = 4 * STEPS / PIECE;
constexpr int SLABS = ceiling(FILTERS, 32 * CHUNKS);
constexpr int GAP = TILE_W * STRIDE_W; /* between the spans of neighbouring tiles */
constexpr int PATCH_H = (DOWN - 1) * TILE_H * STRIDE_H + SPAN_H, PATCH_W = 8 * RUNS * WARPS_W;
constexpr int WARPS_H = WARPS / WARPS_W, ROUNDS = ceiling(PATCH_H, WARPS_H);
constexpr int ROUNDS_AHEAD = least(ROUNDS, ceiling(16, STEPS *RUNS));
/* A pixel of a chunk takes half of the banks. Chunks start in different halves. */
constexpr int CHUNK_BYTES = 64 * (PATCH_H * PATCH_W + 1);
static_assert(CHUNKS * CHUNK_BYTES <= SHARED_BYTES && (ACROSS - 1) * GAP + SPAN_W <= PATCH_W,
              "the host's patch is smaller");

/* The place of a channel within a row of the patch. Four neighbouring pixels are written at once.
 * With one chunk, a warp reads from several tiles at once. */
DEVICE word place_of(word x, word channel) {
    const word slot = CHUNKS == 1 && GAP % 2 == 0 ? x ^ x / GAP % 2 : x;
    return channel / 32 * CHUNK_BYTES + 64 * slot + (channel % 32 * 2 ^ (x & 2) * 16);
}

/* Rounding keeps the order of numbers, so it may come before a ReLU and its limit, which then cost
 * half an instruction each or none. */
DEVICE word narrow_hidden(const float *taken, int i) {
    if (HIDDEN_KIND != OPERAND)
        return widen_byte_pair<HIDDEN_KIND>(__float_as_uint(taken[0]), i);
    const float low = taken[2 * i], high = taken[2 * i + 1];
    word pair = narrow_pair<OPERAND>(low, high);
    if (RECTIFIED)
        asm("cvt.rn.relu." PAIR ".f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    if (LIMIT)
        asm("min.NaN." PAIR " %0, %0, %1;" : "+r"(pair) : "r"(narrow_pair<OPERAND>(LIMIT, LIMIT)));
    return pair;
}

/* Pair i of a load. */
DEVICE word pair_of(const packed<INPUT_KIND, PIECE> &channels, int i) {
    return INPUT_KIND == OPERAND ? channels.raw[i]
                                 : widen_byte_pair<INPUT_KIND>(channels.raw[i / 2], i % 2);
}

DEVICE int within(int at, int size) {
    return max(0, min(at, size - 1));
}

TB_KERNEL(THREADS) {
    const word block = BACKWARDS ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    const word patch = block / SLABS, patch_row = TB_DIV(patch, PATCHES_W);
    const int slab = block % SLABS, image = TB_DIV(patch_row, PATCHES_H);
    const int first_x = TB_MOD(patch, PATCHES_W) * ACROSS * TILE_W;
    const int first_y = TB_MOD(patch_row, PATCHES_H) * DOWN * TILE_H;
    const word lane = threadIdx.x % 32, warp = threadIdx.x / 32;

    packed<OPERAND, 8> filters[CHUNKS][STEPS][2];
    packed<HIDDEN_BIAS_KIND, 4> hidden_biases[CHUNKS];
    int columns[CHUNKS]; /* the first of this thread's four */
    UNROLL for (int c = 0; c < CHUNKS; c++) {
        UNROLL for (int i = 0; i < 2 * STEPS; i++) filters[c][i / 2][i % 2].load(
            first_weights + 8 * (((slab * CHUNKS + c) * 2 * STEPS + i) * 32 + lane));
        columns[c] = least((slab * CHUNKS + c) * 32 + lane / 4 * 4, FILTERS - 4);
#if HIDDEN_BIAS
        hidden_biases[c].load(hidden_bias + columns[c]);
#endif
    }
    const word group = threadIdx.x / LANES, own_column = threadIdx.x % LANES * WIDTH;
    slider own = {image, first_y + (int)(group / ACROSS) * TILE_H,
                  first_x + (int)(group % ACROSS) * TILE_W, slab * 32 * CHUNKS + (int)own_column};
    const bool slides =
        group < DOWN * ACROSS && own.first_y < OUT_H && own.first_x < OUT_W && own.column < FILTERS;
    if (EARLY_TAPS && slides)
        own.fetch(weights, BIASES);

    /* Of each run, a thread loads one pixel, and gets the results of two that lie four apart. */
    const int left = first_x * STRIDE_W - PAD_W, own_x = warp % WARPS_W * 8 * RUNS;
    const int top = first_y * STRIDE_H - PAD_H, own_y = warp / WARPS_W;
    const auto *picture = activations + (long long)image * IN_H * IN_W * INPUT_PITCH;
    packed<INPUT_KIND, PIECE> pixels[ROUNDS][RUNS][LOADS];
    auto fetch_round = [&](int round) {
        const word line = within(top + own_y + round * WARPS_H, IN_H) * (IN_W * INPUT_PITCH);
        UNROLL for (int i = 0; i < RUNS * LOADS; i++) {
            const int x = own_x + i / LOADS * 8 + lane / 8 + lane / 4 % 2 * 4;
            const word first = within(left + x, IN_W) * INPUT_PITCH + lane % 4 * PIECE;
            pixels[round][i / LOADS][i % LOADS].load_or_zero(
                picture + (line + first) + i % LOADS * 4 * PIECE,
                DEPTH % 16 == 0 || i % LOADS < LOADS - 1 || lane % 4 < 4 - 8 / PIECE);
        }
    };
    TB_PROLOGUE;
    UNROLL for (int round = 0; round < ROUNDS_AHEAD; round++) fetch_round(round);
    const word fill = FILL ? narrow_pair<OPERAND>(FILL, FILL) : 0;
    packed<KIND_F32, 4> vectors[CHUNKS][HIDDEN_VECTORS + 1];
#if HIDDEN_VECTORS
    const float *const all_vectors[] = {HIDDEN_VECTOR_LIST};
    UNROLL for (int i = 0; i < CHUNKS * HIDDEN_VECTORS; i++) vectors[i % CHUNKS][i / CHUNKS].load(
        all_vectors[i / CHUNKS] + columns[i % CHUNKS]);
#endif
    UNROLL for (int round = 0; round < ROUNDS; round++) {
        const int y = own_y + round * WARPS_H;
        if (round + ROUNDS_AHEAD < ROUNDS)
            fetch_round(round + ROUNDS_AHEAD);
        if (round == ROUNDS - 1 && y >= PATCH_H)
            break;
        const word kept_y = (word)(top + y) < IN_H ? ~0u : 0;
        UNROLL for (int i = 0; i < RUNS * CHUNKS; i++) {
            const int run = i / CHUNKS, c = i % CHUNKS;
            float sums[8] = {}; /* four channels of two pixels */
            UNROLL for (int j = 0; HIDDEN_BIAS_ADDS && j < 8; j++) sums[j] =
                hidden_biases[c][j / 2];
            UNROLL for (int j = 0; j < 2 * STEPS; j++) {
                const auto &b = pixels[round][run][j / 2 * 4 / PIECE];
                const int at = j / 2 * 2 % (PIECE / 2);
                warp_multiply(sums + j % 2 * 4, filters[c][j / 2][j % 2].raw, pair_of(b, at),
                              pair_of(b, at + 1));
            }
            UNROLL for (int p = 0; p < 2; p++) {
                const int x = own_x + 8 * run + lane % 4 + 4 * p;
                float result[4], given[4 * HIDDEN_VECTORS + 4], taken[4];
                UNROLL for (int j = 0; j < 4; j++) {
                    result[j] = sums[2 * j + p];
                    UNROLL for (int v = 0; v < HIDDEN_VECTORS; v++) given[4 * v + j] =
                        vectors[c][v][j];
                    given[4 * HIDDEN_VECTORS + j] =
                        HIDDEN_BIAS && !HIDDEN_BIAS_ADDS ? hidden_biases[c][j] : -0.0f;
                }
                HIDDEN_EPILOGUE((image * IN_H + within(top + y, IN_H)) * IN_W +
                                    within(left + x, IN_W),
                                columns[c], result, given, taken);
                const word kept = kept_y & ((word)(left + x) < IN_W ? ~0u : 0);
                *(uint2 *)(shared_memory + 64 * PATCH_W * y +
                           place_of(x, 32 * c + lane / 4 * 4)) = {
                    narrow_hidden(taken, 0) & kept | fill & ~kept,
                    narrow_hidden(taken, 1) & kept | fill & ~kept};
            }
        }
    }
    if (!EARLY_TAPS && slides)
        own.fetch(weights, BIASES);
    __syncthreads();
    if (!slides)
        return;

    word places[SPAN_W];
    UNROLL for (int x = 0; x < SPAN_W; x++) {
        places[x] = 64 * PATCH_W * TILE_H * STRIDE_H * (group / ACROSS) +
                    place_of(group % ACROSS * GAP + x, own_column);
    }
    own.slide(TB_ARGS TOTALS, [&](packed<OPERAND, WIDTH>(&row)[SPAN_W], int y) {
        UNROLL for (int x = 0; x < SPAN_W; x++) row[x].load_shared(shared_memory + places[x] +
                                                                   64 * PATCH_W * y);
    });
}
