#include "graph/builder/builder.h"

#include "base/ints.h"
#include "graph/counted/ops.h"
#include "graph/reference.h"

bool tbi_accept_status(tb_graph *graph, const char *name, tb_status status) {
    if (status != TB_OK && tbi_building(graph))
        tbi_graph_fail(graph, status, "%s: %s", name, tb_last_error());
    return tbi_building(graph);
}

bool tbi_accept_shape(tb_graph *graph, const char *name, const tbi_shape *shape) {
    return tbi_accept_status(graph, name, tbi_shape_check((int)shape->rank, shape->dims));
}

bool tbi_accept_dtype(tb_graph *graph, const char *name, tb_dtype dtype) {
    if (tbi_building(graph) && !tb_dtype_size(dtype))
        return TBI_REJECT(graph, "%s: %d is not a dtype", name, (int)dtype);
    return tbi_building(graph);
}

const tbi_node *tbi_accept(tb_graph *graph, const char *name, tb_value value) {
    if (!tbi_building(graph))
        return NULL;
    if (tbi_is_cut(graph, value))
        tbi_settle(graph, name, value);
    if (tbi_node_of(graph, value) != &tbi_no_node)
        return tbi_building(graph) ? tbi_node_of(graph, value) : NULL;
    if (value > 0 && value < graph->nodes.count)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                       "%s: a value is used outside its loop or branch; make it a result", name);
    else if (value)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: %d is not a value of this graph", name,
                       value);
    else
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: an operand is missing", name);
    return NULL;
}

const tbi_node *tbi_accept_real(tb_graph *graph, const char *name, tb_value value) {
    const tbi_node *node = tbi_accept(graph, name, value);
    if (!node || tbi_is_real(node->dtype))
        return node;
    tbi_graph_fail(graph, TB_ERROR_UNSUPPORTED, "%s: %s can be moved%s, but not computed with",
                   name, tb_dtype_name(node->dtype), tbi_is_fp8(node->dtype) ? " and cast" : "");
    return NULL;
}

const tbi_node *tbi_accept_tensor(tb_graph *graph, const char *name, tb_value *value) {
    const tbi_node *node = tbi_accept(graph, name, *value);
    if (!node || !node->weak)
        return node;
    *value = tbi_convert(graph, *value, tbi_is_float(node->dtype) ? TB_F32 : node->dtype);
    return tbi_accept(graph, name, *value);
}

const tbi_node *tbi_accept_real_tensor(tb_graph *graph, const char *name, tb_value *value) {
    return tbi_accept_real(graph, name, *value) ? tbi_accept_tensor(graph, name, value) : NULL;
}

const tbi_node *tbi_accept_floats(tb_graph *graph, const char *name, tb_value *x) {
    const tbi_node *node = tbi_accept_real_tensor(graph, name, x);
    if (!node || tbi_is_float(node->dtype))
        return node;
    tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: not defined for %s", name,
                   tb_dtype_name(node->dtype));
    return NULL;
}

bool tbi_accept_operand(tb_graph *graph, const char *name, const char *role, tb_value value,
                        tbi_shape shape) {
    const tbi_node *node = tbi_accept_real(graph, name, value);
    if (node && !tbi_shape_equal(&node->shape, &shape))
        return TBI_REJECT(graph, "%s: the %s must have shape %s, not %s", name, role,
                          TBI_SHAPE_TEXT(shape), TBI_SHAPE_TEXT(node->shape));
    return node != NULL;
}

bool tbi_accept_axis(tb_graph *graph, const char *name, int64_t rank, int64_t *axis) {
    if (*axis < -rank || *axis >= rank)
        return TBI_REJECT(graph, "%s: axis %" PRId64 " is out of range for rank %" PRId64, name,
                          *axis, rank);
    *axis += *axis < 0 ? rank : 0;
    return tbi_building(graph);
}

static int64_t size_from_end(const tbi_shape *shape, int64_t back) {
    return back <= shape->rank ? shape->dims[shape->rank - back] : 1;
}

bool tbi_broadcast(tb_graph *graph, const char *name, tbi_shape *shape, const tbi_shape *other) {
    tbi_shape both = {.rank = tbi_max(shape->rank, other->rank)};
    for (int64_t back = 1; back <= both.rank; back++) {
        int64_t a = size_from_end(shape, back), b = size_from_end(other, back);
        if (a != b && a != 1 && b != 1)
            return TBI_REJECT(graph, "%s: shapes %s and %s do not broadcast", name,
                              TBI_SHAPE_TEXT(*shape), TBI_SHAPE_TEXT(*other));
        both.dims[both.rank - back] = a == 1 ? b : a;
    }
    *shape = both;
    return tbi_accept_shape(graph, name, shape);
}

bool tbi_expands_to(const tbi_shape *from, const tbi_shape *to) {
    bool fits = from->rank <= to->rank;
    for (int64_t back = 1; back <= from->rank; back++)
        fits &=
            size_from_end(from, back) == 1 || size_from_end(from, back) == size_from_end(to, back);
    return fits;
}

static int kind_of(tb_dtype dtype) {
    return tbi_is_float(dtype) ? 3 : tbi_is_integer(dtype) ? 2 : dtype == TB_BOOL ? 1 : 0;
}

/* The least dtype that holds both, which u64 and a signed integer lack. */
static tb_dtype join(tb_dtype a, tb_dtype b) {
    if (kind_of(a) != kind_of(b))
        return kind_of(a) > kind_of(b) ? a : b;
    if (a != b && tbi_is_half(a) && tbi_is_half(b))
        return TB_F32;
    tb_dtype wider = a > b ? a : b, other = a > b ? b : a;
    if (tbi_is_signed(a) == tbi_is_signed(b) ||
        tb_dtype_size(tbi_is_signed(a) ? a : b) > tb_dtype_size(tbi_is_signed(a) ? b : a))
        return wider;
    switch (tbi_is_signed(wider) ? other : wider) {
    case TB_U8: return TB_I16;
    case TB_U16: return TB_I32;
    case TB_U32: return TB_I64;
    default: return TB_DTYPE_NONE;
    }
}

tb_dtype tbi_promote(tb_graph *graph, const char *name, int count, const tb_value *values) {
    enum { DIMENSIONED, RANK_0, NUMBER, TIERS };
    tb_dtype tiers[TIERS] = {TB_DTYPE_NONE};
    for (int i = 0; i < count; i++) {
        if (!values[i])
            continue;
        const tbi_node *node = tbi_accept_real(graph, name, values[i]);
        if (!node)
            return TB_DTYPE_NONE;
        tb_dtype *tier = &tiers[node->weak ? NUMBER : node->shape.rank ? DIMENSIONED : RANK_0];
        tb_dtype joined = join(*tier, node->weak && node->dtype == TB_F64 ? TB_F32 : node->dtype);
        if (!joined) {
            tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: no dtype holds both %s and %s", name,
                           tb_dtype_name(*tier), tb_dtype_name(node->dtype));
            return TB_DTYPE_NONE;
        }
        *tier = joined;
    }
    /* A later tier counts only if it is of a higher kind. */
    tb_dtype dtype = TB_DTYPE_NONE;
    for (int i = 0; i < TIERS; i++)
        if (kind_of(tiers[i]) > kind_of(dtype))
            dtype = tiers[i];
    return dtype;
}

tb_value tbi_convert(tb_graph *graph, tb_value x, tb_dtype dtype) {
    const tbi_node *node = tbi_node_of(graph, x);
    if (node->op == OP_CONSTANT && node->shape.rank == 0 && (node->weak || node->dtype != dtype)) {
        tbi_scalar value = tbi_scalar_load(node->dtype, node->data, 0);
        return tbi_number(graph, dtype, tbi_scalar_cast(value, node->dtype, dtype), false);
    }
    if (node->weak && node->dtype == dtype)
        return tbi_apply(graph, OP_COPY, dtype, x, TB_NO_VALUE);
    return tbi_cast(graph, x, dtype);
}

tb_value tbi_widen(tb_graph *graph, tb_value x, tb_dtype dtype) {
    tb_dtype wide = tbi_compute_dtype(dtype);
    return tbi_compute_dtype(tbi_node_of(graph, x)->dtype) == wide ? x
                                                                   : tbi_convert(graph, x, wide);
}

bool tbi_known_number(tb_graph *graph, tb_value x, tb_dtype dtype, tbi_scalar *number) {
    const tbi_node *node = tbi_node_of(graph, x);
    const void *data = node->cheap && node->count == 1 ? tbi_reference_fold(graph, x) : NULL;
    if (data)
        *number = tbi_scalar_cast(tbi_scalar_load(node->dtype, data, 0), node->dtype, dtype);
    return data != NULL;
}

tb_value tbi_apply(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b) {
    if (b)
        b = tbi_expand(graph, b, &tbi_node_of(graph, a)->shape);
    return tbi_scalar_op(graph, op, dtype, a, b, TB_NO_VALUE);
}

tb_value tbi_apply_number(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, double b) {
    return tbi_scalar_op(graph, op, dtype, a, tbi_number_like(graph, a, b), TB_NO_VALUE);
}

tb_value tbi_lay_along(tb_graph *graph, tb_value vector, const tbi_shape *shape, int64_t axis) {
    tbi_view view = {.shape = *shape};
    view.strides[axis] = 1;
    return tbi_view_of(graph, vector, &view);
}

tb_value tbi_fresh(tb_graph *graph, tb_value x) {
    const tbi_node *source = tbi_node_of(graph, tbi_source(graph, x, NULL));
    return source->op == OP_INPUT ? tbi_apply(graph, OP_COPY, source->dtype, x, TB_NO_VALUE) : x;
}

tb_value tbi_mean(tb_graph *graph, tb_dtype dtype, tb_value x, int64_t axes) {
    const tbi_shape *shape = &tbi_node_of(graph, x)->shape;
    int64_t length = 1;
    for (int i = 0; i < shape->rank; i++)
        length *= axes >> i & 1 ? shape->dims[i] : 1;
    tb_value sum = tbi_reduce(graph, TB_SUM, tbi_compute_dtype(dtype), x, axes);
    return tbi_apply_number(graph, OP_DIV, dtype, sum, (double)length);
}
