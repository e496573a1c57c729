#include "graph/fft.h"

#include "graph/builder/shorthand.h"

bool tbi_fft_takes(int64_t points) {
    if (points < 1 || points > TBI_MOST_FFT_POINTS)
        return false;
    for (int factor = 2; factor <= TBI_LARGEST_RADIX; factor++)
        while (points % factor == 0)
            points /= factor;
    return points == 1;
}

/* The window [points, 2] if every line of `x` is that one, and else TB_NO_VALUE. */
static tb_value shared_line(tb_graph *g, tb_value x) {
    const tbi_shape shape = shape_of(g, x = tbi_unbroadcast(g, x, 2));
    const int64_t axis = shape.rank - 2;
    return tbi_shape_span(&shape, 0, axis) == 1 ? tbi_reshape(g, x, TBI_SHAPE(shape.dims[axis], 2))
                                                : TB_NO_VALUE;
}

static void take_out_window(tb_graph *g, tb_value *operands) {
    tbi_view view;
    const tbi_node *product = tbi_node_of(g, tbi_source(g, operands[TBI_DATA], &view));
    if (product->op != OP_MUL || dtype_of(g, product->inputs[0]) != product->dtype ||
        dtype_of(g, product->inputs[1]) != product->dtype)
        return;
    for (int i = 0; i < 2; i++) {
        const tb_value window = shared_line(g, tbi_view_of(g, product->inputs[1 - i], &view));
        if (window) {
            operands[TBI_DATA] = tbi_view_of(g, product->inputs[i], &view);
            operands[TBI_TAPER] = tbi_dense(g, window);
            return;
        }
    }
}

void tbi_pack_fft(tb_graph *g, const tbi_attr *attr, tb_value *operands) {
    const tb_value x = operands[TBI_DATA];
    const bool from_bins = attr->fft.real && attr->fft.inverse;
    const int64_t count = (dim(g, x, -2) - from_bins) * (attr->fft.real ? 2 : 1);
    const tb_value angle =
        scaled(g, cast(g, tb_arange(g, count), TB_F64), -2 * M_PI / (double)count);
    tb_value parts[] = {cast_like(g, unary(g, TB_COS, angle), x),
                        cast_like(g, unary(g, TB_SIN, angle), x)};
    operands[TBI_ROOTS] = tbi_dense(g, stack(g, 2, parts, 1));
    if (!from_bins)
        take_out_window(g, operands);
}

/* Deals the primes out, the greatest first and each to the smallest pass. Gives the largest size.
 */
static int64_t deal_primes(tbi_fft_passes *passes, int64_t points) {
    static const int primes[] = {13, 11, 7, 5, 3, 2};
    int64_t *sizes = passes->sizes, largest = 1;
    for (int i = 0; i < passes->count; i++)
        sizes[i] = 1;
    for (int p = 0; p < TBI_COUNT(primes); p++) {
        for (; points % primes[p] == 0; points /= primes[p]) {
            int smallest = 0;
            for (int i = 1; i < passes->count; i++)
                smallest = sizes[i] < sizes[smallest] ? i : smallest;
            largest = tbi_max(largest, sizes[smallest] *= primes[p]);
        }
    }
    return largest;
}

tbi_fft_passes tbi_fft_passes_of(int64_t points, int64_t most) {
    tbi_fft_passes passes = {.count = 1};
    while (deal_primes(&passes, points) > most)
        passes.count++;
    return passes;
}
