/* RNN, GRU and LSTM. The variant of each is its tb_cell. */
#include <strings.h>

#include "formats/onnx/ops/build.h"
#include "graph/recurrent.h"

enum { X, W, R, B, LENGTHS, FIRST_HIDDEN, FIRST_CELL, PEEPHOLES };

/* An activation that has an alpha or a beta takes the next of the node's list, or the default. */
static const struct {
    const char *name;
    int parameters;
    float alpha, beta;
} known[] = {[TB_CELL_SIGMOID] = {"Sigmoid", 0, 0, 0},
             [TB_CELL_TANH] = {"Tanh", 0, 0, 0},
             [TB_CELL_RELU] = {"Relu", 0, 0, 0},
             [TB_CELL_SOFTSIGN] = {"Softsign", 0, 0, 0},
             [TB_CELL_SOFTPLUS] = {"Softplus", 0, 0, 0},
             [TB_CELL_LEAKY_RELU] = {"LeakyRelu", 1, 0.01f, 0},
             [TB_CELL_THRESHOLDED_RELU] = {"ThresholdedRelu", 1, 1, 0},
             [TB_CELL_ELU] = {"Elu", 1, 1, 0},
             [TB_CELL_AFFINE] = {"Affine", 2, 1, 0},
             [TB_CELL_HARD_SIGMOID] = {"HardSigmoid", 2, 0.2f, 0.5f},
             [TB_CELL_SCALED_TANH] = {"ScaledTanh", 2, 1, 1}};

static tb_cell_activation activation_named(onnx_call *c, const char *name) {
    int row = TB_CELL_SIGMOID;
    while (row < TBI_COUNT(known) && strcasecmp(known[row].name, name) != 0)
        row++;
    if (row == TBI_COUNT(known))
        REFUSE(c, "the activation %.80s", name);
    return (tb_cell_activation)row;
}

static void read_activations(onnx_call *c, int directions, tb_recurrent_desc *descs) {
    const onnx_attribute *names = tbi_onnx_attribute(c, "activations");
    const onnx_reals alphas = tbi_onnx_attr_reals(c, "activation_alpha");
    const onnx_reals betas = tbi_onnx_attr_reals(c, "activation_beta");
    const int each = c->variant == TB_LSTM ? 3 : c->variant == TB_GRU ? 2 : 1;
    for (int i = 0, alpha = 0, beta = 0; names && i < directions * each; i++) {
        REQUIRE(c, (size_t)i < names->proto->n_texts, "there are too few activations");
        tb_recurrent_desc *d = &descs[i / each];
        const tb_cell_activation kind = activation_named(c, names->proto->texts[i]);
        d->activations[i % each] = kind;
        if (known[kind].parameters >= 1)
            d->alpha[i % each] = alpha < alphas.count ? alphas.at[alpha++] : known[kind].alpha;
        if (known[kind].parameters == 2)
            d->beta[i % each] = beta < betas.count ? betas.at[beta++] : known[kind].beta;
    }
}

static bool activate_alike(const tb_recurrent_desc *a, const tb_recurrent_desc *b) {
    bool alike = true;
    for (int i = 0; i < TBI_COUNT(a->activations); i++)
        alike &= a->activations[i] == b->activations[i] && a->alpha[i] == b->alpha[i] &&
                 a->beta[i] == b->beta[i];
    return alike;
}

/* Axis 1 of `x` is `count` equal parts. Part i of the result is part `order[i]` of those. */
static tb_value reordered(onnx_call *c, tb_value x, int count, const int *order) {
    REQUIRE(c, dim(c, x, 1) % count == 0, "a tensor of shape %s does not have %d gates",
            TBI_SHAPE_TEXT(shape_of(c, x)), count);
    const int64_t size = dim(c, x, 1) / count;
    tb_value parts[4];
    for (int i = 0; i < count; i++)
        parts[i] = slice(c, x, 1, order[i] * size, size);
    return tb_concat(graph_of(c), count, parts, 1);
}

/* ONNX has an LSTM's gates as input, output, forget, candidate, and a GRU's as update, reset,
 * candidate. */
static tb_value in_gate_order(onnx_call *c, tb_value x) {
    static const int orders[][4] = {[TB_GRU] = {1, 0, 2}, [TB_LSTM] = {0, 2, 3, 1}};
    return c->variant == TB_RNN ? x : reordered(c, x, tbi_gates_of(c->variant), orders[c->variant]);
}

/* With `layout`, the batch comes first in the data and in the states. */
static tb_value swap_layout(onnx_call *c, tb_value x) {
    tbi_onnx_ranked(c, x, 3, 3);
    return attr_int(c, "layout", 0) ? move_axis(c, x, 1, 0) : x;
}

/* The directions from `first` on that one call of the builder runs. */
typedef struct span {
    int first, count;
} span;

static tb_value within_span(onnx_call *c, span s, tb_value x) {
    return slice(c, x, 0, s.first, s.count);
}

static tb_value first_state(onnx_call *c, span s, int index, tb_value x) {
    if (!optional(c, index))
        return TB_NO_VALUE;
    return expand(c, within_span(c, s, swap_layout(c, input(c, index))),
                  TBI_SHAPE(s.count, dim(c, x, 1), dim(c, input(c, R), 2)));
}

/* Fills in the operands of `desc`, and gives each result that the node needs. */
static void run_span(onnx_call *c, span s, tb_recurrent_desc desc, tb_value results[3]) {
    const tb_value x = swap_layout(c, input(c, X));
    const tb_value weights = in_gate_order(c, within_span(c, s, input(c, W)));
    const tb_value recurrence = in_gate_order(c, within_span(c, s, input(c, R)));
    if (optional(c, B)) {
        const tb_value both = reshape(c, within_span(c, s, input(c, B)),
                                      TBI_SHAPE(s.count, 2, dim(c, recurrence, 1)));
        desc.bias = in_gate_order(c, pick(c, both, 1, 0));
        desc.recurrent_bias = in_gate_order(c, pick(c, both, 1, 1));
    }
    if (optional(c, LENGTHS))
        desc.lengths = expand(c, flat(c, input(c, LENGTHS)), TBI_SHAPE(dim(c, x, 1)));
    if (optional(c, PEEPHOLES))
        desc.peepholes = reordered(c, within_span(c, s, input(c, PEEPHOLES)), 3, (int[]){0, 2, 1});
    desc.first_hidden = first_state(c, s, FIRST_HIDDEN, x);
    desc.first_cell = first_state(c, s, FIRST_CELL, x);
    for (int i = TB_ALL_HIDDEN; i <= (c->variant == TB_LSTM ? TB_LAST_CELL : TB_LAST_HIDDEN); i++)
        if (i == TB_ALL_HIDDEN || wanted(c, i))
            results[i] = tb_recurrent(graph_of(c), i, x, weights, recurrence, &desc);
}

/* As in ONNX Runtime, a row with no steps ends in a state of zeros, whatever it started with. */
static tb_value last_state(onnx_call *c, tb_value reached, int64_t steps) {
    if (!steps)
        return filled(c, dtype_of(c, reached), shape_of(c, reached), 0);
    if (!optional(c, LENGTHS))
        return reached;
    const tb_value has_steps = binary(c, TB_GT, along(c, input(c, LENGTHS), 1, 3), whole(c, 0));
    return where(c, has_steps, reached, real(c, 0));
}

static tb_value recurrent(onnx_call *c) {
    enum { FORWARD, REVERSE, BOTH };
    const int way = ATTR_CHOICE(c, "direction", "forward", "reverse", "bidirectional");
    const int directions = way == BOTH ? 2 : 1;
    tb_recurrent_desc descs[2];
    descs[0] = descs[1] = (tb_recurrent_desc){
        .size = sizeof *descs,
        .cell = c->variant,
        .reverse = way == REVERSE,
        .coupled = attr_int(c, "input_forget", 0),
        .resets_first = c->variant == TB_GRU && !attr_int(c, "linear_before_reset", 0),
        .clip = fmax(attr_real(c, "clip", 0), 0)};
    read_activations(c, directions, descs);

    const bool apart = way == BOTH && !activate_alike(&descs[0], &descs[1]);
    tb_value results[3] = {0}, second[3] = {0};
    run_span(c, (span){0, apart ? 1 : directions}, descs[0], results);
    if (apart) {
        descs[1].reverse = true;
        run_span(c, (span){1, 1}, descs[1], second);
    }
    for (int i = TB_ALL_HIDDEN; i <= TB_LAST_CELL; i++) {
        if (second[i])
            results[i] = join(c, results[i], second[i], i == TB_ALL_HIDDEN ? 2 : 0);
        if (results[i] && i != TB_ALL_HIDDEN)
            output(c, i, swap_layout(c, last_state(c, results[i], dim(c, results[0], 0))));
    }
    const tbi_shape all = shape_of(c, results[0]);
    const tb_value y = reshape(
        c, results[0], TBI_SHAPE(all.dims[0], all.dims[1], directions, all.dims[2] / directions));
    return attr_int(c, "layout", 0) ? move_axis(c, y, 1, 0) : move_axis(c, y, 2, 1);
}

const onnx_op tbi_onnx_recurrent[] = {
    {"GRU", 7, recurrent, TB_GRU, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset"},
    {"LSTM", 7, recurrent, TB_LSTM, 8,
     "activation_alpha activation_beta activations clip direction hidden_size input_forget layout"},
    {"RNN", 7, recurrent, TB_RNN, 6,
     "activation_alpha activation_beta activations clip direction hidden_size layout"},
    {0},
};
