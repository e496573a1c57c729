/* The passes of an FFT (graph/fft.h). Each lane of a vector has a column of its own, so the stages
 * never shuffle, whatever their radix. */
#include "graph/fft.h"

typedef struct fft_point {
    real re, im;
} fft_point;

typedef struct fft_lanes {
    reals re, im;
} fft_lanes;

INLINE fft_point point_times(fft_point a, fft_point b) {
    return (fft_point){a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

/* Transforms `radix` values. An odd radix pairs the terms r and radix - r, whose roots mirror. */
INLINE void fft_butterfly(int radix, const fft_lanes *v, const fft_point *circle, fft_lanes *out,
                          int64_t step) {
    const fft_lanes a = v[0];
    if (radix == 2) {
        const fft_lanes b = v[1];
        out[0] = (fft_lanes){a.re + b.re, a.im + b.im};
        out[step] = (fft_lanes){a.re - b.re, a.im - b.im};
        return;
    }
    if (radix == 4) {
        const fft_lanes b = v[2];
        const fft_lanes even = {a.re + b.re, a.im + b.im}, gap = {a.re - b.re, a.im - b.im};
        const fft_lanes odd = {v[1].re + v[3].re, v[1].im + v[3].im};
        const fft_lanes turned = {v[1].im - v[3].im, v[3].re - v[1].re};
        out[0] = (fft_lanes){even.re + odd.re, even.im + odd.im};
        out[step] = (fft_lanes){gap.re + turned.re, gap.im + turned.im};
        out[2 * step] = (fft_lanes){even.re - odd.re, even.im - odd.im};
        out[3 * step] = (fft_lanes){gap.re - turned.re, gap.im - turned.im};
        return;
    }
    fft_lanes pairs[TBI_LARGEST_RADIX / 2], gaps[TBI_LARGEST_RADIX / 2], all = a;
    _Pragma("GCC unroll 2") for (int r = 1; r <= radix / 2; r++) {
        pairs[r - 1] = (fft_lanes){v[r].re + v[radix - r].re, v[r].im + v[radix - r].im};
        gaps[r - 1] = (fft_lanes){v[r].re - v[radix - r].re, v[r].im - v[radix - r].im};
        all = (fft_lanes){all.re + pairs[r - 1].re, all.im + pairs[r - 1].im};
    }
    out[0] = all;
    _Pragma("GCC unroll 2") for (int q = 1; q <= radix / 2; q++) {
        fft_lanes even = a, odd = {{0}, {0}};
        _Pragma("GCC unroll 2") for (int r = 1; r <= radix / 2; r++) {
            const fft_point w = circle[q * r % radix];
            even = (fft_lanes){even.re + pairs[r - 1].re * w.re, even.im + pairs[r - 1].im * w.re};
            odd = (fft_lanes){odd.re - gaps[r - 1].im * w.im, odd.im + gaps[r - 1].re * w.im};
        }
        out[q * step] = (fft_lanes){even.re + odd.re, even.im + odd.im};
        out[(radix - q) * step] = (fft_lanes){even.re - odd.re, even.im - odd.im};
    }
}

INLINE void fft_stage(int radix, const tbi_fft_pass *p, int64_t span, const fft_lanes *from,
                      fft_lanes *to) {
    const fft_point *roots = p->roots;
    const int64_t columns = p->size / radix, unit = p->turn / (span * radix);
    fft_point circle[TBI_LARGEST_RADIX];
    for (int r = 0; r < radix; r++)
        circle[r] = roots[r * span * unit];
    for (int64_t first = 0; first < columns; first += span) {
        for (int64_t k = 0; k < span; k++) {
            fft_lanes v[TBI_LARGEST_RADIX];
            v[0] = from[first + k];
            _Pragma("GCC unroll 4") for (int r = 1; r < radix; r++) {
                const fft_lanes z = from[first + k + r * columns];
                const fft_point w = roots[r * k * unit];
                v[r] = k ? (fft_lanes){z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re} : z;
            }
            fft_butterfly(radix, v, circle, to + first * radix + k, span);
        }
    }
}

/* The transform Z of the pairs of a real signal and its bins X follow from each other, by
 * X[k] = even + root * odd and X[N - k] = conj(even - root * odd). With `a` at k and `b` at N - k,
 * this gives twice the first of those; for the way back, conj(Z[k]) from conj(X). */
INLINE fft_point fft_untangle(fft_point a, fft_point b, fft_point root) {
    const fft_point odd = point_times((fft_point){a.im + b.im, b.re - a.re}, root);
    return (fft_point){a.re + b.re + odd.re, a.im - b.im + odd.im};
}

/* Reads a column into one lane of `to`. */
INLINE void fft_load(const tbi_fft_pass *p, const real *in, int64_t column, real *to) {
    const fft_point *roots = p->roots, *taper = p->taper;
    const int64_t step = p->point_step, part = p->part_step, columns = p->points / p->size;
    const int64_t points = p->points, twist = column % p->span * (p->turn / (p->span * p->size));
    const real sign = p->conjugates ? -1 : 1;
    const bool from_bins = p->from_bins;
    for (int64_t at = column, root = 0; at < points; at += columns, root += twist) {
        fft_point z = {in[at * step], sign * in[at * step + part]};
        if (twist) {
            z = point_times(z, roots[root]);
        } else if (taper) {
            z = (fft_point){z.re * taper[at].re, z.im * taper[at].im};
        } else if (from_bins) {
            fft_point other = {in[(points - at) * step], -in[(points - at) * step + part]};
            if (!at) /* the first and the last bin are real */
                z.im = other.im = 0;
            z = fft_untangle(z, other, roots[at]);
        }
        to[0] = z.re;
        to[REAL_LANES] = z.im;
        to += 2 * REAL_LANES;
    }
}

INLINE void fft_store(const tbi_fft_pass *p, fft_point *out, int64_t column, const real *from) {
    const int64_t span = p->span, size = p->size;
    const real re = (real)p->scales[0], im = (real)p->scales[1];
    out += column / span * span * size + column % span;
    for (int64_t r = 0; r < size; r++, from += 2 * REAL_LANES)
        out[r * span] = (fft_point){from[0] * re, from[REAL_LANES] * im};
}

KERNEL void fft_columns(const tbi_fft_pass *p, int64_t used, const tbi_fft_column *columns,
                        void *room) {
    /* The gap keeps the two halves out of each other's sets in the cache. */
    fft_lanes *from = room, *to = from + p->size + 4;
    if (used < REAL_LANES)
        memset(from, 0, (size_t)p->size * sizeof *from);
    for (int64_t l = 0; l < used; l++)
        fft_load(p, columns[l].in, columns[l].number, (real *)from + l);
    for (int64_t span = 1, radix; span < p->size; span *= radix) {
        switch (radix = tbi_fft_radix(p->size / span, 4)) {
        case 2: fft_stage(2, p, span, from, to); break;
        case 3: fft_stage(3, p, span, from, to); break;
        case 4: fft_stage(4, p, span, from, to); break;
        case 5: fft_stage(5, p, span, from, to); break;
        default: fft_stage((int)radix, p, span, from, to); break;
        }
        fft_lanes *done = to;
        to = from;
        from = done;
    }
    for (int64_t l = 0; l < used; l++)
        fft_store(p, columns[l].out, columns[l].number, (const real *)from + l);
}

KERNEL void fft_to_bins(void *line, int64_t points, const void *roots) {
    fft_point *z = line;
    const fft_point *root = roots, ends = z[0];
    z[0] = (fft_point){2 * (ends.re + ends.im), 0};
    z[points] = (fft_point){2 * (ends.re - ends.im), 0};
    for (int64_t k = 1; 2 * k <= points; k++) {
        const fft_point a = z[k], b = z[points - k], w = root[k];
        z[k] = fft_untangle(a, b, w);
        z[points - k] = fft_untangle(b, a, (fft_point){-w.re, w.im});
    }
}
