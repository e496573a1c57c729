/* Follows the elements of a list of integers back through the ops that made it, to counts and
 * constants. ONNX's `Concat(Gather(Shape(x), 0), [4])` so becomes the sizes n and 4 again. */
#include "graph/builder/shorthand.h"
#include "graph/counted/sizes.h"
#include "graph/fault.h"

/* The walk keeps no table, so a limit on the nodes that it visits keeps it quick and shallow. */
enum { MOST_VISITS = 96 };
/* An element with wider bounds, such as any i32, is no use as a size. */
enum { WIDEST_BOUND = 1 << 30 };

typedef struct tracer {
    tb_graph *graph;
    int visits_left;
} tracer;

static bool trace(tracer *t, tb_value value, int64_t index, tbi_size *size);

static bool trace_concat(tracer *t, const tbi_node *node, int64_t index, tbi_size *size) {
    const int64_t axis = node->attr.along.axis;
    const tbi_along whole = tbi_along_axis(&node->shape, axis);
    const int64_t line = whole.length * whole.inner;
    int64_t at = index % line;
    for (const tb_value *part = node->inputs;; part++) {
        const int64_t own = dim(t->graph, *part, axis) * whole.inner;
        if (at < own)
            return trace(t, *part, index / line * own + at, size);
        at -= own;
    }
}

static bool trace_gather(tracer *t, const tbi_node *node, int64_t index, tbi_size *size) {
    const int64_t length = count_of(t->graph, node->inputs[TBI_DATA]);
    tbi_size at;
    return node->shape.rank == 1 && trace(t, node->inputs[TBI_INDICES], index, &at) && !at.count &&
           at.factor >= -length && at.factor < length &&
           trace(t, node->inputs[TBI_DATA], at.factor + (at.factor < 0 ? length : 0), size);
}

/* With no fetch, which tbi_size_apply would make for numbers that are out of the ordinary. */
static bool apply(tracer *t, tbi_op op, tbi_size a, tbi_size b, tbi_size *size) {
    const tb_graph *g = t->graph;
    const bool divides = op == OP_DIV_TRUNC || op == OP_DIV_FLOOR || op == OP_REMAINDER;
    const bool grows = op == OP_ADD || op == OP_SUB || op == OP_MUL;
    const double first = fmax(-(double)tbi_size_least(g, a), (double)tbi_size_most(g, a));
    const double second = fmax(-(double)tbi_size_least(g, b), (double)tbi_size_most(g, b));
    if ((divides && (tbi_size_least(g, a) < 0 || tbi_size_least(g, b) < 1)) ||
        ((grows || divides) && (first + 1) * (second + 1) > (double)TBI_MAX_COUNT))
        return false;
    *size = tbi_size_apply(t->graph, op, a, b);
    return true;
}

static bool trace_reduce(tracer *t, const tbi_node *node, tbi_size *size) {
    const int64_t length = count_of(t->graph, node->inputs[0]);
    bool traced = node->count == 1 && length && length <= TBI_MOST_TRACED &&
                  trace(t, node->inputs[0], 0, size);
    tbi_size next;
    for (int64_t i = 1; traced && i < length; i++)
        traced = trace(t, node->inputs[0], i, &next) &&
                 apply(t, tbi_op_of_reduction(node->attr.reduce.op), *size, next, size);
    return traced;
}

static bool trace_scalar_op(tracer *t, const tbi_node *node, int64_t index, tbi_size *size) {
    tbi_size in[3] = {{0}};
    for (int i = 0; i < node->input_count; i++)
        if (!trace(t, node->inputs[i], index, &in[i]))
            return false;
    const bool is_bool = node->dtype == TB_BOOL;
    switch (node->op) {
    case OP_COPY:
    case OP_CAST: *size = in[0]; return !is_bool || apply(t, OP_NE, in[0], tbi_fixed(0), size);
    case OP_WHERE: *size = tbi_size_choose(t->graph, in[0], in[1], in[2]); return true;
    case OP_NEG: return apply(t, OP_SUB, tbi_fixed(0), in[0], size);
    case OP_NOT: return is_bool && apply(t, OP_EQ, in[0], tbi_fixed(0), size);
    case OP_AND: return is_bool && apply(t, OP_MINIMUM, in[0], in[1], size);
    case OP_OR: return is_bool && apply(t, OP_MAXIMUM, in[0], in[1], size);
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV_TRUNC:
    case OP_DIV_FLOOR:
    case OP_REMAINDER:
    case OP_MINIMUM:
    case OP_MAXIMUM: return apply(t, node->op, in[0], in[1], size);
    default:
        return tbi_ops[node->op].rule == TBI_PREDICATE && node->input_count == 2 &&
               apply(t, node->op, in[0], in[1], size);
    }
}

static bool trace_op(tracer *t, const tbi_node *node, int64_t index, tbi_size *size) {
    switch (node->op) {
    case OP_CONCAT: return trace_concat(t, node, index, size);
    case OP_GATHER: return trace_gather(t, node, index, size);
    case OP_REDUCE: return trace_reduce(t, node, size);
    default:
        return tbi_ops[node->op].op_class == TBI_SCALAR && trace_scalar_op(t, node, index, size);
    }
}

/* Whether the dtype holds the size without wrapping. */
static bool holds(const tb_graph *graph, tb_dtype dtype, tbi_size size) {
    const int64_t least = tbi_size_least(graph, size), most = tbi_size_most(graph, size);
    return dtype == TB_I64 || (least >= tbi_reduce_identity(TB_MAX, dtype).i &&
                               most <= (int64_t)(tbi_reduce_identity(TB_MIN, dtype).u & INT64_MAX));
}

static bool trace(tracer *t, tb_value value, int64_t index, tbi_size *size) {
    tb_graph *graph = t->graph;
    tbi_view view;
    value = tbi_source(graph, value, &view);
    index = tbi_view_at(&view, index);
    const tbi_node *node = tbi_node_of(graph, value);
    if (!tbi_building(graph) || !(tbi_is_integer(node->dtype) || node->dtype == TB_BOOL))
        return false;
    if (node->constant) {
        const void *elements = node->cheap ? tb_value_fetch(graph, value) : NULL;
        *size = tbi_fixed(elements ? tbi_scalar_load(node->dtype, elements, index).i : 0);
        return elements && holds(graph, node->dtype, *size);
    }
    const int known = tbi_find_count(graph, value, index);
    if (known) {
        *size = tbi_size_now(graph, (tbi_size){1, known});
        return true;
    }
    if (t->visits_left-- > 0 && trace_op(t, node, index, size) && holds(graph, node->dtype, *size))
        return true;
    const tbi_interval bounds = tbi_bounds_of(graph, value);
    if (bounds.low < -WIDEST_BOUND || bounds.high > WIDEST_BOUND)
        return false;
    *size = tbi_add_count(graph, value, index, (int64_t)bounds.low, (int64_t)bounds.high);
    return true;
}

bool tbi_trace_sizes(tb_graph *graph, tb_value list, tbi_size sizes[TBI_MOST_TRACED]) {
    const tbi_node *node = tbi_node_of(graph, list);
    bool traced = node->op != OP_CUT && node->count <= TBI_MOST_TRACED;
    for (int64_t i = 0; traced && i < node->count; i++)
        traced = trace(&(tracer){graph, MOST_VISITS}, list, i, &sizes[i]);
    return traced && tbi_building(graph);
}

static bool may_hold_counts(const tb_graph *graph, const tbi_node *node) {
    return graph->counts && !node->constant && node->count;
}

tb_value tbi_fold_sizes(tb_graph *graph, tb_value value) {
    const tbi_node *node = tbi_node_of(graph, value);
    tbi_size sizes[TBI_MOST_TRACED] = {0};
    if (!may_hold_counts(graph, node) || !tbi_trace_sizes(graph, value, sizes))
        return value;
    int64_t elements[TBI_MOST_TRACED];
    for (int64_t i = 0; i < node->count; i++) {
        if (sizes[i].count)
            return value;
        tbi_scalar_store(node->dtype, elements, i, (tbi_scalar){.i = sizes[i].factor});
    }
    return tbi_constant(graph, node->dtype, &node->shape, elements, false);
}

void tbi_note_fetched(tb_graph *graph, tb_value value, const void *elements) {
    const tbi_node *node = tbi_node_of(graph, value);
    tbi_size sizes[TBI_MOST_TRACED] = {0};
    if (!may_hold_counts(graph, node) || !tbi_trace_sizes(graph, value, sizes))
        return;
    for (int64_t i = 0; i < node->count; i++) {
        const int64_t element = tbi_scalar_load(node->dtype, elements, i).i;
        tbi_size_narrow(graph, sizes[i], element, element);
    }
}
