/* One pass of an FFT (graph/fft.h) over lines of POINTS complex numbers. A block takes BATCH
 * columns of SIZE points into shared memory, and runs the STAGES on them.
 *
 * An INVERSE transform is the forward one between two conjugations. With TO_BINS, the transform of
 * the pairs of real samples is untangled into their spectrum: from shared memory after a lone pass,
 * and else by one more launch, whose SIZE is zero. FROM_BINS does the reverse while it reads. */
typedef struct __attribute__((aligned(2 * sizeof(real)))) {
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

#define PAIR(buffer, at) ((const TB_GLOBAL point *)(buffer))[at]
#define ROOT(t) PAIR(roots, t)
#if PAIRED
#define READ(start, at) PAIR(x + (start), at)
#else
#define READ(start, at) make(x[(start) + (at)*POINT_STEP], x[(start) + (at)*POINT_STEP + PART_STEP])
#endif

#define FACTOR (!LAST ? 1 : TO_BINS ? SCALE / 2 : SCALE)
#define PUT(line, at, z)                                                        \
    ((TB_GLOBAL point *)result)[(line) * (POINTS + (LAST && TO_BINS)) + (at)] = \
        make((z).re * FACTOR, (z).im * (LAST && INVERSE ? -FACTOR : FACTOR))

/* Bins k and POINTS - k, from the transform's two points in those places, which wrap round. */
#define HALF (POINTS / 2 + 1)
#define PUT_BINS(line, k, GET)                                                    \
    {                                                                             \
        const point near = GET(k), far = GET(k ? POINTS - k : 0), root = ROOT(k); \
        point low = untangle(near, far, root),                                    \
              high = untangle(far, near, make(-root.re, root.im));                \
        if (k == 0)                                                               \
            low.im = high.im = 0;                                                 \
        PUT(line, k, low);                                                        \
        if (2 * k != POINTS)                                                      \
            PUT(line, POINTS - k, high);                                          \
    }

#if SIZE == 0
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    const tb_index task = (tb_index)TB_BLOCK * THREADS + TB_THREAD;
    const tb_index line = task / HALF, k = task % HALF;
#define IN_MEMORY(at) READ(line_at(line), at)
    if (line < LINES)
        PUT_BINS(line, k, IN_MEMORY)
}
#else
#define COLUMNS (POINTS / SIZE)
/* Neighbouring threads take what are neighbours in memory: columns, or a lone column's points. So
 * these split a number into a column of the batch and a place among `count`, and join them again.
 */
#define COLUMN_OF(i, count) (COLUMNS > 1 ? (i) % BATCH : (i) / (count))
#define PLACE_OF(i, count) (COLUMNS > 1 ? (i) / BATCH : (i) % (count))
#define JOINED(b, r) (COLUMNS > 1 ? (r)*BATCH + (b) : (b)*SIZE + (r))
/* The gaps spread strided accesses over all banks. */
#define SLOT(i) ((i) + (i) / 16)
#define HELD(b, r) held[SLOT(JOINED(b, r))]

/* Point r of the batch's column b, as the first stage takes it. */
#define FETCH(z, b, r)                                                                     \
    {                                                                                      \
        const tb_uindex task = min(first_task + (tb_index)(BATCH > 1 ? b : 0), tasks - 1); \
        const tb_index column = task % COLUMNS, at = column + (tb_index)(r)*COLUMNS;       \
        const tb_index start = line_at(task / COLUMNS);                                    \
        z = READ(start, at);                                                               \
        PREPARE(z, r)                                                                      \
    }
#if SPAN > 1
#define PREPARE(z, r) \
    z = times(z, ROOT((tb_index)(r) * (column % SPAN) * (TURN / ((tb_index)SPAN * SIZE))));
#elif FROM_BINS /* of which the first and the last are real */
#define PREPARE(z, r)                             \
    const point other = READ(start, POINTS - at); \
    z = untangle(make(z.re, at ? -z.im : 0), make(other.re, at ? -other.im : 0), ROOT(at));
#elif TAPERED
#define PREPARE(z, r)                     \
    const point factor = PAIR(taper, at); \
    z = make(z.re * factor.re, (INVERSE ? -z.im : z.im) * factor.im);
#else
#define PREPARE(z, r) z.im = INVERSE ? -z.im : z.im;
#endif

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
#define RADIX_1(radix, v, y) y[0] = v[0];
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

/* A stage works in place, so its results wait in registers until all threads have read. From number
 * `table` on, `roots` has a row of its turns for each r that is a power of two. The other turns are
 * products of those. */
#define BUTTERFLIES(radix) (BATCH * SIZE / radix)
#define TRIPS(radix) ((BUTTERFLIES(radix) + THREADS - 1) / THREADS)
#define STAGE(radix, span, table, BUTTERFLY)                                                  \
    {                                                                                         \
        point y[TRIPS(radix)][radix];                                                         \
        TB_EACH(trip, TRIPS(radix)) {                                                         \
            const uint own = min((uint)(trip * THREADS + tid), (uint)BUTTERFLIES(radix) - 1); \
            const uint b = COLUMN_OF(own, SIZE / radix), j = PLACE_OF(own, SIZE / radix);     \
            point v[radix], w[radix];                                                         \
            TB_EACH(r, radix) {                                                               \
                if (span == 1) {                                                              \
                    FETCH(v[r], b, j + r * (SIZE / radix))                                    \
                    continue;                                                                 \
                }                                                                             \
                v[r] = HELD(b, j + r * (SIZE / radix));                                       \
                if (r & (r - 1))                                                              \
                    w[r] = times(w[r & (r - 1)], w[r & -r]);                                  \
                else if (r)                                                                   \
                    w[r] = ROOT(table + ((r > 1) + (r > 2) + (r > 4)) * span + j % span);     \
                if (r)                                                                        \
                    v[r] = times(v[r], w[r]);                                                 \
            }                                                                                 \
            BUTTERFLY(radix, v, y[trip])                                                      \
        }                                                                                     \
        if (span > 1)                                                                         \
            TB_SYNC;                                                                          \
        TB_EACH(trip, TRIPS(radix)) {                                                         \
            const uint own = trip * THREADS + tid;                                            \
            const uint b = COLUMN_OF(own, SIZE / radix), j = PLACE_OF(own, SIZE / radix);     \
            if (own < BUTTERFLIES(radix))                                                     \
                TB_EACH(r, radix)                                                             \
            HELD(b, j / span * span * radix + j % span + r * span) = y[trip][r];              \
        }                                                                                     \
        TB_SYNC;                                                                              \
    }

TB_KERNEL(THREADS) {
    TB_SHARED point held[SLOT(BATCH * SIZE)];
    TB_PROLOGUE;
    const uint tid = TB_THREAD % (uint)THREADS; /* which tells the compiler its range */
    const tb_index first_task = (tb_index)TB_BLOCK * BATCH, tasks = LINES * COLUMNS;
    STAGES
#if TO_BINS && LAST
#define IN_SHARED(at) HELD(b, (uint)(at))
    _Pragma("unroll 4") for (uint i = tid; i < BATCH * HALF; i += THREADS) {
        const int b = i / HALF, k = i % HALF;
        if (first_task + b < tasks)
            PUT_BINS(first_task + b, k, IN_SHARED)
    }
#else
    _Pragma("unroll 4") for (uint i = tid; i < BATCH * SIZE; i += THREADS) {
        const uint b = SPAN > 1 ? i % BATCH : i / SIZE, r = SPAN > 1 ? i / BATCH : i % SIZE;
        const tb_uindex task = first_task + b, column = task % COLUMNS;
        const tb_index at = column / SPAN * SPAN * SIZE + column % SPAN + (tb_uindex)r * SPAN;
        const point z = HELD(b, r);
        if ((tb_index)task < tasks)
            PUT((tb_index)(task / COLUMNS), at, z);
    }
#endif
}
#endif
