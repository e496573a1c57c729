/* Pooling. */
#include "graph/builder/shorthand.h"
#include "graph/builder/window.h"
#include "graph/counted/ops.h"

/* How many taps of each window lie before position `end`, if it starts at `starts`. */
static tb_value taps_before(tb_graph *graph, const tbi_window *window, int64_t axis,
                            tb_value starts, int64_t end) {
    int64_t step = window->dilation[axis];
    tb_value room = tb_binary(graph, TB_SUB, tb_int(graph, end + step - 1), starts);
    return tb_clamp(graph, tb_binary(graph, TB_DIV_TRUNC, room, tb_int(graph, step)),
                    tb_int(graph, 0), tb_int(graph, window->size[axis]));
}

/* How many taps of each output lie on the positions first <= p < end. These are nodes, because a
 * few bytes of a file can ask for billions of outputs. */
static tb_value tap_counts(tb_graph *graph, tb_dtype dtype, const tbi_window *window, int64_t axis,
                           int64_t first, int64_t end) {
    tb_value starts =
        tb_add(graph, tb_int(graph, -window->pad[axis]), tbi_iota(graph, window->out[axis]),
               tb_int(graph, window->stride[axis]));
    tb_value reached = taps_before(graph, window, axis, starts, end);
    tb_value skipped = taps_before(graph, window, axis, starts, first);
    return tbi_cast(graph, tb_binary(graph, TB_SUB, reached, skipped), dtype);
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
        int64_t last = (window->out[axis] - 1) * window->stride[axis] - window->pad[axis] +
                       (size - 1) * window->dilation[axis];
        if (first <= -window->pad[axis] && last < end)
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

/* Where in its picture each window has its last NaN, or else its first maximum, as in PyTorch. */
static tb_value places_of_maxima(tb_graph *g, tb_value x, const tbi_window *w) {
    tb_value maxima = tbi_pool(g, TB_MAX, dtype_of(g, x), x, w);
    tb_value places = tbi_window_places(g, w);
    int64_t area = w->in[0] * w->in[1] * w->in[2];
    tb_value none = whole(g, area), inside = binary(g, TB_LT, places, none);
    tb_value seen = tb_take(g, reshape(g, x, TBI_SHAPE(w->batch, area, w->channels)),
                            clamp_index(g, places, area), 1);
    tb_value best = reshape(g, maxima, TBI_SHAPE(w->batch, dim(g, places, 0), 1, w->channels));
    /* The least key wins. A NaN's is the complement of its place, which is negative. */
    tb_value nan_key = insert_axis(g, where(g, inside, unary(g, TB_NOT, places), none), 2);
    tb_value key = where(g, binary(g, TB_EQ, seen, best), insert_axis(g, places, 2), none);
    key = reduce(g, TB_MIN, where(g, unary(g, TB_ISNAN, seen), nan_key, key), 2, false);
    return reshape(g, binary(g, TB_MAXIMUM, key, unary(g, TB_NOT, key)), shape_of(g, maxima));
}

tb_value tb_pool(tb_graph *graph, tb_reduce_op op, tb_value x, const tb_pool_desc *desc) {
    tbi_sizes sizes;
    if (tbi_uncut_along(graph, &sizes, TBI_BATCH_AXIS, 0, &x))
        return tbi_cut(graph, tb_pool(graph, op, x, desc), &sizes);
    tb_pool_desc d;
    if (!tbi_accept_status(graph, "pool", tbi_struct_read(&d, sizeof d, desc, "tb_pool_desc")))
        return TB_NO_VALUE;
    if (op != TB_MAX && op != TB_SUM && op != TB_MEAN && op != TB_ARGMAX)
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
    x = op == TB_MEAN     ? mean_pool(graph, x, &window, after, d.count_padding)
        : op == TB_ARGMAX ? places_of_maxima(graph, x, &window)
                          : tbi_pool(graph, op, node->dtype, x, &window);
    return tbi_from_channels_last(graph, x, d.data_layout);
}
