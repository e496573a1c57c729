/* The attention and rotary embedding of ONNX Runtime's builder of language models. */
#include "formats/onnx/ops/heads.h"
#include "graph/blocks.h"
#include "graph/graph.h"
#include "graph/quantized.h"

/* `x` as an i64 from `low` to `high`. A run in which it is not fails with `message`. All layers
 * make the same nodes here, so a run checks once, before them, and knows that their indices are
 * safe. */
static tb_value checked(onnx_call *c, tb_value x, int64_t low, int64_t high, const char *message) {
    const int64_t key[ONNX_KEY_WORDS] = {(intptr_t)checked, x, low, high, (intptr_t)message};
    const tb_value known = tbi_onnx_recall(c, key);
    if (known)
        return known;
    x = cast(c, x, TB_I64);
    tb_value ok =
        binary(c, TB_AND, binary(c, TB_GE, x, whole(c, low)), binary(c, TB_LE, x, whole(c, high)));
    x = tb_clamp(c->graph, tb_check(c->graph, x, ok, message), whole(c, low), whole(c, high));
    return tbi_onnx_remember(c, key, x);
}

/* The rows at `places` of a table of cosines or sines, whose first elements have this shape. */
static tb_value rotary_rows(onnx_call *c, tb_value table, tbi_shape shape, tb_value places) {
    const int64_t key[ONNX_KEY_WORDS] = {(intptr_t)rotary_rows, table, shape.dims[1], places};
    const tb_value known = tbi_onnx_recall(c, key);
    if (known)
        return known;
    table = slice(c, flat(c, table), 0, 0, tbi_shape_count(&shape));
    places = checked(c, places, 0, shape.dims[0] - 1, "position {} is outside the rotary tables");
    table = insert_axis(c, tb_take(c->graph, reshape(c, table, shape), places, 0), 1);
    return tbi_onnx_remember(c, key, table);
}

/* By the tables at input `index` and after it. `places` is [batch or 1, length]. ONNX Runtime
 * takes a table's elements in rows of `turned` / 2, whatever its shape. Zero is the table's own. */
static tb_value rotate(onnx_call *c, tb_value x, int index, tb_value places, int64_t turned,
                       bool interleaved) {
    tb_value angles[2];
    tbi_onnx_ranked(c, places, 2, 2);
    for (int i = 0; i < 2; i++) {
        tbi_shape shape = tbi_onnx_ranked(c, input(c, index + i), 2, 2);
        turned = turned ? turned : 2 * shape.dims[1];
        REQUIRE(c, turned / 2 <= shape.dims[1],
                "a cache of width %" PRId64 " cannot rotate %" PRId64 " elements", shape.dims[1],
                turned);
        shape.dims[1] = turned / 2;
        angles[i] = rotary_rows(c, input(c, index + i), shape, places);
    }
    return tbi_onnx_rotate(c, x, angles[0], angles[1], turned, interleaved);
}

/* The places of `length` tokens that follow each other from `first`, a single number. */
static tb_value places_from(onnx_call *c, tb_value first, int64_t length) {
    return add(c, scalar(c, first), positions(c, length, 1, 2));
}

static tb_value rotary_embedding(onnx_call *c) {
    refuse_flag(c, "is_packed_batching");
    tb_value x = input(c, 0), places = input(c, 1);
    bool joined = tbi_onnx_ranked(c, x, 3, 4).rank == 3;
    if (joined) {
        int64_t heads = attr_int(c, "num_heads", 0);
        heads = heads ? heads : dim(c, x, 2) / tbi_max(2 * dim(c, input(c, 2), 1), 1);
        x = tbi_onnx_split_heads(c, x, tbi_onnx_bounded(c, "the number of heads", heads, 1));
    }
    if (count_of(c, places) == 1)
        places = places_from(c, places, dim(c, x, 2));
    int64_t turned = attr_int(c, "rotary_embedding_dim", 0);
    x = rotate(c, x, 2, places, tbi_onnx_bounded(c, "rotary_embedding_dim", turned, 0),
               attr_int(c, "interleaved", 0));
    return joined ? tbi_onnx_join_heads(c, x) : x;
}

/* GroupQueryAttention. A token's place is its number within its row of the batch. Values that are
 * one number for each row have the shape [batch or 1, 1, 1, 1]. */

enum {
    PAST_KEY = 3,
    PAST_VALUE,
    LAST_PLACES,
    TOTAL,
    COSINES,
    SINES,
    PLACES,
    SCORE_BIAS,
    SINKS,
    KEY_SCALE,
    VALUE_SCALE,
    QUERY_GAIN,
    KEY_GAIN,
    REST
};

/* A step's tokens. A first prompt may be padded at its end; later tokens end at the row's total. */
typedef struct tokens {
    tb_value total; /* of the row so far, without padding */
    tb_value first; /* the place of the first query */
} tokens;

/* A row may have at most `most` in all. */
static tokens tokens_of(onnx_call *c, int64_t queries, int64_t most) {
    tb_value last = checked(c, along(c, input(c, LAST_PLACES), 0, 4), 0, INT32_MAX - 1,
                            "seqlens_k is {}, which is no place in a sequence");
    tb_value total = checked(c, add(c, last, whole(c, 1)), 1, most,
                             "the cache is full: it has no room for {} tokens");
    return (tokens){total, binary(c, TB_MAXIMUM, sub(c, total, whole(c, queries)), whole(c, 0))};
}

static int64_t past_slots(onnx_call *c) {
    return optional(c, PAST_KEY) ? tbi_onnx_ranked(c, input(c, PAST_KEY), 4, 4).dims[2] : 0;
}

/* Whether the presents take the place of the pasts, which ONNX Runtime calls shared buffers. */
static bool shares_buffers(onnx_call *c) {
    const tbi_graph_hooks *hooks = &c->graph->hooks;
    bool shares = hooks->updates_in_place;
    for (int i = PAST_KEY; shares && i <= PAST_VALUE; i++) {
        const tbi_node *past = tbi_node_of(c->graph, optional(c, i));
        shares =
            past->op == OP_INPUT && hooks->updates_in_place(hooks->user, (int)past->attr.index);
    }
    return shares;
}

/* The past of the keys or values `fresh`, or nothing. A state starts one whose head size is open
 * with no elements, which stands for zeros. */
static tb_value past_of(onnx_call *c, int index, tb_value fresh) {
    tb_value past = optional(c, index);
    if (!past || count_of(c, past))
        return past;
    tbi_shape shape = tbi_onnx_ranked(c, past, 4, 4);
    shape.dims[3] = shape.dims[3] ? shape.dims[3] : dim(c, fresh, 3);
    return filled(c, dtype_of(c, past), shape, 0);
}

/* The slots of the present: those of the past, or more if that is too short and may grow. What is
 * fetched is the same for every token that fits, so one plan serves them all. */
static int64_t present_slots(onnx_call *c, int64_t queries) {
    const int64_t past = past_slots(c);
    if (shares_buffers(c)) {
        REQUIRE(c, queries <= past, "the cache is full: it has no room for %" PRId64 " tokens",
                queries);
        return past;
    }
    tb_value slots = binary(c, TB_MAXIMUM, cast(c, input(c, TOTAL), TB_I64), whole(c, past));
    return tbi_onnx_bounded(c, "total_sequence_length", tbi_onnx_fetch_int(c, slots), queries);
}

/* The optional `past` with `slots` slots, and `fresh` in those from `first` on. */
static tb_value with_rows(onnx_call *c, tb_value past, int64_t slots, tb_value fresh,
                          tb_value first) {
    tbi_shape shape = shape_of(c, fresh);
    const int64_t count = shape.dims[2];
    if (count == slots)
        return fresh;
    shape.dims[2] = slots - (past ? dim(c, past, 2) : 0);
    tb_value cache = filled(c, dtype_of(c, fresh), shape, 0);
    if (past)
        cache = shape.dims[2] ? join(c, past, cache, 2) : past;
    tb_value at = clamp_index(c, add(c, first, positions(c, count, 2, 4)), slots);
    return count ? tb_scatter(c->graph, cache, expand(c, at, shape_of(c, fresh)), fresh, 2,
                              TB_REDUCE_NONE)
                 : cache;
}

/* How many of `count` tokens a sliding cache has dropped. When it overflows, it keeps only the
 * window. */
static tb_value evicted(onnx_call *c, tb_value count) {
    int64_t capacity = past_slots(c), window = attr_int(c, "local_window_size", -1);
    REQUIRE(c, window > 0 && window <= capacity,
            "sliding_window_cache needs a local_window_size from 1 to %" PRId64, capacity);
    tb_value at_once = whole(c, capacity - window + 1);
    tb_value spare = binary(c, TB_MAXIMUM, sub(c, count, whole(c, window)), whole(c, 0));
    return mul(c, binary(c, TB_DIV_TRUNC, spare, at_once), at_once);
}

/* What a sliding cache keeps of `all`: the `count` slots from `first` on, and then zeros. */
static tb_value kept_slots(onnx_call *c, tb_value all, tb_value first, tb_value count) {
    tbi_shape shape = shape_of(c, all);
    shape.dims[2] = past_slots(c);
    tb_value slot = positions(c, shape.dims[2], 2, 4);
    tb_value from = expand(c, clamp_index(c, add(c, first, slot), dim(c, all, 2)), shape);
    return where(c, binary(c, TB_LT, slot, count), tb_gather(c->graph, all, from, 2), real(c, 0));
}

/* Whether the `fresh` rows from slot `first` on fit into every row's cache. */
static bool has_room(onnx_call *c, tb_value first, int64_t fresh) {
    tb_value last = reduce_all(c, TB_MAX, first);
    return tbi_onnx_fetch_int(c, binary(c, TB_LE, last, whole(c, past_slots(c) - fresh)));
}

/* Each of these two puts the past before the keys and values in `qkv`, and gives the node's caches.
 */

static void extend_caches(onnx_call *c, tb_value qkv[3], tb_value first, int64_t slots) {
    for (int i = 1; i < 3; i++)
        output(c, i,
               qkv[i] = with_rows(c, past_of(c, PAST_KEY + i - 1, qkv[i]), slots, qkv[i], first));
}

/* Returns the place of the first key. Shared buffers get a second plan, which moves nothing, for
 * the steps that evict nothing. */
static tb_value slide_caches(onnx_call *c, tb_value qkv[3], tokens t) {
    const int64_t fresh = dim(c, qkv[1], 2);
    tb_value old_first = evicted(c, fresh ? t.first : t.total), new_first = evicted(c, t.total);
    tb_value first = sub(c, t.first, old_first);
    if (shares_buffers(c) && (!fresh || has_room(c, first, fresh))) {
        extend_caches(c, qkv, first, past_slots(c));
        return old_first;
    }
    for (int i = 1; i < 3; i++) {
        qkv[i] = with_rows(c, past_of(c, PAST_KEY + i - 1, qkv[i]), past_slots(c) + fresh, qkv[i],
                           first);
        output(c, i,
               kept_slots(c, qkv[i], sub(c, new_first, old_first), sub(c, t.total, new_first)));
    }
    return old_first;
}

/* attention_bias has a column for each place so far. The keys start at the optional place `first`.
 * Those past the last column are not in use, and get any. */
static tb_value bias_of_keys(onnx_call *c, tb_value keys, tb_value first) {
    tb_value bias = input(c, SCORE_BIAS), place = tb_arange(c->graph, dim(c, keys, 2));
    tbi_shape shape = tbi_onnx_ranked(c, bias, 4, 4);
    tb_value column = clamp_index(c, first ? add(c, first, place) : place, shape.dims[3]);
    if (!first)
        return dim(c, keys, 2) == shape.dims[3] ? bias : tb_take(c->graph, bias, column, 3);
    shape.dims[0] = dim(c, keys, 0);
    bias = expand(c, bias, shape);
    shape.dims[3] = dim(c, keys, 2);
    return tb_gather(c->graph, bias, expand(c, column, shape), 3);
}

/* Of a first prompt's position_ids, only the first counts. */
static tb_value rotary_places(onnx_call *c, tokens t, int64_t queries) {
    tb_value given = optional(c, PLACES);
    if (!given)
        return add(c, along(c, t.first, 0, 2), positions(c, queries, 1, 2));
    tb_value in_prompt = places_from(c, slice(c, flat(c, given), 0, 0, 1), queries);
    if (count_of(c, given) == 1)
        return in_prompt;
    return where(c, binary(c, TB_EQ, scalar(c, input(c, TOTAL)), whole(c, queries)), in_prompt,
                 given);
}

/* A quantized cache is i8, fp8, or u8 with two 4-bit codes in each byte. */

/* The scale of the keys (0) or the values (1) `like`, so that it expands to them; or TB_NO_VALUE.
 */
static tb_value cache_scale(onnx_call *c, int which, tb_value like) {
    enum { NONE, PER_TENSOR };
    const int kind = ATTR_CHOICE(c, which ? "v_quant_type" : "k_quant_type", "NONE", "PER_TENSOR",
                                 "PER_CHANNEL");
    if (!optional(c, KEY_SCALE + which) && kind == NONE)
        return TB_NO_VALUE;
    const tb_value scale = cast(c, input(c, KEY_SCALE + which), TB_F32);
    const tbi_shape shape =
        kind == PER_TENSOR ? (tbi_shape){0} : TBI_SHAPE(dim(c, like, 1), 1, dim(c, like, 3));
    REQUIRE(c, kind != NONE && count_of(c, scale) == tbi_shape_count(&shape),
            "a cache's scale of shape %s does not fit its quant_type",
            TBI_SHAPE_TEXT(shape_of(c, scale)));
    return reshape(c, scale, shape);
}

static tb_value to_cache(onnx_call *c, int past, tb_value x, tb_value scale) {
    const tb_dtype dtype = dtype_of(c, input(c, past));
    const int64_t bits = attr_int(c, "kv_cache_bit_width", 8);
    REQUIRE(c, bits == (dtype == TB_U8 ? 4 : 8) && (tbi_is_int8(dtype) || tbi_is_fp8(dtype)),
            "a cache of %s cannot have %" PRId64 " bits", tb_dtype_name(dtype), bits);
    const tbi_quant_attr range = {(int64_t)tbi_dtype_least(dtype),
                                  bits == 4 ? 15 : (int64_t)tbi_dtype_greatest(dtype)};
    x = tbi_quantize(c->graph, dtype, tbi_widen(c->graph, x, TB_F32), scale,
                     bits == 4 ? whole(c, 8) : TB_NO_VALUE, &range);
    if (bits == 8)
        return x;
    tbi_shape pairs = shape_of(c, x);
    pairs.dims[3] /= 2;
    pairs.dims[pairs.rank++] = 2;
    return tbi_pack_bits(c->graph, reshape(c, x, pairs), 4);
}

static tb_value from_cache(onnx_call *c, tb_value x, tb_value scale) {
    const bool packed = dtype_of(c, x) == TB_U8;
    tbi_shape shape = shape_of(c, x);
    shape.dims[3] *= 2;
    x = packed ? reshape(c, tbi_unpack_bits(c->graph, x, 4), shape) : x;
    return cast_like(
        c, tbi_dequantize(c->graph, TB_F32, x, scale, packed ? whole(c, 8) : TB_NO_VALUE, 0),
        input(c, 0));
}

static tb_attention_desc scoring_of(onnx_call *c) {
    tb_attention_desc desc = {.softcap = fmax(attr_real(c, "softcap", 0), 0),
                              .sinks = optional(c, SINKS),
                              .causal = attr_int(c, "causal", 1),
                              .window = tbi_max(attr_int(c, "local_window_size", -1), 0)};
    REQUIRE(c, desc.causal || !desc.window, "local_window_size needs causal attention");
    if (!desc.sinks && attr_int(c, "smooth_softmax", 0) > 0)
        desc.sinks = real(c, 0);
    return desc;
}

static tb_value group_query_attention(onnx_call *c) {
    refuse_inputs_from(c, REST);
    refuse_flag(c, "qk_output");
    int64_t heads = attr_heads(c, "num_heads"), groups = attr_heads(c, "kv_num_heads");
    tb_value qkv[3];
    for (int i = 0; i < 3; i++)
        qkv[i] = optional(c, 1) ? tbi_onnx_split_heads(c, input(c, i), i ? groups : heads)
                                : slice(c, tbi_onnx_split_heads(c, input(c, 0), heads + 2 * groups),
                                        1, i ? heads + (i - 1) * groups : 0, i ? groups : heads);
    /* A layer that shares another's caches brings no keys of its own. */
    const int64_t queries = dim(c, qkv[0], 2), fresh = dim(c, qkv[1], 2);
    REQUIRE(c, !fresh || fresh == queries, "there are %" PRId64 " keys for %" PRId64 " queries",
            fresh, queries);

    const bool slides = attr_int(c, "sliding_window_cache", 0);
    const int64_t slots = slides ? 0 : present_slots(c, queries);
    const tokens t =
        tokens_of(c, queries, slides ? INT32_MAX : tbi_min(slots, past_slots(c) + fresh));
    for (int i = 0; i < 2 && (optional(c, QUERY_GAIN) || optional(c, KEY_GAIN)); i++) {
        const double epsilon = attr_real(c, "qk_norm_epsilon", 1e-6f);
        qkv[i] = tb_rms_norm(c->graph, qkv[i], input(c, QUERY_GAIN + i), -1,
                             attr_real(c, i ? "k_norm_epsilon" : "q_norm_epsilon", epsilon));
    }
    for (int i = 0; i < 2 && attr_int(c, "do_rotary", 0) && dim(c, qkv[i], 2); i++)
        qkv[i] = rotate(c, qkv[i], COSINES, rotary_places(c, t, queries), 0,
                        attr_int(c, "rotary_interleaved", 0));

    tb_attention_desc desc = scoring_of(c);
    /* A prompt's padding counts as queries, so that the others keep their places. */
    tb_value end = desc.causal ? add(c, t.first, whole(c, queries)) : t.total;
    const tb_value scales[] = {cache_scale(c, 0, qkv[1]), cache_scale(c, 1, qkv[2])};
    if (slides && (scales[0] || scales[1]))
        REFUSE(c, "a sliding cache that is quantized");
    for (int i = 0; i < 2; i++)
        qkv[1 + i] = scales[i] ? to_cache(c, PAST_KEY + i, qkv[1 + i], scales[i]) : qkv[1 + i];
    tb_value first_key = slides ? slide_caches(c, qkv, t) : TB_NO_VALUE;
    if (!slides)
        extend_caches(c, qkv, t.first, slots);
    for (int i = 0; i < 2; i++)
        qkv[1 + i] = scales[i] ? from_cache(c, qkv[1 + i], scales[i]) : qkv[1 + i];
    desc.lengths = flat(c, first_key ? sub(c, end, first_key) : end);
    if (optional(c, SCORE_BIAS))
        desc.mask = bias_of_keys(c, qkv[1], first_key);
    return tbi_onnx_attend(c, qkv, desc);
}

const onnx_op tbi_onnx_microsoft_decoder[] = {
    {"com.microsoft.GroupQueryAttention", 0, group_query_attention, 0, 17,
     "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads "
     "local_window_size num_heads q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved "
     "scale sliding_window_cache smooth_softmax softcap v_quant_type"},
    {"com.microsoft.RotaryEmbedding", 0, rotary_embedding, 0, 4,
     "interleaved is_packed_batching num_heads rotary_embedding_dim scale"},
    {0},
};
