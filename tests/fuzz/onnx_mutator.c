/* Changing bytes seldom gives a well-formed ONNX model with a wild attribute, shape or type, or a
 * new sequence of ops. So most changes are made to its messages. */
#include <inttypes.h>
#include <string.h>

#include "formats/onnx/model.h"
#include "formats/onnx/table.h"
#include "mutate.h"

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t most, unsigned seed);

static tbi_arena arena;
static unsigned state;

#define ANY(items, count) ((items)[below(&state, count)])

static void *allocate(void *user, size_t size) {
    (void)user;
    void *memory = tbi_arena_alloc(&arena, 1, size);
    if (!memory)
        abort();
    return memory;
}

static void keep(void *user, void *memory) {
    (void)user, (void)memory;
}

static ProtobufCAllocator allocator = {allocate, keep, NULL};

static void *joined(const void *first, size_t first_bytes, const void *second,
                    size_t second_bytes) {
    char *both = allocate(NULL, first_bytes + second_bytes);
    if (first_bytes)
        memcpy(both, first, first_bytes);
    if (second_bytes)
        memcpy(both + first_bytes, second, second_bytes);
    return both;
}

#define APPEND(to, field, items, count)                                              \
    ((to)->field = joined((to)->field, (to)->n_##field * sizeof *(to)->field, items, \
                          (count) * sizeof *(to)->field),                            \
     (to)->n_##field += (count))

static int32_t any_element(void) {
    static const int32_t elements[] = {1, 1, 2, 3, 4, 5, 6, 7, 9, 10, 11, 12, 13, 16};
    return ANY(elements, TBI_COUNT(elements));
}

static void change_op(Tbi__Onnx__Node *node) {
#define TABLE(topic) tbi_onnx_##topic,
    static const onnx_op *const tables[] = {ONNX_TOPICS(TABLE)};
    const onnx_op *table = ANY(tables, TBI_COUNT(tables));
    size_t count = 1;
    while (table[count].name)
        count++;
    const char *name = ANY(table, count).name, *dot = strrchr(name, '.');
    node->op = (char *)(dot ? dot + 1 : name);
    node->domain = tbi_arena_printf(&arena, "%.*s", dot ? (int)(dot - name) : 0, name);
}

/* Of the names in onnx_folder.cmake. */
static char *any_path(void) {
    static const char *const parts[] = {
        "weights", "sub", "blob",  "sibling", "secret", "up", "next", "ring",        "empty",
        "x",       ".",   "blobs", "store",   "..",     "",   "...",  "models--a--b"};
    char *path = (char *)ANY(parts, TBI_COUNT(parts));
    while (below(&state, 2))
        path = tbi_arena_printf(&arena, "%s/%s", ANY(parts, TBI_COUNT(parts)), path);
    return path;
}

static void change_entry(Tbi__Onnx__Entry *entry) {
    entry->value = strcmp(entry->key, "location") == 0
                       ? any_path()
                       : tbi_arena_printf(&arena, "%" PRId64, wild_number(&state));
}

static void change_tensor(Tbi__Onnx__Tensor *t) {
    size_t size = tb_dtype_size(tbi_onnx_dtype(t->element));
    int64_t number = wild_number(&state);
    float real = wild_real(&state);
    if (t->n_dims && !below(&state, 4)) {
        /* The elements stay enough for the shape. */
        int64_t *dim = &ANY(t->dims, t->n_dims);
        if (*dim > 1 && t->raw.len)
            t->raw.len -= t->raw.len / (size_t)(*dim)--;
        else
            APPEND(t, dims, &(int64_t){1}, 1);
    } else if (t->n_external) {
        change_entry(ANY(t->external, t->n_external));
    } else if (size && t->raw.len >= size) {
        memcpy(t->raw.data + below(&state, t->raw.len / size) * size,
               t->element == 1 ? (void *)&real : &number, size);
    } else if (t->n_floats) {
        ANY(t->floats, t->n_floats) = real;
    } else {
        change_number(&state, t->int64s, t->n_int64s);
    }
}

static void change_graph(Tbi__Onnx__Graph *graph);

static void change_attribute(Tbi__Onnx__Attribute *a) {
    Tbi__Onnx__Graph *graph = tbi__onnx__graph__unpack(&allocator, a->graph.len, a->graph.data);
    if (a->has_graph && graph) {
        change_graph(graph);
        a->graph.data = allocate(NULL, tbi__onnx__graph__get_packed_size(graph));
        a->graph.len = tbi__onnx__graph__pack(graph, a->graph.data);
    } else if (a->tensor) {
        change_tensor(a->tensor);
    } else if (a->sparse && a->sparse->indices) {
        change_tensor(a->sparse->indices);
    } else if (a->n_reals) {
        ANY(a->reals, a->n_reals) = wild_real(&state);
    } else if (a->n_integers && !below(&state, 4)) {
        a->n_integers = below(&state, 2) ? a->n_integers - 1 : APPEND(a, integers, a->integers, 1);
    } else if (a->text[0]) {
        size_t length = strlen(a->text);
        a->text = joined(a->text, length, (char[8]){0}, 8);
        a->text[LLVMFuzzerMutate((uint8_t *)a->text, length, length + 7)] = 0;
    } else {
        a->integer = wild_number(&state);
        a->real = wild_real(&state);
        change_number(&state, a->integers, a->n_integers);
    }
}

static char *any_name(const Tbi__Onnx__Graph *graph) {
    const Tbi__Onnx__Node *node = ANY(graph->nodes, graph->n_nodes);
    size_t kind = below(&state, 7) / 2;
    return kind == 0 && graph->n_inputs ? ANY(graph->inputs, graph->n_inputs)->name
           : kind == 1 && graph->n_initializers
               ? ANY(graph->initializers, graph->n_initializers)->name
           : kind == 2 && node->n_outputs ? ANY(node->outputs, node->n_outputs)
                                          : "";
}

static void change_node(Tbi__Onnx__Graph *graph, Tbi__Onnx__Node *node) {
    char *name = any_name(graph);
    size_t change = below(&state, 10);
    if (change == 0)
        change_op(node);
    else if (change == 1)
        APPEND(node, inputs, &name, 1);
    else if (change < 4 && node->n_inputs)
        ANY(node->inputs, node->n_inputs) = name;
    else if (change == 4 && node->n_attributes)
        node->attributes += below(&state, 2), node->n_attributes--;
    else if (node->n_attributes)
        change_attribute(ANY(node->attributes, node->n_attributes));
}

/* Sizes and types change in all the inputs that share them, so that these still fit each other. */
static void change_inputs(Tbi__Onnx__Graph *graph) {
    const Tbi__Onnx__Type *chosen = ANY(graph->inputs, graph->n_inputs)->type;
    if (!chosen || !chosen->tensor || !chosen->tensor->shape)
        return;
    Tbi__Onnx__Shape *shape = chosen->tensor->shape;
    size_t change = shape->n_dims ? below(&state, 8) : 0;
    int32_t old_element = chosen->tensor->element, element = any_element();
    Tbi__Onnx__Dim *dim = change ? ANY(shape->dims, shape->n_dims) : NULL;
    int64_t old_size = dim ? dim->size : 0, size = wild_number(&state);
    if (change == 1)
        shape->n_dims = below(&state, 2) ? shape->n_dims - 1 : APPEND(shape, dims, &dim, 1);
    if (change == 2 || change == 3)
        dim->size = size;
    for (size_t i = 0; i < graph->n_inputs; i++) {
        Tbi__Onnx__TensorType *t = graph->inputs[i]->type ? graph->inputs[i]->type->tensor : NULL;
        if (t && change == 0 && t->element == old_element)
            t->element = element;
        for (size_t k = 0; t && t->shape && change > 3 && k < t->shape->n_dims; k++)
            if (t->shape->dims[k]->size == old_size)
                t->shape->dims[k]->size = size;
    }
}

static void change_graph(Tbi__Onnx__Graph *graph) {
    size_t part = below(&state, 8);
    if (part < 3 && graph->n_inputs)
        change_inputs(graph);
    else if (part < 5 && graph->n_initializers)
        change_tensor(ANY(graph->initializers, graph->n_initializers));
    else if (graph->n_nodes)
        change_node(graph, ANY(graph->nodes, graph->n_nodes));
}

/* NULL unless it has a graph. No declared type of an output is left to refuse a change. */
static Tbi__Onnx__Model *unpack(const uint8_t *data, size_t size) {
    Tbi__Onnx__Model *model = tbi__onnx__model__unpack(&allocator, size, data);
    for (size_t i = 0; model && model->graph && i < model->graph->n_outputs; i++)
        model->graph->outputs[i]->type = NULL;
    return model && model->graph ? model : NULL;
}

/* Zero if there is no model, or no room for it. */
static size_t pack(const Tbi__Onnx__Model *model, uint8_t *out, size_t most) {
    bool fits = model && tbi__onnx__model__get_packed_size(model) <= most;
    size_t size = fits ? tbi__onnx__model__pack(model, out) : 0;
    tbi_arena_free(&arena);
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    state = seed;
    Tbi__Onnx__Model *model = below(&state, 6) ? unpack(data, size) : NULL;
    if (model && model->n_opsets && !below(&state, 16))
        model->opsets[0]->version = 1 + (int64_t)below(&state, ONNX_NEWEST_OPSET);
    else if (model)
        change_graph(model->graph);
    size_t packed = pack(model, data, most);
    return packed ? packed : LLVMFuzzerMutate(data, size, most);
}

/* `from` becomes `to`, and every other name gets a mark. */
static void rename_value(char **name, const char *from, char *to, unsigned mark) {
    if (**name)
        *name = strcmp(*name, from) == 0 ? to : tbi_arena_printf(&arena, "%s%x", *name, mark);
}

/* Feeds an output of `graph` to the first input of `next`. */
static void continue_with(Tbi__Onnx__Graph *graph, Tbi__Onnx__Graph *next) {
    char *from = next->inputs[0]->name, *to = ANY(graph->outputs, graph->n_outputs)->name;
    unsigned mark = (unsigned)below(&state, 256);
    for (size_t i = 0; i < next->n_nodes; i++) {
        for (size_t k = 0; k < next->nodes[i]->n_inputs; k++)
            rename_value(&next->nodes[i]->inputs[k], from, to, mark);
        for (size_t k = 0; k < next->nodes[i]->n_outputs; k++)
            rename_value(&next->nodes[i]->outputs[k], from, to, mark);
    }
    for (size_t i = 0; i < next->n_initializers; i++)
        rename_value(&next->initializers[i]->name, from, to, mark);
    for (size_t i = 0; i < next->n_inputs; i++)
        rename_value(&next->inputs[i]->name, from, to, mark);
    for (size_t i = 0; i < next->n_outputs; i++)
        rename_value(&next->outputs[i]->name, from, to, mark);
    APPEND(graph, nodes, next->nodes, next->n_nodes);
    APPEND(graph, initializers, next->initializers, next->n_initializers);
    APPEND(graph, inputs, next->inputs + 1, next->n_inputs - 1);
    graph->n_outputs = below(&state, 4) ? 0 : graph->n_outputs;
    APPEND(graph, outputs, next->outputs, next->n_outputs);
}

size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t most, unsigned seed) {
    state = seed;
    Tbi__Onnx__Model *model = unpack(first, first_size), *next = unpack(second, second_size);
    bool joins = model && next && model->graph->n_outputs && next->graph->n_inputs;
    if (joins)
        continue_with(model->graph, next->graph);
    return pack(joins ? model : NULL, out, most);
}
