/* The messages of faults, and the interval analysis that rules faults out. */
#include "graph/fault.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "graph/reference.h"

/* Of the axis that a GATHER or SCATTER indexes, or an ARGSORT sorts. */
static int64_t extent_of(const tb_graph *graph, const tbi_node *node) {
    return tbi_node_of(graph, node->inputs[0])->shape.dims[node->attr.along.axis];
}

tbi_fault_origin tbi_fault_origin_of(const tb_graph *graph, const tbi_node *node) {
    const bool indexes = node->op == OP_GATHER || node->op == OP_SCATTER;
    return (tbi_fault_origin){node->op, node->dtype, indexes ? extent_of(graph, node) : 0,
                              node->label, node->op == OP_CHECK ? node->data : NULL};
}

static tb_status describe(const tbi_fault_origin *node, tbi_fault fault) {
    if (node->op == OP_SPREAD)
        return tbi_fail(TB_ERROR_DATA, "repeat_interleave: %s",
                        fault.code == TBI_FAULT_NEGATIVE_COUNT
                            ? "a count is negative"
                            : "output_size is not the counts' sum");
    if (node->op != OP_CHECK)
        return tbi_fail(TB_ERROR_DATA, "%s: index %" PRId64 " is out of range for size %" PRId64,
                        tbi_ops[node->op].name, fault.element, node->extent);
    const char *message = node->message, *mark = strstr(message, "{}");
    if (!mark || node->dtype != TB_I64)
        return tbi_fail(TB_ERROR_DATA, "%s", message);
    return tbi_fail(TB_ERROR_DATA, "%.*s%" PRId64 "%s", (int)(mark - message), message,
                    fault.element, mark + 2);
}

tb_status tbi_fault_status(tbi_fault_origin origin, tbi_fault fault) {
    if (fault.code == TBI_FAULT_NONE)
        return TB_OK;
    tb_status status = describe(&origin, fault);
    return origin.label && *origin.label ? tbi_context(status, "node \"%.200s\"", origin.label)
                                         : status;
}

typedef tbi_interval interval;

/* The analysis keeps no table, so a limit on the nodes that it visits keeps it quick. */
typedef struct analysis {
    tb_graph *graph;
    int visits_left;
} analysis;

enum { MOST_VISITS = 256 };

static interval limits_of(tb_dtype dtype) {
    if (!tbi_is_integer(dtype))
        return dtype == TB_BOOL ? (interval){0, 1} : (interval){-INFINITY, INFINITY};
    double count = 2 * (double)((uint64_t)1 << (8 * tb_dtype_size(dtype) - 1));
    return tbi_is_signed(dtype) ? (interval){-count / 2, count / 2 - 1} : (interval){0, count - 1};
}

static interval join(interval a, interval b) {
    return (interval){fmin(a.low, b.low), fmax(a.high, b.high)};
}

static interval times(interval a, double factor) {
    return (interval){fmin(a.low * factor, a.high * factor), fmax(a.low * factor, a.high * factor)};
}

static interval of_constant(tb_graph *graph, tb_value value) {
    const tbi_node *node = tbi_node_of(graph, value);
    const void *elements = tbi_reference_fold(graph, value);
    if (!elements)
        return limits_of(node->dtype);
    interval all = {INFINITY, -INFINITY};
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar element = tbi_scalar_load(node->dtype, elements, i);
        double x = tbi_is_signed(node->dtype) ? (double)element.i : (double)element.u;
        all = join(all, (interval){x, x});
    }
    return all;
}

static interval of_binary(const tbi_node *node, interval a, interval b) {
    interval unknown = limits_of(node->dtype);
    switch (node->op) {
    case OP_ADD: return (interval){a.low + b.low, a.high + b.high};
    case OP_SUB: return (interval){a.low - b.high, a.high - b.low};
    case OP_MUL: return join(times(a, b.low), times(a, b.high));
    case OP_MINIMUM: return (interval){fmin(a.low, b.low), fmin(a.high, b.high)};
    case OP_MAXIMUM: return (interval){fmax(a.low, b.low), fmax(a.high, b.high)};
    case OP_FMOD: return a.low >= 0 && b.low > 0 ? (interval){0, b.high - 1} : unknown;
    case OP_REMAINDER: return b.low > 0 ? (interval){0, b.high - 1} : unknown;
    case OP_DIV_TRUNC:
    case OP_DIV_FLOOR:
        return a.low >= 0 && b.low > 0 ? (interval){0, floor(a.high / b.low)} : unknown;
    /* Strict comparisons stay true of numbers that were rounded to doubles. */
    case OP_LT: return (interval){a.high < b.low, 1};
    case OP_GE: return (interval){a.low + 1 > b.high, 1};
    case OP_AND: return node->dtype == TB_BOOL ? (interval){a.low * b.low, 1} : unknown;
    default: return unknown;
    }
}

static interval bounds_of(analysis *a, tb_value value);

static interval of_reduction(analysis *a, const tbi_node *node) {
    const int64_t terms = tbi_node_of(a->graph, node->inputs[0])->count / node->count;
    if (!terms || node->attr.reduce.op == TB_PROD)
        return limits_of(node->dtype);
    const interval each = bounds_of(a, node->inputs[0]);
    return node->attr.reduce.op == TB_SUM ? times(each, (double)terms) : each;
}

/* As if integers did not wrap. */
static interval of_node(analysis *a, const tbi_node *node) {
    const tb_value *in = node->inputs;
    switch (node->op) {
    case OP_IOTA: return (interval){0, (double)node->count - 1};
    case OP_ARGSORT: return (interval){0, (double)extent_of(a->graph, node) - 1};
    case OP_WHERE: return join(bounds_of(a, in[1]), bounds_of(a, in[2]));
    case OP_VIEW:
    case OP_COPY:
    case OP_CAST:
    case OP_CHECK:
    case OP_GATHER:
    case OP_SPREAD: return bounds_of(a, in[0]);
    case OP_REDUCE: return of_reduction(a, node);
    case OP_CONCAT: {
        interval all = bounds_of(a, in[0]);
        for (int i = 1; i < node->input_count; i++)
            all = join(all, bounds_of(a, in[i]));
        return all;
    }
    default:
        if (tbi_ops[node->op].arity == 2 && !tbi_is_float(tbi_node_of(a->graph, in[0])->dtype))
            return of_binary(node, bounds_of(a, in[0]), bounds_of(a, in[1]));
        return limits_of(node->dtype);
    }
}

static interval bounds_of(analysis *a, tb_value value) {
    const tbi_node *node = tbi_node_of(a->graph, value);
    interval limits = limits_of(node->dtype);
    /* Small constants and views are free, so that a clamp counts however much lies before it. */
    bool is_free = node->cheap || node->op == OP_VIEW;
    if (isinf(limits.high) || !node->count || (!is_free && a->visits_left-- <= 0))
        return limits;
    bool folds = node->cheap && node->op != OP_VIEW && node->op != OP_IOTA;
    interval found = folds ? of_constant(a->graph, value) : of_node(a, node);
    /* Past the dtype's limits a result may have wrapped, and past 2^53 doubles are not exact. Only
     * a minimum, a maximum or a mere move keeps a bound beside one that is so far out. */
    bool computes = node->op == OP_ADD || node->op == OP_SUB || node->op == OP_MUL ||
                    node->op == OP_CAST || node->op == OP_DIV_TRUNC || node->op == OP_DIV_FLOOR ||
                    (node->op == OP_REDUCE && node->attr.reduce.op == TB_SUM);
    bool exact = found.low >= fmax(limits.low, -0x1p52) && found.high <= fmin(limits.high, 0x1p52);
    return exact || !computes ? found : limits;
}

tbi_interval tbi_bounds_of(tb_graph *graph, tb_value value) {
    return bounds_of(&(analysis){graph, MOST_VISITS}, value);
}

bool tbi_always_holds(tb_graph *graph, tb_value condition) {
    return tbi_bounds_of(graph, condition).low >= 1;
}

static bool counts_can_fault(tb_graph *graph, const tbi_node *spread) {
    const tbi_node *node = tbi_node_of(graph, spread->inputs[1]);
    const int64_t *ends = node->cheap ? tbi_reference_fold(graph, spread->inputs[1]) : NULL;
    int64_t size = spread->shape.dims[spread->attr.along.axis];
    for (int64_t i = 0; ends && i < node->count; i++)
        if (tbi_fault_of_count(i ? ends[i - 1] : 0, ends[i], i == node->count - 1, size))
            return true;
    return !ends;
}

bool tbi_can_fault(tb_graph *graph, const tbi_node *node) {
    if (node->op == OP_CHECK)
        return !tbi_always_holds(graph, node->inputs[1]);
    if (node->op == OP_SPREAD)
        return counts_can_fault(graph, node);
    interval indices = tbi_bounds_of(graph, node->inputs[1]);
    double extent = (double)extent_of(graph, node);
    return indices.low < -extent || indices.high >= extent;
}

/* Whether the view only reshapes and broadcasts its source. */
static bool keeps_order(const tbi_view *view, int64_t source_count) {
    int64_t span = 1;
    for (int64_t i = view->shape.rank - 1; i >= 0; i--) {
        if (view->strides[i] && view->shape.dims[i] > 1 && view->strides[i] != span)
            return false;
        span *= view->strides[i] ? view->shape.dims[i] : 1;
    }
    return !view->offset && span == source_count;
}

/* How much an integer value grows from each element to the next along every line, or NaN if that is
 * not known. A line is a whole axis of `length`, whose elements are `stride` apart. */
static double slope_of(analysis *a, tb_value value, int64_t stride, int64_t length) {
    const tbi_node *node = tbi_node_of(a->graph, value);
    const tb_value *in = node->inputs;
    if (!stride || a->visits_left-- <= 0)
        return stride ? NAN : 0;
    switch (node->op) {
    case OP_IOTA: return (double)stride;
    case OP_VIEW:
        for (int64_t i = node->shape.rank - 1, span = 1; i >= 0; span *= node->shape.dims[i--])
            if (span == stride && node->shape.dims[i] == length &&
                keeps_order(&node->attr.view, tbi_node_of(a->graph, in[0])->count))
                return slope_of(a, in[0], node->attr.view.strides[i], length);
        return NAN;
    case OP_COPY:
    case OP_CHECK: return slope_of(a, in[0], stride, length);
    case OP_ADD: return slope_of(a, in[0], stride, length) + slope_of(a, in[1], stride, length);
    case OP_MINIMUM:
    case OP_MAXIMUM: {
        const interval x = bounds_of(a, in[0]), limit = bounds_of(a, in[1]);
        const bool is_idle = node->op == OP_MINIMUM ? x.high <= limit.low : x.low >= limit.high;
        return is_idle ? slope_of(a, in[0], stride, length) : NAN;
    }
    default: return NAN;
    }
}

bool tbi_scatters_apart(tb_graph *graph, const tbi_node *scatter) {
    const tb_value indices = scatter->inputs[1];
    const tbi_shape *shape = &tbi_node_of(graph, indices)->shape;
    const int64_t axis = scatter->attr.along.axis, length = shape->dims[axis];
    analysis a = {graph, MOST_VISITS};
    const interval places = bounds_of(&a, indices);
    if (places.low < 0 || places.high >= (double)extent_of(graph, scatter))
        return false;
    a.visits_left = MOST_VISITS;
    return length == 1 ||
           fabs(slope_of(&a, indices, tbi_shape_span(shape, axis + 1, shape->rank), length)) > 0;
}
