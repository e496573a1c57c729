/* 3x3 convolution by Winograd's method: a square of side^2 outputs costs (side + 2)^2 products for
 * each channel and filter instead of 9 side^2. Inputs and weights are evaluated at a grid of
 * points, each point gets a matrix product over the channels, and the outputs are interpolated from
 * those.
 *
 * A task is a block of tiles and one panel of filters. A worker keeps the block that it transformed
 * last, and weights are stored in the order in which it then reads them. */
#include "base/ints.h"
#include "cpu/anchors/product.h"
#include "cpu/threads.h"

enum { LEAST_CHANNELS = 16, BLOCK_TILES = TBI_WINOGRAD_TILES, HEADER = 64, LARGE_BYTES = 10 << 20 };

typedef struct winograd {
    tbi_window window;
    tbi_image_steps steps;
    tbi_start input, weights;
    const tbi_simd *simd;
    const float *zeros;
    int side, points;
    int64_t filters, panels;
    int64_t down, across, tiles, blocks;
    int64_t point_step; /* between the points of transformed input */
    tbi_scratch scratch;
    tbi_epilogue epilogue;
} winograd;

static int64_t tiles_of(const tbi_window *w, int side) {
    return w->batch * tbi_ceil_div(w->out[1], side) * tbi_ceil_div(w->out[2], side);
}

/* Transformed weights are larger. They may be only so many times the size of the activations. */
static bool worth_the_memory(double weights, double activations) {
    return weights <= (weights * sizeof(float) > LARGE_BYTES ? 8 : 32) * activations;
}

/* The time that it takes, as a share of the direct kernel's. */
static double share_of_direct(const tbi_attr *attr, int side) {
    const tbi_window *w = &attr->conv.window;
    double lanes = tbi_simd_in_use()->lanes, points = (side + 2) * (side + 2);
    double tiles = (double)tiles_of(w, side), pairs = (double)(w->channels * attr->conv.filters);
    double products = 1.1 * tiles * points * pairs / (2 * lanes);
    double fetching = points * pairs * sizeof(float) / 5; /* bytes a cycle from memory */
    double transforms = 5 * tiles * points * (double)(w->channels + attr->conv.filters) / lanes;
    double pixels = (double)(w->batch * w->out[1] * w->out[2]),
           direct = pixels * 9 * pairs / (2 * lanes);
    if (!worth_the_memory(points * pairs, pixels * (double)(w->channels + attr->conv.filters)))
        return 1;
    return ((products > fetching ? products : fetching) + transforms) / direct;
}

static int best_side(const tbi_attr *attr) {
    return share_of_direct(attr, 4) < share_of_direct(attr, 2) ? 4 : 2;
}

static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const tbi_window *w = &node->attr.conv.window;
    bool suits = !target->folding && tbi_node_of(graph, node->inputs[1])->constant &&
                 tbi_compute_dtype(node->dtype) == TB_F32 && node->attr.conv.groups == 1 &&
                 w->channels >= LEAST_CHANNELS && node->attr.conv.filters >= LEAST_CHANNELS &&
                 w->in[0] == 1 && w->out[0] == 1 && w->size[0] == 1 && w->pad[0] == 0;
    for (int i = 1; i < 3; i++)
        suits &= w->size[i] == 3 && w->stride[i] == 1 && w->dilation[i] == 1;
    /* A small gain is not worth larger weights and larger errors. */
    return suits ? 1.2 * share_of_direct(&node->attr, best_side(&node->attr)) : -1;
}

/* What a tap contributes at a point. It carries the divisors of the interpolation. */
static double tap_at_point(int side, int point, int tap) {
    double near = side == 2 ? 1 : TBI_WINOGRAD_NEAR;
    double points[] = {0, near, -near, TBI_WINOGRAD_FAR, -TBI_WINOGRAD_FAR}, value = 1;
    if (point == side + 1)
        return tap == 2;
    for (int i = 0; i < tap; i++)
        value *= points[point];
    for (int i = 0; i <= side; i++)
        value /= i == point ? 1 : points[point] - points[i];
    return value;
}

/* The weights become [panels, points, channels * panel]. */
static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target;
    int side = best_side(attr), n = side + 2;
    float table[36][9];
    for (int p = 0; p < n * n; p++)
        for (int t = 0; t < 9; t++)
            table[p][t] =
                (float)(tap_at_point(side, p / n, t / 3) * tap_at_point(side, p % n, t % 3));
    int64_t channels = attr->conv.window.channels, panel = tbi_simd_in_use()->panel;
    int64_t panels = tbi_ceil_div(attr->conv.filters, panel);
    tbi_shape one = TBI_SHAPE(n * n, 9), all = TBI_SHAPE(panels, n * n, 9);
    tb_value transform = tbi_expand(graph, tbi_constant(graph, TB_F32, &one, table, false), &all);
    tb_value taps = tbi_reshape(graph, operands[1], TBI_SHAPE(attr->conv.filters, 9 * channels));
    taps = tbi_pack_panels(graph, tbi_permute(graph, taps, (int64_t[]){1, 0}));
    taps = tbi_reshape(graph, taps, TBI_SHAPE(panels, 9, channels * panel));
    operands[0] = tbi_with_dense_rows(graph, operands[0], TB_F32);
    operands[1] = tbi_matmul(graph, transform, taps);
}

/* A worker's scratch memory. */
typedef struct buffers {
    int64_t *block; /* the one in `inputs` */
    float *inputs;  /* [points][tiles][channels] */
    float *sums;    /* [points][tiles][panel] */
    float *results; /* [side][pixels][panel] */
} buffers;

static buffers buffers_of(const winograd *w, void *const *args, int worker) {
    char *part = tbi_scratch_part(&w->scratch, args, worker);
    float *inputs = (float *)(part + HEADER), *sums = inputs + w->points * w->point_step;
    return (buffers){(int64_t *)part, inputs, sums,
                     sums + w->points * TBI_WINOGRAD_STEP(w->simd->panel)};
}

static void transform_inputs(const winograd *w, const float *input, int64_t first, int64_t count,
                             float *out) {
    const tbi_window *window = &w->window;
    int n = w->side + 2;
    for (int64_t tile = first; tile < first + count; tile++, out += window->channels) {
        int64_t band = tile / w->across, left = tile % w->across * w->side - window->pad[2];
        int64_t top = band % w->down * w->side - window->pad[1];
        const float *image = input + band / w->down * w->steps.batch, *pixels[36];
        for (int64_t y = top; y < top + n; y++)
            for (int64_t x = left; x < left + n; x++)
                pixels[(y - top) * n + x - left] =
                    (uint64_t)y < (uint64_t)window->in[1] && (uint64_t)x < (uint64_t)window->in[2]
                        ? image + y * w->steps.spatial[1] + x * w->steps.spatial[2]
                        : w->zeros;
        w->simd->winograd_in(w->side, pixels, window->channels, out, w->point_step);
    }
}

static void multiply_points(const winograd *w, const buffers *b, const float *weights,
                            int64_t count, int64_t columns) {
    int64_t channels = w->window.channels, panel = w->simd->panel;
    int64_t strips = tbi_ceil_div(count, TBI_STRIP_ROWS);
    int64_t height = count / strips, taller = count % strips;
    const void *inputs[TBI_STRIP_ROWS];
    tbi_strip strip = {.columns = tbi_round_up(columns, w->simd->lanes),
                       .taps = 1,
                       .depth = channels,
                       .inputs = inputs,
                       .ahead_step = tbi_ahead_step(strips)};
    tbi_outlet outlet = {.pitch = panel};
    for (int point = 0; point < w->points; point++, weights += channels * panel) {
        strip.weights = weights;
        strip.ahead = (uintptr_t)(weights + channels * panel);
        for (int64_t s = 0, tile = 0; s < strips; s++, tile += strip.rows) {
            strip.rows = height + (s < taller);
            for (int64_t r = 0; r < strip.rows; r++)
                inputs[r] = b->inputs + point * w->point_step + (tile + r) * channels;
            outlet.out = b->sums + point * TBI_WINOGRAD_STEP(panel) + tile * panel;
            w->simd->multiply(&strip, &outlet);
            strip.ahead += strip.ahead_step * (uintptr_t)(channels * panel / 64);
        }
    }
}

static void deliver_results(const winograd *w, void *const *args, const buffers *b, int64_t first,
                            int64_t count, tbi_result_block block) {
    const int64_t *out = w->window.out;
    for (int64_t done = 0, tiles; done < count; done += tiles) {
        int64_t band = (first + done) / w->across, place = (first + done) % w->across;
        int64_t top = band % w->down * w->side, left = place * w->side;
        tiles = tbi_min(count - done, w->across - place);
        tbi_tile_run run = {b->sums + done * w->simd->panel, tbi_min(w->side, out[1] - top),
                            tbi_min(tiles * w->side, out[2] - left), block.columns};
        tbi_result_block lines[4];
        tbi_outlet outlets[4];
        for (int64_t y = 0; y < run.lines; y++) {
            block.row = (band / w->down * out[1] + top + y) * out[2] + left;
            block.rows = run.pixels;
            block.buffer = b->results + y * run.pixels * block.columns;
            lines[y] = block;
            outlets[y] = tbi_epilogue_outlet(&w->epilogue, args, &block);
        }
        w->simd->winograd_out(w->side, &run, outlets);
        for (int64_t y = 0; y < run.lines; y++)
            tbi_epilogue_finish(&w->epilogue, args, &lines[y]);
    }
}

static void run_panel(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const winograd *w = run->state;
    buffers b = buffers_of(w, run->args, worker);
    int64_t block = task / w->panels, column = task % w->panels * w->simd->panel;
    int64_t first = w->tiles * block / w->blocks;
    int64_t count = w->tiles * (block + 1) / w->blocks - first;
    int64_t columns = tbi_min(w->simd->panel, w->filters - column);
    if (*b.block != block)
        transform_inputs(w, (const float *)tbi_start_in(w->input, run->args), first, count,
                         b.inputs);
    *b.block = block;
    const float *weights = (const float *)tbi_start_in(w->weights, run->args);
    multiply_points(w, &b, weights + column * w->points * w->window.channels, count, columns);
    deliver_results(w, run->args, &b, first, count,
                    (tbi_result_block){.column = column, .columns = columns});
}

static void run_winograd(const void *state, void *const *args, int threads) {
    const winograd *w = state;
    threads = (int)tbi_min(threads, w->scratch.threads);
    for (int i = 0; i < threads; i++)
        *buffers_of(w, args, i).block = -1;
    tbi_parallel(threads, w->blocks * w->panels, run_panel, &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_attr *attr = &kernel->anchor->attr;
    winograd w = {.window = attr->conv.window,
                  .steps = tbi_image_steps_of(&kernel->operands[0].view),
                  .simd = tbi_simd_in_use(),
                  .zeros = TBI_NEW(&plan->arena, float, attr->conv.window.channels),
                  .side = best_side(attr),
                  .filters = attr->conv.filters};
    int64_t panel = w.simd->panel;
    w.input = tbi_start_of(&draft, 0);
    w.weights = tbi_start_of(&draft, 1);
    w.points = (w.side + 2) * (w.side + 2);
    w.panels = tbi_ceil_div(w.filters, panel);
    w.down = tbi_ceil_div(w.window.out[1], w.side);
    w.across = tbi_ceil_div(w.window.out[2], w.side);
    w.tiles = tiles_of(&w.window, w.side);
    w.blocks = tbi_ceil_div(w.tiles, BLOCK_TILES);
    int64_t strips = tbi_ceil_div(w.tiles, TBI_STRIP_ROWS);
    w.blocks = tbi_max(w.blocks, tbi_min(target->threads / w.panels, strips));
    /* Whole blocks for each thread, so that none is transformed twice. */
    if (w.blocks > target->threads)
        w.blocks = tbi_min(tbi_round_up(w.blocks, target->threads), strips);
    /* An odd number of cache lines apart, the points fall into different sets. */
    w.point_step = 16 * (tbi_ceil_div(tbi_ceil_div(w.tiles, w.blocks) * w.window.channels, 16) | 1);
    int64_t floats = w.points * (w.point_step + TBI_WINOGRAD_STEP(panel)) +
                     panel * w.side * w.side * BLOCK_TILES;
    w.scratch = tbi_scratch_for(&draft, (int)tbi_min(target->threads, w.blocks * w.panels),
                                HEADER + floats * (int64_t)sizeof(float));
    TBI_TRY(tbi_epilogue_compile(&draft, w.filters, true, &w.epilogue));
    return tbi_draft_finish(&draft, "winograd", run_winograd, &w, sizeof w);
}

const tbi_impl tbi_cpu_winograd = {"winograd", OP_CONV, true, cost, pack, emit};
