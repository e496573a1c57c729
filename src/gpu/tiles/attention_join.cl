/* Joins the records of the SPLITS blocks that shared each query's keys, and runs the epilogue. */
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    const tb_index at = (tb_index)TB_BLOCK * THREADS + TB_THREAD;
    if (at >= COUNT)
        return;
    const tb_index row = at / VALUE_DEPTH, column = at % VALUE_DEPTH, first = row * SPLITS * RECORD;
    float peak = NO_SCORE, total = 0, result[1] = {0};
    _Pragma("unroll 8") for (int i = 0; i < SPLITS; i++) {
        peak = fmax(peak, records[first + i * RECORD + VALUE_DEPTH]);
    }
    _Pragma("unroll 8") for (int i = 0; i < SPLITS; i++) {
        const float weight = weight_of(records[first + i * RECORD + VALUE_DEPTH] - BASE(peak));
        result[0] += weight * records[first + i * RECORD + column];
        total += weight * records[first + i * RECORD + VALUE_DEPTH + 1];
    }
    result[0] = total == 0 ? 0.0f : result[0] / WITH_SINK(row, peak, total);
    TB_EPILOGUE(row, column, result);
}
