/* Pooling. */
#include <stdlib.h>

#include "base/ints.h"
#include "graph/builder/window.h"

/* How many taps of output `o` lie on the positions first <= p < end. */
static int64_t taps_within(const tbi_window *window, int64_t axis, int64_t o, int64_t first,
                           int64_t end) {
    int64_t start = o * window->stride[axis] - window->pad[axis], step = window->dilation[axis];
    int64_t skipped = tbi_ceil_div(tbi_max(first - start, 0), step);
    int64_t reached = tbi_min(tbi_ceil_div(tbi_max(end - start, 0), step), window->size[axis]);
    return tbi_max(reached - skipped, 0);
}

static tb_value tap_counts(tb_graph *graph, tb_dtype dtype, const tbi_window *window, int64_t axis,
                           int64_t first, int64_t end) {
    void *counts = malloc((size_t)window->out[axis] * tb_dtype_size(dtype));
    if (!counts)
        return tbi_graph_fail(graph, TB_ERROR_MEMORY, "out of host memory");
    for (int64_t o = 0; o < window->out[axis]; o++)
        tbi_scalar_store(dtype, counts, o,
                         (tbi_scalar){.f = (double)taps_within(window, axis, o, first, end)});
    tb_value vector =
        tbi_constant(graph, dtype, &(tbi_shape){1, {window->out[axis]}}, counts, false);
    free(counts);
    return vector;
}

/* A window's count is a product over the axes, so one short vector an axis is enough. */
static tb_value mean_pool(tb_graph *graph, tb_value x, const tbi_window *window,
                          const int64_t *after, bool count_padding) {
    tb_dtype dtype = tbi_node_of(graph, x)->dtype, wide = tbi_compute_dtype(dtype);
    tb_value sum = tbi_pool(graph, TB_SUM, wide, x, window);
    const tbi_node *node = tbi_node_of(graph, sum);
    double whole = 1;
    int ragged = 0;
    tb_value counts[3];
    for (int64_t axis = 0; axis < 3 && sum && node->count; axis++) {
        int64_t first = count_padding ? -window->pad[axis] : 0, size = window->size[axis];
        int64_t end = window->in[axis] + (count_padding ? after[axis] : 0);
        if (taps_within(window, axis, 0, first, end) == size &&
            taps_within(window, axis, window->out[axis] - 1, first, end) == size)
            whole *= (double)size;
        else
            counts[ragged++] =
                tbi_lay_along(graph, tap_counts(graph, wide, window, axis, first, end),
                              &node->shape, axis - (4 - node->shape.rank));
    }
    if (whole > 1 || !ragged)
        sum = tbi_apply_number(graph, OP_DIV, ragged ? wide : dtype, sum, whole);
    while (ragged--)
        sum = tbi_apply(graph, OP_DIV, ragged ? wide : dtype, sum, counts[ragged]);
    return sum;
}

tb_value tb_pool(tb_graph *graph, tb_reduce_op op, tb_value x, const tb_pool_desc *desc) {
    tb_pool_desc d;
    if (!tbi_accept_status(graph, "pool", tbi_struct_read(&d, sizeof d, desc, "tb_pool_desc")))
        return TB_NO_VALUE;
    if (op != TB_MAX && op != TB_SUM && op != TB_MEAN)
        return TBI_REJECT(graph, "pool: cannot pool by tb_reduce_op %d", (int)op);
    x = tbi_to_channels_last(graph, "pool", x, d.data_layout);
    if (!x)
        return TB_NO_VALUE;
    const tbi_node *node = tbi_node_of(graph, x);
    if (node->dtype == TB_BOOL || (op == TB_MEAN && !tbi_is_float(node->dtype)))
        return TBI_REJECT(graph, "pool: not defined for %s", tb_dtype_name(node->dtype));
    tbi_window_request request = {"pool",   d.padding,  d.ceil_mode,  d.window,
                                  d.stride, d.dilation, d.pad_before, d.pad_after};
    tbi_window window;
    int64_t after[3];
    if (!tbi_window_start(graph, &request, &node->shape, &window, after) ||
        !tbi_window_slide(graph, &request, &node->shape, window.channels, &window, after))
        return TB_NO_VALUE;
    x = op == TB_MEAN ? mean_pool(graph, x, &window, after, d.count_padding)
                      : tbi_pool(graph, op, node->dtype, x, &window);
    return tbi_from_channels_last(graph, x, d.data_layout);
}
