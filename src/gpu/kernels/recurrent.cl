/* A recurrent node, after cell.cl. Turn 0 copies the first states into `states`, and then each step
 * takes a turn for each of its PRODUCTS. A launch takes TURNS turns from FIRST on.
 *
 * A block has ROWS sequences of one direction, and every SHARES-th tile of ACROSS units. Its SLICES
 * groups of threads divide the depth of a product. `weights` is [DIRECTIONS, WIDTH, GATES, UNITS],
 * and `projection` [DIRECTIONS, UNITS, WIDTH]. */
#define SLICES (THREADS / ACROSS)
#define PROJECTS (PRODUCTS == 2 && GATES == 4)

/* The vectors of each state: two hidden ones, which take turns as the old and the new one, the cell
 * state, what a second product multiplies, and the sum for a GRU's update gate meanwhile. */
#define CELL 2
#define BETWEEN 3
#define UPDATE 4
#define STATE(number, vector, unit) states[((number)*STATE_VECTORS + (vector)) * PITCH + (unit)]

TB_KERNEL(THREADS) {
    TB_SHARED value partial[SLICES * ROWS * GATES * ACROSS];
    TB_PROLOGUE;
    const int column = TB_THREAD % ACROSS, slice = TB_THREAD / ACROSS;
    const int first_unit = TB_BLOCK % SHARES * ACROSS;
    const tb_index direction = TB_REM(TB_BLOCK / SHARES, DIRECTIONS);
    const tb_index first_row = (tb_index)(TB_BLOCK / SHARES / DIRECTIONS) * ROWS;
    const tb_index first_number = direction * BATCH + first_row;
    const int rows = BATCH - first_row < ROWS ? (int)(BATCH - first_row) : ROWS;

    for (int unit = first_unit + column; FIRST == 0 && unit < PITCH; unit += SHARES * ACROSS) {
        for (int r = slice; r < rows; r += SLICES) {
            if (unit < WIDTH)
                STATE(first_number + r, 0, unit) = FIRST_HIDDEN(first_number + r, unit);
#if GATES == 4
            if (unit < UNITS)
                STATE(first_number + r, CELL, unit) = FIRST_CELL(first_number + r, unit);
#endif
        }
    }

    for (tb_index turn = FIRST ? FIRST : 1; turn < FIRST + TURNS && turn <= STEPS * PRODUCTS;
         turn++) {
        const tb_index done = (turn - 1) / PRODUCTS, step = STEP_AFTER(done, direction);
        const bool second = (turn - 1) % PRODUCTS, projects = PROJECTS && second;
        const int old = done % 2, columns = projects ? WIDTH : UNITS;
        for (int start = first_unit; start < columns; start += SHARES * ACROSS) {
            const int unit = start + column, depth = unit >= columns ? 0 : second ? UNITS : WIDTH;
            value sums[ROWS][GATES];
            TB_EACH(r, ROWS) TB_EACH(g, GATES) sums[r][g] = 0;
            TB_SYNC_GLOBAL;
            _Pragma("unroll 4") for (int k = slice; k < depth; k += SLICES) {
                value w[GATES];
                TB_EACH(g, GATES) {
                    const bool wanted = RESETS_FIRST ? second == (g == 2) : !second;
                    w[g] = wanted
                               ? element_load(
                                     weights[((direction * WIDTH + k) * GATES + g) * UNITS + unit])
                               : 0;
                }
#if PROJECTS
                if (projects)
                    w[0] = element_load(projection[(direction * UNITS + k) * WIDTH + unit]);
#endif
                TB_EACH(r, ROWS) {
                    const value x =
                        STATE(first_number + (r < rows ? r : 0), second ? BETWEEN : old, k);
                    TB_EACH(g, GATES) sums[r][g] = tb_multiply_add(x, w[g], sums[r][g]);
                }
            }
            TB_EACH(r, ROWS) TB_EACH(g, GATES) {
                partial[((slice * ROWS + r) * GATES + g) * ACROSS + column] = sums[r][g];
            }
            TB_SYNC;

            for (int r = slice; r < rows && unit < columns; r += SLICES) {
                const tb_index row = first_row + r, number = first_number + r;
                const bool live = step < LENGTH_OF(row);
                gates given, recalled, own;
                TB_EACH(g, GATES) {
                    recalled.at[g] = 0;
                    for (int i = 0; i < SLICES; i++)
                        recalled.at[g] += partial[((i * ROWS + r) * GATES + g) * ACROSS + column];
                    given.at[g] =
                        projects ? 0 : element_load(INPUT_AT(step, row, direction, g, unit));
                    own.at[g] = projects ? 0 : OWN_AT(direction, g, unit);
                }
                state now;
                now.hidden = STATE(number, old, unit);
                now.cell = GATES == 4 ? STATE(number, CELL, unit) : 0;
                if (RESETS_FIRST && !second) {
                    STATE(number, BETWEEN, unit) =
                        open_gate(given.at[0] + recalled.at[0]) * now.hidden;
                    STATE(number, UPDATE, unit) = recalled.at[1];
                    continue;
                }
                if (RESETS_FIRST)
                    recalled.at[1] = STATE(number, UPDATE, unit);
                if (live && projects)
                    now.hidden = recalled.at[0];
                else if (live)
                    now = next_state(now, given, recalled, own);
                if (GATES == 4 && !projects) {
                    STATE(number, CELL, unit) = now.cell;
                    if (done == STEPS - 1)
                        LAST_CELL(number, unit) = element_store(now.cell);
                }
                if (PROJECTS && !projects) {
                    STATE(number, BETWEEN, unit) = now.hidden;
                    continue;
                }
                STATE(number, 1 - old, unit) = now.hidden;
                OUTPUT_AT(step, row, direction, unit) = element_store(live ? now.hidden : 0);
                if (done == STEPS - 1)
                    LAST_HIDDEN(number, unit) = element_store(now.hidden);
            }
        }
    }
}
