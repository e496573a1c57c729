#include "runtime/replay.h"

#include <stdlib.h>

typedef struct tbi_replay {
    struct tbi_replay *next;
    const tbi_workspace *workspace;
    tbi_recording *recording; /* NULL until recorded, and after a failure */
    tbi_arg *args;            /* of all steps, end to end */
    tbi_launch launches[];
} tbi_replay;

static tbi_replay *add_replay(tbi_program *program, const tbi_workspace *workspace) {
    size_t steps = (size_t)program->plan->steps.count, args = 0;
    for (size_t i = 0; i < steps; i++)
        args += (size_t)program->choices[i].step->arg_count;
    tbi_replay *replay =
        calloc(1, sizeof *replay + steps * sizeof(tbi_launch) + args * sizeof(tbi_arg));
    if (!replay)
        return NULL;
    replay->workspace = workspace;
    replay->args = (tbi_arg *)(replay->launches + steps);
    const tbi_arg *next = replay->args;
    for (size_t i = 0; i < steps; i++) {
        replay->launches[i] = tbi_step_launch(&program->choices[i], next);
        next += replay->launches[i].arg_count;
    }
    replay->next = atomic_load(&program->replays);
    while (!atomic_compare_exchange_weak(&program->replays, &replay->next, replay))
        continue;
    return replay;
}

tb_status tbi_replay_queue(tbi_program *program, const tbi_workspace *workspace,
                           const tbi_binding *binding) {
    tbi_replay *replay = atomic_load(&program->replays);
    while (replay && replay->workspace != workspace)
        replay = replay->next;
    if (!replay && !(replay = add_replay(program, workspace)))
        return tbi_out_of_memory();

    int steps = program->plan->steps.count;
    tbi_arg *args = replay->args;
    for (int i = 0; i < steps; i++) {
        const tbi_step *step = program->choices[i].step;
        bool stale = tbi_step_bind(step, binding, args) && replay->recording;
        tb_status status = stale ? tbi_recording_update(replay->recording, i) : TB_OK;
        if (status != TB_OK) {
            tbi_recording_free(replay->recording);
            replay->recording = NULL;
            return status;
        }
        args += step->arg_count;
    }
    if (!replay->recording)
        TBI_TRY(tbi_recording_create(program->engine->device, steps, replay->launches,
                                     &replay->recording));
    return tbi_recording_replay(replay->recording, workspace->stream);
}

void tbi_replays_free(tbi_program *program) {
    for (tbi_replay *replay = atomic_load(&program->replays), *next; replay; replay = next) {
        next = replay->next;
        tbi_recording_free(replay->recording);
        free(replay);
    }
}
