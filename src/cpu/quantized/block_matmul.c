/* Products with block weights, which stay in their few bits. A task takes some panels of them, and
 * multiplies in one of three ways:
 *
 *   coarse    If the format allows it, the data is first rounded to 8 bits, and the products are
 *             those of integers.
 *   by rows   Else each of a few rows decodes the weights to floats in registers.
 *   widened   For more rows, the panels become floats in L2, and the f32 product reads those. */
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/epilogue.h"
#include "cpu/caches.h"
#include "cpu/quantized/quantized.h"
#include "cpu/quantized/simd/simd.h"

enum {
    FEW_ROWS = 2,
    BLOCK_RESULTS = 4096, /* that wait in L1 for their epilogue */
    MOST_ROWS = 256,      /* of a task */
    MOST_COLUMNS = 512,
    ROW_MULTIPLE = 24, /* of every micro-kernel's height */
    TASKS_PER_THREAD = 4,
    COARSENED_GROUPS = 512 /* by one task */
};

typedef enum method { COARSE, BY_ROWS, WIDENED } method;

/* Scales, offsets or super-scales. */
typedef struct factor_operand {
    tbi_start start;
    int64_t count, bytes; /* of one panel; zero if the format has none */
    tbi_routine to_f32;   /* NULL if they are that */
} factor_operand;

typedef struct block_matmul {
    int64_t rows, columns, depth;
    tbi_block_format format;
    tbi_block_panel panel; /* all that is the same for each */
    method way;
    tbi_start input, codes;
    int64_t pitch; /* of the data */
    factor_operand scales, offsets, supers;
    int64_t block_rows, block_columns, row_blocks, column_blocks;
    tbi_scratch scratch; /* results, then one panel's factors as floats, then widened weights */
    int64_t factors_offset, widened_offset;
    tbi_scratch coarse; /* one part, for all workers */
    tbi_epilogue epilogue;
    double cycles;
} block_matmul;

/* Running */

/* It also fetches the next panel's: too few to keep the processor's own fetching going. */
static const void *stored_factors(const factor_operand *f, void *const *args, int64_t panel) {
    const char *stored = tbi_start_in(f->start, args) + panel * f->bytes;
    for (int64_t i = 0; i < f->bytes; i += 64)
        tbi_prefetch((uintptr_t)stored + (uintptr_t)(f->bytes + i));
    return stored;
}

/* They go into `room` unless they are stored as f32. NULL if the format has none. */
static const float *float_factors(const factor_operand *f, void *const *args, int64_t panel,
                                  float *room) {
    if (!f->count)
        return NULL;
    if (!f->to_f32)
        return (const float *)(tbi_start_in(f->start, args) + panel * f->bytes);
    tbi_apply(f->to_f32, f->count, room, stored_factors(f, args, panel), NULL);
    return room;
}

/* The same for i8 factors that have super-scales. */
static const float *scaled_factors(const block_matmul *p, const factor_operand *f,
                                   void *const *args, int64_t panel, const float *supers,
                                   float *room) {
    tbi_quantized_simd_in_use()->scale_factors(stored_factors(f, args, panel), supers,
                                               p->depth / p->format.super,
                                               p->format.super / p->format.block, room);
    return room;
}

static tbi_block_panel panel_at(const block_matmul *p, void *const *args, int64_t column,
                                char *space) {
    const int64_t index = column / TBI_BYTE_PANEL, count = p->scales.count;
    float *room = (float *)(space + p->factors_offset);
    const float *supers = float_factors(&p->supers, args, index, room + 2 * count);
    tbi_block_panel panel = p->panel;
    panel.codes = (const uint8_t *)tbi_start_in(p->codes, args) +
                  index * panel.groups * panel.bits * TBI_STEP_BYTES;
    panel.scales = supers ? scaled_factors(p, &p->scales, args, index, supers, room)
                          : float_factors(&p->scales, args, index, room);
    if (p->format.offset != TB_OFFSET_MINIMUM)
        panel.zeros = float_factors(&p->offsets, args, index, room + count);
    else if (supers)
        panel.minimums =
            scaled_factors(p, &p->offsets, args, index, supers + p->supers.count / 2, room + count);
    else
        panel.minimums = float_factors(&p->offsets, args, index, room + count);
    return panel;
}

static void multiply_widened(const block_matmul *p, void *const *args, tbi_result_block block,
                             const float *weights) {
    const float *data = (const float *)tbi_start_in(p->input, args) + block.row * p->pitch;
    const void *inputs[TBI_STRIP_ROWS];
    for (int64_t r = 0; r < tbi_min(block.rows, TBI_STRIP_ROWS); r++)
        inputs[r] = data + r * p->pitch;
    const tbi_strip strip = {.rows = block.rows,
                             .columns = block.columns,
                             .taps = 1,
                             .depth = p->depth,
                             .inputs = inputs,
                             .weights = weights,
                             .ahead = (uintptr_t)weights,
                             .pitch = p->pitch};
    const tbi_simd_epilogue epilogue = tbi_simd_epilogue_of(&p->epilogue, args, &block);
    tbi_simd_in_use()->multiply(&strip, &epilogue);
}

static void run_task(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const block_matmul *p = run->state;
    const tbi_quantized_simd *simd = tbi_quantized_simd_in_use();
    char *space = tbi_scratch_part(&p->scratch, run->args, worker);
    float *results = (float *)space, *widened = (float *)(space + p->widened_offset);
    tbi_result_block block = {.row = task / p->column_blocks * p->block_rows,
                              .column = task % p->column_blocks * p->block_columns,
                              .buffer = results};
    block.rows = tbi_min(p->block_rows, p->rows - block.row);
    block.columns = tbi_min(p->block_columns, p->columns - block.column);
    const int64_t width = tbi_round_up(block.columns, TBI_BYTE_PANEL);
    const float *data = (const float *)tbi_start_in(p->input, run->args) + block.row * p->pitch;
    for (int64_t c = 0; c < width; c += TBI_BYTE_PANEL) {
        const tbi_block_panel panel = panel_at(p, run->args, block.column + c, space);
        if (p->way == COARSE) {
            const tbi_coarse_group *groups = run->args[p->coarse.slot];
            simd->multiply_coarse(&panel, groups + block.row * panel.groups, block.rows,
                                  results + c, width);
        } else if (p->way == WIDENED) {
            simd->widen(&panel, widened, c, tbi_simd_in_use()->panel);
        } else {
            for (int64_t r = 0; r < block.rows; r++)
                simd->multiply_row(&panel, data + r * p->pitch, results + r * width + c);
        }
    }
    if (p->way == WIDENED)
        multiply_widened(p, run->args, block, widened);
    else
        tbi_drop_padding(&block, width);
    tbi_epilogue_finish(&p->epilogue, run->args, &block);
}

static int64_t rows_coarsened_at_once(const block_matmul *p) {
    return tbi_ceil_div(COARSENED_GROUPS, p->panel.groups);
}

static void coarsen_rows(const void *context, int64_t task, int worker) {
    (void)worker;
    const tbi_step_run *run = context;
    const block_matmul *p = run->state;
    const float *data = (const float *)tbi_start_in(p->input, run->args);
    tbi_coarse_group *groups = run->args[p->coarse.slot];
    const int64_t count = rows_coarsened_at_once(p), end = tbi_min((task + 1) * count, p->rows);
    for (int64_t row = task * count; row < end; row++)
        tbi_quantized_simd_in_use()->coarsen(data + row * p->pitch, p->panel.groups,
                                             p->format.block < TBI_CODE_GROUP,
                                             groups + row * p->panel.groups);
}

static void run_block_matmul(const void *state, void *const *args, int threads) {
    const block_matmul *p = state;
    const tbi_step_run run = {state, args};
    threads = tbi_threads_for((int)tbi_min(threads, p->scratch.threads), p->cycles);
    if (p->way == COARSE)
        tbi_parallel(threads, tbi_ceil_div(p->rows, rows_coarsened_at_once(p)), coarsen_rows, &run);
    tbi_parallel(threads, p->row_blocks * p->column_blocks, run_task, &run);
}

/* Packing */

/* [n, middle, last] becomes dense [panels, middle, columns, last]. */
static tb_value in_panels(tb_graph *graph, tb_value x, int64_t n, int64_t last) {
    const int64_t panels = tbi_ceil_div(n, TBI_BYTE_PANEL);
    const int64_t middle = tbi_node_of(graph, x)->count / (n * last);
    x = tbi_reshape(graph, tbi_pad_to(graph, x, 0, panels * TBI_BYTE_PANEL),
                    TBI_SHAPE(panels, TBI_BYTE_PANEL, middle, last));
    return tbi_dense(graph, tbi_permute(graph, x, (int64_t[]){0, 2, 1, 3}));
}

/* The fifth bits of a group come in the order of their codes. As simd/codes.h wants them, those of
 * one step are the same bit of four bytes. All else lies as it should. */
static tb_value with_fifth_bits_by_step(tb_graph *graph, tb_value codes, int64_t n,
                                        int64_t groups) {
    enum { LOW_BYTES = TBI_CODE_GROUP / 2, STEPS = TBI_CODE_GROUP / TBI_STEP_DEPTH };
    tb_value bits =
        tbi_unpack_bits(graph, tbi_slice(graph, codes, 2, LOW_BYTES, TBI_STEP_DEPTH, 1), 1);
    bits = tbi_reshape(graph, bits, TBI_SHAPE(n, groups, STEPS, TBI_STEP_DEPTH));
    const tb_value parts[] = {
        tbi_slice(graph, codes, 2, 0, LOW_BYTES, 1),
        tbi_pack_bits(graph, tbi_permute(graph, bits, (int64_t[]){0, 1, 3, 2}), 1)};
    return tbi_concat(graph, TB_U8, 2, parts, 2);
}

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target;
    const tbi_block_format *format = &attr->matmul.format;
    const int64_t n = attr->matmul.n;
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], TB_F32);
    if (format->bits == 5)
        operands[TBI_CODES] =
            with_fifth_bits_by_step(graph, operands[TBI_CODES], n, attr->matmul.k / TBI_CODE_GROUP);
    operands[TBI_CODES] = in_panels(graph, operands[TBI_CODES], n, TBI_STEP_DEPTH);
    operands[TBI_SCALES] = in_panels(graph, operands[TBI_SCALES], n, 1);
    if (format->offset != TB_OFFSET_NONE)
        operands[TBI_OFFSETS] = in_panels(graph, operands[TBI_OFFSETS], n, 1);
    if (format->super) /* those of the scales first, and then those of the minimums */
        operands[TBI_SUPER_SCALES] = in_panels(
            graph, tbi_permute(graph, operands[TBI_SUPER_SCALES], (int64_t[]){0, 2, 1}), n, 1);
}

/* Planning */

static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target, (void)graph;
    return node->count && node->attr.matmul.k ? 1 : -1;
}

static factor_operand factor_operand_of(tbi_draft *draft, int role) {
    const tbi_shape *shape = &draft->kernel->operands[role].view.shape;
    if (!shape->rank)
        return (factor_operand){0};
    const tb_dtype dtype = tbi_operand_dtype(draft, role);
    const int64_t count = tbi_shape_span(shape, 1, shape->rank);
    return (factor_operand){tbi_start_of(draft, role), count, count * (int64_t)tb_dtype_size(dtype),
                            dtype == TB_F32 ? NULL : tbi_cast_routine(dtype, TB_F32)};
}

static const float *table_of(tbi_arena *arena, const tbi_block_format *format) {
    float *table = TBI_NEW(arena, float, 1 << format->bits);
    for (int code = 0; table && code < 1 << format->bits; code++)
        table[code] = tbi_code_value(format->coding, code);
    return table;
}

/* A task's rows stay in L2 while the columns pass. If it widens its weights, they do too. */
static void choose_blocks(block_matmul *p, int threads) {
    const int64_t unit = tbi_max(p->way == WIDENED ? tbi_simd_in_use()->panel : 0, TBI_BYTE_PANEL);
    const int64_t row_bytes = p->panel.groups * (int64_t)sizeof(tbi_coarse_group);
    const int64_t fit = p->way == COARSE ? tbi_l2_bytes() / 2 / row_bytes : MOST_ROWS;
    p->row_blocks = tbi_ceil_div(p->rows, tbi_min(tbi_max(fit, ROW_MULTIPLE), MOST_ROWS));
    p->block_rows =
        tbi_min(tbi_round_up(tbi_ceil_div(p->rows, p->row_blocks), ROW_MULTIPLE), p->rows);
    p->row_blocks = tbi_ceil_div(p->rows, p->block_rows);

    const int64_t wanted =
        tbi_ceil_div(threads > 1 ? TASKS_PER_THREAD * threads : 1, p->row_blocks);
    int64_t columns = p->way == WIDENED ? tbi_l2_bytes() / 3 / (p->depth * (int64_t)sizeof(float))
                                        : BLOCK_RESULTS / p->block_rows;
    columns = tbi_min(tbi_min(columns, MOST_COLUMNS), tbi_round_up(p->columns, unit) / wanted);
    p->block_columns = tbi_max(columns / unit, 1) * unit;
    p->column_blocks = tbi_ceil_div(p->columns, p->block_columns);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_attr *attr = &kernel->anchor->attr;
    const tbi_block_format *format = &attr->matmul.format;
    const bool integers = format->coding == TB_CODES_INTEGER;
    block_matmul p = {.rows = attr->matmul.m,
                      .columns = attr->matmul.n,
                      .depth = attr->matmul.k,
                      .format = *format,
                      .panel = {.bits = format->bits,
                                .groups = attr->matmul.k / TBI_CODE_GROUP,
                                .block = format->block,
                                .table = integers ? NULL : table_of(&plan->arena, format)},
                      .input = tbi_start_of(&draft, TBI_DATA),
                      .codes = tbi_start_of(&draft, TBI_CODES),
                      .scales = factor_operand_of(&draft, TBI_SCALES),
                      .offsets = factor_operand_of(&draft, TBI_OFFSETS),
                      .supers = factor_operand_of(&draft, TBI_SUPER_SCALES),
                      .pitch = kernel->operands[TBI_DATA].view.strides[0]};
    if (format->offset == TB_OFFSET_NONE)
        p.panel.zero = (float)(1 << (format->bits - 1));
    p.way = integers && format->coarse_data ? COARSE : p.rows <= FEW_ROWS ? BY_ROWS : WIDENED;
    choose_blocks(&p, target->threads);

    const int64_t size = sizeof(float);
    p.factors_offset = p.block_rows * p.block_columns * size;
    p.widened_offset = p.factors_offset + (2 * p.scales.count + p.supers.count) * size;
    const int64_t widened = p.way == WIDENED ? p.depth * p.block_columns * size : 0;
    p.scratch = tbi_scratch_for(&draft, target->threads, p.widened_offset + widened);
    if (p.way == COARSE)
        p.coarse =
            tbi_scratch_for(&draft, 1, p.rows * p.panel.groups * (int64_t)sizeof(tbi_coarse_group));
    /* A lone row waits for its weights about as long as two compute. */
    p.cycles =
        (double)(tbi_max(p.rows, 2) * p.columns) * (double)p.depth / (2 * tbi_simd_in_use()->lanes);
    TBI_TRY(tbi_epilogue_compile(&draft, p.columns, p.way == WIDENED, &p.epilogue));
    return tbi_draft_finish(&draft, kernel->anchor->impl->name, run_block_matmul, &p, sizeof p);
}

const tbi_impl tbi_cpu_block_matmul = {.name = "block_matmul",
                                       .op = OP_BLOCK_MATMUL,
                                       .epilogue = true,
                                       .cost = cost,
                                       .pack = pack,
                                       .emit = emit};
