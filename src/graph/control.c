#include "graph/control.h"

#include <math.h>

#include "base/ints.h"
#include "graph/reference.h"

tb_graph *tbi_new_body(tb_graph *owner) {
    if (owner->status != TB_OK)
        return NULL;
    tb_graph *body = tb_graph_create();
    if (body->status == TB_OK && TBI_APPEND(&owner->arena, owner->bodies, body) == TB_OK)
        return body;
    tb_graph_free(body);
    tbi_graph_out_of_memory(owner);
    return NULL;
}

void tbi_set_bodies(tb_graph *graph, tbi_node *node, tb_graph *const *bodies) {
    const int count = tbi_body_count(node);
    for (int i = 0; i < count && graph->status == TB_OK; i++) {
        const tbi_hash key = tbi_graph_key(bodies[i]);
        node->attr.control.bodies = tbi_hash_join(node->attr.control.bodies, key);
        if (bodies[i]->status != TB_OK)
            tbi_graph_fail(graph, bodies[i]->status, "%s", bodies[i]->message);
    }
    if (graph->status == TB_OK &&
        !(node->data = tbi_arena_copy(&graph->arena, bodies, (size_t)count * sizeof(tb_graph *))))
        tbi_graph_out_of_memory(graph);
}

tb_value tbi_projection(tb_graph *graph, tb_value control, int index) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    const tbi_node *result = tbi_output_node(tbi_body(tbi_node_of(graph, control), 0), index);
    tbi_node node = tbi_node_start(OP_PROJECTION, result->dtype, &result->shape, 1, &control);
    node.attr.index = index;
    return tbi_add_node(graph, &node);
}

/* Counting */

/* The analysis keeps no table, so a limit on the nodes that it visits keeps it quick. */
enum { MOST_VISITS = 64 };

typedef struct analysis {
    tb_graph *graph;
    tbi_counters counters;
    int64_t trips;
    int visits_left;
} analysis;

/* In doubles, which cannot overflow. They are exact for every number that `fits`. */
typedef struct line {
    double first, step;
} line;

static const line NO_LINE = {NAN, NAN};

static bool fits(const analysis *a, line l, tb_dtype dtype) {
    const double bound = dtype == TB_I64 ? 0x1p52 : dtype == TB_I32 ? INT32_MAX : -1;
    return fabs(l.first) <= bound && fabs(l.step) <= bound &&
           fabs(l.first + l.step * (double)(a->trips - 1)) <= bound;
}

static line line_of(analysis *a, tb_value value);

/* NOLINTNEXTLINE(misc-no-recursion): at most MOST_VISITS deep */
static line line_of_node(analysis *a, const tbi_node *node) {
    const tbi_op op = node->op;
    if (op == OP_VIEW || op == OP_COPY || op == OP_CAST)
        return line_of(a, node->inputs[0]);
    if (op != OP_ADD && op != OP_SUB && op != OP_MUL)
        return NO_LINE;
    const line x = line_of(a, node->inputs[0]), y = line_of(a, node->inputs[1]);
    if (op == OP_MUL)
        return x.step * y.step == 0 ? (line){x.first * y.first, x.first * y.step + x.step * y.first}
                                    : NO_LINE;
    const double sign = op == OP_ADD ? 1 : -1;
    return (line){x.first + sign * y.first, x.step + sign * y.step};
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static line line_of(analysis *a, tb_value value) {
    const tbi_node *node = tbi_node_of(a->graph, value);
    if (a->visits_left-- <= 0 || !tbi_is_integer(node->dtype))
        return NO_LINE;
    const void *known =
        node->cheap && node->count == 1 ? tbi_reference_fold(a->graph, value) : NULL;
    line found =
        known ? (line){(double)tbi_scalar_load(node->dtype, known, 0).i, 0} : line_of_node(a, node);
    for (int i = 0; i < a->counters.count; i++) {
        const tbi_counter *c = &a->counters.items[i];
        if (c->value == value)
            found = (line){(double)c->progression.first, (double)c->progression.step};
    }
    return fits(a, found, node->dtype) ? found : NO_LINE;
}

bool tbi_find_progression(tb_graph *graph, tb_value value, tbi_counters counters, int64_t trips,
                          tbi_progression *found) {
    const line l = line_of(&(analysis){graph, counters, trips, MOST_VISITS}, value);
    if (isnan(l.first))
        return false;
    *found = (tbi_progression){(int64_t)l.first, (int64_t)l.step};
    return true;
}

bool tbi_stays_below(tbi_progression p, int64_t trips, int64_t end) {
    const double last = (double)p.first + (double)p.step * (double)(trips - 1);
    return trips > 0 && p.first >= 0 && p.first < end && last >= 0 && last < (double)end;
}

/* By how much a comparison holds: it is true in the trips where this is above zero. */
static bool find_margin(tb_graph *graph, const tbi_node *test, tbi_counters counters, int64_t trips,
                        tbi_progression *margin) {
    const bool is_less = test->op == OP_LT || test->op == OP_LE;
    tbi_progression low, high;
    if (!(is_less || test->op == OP_GT || test->op == OP_GE) ||
        !tbi_find_progression(graph, test->inputs[!is_less], counters, trips, &low) ||
        !tbi_find_progression(graph, test->inputs[is_less], counters, trips, &high))
        return false;
    const bool allows_equal = test->op == OP_LE || test->op == OP_GE;
    *margin = (tbi_progression){high.first - low.first + allows_equal, high.step - low.step};
    return true;
}

int64_t tbi_trips_by_condition(tb_graph *graph, tb_value condition, tbi_counters counters) {
    const tbi_node *test = tbi_node_of(graph, condition);
    const bool *known = test->cheap ? tbi_reference_fold(graph, condition) : NULL;
    if (known)
        return *known ? INT64_MAX : 1;
    while (test->op == OP_VIEW || test->op == OP_COPY || test->op == OP_CAST)
        test = tbi_node_of(graph, test->inputs[0]);
    tbi_progression margin;
    if (!find_margin(graph, test, counters, 1, &margin) || (margin.first > 0 && margin.step >= 0))
        return -1;
    const int64_t trips = 1 + (margin.first > 0 ? tbi_ceil_div(margin.first, -margin.step) : 0);
    /* Nothing may wrap on the way there. */
    return find_margin(graph, test, counters, trips, &margin) ? trips : -1;
}
