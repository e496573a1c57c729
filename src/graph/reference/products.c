/* Reference results of products and windows. Sums run in double, or in 64 bits that wrap. */
#include <math.h>

#include "graph/reference/task.h"

/* Each element is read many times, so it is decoded once. */
static const tbi_scalar *decode(const tbi_task *task, int k) {
    int64_t count = task->in[k].node->count;
    tbi_scalar *values = TBI_NEW(task->arena, tbi_scalar, count + 1);
    for (int64_t i = 0; values && i < count; i++)
        values[i] = tbi_operand_get(&task->in[k], i);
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

void tbi_reference_matmul(const tbi_task *task) {
    const tbi_node *node = task->node;
    int64_t m = node->attr.matmul.m, n = node->attr.matmul.n, k = node->attr.matmul.k;
    const tbi_scalar *a = decode(task, 0), *b = decode(task, 1);
    for (int64_t i = 0; a && b && i < node->count; i++) {
        int64_t row = i / n, column = row / m * k * n + i % n;
        tbi_task_put(task, i,
                     k ? add_products(node->dtype, zero, a + row * k, b + column, n, k) : zero);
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

void tbi_reference_conv(const tbi_task *task) {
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
            tbi_task_put(task, pixel * filters + f, total);
        }
    }
}

void tbi_reference_pool(const tbi_task *task) {
    const tbi_node *node = task->node;
    const tbi_window *window = &node->attr.pool.window;
    int64_t channels = window->channels, op = node->attr.pool.op;
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)op, node->dtype);
        for (int64_t tap = 0; tap < tbi_window_taps(window); tap++) {
            tbi_leave_if_overdue(task->escape);
            int64_t source = pixel_under(window, i / channels, tap);
            if (source >= 0)
                total = tbi_reference_combine(
                    op, node->dtype, total,
                    tbi_operand_get(&task->in[0], source * channels + i % channels));
        }
        tbi_task_put(task, i, total);
    }
}

void tbi_reference_attention(const tbi_task *task) {
    const tbi_node *node = task->node;
    int64_t queries = node->attr.attention.queries, keys = node->attr.attention.keys;
    int64_t depth = node->attr.attention.depth, width = node->attr.attention.value_depth;
    const tbi_scalar *q = decode(task, 0), *k = decode(task, 1), *v = decode(task, 2);
    tbi_scalar *scores = TBI_NEW(task->arena, tbi_scalar, keys + 1);
    for (int64_t row = 0; q && k && v && scores && row < node->count / width; row++) {
        int64_t first = row / queries * keys, query = row % queries;
        int64_t seen = node->attr.attention.causal && query < keys ? query + 1 : keys;
        bool blind = true; /* a query that may look nowhere gives zeros */
        for (int64_t j = 0; j < seen; j++) {
            scores[j] =
                add_products(TB_F64, zero, q + row * depth, k + (first + j) * depth, 1, depth);
            scores[j].f *= node->attr.attention.scale;
            if (node->input_count > 3)
                scores[j].f += tbi_operand_get(&task->in[3], row * keys + j).f;
            blind &= scores[j].f == -INFINITY;
        }
        if (!blind)
            tbi_reference_softmax_line(scores, seen);
        for (int64_t c = 0; c < width; c++)
            tbi_task_put(
                task, row * width + c,
                blind ? zero
                      : add_products(TB_F64, zero, scores, v + first * width + c, width, seen));
    }
}
