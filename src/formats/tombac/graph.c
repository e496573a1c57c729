#include "formats/tombac/graph.h"

#include <string.h>

#include "graph/control.h"
#include "graph/copy.h"

enum { MAX_INLINE_BYTES = 1024 };

/* A file lists the nodes of a body just before its loop or branch, between these two marks. The
 * second has the body's outputs as its operands. */
static const char BODY[] = "body", YIELD[] = "yield";

typedef struct writer {
    tbi_container *container;
    tb_graph *root; /* whose arena holds the messages */
    TBI_LIST(Tbi__Saved__Node *) nodes;
} writer;

/* A small copied constant is read back as a copy, and any other as borrowed. Equal nodes are then
 * shared just as they were, which the plan has to repeat for its saved kernels to be found. */
static void write_constant(tbi_container *container, const tbi_node *node,
                           Tbi__Saved__Node *saved) {
    size_t bytes = (size_t)node->count * tb_dtype_size(node->dtype);
    const bool is_borrowed =
        tbi_hash_equal(node->attr.content, (tbi_hash){(uintptr_t)node->data, 0});
    saved->has_elements = bytes <= MAX_INLINE_BYTES && !is_borrowed;
    if (saved->has_elements)
        saved->elements = (ProtobufCBinaryData){bytes, (uint8_t *)node->data};
    else
        saved->blob = tbi_container_add_as(container, node->attr.content, node->data, bytes);
}

/* Appends a node with room for its operands. NULL when out of memory. */
static Tbi__Saved__Node *new_node(writer *w, const char *op, tb_dtype dtype, int input_count) {
    tbi_arena *arena = &w->root->arena;
    Tbi__Saved__Node *saved = tbi_new_message(arena, &tbi__saved__node__descriptor);
    if (!saved || !(saved->inputs = TBI_NEW(arena, uint32_t, input_count)) ||
        TBI_APPEND(arena, w->nodes, saved) != TB_OK)
        return NULL;
    saved->op = (char *)op;
    saved->dtype = (char *)tb_dtype_name(dtype);
    return saved;
}

/* `numbers` has, for each value that is written, its position plus one. */
static tb_status write_node(writer *w, const tb_graph *graph, tb_value value,
                            const uint32_t *numbers) {
    const tbi_node *node = tbi_node_of(graph, value);
    Tbi__Saved__Node *saved = new_node(w, tbi_ops[node->op].name, node->dtype, node->input_count);
    TBI_TRY(tbi_memory_status(saved));
    saved->n_shape = (size_t)node->shape.rank;
    saved->shape = (int64_t *)node->shape.dims;
    saved->label = (char *)node->label;
    for (int i = 0; i < node->input_count; i++)
        saved->inputs[saved->n_inputs++] = numbers[node->inputs[i]] - 1;
    if (node->op == OP_INPUT)
        saved->name = (char *)graph->inputs.items[node->attr.index].name;
    else if (node->op == OP_CONSTANT)
        write_constant(w->container, node, saved);
    else
        tbi_write_attributes(&w->root->arena, node, saved);
    return TB_OK;
}

static void mark_needed(const tb_graph *graph, uint32_t *needed) {
    for (int i = 0; i < graph->inputs.count; i++)
        needed[graph->inputs.items[i].value] = true;
    for (int i = 0; i < graph->outputs.count; i++)
        needed[graph->outputs.items[i].value] = true;
    for (tb_value v = graph->nodes.count - 1; v > 0; v--) {
        const tbi_node *node = tbi_node_of(graph, v);
        for (int i = 0; needed[v] && i < node->input_count; i++)
            needed[node->inputs[i]] = true;
    }
}

/* A file that would not load must not replace one that does. Maths on plain numbers comes back as
 * an ordinary node, which is all that the passes make of it. */
static tb_status check_loadable(tb_graph *graph, tb_value value) {
    const tbi_node *node = tbi_node_of(graph, value);
    tb_value again = value;
    if (node->op != OP_INPUT && node->op != OP_CONSTANT &&
        (tbi_rebuild_node(graph, node, &again) != TB_OK || (again != value && !node->weak)))
        return tbi_fail(TB_ERROR_INTERNAL, "a file cannot hold the %s of node \"%s\"",
                        tbi_ops[node->op].name, node->label ? node->label : "");
    return TB_OK;
}

static tb_status write_body(writer *w, const tb_graph *body);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies nest */
static tb_status write_nodes(writer *w, tb_graph *graph, const uint32_t **result) {
    uint32_t *numbers = TBI_NEW(&graph->arena, uint32_t, graph->nodes.count);
    TBI_TRY(tbi_memory_status((*result = numbers)));
    mark_needed(graph, numbers);
    for (tb_value v = 1, end = graph->nodes.count; v < end; v++) {
        if (!numbers[v])
            continue;
        TBI_TRY(check_loadable(graph, v));
        for (int i = 0; i < tbi_body_count(tbi_node_of(graph, v)); i++)
            TBI_TRY(write_body(w, tbi_body(tbi_node_of(graph, v), i)));
        TBI_TRY(write_node(w, graph, v, numbers));
        numbers[v] = (uint32_t)w->nodes.count;
    }
    return TB_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static tb_status write_body(writer *w, const tb_graph *body) {
    /* Checking a node may add to its graph, and other threads may be reading this one. */
    tb_graph *own = tbi_graph_snapshot(body, 0, NULL);
    if (TBI_APPEND(&w->root->arena, w->root->bodies, own) != TB_OK) {
        tb_graph_free(own);
        return TB_ERROR_MEMORY;
    }
    TBI_TRY(tb_graph_status(own));
    TBI_TRY(tbi_memory_status(new_node(w, BODY, TB_I64, 0)));
    const uint32_t *numbers;
    TBI_TRY(write_nodes(w, own, &numbers));
    Tbi__Saved__Node *end = new_node(w, YIELD, TB_I64, own->outputs.count);
    for (int i = 0; end && i < own->outputs.count; i++)
        end->inputs[end->n_inputs++] = numbers[own->outputs.items[i].value] - 1;
    return tbi_memory_status(end);
}

tb_status tbi_write_graph(tbi_container *container, tb_graph *graph, Tbi__Saved__Graph **result) {
    tbi_arena *arena = &graph->arena;
    Tbi__Saved__Graph *saved = tbi_new_message(&graph->arena, &tbi__saved__graph__descriptor);
    if (!saved || !(saved->outputs = TBI_NEW(arena, Tbi__Saved__Port *, graph->outputs.count)))
        return tbi_out_of_memory();
    writer w = {container, .root = graph};
    const uint32_t *numbers;
    TBI_TRY(write_nodes(&w, graph, &numbers));
    saved->n_nodes = (size_t)w.nodes.count;
    saved->nodes = w.nodes.items;
    for (int i = 0; i < graph->outputs.count; i++) {
        Tbi__Saved__Port *port = tbi_new_message(&graph->arena, &tbi__saved__port__descriptor);
        if (!port)
            break;
        port->name = (char *)graph->outputs.items[i].name;
        port->node = numbers[graph->outputs.items[i].value] - 1;
        saved->outputs[saved->n_outputs++] = port;
    }
    *result = saved;
    return arena->failed || container->arena.failed ? tbi_out_of_memory() : TB_OK;
}

tb_status tbi_too_new(const char *what, const char *name) {
    return tbi_fail(TB_ERROR_UNSUPPORTED, "tombac %s lacks the %s \"%s\"", TB_VERSION, what, name);
}

static tb_status read_shape(const Tbi__Saved__Node *saved, tbi_shape *shape) {
    int64_t count = 1;
    bool ok = saved->n_shape <= TBI_MAX_RANK;
    for (size_t i = 0; ok && i < saved->n_shape; i++) {
        int64_t size = saved->shape[i];
        ok = size >= 0 && !__builtin_mul_overflow(count, size ? size : 1, &count) &&
             count <= TBI_MAX_COUNT;
    }
    if (!ok)
        return tbi_damaged("its shape is out of range");
    *shape = tbi_shape_of((int)saved->n_shape, saved->shape);
    return TB_OK;
}

tb_status tbi_read_dtype(const char *name, tb_dtype *dtype) {
    *dtype = TBI_DTYPE_COUNT - 1;
    while (*dtype && strcmp(tb_dtype_name(*dtype), name) != 0)
        --*dtype;
    return *dtype ? TB_OK : tbi_too_new("dtype", name);
}

/* The op, the dtype and the shape. */
static tb_status read_kind(const Tbi__Saved__Node *saved, tbi_node *node) {
    int op = OP_COUNT - 1;
    while (op && strcmp(tbi_ops[op].name, saved->op) != 0)
        op--;
    if (!op)
        return tbi_too_new("op", saved->op);
    tb_dtype dtype;
    TBI_TRY(tbi_read_dtype(saved->dtype, &dtype));
    tbi_shape shape;
    TBI_TRY(read_shape(saved, &shape));
    *node = tbi_node_start((tbi_op)op, dtype, &shape, 0, NULL);
    return TB_OK;
}

static tb_status read_constant(const tbi_file *file, const Tbi__Saved__Node *saved,
                               const tbi_node *node, tb_graph *graph, tb_value *value) {
    const void *data = saved->elements.data;
    uint64_t size = saved->blob ? saved->blob->size : saved->elements.len;
    if (saved->blob)
        TBI_TRY(tbi_container_blob(file, saved->blob, &data));
    if (size != (uint64_t)tbi_shape_count(&node->shape) * tb_dtype_size(node->dtype))
        return tbi_damaged("its elements do not fill its shape");
    *value = tbi_constant(graph, node->dtype, &node->shape, data, saved->blob != NULL);
    return tb_graph_status(graph);
}

static tb_status check_port(const tbi_shape *shape) {
    return shape->rank <= TB_MAX_RANK ? TB_OK : tbi_damaged("an input or output has too many axes");
}

/* A graph that is being read: the root, or a body. */
typedef struct level {
    tb_graph *graph;
    int body_count;
    tb_graph *bodies[2]; /* finished, and waiting for their node */
} level;

/* What a node of the file has become. */
typedef struct made {
    const tb_graph *graph;
    tb_value value;
} made;

typedef struct reader {
    const tbi_file *file;
    made *nodes; /* zeros from the node at hand on */
    size_t node_count;
    int depth;
    level levels[1 + TBI_MAX_NESTING];
} reader;

/* A value of the graph that is being read. */
static tb_status find_value(const reader *r, uint32_t number, tb_value *value) {
    if (number >= r->node_count || r->nodes[number].graph != r->levels[r->depth].graph)
        return tbi_damaged("an operand does not come before it, in the same body");
    *value = r->nodes[number].value;
    return TB_OK;
}

static tb_status begin_body(reader *r) {
    if (r->depth == TBI_MAX_NESTING)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "loops and branches nest more than %d deep",
                        TBI_MAX_NESTING);
    if (r->levels[r->depth].body_count == 2)
        return tbi_damaged("no node has three bodies");
    r->levels[++r->depth] = (level){.graph = tbi_new_body(r->levels[0].graph)};
    return tb_graph_status(r->levels[0].graph);
}

static tb_status end_body(reader *r, const Tbi__Saved__Node *saved) {
    tb_graph *body = r->levels[r->depth].graph;
    if (!r->depth || r->levels[r->depth].body_count)
        return tbi_damaged("it ends no body, or one that is not complete");
    for (size_t i = 0; i < saved->n_inputs; i++) {
        tb_value value = TB_NO_VALUE;
        TBI_TRY(find_value(r, saved->inputs[i], &value));
        tbi_output(body, "", value);
    }
    level *outer = &r->levels[--r->depth];
    outer->bodies[outer->body_count++] = body;
    return tb_graph_status(body);
}

static tb_status read_node(reader *r, const Tbi__Saved__Node *saved, tb_value *value) {
    level *own = &r->levels[r->depth];
    tb_graph *graph = own->graph;
    tbi_node node;
    TBI_TRY(read_kind(saved, &node));
    TBI_TRY(tbi_read_attributes(saved, &node));
    graph->label = saved->label;
    if (own->body_count != tbi_body_count(&node))
        return tbi_damaged("it follows %d bodies", own->body_count);
    if (own->body_count)
        tbi_set_bodies(graph, &node, own->bodies);
    own->body_count = 0;
    TBI_TRY(tb_graph_status(graph));
    if (node.op == OP_CONSTANT)
        return read_constant(r->file, saved, &node, graph, value);
    if (node.op == OP_INPUT) {
        TBI_TRY(r->depth ? TB_OK : check_port(&node.shape));
        *value = tbi_input(graph, saved->name, node.dtype, &node.shape);
        return tb_graph_status(graph);
    }
    tb_value *inputs = TBI_NEW(&graph->arena, tb_value, saved->n_inputs);
    if (!inputs)
        return tbi_out_of_memory();
    for (size_t i = 0; i < saved->n_inputs; i++)
        TBI_TRY(find_value(r, saved->inputs[i], &inputs[node.input_count++]));
    node.inputs = inputs;
    return tbi_rebuild_node(graph, &node, value);
}

static tb_status read_entry(reader *r, const Tbi__Saved__Node *saved, made *result) {
    if (saved->n_inputs > TBI_MAX_SAVED_NODES)
        return tbi_damaged("it has too many operands");
    if (!strcmp(saved->op, BODY))
        return begin_body(r);
    if (!strcmp(saved->op, YIELD))
        return end_body(r, saved);
    TBI_TRY(read_node(r, saved, &result->value));
    result->graph = r->levels[r->depth].graph;
    return TB_OK;
}

static tb_status read_graph(const tbi_file *file, const Tbi__Saved__Graph *saved, tb_graph *graph) {
    TBI_TRY(tb_graph_status(graph));
    reader r = {file, TBI_NEW(&graph->arena, made, saved->n_nodes), saved->n_nodes,
                .levels = {{.graph = graph}}};
    if (!r.nodes)
        return tbi_out_of_memory();
    for (size_t i = 0; i < saved->n_nodes; i++)
        TBI_TRY(tbi_context(read_entry(&r, saved->nodes[i], &r.nodes[i]), "node %zu (%.40s)", i,
                            saved->nodes[i]->op));
    if (r.depth || r.levels[0].body_count)
        return tbi_damaged("a body belongs to no node");
    graph->label = NULL;
    for (size_t i = 0; i < saved->n_outputs; i++) {
        const Tbi__Saved__Port *port = saved->outputs[i];
        tb_value value = TB_NO_VALUE;
        if (find_value(&r, port->node, &value) != TB_OK)
            return tbi_damaged("output \"%s\" is no node", port->name);
        TBI_TRY(check_port(&tbi_node_of(graph, value)->shape));
        tbi_output(graph, port->name, value);
    }
    return tb_graph_status(graph);
}

tb_status tbi_open_graph(const tbi_file *file, const Tbi__Saved__Graph *saved,
                         tbi_model_source *source) {
    tb_graph *graph = tb_graph_create();
    tb_status status = read_graph(file, saved, graph);
    if (status == TB_OK)
        return tbi_graph_source(graph, source);
    tb_graph_free(graph);
    return status;
}
