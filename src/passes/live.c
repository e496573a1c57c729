/* Fusion's first sweep, backwards: what is live and how it is read, and which nodes store outputs
 * and concats' slices themselves. */
#include <string.h>

#include "passes/fusion.h"

enum { MAX_SINKS = 4, MAX_INLINE = 8, FEW_ELEMENTS = 1 << 18 };

static bool is_in_memory(const tbi_fusion *f, tb_value value) {
    return f->members[value].in_memory;
}

bool tbi_is_inline_leaf(const tbi_fusion *f, tb_value value) {
    const tbi_node *node = tbi_node_of(f->graph, value);
    return node->op == OP_PARAM || node->op == OP_IOTA ||
           (node->count == 1 && tbi_is_given(f->target, f->graph, value));
}

static tbi_read read_of(const tbi_fusion *f, tb_value value) {
    const tb_value source = f->members[value].source;
    if (tbi_is_inline_leaf(f, source))
        return TBI_READ_INLINE;
    if (is_in_memory(f, source))
        return TBI_READ_MEMORY;
    if (tbi_is_dense(f->graph, value))
        return TBI_READ_SAME;
    return f->members[source].inline_cost ? TBI_READ_INLINE : TBI_READ_BROADCAST;
}

static int inline_cost(const tbi_fusion *f, const tbi_node *node) {
    tbi_dtype_rule rule = tbi_ops[node->op].rule;
    if (tbi_ops[node->op].op_class != TBI_SCALAR || node->op == OP_CHECK || node->op == OP_COPY ||
        node->op == OP_PHILOX || f->target->no_fusion ||
        (node->count > 1 && (rule == TBI_FLOATS || node->op == OP_POW)))
        return 0;
    int cost = 1;
    for (int i = 0; i < node->input_count; i++) {
        const tb_value source = f->members[node->inputs[i]].source;
        const tbi_node *input = tbi_node_of(f->graph, node->inputs[i]);
        const bool leaf = is_in_memory(f, source) || tbi_is_inline_leaf(f, source);
        /* Any view composes with one of a single axis. */
        if ((!leaf && !f->members[source].inline_cost) ||
            (input->op == OP_VIEW && tbi_view_coalesce(&input->attr.view).shape.rank > 1))
            return 0;
        cost += leaf ? 1 : f->members[source].inline_cost;
    }
    return cost <= MAX_INLINE ? cost : 0;
}

static void need(tbi_fusion *f, tb_value value) {
    f->members[value].role = is_in_memory(f, value) ? TBI_IN_MEMORY : TBI_COMPUTED;
}

/* A GPU reduces rows with neighbouring threads along them, and would scatter a transposed store. */
static bool would_scatter(const tbi_fusion *f, tb_value source, const tbi_view *place) {
    tbi_view simple = tbi_view_coalesce(place);
    return !f->target->device->is_host && f->members[source].normalised &&
           tbi_shape_count(&simple.shape) > FEW_ELEMENTS &&
           simple.strides[simple.shape.rank - 1] != 1;
}

static bool is_normalised(const tbi_fusion *f, const tbi_node *node) {
    tb_value newest = TB_NO_VALUE;
    for (int i = 0; tbi_ops[node->op].op_class == TBI_SCALAR && i < node->input_count; i++) {
        const tb_value source = f->members[node->inputs[i]].source;
        if (!is_in_memory(f, source))
            newest = source > newest ? source : newest;
    }
    return node->op == OP_REDUCE || (node->op != OP_COPY && f->members[newest].normalised);
}

static bool is_widened(const tbi_fusion *f, const tbi_node *node) {
    if (node->op != OP_CAST && node->op != OP_SUB && node->op != OP_MUL && node->op != OP_ADD)
        return false;
    const tb_value first = f->members[node->inputs[0]].source;
    const tb_dtype from = tbi_node_of(f->graph, first)->dtype;
    if (node->op == OP_CAST && (tbi_is_int8(from) || tbi_is_fp8(from)))
        return tb_dtype_size(node->dtype) > 1;
    return f->members[first].widened &&
           (node->op == OP_CAST || f->members[node->inputs[1]].read != TBI_READ_SAME);
}

/* Moves a sink up through permutes and copies to the node that computes its elements. */
static bool attach(tbi_fusion *f, tbi_sink *sink) {
    tb_value value = sink->value, target = TB_NO_VALUE;
    tbi_view place = sink->view;
    for (;;) {
        tbi_view view, inverse;
        tb_value source = tbi_source(f->graph, value, &view);
        const tbi_node *node = tbi_node_of(f->graph, source);
        if (is_in_memory(f, source) || tbi_fills_own_buffer(node) ||
            f->members[source].sink_count == MAX_SINKS)
            break;
        tbi_view moved = place;
        if (!tbi_is_dense(f->graph, value) &&
            (f->target->no_fusion || !tbi_view_invert(&view, node->count, &inverse) ||
             !tbi_view_compose(&inverse, &place, &moved) || would_scatter(f, source, &moved)))
            break;
        place = moved;
        target = source;
        if (node->op != OP_COPY)
            break;
        value = node->inputs[0];
    }
    if (!target)
        return false;
    tbi_member *member = &f->members[target];
    need(f, target);
    *sink = (tbi_sink){member->sinks, target, sink->owner, sink->output, place};
    member->sinks = sink;
    member->sink_count++;
    return true;
}

/* A sink that no node can take waits in `copies` for a kernel of its own. */
static void add_sink(tbi_fusion *f, tbi_sink wanted, tbi_sink **copies) {
    tbi_sink *sink = tbi_arena_copy(&f->arena, &wanted, sizeof wanted);
    if (!sink || attach(f, sink))
        return;
    tb_value source = tbi_source(f->graph, sink->value, NULL);
    if (!tbi_is_inline_leaf(f, source))
        need(f, source);
    sink->next = *copies;
    *copies = sink;
}

/* Whether an output, laid out as `wanted`, has all of its source's elements where they lie in that:
 * both are dense, or both are permuted alike, as channels-last data in a channels-first shape. */
static bool lies_as_wanted(const tb_graph *g, tb_value output, const tbi_view *wanted) {
    tbi_view view, inverse;
    const int64_t count = tbi_node_of(g, tbi_source(g, output, &view))->count;
    const tbi_view own = tbi_view_coalesce(&view), theirs = tbi_view_coalesce(wanted);
    return !memcmp(&own, &theirs, sizeof own) && tbi_view_invert(&own, count, &inverse);
}

static void sink_outputs(tbi_fusion *f, const tbi_view *views, tbi_sink **copies) {
    for (int i = 0; i < f->graph->outputs.count; i++) {
        tb_value value = f->graph->outputs.items[i].value;
        tb_value source = tbi_source(f->graph, value, NULL);
        f->members[source].stands_alone = true;
        if (tbi_node_of(f->graph, value)->count == 0)
            continue;
        if (tbi_fills_own_buffer(tbi_node_of(f->graph, source)) && !is_in_memory(f, source) &&
            f->members[source].output < 0 && lies_as_wanted(f->graph, value, &views[i])) {
            need(f, source);
            f->members[source].output = i;
        } else {
            add_sink(f, (tbi_sink){.value = value, .output = i, .view = views[i]}, copies);
        }
    }
}

static bool house(tbi_fusion *f, tb_value part, tb_value concat, const tbi_view *place) {
    const tbi_node *node = tbi_node_of(f->graph, part);
    tbi_member *member = &f->members[part];
    if (node->op != OP_CONCAT || is_in_memory(f, part) || member->stands_alone || member->host ||
        node->dtype != tbi_node_of(f->graph, concat)->dtype)
        return false;
    need(f, part);
    member->host = f->members[concat].host ? f->members[concat].host : concat;
    member->place = tbi_arena_copy(&f->arena, place, sizeof *place);
    return true;
}

/* An assembled node computes nothing, so its `sinks` are the copies that it waits for. */
static void sink_parts(tbi_fusion *f, tb_value concat) {
    const tbi_node *node = tbi_node_of(f->graph, concat);
    tbi_member *member = &f->members[concat];
    tbi_view slice = member->place ? *member->place : tbi_view_dense(&node->shape);
    int64_t axis = node->attr.along.axis;
    for (int i = 0; i < node->input_count; i++) {
        slice.shape = tbi_node_of(f->graph, node->inputs[i])->shape;
        if (!house(f, node->inputs[i], concat, &slice))
            add_sink(f, (tbi_sink){.value = node->inputs[i], .owner = concat, .view = slice},
                     &member->sinks);
        slice.offset += slice.shape.dims[axis] * slice.strides[axis];
    }
}

/* Only a loop that reads a value element for element can take it with any strides. */
static void note_demands(tbi_fusion *f, const tbi_node *node) {
    tbi_op_class c = tbi_ops[node->op].op_class;
    for (int i = 0; i < node->input_count; i++)
        f->members[node->inputs[i]].stands_alone |=
            c != TBI_SCALAR && c != TBI_REDUCTION && c != TBI_JOIN;
}

/* A copy of a permuted value is one more store in the kernel that computes it. */
static bool sink_copy(tbi_fusion *f, tb_value copy) {
    const tbi_node *node = tbi_node_of(f->graph, copy);
    tbi_sink *sink = TBI_NEW(&f->arena, tbi_sink, 1);
    if (sink)
        *sink = (tbi_sink){
            .value = node->inputs[0], .owner = copy, .view = tbi_view_dense(&node->shape)};
    return sink && attach(f, sink);
}

static void need_operands(tbi_fusion *f, tb_value value) {
    const tbi_control *control = f->controls[value];
    for (int i = 0; i < control->result_count; i++) {
        const tb_value initial = control->slots[i].initial;
        const tbi_node *node = tbi_node_of(f->graph, initial);
        const tbi_sink sink = {NULL, initial, value, i, tbi_view_dense(&node->shape)};
        if (initial && node->count)
            add_sink(f, sink, &f->members[value].sinks);
    }
    for (int i = 0, source; (source = tbi_next_operand(f, value, &i));) {
        need(f, source);
        f->members[source].readers++;
    }
}

static void mark_live(tbi_fusion *f) {
    for (tb_value v = f->graph->nodes.count - 1; v > 0; v--) {
        const tbi_node *node = tbi_node_of(f->graph, v);
        tbi_member *member = &f->members[v];
        if (member->role != TBI_COMPUTED)
            continue;
        if (node->op == OP_CONCAT)
            sink_parts(f, v);
        else if (node->op == OP_PROJECTION)
            need(f, node->inputs[0]);
        else if (tbi_has_bodies(node))
            need_operands(f, v);
        if (node->op == OP_CONCAT || tbi_ops[node->op].op_class == TBI_CONTROL ||
            (node->op == OP_COPY && !member->sinks && sink_copy(f, v))) {
            member->role = TBI_ASSEMBLED;
            continue;
        }
        for (int i = 0; i < node->input_count; i++) {
            tb_value source;
            if (tbi_read_of(f, node, i, &source) != TBI_READ_INLINE) {
                need(f, source);
                f->members[source].readers++;
            }
        }
    }
}

tb_status tbi_find_live(tbi_fusion *f, const tbi_view *output_views, tbi_sink **copies) {
    int count = f->graph->nodes.count;
    f->members = tbi_arena_take(&f->arena, (size_t)count * sizeof(tbi_member));
    if (!f->members)
        return tbi_out_of_memory();
    for (tb_value v = 0; v < count; v++) {
        const tbi_node *node = tbi_node_of(f->graph, v);
        tbi_member *member = &f->members[v];
        *member =
            (tbi_member){.source = tbi_source(f->graph, v, NULL),
                         .in_memory = node->op == OP_INPUT || tbi_is_given(f->target, f->graph, v),
                         .group = -1,
                         .after = -1,
                         .first_reader = -1,
                         .output = -1};
        member->inline_cost = member->in_memory ? 0 : inline_cost(f, node);
        member->read = read_of(f, v);
        member->normalised = is_normalised(f, node);
        member->widened = is_widened(f, node);
        note_demands(f, node);
    }
    sink_outputs(f, output_views, copies);
    mark_live(f);
    return TB_OK;
}
