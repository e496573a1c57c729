/* A recurrent node whose weights stay in registers for all steps. It follows kernels/cell.cl,
 * products.cuh and, if it needs that, mail.cuh.
 *
 * A TEAM of blocks has one direction of TILES * ROWS sequences, and takes a tile of ROWS at a time.
 * Each block has OWN units. A warp has all gates of eight of those, and one of DEPTH_WARPS parts of
 * the depth, which is CHUNKS runs of 64 bytes. For each tile and step:
 *
 *   1. The block waits until the tile's hidden states are in its shared memory.
 *   2. The warps multiply them, and leave their sums in shared memory.
 *   3. A thread for each row and unit adds those up, applies the gates, and sends the new state to
 *      the team.
 *
 * `weights` is [DIRECTIONS, GATES, UNITS, UNITS], with each row padded to whole pieces of 16 bytes.
 */

/* EXCHANGE: how states reach the team */
#define ALONE 0
#define BY_CLUSTER 1
#define BY_MEMORY 2

/* Shared memory. The pitches keep neighbouring rows in different banks. */
struct memory {
    uint4 hidden[EXCHANGE == BY_CLUSTER ? 2 : 1][ROWS][HIDDEN_PITCH];
    float4 sums[DEPTH_WARPS][ROWS][OWN + 1];
    state states[TILES][ITEMS];
    address barriers[2];
};
static_assert(sizeof(memory) <= SHARED_BYTES);

TB_KERNEL(THREADS) {
    TB_POINTERS;
    memory &m = *(memory *)shared_memory;
    const int thread = threadIdx.x, lane = thread % 32, warp = thread / 32;
    const int rank = blockIdx.x % TEAM, team = blockIdx.x / TEAM;
    const int direction = (FIRST + team) % DIRECTIONS;
    const tb_index first_row = (FIRST + team) / DIRECTIONS * (TILES * ROWS);
    if (!CONSTANT_WEIGHTS)
        TB_WAIT;

    /* What the thread multiplies */
    const int column = warp % UNIT_WARPS * 8 + lane / 4, part = warp / UNIT_WARPS;
    const int first_piece = part * CHUNKS * 4 + lane % 4;
    const auto weights_of = [&](int gate, int unit) {
        return weights + ((direction * GATES + gate) * UNITS + unit) * WEIGHT_PITCH;
    };
    fragments w;
    gates unscale = {};
    UNROLL for (int g = 0; g < GATES; g++) UNROLL for (int c = 0; c < CHUNKS; c++) {
        const int unit = rank * OWN + column, k = (first_piece + 4 * c) * PIECE;
        w[g][c] = unit < UNITS && k < UNITS ? *(const uint4 *)(weights_of(g, unit) + k) : uint4{};
    }
    UNROLL for (int g = 0; g < GATES; g++) {
        const float scale = METHOD == BY_SPLITTING ? scale_for(w[g]) : 1;
        UNROLL for (int c = 0; c < CHUNKS; c++) w[g][c] = as_operand(w[g][c], scale);
        unscale.at[g] = 1 / scale / HIDDEN_SCALE;
    }
    for (int i = thread; i < (int)(sizeof m.hidden / 16); i += THREADS)
        ((uint4 *)m.hidden)[i] = uint4{};
#if EXCHANGE == BY_CLUSTER
    const word barriers = (word)__cvta_generic_to_shared(m.barriers);
    if (thread < 2)
        barrier_start(barriers + 8 * thread, 1);
    asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
#else
    __syncthreads();
#endif
    if (CONSTANT_WEIGHTS)
        TB_WAIT;

    /* What the thread updates. Whole warps take part, since they shuffle. */
    const bool updates = warp * 32 < ITEMS, is_item = thread < ITEMS;
    const int item = thread % ITEMS, r = item / OWN, unit = rank * OWN + item % OWN;
    const auto row_of = [&](int tile) { return first_row + tile * ROWS + r; };
    const auto is_real = [&](int tile) { return is_item && unit < UNITS && row_of(tile) < BATCH; };
#if EXCHANGE == BY_MEMORY
    const auto slot_of = [&](int tile, tb_index done) {
        return (uint4 *)mail +
               ((team * TILES + tile) * SLOTS + (int)(done & SLOTS - 1)) * TILE_PIECES;
    };
    fetched arriving;
#endif
    /* Sends the state that the tile has after `done` steps. */
    const auto publish = [&](int tile, tb_index done, float hidden) {
        const uint4 p = piece_of(hidden);
#if EXCHANGE == ALONE
        if (is_item && lane % PIECE == 0)
            m.hidden[0][r][unit / PIECE] = p;
#elif EXCHANGE == BY_CLUSTER
        const word to = (word)__cvta_generic_to_shared(&m.hidden[done & 1][r][unit / PIECE]);
        UNROLL for (int first = 0; first < TEAM; first += PIECE) {
            const int other = first + lane % PIECE;
            if (is_item && other < TEAM)
                send(in_block(to, other), in_block(barriers + 8 * (done & 1), other),
                     __uint_as_float(p.x), __uint_as_float(p.y), __uint_as_float(p.z),
                     __uint_as_float(p.w));
        }
#else
        if (is_item && lane % PIECE == 0) {
            const int place = r * ROW_PIECES + unit / PIECE;
            put_piece(slot_of(tile, done) + place, p);
            put_piece(slot_of(tile, done + AHEAD) + place,
                      make_uint4(UNWRITTEN, UNWRITTEN, UNWRITTEN, UNWRITTEN));
            if (tile == TILES - 1 && (done & FENCED - 1) == FENCED - 1)
                asm volatile("fence.acq_rel.gpu;" ::: "memory");
        }
#endif
    };

    /* The inputs of each turn are loaded in the turn before, and fetched into L2 well before. */
    element coming[GATES] = {};
    tb_index coming_length = 0;
    const auto load_inputs = [&](int tile, tb_index done) {
        constexpr int EARLY = 8;
        if (!is_real(tile) || done >= STEPS)
            return;
        coming_length = LENGTH_OF(row_of(tile));
        UNROLL for (int g = 0; g < GATES; g++) {
            coming[g] = INPUT_AT(STEP_AFTER(done, direction), row_of(tile), direction, g, unit);
        }
        if (lane % 8 < GATES && done + EARLY < STEPS)
            asm volatile("prefetch.global.L2 [%0];" ::"l"(&INPUT_AT(
                STEP_AFTER(done + EARLY, direction), row_of(tile), direction, lane % 8, unit)));
    };

    gates own = {};
    for (int tile = 0; updates && tile < TILES; tile++) {
        state first = {};
        if (is_real(tile)) {
            first.hidden = FIRST_HIDDEN(direction * BATCH + row_of(tile), unit);
#if GATES == 4
            first.cell = FIRST_CELL(direction * BATCH + row_of(tile), unit);
#endif
            UNROLL for (int g = 0; g < GATES; g++) own.at[g] = OWN_AT(direction, g, unit);
        }
        if (is_item)
            m.states[tile][item] = first;
        publish(tile, 0, first.hidden);
    }
    load_inputs(0, 0);
#if EXCHANGE == BY_MEMORY
    if (FETCHES_EARLY)
        arriving.start(slot_of(0, 0));
#endif

    _Pragma("unroll 1") for (tb_index done = 0; done < STEPS; done++) {
        _Pragma("unroll 1") for (int tile = 0; tile < TILES; tile++) {
            const int next_tile = (tile + 1) % TILES;
            const tb_index next_done = done + (next_tile == 0), step = STEP_AFTER(done, direction);
#if EXCHANGE == BY_CLUSTER
            if (thread == 0)
                barrier_expect(barriers + 8 * (done & 1), 16 * TILE_PIECES);
            barrier_wait(barriers + 8 * (done & 1), done >> 1 & 1);
#elif EXCHANGE == BY_MEMORY
            if (!FETCHES_EARLY)
                arriving.start(slot_of(tile, done));
            arriving.finish(slot_of(tile, done), m.hidden[0]);
            if (FETCHES_EARLY)
                arriving.start(slot_of(next_tile, next_done));
#endif
            if (EXCHANGE != BY_CLUSTER)
                __syncthreads();
            const uint4 *hidden = m.hidden[EXCHANGE == BY_CLUSTER ? done & 1 : 0][0] + first_piece;
            if (METHOD == BY_LANES)
                multiply_by_lanes(w, hidden, m.sums[part][0] + column);
            else
                multiply_by_tensor(w, unscale, hidden, m.sums[part][0] + column);
            __syncthreads();
            if (!updates)
                continue;

            gates given, recalled = {};
            UNROLL for (int g = 0; g < GATES; g++) given.at[g] = element_load(coming[g]);
            const bool live = is_real(tile) && step < coming_length;
            UNROLL for (int i = 0; i < DEPTH_WARPS; i++) {
                const float4 s = m.sums[i][r][item % OWN];
                recalled = i ? gates{{recalled.at[0] + s.x, recalled.at[1] + s.y,
                                      recalled.at[2] + s.z, recalled.at[3] + s.w}}
                             : gates{{s.x, s.y, s.z, s.w}};
            }
            /* Only a first state can be too large to split. Its product is then done plainly. */
            if (METHOD == BY_SPLITTING && live && !isfinite(recalled.at[0]) &&
                (done == 0 || (step + 1 == coming_length && (REVERSE || direction)))) {
                recalled = gates{};
                _Pragma("unroll 1") for (int k = 0; k < UNITS; k++) {
                    const float x = FIRST_HIDDEN(direction * BATCH + row_of(tile), k);
                    UNROLL for (int g = 0; g < GATES; g++) recalled.at[g] +=
                        x * weights_of(g, unit)[k];
                }
            }
            const state old = is_item ? m.states[tile][item] : state{};
            const state next = next_state(old, given, recalled, own), now = live ? next : old;
            if (done + 1 < STEPS)
                publish(tile, done + 1, now.hidden);
            load_inputs(next_tile, next_done);
            if (is_real(tile)) {
                m.states[tile][item] = now;
                OUTPUT_AT(step, row_of(tile), direction, unit) =
                    element_store(live ? now.hidden : 0);
            }
        }
    }

    for (int tile = 0; tile < TILES && is_real(tile); tile++) {
        const tb_index number = direction * BATCH + row_of(tile);
        LAST_HIDDEN(number, unit) = element_store(m.states[tile][item].hidden);
        if (GATES == 4)
            LAST_CELL(number, unit) = element_store(m.states[tile][item].cell);
    }
}
