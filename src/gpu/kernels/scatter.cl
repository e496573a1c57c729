/* A thread makes one element of (outer, LENGTH, INNER) from the UPDATES on its line. If they are
 * SORTED by position, its own are neighbours in `order`, and any out of range come last. */
#if SORTED
#define UPDATE(rank) (line + (tb_index)order[line + (rank)*INNER] * INNER)
#else
#define UPDATE(rank) (line + (rank)*INNER)
#endif
#define POSITION(rank) \
    (ulong) tb_position(indices[indices_at(UPDATE(rank))], LENGTH, fault, BAD_INDEX)

TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_index at = (tb_index)TB_BLOCK * THREADS + TB_THREAD;
    if (at >= COUNT)
        return;
    ulong own = at / INNER % LENGTH;
    tb_index line = at / INNER / LENGTH * UPDATES * INNER + at % INNER, rank = 0;
    for (tb_index left = SORTED ? UPDATES : 0; left > 0; left /= 2)
        rank += POSITION(rank + (left - 1) / 2) < own ? (left + 1) / 2 : 0;
    x_type_value element = x_type_load(x[x_at(at)]);
    for (; rank < UPDATES; rank++) {
        if (POSITION(rank) == own) {
            updates_type update = updates[updates_at(UPDATE(rank))];
            element = join(element, updates_type_load(update));
        } else if (SORTED) {
            break;
        }
    }
    result[at] = x_type_store(element);
}
