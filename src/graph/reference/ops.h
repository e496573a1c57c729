/* The work of the reference evaluator on one node. */
#ifndef TOMBAC_GRAPH_REFERENCE_OPS_H
#define TOMBAC_GRAPH_REFERENCE_OPS_H

#include <setjmp.h>

#include "base/deadline.h"
#include "graph/fault.h"
#include "graph/reference.h"

/* The way out of a task that is overdue, which is safe since a task owns no memory. */
typedef struct tbi_reference_exit {
    jmp_buf jump;
    unsigned steps;
} tbi_reference_exit;

/* Views are read where their source lies, and so take no memory. */
typedef struct tbi_operand {
    const tbi_node *node;
    const void *data;
    tbi_view view;
    tbi_reference_exit *escape;
} tbi_operand;

/* The node has elements, though its operands may have none. */
typedef struct tbi_reference_task {
    const tbi_node *node;
    const tbi_operand *in;
    void *out;
    tbi_fault *fault;
    tbi_arena *arena; /* emptied after the node */
    tbi_reference_exit *escape;
} tbi_reference_task;

/* For each element, which takes less time than asking does. */
static inline void leave_if_overdue(tbi_reference_exit *escape) {
    if (++escape->steps % 256 == 0 && tbi_is_overdue())
        longjmp(escape->jump, 1);
}

static inline tbi_scalar get(const tbi_operand *operand, int64_t index) {
    leave_if_overdue(operand->escape);
    return tbi_scalar_load(operand->node->dtype, operand->data, tbi_view_at(&operand->view, index));
}

static inline void put(const tbi_reference_task *task, int64_t index, tbi_scalar value) {
    leave_if_overdue(task->escape);
    tbi_scalar_store(task->node->dtype, task->out, index, value);
}

void tbi_reference_recurrent(const tbi_reference_task *task);
/* In algorithms.c */
void tbi_reference_nms(const tbi_reference_task *task);
void tbi_reference_roi(const tbi_reference_task *task);
void tbi_reference_fft(const tbi_reference_task *task);
void tbi_reference_solve(const tbi_reference_task *task);
void tbi_reference_grouped_matmul(const tbi_reference_task *task);

/* Copies an operand's elements to dense memory. */
tb_status tbi_reference_read(tbi_operand operand, void *elements);
/* Fills `out`, unless the call is overdue or the arena fails. */
tb_status tbi_reference_compute(const tbi_reference_task *task);

#endif
