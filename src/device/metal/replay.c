/* Recordings, as indirect command buffers: launches that are encoded once and run many times.
 *
 * An indirect command buffer may not change while the GPU has it, so ours never does. A launch that
 * gets other arguments, such as a new input, is encoded afresh at each replay from then on. */
#include <stdlib.h>
#include <string.h>

#include "base/ints.h"
#include "device/metal/metal.h"

/* Fewer launches in a row are encoded sooner than a command buffer of their own is made. */
enum { FEWEST_REPLAYED = 8 };
/* The room for one launch's values. Any GPU can bind constants at a multiple of 256 bytes. */
enum { VALUE_BYTES = (TBI_MAX_ARGS * sizeof(uint64_t) + 255) / 256 * 256 };

/* A recording's `native`. */
typedef struct replay {
    tbi_id commands; /* MTLIndirectCommandBuffer, with a command for each launch */
    tbi_id values;   /* MTLBuffer */
    /* The command buffer of the last replay, retained. It does not keep alive what the indirect
     * commands name, so those are released only after it. */
    tbi_id last;
    tbi_id *buffers; /* those of all launches, in order */
    struct entry {
        size_t first_buffer;
        bool replayed;
    } entries[]; /* one for each launch, and one that marks the end of `buffers` */
} replay;

static tbi_id new_commands(tbi_id gpu, size_t count) {
    tbi_id form = tbi_ns_new("MTLIndirectCommandBufferDescriptor");
    TBI_SEND(form, setCommandTypes, TBI_MTLIndirectCommandTypeConcurrentDispatch);
    TBI_SEND(form, setInheritBuffers, false);
    TBI_SEND(form, setInheritPipelineState, false);
    TBI_SEND(form, setMaxKernelBufferBindCount, TBI_METAL_BUFFERS + 1);
    tbi_id commands = TBI_SEND(gpu, newIndirectCommandBufferWithDescriptor, form, count,
                               TBI_MTLResourceStorageModeShared);
    TBI_SEND(form, release);
    return commands;
}

static void record_launch(replay *r, size_t index, const tbi_launch *launch) {
    tbi_metal_arguments a;
    tbi_metal_sort_arguments(launch, r->values, &a);
    struct entry *entry = &r->entries[index];
    entry[1].first_buffer = entry->first_buffer;
    /* An indirect command has 32 bits for an offset. */
    for (size_t i = 0; i < a.buffer_count; i++)
        if (a.buffers[i].offset > UINT32_MAX)
            return;
    entry->replayed = true;

    tbi_id command = TBI_SEND(r->commands, indirectComputeCommandAtIndex, index);
    TBI_SEND(command, setComputePipelineState, launch->function->entry);
    for (size_t i = 0; i < a.buffer_count; i++) {
        TBI_SEND(command, setKernelBuffer, a.buffers[i].base, a.buffers[i].offset, i);
        r->buffers[entry[1].first_buffer++] = a.buffers[i].base;
    }
    memcpy((char *)TBI_SEND(r->values, contents) + index * VALUE_BYTES, a.values,
           a.value_count * sizeof *a.values);
    TBI_SEND(command, setKernelBuffer, r->values, index * VALUE_BYTES, TBI_METAL_BUFFERS);
    r->buffers[entry[1].first_buffer++] = r->values;
    TBI_SEND(command, concurrentDispatchThreadgroups, a.grid, a.group);
    TBI_SEND(command, setBarrier); /* it waits for the commands before it */
}

tb_status tbi_metal_record(tbi_recording *recording) {
    const tbi_metal *metal = recording->device->native;
    if (!metal->has_indirect_commands || recording->count < FEWEST_REPLAYED)
        return TB_OK;
    TBI_TRY(tbi_metal_check_groups(recording->count, recording->launches));
    const size_t count = (size_t)recording->count;
    replay *r = recording->native = calloc(1, sizeof *r + (count + 1) * sizeof *r->entries);
    if (!r || !(r->buffers = calloc(count * (TBI_METAL_BUFFERS + 1), sizeof(tbi_id))))
        return tbi_out_of_memory();
    TBI_AUTORELEASE_POOL;
    r->commands = new_commands(metal->gpu, count);
    r->values = TBI_SEND(metal->gpu, newBufferWithLength, count * VALUE_BYTES,
                         TBI_MTLResourceStorageModeShared);
    if (!r->commands || !r->values)
        return tbi_fail(TB_ERROR_MEMORY, "Metal cannot record %zu launches", count);
    for (size_t i = 0; i < count; i++)
        record_launch(r, i, &recording->launches[i]);
    return TB_OK;
}

tb_status tbi_metal_update(tbi_recording *recording, int index) {
    ((replay *)recording->native)->entries[index].replayed = false;
    return TB_OK;
}

typedef struct span {
    const replay *replay;
    int first, end;
} span;

static void encode_span(tbi_id encoder, const void *user) {
    const span *s = user;
    const replay *r = s->replay;
    size_t from = r->entries[s->first].first_buffer, to = r->entries[s->end].first_buffer;
    TBI_SEND(encoder, useResources, r->buffers + from, to - from,
             TBI_MTLResourceUsageRead | TBI_MTLResourceUsageWrite);
    TBI_SEND(encoder, executeCommandsInBuffer, r->commands,
             (tbi_ns_range){(size_t)s->first, (size_t)(s->end - s->first)});
}

tb_status tbi_metal_replay(tbi_recording *recording, tb_stream *stream) {
    TBI_AUTORELEASE_POOL;
    replay *r = recording->native;
    int queued = 0;
    for (span s = {r, 0, 0}; s.first < recording->count;
         s.first = (int)tbi_max(s.end, s.first + 1)) {
        for (s.end = s.first; r->entries[s.end].replayed && s.end - s.first < TBI_METAL_BATCH;)
            s.end++;
        if (s.end - s.first < FEWEST_REPLAYED)
            continue;
        TBI_TRY(tbi_metal_launch(stream, s.first - queued, recording->launches + queued));
        TBI_TRY(tbi_metal_compute(stream, encode_span, &s, &r->last));
        queued = s.end;
    }
    return tbi_metal_launch(stream, recording->count - queued, recording->launches + queued);
}

void tbi_metal_forget(tbi_recording *recording) {
    TBI_AUTORELEASE_POOL;
    replay *r = recording->native;
    TBI_SEND(r->last, waitUntilCompleted);
    TBI_SEND(r->last, release);
    TBI_SEND(r->commands, release);
    TBI_SEND(r->values, release);
    free(r->buffers);
    free(r);
}
