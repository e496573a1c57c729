/* One run of a program on the caller's tensors. */
#ifndef TOMBAC_RUNTIME_RUN_RUN_H
#define TOMBAC_RUNTIME_RUN_RUN_H

#include "runtime/run/step.h"

/* Each tensor has the view (tbi_operand_view) and the dtype that the program was made for. */
typedef struct tbi_run {
    tb_tensor *const *inputs, *const *outputs;
    const uint64_t *params;
    tb_stream *stream;   /* NULL: finish before returning */
    bool *began_updates; /* optional: set once a tied input may have changed */
    int64_t *calls;      /* optional: counts how often each step runs */
    /* Optional. Called after the steps, with their buffers still in place, and the stream that
     * they were queued on if that is a GPU's. */
    tb_status (*inspect)(void *user, const tbi_binding *binding, tb_stream *stream);
    void *user;
} tbi_run;

tb_status tbi_program_run(tbi_program *program, const tbi_run *run);
/* The same. Where `outputs[i]` is NULL and not tied it receives a tensor, also on failure.
 * One whose size depends on data must be NULL, and the run then waits for that size. */
tb_status tbi_run_with_new_outputs(tbi_program *program, tbi_run run, tb_tensor **outputs);

#endif
