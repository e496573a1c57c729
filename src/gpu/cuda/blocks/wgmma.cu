/* Many rows by block weights, on Hopper.
 *
 * Only wgmma's left operand can come from registers, so that is the weights, and the result is
 * transposed: each of CONSUMERS warp groups makes FRAGMENTS times 64 filters of TILE_M rows. It
 * widens half a step of weights while the tensor cores multiply the half before.
 *
 * One warp feeds rows, half a step at a time. Another feeds records, and does not wait for the
 * kernel before if they are constant. */

constexpr int TILE_N = 64 * FRAGMENTS * CONSUMERS, TILE_RECORDS = TILE_N / 16;
constexpr int A_BYTES = 128 * TILE_M, B_BYTES = TILE_RECORDS * RECORD_BYTES;
constexpr int B_AT = A_STAGES * A_BYTES, A_RING = B_AT + B_STAGES * B_BYTES;
constexpr int B_RING = A_RING + 16 * A_STAGES;
static_assert(B_RING + 16 * B_STAGES <= SHARED_BYTES, "the host's layout is smaller");
#define TILES (TILES_M * ceiling(FILTERS, TILE_N))

struct tile {
    int first_row, first_column;

    /* Columns go fastest, within panels whose weights stay in the cache. */
    DEVICE tile(word index) {
        const word line = index / PANEL;
        first_row = TB_MOD(line, TILES_M) * TILE_M;
        first_column = (TB_DIV(line, TILES_M) * PANEL + index % PANEL) * TILE_N;
    }
};

DEVICE void feed_rows(const tb_tensor_map &map, word shared) {
    ring<A_STAGES> a(shared + A_RING);
    for (word index = blockIdx.x; index < TILES; index += gridDim.x) {
        const tile t(index);
        _Pragma("unroll 1") for (int half = 0; half < 2 * STEPS; half++) {
            a.claim(A_BYTES);
            copy_box(shared + a.stage * A_BYTES, map, a.full(), 64 * half, t.first_row, 0);
            a.advance();
        }
    }
}

DEVICE void feed_records(parts all, word shared) {
    ring<B_STAGES> b(shared + B_RING);
    for (word index = blockIdx.x; index < TILES; index += gridDim.x) {
        const int first = tile(index).first_column / 16,
                  count = least(TILE_RECORDS, RECORDS - first);
        _Pragma("unroll 1") for (word step = 0; step < STEPS; step++) {
            word to = shared + B_AT + b.stage * B_BYTES;
            auto copy_part = [&](const char *part, int bytes, word row) {
                if (bytes)
                    copy_bytes(to, part + (address)(row * RECORDS + first) * bytes, count * bytes,
                               b.full());
                to += TILE_RECORDS * bytes;
            };
            b.claim(count * RECORD_BYTES);
            copy_part(all.codes, CODE_BYTES, step);
            copy_part(all.scales, SCALE_BYTES, step);
            copy_part(all.offsets, OFFSET_BYTES, step);
            copy_part(all.supers, SUPER_BYTES, step / SUPER_STEPS);
            b.advance();
        }
    }
}

/* `first_record` is the warp's within a stage. Its next fragment lies four records on. */
DEVICE void multiply(float (&sums)[FRAGMENTS][TILE_M / 2], ring<A_STAGES> &a, ring<B_STAGES> &b,
                     word shared, int first_record, int lane) {
    record weights[FRAGMENTS];
    word operands[2][FRAGMENTS][4][4];
    auto widen = [&](int half) {
        UNROLL for (int i = 0; i < 4 * FRAGMENTS; i++) weights[i / 4].widen(
            operands[half][i / 4][i % 4], 4 * half + i % 4);
        pin(operands[half]);
    };
    auto begin_step = [&] {
        barrier_wait(b.full(), b.parity);
        UNROLL for (int f = 0; f < FRAGMENTS; f++) weights[f].load(
            parts_at(shared_memory + B_AT + b.stage * B_BYTES, first_record + 4 * f, TILE_RECORDS),
            lane);
        widen(0);
    };
    /* Gives the barrier that frees these rows. */
    auto start_products = [&](int half, bool adds) {
        const address rows = matrix_at<128>(shared + a.stage * A_BYTES);
        const word empty = a.empty();
        barrier_wait(a.full(), a.parity);
        begin_products();
        UNROLL for (int i = 0; i < 4 * FRAGMENTS; i++) {
            const int k = i / FRAGMENTS, f = i % FRAGMENTS;
            group_multiply(sums[f], operands[half][f][k], rows + 2 * k, adds || k);
        }
        commit_products();
        a.advance();
        return empty;
    };

    begin_step();
    /* The compiler would run the products one by one if any were pending from round to round. */
    _Pragma("unroll 1") for (int step = 0; step < STEPS; step++) {
        const word first = start_products(0, step);
        widen(1);
        const word second = start_products(1, true);
        b.release();
        await_products<1>();
        if (lane == 0)
            barrier_arrive(first);
        if (step + 1 < STEPS)
            begin_step();
        await_products<0>();
        if (lane == 0)
            barrier_arrive(second);
    }
    pin(sums);
}

/* A thread has two neighbouring columns of two rows in each eight, from `first_row` on. */
DEVICE void finish(TB_PARAMS const float (&sums)[TILE_M / 2], const float *filter_scales,
                   int first_row, int column) {
    constexpr int AT_ONCE = least(TILE_M / 4, 16);
    UNROLL for (int c = 0; c < 2; c += WIDTH) {
        if (column + c >= FILTERS)
            return;
        float factors[WIDTH];
        UNROLL for (int l = 0; l < WIDTH; l++) factors[l] =
            FILTER_SCALES ? filter_scales[column + c + l] : 1;
        UNROLL for (int first = 0; first < TILE_M / 4; first += AT_ONCE) {
            TB_epilogue_loads loads[AT_ONCE];
            UNROLL for (int n = 0; n < 2 * AT_ONCE; n++) {
                const int i = first + n % AT_ONCE, row = first_row + i / 2 * 8 + i % 2;
                if (i >= TILE_M / 4 || (!TB_WHOLE(ROWS, TILE_M) && row >= ROWS))
                    continue;
                float result[WIDTH];
                UNROLL for (int l = 0; l < WIDTH; l++) result[l] =
                    sums[i / 2 * 4 + 2 * (c + l) + i % 2] * factors[l];
                if (n < AT_ONCE)
                    TB_EPILOGUE_FETCH(row, column + c, loads + n);
                else
                    TB_EPILOGUE_FINISH(row, column + c, loads + n - AT_ONCE, result);
            }
        }
    }
}

TB_KERNEL(THREADS) {
    const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
    const word shared = __shfl_sync(~0u, shared_base(), 0);
    if (warp == 0 && elected()) {
        start_ring(shared + A_RING, A_STAGES + B_STAGES, 4 * CONSUMERS);
        publish_barriers();
    }
    if (warp == 1 && elected())
        prefetch_map(data);
    __syncthreads();

    if (warp >= 4 * CONSUMERS) {
        LOWER_REGISTERS;
        if (warp == 4 * CONSUMERS && elected()) {
            TB_PROLOGUE;
            feed_rows(data, shared);
        } else if (warp == 4 * CONSUMERS + 1 && elected()) {
            if (!CONSTANT_WEIGHTS)
                TB_PROLOGUE;
            feed_records(WEIGHT_PARTS, shared);
        }
        return;
    }
    RAISE_REGISTERS;
    ring<A_STAGES> a(shared + A_RING);
    ring<B_STAGES> b(shared + B_RING);
    const int first_record = warp / 4 * 4 * FRAGMENTS + warp % 4;
    TB_PROLOGUE;
    _Pragma("unroll 1") for (word index = blockIdx.x; index < TILES; index += gridDim.x) {
        float sums[FRAGMENTS][TILE_M / 2];
        multiply(sums, a, b, shared, first_record, lane);
        const tile t(index);
        UNROLL for (int f = 0; f < FRAGMENTS; f++)
            finish(TB_ARGS sums[f], filter_scales, t.first_row + lane % 4 * 2,
                   t.first_column + 16 * (first_record + 4 * f) + lane / 4 * 2);
    }
}
