/* The pass that makes a model compute with its quantized values, and not with the floats that they
 * stand for. Every importer says only QUANTIZE, DEQUANTIZE and ordinary ops.
 *
 *   quantized.c           moves each DEQUANTIZE down the graph, past the ops that only move data
 *   quantized_products.c  takes it past a product, which becomes narrow or gets block weights
 *   requantize.c          joins the scales, biases and clamps between a product and a QUANTIZE
 *
 * A second pass writes what is left of the two ops in primitives. */
#ifndef TOMBAC_PASSES_QUANTIZED_H
#define TOMBAC_PASSES_QUANTIZED_H

#include "graph/blocks.h"
#include "graph/quantized.h"
#include "passes/rewrite.h"

/* A value as (codes - zero) * scale. All three have its shape. */
typedef struct tbi_quantized {
    tb_value codes, scale, zero;
    int64_t bits; /* as in tb_quant_desc */
} tbi_quantized;

/* Whether `x` is a DEQUANTIZE, up to views, copies and concats of constants. */
bool tbi_find_quantized(tb_graph *graph, tb_value x, tbi_quantized *found);
/* The DEQUANTIZE or DEQUANTIZE_BLOCKS that `x` comes straight from, or NULL. */
const tbi_node *tbi_dequantizer_of(const tb_graph *graph, tb_value x);
/* Whether both are floats, or have one format. A concat of any others is floats. */
bool tbi_are_stored_alike(const tb_graph *graph, tb_value a, tb_value b);
/* Whether `x` is one element, broadcast. */
bool tbi_is_single(const tb_graph *graph, tb_value x);
/* A value of that kind in another shape. */
tb_value tbi_single_as(tb_graph *graph, tb_value x, const tbi_shape *shape);

/* Whether no window lies wholly in the padding, where a maximum depends on the dtype. */
static inline bool tbi_every_window_reads(const tbi_window *w) {
    bool reads = true;
    for (int i = 0; i < 3; i++) {
        const int64_t last = (w->size[i] - 1) * w->dilation[i];
        reads &=
            w->pad[i] <= last && tbi_window_overhang(w, i) <= last && w->dilation[i] <= w->in[i];
    }
    return reads;
}

/* Each gives what replaces the node, or TB_NO_VALUE. */

/* For a MUL of a DEQUANTIZE whose scale is 1. */
tb_value tbi_take_as_scale(tb_graph *graph, const tbi_node *node);
/* For a MATMUL, a CONV or a POOL that sums. */
tb_value tbi_quantized_product(tb_graph *graph, const tbi_node *node);
/* For a GATHER of rows of block weights. */
tb_value tbi_gather_blocks(tb_graph *graph, const tbi_node *node);
/* For a QUANTIZE. Unless `inexact`, its operand follows no product, and each rounding is kept. */
tb_value tbi_requantize(tbi_rewriter *r, const tbi_node *node, bool inexact);
/* For an ADD or a MUL after a narrow product. */
tb_value tbi_rescale_sums(tbi_rewriter *r, const tbi_node *node);

#endif
