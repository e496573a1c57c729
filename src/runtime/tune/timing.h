/* Measures single steps, for the profiler and the tuner. */
#ifndef TOMBAC_RUNTIME_TUNE_TIMING_H
#define TOMBAC_RUNTIME_TUNE_TIMING_H

#include "runtime/run/step.h"

/* The seconds that one call of a CPU step takes. */
tb_status tbi_time_call(const tbi_step *step, const tbi_binding *binding, int threads,
                        double *seconds);
/* The median seconds a launch, over `count` samples. Each replays a recording that repeats the
 * launch, so that the host and the events weigh little even against a kernel of 2 us. A step that
 * updates a buffer in place leaves nonsense there; faults that follow from that are dropped. A
 * cooperative step is timed with the one that prepares it, which must lie just before `choice`. */
tb_status tbi_time_launch(const tbi_choice *choice, const tbi_binding *binding, tb_stream *stream,
                          int count, double *seconds);
/* Sorts `samples`. */
double tbi_median(int count, double *samples);

/* Times a step and its rivals outside any run, on buffers made up for the purpose. Set `program`,
 * whose constants are loaded, and leave the rest zero. */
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
