/* One pass of an FFT (graph/fft.h) over lines of POINTS complex numbers. A block takes BATCH
 * columns of SIZE points into shared memory, and runs the STAGES on them.
 *
 * An INVERSE transform is the forward one between two conjugations. With TO_BINS, the transform of
 * the pairs of real samples is untangled into their spectrum: from shared memory after a lone pass,
 * and else by one more launch, whose SIZE is zero. FROM_BINS does the reverse while it reads. */
typedef struct {
    real re, im;
} point;

TB_INLINE point make(real re, real im) {
    point z;
    z.re = re, z.im = im;
    return z;
}
TB_INLINE point plus(point a, point b) {
    return make(a.re + b.re, a.im + b.im);
}
TB_INLINE point minus(point a, point b) {
    return make(a.re - b.re, a.im - b.im);
}
TB_INLINE point times(point a, point b) {
    return make(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
/* Times -i. */
TB_INLINE point quarter_turn(point a) {
    return make(a.im, -a.re);
}
/* As fft_untangle in cpu/simd/reals/fft.h. */
TB_INLINE point untangle(point a, point b, point root) {
    return plus(make(a.re + b.re, a.im - b.im), times(make(a.im + b.im, b.re - a.re), root));
}

#define ROOT(t) make(roots[2 * (t)], roots[2 * (t) + 1])
#define READ(start, at) make(x[(start) + (at)*POINT_STEP], x[(start) + (at)*POINT_STEP + PART_STEP])

#if LAST
#define PUT(line, at, z)                                  \
    {                                                     \
        const real factor = TO_BINS ? SCALE / 2 : SCALE;  \
        real parts[2];                                    \
        parts[0] = (z).re * factor;                       \
        parts[1] = (z).im * (INVERSE ? -factor : factor); \
        TB_EPILOGUE(line, 2 * (at), parts);               \
    }
#else
#define PUT(line, at, z) \
    between[2 * ((line)*POINTS + (at))] = (z).re, between[2 * ((line)*POINTS + (at)) + 1] = (z).im
#endif

/* Bin `k` of POINTS + 1, from the transform's points k and POINTS - k, which wrap round. */
#define PUT_BIN(line, k, GET)                                                           \
    {                                                                                   \
        const bool at_end = k == 0 || k == POINTS;                                      \
        point z = untangle(GET(at_end ? 0 : k), GET(at_end ? 0 : POINTS - k), ROOT(k)); \
        z.im = at_end ? 0 : z.im;                                                       \
        PUT(line, k, z);                                                                \
    }

#if SIZE == 0
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    const tb_index task = (tb_index)TB_BLOCK * THREADS + TB_THREAD;
    const tb_index line = task / (POINTS + 1), k = task % (POINTS + 1);
#define IN_MEMORY(at) READ(line_at(line), at)
    if (line < LINES)
        PUT_BIN(line, k, IN_MEMORY)
}
#else
#define COLUMNS (POINTS / SIZE)
/* The gaps spread the strided writes of the first stages over all banks. */
#define SLOT(i) ((i) + (i) / 32)
#define HELD(i) make(held_re[SLOT(i)], held_im[SLOT(i)])
#define HOLD(i, z) held_re[SLOT(i)] = (z).re, held_im[SLOT(i)] = (z).im

/* Transforms the four values from v[first] on that lie `step` apart. */
#define BUTTERFLY_4(v, first, step)                                                       \
    {                                                                                     \
        const point even = plus(v[first], v[first + 2 * step]);                           \
        const point gap = minus(v[first], v[first + 2 * step]);                           \
        const point odd = plus(v[first + step], v[first + 3 * step]);                     \
        const point turned = quarter_turn(minus(v[first + step], v[first + 3 * step]));   \
        v[first] = plus(even, odd), v[first + step] = plus(gap, turned);                  \
        v[first + 2 * step] = minus(even, odd), v[first + 3 * step] = minus(gap, turned); \
    }

/* Each of these transforms `v` into `y`. */
#define RADIX_2(radix, v, y) y[0] = plus(v[0], v[1]), y[1] = minus(v[0], v[1]);
#define RADIX_4(radix, v, y) BUTTERFLY_4(v, 0, 1) TB_EACH(q, 4) y[q] = v[q];
#define RADIX_8(radix, v, y)                                                                \
    BUTTERFLY_4(v, 0, 2) BUTTERFLY_4(v, 1, 2) TB_EACH(q, 4) {                               \
        point odd = v[2 * q + 1];                                                           \
        if (q % 2)                                                                          \
            odd = make((odd.re + odd.im) * ROOT_OF_HALF, (odd.im - odd.re) * ROOT_OF_HALF); \
        if (q / 2)                                                                          \
            odd = quarter_turn(odd);                                                        \
        y[q] = plus(v[2 * q], odd), y[q + 4] = minus(v[2 * q], odd);                        \
    }
/* The roots of the terms r and radix - r mirror each other. */
#define RADIX_ODD(radix, v, y)                                                \
    y[0] = v[0];                                                              \
    TB_EACH(r, radix - 1) y[0] = plus(y[0], v[r + 1]);                        \
    TB_EACH(q, radix / 2) {                                                   \
        point even = v[0], odd = make(0, 0);                                  \
        TB_EACH(r, radix / 2) {                                               \
            const point w = ROOT((q + 1) * (r + 1) % radix * (TURN / radix)); \
            const point sum = plus(v[r + 1], v[radix - 1 - r]);               \
            const point gap = minus(v[r + 1], v[radix - 1 - r]);              \
            even = plus(even, make(sum.re * w.re, sum.im * w.re));            \
            odd = plus(odd, make(-gap.im * w.im, gap.re * w.im));             \
        }                                                                     \
        y[q + 1] = plus(even, odd), y[radix - 1 - q] = minus(even, odd);      \
    }

/* A stage works in place, so its results wait in registers until all threads have read. It loads
 * only the roots for the powers of two, and multiplies those for the others. */
#define BUTTERFLIES(radix) (BATCH * SIZE / radix)
#define TRIPS(radix) ((BUTTERFLIES(radix) + THREADS - 1) / THREADS)
#define STAGE(radix, span, BUTTERFLY)                                                              \
    {                                                                                              \
        point y[TRIPS(radix)][radix];                                                              \
        TB_EACH(trip, TRIPS(radix)) {                                                              \
            const uint own = min((uint)(trip * THREADS + tid), (uint)BUTTERFLIES(radix) - 1);      \
            const uint j = own % (SIZE / radix), first = own / (SIZE / radix) * SIZE + j;          \
            point v[radix], w[radix];                                                              \
            TB_EACH(r, radix) {                                                                    \
                v[r] = HELD(first + r * (SIZE / radix));                                           \
                if (span > 1 && r) {                                                               \
                    if (r & (r - 1))                                                               \
                        w[r] = times(w[r & (r - 1)], w[r & -r]);                                   \
                    else                                                                           \
                        w[r] = ROOT(r * (tb_index)(j % span) * (TURN / (span * radix)));           \
                    v[r] = times(v[r], w[r]);                                                      \
                }                                                                                  \
            }                                                                                      \
            BUTTERFLY(radix, v, y[trip])                                                           \
        }                                                                                          \
        TB_SYNC;                                                                                   \
        TB_EACH(trip, TRIPS(radix)) {                                                              \
            const uint own = trip * THREADS + tid, first = own / span * span * radix + own % span; \
            if (own < BUTTERFLIES(radix))                                                          \
                TB_EACH(r, radix) HOLD(first + r * span, y[trip][r]);                              \
        }                                                                                          \
        TB_SYNC;                                                                                   \
    }

TB_KERNEL(THREADS) {
    TB_SHARED real held_re[SLOT(BATCH * SIZE)], held_im[SLOT(BATCH * SIZE)];
    TB_PROLOGUE;
    const uint tid = TB_THREAD;
    const tb_index first_task = (tb_index)TB_BLOCK * BATCH, tasks = LINES * COLUMNS;
    /* Neighbouring threads take what are neighbours in memory: columns, or a lone column's points.
     */
    _Pragma("unroll 4") for (uint i = tid; i < BATCH * SIZE; i += THREADS) {
        const uint b = COLUMNS > 1 ? i % BATCH : i / SIZE, r = COLUMNS > 1 ? i / BATCH : i % SIZE;
        const tb_uindex task = min(first_task + (tb_index)(BATCH > 1 ? b : 0), tasks - 1);
        const tb_index column = task % COLUMNS, at = column + (tb_index)r * COLUMNS;
        const tb_index start = line_at(task / COLUMNS);
        point z = READ(start, at);
#if SPAN > 1
        z = times(z, ROOT((tb_index)r * (column % SPAN) * (TURN / ((tb_index)SPAN * SIZE))));
#elif FROM_BINS
        point other = READ(start, POINTS - at);
        z.im = at ? -z.im : 0, other.im = at ? -other.im : 0; /* the outer bins are real */
        z = untangle(z, other, ROOT(at));
#else
#if TAPERED
        z = make(z.re * taper[2 * at], z.im * taper[2 * at + 1]);
#endif
        z.im = INVERSE ? -z.im : z.im;
#endif
        HOLD(b * SIZE + r, z);
    }
    TB_SYNC;
    STAGES
#if TO_BINS && LAST
#define IN_SHARED(at) HELD(b *SIZE + (at))
    for (uint i = tid; i < BATCH * (SIZE + 1); i += THREADS) {
        const int b = i / (SIZE + 1), k = i % (SIZE + 1);
        if (first_task + b < tasks)
            PUT_BIN(first_task + b, k, IN_SHARED)
    }
#else
    for (uint i = tid; i < BATCH * SIZE; i += THREADS) {
        const uint b = SPAN > 1 ? i % BATCH : i / SIZE, r = SPAN > 1 ? i / BATCH : i % SIZE;
        const tb_uindex task = first_task + b, column = task % COLUMNS;
        const tb_index at = column / SPAN * SPAN * SIZE + column % SPAN + (tb_uindex)r * SPAN;
        const point z = HELD(b * SIZE + r);
        if ((tb_index)task < tasks)
            PUT((tb_index)(task / COLUMNS), at, z);
    }
#endif
}
#endif
