#include "formats/onnx/call.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/graph.h"

void tbi_onnx_fail(const onnx_call *c, tb_status status, const char *format, ...) {
    char cause[512];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    if (c->node)
        tbi_graph_fail(c->graph, status, "%.80s: %s", c->node->type, cause);
    else
        tbi_graph_fail(c->graph, status, "%s", cause);
    longjmp(c->translation->escape, 1);
}

void tbi_onnx_check(const onnx_call *c) {
    if (tb_graph_status(c->graph) != TB_OK)
        longjmp(c->translation->escape, 1);
}

void tbi_onnx_spend(const onnx_call *c, int64_t steps) {
    if (steps > ONNX_MAX_STEPS - c->translation->steps)
        REFUSE(c, "more than %d nodes, with loops unrolled and functions inlined", ONNX_MAX_STEPS);
    c->translation->steps += steps;
}

void *tbi_onnx_scratch(const onnx_call *c, int64_t count, size_t size) {
    enum { LONGEST = 1 << 26 };
    if (count > LONGEST)
        REFUSE(c, "a table of %" PRId64 " entries (only up to %d)", count, LONGEST);
    void *memory = tbi_arena_alloc(&c->translation->arena, (size_t)count, size);
    if (!memory)
        tbi_onnx_fail(c, TB_ERROR_MEMORY, "out of host memory");
    return memory;
}

onnx_value tbi_onnx_any_input(const onnx_call *c, int index) {
    bool given = index < c->node->input_count && c->node->inputs[index] != ONNX_NO_SLOT;
    return given ? c->frame->slots[c->node->inputs[index]] : (onnx_value){0};
}

void tbi_onnx_any_output(const onnx_call *c, int index, onnx_value value) {
    if (wanted(c, index))
        c->frame->slots[c->node->outputs[index]] = value;
}

static const onnx_attribute *among(const onnx_attribute *attributes, size_t count,
                                   const char *name) {
    for (size_t i = 0; i < count; i++)
        if (strcmp(attributes[i].proto->name, name) == 0)
            return &attributes[i];
    return NULL;
}

/* Recurses once for each function call around the node. */
const onnx_attribute *tbi_onnx_attribute(const onnx_call *c, const char *name) {
    const onnx_attribute *own = among(c->node->attributes, (size_t)c->node->attribute_count, name);
    if (!own || !own->proto->reference[0])
        return own;
    const onnx_frame *frame = c->frame;
    REQUIRE(c, frame->caller, "%s refers to a function's attribute outside any function", name);
    const onnx_attribute *found = tbi_onnx_attribute(frame->caller, own->proto->reference);
    if (found && found->graph)
        REFUSE(c, "a subgraph as an argument of a function");
    return found ? found
                 : among(frame->function->defaults, frame->function->proto->n_defaults,
                         own->proto->reference);
}

const onnx_attribute *tbi_onnx_required(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tbi_onnx_attribute(c, name);
    REQUIRE(c, attribute, "the attribute %s is missing", name);
    return attribute;
}

int tbi_onnx_choice(const onnx_call *c, const char *name, const char *const *words) {
    const onnx_attribute *attribute = tbi_onnx_attribute(c, name);
    if (!attribute || !attribute->proto->text[0])
        return 0;
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], attribute->proto->text) == 0)
            return i;
    REFUSE(c, "%s \"%.80s\"", name, attribute->proto->text);
}

onnx_reals tbi_onnx_attr_reals(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tbi_onnx_attribute(c, name);
    if (!attribute)
        return (onnx_reals){0};
    int count = (int)attribute->proto->n_reals;
    double *reals = SCRATCH(c, double, count);
    for (int i = 0; i < count; i++)
        reals[i] = attribute->proto->reals[i];
    return (onnx_reals){count, reals};
}

tb_dtype tbi_onnx_attr_dtype(const onnx_call *c, const char *name, tb_dtype fallback) {
    int64_t element = attr_int(c, name, 0);
    tb_dtype dtype = element ? tbi_onnx_dtype(element) : fallback;
    if (!dtype)
        REFUSE(c, "type %s", tbi_onnx_element_name(element));
    return dtype;
}

static void *fetch_as(const onnx_call *c, tb_value value, tb_dtype wide, int *count) {
    tbi_onnx_check(c);
    const tbi_node *node = tbi_node_of(c->graph, value);
    void *elements = tbi_onnx_scratch(c, node->count, tb_dtype_size(wide));
    const void *data = node->count ? tb_value_fetch(c->graph, value) : NULL;
    tbi_onnx_check(c);
    for (int64_t i = 0; i < node->count; i++)
        tbi_scalar_store(wide, elements, i,
                         tbi_scalar_cast(tbi_scalar_load(node->dtype, data, i), node->dtype, wide));
    *count = (int)node->count;
    return elements;
}

onnx_ints tbi_onnx_fetch_ints(const onnx_call *c, tb_value value) {
    onnx_ints list = {0};
    tbi_onnx_check(c);
    if (value)
        list.at = fetch_as(c, value, TB_I64, &list.count);
    return list;
}

onnx_reals tbi_onnx_fetch_reals(const onnx_call *c, tb_value value) {
    onnx_reals list = {0};
    tbi_onnx_check(c);
    if (value)
        list.at = fetch_as(c, value, TB_F64, &list.count);
    return list;
}

int64_t tbi_onnx_fetch_int(const onnx_call *c, tb_value value) {
    onnx_ints list = tbi_onnx_fetch_ints(c, value);
    REQUIRE(c, list.count == 1, "expected one number, not %d", list.count);
    return list.at[0];
}

double tbi_onnx_fetch_real(const onnx_call *c, tb_value value) {
    onnx_reals list = tbi_onnx_fetch_reals(c, value);
    REQUIRE(c, list.count == 1, "expected one number, not %d", list.count);
    return list.at[0];
}
