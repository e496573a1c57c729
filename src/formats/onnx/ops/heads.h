/* What the attention ops share. Heads are laid out as [batch, heads, length, depth]. */
#ifndef TOMBAC_FORMATS_ONNX_OPS_HEADS_H
#define TOMBAC_FORMATS_ONNX_OPS_HEADS_H

#include <math.h>

#include "formats/onnx/ops/build.h"

/* From [batch, length, heads * depth], and back. `heads` is positive. */
tb_value tbi_onnx_split_heads(const onnx_call *c, tb_value x, int64_t heads);
tb_value tbi_onnx_join_heads(const onnx_call *c, tb_value x);
/* Rotates the first `turned` elements of each head in pairs; all of them if that is zero. */
tb_value tbi_onnx_rotate(const onnx_call *c, tb_value x, tb_value cosine, tb_value sine,
                         int64_t turned, bool interleaved);

/* The attention of ONNX Runtime's ops, by the node's `scale`, with its heads joined. */
tb_value tbi_onnx_attend(const onnx_call *c, const tb_value qkv[3], tb_attention_desc desc);

static inline int64_t attr_heads(const onnx_call *c, const char *name) {
    return tbi_onnx_bounded(c, name, required_int(c, name), 1);
}

/* Adds to an optional mask of floats. */
static inline tb_value allow_only(const onnx_call *c, tb_value mask, tb_value allowed) {
    tb_dtype dtype = dtype_of(c, input(c, 0));
    return where(c, allowed, mask ? mask : filled(c, dtype, (tbi_shape){0}, 0), real(c, -INFINITY));
}

/* ONNX Runtime's Attention from its three projections, side by side in `all`. `mask` and `cache`
 * are the places of the node's inputs, and `bias` is optional. */
tb_value tbi_onnx_attend_projected(onnx_call *c, tb_value all, int mask, int cache, tb_value bias);

#endif
