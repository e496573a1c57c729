/* Gauss's elimination (see tbi_solve) of MATRICES of ROWS by WIDTH. A TEAM of threads works on a
 * copy of each in `work`. Teams past the last matrix only keep up with the barriers. */
#define AT(row, column) work[start + (tb_index)(row)*WIDTH + (column)]
#define SEARCHERS (TEAM < 32 ? TEAM : 32)
#define BUNCH 4 /* loads that a thread has in flight */

/* Subtracts from some rows the multiple of row k that clears their column k. Only the columns from
 * `first` on change, and `across` threads share those. */
#define CLEAR(from, end, first, across)                                                    \
    for (int i = (from) + member / (across); i < (end); i += TEAM / (across)) {            \
        const real share = AT(i, k) / pivot;                                               \
        for (tb_index c = (first) + member % (across); c < WIDTH; c += BUNCH * (across)) { \
            real left[BUNCH];                                                              \
            TB_EACH(b, BUNCH) {                                                            \
                const tb_index column = c + b * (across) < WIDTH ? c + b * (across) : c;   \
                left[b] = AT(i, column) - share * AT(k, column);                           \
            }                                                                              \
            TB_EACH(b, BUNCH) {                                                            \
                if (c + b * (across) < WIDTH)                                              \
                    AT(i, c + b * (across)) = left[b];                                     \
            }                                                                              \
        }                                                                                  \
    }

TB_KERNEL(THREADS) {
    TB_SHARED real sizes[THREADS];
    TB_SHARED int rows[THREADS];
    TB_PROLOGUE;
    const int tid = TB_THREAD, member = tid % TEAM;
    const tb_index matrix = (tb_index)TB_BLOCK * (THREADS / TEAM) + tid / TEAM;
    const bool live = matrix < MATRICES;
    const tb_index start = live ? matrix * ROWS * WIDTH : 0;
    for (tb_index i = member; live && i < (tb_index)ROWS * WIDTH; i += TEAM)
        work[start + i] = x[x_at(start + i)];
    TB_SYNC_GLOBAL;

    for (int k = 0; !TRIANGULAR && k < ROWS - 1; k++) {
        real largest = -1;
        int best = k;
        for (int i = k + member; live && member < SEARCHERS && i < ROWS; i += SEARCHERS) {
            const real size = fabs(AT(i, k));
            if (size > largest || isnan(size))
                largest = size, best = i;
        }
        sizes[tid] = largest, rows[tid] = best;
        TB_SYNC_GLOBAL;
        largest = -1;
        for (int m = tid - member; m < tid - member + SEARCHERS; m++)
            if (sizes[m] > largest || isnan(sizes[m]) || (sizes[m] == largest && rows[m] < best))
                largest = sizes[m], best = rows[m];
        /* The displaced row changes its sign, which keeps the determinant. */
        for (tb_index c = k + member; live && best != k && c < WIDTH; c += TEAM) {
            const real displaced = AT(k, c);
            AT(k, c) = AT(best, c);
            AT(best, c) = -displaced;
        }
        TB_SYNC_GLOBAL;
        const real pivot = live ? AT(k, k) : 0;
        CLEAR(k + 1, pivot != 0 ? ROWS : 0, k + 1, ACROSS)
        TB_SYNC_GLOBAL;
    }

    for (int k = ROWS - 1; k >= 0; k--) {
        const real pivot = live ? AT(k, k) : 0;
        for (tb_index c = member; live && c <= WIDTH - ROWS; c += TEAM)
            result[(matrix * ROWS + k) * (1 + WIDTH - ROWS) + c] =
                c ? AT(k, ROWS + c - 1) / pivot : pivot;
        CLEAR(0, live && WIDTH > ROWS ? k : 0, ROWS, ACROSS_SIDES)
        TB_SYNC_GLOBAL;
    }
}
