#include "graph/builder/scope.h"

#include <stdlib.h>

#include "base/hash_table.h"
#include "graph/builder/builder.h"
#include "graph/fault.h"

tbi_scope *tbi_open_scope(tb_graph *graph, tbi_op op) {
    if (!tbi_building(graph))
        return NULL;
    const int depth = graph->scope ? graph->scope->depth + 1 : 1;
    if (graph->hooks.unkeyed)
        tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s: a one-op call has none", tbi_ops[op].name);
    if (depth > TBI_MAX_NESTING)
        tbi_graph_fail(graph, TB_ERROR_UNSUPPORTED, "loops and branches nest more than %d deep",
                       TBI_MAX_NESTING);
    const tbi_scope opened = {graph->scope, op, depth, .start = graph->nodes.count};
    tbi_scope *scope = tbi_arena_copy(&graph->arena, &opened, sizeof opened);
    if (!scope)
        tbi_graph_out_of_memory(graph);
    return tbi_building(graph) ? graph->scope = scope : NULL;
}

tb_value tbi_variable(tb_graph *graph, tb_dtype dtype, const tbi_shape *shape) {
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    tbi_node node = tbi_node_start(OP_VARIABLE, dtype, shape, 0, NULL);
    node.attr.index = graph->nodes.count; /* so that it equals no other */
    return tbi_add_node(graph, &node);
}

/* Whether the node means the same everywhere, so that no scope owns it. */
static bool is_global(const tbi_node *node) {
    return node->constant || node->op == OP_INPUT || node->op == OP_PARAM;
}

/* Whether it does no harm to compute the node where the model might not. */
static bool is_harmless(tb_graph *graph, const tbi_node *node) {
    return !tbi_has_bodies(node) && !(tbi_checks_data(node->op) && tbi_can_fault(graph, node));
}

/* A set of values */

typedef struct value_set {
    tbi_arena *arena;
    tbi_hash_table table;
    TBI_LIST(tb_value) values;
} value_set;

/* Its position among those added, or -1. */
static int place_in(const value_set *set, tb_value value) {
    return tbi_hash_table_find(&set->table, (tbi_hash){(uint64_t)value, 0});
}

static void include(value_set *set, tb_value value) {
    if (place_in(set, value) < 0 &&
        tbi_hash_table_add(set->arena, &set->table, (tbi_hash){(uint64_t)value, 0}))
        TBI_APPEND(set->arena, set->values, value);
}

bool tbi_is_known_outside(tb_graph *graph, tb_value value) {
    const tbi_scope *outermost = graph->scope;
    while (outermost && outermost->outer)
        outermost = outermost->outer;
    if (!outermost)
        return true;
    tbi_arena arena = {0};
    value_set needed = {.arena = &arena};
    include(&needed, value);
    bool known = true;
    for (int i = 0; known && i < needed.values.count; i++) {
        const tbi_node *node = tbi_node_of(graph, needed.values.items[i]);
        if (needed.values.items[i] < outermost->start || is_global(node))
            continue;
        known = node->op != OP_VARIABLE && is_harmless(graph, node) &&
                tbi_node_operations(graph, node) <= TBI_MAX_RANK;
        for (int k = 0; k < node->input_count; k++)
            include(&needed, node->inputs[k]);
    }
    if (arena.failed)
        tbi_graph_out_of_memory(graph);
    tbi_arena_free(&arena);
    return known;
}

/* Outlining */

typedef struct outliner {
    tb_graph *graph;
    const tbi_scope *scope;
    tbi_arena arena;
    tb_value end;       /* of the scope's nodes */
    bool *inside;       /* for each of them: it runs in the body, and not before it */
    value_set captured; /* the values from outside that the bodies read */
} outliner;

static bool is_inside(const outliner *o, tb_value value) {
    return value >= o->scope->start && value < o->end && o->inside[value - o->scope->start];
}

/* The first values of what is carried are needed before the loop, wherever they were made. */
static void keep_initials_outside(outliner *o) {
    value_set needed = {.arena = &o->arena};
    for (int i = 0; i < o->scope->carried.count; i++)
        include(&needed, o->scope->carried.items[i].initial);
    for (int i = 0; i < needed.values.count; i++) {
        const tbi_node *node = tbi_node_of(o->graph, needed.values.items[i]);
        if (!is_inside(o, needed.values.items[i]))
            continue;
        if (node->op == OP_VARIABLE)
            tbi_graph_fail(o->graph, TB_ERROR_ARGUMENT,
                           "loop: the first value of what it carries depends on the loop itself");
        o->inside[needed.values.items[i] - o->scope->start] = false;
        for (int k = 0; k < node->input_count; k++)
            include(&needed, node->inputs[k]);
    }
}

static void find_inside(outliner *o, bool runs) {
    const tbi_scope *scope = o->scope;
    for (tb_value v = scope->start; v < o->end; v++) {
        const tbi_node *node = tbi_node_of(o->graph, v);
        if (is_global(node) || node == &tbi_no_node)
            continue;
        bool inside = scope->op == OP_IF || node->op == OP_VARIABLE;
        for (int i = 0; i < node->input_count; i++)
            inside |= is_inside(o, node->inputs[i]);
        o->inside[v - scope->start] = inside || !(runs || is_harmless(o->graph, node));
    }
    keep_initials_outside(o);
    for (tb_value v = scope->start; v < o->end; v++)
        if (tbi_node_of(o->graph, v)->op == OP_PROJECTION)
            o->inside[v - scope->start] = is_inside(o, tbi_node_of(o->graph, v)->inputs[0]);
}

/* A body has its own copy of any view, and so sees what is broadcast. */
static bool is_copied(const outliner *o, tb_value value) {
    const tbi_node *node = tbi_node_of(o->graph, value);
    return is_inside(o, value) || node->constant || node->op == OP_PARAM || node->op == OP_VIEW;
}

static int ascending(const void *a, const void *b) {
    return *(const tb_value *)a - *(const tb_value *)b;
}

/* Fills `needed` with all that one body reads, and adds to what is captured. */
static void find_needed(outliner *o, int count, const tb_value *outputs, value_set *needed) {
    for (int i = 0; i < count; i++)
        include(needed, outputs[i]);
    for (int i = 0; i < needed->values.count; i++) {
        const tb_value value = needed->values.items[i];
        const tbi_node *node = tbi_node_of(o->graph, value);
        if (!is_copied(o, value))
            include(&o->captured, value);
        for (int k = 0; k < node->input_count && is_copied(o, value); k++)
            include(needed, node->inputs[k]);
    }
}

typedef struct body_writer {
    outliner *outliner;
    tb_graph *body;
    const value_set *needed;
    tb_value *copies; /* by place among the needed */
} body_writer;

static void set_copy(const body_writer *w, tb_value value, tb_value copy) {
    const int place = place_in(w->needed, value);
    if (place >= 0)
        w->copies[place] = copy;
}

static tb_value copy_of(const body_writer *w, tb_value value) {
    return w->copies[place_in(w->needed, value)];
}

static tb_value input_like(const body_writer *w, tb_value value) {
    const tbi_node *node = tbi_node_of(w->outliner->graph, value);
    return tbi_input(w->body, "", node->dtype, &node->shape);
}

/* A counter is computed from the number of the trip, so that nothing has to store it. */
static tb_value count_by_trip(tb_graph *body, tb_value trip, tb_value input, tbi_progression p) {
    const tbi_node *node = tbi_node_of(body, input);
    if (p.step != 1)
        trip = tbi_apply_number(body, OP_MUL, TB_I64, trip, (double)p.step);
    if (p.first)
        trip = tbi_apply_number(body, OP_ADD, TB_I64, trip, (double)p.first);
    return tbi_expand(body, tbi_cast(body, trip, node->dtype), &node->shape);
}

static void add_inputs(const body_writer *w) {
    const outliner *o = w->outliner;
    const tbi_scope *scope = o->scope;
    const tb_value first = input_like(w, scope->op == OP_IF ? scope->condition : scope->trip);
    set_copy(w, scope->trip, first);
    for (int i = 0; i < scope->carried.count; i++) {
        const tbi_carried *c = &scope->carried.items[i];
        const tb_value input = input_like(w, c->variable);
        set_copy(w, c->variable,
                 c->counts ? count_by_trip(w->body, first, input, c->progression) : input);
    }
    for (int i = 0; i < o->captured.values.count; i++)
        set_copy(w, o->captured.values.items[i], input_like(w, o->captured.values.items[i]));
}

/* A constant is computed while compiling, even for a body that never runs. */
static void refuse_sure_fault(tb_graph *graph, const tbi_node *node) {
    if (node->constant && node->count && tbi_checks_data(node->op) &&
        tbi_node_of(graph, node->inputs[1])->cheap && tbi_can_fault(graph, node))
        tbi_graph_fail(graph, TB_ERROR_DATA, "a %s of constants in its body is sure to fail",
                       tbi_ops[node->op].name);
}

static void copy_node(const body_writer *w, tb_value value) {
    outliner *o = w->outliner;
    tbi_node node = *tbi_node_of(o->graph, value);
    refuse_sure_fault(o->graph, &node);
    tb_value *inputs = TBI_NEW(&o->arena, tb_value, node.input_count);
    if (!inputs)
        return;
    for (int i = 0; i < node.input_count; i++)
        inputs[i] = copy_of(w, node.inputs[i]);
    node.inputs = inputs;
    w->body->label = node.label;
    set_copy(w, value, tbi_add_node(w->body, &node));
}

static tb_graph *write_body(outliner *o, const value_set *needed, int count,
                            const tb_value *outputs) {
    const size_t total = (size_t)needed->values.count;
    tb_value *order = tbi_arena_copy(&o->arena, needed->values.items, total * sizeof *order);
    const body_writer w = {o, tbi_new_body(o->graph), needed, TBI_NEW(&o->arena, tb_value, total)};
    if (!w.body || o->arena.failed)
        return NULL;
    add_inputs(&w);
    qsort(order, total, sizeof *order, ascending);
    for (size_t i = 0; i < total; i++)
        if (!copy_of(&w, order[i]))
            copy_node(&w, order[i]);
    for (int i = 0; i < count; i++)
        tbi_output(w.body, "", copy_of(&w, outputs[i]));
    return w.body;
}

static tb_value add_control(outliner *o, tb_graph *const *bodies, bool has_condition) {
    const tbi_scope *scope = o->scope;
    const int count = 1 + scope->carried.count + o->captured.values.count;
    tb_value *operands = TBI_NEW(&o->arena, tb_value, count), *next = operands;
    if (o->arena.failed)
        return tbi_graph_out_of_memory(o->graph);
    *next++ = scope->op == OP_IF ? scope->condition : scope->trips;
    for (int i = 0; i < scope->carried.count; i++)
        *next++ = scope->carried.items[i].initial;
    for (int i = 0; i < o->captured.values.count; i++)
        *next++ = o->captured.values.items[i];
    tbi_node node = tbi_node_start(scope->op, TB_I64, &(tbi_shape){0}, count, operands);
    node.attr.control.has_condition = has_condition;
    tbi_set_bodies(o->graph, &node, bodies);
    return tbi_add_node(o->graph, &node);
}

/* The value then has no node: using it is an error, and an equal node will get a new value. */
static void erase(tb_graph *graph, tb_value value) {
    graph->nodes.items[value] = (tbi_node *)&tbi_no_node;
}

static tb_value outline(outliner *o, int count, const tb_value *const *outputs, bool has_condition,
                        bool runs) {
    const int body_count = o->scope->op == OP_IF ? 2 : 1;
    if (!(o->inside = TBI_NEW(&o->arena, bool, o->end - o->scope->start)))
        return tbi_graph_out_of_memory(o->graph);
    find_inside(o, runs);
    value_set needed[2] = {{.arena = &o->arena}, {.arena = &o->arena}};
    tb_graph *bodies[2] = {0};
    for (int i = 0; i < body_count; i++)
        find_needed(o, count, outputs[i], &needed[i]);
    for (int i = 0; i < body_count; i++)
        bodies[i] = write_body(o, &needed[i], count, outputs[i]);
    for (tb_value v = o->scope->start; v < o->end; v++)
        if (is_inside(o, v))
            erase(o->graph, v);
    return add_control(o, bodies, has_condition);
}

tb_value tbi_close_scope(tb_graph *graph, int count, const tb_value *const *outputs,
                         bool has_condition, bool runs) {
    if (!tbi_building(graph))
        return TB_NO_VALUE;
    outliner o = {.graph = graph, .scope = graph->scope, .end = graph->nodes.count};
    o.captured.arena = &o.arena;
    const tb_value control = outline(&o, count, outputs, has_condition, runs);
    tbi_arena_free(&o.arena);
    if ((graph->scope->node = control))
        graph->scope = graph->scope->outer;
    return control;
}

bool tbi_abandon_scopes(tb_graph *graph, tbi_scope *outer) {
    if (graph->status != TB_OK && graph->status != TB_ERROR_ARGUMENT &&
        graph->status != TB_ERROR_UNSUPPORTED && graph->status != TB_ERROR_DATA)
        return false;
    tb_value start = graph->nodes.count;
    for (const tbi_scope *scope = graph->scope; scope != outer; scope = scope->outer) {
        if (scope->fetch_failed)
            return false;
        start = scope->start;
    }
    for (tb_value v = start; v < graph->nodes.count; v++)
        if (!is_global(tbi_node_of(graph, v)))
            erase(graph, v);
    graph->scope = outer;
    graph->status = TB_OK;
    return true;
}
