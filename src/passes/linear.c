#include "passes/linear.h"

static tb_value unreshaped(const tb_graph *graph, tb_value value) {
    return tbi_is_dense(graph, value) ? tbi_source(graph, value, NULL) : TB_NO_VALUE;
}

/* Whether a constant varies at most with its index modulo `channels`; if so, how. */
static bool is_per_channel(const tb_graph *graph, tb_value value, int64_t channels,
                           tbi_view *vector) {
    tbi_view view, rows;
    if (!tbi_node_of(graph, tbi_source(graph, value, &view))->constant ||
        !tbi_view_split(&view, channels, &rows, vector))
        return false;
    vector->offset = rows.offset;
    return rows.shape.rank == 0 || (rows.shape.rank == 1 && rows.strides[0] == 0);
}

tb_value tbi_channel_vector(tb_graph *graph, tb_value value, int64_t channels) {
    tbi_view vector;
    if (!is_per_channel(graph, value, channels, &vector))
        return TB_NO_VALUE;
    return tbi_reshape(graph, tbi_view_of(graph, tbi_source(graph, value, NULL), &vector),
                       TBI_SHAPE(channels));
}

static bool match_product(const tb_graph *graph, tb_value value, tbi_linear *linear) {
    linear->product = unreshaped(graph, value);
    const tbi_node *node = tbi_node_of(graph, linear->product);
    if (node->op != OP_CONV && (node->op != OP_MATMUL || node->shape.rank != 2))
        return false;
    linear->channels = node->shape.dims[node->shape.rank - 1];
    return tbi_is_float(node->dtype) && !node->constant && !tbi_is_narrow_product(graph, node) &&
           tbi_node_of(graph, node->inputs[TBI_WEIGHTS])->constant;
}

bool tbi_match_linear(const tb_graph *graph, tb_value value, tbi_linear *linear) {
    const tbi_node *sum = tbi_node_of(graph, unreshaped(graph, value));
    linear->bias = TB_NO_VALUE;
    if (sum->op != OP_ADD)
        return match_product(graph, value, linear);
    for (int side = 0; side < 2; side++) {
        tbi_view vector;
        linear->bias = sum->inputs[1 - side];
        if (match_product(graph, sum->inputs[side], linear) &&
            is_per_channel(graph, linear->bias, linear->channels, &vector))
            return true;
    }
    return false;
}

tb_value tbi_add_bias(tb_graph *graph, tb_value product, tb_value bias, tb_dtype dtype) {
    if (!bias)
        return tbi_cast(graph, product, dtype);
    bias = tbi_expand(graph, bias, &tbi_node_of(graph, product)->shape);
    return tbi_scalar_op(graph, OP_ADD, dtype, product, bias, TB_NO_VALUE);
}
