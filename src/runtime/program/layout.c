/* Gives a program's scratch buffers their places in a workspace. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/ints.h"
#include "runtime/program/memory_plan.h"
#include "runtime/program/program.h"

/* Far more than any device has, and far enough from overflow for sums of offsets. */
#define MAX_SCRATCH ((int64_t)1 << 56)

static int64_t padded_bytes(const tbi_buffer *buffer) {
    return tbi_round_up(tbi_max(tbi_buffer_bytes(buffer), 1), TBI_BUFFER_ALIGNMENT);
}

typedef struct scratch_list {
    int count;
    int64_t limit, total; /* the bytes that one may have, and that all have */
    tbi_lifetime *lifetimes;
    int *number; /* for each buffer of the plan: 1 + its index in `lifetimes`, or 0 */
} scratch_list;

/* Makes a buffer live from step `first` to step `last`, if it is scratch. `user` is for the error.
 */
static tb_status keep_alive(const tbi_program *program, scratch_list *list, int index, int first,
                            int last, const char *user) {
    const tbi_buffer *buffer = &program->plan->buffers.items[index];
    if (buffer->kind != TBI_BUFFER_SCRATCH)
        return TB_OK;
    if (!list->number[index]) {
        int64_t bytes = padded_bytes(buffer);
        list->total += bytes;
        if (bytes > list->limit || list->total > MAX_SCRATCH)
            return tbi_fail(TB_ERROR_MEMORY,
                            "a result of %" PRId64 " bytes in %s%s is more than %s can allocate",
                            bytes, user ? "kernel " : "a loop or branch", user ? user : "",
                            tbi_device_label(program->engine->device));
        list->lifetimes[list->count] = (tbi_lifetime){.first = first, .bytes = bytes};
        list->number[index] = ++list->count;
    }
    tbi_lifetime *life = &list->lifetimes[list->number[index] - 1];
    life->first = (int)tbi_min(life->first, first);
    life->last = (int)tbi_max(life->last, last);
    return TB_OK;
}

static tb_status find_lifetimes(const tbi_program *program, scratch_list *list) {
    const tbi_plan *plan = program->plan;
    for (int i = 0; i < plan->steps.count; i++) {
        const tbi_step *step = program->choices[i].step;
        for (int j = 0; j < step->arg_count; j++)
            if (tbi_names_buffer(&step->args[j]))
                TBI_TRY(keep_alive(program, list, step->args[j].index, i, i, step->name));
    }
    /* The host reads and writes a region's buffers just before the step that follows it. */
    for (int i = 0; i < plan->regions.count; i++) {
        const tbi_region *region = &plan->regions.items[i];
        for (int j = 0; j < region->held.count; j++)
            TBI_TRY(keep_alive(program, list, region->held.items[j], region->blocks[0].first,
                               region->blocks[1].end, NULL));
    }
    return TB_OK;
}

static tb_status place_buffers(tbi_program *program, scratch_list *list) {
    tbi_plan *plan = program->plan;
    int64_t most = program->engine->target.device->max_allocation;
    int64_t limit = (most > 0 ? tbi_min(most, MAX_SCRATCH) : MAX_SCRATCH) & -TBI_BUFFER_ALIGNMENT;
    const int steps = plan->steps.count + (plan->regions.count > 0);
    list->limit = limit;
    TBI_TRY(find_lifetimes(program, list));
    TBI_TRY(tbi_pack_lifetimes(list->count, list->lifetimes, steps, limit));
    TBI_TRY(tbi_live_peak(list->count, list->lifetimes, steps, &program->live_peak));

    for (int i = 0; i < list->count; i++)
        program->block_count =
            (int)tbi_max(program->block_count, list->lifetimes[i].offset / limit + 1);
    size_t *sizes = program->block_bytes = TBI_NEW(&plan->arena, size_t, program->block_count);
    if (!sizes)
        return tbi_out_of_memory();
    for (int i = 0; i < plan->buffers.count; i++) {
        if (!list->number[i])
            continue;
        tbi_place *place = &program->places[i];
        int64_t offset = list->lifetimes[list->number[i] - 1].offset;
        place->block = (int)(offset / limit);
        place->address.offset = (size_t)(offset % limit);
        int64_t end = offset % limit + padded_bytes(&plan->buffers.items[i]);
        sizes[place->block] = (size_t)tbi_max((int64_t)sizes[place->block], end);
    }
    for (int i = 0; i < program->block_count; i++)
        program->scratch_bytes += (int64_t)sizes[i];
    return TB_OK;
}

tb_status tbi_program_lay_out(tbi_program *program) {
    size_t buffers = (size_t)program->plan->buffers.count + 1;
    scratch_list list = {.lifetimes = calloc(buffers, sizeof(tbi_lifetime)),
                         .number = calloc(buffers, sizeof(int))};
    tb_status status =
        list.lifetimes && list.number ? place_buffers(program, &list) : tbi_out_of_memory();
    free(list.lifetimes);
    free(list.number);
    return status;
}
