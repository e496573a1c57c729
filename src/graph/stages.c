#include "graph/stages.h"

#include <math.h>
#include <stdlib.h>

#include "graph/control.h"
#include "graph/copy.h"

enum {
    /* Most models fetch only a few values. These stages keep nothing on a guess, so they fuse and
     * round as the whole graph does. */
    PLAIN_STAGES = 8,
    SWEEP_BYTES = 16 << 20,
    /* In operations: a result is costly if computing it takes this many, and several for each
     * element. Small nodes count too, since each takes time to plan and to launch. */
    COSTLY = 1 << 18,
    COSTLY_AN_ELEMENT = 8,
    COST_OF_A_NODE = 1 << 13,
    MOST_SEARCHES = 256 /* each goes through the whole graph */
};

/* Stages count from 1. */
typedef struct tbi_stage_mark {
    int first, last; /* the stages that needed the value */
    bool held;
    int number; /* if held */
    /* False for a weight or what is made of weights at one go: it is folded and packed once. */
    bool worth_keeping;
    int awaited; /* if held: the last stage that found it to be */
    bool pinned; /* a result of a loop whose trips were fetched, to cut its rows: they will be read
                  */
    /* In the graph of stage `last`: its copy, and the operations on the longest way to that. */
    tb_value copy;
    double cost;
} mark;

typedef struct cut {
    tbi_stages *stages;
    const tb_graph *whole;
    tb_graph *graph;
    tbi_handover *handover;
    bool keeps; /* false for the last stage */
    tbi_arena arena;
    TBI_LIST(tb_value) needed;
} cut;

static mark *mark_of(const cut *c, tb_value value) {
    return &c->stages->marks.items[value];
}

static void need(cut *c, tb_value value) {
    if (mark_of(c, value)->last == c->stages->count)
        return;
    mark_of(c, value)->last = c->stages->count;
    TBI_APPEND(&c->arena, c->needed, value);
}

static int compare_values(const void *a, const void *b) {
    return *(const tb_value *)a - *(const tb_value *)b;
}

/* The results of a loop or branch directly follow it. */
static bool is_result_of(const cut *c, tb_value value, tb_value control) {
    const tbi_node *node = tbi_node_of(c->whole, value);
    return node->op == OP_PROJECTION && node->inputs[0] == control;
}

/* The cost is that of the nodes found, not of the whole graph. */
static void find_needed(cut *c) {
    for (int i = 0; i < c->needed.count; i++) {
        const tbi_node *node = tbi_node_of(c->whole, c->needed.items[i]);
        const tb_value value = c->needed.items[i];
        for (int k = 0; k < node->input_count && !mark_of(c, value)->held; k++)
            need(c, node->inputs[k]);
        for (tb_value v = value + 1; c->keeps && is_result_of(c, v, value); v++)
            need(c, v);
    }
    if (c->needed.items)
        qsort(c->needed.items, (size_t)c->needed.count, sizeof(tb_value), compare_values);
}

static tb_value read_kept(cut *c, const tbi_node *node, int number) {
    TBI_APPEND(&c->graph->arena, c->handover->reads, number);
    tb_value flat = tbi_input(c->graph, "", node->dtype, &(tbi_shape){1, {node->count}});
    return tbi_reshape(c->graph, flat, node->shape);
}

static tb_value copy_of(cut *c, tb_value value) {
    tbi_node node = *tbi_node_of(c->whole, value);
    if (mark_of(c, value)->held)
        return read_kept(c, &node, mark_of(c, value)->number);
    tb_value *inputs = TBI_NEW(&c->arena, tb_value, node.input_count);
    if (!inputs)
        return TB_NO_VALUE;
    for (int i = 0; i < node.input_count; i++)
        inputs[i] = mark_of(c, node.inputs[i])->copy;
    node.inputs = inputs;
    c->graph->label = node.label;
    return tbi_add_node(c->graph, &node);
}

static void keep(cut *c, tb_value value) {
    const tbi_node *node = tbi_node_of(c->whole, value);
    mark *m = mark_of(c, value);
    if (TBI_APPEND(&c->stages->arena, c->stages->held, value) != TB_OK)
        return;
    m->held = true;
    m->number = c->stages->kept_count++;
    c->stages->bytes_since_sweep += node->count * (int64_t)tb_dtype_size(node->dtype);
    tbi_output(c->graph, "", tbi_reshape(c->graph, m->copy, (tbi_shape){1, {node->count}}));
}

/* A loop or branch runs whole, so a stage that needs one result keeps them all. */
static void keep_results(cut *c, tb_value fetched) {
    for (int i = 0; i < c->needed.count; i++) {
        const tbi_node *node = tbi_node_of(c->whole, c->needed.items[i]);
        mark *m = mark_of(c, c->needed.items[i]);
        if (node->op != OP_PROJECTION || m->held)
            continue;
        keep(c, c->needed.items[i]);
        m->pinned = node->inputs[0] == fetched;
        c->stages->holds_results = true;
    }
}

static void find_costs(const cut *c) {
    for (int i = 0; i < c->needed.count; i++) {
        const tbi_node *node = tbi_node_of(c->whole, c->needed.items[i]);
        mark *m = mark_of(c, c->needed.items[i]);
        m->cost = 0;
        if (m->held || node->constant || !node->input_count)
            continue;
        for (int k = 0; k < node->input_count; k++)
            m->cost = fmax(m->cost, mark_of(c, node->inputs[k])->cost);
        if (node->op != OP_VIEW)
            m->cost +=
                tbi_node_operations(c->whole, node) + COST_OF_A_NODE * tbi_is_float(node->dtype);
    }
}

static bool is_costly(const cut *c, tb_value value) {
    const tbi_node *node = tbi_node_of(c->whole, value);
    const mark *m = mark_of(c, value);
    return m->last == c->stages->count && tbi_ops[node->op].op_class != TBI_VIEW &&
           !tbi_has_bodies(node) && node->count &&
           m->cost >= fmax(COSTLY, COSTLY_AN_ELEMENT * (double)node->count);
}

/* Goes back from the awaited values, and keeps the first costly result of this stage on each way.
 */
static void keep_awaited(cut *c) {
    const tb_graph *whole = c->whole;
    bool *awaited = TBI_NEW(&c->arena, bool, whole->nodes.count);
    if (!awaited)
        return;
    whole->find_awaited(whole->builder, awaited);
    c->stages->searches++;
    c->stages->last_search = c->stages->count;
    for (tb_value v = whole->nodes.count - 1; v > 0; v--) {
        const tbi_node *node = tbi_node_of(whole, v);
        mark *m = mark_of(c, v);
        if (awaited[v] && !m->held && is_costly(c, v))
            keep(c, v);
        if (awaited[v] && m->held)
            m->awaited = c->stages->count;
        for (int i = 0; awaited[v] && !m->held && i < node->input_count; i++)
            awaited[node->inputs[i]] = true;
    }
}

/* If it `guesses`, keeps what a node that is new in this stage reads of the earlier ones. */
static void meet(cut *c, tb_value value, bool guesses) {
    const tbi_node *node = tbi_node_of(c->whole, value);
    mark *m = mark_of(c, value);
    m->first = c->stages->count;
    m->worth_keeping = !node->constant && node->input_count;
    for (int i = 0; i < node->input_count; i++) {
        tb_value source = tbi_source(c->whole, node->inputs[i], NULL);
        const mark *read = mark_of(c, source);
        bool earlier = read->first < m->first && tbi_node_of(c->whole, source)->input_count;
        m->worth_keeping |= earlier || read->worth_keeping;
        if (earlier && read->worth_keeping && !read->held && guesses &&
            !tbi_has_bodies(tbi_node_of(c->whole, source)))
            keep(c, source);
    }
}

/* Drops what is not awaited, and no stage has needed since the last sweep. If one does later, it
 * computes it again. */
static void sweep(cut *c) {
    tbi_stages *s = c->stages;
    int left = 0;
    for (int i = 0; i < s->held.count; i++) {
        mark *m = mark_of(c, s->held.items[i]);
        m->held =
            m->pinned || m->last > s->last_sweep || (m->awaited && m->awaited == s->last_search);
        if (m->held) {
            s->held.items[left++] = s->held.items[i];
            continue;
        }
        TBI_APPEND(&c->graph->arena, c->handover->drops, m->number);
    }
    s->held.count = left;
    s->last_sweep = s->count;
    s->bytes_since_sweep = 0;
}

/* Starts the stage's graph with the inputs. False if it has failed. */
static bool begin(cut *c) {
    tbi_stages *s = c->stages;
    *c->handover = (tbi_handover){0};
    c->graph = tb_graph_create();
    tbi_graph_copy_from(c->graph, c->whole);
    while (s->marks.count < c->whole->nodes.count)
        if (TBI_APPEND(&s->arena, s->marks, (mark){0}) != TB_OK)
            return false;
    s->count++;
    for (int i = 0; i < c->whole->inputs.count; i++) {
        const tbi_node *node = tbi_node_of(c->whole, c->whole->inputs.items[i].value);
        tbi_input(c->graph, "", node->dtype, &node->shape);
    }
    return c->graph->status == TB_OK;
}

/* Of the values that are needed so far, and of all that they need. False when out of memory. */
static bool make_copies(cut *c) {
    find_needed(c);
    tbi_graph_reserve(c->graph, c->needed.count);
    for (int i = 0; i < c->needed.count && !c->arena.failed; i++)
        mark_of(c, c->needed.items[i])->copy = copy_of(c, c->needed.items[i]);
    return !c->arena.failed;
}

static tb_graph *end(cut *c) {
    if (c->arena.failed || c->stages->arena.failed || c->graph->arena.failed)
        tbi_graph_out_of_memory(c->graph);
    tbi_arena_free(&c->arena);
    return c->graph;
}

tb_graph *tbi_next_stage(tbi_stages *stages, const tb_graph *whole, tb_value value,
                         tbi_handover *handover) {
    cut c = {.stages = stages, .whole = whole, .handover = handover, .keeps = true};
    if (!begin(&c))
        return end(&c);
    need(&c, value);
    if (!make_copies(&c))
        return end(&c);
    tbi_output(c.graph, "", mark_of(&c, value)->copy);
    find_costs(&c);
    const bool searches = whole->find_awaited && stages->searches < MOST_SEARCHES &&
                          mark_of(&c, value)->cost >= COSTLY;
    keep_results(&c, value);
    if (searches)
        keep_awaited(&c);
    for (int i = 0; i < c.needed.count; i++)
        if (!mark_of(&c, c.needed.items[i])->first)
            meet(&c, c.needed.items[i], !searches && stages->count > PLAIN_STAGES);
    if (stages->bytes_since_sweep > SWEEP_BYTES)
        sweep(&c);
    return end(&c);
}

tb_graph *tbi_last_stage(tbi_stages *stages, const tb_graph *whole, tbi_handover *handover) {
    if (!(stages->searches || stages->holds_results) || !stages->held.count)
        return NULL;
    cut c = {.stages = stages, .whole = whole, .handover = handover};
    if (!begin(&c))
        return end(&c);
    const tbi_graph_port *outputs = whole->outputs.items;
    for (int i = 0; i < whole->outputs.count; i++)
        need(&c, outputs[i].value);
    const bool copied = make_copies(&c);
    for (int i = 0; copied && i < whole->outputs.count; i++)
        tbi_output(c.graph, outputs[i].name, mark_of(&c, outputs[i].value)->copy);
    return end(&c);
}
