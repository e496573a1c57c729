/* A recurrent node, one sequence and one direction at a time, with its state in double. */
#include "graph/recurrent.h"

#include "graph/reference/ops.h"

typedef struct sequence {
    const tbi_reference_task *task;
    const tbi_recurrent_attr *a;
    int64_t row, direction, step;
    double *hidden, *cell;
    double *next;  /* the new hidden state, before any projection */
    double *reset; /* a GRU's hidden state times its reset gate */
} sequence;

static double real_at(const sequence *s, int role, int64_t index) {
    return get(&s->task->in[role], index).f;
}

/* Row `row` of a matrix of `columns` columns, times a vector. */
static double product(const sequence *s, int role, int64_t row, int64_t columns, const double *x) {
    double sum = 0;
    for (int64_t k = 0; k < columns; k++)
        sum += real_at(s, role, row * columns + k) * x[k];
    return sum;
}

/* What the step's input adds to a gate of a unit, and what the state `x` adds. */
static double given(const sequence *s, int gate, int64_t unit) {
    const int64_t place = (s->step * s->a->batch + s->row) * s->a->directions + s->direction;
    return real_at(s, TBI_DATA, (place * tbi_gates_of(s->a->cell) + gate) * s->a->units + unit);
}

static double recalled(const sequence *s, int gate, int64_t unit, const double *x) {
    const int64_t row = (s->direction * tbi_gates_of(s->a->cell) + gate) * s->a->units + unit;
    return product(s, TBI_WEIGHTS, row, s->a->width, x);
}

static double sum_for(const sequence *s, int gate, int64_t unit) {
    return given(s, gate, unit) + recalled(s, gate, unit, s->hidden);
}

static double activated(const sequence *s, int which, double x) {
    const double clip = s->a->clip;
    return tbi_activate(s->a, which, clip == 0 ? x : x > clip ? clip : x < -clip ? -clip : x);
}

static double lstm_gate(const sequence *s, int gate, int peephole, int64_t unit) {
    double x = sum_for(s, gate, unit);
    if (tbi_recurrent_has(s->a, TBI_GATE_VECTOR))
        x += s->cell[unit] *
             real_at(s, TBI_GATE_VECTOR, (3 * s->direction + peephole) * s->a->units + unit);
    return activated(s, 0, x);
}

static double lstm_unit(const sequence *s, int64_t unit) {
    const double input = lstm_gate(s, 0, 0, unit);
    const double forget = s->a->coupled ? 1 - input : lstm_gate(s, 1, 1, unit);
    s->cell[unit] = forget * s->cell[unit] + input * activated(s, 1, sum_for(s, 2, unit));
    return lstm_gate(s, 3, 2, unit) * tbi_activate(s->a, 2, s->cell[unit]);
}

static double gru_unit(const sequence *s, int64_t unit) {
    double past = recalled(s, 2, unit, s->a->resets_first ? s->reset : s->hidden);
    if (tbi_recurrent_has(s->a, TBI_GATE_VECTOR))
        past += real_at(s, TBI_GATE_VECTOR, s->direction * s->a->units + unit);
    if (!s->a->resets_first)
        past *= activated(s, 0, sum_for(s, 0, unit));
    const double candidate = activated(s, 1, given(s, 2, unit) + past);
    return candidate + activated(s, 0, sum_for(s, 1, unit)) * (s->hidden[unit] - candidate);
}

static void take_step(const sequence *s) {
    const tbi_recurrent_attr *a = s->a;
    for (int64_t unit = 0; a->resets_first && unit < a->units; unit++)
        s->reset[unit] = activated(s, 0, sum_for(s, 0, unit)) * s->hidden[unit];
    for (int64_t unit = 0; unit < a->units; unit++)
        s->next[unit] = a->cell == TB_LSTM  ? lstm_unit(s, unit)
                        : a->cell == TB_GRU ? gru_unit(s, unit)
                                            : activated(s, 0, sum_for(s, 0, unit));
    for (int64_t i = 0; i < a->width; i++)
        s->hidden[i] =
            tbi_recurrent_has(a, TBI_PROJECTION)
                ? product(s, TBI_PROJECTION, s->direction * a->width + i, a->units, s->next)
                : s->next[i];
}

/* Stores zeros if `x` is NULL. */
static void put_all(const sequence *s, int64_t start, int64_t count, const double *x) {
    for (int64_t i = 0; i < count; i++)
        put(s->task, start + i, (tbi_scalar){.f = x ? x[i] : 0});
}

static void run_sequence(sequence *s) {
    const tbi_recurrent_attr *a = s->a;
    const int64_t state = s->direction * a->batch + s->row;
    const int64_t cells = a->cell == TB_LSTM ? a->units : 0;
    const int64_t length = tbi_recurrent_has(a, TBI_STEP_COUNTS)
                               ? get(&s->task->in[TBI_STEP_COUNTS], s->row).i
                               : a->steps;
    for (int64_t i = 0; i < a->width; i++)
        s->hidden[i] = real_at(s, TBI_FIRST_HIDDEN, state * a->width + i);
    for (int64_t i = 0; i < cells; i++)
        s->cell[i] = real_at(s, TBI_FIRST_CELL, state * cells + i);
    for (int64_t done = 0; done < a->steps; done++) {
        s->step = tbi_is_reverse(a, s->direction) ? a->steps - 1 - done : done;
        if (s->step < length)
            take_step(s);
        put_all(s, ((s->step * a->batch + s->row) * a->directions + s->direction) * a->width,
                a->width, s->step < length ? s->hidden : NULL);
    }
    put_all(s, tbi_last_hidden_at(a) + state * a->width, a->width, s->hidden);
    put_all(s, tbi_last_cell_at(a) + state * cells, cells, s->cell);
}

void tbi_reference_recurrent(const tbi_reference_task *task) {
    const tbi_recurrent_attr *a = &task->node->attr.recurrent;
    sequence s = {.task = task,
                  .a = a,
                  .hidden = TBI_NEW(task->arena, double, a->width),
                  .cell = TBI_NEW(task->arena, double, a->units),
                  .next = TBI_NEW(task->arena, double, a->units),
                  .reset = TBI_NEW(task->arena, double, a->units)};
    for (s.direction = 0; s.hidden && s.cell && s.next && s.reset && s.direction < a->directions;
         s.direction++)
        for (s.row = 0; s.row < a->batch; s.row++)
            run_sequence(&s);
}
