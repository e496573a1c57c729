/* Fusion: live.c and groups.c decide which nodes share a kernel, and kernels.c describes it. */
#ifndef TOMBAC_PASSES_FUSION_H
#define TOMBAC_PASSES_FUSION_H

#include "passes/bodies.h"
#include "passes/rewrite.h"

/* A place outside its own buffer where a value is to be written: an output, a concat's slice,
 * or the start of a loop's or a branch's result. */
typedef struct tbi_sink {
    struct tbi_sink *next;
    tb_value value;
    tb_value owner; /* the node whose buffer it is, or TB_NO_VALUE for output number `output` */
    int output;     /* of an owner that has bodies: which of its results */
    tbi_view view;
} tbi_sink;

typedef struct tbi_group {
    /* Groups run by rising `base`, and within one by falling `lead`. */
    int base, lead;
    bool fuses; /* more nodes may join */
    bool reduces;
    int64_t outer, length, inner;
    int instrs, buffers; /* upper bounds */
    tb_value first;      /* its nodes in order, through `next` */
    tbi_sink *copies;    /* sinks that no node's kernel could write; each is a kernel */
    tb_value control;    /* a loop or branch that runs after those copies, in place of any nodes */
} tbi_group;

typedef enum tbi_role {
    TBI_UNUSED,
    TBI_IN_MEMORY, /* an input or a constant */
    TBI_COMPUTED,  /* by the kernel of its group */
    TBI_ASSEMBLED  /* a buffer that sinks or bodies fill */
} tbi_role;

/* How a node gets one of its operands. */
typedef enum tbi_read {
    TBI_READ_MEMORY,
    TBI_READ_INLINE,   /* computed on the spot: a number, an index, or a little maths on leaves */
    TBI_READ_SAME,     /* element for element: from a register, if they share a kernel */
    TBI_READ_BROADCAST /* likewise, if it is one of that kernel's reduced values */
} tbi_read;

typedef struct tbi_member {
    tb_value source; /* the dense node under it, or itself */
    tbi_read read;   /* how a loop gets it as an operand */
    bool in_memory;  /* an input or a constant */
    tbi_role role;
    int group;             /* -1 while it has none */
    int after;             /* the last group that it depends on, or its own; -1 for none */
    int readers;           /* operands that name it */
    int inline_cost;       /* instructions to recompute it from leaves; 0 if that is not worth it */
    int first_reader;      /* the earliest group that needs it; -1 for none */
    bool read_from_memory; /* by that group */
    bool normalised;       /* it would be computed in the kernel of a reduction */
    bool widened;          /* it is a few cheap steps from a byte that a kernel computes */
    bool read_apart;       /* by several groups */
    bool read_later;       /* by a group other than its own */
    bool stored;           /* in a buffer of its own */
    int output;            /* the output that serves as that buffer, or -1 */
    /* A concat that is part of a later one lies in that one's buffer, at `place`, unless a reader
     * needs it dense. */
    bool stands_alone;
    tb_value host;
    const tbi_view *place;
    int sink_count;
    tbi_sink *sinks; /* in the node's own order of elements */
    tb_value next;
} tbi_member;

typedef struct tbi_fusion {
    const tbi_target *target;
    tb_graph *graph;
    bool has_ties;
    tbi_arena arena;
    tbi_member *members;    /* indexed by value */
    tbi_control **controls; /* likewise, from tbi_plan_bodies */
    TBI_LIST(tbi_group) groups;
} tbi_fusion;

static inline bool tbi_is_anchor(const tbi_node *node) {
    return node->impl != NULL;
}

static inline bool tbi_fills_own_buffer(const tbi_node *node) {
    return node->op == OP_CONCAT || tbi_ops[node->op].op_class == TBI_CONTROL ||
           (tbi_is_anchor(node) && !node->impl->epilogue);
}

/* Each dense node that a loop or branch reads from memory in turn, and then TB_NO_VALUE. `*cursor`
 * starts as zero. */
static inline tb_value tbi_next_operand(const tbi_fusion *f, tb_value node, int *cursor) {
    const tbi_control *control = f->controls[node];
    while (control->result_count + *cursor < control->slot_count) {
        const tbi_slot *slot = &control->slots[control->result_count + (*cursor)++];
        if (slot->used)
            return f->members[slot->value].source;
    }
    return TB_NO_VALUE;
}

/* A number or an index, which a kernel has without a load. */
bool tbi_is_inline_leaf(const tbi_fusion *f, tb_value value);

static inline tbi_read tbi_read_of(const tbi_fusion *f, const tbi_node *node, int operand,
                                   tb_value *source) {
    const tbi_member *member = &f->members[node->inputs[operand]];
    *source = member->source;
    const bool is_looked_up = operand == 0 && tbi_ops[node->op].op_class == TBI_LOOKUP;
    return tbi_is_anchor(node) || is_looked_up ? TBI_READ_MEMORY : member->read;
}

/* Starts the members. `copies` receives the outputs that no node can store. */
tb_status tbi_find_live(tbi_fusion *f, const tbi_view *output_views, tbi_sink **copies);
/* Fills `f`, of which `target` and `graph` are set. `output_views` has an entry an output. */
tb_status tbi_find_groups(tbi_fusion *f, const tbi_view *output_views);
/* Adds the groups' buffers and kernels to `plan`, whose graph is that of `f`. */
tb_status tbi_describe_kernels(tbi_fusion *f, const tbi_view *output_views, tbi_plan *plan);

#endif
