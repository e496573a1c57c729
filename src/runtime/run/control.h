/* Takes a run through the steps of its plan, and through the loops and branches among them. The
 * host decides where each of those goes. On a GPU it waits for the device only to read a condition
 * or a count that is data, and once in some hundreds of launches to look at the clock. */
#ifndef TOMBAC_RUNTIME_RUN_CONTROL_H
#define TOMBAC_RUNTIME_RUN_CONTROL_H

#include "device/report.h"
#include "runtime/run/run.h"

/* One run in flight. */
typedef struct tbi_frame {
    tbi_binding binding; /* first, for its `locate` to find the rest */
    tbi_program *program;
    const tbi_run *run;
    tb_stream *stream; /* NULL on the CPU, where steps run on the calling thread */
    bool captured;
    tbi_workspace *workspace;
    tbi_report faults; /* a record for each fault site; closed if nothing will read them */
} tbi_frame;

tb_status tbi_run_steps(tbi_frame *f, tbi_block_of_steps block);
/* Parts a plan's steps after the first `count`, or after the loop or branch that those end in. */
void tbi_split_steps(const tbi_plan *plan, int count, tbi_block_of_steps parts[2]);
/* Waits for the marked steps, and fails with the first fault, of which any later one may be a mere
 * consequence. */
tb_status tbi_read_faults(tbi_frame *f);

#endif
