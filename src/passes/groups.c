/* Which nodes share a kernel, in three linear sweeps:
 *
 * 1. Backwards (live.c), to find what is live, and to hand outputs and concats' slices to the nodes
 * that compute them.
 * 2. Forwards: an anchor or a reduction opens a group, and a scalar op joins the last group that
 *    it depends on if it reads that group's values in place. Else it floats.
 * 3. Backwards: a floating node joins the first group that reads it, or opens one just before. A
 * placed node moves there too, if that spares a store.
 *
 * A node only ever depends on its own group and earlier ones, so there are no cycles. */
#include <string.h>

#include "base/ints.h"
#include "passes/fusion.h"

/* Sweep 2 */

static int open_group(tbi_fusion *f, tbi_group group) {
    TBI_APPEND(&f->arena, f->groups, group);
    return f->groups.count - 1;
}

static tbi_group domain_of(const tbi_fusion *f, const tbi_node *node) {
    tbi_group group = {.outer = node->count, .length = 1, .inner = 1};
    if (node->op != OP_REDUCE)
        return group;
    const tbi_shape *shape = &tbi_node_of(f->graph, node->inputs[0])->shape;
    int first = __builtin_ctzll((uint64_t)node->attr.reduce.axes);
    int end = 64 - __builtin_clzll((uint64_t)node->attr.reduce.axes);
    return (tbi_group){.reduces = true,
                       .outer = tbi_shape_span(shape, 0, first),
                       .length = tbi_shape_span(shape, first, end),
                       .inner = tbi_shape_span(shape, end, shape->rank)};
}

/* Puts the node into the group, unless that would pass a kernel's limits. */
static bool enter(tbi_fusion *f, tb_value value, int index, bool pulled) {
    const tbi_node *node = tbi_node_of(f->graph, value);
    tbi_member *member = &f->members[value];
    tbi_group *group = &f->groups.items[index];
    int instrs = 2 + member->sink_count, buffers = 1 + member->sink_count;
    /* A value with one reader takes neither a load nor a store once they share a kernel. */
    buffers -= pulled && member->readers == 1 ? 2 : 0;
    for (int i = 0; i < node->input_count; i++) {
        tb_value source;
        tbi_read read = tbi_read_of(f, node, i, &source);
        int cost = read == TBI_READ_INLINE ? f->members[source].inline_cost : 0;
        instrs += 1 + cost;
        /* Each takes a kernel's argument: up to two in three of what is inlined, and a PARAM. */
        if (read == TBI_READ_INLINE)
            buffers += (2 * cost + 1) / 3 + (tbi_node_of(f->graph, source)->op == OP_PARAM);
        else if (f->members[source].group != index)
            buffers++;
        else
            buffers -= f->members[source].readers == 1;
    }
    int most_buffers = tbi_share_of_buffers(f->target->device, TBI_MAX_KERNEL_BUFFERS);
    if (group->instrs &&
        (group->instrs + instrs > TBI_MAX_INSTRS || group->buffers + buffers >= most_buffers))
        return false;
    group->instrs += instrs;
    group->buffers += buffers;
    member->group = index;
    return true;
}

static bool spreads_over_length(const tbi_fusion *f, tb_value operand, const tbi_group *group) {
    tbi_view view,
        wanted = {TBI_SHAPE(group->outer, group->length, group->inner), {group->inner, 0, 1}, 0};
    const tbi_node *source = tbi_node_of(f->graph, tbi_source(f->graph, operand, &view));
    view = tbi_view_coalesce(&view);
    wanted = tbi_view_coalesce(&wanted);
    /* A few long reductions get the whole device only if nothing waits for them in the kernel. */
    bool parallel = group->length <= 32768 || group->outer * group->inner >= 256;
    return group->reduces && parallel && source->count == group->outer * group->inner &&
           !memcmp(&view, &wanted, sizeof view);
}

static bool can_follow(const tbi_fusion *f, const tbi_node *node, int index) {
    const tbi_group *group = &f->groups.items[index];
    tbi_group own = domain_of(f, node);
    if (!group->fuses || tbi_is_anchor(node) ||
        (own.reduces &&
         (own.outer != group->outer || own.length != group->length || own.inner != group->inner)))
        return false;
    for (int i = 0; i < node->input_count; i++) {
        tb_value source;
        tbi_read read = tbi_read_of(f, node, i, &source);
        if (read == TBI_READ_INLINE || f->members[source].after != index)
            continue;
        if (f->members[source].group != index || read == TBI_READ_MEMORY ||
            (read == TBI_READ_BROADCAST &&
             (own.reduces || !spreads_over_length(f, node->inputs[i], group))))
            return false;
    }
    return true;
}

/* Inputs are overwritten only after the last check, so none may drift into a late kernel. */
static bool checks_early(const tbi_fusion *f, const tbi_node *node) {
    return f->has_ties && node->op == OP_CHECK;
}

static void place_forwards(tbi_fusion *f, tb_value value) {
    const tbi_node *node = tbi_node_of(f->graph, value);
    tbi_member *member = &f->members[value];
    if (member->role == TBI_ASSEMBLED) {
        member->after = member->group =
            open_group(f, (tbi_group){.base = f->groups.count,
                                      .copies = member->sinks,
                                      .control = tbi_has_bodies(node) ? value : TB_NO_VALUE});
        return;
    }
    for (int i = 0; i < node->input_count; i++) {
        tb_value source;
        if (tbi_read_of(f, node, i, &source) != TBI_READ_INLINE)
            member->after = (int)tbi_max(member->after, f->members[source].after);
    }
    if (member->after >= 0 && can_follow(f, node, member->after) &&
        enter(f, value, member->after, false))
        return;
    if (!tbi_is_anchor(node) && node->op != OP_REDUCE && !checks_early(f, node))
        return;
    tbi_group group = domain_of(f, node);
    group.base = f->groups.count;
    group.fuses = !f->target->no_fusion && !tbi_fills_own_buffer(node);
    member->after = open_group(f, group);
    if (!f->arena.failed)
        enter(f, value, member->after, false);
}

/* Sweep 3 */

static bool runs_before(const tbi_fusion *f, int a, int b) {
    const tbi_group *x = &f->groups.items[a], *y = &f->groups.items[b];
    return x->base != y->base ? x->base < y->base : x->lead > y->lead;
}

static void note_reader(tbi_fusion *f, tb_value value, int group, bool from_memory) {
    tbi_member *member = &f->members[value];
    member->read_apart |= member->first_reader >= 0 && member->first_reader != group;
    member->read_later |= member->group != group;
    if (member->first_reader >= 0 && runs_before(f, member->first_reader, group))
        return;
    member->read_from_memory =
        from_memory || (member->first_reader == group && member->read_from_memory);
    member->first_reader = group;
}

static void note_copies(tbi_fusion *f, int group) {
    for (const tbi_sink *sink = f->groups.items[group].copies; sink; sink = sink->next) {
        note_reader(f, tbi_source(f->graph, sink->value, NULL), group, true);
    }
}

/* Whether a kernel would store both this value and the one that it is a cheap step from, such as
 * the square that a norm sums, or would store floats where bytes will do. The one kernel that reads
 * it can take that step instead. */
static bool is_needless_store(const tbi_fusion *f, tb_value value) {
    const tbi_node *node = tbi_node_of(f->graph, value);
    const tbi_member *member = &f->members[value];
    if (tbi_ops[node->op].op_class != TBI_SCALAR || tbi_ops[node->op].rule == TBI_FLOATS ||
        node->op == OP_COPY || checks_early(f, node) || member->group < 0 ||
        member->first_reader == member->group || member->read_apart || member->read_from_memory ||
        member->sinks || !f->groups.items[member->first_reader].fuses)
        return false;
    for (int i = 0; i < node->input_count && !member->widened; i++) {
        tb_value source;
        tbi_read read = tbi_read_of(f, node, i, &source);
        if (read != TBI_READ_INLINE && f->members[source].group == member->group &&
            (read != TBI_READ_SAME || !f->members[source].read_later ||
             tb_dtype_size(tbi_node_of(f->graph, source)->dtype) > tb_dtype_size(node->dtype)))
            return false;
    }
    return true;
}

static void place_backwards(tbi_fusion *f, tb_value value, int last) {
    const tbi_node *node = tbi_node_of(f->graph, value);
    tbi_member *member = &f->members[value];
    if (member->role == TBI_ASSEMBLED) {
        note_copies(f, member->group);
        for (int i = 0, source; tbi_has_bodies(node) && (source = tbi_next_operand(f, value, &i));)
            note_reader(f, source, member->group, true);
        return;
    }
    for (const tbi_sink *sink = member->sinks; sink; sink = sink->next)
        note_reader(f, value, sink->owner ? f->members[sink->owner].group : last, true);
    int reader = member->first_reader;
    if (is_needless_store(f, value))
        enter(f, value, reader, false);
    if (member->group < 0 && (member->read_from_memory || !f->groups.items[reader].fuses ||
                              !enter(f, value, reader, true))) {
        tbi_group group = domain_of(f, node);
        group.base = f->groups.items[reader].base;
        group.lead = f->groups.count;
        group.fuses = !f->target->no_fusion;
        int index = open_group(f, group);
        if (f->arena.failed)
            return;
        enter(f, value, index, false);
    }
    tbi_group *group = &f->groups.items[member->group];
    member->next = group->first;
    group->first = value;
    for (int i = 0; i < node->input_count; i++) {
        tb_value source;
        tbi_read read = tbi_read_of(f, node, i, &source);
        if (read != TBI_READ_INLINE)
            note_reader(f, source, member->group, read != TBI_READ_SAME);
    }
}

/* With every node placed: what another kernel reads must be stored. */
static void find_stores(tbi_fusion *f) {
    for (int index = 0; index < f->groups.count; index++) {
        const tbi_group *group = &f->groups.items[index];
        for (const tbi_sink *sink = group->copies; sink; sink = sink->next) {
            tb_value source = tbi_source(f->graph, sink->value, NULL);
            f->members[source].stored |= !tbi_is_inline_leaf(f, source);
        }
        for (int i = 0, source;
             group->control && (source = tbi_next_operand(f, group->control, &i));)
            f->members[source].stored = true;
        for (tb_value v = group->first; v; v = f->members[v].next) {
            const tbi_node *node = tbi_node_of(f->graph, v);
            for (int i = 0; i < node->input_count; i++) {
                tb_value source;
                if (tbi_read_of(f, node, i, &source) != TBI_READ_INLINE)
                    f->members[source].stored |= f->members[source].group != index;
            }
        }
    }
}

tb_status tbi_find_groups(tbi_fusion *f, const tbi_view *output_views) {
    const int count = f->graph->nodes.count;
    tbi_sink *copies = NULL;
    TBI_TRY(tbi_find_live(f, output_views, &copies));
    for (tb_value v = 1; v < count && !f->arena.failed; v++)
        if (f->members[v].role >= TBI_COMPUTED)
            place_forwards(f, v);
    int last = open_group(f, (tbi_group){.base = f->groups.count, .copies = copies});
    if (!f->arena.failed)
        note_copies(f, last);
    for (tb_value v = count - 1; v > 0 && !f->arena.failed; v--)
        if (f->members[v].role >= TBI_COMPUTED)
            place_backwards(f, v, last);
    if (f->arena.failed)
        return tbi_out_of_memory();
    find_stores(f);
    return TB_OK;
}
