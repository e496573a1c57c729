/* Matrix products, determinants and convolutions. */
#include <string.h>

#include "formats/onnx/ops/window.h"

static tb_value matmul(onnx_call *c) {
    return tb_matmul(c->graph, input(c, 0), input(c, 1));
}

static tb_value gemm(onnx_call *c) {
    tb_value a = gemm_operand(c, 0, "transA"), b = gemm_operand(c, 1, "transB");
    tb_value y = scaled(c, tb_matmul(c->graph, a, b), attr_real(c, "alpha", 1));
    double beta = attr_real(c, "beta", 1);
    if (optional(c, 2) && beta != 0)
        y = add(c, y, expand_like(c, scaled(c, input(c, 2), beta), y));
    return cast_like(c, y, a);
}

static tb_value determinant(onnx_call *c) {
    tbi_onnx_spend(c, 16 * dim(c, input(c, 0), -1));
    return tb_determinant(c->graph, input(c, 0));
}

tb_conv_desc tbi_onnx_describe_conv(const onnx_call *c, const tb_pool_desc *w) {
    tb_conv_desc desc = {.size = sizeof desc,
                         .padding = w->padding,
                         .groups = tbi_onnx_bounded(c, "group", attr_int(c, "group", 1), 1)};
    memcpy(desc.stride, w->stride, sizeof desc.stride);
    memcpy(desc.dilation, w->dilation, sizeof desc.dilation);
    memcpy(desc.pad_before, w->pad_before, sizeof desc.pad_before);
    memcpy(desc.pad_after, w->pad_after, sizeof desc.pad_after);
    return desc;
}

tb_value tbi_onnx_convolve(const onnx_call *c, tb_value x, tb_value weights, tb_value bias) {
    tbi_shape shape = tbi_onnx_ranked(c, weights, 3, TB_MAX_RANK);
    tb_pool_desc w = tbi_onnx_window_over(c, x, spatial_sizes(&shape));
    tb_conv_desc desc = tbi_onnx_describe_conv(c, &w);
    return tb_conv(c->graph, x, weights, bias, &desc);
}

static tb_value conv(onnx_call *c) {
    return tbi_onnx_convolve(c, input(c, 0), input(c, 1), optional(c, 2));
}

/* Works out how much to crop from each end of the full result. A negative amount extends it. */
static void transposed_crops(onnx_call *c, int rank, tb_pool_desc *w) {
    onnx_ints extra = attr_ints(c, "output_padding"), sizes = attr_ints(c, "output_shape");
    REQUIRE(c, !extra.count || extra.count == rank, "output_padding needs %d entries", rank);
    REQUIRE(c, !sizes.count || sizes.count >= rank, "output_shape needs %d entries", rank);
    bool same = w->padding == TB_PADDING_SAME_UPPER || w->padding == TB_PADDING_SAME_LOWER;
    for (int i = 0; i < rank; i++) {
        int64_t more = extra.count ? tbi_onnx_bounded(c, "output_padding", extra.at[i], 0) : 0;
        if (sizes.count || same) {
            int64_t out = tbi_onnx_times(c, dim(c, input(c, 0), 2 + i), w->stride[i]);
            int64_t full = out - w->stride[i] + (w->window[i] - 1) * w->dilation[i] + 1 + more;
            if (sizes.count)
                out = tbi_onnx_bounded(c, "output_shape", sizes.at[sizes.count - rank + i], 0);
            int64_t total = tbi_max(full - out, 0);
            w->pad_before[i] = w->padding == TB_PADDING_SAME_UPPER ? total / 2 : total - total / 2;
            w->pad_after[i] = full - out - w->pad_before[i];
        }
        w->pad_after[i] -= more;
    }
    w->padding = TB_PADDING_EXPLICIT;
}

static tb_value conv_transpose(onnx_call *c) {
    tb_value x = input(c, 0), weights = input(c, 1), bias = optional(c, 2);
    tbi_shape shape = tbi_onnx_ranked(c, weights, 3, TB_MAX_RANK);
    tb_pool_desc w = tbi_onnx_read_window(c, spatial_sizes(&shape));
    const int rank = (int)shape.rank - 2;
    transposed_crops(c, rank, &w);
    tb_conv_desc desc = tbi_onnx_describe_conv(c, &w);
    desc.transposed = true;
    /* The builder extends by less than a stride. Past that there is only the bias. */
    int64_t none[TB_MAX_RANK] = {0}, beyond[TB_MAX_RANK] = {0};
    bool extended = false;
    for (int i = 0; i < rank; i++) {
        int64_t more = tbi_max(-w.pad_after[i], 0);
        desc.pad_after[i] += more;
        desc.output_padding[i] = tbi_min(more, w.stride[i] - 1);
        beyond[2 + i] = more - desc.output_padding[i];
        extended |= beyond[2 + i] > 0;
    }
    if (!extended)
        return tb_conv(c->graph, x, weights, bias, &desc);
    tb_value y = tb_pad(c->graph, tb_conv(c->graph, x, weights, TB_NO_VALUE, &desc), none, beyond,
                        TB_PAD_CONSTANT, TB_NO_VALUE);
    return bias ? add(c, y, along(c, bias, 1, rank + 2)) : y;
}

const onnx_op tbi_onnx_products[] = {
    {"Conv", 1, conv, 0, 3, "auto_pad dilations group kernel_shape pads strides"},
    {"ConvTranspose", 1, conv_transpose, 0, 3,
     "auto_pad dilations group kernel_shape output_padding output_shape pads strides"},
    {"Det", 11, determinant, 0, 1, ""},
    {"Gemm", 7, gemm, 0, 3, "alpha beta transA transB"},
    {"MatMul", 1, matmul, 0, 2, ""},
    {0},
};
