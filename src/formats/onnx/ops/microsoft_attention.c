/* ONNX Runtime's attention ops, as its optimiser writes them. */
#include "formats/onnx/ops/heads.h"

/* Which keys count. A vector has each row's length, or its end and then each row's start. */
static tb_value unpadded(onnx_call *c, tb_value mask, int64_t batch, int64_t keys) {
    tbi_shape shape = tbi_onnx_ranked(c, mask, 1, 3);
    if (shape.rank > 1) {
        mask = insert_axis(c, binary(c, TB_GT, mask, whole(c, 0)), 1);
        return shape.rank == 2 ? insert_axis(c, mask, 1) : mask;
    }
    if (shape.dims[0] != batch && shape.dims[0] != 2 * batch)
        REFUSE(c, "a mask of %" PRId64 " lengths for %" PRId64 " rows", shape.dims[0], batch);
    tb_value key = tb_arange(c->graph, keys);
    tb_value before = binary(c, TB_LT, key, along(c, slice(c, mask, 0, 0, batch), 0, 4));
    if (shape.dims[0] == batch)
        return before;
    return binary(c, TB_AND, before,
                  binary(c, TB_GE, key, along(c, slice(c, mask, 0, batch, batch), 0, 4)));
}

/* Attention with an optional padding mask and bias, in which the queries follow `past` keys. */
static tb_value attend_masked(onnx_call *c, const tb_value *qkv, tb_value mask, tb_value bias,
                              int64_t past) {
    int64_t keys = dim(c, qkv[1], 2);
    if (mask) {
        tb_value low = filled(c, dtype_of(c, qkv[0]), (tbi_shape){0},
                              attr_real(c, "mask_filter_value", -10000));
        tb_value padding = where(c, unpadded(c, mask, dim(c, qkv[0], 0), keys), real(c, 0), low);
        bias = bias ? add(c, bias, padding) : padding;
    }
    if (attr_int(c, "unidirectional", 0) && dim(c, qkv[0], 2) > 1) {
        tb_value last = add(c, positions(c, dim(c, qkv[0], 2), 0, 2), whole(c, past));
        bias = allow_only(c, bias, binary(c, TB_LE, tb_arange(c->graph, keys), last));
    }
    return tbi_onnx_attend(c, qkv, (tb_attention_desc){.mask = bias});
}

tb_value tbi_onnx_attend_projected(onnx_call *c, tb_value all, int mask, int cache, tb_value bias) {
    refuse_flag(c, "do_rotary");
    refuse_flag(c, "past_present_share_buffer");
    tb_value qkv[3];
    int64_t width = tbi_onnx_ranked(c, all, 3, 3).dims[2], start = 0, past = 0;
    onnx_ints widths = attr_ints(c, "qkv_hidden_sizes");
    REQUIRE(c, widths.count == 0 || widths.count == 3, "qkv_hidden_sizes needs three entries");
    for (int i = 0; i < 3; i++) {
        int64_t own = tbi_onnx_bounded(c, "a width", widths.count ? widths.at[i] : width / 3, 1);
        qkv[i] = tbi_onnx_split_heads(c, slice(c, all, 2, start, own), attr_heads(c, "num_heads"));
        start += own;
    }
    REQUIRE(c, start == width, "the weights' %" PRId64 " columns are not those of q, k and v",
            width);
    if (optional(c, cache)) {
        past = tbi_onnx_ranked(c, input(c, cache), 5, 5).dims[3];
        for (int i = 1; i < 3; i++)
            qkv[i] = join(c, pick(c, input(c, cache), 0, i - 1), qkv[i], 2);
    }
    if (wanted(c, 1))
        output(c, 1, stack(c, 2, (tb_value[]){qkv[1], qkv[2]}, 0));
    return attend_masked(c, qkv, optional(c, mask), bias, past);
}

static tb_value attention(onnx_call *c) {
    enum { INPUT, WEIGHTS, BIAS, MASK, PAST, SCORE_BIAS, REST };
    refuse_inputs_from(c, REST);
    const tb_value all =
        plus_input(c, tb_matmul(c->graph, input(c, INPUT), input(c, WEIGHTS)), BIAS);
    return tbi_onnx_attend_projected(c, all, MASK, PAST, optional(c, SCORE_BIAS));
}

static tb_value multi_head_attention(onnx_call *c) {
    enum { BIAS = 3, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, REST };
    refuse_inputs_from(c, REST);
    if (!optional(c, 2))
        REFUSE(c, "queries, keys and values in one tensor");
    tb_value qkv[3];
    int64_t start = 0;
    for (int i = 0; i < 3; i++) {
        qkv[i] = input(c, i);
        /* Keys and values that come by heads are a cache, which holds its bias already. */
        if (i && rank_of(c, qkv[i]) == 4)
            continue;
        int64_t width = dim(c, qkv[i], -1);
        if (optional(c, BIAS))
            qkv[i] = add(c, qkv[i], slice(c, input(c, BIAS), 0, start, width));
        qkv[i] = tbi_onnx_split_heads(c, qkv[i], attr_heads(c, "num_heads"));
        start += width;
    }
    for (int i = 1; i < 3; i++) {
        if (optional(c, PAST_KEY))
            qkv[i] = join(c, input(c, PAST_KEY + i - 1), qkv[i], 2);
        output(c, i, qkv[i]);
    }
    return attend_masked(c, qkv, optional(c, MASK), optional(c, SCORE_BIAS),
                         optional(c, PAST_KEY) ? dim(c, input(c, PAST_KEY), 2) : 0);
}

const onnx_op tbi_onnx_microsoft_attention[] = {
    {"com.microsoft.Attention", 0, attention, 0, 7,
     "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes "
     "rotary_embedding_dim scale unidirectional"},
    {"com.microsoft.MultiHeadAttention", 0, multi_head_attention, 0, 10,
     "mask_filter_value num_heads scale unidirectional"},
    {0},
};
