/* Folds constant scales and shifts of each channel, such as batch norm's, into the weights and
 * bias of the convolution or matmul before them. To reach those, and their epilogues, ops move
 * up through a concat of convolutions, as a transposed convolution ends with. */
#include "passes/linear.h"
#include "passes/quantized.h"

static tb_value scaled_product(tb_graph *g, tb_value product, tb_value scale) {
    tbi_node node = *tbi_node_of(g, product);
    const tbi_node *weights = tbi_node_of(g, node.inputs[TBI_WEIGHTS]);
    tbi_shape along = weights->shape;
    for (int64_t i = 0; i < along.rank; i++)
        if (i != (node.op == OP_CONV ? 0 : 1))
            along.dims[i] = 1;
    scale = tbi_expand(g, tbi_reshape(g, scale, along), &weights->shape);
    tb_value inputs[] = {
        node.inputs[TBI_DATA],
        tbi_scalar_op(g, OP_MUL, weights->dtype, node.inputs[TBI_WEIGHTS], scale, TB_NO_VALUE)};
    node.inputs = inputs;
    return tbi_add_node(g, &node);
}

static tb_value fold(tbi_rewriter *r, const tbi_node *node, tb_value x, tb_value constant) {
    tb_graph *g = r->graph;
    tbi_linear linear;
    if (!tbi_match_linear(g, x, &linear) || !tbi_read_once(r, x) ||
        !tbi_read_once(r, linear.product) || (node->op == OP_ADD && !linear.bias))
        return TB_NO_VALUE;
    /* Scaled, quantized weights would be floats. */
    if (node->op == OP_MUL &&
        tbi_dequantizer_of(g, tbi_node_of(g, linear.product)->inputs[TBI_WEIGHTS]))
        return TB_NO_VALUE;
    tb_value vector = tbi_channel_vector(g, constant, linear.channels);
    if (!vector)
        return TB_NO_VALUE;
    tb_value bias = linear.bias;
    if (bias)
        bias = tbi_scalar_op(g, node->op, tbi_compute_dtype(node->dtype),
                             tbi_channel_vector(g, bias, linear.channels), vector, TB_NO_VALUE);
    tb_value product = linear.product;
    if (node->op == OP_MUL) {
        product = scaled_product(g, product, vector);
        /* The next node folds too only if no cast stands in between. */
        if (!bias)
            return tbi_reshape(g, product, node->shape);
    }
    return tbi_reshape(g, tbi_add_bias(g, product, bias, node->dtype), node->shape);
}

static tb_value fold_into_weights(tbi_rewriter *r, const tbi_node *node) {
    for (int side = 0; (node->op == OP_MUL || node->op == OP_ADD) && side < 2; side++) {
        tb_value value = fold(r, node, node->inputs[side], node->inputs[1 - side]);
        /* A wider product inside an expression may stay narrow; what is stored may not. */
        if (value &&
            (tbi_node_of(r->graph, value)->dtype == node->dtype ||
             (r->readers[r->old] == 1 && tbi_node_of(r->from, r->reader[r->old])->op == OP_ADD)))
            return value;
    }
    return tbi_keep(r, node);
}

/* Whether every part of `x` is a convolution's result, within `depth` concats and scalar ops. */
/* NOLINTNEXTLINE(misc-no-recursion): `depth` deep */
static bool is_convolved(const tbi_rewriter *r, tb_value x, int depth) {
    const tbi_node *node = tbi_node_of(r->graph, tbi_source(r->graph, x, NULL));
    if (!depth || !tbi_is_dense(r->graph, x) || !tbi_read_once(r, x))
        return false;
    if (node->op != OP_CONCAT)
        return node->op == OP_CONV || (tbi_ops[node->op].op_class == TBI_SCALAR &&
                                       is_convolved(r, node->inputs[0], depth - 1));
    for (int i = 0; i < node->input_count; i++)
        if (!is_convolved(r, node->inputs[i], depth - 1))
            return false;
    return true;
}

/* The concat that a scalar op can move through: its first operand, if the others are constants
 * that strides can give in the concat's shape. */
static const tbi_node *concat_before(const tbi_rewriter *r, const tbi_node *node) {
    enum { DEPTH = 8 };
    tbi_view view, reshaped;
    if (tbi_ops[node->op].op_class != TBI_SCALAR || node->op == OP_COPY || node->op == OP_CHECK)
        return NULL;
    const tbi_node *concat = tbi_node_of(r->graph, tbi_source(r->graph, node->inputs[0], &view));
    if (concat->op != OP_CONCAT || !is_convolved(r, node->inputs[0], DEPTH))
        return NULL;
    for (int i = 1; i < node->input_count; i++)
        if (!tbi_node_of(r->graph, tbi_source(r->graph, node->inputs[i], &view))->constant ||
            !tbi_view_reshape(&view, &concat->shape, &reshaped))
            return NULL;
    return concat;
}

/* NOLINTNEXTLINE(misc-no-recursion): once for each concat that is_convolved has passed */
static tb_value fold_through_concats(tbi_rewriter *r, const tbi_node *node) {
    tb_graph *g = r->graph;
    const tbi_node *concat = concat_before(r, node);
    tb_value *parts = concat ? TBI_NEW(&r->arena, tb_value, concat->input_count) : NULL;
    if (!parts)
        return fold_into_weights(r, node);
    const int64_t axis = concat->attr.along.axis;
    for (int64_t p = 0, start = 0; p < concat->input_count; p++) {
        tb_value inputs[3] = {concat->inputs[p]};
        tbi_node on_part = *node;
        on_part.inputs = inputs;
        on_part.shape = tbi_node_of(g, inputs[0])->shape;
        for (int i = 1; i < node->input_count; i++)
            inputs[i] = tbi_slice(g, tbi_reshape(g, node->inputs[i], concat->shape), axis, start,
                                  on_part.shape.dims[axis], 1);
        start += on_part.shape.dims[axis];
        parts[p] = fold_through_concats(r, &on_part);
    }
    return tbi_reshape(g, tbi_concat(g, node->dtype, concat->input_count, parts, axis),
                       node->shape);
}

static bool may_fold(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target;
    if (tbi_ops[node->op].op_class != TBI_SCALAR || node->constant)
        return false;
    const tbi_node *first = tbi_node_of(graph, tbi_source(graph, node->inputs[0], NULL));
    if (first->op == OP_CONCAT && tbi_is_dense(graph, node->inputs[0]))
        return true;
    tbi_linear linear;
    for (int side = 0; (node->op == OP_MUL || node->op == OP_ADD) && side < 2; side++)
        if (tbi_node_of(graph, node->inputs[1 - side])->constant &&
            tbi_match_linear(graph, node->inputs[side], &linear) &&
            (node->op == OP_MUL || linear.bias))
            return true;
    return false;
}

const tbi_pass tbi_weights_pass = {.rule = fold_through_concats, .may_change = may_fold};
