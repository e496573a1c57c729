/* Times a step and its rivals outside any run, on buffers made up for the purpose. */
#ifndef TOMBAC_RUNTIME_TRIAL_H
#define TOMBAC_RUNTIME_TRIAL_H

#include "runtime/program.h"

/* Set `program`, whose constants are loaded, and leave the rest zero. */
typedef struct tbi_trial {
    const tbi_program *program;
    void *noise[TBI_DTYPE_COUNT];
    tbi_storage **storages; /* an entry a buffer */
} tbi_trial;

/* `functions` and `seconds` have an entry for each candidate. */
tb_status tbi_trial_run(tbi_trial *trial, const tbi_step *step, tbi_function *const *functions,
                        double *seconds);
void tbi_trial_free(tbi_trial *trial);

#endif
