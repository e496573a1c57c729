/* Gives a program's steps their arguments, and starts them: one by one, or all as one recording. */
#ifndef TOMBAC_RUNTIME_RUN_STEP_H
#define TOMBAC_RUNTIME_RUN_STEP_H

#include "graph/control.h"
#include "runtime/program/program.h"

/* Where buffers lie, and what the parameters are. */
typedef struct tbi_binding {
    tbi_address (*locate)(const struct tbi_binding *binding, int buffer);
    const uint64_t *params;
    const int64_t *trips; /* the number of the trip in each loop around the step, by its depth */
} tbi_binding;

/* Zeros. */
extern const int64_t tbi_first_trips[TBI_MAX_NESTING];

/* Up to this many kernels cost the host less launched one by one than replayed. */
enum { TBI_MAX_DIRECT_LAUNCHES = 2 };

/* Fills `args` for a GPU step, and says whether any differs from what it held. */
bool tbi_step_bind(const tbi_step *step, const tbi_binding *binding, tbi_arg *args);
/* The launch of a step, whose `args` have been bound. */
tbi_launch tbi_step_launch(const tbi_choice *choice, const tbi_arg *args);
/* Runs a CPU step to its end, or until the deadline. */
tb_status tbi_step_call(const tbi_step *step, const tbi_binding *binding, int threads);
/* Queues a GPU step. */
tb_status tbi_step_queue(const tbi_choice *choice, const tbi_binding *binding, tb_stream *stream);

/* Queues the steps from `first` up to `end` on the workspace's stream, as one recording. Each
 * workspace that has run the program has its own, so the addresses of scratch seldom change, and
 * whoever holds the workspace has the recording to itself. A model whose shapes change records only
 * when a workspace runs the program for the second time. */
tb_status tbi_replay_queue(tbi_program *program, const tbi_workspace *workspace,
                           const tbi_binding *binding, int first, int end);
void tbi_replays_free(tbi_program *program);

#endif
