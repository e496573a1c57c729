/* What each op that is not a scalar one means, element by element. Sums run in double, or in 64
 * bits that wrap. Out of memory, an op returns early with the arena failed. */
#include "graph/reference/ops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "graph/attention.h"
#include "graph/blocks.h"

/* Where position `at` of line `line` lies; there are outer * inner lines. */
static int64_t line_index(tbi_along lines, int64_t line, int64_t at) {
    return (line / lines.inner * lines.length + at) * lines.inner + line % lines.inner;
}

/* Along axes */

/* One step of a reduction, with floats left in double. */
static tbi_scalar combine(int64_t op, tb_dtype dtype, tbi_scalar total, tbi_scalar x) {
    if (op == TB_REDUCE_NONE)
        return x;
    tb_dtype wide = tbi_is_float(dtype) ? TB_F64 : dtype;
    return tbi_reference_scalar(tbi_op_of_reduction(op), wide, wide, (tbi_scalar[]){total, x});
}

/* The same for a run of i64, many times as fast: a run on a GPU may wait for the host to count a
 * mask or to find the range of its tokens (runtime/program/excerpt.h). */
static int64_t combine_run(int64_t op, int64_t total, const char *first, int64_t count) {
    for (int64_t i = 0, x; i < count; i++) {
        memcpy(&x, first + i * (int64_t)sizeof x, sizeof x);
        total = op == TB_SUM   ? (int64_t)((uint64_t)total + (uint64_t)x)
                : op == TB_MAX ? tbi_max(total, x)
                               : tbi_min(total, x);
    }
    return total;
}

/* At the bounds of its sizes, with zeros for padding. */
static void compute_cut(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    for (int64_t i = 0; i < node->count; i++) {
        bool is_used = true;
        int64_t rest = i;
        for (int64_t axis = node->shape.rank - 1, size = node->input_count; axis >= 0; axis--) {
            if (node->attr.reduce.axes >> axis & 1)
                is_used &= rest % node->shape.dims[axis] < get(&task->in[--size], 0).i;
            rest /= node->shape.dims[axis];
        }
        put(task, i, is_used ? get(&task->in[0], i) : (tbi_scalar){0});
    }
}

static void compute_reduce(const tbi_reference_task *task) {
    const tbi_node *node = task->node, *x = task->in[0].node;
    tbi_view kept = tbi_view_dense(&x->shape), reduced = kept;
    kept.shape = node->shape;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(node->attr.reduce.axes >> axis & 1))
            reduced.shape.dims[axis] = 1;
    int64_t length = tbi_shape_count(&reduced.shape), op = node->attr.reduce.op;
    reduced = length ? tbi_view_coalesce(&reduced) : reduced;
    const tbi_operand *in = &task->in[0];
    const bool in_runs = x->dtype == TB_I64 && op != TB_PROD && length &&
                         tbi_view_is_dense(&in->view) && tbi_view_is_dense(&reduced);
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)op, x->dtype);
        int64_t first = tbi_view_at(&kept, i), start = (in->view.offset + first) * 8;
        if (in_runs)
            total.i = combine_run(op, total.i, (const char *)in->data + start, length);
        for (int64_t j = 0; !in_runs && j < length; j++)
            total = combine(op, x->dtype, total, get(in, first + tbi_view_at(&reduced, j)));
        put(task, i, total);
    }
}

static void compute_scan(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    tbi_along lines = tbi_along_axis(&node->shape, node->attr.along.axis);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)node->attr.along.op, node->dtype);
        for (int64_t j = 0; j < lines.length; j++) {
            int64_t i = line_index(lines, line, j);
            total = combine(node->attr.along.op, node->dtype, total, get(&task->in[0], i));
            put(task, i, total);
        }
    }
}

typedef struct ranked {
    uint64_t key;
    int64_t index;
} ranked;

/* A number that orders as the value does, with the zeros equal and NaN last. */
static uint64_t key_of(tb_dtype dtype, tbi_scalar x) {
    const uint64_t top = (uint64_t)1 << 63;
    if (!tbi_is_float(dtype))
        return tbi_is_signed(dtype) ? x.u ^ top : x.u;
    return isnan(x.f) ? UINT64_MAX : x.f < 0 ? ~x.u : x.u | top;
}

static int compare_ranked(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static void compute_argsort(const tbi_reference_task *task) {
    const tbi_operand *x = &task->in[0];
    tbi_along lines = tbi_along_axis(&x->node->shape, task->node->attr.along.axis);
    tbi_along first = tbi_along_axis(&task->node->shape, task->node->attr.along.axis);
    ranked *order = TBI_NEW(task->arena, ranked, lines.length);
    for (int64_t line = 0; order && line < lines.outer * lines.inner; line++) {
        for (int64_t j = 0; j < lines.length; j++) {
            uint64_t key = key_of(x->node->dtype, get(x, line_index(lines, line, j)));
            order[j] = (ranked){task->node->attr.along.descending ? ~key : key, j};
        }
        qsort(order, (size_t)lines.length, sizeof *order, compare_ranked);
        for (int64_t j = 0; j < first.length; j++)
            put(task, line_index(first, line, j), (tbi_scalar){.i = order[j].index});
    }
}

/* In place, on at least one value. */
static void softmax_line(tbi_scalar *values, int64_t count) {
    double greatest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < count; j++)
        greatest = fmax(greatest, values[j].f);
    for (int64_t j = 0; j < count; j++) {
        values[j].f = exp(values[j].f - greatest);
        sum += values[j].f;
    }
    for (int64_t j = 0; j < count; j++)
        values[j].f /= sum;
}

static void compute_softmax(const tbi_reference_task *task) {
    tbi_along lines = tbi_along_axis(&task->node->shape, task->node->attr.along.axis);
    tbi_scalar *values = TBI_NEW(task->arena, tbi_scalar, lines.length);
    for (int64_t line = 0; values && line < lines.outer * lines.inner; line++) {
        for (int64_t j = 0; j < lines.length; j++)
            values[j] = get(&task->in[0], line_index(lines, line, j));
        softmax_line(values, lines.length);
        for (int64_t j = 0; j < lines.length; j++)
            put(task, line_index(lines, line, j), values[j]);
    }
}

/* Element by element, and moves */

static void raise_fault(const tbi_reference_task *task, tbi_fault_code code, int64_t element) {
    if (!task->fault->code)
        tbi_raise(task->fault, code, element);
}

static void compute_elementwise(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar x[3] = {{0}};
        for (int k = 0; k < node->input_count; k++)
            x[k] = get(&task->in[k], i);
        if (node->op == OP_IOTA)
            x[0].i = i;
        else if (node->op != OP_CHECK)
            x[0] = tbi_reference_scalar(node->op, task->in[0].node->dtype, node->dtype, x);
        else if (!x[1].u)
            raise_fault(task, TBI_FAULT_ELEMENT, x[0].i);
        put(task, i, x[0]);
    }
}

static void compute_pad(const tbi_reference_task *task) {
    const tbi_node *node = task->node, *x = task->in[0].node;
    tbi_view inside = tbi_view_dense(&node->shape);
    inside.shape = x->shape;
    for (int axis = 0; axis < x->shape.rank; axis++)
        inside.offset += node->attr.pad.before[axis] * inside.strides[axis];
    for (int64_t i = 0; i < node->count; i++)
        put(task, i, node->attr.pad.fill);
    for (int64_t i = 0; i < x->count; i++)
        put(task, tbi_view_at(&inside, i), get(&task->in[0], i));
}

/* The position that element `i` of the indices names, or -1 with the fault raised. */
static int64_t position_of(const tbi_reference_task *task, int64_t i, int64_t length) {
    int64_t index = get(&task->in[1], i).i;
    if (index >= -length && index < length)
        return index < 0 ? index + length : index;
    raise_fault(task, TBI_FAULT_ELEMENT, index);
    return -1;
}

static void compute_gather(const tbi_reference_task *task) {
    int64_t axis = task->node->attr.along.axis;
    tbi_along from = tbi_along_axis(&task->in[0].node->shape, axis),
              to = tbi_along_axis(&task->node->shape, axis);
    for (int64_t line = 0; line < to.outer * to.inner; line++)
        for (int64_t j = 0; j < to.length; j++) {
            int64_t i = line_index(to, line, j), at = position_of(task, i, from.length);
            int64_t source = line_index(from, line, at < 0 ? 0 : at);
            put(task, i, get(&task->in[0], source));
        }
}

static void compute_concat(const tbi_reference_task *task) {
    int64_t axis = task->node->attr.along.axis, start = 0;
    tbi_along to = tbi_along_axis(&task->node->shape, axis);
    for (int k = 0; k < task->node->input_count; k++) {
        tbi_along from = tbi_along_axis(&task->in[k].node->shape, axis);
        for (int64_t line = 0; line < to.outer * to.inner; line++)
            for (int64_t j = 0; j < from.length; j++)
                put(task, line_index(to, line, start + j),
                    get(&task->in[k], line_index(from, line, j)));
        start += from.length;
    }
}

static void compute_scatter(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    int64_t axis = node->attr.along.axis;
    tbi_along from = tbi_along_axis(&task->in[1].node->shape, axis),
              to = tbi_along_axis(&node->shape, axis);
    for (int64_t i = 0; i < node->count; i++)
        put(task, i, get(&task->in[0], i));
    for (int64_t line = 0; line < to.outer * to.inner; line++)
        for (int64_t j = 0; j < from.length; j++) {
            int64_t i = line_index(from, line, j), at = position_of(task, i, to.length);
            if (at < 0)
                continue;
            int64_t target = line_index(to, line, at);
            put(task, target,
                combine(node->attr.along.op, node->dtype,
                        tbi_scalar_load(node->dtype, task->out, target), get(&task->in[2], i)));
        }
}

static void compute_spread(const tbi_reference_task *task) {
    int64_t axis = task->node->attr.along.axis, at = 0;
    tbi_along from = tbi_along_axis(&task->in[0].node->shape, axis),
              to = tbi_along_axis(&task->node->shape, axis);
    for (int64_t i = 0, before = 0; i < from.length; i++) {
        int64_t after = get(&task->in[1], i).i;
        tbi_fault_code fault = tbi_fault_of_count(before, after, i == from.length - 1, to.length);
        if (fault)
            raise_fault(task, fault, 0);
        before = after;
    }
    for (int64_t j = 0; j < to.length; j++) {
        while (at < from.length - 1 && get(&task->in[1], at).i <= j)
            at++;
        for (int64_t line = 0; line < to.outer * to.inner; line++)
            put(task, line_index(to, line, j), get(&task->in[0], line_index(from, line, at)));
    }
}

/* Quantization */

static double get_real(const tbi_operand *operand, int64_t index) {
    return tbi_scalar_cast(get(operand, index), operand->node->dtype, TB_F64).f;
}

static void compute_quantize(const tbi_reference_task *task) {
    const tb_dtype dtype = task->node->dtype;
    const tbi_quant_attr *a = &task->node->attr.quant;
    for (int64_t i = 0; i < task->node->count; i++) {
        const float x = (float)get(&task->in[TBI_DATA], i).f;
        const double scale = get(&task->in[TBI_SCALE], i).f;
        const double zero = get_real(&task->in[TBI_ZERO_POINT], i);
        double steps =
            a->division
                ? tbi_scalar_cast((tbi_scalar){.f = x / scale}, TB_F32, (tb_dtype)a->division).f
                : x * (float)(1 / scale);
        steps = tbi_is_fp8(dtype) ? steps : nearbyint(steps);
        steps = zero != 0 ? (float)(steps + zero) : steps;
        if (!isnan(steps))
            steps = fmin(fmax(steps, (double)a->low), (double)a->high);
        put(task, i, tbi_scalar_saturate(steps, dtype));
    }
}

static void compute_dequantize(const tbi_reference_task *task) {
    for (int64_t i = 0; i < task->node->count; i++) {
        const double steps =
            get_real(&task->in[TBI_DATA], i) - get_real(&task->in[TBI_ZERO_POINT], i);
        const tbi_scalar x = {.f = steps * get(&task->in[TBI_SCALE], i).f};
        put(task, i, tbi_scalar_cast(x, TB_F64, task->node->dtype));
    }
}

static int code_at(const tbi_operand *codes, int64_t bits, int64_t index) {
    const int64_t group = index / TBI_CODE_GROUP * 4 * bits, i = index % TBI_CODE_GROUP;
    if (bits == 8)
        return (int)get(codes, group + i).u;
    uint64_t code = get(codes, group + i % 16).u >> i / 16 * 4 & 15;
    if (bits == 5)
        code |= (get(codes, group + 16 + i / 8).u >> i % 8 & 1) << 4;
    if (bits == 6)
        code |= (get(codes, group + 16 + i % 8).u >> i / 8 * 2 & 3) << 4;
    return (int)code;
}

/* Weight number `index`, from the operands that start with the codes. */
static double block_weight(const tbi_operand *codes, const tbi_block_format *f, int64_t index) {
    const tbi_operand *scales = codes + 1, *offsets = codes + 2, *super = codes + 3;
    const bool minimums = f->offset == TB_OFFSET_MINIMUM;
    const int64_t block = index / f->block, run = f->super ? index / f->super * (1 + minimums) : 0;
    const double scale = get_real(scales, block) * (f->super ? get(super, run).f : 1);
    const double value = tbi_code_value(f->coding, code_at(codes, f->bits, index));
    if (minimums)
        return scale * value + get_real(offsets, block) * (f->super ? get(super, run + 1).f : 1);
    return scale * (value - (f->offset   ? get_real(offsets, block)
                             : f->coding ? 0
                                         : 1 << (f->bits - 1)));
}

static void compute_dequantize_blocks(const tbi_reference_task *task) {
    for (int64_t i = 0; i < task->node->count; i++)
        put(task, i, (tbi_scalar){.f = block_weight(task->in, &task->node->attr.blocks, i)});
}

/* Products and windows */

/* Each element is read many times, so it is decoded once. */
static const tbi_scalar *decode(const tbi_reference_task *task, int k) {
    int64_t count = task->in[k].node->count;
    tbi_scalar *values = TBI_NEW(task->arena, tbi_scalar, count + 1);
    const bool is_fp8 = tbi_is_fp8(task->in[k].node->dtype);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = is_fp8 ? (tbi_scalar){.f = get_real(&task->in[k], i)} : get(&task->in[k], i);
    return values;
}

static tbi_scalar add_products(tb_dtype dtype, tbi_scalar total, const tbi_scalar *a,
                               const tbi_scalar *b, int64_t b_step, int64_t count) {
    if (tbi_is_float(dtype))
        for (int64_t i = 0; i < count; i++)
            total.f += a[i].f * b[i * b_step].f;
    else
        for (int64_t i = 0; i < count; i++)
            total.u += a[i].u * b[i * b_step].u;
    return total;
}

static const tbi_scalar zero = {.u = 0};

static void compute_matmul(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    int64_t m = node->attr.matmul.m, n = node->attr.matmul.n, k = node->attr.matmul.k;
    const tbi_scalar *a = decode(task, 0), *b = decode(task, 1);
    for (int64_t i = 0; a && b && i < node->count; i++) {
        int64_t row = i / n, column = row / m * k * n + i % n;
        put(task, i, k ? add_products(node->dtype, zero, a + row * k, b + column, n, k) : zero);
    }
}

static void compute_block_matmul(const tbi_reference_task *task) {
    const int64_t m = task->node->attr.matmul.m, n = task->node->attr.matmul.n,
                  k = task->node->attr.matmul.k;
    const tbi_scalar *data = decode(task, TBI_DATA);
    tbi_scalar *weights = TBI_NEW(task->arena, tbi_scalar, k + 1);
    for (int64_t j = 0; data && weights && j < n; j++) {
        for (int64_t i = 0; i < k; i++)
            weights[i].f =
                block_weight(&task->in[TBI_CODES], &task->node->attr.matmul.format, j * k + i);
        for (int64_t i = 0; i < m; i++)
            put(task, i * n + j, add_products(TB_F64, zero, data + i * k, weights, 1, k));
    }
}

/* The input pixel that `tap` of output pixel `pixel` reads, or -1 in the padding. */
static int64_t pixel_under(const tbi_window *window, int64_t pixel, int64_t tap) {
    int64_t source = 0, step = 1;
    for (int axis = 2; axis >= 0; axis--) {
        int64_t at = pixel % window->out[axis] * window->stride[axis] +
                     tap % window->size[axis] * window->dilation[axis] - window->pad[axis];
        if (at < 0 || at >= window->in[axis])
            return -1;
        source += at * step;
        step *= window->in[axis];
        pixel /= window->out[axis];
        tap /= window->size[axis];
    }
    return source + pixel * step;
}

static void compute_conv(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    const tbi_window *window = &node->attr.conv.window;
    int64_t filters = node->attr.conv.filters, groups = node->attr.conv.groups;
    int64_t depth = window->channels / groups, taps = tbi_window_taps(window);
    const tbi_scalar *x = decode(task, 0), *weights = decode(task, 1);
    int64_t *sources = TBI_NEW(task->arena, int64_t, taps);
    for (int64_t pixel = 0; x && weights && sources && pixel < node->count / filters; pixel++) {
        for (int64_t tap = 0; tap < taps; tap++)
            sources[tap] = pixel_under(window, pixel, tap);
        for (int64_t f = 0; f < filters; f++) {
            int64_t first = f / (filters / groups) * depth;
            tbi_scalar total = zero;
            for (int64_t tap = 0; tap < taps; tap++)
                if (sources[tap] >= 0)
                    total = add_products(node->dtype, total,
                                         x + sources[tap] * window->channels + first,
                                         weights + (f * taps + tap) * depth, 1, depth);
                else
                    for (int64_t c = 0; node->attr.conv.fill && c < depth; c++)
                        total.u += (uint64_t)node->attr.conv.fill *
                                   weights[(f * taps + tap) * depth + c].u;
            put(task, pixel * filters + f, total);
        }
    }
}

static void compute_pool(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    const tbi_window *window = &node->attr.pool.window;
    int64_t channels = window->channels, op = node->attr.pool.op;
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)op, node->dtype);
        for (int64_t tap = 0; tap < tbi_window_taps(window); tap++) {
            leave_if_overdue(task->escape);
            int64_t source = pixel_under(window, i / channels, tap);
            if (source >= 0)
                total = combine(op, node->dtype, total,
                                get(&task->in[0], source * channels + i % channels));
        }
        put(task, i, total);
    }
}

/* An element of one of attention's optional operands. */
static tbi_scalar get_or(const tbi_reference_task *task, int role, int64_t index,
                         tbi_scalar otherwise) {
    const tbi_attention_attr *a = &task->node->attr.attention;
    return tbi_attention_has(a, role) ? get(&task->in[tbi_attention_place(a, role)], index)
                                      : otherwise;
}

static void compute_attention(const tbi_reference_task *task) {
    const tbi_attention_attr *a = &task->node->attr.attention;
    const int64_t depth = a->depth, width = a->value_depth;
    const tbi_scalar *q = decode(task, TBI_QUERIES), *k = decode(task, TBI_KEYS),
                     *v = decode(task, TBI_VALUES);
    tbi_scalar *scores = TBI_NEW(task->arena, tbi_scalar, a->keys + 1);
    for (int64_t row = 0; q && k && v && scores && row < task->node->count / width; row++) {
        int64_t matrix = row / a->queries;
        int64_t length = get_or(task, TBI_LENGTHS, matrix / a->heads, (tbi_scalar){.i = a->keys}).i;
        tbi_key_range seen = tbi_keys_seen(a, length, row % a->queries);
        int64_t count = seen.end - seen.first;
        int64_t first = matrix / (a->heads / a->key_heads) * a->keys + seen.first;
        bool blind = true; /* a query that may look nowhere gives zeros */
        for (int64_t j = 0; j < count; j++) {
            double score =
                add_products(TB_F64, zero, q + row * depth, k + (first + j) * depth, 1, depth).f *
                a->scale;
            scores[j].f = (a->softcap != 0 ? a->softcap * tanh(score / a->softcap) : score) +
                          get_or(task, TBI_MASK, row * a->keys + seen.first + j, zero).f;
            blind &= scores[j].f == -INFINITY;
        }
        scores[count] = get_or(task, TBI_SINKS, matrix % a->heads, (tbi_scalar){.f = -INFINITY});
        if (!blind)
            softmax_line(scores, count + 1);
        for (int64_t c = 0; c < width; c++)
            put(task, row * width + c,
                blind ? zero
                      : add_products(TB_F64, zero, scores, v + first * width + c, width, count));
    }
}

static void run_task(const tbi_reference_task *task) {
    switch (task->node->op) {
    case OP_PAD: compute_pad(task); break;
    case OP_CUT: compute_cut(task); break;
    case OP_GATHER: compute_gather(task); break;
    case OP_REDUCE: compute_reduce(task); break;
    case OP_CONCAT: compute_concat(task); break;
    case OP_QUANTIZE: compute_quantize(task); break;
    case OP_DEQUANTIZE: compute_dequantize(task); break;
    case OP_DEQUANTIZE_BLOCKS: compute_dequantize_blocks(task); break;
    case OP_BLOCK_MATMUL: compute_block_matmul(task); break;
    case OP_MATMUL: compute_matmul(task); break;
    case OP_CONV: compute_conv(task); break;
    case OP_RECURRENT: tbi_reference_recurrent(task); break;
    case OP_POOL: compute_pool(task); break;
    case OP_SCAN: compute_scan(task); break;
    case OP_ARGSORT: compute_argsort(task); break;
    case OP_SCATTER: compute_scatter(task); break;
    case OP_SPREAD: compute_spread(task); break;
    case OP_NMS: tbi_reference_nms(task); break;
    case OP_ROI: tbi_reference_roi(task); break;
    case OP_FFT: tbi_reference_fft(task); break;
    case OP_SOLVE: tbi_reference_solve(task); break;
    case OP_GROUPED_MATMUL: tbi_reference_grouped_matmul(task); break;
    case OP_SOFTMAX: compute_softmax(task); break;
    case OP_ATTENTION: compute_attention(task); break;
    default: compute_elementwise(task); break;
    }
}

tb_status tbi_reference_compute(const tbi_reference_task *task) {
    if (setjmp(task->escape->jump))
        return tbi_deadline_status();
    run_task(task);
    return TB_OK;
}
