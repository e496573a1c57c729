/* Depthwise convolution, convolution in narrow groups, and pooling: the ops whose window slides
 * along a line with the channels in its vectors. Tasks are pieces of output lines. */
#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/epilogue.h"
#include "cpu/loop/copy.h"

enum { PIECE_ELEMENTS = 2048, TASK_CYCLES = 8000, GATHERED_BYTES = 16 << 10, FEW_CHANNELS = 16 };

enum { BYTE_RUN = 16 }; /* channels of bytes that the compiler pools as one vector */

typedef struct sliding {
    /* Each op sets these. */
    tbi_window window;
    tbi_row_kernel kernel; /* where there is none, a pooling's `join` takes tap by tap */
    tbi_routine join;
    bool greatest_bytes; /* or compute_greatest_bytes does */
    uint64_t identity;
    tbi_start weights;
    int64_t weight_step; /* floats from one line of the window to the next; zero for a pooling */
    tbi_groups groups;

    tbi_image_steps steps;
    tbi_start input;
    int64_t size, pixels; /* bytes an element, and pixels in a piece */
    int64_t pieces_per_line, pieces, pieces_per_task;
    tbi_scratch scratch;
    tbi_epilogue epilogue;
    double cycles;
} sliding;

/* A line of the input (a run along the last spatial axis) that the windows of an output line meet:
 * its offset, and its number among the window's lines. */
typedef struct window_line {
    int64_t offset, number;
} window_line;

typedef struct piece {
    void *const *args;
    int64_t x; /* of its first pixel in the output line */
    tbi_result_block block;
    int64_t line_count;
    const window_line *lines;
    const float **pointers; /* room for two for each line */
} piece;

/* Returns how many there are. */
static int64_t find_lines(const tbi_window *w, const tbi_image_steps *steps, int64_t line,
                          window_line *lines) {
    int64_t plane = line / w->out[1], count = 0;
    int64_t front = plane % w->out[0] * w->stride[0] - w->pad[0];
    int64_t top = line % w->out[1] * w->stride[1] - w->pad[1];
    int64_t image = plane / w->out[0] * steps->batch;
    for (int64_t i = 0; i < w->size[0]; i++) {
        for (int64_t j = 0; j < w->size[1]; j++) {
            int64_t z = front + i * w->dilation[0], y = top + j * w->dilation[1];
            if (z >= 0 && z < w->in[0] && y >= 0 && y < w->in[1])
                lines[count++] = (window_line){
                    image + z * steps->spatial[0] + y * steps->spatial[1], i * w->size[1] + j};
        }
    }
    return count;
}

static void compute_in_registers(const sliding *s, const piece *p) {
    const tbi_window *w = &s->window;
    for (int64_t i = 0; i < p->line_count; i++) {
        p->pointers[i] = (const float *)tbi_start_in(s->input, p->args) + p->lines[i].offset;
        if (s->weight_step)
            p->pointers[p->line_count + i] = (const float *)tbi_start_in(s->weights, p->args) +
                                             p->lines[i].number * s->weight_step;
    }
    tbi_window_row row = {.pixels = p->block.rows,
                          .channels = w->channels,
                          .size = w->size[2],
                          .stride = w->stride[2],
                          .dilation = w->dilation[2],
                          .first = p->x * w->stride[2] - w->pad[2],
                          .width = w->in[2],
                          .pixel_step = s->steps.spatial[2],
                          .lines = p->line_count,
                          .inputs = p->pointers,
                          .weights = p->pointers + p->line_count,
                          .groups = s->groups};
    tbi_simd_epilogue epilogue = tbi_simd_epilogue_of(&s->epilogue, p->args, &p->block);
    s->kernel(&row, &epilogue);
}

/* Joins one tap of `count` pixels into `out`, in as few calls as its layout allows. */
static void join_tap(const sliding *s, int64_t count, char *out, const char *in) {
    int64_t channels = s->window.channels, size = s->size;
    int64_t step = s->window.stride[2] * s->steps.spatial[2];
    if (step == channels) {
        tbi_apply(s->join, count * channels, out, out, in);
    } else if (channels < FEW_CHANNELS && count * channels * size <= GATHERED_BYTES) {
        alignas(64) char gathered[GATHERED_BYTES];
        tbi_copy_block((int)size, count, channels, (tbi_block){gathered, channels, 1},
                       (tbi_block){(void *)in, step, 1});
        tbi_apply(s->join, count * channels, out, out, gathered);
    } else {
        for (int64_t i = 0; i < count; i++, out += channels * size)
            tbi_apply(s->join, channels, out, out, in + i * step * size);
    }
}

static void compute_by_taps(const sliding *s, const piece *p) {
    const tbi_window *w = &s->window;
    const char *input = tbi_start_in(s->input, p->args);
    int64_t size = s->size, pixels = p->block.rows;
    char *out = p->block.buffer;
    tbi_fill((int)size, pixels * w->channels, out, &s->identity);
    for (int64_t i = 0; i < p->line_count; i++) {
        for (int64_t tap = 0; tap < w->size[2]; tap++) {
            int64_t x = p->x * w->stride[2] - w->pad[2] + tap * w->dilation[2];
            int64_t first = tbi_ceil_div(tbi_max(-x, 0), w->stride[2]);
            int64_t end = tbi_min(tbi_ceil_div(tbi_max(w->in[2] - x, 0), w->stride[2]), pixels);
            int64_t at = p->lines[i].offset + (x + first * w->stride[2]) * s->steps.spatial[2];
            if (first < end)
                join_tap(s, end - first, out + first * w->channels * size, input + at * size);
        }
    }
}

/* The greatest of u8 or i8. Flipped by the least value, which is the identity, both order as u8. */
static void compute_greatest_bytes(const sliding *s, const piece *p) {
    const tbi_window *w = &s->window;
    const uint8_t *input = (const uint8_t *)tbi_start_in(s->input, p->args);
    const uint8_t least = *(const uint8_t *)&s->identity;
    const int64_t channels = w->channels, step = w->dilation[2] * s->steps.spatial[2];
    uint8_t *out = p->block.buffer;
    for (int64_t pixel = p->x; pixel < p->x + p->block.rows; pixel++, out += channels) {
        int64_t first = pixel * w->stride[2] - w->pad[2], taps = w->size[2];
        for (; taps > 0 && first < 0; taps--)
            first += w->dilation[2];
        while (taps > 0 && first + (taps - 1) * w->dilation[2] >= w->in[2])
            taps--;
        for (int64_t next = 0; next < channels; next += BYTE_RUN) {
            const int64_t c = tbi_min(next, channels - BYTE_RUN);
            uint8_t most[BYTE_RUN] = {0};
            for (int64_t i = 0; i < p->line_count; i++) {
                const int64_t start = p->lines[i].offset + first * s->steps.spatial[2] + c;
                for (int64_t tap = 0; tap < taps; tap++)
                    for (int j = 0; j < BYTE_RUN; j++) {
                        const uint8_t x = input[start + tap * step + j] ^ least;
                        most[j] = x > most[j] ? x : most[j];
                    }
            }
            for (int j = 0; j < BYTE_RUN; j++)
                most[j] ^= least;
            memcpy(out + c, most, sizeof most);
        }
    }
}

static int64_t block_bytes(const sliding *s) {
    return tbi_round_up(s->pixels * s->window.channels * s->size, 64);
}

static void walk_pieces(const sliding *s, void *const *args, int worker, int64_t first,
                        int64_t end) {
    const tbi_window *w = &s->window;
    char *space = tbi_scratch_part(&s->scratch, args, worker);
    window_line *lines = (window_line *)(space + block_bytes(s));
    piece p = {.args = args,
               .lines = lines,
               .pointers = (const float **)(lines + w->size[0] * w->size[1])};
    for (int64_t i = first; i < end; i++) {
        int64_t line = i / s->pieces_per_line;
        p.x = i % s->pieces_per_line * s->pixels;
        if (i == first || p.x == 0)
            p.line_count = find_lines(w, &s->steps, line, lines);
        p.block = (tbi_result_block){line * w->out[2] + p.x, 0, tbi_min(s->pixels, w->out[2] - p.x),
                                     w->channels, space};
        if (s->kernel)
            compute_in_registers(s, &p);
        else if (s->greatest_bytes)
            compute_greatest_bytes(s, &p);
        else
            compute_by_taps(s, &p);
        tbi_epilogue_finish(&s->epilogue, args, &p.block);
    }
}

static void run_pieces(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const sliding *s = run->state;
    int64_t first = task * s->pieces_per_task;
    walk_pieces(s, run->args, worker, first, tbi_min(first + s->pieces_per_task, s->pieces));
}

static void run_band(const void *state, void *const *args, int worker, int64_t first, int64_t end,
                     int64_t columns) {
    (void)columns;
    const sliding *s = state;
    int64_t width = s->window.out[2];
    walk_pieces(s, args, worker, first / width * s->pieces_per_line,
                end / width * s->pieces_per_line);
}

static void run_sliding(const void *state, void *const *args, int threads) {
    const sliding *s = state;
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, s->scratch.threads), s->cycles),
                 tbi_ceil_div(s->pieces, s->pieces_per_task), run_pieces,
                 &(tbi_step_run){state, args});
}

static tb_status emit_sliding(tbi_draft *draft, int threads, sliding *s) {
    const tbi_window *w = &s->window;
    const tbi_node *anchor = draft->kernel->anchor;
    int64_t lines = w->size[0] * w->size[1];
    int64_t groups = tbi_max(PIECE_ELEMENTS / (TBI_SLIDING_PIXELS * w->channels), 1);
    s->steps = tbi_image_steps_of(&draft->kernel->operands[TBI_DATA].view);
    s->input = tbi_start_of(draft, TBI_DATA);
    s->size = (int64_t)tb_dtype_size(tbi_operand_dtype(draft, TBI_DATA));
    s->pixels = tbi_min(groups * TBI_SLIDING_PIXELS, w->out[2]);
    s->pieces_per_line = tbi_ceil_div(w->out[2], s->pixels);
    s->pieces = w->batch * w->out[0] * w->out[1] * s->pieces_per_line;
    s->cycles =
        (double)anchor->count * (double)(lines * w->size[2] * tbi_max(s->groups.width, 1) + 8) / 12;
    s->pieces_per_task = (int64_t)(TASK_CYCLES * (double)s->pieces / s->cycles) + 1;
    size_t line_bytes = sizeof(window_line) + 2 * sizeof(void *);
    s->scratch = tbi_scratch_for(draft, threads, block_bytes(s) + lines * (int64_t)line_bytes);
    TBI_TRY(tbi_epilogue_compile(draft, w->channels, s->kernel != NULL, &s->epilogue));
    draft->run_band = run_band;
    return tbi_draft_finish(draft, anchor->impl->name, run_sliding, s, sizeof *s);
}

/* Depthwise convolution in f32, in which each filter sees one channel */

static double depthwise_cost(const tbi_target *target, const tb_graph *graph,
                             const tbi_node *node) {
    (void)target, (void)graph;
    int64_t groups = node->attr.conv.groups;
    /* Many filters for each channel fill the general kernel's vectors well enough. */
    bool suits = groups == node->attr.conv.window.channels && node->attr.conv.filters < 8 * groups;
    return suits && groups > 1 && tbi_compute_dtype(node->dtype) == TB_F32 ? 0.5 : -1;
}

void tbi_pack_depthwise(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                        tb_value *operands) {
    (void)target;
    int64_t filters = attr->conv.filters,
            taps = tbi_node_of(graph, operands[TBI_WEIGHTS])->count / filters;
    int64_t last = tbi_node_of(graph, operands[TBI_DATA])->shape.rank - 1;
    if (filters > attr->conv.groups) /* each filter gets a channel of its own */
        operands[TBI_DATA] =
            tbi_repeat_each(graph, operands[TBI_DATA], last, filters / attr->conv.groups);
    attr->conv.groups = attr->conv.window.channels = filters;
    const tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, operands[TBI_DATA])->dtype);
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], dtype);
    tb_value weights = tbi_reshape(graph, operands[TBI_WEIGHTS], TBI_SHAPE(filters, taps));
    weights = tbi_permute(graph, weights, (int64_t[]){1, 0});
    operands[TBI_WEIGHTS] = tbi_dense(graph, tbi_cast(graph, weights, TB_F32));
}

static tb_status emit_depthwise(const tbi_target *target, tbi_plan *plan,
                                const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_window *w = &kernel->anchor->attr.conv.window;
    sliding s = {.window = *w,
                 .kernel = tbi_simd_in_use()->depthwise,
                 .weights = tbi_start_of(&draft, TBI_WEIGHTS),
                 .weight_step = w->size[2] * w->channels};
    return emit_sliding(&draft, target->threads, &s);
}

/* Convolution in f32 whose groups are no wider than a vector, and would starve the GEMM */

enum { TAPS = 3 }; /* along a line */

static double grouped_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target, (void)graph;
    const tbi_window *w = &node->attr.conv.window;
    int64_t lanes = tbi_simd_in_use()->lanes, width = w->channels / node->attr.conv.groups;
    bool suits = node->attr.conv.groups > 1 && node->attr.conv.filters == w->channels &&
                 width >= 4 && lanes % width == 0 && w->size[2] == TAPS && w->stride[2] <= 2 &&
                 w->dilation[2] == 1 && node->count && tbi_compute_dtype(node->dtype) == TB_F32;
    if (!suits)
        return -1;
    /* Measured, on lines that leave no pixel of a block idle. */
    double share_of_general = width < lanes ? 0.3 : 0.6;
    return share_of_general * (double)tbi_round_up(w->out[2], TBI_SLIDING_PIXELS) /
           (double)w->out[2];
}

/* The weights become [vectors of filters, lines of the window, width, TAPS, lanes]. */
static void pack_grouped(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                         tb_value *operands) {
    (void)target;
    const tbi_window *w = &attr->conv.window;
    int64_t lanes = tbi_simd_in_use()->lanes, vectors = tbi_ceil_div(w->channels, lanes);
    tb_value weights = tbi_reshape(
        graph, tbi_pad_to(graph, operands[TBI_WEIGHTS], 0, vectors * lanes),
        TBI_SHAPE(vectors, lanes, w->size[0] * w->size[1], TAPS, w->channels / attr->conv.groups));
    weights = tbi_permute(graph, weights, (int64_t[]){0, 2, 4, 3, 1});
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], TB_F32);
    operands[TBI_WEIGHTS] = tbi_dense(graph, tbi_cast(graph, weights, TB_F32));
}

static tb_status emit_grouped(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_window *w = &kernel->anchor->attr.conv.window;
    int64_t width = w->channels / kernel->anchor->attr.conv.groups;
    sliding s = {.window = *w,
                 .kernel = tbi_simd_in_use()->grouped,
                 .weights = tbi_start_of(&draft, TBI_WEIGHTS),
                 .weight_step = width * TAPS * tbi_simd_in_use()->lanes};
    s.groups = (tbi_groups){width, w->size[0] * w->size[1] * s.weight_step};
    return emit_sliding(&draft, target->threads, &s);
}

/* Pooling */

static void pack_pool(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                      tb_value *operands) {
    (void)target, (void)attr;
    tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, operands[TBI_DATA])->dtype);
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], dtype);
}

static tb_status emit_pool(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    tb_dtype dtype = tbi_operand_dtype(&draft, TBI_DATA);
    tb_reduce_op op = (tb_reduce_op)kernel->anchor->attr.pool.op;
    sliding s = {.window = kernel->anchor->attr.pool.window,
                 .join = tbi_routine_of(tbi_op_of_reduction(op), dtype)};
    tbi_scalar_store(dtype, &s.identity, 0, tbi_reduce_identity(op, dtype));
    const tbi_simd *simd = tbi_simd_in_use();
    if (dtype == TB_F32 && s.window.channels >= simd->lanes)
        s.kernel = simd->pools[op];
    s.greatest_bytes =
        op == TB_MAX && (dtype == TB_U8 || dtype == TB_I8) && s.window.channels >= BYTE_RUN;
    return emit_sliding(&draft, target->threads, &s);
}

const tbi_impl tbi_cpu_depthwise = {"depthwise",        OP_CONV,       true, depthwise_cost,
                                    tbi_pack_depthwise, emit_depthwise};
const tbi_impl tbi_cpu_grouped = {"grouped",    OP_CONV,      true,
                                  grouped_cost, pack_grouped, emit_grouped};
const tbi_impl tbi_cpu_pool = {"pool", OP_POOL, true, tbi_cost_of_general, pack_pool, emit_pool};
