/* A node's attributes, which inside a function may stand for those of its caller. */
#include <math.h>
#include <string.h>

#include "formats/onnx/call.h"

static const onnx_attribute *among(const onnx_call *c, const onnx_attribute *attributes,
                                   size_t count, const char *name) {
    if (count >= 16)
        tbi_onnx_spend_links(c, (int64_t)count / 16);
    for (size_t i = 0; i < count; i++) {
        const Tbi__Onnx__Attribute *a = attributes[i].proto;
        if (strcmp(a->name, name) == 0) {
            tbi_onnx_spend_links(c, (int64_t)(a->n_reals + a->n_integers + strlen(a->text)) / 256);
            return &attributes[i];
        }
    }
    return NULL;
}

/* Recurses once for each function call around the node. */
const onnx_attribute *tbi_onnx_attribute(const onnx_call *c, const char *name) {
    const onnx_attribute *own =
        among(c, c->node->attributes, (size_t)c->node->attribute_count, name);
    if (!own || !own->proto->reference[0])
        return own;
    const onnx_frame *frame = c->frame;
    REQUIRE(c, frame->caller, "%s refers to a function's attribute outside any function", name);
    const onnx_attribute *found = tbi_onnx_attribute(frame->caller, own->proto->reference);
    if (found && found->graph)
        REFUSE(c, "a subgraph as an argument of a function");
    return found ? found
                 : among(c, frame->function->defaults, frame->function->proto->n_defaults,
                         own->proto->reference);
}

const onnx_attribute *tbi_onnx_required(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tbi_onnx_attribute(c, name);
    REQUIRE(c, attribute, "the attribute %s is missing", name);
    return attribute;
}

/* A bit for each form. Some writers leave a zero or an empty value out, which then has none. */
static unsigned forms_held(const onnx_attribute *attribute) {
    /* The format's numbers for forms whose values are not read. */
    enum { TENSORS = 9, GRAPHS = 10, SPARSE_TENSORS = 12, TYPES = 14 };
    const Tbi__Onnx__Attribute *a = attribute->proto;
    bool unread =
        a->form == TENSORS || a->form == GRAPHS || (a->form >= SPARSE_TENSORS && a->form <= TYPES);
    return (a->has_integer != 0) << ONNX_INT | (a->has_real != 0) << ONNX_REAL |
           (a->text[0] != 0) << ONNX_TEXT | (a->n_integers > 0) << ONNX_INTS |
           (a->n_reals > 0) << ONNX_REALS | (attribute->tensor != NULL) << ONNX_TENSOR |
           (a->n_texts || attribute->graph || unread) << ONNX_OTHER_FORM;
}

const onnx_attribute *tbi_onnx_attribute_as(const onnx_call *c, const char *name, onnx_form form) {
    static const char *const nouns[] = {"an integer",         "a float",          "a string",
                                        "a list of integers", "a list of floats", "a tensor"};
    const onnx_attribute *attribute = tbi_onnx_attribute(c, name);
    unsigned held = attribute ? forms_held(attribute) : 0, fitting = 1u << form;
    if (!held)
        return attribute;
    /* ONNX's Python helpers write alpha=2 as an integer, and axis=1.0 as a float. */
    float real = attribute->proto->real;
    if (form == ONNX_REAL || (form == ONNX_INT && real == truncf(real) && fabsf(real) < 0x1p31f))
        fitting = 1u << ONNX_INT | 1u << ONNX_REAL;
    REQUIRE(c, held & fitting, "the attribute %s must be %s", name, nouns[form]);
    return attribute;
}

int tbi_onnx_choice(const onnx_call *c, const char *name, const char *const *words) {
    const onnx_attribute *attribute = tbi_onnx_attribute_as(c, name, ONNX_TEXT);
    if (!attribute || !attribute->proto->text[0])
        return 0;
    for (int i = 0; words[i]; i++)
        if (strcmp(words[i], attribute->proto->text) == 0)
            return i;
    REFUSE(c, "%s \"%.80s\"", name, attribute->proto->text);
}

onnx_reals tbi_onnx_attr_reals(const onnx_call *c, const char *name) {
    const onnx_attribute *attribute = tbi_onnx_attribute_as(c, name, ONNX_REALS);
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
    if (!dtype || tbi_onnx_held(element))
        REFUSE(c, "type %s", tbi_onnx_element(element)->name);
    return dtype;
}
