/* Matmul and convolution of bytes by i8 weights, summed exactly in i32.
 *
 * A task is a block of rows, which it gathers unless they can be read where they lie. It multiplies
 * them by a few panels at a time, and each block of sums goes through the epilogue while in L1. */
#include "base/thread_pool.h"
#include "cpu/caches.h"
#include "cpu/quantized/epilogue.h"
#include "cpu/quantized/gather.h"
#include "cpu/quantized/quantized.h"

enum {
    BLOCK_SUMS = 4608,
    LEAST_PANELS = 4, /* in a block, as the widest micro-kernel takes them */
    MOST_PANELS = 32,
    ROW_MULTIPLE = 6, /* of every micro-kernel's height */
    LEAST_TASK_ROWS = 48
};

/* The operand that packing adds where the data must be flipped: what makes up for that. */
enum { STARTS = TBI_WEIGHT_FACTORS };

/* `parts` independent products, which are batches or groups. */
typedef struct int8_product {
    /* Matmul and convolution set these. */
    int64_t parts, rows, columns;
    bool side_by_side; /* the parts are further channels of input and result, not further rows */
    tbi_byte_rows data;
    const tbi_view *part_weights; /* from a part's number to the offset of its weights */

    tbi_start input, weights, starts;
    int64_t steps;
    bool gathers;
    int64_t pitch; /* of the rows that are multiplied */
    int64_t block_rows, block_panels;
    int64_t row_blocks, column_blocks; /* the tasks of one part */
    tbi_scratch scratch;               /* sums, then gathered rows, then the workspace */
    int64_t sums_bytes, rows_bytes;
    tbi_int8_epilogue epilogue;
    double cycles;
} int8_product;

static int64_t steps_for(int64_t depth) {
    const int64_t steps = tbi_ceil_div(depth, TBI_STEP_DEPTH);
    const int64_t run = tbi_quantized_simd_in_use()->run_steps;
    return run ? tbi_round_up(steps, tbi_ceil_div(steps, run)) : steps;
}

static int64_t panels_of(const int8_product *p) {
    return tbi_ceil_div(p->columns, TBI_BYTE_PANEL);
}

/* Some rows of one part, by the panels from `panel` up to `end`. */
static void multiply_block(const int8_product *p, void *const *args, int worker, int64_t part,
                           int64_t row, int64_t rows, int64_t panel, int64_t end) {
    const tbi_quantized_simd *simd = tbi_quantized_simd_in_use();
    char *space = tbi_scratch_part(&p->scratch, args, worker);
    uint8_t *gathered = (uint8_t *)space + p->sums_bytes;
    const uint8_t *data = (const uint8_t *)tbi_start_in(p->input, args);
    if (p->side_by_side)
        data += part * p->data.window.channels;
    else
        row += part * p->rows;
    if (p->gathers)
        tbi_gather_rows(&p->data, data, row, rows, gathered, p->pitch);
    tbi_int8_tile tile = {.rows = rows,
                          .steps = p->steps,
                          .data = p->gathers ? gathered : data + row * p->pitch,
                          .pitch = p->pitch,
                          .sums = (int32_t *)space,
                          .workspace = gathered + p->rows_bytes};
    if (simd->prepare)
        simd->prepare(&tile);

    const int64_t panel_bytes = p->steps * TBI_STEP_BYTES;
    const int64_t offset = part ? tbi_view_at(p->part_weights, part) : 0;
    const int8_t *weights = (const int8_t *)tbi_start_in(p->weights, args) + offset;
    for (; panel < end; panel += tile.panels) {
        const int64_t column = panel * TBI_BYTE_PANEL;
        tile.panels = tbi_min(p->block_panels, end - panel);
        tile.weights = weights + panel * panel_bytes;
        tile.ahead = tile.weights + tile.panels * panel_bytes;
        tile.ahead_bytes = tbi_min(p->block_panels, end - panel - tile.panels) * panel_bytes;
        if (p->data.flips)
            tile.starts = (const int32_t *)tbi_start_in(p->starts, args) +
                          offset / (p->steps * TBI_STEP_DEPTH) + column;
        simd->multiply(&tile);
        const int64_t columns = tbi_min(tile.panels * TBI_BYTE_PANEL, p->columns - column);
        const int64_t before = p->side_by_side ? part * p->columns : 0;
        tbi_int8_epilogue_run(&p->epilogue, args,
                              (tbi_result_block){row, before + column, rows, columns, space});
    }
}

/* Where block `index` of `blocks` starts, if they share `count` evenly in units of `unit`. */
static int64_t block_start(int64_t count, int64_t unit, int64_t blocks, int64_t index) {
    return tbi_min(tbi_ceil_div(count, unit) * index / blocks * unit, count);
}

static void run_task(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const int8_product *p = run->state;
    const int64_t across = task % p->column_blocks, down = task / p->column_blocks % p->row_blocks;
    const int64_t row = block_start(p->rows, ROW_MULTIPLE, p->row_blocks, down);
    multiply_block(p, run->args, worker, task / p->column_blocks / p->row_blocks, row,
                   block_start(p->rows, ROW_MULTIPLE, p->row_blocks, down + 1) - row,
                   block_start(panels_of(p), 1, p->column_blocks, across),
                   block_start(panels_of(p), 1, p->column_blocks, across + 1));
}

static void run_product(const void *state, void *const *args, int threads) {
    const int8_product *p = state;
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, p->scratch.threads), p->cycles),
                 p->parts * p->row_blocks * p->column_blocks, run_task,
                 &(tbi_step_run){state, args});
}

static void run_band(const void *state, void *const *args, int worker, int64_t first, int64_t end,
                     int64_t columns) {
    (void)columns;
    const int8_product *p = state;
    const int64_t blocks = tbi_ceil_div(end - first, p->block_rows);
    for (int64_t i = 0, row = 0, next; i < blocks; i++, row = next) {
        next = block_start(end - first, ROW_MULTIPLE, blocks, i + 1);
        for (int64_t part = 0; part < p->parts; part++)
            multiply_block(p, args, worker, part, first + row, next - row, 0, panels_of(p));
    }
}

/* A block's sums fit L1 and its rows L2. Each thread gets as many tasks as the others. A task reads
 * its weights anew, so threads share out the rows only if each keeps a fair number. Else they share
 * out the columns, and gather the same rows. */
static void choose_blocks(int8_product *p, int threads) {
    const int64_t panels = panels_of(p), strips = tbi_ceil_div(p->rows, ROW_MULTIPLE);
    const int64_t most_rows = tbi_min(BLOCK_SUMS / (tbi_min(panels, LEAST_PANELS) * TBI_BYTE_PANEL),
                                      tbi_l2_bytes() / 2 / (p->steps * TBI_STEP_DEPTH));
    p->block_rows = tbi_max(most_rows / ROW_MULTIPLE, 1) * ROW_MULTIPLE;
    p->row_blocks = tbi_ceil_div(p->rows, p->block_rows);
    p->column_blocks = 1;
    if (p->parts * p->rows < LEAST_TASK_ROWS * threads)
        p->column_blocks =
            tbi_min(threads / tbi_gcd(threads, p->parts * p->row_blocks), tbi_ceil_div(panels, 2));
    const int64_t multiple = threads / tbi_gcd(threads, p->parts * p->column_blocks);
    p->row_blocks = tbi_min(tbi_round_up(p->row_blocks, multiple), strips);
    p->block_rows = tbi_min(p->block_rows, p->rows);
    const int64_t fit = BLOCK_SUMS / (p->block_rows * LEAST_PANELS * TBI_BYTE_PANEL);
    p->block_panels = tbi_min(tbi_min(tbi_max(fit, 1) * LEAST_PANELS, MOST_PANELS), panels);
}

static tb_status emit_product(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel,
                              int8_product *p) {
    tbi_draft draft = {.plan = plan, .kernel = kernel, .run_band = run_band};
    if (plan->arena.failed)
        return tbi_out_of_memory();
    const tbi_view *places = p->data.places;
    p->input = tbi_start_of(&draft, TBI_DATA);
    p->weights = tbi_start_of(&draft, TBI_WEIGHTS);
    p->data.flips = kernel->operand_count > STARTS;
    if (p->data.flips)
        p->starts = tbi_start_of(&draft, STARTS);
    p->steps = steps_for(p->data.depth);
    const int64_t read_bytes = p->steps * TBI_STEP_DEPTH;
    p->gathers = p->data.flips || !places || places->shape.rank > 1 || read_bytes > p->data.depth;
    /* An odd number of cache lines apart, long rows do not compete for the same sets. */
    const int64_t room = tbi_round_up(read_bytes + TBI_GATHER_SLACK, TBI_GATHER_SLACK);
    p->pitch = !p->gathers ? places->strides[0] : room < 64 ? room : 4 * tbi_staggered(room / 4);
    choose_blocks(p, target->threads);

    p->sums_bytes = tbi_int8_block_bytes(p->block_rows, p->block_panels * TBI_BYTE_PANEL);
    p->rows_bytes = p->gathers ? tbi_round_up(p->block_rows * p->pitch, 64) : 0;
    const tbi_quantized_simd *simd = tbi_quantized_simd_in_use();
    const int64_t workspace = simd->prepare ? simd->workspace_bytes(p->block_rows, p->steps) : 0;
    p->scratch =
        tbi_scratch_for(&draft, target->threads, p->sums_bytes + p->rows_bytes + workspace);
    /* A lone row waits for its weights about as long as a few rows compute. */
    p->cycles = (double)(p->parts * tbi_max(p->rows, ROW_MULTIPLE) * p->columns) *
                (double)(p->data.depth + 16) / (4 * tbi_simd_in_use()->lanes);
    TBI_TRY(tbi_int8_epilogue_compile(&draft, p->columns * (p->side_by_side ? p->parts : 1), false,
                                      &p->epilogue));
    return tbi_draft_finish(&draft, kernel->anchor->impl->name, run_product, p, sizeof *p);
}

/* `weights` is [parts, columns, depth]. They become [parts, panels, steps, columns, bytes]. */
static void pack_product(tb_graph *graph, tb_value *operands, tb_value weights) {
    const tb_dtype dtype = tbi_node_of(graph, operands[TBI_DATA])->dtype;
    const int64_t *dims = tbi_node_of(graph, weights)->shape.dims;
    const int64_t panels = tbi_ceil_div(dims[1], TBI_BYTE_PANEL);
    const int64_t steps = steps_for(dims[2]);
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], dtype);
    if (dtype != tbi_quantized_simd_in_use()->data_dtype) {
        tb_value sums = tbi_reduce(graph, TB_SUM, TB_I32, tbi_cast(graph, weights, TB_I32), 1 << 2);
        sums =
            tbi_scalar_op(graph, OP_MUL, TB_I32, sums,
                          tbi_number_like(graph, sums, dtype == TB_U8 ? 128 : -128), TB_NO_VALUE);
        operands[STARTS] = tbi_dense(graph, tbi_pad_to(graph, sums, 1, panels * TBI_BYTE_PANEL));
    }
    weights = tbi_pad_to(graph, weights, 1, panels * TBI_BYTE_PANEL);
    weights = tbi_reshape(graph, tbi_pad_to(graph, weights, 2, steps * TBI_STEP_DEPTH),
                          TBI_SHAPE(dims[0], panels, TBI_BYTE_PANEL, steps, TBI_STEP_DEPTH));
    operands[TBI_WEIGHTS] =
        tbi_dense(graph, tbi_permute(graph, weights, (int64_t[]){0, 1, 3, 2, 4}));
}

static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target;
    const bool has_terms = tbi_node_of(graph, node->inputs[TBI_DATA])->count > 0;
    return tbi_is_int8_product(graph, node) && has_terms && node->count ? 1 : -1;
}

/* The weights get the batch axes, and then three of their own, as those of tbi_cpu_matmul do. */
static void pack_matmul(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                        tb_value *operands) {
    (void)target;
    const tbi_shape *given = &tbi_node_of(graph, operands[TBI_WEIGHTS])->shape;
    const tb_value distinct = tbi_unbroadcast(graph, operands[TBI_WEIGHTS], 2);
    tbi_shape shape = tbi_node_of(graph, distinct)->shape;
    const int64_t batch_axes = given->rank - 2, n = attr->matmul.n, k = attr->matmul.k;
    const tbi_shape matrices = TBI_SHAPE(tbi_shape_span(&shape, 0, batch_axes), k, n);
    pack_product(graph, operands,
                 tbi_permute(graph, tbi_reshape(graph, distinct, matrices), (int64_t[]){0, 2, 1}));
    shape.rank = batch_axes;
    shape.dims[shape.rank++] = tbi_ceil_div(n, TBI_BYTE_PANEL);
    shape.dims[shape.rank++] = steps_for(k);
    shape.dims[shape.rank++] = TBI_STEP_BYTES;
    const tb_value packed = tbi_reshape(graph, operands[TBI_WEIGHTS], shape);
    memcpy(shape.dims, given->dims, (size_t)batch_axes * sizeof *shape.dims);
    operands[TBI_WEIGHTS] = tbi_expand(graph, packed, &shape);
}

static tb_status emit_matmul(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_attr *attr = &kernel->anchor->attr;
    int8_product p = {
        .parts = attr->matmul.batch,
        .rows = attr->matmul.m,
        .columns = attr->matmul.n,
        .data = {attr->matmul.k, tbi_leading_axes(plan, kernel->operands[TBI_DATA].view, 1)},
        .part_weights = tbi_leading_axes(plan, kernel->operands[TBI_WEIGHTS].view, 3)};
    /* Batches that share their weights are just more rows. */
    if (p.part_weights && p.part_weights->shape.rank == 1 && p.part_weights->strides[0] == 0) {
        p.rows *= p.parts;
        p.parts = 1;
    }
    return emit_product(target, plan, kernel, &p);
}

static void pack_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                      tb_value *operands) {
    (void)target;
    const int64_t groups = attr->conv.groups, filters = attr->conv.filters;
    const int64_t depth = tbi_node_of(graph, operands[TBI_WEIGHTS])->count / filters;
    pack_product(
        graph, operands,
        tbi_reshape(graph, operands[TBI_WEIGHTS], TBI_SHAPE(groups, filters / groups, depth)));
}

static tb_status emit_conv(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_attr *attr = &kernel->anchor->attr;
    const tbi_view *data = &kernel->operands[TBI_DATA].view;
    int8_product p = {.parts = attr->conv.groups,
                      .rows = kernel->anchor->count / attr->conv.filters,
                      .columns = attr->conv.filters / attr->conv.groups,
                      .side_by_side = true,
                      .data = {.window = attr->conv.window,
                               .steps = tbi_image_steps_of(data),
                               .fill = (uint8_t)attr->conv.fill},
                      .part_weights =
                          tbi_leading_axes(plan, kernel->operands[TBI_WEIGHTS].view, 4)};
    p.data.window.channels /= p.parts;
    p.data.depth = tbi_window_taps(&p.data.window) * p.data.window.channels;
    if (tbi_is_pointwise(&p.data.window))
        p.data.places = tbi_leading_axes(plan, *data, 1);
    return emit_product(target, plan, kernel, &p);
}

const tbi_impl tbi_cpu_int8_matmul = {"int8_matmul", OP_MATMUL,   true,          cost,
                                      pack_matmul,   emit_matmul, .narrow = true};
const tbi_impl tbi_cpu_int8_conv = {"int8_conv", OP_CONV,   true,          cost,
                                    pack_conv,   emit_conv, .narrow = true};
