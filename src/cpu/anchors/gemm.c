/* A task is a block of rows by a block of columns. Its weights stay in L2 while strips of rows pass
 * over them, and the next task's are fetched meanwhile. The inner axis is never cut, so each sum
 * stays in a register from its first term to its epilogue. */
#include "cpu/anchors/gemm.h"

#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/caches.h"

enum {
    BLOCK_ROWS = 256,
    BLOCK_COLUMNS = 512,
    BUFFERED_RESULTS = 2048, /* that wait in L1 for the rest of their epilogue */
    TASKS_PER_THREAD = 16,
    TASK_CYCLES = 10000,
    MOST_PANEL_BYTES = 256, /* of one row, on any instruction set */
    LOOK_AHEAD = 4          /* kernels in which to find the next product */
};

/* The micro-kernel for 8-byte elements. */
#define WIDE_KERNEL(name, type)                                                                   \
    static bool name(const tbi_strip *strip, const tbi_simd_epilogue *epilogue) {                 \
        bool finite = true;                                                                       \
        for (int64_t c = 0; c < strip->columns; c += TBI_WIDE_PANEL) {                            \
            const type *w = (const type *)strip->weights + c * strip->taps * strip->depth;        \
            type sums[TBI_STRIP_ROWS][TBI_WIDE_PANEL] = {{0}};                                    \
            if (strip->begun)                                                                     \
                memcpy(sums, strip->begun, (size_t)strip->rows * sizeof *sums);                   \
            for (int64_t tap = 0; tap < strip->taps; tap++) {                                     \
                const void *const *rows = strip->inputs + tap * TBI_STRIP_ROWS;                   \
                for (int64_t k = 0; k < strip->depth; k++, w += TBI_WIDE_PANEL) {                 \
                    _Pragma("GCC unroll 6") for (int r = 0; r < TBI_STRIP_ROWS; r++) {            \
                        type x = ((const type *)rows[r < strip->rows ? r : 0])[strip->shift + k]; \
                        _Pragma("GCC unroll 4") for (int j = 0; j < TBI_WIDE_PANEL; j++) {        \
                            sums[r][j] += x * w[j];                                               \
                        }                                                                         \
                    }                                                                             \
                }                                                                                 \
            }                                                                                     \
            for (int j = 0; j < TBI_WIDE_PANEL && strip->watched; j++)                            \
                finite &= isfinite((double)sums[0][j]) != 0;                                      \
            for (int64_t r = 0; r < strip->rows; r++)                                             \
                memcpy((type *)epilogue->out + r * epilogue->pitch + c, sums[r],                  \
                       (size_t)tbi_min(strip->columns - c, TBI_WIDE_PANEL) * sizeof(type));       \
        }                                                                                         \
        return finite;                                                                            \
    }

WIDE_KERNEL(multiply_f64, double)
WIDE_KERNEL(multiply_integers, uint64_t)

tbi_strip_kernel tbi_strip_kernel_for(tb_dtype dtype) {
    return dtype == TB_F32   ? tbi_simd_in_use()->multiply
           : dtype == TB_F64 ? multiply_f64
                             : multiply_integers;
}

static const char *weights_of(const tbi_gemm *p, void *const *args, int64_t part, int64_t column) {
    int64_t offset =
        p->panels->shape.rank > 1 ? tbi_view_at(p->panels, part) : part * p->panels->strides[0];
    return tbi_start_in(p->weights.start, args) +
           (offset + column * p->taps * p->depth) * p->weights.size;
}

/* A worker keeps the block of narrow weights that it widened last. */
typedef struct widened_block {
    const void *from;
    alignas(64) float weights[];
} widened_block;

static widened_block *widened_block_of(const tbi_gemm *p, void *const *args, int worker) {
    return (widened_block *)tbi_scratch_part(&p->widened, args, worker);
}

static const float *widen_block(const tbi_gemm *p, void *const *args, int worker,
                                const tbi_strip *strip, int64_t column) {
    widened_block *kept = widened_block_of(p, args, worker);
    int64_t rows = p->taps * p->depth;
    for (int64_t c = 0; c < strip->columns && kept->from != strip->weights; c += p->panel)
        tbi_widen_rows(&p->weights, args, column + c, rows, kept->weights + c * rows,
                       (const char *)strip->weights + c * rows * p->weights.size);
    kept->from = strip->weights;
    return kept->weights;
}

static int64_t block_bytes(const tbi_gemm *p) {
    return tbi_max(TBI_STRIP_ROWS * p->block_columns, BUFFERED_RESULTS) * p->size;
}

typedef struct block {
    int64_t part, row, end, column;
    const char *next_weights; /* to fetch meanwhile */
    int64_t next_bytes;
} block;

/* Computes a block of the result and runs its epilogue. Returns as the micro-kernel does. */
static inline bool multiply_into(const tbi_gemm *p, void *const *args, const tbi_strip *strip,
                                 tbi_result_block result) {
    tbi_simd_epilogue epilogue = tbi_simd_epilogue_of(&p->epilogue, args, &result);
    bool finite = p->multiply(strip, &epilogue);
    if (p->narrow) {
        char *wide = result.buffer;
        result.buffer = wide + block_bytes(p);
        tbi_apply(p->narrow, result.rows * result.columns, result.buffer, wide, NULL);
    }
    tbi_epilogue_finish(&p->epilogue, args, &result);
    return finite;
}

static bool meets_padding(const tbi_gemm *p, int64_t row) {
    tbi_run_part first = p->find_real(p, row, 0), last = p->find_real(p, row, p->taps - 1);
    return first.end - first.first < p->depth || last.end - last.first < p->depth;
}

/* A weight that is not finite turns the zeros of padding into NaNs. So this computes row `r` of a
 * strip again from its real input alone, which gives every other column the same bits as before. */
static void redo_row(const tbi_gemm *p, void *const *args, const tbi_strip *strip, int64_t r,
                     tbi_result_block result) {
    result.row += r;
    result.rows = 1;
    const int64_t listed = r < TBI_STRIP_ROWS ? r : 0;
    for (int64_t c = 0; c < strip->columns; c += p->panel, result.column += p->panel) {
        alignas(64) char sums[MOST_PANEL_BYTES] = {0};
        tbi_strip run = {.rows = 1, .columns = p->panel, .taps = 1, .begun = sums};
        for (int64_t tap = 0; tap < p->taps; tap++) {
            tbi_run_part real = p->find_real(p, result.row, tap);
            if (real.first >= real.end)
                continue;
            run.inputs = strip->inputs + tap * TBI_STRIP_ROWS + listed;
            run.shift = strip->shift + (r - listed) * p->pitch + real.first;
            run.depth = real.end - real.first;
            run.weights =
                (const char *)strip->weights +
                (c * p->taps * p->depth + (tap * p->depth + real.first) * p->panel) * p->size;
            p->multiply(&run, &(tbi_simd_epilogue){.out = sums});
        }
        run.taps = 0;
        run.weights = strip->weights;
        run.columns = result.columns = tbi_min(p->panel, strip->columns - c);
        multiply_into(p, args, &run, result);
    }
}

/* The strip in each of the block's parts. Small groups of a convolution share its pointers. */
static void multiply_strip(const tbi_gemm *p, void *const *args, char *space, const block *b,
                           tbi_strip *strip) {
    for (int64_t part = b->part; part < tbi_min(b->part + p->block_parts, p->parts); part++) {
        if (p->block_parts > 1)
            strip->weights = weights_of(p, args, part, b->column);
        strip->shift = p->side_by_side ? part * p->depth : 0;
        tbi_result_block result = {p->side_by_side ? b->row : part * p->rows + b->row,
                                   p->side_by_side ? part * p->columns + b->column : b->column,
                                   strip->rows, strip->columns, space};
        if (multiply_into(p, args, strip, result))
            continue;
        for (int64_t r = 0; r < strip->rows; r++)
            if (meets_padding(p, result.row + r))
                redo_row(p, args, strip, r, result);
    }
}

/* How many of the `left` rows from `row` on the micro-kernel gets next. Those that remain are never
 * so few that they would leave the FMA units waiting. */
static int64_t next_rows(const tbi_gemm *p, int64_t row, int64_t left) {
    const int64_t even = p->strip_rows > TBI_STRIP_ROWS ? p->count_even(p, row) : 0;
    const int64_t most = tbi_max(tbi_min(even, p->strip_rows), TBI_STRIP_ROWS);
    if (left <= most)
        return left;
    return tbi_ceil_div(left * (most / TBI_STRIP_ROWS), tbi_ceil_div(left, TBI_STRIP_ROWS));
}

static void multiply_block(const tbi_gemm *p, void *const *args, int worker, block b) {
    char *space = tbi_scratch_part(&p->scratch, args, worker);
    const void **inputs = (const void **)(space + 2 * block_bytes(p));
    const char *data = tbi_start_in(p->input, args);
    tbi_strip strip = {.columns = tbi_min(p->block_columns, p->columns - b.column),
                       .taps = p->taps,
                       .depth = p->depth,
                       .inputs = inputs,
                       .weights = weights_of(p, args, b.part, b.column),
                       .watched = p->find_real != NULL,
                       .pitch = p->pitch};
    strip.ahead = (uintptr_t)(b.next_bytes ? b.next_weights : strip.weights);
    if (b.next_bytes)
        tbi_share_fetching(&strip, b.end - b.row, b.next_bytes);
    if (p->weights.widen)
        strip.weights = widen_block(p, args, worker, &strip, b.column);
    for (; b.row < b.end; b.row += strip.rows) {
        const int64_t row = (p->side_by_side ? 0 : b.part * p->rows) + b.row;
        strip.rows = next_rows(p, row, b.end - b.row);
        const int64_t listed = tbi_min(strip.rows, TBI_STRIP_ROWS);
        p->find_rows(p, data, row, listed, inputs);
        /* With no weights to fetch, the rows below are: another core may have written them. */
        if (p->rows_step && !b.next_bytes) {
            strip.ahead = (uintptr_t)inputs[listed - 1] + (uintptr_t)(p->depth * p->size);
            strip.ahead_step = p->rows_step;
            strip.ahead_pitch = (uintptr_t)(p->pitch * p->size);
        }
        multiply_strip(p, args, space, &b, &strip);
        strip.ahead += (uintptr_t)strip.rows * strip.ahead_pitch;
    }
}

static block block_of(const tbi_gemm *p, int64_t task) {
    int64_t row_block = (p->columns_first ? task : task / p->column_blocks) % p->row_blocks;
    int64_t column_block = (p->columns_first ? task / p->row_blocks : task) % p->column_blocks;
    return (block){task / p->column_blocks / p->row_blocks % p->part_blocks * p->block_parts,
                   p->rows * row_block / p->row_blocks,
                   p->rows * (row_block + 1) / p->row_blocks,
                   column_block * p->block_columns,
                   NULL,
                   0};
}

typedef struct gemm_run {
    const tbi_gemm *gemm;
    void *const *args;
    const atomic_bool *wanted;
} gemm_run;

static void run_block(const void *context, int64_t task, int worker) {
    const gemm_run *run = context;
    const tbi_gemm *p = run->gemm;
    void *const *args = run->args;
    block b = block_of(p, task), next = block_of(p, task + 1);
    b.next_weights = weights_of(p, args, next.part, next.column);
    if (b.next_weights != weights_of(p, args, b.part, b.column))
        b.next_bytes = tbi_min(p->block_columns, p->columns - next.column) * p->taps * p->depth *
                       p->weights.size;
    if (p->later_bytes && task + 1 == p->part_blocks * p->row_blocks * p->column_blocks) {
        b.next_weights = tbi_start_in(p->later, args);
        b.next_bytes = p->later_bytes;
    }
    multiply_block(p, args, worker, b);
}

static void run_wanted_rows(const void *context, int64_t task, int worker) {
    const gemm_run *run = context;
    block b = block_of(run->gemm, task);
    for (const int64_t end = b.end; b.row < end; b.row = b.end + 1) {
        for (b.end = b.row; b.end < end && run->wanted[b.end];)
            b.end++;
        if (b.row < b.end)
            multiply_block(run->gemm, run->args, worker, b);
    }
}

static void run_band(const void *state, void *const *args, int worker, int64_t first, int64_t end,
                     int64_t columns) {
    (void)columns;
    const tbi_gemm *p = state;
    if (p->weights.widen)
        widened_block_of(p, args, worker)->from = NULL;
    for (int64_t part = 0; part < p->parts; part += p->block_parts)
        for (int64_t column = 0; column < p->columns; column += p->block_columns)
            multiply_block(p, args, worker, (block){part, first, end, column, NULL, 0});
}

void tbi_run_gemm(const tbi_gemm *p, void *const *args, int threads, const atomic_bool *wanted) {
    for (int i = 0; i < p->widened.threads; i++)
        widened_block_of(p, args, i)->from = NULL;
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, p->scratch.threads), p->cycles),
                 p->part_blocks * p->row_blocks * p->column_blocks,
                 wanted ? run_wanted_rows : run_block, &(gemm_run){p, args, wanted});
}

static void run_gemm(const void *state, void *const *args, int threads) {
    tbi_run_gemm(state, args, threads, NULL);
}

/* The bytes of weights in a block: L2 holds one block, the next, and the rows. */
static int64_t block_room(void) {
    return tbi_l2_bytes() / 3;
}

/* A thread that keeps to its own rows finds its input in its cache, and leaves its result there for
 * the next step. That is worth reading all the weights, unless they are several times as large. */
static bool divides_by_rows(const tbi_gemm *p, int threads) {
    return p->parts == 1 && p->rows >= 4L * TBI_STRIP_ROWS * threads &&
           4 * p->rows * (p->depth + p->columns) > p->columns * p->taps * p->depth;
}

static void choose_blocks(tbi_gemm *p, int threads) {
    int64_t panels = tbi_ceil_div(p->columns, p->panel);
    int64_t panel_bytes = tbi_max(p->taps * p->depth, 1) * p->panel * p->size;
    /* A few rows read their weights only once, and several panels at a time. */
    int64_t abreast = p->taps == 1 && !p->weights.widen ? tbi_panels_abreast(p->rows) : 1;
    abreast = p->parts * panels >= abreast * threads ? abreast : 1;
    int64_t most =
        tbi_min(abreast > 1 ? panels : block_room() / panel_bytes, BLOCK_COLUMNS / p->panel);
    int64_t wide = tbi_ceil_div(panels, tbi_ceil_div(panels, tbi_max(most, 1)));
    int64_t strips = tbi_ceil_div(p->rows, TBI_STRIP_ROWS);
    p->block_parts = p->side_by_side ? tbi_max(tbi_min(most / panels / 4, p->parts), 1) : 1;
    p->part_blocks = tbi_ceil_div(p->parts, p->block_parts);
    p->row_blocks = tbi_ceil_div(p->rows, BLOCK_ROWS);
    /* Tasks that share narrow weights may each widen them, so there are fewer. */
    int64_t wanted =
        threads == 1 ? 1 : (int64_t)threads * TASKS_PER_THREAD / (p->weights.widen ? 4 : 1);
    wanted = tbi_min(wanted, (int64_t)(p->cycles / TASK_CYCLES));
    const bool by_rows = wanted > 1 && divides_by_rows(p, threads);
    if (by_rows)
        p->row_blocks = tbi_round_up(p->row_blocks, threads);
    /* Beyond that, tasks share out the larger operand, and each reads all of the smaller. */
    while (p->part_blocks * p->row_blocks * tbi_ceil_div(panels, wide) < wanted) {
        bool more_rows = p->row_blocks < strips;
        p->columns_first = !by_rows && wide == 1 && p->columns > p->rows;
        if (wide > 1 && (p->columns * p->taps > p->rows || !more_rows))
            wide = tbi_ceil_div(wide, 2);
        else if (more_rows)
            p->row_blocks++;
        else
            break;
    }
    wide = wide < panels ? tbi_min(tbi_max(wide / abreast, 1) * abreast, panels) : wide;
    p->block_columns = wide * p->panel;
    p->column_blocks = tbi_ceil_div(panels, wide);
}

/* A small layer would otherwise spend its first strip waiting for its weights. Constants exist for
 * the whole run, so naming one early changes no lifetime. */
static void find_later_weights(tbi_draft *draft, tbi_gemm *p) {
    const tbi_plan *plan = draft->plan;
    const tbi_kernel *end = plan->kernels.items + plan->kernels.count;
    for (const tbi_kernel *k = draft->kernel + 1; k < end && k - draft->kernel <= LOOK_AHEAD; k++) {
        if (!k->anchor || (k->anchor->impl != &tbi_cpu_conv && k->anchor->impl != &tbi_cpu_matmul))
            continue;
        const tbi_buffer *weights = &plan->buffers.items[k->operands[TBI_WEIGHTS].buffer];
        if (weights->kind != TBI_BUFFER_CONSTANT)
            return;
        p->later = (tbi_start){tbi_buffer_slot(draft, k->operands[TBI_WEIGHTS].buffer), 0};
        p->later_bytes =
            tbi_min(weights->count * (int64_t)tb_dtype_size(weights->dtype), block_room());
        return;
    }
}

tb_status tbi_prepare_gemm(tbi_draft *draft, int threads, tbi_gemm *p) {
    tb_dtype dtype = tbi_operand_dtype(draft, TBI_DATA);
    tb_dtype result = tbi_compute_dtype(draft->kernel->anchor->dtype);
    const tbi_simd *simd = tbi_simd_in_use();
    if (!p->layout || !p->panels)
        return tbi_out_of_memory();
    p->input = tbi_start_of(draft, TBI_DATA);
    p->weights = tbi_panels_of(draft);
    p->size = (int64_t)tb_dtype_size(dtype);
    p->panel = tbi_panel_columns(dtype);
    p->multiply = tbi_strip_kernel_for(dtype);
    p->narrow = result == dtype ? NULL : tbi_cast_routine(dtype, result);
    /* A lone row waits for its weights about as long as a whole strip computes. */
    p->cycles = (double)(p->parts * tbi_max(p->rows, TBI_STRIP_ROWS) * p->columns) *
                (double)(p->taps * p->depth + 8) / (dtype == TB_F32 ? 2 * simd->lanes : 2);
    choose_blocks(p, threads);
    if (!p->has_window && p->parts == 1)
        p->rows_step = (uintptr_t)tbi_min(
            tbi_ceil_div(256 * TBI_STRIP_ROWS, tbi_min(p->columns, p->block_columns)), 64);
    int64_t pointers = tbi_max(p->taps, 1) * TBI_STRIP_ROWS;
    p->scratch =
        tbi_scratch_for(draft, threads, 2 * block_bytes(p) + pointers * (int64_t)sizeof(void *));
    if (p->weights.widen)
        p->widened = tbi_scratch_for(draft, threads,
                                     (int64_t)sizeof(widened_block) +
                                         p->taps * p->depth * p->block_columns * p->size);
    TBI_TRY(tbi_epilogue_compile(draft, p->columns * (p->side_by_side ? p->parts : 1),
                                 dtype == TB_F32, &p->epilogue));
    p->strip_rows = dtype != TB_F32 || p->block_parts > 1 ? TBI_STRIP_ROWS
                    : p->epilogue.out.slot >= 0           ? BLOCK_ROWS
                                                          : BUFFERED_RESULTS / p->block_columns;
    return TB_OK;
}

tb_status tbi_emit_gemm(tbi_draft *draft, int threads, const char *name, tbi_gemm *p) {
    TBI_TRY(tbi_prepare_gemm(draft, threads, p));
    find_later_weights(draft, p);
    draft->run_band = run_band;
    return tbi_draft_finish(draft, name, run_gemm, p, sizeof *p);
}
