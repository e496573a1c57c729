/* Two pointwise products in a row on Hopper, where the second has few columns: a transformer's
 * MLP, or the end of one residual block and the start of the next.
 *
 * Each of CONSUMERS warp groups has 64 rows. It makes their HIDDEN values TILE_H at a time, runs
 * the first epilogue on them, and multiplies them from its registers, so they go to memory only if
 * something else reads them. For halves, that epilogue runs under the second product of the turn
 * before.
 *
 * With bytes, the first epilogue's residual may itself be a product, the shortcut of a residual
 * block. Its channels are SHORTCUT_BLOCKS of the depth, from SHORTCUT_AT on. It has its own scales,
 * so it is made first, with an epilogue of its own, and stays in registers.
 *
 * One warp feeds rows and the first epilogue's residual, and one feeds both kinds of weights. */

#if !SHORTCUT_BLOCKS
#define SHORTCUT_VECTORS 0
#define SHORTCUT_VECTOR_LIST
#endif

constexpr int TILE_M = 64 * CONSUMERS, CHUNKS = TILE_N / 32;
constexpr int ELEMENT = size_of(OPERAND), HIDDEN_BYTES = TILE_H * ELEMENT; /* of a row's turn */
constexpr int TURNS = HIDDEN / TILE_H, HIDDEN_BLOCKS = HIDDEN_BYTES / 128;
constexpr int HIDDEN_STRIPS = TILE_H / 4 / SHARE, HIDDEN_STEPS = HIDDEN_BYTES / 32;
constexpr bool WHOLE_TILES = TB_WHOLE(GRID_ROWS, TILE_M);
#define TILES ceiling(GRID_ROWS, TILE_M)
constexpr int A_BYTES = CHANNEL_BLOCKS * TILE_M * BLOCK_BYTES, R_BYTES = HIDDEN_BYTES * TILE_M;
constexpr int B_BYTES = CHANNEL_BLOCKS * TILE_H * BLOCK_BYTES, C_BYTES = HIDDEN_BYTES * TILE_N;
constexpr int B_AT = A_STAGES * A_BYTES, C_AT = B_AT + STAGES * B_BYTES;
constexpr int R_AT = C_AT + STAGES * C_BYTES, V_AT = R_AT + R_STAGES * R_BYTES;
constexpr int SHORTCUT_V_AT = V_AT + 4 * HIDDEN_VECTORS * HIDDEN;
constexpr int A_RING = SHORTCUT_V_AT + 4 * SHORTCUT_VECTORS * HIDDEN;
constexpr int B_RING = A_RING + 16 * A_STAGES, C_RING = B_RING + 16 * STAGES;
constexpr int R_RING = C_RING + 16 * STAGES;
static_assert(R_RING + 16 * R_STAGES <= SHARED_BYTES, "the host's layout is smaller");
/* With a stage for each turn, the weights are loaded once. */
constexpr bool RESIDENT = STAGES == TURNS;

/* Rows, the first weights, the second weights, residuals. */
struct rings {
    word shared;
    ring<A_STAGES> a;
    ring<STAGES> b, c;
    ring<R_STAGES ? R_STAGES : 1> r;

    DEVICE rings(word at)
        : shared(at), a(at + A_RING), b(at + B_RING), c(at + C_RING), r(at + R_RING) {}
};

DEVICE int first_row(word tile) {
    return (BACKWARDS ? TILES - 1 - tile : tile) * TILE_M;
}

DEVICE void feed_rows(rings &in, const row_maps &maps, const tb_tensor_map &residuals) {
    _Pragma("unroll 1") for (word tile = blockIdx.x; tile < TILES; tile += BLOCKS) {
        const row_tile rows(first_row(tile), 0);
        in.a.claim(A_BYTES);
        UNROLL for (int block = 0; block < CHANNEL_BLOCKS; block++) {
            rows.copy(in.shared + in.a.stage * A_BYTES + block * TILE_M * BLOCK_BYTES, maps,
                      in.a.full(), 0, block, 0);
        }
        in.a.advance();
        _Pragma("unroll 1") for (int turn = 0; R_STAGES && turn < TURNS; turn++) {
            in.r.claim(R_BYTES);
            UNROLL for (int block = 0; block < HIDDEN_BLOCKS; block++) {
                copy_box(in.shared + R_AT + in.r.stage * R_BYTES + block * TILE_M * 128, residuals,
                         in.r.full(), turn * TILE_H + 128 / ELEMENT * block, rows.row, 0);
            }
            in.r.advance();
        }
    }
}

DEVICE void feed_weights(rings &in, const tb_tensor_map &first, const tb_tensor_map &second) {
    _Pragma("unroll 1") for (word tile = blockIdx.x; tile < TILES;
                             tile += RESIDENT ? TILES : BLOCKS) {
        _Pragma("unroll 1") for (int turn = 0; turn < TURNS; turn++) {
            in.b.claim(B_BYTES);
            copy_box(in.shared + B_AT + in.b.stage * B_BYTES, first, in.b.full(), 0, turn * TILE_H,
                     0);
            in.b.advance();
            in.c.claim(C_BYTES);
            copy_box(in.shared + C_AT + in.c.stage * C_BYTES, second, in.c.full(), 0, 0,
                     turn * HIDDEN_BLOCKS);
            in.c.advance();
        }
    }
}

DEVICE void await_weights(const ring<STAGES> &weights) {
    barrier_wait(weights.full(), RESIDENT ? 0 : weights.parity);
}

DEVICE void release_weights(ring<STAGES> &weights) {
    if (RESIDENT)
        weights.advance();
    else
        weights.release();
}

/* Over `count` blocks of channels. */
DEVICE void start_hidden(sum (&hidden)[TILE_H / 2], word own_rows, const rings &in, int first,
                         int count) {
    constexpr int STEPS = BLOCK_BYTES / 32;
    await_weights(in.b);
    const address a = matrix_at<BLOCK_BYTES>(own_rows);
    const address b = matrix_at<BLOCK_BYTES>(in.shared + B_AT + in.b.stage * B_BYTES);
    begin_products();
    UNROLL for (int i = first * STEPS; i < (first + count) * STEPS; i++) {
        group_multiply(hidden, a + i / STEPS * TILE_M * 2 * STEPS + i % STEPS * 2,
                       b + i / STEPS * TILE_H * 2 * STEPS + i % STEPS * 2, i > first * STEPS);
    }
    commit_products();
}

DEVICE void start_sums(sum (&sums)[TILE_N / 2], const word (&held)[HIDDEN_STEPS][4], bool adds,
                       const rings &in) {
    await_weights(in.c);
    const address c = matrix_at<128>(in.shared + C_AT + in.c.stage * C_BYTES);
    begin_products();
    UNROLL for (int i = 0; i < HIDDEN_STEPS; i++)
        group_multiply(sums, held[i], c + i / 4 * TILE_N * 8 + i % 4 * 2, i || adds);
    commit_products();
}

/* A thread's residuals in one strip of a row of the tile, undoing the copy's swizzle. */
DEVICE packed<OPERAND, SHARE> residuals_at(const rings &in, int row, int strip) {
    const int at = (4 * strip + threadIdx.x % 4) * SHARE * ELEMENT;
    packed<OPERAND, SHARE> values;
    values.load_shared(shared_memory + R_AT + in.r.stage * R_BYTES +
                       (4 * strip * SHARE * ELEMENT / 128 * TILE_M + row) * 128 +
                       (at % 128 ^ row % 8 * 16));
    return values;
}

TB_KERNEL(THREADS) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    rings in(__shfl_sync(~0u, shared_base(), 0));
    if (warp == 0 && elected()) {
        start_ring(in.shared + A_RING, A_STAGES + 2 * STAGES + R_STAGES, 4 * CONSUMERS);
        publish_barriers();
    }
    if (warp == 1 && elected()) {
        prefetch_map(activations);
        prefetch_map(weights);
        prefetch_map(second_weights);
    }
    __syncthreads();

    if (warp >= 4 * CONSUMERS) {
        LOWER_REGISTERS;
        if (warp == 4 * CONSUMERS && elected()) {
            TB_PROLOGUE;
#if R_STAGES
            feed_rows(in, ROW_MAPS, hidden_residuals);
#else
            feed_rows(in, ROW_MAPS, activations);
#endif
        } else if (warp == 4 * CONSUMERS + 1 && elected()) {
            feed_weights(in, weights, second_weights);
        }
        return;
    }
    RAISE_REGISTERS;
    const int own_row = 16 * warp + threadIdx.x % 32 / 4;
    sum hidden[1][TILE_H / 2], sums[1][TILE_N / 2];
    word held[HIDDEN_STEPS][4] = {};
    packed<HIDDEN_BIAS_KIND, SHARE> hidden_biases[HIDDEN_STRIPS];
    DECLARE_EPILOGUE;
    SET_COLUMNS(0, 0);

    auto fetch_hidden_biases = [&](int turn) {
#if HIDDEN_BIAS
        UNROLL for (int c = 0; c < HIDDEN_STRIPS; c++) hidden_biases[c].load(
            hidden_bias + turn * TILE_H + 4 * SHARE * c + column);
#endif
    };
    word own_rows;
    packed<OPERAND, SHARE> shortcuts[HIDDEN_STRIPS][2] = {};
    auto start_turn = [&] {
        start_hidden(hidden[0], own_rows, in, SHORTCUT_AT,
                     SHORTCUT_BLOCKS ? SHORTCUT_BLOCKS : CHANNEL_BLOCKS);
    };
    /* Keeps the shortcut, and then makes the other product. */
    auto pass_shortcut = [&](int turn) {
#if SHORTCUT_BLOCKS
        pin(hidden);
        UNROLL for (int c = 0; c < HIDDEN_STRIPS; c++) {
            float given[SHORTCUT_VECTORS * SHARE + 1];
            read_vectors(given, SHORTCUT_V_AT + 4 * turn * TILE_H, SHORTCUT_VECTORS, HIDDEN, c);
            UNROLL for (int r = 0; r < 2; r++) {
                if (!HAS_ROW(r))
                    continue;
                sum result[SHARE];
                float taken[SHARE];
                UNROLL for (int i = 0; i < SHARE; i++) result[i] = SUM_OF(hidden, r, c, i);
                SHORTCUT_EPILOGUE(rows[r], turn * TILE_H + 4 * SHARE * c + column, result, given,
                                  taken);
                UNROLL for (int i = 0; i < SHARE / 4; i++) shortcuts[c][r].raw[i] =
                    __float_as_uint(taken[i]);
                pin(shortcuts[c][r].raw);
            }
        }
        start_hidden(hidden[0], own_rows, in, SHORTCUT_AT ? 0 : SHORTCUT_BLOCKS,
                     CHANNEL_BLOCKS - SHORTCUT_BLOCKS);
        await_products<0>();
#endif
    };
    /* Floats stay in place, and bytes go straight to `held`. The second weights' rows are in the
     * order that this leaves the columns in. */
    auto finish_hidden = [&](int turn) {
        pass_shortcut(turn);
        pin(hidden);
        release_weights(in.b);
        if (turn == TURNS - 1)
            in.a.release();
        if (R_STAGES)
            barrier_wait(in.r.full(), in.r.parity);
        UNROLL for (int c = 0; c < HIDDEN_STRIPS; c++) {
            float given[(HIDDEN_VECTORS + 2) * SHARE], *after = given + HIDDEN_VECTORS * SHARE;
            read_vectors(given, V_AT + 4 * turn * TILE_H, HIDDEN_VECTORS, HIDDEN, c);
            if (HIDDEN_BIAS)
                give(after, hidden_biases[c]);
            UNROLL for (int r = 0; r < 2; r++) {
                if (!HAS_ROW(r))
                    continue;
                sum result[SHARE];
                float taken[SHARE];
                UNROLL for (int i = 0; i < SHARE; i++) result[i] = SUM_OF(hidden, r, c, i);
                if (R_STAGES || SHORTCUT_BLOCKS)
                    give(after + HIDDEN_BIAS * SHARE,
                         R_STAGES ? residuals_at(in, own_row + 8 * r, c) : shortcuts[c][r]);
                HIDDEN_EPILOGUE(rows[r], turn * TILE_H + 4 * SHARE * c + column, result, given,
                                taken);
#if OPERAND >= KIND_U8
                UNROLL for (int i = 0; i < SHARE / 4; i++)
                    held[c * SHARE / 8 + i / 2][i % 2 * 2 + r] = __float_as_uint(taken[i]);
#else
                UNROLL for (int i = 0; i < SHARE; i++) SUM_OF(hidden, r, c, i) = taken[i];
#endif
            }
        }
        __syncwarp();
        if (R_STAGES)
            in.r.release();
        if (ELEMENT == 1)
            pin(held);
        else
            pin(hidden);
    };
    auto hold = [&] {
#if OPERAND < KIND_U8
        UNROLL for (int i = 0; i < HIDDEN_STEPS; i++) narrow_operand(held[i], hidden[0] + 8 * i);
#endif
    };

    TB_PROLOGUE;
    FETCH_VECTORS;
#if HIDDEN_VECTORS + SHORTCUT_VECTORS
    const float *const hidden_vectors[] = {HIDDEN_VECTOR_LIST SHORTCUT_VECTOR_LIST};
    UNROLL for (int v = 0; v < HIDDEN_VECTORS + SHORTCUT_VECTORS; v++)
        stage_vector(in.shared + V_AT + 4 * v * HIDDEN, hidden_vectors[v], HIDDEN, HIDDEN,
                     threadIdx.x, 128 * CONSUMERS);
    commit_copies();
    await_copies<0>();
    asm volatile("bar.sync 1, %0;" ::"n"(128 * CONSUMERS) : "memory");
#endif
    _Pragma("unroll 1") for (word tile = blockIdx.x; tile < TILES; tile += BLOCKS) {
        UNROLL for (int r = 0; r < 2; r++) {
            const int row = first_row(tile) + own_row + 8 * r;
            rows[r] = WHOLE_TILES || row < GRID_ROWS ? row : -1;
        }
        own_rows = in.shared + in.a.stage * A_BYTES + warp / 4 * 64 * BLOCK_BYTES;
        fetch_hidden_biases(0);
        barrier_wait(in.a.full(), in.a.parity);
        start_turn();
        await_products<0>();
        finish_hidden(0);
        hold();
        _Pragma("unroll 1") for (int turn = 1; turn < TURNS; turn++) {
            fetch_hidden_biases(turn);
            start_turn();
            start_sums(sums[0], held, turn > 1, in);
            await_products<ELEMENT == 1 ? 0 : 1>();
            finish_hidden(turn);
            await_products<0>();
            pin(sums);
            release_weights(in.c);
            hold();
        }
        start_sums(sums[0], held, TURNS > 1, in);
        FETCH_BIASES;
        FETCH_RESIDUALS;
        await_products<0>();
        pin(sums);
        release_weights(in.c);
        RUN_EPILOGUE(sums);
    }
}
