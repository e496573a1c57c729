#include "runtime/step.h"

#include <string.h>

#include "base/deadline.h"

static tbi_address address_of(const tbi_step_arg *arg, const tbi_binding *binding) {
    tbi_address address = binding->locate(binding, arg->index);
    address.offset += (size_t)arg->offset;
    return address;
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
            arg.value =
                from->kind == TBI_STEP_PARAM ? binding->params[from->index] : (uint64_t)from->value;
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
            args[i] = arg->kind == TBI_STEP_PARAM ? (void *)&binding->params[arg->index]
                                                  : (void *)&arg->value;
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
