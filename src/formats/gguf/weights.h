/* A GGUF tensor's use in a graph. The graph borrows its bytes. */
#ifndef TOMBAC_FORMATS_GGUF_WEIGHTS_H
#define TOMBAC_FORMATS_GGUF_WEIGHTS_H

#include "formats/gguf/file.h"

/* A tensor of floats, in its own dtype. */
tb_value tbi_gguf_floats(tb_graph *graph, const gguf_tensor *tensor);
/* What a product with these weights works in: their own dtype, or `for_blocks` if quantized. */
tb_dtype tbi_gguf_product_dtype(const gguf_tensor *weights, tb_dtype for_blocks);
/* x [..., k] times the transpose of `weights` [n, k], in that dtype. */
tb_value tbi_gguf_multiply(tb_graph *graph, tb_value x, const gguf_tensor *weights,
                           tb_dtype for_blocks);
/* The rows of a matrix, as f32. */
tb_value tbi_gguf_take_rows(tb_graph *graph, const gguf_tensor *table, tb_value indices);

#endif
