/* A recurrent node whose weights stay in registers for all steps. It follows kernels/cell.cl.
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
/* METHOD: FMA, tensor cores, or those on each f32 in two parts, which keeps its accuracy */
enum { BY_LANES, BY_TENSOR, BY_SPLITTING };

constexpr int SIZE = sizeof(element), PIECE = 16 / SIZE, OWN = 8 * UNIT_WARPS;
constexpr int WEIGHT_PITCH = ceiling(UNITS, PIECE) * PIECE;
constexpr int ITEMS = ROWS * OWN;
constexpr int ROW_PIECES = TEAM * OWN / PIECE, TILE_PIECES = ROWS * ROW_PIECES;

/* Shared memory. The pitches keep neighbouring rows in different banks. */
struct memory {
    uint4 hidden[EXCHANGE == BY_CLUSTER ? 2 : 1][ROWS][HIDDEN_PITCH];
    float4 sums[DEPTH_WARPS][ROWS][OWN + 1];
    state states[TILES][ITEMS];
    address barriers[2];
};
static_assert(sizeof(memory) <= SHARED_BYTES);

/* Products. A lane holds 16 bytes of each chunk of its unit's weights, and reads the same part of
 * the hidden state. A tensor core takes those for other places in the depth, but for both alike. */

typedef uint4 fragments[GATES][CHUNKS];

DEVICE word word_of(uint4 piece, int i) {
    return i == 0 ? piece.x : i == 1 ? piece.y : i == 2 ? piece.z : piece.w;
}

/* What a tensor core would otherwise cut off. */
DEVICE word rounded(word x) {
    if (OPERAND == KIND_F32 && METHOD == BY_TENSOR)
        asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(__uint_as_float(x)));
    return x;
}

/* The bits of an f32 that tf32 lacks. It is volatile, or the compiler would keep those of all
 * weights from step to step, for which there are no registers. */
DEVICE word rest_of(word x) {
    word high;
    asm volatile("and.b32 %0, %1, 0xffffe000;" : "=r"(high) : "r"(x));
    return __float_as_uint(__uint_as_float(x) - __uint_as_float(high));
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

/* Two gates make the 16 rows of a tensor core's left operand, and eight sequences its columns. */
DEVICE void multiply_by_tensor(const fragments &w, const uint4 *hidden, float4 *sums) {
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
        UNROLL for (int half = 0; half < 2; half++) UNROLL for (int p = 0; p < PAIRS; p++) {
            word a[4], rest[4];
            UNROLL for (int i = 0; i < 4; i++) {
                const int g = 2 * p + i % 2;
                a[i] = g < GATES ? word_of(w[g % GATES][c], 2 * half + i / 2) : 0;
                rest[i] = METHOD == BY_SPLITTING && g < GATES ? rest_of(a[i]) : 0;
            }
            UNROLL for (int n = 0; n < GROUPS; n++) {
                const word b0 = word_of(x[n], 2 * half), b1 = word_of(x[n], 2 * half + 1);
                warp_multiply(s[METHOD == BY_SPLITTING ? 0 : half % CHAINS][n][p], a, b0, b1);
                if constexpr (METHOD == BY_SPLITTING) {
                    warp_multiply(s[1][n][p], rest, b0, b1);
                    warp_multiply(s[1][n][p], a, rest_of(b0), rest_of(b1));
                }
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
            if (CHAINS == 2 && !(METHOD == BY_SPLITTING && isnan(other)))
                total[g] += other;
        }
        if (r < ROWS)
            sums[r * (OWN + 1)] = make_float4(total[0], total[1], total[2], total[3]);
    }
}

/* Exchange BY_MEMORY. A tile has a ring of SLOTS in `mail`, one for each step. A word of all ones
 * has not been written yet, so readers poll the states themselves and need no flag or fence.
 *
 * A writer clears its piece of the slot AHEAD steps on, which all have read by then. It has a fence
 * every FENCED steps, so whoever has seen its later states also sees that slot cleared. */
constexpr int AHEAD = SLOTS - 4, FENCED = 8, FETCHES = ceiling(TILE_PIECES, THREADS);
constexpr word UNWRITTEN = ~0u;
/* With many tiles, the next one's states were sent long ago, and come while this one is multiplied.
 */
constexpr bool FETCHES_EARLY = TILES > 2;

DEVICE void put_piece(uint4 *to, uint4 p) {
    asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(p.x),
                 "r"(p.y), "r"(p.z), "r"(p.w)
                 : "memory");
}

struct fetched {
    uint4 pieces[FETCHES];

    static DEVICE bool has(int i) {
        return TILE_PIECES % THREADS == 0 || threadIdx.x + i * THREADS < TILE_PIECES;
    }

    DEVICE void start(const uint4 *slot) {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            uint4 &p = pieces[i];
            if (has(i))
                asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(p.x), "=r"(p.y), "=r"(p.z), "=r"(p.w)
                             : "l"(slot + threadIdx.x + i * THREADS)
                             : "memory");
        }
    }

    DEVICE bool is_whole() const {
        word most = 0;
        UNROLL for (int i = 0; i < FETCHES; i++) {
            if (has(i))
                most = max(max(most, max(pieces[i].x, pieces[i].y)), max(pieces[i].z, pieces[i].w));
        }
        return most != UNWRITTEN;
    }

    DEVICE void finish(const uint4 *slot, uint4 (&hidden)[ROWS][HIDDEN_PITCH]) {
        while (!is_whole())
            start(slot);
        UNROLL for (int i = 0; i < FETCHES; i++) {
            const word place = threadIdx.x + i * THREADS;
            if (has(i))
                hidden[place / ROW_PIECES][place % ROW_PIECES] = pieces[i];
        }
    }
};

DEVICE word bits_of(float hidden) {
    if (OPERAND == KIND_F32)
        return min(rounded(__float_as_uint(hidden)), UNWRITTEN - 1);
    return narrow_pair<OPERAND>(hidden, 0);
}

/* Gives each of PIECE neighbouring lanes the states of all. */
DEVICE uint4 piece_of(word bits) {
    if (SIZE == 2)
        bits |= __shfl_xor_sync(~0u, bits, 1) << 16;
    constexpr int GAP = PIECE / 4;
    return make_uint4(__shfl_sync(~0u, bits, 0, PIECE), __shfl_sync(~0u, bits, GAP, PIECE),
                      __shfl_sync(~0u, bits, 2 * GAP, PIECE),
                      __shfl_sync(~0u, bits, 3 * GAP, PIECE));
}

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
    fragments w;
    UNROLL for (int g = 0; g < GATES; g++) UNROLL for (int c = 0; c < CHUNKS; c++) {
        const int unit = rank * OWN + column, k = (first_piece + 4 * c) * PIECE;
        uint4 p = {};
        if (unit < UNITS && k < UNITS)
            p = *(const uint4 *)(weights + ((direction * GATES + g) * UNITS + unit) * WEIGHT_PITCH +
                                 k);
        w[g][c] = make_uint4(rounded(p.x), rounded(p.y), rounded(p.z), rounded(p.w));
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
        const word bits = bits_of(hidden);
#if EXCHANGE == ALONE
        if (is_item)
            ((element *)m.hidden[0][r])[unit] =
                SIZE == 2 ? (element)bits : (element)__uint_as_float(bits);
#elif EXCHANGE == BY_CLUSTER
        const uint4 p = piece_of(bits);
        const word to = (word)__cvta_generic_to_shared(&m.hidden[done & 1][r][unit / PIECE]);
        UNROLL for (int first = 0; first < TEAM; first += PIECE) {
            const int other = first + lane % PIECE;
            if (is_item && other < TEAM)
                send(in_block(to, other), in_block(barriers + 8 * (done & 1), other),
                     __uint_as_float(p.x), __uint_as_float(p.y), __uint_as_float(p.z),
                     __uint_as_float(p.w));
        }
#else
        const uint4 p = piece_of(bits);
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
                multiply_by_tensor(w, hidden, m.sums[part][0] + column);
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
