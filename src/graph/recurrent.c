#include "graph/recurrent.h"

#include <math.h>

tb_value tbi_recurrent(tb_graph *graph, const tb_value operands[TBI_RECURRENT_ROLES],
                       const tbi_recurrent_attr *options) {
    const tbi_node *inputs = tbi_node_of(graph, operands[TBI_DATA]);
    tbi_recurrent_attr a = *options;
    a.steps = inputs->shape.dims[0];
    a.batch = inputs->shape.dims[1];
    a.directions = inputs->shape.dims[2];
    a.units = inputs->shape.dims[3] / tbi_gates_of(a.cell);
    a.width = tbi_node_of(graph, operands[TBI_WEIGHTS])->shape.dims[2];
    a.roles = 0;
    tb_value filled[TBI_RECURRENT_ROLES];
    for (int role = 0; role < TBI_RECURRENT_ROLES; role++) {
        a.roles |= (operands[role] != TB_NO_VALUE) << role;
        filled[role] =
            operands[role] ? operands[role] : tbi_number(graph, TB_F32, (tbi_scalar){0}, false);
    }
    const int64_t cells = a.cell == TB_LSTM ? a.directions * a.batch * a.units : 0;
    tbi_node node =
        tbi_node_start(OP_RECURRENT, inputs->dtype, &(tbi_shape){1, {tbi_last_cell_at(&a) + cells}},
                       TBI_RECURRENT_ROLES, filled);
    node.attr.recurrent = a;
    return tbi_add_node(graph, &node);
}

double tbi_activate(const tbi_recurrent_attr *a, int which, double x) {
    const double alpha = a->alpha[which], beta = a->beta[which], affine = alpha * x + beta;
    switch (a->activations[which]) {
    case TB_CELL_SIGMOID: return 1 / (1 + exp(-x));
    case TB_CELL_TANH: return tanh(x);
    case TB_CELL_RELU: return x < 0 ? 0 : x;
    case TB_CELL_SOFTSIGN: return x / (1 + fabs(x));
    case TB_CELL_SOFTPLUS: return (x < 0 ? 0 : x) + log1p(exp(-fabs(x)));
    case TB_CELL_LEAKY_RELU: return x < 0 ? alpha * x : x;
    case TB_CELL_THRESHOLDED_RELU: return x <= alpha ? 0 : x;
    case TB_CELL_ELU: return x < 0 ? alpha * expm1(x) : x;
    case TB_CELL_HARD_SIGMOID: return affine < 0 ? 0 : affine > 1 ? 1 : affine;
    case TB_CELL_SCALED_TANH: return alpha * tanh(beta * x);
    default: return affine;
    }
}
