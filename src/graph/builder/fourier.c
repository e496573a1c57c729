/* Fourier transforms of any length, from the primitive of graph/fft.h. Here a tensor is lines of
 * complex numbers, [..., points, 2], or of reals, [..., points, 1]. */
#include "graph/builder/shorthand.h"
#include "graph/fft.h"

enum { LONGEST = TBI_MOST_FFT_POINTS / 2 }; /* Bluestein's method needs twice the points */

static int points_axis(tb_graph *g, tb_value x) {
    return axis_in(g, -2, rank_of(g, x));
}

/* Cut, or padded with zeros. */
static tb_value with_points(tb_graph *g, tb_value x, int64_t points) {
    const int axis = points_axis(g, x);
    return tbi_pad_to(g, slice(g, x, axis, 0, tbi_min(points, dim(g, x, axis))), axis, points);
}

static tb_value as_complex(tb_graph *g, tb_value x) {
    return tbi_pad_to(g, x, points_axis(g, x) + 1, 2);
}

static tb_value part(tb_graph *g, tb_value z, int index) {
    return tb_slice(g, z, -1, index, index + 1, 1);
}

static tb_value conjugate(tb_graph *g, tb_value z) {
    return join(g, part(g, z, 0), unary(g, TB_NEG, part(g, z, 1)), -1);
}

static tb_value times(tb_graph *g, tb_value a, tb_value b) {
    if (dim(g, a, -1) == 1)
        return mul(g, a, b);
    const tb_value a0 = part(g, a, 0), a1 = part(g, a, 1), b0 = part(g, b, 0), b1 = part(g, b, 1);
    return join(g, sub(g, mul(g, a0, b0), mul(g, a1, b1)), add(g, mul(g, a0, b1), mul(g, a1, b0)),
                -1);
}

/* The least power of two, or three or five times one, that is not below `least`. Such lengths are
 * quick, and so few that a GPU's kernels for one serve many signals. */
static int64_t quick_length(int64_t least) {
    int64_t best = INT64_MAX;
    for (int64_t odd = 1; odd <= 5; odd += 2) {
        int64_t length = odd;
        while (length < least)
            length *= 2;
        best = tbi_min(best, length);
    }
    return best;
}

/* Bluestein's method, for a length n with a large prime factor. Since 2jk = j² + k² - (k - j)², the
 * transform is a convolution with the chirp e^(pi i k² / n), and an FFT of any greater length can
 * convolve. The chirp and its spectrum are constants, which are computed in f64. */
static tb_value by_convolution(tb_graph *g, tb_value x, bool inverse, double scale) {
    const int64_t n = dim(g, x, -2), room = quick_length(2 * n - 1);
    const tb_value k = positions(g, n, 0, 2);
    tb_value angle = cast(g, binary(g, TB_FMOD, mul(g, k, k), whole(g, 2 * n)), TB_F64);
    angle = scaled(g, angle, (inverse ? M_PI : -M_PI) / (double)n);
    const tb_value chirp = join(g, unary(g, TB_COS, angle), unary(g, TB_SIN, angle), 1);
    const tb_value ahead = conjugate(g, chirp),
                   behind = reverse(g, slice(g, ahead, 0, 1, n - 1), 0);
    const tb_value filter = join(g, with_points(g, ahead, room - (n - 1)), behind, 0);

    tb_value y = with_points(g, times(g, x, cast_like(g, chirp, x)), room);
    y = times(g, tbi_fft(g, y, false, false, 1),
              cast_like(g, tbi_fft(g, filter, false, false, scale / (double)room), x));
    return times(g, with_points(g, tbi_fft(g, y, true, false, 1), n), cast_like(g, chirp, x));
}

static tb_value transform(tb_graph *g, tb_value x, bool inverse, double scale) {
    return tbi_fft_takes(dim(g, x, -2)) ? tbi_fft(g, as_complex(g, x), inverse, false, scale)
                                        : by_convolution(g, x, inverse, scale);
}

/* Whether the primitive takes so many real samples, at half the work of complex ones. */
static bool takes_reals(int64_t length) {
    return length % 2 == 0 && tbi_fft_takes(length / 2);
}

/* The same samples with 1 or 2 of them along the last axis. */
static tb_value regrouped(tb_graph *g, tb_value x, int64_t group) {
    tbi_shape shape = shape_of(g, x);
    const int axis = points_axis(g, x);
    shape.dims[axis] = shape.dims[axis] * shape.dims[axis + 1] / group;
    shape.dims[axis + 1] = group;
    return reshape(g, x, shape);
}

static tb_value to_bins(tb_graph *g, tb_value x, int64_t length, double scale) {
    x = with_points(g, x, length);
    if (dim(g, x, -1) == 1 && takes_reals(length))
        return tbi_fft(g, regrouped(g, x, 2), false, true, scale);
    return with_points(g, transform(g, x, false, scale), length / 2 + 1);
}

/* The whole spectrum of reals. Its second half mirrors all but the first and the middle bin. */
static tb_value mirrored(tb_graph *g, tb_value bins, int64_t length) {
    const int axis = points_axis(g, bins);
    const tb_value rest = reverse(g, slice(g, bins, axis, 1, (length - 1) / 2), axis);
    return join(g, bins, conjugate(g, rest), axis);
}

static tb_value from_bins(tb_graph *g, tb_value bins, int64_t length, double scale) {
    bins = as_complex(g, with_points(g, bins, length / 2 + 1));
    if (takes_reals(length))
        return regrouped(g, tbi_fft(g, bins, true, true, scale), 1);
    return part(g, transform(g, mirrored(g, bins, length), true, scale), 0);
}

tb_value tb_dft(tb_graph *g, tb_value x, int axis, const tb_dft_desc *desc) {
    tb_dft_desc d;
    int64_t time = axis;
    if (!tbi_accept_status(g, "dft", tbi_struct_read(&d, sizeof d, desc, "tb_dft_desc")) ||
        !tbi_accept_floats(g, "dft", &x) || !tbi_accept_axis(g, "dft", rank_of(g, x), &time))
        return TB_NO_VALUE;
    int last = rank_of(g, x) - 1;
    int64_t parts = dim(g, x, last), given = dim(g, x, time);
    if (time == last || (parts != 1 && parts != 2))
        return TBI_REJECT(g, "dft: shape %s needs a last axis of size 1 or 2 after axis %d",
                          TBI_SHAPE_TEXT(shape_of(g, x)), axis);
    int64_t length = d.length ? d.length : d.one_sided && d.inverse ? 2 * (given - 1) : given;
    if (length < 1)
        return TBI_REJECT(g, "dft: the length is %" PRId64, length);
    if (length > LONGEST)
        return tbi_graph_fail(g, TB_ERROR_UNSUPPORTED,
                              "dft: tombac does not support %" PRId64 " points (only up to %d)",
                              length, LONGEST);
    tb_value lines = widen(g, move_axis(g, x, (int)time, last - 1));
    tbi_shape padded = shape_of(g, lines);
    padded.dims[last - 1] = 4 * length; /* no step needs more */
    padded.dims[last] = 2;
    if (!tbi_accept_shape(g, "dft", &padded))
        return TB_NO_VALUE;

    double scale = d.scale != 0 ? d.scale : d.inverse ? 1 / (double)length : 1;
    if (d.one_sided)
        lines = d.inverse ? from_bins(g, lines, length, scale) : to_bins(g, lines, length, scale);
    else if (parts == 1 && !d.inverse && takes_reals(length))
        lines = mirrored(g, to_bins(g, lines, length, scale), length);
    else
        lines = transform(g, with_points(g, lines, length), d.inverse, scale);
    return move_axis(g, cast_like(g, lines, x), last - 1, (int)time);
}
