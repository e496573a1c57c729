/* Runs a convolution by Winograd's method. */
#include <stdalign.h>

#include "base/ints.h"
#include "cpu/anchors/winograd.h"
#include "cpu/threads.h"

enum { TAPS = TBI_WINOGRAD_TAPS };

/* A worker's scratch memory. */
typedef struct workspace {
    int64_t block; /* the one whose inputs it holds; -1 before the worker's first task */
    const void *rows[TBI_STRIP_ROWS];
    alignas(64) float floats[];
} workspace;

typedef struct buffers {
    workspace *space;
    float *inputs;  /* [chunks][points][tiles][depth] */
    float *sums;    /* [points][tiles][panel] */
    float *results; /* [side][pixels][panel] */
    float *weights; /* [slices][points][depth][panel] if they are kept, else one row of points */
    float *taps;    /* [TAPS][depth][panel], if they are narrow */
} buffers;

enum { INPUTS, SUMS, RESULTS, WEIGHTS, WIDENED_TAPS, END };

static void find_starts(const tbi_winograd *w, int64_t *starts) {
    int64_t panel = w->simd->panel, points = w->cut.keeps ? w->cut.slices * w->points : w->side + 2;
    starts[INPUTS] = 0;
    starts[SUMS] = w->chunks * w->points * w->input_step;
    starts[RESULTS] = starts[SUMS] + w->points * TBI_WINOGRAD_STEP(panel);
    starts[WEIGHTS] = starts[RESULTS] + panel * w->side * w->side * TBI_WINOGRAD_TILES;
    starts[WIDENED_TAPS] = starts[WEIGHTS] + points * w->weight_step;
    starts[END] = starts[WIDENED_TAPS] + (w->weights.widen ? TAPS * w->weight_step : 0);
}

int64_t tbi_winograd_bytes(const tbi_winograd *w) {
    int64_t starts[END + 1];
    find_starts(w, starts);
    return (int64_t)sizeof(workspace) + starts[END] * (int64_t)sizeof(float);
}

static buffers buffers_of(const tbi_winograd *w, void *const *args, int worker) {
    workspace *space = (workspace *)tbi_scratch_part(&w->scratch, args, worker);
    int64_t starts[END + 1];
    find_starts(w, starts);
    float *at = space->floats;
    return (buffers){space,
                     at,
                     at + starts[SUMS],
                     at + starts[RESULTS],
                     at + starts[WEIGHTS],
                     at + starts[WIDENED_TAPS]};
}

static void transform_inputs(const tbi_winograd *w, const float *input, int64_t first,
                             int64_t count, float *out) {
    const tbi_window *window = &w->window;
    int n = w->side + 2;
    for (int64_t tile = first; tile < first + count; tile++) {
        int64_t band = tile / w->across, left = tile % w->across * w->side - window->pad[2];
        int64_t top = band % w->down * w->side - window->pad[1];
        const float *image = input + band / w->down * w->steps.batch, *pixels[36];
        for (int64_t y = top; y < top + n; y++)
            for (int64_t x = left; x < left + n; x++)
                pixels[(y - top) * n + x - left] =
                    (uint64_t)y < (uint64_t)window->in[1] && (uint64_t)x < (uint64_t)window->in[2]
                        ? image + y * w->steps.spatial[1] + x * w->steps.spatial[2]
                        : w->zeros;
        for (int64_t chunk = 0; chunk < w->chunks; chunk++) {
            int64_t depth = tbi_winograd_depth(w, chunk);
            for (int i = 0; chunk && i < n * n; i++)
                pixels[i] += w->chunk_depth;
            w->simd->winograd_in(w->side, pixels, depth,
                                 out + chunk * w->points * w->input_step + (tile - first) * depth,
                                 w->input_step);
        }
    }
}

/* A row of the first tap, in the panel that holds `column`. */
static const char *taps_at(const tbi_winograd *w, void *const *args, int64_t column,
                           int64_t channel) {
    int64_t panel = w->simd->panel;
    return tbi_start_in(w->weights.start, args) +
           (column / panel * TAPS * w->window.channels + channel) * panel * w->weights.size;
}

/* Some filters of one panel, and some of their channels. */
typedef struct piece {
    int64_t column, columns, channel, depth;
} piece;

/* The piece's taps as floats: where they lie, or widened into the worker's memory. */
static tbi_filter_run taps_of(const tbi_winograd *w, void *const *args, const buffers *b, piece p) {
    int64_t panel = w->simd->panel, inside = p.column % panel;
    if (!w->weights.widen)
        return (tbi_filter_run){(const float *)taps_at(w, args, p.column, p.channel) + inside,
                                w->window.channels * panel, p.depth, p.columns};
    for (int64_t tap = 0; tap < TAPS; tap++)
        tbi_widen_rows(&w->weights, args, p.column - inside, p.depth,
                       b->taps + tap * w->weight_step,
                       taps_at(w, args, p.column, tap * w->window.channels + p.channel));
    return (tbi_filter_run){b->taps + inside, w->weight_step, p.depth, p.columns};
}

static void evaluate_all(const tbi_winograd *w, void *const *args, const buffers *b) {
    int64_t panel = w->simd->panel, n = w->side + 2;
    float *out = b->weights;
    for (int64_t column = 0; column < w->filters; column += panel) {
        tbi_filter_run taps = taps_of(w, args, b, (piece){column, panel, 0, w->window.channels});
        for (int row = 0; row < n; row++, out += n * w->weight_step)
            w->simd->winograd_weights(w->side, row, &taps, out, w->weight_step);
    }
}

/* Adds the piece's products at one point to the sums. `strip` says what to read and to fetch. */
static void multiply_point(const tbi_winograd *w, const buffers *b, int64_t count, piece p,
                           int point, tbi_strip *strip) {
    int64_t panel = w->simd->panel, strips = tbi_ceil_div(count, TBI_STRIP_ROWS);
    int64_t height = count / strips, taller = count % strips;
    const float *tile =
        b->inputs + (p.channel / w->chunk_depth * w->points + point) * w->input_step;
    float *sums = b->sums + point * TBI_WINOGRAD_STEP(panel);
    tbi_outlet outlet = {.pitch = panel};
    for (int64_t s = 0; s < strips; s++, sums += strip->rows * panel) {
        strip->rows = height + (s < taller);
        for (int64_t r = 0; r < strip->rows; r++, tile += p.depth)
            b->space->rows[r] = tile;
        outlet.out = sums;
        w->simd->multiply(strip, &outlet);
        strip->ahead += strip->ahead_step * (uintptr_t)(p.depth * panel / 64);
    }
}

static void multiply_kept(const tbi_winograd *w, const buffers *b, int64_t count, piece p) {
    const float *weights = b->weights + p.column / w->simd->panel * w->points * w->weight_step;
    tbi_strip strip = {.columns = p.columns,
                       .taps = 1,
                       .depth = p.depth,
                       .inputs = b->space->rows,
                       .ahead_step = tbi_ahead_step(tbi_ceil_div(count, TBI_STRIP_ROWS))};
    for (int point = 0; point < w->points; point++, weights += w->weight_step) {
        strip.weights = weights;
        strip.ahead = (uintptr_t)(weights + w->weight_step);
        multiply_point(w, b, count, p, point, &strip);
    }
}

/* Evaluates a row of points at a time, which then is still near when it is read. Meanwhile the taps
 * at `later` are fetched. */
static void multiply_chunk(const tbi_winograd *w, void *const *args, const buffers *b,
                           int64_t count, piece p, const char *later) {
    int n = w->side + 2, points_a_tap = w->points / TAPS;
    int64_t tap_bytes = w->window.channels * w->simd->panel * w->weights.size;
    int64_t fetchers = tbi_ceil_div(count, TBI_STRIP_ROWS) * points_a_tap;
    tbi_filter_run taps = taps_of(w, args, b, p);
    tbi_strip strip = {.columns = p.columns,
                       .taps = 1,
                       .depth = p.depth,
                       .inputs = b->space->rows,
                       .ahead_step =
                           tbi_ahead_step(fetchers * (int64_t)sizeof(float) / w->weights.size),
                       .resumes = p.channel > 0};
    for (int point = 0; point < w->points; point++) {
        if (point % n == 0)
            w->simd->winograd_weights(w->side, point / n, &taps, b->weights, w->weight_step);
        if (point % points_a_tap == 0)
            strip.ahead = (uintptr_t)(later + point / points_a_tap % TAPS * tap_bytes);
        strip.weights = b->weights + point % n * w->weight_step;
        multiply_point(w, b, count, p, point, &strip);
    }
}

static void multiply_chunks(const tbi_winograd *w, void *const *args, const buffers *b,
                            int64_t count, piece p) {
    for (int64_t chunk = 0; chunk < w->chunks; chunk++, p.channel += p.depth) {
        p.depth = tbi_winograd_depth(w, chunk);
        multiply_chunk(w, args, b, count, p,
                       chunk + 1 < w->chunks
                           ? taps_at(w, args, p.column, p.channel + p.depth)
                           : taps_at(w, args, (p.column + w->cut.slice_columns) % w->filters, 0));
    }
}

static void deliver_results(const tbi_winograd *w, void *const *args, const buffers *b,
                            int64_t first, int64_t count, tbi_result_block block) {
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

static void run_slice(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const tbi_winograd *w = run->state;
    buffers b = buffers_of(w, run->args, worker);
    int64_t block = task / w->cut.slices, column = task % w->cut.slices * w->cut.slice_columns;
    int64_t first = w->tiles * block / w->cut.blocks;
    int64_t count = w->tiles * (block + 1) / w->cut.blocks - first;
    int64_t columns = tbi_min(w->cut.slice_columns, w->filters - column);
    if (w->cut.keeps && b.space->block < 0)
        evaluate_all(w, run->args, &b);
    if (b.space->block != block)
        transform_inputs(w, (const float *)tbi_start_in(w->input, run->args), first, count,
                         b.inputs);
    b.space->block = block;
    piece whole = {column, tbi_round_up(columns, w->simd->lanes), 0, w->window.channels};
    if (w->cut.keeps)
        multiply_kept(w, &b, count, whole);
    else
        multiply_chunks(w, run->args, &b, count, whole);
    deliver_results(w, run->args, &b, first, count,
                    (tbi_result_block){.column = column, .columns = columns});
}

void tbi_run_winograd(const void *state, void *const *args, int threads) {
    const tbi_winograd *w = state;
    threads = (int)tbi_min(threads, w->scratch.threads);
    for (int i = 0; i < threads; i++)
        buffers_of(w, args, i).space->block = -1;
    tbi_parallel(threads, w->cut.blocks * w->cut.slices, run_slice, &(tbi_step_run){state, args});
}
