/* Matrix products and attention. */
#include <math.h>

#include "graph/builder/builder.h"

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

tb_value tb_attention(tb_graph *graph, tb_value q, tb_value k, tb_value v, tb_value mask,
                      double scale, bool causal) {
    tb_value in[] = {q, k, v};
    const tbi_node *nodes[3];
    tbi_shape batch = {0};
    for (int i = 0; i < 3; i++) {
        nodes[i] = tbi_accept(graph, "attention", in[i]);
        if (!nodes[i])
            return TB_NO_VALUE;
        if (nodes[i]->shape.rank < 2 || !tbi_is_float(nodes[i]->dtype))
            return TBI_REJECT(graph, "attention: %c is %s%s, not floats of rank 2 or more",
                              "qkv"[i], tb_dtype_name(nodes[i]->dtype),
                              TBI_SHAPE_TEXT(nodes[i]->shape));
        tbi_shape own = batch_of(&nodes[i]->shape);
        if (!tbi_broadcast(graph, "attention", &batch, &own))
            return TB_NO_VALUE;
    }
    int64_t depth = columns_of(nodes[0]);
    if (columns_of(nodes[1]) != depth || rows_of(nodes[1]) != rows_of(nodes[2]))
        return TBI_REJECT(graph, "attention: q %s, k %s and v %s do not fit together",
                          TBI_SHAPE_TEXT(nodes[0]->shape), TBI_SHAPE_TEXT(nodes[1]->shape),
                          TBI_SHAPE_TEXT(nodes[2]->shape));
    tb_dtype dtype = tbi_promote(graph, "attention", 3, in);
    tbi_shape scores = matrices(batch, rows_of(nodes[0]), rows_of(nodes[1]));
    tbi_shape shape = matrices(batch, rows_of(nodes[0]), columns_of(nodes[2]));
    if (!tbi_accept_shape(graph, "attention", &scores) ||
        !tbi_accept_shape(graph, "attention", &shape))
        return TB_NO_VALUE;
    for (int i = 0; i < 3; i++)
        in[i] = with_heads(graph, tbi_cast(graph, in[i], dtype), batch);
    if (mask)
        mask = with_heads(graph, additive_mask(graph, mask, dtype, &scores), batch);
    if (scale == 0)
        scale = depth ? 1 / sqrt((double)depth) : 1;
    return tbi_reshape(graph, tbi_attention(graph, in[0], in[1], in[2], mask, scale, causal),
                       shape);
}
