/* The bodies of loops and branches. Each is planned like any other graph (bodies.c), and its steps
 * then become a region of the plan that holds its node (splice.c). */
#ifndef TOMBAC_PASSES_BODIES_H
#define TOMBAC_PASSES_BODIES_H

#include "graph/control.h"
#include "passes/pipeline.h"

/* The kernel of a loop or branch has a *slot* for each result of its node, and then one for each
 * operand. They are its `operands`. */
typedef struct tbi_slot {
    bool used;
    /* A result's projection, if it has one; or an operand. */
    tb_value value;
    tb_value initial; /* what a result's buffer must hold before the bodies run, if anything */
    int buffer;       /* of a result with no projection, once it has one; else zero */
} tbi_slot;

/* Where an input or an output of a body's plan lies. */
typedef struct tbi_body_port {
    int slot;
    /* If it is one row of that slot's buffer: the bytes to that of trip 0, and to the next. */
    bool is_row;
    int64_t offset, stride;
} tbi_body_port;

typedef struct tbi_planned_body {
    tbi_plan *plan;
    TBI_LIST(tbi_body_port) ports; /* the inputs, then the outputs */
    const int *ties;               /* as in its request */
    const bool *swapped;           /* likewise */
} tbi_planned_body;

typedef struct tbi_control {
    int result_count, slot_count;
    tbi_slot *slots;
    int64_t trips; /* a loop's most trips if that is constant, and else -1 */
    tbi_comparison test;
    tbi_planned_body bodies[2];
} tbi_control;

/* Plans the bodies of each LOOP and IF in the plan's graph, for the results that are read. The plan
 * owns all that this makes. `*controls` gets an entry a value, or NULL if there is no such node. */
tb_status tbi_plan_bodies(const tbi_target *target, tbi_plan *plan, tbi_control ***controls);
/* For the plan of a loop's body: puts first the kernels that do the same in every trip, which are
 * those that pack what the loop reads from outside. They will run once. */
tb_status tbi_find_prologue(tbi_plan *plan, const tbi_request *request);

/* Adds the steps of a loop's or a branch's bodies to the plan, and their region. */
tb_status tbi_splice(tbi_plan *plan, const tbi_kernel *kernel);

#endif
