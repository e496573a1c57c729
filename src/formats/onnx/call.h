/* One node while it is translated: its inputs, attributes and outputs.
 *
 * An error does not return. It jumps to the end of the translation, whose memory all lies in one
 * arena, so ops need no error paths. An error of the builder sticks to the graph, and jumps as
 * soon as an op looks at a value. */
#ifndef TOMBAC_FORMATS_ONNX_CALL_H
#define TOMBAC_FORMATS_ONNX_CALL_H

#include <inttypes.h>
#include <setjmp.h>

#include "base/hash_table.h"
#include "formats/onnx/model.h"
#include "formats/onnx/table.h"

/* What a name stands for. An optional is its element, or nothing. */
typedef struct onnx_value {
    tb_value tensor;
    int count;
    const onnx_element *held; /* the tensor's type, if its dtype only holds that */
    const tb_value *items;    /* set for a sequence, even an empty one */
    /* A sequence may go on with the rows of this, which is what a loop has appended. */
    tb_value rows;
    /* In a loop's body, a sequence starts with what it was in the trip before, which no op can look
     * at. This then stands for those elements. */
    const void *earlier;
} onnx_value;

typedef struct onnx_translation {
    const onnx_model *model;
    jmp_buf *escape;
    tbi_arena arena;
    int depth;
    int position; /* of the main graph's node that is being translated */
    int64_t steps, links;
    int64_t unrolled;      /* trips so far */
    unsigned checks;       /* calls of tbi_onnx_check */
    int64_t visits, draws; /* so far: of any graph, and of random ops with no seed */
    struct onnx_repeat *repeats;
    tbi_hash_table failures; /* of tbi_onnx_attempt */
    /* Recent fetches, by value. A decoder's layers all ask for the same ones. */
    struct onnx_fetched {
        tb_value value;
        const void *elements;
    } fetched[31];
} onnx_translation;

/* One call of a function, or the main graph. */
typedef struct onnx_frame {
    const onnx_function *function;
    const onnx_call *caller;
    onnx_value *slots;
} onnx_frame;

struct onnx_call {
    tb_graph *graph;
    onnx_translation *translation;
    const onnx_frame *frame;
    const onnx_node *node;
    int64_t opset;
    int variant;
    int64_t visit; /* the number of this walk through the node's graph */
};

typedef struct onnx_ints {
    int count;
    const int64_t *at; /* NULL if the list was left out */
} onnx_ints;

typedef struct onnx_reals {
    int count;
    const double *at;
} onnx_reals;

/* Errors, limits and memory */

_Noreturn void tbi_onnx_fail(const onnx_call *c, tb_status status, const char *format, ...)
    TBI_PRINTF(3, 4);
#define REQUIRE(c, condition, ...) \
    ((condition) ? (void)0 : tbi_onnx_fail(c, TB_ERROR_ARGUMENT, __VA_ARGS__))
#define REFUSE(c, ...) \
    tbi_onnx_fail(c, TB_ERROR_UNSUPPORTED, "tombac does not support " __VA_ARGS__)
/* Jumps if the graph has failed or has grown too large, or the deadline has passed. */
void tbi_onnx_check(const onnx_call *c);
/* Counts work that grows the graph, such as an unrolled trip, against ONNX_MAX_STEPS. */
void tbi_onnx_spend(const onnx_call *c, int64_t steps);
/* Counts the inputs, outputs and attributes that are walked over, of which one step can have any
 * number. */
void tbi_onnx_spend_links(const onnx_call *c, int64_t links);
/* Refuses now what translating the graph so many times more is sure to pass. */
void tbi_onnx_expect(const onnx_call *c, const onnx_graph *graph, int64_t times);

/* Calls `build`, which adds a loop or a branch to the graph. If that fails, all that it has built
 * is dropped, and this gives false. A node that has often failed is not tried again. */
bool tbi_onnx_attempt(onnx_call *c, void (*build)(onnx_call *c, void *user), void *user);

/* Zeroed memory that lasts as long as the translation. */
void *tbi_onnx_scratch(const onnx_call *c, int64_t count, size_t size);
#define SCRATCH(c, type, count) ((type *)tbi_onnx_scratch(c, count, sizeof(type)))

/* Inputs and outputs */

/* Nothing if the input is left out. */
static inline onnx_value tbi_onnx_any_input(const onnx_call *c, int index) {
    bool given = index < c->node->input_count && c->node->inputs[index] != ONNX_NO_SLOT;
    return given ? c->frame->slots[c->node->inputs[index]] : (onnx_value){0};
}

/* Does nothing if the output is left out. */
void tbi_onnx_any_output(const onnx_call *c, int index, onnx_value value);

static inline tb_value optional(const onnx_call *c, int index) {
    onnx_value value = tbi_onnx_any_input(c, index);
    REQUIRE(c, !value.items, "input %d is a sequence, not a tensor", index);
    return value.tensor;
}

static inline tb_value input(const onnx_call *c, int index) {
    tb_value value = optional(c, index);
    REQUIRE(c, value, "input %d is missing", index);
    return value;
}

/* sequences.c: a sequence with all its elements among its `items`. */
onnx_value tbi_onnx_listed(const onnx_call *c, onnx_value sequence);

static inline onnx_value sequence_input(const onnx_call *c, int index) {
    onnx_value value = tbi_onnx_any_input(c, index);
    REQUIRE(c, value.items, "input %d is not a sequence", index);
    return tbi_onnx_listed(c, value);
}

static inline bool wanted(const onnx_call *c, int index) {
    return index < c->node->output_count && c->node->outputs[index] != ONNX_NO_SLOT;
}

static inline void output(const onnx_call *c, int index, tb_value value) {
    tbi_onnx_any_output(c, index, (onnx_value){.tensor = value});
}

/* For an op to return: gives its first output, of a type that may be held. */
static inline tb_value typed_output(const onnx_call *c, onnx_value value) {
    if (!value.held && !tbi_onnx_any_input(c, 0).held)
        return value.tensor;
    tbi_onnx_any_output(c, 0, value);
    return TB_NO_VALUE;
}

/* Attributes. Inside a function they may stand for those of its caller. */

/* NULL if it is left out. */
const onnx_attribute *tbi_onnx_attribute(const onnx_call *c, const char *name);
const onnx_attribute *tbi_onnx_required(const onnx_call *c, const char *name);
typedef enum onnx_form {
    ONNX_INT,
    ONNX_REAL,
    ONNX_TEXT,
    ONNX_INTS,
    ONNX_REALS,
    ONNX_TENSOR,
    ONNX_OTHER_FORM
} onnx_form;
/* NULL if it is left out, and an error if it holds a value of another form. */
const onnx_attribute *tbi_onnx_attribute_as(const onnx_call *c, const char *name, onnx_form form);
/* The index of the attribute's text among the NULL-ended `words`, the first being the default. */
int tbi_onnx_choice(const onnx_call *c, const char *name, const char *const *words);
#define ATTR_CHOICE(c, name, ...) tbi_onnx_choice(c, name, (const char *const[]){__VA_ARGS__, NULL})
onnx_reals tbi_onnx_attr_reals(const onnx_call *c, const char *name);

static inline int64_t attr_int(const onnx_call *c, const char *name, int64_t fallback) {
    const onnx_attribute *a = tbi_onnx_attribute_as(c, name, ONNX_INT);
    return !a ? fallback : a->proto->has_integer ? a->proto->integer : (int64_t)a->proto->real;
}

static inline int64_t required_int(const onnx_call *c, const char *name) {
    tbi_onnx_required(c, name);
    return attr_int(c, name, 0);
}

static inline double attr_real(const onnx_call *c, const char *name, double fallback) {
    const onnx_attribute *a = tbi_onnx_attribute_as(c, name, ONNX_REAL);
    return !a ? fallback : a->proto->has_real ? a->proto->real : (double)a->proto->integer;
}

static inline onnx_ints attr_ints(const onnx_call *c, const char *name) {
    const onnx_attribute *a = tbi_onnx_attribute_as(c, name, ONNX_INTS);
    return a ? (onnx_ints){(int)a->proto->n_integers, a->proto->integers} : (onnx_ints){0};
}

/* An attribute that holds an element type; `fallback` if it is left out or zero. */
tb_dtype tbi_onnx_attr_dtype(const onnx_call *c, const char *name, tb_dtype fallback);

/* Whether stash_type asks for the steps in between to be in double. They are never in less than
 * float. */
static inline bool stashes_doubles(const onnx_call *c) {
    return tbi_onnx_dtype(attr_int(c, "stash_type", 0)) == TB_F64;
}

static inline void refuse_flag(const onnx_call *c, const char *name) {
    if (attr_int(c, name, 0) > 0)
        REFUSE(c, "%s", name);
}

static inline void refuse_inputs_from(const onnx_call *c, int first) {
    for (int i = first; i < c->node->input_count; i++)
        if (optional(c, i))
            REFUSE(c, "input %d of this op", i);
}

/* Values that must be known now. Unless such a value is constant, the runtime computes it on every
 * run and keeps a plan for each result, so fetch only what decides a shape or a branch. The lists
 * are left out if `value` is. */

onnx_ints tbi_onnx_fetch_ints(const onnx_call *c, tb_value value);
onnx_reals tbi_onnx_fetch_reals(const onnx_call *c, tb_value value);
int64_t tbi_onnx_fetch_int(const onnx_call *c, tb_value value);
double tbi_onnx_fetch_real(const onnx_call *c, tb_value value);

/* Where to find a value that was the attribute `name` before opset `since`, and is input `index`
 * from then on. A model whose opset was changed by hand has it in the other place, and means it. */
static inline bool in_attribute(const onnx_call *c, const char *name, int since, int index) {
    return (c->opset < since || !optional(c, index)) && tbi_onnx_attribute(c, name);
}

static inline onnx_ints moved_ints(const onnx_call *c, const char *name, int since, int index) {
    return in_attribute(c, name, since, index) ? attr_ints(c, name)
                                               : tbi_onnx_fetch_ints(c, optional(c, index));
}

/* repeats.c */

enum { ONNX_KEY_WORDS = 8 };

/* What was remembered under the key, or TB_NO_VALUE. The key must say all that the result depends
 * on: an op's own starts with the address of its function, and goes on with its arguments. */
tb_value tbi_onnx_recall(const onnx_call *c, const int64_t key[ONNX_KEY_WORDS]);
/* Returns `result`. */
tb_value tbi_onnx_remember(const onnx_call *c, const int64_t key[ONNX_KEY_WORDS], tb_value result);
/* The key of the node's one output. False unless it has a signature, and only constant inputs. */
bool tbi_onnx_key_of_node(const onnx_call *c, int64_t key[ONNX_KEY_WORDS]);

/* translate.c */

onnx_value tbi_onnx_constant(const onnx_call *c, const onnx_tensor *tensor);
/* Translates a subgraph of the node. `outputs` has room for all of its outputs. */
void tbi_onnx_run(const onnx_call *c, const onnx_graph *graph, const onnx_value *inputs,
                  onnx_value *outputs);

#endif
