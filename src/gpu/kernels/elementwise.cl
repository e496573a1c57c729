/* COUNT elements as vectors of WIDTH, of which each thread has UNROLL in flight. */
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_index first = ((tb_index)TB_BLOCK * (THREADS * UNROLL) + TB_THREAD) * WIDTH;
    tb_index end = COUNT & -WIDTH;
    body_loads in[UNROLL];
    TB_EACH(u, UNROLL) {
        if (first + u * THREADS * WIDTH < end)
            body_fetch(TB_ARGS first + u * THREADS * WIDTH, &in[u]);
    }
    TB_EACH(u, UNROLL) {
        if (first + u * THREADS * WIDTH < end)
            body_compute(TB_ARGS first + u * THREADS * WIDTH, &in[u]);
    }
#ifdef HAS_TAIL
    for (tb_index i = end + TB_THREAD; TB_BLOCK == 0 && i < COUNT; i += THREADS) {
        tail_loads last;
        tail_fetch(TB_ARGS i, &last);
        tail_compute(TB_ARGS i, &last);
    }
#endif
}
