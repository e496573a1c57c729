/* Loops that do not depend on each other, side by side: each of the PARTS has its own blocks. */
#define RUN_PART(part, count, width)                                      \
    if (block >= 0 && (block * THREADS + TB_THREAD) * width < count) {    \
        part##_loads in;                                                  \
        part##_fetch(TB_ARGS(block *THREADS + TB_THREAD) * width, &in);   \
        part##_compute(TB_ARGS(block *THREADS + TB_THREAD) * width, &in); \
    }                                                                     \
    block -= (count / width + THREADS - 1) / THREADS;

TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_index block = (tb_index)TB_BLOCK;
    PARTS(RUN_PART)
}
