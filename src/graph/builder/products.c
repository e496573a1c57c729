/* Matrix products and attention. */
#include <math.h>

#include "graph/attention.h"
#include "graph/builder/builder.h"
#include "graph/counted/ops.h"

static tbi_shape batch_of(const tbi_shape *shape) {
    return tbi_shape_of(shape->rank > 2 ? (int)shape->rank - 2 : 0, shape->dims);
}

static tbi_shape matrices(tbi_shape batch, int64_t rows, int64_t columns) {
    batch.dims[batch.rank++] = rows;
    batch.dims[batch.rank++] = columns;
    return batch;
}

static int64_t rows_of(const tbi_node *node) {
    return node->shape.dims[node->shape.rank - 2];
}

static int64_t columns_of(const tbi_node *node) {
    return node->shape.dims[node->shape.rank - 1];
}

static tb_value expand_batch(tb_graph *graph, const char *name, tb_value x, tbi_shape batch) {
    const tbi_node *node = tbi_node_of(graph, x);
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    tbi_shape shape = matrices(batch, rows_of(node), columns_of(node));
    return tbi_accept_shape(graph, name, &shape) ? tbi_expand(graph, x, &shape) : TB_NO_VALUE;
}

tb_value tb_matmul(tb_graph *graph, tb_value a, tb_value b) {
    if (tbi_is_cut(graph, a) || tbi_is_cut(graph, b))
        return tbi_counted_matmul(graph, a, b);
    const tbi_node *left = tbi_accept(graph, "matmul", a), *right = tbi_accept(graph, "matmul", b);
    tb_dtype dtype =
        left && right ? tbi_promote(graph, "matmul", 2, (tb_value[]){a, b}) : TB_DTYPE_NONE;
    if (!dtype)
        return TB_NO_VALUE;
    if (dtype == TB_BOOL)
        return TBI_REJECT(graph, "matmul: not defined for bool");
    if (!left->shape.rank || !right->shape.rank ||
        columns_of(left) != (right->shape.rank > 1 ? rows_of(right) : right->count))
        return TBI_REJECT(graph, "matmul: cannot multiply shapes %s and %s",
                          TBI_SHAPE_TEXT(left->shape), TBI_SHAPE_TEXT(right->shape));
    int64_t m = left->shape.rank > 1 ? rows_of(left) : 1, k = columns_of(left);
    int64_t n = right->shape.rank > 1 ? columns_of(right) : 1;
    tbi_shape batch = batch_of(&left->shape), right_batch = batch_of(&right->shape);
    if (!tbi_broadcast(graph, "matmul", &batch, &right_batch))
        return TB_NO_VALUE;
    tbi_shape shape = batch;
    if (left->shape.rank > 1)
        shape.dims[shape.rank++] = m;
    if (right->shape.rank > 1)
        shape.dims[shape.rank++] = n;
    if (!tbi_accept_shape(graph, "matmul", &shape))
        return TB_NO_VALUE;

    a = tbi_cast(graph, a, dtype);
    b = tbi_cast(graph, b, dtype);
    if (tbi_shape_count(&right_batch) == 1) {
        a = tbi_reshape(graph, a, TBI_SHAPE(tbi_shape_count(&batch) * m, k));
        b = tbi_reshape(graph, b, TBI_SHAPE(k, n));
    } else {
        a = left->shape.rank > 1 ? a : tbi_reshape(graph, a, TBI_SHAPE(1, k));
        a = expand_batch(graph, "matmul", a, batch);
        b = expand_batch(graph, "matmul", b, batch);
    }
    return tbi_reshape(graph, tbi_matmul(graph, a, b), shape);
}

/* [batch..., rows, columns] as [batch, heads, rows, columns]. */
static tb_value with_heads(tb_graph *graph, tb_value x, tbi_shape batch) {
    x = expand_batch(graph, "attention", x, batch);
    if (!x)
        return TB_NO_VALUE;
    const tbi_node *node = tbi_node_of(graph, x);
    int64_t heads = batch.rank ? batch.dims[batch.rank - 1] : 1;
    return tbi_reshape(graph, x,
                       TBI_SHAPE(tbi_shape_span(&batch, 0, batch.rank - 1), heads, rows_of(node),
                                 columns_of(node)));
}

static tb_value additive_mask(tb_graph *graph, tb_value mask, tb_dtype dtype,
                              const tbi_shape *scores) {
    const tbi_node *node = tbi_accept(graph, "attention", mask);
    if (!node)
        return TB_NO_VALUE;
    if (node->dtype != TB_BOOL && !tbi_is_float(node->dtype))
        return TBI_REJECT(graph, "attention: the mask is %s, not bool or float",
                          tb_dtype_name(node->dtype));
    if (!tbi_expands_to(&node->shape, scores))
        return TBI_REJECT(graph, "attention: the mask has shape %s, which does not fit %s",
                          TBI_SHAPE_TEXT(node->shape), TBI_SHAPE_TEXT(*scores));
    if (node->dtype == TB_BOOL) {
        tb_value open = tbi_number(graph, dtype, (tbi_scalar){.f = 0}, false);
        tb_value shut = tbi_number(graph, dtype, (tbi_scalar){.f = -INFINITY}, false);
        mask = tb_where(graph, mask, open, shut);
    }
    return tbi_expand(graph, tbi_convert(graph, mask, dtype), scores);
}

static int64_t heads_of(const tbi_shape *batch) {
    return batch->rank ? batch->dims[batch->rank - 1] : 1;
}

static tbi_shape with_head_count(tbi_shape batch, int64_t heads) {
    if (batch.rank)
        batch.dims[batch.rank - 1] = heads;
    return batch;
}

/* Whether `own` heads of keys or values each serve a group of the queries' `heads`. */
static bool is_shared(int64_t own, int64_t heads) {
    return own > 0 && own < heads && heads % own == 0;
}

/* Keys or values as [batch, key heads, rows, columns], where `batch` ends in the key heads. */
static tb_value with_key_heads(tb_graph *graph, tb_value x, tbi_shape batch) {
    const tbi_shape own_batch = batch_of(&tbi_node_of(graph, x)->shape);
    const int64_t own = heads_of(&own_batch), heads = heads_of(&batch);
    if (own == 1 || own == heads)
        return with_heads(graph, x, batch);
    x = with_heads(graph, x, with_head_count(batch, own));
    const int64_t *d = tbi_node_of(graph, x)->shape.dims;
    x = tbi_reshape(graph, x, TBI_SHAPE(d[0], own, 1, d[2], d[3]));
    const tbi_shape repeated = TBI_SHAPE(d[0], own, heads / own, d[2], d[3]);
    if (!tbi_accept_shape(graph, "attention", &repeated))
        return TB_NO_VALUE;
    return tbi_reshape(graph, tbi_expand(graph, x, &repeated), TBI_SHAPE(d[0], heads, d[2], d[3]));
}

/* As i32, with one for each sequence. */
static tb_value lengths_of(tb_graph *graph, tb_value lengths, tbi_shape batch, int64_t keys) {
    const tbi_node *node = tbi_accept_real_tensor(graph, "attention", &lengths);
    batch.rank -= batch.rank > 0;
    batch = tbi_shape_of((int)batch.rank, batch.dims);
    if (!node)
        return TB_NO_VALUE;
    if (!tbi_is_integer(node->dtype) || !tbi_expands_to(&node->shape, &batch))
        return TBI_REJECT(graph, "attention: the lengths are %s%s, not integers that fit %s",
                          tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape),
                          TBI_SHAPE_TEXT(batch));
    if (keys > INT32_MAX)
        return TBI_REJECT(graph, "attention: lengths serve up to 2^31 - 1 keys");
    if (node->dtype != TB_I32 && tb_dtype_size(node->dtype) >= sizeof(int32_t)) {
        lengths = tbi_apply_number(graph, OP_MINIMUM, node->dtype, lengths, (double)keys);
        lengths = tbi_apply_number(graph, OP_MAXIMUM, node->dtype, lengths, 0);
    }
    return tbi_reshape(graph, tbi_expand(graph, tbi_cast(graph, lengths, TB_I32), &batch),
                       TBI_SHAPE(tbi_shape_count(&batch)));
}

static tb_value sinks_of(tb_graph *graph, tb_value sinks, tb_dtype dtype, int64_t heads) {
    const tbi_node *node = tbi_accept_real(graph, "attention", sinks);
    const tbi_shape shape = TBI_SHAPE(heads);
    if (!node)
        return TB_NO_VALUE;
    if (!tbi_is_float(node->dtype) || !tbi_expands_to(&node->shape, &shape))
        return TBI_REJECT(graph, "attention: the sinks are %s%s, not floats that fit %s",
                          tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape),
                          TBI_SHAPE_TEXT(shape));
    return tbi_expand(graph, tbi_convert(graph, sinks, tbi_compute_dtype(dtype)), &shape);
}

/* Gives the axes before the last two that all of q, k and v broadcast to, with the queries' heads,
 * and the fewest heads that keys and values can both be given. */
static bool accept_heads(tb_graph *graph, const tb_value qkv[3], tbi_shape *batch,
                         int64_t *key_heads) {
    int64_t own_heads[3];
    for (int i = 0; i < 3; i++) {
        const tbi_node *node = tbi_accept(graph, "attention", qkv[i]);
        if (!node)
            return false;
        if (node->shape.rank < 2 || !tbi_is_float(node->dtype))
            return TBI_REJECT(graph, "attention: %c is %s%s, not floats of rank 2 or more",
                              "qkv"[i], tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape));
        tbi_shape own = batch_of(&node->shape);
        own_heads[i] = heads_of(&own);
        if (is_shared(own_heads[i], own_heads[TBI_QUERIES]))
            own = with_head_count(own, 1);
        if (!tbi_broadcast(graph, "attention", batch, &own))
            return false;
    }
    const int64_t most = tbi_max(own_heads[TBI_KEYS], own_heads[TBI_VALUES]);
    const int64_t least = tbi_min(own_heads[TBI_KEYS], own_heads[TBI_VALUES]);
    *key_heads = is_shared(most, heads_of(batch)) && most % least == 0 ? most : heads_of(batch);
    return true;
}

static tb_value attend(tb_graph *graph, tb_value in[TBI_MAX_ROLES], const tb_attention_desc *desc) {
    tbi_shape batch = {0};
    int64_t key_heads;
    if (!accept_heads(graph, in, &batch, &key_heads))
        return TB_NO_VALUE;
    const tbi_node *q = tbi_node_of(graph, in[TBI_QUERIES]), *k = tbi_node_of(graph, in[TBI_KEYS]),
                   *v = tbi_node_of(graph, in[TBI_VALUES]);
    const int64_t depth = columns_of(q);
    if (columns_of(k) != depth || rows_of(k) != rows_of(v))
        return TBI_REJECT(graph, "attention: q %s, k %s and v %s do not fit together",
                          TBI_SHAPE_TEXT(q->shape), TBI_SHAPE_TEXT(k->shape),
                          TBI_SHAPE_TEXT(v->shape));
    const tb_dtype dtype = tbi_promote(graph, "attention", 3, in);
    const tbi_shape scores = matrices(batch, rows_of(q), rows_of(k));
    const tbi_shape shape = matrices(batch, rows_of(q), columns_of(v));
    if (!tbi_accept_shape(graph, "attention", &scores) ||
        !tbi_accept_shape(graph, "attention", &shape))
        return TB_NO_VALUE;
    in[TBI_QUERIES] = with_heads(graph, tbi_cast(graph, in[TBI_QUERIES], dtype), batch);
    for (int role = TBI_KEYS; role <= TBI_VALUES; role++)
        in[role] = with_key_heads(graph, tbi_cast(graph, in[role], dtype),
                                  with_head_count(batch, key_heads));
    if (desc->mask)
        in[TBI_MASK] = with_heads(graph, additive_mask(graph, desc->mask, dtype, &scores), batch);
    if (desc->lengths)
        in[TBI_LENGTHS] = lengths_of(graph, desc->lengths, batch, rows_of(k));
    if (desc->sinks)
        in[TBI_SINKS] = sinks_of(graph, desc->sinks, dtype, heads_of(&batch));
    const tbi_attention_attr options = {
        .causal = desc->causal,
        .window = desc->window,
        .scale = desc->scale != 0 ? desc->scale : 1 / sqrt((double)tbi_max(depth, 1)),
        .softcap = desc->softcap};
    return tbi_reshape(graph, tbi_attention(graph, in, &options), shape);
}

tb_value tb_attend(tb_graph *graph, tb_value q, tb_value k, tb_value v,
                   const tb_attention_desc *given) {
    tb_attention_desc desc;
    if (!tbi_accept_status(graph, "attention",
                           tbi_struct_read(&desc, sizeof desc, given, "tb_attention_desc")))
        return TB_NO_VALUE;
    if (!tbi_is_softcap(desc.softcap))
        return TBI_REJECT(graph, "attention: the soft cap is %g, not a positive f32 or zero",
                          desc.softcap);
    if (desc.window < 0 || (desc.window && !desc.causal))
        return TBI_REJECT(graph, "attention: a window must be positive, and needs causal queries");
    return attend(graph, (tb_value[TBI_MAX_ROLES]){q, k, v}, &desc);
}

tb_value tb_attention(tb_graph *graph, tb_value q, tb_value k, tb_value v, tb_value mask,
                      double scale, bool causal) {
    const tb_attention_desc desc = {
        .size = sizeof desc, .scale = scale, .mask = mask, .causal = causal};
    return tb_attend(graph, q, k, v, &desc);
}
