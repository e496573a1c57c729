#include "graph/counted/sizes.h"

#include "base/hash_table.h"
#include "graph/builder/scope.h"
#include "graph/builder/shorthand.h"
#include "graph/fault.h"
#include "graph/reference.h"

typedef struct count {
    tb_value value;
    int64_t least, most;
    tbi_op op; /* by which it follows from `a` and `b`, or OP_NONE */
    tbi_size a, b;
    tbi_size equal; /* another that a fetch has shown it to be, if that has a count */
    double work;    /* so far, under its bound */
    bool is_on_ladder;
} count;

typedef struct overwritten {
    tbi_node *node, before;
} overwritten;

struct tbi_counts {
    TBI_LIST(count) list;
    tbi_hash_table elements; /* numbers them as `list` does */
    TBI_LIST(overwritten) nodes;
};

/* Bounds are computed in doubles, which are exact up to here. */
#define GREATEST 0x1p52

static count *count_in(const tb_graph *graph, tbi_size size) {
    return &graph->counts->list.items[size.count - 1];
}

/* What is known */

tbi_size tbi_size_now(const tb_graph *graph, tbi_size size) {
    while (size.count) {
        const count *c = count_in(graph, size);
        if (c->least == c->most)
            return tbi_fixed(size.factor * c->least);
        if (!c->equal.count)
            break;
        size = (tbi_size){size.factor * c->equal.factor, c->equal.count};
    }
    return size;
}

static int64_t bound_of(const tb_graph *graph, tbi_size size, bool upper) {
    size = tbi_size_now(graph, size);
    if (!size.count)
        return size.factor;
    const count *c = count_in(graph, size);
    return size.factor * (upper == (size.factor > 0) ? c->most : c->least);
}

int64_t tbi_size_least(const tb_graph *graph, tbi_size size) {
    return bound_of(graph, size, false);
}

int64_t tbi_size_most(const tb_graph *graph, tbi_size size) {
    return bound_of(graph, size, true);
}

bool tbi_size_same(const tb_graph *graph, tbi_size a, tbi_size b) {
    a = tbi_size_now(graph, a);
    b = tbi_size_now(graph, b);
    return a.factor == b.factor && a.count == b.count;
}

static tb_value number(tb_graph *graph, int64_t value) {
    return tbi_number(graph, TB_I64, (tbi_scalar){.i = value}, false);
}

static tb_dtype dtype_after(tbi_op op) {
    return tbi_ops[op].rule == TBI_PREDICATE ? TB_BOOL : TB_I64;
}

static tb_value node_for(tb_graph *graph, tbi_op op, tbi_size a, tbi_size b) {
    const tb_value first = tbi_size_value(graph, a), second = tbi_size_value(graph, b);
    return tbi_cast(graph, tbi_apply(graph, op, dtype_after(op), first, second), TB_I64);
}

tb_value tbi_size_value(tb_graph *graph, tbi_size size) {
    size = tbi_size_now(graph, size);
    if (!size.count)
        return number(graph, size.factor);
    const count *c = count_in(graph, size);
    /* A body that has been closed has taken its nodes with it. */
    const bool is_gone = tbi_node_of(graph, c->value) == &tbi_no_node && c->op != OP_NONE;
    const tb_value value = is_gone ? node_for(graph, c->op, c->a, c->b) : c->value;
    return size.factor == 1 ? value
                            : tbi_apply(graph, OP_MUL, TB_I64, value, number(graph, size.factor));
}

tb_value tbi_size_number(tb_graph *graph, tbi_size size) {
    size = tbi_size_now(graph, size);
    if (!size.count)
        return whole(graph, size.factor);
    const tb_value value = tbi_size_value(graph, size);
    tbi_node node = tbi_node_start(OP_COPY, TB_I64, &(tbi_shape){0}, 1, &value);
    node.weak = true;
    return tbi_add_node(graph, &node);
}

static bool is_result_of(const tb_graph *graph, tbi_size size, tbi_op op) {
    return size.count && size.factor == 1 && count_in(graph, size)->op == op;
}

/* Whether a <= b in every run, as far as `depth` minima and maxima show it. */
static bool is_at_most(const tb_graph *graph, tbi_size a, tbi_size b, int depth) {
    a = tbi_size_now(graph, a);
    b = tbi_size_now(graph, b);
    if (tbi_size_most(graph, a) <= tbi_size_least(graph, b))
        return true;
    if (a.count && a.count == b.count)
        return tbi_size_most(graph, (tbi_size){a.factor - b.factor, a.count}) <= 0;
    if (!depth--)
        return false;
    return (is_result_of(graph, a, OP_MINIMUM) &&
            (is_at_most(graph, count_in(graph, a)->a, b, depth) ||
             is_at_most(graph, count_in(graph, a)->b, b, depth))) ||
           (is_result_of(graph, b, OP_MAXIMUM) &&
            (is_at_most(graph, a, count_in(graph, b)->a, depth) ||
             is_at_most(graph, a, count_in(graph, b)->b, depth)));
}

enum { PROOF_DEPTH = 3 };

typedef tbi_interval interval;

/* A divisor is at least 1. */
static interval bounds_after(const tb_graph *graph, tbi_op op, tbi_size a, tbi_size b) {
    const interval x = {(double)tbi_size_least(graph, a), (double)tbi_size_most(graph, a)};
    const interval y = {(double)tbi_size_least(graph, b), (double)tbi_size_most(graph, b)};
    switch (op) {
    case OP_ADD: return (interval){x.low + y.low, x.high + y.high};
    case OP_SUB: return (interval){x.low - y.high, x.high - y.low};
    case OP_MUL:
        return (interval){
            fmin(fmin(x.low * y.low, x.low * y.high), fmin(x.high * y.low, x.high * y.high)),
            fmax(fmax(x.low * y.low, x.low * y.high), fmax(x.high * y.low, x.high * y.high))};
    case OP_DIV_FLOOR:
        return (interval){floor(fmin(x.low / y.low, x.low / y.high)),
                          floor(fmax(x.high / y.low, x.high / y.high))};
    case OP_MINIMUM: return (interval){fmin(x.low, y.low), fmin(x.high, y.high)};
    case OP_MAXIMUM: return (interval){fmax(x.low, y.low), fmax(x.high, y.high)};
    case OP_REMAINDER: return (interval){0, y.high - 1};
    case OP_LT: return (interval){x.high < y.low, !is_at_most(graph, b, a, PROOF_DEPTH)};
    default: return (interval){tbi_size_same(graph, a, b), x.low <= y.high && y.low <= x.high};
    }
}

/* New counts */

static tbi_hash key_of(tb_value value, int64_t index) {
    return tbi_hash_bytes((int64_t[]){value, index}, 2 * sizeof(int64_t));
}

static bool has_table(tb_graph *graph) {
    if (tbi_building(graph) && !graph->counts &&
        !(graph->counts = TBI_NEW(&graph->arena, struct tbi_counts, 1)))
        tbi_graph_out_of_memory(graph);
    return tbi_building(graph);
}

int tbi_find_count(const tb_graph *graph, tb_value value, int64_t index) {
    return graph->counts ? 1 + tbi_hash_table_find(&graph->counts->elements, key_of(value, index))
                         : 0;
}

tbi_size tbi_add_count(tb_graph *graph, tb_value value, int64_t index, int64_t least,
                       int64_t most) {
    if (!has_table(graph))
        return tbi_fixed(0);
    struct tbi_counts *counts = graph->counts;
    const int known = tbi_find_count(graph, value, index);
    if (known)
        return tbi_size_now(graph, (tbi_size){1, known});
    const tb_value element = tbi_view_of(graph, value, &(tbi_view){.offset = index});
    const count added = {tbi_convert(graph, element, TB_I64), least, most, .op = OP_NONE};
    if (!tbi_hash_table_add(&graph->arena, &counts->elements, key_of(value, index)) ||
        TBI_APPEND(&graph->arena, counts->list, added) != TB_OK)
        return tbi_fixed(tbi_graph_out_of_memory(graph));
    return tbi_size_now(graph, (tbi_size){1, counts->list.count});
}

tbi_size tbi_new_count(tb_graph *graph, tb_value value, int64_t most) {
    if (tb_value_is_constant(graph, value))
        return tbi_fixed(fetch_int(graph, value));
    tbi_view view;
    const tb_value source = tbi_source(graph, value, &view);
    return tbi_add_count(graph, source, view.offset, 0, most);
}

/* Arithmetic */

static tbi_size computed_now(tb_graph *graph, tbi_op op, tbi_size a, tbi_size b) {
    tbi_scalar operands[2];
    operands[0].i = tbi_size_fetch(graph, a);
    operands[1].i = tbi_size_fetch(graph, b);
    return tbi_fixed(tbi_reference_scalar(op, TB_I64, dtype_after(op), operands).i);
}

static tbi_size derived(tb_graph *graph, tbi_op op, tbi_size a, tbi_size b, interval bounds) {
    const tb_value value = node_for(graph, op, a, b);
    const bool is_new = !tbi_find_count(graph, value, 0);
    const tbi_size size = tbi_add_count(graph, value, 0, (int64_t)bounds.low, (int64_t)bounds.high);
    if (is_new && size.count) {
        count *c = count_in(graph, size);
        c->op = op;
        c->a = a;
        c->b = b;
    }
    return size;
}

/* Whether a rule gives the result with no new count. */
static bool simplify(const tb_graph *graph, tbi_op op, tbi_size a, tbi_size b, tbi_size *result) {
    const bool has_one_count = a.count == b.count || !a.factor || !b.factor;
    const int either = a.count ? a.count : b.count;
    switch (op) {
    case OP_ADD: *result = (tbi_size){a.factor + b.factor, either}; return has_one_count;
    case OP_SUB: *result = (tbi_size){a.factor - b.factor, either}; return has_one_count;
    case OP_MUL: *result = (tbi_size){a.factor * b.factor, either}; return !a.count || !b.count;
    case OP_DIV_FLOOR:
        *result = (tbi_size){a.factor / b.factor, b.count ? 0 : a.count};
        return (!b.count || b.count == a.count) && a.factor % b.factor == 0;
    case OP_REMAINDER: *result = tbi_fixed(0); return !b.count && a.factor % b.factor == 0;
    case OP_MINIMUM:
    case OP_MAXIMUM: {
        const bool rises = is_at_most(graph, a, b, PROOF_DEPTH);
        *result = rises == (op == OP_MINIMUM) ? a : b;
        return rises || is_at_most(graph, b, a, PROOF_DEPTH);
    }
    default: return false;
    }
}

static tbi_size opposite(tb_graph *graph, tbi_size truth) {
    return tbi_size_apply(graph, OP_SUB, tbi_fixed(1), truth);
}

tbi_size tbi_size_apply(tb_graph *graph, tbi_op op, tbi_size a, tbi_size b) {
    a = tbi_size_now(graph, a);
    b = tbi_size_now(graph, b);
    const bool divides = op == OP_DIV_TRUNC || op == OP_DIV_FLOOR || op == OP_REMAINDER;
    if ((!a.count && !b.count) || (divides && tbi_size_least(graph, b) < 1) ||
        (op == OP_DIV_TRUNC && tbi_size_least(graph, a) < 0))
        return computed_now(graph, op, a, b);
    switch (op) {
    case OP_DIV_TRUNC: return tbi_size_apply(graph, OP_DIV_FLOOR, a, b);
    case OP_GT: return tbi_size_apply(graph, OP_LT, b, a);
    case OP_GE: return opposite(graph, tbi_size_apply(graph, OP_LT, a, b));
    case OP_LE: return opposite(graph, tbi_size_apply(graph, OP_LT, b, a));
    case OP_NE: return opposite(graph, tbi_size_apply(graph, OP_EQ, a, b));
    case OP_SUB:
        if (!b.count && b.factor != INT64_MIN)
            return tbi_size_apply(graph, OP_ADD, a, tbi_fixed(-b.factor));
        break;
    case OP_LT:
    case OP_DIV_FLOOR:
    case OP_REMAINDER: break;
    default:
        if (a.count < b.count) /* so that a + b and b + a are one count */
            return tbi_size_apply(graph, op, b, a);
    }
    const interval bounds = bounds_after(graph, op, a, b);
    const bool picks = op == OP_MINIMUM || op == OP_MAXIMUM;
    if (!picks && fmax(-bounds.low, bounds.high) > GREATEST)
        return computed_now(graph, op, a, b);
    tbi_size result;
    if (simplify(graph, op, a, b, &result))
        return result.factor ? result : tbi_fixed(0);
    if (bounds.low == bounds.high)
        return tbi_fixed((int64_t)bounds.low);
    if (op == OP_ADD && !b.count && is_result_of(graph, a, OP_ADD) &&
        !count_in(graph, a)->b.count) {
        const count inner = *count_in(graph, a);
        return tbi_size_apply(graph, OP_ADD, inner.a, tbi_fixed(inner.b.factor + b.factor));
    }
    if (op != OP_MUL)
        return derived(graph, op, a, b, bounds);
    /* The factors stay outside, where a reshape can divide them out again. */
    const tbi_size factors = tbi_fixed(a.factor * b.factor);
    a.factor = b.factor = 1;
    return tbi_size_apply(graph, op, derived(graph, op, a, b, bounds_after(graph, op, a, b)),
                          factors);
}

tbi_size tbi_size_choose(tb_graph *graph, tbi_size condition, tbi_size a, tbi_size b) {
    condition = tbi_size_now(graph, condition);
    if (!condition.count || tbi_size_same(graph, a, b))
        return condition.factor ? a : b;
    if (is_result_of(graph, condition, OP_LT)) {
        const count less = *count_in(graph, condition);
        if (tbi_size_same(graph, less.a, a) && tbi_size_same(graph, less.b, b))
            return tbi_size_apply(graph, OP_MINIMUM, a, b);
        if (tbi_size_same(graph, less.a, b) && tbi_size_same(graph, less.b, a))
            return tbi_size_apply(graph, OP_MAXIMUM, a, b);
    }
    const int64_t least = tbi_min(tbi_size_least(graph, a), tbi_size_least(graph, b));
    const int64_t most = tbi_max(tbi_size_most(graph, a), tbi_size_most(graph, b));
    if (fmax(-(double)least, (double)most) > GREATEST)
        return tbi_size_fetch(graph, tbi_size_apply(graph, OP_EQ, condition, tbi_fixed(0))) ? b : a;
    const tb_value holds = tbi_cast(graph, tbi_size_value(graph, condition), TB_BOOL);
    const tb_value first = tbi_size_value(graph, a), second = tbi_size_value(graph, b);
    return tbi_add_count(graph, where(graph, holds, first, second), 0, least, most);
}

tbi_size tbi_sizes_span(tb_graph *graph, const tbi_sizes *sizes, int first, int end) {
    tbi_size product = tbi_fixed(1);
    for (int i = first; i < end; i++)
        product = tbi_size_apply(graph, OP_MUL, product, sizes->dims[i]);
    return product;
}

/* Fetching */

static void keep_within(count *c, double least, double most) {
    c->least = (int64_t)fmin(fmax((double)c->least, least), (double)c->most);
    c->most = (int64_t)fmax(fmin((double)c->most, most), (double)c->least);
}

/* Of the counts that follow from others, each of which comes after its operands. */
static void update_bounds(tb_graph *graph) {
    for (int i = 0; i < graph->counts->list.count; i++) {
        count *c = &graph->counts->list.items[i];
        if (c->op == OP_NONE || c->least == c->most)
            continue;
        const bool is_known = !tbi_size_now(graph, c->a).count && !tbi_size_now(graph, c->b).count;
        const double known = is_known ? (double)computed_now(graph, c->op, c->a, c->b).factor : 0;
        const interval bounds =
            is_known ? (interval){known, known} : bounds_after(graph, c->op, c->a, c->b);
        keep_within(c, bounds.low, bounds.high);
    }
}

void tbi_size_narrow(tb_graph *graph, tbi_size size, int64_t least, int64_t most) {
    size = tbi_size_now(graph, size);
    if (!size.count)
        return;
    const double a = (double)least / (double)size.factor, b = (double)most / (double)size.factor;
    keep_within(count_in(graph, size), ceil(fmin(a, b)), floor(fmax(a, b)));
    update_bounds(graph);
}

int64_t tbi_size_fetch(tb_graph *graph, tbi_size size) {
    size = tbi_size_now(graph, size);
    if (size.count) {
        const int64_t fetched = fetch_int(graph, tbi_size_value(graph, (tbi_size){1, size.count}));
        tbi_size_narrow(graph, (tbi_size){1, size.count}, fetched, fetched);
    }
    return tbi_size_least(graph, size);
}

/* Puts `b` in terms of `a`, to which it is equal. In a body, a later count may not outlive that. */
static bool merge(tb_graph *graph, tbi_size a, tbi_size b) {
    if (a.factor < 1 || b.factor < 1 || a.factor % b.factor || a.count == b.count ||
        (graph->scope && a.count > b.count))
        return false;
    count_in(graph, b)->equal = (tbi_size){a.factor / b.factor, a.count};
    update_bounds(graph);
    return true;
}

bool tbi_size_match(tb_graph *graph, tbi_size a, tbi_size b) {
    if (!tbi_size_fetch(graph, tbi_size_apply(graph, OP_EQ, a, b)))
        return false;
    tbi_size_narrow(graph, a, tbi_size_least(graph, b), tbi_size_most(graph, b));
    tbi_size_narrow(graph, b, tbi_size_least(graph, a), tbi_size_most(graph, a));
    tbi_size_narrow(graph, a, tbi_size_least(graph, b), tbi_size_most(graph, b));
    a = tbi_size_now(graph, a);
    b = tbi_size_now(graph, b);
    if (tbi_size_same(graph, a, b) ||
        (a.count && b.count && (merge(graph, a, b) || merge(graph, b, a))))
        return true;
    const int64_t first = tbi_size_fetch(graph, a);
    return first == tbi_size_fetch(graph, b);
}

/* 0, 1, 2, 4, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, ...: from 32 on, at most a fifth is padding.
 */
static int64_t next_rung(int64_t rung) {
    const int64_t octave = rung ? (int64_t)1 << (63 - __builtin_clzll((uint64_t)rung)) : 1;
    return rung + (rung < 8 ? octave : tbi_max(octave / 4, 8));
}

void tbi_size_spend(tb_graph *graph, tbi_size size, double work) {
    size = tbi_size_now(graph, size);
    if (!size.count || !graph->hooks.fetch)
        return;
    count *c = count_in(graph, size);
    if (c->is_on_ladder || c->least < 0 || (c->work += work) <= graph->hooks.spare_work)
        return;
    const tb_value value = tbi_size_value(graph, (tbi_size){1, size.count});
    if (!tbi_is_known_outside(graph, value))
        return;
    c->is_on_ladder = true;
    int64_t rungs[4 * 64] = {0}, last = 0;
    for (; rungs[last] < c->most; last++)
        rungs[last + 1] = tbi_min(next_rung(rungs[last]), c->most);
    const tb_value ladder = int_vector(graph, last + 1, rungs);
    const tb_value above =
        where(graph, binary(graph, TB_GE, ladder, value), ladder, whole(graph, rungs[last]));
    const int64_t rung = fetch_int(graph, reduce_all(graph, TB_MIN, above));
    while (last && rungs[last] > rung)
        last--;
    tbi_size_narrow(graph, (tbi_size){1, size.count}, last ? rungs[last - 1] + 1 : 0, rungs[last]);
}

/* Starting again */

void tbi_overwrite_node(tb_graph *graph, tb_value value, const tbi_node *node) {
    if (!has_table(graph))
        return;
    tbi_node *old = graph->nodes.items[value];
    if (TBI_APPEND(&graph->arena, graph->counts->nodes, (overwritten){old, *old}) == TB_OK)
        *old = *node;
    else
        tbi_graph_out_of_memory(graph);
}

void tbi_forget_counts(tb_graph *graph) {
    for (int i = 0; graph->counts && i < graph->counts->nodes.count; i++)
        *graph->counts->nodes.items[i].node = graph->counts->nodes.items[i].before;
    graph->counts = NULL;
}
