/* The least key of each GROUP of neighbours. A line has LENGTH groups, and a TEAM reads each. */
TB_KERNEL(THREADS) {
    TB_SHARED key slots[THREADS];
    TB_PROLOGUE;
    const int tid = TB_THREAD, member = tid % TEAM;
    const tb_index own = (tb_index)TB_BLOCK * (THREADS / TEAM) + tid / TEAM;
    const tb_index group = min(own, (tb_index)(LINES * LENGTH - 1)), line = group / LENGTH;
    const tb_index first = (group - line * LENGTH) * GROUP + member;
    key least = ~(key)0;
    _Pragma("unroll 8") for (int i = 0; i < GROUP; i += TEAM) {
        const key next = KEY_AT(line, first + i);
        least = next < least ? next : least;
    }
    slots[tid] = least;
    TB_SYNC;
    if (member == 0 && own == group) {
        TB_EACH(m, TEAM) least = slots[tid + m] < least ? slots[tid + m] : least;
        group_keys[group] = least;
    }
}
