/* Merges: several kernels that a back end can run as one, where fusion could not join them since
 * each has its own anchor or reduction. A back end lists its merges in a table. passes/merges.c
 * tries them on each kernel in turn, and passes/emit.c then asks for their steps. */
#ifndef TOMBAC_PLAN_MERGE_H
#define TOMBAC_PLAN_MERGE_H

#include "plan/backend.h"

enum { TBI_MAX_PARTS = 24 };

/* The units of one plan, in running order. It lives from the merge pass to the end of emission. */
typedef struct tbi_schedule {
    const tbi_target *target;
    tbi_plan *plan;
    tbi_arena arena;
    void **notes;            /* for each kernel: what a back end's merges have found out about it */
    struct tbi_unit **units; /* a place for each kernel; NULL once it is part of a later unit */
} tbi_schedule;

/* One kernel, or several units that have been merged. */
typedef struct tbi_unit {
    tbi_schedule *schedule;
    int place; /* in the schedule: that of its last part */
    /* A kernel that runs the ordinary way, after any steps of the merge's own; may be NULL. Further
     * merges see this alone. */
    const tbi_kernel *kernel;

    const struct tbi_merge *merge; /* NULL for one kernel of the plan */
    int count;
    const struct tbi_unit *parts[TBI_MAX_PARTS]; /* only the first may be merged itself */
    void *state;                                 /* the merge's own */
    bool on_trial;                               /* it is merged only if tuning finds that faster */
} tbi_unit;

/* One row of a back end's table of merges. */
typedef struct tbi_merge {
    /* Whether the merge applies to a new unit whose only part is the kernel `first`. It takes the
     * other parts with tbi_take_reader or tbi_take_next, ends with tbi_keep_state, and leaves the
     * plan as it is. */
    bool (*match)(tbi_unit *unit, const tbi_kernel *first);
    /* Optional. The estimated time merged, as a share of the time apart; infinite if it cannot be
     * done after all. It merges up to 1, and always if there is no estimate. */
    double (*cost)(const tbi_unit *unit);
    /* Optional. Adds what the merge needs to the plan: buffers, and repacked weights as graph
     * nodes. It may set `unit->kernel`, to a kernel that stands for all parts if there is no
     * `emit`, and else for the last. A failure stays in the plan's arena or graph. */
    void (*pack)(tbi_unit *unit);
    /* Optional. Adds the merge's own steps. */
    tb_status (*emit)(const tbi_unit *unit);
} tbi_merge;

/* An update of an input, a loop and a branch stay where they are, and nothing is moved past them.
 */
static inline bool tbi_can_merge(const tbi_kernel *kernel) {
    return !kernel->updates_input && !kernel->control;
}

/* Adds the next kernel that reads anything which the unit writes as a part, and returns it; NULL if
 * there is none to take. No kernel in between needs the unit, so all of it can run in that one's
 * place. To give parts back, lower `unit->count`. */
const tbi_kernel *tbi_take_reader(tbi_unit *unit);
/* Adds the kernel that runs right after the unit. That moves nothing, so either may update an
 * input. */
const tbi_kernel *tbi_take_next(tbi_unit *unit);
/* Makes a copy of `state` the unit's. False, with the schedule's arena failed, if memory ran out.
 */
bool tbi_keep_state(tbi_unit *unit, const void *state, size_t size);

#endif
