/* Recurrent layers: one product for the inputs of all steps, and then a node that takes the steps.
 */
#include "graph/recurrent.h"

#include "graph/builder/shorthand.h"

static const char name[] = "recurrent";

typedef struct layer {
    tb_recurrent_desc desc;
    tb_value x, weights, recurrence;
    tb_dtype dtype;
    int64_t steps, batch, directions, units, width;
    int64_t gate_units; /* of all gates of one direction */
} layer;

static bool accept_options(tb_graph *g, const tb_recurrent_desc *d, tb_recurrent_result result) {
    if (d->cell < TB_RNN || d->cell > TB_LSTM)
        return TBI_REJECT(g, "%s: %d is no tb_cell", name, d->cell);
    if (result < TB_ALL_HIDDEN || result > TB_LAST_CELL)
        return TBI_REJECT(g, "%s: %d is no tb_recurrent_result", name, result);
    if (d->cell != TB_LSTM &&
        (result == TB_LAST_CELL || d->first_cell || d->peepholes || d->projection || d->coupled))
        return TBI_REJECT(
            g, "%s: only an LSTM has a cell state, peepholes, a projection or coupled gates", name);
    if (d->cell != TB_GRU && d->resets_first)
        return TBI_REJECT(g, "%s: only a GRU has a reset gate", name);
    if (!(d->clip >= 0))
        return TBI_REJECT(g, "%s: the clip is %g, not positive or zero", name, d->clip);
    for (int i = 0; i < TBI_COUNT(d->activations); i++)
        if (d->activations[i] < 0 || d->activations[i] > TB_CELL_SCALED_TANH)
            return TBI_REJECT(g, "%s: %d is no tb_cell_activation", name, d->activations[i]);
    return true;
}

/* Finds the layer's sizes and dtype. */
static bool accept_sizes(tb_graph *g, layer *l) {
    const tbi_node *x = tbi_accept_real(g, name, l->x),
                   *r = tbi_accept_real(g, name, l->recurrence);
    if (!x || !r)
        return false;
    const int gates = tbi_gates_of(l->desc.cell);
    const int64_t *sizes = r->shape.dims;
    if (x->shape.rank != 3)
        return TBI_REJECT(g, "%s: the input has shape %s, not [steps, batch, features]", name,
                          TBI_SHAPE_TEXT(x->shape));
    if (r->shape.rank != 3 || sizes[0] < 1 || sizes[0] > 2 - l->desc.reverse || sizes[1] % gates ||
        (l->desc.projection ? !sizes[1] || !sizes[2] : sizes[2] != sizes[1] / gates))
        return TBI_REJECT(g, "%s: the recurrence has shape %s, not [%s, %d * units, %s]", name,
                          TBI_SHAPE_TEXT(r->shape), l->desc.reverse ? "1" : "1 or 2", gates,
                          l->desc.projection ? "width" : "units");
    l->steps = x->shape.dims[0];
    l->batch = x->shape.dims[1];
    l->directions = sizes[0];
    l->gate_units = sizes[1];
    l->units = sizes[1] / gates;
    l->width = sizes[2];
    l->dtype = tbi_promote(g, name, 3, (tb_value[]){l->x, l->weights, l->recurrence});
    if (l->dtype && !tbi_is_float(l->dtype))
        return TBI_REJECT(g, "%s: needs floats, not %s", name, tb_dtype_name(l->dtype));
    /* This has more elements than the inputs of the gates, and than all results together. */
    const tbi_shape most =
        TBI_SHAPE(l->steps + 2, l->batch, l->directions, tbi_max(l->gate_units, l->width));
    return l->dtype && tbi_accept_shape(g, name, &most);
}

/* An optional operand of this shape, in the layer's dtype. */
static tb_value operand(tb_graph *g, const layer *l, const char *role, tb_value x,
                        tbi_shape shape) {
    return x && tbi_accept_operand(g, name, role, x, shape) ? cast(g, x, l->dtype) : TB_NO_VALUE;
}

static tb_value first_state(tb_graph *g, const layer *l, const char *role, tb_value x,
                            int64_t size) {
    const tbi_shape shape = TBI_SHAPE(l->directions, l->batch, size);
    return x ? operand(g, l, role, x, shape) : filled(g, l->dtype, shape, 0);
}

static tb_value step_counts(tb_graph *g, const layer *l) {
    tb_value lengths = l->desc.lengths;
    if (!lengths || !tbi_accept_operand(g, name, "lengths", lengths, TBI_SHAPE(l->batch)))
        return TB_NO_VALUE;
    if (!tbi_is_integer(dtype_of(g, lengths)))
        return TBI_REJECT(g, "%s: the lengths are %s, not integers", name,
                          tb_dtype_name(dtype_of(g, lengths)));
    if (l->steps > INT32_MAX)
        return TBI_REJECT(g, "%s: lengths serve up to 2^31 - 1 steps", name);
    if (dtype_of(g, lengths) != TB_I32 && tb_dtype_size(dtype_of(g, lengths)) >= sizeof(int32_t))
        lengths = tb_clamp(g, lengths, whole(g, 0), whole(g, INT32_MAX));
    return cast(g, lengths, TB_I32);
}

/* The sum of both biases, if there is any. A GRU that resets after its product resets the
 * candidate's recurrent bias too, so that part goes to `kept_apart` instead. */
static tb_value joined_biases(tb_graph *g, const layer *l, tb_value *kept_apart) {
    const tbi_shape shape = TBI_SHAPE(l->directions, l->gate_units);
    const tb_value bias = operand(g, l, "bias", l->desc.bias, shape);
    tb_value recurrent = operand(g, l, "recurrent bias", l->desc.recurrent_bias, shape);
    if (recurrent && l->desc.cell == TB_GRU && !l->desc.resets_first) {
        *kept_apart = slice(g, recurrent, 1, 2 * l->units, l->units);
        recurrent = tbi_pad_to(g, slice(g, recurrent, 1, 0, 2 * l->units), 1, l->gate_units);
    }
    return bias && recurrent ? add(g, bias, recurrent) : bias ? bias : recurrent;
}

/* What the input and `bias` add to the gates: [steps, batch, directions, gates * units]. */
static tb_value gate_inputs(tb_graph *g, const layer *l, tb_value bias) {
    const int64_t columns = l->directions * l->gate_units, features = dim(g, l->x, 2);
    /* A product takes its rows in the order in which they lie, which spares it a copy. */
    tbi_view view;
    tbi_source(g, l->x, &view);
    const bool batch_first = view.strides[1] > view.strides[0];
    tb_value x = cast(g, batch_first ? move_axis(g, l->x, 1, 0) : l->x, l->dtype);
    if (l->weights) {
        const tb_value weights =
            operand(g, l, "weights", l->weights, TBI_SHAPE(l->directions, l->gate_units, features));
        x = tb_matmul(g, x, transposed(g, reshape(g, weights, TBI_SHAPE(columns, features))));
    } else {
        tbi_accept_operand(g, name, "input", l->x, TBI_SHAPE(l->steps, l->batch, columns));
    }
    x = bias ? add(g, x, flat(g, bias)) : x;
    return reshape(g, batch_first ? move_axis(g, x, 1, 0) : x,
                   TBI_SHAPE(l->steps, l->batch, l->directions, l->gate_units));
}

static tbi_recurrent_attr options_of(const tb_recurrent_desc *d) {
    tbi_recurrent_attr a = {.cell = d->cell,
                            .reverse = d->reverse,
                            .coupled = d->coupled,
                            .resets_first = d->resets_first,
                            .clip = d->clip};
    for (int i = 0; i < TBI_COUNT(a.activations); i++) {
        const bool is_gate = i == 0 && d->cell != TB_RNN;
        a.activations[i] = d->activations[i] ? d->activations[i]
                           : is_gate         ? TB_CELL_SIGMOID
                                             : TB_CELL_TANH;
        a.alpha[i] = d->alpha[i];
        a.beta[i] = d->beta[i];
    }
    return a;
}

static tb_value build(tb_graph *g, const layer *l, tb_recurrent_result result) {
    const tb_recurrent_desc *d = &l->desc;
    tb_value in[TBI_RECURRENT_ROLES] = {0};
    in[TBI_GATE_VECTOR] =
        operand(g, l, "peepholes", d->peepholes, TBI_SHAPE(l->directions, 3 * l->units));
    in[TBI_DATA] = gate_inputs(g, l, joined_biases(g, l, &in[TBI_GATE_VECTOR]));
    in[TBI_WEIGHTS] = cast(g, l->recurrence, l->dtype);
    in[TBI_FIRST_HIDDEN] = first_state(g, l, "first hidden state", d->first_hidden, l->width);
    if (d->cell == TB_LSTM)
        in[TBI_FIRST_CELL] = first_state(g, l, "first cell state", d->first_cell, l->units);
    in[TBI_STEP_COUNTS] = step_counts(g, l);
    in[TBI_PROJECTION] =
        operand(g, l, "projection", d->projection, TBI_SHAPE(l->directions, l->width, l->units));
    if (!tbi_building(g))
        return TB_NO_VALUE;

    const tb_value first = in[result == TB_LAST_CELL ? TBI_FIRST_CELL : TBI_FIRST_HIDDEN];
    const tbi_shape shape = result == TB_ALL_HIDDEN
                                ? TBI_SHAPE(l->steps, l->batch, l->directions * l->width)
                                : shape_of(g, first);
    if (!l->steps)
        return result == TB_ALL_HIDDEN ? filled(g, l->dtype, shape, 0) : tbi_fresh(g, first);
    const tbi_recurrent_attr options = options_of(d);
    const tb_value all = tbi_recurrent(g, in, &options);
    const tbi_recurrent_attr *a = &tbi_node_of(g, all)->attr.recurrent;
    const int64_t start = result == TB_ALL_HIDDEN    ? 0
                          : result == TB_LAST_HIDDEN ? tbi_last_hidden_at(a)
                                                     : tbi_last_cell_at(a);
    return reshape(g, slice(g, all, 0, start, tbi_shape_count(&shape)), shape);
}

tb_value tb_recurrent(tb_graph *graph, tb_recurrent_result result, tb_value x, tb_value weights,
                      tb_value recurrence, const tb_recurrent_desc *desc) {
    layer l = {.x = x, .weights = weights, .recurrence = recurrence};
    const tb_status read = tbi_struct_read(&l.desc, sizeof l.desc, desc, "tb_recurrent_desc");
    return tbi_accept_status(graph, name, read) && accept_options(graph, &l.desc, result) &&
                   accept_sizes(graph, &l)
               ? build(graph, &l, result)
               : TB_NO_VALUE;
}
