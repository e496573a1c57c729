/* RoiAlign and RoiPool. A thread pools WIDTH neighbouring channels of one bin. graph/detection.h
 * explains the two structs, which are tbi_bin_side and tbi_point_taps there. */
typedef element_value real;

typedef struct {
    real origin, step, points, first;
    int count;
} bin_side;

typedef struct {
    bool inside;
    int low, high;
    real fraction;
} point_taps;

/* A NaN gives 0. */
TB_INLINE real clamped(real x, real most) {
    return x > most ? most : x > 0 ? x : 0;
}

TB_INLINE bin_side side_of(real low, real high, int bin, int bins, int size) {
    bin_side s;
    real span = high - low + POOLS;
    if (!ALIGNED && span < 1)
        span = 1;
    s.step = span / bins;
    s.origin = low + bin * s.step;
#if POOLS
    s.first = clamped(low + floor(bin * s.step), size);
    s.points = clamped(clamped(low + ceil((bin + 1) * s.step), size) - s.first, size);
    s.count = (int)s.points;
#elif RATIO
    s.first = 0;
    s.points = s.count = RATIO;
#else
    s.points = s.step > 0 ? ceil(s.step) : 0;
    s.first = clamped(floor((-1 - s.origin) / s.step * s.points) - 1, s.points);
    s.count = (int)clamped(s.points - s.first, 2 * (real)size + 6);
#endif
    return s;
}

TB_INLINE point_taps taps_of(bin_side s, int point, int size) {
    const real number = s.first + point;
    const real place = POOLS ? number : s.origin + (number + 0.5f) * s.step / s.points;
    const real moved = clamped(place, size - 1);
    point_taps t;
    t.inside = place >= -1 && place <= size;
    t.low = min((int)moved, size - 1);
    t.high = min(t.low + 1, size - 1);
    t.fraction = moved - t.low;
    return t;
}

TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    const tb_uindex task = (tb_uindex)TB_BLOCK * THREADS + TB_THREAD;
    if (task >= TASKS)
        return;
    const tb_index channel = task % (CHANNELS / WIDTH) * WIDTH, bin = task / (CHANNELS / WIDTH);
    const tb_index number = bin / BINS_W / BINS_H;
    const bin_side down = side_of(boxes[4 * number + 1], boxes[4 * number + 3],
                                  TB_REM(bin / BINS_W, BINS_H), BINS_H, IN_H);
    const bin_side across =
        side_of(boxes[4 * number], boxes[4 * number + 2], TB_REM(bin, BINS_W), BINS_W, IN_W);
    const tb_index picture = (tb_index)max(min(pictures[number], (long)PICTURES - 1), (long)0);

    real totals[WIDTH];
    TB_EACH(l, WIDTH) totals[l] = join_identity;
    bool reads_zeros =
        !down.count || !across.count || down.count < down.points || across.count < across.points;
    for (int i = 0; i < down.count; i++) {
        const point_taps row = taps_of(down, i, IN_H);
        for (int j = 0; j < across.count; j++) {
            const point_taps column = taps_of(across, j, IN_W);
            reads_zeros |= !row.inside || !column.inside;
            if (!row.inside || !column.inside)
                continue;
            TB_EACH(t, POOLS ? 1 : 4) {
                const tb_index pixel = (picture * IN_H + (t / 2 ? row.high : row.low)) * IN_W +
                                       (t % 2 ? column.high : column.low);
                const real weight = (t / 2 ? row.fraction : 1 - row.fraction) *
                                    (t % 2 ? column.fraction : 1 - column.fraction);
                TB_VECTOR(element, WIDTH, piece) v;
                TB_READ(v, piece, x + pixel * CHANNELS + channel);
                TB_EACH(l, WIDTH) totals[l] = join(totals[l], weight * element_load(v.lane[l]));
            }
        }
    }
    const real points = down.points * across.points;
    TB_EACH(l, WIDTH) {
        if (!GREATEST && points > 1)
            totals[l] /= points;
        if (GREATEST && reads_zeros)
            totals[l] = join(totals[l], (real)0);
    }
    TB_EPILOGUE(bin, channel, totals);
}
