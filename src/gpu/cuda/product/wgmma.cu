/* Matmul and implicit-GEMM convolution on Hopper.
 *
 * One warp feeds activations and one feeds weights through rings in shared memory. TEAMS teams of
 * TEAM warp groups take the block's tiles in turn, so one's epilogue runs under the next one's
 * products. The weights' warp does not wait for the kernel before, if they are constant.
 *
 * Along HALO axes, of stride 1, the grid includes the padding, so each tap is the same rows moved
 * by a fixed number. They are loaded once, and the padding's are dropped.
 *
 *   RESIDENT  a block keeps to one tile of columns, and loads its weights once
 *   PAIRED    two blocks work on neighbouring rows, and each loads half of the weights for both
 *   SPLIT     that many blocks share one tile's depth, and add up through each other's memory
 *   ONE_TURN  no block takes a second tile
 *   REFILLS   some stage of a ring is used twice
 *   OPEN_MATRICES  the depth and the columns are arguments too, and there is one group
 *   TERMS     3 if f32 is multiplied as bf16 terms, by bf16x6.cuh
 *   LAST_PANEL  if not 0, the tiles of columns that are left over after the whole panels
 *   RUN_STEPS  if not 0, wgmma sums only so many steps of fp8 at a time, which are then added in
 * f32 LATE_LOADS  the epilogue's loads wait for the registers that those products free */

constexpr int CONSUMERS = TEAMS * TEAM, CHUNKS = TILE_N / 32, TILE_M = 64 * FRAGMENTS * TEAM;
constexpr int CLUSTER = PAIRED ? 2 : SPLIT;
constexpr int TAPS = SIZE_D * SIZE_H * SIZE_W;
constexpr int TAPS_A_LOAD = (HALO > 1 ? SIZE_H : 1) * (HALO ? SIZE_W : 1);
#define STEPS (CHANNEL_BLOCKS * TAPS)
#define LOADS (STEPS / TAPS_A_LOAD)
constexpr bool WHOLE_TILES = !HALO && SPLIT == 1 && TB_WHOLE(GRID_ROWS, TILE_M << PAIRED);
#define TILES (BATCH * TILES_M * TILES_N)
#define WORKERS (BLOCKS / CLUSTER)

constexpr int A_BYTES = ceiling(A_ROWS * BLOCK_BYTES, 1024) * 1024, B_BYTES = TERMS * TERM_BYTES;
constexpr int B_AT = A_STAGES * A_BYTES, INBOX_AT = B_AT + B_STAGES * B_BYTES;
/* A unit is one row of each thread of a warp. Blocks that split a tile own its units in turn. */
constexpr int UNITS = 8 * FRAGMENTS * TEAM, UNIT_BYTES = CHUNKS * 1024;
constexpr int A_RING = INBOX_AT + (SPLIT > 1 ? ceiling(UNITS, SPLIT) * SPLIT * UNIT_BYTES : 0);
constexpr int B_RING = A_RING + 16 * A_STAGES, TURNS = B_RING + 16 * B_STAGES;
constexpr int INBOX_FULL = TURNS + 8 * TEAMS;
static_assert(INBOX_FULL + 8 <= SHARED_BYTES, "the host's layout of shared memory is smaller");

/* Where a thread is. These pass through a shuffle, or the compiler would read them from their slow
 * special registers again in every step. */
struct place {
    word shared;
    int rank, warp, lane;
};

struct tile {
    int batch, row, group, first_column;

    /* Columns go fastest, within panels whose weights stay in the cache. */
    DEVICE tile(word index, int rank) {
        const word line = TB_DIV(index, PANEL);
        word m = TB_MOD(line, TILES_M);
        const word panel = TB_DIV(line, TILES_M), all_rows = TB_DIV(index, TILES_N);
        word n = TB_MOD(panel, PANELS) * PANEL + TB_MOD(index, PANEL);
        batch = TB_DIV(all_rows, TILES_M);
#if LAST_PANEL
        /* There is one matrix, whose last panel is narrower. */
        const int past = index - PANELS * PANEL * TILES_M;
        m = past < 0 ? m : past / LAST_PANEL;
        n = past < 0 ? n : PANELS * PANEL + past % LAST_PANEL;
#endif
        m = BACKWARDS ? TILES_M - 1 - m : m;
        row = (PAIRED ? 2 * m + rank : m) * TILE_M;
        group = OPEN_MATRICES ? 0 : n / (TILES_N / GROUPS);
        first_column = (OPEN_MATRICES ? n : n % (TILES_N / GROUPS)) * TILE_N;
    }
};

/* This block's share of a tile's loads of activations. */
DEVICE int first_load(int rank) {
    return SPLIT > 1 ? rank * LOADS / SPLIT : 0;
}

DEVICE int end_load(int rank) {
    return SPLIT > 1 ? first_load(rank + 1) : LOADS;
}

DEVICE void feed_activations(const row_maps &maps, place at) {
    ring<A_STAGES> a(at.shared + A_RING);
    for (word index = blockIdx.x / CLUSTER; index < TILES; index += WORKERS) {
        tile t(index, at.rank);
        const row_tile rows(t.row, t.batch);
        _Pragma("unroll 1") for (word load = first_load(at.rank); load < end_load(at.rank);
                                 load++) {
            a.claim(A_ROWS * BLOCK_BYTES);
            rows.copy(at.shared + a.stage * A_BYTES, maps, a.full(), t.group,
                      load * TAPS_A_LOAD / TAPS, load * TAPS_A_LOAD % TAPS);
            a.advance();
        }
    }
}

DEVICE void feed_weights(const tb_tensor_map &map, place at) {
    ring<B_STAGES> b(at.shared + B_RING);
    for (word index = blockIdx.x / CLUSTER; index < TILES; index += RESIDENT ? TILES : WORKERS) {
        tile t(index, at.rank);
        int base = (t.batch * GROUPS + t.group) * STEPS, end = end_load(at.rank) * TAPS_A_LOAD;
        _Pragma("unroll 1") for (int step = first_load(at.rank) * TAPS_A_LOAD; step < end; step++) {
            word to = at.shared + B_AT + b.stage * B_BYTES;
            if (RESIDENT)
                barrier_expect(b.full(), B_BYTES);
            else
                b.claim(B_BYTES);
            UNROLL for (int term = 0; term < TERMS; term++, to += TERM_BYTES) {
                const int matrix = (base + step) * TERMS + term;
                if (PAIRED)
                    copy_box_to_pair(to + at.rank * (TERM_BYTES / 2), map, b.full(), 0,
                                     t.first_column + at.rank * (TILE_N / 2), matrix);
                else
                    copy_box(to, map, b.full(), 0, t.first_column, matrix);
            }
            b.advance();
        }
    }
    /* A block must not leave while the other's signals are still on their way to it. */
    for (int i = 0; PAIRED && i < B_STAGES; i++) {
        barrier_wait(b.empty(), b.parity ^ 1);
        b.advance();
    }
}

/* Each warp says for itself that it has read a stage. */
DEVICE void release(word a_empty, word b_empty, bool a_too, int lane) {
    if (a_too && lane == 0)
        barrier_arrive(a_empty);
    if (PAIRED && lane < 2)
        barrier_arrive_in(b_empty, lane);
    else if (!PAIRED && !RESIDENT && lane == 0)
        barrier_arrive(b_empty);
}

/* The products of the block's tile number `turn`. */
DEVICE void multiply(sum (&sums)[FRAGMENTS][TILE_N / 2], word turn, place at) {
    ring<A_STAGES> a(at.shared + A_RING, turn * LOADS % (2 * A_STAGES));
    ring<B_STAGES> b(at.shared + B_RING, RESIDENT ? 0 : turn * STEPS % (2 * B_STAGES));
    const word own_rows = at.shared + (word)at.warp / 4 % TEAM * 64 * FRAGMENTS * BLOCK_BYTES;
    const int steps = (end_load(at.rank) - first_load(at.rank)) * TAPS_A_LOAD;
    /* A barrier tells only two phases apart, so a team must not wait on a ring before its turn. */
    if (TEAMS > 1)
        barrier_wait(at.shared + TURNS + 8 * (turn % TEAMS),
                     (turn / TEAMS % 2) ^ (turn % TEAMS == 0));
    word a_before = 0, b_before = 0, tap = 0;
    auto take_step = [&](sum(&into)[FRAGMENTS][TILE_N / 2], int step, bool adds) {
        const word shift = tap / SIZE_W * DILATION_H * GRID_W + tap % SIZE_W * DILATION_W;
        const word rows = own_rows + a.stage * A_BYTES + shift * BLOCK_BYTES;
        const word weights = at.shared + B_AT + b.stage * B_BYTES;
#if TERMS == 1
        const address from_a = matrix_at<BLOCK_BYTES>(rows),
                      from_b = matrix_at<BLOCK_BYTES>(weights);
#endif
        if (!RESIDENT || turn < TEAMS)
            barrier_wait(b.full(), b.parity);
        if (tap == 0)
            barrier_wait(a.full(), a.parity);
#if TERMS > 1
        /* Past a group's channels lie those of the next group. */
        const int block = (first_load(at.rank) * TAPS_A_LOAD + step) / TAPS;
        const int channels = GROUPS > 1 ? least(CHANNELS - block * BLOCK, BLOCK) : BLOCK;
        multiply_block(into[0], rows, weights, channels, at.warp, at.lane);
        if (REFILLS)
            release(a.empty(), b.empty(), tap + 1 == TAPS_A_LOAD, at.lane);
#else
        begin_products();
        UNROLL for (int k = 0; k < BLOCK_BYTES / 32; k++) {
            UNROLL for (int f = 0; f < FRAGMENTS; f++) {
                group_multiply(into[f], from_a + 2 * k + f * 4 * BLOCK_BYTES, from_b + 2 * k,
                               adds || k);
            }
        }
        commit_products();
        if (REFILLS) {
            await_products<1>();
            if (step)
                release(a_before, b_before, tap == 0, at.lane);
        }
#endif
        b_before = b.empty();
        b.advance();
        if (++tap == TAPS_A_LOAD) {
            tap = 0;
            a_before = a.empty();
            a.advance();
        }
    };
    UNROLL for (int i = 0; (TERMS > 1 || RUN_STEPS) && i < TILE_N / 2; i++) sums[0][i] = 0;
#if RUN_STEPS
    _Pragma("unroll 1") for (int first = 0; first < steps; first += RUN_STEPS) {
        sum run[1][TILE_N / 2];
        _Pragma("unroll 1") for (int step = first; step < least(first + RUN_STEPS, steps); step++)
            take_step(run, step, step > first);
        await_products<0>();
        pin(run);
        UNROLL for (int i = 0; i < TILE_N / 2; i++) sums[0][i] += run[0][i];
    }
#else
    _Pragma("unroll 1") for (int step = 0; step < steps; step++) take_step(sums, step, step);
#endif
    if (TEAMS > 1 && at.lane == 0)
        barrier_arrive(at.shared + TURNS + 8 * ((turn + 1) % TEAMS));
    if (TERMS > 1)
        return;
    await_products<0>();
    pin(sums);
    if (REFILLS)
        release(a_before, b_before, true, at.lane);
}

DEVICE word unit_of(int r, place at) {
    return at.warp * 2 * FRAGMENTS + r;
}

/* Sends each unit to its owner, which adds the shares in the order of the ranks. */
DEVICE void exchange(sum (&sums)[FRAGMENTS][TILE_N / 2], place at) {
    struct __align__(16) four {
        sum lanes[4];
    };
    const int lane_at = INBOX_AT + at.lane * 16;
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
        int owner = unit_of(r, at) % SPLIT, slot = unit_of(r, at) / SPLIT * SPLIT + at.rank;
        word to = in_block(at.shared + lane_at + slot * UNIT_BYTES, owner);
        word barrier = in_block(at.shared + INBOX_FULL, owner);
        UNROLL for (int i = 0; i < 8 * CHUNKS; i += 4) {
            float bits[4];
            UNROLL for (int l = 0; l < 4; l++) bits[l] = bit_cast<float>(SUM_OF(sums, r, 0, i + l));
            send(to + 128 * i, barrier, bits[0], bits[1], bits[2], bits[3]);
        }
    }
    UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
        if (unit_of(r, at) % SPLIT != at.rank)
            continue;
        barrier_wait(at.shared + INBOX_FULL, 0);
        const char *inbox = shared_memory + lane_at + unit_of(r, at) / SPLIT * SPLIT * UNIT_BYTES;
        UNROLL for (int i = 0; i < 8 * CHUNKS; i += 4) {
            four total = *(const four *)(inbox + 128 * i);
            UNROLL for (int from = 1; from < SPLIT; from++) {
                const four share = *(const four *)(inbox + from * UNIT_BYTES + 128 * i);
                UNROLL for (int l = 0; l < 4; l++) total.lanes[l] += share.lanes[l];
            }
            UNROLL for (int l = 0; l < 4; l++) SUM_OF(sums, r, 0, i + l) = total.lanes[l];
        }
    }
}

/* The result's row for a row of the grid, or -1. */
DEVICE int result_row(int batch, word row) {
    if (!TB_WHOLE(GRID_ROWS, TILE_M << PAIRED) && row >= GRID_ROWS)
        return -1;
    if (!HALO)
        return batch * GRID_ROWS + row;
    const word x = TB_MOD(row, GRID_W), line = TB_DIV(row, GRID_W);
    const word y = TB_MOD(line, GRID_H), image = TB_DIV(line, GRID_H);
    return x < OUT_W && y < OUT_H ? (int)((image * OUT_H + y) * OUT_W + x) : -1;
}

DEVICE void start_barriers(place at) {
    UNROLL for (int i = 0; i < A_STAGES + B_STAGES; i++) {
        barrier_start(at.shared + A_RING + 16 * i, 1);
        if (!RESIDENT || i < A_STAGES)
            barrier_start(at.shared + A_RING + 16 * i + 8, 4 * TEAM << (PAIRED && i >= A_STAGES));
    }
    UNROLL for (int i = 0; TEAMS > 1 && i < TEAMS; i++)
        barrier_start(at.shared + TURNS + 8 * i, 4 * TEAM);
    if (SPLIT > 1)
        barrier_start(at.shared + INBOX_FULL, 1);
    publish_barriers();
}

TB_KERNEL(THREADS) {
    const place at = {__shfl_sync(~0u, shared_base(), 0), (int)(blockIdx.x % CLUSTER),
                      (int)__shfl_sync(~0u, threadIdx.x / 32, 0),
                      (int)__shfl_xor_sync(~0u, threadIdx.x % 32, 0)};
    const int warp = at.warp, rank = at.rank;
    if (warp == 0 && elected())
        start_barriers(at);
    if (warp == 1 && elected()) {
        prefetch_map(activations);
        prefetch_map(weights);
    }
    if (CLUSTER > 1)
        cluster_sync();
    else
        __syncthreads();

    if (warp >= 4 * CONSUMERS) {
        LOWER_REGISTERS;
        if (warp == 4 * CONSUMERS && elected()) {
            if (SPLIT > 1)
                barrier_expect(at.shared + INBOX_FULL,
                               ceiling(UNITS - rank, SPLIT) * SPLIT * UNIT_BYTES);
            TB_PROLOGUE;
            feed_activations(ROW_MAPS, at);
        } else if (warp == 4 * CONSUMERS + 1 && elected()) {
            if (!CONSTANT_WEIGHTS)
                TB_PROLOGUE;
            feed_weights(weights, at);
        }
    } else {
        RAISE_REGISTERS;
        const int member = (word)warp / 4 % TEAM;
        sum sums[FRAGMENTS][TILE_N / 2];
        DECLARE_EPILOGUE;
        _Pragma("unroll 1") for (word turn = (word)warp / (4 * TEAM);; turn += TEAMS) {
            word index = blockIdx.x / CLUSTER + turn * WORKERS;
            if (index >= TILES)
                break;
            tile t(index, rank);
            UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) {
                int row = (member * FRAGMENTS + r / 2) * 64 + (word)warp % 4 * 16 + r % 2 * 8 +
                          threadIdx.x % 32 / 4;
                rows[r] = SPLIT > 1 && unit_of(r, at) % SPLIT != rank
                              ? -1
                              : result_row(t.batch, t.row + row);
            }
            SET_COLUMNS(t.group, t.first_column);
            if (!RESIDENT || turn < TEAMS) {
                FETCH_VECTORS;
            }
            if (!LATE_LOADS && (!RESIDENT || turn < TEAMS)) {
                FETCH_BIASES;
            }
            if (turn < TEAMS)
                TB_PROLOGUE;
            if (LATE_LOADS) {
                PREFETCH_RESIDUALS;
            } else {
                FETCH_RESIDUALS;
            }
            multiply(sums, turn, at);
            if (LATE_LOADS) {
                FETCH_BIASES;
                FETCH_RESIDUALS;
            }
            if (SPLIT > 1)
                exchange(sums, at);
#if MERGED_GROUPS
            mend_groups(sums, rows, column, group_column, plain_activations, plain_weights);
#endif
            RUN_EPILOGUE(sums);
            if (ONE_TURN)
                break;
        }
    }
}
