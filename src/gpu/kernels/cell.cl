/* One unit of a recurrent cell (graph/recurrent.h), for the templates that multiply its weights.
 *
 * GATES tells the kind of cell. The buffers are `inputs`, `first_hidden`, `result`, and if the node
 * has them `first_cell`, `lengths` and `gate_vector`. The macros below read those, so they work
 * only in the entry point. */
typedef element_value value;

/* A number for each gate. */
typedef struct gates {
    value at[4];
} gates;

typedef struct state {
    value hidden, cell;
} state;

/* `kind` is a tb_cell_activation, and a constant. */
TB_INLINE value activate(int kind, value alpha, value beta, value x) {
    const value zero = 0, one = 1, line = alpha * x + beta;
    switch (kind) {
    case 1: return SIGMOID(x);
    case 2: return TANH(x);
    case 3: return x < 0 ? zero : x;
    case 4: return x / (1 + fabs(x));
    case 5: return (x < 0 ? zero : x) + log1p(exp(-fabs(x)));
    case 6: return x < 0 ? alpha * x : x;
    case 7: return x <= alpha ? zero : x;
    case 8: return x < 0 ? alpha * expm1(x) : x;
    case 9: return line;
    case 10: return line < 0 ? zero : line > 1 ? one : line;
    default: return alpha * TANH(beta * x);
    }
}

TB_INLINE value clipped(value x) {
#ifdef CLIP
    x = x > CLIP ? CLIP : x < -CLIP ? -CLIP : x;
#endif
    return x;
}

TB_INLINE value open_gate(value x) {
    return activate(ACTIVATION_0, clipped(x));
}

TB_INLINE value peep(value x, value peephole, value cell) {
    return HAS_GATE_VECTOR ? x + peephole * cell : x;
}

/* `given` comes from the step's input, `recalled` from the hidden state, and `own` from the gate
 * vector. For a GRU that RESETS_FIRST, the candidate is recalled from the state that was reset. */
TB_INLINE state next_state(state old, gates given, gates recalled, gates own) {
    const value first = given.at[0] + recalled.at[0];
    state next = old;
#if GATES == 1
    next.hidden = open_gate(first);
#elif GATES == 3
    const value past = (recalled.at[2] + own.at[0]) * (RESETS_FIRST ? 1 : open_gate(first));
    const value candidate = activate(ACTIVATION_1, clipped(given.at[2] + past));
    next.hidden = candidate + open_gate(given.at[1] + recalled.at[1]) * (old.hidden - candidate);
#else
    const value admit = open_gate(peep(first, own.at[0], old.cell));
    const value keep =
        COUPLED ? 1 - admit : open_gate(peep(given.at[1] + recalled.at[1], own.at[1], old.cell));
    next.cell =
        keep * old.cell + admit * activate(ACTIVATION_1, clipped(given.at[2] + recalled.at[2]));
    next.hidden = open_gate(peep(given.at[3] + recalled.at[3], own.at[2], next.cell)) *
                  activate(ACTIVATION_2, next.cell);
#endif
    return next;
}

/* The step that a direction takes after `done` others. */
#define STEP_AFTER(done, direction) (REVERSE || (direction) ? STEPS - 1 - (done) : (done))

#define INPUT_AT(step, row, direction, gate, unit) \
    inputs[(step)*STEP_STRIDE + (row)*ROW_STRIDE + ((direction)*GATES + (gate)) * UNITS + (unit)]
#define OUTPUT_AT(step, row, direction, unit) \
    result[(((step)*BATCH + (row)) * DIRECTIONS + (direction)) * WIDTH + (unit)]

/* These take the number of a state, which is direction * BATCH + row. */
#define FIRST_HIDDEN(number, unit) \
    first_hidden_type_load(first_hidden[first_hidden_at((number)*WIDTH + (unit))])
#define FIRST_CELL(number, unit) \
    first_cell_type_load(first_cell[first_cell_at((number)*UNITS + (unit))])
#define LAST_HIDDEN(number, unit) result[(STEPS * BATCH * DIRECTIONS + (number)) * WIDTH + (unit)]
#define LAST_CELL(number, unit) \
    result[(STEPS + 1) * BATCH * DIRECTIONS * WIDTH + (number)*UNITS + (unit)]

#if HAS_LENGTHS
#define LENGTH_OF(row) lengths[lengths_at(row)]
#else
#define LENGTH_OF(row) STEPS
#endif

#define OWN_PARTS (GATES == 4 ? 3 : 1)
#if HAS_GATE_VECTOR
#define OWN_AT(direction, part, unit)                                                          \
    ((part) < OWN_PARTS                                                                        \
         ? gate_vector_type_load(                                                              \
               gate_vector[gate_vector_at(((direction)*OWN_PARTS + (part)) * UNITS + (unit))]) \
         : 0)
#else
#define OWN_AT(direction, part, unit) 0
#endif
