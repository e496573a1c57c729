/* The ops of transformers and their recurrent relatives. */
#include <math.h>

#include "formats/onnx/ops/heads.h"
#include "tombac/control.h"

static tb_value with_heads(onnx_call *c, tb_value x, const char *count) {
    if (rank_of(c, x) == 4)
        return x;
    return tbi_onnx_split_heads(c, x, attr_heads(c, count));
}

/* The reverse, if the first input came that way. */
static tb_value like_the_input(onnx_call *c, tb_value y) {
    y = cast_like(c, y, input(c, 0));
    return rank_of(c, input(c, 0)) == 4 ? y : tbi_onnx_join_heads(c, y);
}

/* Repeats each head of keys or values for the queries that share it. */
static tb_value share_heads(const onnx_call *c, tb_value x, int64_t heads) {
    tbi_shape s = tbi_onnx_ranked(c, x, 4, 4);
    if (s.dims[1] == heads)
        return x;
    REQUIRE(c, s.dims[1] && heads % s.dims[1] == 0, "%" PRId64 " heads cannot share %" PRId64,
            heads, s.dims[1]);
    x = expand(c, insert_axis(c, x, 2), TBI_SHAPE(-1, -1, heads / s.dims[1], -1, -1));
    s.dims[1] = heads;
    return reshape(c, x, s);
}

static tb_value cached(onnx_call *c, int index) {
    tb_value fresh = with_heads(c, input(c, index), "kv_num_heads");
    tb_value all = optional(c, index + 3) ? join(c, input(c, index + 3), fresh, 2) : fresh;
    output(c, index, all);
    return all;
}

enum { MASK = 3, PAST_KEY, PAST_VALUE, KEYS_IN_USE };

/* The node's own, as floats to add; it may have none. */
static tb_value given_mask(onnx_call *c, int64_t keys) {
    tb_value mask = optional(c, MASK);
    if (!mask)
        return TB_NO_VALUE;
    mask = dtype_of(c, mask) == TB_BOOL ? allow_only(c, TB_NO_VALUE, mask)
                                        : cast_like(c, mask, input(c, 0));
    int64_t before[TB_MAX_RANK] = {0}, after[TB_MAX_RANK] = {0};
    int64_t missing = rank_of(c, mask) ? keys - dim(c, mask, -1) : 0;
    if (missing <= 0 || c->opset < 24)
        return mask;
    after[rank_of(c, mask) - 1] = missing;
    return tb_pad(c->graph, mask, before, after, TB_PAD_CONSTANT, real(c, -INFINITY));
}

static int64_t past_length(onnx_call *c) {
    return optional(c, PAST_KEY) ? dim(c, input(c, PAST_KEY), 2) : 0;
}

/* Adds to `mask` what the node hides by position, for where tb_attend cannot say that. The queries
 * follow the past keys, or end with the keys that are in use. */
static tb_value mask_by_position(onnx_call *c, tb_value mask, int64_t queries, int64_t keys) {
    tb_value first = optional(c, KEYS_IN_USE)
                         ? sub(c, along(c, input(c, KEYS_IN_USE), 0, 4), whole(c, queries))
                         : whole(c, past_length(c));
    tb_value ahead = sub(c, tb_arange(c->graph, keys), add(c, positions(c, queries, 0, 2), first));
    int64_t left = attr_int(c, "left_window_size", -1);
    int64_t right = attr_int(c, "is_causal", 0) ? 0 : attr_int(c, "right_window_size", -1);
    if (left >= 0)
        mask = allow_only(c, mask, binary(c, TB_GE, ahead, whole(c, -left)));
    return right >= 0 ? allow_only(c, mask, binary(c, TB_LE, ahead, whole(c, right))) : mask;
}

static tb_value attend_at_once(onnx_call *c, const tb_value qkv[3], tb_attention_desc desc) {
    const int64_t queries = dim(c, qkv[0], 2), keys = dim(c, qkv[1], 2), past = past_length(c);
    desc.lengths = optional(c, KEYS_IN_USE);
    desc.causal = attr_int(c, "is_causal", 0) && (desc.lengths || !past || past + queries == keys);
    if (desc.causal) {
        const int64_t left = attr_int(c, "left_window_size", -1);
        desc.window = left < 0 ? 0 : tbi_min(left, queries + keys) + 1;
        if (past && !desc.lengths)
            desc.lengths = whole(c, keys);
    } else {
        desc.mask = mask_by_position(c, desc.mask, queries, keys);
    }
    return tb_attend(c->graph, qkv[0], qkv[1], qkv[2], &desc);
}

/* For a node that gives the scores of one stage too, or has a softmax in a dtype of its own. */
static tb_value attend_in_stages(onnx_call *c, const tb_value qkv[3], tb_attention_desc desc,
                                 tb_dtype softmax_dtype) {
    enum { SCALED, CAPPED, MASKED, WEIGHTS, STAGES };
    tb_value q = qkv[0], k = share_heads(c, qkv[1], dim(c, q, 1)),
             v = share_heads(c, qkv[2], dim(c, q, 1));
    tb_value mask = mask_by_position(c, desc.mask, dim(c, q, 2), dim(c, k, 2)), stages[STAGES];
    const double cap = desc.softcap;
    tb_value x = tb_matmul(c->graph, widen(c, q), transposed(c, widen(c, k)));
    x = stages[SCALED] = scaled(c, x, desc.scale);
    x = stages[CAPPED] = cap > 0 ? scaled(c, unary(c, TB_TANH, scaled(c, x, 1 / cap)), cap) : x;
    x = mask ? add(c, x, mask) : x;
    if (optional(c, KEYS_IN_USE)) {
        tb_value used = binary(c, TB_LT, positions(c, dim(c, k, 2), 2, 4),
                               along(c, input(c, KEYS_IN_USE), 0, 4));
        x = where(c, transposed(c, used), x, real(c, -INFINITY));
        v = where(c, used, v, real(c, 0));
    }
    stages[MASKED] = x;
    x = softmax_dtype ? cast(c, x, softmax_dtype) : x;
    tb_value weights = tb_softmax(c->graph, x, -1);
    /* A query that may see no key gives zeros, not NaN. */
    if ((mask || optional(c, KEYS_IN_USE)) && count_of(c, x))
        weights = where(c, binary(c, TB_EQ, reduce(c, TB_MAX, x, -1, true), real(c, -INFINITY)),
                        real(c, 0), weights);
    stages[WEIGHTS] = weights;
    int64_t shown = attr_int(c, "qk_matmul_output_mode", 0);
    REQUIRE(c, shown >= 0 && shown < STAGES, "qk_matmul_output_mode is %" PRId64, shown);
    output(c, 3, cast_like(c, stages[shown], q));
    return tb_matmul(c->graph, cast_like(c, weights, v), v);
}

static tb_value attention(onnx_call *c) {
    tb_value qkv[3] = {with_heads(c, input(c, 0), "q_num_heads")};
    for (int i = 1; i < 3; i++)
        qkv[i] = cached(c, i);
    const tb_attention_desc desc = {
        .size = sizeof desc,
        .scale = attr_real(c, "scale", 1 / sqrt((double)tbi_max(dim(c, qkv[0], 3), 1))),
        .softcap = fmax(attr_real(c, "softcap", 0), 0),
        .mask = given_mask(c, dim(c, qkv[1], 2))};
    tb_dtype dtype = dtype_of(c, qkv[0]),
             asked = tbi_onnx_attr_dtype(c, "softmax_precision", dtype);
    if (asked == dtype || asked == tbi_compute_dtype(dtype))
        asked = TB_DTYPE_NONE;
    return like_the_input(c, asked || desc.scale == 0 || wanted(c, 3)
                                 ? attend_in_stages(c, qkv, desc, asked)
                                 : attend_at_once(c, qkv, desc));
}

static tb_value rotation_table(onnx_call *c, int index) {
    tb_value table = input(c, index);
    if (optional(c, 3))
        table = tb_take(c->graph, table, input(c, 3), 0);
    tbi_onnx_ranked(c, table, 3, 3);
    return insert_axis(c, table, 1);
}

static tb_value rotary_embedding(onnx_call *c) {
    tb_value x = with_heads(c, input(c, 0), "num_heads");
    return like_the_input(c, tbi_onnx_rotate(c, x, rotation_table(c, 1), rotation_table(c, 2),
                                             attr_int(c, "rotary_embedding_dim", 0),
                                             attr_int(c, "interleaved", 0)));
}

/* Each is [batch, heads, tokens, size]. The last two are optional. */
typedef struct linear_operands {
    tb_value q, k, v, decay, rate;
} linear_operands;

/* Moves the state, [batch, heads, key depth, value depth], on by one token, and gives its result.
 */
static tb_value linear_step(onnx_call *c, const linear_operands *token, tb_value *state) {
    tb_value news = token->v;
    if (token->decay)
        *state = mul(c, *state, transposed(c, token->decay));
    if (token->rate)
        news = mul(c, sub(c, news, tb_matmul(c->graph, token->k, *state)), token->rate);
    *state = add(c, *state, mul(c, transposed(c, token->k), news));
    return tb_matmul(c->graph, token->q, share_heads(c, *state, dim(c, token->q, 1)));
}

static tb_value token_of(onnx_call *c, tb_value x, tb_value trip) {
    return x ? insert_axis(c, tb_take(c->graph, x, trip, 2), 2) : TB_NO_VALUE;
}

/* The same for all tokens, as a loop of the plan. */
static tb_value linear_steps(onnx_call *c, const linear_operands *all, tb_value *state) {
    const tb_value trip = tb_loop_begin(c->graph, whole(c, dim(c, all->q, 2)), TB_NO_VALUE);
    const linear_operands token = {token_of(c, all->q, trip), token_of(c, all->k, trip),
                                   token_of(c, all->v, trip), token_of(c, all->decay, trip),
                                   token_of(c, all->rate, trip)};
    tb_value next = tb_loop_carry(c->graph, *state);
    const tb_value row = pick(c, linear_step(c, &token, &next), 2, 0);
    tb_loop_end(c->graph, TB_NO_VALUE, 2, (tb_value[]){next, row});
    *state = tb_result(c->graph, 0);
    return move_axis(c, tb_result(c->graph, 1), 0, 2);
}

static tb_value linear_attention(onnx_call *c) {
    enum { GATED_DELTA, LINEAR, GATED, DELTA };
    int rule = ATTR_CHOICE(c, "update_rule", "gated_delta", "linear", "gated", "delta");
    tb_value q = widen(c, with_heads(c, input(c, 0), "q_num_heads"));
    tb_value k = widen(c, with_heads(c, input(c, 1), "kv_num_heads"));
    tb_value v = widen(c, with_heads(c, input(c, 2), "kv_num_heads"));
    tb_value decay = TB_NO_VALUE, rate = TB_NO_VALUE;
    if (rule == GATED || rule == GATED_DELTA)
        decay = unary(c, TB_EXP, widen(c, with_heads(c, input(c, 4), "kv_num_heads")));
    if (rule == DELTA || rule == GATED_DELTA)
        rate = insert_axis(c, transposed(c, widen(c, input(c, 5))), 3);
    tbi_shape held = TBI_SHAPE(dim(c, k, 0), dim(c, k, 1), dim(c, k, 3), dim(c, v, 3));
    tb_value state = optional(c, 3) ? widen(c, input(c, 3)) : filled(c, dtype_of(c, q), held, 0);
    const linear_operands all = {q, k, v, decay, rate};
    const tb_value y = (dim(c, q, 2) == 1 ? linear_step : linear_steps)(c, &all, &state);
    output(c, 1, cast_like(c, state, optional(c, 3) ? input(c, 3) : input(c, 0)));
    double scale = attr_real(c, "scale", 0);
    return like_the_input(c, scaled(c, y, scale != 0 ? scale : 1 / sqrt((double)dim(c, q, 3))));
}

static tb_value causal_conv(onnx_call *c) {
    tb_value x = input(c, 0), weights = input(c, 1), past = optional(c, 3);
    tbi_shape shape = tbi_onnx_ranked(c, x, 3, 3);
    int64_t length = shape.dims[2], kept = shape.dims[2] = dim(c, weights, 2) - 1;
    x = join(c, past ? past : filled(c, dtype_of(c, x), shape, 0), x, 2);
    output(c, 1, slice(c, x, 2, length, kept));
    tb_conv_desc desc = {.size = sizeof desc, .groups = shape.dims[1]};
    tb_value y = tb_conv(c->graph, x, weights, optional(c, 2), &desc);
    return ATTR_CHOICE(c, "activation", "none", "silu", "swish") ? unary(c, TB_SILU, y) : y;
}

const onnx_op tbi_onnx_attention[] = {
    {"Attention", 23, attention, 0, 7,
     "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision"},
    {"CausalConvWithState", 27, causal_conv, 0, 4, "activation"},
    {"LinearAttention", 27, linear_attention, 0, 6,
     "chunk_size kv_num_heads q_num_heads scale update_rule"},
    {"RotaryEmbedding", 23, rotary_embedding, 0, 4, "interleaved num_heads rotary_embedding_dim"},
    {0},
};
