/* Windows, the mel scale, Fourier transforms and their phases. */
#include "formats/onnx/ops/build.h"
#include "graph/builder/table.h"

enum { HANN, HAMMING, BLACKMAN };

static tb_value window(onnx_call *c) {
    static const double terms[][3] = {{0.5, 0.5, 0}, {25.0 / 46, 21.0 / 46, 0}, {0.42, 0.5, 0.08}};
    const double *a = terms[c->variant];
    int64_t size = tbi_onnx_bounded(c, "size", tbi_onnx_fetch_int(c, input(c, 0)), 0);
    double period = (double)tbi_max(size - !attr_int(c, "periodic", 1), 1);
    tb_dtype dtype = tbi_onnx_attr_dtype(c, "output_datatype", TB_F32);
    tbi_table values = tbi_table_start(c->graph, c->node->type, dtype, TBI_SHAPE(size));
    for (int64_t i = 0; i < size && tbi_building(c->graph); i++) {
        double angle = 2 * M_PI * (double)i / period;
        tbi_table_set(&values, i, a[0] - a[1] * cos(angle) + a[2] * cos(2 * angle));
    }
    return tbi_table_finish(&values);
}

static tb_value mel_weight_matrix(onnx_call *c) {
    int64_t bands = tbi_onnx_bounded(c, "num_mel_bins", tbi_onnx_fetch_int(c, input(c, 0)), 0);
    int64_t length = tbi_onnx_bounded(c, "dft_length", tbi_onnx_fetch_int(c, input(c, 1)), 0);
    int64_t rate = tbi_onnx_bounded(c, "sample_rate", tbi_onnx_fetch_int(c, input(c, 2)), 1);
    double low = log10(1 + tbi_onnx_fetch_real(c, input(c, 3)) / 700);
    double high = log10(1 + tbi_onnx_fetch_real(c, input(c, 4)) / 700);
    int64_t bins = length / 2 + 1, *edges = SCRATCH(c, int64_t, bands + 2);
    for (int64_t i = 0; i < bands + 2; i++) {
        tbi_onnx_check(c);
        double hertz = 700 * (pow(10, low + (high - low) * (double)i / (double)(bands + 2)) - 1);
        double bin = floor((double)(length + 1) * hertz / (double)rate);
        REQUIRE(c, bin >= 0 && bin < (double)bins, "%g Hz is outside the spectrum", hertz);
        edges[i] = (int64_t)bin;
    }
    tb_dtype dtype = tbi_onnx_attr_dtype(c, "output_datatype", TB_F32);
    tbi_table weights = tbi_table_start(c->graph, c->node->type, dtype, TBI_SHAPE(bins, bands));
    for (int64_t band = 0; band < bands; band++) {
        int64_t peak = edges[band + 1];
        for (int64_t bin = edges[band]; bin <= edges[band + 2] && tbi_building(c->graph); bin++) {
            int64_t foot = edges[bin < peak ? band : band + 2];
            double weight = bin == peak ? 1 : (double)(bin - foot) / (double)(peak - foot);
            tbi_table_set(&weights, bin * bands + band, weight);
        }
    }
    return tbi_table_finish(&weights);
}

static tb_value dft(onnx_call *c) {
    int64_t axis = in_attribute(c, "axis", 20, 2) ? attr_int(c, "axis", 0)
                   : optional(c, 2)               ? tbi_onnx_fetch_int(c, input(c, 2))
                   : c->opset < 20                ? 1
                                                  : -2;
    tb_dft_desc desc = {.size = sizeof desc,
                        .inverse = attr_int(c, "inverse", 0),
                        .one_sided = attr_int(c, "onesided", 0)};
    if (optional(c, 1))
        desc.length = tbi_onnx_bounded(c, "dft_length", tbi_onnx_fetch_int(c, input(c, 1)), 1);
    return tb_dft(c->graph, input(c, 0), axis_in(c, axis, rank_of(c, input(c, 0))), &desc);
}

static tb_value stft(onnx_call *c) {
    tb_value x = input(c, 0), taper = optional(c, 2);
    tbi_shape shape = tbi_onnx_ranked(c, x, 2, 3);
    int64_t total = shape.dims[1], parts = shape.rank == 3 ? shape.dims[2] : 1;
    int64_t step = tbi_onnx_bounded(c, "frame_step", tbi_onnx_fetch_int(c, input(c, 1)), 1);
    int64_t length = optional(c, 3) ? tbi_onnx_fetch_int(c, input(c, 3))
                     : taper        ? count_of(c, taper)
                                    : total;
    REQUIRE(c, tbi_onnx_bounded(c, "frame_length", length, 1) <= total,
            "a frame is longer than the signal");
    int64_t strides[] = {total * parts, tbi_onnx_times(c, step, parts), parts, 1};
    tb_value frames = tb_as_strided(
        c->graph, x, TB_DIMS(shape.dims[0], (total - length) / step + 1, length, parts), strides,
        0);
    if (taper)
        frames = mul(c, frames, along(c, taper, 0, 2));
    tb_dft_desc desc = {.size = sizeof desc, .one_sided = attr_int(c, "onesided", 1)};
    return tb_dft(c->graph, frames, 2, &desc);
}

/* Whether `x` holds parts of the result of a Fourier transform, which have only been moved. */
static bool is_from_spectrum(const tb_graph *graph, tb_value x) {
    const tbi_node *node = tbi_node_of(graph, x);
    while (node->op == OP_VIEW || node->op == OP_COPY || node->op == OP_CAST ||
           node->op == OP_GATHER || node->op == OP_CONCAT)
        node = tbi_node_of(graph, node->inputs[0]);
    return node->op == OP_FFT;
}

/* ONNX has no atan2, so exporters write a bin's phase with Atan(imaginary / real). In a bin that
 * holds only rounding errors, one engine has some angle where another has 0 / 0, and that NaN would
 * spread through all of a vocoder's sound. So such a bin gets the phase 0, as in PyTorch. */
static tb_value arc_tangent(onnx_call *c) {
    const tb_value x = input(c, 0), angle = unary(c, TB_ATAN, x);
    const tbi_node *quotient = tbi_node_of(c->graph, x);
    if (quotient->op != OP_DIV || !is_from_spectrum(c->graph, quotient->inputs[0]) ||
        !is_from_spectrum(c->graph, quotient->inputs[1]))
        return angle;
    const tb_value is_empty = binary(c, TB_AND, binary(c, TB_EQ, quotient->inputs[0], whole(c, 0)),
                                     binary(c, TB_EQ, quotient->inputs[1], whole(c, 0)));
    return where(c, is_empty, real(c, 0), angle);
}

const onnx_op tbi_onnx_signals[] = {
    {"Atan", 7, arc_tangent, 0, 1, ""},
    {"BlackmanWindow", 17, window, BLACKMAN, 1, "output_datatype periodic"},
    {"DFT", 17, dft, 0, 3, "axis inverse onesided"},
    {"HammingWindow", 17, window, HAMMING, 1, "output_datatype periodic"},
    {"HannWindow", 17, window, HANN, 1, "output_datatype periodic"},
    {"MelWeightMatrix", 17, mel_weight_matrix, 0, 5, "output_datatype"},
    {"STFT", 17, stft, 0, 4, "onesided"},
    {0},
};
