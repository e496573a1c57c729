/* BATCH products of A [M][K] by B [K][N], over tile operations (tiles.h). With DEPTH it is a
 * convolution: A's rows are windows of so many channels, and the batch is the groups.
 *
 * A block computes BLOCK_M by BLOCK_N results, and each of its subgroups TILES_M by TILES_N tiles
 * of them. It walks along k in steps of BLOCK_K, and fetches the slabs of later steps while it
 * multiplies those of this one. SPLITS blocks share the steps, and add_splits.cl joins them. */
#define A_EXTENT BLOCK_M
#define A_DEPTH BLOCK_K
#define B_EXTENT BLOCK_N
#define B_DEPTH BLOCK_K
#define SUBGROUP_N (TILES_N * TILE_N)
#define A_SLAB(stage) ((stage) * (SLAB_SIZE(A) + SLAB_SIZE(B)))
#define B_SLAB(stage) (A_SLAB(stage) + SLAB_SIZE(A))
#define STEPS (((K + BLOCK_K - 1) / BLOCK_K + SPLITS - 1) / SPLITS)
#define WITHIN_K(k) (STEPS * SPLITS * BLOCK_K == K || (k) < K)

/* A thread owns only TILE_RUN neighbouring columns of a tile, which would make narrow stores. So
 * the columns of B are shuffled on their way into the slab, such that a thread gets NEIGHBOURS.
 * COLUMN_OF gives the column for a thread's place and the number of its own one. */
#define COLUMN_OF(place, c) \
    (((c) / NEIGHBOURS * LANES_ACROSS + (place)) * NEIGHBOURS + (c) % NEIGHBOURS)
#define A_SHUFFLED(at) (at)
#define B_SHUFFLED(at)                                                                           \
    (NEIGHBOURS == TILE_RUN ? (at)                                                               \
                            : (int)COLUMN_OF((uint)(at) / TILE_RUN % LANES_ACROSS,               \
                                             (uint)(at) / (TILE_RUN * LANES_ACROSS) * TILE_RUN + \
                                                 (uint)(at) % TILE_RUN))

/* Rows and columns past the edge repeat the last one: their results are dropped. */
#define EDGE(X, at, size)              \
    (TB_WHOLE(size, X##_EXTENT) ? (at) \
                                : min(at, (tb_index)((size) - (X##_ALONG_K ? 1 : X##_WIDTH))))
#define DECLARE_STARTS(X, first, size) \
    tb_index starts_##X[SLOTS(X)];     \
    TB_EACH(u, SLOTS(X))               \
    starts_##X[u] = X##_INDEX(batch, EDGE(X, first + X##_SHUFFLED(WIDE(X, u)), size), DEEP(X, u))
#define FETCH_MATRIX(X, stage)                                               \
    TB_EACH(u, SLOTS(X)) {                                                   \
        FETCH_SLOT(X, u, X##_SLAB(stage), starts_##X[u] + k0 * X##_STRIDE_K, \
                   WITHIN_K(k0 + DEEP(X, u)));                               \
    }
#ifdef DEPTH
#define FETCH_A(stage)                                                                         \
    TB_EACH(u, SLOTS(A)) {                                                                     \
        const tb_index k = k0 + DEEP(A, u);                                                    \
        const tb_uindex tap =                                                                  \
            SIZE_D * SIZE_H * SIZE_W == 1 ? 0 : (tb_uindex)(DEPTH % BLOCK_K ? k : k0) / DEPTH; \
        const tb_index w = TB_REM(tap, SIZE_W) * DILATION_W;                                   \
        const tb_index h = TB_REM(tap / SIZE_W, SIZE_H) * DILATION_H;                          \
        const tb_index d = SIZE_D == 1 ? 0 : tap / SIZE_W / SIZE_H * DILATION_D;               \
        const tb_index move = PIXEL(0, d, h, w) * CHANNELS + k - (tb_index)tap * DEPTH;        \
        FETCH_SLOT(A, u, A_SLAB(stage), origin[u] + move,                                      \
                   WITHIN_K(k) && INSIDE(D, d0[u] + d) && INSIDE(H, h0[u] + h) &&              \
                       INSIDE(W, w0[u] + w));                                                  \
    }
#else
#define FETCH_A(stage) FETCH_MATRIX(A, stage)
#endif
#define FETCH_STEP(step, stage)                                 \
    if ((step) < STEPS) {                                       \
        const tb_index k0 = (split * STEPS + (step)) * BLOCK_K; \
        FETCH_A(stage)                                          \
        FETCH_MATRIX(B, stage)                                  \
    }                                                           \
    END_FETCH

/* A thread's results are vectors of WIDTH columns. They go through the epilogue AT_ONCE at a time,
 * so that several have their loads in flight. This runs `statement` for those from `first` on. */
#define ROW_VECTORS (TILES_N * OWN_N / WIDTH)
#define RESULT_VECTORS (TILES_M * OWN_M * ROW_VECTORS)
#define EACH_RESULT(first, statement)                                                 \
    TB_EACH(q, AT_ONCE) {                                                             \
        const int i = ((first) + q) / OWN_M / ROW_VECTORS, r = ((first) + q) % OWN_M; \
        const int c = ((first) + q) / OWN_M % ROW_VECTORS * WIDTH;                    \
        const tb_index m = m0 + own_m + i * TILE_M + TILE_ROW(r);                     \
        const tb_index n = n0 + own_n + COLUMN_OF(TILE_PLACE, c);                     \
        const tb_index row = row0 + m, column = column0 + n;                          \
        if ((TB_WHOLE(M, BLOCK_M) || m < M) && (N % BLOCK_N == 0 || n < N)) {         \
            statement                                                                 \
        }                                                                             \
    }
#define TOTAL(l) totals[i][(c + (l)) / OWN_N][r * OWN_N + (c + (l)) % OWN_N]

TB_KERNEL(THREADS) {
    TILE_MEMORY(A_SLAB(STAGES));
    TB_POINTERS;
    DECLARE_THREAD;
    const uint blocks_m = (M + BLOCK_M - 1) / BLOCK_M, blocks_n = (N + BLOCK_N - 1) / BLOCK_N;
    const tb_index n0 = (tb_index)(TB_BLOCK % blocks_n) * BLOCK_N;
    const tb_index m0 = (tb_index)TB_REM(TB_BLOCK / blocks_n, blocks_m) * BLOCK_M;
    const tb_index batch = TB_REM(TB_BLOCK / blocks_n / blocks_m, BATCH);
    const tb_index split = IS_SPLIT ? TB_BLOCK / blocks_n / blocks_m / BATCH : 0;
    const int own_m = subgroup / (BLOCK_N / SUBGROUP_N) * (TILES_M * TILE_M);
    const int own_n = subgroup % (BLOCK_N / SUBGROUP_N) * SUBGROUP_N;
#ifdef DEPTH
    const tb_index row0 = 0, column0 = batch * N;
    tb_index origin[SLOTS(A)], d0[SLOTS(A)], h0[SLOTS(A)], w0[SLOTS(A)];
    TB_EACH(u, SLOTS(A)) {
        const tb_uindex m = EDGE(A, m0 + WIDE(A, u), M);
        w0[u] = ORIGIN(W, m % OUT_W);
        h0[u] = ORIGIN(H, TB_REM(m / OUT_W, OUT_H));
        d0[u] = ORIGIN(D, TB_REM(m / OUT_W / OUT_H, OUT_D));
        origin[u] =
            PIXEL(m / OUT_W / OUT_H / OUT_D, d0[u], h0[u], w0[u]) * CHANNELS + batch * DEPTH;
    }
#else
    const tb_index row0 = batch * M, column0 = 0;
    DECLARE_STARTS(A, m0, M);
#endif
    DECLARE_STARTS(B, n0, N);
    TB_WAIT;

    DECLARE_SLOTS(A);
    DECLARE_SLOTS(B);
    TB_EACH(step, STAGES - 1) {
        FETCH_STEP(step, step);
    }
#if !IS_SPLIT
    TB_epilogue_loads loads[AT_ONCE];
    if (LOADS_EARLY)
        EACH_RESULT(0, TB_EPILOGUE_FETCH(row, column, &loads[q]);)
#endif

    tile_sums sums[TILES_M][TILES_N];
    TB_EACH(i, TILES_M) TB_EACH(j, TILES_N) TILE_CLEAR(sums[i][j]);
    int stage = 0, free_stage = STAGES - 1;
    _Pragma("unroll 1") for (tb_index step = 0; step < STEPS; step++) {
        PUT(A, A_SLAB(stage));
        PUT(B, B_SLAB(stage));
        BEFORE_FETCH;
        FETCH_STEP(step + STAGES - 1, free_stage);
        AFTER_FETCH;
        TILE_EACH_K(k, BLOCK_K) {
            tile_left left[TILES_M];
            TB_EACH(i, TILES_M) LOAD_LEFT(left[i], A, A_SLAB(stage), own_m + i * TILE_M, k);
            TB_EACH(j, TILES_N) {
                tile_right right;
                LOAD_RIGHT(right, B, B_SLAB(stage), own_n + j * TILE_N, k);
                TB_EACH(i, TILES_M) TILE_MULTIPLY(sums[i][j], left[i], right);
            }
        }
        free_stage = stage;
        stage = stage + 1 == STAGES ? 0 : stage + 1;
    }

    sum totals[TILES_M][TILES_N][OWN_SUMS];
    TB_EACH(i, TILES_M) TB_EACH(j, TILES_N) TILE_READ(totals[i][j], sums[i][j]);
    TB_EACH(turn, RESULT_VECTORS / AT_ONCE) {
#if IS_SPLIT
        EACH_RESULT(turn * AT_ONCE, TB_VECTOR(sum, WIDTH, SUM_PIECE) part;
                    TB_EACH(l, WIDTH) part.lane[l] = TOTAL(l); TB_WRITE(
                        partials + (long)split * COUNT + row * COLUMNS + column, SUM_PIECE, part);)
#else
        element_value result[WIDTH];
        if (turn || !LOADS_EARLY)
            EACH_RESULT(turn * AT_ONCE, TB_EPILOGUE_FETCH(row, column, &loads[q]);)
        EACH_RESULT(turn * AT_ONCE, TB_EACH(l, WIDTH) result[l] = (element_value)TOTAL(l);
                    TB_EPILOGUE_FINISH(row, column, &loads[q], result);)
#endif
    }
}
