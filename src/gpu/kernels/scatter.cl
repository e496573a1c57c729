/* A thread makes WIDTH neighbours of (outer, LENGTH, INNER), which have the same indices, from the
 * UPDATES on their lines. If they are SORTED by position, its own are neighbours in `order`, and
 * any out of range come last.
 *
 * IN_PLACE, `result` is `x`, and there is a thread for each update instead. The first of those
 * with one position makes that element. If it COUNTS, all updates are one integer. */
#if SORTED
#define UPDATE(rank) (line + (tb_index)order[line + (rank)*INNER] * INNER)
#else
#define UPDATE(rank) (line + (rank)*INNER)
#endif
#define POSITION(rank) \
    (ulong) tb_position(indices[indices_at(UPDATE(rank))], LENGTH, fault, 0, BAD_INDEX)

TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_index at = ((tb_index)TB_BLOCK * THREADS + TB_THREAD) * WIDTH;
    if (at >= COUNT)
        return;
    const tb_index row = TB_DIV(at, INNER), column = TB_MOD(at, INNER);
#ifdef IN_PLACE
    tb_index rank = TB_MOD(row, UPDATES), line = at - rank * INNER;
    ulong own = POSITION(rank);
    bool first = own < LENGTH;
    for (tb_index earlier = SORTED && rank ? rank - 1 : 0; earlier < rank; earlier++)
        first = first && POSITION(earlier) != own;
    if (!first)
        return;
    at = ((tb_index)TB_DIV(row, UPDATES) * LENGTH + (tb_index)own) * INNER + column;
#else
    ulong own = TB_MOD(row, LENGTH);
    tb_index line = TB_DIV(row, LENGTH) * UPDATES * INNER + column, rank = 0;
    for (tb_index left = SORTED ? UPDATES : 0; left > 0; left /= 2)
        rank += POSITION(rank + (left - 1) / 2) < own ? (left + 1) / 2 : 0;
#endif
    TB_VECTOR(x_type, WIDTH, piece) v;
    TB_READ(v, piece, x + x_at(at));
    x_type_value elements[WIDTH];
    TB_EACH(l, WIDTH) elements[l] = x_type_load(TB_LANE(x_type, v, l));
#if COUNTS
    tb_index end = rank;
    for (tb_index left = UPDATES - rank; left > 0; left /= 2)
        end += POSITION(end + (left - 1) / 2) <= own ? (left + 1) / 2 : 0;
    TB_EACH(l, WIDTH) {
        elements[l] = join(elements[l], (x_type_value)((ulong)updates[0] * (ulong)(end - rank)));
    }
#else
    for (; rank < UPDATES; rank++) {
        if (POSITION(rank) == own) {
            TB_EACH(l, WIDTH) {
                updates_type update = updates[updates_at(UPDATE(rank) + l)];
                elements[l] = join(elements[l], updates_type_load(update));
            }
        } else if (SORTED) {
            break;
        }
    }
#endif
    TB_EACH(l, WIDTH) v.lane[l] = x_type_store(elements[l]);
    TB_WRITE(result + at, piece, v);
}
