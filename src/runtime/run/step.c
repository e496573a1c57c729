#include "runtime/run/step.h"

#include <stdlib.h>
#include <string.h>

#include "base/deadline.h"

const int64_t tbi_first_trips[TBI_MAX_NESTING];

static tbi_address address_of(const tbi_step_arg *arg, const tbi_binding *binding) {
    tbi_address address = binding->locate(binding, arg->index);
    address.offset += (size_t)arg->offset;
    return address;
}

/* The 8 bytes of an argument that is no buffer. */
static const void *value_of(const tbi_step_arg *arg, const tbi_binding *binding) {
    switch (arg->kind) {
    case TBI_STEP_PARAM: return &binding->params[arg->index];
    case TBI_STEP_TRIP: return &binding->trips[arg->index];
    default: return &arg->value;
    }
}

bool tbi_step_bind(const tbi_step *step, const tbi_binding *binding, tbi_arg *args) {
    bool changed = false;
    for (int i = 0; i < step->arg_count; i++) {
        const tbi_step_arg *from = &step->args[i];
        tbi_arg arg = {.kind = TBI_ARG_VALUE};
        if (tbi_names_buffer(from)) {
            arg.kind = from->kind == TBI_STEP_BUFFER ? TBI_ARG_BUFFER : TBI_ARG_TENSOR_MAP;
            arg.address = address_of(from, binding);
            arg.map = from->map;
        } else {
            memcpy(&arg.value, value_of(from, binding), sizeof arg.value);
        }
        changed |= arg.address.base != args[i].address.base ||
                   arg.address.offset != args[i].address.offset || arg.value != args[i].value;
        args[i] = arg;
    }
    return changed;
}

tbi_launch tbi_step_launch(const tbi_choice *choice, const tbi_arg *args) {
    return (tbi_launch){choice->function, choice->step->geometry, choice->step->arg_count, args};
}

tb_status tbi_step_call(const tbi_step *step, const tbi_binding *binding, int threads) {
    void *args[TBI_MAX_ARGS];
    for (int i = 0; i < step->arg_count; i++) {
        const tbi_step_arg *arg = &step->args[i];
        if (tbi_names_buffer(arg)) {
            tbi_address address = address_of(arg, binding);
            args[i] = address.base ? (char *)address.base + address.offset : NULL;
        } else {
            args[i] = (void *)value_of(arg, binding);
        }
    }
    step->run(step->state, args, threads);
    return tbi_deadline_status();
}

tb_status tbi_step_queue(const tbi_choice *choice, const tbi_binding *binding, tb_stream *stream) {
    tbi_arg args[TBI_MAX_ARGS];
    memset(args, 0, (size_t)choice->step->arg_count * sizeof *args);
    tbi_step_bind(choice->step, binding, args);
    tbi_launch launch = tbi_step_launch(choice, args);
    return tbi_stream_launch(stream, &launch);
}

typedef struct tbi_replay {
    struct tbi_replay *next;
    const tbi_workspace *workspace;
    int first, end;
    tbi_recording *recording; /* NULL until recorded, and after a failure */
    tbi_arg *args;            /* of all steps, end to end */
    tbi_launch launches[];
} tbi_replay;

static tbi_replay *add_replay(tbi_program *program, const tbi_workspace *workspace, int first,
                              int end) {
    const tbi_choice *choices = program->choices + first;
    size_t steps = (size_t)(end - first), args = 0;
    for (size_t i = 0; i < steps; i++)
        args += (size_t)choices[i].step->arg_count;
    tbi_replay *replay =
        calloc(1, sizeof *replay + steps * sizeof(tbi_launch) + args * sizeof(tbi_arg));
    if (!replay)
        return NULL;
    replay->workspace = workspace;
    replay->first = first;
    replay->end = end;
    replay->args = (tbi_arg *)(replay->launches + steps);
    const tbi_arg *next = replay->args;
    for (size_t i = 0; i < steps; i++) {
        replay->launches[i] = tbi_step_launch(&choices[i], next);
        next += replay->launches[i].arg_count;
    }
    replay->next = atomic_load(&program->replays);
    while (!atomic_compare_exchange_weak(&program->replays, &replay->next, replay))
        continue;
    return replay;
}

tb_status tbi_replay_queue(tbi_program *program, const tbi_workspace *workspace,
                           const tbi_binding *binding, int first, int end) {
    tbi_replay *replay = atomic_load(&program->replays);
    while (replay &&
           (replay->workspace != workspace || replay->first != first || replay->end != end))
        replay = replay->next;
    const bool is_new = !replay;
    if (is_new && !(replay = add_replay(program, workspace, first, end)))
        return tbi_out_of_memory();

    int steps = end - first;
    tbi_arg *args = replay->args;
    for (int i = 0; i < steps; i++) {
        const tbi_step *step = program->choices[first + i].step;
        bool stale = tbi_step_bind(step, binding, args) && replay->recording;
        tb_status status = stale ? tbi_recording_update(replay->recording, i) : TB_OK;
        if (status != TB_OK) {
            tbi_recording_free(replay->recording);
            replay->recording = NULL;
            return status;
        }
        args += step->arg_count;
    }
    /* Recording costs several times what launching does, and many shapes never come again. */
    if (is_new && program->engine->strips)
        return tbi_stream_launch_all(workspace->stream, steps, replay->launches);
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
