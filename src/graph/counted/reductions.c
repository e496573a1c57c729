/* Sums over axes whose sizes depend on data: the padding is filled with what changes nothing. */
#include "graph/builder/shorthand.h"
#include "graph/counted/ops.h"

static tbi_scalar neutral_for(tb_reduce_op op, tb_dtype dtype) {
    switch (op) {
    case TB_PROD:
    case TB_ALL: return tbi_reduce_identity(TB_PROD, dtype);
    case TB_MAX:
    case TB_ARGMAX: return tbi_reduce_identity(TB_MAX, dtype);
    case TB_MIN:
    case TB_ARGMIN: return tbi_reduce_identity(TB_MIN, dtype);
    default: return tbi_reduce_identity(TB_SUM, dtype);
    }
}

tb_value tbi_counted_reduce(tb_graph *g, tb_reduce_op op, tb_value x, int count,
                            const int64_t *axes, bool keep_dims) {
    const bool finds = op == TB_ARGMAX || op == TB_ARGMIN;
    const tbi_sizes from = tbi_sizes_of(g, x);
    int64_t reduced = axes ? 0 : -1;
    for (int i = 0; axes && i < count; i++)
        reduced |= tbi_axis_bit(g, x, axes[i]);
    tbi_spend(g, &from, TBI_WORK_OF_AN_ELEMENT);
    tbi_sizes sizes = {0};
    tbi_size terms = tbi_fixed(1);
    for (int i = 0, seen = 0; i < from.rank; i++) {
        const bool is_reduced = reduced >> i & 1;
        if (keep_dims || !is_reduced)
            sizes.dims[sizes.rank++] = is_reduced ? tbi_fixed(1) : from.dims[i];
        /* A position is counted over the reduced axes, so only the first of them may be padded. */
        if (is_reduced && finds && seen++)
            tbi_size_fetch(g, from.dims[i]);
        if (is_reduced && (finds || op == TB_MEAN))
            terms = tbi_size_apply(g, OP_MUL, terms, from.dims[i]);
    }
    const tb_dtype dtype = dtype_of(g, x);
    x = tbi_padded_with(g, x, reduced, neutral_for(op, dtype));
    terms = tbi_size_now(g, terms);
    if (op == TB_MEAN && terms.count && tbi_is_float(dtype)) {
        const tb_value sum = tb_reduce(g, TB_SUM, widen(g, x), count, axes, keep_dims);
        const tb_value mean = divide(g, sum, cast_like(g, tbi_size_value(g, terms), sum));
        return tbi_cut(g, cast(g, mean, dtype), &sizes);
    }
    x = tb_reduce(g, op, x, count, axes, keep_dims);
    if (finds && terms.count && !tbi_size_least(g, terms))
        x = tb_check(g, x, binary(g, TB_GT, tbi_size_value(g, terms), whole(g, 0)),
                     op == TB_ARGMAX ? "argmax: there are no elements along the axes"
                                     : "argmin: there are no elements along the axes");
    return tbi_cut(g, x, &sizes);
}

tb_value tbi_counted_softmax(tb_graph *g, tb_value x, int axis,
                             tb_value (*softmax)(tb_graph *, tb_value, int)) {
    const tbi_sizes sizes = tbi_sizes_of(g, x);
    tbi_spend(g, &sizes, 4 * TBI_WORK_OF_AN_ELEMENT);
    x = tbi_padded_with(g, x, tbi_axis_bit(g, x, axis), neutral_for(TB_MAX, dtype_of(g, x)));
    return tbi_cut(g, softmax(g, x, axis), &sizes);
}

tb_value tbi_counted_matmul(tb_graph *g, tb_value a, tb_value b) {
    const tbi_sizes left = tbi_sizes_of(g, a), right = tbi_sizes_of(g, b);
    if (!left.rank || !right.rank)
        return tb_matmul(g, tbi_padded(g, a), tbi_padded(g, b));
    const int a_depth = left.rank - 1, b_depth = (int)tbi_max(right.rank - 2, 0);
    tbi_agree(g, left.dims[a_depth], right.dims[b_depth]);
    tbi_sizes sizes = left, batch = right;
    sizes.rank = (int)tbi_max(left.rank - 2, 0);
    batch.rank = b_depth;
    tbi_broadcast_sizes(g, &sizes, &batch);
    if (left.rank > 1)
        sizes.dims[sizes.rank++] = left.dims[left.rank - 2];
    if (right.rank > 1)
        sizes.dims[sizes.rank++] = right.dims[right.rank - 1];
    tbi_sizes products = sizes;
    products.dims[products.rank++] = left.dims[a_depth];
    tbi_spend(g, &products, 1);
    tbi_spend(g, &sizes, TBI_WORK_OF_AN_ELEMENT);
    /* Both, since zero times a NaN is a NaN. */
    a = tbi_padded_with(g, a, (int64_t)1 << a_depth, (tbi_scalar){0});
    b = tbi_padded_with(g, b, (int64_t)1 << b_depth, (tbi_scalar){0});
    return tbi_cut(g, tb_matmul(g, a, b), &sizes);
}
