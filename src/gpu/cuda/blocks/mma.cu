/* A few rows by block weights, with mma.sync. The time is that of reading the weights once.
 *
 * A block takes TILE_M rows and FRAGMENTS records' worth of filters. Its WARPS take the steps of
 * the depth in turn, and add up their sums at the end. Each warp streams its records through a ring
 * of STAGES of its own, so the main loop has no barrier, and fills that ring before it waits for
 * the kernel ahead. The weights are the tensor core's left operand, and up to eight rows its right.
 *
 * The next kernel may start only once the last copies are on their way. Its own first copies then
 * keep the memory busy while this one ends. */

constexpr int THREADS = 32 * WARPS, TILE_N = 16 * FRAGMENTS, ROW_TILES = ceiling(TILE_M, 8);
constexpr int ROW_PITCH = 2 * STEP + 16, SUM_PITCH = TILE_N + 4; /* so that banks differ */
constexpr int ROWS_AT = STAGES * RECORD_BYTES, WARP_BYTES = SHARED_BYTES / WARPS;
constexpr int RESULTS = ceiling(TILE_M * TILE_N, THREADS); /* of each thread */
static_assert(ROWS_AT + TILE_M * ROW_PITCH <= WARP_BYTES && 4 * TILE_M * SUM_PITCH <= WARP_BYTES,
              "the host's layout of shared memory is smaller");

/* This takes no branch, so the compiler can mix the work of neighbouring records. */
DEVICE void copy_if(bool wanted, word to, const void *from) {
    asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %2, 0;\n@p cp.async.cg.shared.global [%0], "
                 "[%1], 16;\n}" ::"r"(to),
                 "l"(from), "r"((int)wanted)
                 : "memory");
}

/* The two halves of TB_WAIT. */
DEVICE void await_kernel_before() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* Copies records into a warp's ring. All lanes copy codes, and each at most one piece of the rest.
 */
struct feeder {
    const char *codes, *rest;
    int rest_bytes, first_record;
    bool takes_supers;
    word to;

    DEVICE feeder(parts all, int first, word ring, int lane)
        : first_record(first), to(ring + 16 * lane) {
        const int at = 16 * lane;
        takes_supers = SUPER_BYTES && at >= SCALE_BYTES + OFFSET_BYTES;
        codes = all.codes + at;
        rest = takes_supers       ? all.supers + (at - SCALE_BYTES - OFFSET_BYTES)
               : at < SCALE_BYTES ? all.scales + at
                                  : all.offsets + (at - SCALE_BYTES);
        rest_bytes = takes_supers ? SUPER_BYTES : at < SCALE_BYTES ? SCALE_BYTES : OFFSET_BYTES;
    }

    /* Each call is one group of copies, also past the end. */
    DEVICE void copy(int stage_at, word step, int fragment) const {
        const word record = first_record + fragment, index = step * RECORDS + record;
        const word rest_index = takes_supers ? step / SUPER_STEPS * RECORDS + record : index;
        const bool exists = step < STEPS && (RECORDS % FRAGMENTS == 0 || record < RECORDS);
        const int own = threadIdx.x % 32 * 16;
        UNROLL for (int at = 0; at < CODE_BYTES; at += 512)
            copy_if(exists && own < CODE_BYTES - at, to + stage_at + at,
                    codes + (address)index * CODE_BYTES + at);
        copy_if(exists && own < RECORD_BYTES - CODE_BYTES, to + stage_at + CODE_BYTES,
                rest + (address)rest_index * rest_bytes);
        commit_copies();
    }
};

/* A step of the block's rows, on its way from global memory to the warp's shared memory. */
struct row_pieces {
    packed<OPERAND, 8> pieces[TILE_M / 2];

    DEVICE void load(const unsigned short *data, int first_row, int step, int lane) {
        const int channel = step * STEP + lane % 16 * 8;
        UNROLL for (int i = 0; i < TILE_M / 2; i++) {
            const int row = first_row + 2 * i + lane / 16;
            pieces[i].load_or_zero(data + (long long)row * PITCH + channel,
                                   row < ROWS && channel < DEPTH);
        }
    }

    DEVICE void store(char *to, int lane) const {
        UNROLL for (int i = 0; i < TILE_M / 2; i++) {
            const word *raw = pieces[i].raw;
            *(uint4 *)(to + (2 * i + lane / 16) * ROW_PITCH + lane % 16 * 16) = {raw[0], raw[1],
                                                                                 raw[2], raw[3]};
        }
    }
};

TB_KERNEL(THREADS) {
    const int lane = threadIdx.x % 32, warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    const int first_row = TB_MOD(blockIdx.x, TILES_M) * TILE_M;
    const int first_column = TB_DIV(blockIdx.x, TILES_M) * TILE_N;
    char *const own = shared_memory + warp * WARP_BYTES;
    const word ring = shared_base() + warp * WARP_BYTES;
    const feeder feed(WEIGHT_PARTS, first_column / 16, ring, lane);
    if (!CONSTANT_WEIGHTS)
        await_kernel_before();
    UNROLL for (int i = 0; i < STAGES; i++)
        feed.copy(i * RECORD_BYTES, warp + i / FRAGMENTS * WARPS, i % FRAGMENTS);

    /* Calls visit(i, row, column), within the tile, for each result that this thread finishes. */
    auto each_result = [&](auto visit) {
        UNROLL for (int i = 0; i < RESULTS; i++) {
            const int row = (i * THREADS + threadIdx.x) / TILE_N;
            const int column = (i * THREADS + threadIdx.x) % TILE_N;
            if (row < TILE_M && first_row + row < ROWS && first_column + column < FILTERS)
                visit(i, row, column);
        }
    };
    TB_epilogue_loads loads[RESULTS];
    packed<KIND_F32, 1> factors[RESULTS];
    auto fetch_for_results = [&] {
        each_result([&](int i, int row, int column) {
            TB_EPILOGUE_FETCH(first_row + row, first_column + column, loads + i);
            if (FILTER_SCALES)
                factors[i].load(filter_scales + first_column + column);
        });
    };

    await_kernel_before();
    row_pieces next;
    next.load(data, first_row, warp, lane);
    if (RESULTS <= 2)
        fetch_for_results();

    float sums[FRAGMENTS][ROW_TILES][4] = {};
    int stage_at = 0;
    _Pragma("unroll 1") for (int step = warp; step < STEPS; step += WARPS) {
        if (step + (STAGES / FRAGMENTS + 1) * WARPS >= STEPS)
            start_next_kernel();
        __syncwarp();
        next.store(own + ROWS_AT, lane);
        next.load(data, first_row, step + WARPS, lane);
        word rows[ROW_TILES][4][4];
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
            await_copies<STAGES - 1>();
            __syncwarp();
            record weights;
            weights.load(parts_at(own + stage_at, 0, 1), lane);
            __syncwarp();
            feed.copy(stage_at, step + (f + STAGES) / FRAGMENTS * WARPS, (f + STAGES) % FRAGMENTS);
            stage_at = stage_at + RECORD_BYTES == ROWS_AT ? 0 : stage_at + RECORD_BYTES;
            UNROLL for (int k = 0; k < 8; k++) {
                word operand[4];
                weights.widen(operand, k);
                UNROLL for (int r = 0; r < ROW_TILES; r++) {
                    word(&right)[4] = rows[r][k / 2];
                    /* More than eight rows are read again, for lack of registers. */
                    if (k % 2 == 0 && (f == 0 || ROW_TILES > 1))
                        load_matrices(right, ring + ROWS_AT +
                                                 (8 * r + lane % 8) % TILE_M * ROW_PITCH + 32 * k +
                                                 lane / 8 * 16);
                    warp_multiply(sums[f][r], operand, right[k % 2 * 2], right[k % 2 * 2 + 1]);
                }
            }
        }
    }

    start_next_kernel();
    if (RESULTS > 2)
        fetch_for_results();
    __syncwarp();
    UNROLL for (int i = 0; i < FRAGMENTS * ROW_TILES * 2; i++) {
        const int f = i / (2 * ROW_TILES), r = i / 2 % ROW_TILES,
                  row = 8 * r + lane % 4 * 2 + i % 2;
        if (row < TILE_M)
            *(float2 *)(own + 4 * (row * SUM_PITCH + 16 * f + lane / 4 * 2)) = {
                sums[f][r][i % 2], sums[f][r][i % 2 + 2]};
    }
    __syncthreads();
    each_result([&](int i, int row, int column) {
        float total = 0;
        UNROLL for (int from = 0; from < WARPS; from++) total +=
            *(const float *)(shared_memory + from * WARP_BYTES + 4 * (row * SUM_PITCH + column));
        if (FILTER_SCALES)
            total *= factors[i][0];
        TB_EPILOGUE_FINISH(first_row + row, first_column + column, loads + i, &total);
    });
}
