#include "graph/counted/cuts.h"

#include "graph/builder/shorthand.h"

/* The node */

tb_value tbi_cut_node(tb_graph *graph, tb_value padded, const tb_value *sizes) {
    const tbi_node *whole = tbi_node_of(graph, padded);
    tb_value inputs[1 + TBI_MAX_RANK] = {padded};
    tbi_node node = tbi_node_start(OP_CUT, whole->dtype, &whole->shape, 1, inputs);
    for (int i = 0; i < whole->shape.rank; i++) {
        if (!sizes[i])
            continue;
        inputs[node.input_count++] = sizes[i];
        node.attr.reduce.axes |= (int64_t)1 << i;
    }
    return node.attr.reduce.axes ? tbi_add_node(graph, &node) : padded;
}

void tbi_cut_sizes(const tbi_node *cut, tb_value sizes[TBI_MAX_RANK]) {
    for (int i = 0, next = 1; i < TBI_MAX_RANK; i++)
        sizes[i] = cut->attr.reduce.axes >> i & 1 ? cut->inputs[next++] : TB_NO_VALUE;
}

tb_value tbi_pack_corner(tb_graph *graph, tb_value padded, const tb_value *sizes) {
    const tbi_shape shape = shape_of(graph, padded);
    int last = (int)shape.rank - 1;
    while (last > 0 && !sizes[last])
        last--;
    bool is_packed = true;
    for (int i = 0; i < last; i++)
        is_packed &= shape.dims[i] == 1;
    if (is_packed || !count_of(graph, padded))
        return flat(graph, padded);
    /* The axes after the last cut one move together, as rows. */
    const int64_t rows = tbi_shape_span(&shape, 0, last + 1);
    tb_value rest = tb_arange(graph, rows), row = whole(graph, 0);
    for (int i = last; i >= 0; i--) {
        const tb_value size = sizes[i] ? sizes[i] : whole(graph, shape.dims[i]);
        const tb_value stride = whole(graph, tbi_shape_span(&shape, i + 1, last + 1));
        row = add(graph, row, mul(graph, i ? binary(graph, TB_FMOD, rest, size) : rest, stride));
        rest = binary(graph, TB_DIV_TRUNC, rest, size);
    }
    padded = reshape(graph, padded, TBI_SHAPE(rows, -1));
    return flat(graph, tb_take(graph, padded, clamp_index(graph, row, rows), 0));
}

/* Between cuts and padded values */

/* The builder's own sizes can be traced. One from a copied graph may not be, or not to a bound that
 * the padded axis of `most` elements has room for. */
static tbi_size size_from(tb_graph *graph, tb_value value, int64_t most) {
    tbi_size traced[TBI_MOST_TRACED];
    if (tbi_trace_sizes(graph, value, traced) && tbi_size_least(graph, traced[0]) >= 0 &&
        tbi_size_most(graph, traced[0]) <= most)
        return traced[0];
    return tbi_fixed(tbi_max(tbi_min(fetch_int(graph, value), most), 0));
}

tbi_sizes tbi_sizes_of(tb_graph *graph, tb_value x) {
    const tbi_node *node = tbi_node_of(graph, x);
    const int64_t axes = tbi_cut_axes(node);
    tbi_sizes sizes = {.rank = (int)node->shape.rank};
    for (int i = 0, next = 1; i < sizes.rank; i++)
        sizes.dims[i] = axes >> i & 1 ? size_from(graph, node->inputs[next++], node->shape.dims[i])
                                      : tbi_fixed(node->shape.dims[i]);
    return sizes;
}

static tb_value under_bound(tb_graph *graph, tb_value padded, int axis, tbi_size size) {
    const int64_t most = tbi_size_most(graph, size);
    if (tbi_building(graph) && most > tbi_node_of(graph, padded)->shape.dims[axis])
        return tbi_graph_fail(graph, TB_ERROR_INTERNAL, "a padded value is short of its bound");
    return tbi_slice(graph, padded, axis, 0, most, 1);
}

tb_value tbi_padded(tb_graph *graph, tb_value x) {
    if (!tbi_is_cut(graph, x))
        return x;
    const tbi_sizes sizes = tbi_sizes_of(graph, x);
    x = tbi_node_of(graph, x)->inputs[0];
    for (int i = 0; i < sizes.rank; i++)
        x = under_bound(graph, x, i, sizes.dims[i]);
    return x;
}

tb_value tbi_cut(tb_graph *graph, tb_value padded, const tbi_sizes *sizes) {
    tb_value values[TBI_MAX_RANK] = {TB_NO_VALUE};
    for (int i = 0; i < sizes->rank; i++) {
        if (sizes->dims[i].count)
            padded = under_bound(graph, padded, i, sizes->dims[i]);
        if (tbi_size_now(graph, sizes->dims[i]).count)
            values[i] = tbi_size_value(graph, sizes->dims[i]);
    }
    return tbi_cut_node(graph, padded, values);
}

void tbi_settle(tb_graph *graph, const char *name, tb_value x) {
    if (!tbi_is_cut(graph, x) || !tbi_building(graph))
        return;
    const tbi_sizes sizes = tbi_sizes_of(graph, x);
    for (int i = 0; i < sizes.rank; i++) {
        if (sizes.dims[i].count && !graph->hooks.fetch)
            tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                           "%s: the size of axis %d depends on an input, so it is not known while "
                           "building",
                           name, i);
        tbi_size_fetch(graph, sizes.dims[i]);
    }
    /* No node reads a cut yet, and the value under it comes before it, so the order holds. */
    tbi_view view;
    const tb_value source = tbi_source(graph, tbi_padded(graph, x), &view);
    const tbi_node *under = tbi_node_of(graph, source);
    tbi_node slice = tbi_node_start(OP_VIEW, under->dtype, &view.shape, 1,
                                    tbi_arena_copy(&graph->arena, &source, sizeof source));
    slice.attr.view = view;
    slice.count = tbi_shape_count(&view.shape);
    slice.constant = under->constant;
    slice.cheap = under->cheap;
    slice.form = tbi_form_of(&slice);
    if (slice.inputs)
        tbi_overwrite_node(graph, x, &slice);
    else
        tbi_graph_out_of_memory(graph);
}

/* Masks */

tb_value tbi_in_use(tb_graph *graph, const tbi_sizes *sizes, int64_t axes) {
    tb_value all = TB_NO_VALUE;
    for (int i = 0; i < sizes->rank; i++) {
        const tbi_size size = tbi_size_now(graph, sizes->dims[i]);
        if (!size.count || !(axes >> i & 1))
            continue;
        const tb_value places = positions(graph, tbi_size_most(graph, size), i, sizes->rank);
        const tb_value own = binary(graph, TB_LT, places, tbi_size_value(graph, size));
        all = all ? binary(graph, TB_AND, all, own) : own;
    }
    return all;
}

tb_value tbi_padded_with(tb_graph *graph, tb_value x, int64_t axes, tbi_scalar fill) {
    const tbi_sizes sizes = tbi_sizes_of(graph, x);
    const tb_value in_use = tbi_in_use(graph, &sizes, axes), padded = tbi_padded(graph, x);
    return in_use ? where(graph, in_use, padded, tbi_number(graph, dtype_of(graph, x), fill, false))
                  : padded;
}

/* Sizes of operands */

void tbi_spend(tb_graph *graph, const tbi_sizes *sizes, double work) {
    for (int i = 0; i < sizes->rank; i++) {
        double all = work;
        for (int k = 0; sizes->dims[i].count && k < sizes->rank; k++)
            all *= (double)tbi_size_most(graph, sizes->dims[k]);
        tbi_size_spend(graph, sizes->dims[i], all);
    }
}

void tbi_agree(tb_graph *graph, tbi_size a, tbi_size b) {
    if (tbi_size_match(graph, a, b))
        return;
    tbi_size_fetch(graph, a);
    tbi_size_fetch(graph, b);
}

void tbi_broadcast_sizes(tb_graph *graph, tbi_sizes *sizes, const tbi_sizes *other) {
    const tbi_size one = tbi_fixed(1);
    tbi_sizes both = {.rank = (int)tbi_max(sizes->rank, other->rank)};
    for (int back = 1; back <= both.rank; back++) {
        const tbi_size a = back <= sizes->rank ? sizes->dims[sizes->rank - back] : one;
        const tbi_size b = back <= other->rank ? other->dims[other->rank - back] : one;
        if (!tbi_size_same(graph, a, one) && !tbi_size_same(graph, b, one))
            tbi_agree(graph, a, b);
        both.dims[both.rank - back] = tbi_size_same(graph, a, one) ? b : a;
    }
    *sizes = both;
}

bool tbi_uncut_elementwise(tb_graph *graph, tbi_sizes *sizes, int count,
                           tb_value *const *operands) {
    bool any = false;
    for (int i = 0; i < count; i++)
        any |= tbi_is_cut(graph, *operands[i]);
    if (!any || !tbi_building(graph))
        return false;
    sizes->rank = 0;
    for (int i = 0; i < count; i++) {
        const tbi_sizes own = tbi_sizes_of(graph, *operands[i]);
        tbi_broadcast_sizes(graph, sizes, &own);
    }
    tbi_spend(graph, sizes, TBI_WORK_OF_AN_ELEMENT);
    for (int i = 0; i < count; i++)
        *operands[i] = tbi_padded(graph, *operands[i]);
    return true;
}

bool tbi_uncut_along(tb_graph *graph, tbi_sizes *sizes, int64_t axes, double work, tb_value *x) {
    if (!tbi_is_cut(graph, *x) || !tbi_building(graph))
        return false;
    *sizes = tbi_sizes_of(graph, *x);
    for (int i = 0; i < sizes->rank; i++)
        if (!(axes >> i & 1))
            sizes->dims[i] = tbi_fixed(tbi_size_fetch(graph, sizes->dims[i]));
    tbi_spend(graph, sizes, work + TBI_WORK_OF_AN_ELEMENT);
    *x = tbi_padded(graph, *x);
    return true;
}
