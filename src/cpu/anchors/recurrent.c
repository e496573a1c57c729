/* RNN, GRU and LSTM. A step multiplies the hidden states by packed weights with the products'
 * micro-kernel, and then applies the gates with the elementwise routines, a row at a time.
 *
 * Directions and blocks of rows do not depend on each other, so each is a task that takes all steps
 * by itself. Only if that leaves threads idle, and a step is long, do the threads also divide the
 * units and meet after each product. */
#include "graph/recurrent.h"

#include <math.h>
#include <string.h>

#include "base/deadline.h"
#include "base/thread_pool.h"
#include "cpu/anchors/gemm.h"
#include "cpu/caches.h"

enum {
    BLOCK_ROWS = 96,
    TASK_CYCLES = 8000,       /* of a product, for which it pays that threads meet */
    CHUNK_BYTES = 16384,      /* the least of the weights that one call of the micro-kernel takes */
    UNCHECKED_CYCLES = 100000 /* between looks at the deadline */
};

/* The vectors that each row and direction has in scratch memory, `pitch` elements apart. */
enum {
    SUMS,              /* one for each gate */
    HIDDEN = SUMS + 4, /* two, which take turns as the old one and the new one */
    CELL = HIDDEN + 2,
    BETWEEN, /* what the second product of a step multiplies */
    VECTORS
};

typedef struct layer {
    tbi_recurrent_attr a;
    tbi_start operands[TBI_RECURRENT_ROLES];
    int result, scratch;      /* slots */
    int64_t input_strides[3]; /* of steps, rows and directions */
    int64_t size, result_size;
    int64_t panel, pitch;
    int64_t gate_columns; /* the units, in whole panels */
    int64_t row_blocks, unit_blocks;
    int64_t chunk;     /* columns */
    int64_t unchecked; /* steps */
    double cycles;
    tb_dtype dtype; /* that it computes in */
    tbi_strip_kernel multiply;
    tbi_routine add, sub, mul;
    tbi_routine activations[3]; /* NULL for those that have none */
    tbi_routine narrow;         /* NULL unless the result is halves */
} layer;

/* Some rows of one direction at one step, and the units from `unit` on. */
typedef struct block {
    const layer *l;
    void *const *args;
    int64_t direction, row, end_row, unit, units;
    int64_t done; /* steps before this one */
} block;

/* Packing */

/* [directions, parts * columns, depth] as the panels of each part. */
static tb_value pack_matrices(tb_graph *graph, tb_value x, int64_t parts, tb_dtype dtype) {
    const int64_t *dims = tbi_node_of(graph, x)->shape.dims;
    x = tbi_reshape(graph, x, TBI_SHAPE(dims[0], parts, dims[1] / parts, dims[2]));
    return tbi_pack_panels(graph, tbi_permute(graph, x, (const int64_t[]){0, 1, 3, 2}), 1, dtype);
}

/* `x` in `dtype`, with its elements in row-major order from any offset. */
static tb_value in_order(tb_graph *graph, tb_value x, tb_dtype dtype) {
    tbi_view view;
    tbi_source(graph, x = tbi_cast(graph, x, dtype), &view);
    return tbi_view_is_dense(&view) ? x : tbi_dense(graph, x);
}

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *in) {
    (void)target;
    const tbi_recurrent_attr *a = &attr->recurrent;
    const tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, in[TBI_DATA])->dtype);
    in[TBI_WEIGHTS] = pack_matrices(graph, in[TBI_WEIGHTS], tbi_gates_of(a->cell), dtype);
    if (tbi_recurrent_has(a, TBI_PROJECTION))
        in[TBI_PROJECTION] = pack_matrices(graph, in[TBI_PROJECTION], 1, dtype);
    in[TBI_DATA] = tbi_with_dense_rows(graph, in[TBI_DATA], dtype);
    for (int role = TBI_FIRST_HIDDEN; role <= TBI_GATE_VECTOR; role++)
        if (tbi_recurrent_has(a, role))
            in[role] = in_order(graph, in[role], role == TBI_STEP_COUNTS ? TB_I32 : dtype);
}

/* Places. Those of vectors start at the block's first unit. */

static int64_t step_of(const block *b) {
    return tbi_is_reverse(&b->l->a, b->direction) ? b->l->a.steps - 1 - b->done : b->done;
}

static const char *operand_at(const block *b, int role, int64_t element) {
    return tbi_start_in(b->l->operands[role], b->args) + element * b->l->size;
}

static char *vector_of(const block *b, int64_t row, int which) {
    const layer *l = b->l;
    const int64_t place = (b->direction * l->a.batch + row) * VECTORS + which;
    return (char *)b->args[l->scratch] + (place * l->pitch + b->unit) * l->size;
}

static char *sums_of(const block *b, int64_t row, int gate) {
    return vector_of(b, row, SUMS) + gate * b->l->gate_columns * b->l->size;
}

static char *old_hidden(const block *b, int64_t row) {
    return vector_of(b, row, HIDDEN + (int)(b->done % 2));
}

static char *new_hidden(const block *b, int64_t row) {
    return vector_of(b, row, HIDDEN + 1 - (int)(b->done % 2));
}

static const char *inputs_of(const block *b, int64_t row, int gate) {
    const int64_t *strides = b->l->input_strides;
    return operand_at(b, TBI_DATA,
                      step_of(b) * strides[0] + row * strides[1] + b->direction * strides[2] +
                          gate * b->l->a.units + b->unit);
}

static bool has_step(const block *b, int64_t row) {
    return !tbi_recurrent_has(&b->l->a, TBI_STEP_COUNTS) ||
           step_of(b) < ((const int32_t *)operand_at(b, TBI_STEP_COUNTS, 0))[row];
}

/* Products */

/* Adds up `columns` columns of the sums from `first` on, for all rows of the block. `x` is the
 * first row's whole vector, and `weights` are the direction's panels.
 *
 * Every other step takes the chunks of columns backwards, and so starts with the weights that the
 * caches still hold. */
static void multiply(const block *b, const char *x, int64_t depth, const char *weights,
                     int64_t first, int64_t columns) {
    const layer *l = b->l;
    const int64_t pitch = VECTORS * l->pitch, chunks = tbi_ceil_div(columns, l->chunk);
    const void *rows[TBI_STRIP_ROWS];
    tbi_strip strip = {
        .rows = b->end_row - b->row, .taps = 1, .depth = depth, .inputs = rows, .pitch = pitch};
    for (int64_t r = 0; r < tbi_min(strip.rows, TBI_STRIP_ROWS); r++)
        rows[r] = x + r * pitch * l->size;
    char *sums = vector_of(b, b->row, SUMS) - b->unit * l->size;
    const int64_t stride = b->done % 2 ? -l->chunk : l->chunk;
    int64_t done = b->done % 2 ? (chunks - 1) * l->chunk : 0;
    for (int64_t i = 0; i < chunks; i++, done += stride) {
        const int64_t next = i + 1 < chunks ? tbi_min(l->chunk, columns - done - stride) : 0;
        strip.columns = tbi_min(l->chunk, columns - done);
        strip.weights = weights + (first + done) * depth * l->size;
        strip.ahead = (uintptr_t)strip.weights + (uintptr_t)(next ? stride * depth * l->size : 0);
        if (tbi_panels_abreast(strip.rows) == 1)
            tbi_share_fetching(&strip, strip.rows, next * depth * l->size);
        l->multiply(&strip,
                    &(tbi_simd_epilogue){.out = sums + (first + done) * l->size, .pitch = pitch});
    }
}

/* The sums of the gates from `gate` up to `end`, of the vector `x`. */
static void multiply_gates(const block *b, const char *x, int gate, int end) {
    const layer *l = b->l;
    const int64_t each = l->gate_columns, columns = tbi_round_up(b->units, l->panel);
    const char *weights =
        operand_at(b, TBI_WEIGHTS, b->direction * tbi_gates_of(l->a.cell) * each * l->a.width);
    x -= b->unit * l->size;
    if (columns == each)
        multiply(b, x, l->a.width, weights, gate * each, (end - gate) * each);
    for (int i = gate; columns < each && i < end; i++)
        multiply(b, x, l->a.width, weights, (b->done % 2 ? gate + end - 1 - i : i) * each + b->unit,
                 columns);
}

/* Gates, for the block's units of one row */

static double real_at(const block *b, const char *x, int64_t i) {
    return b->l->dtype == TB_F32 ? ((const float *)x)[i] : ((const double *)x)[i];
}

static void set_real(const block *b, char *x, int64_t i, double value) {
    if (b->l->dtype == TB_F32)
        ((float *)x)[i] = (float)value;
    else
        ((double *)x)[i] = value;
}

static char *apply(const block *b, tbi_routine routine, char *out, const char *x, const char *y) {
    tbi_apply(routine, b->units, out, x, y);
    return out;
}

static char *activate(const block *b, int which, char *out, const char *x) {
    if (b->l->activations[which])
        return apply(b, b->l->activations[which], out, x, NULL);
    for (int64_t i = 0; i < b->units; i++)
        set_real(b, out, i, tbi_activate(&b->l->a, which, real_at(b, x, i)));
    return out;
}

/* Turns the sums of a gate into its values, in place. */
static char *open_gate(const block *b, int64_t row, int gate, int activation) {
    char *x = sums_of(b, row, gate);
    apply(b, b->l->add, x, x, inputs_of(b, row, gate));
    const double clip = b->l->a.clip;
    for (int64_t i = 0; clip > 0 && i < b->units; i++)
        if (fabs(real_at(b, x, i)) > clip)
            set_real(b, x, i, copysign(clip, real_at(b, x, i)));
    return activate(b, activation, x, x);
}

static char *lstm_gate(const block *b, int64_t row, int gate, int peephole) {
    const layer *l = b->l;
    if (tbi_recurrent_has(&l->a, TBI_GATE_VECTOR)) {
        const int64_t start = (3 * b->direction + peephole) * l->a.units + b->unit;
        const char *seen = apply(b, l->mul, vector_of(b, row, BETWEEN), vector_of(b, row, CELL),
                                 operand_at(b, TBI_GATE_VECTOR, start));
        apply(b, l->add, sums_of(b, row, gate), sums_of(b, row, gate), seen);
    }
    return open_gate(b, row, gate, 0);
}

static void update_lstm(const block *b, int64_t row, char *out) {
    const layer *l = b->l;
    char *cell = vector_of(b, row, CELL), *input = lstm_gate(b, row, 0, 0);
    char *candidate = open_gate(b, row, 2, 1);
    for (int64_t i = 0; l->a.coupled && i < b->units; i++)
        set_real(b, sums_of(b, row, 1), i, 1 - real_at(b, input, i));
    apply(b, l->mul, cell, cell, l->a.coupled ? sums_of(b, row, 1) : lstm_gate(b, row, 1, 1));
    apply(b, l->add, cell, cell, apply(b, l->mul, input, input, candidate));
    const char *output = lstm_gate(b, row, 3, 2);
    apply(b, l->mul, out, output, activate(b, 2, candidate, cell));
}

static void update_gru(const block *b, int64_t row) {
    const layer *l = b->l;
    char *past = sums_of(b, row, 2), *out = new_hidden(b, row);
    if (tbi_recurrent_has(&l->a, TBI_GATE_VECTOR))
        apply(b, l->add, past, past,
              operand_at(b, TBI_GATE_VECTOR, b->direction * l->a.units + b->unit));
    if (!l->a.resets_first)
        apply(b, l->mul, past, past, open_gate(b, row, 0, 0));
    const char *candidate = open_gate(b, row, 2, 1);
    apply(b, l->sub, out, old_hidden(b, row), candidate);
    apply(b, l->mul, out, out, open_gate(b, row, 1, 0));
    apply(b, l->add, out, out, candidate);
}

/* Steps */

static void copy(const block *b, char *to, const char *from) {
    memcpy(to, from, (size_t)(b->units * b->l->size));
}

/* Writes the block's units from element `start` of the result on; zeros if `x` is NULL. */
static void store(const block *b, int64_t start, const char *x) {
    char *to = (char *)b->args[b->l->result] + (start + b->unit) * b->l->result_size;
    if (!x)
        memset(to, 0, (size_t)(b->units * b->l->result_size));
    else if (b->l->narrow)
        apply(b, b->l->narrow, to, x, NULL);
    else
        copy(b, to, x);
}

/* A sequence that is too short for this step keeps its state, and gives zeros. */
static void end_step(const block *b) {
    const tbi_recurrent_attr *a = &b->l->a;
    for (int64_t row = b->row; row < b->end_row; row++) {
        if (!has_step(b, row))
            copy(b, new_hidden(b, row), old_hidden(b, row));
        store(b, ((step_of(b) * a->batch + row) * a->directions + b->direction) * a->width,
              has_step(b, row) ? new_hidden(b, row) : NULL);
    }
}

static bool is_idle(const block *b) {
    bool idle = true;
    for (int64_t row = b->row; idle && row < b->end_row; row++)
        idle = !has_step(b, row);
    return idle;
}

static void first_product(const block *b) {
    const layer *l = b->l;
    const int gates = tbi_gates_of(l->a.cell);
    multiply_gates(b, old_hidden(b, b->row), 0, gates - (int)l->a.resets_first);
    for (int64_t row = b->row; row < b->end_row; row++) {
        if (!has_step(b, row))
            continue;
        char *out = tbi_has_second_product(&l->a) ? vector_of(b, row, BETWEEN) : new_hidden(b, row);
        if (l->a.cell == TB_LSTM)
            update_lstm(b, row, out);
        else if (l->a.cell == TB_RNN)
            copy(b, out, open_gate(b, row, 0, 0));
        else if (l->a.resets_first)
            apply(b, l->mul, out, open_gate(b, row, 0, 0), old_hidden(b, row));
        else
            update_gru(b, row);
    }
}

static void second_product(const block *b) {
    const layer *l = b->l;
    const char *x = vector_of(b, b->row, BETWEEN);
    const int64_t columns = tbi_round_up(l->a.width, l->panel);
    if (l->a.resets_first)
        multiply_gates(b, x, 2, 3);
    else
        multiply(b, x - b->unit * l->size, l->a.units,
                 operand_at(b, TBI_PROJECTION, b->direction * columns * l->a.units), b->unit,
                 b->units);
    for (int64_t row = b->row; row < b->end_row; row++)
        if (l->a.resets_first && has_step(b, row))
            update_gru(b, row);
        else
            copy(b, new_hidden(b, row), sums_of(b, row, 0));
}

/* The block of a task, at the first step. Its units are a share of `count`. */
static block block_of(const tbi_step_run *run, int64_t task, int64_t unit_blocks, int64_t count) {
    const layer *l = run->state;
    const int64_t panels = tbi_ceil_div(count, l->panel), share = task % unit_blocks;
    const int64_t rows = task / unit_blocks % l->row_blocks;
    block b = {.l = l,
               .args = run->args,
               .direction = task / unit_blocks / l->row_blocks,
               .row = l->a.batch * rows / l->row_blocks,
               .end_row = l->a.batch * (rows + 1) / l->row_blocks,
               .unit = panels * share / unit_blocks * l->panel};
    b.units = tbi_min(panels * (share + 1) / unit_blocks * l->panel, count) - b.unit;
    return b;
}

/* Product 0 or 1 of the block's step, and what follows from it. */
static void take_product(const block *b, int product) {
    if (!is_idle(b))
        (product ? second_product : first_product)(b);
    if (product == tbi_has_second_product(&b->l->a))
        end_step(b);
}

/* Copies the first states into scratch memory, or the last ones out of it. */
static void move_states(const tbi_step_run *run, bool last) {
    const tbi_recurrent_attr *a = &((const layer *)run->state)->a;
    block b = {.l = run->state, .args = run->args, .done = last ? a->steps : 0};
    for (int64_t state = 0; state < a->directions * a->batch; state++) {
        const int64_t row = state % a->batch;
        b.direction = state / a->batch;
        b.units = a->width;
        if (last)
            store(&b, tbi_last_hidden_at(a) + state * b.units, old_hidden(&b, row));
        else
            copy(&b, old_hidden(&b, row), operand_at(&b, TBI_FIRST_HIDDEN, state * b.units));
        b.units = a->units;
        if (a->cell == TB_LSTM && last)
            store(&b, tbi_last_cell_at(a) + state * b.units, vector_of(&b, row, CELL));
        else if (a->cell == TB_LSTM)
            copy(&b, vector_of(&b, row, CELL), operand_at(&b, TBI_FIRST_CELL, state * b.units));
    }
}

static void take_all_steps(const void *context, int64_t task, int worker) {
    (void)worker;
    const tbi_step_run *run = context;
    const layer *l = run->state;
    const tbi_recurrent_attr *a = &l->a;
    block first = block_of(run, task, 1, a->units), second = block_of(run, task, 1, a->width);
    for (int64_t done = 0; done < a->steps; done++) {
        if (done % l->unchecked == 0 && tbi_is_overdue())
            return;
        first.done = second.done = done;
        take_product(&first, 0);
        if (tbi_has_second_product(a))
            take_product(&second, 1);
    }
}

typedef struct shared_product {
    tbi_step_run run;
    int64_t done;
    int product;
} shared_product;

static void take_share(const void *context, int64_t task, int worker) {
    (void)worker;
    const shared_product *p = context;
    const layer *l = p->run.state;
    block b = block_of(&p->run, task, l->unit_blocks, p->product ? l->a.width : l->a.units);
    b.done = p->done;
    if (b.units > 0)
        take_product(&b, p->product);
}

static void run_layer(const void *state, void *const *args, int threads) {
    const layer *l = state;
    const int64_t blocks = l->a.directions * l->row_blocks;
    shared_product p = {.run = {state, args}};
    threads = tbi_threads_for(threads, l->cycles);
    move_states(&p.run, false);
    if (l->unit_blocks == 1)
        tbi_parallel(threads, blocks, take_all_steps, &p.run);
    for (; l->unit_blocks > 1 && p.done < l->a.steps && !tbi_is_overdue(); p.done++)
        for (p.product = 0; p.product <= tbi_has_second_product(&l->a); p.product++)
            tbi_parallel(threads, blocks * l->unit_blocks, take_share, &p);
    move_states(&p.run, true);
}

/* Planning */

static void choose_blocks(layer *l, int threads) {
    const tbi_recurrent_attr *a = &l->a;
    const int64_t weights = tbi_gates_of(a->cell) * l->gate_columns * a->width;
    /* Threads that divide the rows each read all weights, which is slow unless L2 holds those. */
    const int64_t spread = weights * l->size > tbi_l2_bytes()
                               ? BLOCK_ROWS
                               : tbi_ceil_div(a->batch * a->directions, threads);
    l->row_blocks =
        tbi_ceil_div(a->batch, tbi_min(spread, l->dtype == TB_F32 ? BLOCK_ROWS : TBI_STRIP_ROWS));
    const int64_t rows = tbi_ceil_div(a->batch, l->row_blocks);
    const int64_t blocks = a->directions * l->row_blocks;
    const double cycles = (double)weights * (double)(rows + 1) / (2 * (double)l->panel);
    l->unchecked = 1 + (int64_t)(UNCHECKED_CYCLES / cycles);
    l->cycles = cycles * (double)(a->steps * blocks);
    l->unit_blocks = tbi_min(tbi_min(threads / blocks, l->gate_columns / l->panel),
                             (int64_t)(cycles / TASK_CYCLES));
    l->unit_blocks = tbi_max(l->unit_blocks, 1);
    /* A few rows read several panels abreast, once. More pass over a chunk several times. */
    const int64_t run = tbi_panels_abreast(rows) * l->panel;
    const int64_t bytes = rows > TBI_STRIP_ROWS ? tbi_l2_bytes() / 4 : CHUNK_BYTES;
    l->chunk = run * tbi_ceil_div(bytes, run * a->width * l->size);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    static const tbi_op ops[TB_CELL_SCALED_TANH + 1] = {
        [TB_CELL_SIGMOID] = OP_SIGMOID, [TB_CELL_TANH] = OP_TANH, [TB_CELL_RELU] = OP_RELU};
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tb_dtype stored = kernel->anchor->dtype, dtype = tbi_compute_dtype(stored);
    layer l = {.a = kernel->anchor->attr.recurrent,
               .result = tbi_buffer_slot(&draft, kernel->result),
               .size = (int64_t)tb_dtype_size(dtype),
               .result_size = (int64_t)tb_dtype_size(stored),
               .panel = tbi_panel_columns(dtype),
               .dtype = dtype,
               .multiply = tbi_strip_kernel_for(dtype),
               .add = tbi_routine_of(OP_ADD, dtype),
               .sub = tbi_routine_of(OP_SUB, dtype),
               .mul = tbi_routine_of(OP_MUL, dtype),
               .narrow = stored == dtype ? NULL : tbi_cast_routine(dtype, stored)};
    for (int role = 0; role < TBI_RECURRENT_ROLES; role++)
        l.operands[role] = tbi_start_of(&draft, role);
    for (int i = 0; i < 3; i++) {
        const tbi_op op = ops[l.a.activations[i]];
        l.activations[i] = op ? tbi_routine_of(op, dtype) : NULL;
        l.input_strides[i] = kernel->operands[TBI_DATA].view.strides[i];
    }
    l.gate_columns = tbi_round_up(l.a.units, l.panel);
    l.pitch = tbi_staggered(tbi_max(l.gate_columns, l.a.width));
    choose_blocks(&l, target->threads);
    l.scratch =
        tbi_scratch_for(&draft, 1, l.a.directions * l.a.batch * VECTORS * l.pitch * l.size).slot;
    return tbi_draft_finish(&draft, "recurrent", run_layer, &l, sizeof l);
}

const tbi_impl tbi_cpu_recurrent = {"recurrent",         OP_RECURRENT, false,
                                    tbi_cost_of_general, pack,         emit};
