/* Recurrent layers: the plain RNN, the GRU and the LSTM, over sequences of any length. */
#ifndef TOMBAC_RECURRENT_H
#define TOMBAC_RECURRENT_H

#include "tombac/graph.h"

/* The formulas are PyTorch's, and so is the order of the gates in weights and biases. */
typedef enum tb_cell {
    TB_RNN = 1, /* one gate */
    TB_GRU,     /* three: reset, update, candidate */
    TB_LSTM     /* four: input, forget, candidate, output */
} tb_cell;

/* The functions that ONNX lets a cell use. */
typedef enum tb_cell_activation {
    TB_CELL_USUAL = 0, /* sigmoid for the gates of a GRU or an LSTM, and else tanh */
    TB_CELL_SIGMOID,
    TB_CELL_TANH,
    TB_CELL_RELU,
    TB_CELL_SOFTSIGN,
    TB_CELL_SOFTPLUS,
    TB_CELL_LEAKY_RELU,       /* alpha * x below zero */
    TB_CELL_THRESHOLDED_RELU, /* zero up to alpha */
    TB_CELL_ELU,              /* alpha * (e^x - 1) below zero */
    TB_CELL_AFFINE,           /* alpha * x + beta */
    TB_CELL_HARD_SIGMOID,     /* the same, clamped to 0..1 */
    TB_CELL_SCALED_TANH       /* alpha * tanh(beta * x) */
} tb_cell_activation;

/* Zero leaves a field's feature out. A cell has `units` units, and its hidden state `width`
 * elements. These two are equal unless there is a projection. */
typedef struct tb_recurrent_desc {
    size_t size;
    tb_cell cell;
    bool reverse;                  /* a lone direction goes from the last step to the first */
    tb_value bias, recurrent_bias; /* [directions, gates * units] */
    tb_value first_hidden;         /* [directions, batch, width] */
    tb_value first_cell;           /* an LSTM's: [directions, batch, units] */
    /* Integers [batch]: how many steps each sequence has. Its outputs past that are zeros, and a
     * reverse direction starts from there. A length outside 0..steps counts as the nearer end. */
    tb_value lengths;
    /* An LSTM's: [directions, 3 * units]. The input, forget and output gates each add the cell
     * state times their part of this. */
    tb_value peepholes;
    tb_value projection; /* an LSTM's: [directions, width, units], applied to each hidden state */
    bool coupled;        /* an LSTM's forget gate is one minus its input gate */
    bool resets_first;   /* a GRU resets its hidden state before the product, and not after it */
    double clip;         /* limits the input of each gate's activation to -clip..clip */
    /* For the gates, for the candidate, and for an LSTM's cell state. An RNN uses the first. */
    tb_cell_activation activations[3];
    double alpha[3], beta[3];
} tb_recurrent_desc;

typedef enum tb_recurrent_result {
    TB_ALL_HIDDEN = 0, /* of every step: [steps, batch, directions * width] */
    TB_LAST_HIDDEN,    /* shaped as `first_hidden` */
    TB_LAST_CELL       /* shaped as `first_cell` */
} tb_recurrent_result;

/* One result of a layer over `x`, which is [steps, batch, features]. Calls that differ only in
 * `result` share one run of the layer.
 *
 * `weights` is [directions, gates * units, features], and `recurrence` is [directions,
 * gates * units, width]. With two directions, the second goes in reverse. `weights` may be left out
 * if `x` is already their product, [steps, batch, directions * gates * units]. */
TB_API tb_value tb_recurrent(tb_graph *graph, tb_recurrent_result result, tb_value x,
                             tb_value weights, tb_value recurrence, const tb_recurrent_desc *desc);

#endif
