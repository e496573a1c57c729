/* Depthwise convolution of bytes by i8 weights. Tasks are pieces of output lines. The micro-kernel
 * gets a pointer for each input pixel, and those of padding point to a pixel of the fill value. */
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/quantized/epilogue.h"
#include "cpu/quantized/quantized.h"

enum {
    PIECE_SUMS = 4096,
    TASK_CYCLES = 8000,
    MOST_TAPS = (1 << 24) / (UINT8_MAX * -INT8_MIN), /* whose sum a float holds exactly */
    MOST_SPACING = 64 /* of strides and dilations, so that the pointers stay few */
};

typedef struct int8_depthwise {
    tbi_window window;
    tbi_image_steps steps;
    tbi_start input, weights;
    bool is_signed;
    const uint8_t *padding;
    int64_t pixels; /* in a piece: a multiple of TBI_SLIDING_PIXELS */
    int64_t pieces_per_line, pieces, pieces_per_task;
    tbi_scratch scratch; /* sums, then pointers */
    tbi_int8_epilogue epilogue;
    double cycles;
} int8_depthwise;

/* The input pixels of one line that the windows of so many outputs cover. */
static int64_t span_of(const tbi_window *w, int64_t pixels) {
    return (tbi_round_up(pixels, TBI_SLIDING_PIXELS) - 1) * w->stride[2] +
           (w->size[2] - 1) * w->dilation[2] + 1;
}

static void find_inputs(const int8_depthwise *d, const uint8_t *data, int64_t line, int64_t pixel,
                        int64_t span, const uint8_t **inputs) {
    const tbi_window *w = &d->window;
    const int64_t *step = d->steps.spatial, plane = line / w->out[1];
    const int64_t top = line % w->out[1] * w->stride[1] - w->pad[1];
    const int64_t left = pixel * w->stride[2] - w->pad[2];
    int64_t z = plane % w->out[0] * w->stride[0] - w->pad[0];
    data += plane / w->out[0] * d->steps.batch;
    for (int64_t i = 0; i < w->size[0]; i++, z += w->dilation[0]) {
        for (int64_t j = 0, y = top; j < w->size[1]; j++, y += w->dilation[1]) {
            const bool inside = z >= 0 && z < w->in[0] && y >= 0 && y < w->in[1];
            const uint64_t width = inside ? (uint64_t)w->in[2] : 0;
            const int64_t start = z * step[0] + y * step[1], pixel_step = step[2];
            const uint8_t *padding = d->padding;
            for (int64_t x = left; x < left + span; x++)
                *inputs++ = (uint64_t)x < width ? data + (start + x * pixel_step) : padding;
        }
    }
}

static void walk_pieces(const int8_depthwise *d, void *const *args, int worker, int64_t first,
                        int64_t end) {
    const tbi_window *w = &d->window;
    char *space = tbi_scratch_part(&d->scratch, args, worker);
    const uint8_t **inputs =
        (const uint8_t **)(space + tbi_int8_block_bytes(d->pixels, w->channels));
    tbi_int8_line piece = {.channels = w->channels,
                           .lines = w->size[0] * w->size[1],
                           .size = w->size[2],
                           .stride = w->stride[2],
                           .dilation = w->dilation[2],
                           .is_signed = d->is_signed,
                           .inputs = inputs,
                           .weights = (const float *)tbi_start_in(d->weights, args),
                           .sums = (float *)space,
                           .pitch = tbi_round_up(w->channels, TBI_BYTE_PANEL)};
    for (int64_t i = first; i < end; i++) {
        const int64_t line = i / d->pieces_per_line, pixel = i % d->pieces_per_line * d->pixels;
        piece.pixels = tbi_min(d->pixels, w->out[2] - pixel);
        piece.span = span_of(w, piece.pixels);
        find_inputs(d, (const uint8_t *)tbi_start_in(d->input, args), line, pixel, piece.span,
                    inputs);
        tbi_quantized_simd_in_use()->depthwise(&piece);
        tbi_int8_epilogue_run(
            &d->epilogue, args,
            (tbi_result_block){line * w->out[2] + pixel, 0, piece.pixels, w->channels, space});
    }
}

static void run_pieces(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const int8_depthwise *d = run->state;
    const int64_t first = task * d->pieces_per_task;
    walk_pieces(d, run->args, worker, first, tbi_min(first + d->pieces_per_task, d->pieces));
}

static void run_depthwise(const void *state, void *const *args, int threads) {
    const int8_depthwise *d = state;
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, d->scratch.threads), d->cycles),
                 tbi_ceil_div(d->pieces, d->pieces_per_task), run_pieces,
                 &(tbi_step_run){state, args});
}

static void run_band(const void *state, void *const *args, int worker, int64_t first, int64_t end,
                     int64_t columns) {
    (void)columns;
    const int8_depthwise *d = state;
    const int64_t width = d->window.out[2];
    walk_pieces(d, args, worker, first / width * d->pieces_per_line,
                end / width * d->pieces_per_line);
}

static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target;
    const tbi_window *w = &node->attr.conv.window;
    const int64_t filters = node->attr.conv.filters, groups = node->attr.conv.groups;
    const bool suits = groups == w->channels && filters >= TBI_BYTE_PANEL && filters < 8 * groups &&
                       tbi_window_taps(w) <= MOST_TAPS && w->stride[2] <= MOST_SPACING &&
                       w->dilation[2] <= MOST_SPACING;
    return suits && tbi_is_int8_product(graph, node) ? 0.5 : -1;
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel, .run_band = run_band};
    const tbi_window *w = &kernel->anchor->attr.conv.window;
    uint8_t *padding = TBI_NEW(&plan->arena, uint8_t, w->channels);
    if (!padding)
        return tbi_out_of_memory();
    memset(padding, (int)kernel->anchor->attr.conv.fill, (size_t)w->channels);
    int8_depthwise d = {.window = *w,
                        .steps = tbi_image_steps_of(&kernel->operands[TBI_DATA].view),
                        .input = tbi_start_of(&draft, TBI_DATA),
                        .weights = tbi_start_of(&draft, TBI_WEIGHTS),
                        .is_signed = tbi_operand_dtype(&draft, TBI_DATA) == TB_I8,
                        .padding = padding};
    const int64_t fit = tbi_max(PIECE_SUMS / (TBI_SLIDING_PIXELS * w->channels), 1);
    d.pixels = tbi_min(fit, tbi_ceil_div(w->out[2], TBI_SLIDING_PIXELS)) * TBI_SLIDING_PIXELS;
    d.pieces_per_line = tbi_ceil_div(w->out[2], d.pixels);
    d.pieces = w->batch * w->out[0] * w->out[1] * d.pieces_per_line;
    d.cycles = (double)kernel->anchor->count * (double)(tbi_window_taps(w) + 8) / 12;
    d.pieces_per_task = (int64_t)(TASK_CYCLES * (double)d.pieces / d.cycles) + 1;
    const int64_t pointers = w->size[0] * w->size[1] * span_of(w, d.pixels);
    d.scratch = tbi_scratch_for(&draft, target->threads,
                                tbi_int8_block_bytes(d.pixels, w->channels) +
                                    pointers * (int64_t)sizeof(void *));
    TBI_TRY(tbi_int8_epilogue_compile(&draft, w->channels, true, &d.epilogue));
    return tbi_draft_finish(&draft, kernel->anchor->impl->name, run_depthwise, &d, sizeof d);
}

const tbi_impl tbi_cpu_int8_depthwise = {"int8_depthwise",   OP_CONV, true,          cost,
                                         tbi_pack_depthwise, emit,    .narrow = true};
