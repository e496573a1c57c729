/* A graph's life, its errors, and the table that makes equal nodes one. */
#include "graph/graph.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/deadline.h"

const tbi_node tbi_no_node = {.count = 1};

enum { FEW_NODES = 8, ADDITIONS_BETWEEN_DEADLINES = 32 };

/* With part of the hash, since to look at a node of a large graph is to miss the cache. */
typedef struct tbi_graph_slot {
    tb_value value;
    uint32_t hash;
} table_slot;

/* Stands in for a graph that could not be allocated. Nothing writes to a graph that has failed. */
static tb_graph no_graph = {.arena = {.failed = true, .closed = true},
                            .status = TB_ERROR_MEMORY,
                            .message = "out of host memory"};

tb_graph *tb_graph_create(void) {
    tb_graph *graph = calloc(1, sizeof *graph);
    if (!graph)
        return &no_graph;
    atomic_init(&graph->references, 1);
    tbi_graph_reset(graph);
    return graph;
}

/* Leaves only value 0. */
static void forget_nodes(tb_graph *graph, int room) {
    memset(&graph->nodes, 0, sizeof graph->nodes);
    memset(&graph->inputs, 0, sizeof graph->inputs);
    memset(&graph->outputs, 0, sizeof graph->outputs);
    memset(&graph->ties, 0, sizeof graph->ties);
    graph->input_names = graph->output_names = (tbi_name_table){0};
    graph->fold_work = graph->table_entries = 0;
    graph->counts = NULL;
    graph->label = NULL;
    graph->nodes.items = tbi_arena_take(&graph->arena, (size_t)room * sizeof(tbi_node *));
    if (graph->nodes.items) {
        graph->nodes.capacity = room;
        graph->nodes.items[graph->nodes.count++] = (tbi_node *)&tbi_no_node;
    } else {
        tbi_graph_out_of_memory(graph);
    }
}

void tbi_graph_reset(tb_graph *graph) {
    if (graph == &no_graph)
        return;
    tbi_arena_reset(&graph->arena);
    graph->fold_limit = 0x1p30;
    graph->table_limit = INFINITY;
    graph->table = NULL;
    graph->table_size = 0;
    graph->status = TB_OK;
    forget_nodes(graph, FEW_NODES);
}

void tbi_graph_restart(tb_graph *graph, tb_graph *before) {
    *before = (tb_graph){.nodes = graph->nodes, .inputs = graph->inputs, .outputs = graph->outputs};
    if (graph->table)
        memset(graph->table, 0, (size_t)graph->table_size * sizeof *graph->table);
    forget_nodes(graph, graph->nodes.count + graph->nodes.count / 2);
}

tb_graph *tbi_graph_retain(const tb_graph *graph) {
    tb_graph *shared = (tb_graph *)graph;
    atomic_fetch_add(&shared->references, 1);
    return shared;
}

/* NOLINTNEXTLINE(misc-no-recursion): a body owns none */
void tb_graph_free(tb_graph *graph) {
    while (graph && graph != &no_graph && atomic_fetch_sub(&graph->references, 1) == 1) {
        tb_graph *parent = graph->parent;
        for (int i = 0; i < graph->bodies.count; i++)
            tb_graph_free(graph->bodies.items[i]);
        tbi_arena_free(&graph->arena);
        free(graph);
        graph = parent;
    }
}

tb_status tb_graph_status(const tb_graph *graph) {
    if (!graph)
        return tbi_fail(TB_ERROR_ARGUMENT, "the graph is NULL");
    return graph->status == TB_OK ? TB_OK : tbi_fail(graph->status, "%s", graph->message);
}

void tb_graph_label(tb_graph *graph, const char *label) {
    if (!graph || graph->status != TB_OK)
        return;
    graph->label = NULL;
    if (label && !(graph->label = tbi_arena_copy(&graph->arena, label, strlen(label) + 1)))
        tbi_graph_out_of_memory(graph);
}

tb_value tbi_graph_fail(tb_graph *graph, tb_status status, const char *format, ...) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    graph->status = status;
    int at = graph->label ? snprintf(graph->message, sizeof graph->message,
                                     "node \"%.200s\": ", graph->label)
                          : 0;
    va_list args;
    va_start(args, format);
    vsnprintf(graph->message + at, sizeof graph->message - (size_t)at, format, args);
    va_end(args);
    return TB_NO_VALUE;
}

/* The words of a node's attributes that can differ from zero. A view's shape is the node's. */
static int attr_words(const tbi_node *node, const void **words) {
    const tbi_attr *a = &node->attr;
    *words = node->op == OP_VIEW ? (const void *)a->view.strides : a;
    return node->op == OP_VIEW ? (int)node->shape.rank
                               : (int)(tbi_attr_bytes(node->op) / sizeof(uint64_t));
}

uint64_t tbi_form_of(const tbi_node *node) {
    enum { FACTOR = 0x2545f491 };
    uint64_t hash = (uint64_t)node->op << 8 | node->dtype;
    for (int i = 0; i < node->shape.rank; i++)
        hash = hash * FACTOR + (uint64_t)node->shape.dims[i];
    const void *words;
    for (int i = 0, count = attr_words(node, &words); i < count; i++) {
        uint64_t word;
        memcpy(&word, (const char *)words + i * sizeof word, sizeof word);
        hash = hash * FACTOR + word;
    }
    hash = hash * FACTOR + (node->op == OP_VIEW ? (uint64_t)node->attr.view.offset : 0);
    return tbi_hash_mix(0, hash);
}

bool tbi_forms_equal(const tbi_node *a, const tbi_node *b) {
    if (a->op != b->op || a->dtype != b->dtype || !tbi_shape_equal(&a->shape, &b->shape))
        return false;
    const void *own, *other;
    const int count = attr_words(a, &own);
    attr_words(b, &other);
    return !memcmp(own, other, (size_t)count * sizeof(uint64_t)) &&
           (a->op != OP_VIEW || a->attr.view.offset == b->attr.view.offset);
}

bool tbi_nodes_equal(const tbi_node *a, const tbi_node *b) {
    bool equal = a->weak == b->weak && a->impl == b->impl && a->input_count == b->input_count;
    for (int i = 0; equal && i < a->input_count; i++)
        equal = a->inputs[i] == b->inputs[i];
    return equal && tbi_forms_equal(a, b);
}

/* The slot that holds the equal of `node`, or else the empty one where that belongs. With no node
 * it is always an empty one. */
static inline table_slot *slot_of(const tb_graph *graph, const tbi_node *node, uint32_t hash) {
    for (uint32_t i = hash;; i++) {
        table_slot *slot = &graph->table[i & (uint32_t)(graph->table_size - 1)];
        if (!slot->value ||
            (slot->hash == hash && node && tbi_nodes_equal(graph->nodes.items[slot->value], node)))
            return slot;
    }
}

void tbi_graph_reserve(tb_graph *graph, int count) {
    if (graph->status != TB_OK || count < graph->table_size / 2)
        return;
    const int old_size = graph->table_size;
    int size = old_size ? 4 * old_size : 64;
    while (size / 2 <= count)
        size *= 2;
    table_slot *old = graph->table, *table = TBI_NEW(&graph->arena, table_slot, size);
    if (!table) {
        tbi_graph_out_of_memory(graph);
        return;
    }
    graph->table = table;
    graph->table_size = size;
    for (int i = 0; i < old_size; i++)
        if (old[i].value)
            *slot_of(graph, NULL, old[i].hash) = old[i];
}

/* The builder allows TBI_MAX_COUNT elements, and a kernel's packing may pad that. This leaves room
 * for it, while counts, strides and bytes still cannot overflow. */
static bool is_countable(const tbi_shape *shape) {
    double count = 1;
    for (int i = 0; i < shape->rank; i++)
        count *= shape->dims[i] ? (double)shape->dims[i] : 1;
    return count <= 256.0 * (double)TBI_MAX_COUNT;
}

/* `added` lies in the graph's arena. */
static inline tb_value append(tb_graph *graph, tbi_node *added) {
    bool constant = added->op != OP_INPUT && added->op != OP_PARAM && added->op != OP_VARIABLE &&
                    tbi_ops[added->op].op_class != TBI_CONTROL &&
                    !(added->op == OP_PAD && added->attr.pad.in_each_run);
    bool cheap = constant && !added->impl; /* the reference cannot read packed operands */
    for (int i = 0; i < added->input_count; i++) {
        const tbi_node *input = tbi_node_of(graph, added->inputs[i]);
        if (input == &tbi_no_node || input->op == OP_CUT)
            return tbi_graph_fail(graph, TB_ERROR_INTERNAL, "%s lacks operand %d",
                                  tbi_ops[added->op].name, i);
        constant &= input->constant;
        cheap &= input->cheap;
    }
    added->constant = constant;
    added->cheap = cheap && (added->cheap || tbi_node_operations(graph, added) <= TBI_LITTLE_WORK);
    if (TBI_APPEND(&graph->arena, graph->nodes, added) != TB_OK)
        return tbi_graph_out_of_memory(graph);
    return graph->nodes.count - 1;
}

static tb_value append_copy(tb_graph *graph, const tbi_node *node, uint64_t form) {
    if (!is_countable(&node->shape))
        return tbi_graph_fail(graph, TB_ERROR_UNSUPPORTED,
                              "an intermediate result of shape %s has more than 2^48 elements",
                              tbi_dims_text(node->shape.rank, node->shape.dims).text);
    tbi_node *copy =
        tbi_arena_take(&graph->arena, sizeof *node + (size_t)node->input_count * sizeof(tb_value));
    if (!copy)
        return tbi_graph_out_of_memory(graph);
    *copy = *node;
    tb_value *inputs = (tb_value *)(copy + 1);
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = node->inputs[i];
    copy->inputs = inputs;
    copy->cheap = node->op == OP_CONSTANT;
    copy->count = tbi_shape_count(&node->shape);
    copy->form = form;
    copy->label = graph->label;
    copy->folded = NULL;
    return append(graph, copy);
}

/* Whether the graph can take one more node. */
static inline bool make_room(tb_graph *graph) {
    if (graph->nodes.count >= graph->table_size / 2)
        tbi_graph_reserve(graph, graph->nodes.count);
    if (graph->additions++ % ADDITIONS_BETWEEN_DEADLINES == 0 && tbi_deadline_status() != TB_OK)
        tbi_graph_fail(graph, TB_ERROR_TIMEOUT, "%s", tb_last_error());
    return graph->status == TB_OK;
}

tb_value tbi_add_node(tb_graph *graph, const tbi_node *node) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    const bool returns = node == graph->returning;
    const uint64_t form = returns ? node->form : tbi_form_of(node);
    if (graph->hooks.unkeyed)
        return append_copy(graph, node, form);
    if (!make_room(graph))
        return TB_NO_VALUE;
    uint64_t hash = form;
    for (int i = 0; i < node->input_count; i++)
        hash = (hash + (uint64_t)node->inputs[i]) * 0x9e3779b1;
    table_slot *slot = slot_of(graph, node, (uint32_t)hash);
    if (!slot->value)
        *slot =
            (table_slot){returns ? append(graph, graph->returning) : append_copy(graph, node, form),
                         (uint32_t)hash};
    return slot->value;
}

static tbi_hash key_of(const tbi_node *node, const tbi_hash *keys) {
    enum { AT_ONCE = 2 };
    uint64_t words[2 + TBI_MAX_RANK + sizeof(tbi_attr) / sizeof(uint64_t) + 2 * AT_ONCE];
    words[0] = (uint64_t)node->op << 16 | (uint64_t)node->dtype << 8 | (uint64_t)node->shape.rank;
    words[1] = node->op == OP_VIEW ? (uint64_t)node->attr.view.offset : (uintptr_t)node->impl;
    size_t count = 2;
    for (int i = 0; i < node->shape.rank; i++)
        words[count++] = (uint64_t)node->shape.dims[i];
    const void *attr;
    const size_t attr_count = (size_t)attr_words(node, &attr);
    memcpy(words + count, attr, attr_count * sizeof *words);
    count += attr_count;
    for (int i = 0; i < node->input_count && i < AT_ONCE; i++, count += 2)
        memcpy(&words[count], &keys[node->inputs[i]], sizeof(tbi_hash));
    tbi_hash key = tbi_hash_bytes(words, count * sizeof *words);
    for (int i = AT_ONCE; i < node->input_count; i++)
        key = tbi_hash_join(key, keys[node->inputs[i]]);
    return key;
}

tbi_hash *tbi_constant_keys(const tb_graph *graph) {
    tbi_hash *keys = calloc((size_t)graph->nodes.count, sizeof *keys);
    for (tb_value v = 1; keys && v < graph->nodes.count; v++)
        if (graph->nodes.items[v]->constant)
            keys[v] = key_of(graph->nodes.items[v], keys);
    return keys;
}

tbi_hash tbi_graph_key(tb_graph *graph) {
    tbi_hash key = {0}, *keys = calloc((size_t)graph->nodes.count, sizeof *keys);
    if (!keys)
        tbi_graph_out_of_memory(graph);
    for (tb_value v = 1; keys && v < graph->nodes.count; v++)
        keys[v] = key_of(graph->nodes.items[v], keys);
    for (int i = 0; keys && i < graph->outputs.count; i++)
        key = tbi_hash_join(key, keys[graph->outputs.items[i].value]);
    free(keys);
    return key;
}

static void name_port(tb_graph *graph, tbi_graph_port *port, const char *name, tb_value value) {
    name = name ? name : "";
    if (port)
        *port = (tbi_graph_port){tbi_arena_copy(&graph->arena, name, strlen(name) + 1), value};
    if (!port || !port->name)
        tbi_graph_out_of_memory(graph);
}

tb_value tbi_input(tb_graph *graph, const char *name, tb_dtype dtype, const tbi_shape *shape) {
    tbi_node node = tbi_node_start(OP_INPUT, dtype, shape, 0, NULL);
    node.attr.index = graph->inputs.count;
    tb_value value = tbi_add_node(graph, &node);
    if (value)
        name_port(graph, TBI_PUSH(&graph->arena, graph->inputs), name, value);
    return value;
}

void tbi_output(tb_graph *graph, const char *name, tb_value value) {
    if (graph->status == TB_OK)
        name_port(graph, TBI_PUSH(&graph->arena, graph->outputs), name, value);
}

void tbi_tie(tb_graph *graph, tb_tie tie) {
    if (graph->status != TB_OK)
        return;
    tb_tie *added = TBI_PUSH(&graph->arena, graph->ties);
    if (added && !graph->arena.failed)
        *added = tie;
    else
        tbi_graph_out_of_memory(graph);
}

/* A few bytes are their own hash. No borrowed constant has `high` set. */
static tbi_hash content_of(const void *data, size_t bytes) {
    tbi_hash content = {0, 1};
    if (bytes > sizeof content.low)
        return tbi_hash_bytes(data, bytes);
    if (bytes)
        memcpy(&content.low, data, bytes);
    return content;
}

static tb_value add_constant(tb_graph *graph, tb_dtype dtype, const tbi_shape *shape,
                             const void *data, bool borrow, bool weak) {
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    size_t bytes = (size_t)tbi_shape_count(shape) * tb_dtype_size(dtype);
    tbi_node node = tbi_node_start(OP_CONSTANT, dtype, shape, 0, NULL);
    node.attr.content = borrow ? (tbi_hash){(uintptr_t)data, 0} : content_of(data, bytes);
    node.data = data;
    node.weak = weak;
    int count = graph->nodes.count;
    tb_value value = tbi_add_node(graph, &node);
    if (!borrow && graph->nodes.count > count &&
        !(graph->nodes.items[value]->data = tbi_arena_copy(&graph->arena, data, bytes)))
        return tbi_graph_out_of_memory(graph);
    return value;
}

tb_value tbi_constant(tb_graph *graph, tb_dtype dtype, const tbi_shape *shape, const void *data,
                      bool borrow) {
    return add_constant(graph, dtype, shape, data, borrow, false);
}

tb_value tbi_number(tb_graph *graph, tb_dtype dtype, tbi_scalar value, bool weak) {
    uint64_t element = 0;
    tbi_scalar_store(dtype, &element, 0, value);
    return add_constant(graph, dtype, &tbi_no_node.shape, &element, false, weak);
}
