/* Adds the partial sums [SPLITS][COUNT] of a product in order, and runs its epilogue. */
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_uindex at = ((tb_uindex)TB_BLOCK * THREADS + TB_THREAD) * WIDTH;
    if (at >= COUNT)
        return;
    TB_epilogue_loads loads;
    TB_EPILOGUE_FETCH(at / COLUMNS, at % COLUMNS, &loads);
    sum total[WIDTH] = {0};
    _Pragma("unroll 8") for (long split = 0; split < SPLITS; split++) {
        TB_VECTOR(sum, WIDTH, SUM_PIECE) part;
        TB_READ(part, SUM_PIECE, partials + at + split * COUNT);
        TB_EACH(l, WIDTH) total[l] += part.lane[l];
    }
    element_value result[WIDTH];
    TB_EACH(l, WIDTH) result[l] = (element_value)total[l];
    TB_EPILOGUE_FINISH(at / COLUMNS, at % COLUMNS, &loads, result);
}
