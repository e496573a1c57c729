/* The fast Fourier transform (FFT) as a primitive, and what the back ends' kernels share.
 *
 * The kernels use Stockham's method, which needs no reordering at the end. A transform of N points
 * is a series of steps, whose sizes R multiply to N. Let the span S be the product of the sizes of
 * the earlier steps. Then each of a step's N / R columns j
 *
 *     reads    the points j + r * N / R, for r below R,
 *     turns    each by r * (j % S) / (S * R) of a circle,
 *     takes    their transform of size R, and
 *     writes   its results to j / S * S * R + j % S + r * S.
 *
 * That holds at two levels. A *pass* is a step through memory, of a size that fits a core's cache
 * or shared memory; most transforms are one pass. Inside it, *stages* of a small size, the radix,
 * take the transform of each column. */
#ifndef TOMBAC_GRAPH_FFT_H
#define TOMBAC_GRAPH_FFT_H

#include "graph/graph.h"

enum { TBI_LARGEST_RADIX = 13, TBI_MOST_FFT_POINTS = 1 << 30 };

/* Whether the primitive takes so many points: a product of primes up to TBI_LARGEST_RADIX. */
bool tbi_fft_takes(int64_t points);

/* Transforms the complex numbers x [..., points, 2], in f32 or f64, and multiplies them by `scale`.
 *
 * If `real`, the pairs are neighbours among 2 * points real samples, and the result is the first
 * points + 1 bins of their spectrum. The inverse goes from those bins back to the samples. */
tb_value tbi_fft(tb_graph *graph, tb_value x, bool inverse, bool real, double scale);

static inline int64_t tbi_fft_points(const tbi_node *fft) {
    return fft->shape.dims[fft->shape.rank - 2] - (fft->attr.fft.real && !fft->attr.fft.inverse);
}

/* For kernels */

/* Adds two operands. TBI_ROOTS is [n, 2]: e^(-2 pi i t / n) for each t, where n is the number of
 * points, or of real samples. If the data is a product with a window that all lines share, as in a
 * short-time transform, it becomes the other factor and TBI_TAPER the dense window. */
void tbi_pack_fft(tb_graph *graph, const tbi_attr *attr, tb_value *operands);

typedef struct tbi_fft_passes {
    int count;
    int64_t sizes[32];
} tbi_fft_passes;

/* The fewest passes of about equal sizes up to `most`, which is at least TBI_LARGEST_RADIX. */
tbi_fft_passes tbi_fft_passes_of(int64_t points, int64_t most);
/* The radix of the next stage, when the stages still to come multiply to `rest`: an odd prime, or
 * else a power of two up to `widest`. In that order the middle bin, like the first, is a plain sum,
 * whose imaginary part is exactly zero for a real signal. */
static inline int tbi_fft_radix(int64_t rest, int widest) {
    for (int radix = 3; (rest & (rest - 1)) != 0; radix += 2)
        if (rest % radix == 0)
            return radix;
    return rest < widest ? (int)rest : widest;
}

#endif
