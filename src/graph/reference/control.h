/* The reference evaluator's loops and branches. */
#ifndef TOMBAC_GRAPH_REFERENCE_CONTROL_H
#define TOMBAC_GRAPH_REFERENCE_CONTROL_H

#include "graph/control.h"
#include "graph/reference/ops.h"

/* Of the `out` of a LOOP or IF, which holds its own value and then all its results. */
size_t tbi_control_bytes(const tbi_node *node);
/* As tbi_reference_compute, for a LOOP, an IF or a PROJECTION. */
tb_status tbi_reference_control(const tbi_reference_task *task, const uint64_t *params);

#endif
