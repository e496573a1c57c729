/* The grouped product of a mixture of experts. The groups' sizes are data, so shapes cannot follow
 * them. Both decompositions have fixed shapes, and still multiply a row by one expert alone. */
#include "graph/builder/experts.h"

#include "graph/builder/shorthand.h"

/* Up to so many rows a group, reading each row's weights is less work than copying them. */
enum { FEW_ROWS = 4 };

tb_value tb_grouped_matmul(tb_graph *g, tb_value x, tb_value weights, tb_value ends) {
    const char *name = "grouped_matmul";
    if (!tbi_accept_floats(g, name, &x) || !tbi_accept_floats(g, name, &weights))
        return TB_NO_VALUE;
    const tbi_shape in = shape_of(g, x), all = shape_of(g, weights);
    if (in.rank != 2 || all.rank != 3 || !all.dims[0] || all.dims[1] != in.dims[1])
        return TBI_REJECT(g, "%s: weights of shape %s do not fit rows of shape %s", name,
                          TBI_SHAPE_TEXT(all), TBI_SHAPE_TEXT(in));
    const int64_t rows = in.dims[0], groups = all.dims[0];
    const tbi_shape result = TBI_SHAPE(rows, all.dims[2]);
    if (!tbi_accept_operand(g, name, "ends", ends, TBI_SHAPE(groups)) ||
        !tbi_accept_shape(g, name, &result))
        return TB_NO_VALUE;
    if (!tbi_is_integer(dtype_of(g, ends)))
        return TBI_REJECT(g, "%s: the ends are %s, not integers", name,
                          tb_dtype_name(dtype_of(g, ends)));
    const tb_dtype dtype = tbi_promote(g, name, 2, (tb_value[]){x, weights});
    ends = tb_scan(g, TB_MAX, clamp_index(g, ends, rows + 1), 0);
    const tb_value y = tbi_grouped_matmul(g, cast(g, x, dtype), cast(g, weights, dtype), ends);
    const tb_value used = binary(g, TB_LT, positions(g, rows, 0, 2), pick(g, ends, 0, groups - 1));
    return where(g, used, y, real(g, 0));
}

static tb_value take(tb_graph *g, tb_value x, tb_value indices) {
    return tb_take(g, x, clamp_index(g, indices, dim(g, x, 0)), 0);
}

/* Whether the weights lie in memory as [groups, n, k], as those of a linear layer do. */
static bool lies_transposed(tb_graph *g, tb_value weights) {
    tbi_view view;
    tbi_source(g, weights, &view);
    return view.strides[1] == 1;
}

/* For few rows, as in decoding. The gather, the products and their sums fuse into one loop. */
static tb_value row_by_row(tb_graph *g, tb_value x, tb_value weights, tb_value group) {
    const bool turned = lies_transposed(g, weights);
    weights = widen(g, take(g, turned ? transposed(g, weights) : weights, group));
    const tb_value products = mul(g, weights, insert_axis(g, widen(g, x), turned ? 1 : 2));
    return cast_like(g, reduce(g, TB_SUM, products, turned ? 2 : 1, false), x);
}

/* Pads each group to whole blocks of the groups' mean size, which at most doubles the rows. The
 * blocks are then one batched product, each with a copy of its group's weights. */
static tb_value block_by_block(tb_graph *g, tb_value x, tb_value weights, tb_value ends,
                               tb_value group) {
    const int64_t rows = dim(g, x, 0), groups = dim(g, weights, 0);
    const int64_t size = tbi_round_up(tbi_ceil_div(rows, groups), 8);
    const tb_value block = tb_arange(g, (rows + groups * (size - 1)) / size), each = whole(g, size);
    const tb_value starts = tbi_pad(g, ends, (int64_t[]){1}, (int64_t[]){0}, (tbi_scalar){0});
    const tb_value sizes = sub(g, join(g, ends, int_vector(g, 1, &rows), 0), starts);
    const tb_value blocks = binary(g, TB_DIV_TRUNC, add(g, sizes, whole(g, size - 1)), each);
    const tb_value block_ends = tb_scan(g, TB_SUM, blocks, 0);
    /* How far the padding moves the rows of each group. */
    const tb_value shifts = sub(g, mul(g, sub(g, block_ends, blocks), each), starts);

    const tb_value owner = tb_searchsorted(g, block_ends, block, true);
    const tb_value first = sub(g, mul(g, block, each), take(g, shifts, owner));
    const tb_value padded = take(g, x, add(g, along(g, first, 0, 2), tb_arange(g, size)));
    weights = lies_transposed(g, weights) ? transposed(g, take(g, transposed(g, weights), owner))
                                          : take(g, weights, owner);
    tb_value y = tbi_matmul(g, padded, weights);
    y = reshape(g, y, TBI_SHAPE(count_of(g, block) * size, dim(g, y, 2)));
    return take(g, y, add(g, tb_arange(g, rows), take(g, shifts, group)));
}

tb_value tbi_decompose_grouped_matmul(tb_graph *g, const tbi_node *node) {
    const tb_value x = node->inputs[TBI_DATA], weights = node->inputs[TBI_WEIGHTS];
    const int64_t rows = dim(g, x, 0), groups = dim(g, weights, 0);
    /* The last group takes all rows that are left, so its end does not count. */
    const tb_value ends =
        groups > 1 ? slice(g, node->inputs[TBI_GROUP_ENDS], 0, 0, groups - 1) : TB_NO_VALUE;
    if (!ends)
        return tbi_matmul(g, x, pick(g, weights, 0, 0));
    const tb_value group = tb_searchsorted(g, ends, tb_arange(g, rows), true);
    return rows <= FEW_ROWS * groups ? row_by_row(g, x, weights, group)
                                     : block_by_block(g, x, weights, ends, group);
}
