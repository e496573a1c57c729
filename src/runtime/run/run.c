#include "runtime/run/run.h"

#include <stdlib.h>

#include "base/modes.h"
#include "device/stream.h"
#include "runtime/run/control.h"
#include "runtime/run/cuts.h"
#include "runtime/run/operand.h"

static tb_tensor *tensor_of(const tbi_frame *f, int port) {
    int output = port - f->program->input_count;
    return output < 0 ? f->run->inputs[port] : f->run->outputs[output];
}

static bool is_staged(const tbi_frame *f, int port) {
    return f->program->ports[port].used && tensor_of(f, port)->device != f->program->engine->device;
}

/* Where the buffer that the port's view counts from would start, within the tensor's storage. */
static tbi_address origin_of(const tbi_frame *f, int port) {
    const tb_tensor *tensor = tensor_of(f, port);
    tbi_address address = tbi_storage_address(tensor->storage);
    int64_t skipped = tensor->view.offset - f->program->ports[port].view.offset;
    address.offset += (size_t)skipped * tb_dtype_size(tensor->dtype);
    return address;
}

static tbi_address locate_port(const tbi_frame *f, int port) {
    return f->workspace && is_staged(f, port)
               ? f->workspace->blocks[f->program->block_count + port].address
               : origin_of(f, port);
}

static tbi_address locate_faults(const tbi_frame *f, int site) {
    if (!f->faults.storage)
        return (tbi_address){0};
    return (tbi_address){tbi_storage_address(f->faults.storage).base,
                         (size_t)site * sizeof(tbi_fault)};
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as loops nest */
static tbi_address locate(const tbi_binding *binding, int index) {
    const tbi_frame *f = (const tbi_frame *)binding;
    const tbi_buffer *buffer = &f->program->plan->buffers.items[index];
    const tbi_place *place = &f->program->places[index];
    switch (buffer->kind) {
    case TBI_BUFFER_INPUT: return locate_port(f, buffer->index);
    case TBI_BUFFER_OUTPUT: return locate_port(f, f->program->input_count + buffer->index);
    case TBI_BUFFER_CONSTANT: return place->address;
    case TBI_BUFFER_FAULT: return locate_faults(f, buffer->index);
    case TBI_BUFFER_ALTERNATING:
        return locate(binding, binding->trips[buffer->depth] % 2 ? buffer->other : buffer->index);
    case TBI_BUFFER_ROW: {
        tbi_address address = locate(binding, buffer->index);
        address.offset += (size_t)(buffer->offset + binding->trips[buffer->depth] * buffer->stride);
        return address;
    }
    default: {
        tbi_address address = f->workspace->blocks[place->block].address;
        address.offset += place->address.offset;
        return address;
    }
    }
}

static size_t staged_bytes(const tbi_frame *f, int port) {
    const tbi_program_port *p = &f->program->ports[port];
    return (size_t)tbi_view_extent(&p->view) * tb_dtype_size(p->dtype);
}

/* Moves a host tensor's elements to the device if it is an input, and back if an output. */
static tb_status stage(const tbi_frame *f, int port) {
    tb_tensor *tensor = tensor_of(f, port);
    size_t bytes = staged_bytes(f, port);
    bool input = port < f->program->input_count;
    if (!bytes)
        return TB_OK;
    tbi_address staging = locate_port(f, port);
    tb_status (*const upload)(tb_stream *, tbi_address, const void *, size_t) =
        f->run->stream ? tbi_send : tbi_upload;
    if (tbi_operand_is_compact(tensor)) {
        tbi_address origin = origin_of(f, port);
        char *host = (char *)origin.base + origin.offset;
        return input ? upload(f->stream, staging, host, bytes)
                     : tbi_download(f->stream, host, staging, bytes);
    }
    void *dense = malloc(bytes);
    if (!dense)
        return tbi_out_of_memory();
    void *storage = tbi_storage_address(tensor->storage).base;
    size_t size = tb_dtype_size(tensor->dtype);
    if (input)
        tbi_gather_elements(dense, storage, &tensor->view, size);
    tb_status status = input ? upload(f->stream, staging, dense, bytes)
                             : tbi_download(f->stream, dense, staging, bytes);
    if (!input && status == TB_OK)
        tbi_scatter_elements(storage, &tensor->view, dense, size);
    free(dense);
    return status;
}

static tb_status reserve_memory(const tbi_frame *f) {
    const tbi_program *program = f->program;
    tb_device *device = program->engine->device;
    for (int i = 0; i < program->block_count; i++)
        TBI_TRY(tbi_workspace_reserve(f->workspace, device, i, program->block_bytes[i]));
    for (int i = 0; i < program->input_count + program->output_count; i++)
        if (is_staged(f, i))
            TBI_TRY(tbi_workspace_reserve(f->workspace, device, program->block_count + i,
                                          staged_bytes(f, i)));
    return TB_OK;
}

/* The last steps, none of which can fault. */
static tb_status run_rest(tbi_frame *f, tbi_block_of_steps rest) {
    if (f->program->has_ties && f->run->began_updates)
        *f->run->began_updates = true;
    return tbi_run_steps(f, rest);
}

/* The host tries the checks itself only for a run on a stream, since any other waits anyway. */
static bool may_fault(const tbi_frame *f) {
    const tbi_program *program = f->program;
    /* An inspection repeats steps on stale scratch memory, so there any site may be raised. */
    if (f->run->inspect)
        return program->plan->fault_sites.count;
    return program->faulting_steps &&
           !(f->run->stream && tbi_excerpt_passes(program->excerpt, f->run->inputs, NULL));
}

/* A run that may fault waits for the verdict, so that a bad result never passes for a good one, in
 * whatever way it is read. It queues all its steps first, and waits only for those that can fault:
 * after an embedding, the device works through the rest of the model while the caller goes on.
 * Steps that update an input come after those, and are queued only once the verdict is good. */
static tb_status run_checked_steps(tbi_frame *f) {
    const tbi_program *program = f->program;
    int steps = program->plan->steps.count, sites = program->plan->fault_sites.count;
    if (f->captured || !may_fault(f))
        return run_rest(f, tbi_all_steps(program->plan));
    int awaited = f->run->stream || program->has_ties ? program->faulting_steps : steps;
    tbi_block_of_steps parts[2];
    tbi_split_steps(program->plan, awaited, parts);
    TBI_TRY(tbi_report_open(&f->faults, program->engine->device, f->stream,
                            (size_t)sites * sizeof(tbi_fault)));
    TBI_TRY(tbi_run_steps(f, parts[0]));
    TBI_TRY(tbi_report_mark(&f->faults));
    if (program->has_ties) {
        TBI_TRY(tbi_read_faults(f));
        return run_rest(f, parts[1]);
    }
    TBI_TRY(run_rest(f, parts[1]));
    return tbi_read_faults(f);
}

static tb_status run_frame(tbi_frame *f) {
    int inputs = f->program->input_count, ports = inputs + f->program->output_count;
    if (f->workspace)
        TBI_TRY(reserve_memory(f));
    for (int i = 0; i < ports; i++) {
        if (is_staged(f, i) && i < inputs)
            TBI_TRY(stage(f, i));
        else if (f->stream && f->run->stream && f->program->ports[i].used && !is_staged(f, i))
            tbi_storage_note_use(tensor_of(f, i)->storage, f->stream, f->captured);
    }
    TBI_TRY(run_checked_steps(f));
    for (int i = inputs; i < ports; i++)
        if (is_staged(f, i))
            TBI_TRY(stage(f, i));
    return f->run->inspect ? f->run->inspect(f->run->user, &f->binding, f->stream) : TB_OK;
}

static tb_status run_in_default_mode(tbi_frame *f) {
    fenv_t mode;
    tbi_float_mode_enter(&mode);
    return tbi_float_mode_leave(&mode, run_frame(f));
}

/* The note on a storage lasts, so a run on the same stream as the last can skip this. */
static void note_weights_used(tbi_program *program, tb_stream *stream, bool captured) {
    if (!captured && atomic_load(&program->known_stream) == stream)
        return;
    for (int i = 0; i < program->plan->buffers.count; i++)
        if (program->places[i].weight)
            tbi_storage_note_use(program->places[i].weight->tensor->storage, stream, captured);
    atomic_store(&program->known_stream, stream);
}

/* A model has PARAMs for nothing else. */
static bool draws_random_numbers(const tbi_program *program) {
    for (int i = 0; !program->engine->for_calls && i < program->plan->steps.count; i++) {
        const tbi_step *step = program->choices[i].step;
        for (int k = 0; k < step->arg_count; k++)
            if (step->args[k].kind == TBI_STEP_PARAM)
                return true;
    }
    return false;
}

tb_status tbi_program_run(tbi_program *program, const tbi_run *run) {
    tbi_engine *engine = program->engine;
    if (engine->target.device->has_buffer_handles)
        for (int i = 0; i < program->input_count; i++)
            if (program->ports[i].used)
                TBI_TRY(tbi_storage_check_use(run->inputs[i]->storage, TBI_KERNEL_READS));
    tbi_frame f = {
        .binding = {locate, run->params, tbi_first_trips}, .program = program, .run = run};
    if (!tbi_engine_on_cpu(engine) && !(f.stream = run->stream))
        TBI_TRY(tbi_device_stream(engine->device, &f.stream));

    bool needs_workspace = program->needs_workspace;
    for (int i = 0; !needs_workspace && i < program->input_count + program->output_count; i++)
        needs_workspace = is_staged(&f, i);
    f.captured = f.stream && tbi_stream_is_captured(f.stream);
    if (f.captured && draws_random_numbers(program))
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "a run that draws random numbers cannot be captured, since each replay "
                        "would repeat them: feed them as an input");
    if (f.stream && program->has_weights)
        note_weights_used(program, f.stream, f.captured);
    if (needs_workspace)
        TBI_TRY(tbi_workspace_take(&engine->workspaces, f.stream, f.captured, &f.workspace));

    bool mode_suits = f.stream || tbi_kernels_can_keep_float_mode();
    tb_status status = mode_suits ? run_frame(&f) : run_in_default_mode(&f);
    if (!run->stream) {
        tb_status ended = tb_stream_synchronize(f.stream);
        status = ended != TB_OK ? ended : status;
    }
    tbi_report_close(&f.faults);
    if (f.workspace && engine->for_calls)
        tbi_workspace_release_blocks(f.workspace);
    if (f.workspace)
        tbi_workspace_give_back(&engine->workspaces, f.workspace);
    return tbi_engine_make_room(engine, status);
}

tb_status tbi_run_with_new_outputs(tbi_program *program, tbi_run run, tb_tensor **outputs) {
    for (int i = 0; i < program->output_count - program->has_cuts; i++) {
        const tbi_program_port *port = &program->ports[program->input_count + i];
        if (!outputs[i] && !port->tied)
            TBI_TRY(tbi_operand_create(program->engine->device, port->dtype, &port->view.shape,
                                       run.stream, &outputs[i]));
    }
    run.outputs = outputs;
    return program->has_cuts ? tbi_run_and_cut(program, run, outputs)
                             : tbi_program_run(program, &run);
}
