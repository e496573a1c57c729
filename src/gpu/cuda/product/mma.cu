/* Matmul and implicit-GEMM convolution with warp-level tensor cores, for sm_80 and later: one tile
 * a block, through STAGES buffers that cp.async fills, AHEAD steps early. It takes any window of
 * up to three axes. */

constexpr int CHUNKS = TILE_N / 32 / WARPS_N, TILE_M = 16 * FRAGMENTS * WARPS_M;
constexpr int THREADS = 32 * WARPS_M * WARPS_N, ELEMENT = size_of(OPERAND);
constexpr int TAPS = SIZE_D * SIZE_H * SIZE_W;
#define STEPS (CHANNEL_BLOCKS * TAPS)
constexpr bool WHOLE_TILES = TB_WHOLE(GRID_ROWS, TILE_M);
constexpr int PIECES = BLOCK_BYTES / 16, ROWS_AT_ONCE = THREADS / PIECES;
constexpr int A_COPIES = ceiling(TILE_M, ROWS_AT_ONCE),
              STAGE_BYTES = (TILE_M + TILE_N) * BLOCK_BYTES;

#if OPERAND >= KIND_E4M3 && __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4
#error this product of fp8 needs NVRTC 12.4 or later
#endif

/* Where a row's 16-byte piece lies in a stage: eight rows' pieces fall into different banks. */
DEVICE word place(int row, int piece) {
    return row * BLOCK_BYTES + 16 * (piece ^ (row * PIECES / 8 % PIECES));
}

/* The first tap of a row that this thread copies. */
struct pixel {
    long long offset;
    int x, y, z;
};

DEVICE pixel pixel_of(int batch, word row) {
    pixel p;
    const word line = TB_DIV(row, GRID_W), plane = TB_DIV(line, GRID_H);
    p.x = TB_MOD(row, GRID_W) * STRIDE_W - PAD_W;
    p.y = TB_MOD(line, GRID_H) * STRIDE_H - PAD_H;
    p.z = TB_MOD(plane, GRID_D) * STRIDE_D - PAD_D;
    long long image = TB_DIV(plane, GRID_D);
    p.offset =
        (long long)batch * BATCH_PITCH + (((image * IN_D + p.z) * IN_H + p.y) * IN_W + p.x) * PITCH;
    if (row >= GRID_ROWS)
        p.z = IN_D;
    return p;
}

DEVICE void copy_activations(const char *from, const pixel (&pixels)[A_COPIES], word step) {
    const word tap = step % TAPS, piece = threadIdx.x % PIECES;
    const int dx = tap % SIZE_W * DILATION_W, dy = tap / SIZE_W % SIZE_H * DILATION_H;
    const int dz = tap / (SIZE_W * SIZE_H) * DILATION_D;
    const int channel = (step / TAPS * BLOCK_BYTES + 16 * piece) / ELEMENT;
    from += ((((long long)dz * IN_H + dy) * IN_W + dx) * PITCH + channel) * ELEMENT;
    UNROLL for (int i = 0; i < A_COPIES; i++) {
        const pixel &p = pixels[i];
        int row = i * ROWS_AT_ONCE + threadIdx.x / PIECES;
        bool inside = (word)(p.x + dx) < IN_W && (word)(p.y + dy) < IN_H &&
                      (word)(p.z + dz) < IN_D && channel < CHANNELS;
        if (TILE_M % ROWS_AT_ONCE == 0 || row < TILE_M)
            copy_async(shared_base() + step % STAGES * STAGE_BYTES + place(row, piece),
                       from + p.offset * ELEMENT, inside);
    }
}

DEVICE void copy_weights(const char *from, int first_column, word step) {
    from += ((long long)step * PACKED_FILTERS + first_column) * BLOCK_BYTES;
    UNROLL for (int i = 0; i < ceiling(TILE_N, ROWS_AT_ONCE); i++) {
        int row = i * ROWS_AT_ONCE + threadIdx.x / PIECES;
        if (TILE_N % ROWS_AT_ONCE == 0 || row < TILE_N)
            copy_async(shared_base() + step % STAGES * STAGE_BYTES +
                           place(TILE_M + row, threadIdx.x % PIECES),
                       from + 16 * (i * THREADS + threadIdx.x),
                       first_column + row < PACKED_FILTERS);
    }
}

/* Tensor cores would cut the low bits off, which shrinks every sum a little. */
DEVICE void load_operands(word (&r)[4], word from) {
    load_matrices(r, from);
    UNROLL for (int i = 0; OPERAND == KIND_F32 && i < 4; i++) {
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r[i]) : "f"(__uint_as_float(r[i])));
    }
}

DEVICE void multiply(sum (&sums)[FRAGMENTS][16 * CHUNKS], word stage) {
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int a_row = warp / WARPS_N * 16 * FRAGMENTS + lane % 16;
    const int b_row = TILE_M + warp % WARPS_N * 32 * CHUNKS + lane / 16 * 8 + lane % 8;
    UNROLL for (int k = 0; k < PIECES; k += 2) {
        word a[FRAGMENTS][4], b[4];
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
            load_operands(a[f], stage + place(a_row, k + lane / 16) + 16 * f * BLOCK_BYTES);
        }
        UNROLL for (int n = 0; n < 2 * CHUNKS; n++) {
            load_operands(b, stage + place(b_row, k + lane / 8 % 2) + 16 * n * BLOCK_BYTES);
            UNROLL for (int f = 0; f < FRAGMENTS; f++) {
                warp_multiply(sums[f] + 8 * n, a[f], b[0], b[1]);
                warp_multiply(sums[f] + 8 * n + 4, a[f], b[2], b[3]);
            }
        }
    }
}

TB_KERNEL(THREADS) {
    const int warp = threadIdx.x / 32, first_column = TB_MOD(blockIdx.x, GROUP_TILES) * TILE_N;
    const word rest = TB_DIV(blockIdx.x, GROUP_TILES), line = rest / GROUPS;
    const int group = rest % GROUPS, m = TB_MOD(line, TILES_M);
    const int first_row = (BACKWARDS ? TILES_M - 1 - m : m) * TILE_M;
    const int batch = TB_DIV(line, TILES_M);
    const char *a = (const char *)(activations + (long long)group * CHANNELS);
    const char *b = (const char *)weights +
                    (long long)(batch * GROUPS + group) * STEPS * PACKED_FILTERS * BLOCK_BYTES;
    pixel pixels[A_COPIES];
    UNROLL for (int i = 0; i < A_COPIES; i++) {
        pixels[i] = pixel_of(batch, first_row + i * ROWS_AT_ONCE + threadIdx.x / PIECES);
    }
    DECLARE_EPILOGUE;
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
        int row = first_row + warp / WARPS_N * 16 * FRAGMENTS + 8 * r + threadIdx.x % 32 / 4;
        rows[r] = WHOLE_TILES || row < GRID_ROWS ? batch * GRID_ROWS + row : -1;
    }
    SET_COLUMNS(group, first_column + warp % WARPS_N * 32 * CHUNKS);

    FETCH_BIASES;
    FETCH_VECTORS;
    if (!CONSTANT_WEIGHTS)
        TB_PROLOGUE;
    UNROLL for (int step = 0; step < AHEAD; step++) {
        if (step < STEPS)
            copy_weights(b, first_column, step);
    }
    TB_PROLOGUE;
    UNROLL for (int step = 0; step < AHEAD; step++) {
        if (step < STEPS)
            copy_activations(a, pixels, step);
        commit_copies();
    }
    FETCH_RESIDUALS;

    sum sums[FRAGMENTS][16 * CHUNKS] = {};
    _Pragma("unroll 1") for (word step = 0; step < STEPS; step++) {
        await_copies<AHEAD - 1>();
        __syncthreads();
        if (step + AHEAD < STEPS) {
            copy_activations(a, pixels, step + AHEAD);
            copy_weights(b, first_column, step + AHEAD);
        }
        commit_copies();
        multiply(sums, shared_base() + step % STAGES * STAGE_BYTES);
    }
#if MERGED_GROUPS
    mend_groups(sums, rows, column, group_column, plain_activations, plain_weights);
#endif
    RUN_EPILOGUE(sums);
}
