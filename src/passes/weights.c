/* Folds constant scales and shifts of each channel, such as batch norm's, into the weights and
 * bias of the convolution or matmul before them. */
#include "passes/linear.h"
#include "passes/rewrite.h"

static tb_value scaled_product(tb_graph *g, tb_value product, tb_value scale) {
    tbi_node node = *tbi_node_of(g, product);
    const tbi_node *weights = tbi_node_of(g, node.inputs[1]);
    tbi_shape along = weights->shape;
    for (int64_t i = 0; i < along.rank; i++)
        if (i != (node.op == OP_CONV ? 0 : 1))
            along.dims[i] = 1;
    scale = tbi_expand(g, tbi_reshape(g, scale, along), &weights->shape);
    tb_value inputs[] = {node.inputs[0], tbi_scalar_op(g, OP_MUL, weights->dtype, node.inputs[1],
                                                       scale, TB_NO_VALUE)};
    node.inputs = inputs;
    return tbi_add_node(g, &node);
}

static tb_value fold(tbi_rewriter *r, const tbi_node *node, tb_value x, tb_value constant) {
    tb_graph *g = r->graph;
    tbi_linear linear;
    if (!tbi_match_linear(g, x, &linear) || !tbi_read_once(r, x) ||
        !tbi_read_once(r, linear.product) || (node->op == OP_ADD && !linear.bias))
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

const tbi_pass tbi_weights_pass = {.rule = fold_into_weights};
