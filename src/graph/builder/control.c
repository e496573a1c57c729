/* The public calls that build loops and branches. */
#include "tombac/control.h"

#include "graph/builder/scope.h"
#include "graph/builder/shorthand.h"
#include "graph/counted/branches.h"

/* One bool or one integer, as a bool or an i64 of rank 0. TB_NO_VALUE stands for `fallback`. */
static tb_value one_element(tb_graph *g, const char *name, tb_value x, tb_dtype dtype,
                            int64_t fallback) {
    if (!x)
        return tbi_number(g, dtype, (tbi_scalar){.i = fallback}, false);
    const tbi_node *node = tbi_accept_tensor(g, name, &x);
    if (node && dtype == TB_BOOL && (node->count != 1 || node->dtype != TB_BOOL))
        return TBI_REJECT(g, "%s: the condition must be one bool, not %s %s", name,
                          tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape));
    if (node && dtype == TB_I64 && (node->count != 1 || !tbi_is_integer(node->dtype)))
        return TBI_REJECT(g, "%s: the number of trips must be one integer, not %s %s", name,
                          tb_dtype_name(node->dtype), TBI_SHAPE_TEXT(node->shape));
    return scalar(g, cast(g, x, dtype));
}

static tbi_scope *open_scope_of(tb_graph *g, const char *name, tbi_op op) {
    if (tbi_building(g) && (!g->scope || g->scope->op != op))
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "%s: no %s has been begun, or one inside it is open",
                       name, op == OP_LOOP ? "loop" : "branch");
    return tbi_building(g) ? g->scope : NULL;
}

/* Tensors in the graph's arena, with room for one more before them; NULL if the graph fails. Only a
 * branch takes cuts as they are. */
static tb_value *accept_values(tb_graph *g, const char *name, int count, const tb_value *values) {
    if (count < 0 || (count && !values))
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "%s: the list of values is missing", name);
    tb_value *own = tbi_building(g) ? TBI_NEW(&g->arena, tb_value, (size_t)count + 1) : NULL;
    if (!own)
        tbi_graph_out_of_memory(g);
    for (int i = 0; own && values && i < count; i++) {
        own[1 + i] = values[i];
        if (g->scope->op != OP_IF || !tbi_is_cut(g, values[i]))
            tbi_accept_tensor(g, name, &own[1 + i]);
    }
    return tbi_building(g) ? own + 1 : NULL;
}

static void require_alike(tb_graph *g, const char *name, int index, tb_value value, tb_value other,
                          const char *where) {
    const tbi_node *a = tbi_node_of(g, value), *b = tbi_node_of(g, other);
    if (a->dtype != b->dtype || !tbi_shape_equal(&a->shape, &b->shape))
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "%s: value %d is %s %s, but %s %s %s", name, index,
                       tb_dtype_name(a->dtype), TBI_SHAPE_TEXT(a->shape), tb_dtype_name(b->dtype),
                       TBI_SHAPE_TEXT(b->shape), where);
}

static void add_result(tb_graph *g, tb_value value) {
    if (TBI_APPEND(&g->arena, g->results, value) != TB_OK)
        tbi_graph_out_of_memory(g);
}

tb_value tb_result(tb_graph *g, int index) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    return index >= 0 && index < g->results.count
               ? g->results.items[index]
               : TBI_REJECT(g, "result: there are %d, and so none of number %d", g->results.count,
                            index);
}

/* Loops */

tb_value tb_loop_begin(tb_graph *g, tb_value trips, tb_value condition) {
    if (!tbi_building(g))
        return TB_NO_VALUE;
    trips = one_element(g, "loop", trips, TB_I64, INT64_MAX);
    condition = one_element(g, "loop", condition, TB_BOOL, true);
    tbi_scope *scope = tbi_open_scope(g, OP_LOOP);
    if (!scope)
        return TB_NO_VALUE;
    scope->trips = trips;
    scope->condition = condition;
    return scope->trip = tbi_variable(g, TB_I64, &(tbi_shape){0});
}

tb_value tb_loop_carry(tb_graph *g, tb_value initial) {
    tbi_scope *scope = open_scope_of(g, "loop_carry", OP_LOOP);
    const tbi_node *node = tbi_accept_tensor(g, "loop_carry", &initial);
    if (!scope || !node)
        return TB_NO_VALUE;
    const tbi_carried carried = {.variable = tbi_variable(g, node->dtype, &node->shape),
                                 .initial = initial};
    return TBI_APPEND(&g->arena, scope->carried, carried) == TB_OK ? carried.variable
                                                                   : tbi_graph_out_of_memory(g);
}

/* A carried value counts if it is an integer that starts as a constant, and has one added to it. */
static void note_if_counting(tb_graph *g, tbi_carried *c, tb_value next) {
    const tbi_node *node = tbi_node_of(g, c->variable),
                   *sum = tbi_node_of(g, tbi_source(g, next, NULL));
    c->counts = false;
    if (node->count != 1 || (sum->op != OP_ADD && sum->op != OP_SUB) || sum->count != 1)
        return;
    const int own = sum->op == OP_ADD && tbi_source(g, sum->inputs[1], NULL) == c->variable;
    tbi_progression first, step;
    c->counts = tbi_source(g, sum->inputs[own], NULL) == c->variable &&
                tbi_find_progression(g, c->initial, (tbi_counters){0}, 1, &first) &&
                tbi_find_progression(g, sum->inputs[!own], (tbi_counters){0}, 1, &step);
    if (c->counts)
        c->progression =
            (tbi_progression){first.first, sum->op == OP_ADD ? step.first : -step.first};
}

static int64_t trips_by_condition(tb_graph *g, tb_value condition, const tb_value *next) {
    tbi_scope *scope = g->scope;
    tbi_counter *counters = TBI_NEW(&g->arena, tbi_counter, 1 + scope->carried.count);
    if (!counters)
        return tbi_graph_out_of_memory(g);
    int count = 0;
    counters[count++] = (tbi_counter){scope->trip, {0, 1}};
    for (int i = 0; i < scope->carried.count; i++) {
        tbi_carried *c = &scope->carried.items[i];
        note_if_counting(g, c, next[i]);
        if (c->counts)
            counters[count++] = (tbi_counter){c->variable, c->progression};
    }
    tbi_scalar starts;
    if (!tbi_known_number(g, scope->condition, TB_BOOL, &starts))
        return -1;
    if (!starts.u)
        return 0;
    return condition ? tbi_trips_by_condition(g, condition, (tbi_counters){count, counters})
                     : INT64_MAX;
}

/* -1 unless it is constant. */
static int64_t most_trips(tb_graph *g, const tbi_scope *loop) {
    tbi_scalar most;
    return tbi_known_number(g, loop->trips, TB_I64, &most) ? tbi_max(most.i, 0) : -1;
}

bool tbi_moves_with_loop(tb_graph *g, tb_value value, tbi_progression *found, int64_t *trips) {
    const tbi_scope *loop = g->scope;
    while (loop && loop->op != OP_LOOP)
        loop = loop->outer;
    return loop && (*trips = most_trips(g, loop)) > 0 &&
           tbi_find_progression(g, value, (tbi_counters){1, &(tbi_counter){loop->trip, {0, 1}}},
                                *trips, found);
}

int64_t tbi_foresee_trips(tb_graph *g, tb_value condition, const tb_value *next) {
    return tbi_building(g)
               ? tbi_min(trips_by_condition(g, condition, next), most_trips(g, g->scope))
               : -1;
}

/* A stacked value is one more carried value, of which each trip sets a row. */
static tb_value carry_rows(tb_graph *g, tb_value row, int64_t rows) {
    if (rows < 0 || rows == INT64_MAX)
        return TBI_REJECT(g, "loop_end: to stack values, a loop needs a constant number of trips");
    row = insert_axis(g, row, 0);
    const tbi_shape one = shape_of(g, row);
    tbi_shape all = one;
    all.dims[0] = rows;
    const tb_value stacked = tb_loop_carry(g, filled(g, dtype_of(g, row), all, 0));
    return count_of(g, stacked)
               ? tbi_scatter(g, stacked, expand(g, g->scope->trip, one), row, 0, TB_REDUCE_NONE)
               : stacked;
}

/* The condition becomes the first carried value. */
static void carry_condition(tb_graph *g, tbi_scope *scope) {
    if (!tb_loop_carry(g, scope->condition))
        return;
    tbi_carried *all = scope->carried.items;
    const tbi_carried own = all[scope->carried.count - 1];
    memmove(all + 1, all, (size_t)(scope->carried.count - 1) * sizeof *all);
    all[0] = own;
}

/* What a counter is after so many trips, which is a constant. */
static tb_value final_count(tb_graph *g, const tbi_carried *c, int64_t trips) {
    const tb_value growth = mul(g, whole(g, c->progression.step), whole(g, trips));
    return add(g, c->initial, cast_like(g, growth, c->initial));
}

tb_value tb_loop_end(tb_graph *g, tb_value condition, int count, const tb_value *values) {
    tbi_scope *scope = open_scope_of(g, "loop_end", OP_LOOP);
    tb_value *next = scope ? accept_values(g, "loop_end", count, values) : NULL;
    if (!next)
        return TB_NO_VALUE;
    const int carried = scope->carried.count;
    if (count < carried)
        return TBI_REJECT(g, "loop_end: the loop carries %d values, but %d are given", carried,
                          count);
    for (int i = 0; i < carried; i++)
        require_alike(g, "loop_end", i, next[i], scope->carried.items[i].variable, "at first");
    next[-1] = condition = one_element(g, "loop_end", condition, TB_BOOL, true);
    const int64_t allowed = trips_by_condition(g, condition, next), most = most_trips(g, g->scope);
    const int64_t trips = tbi_min(allowed, most);
    const int has_condition = allowed < 0 || (most < 0 && allowed < INT64_MAX);
    for (int i = carried; i < count; i++)
        next[i] = carry_rows(g, next[i], most);
    if (has_condition)
        carry_condition(g, scope);
    if (trips >= 0)
        scope->trips = tbi_number(g, TB_I64, (tbi_scalar){.i = trips}, false);
    tbi_scalar starts;
    const bool runs =
        most > 0 && tbi_known_number(g, scope->condition, TB_BOOL, &starts) && starts.u;
    const tb_value *outputs = next - has_condition;
    const tb_value loop = tbi_close_scope(g, count + has_condition, &outputs, has_condition, runs);
    g->results.count = 0;
    for (int i = has_condition; loop && i < count + has_condition; i++) {
        const tbi_carried *c = &scope->carried.items[i];
        add_result(g,
                   c->counts && trips >= 0 ? final_count(g, c, trips) : tbi_projection(g, loop, i));
    }
    return !tbi_building(g) ? TB_NO_VALUE : trips >= 0 ? scope->trips : loop;
}

/* Branches */

void tb_if_begin(tb_graph *g, tb_value condition) {
    if (!tbi_accept(g, "if", condition))
        return;
    condition = one_element(g, "if", condition, TB_BOOL, true);
    tbi_scope *scope = tbi_open_scope(g, OP_IF);
    if (scope)
        scope->condition = condition;
}

void tb_if_else(tb_graph *g, int count, const tb_value *values) {
    tbi_scope *scope = open_scope_of(g, "if_else", OP_IF);
    if (!scope)
        return;
    if (scope->first_results)
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "if_else: the branch has had one already");
    scope->result_count = count;
    scope->first_results = accept_values(g, "if_else", count, values);
}

void tb_if_end(tb_graph *g, int count, const tb_value *values) {
    tbi_scope *scope = open_scope_of(g, "if_end", OP_IF);
    if (!scope)
        return;
    if (!scope->first_results || count != scope->result_count)
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "if_end: tb_if_else must have given as many values");
    const tb_value *given[] = {scope->first_results, accept_values(g, "if_end", count, values)};
    if (!given[0] || !given[1])
        return;
    const tbi_sides joined = tbi_join_sides(g, count, given);
    const tb_value *sides[] = {joined.values[0], joined.values[1]};
    for (int i = 0; i < joined.count; i++)
        require_alike(g, "if_end", i, sides[1][i], sides[0][i], "in the first branch");
    g->results.count = 0;
    tbi_scalar holds;
    if (tbi_known_number(g, scope->condition, TB_BOOL, &holds)) {
        g->scope = scope->outer;
        for (int i = 0; i < joined.count; i++)
            add_result(g, sides[!holds.u][i]);
    } else {
        const tb_value branch = tbi_close_scope(g, joined.count, sides, false, false);
        for (int i = 0; branch && i < joined.count; i++)
            add_result(g, tbi_projection(g, branch, i));
    }
    tbi_cut_results(g, &joined);
}
