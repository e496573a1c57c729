/* From x (OUTER, SLICES, INNER) to the result (OUTER, SIZE, INNER), where slice j comes from the
 * first slice whose end is past j. A block writes one CHUNK of LINES lines. */
#define LINE ((tb_index)SIZE * INNER)
#define STEPS (CHUNK * LINES / WIDTH / THREADS)
#define IN_FLIGHT (STEPS < 4 ? STEPS : 4)
/* The last slice takes whatever is left, so that no content of `ends` leads out of range. */
#define COVERS(slice, j) ((slice) >= SLICES - 1 || ends[ends_at(slice)] > (j))

TB_KERNEL(THREADS) {
    TB_SHARED tb_index bounds[2];
    TB_SHARED tb_index sources[CHUNK / INNER + 2];
    TB_PROLOGUE;
    int thread = TB_THREAD;
    uint chunks = (LINE + CHUNK - 1) / CHUNK;
    tb_index begin = (tb_index)(TB_BLOCK % chunks) * CHUNK, end = min(begin + CHUNK, LINE);
    tb_index first = begin / INNER, last = (end - 1) / INNER;

    /* FAN threads search for the source of the first slice, and FAN for that of the last. */
    tb_index low = 0, high = 0;
    for (tb_index stride = TOP; stride > 0; stride /= FAN) {
        for (int probe = thread; probe < 2 * FAN; probe += THREADS) {
            int side = probe / FAN, digit = probe % FAN;
            tb_index from = (side ? high : low) + digit * stride, j = side ? last : first;
            bool before = digit > 0 && COVERS(from - 1, j);
            bool within = digit == FAN - 1 || COVERS(from + stride - 1, j);
            if (within && !before)
                bounds[side] = from;
        }
        TB_SYNC;
        low = bounds[0];
        high = bounds[1];
        TB_SYNC;
    }

    bool one_source = high <= low;
    for (tb_index j = first + thread; !one_source && j <= last; j += THREADS) {
        tb_index source = low;
        for (tb_index left = high - low; left > 0; left /= 2)
            source += COVERS(source + (left - 1) / 2, j) ? 0 : (left + 1) / 2;
        sources[j - first] = source;
    }
    TB_SYNC;

    /* Runs `statement` for each of this thread's vectors, at element `at` of line `outer`. */
#define VECTORS(statement)                                                     \
    TB_EACH(u, IN_FLIGHT) {                                                    \
        uint slot = ((step + u) * THREADS + thread) * WIDTH;                   \
        tb_index outer = (tb_index)(TB_BLOCK / chunks) * LINES + slot / CHUNK; \
        tb_index at = begin + slot % CHUNK;                                    \
        if (outer < OUTER && at < end) {                                       \
            statement                                                          \
        }                                                                      \
    }
#define SOURCE(at) (one_source ? low : sources[(tb_uindex)(at) / INNER - first])
#define FROM(at) x + x_at((outer * SLICES + SOURCE(at)) * INNER + (tb_uindex)(at) % INNER)
#define WHOLE (LINE % WIDTH == 0 || at + WIDTH <= end)
    for (int step = 0; step < STEPS; step += IN_FLIGHT) {
        TB_VECTOR(x_type, WIDTH, piece) v[IN_FLIGHT];
#if PACKED
        VECTORS(TB_READ(v[u], piece, FROM(at));)
#else
        VECTORS(
            if (INNER == 1 && one_source) {
                x_type same = *(FROM(at));
                TB_EACH(l, WIDTH) v[u].lane[l] = same;
            } else { TB_EACH(l, WIDTH)
                     v[u].lane[l] = *(FROM(min(at + l, end - 1))); })
#endif
        VECTORS(
            if (WHOLE) { TB_WRITE(result + outer * LINE + at, piece, v[u]); } else {
                TB_EACH(l, WIDTH) if (at + l < end) result[outer * LINE + at + l] = v[u].lane[l];
            })
    }
}
