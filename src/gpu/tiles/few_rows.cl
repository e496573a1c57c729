/* BATCH products of A [M][K] by B [K][N], where A has so few rows that reading B is all the work.
 * B goes straight from global memory to the multipliers, and A is left to the cache. With
 * TRANSPOSED, the host has swapped the operands, and results are stored as [N][M].
 *
 * A *task* is ROWS by EACH_N results. SHARERS threads take EACH_K of its k in turn, and add their
 * sums. Threads that are neighbours read neighbours of B: if B runs along k they share a task, and
 * else they have neighbouring tasks. SPLITS blocks share k too, and add_splits.cl joins them. */
#define B_VECTORS (EACH_K * EACH_N / B_WIDTH)
#define BLOCK_TASKS (THREADS / SHARERS)
#define RESULTS (ROWS * EACH_N)
/* SUBGROUP is the sharers that can add their sums without shared memory. It may be 1. */
#define TERMS (SHARERS / SUBGROUP)
#define TERM(result, i) terms[((result)*BLOCK_TASKS + own) * (TERMS + 1) + (i)]

TB_KERNEL(THREADS) {
    TB_SHARED sum terms[RESULTS * BLOCK_TASKS * (TERMS + 1)];
    TB_PROLOGUE;
    const uint tid = (uint)TB_THREAD % THREADS;
    const int own = B_ALONG_K ? tid / SHARERS : tid % BLOCK_TASKS;
    const int sharer = B_ALONG_K ? tid % SHARERS : tid / BLOCK_TASKS;
    const tb_index split = IS_SPLIT ? TB_BLOCK % SPLITS : 0;
    const tb_uindex wanted =
        (tb_uindex)(IS_SPLIT ? TB_BLOCK / SPLITS : TB_BLOCK) * BLOCK_TASKS + own;
    const tb_uindex tasks_m = (M + ROWS - 1) / ROWS, tasks_n = (N + EACH_N - 1) / EACH_N;
    /* Tasks, rows and columns past the edge repeat the last one: their results are dropped. */
    const tb_uindex task = min(wanted, (tb_uindex)(BATCH * tasks_m * tasks_n - 1));
    const tb_index n0 = task % tasks_n * EACH_N, m0 = TB_REM(task / tasks_n, tasks_m) * ROWS;
    const tb_index batch = task / tasks_n / tasks_m;

    sum totals[RESULTS];
    TB_EACH(i, RESULTS) totals[i] = 0;
    const tb_index stride = SPLITS * SHARERS * EACH_K;
    for (tb_index k0 = (split * SHARERS + sharer) * EACH_K; k0 < K; k0 += AT_ONCE * stride) {
        B_vector right[AT_ONCE][B_VECTORS];
        TB_EACH(turn, AT_ONCE) TB_EACH(j, B_VECTORS) {
            const tb_index k = k0 + turn * stride + (B_ALONG_K ? 0 : j);
            const tb_index n = B_ALONG_K ? min(n0 + j, (tb_index)(N - 1)) : n0;
            B_READ(right[turn][j], B_INDEX(batch, n, k), turn == 0 || k < K);
        }
        TB_EACH(turn, AT_ONCE) TB_EACH(part, EACH_K / A_WIDTH) TB_EACH(r, ROWS) {
            const tb_index k = k0 + turn * stride, m = min(m0 + r, (tb_index)(M - 1));
            A_vector left;
            A_READ(left, A_INDEX(batch, m, k + part * A_WIDTH), turn == 0 || k < K);
            TB_EACH(l, A_WIDTH) TB_EACH(j, EACH_N) {
                const int deep = part * A_WIDTH + l;
                const sum weight = B_VALUE(right[turn][B_ALONG_K ? j : deep], B_ALONG_K ? deep : j);
                totals[r * EACH_N + j] =
                    add_product(A_VALUE(left, l), weight, totals[r * EACH_N + j]);
            }
        }
    }

    TB_EACH(i, RESULTS) {
#if SUBGROUP > 1
        totals[i] = tb_subgroup_sum(totals[i]);
#endif
        if (sharer % SUBGROUP == 0)
            TERM(i, sharer / SUBGROUP) = totals[i];
    }
    TB_SYNC;
    for (int i = sharer; i < RESULTS; i += SHARERS) {
        const tb_index m = m0 + i / EACH_N, n = n0 + i % EACH_N;
        if (task != wanted || m >= M || n >= N)
            continue;
        sum total = 0;
        _Pragma("unroll 8") for (int term = 0; term < TERMS; term++) total += TERM(i, term);
        const tb_index row = TRANSPOSED ? batch * N + n : batch * M + m,
                       column = TRANSPOSED ? m : n;
#if IS_SPLIT
        partials[(long)split * COUNT + row * COLUMNS + column] = total;
#else
        element_value result[1] = {(element_value)total};
        TB_EPILOGUE(row, column, result);
#endif
    }
}
