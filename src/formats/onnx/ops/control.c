/* Control flow. An If becomes a branch of the graph, and a Loop or a Scan a loop.
 *
 * Those need shapes that are the same on both sides, or in every trip. Whether they are shows only
 * when the subgraph is translated, so that is an attempt. If it fails, the condition is fetched and
 * only the side that it picks is built; or the loop is unrolled. */
#include "tombac/control.h"

#include "formats/onnx/ops/build.h"
#include "graph/builder/scope.h"

/* A subgraph, with room for its inputs and outputs. */
typedef struct body {
    const onnx_graph *graph;
    onnx_value *in, *out;
} body;

static body open_body(onnx_call *c, const char *name, int inputs, int least_outputs) {
    const onnx_graph *graph = tbi_onnx_required(c, name)->graph;
    REQUIRE(c, graph && graph->input_count == inputs && graph->output_count >= least_outputs,
            "%s must be a graph with %d inputs and at least %d outputs", name, inputs,
            least_outputs);
    return (body){graph, SCRATCH(c, onnx_value, inputs),
                  SCRATCH(c, onnx_value, graph->output_count)};
}

static tb_value tensor_of(onnx_call *c, onnx_value value) {
    REQUIRE(c, value.tensor, "its subgraph gives something else where a tensor is needed");
    return value.tensor;
}

static tb_value truth_of(onnx_call *c, tb_value x) {
    REQUIRE(c, count_of(c, x) == 1, "expected one number, not %" PRId64, count_of(c, x));
    return cast(c, x, TB_BOOL);
}

/* If */

static const onnx_value *run_side(onnx_call *c, bool then) {
    body b = open_body(c, then ? "then_branch" : "else_branch", 0, c->node->output_count);
    tbi_onnx_run(c, b.graph, b.in, b.out);
    return b.out;
}

static const tb_value *tensors_of_side(onnx_call *c, bool then) {
    const onnx_value *values = run_side(c, then);
    tb_value *tensors = SCRATCH(c, tb_value, c->node->output_count);
    for (int i = 0; i < c->node->output_count; i++)
        tensors[i] = tensor_of(c, values[i]);
    return tensors;
}

static void build_branch(onnx_call *c, void *user) {
    (void)user;
    tb_if_begin(c->graph, truth_of(c, input(c, 0)));
    tb_if_else(c->graph, c->node->output_count, tensors_of_side(c, true));
    tb_if_end(c->graph, c->node->output_count, tensors_of_side(c, false));
}

/* Whether the caller's flag picks one of two whole networks, as in a merged decoder. Building just
 * that one halves the work for each new shape, and lets it update a cache in place. */
static bool picks_a_network(onnx_call *c) {
    enum { MANY_NODES = 1000 };
    const onnx_graph *side = tbi_onnx_required(c, "then_branch")->graph;
    return !c->graph->scope && side && side->least.steps >= MANY_NODES &&
           tbi_node_of(c->graph, input(c, 0))->op == OP_INPUT;
}

static tb_value if_op(onnx_call *c) {
    if (!tb_value_is_constant(c->graph, input(c, 0)) && !picks_a_network(c) &&
        tbi_onnx_attempt(c, build_branch, NULL)) {
        for (int i = 0; i < c->node->output_count; i++)
            output(c, i, tb_result(c->graph, i));
        return TB_NO_VALUE;
    }
    const onnx_value *values = run_side(c, tbi_onnx_fetch_int(c, input(c, 0)));
    for (int i = 0; i < c->node->output_count; i++)
        tbi_onnx_any_output(c, i, values[i]);
    return TB_NO_VALUE;
}

/* What Loop and Scan share */

enum {
    /* What is carried may take so many trips to reach its shape, as when it starts as one zero. */
    MOST_SETTLING_TRIPS = 2,
    /* A short loop over constants is unrolled, since its results may be sizes or weights. These are
     * the most trips of one such loop, and of all in a model. */
    MOST_CONSTANT_TRIPS = 64,
    ALL_CONSTANT_TRIPS = 4096,
    /* Where only the data says how many rows a loop stacks, it gets room for so many rows or bytes.
     * If it fills that, another loop goes on with more room. */
    LEAST_ROWS = 16,
    LEAST_BYTES = 1 << 18,
    GROWTH = 4
};

/* The parts of one stacked output, each with a row for each of some trips. */
typedef TBI_LIST(tb_value) history;

/* A loop, of which some trips may have been built. */
typedef struct looping {
    body b;
    /* Where the carried values start among the body's inputs and outputs. The stacked outputs
     * follow them. */
    int first_in, first_out, carried, kept;
    onnx_value *values; /* that are carried, after those trips */
    history *histories;
    int64_t done;
    tb_value limit, condition; /* of a Loop, which may lack either */
    int scanned;               /* a Scan's inputs, with the scanned axis first */
    const tb_value *rows;
} looping;

static void remember(onnx_call *c, history *h, tb_value rows) {
    if (TBI_APPEND(&c->translation->arena, *h, rows) != TB_OK)
        tbi_onnx_fail(c, TB_ERROR_MEMORY, "out of host memory");
}

static tb_value stacked(onnx_call *c, const history *h) {
    return h->count == 1 ? h->items[0] : tb_concat(c->graph, h->count, h->items, 0);
}

/* Translates the body, whose carried inputs are set. */
static void run_trip(onnx_call *c, const looping *l, tb_value trip) {
    for (int i = 0; i < l->scanned; i++) {
        const tb_value rows = l->rows[i];
        l->b.in[l->carried + i].tensor =
            !dim(c, rows, 0) ? cast_like(c, reduce(c, TB_SUM, rows, 0, false), rows)
            : tb_value_is_constant(c->graph, trip) ? pick(c, rows, 0, l->done)
                                                   : tb_take(c->graph, rows, trip, 0);
    }
    if (!l->scanned)
        l->b.in[0].tensor = trip;
    if (l->condition)
        l->b.in[1].tensor = filled(c, dtype_of(c, l->condition), shape_of(c, l->condition), 1);
    tbi_onnx_run(c, l->b.graph, l->b.in, l->b.out);
}

/* A loop that makes no trip still has one translated, for the shapes of what it would stack. */
static void unroll_trip(onnx_call *c, looping *l, bool is_made) {
    for (int i = 0; i < l->carried; i++)
        l->b.in[l->first_in + i] = l->values[i];
    run_trip(c, l, tb_constant(c->graph, TB_I64, 0, NULL, &l->done));
    const onnx_value *out = l->b.out + l->first_out;
    for (int i = 0; i < l->kept; i++) {
        const tb_value row = insert_axis(c, tensor_of(c, out[l->carried + i]), 0);
        remember(c, &l->histories[i], slice(c, row, 0, 0, is_made));
    }
    for (int i = 0; is_made && i < l->carried; i++)
        l->values[i] = out[i];
    if (is_made && l->condition)
        l->condition = tensor_of(c, l->b.out[0]);
    l->done += is_made;
    c->translation->unrolled++;
}

/* Whether a carried value's output is its input, through any Identity nodes. */
static bool is_passed_on(onnx_call *c, const onnx_graph *graph, int output, int input) {
    int slot = graph->outputs[output];
    tbi_onnx_spend_links(c, graph->node_count / 64);
    for (int i = graph->node_count - 1; i >= 0; i--) {
        const onnx_node *node = &graph->nodes[i];
        if (node->output_count && node->outputs[0] == slot && node->input_count && node->op &&
            !strcmp(node->type, "Identity"))
            slot = node->inputs[0];
    }
    return slot == graph->inputs[input];
}

/* One loop of the graph, for all the trips that are left or for as many as it has room for. */
typedef struct rolled {
    const looping *loop;
    tbi_scope *scope;
    int *results;   /* for each carried value: the number of its result, or -1 if it stays */
    int first_kept; /* the result that is the first stacked output; else -1 */
    int condition;  /* likewise, the last condition */
    tb_value made;  /* the number of trips */
    int64_t room;   /* for so many rows, if the loop may have to stop for want of it; else -1 */
    bool changes_shapes; /* which made the attempt fail */
} rolled;

static bool are_alike(onnx_call *c, tb_value a, tb_value b) {
    const tbi_shape first = shape_of(c, a), second = shape_of(c, b);
    return dtype_of(c, a) == dtype_of(c, b) && tbi_shape_equal(&first, &second);
}

static void begin_carrying(onnx_call *c, rolled *r) {
    const looping *l = r->loop;
    for (int i = 0; i < l->carried; i++) {
        const onnx_value first = l->values[i];
        onnx_value *in = &l->b.in[l->first_in + i];
        const bool stays = is_passed_on(c, l->b.graph, l->first_out + i, l->first_in + i);
        r->results[i] = stays ? -1 : 0;
        *in =
            stays ? first
            : first.items
                ? (onnx_value){.items = first.items, .earlier = in}
                : (onnx_value){.tensor = first.tensor ? tb_loop_carry(c->graph, first.tensor) : 0};
    }
}

/* Lists the next value of each carried tensor, and says how many they are. */
static int list_next(onnx_call *c, rolled *r, tb_value *list) {
    const looping *l = r->loop;
    int count = 0;
    for (int i = 0; i < l->carried; i++) {
        const onnx_value in = l->b.in[l->first_in + i], out = l->b.out[l->first_out + i];
        if (r->results[i] < 0)
            continue;
        r->changes_shapes =
            !in.items && !(in.tensor && out.tensor && are_alike(c, in.tensor, out.tensor));
        if (r->changes_shapes ||
            (in.items && (out.earlier != in.earlier || out.count != 1 || out.rows)))
            REFUSE(c, "a loop that changes what it carries in this way");
        if (!in.items)
            list[r->results[i] = count++] = out.tensor;
    }
    return count;
}

/* Adds what the loop stacks to the list: the element that it appends to each sequence, and its scan
 * outputs. Gives the new count. */
static int list_rows(onnx_call *c, rolled *r, tb_value *list, int count) {
    const looping *l = r->loop;
    const onnx_value *out = l->b.out + l->first_out;
    for (int i = 0; i < l->carried; i++)
        if (r->results[i] >= 0 && l->values[i].items)
            list[r->results[i] = count++] = out[i].items[0];
    r->first_kept = count;
    for (int i = 0; i < l->kept; i++)
        list[count++] = tensor_of(c, out[l->carried + i]);
    return count;
}

static bool stacks_rows(const looping *l) {
    bool any = l->kept;
    for (int i = 0; i < l->carried; i++)
        any |= l->values[i].items != NULL;
    return any;
}

static int64_t room_for(onnx_call *c, const looping *l, int count, const tb_value *rows) {
    int64_t bytes = 1;
    for (int i = 0; i < count && bytes < LEAST_BYTES; i++)
        bytes += count_of(c, rows[i]) * (int64_t)tb_dtype_size(dtype_of(c, rows[i]));
    return tbi_max(tbi_max(LEAST_BYTES / bytes, LEAST_ROWS), GROWTH * l->done);
}

static void build_loop(onnx_call *c, void *user) {
    rolled *r = user;
    const looping *l = r->loop;
    tb_graph *g = c->graph;
    const tb_value left = l->limit && l->done ? sub(c, l->limit, whole(c, l->done)) : l->limit;
    const tb_value trip = tb_loop_begin(g, left, l->condition ? truth_of(c, l->condition) : 0);
    tbi_onnx_check(c);
    r->scope = g->scope;
    begin_carrying(c, r);
    run_trip(c, l, l->done ? add(c, trip, whole(c, l->done)) : trip);
    tb_value *list = SCRATCH(c, tb_value, 1 + l->carried + l->kept);
    int carried = list_next(c, r, list);
    const tb_value goes_on = l->condition ? truth_of(c, tensor_of(c, l->b.out[0])) : TB_NO_VALUE;
    const int64_t trips = tbi_foresee_trips(g, goes_on, list);
    const bool needs_room = stacks_rows(l) && (trips < 0 || trips == INT64_MAX);
    if (needs_room && goes_on) {
        tb_loop_carry(g, scalar(c, truth_of(c, l->condition)));
        list[r->condition = carried++] = scalar(c, goes_on);
    }
    const int count = list_rows(c, r, list, carried);
    if (needs_room)
        r->room = tbi_min(room_for(c, l, count - carried, list + carried),
                          left ? tbi_max(tbi_onnx_fetch_int(c, left), 0) : INT64_MAX);
    if (stacks_rows(l))
        r->scope->trips = tb_constant(g, TB_I64, 0, NULL, needs_room ? &r->room : &trips);
    r->made = tb_loop_end(g, goes_on, count, list);
}

static onnx_value with_rows(onnx_call *c, onnx_value sequence, tb_value rows) {
    const bool fits =
        sequence.rows && are_alike(c, slice(c, sequence.rows, 0, 0, 0), slice(c, rows, 0, 0, 0));
    if (sequence.rows && !fits)
        sequence = tbi_onnx_listed(c, sequence);
    sequence.rows = fits ? join(c, sequence.rows, rows, 0) : rows;
    return sequence;
}

/* Whether the number of trips can stay on the device, as the size of what the loop has stacked. The
 * loop must be over for that, so it is fetched whether it has filled its room. */
static bool can_leave_count(onnx_call *c, const looping *l, const rolled *r) {
    bool can = l->kept && !tb_value_is_constant(c->graph, r->made);
    for (int i = 0; i < l->carried; i++)
        can &= !l->values[i].items;
    return can &&
           (r->room < 0 || tbi_onnx_fetch_int(c, binary(c, TB_LT, r->made, whole(c, r->room))));
}

/* Says whether the loop is over. */
static bool take_results(onnx_call *c, looping *l, const rolled *r) {
    tb_graph *g = c->graph;
    const bool stays_open = can_leave_count(c, l, r);
    const int64_t made = stacks_rows(l) && !stays_open ? tbi_onnx_fetch_int(c, r->made) : 0;
    for (int i = 0; i < l->carried; i++) {
        const tb_value result = r->results[i] < 0 ? TB_NO_VALUE : tb_result(g, r->results[i]);
        if (result && l->values[i].items)
            l->values[i] = with_rows(c, l->values[i], slice(c, result, 0, 0, made));
        else if (result)
            l->values[i].tensor = result;
    }
    for (int i = 0; i < l->kept; i++) {
        const tb_value rows = tb_result(g, r->first_kept + i);
        remember(c, &l->histories[i],
                 stays_open ? tb_truncate(g, rows, r->made, 0) : slice(c, rows, 0, 0, made));
    }
    if (r->condition >= 0)
        l->condition = reshape(c, tb_result(g, r->condition), shape_of(c, l->condition));
    l->done += made;
    return stays_open || made != r->room ||
           (l->limit && l->done >= tbi_onnx_fetch_int(c, l->limit));
}

static bool is_short_and_constant(onnx_call *c, const rolled *r) {
    const tbi_node *node = tbi_node_of(c->graph, r->scope->node);
    bool constant =
        r->loop->done < MOST_CONSTANT_TRIPS && c->translation->unrolled < ALL_CONSTANT_TRIPS;
    for (int i = 0; i < node->input_count; i++)
        constant &= tb_value_is_constant(c->graph, node->inputs[i]);
    return constant && (!tb_value_is_constant(c->graph, r->made) ||
                        tbi_onnx_fetch_int(c, r->made) <= MOST_CONSTANT_TRIPS);
}

/* Unrolls trips until `end` of them are done, and says whether the loop is over. */
static bool unroll(onnx_call *c, looping *l, int64_t end) {
    const int64_t limit = l->limit ? tbi_onnx_fetch_int(c, l->limit) : INT64_MAX;
    for (const int64_t first = l->done; l->done < end;) {
        if (l->done >= limit || (l->condition && !tbi_onnx_fetch_int(c, l->condition))) {
            if (l->kept && !l->histories[0].count)
                unroll_trip(c, l, false);
            return true;
        }
        /* Not before one trip, which tells of any error in the body. */
        if (l->done == first + 1 && (!l->condition || is_passed_on(c, l->b.graph, 0, 1)))
            tbi_onnx_expect(c, l->b.graph, tbi_min(limit, end) - l->done);
        unroll_trip(c, l, true);
    }
    return false;
}

static void run_loop(onnx_call *c, looping *l) {
    l->histories = SCRATCH(c, history, l->kept);
    /* It says how many rows there are. */
    if (l->limit && stacks_rows(l))
        l->limit =
            tb_constant(c->graph, TB_I64, 0, NULL, &(int64_t){tbi_onnx_fetch_int(c, l->limit)});
    for (bool is_over = false; !is_over;) {
        rolled r = {l, .results = SCRATCH(c, int, l->carried), .condition = -1, .room = -1};
        const bool is_rolled = tbi_onnx_attempt(c, build_loop, &r);
        const bool may_settle = r.changes_shapes && l->done < MOST_SETTLING_TRIPS;
        if (!is_rolled)
            is_over = unroll(c, l, may_settle ? l->done + 1 : INT64_MAX);
        else if (is_short_and_constant(c, &r))
            is_over = unroll(c, l, MOST_CONSTANT_TRIPS + 1);
        else
            is_over = take_results(c, l, &r);
    }
}

/* Loop */

static tb_value loop(onnx_call *c) {
    const int carried = (int)tbi_max(c->node->input_count - 2, 0);
    looping l = {
        .b = open_body(c, "body", 2 + carried, 1 + (int)tbi_max(carried, c->node->output_count))};
    l.limit = optional(c, 0) ? cast(c, input(c, 0), TB_I64) : TB_NO_VALUE;
    l.condition = optional(c, 1);
    /* A condition that does not decide anything is carried like any other value. */
    const int extra = !l.condition;
    l.first_in = 2 - extra;
    l.first_out = 1 - extra;
    l.carried = carried + extra;
    l.kept = (int)tbi_max(c->node->output_count - carried, 0);
    l.values = SCRATCH(c, onnx_value, l.carried);
    if (extra)
        l.values[0].tensor = filled(c, TB_BOOL, (tbi_shape){0}, 1);
    for (int i = 0; i < carried; i++)
        l.values[extra + i] = tbi_onnx_any_input(c, 2 + i);
    run_loop(c, &l);
    for (int i = 0; i < carried; i++)
        tbi_onnx_any_output(c, i, l.values[extra + i]);
    for (int i = 0; i < l.kept; i++)
        output(c, carried + i, stacked(c, &l.histories[i]));
    return TB_NO_VALUE;
}

/* Scan */

static int64_t entry_of(onnx_call *c, const char *name, int index) {
    onnx_ints list = attr_ints(c, name);
    return index < list.count ? list.at[index] : 0;
}

/* Gives the final states, then the stacked outputs. */
static tb_value *scan_over(onnx_call *c, int count, const tb_value *inputs) {
    int64_t scanned = required_int(c, "num_scan_inputs");
    REQUIRE(c, scanned >= 1 && scanned <= count, "num_scan_inputs is %" PRId64, scanned);
    int carried = count - (int)scanned;
    body b = open_body(c, "body", count, (int)tbi_max(carried, c->node->output_count));
    int kept = b.graph->output_count - carried;
    tb_value *rows = SCRATCH(c, tb_value, scanned);
    for (int i = 0; i < scanned; i++) {
        tb_value x = inputs[carried + i];
        x = move_axis(c, x, axis_in(c, entry_of(c, "scan_input_axes", i), rank_of(c, x)), 0);
        bool backward = entry_of(c, "directions", i) || entry_of(c, "scan_input_directions", i);
        rows[i] = backward ? reverse(c, x, 0) : x;
        REQUIRE(c, dim(c, rows[i], 0) == dim(c, rows[0], 0), "the scanned inputs differ in length");
    }
    const int64_t trips = dim(c, rows[0], 0);
    looping l = {b,
                 .carried = carried,
                 .kept = kept,
                 .values = SCRATCH(c, onnx_value, carried),
                 .limit = tb_constant(c->graph, TB_I64, 0, NULL, &trips),
                 .scanned = (int)scanned,
                 .rows = rows};
    for (int i = 0; i < carried; i++)
        l.values[i].tensor = inputs[i];
    run_loop(c, &l);
    tb_value *results = SCRATCH(c, tb_value, carried + kept);
    for (int i = 0; i < carried; i++)
        results[i] = tensor_of(c, l.values[i]);
    for (int i = 0; i < kept; i++) {
        tb_value y = stacked(c, &l.histories[i]);
        if (entry_of(c, "scan_output_directions", i))
            y = reverse(c, y, 0);
        results[carried + i] =
            move_axis(c, y, 0, axis_in(c, entry_of(c, "scan_output_axes", i), rank_of(c, y)));
    }
    return results;
}

/* In opset 8, everything has a batch axis in front. */
static void scan_batches(onnx_call *c) {
    if (optional(c, 0))
        REFUSE(c, "sequence_lens");
    int count = c->node->input_count - 1, outputs = c->node->output_count;
    int64_t batch = dim(c, input(c, 1), 0);
    tb_value *inputs = SCRATCH(c, tb_value, count);
    tb_value *parts = SCRATCH(c, tb_value, tbi_onnx_times(c, batch, outputs));
    for (int64_t row = 0; row < batch; row++) {
        for (int i = 0; i < count; i++)
            inputs[i] = pick(c, input(c, 1 + i), 0, row);
        const tb_value *results = scan_over(c, count, inputs);
        for (int i = 0; i < outputs; i++)
            parts[i * batch + row] = results[i];
    }
    for (int i = 0; i < outputs; i++)
        output(c, i, stack(c, (int)batch, parts + i * batch, 0));
}

static tb_value scan(onnx_call *c) {
    if (c->opset < 9) {
        scan_batches(c);
        return TB_NO_VALUE;
    }
    tb_value *inputs = SCRATCH(c, tb_value, c->node->input_count);
    for (int i = 0; i < c->node->input_count; i++)
        inputs[i] = input(c, i);
    const tb_value *results = scan_over(c, c->node->input_count, inputs);
    for (int i = 0; i < c->node->output_count; i++)
        output(c, i, results[i]);
    return TB_NO_VALUE;
}

static tb_value sequence_map(onnx_call *c) {
    int outputs = c->node->output_count, length = sequence_input(c, 0).count;
    body b = open_body(c, "body", c->node->input_count, outputs);
    tbi_onnx_expect(c, b.graph, length);
    tb_value *items = SCRATCH(c, tb_value, (int64_t)outputs * length);
    onnx_value *inputs = SCRATCH(c, onnx_value, c->node->input_count);
    for (int i = 0; i < c->node->input_count; i++)
        inputs[i] = tbi_onnx_listed(c, tbi_onnx_any_input(c, i));
    for (int at = 0; at < length; at++) {
        for (int i = 0; i < c->node->input_count; i++) {
            const onnx_value given = inputs[i];
            REQUIRE(c, !given.items || given.count == length, "the sequences differ in length");
            b.in[i].tensor = given.items ? given.items[at] : input(c, i);
        }
        tbi_onnx_run(c, b.graph, b.in, b.out);
        for (int64_t i = 0; i < outputs; i++)
            items[i * length + at] = tensor_of(c, b.out[i]);
    }
    for (int i = 0; i < outputs; i++)
        tbi_onnx_any_output(c, i,
                            (onnx_value){.count = length, .items = items + (int64_t)i * length});
    return TB_NO_VALUE;
}

const onnx_op tbi_onnx_control[] = {
    {"If", 1, if_op, 0, 1, "else_branch then_branch"},
    {"Loop", 1, loop, 0, ONNX_VARIADIC, "body"},
    {"Scan", 8, scan, 0, ONNX_VARIADIC,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions"},
    {"SequenceMap", 17, sequence_map, 0, ONNX_VARIADIC, "body"},
    {0},
};
