/* Gathers from constant tables, such as embeddings, in forms that need no copy of the table. */
#include "graph/reference.h"
#include "passes/rewrite.h"

tb_value tbi_gather_before_widening(tb_graph *g, const tbi_node *node) {
    enum { LEAST_COUNT = 1 << 15 };
    const tbi_node *cast = tbi_node_of(g, node->inputs[TBI_DATA]);
    if (cast->op != OP_CAST || !cast->constant || cast->count < LEAST_COUNT ||
        tb_dtype_size(tbi_node_of(g, cast->inputs[0])->dtype) >= tb_dtype_size(node->dtype))
        return TB_NO_VALUE;
    return tbi_cast(
        g, tbi_gather(g, cast->inputs[0], node->inputs[TBI_INDICES], node->attr.along.axis),
        node->dtype);
}

/* Whether the elements of a dense constant are `*first`, and then rise by `*step`. */
static bool is_progression(tb_graph *g, tb_value value, int64_t *first, int64_t *step) {
    enum { MOST_SCANNED = 1 << 16 };
    const tbi_node *node = tbi_node_of(g, value);
    *first = 0;
    *step = 1;
    if (node->op == OP_IOTA)
        return true;
    const void *all =
        node->cheap && node->count <= MOST_SCANNED ? tbi_reference_fold(g, value) : NULL;
    for (int64_t i = 0; all && i < node->count; i++) {
        const int64_t element = tbi_scalar_load(node->dtype, all, i).i;
        if (element < 0 || element > INT32_MAX)
            return false;
        *first = i == 0 ? element : *first;
        *step = i <= 1 ? element - *first : *step;
        if (element != *first + i * *step)
            return false;
    }
    return all != NULL;
}

tb_value tbi_gather_as_view(tb_graph *g, const tbi_node *node) {
    const int64_t axis = node->attr.along.axis;
    tbi_view table, places;
    int64_t first, step;
    const tb_value source = tbi_source(g, node->inputs[TBI_DATA], &table);
    if (!is_progression(g, tbi_source(g, node->inputs[TBI_INDICES], &places), &first, &step))
        return TB_NO_VALUE;
    places.offset = first + places.offset * step;
    for (int i = 0; i < places.shape.rank; i++)
        places.strides[i] *= places.shape.dims[i] > 1 ? step : 0;
    const tbi_bounds bounds = tbi_view_bounds(&places);
    if (bounds.least < 0 || bounds.end > table.shape.dims[axis])
        return TB_NO_VALUE;
    places.offset = table.offset + places.offset * table.strides[axis];
    for (int i = 0; i < places.shape.rank; i++)
        places.strides[i] =
            places.strides[i] * table.strides[axis] + (i == axis ? 0 : table.strides[i]);
    return tbi_view_of(g, source, &places);
}
