/* The attributes that convolutions and pools share. */
#ifndef TOMBAC_FORMATS_ONNX_OPS_WINDOW_H
#define TOMBAC_FORMATS_ONNX_OPS_WINDOW_H

#include "formats/onnx/ops/build.h"

/* Reads strides, dilations, pads and auto_pad for a window of 1 to 3 sizes. A pool's descriptor
 * has a field for each, so it serves convolutions too. */
tb_pool_desc tbi_onnx_read_window(const onnx_call *c, onnx_ints sizes);
/* The same for a window over `x`, which must have as many spatial axes. */
tb_pool_desc tbi_onnx_window_over(const onnx_call *c, tb_value x, onnx_ints sizes);
/* The spatial sizes of channels-first weights, which `shape` must outlive. */
static inline onnx_ints spatial_sizes(const tbi_shape *shape) {
    return (onnx_ints){(int)shape->rank - 2, shape->dims + 2};
}

/* From and to the order of ONNX Runtime's ops that have their channels `last`. */
static inline tb_value channels_first(const onnx_call *c, tb_value x, bool last) {
    return last ? move_axis(c, x, (int)tbi_onnx_ranked(c, x, 3, TB_MAX_RANK).rank - 1, 1) : x;
}

static inline tb_value channels_back(const onnx_call *c, tb_value x, bool last) {
    return last ? move_axis(c, x, 1, rank_of(c, x) - 1) : x;
}

tb_conv_desc tbi_onnx_describe_conv(const onnx_call *c, const tb_pool_desc *w);
/* A convolution by the node's attributes. `bias` is optional. */
tb_value tbi_onnx_convolve(const onnx_call *c, tb_value x, tb_value weights, tb_value bias);

#endif
