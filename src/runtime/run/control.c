#include "runtime/run/control.h"

#include "base/deadline.h"
#include "base/ints.h"
#include "device/stream.h"
#include "graph/reference.h"

/* A loop pauses after so many steps and trips. */
enum { WORK_BETWEEN_PAUSES = 512 };

/* Where a run is within the loops around a step. */
typedef struct walk {
    tbi_frame *frame;
    int64_t trips[TBI_MAX_NESTING];
    int64_t work; /* since the last pause */
} walk;

tb_status tbi_read_faults(tbi_frame *f) {
    enum { AT_ONCE = 64 };
    const tbi_plan *plan = f->program->plan;
    for (int first = 0; first < plan->fault_sites.count; first += AT_ONCE) {
        tbi_fault faults[AT_ONCE];
        int64_t count = tbi_min(AT_ONCE, plan->fault_sites.count - first);
        TBI_TRY(tbi_report_read(&f->faults, (size_t)first * sizeof *faults, faults,
                                (size_t)count * sizeof *faults));
        for (int i = 0; i < count; i++)
            TBI_TRY(tbi_fault_status(plan->fault_sites.items[first + i].origin, faults[i]));
    }
    return TB_OK;
}

static tb_status run_in_order(const tbi_frame *f, int first, int end) {
    tbi_program *program = f->program;
    for (int i = first; f->run->calls && i < end; i++)
        f->run->calls[i]++;
    if (program->records && end - first > TBI_MAX_DIRECT_LAUNCHES)
        return tbi_replay_queue(program, f->workspace, &f->binding, first, end);
    for (int i = first; i < end; i++) {
        if (f->stream)
            TBI_TRY(tbi_step_queue(&program->choices[i], &f->binding, f->stream));
        else
            TBI_TRY(tbi_step_call(program->choices[i].step, &f->binding,
                                  program->engine->target.threads));
    }
    return TB_OK;
}

/* What the host does itself */

static const tbi_buffer *buffer_of(const tbi_frame *f, int index) {
    return &f->program->plan->buffers.items[index];
}

static tbi_address locate(const tbi_frame *f, int buffer) {
    return f->binding.locate(&f->binding, buffer);
}

static char *on_host(tbi_address address) {
    return (char *)address.base + address.offset;
}

static tb_status check_not_captured(const tbi_frame *f) {
    return f->captured ? tbi_fail(TB_ERROR_UNSUPPORTED,
                                  "a run cannot be captured if its data decides a branch or the "
                                  "trips of a loop")
                       : TB_OK;
}

/* An input that the caller has on the host needs no wait. */
static tb_status read_element(const tbi_frame *f, tbi_element element, void *to, size_t size) {
    TBI_TRY(check_not_captured(f));
    const tbi_buffer *buffer = buffer_of(f, element.buffer);
    const tb_tensor *input =
        buffer->kind == TBI_BUFFER_INPUT ? f->run->inputs[buffer->index] : NULL;
    const bool is_at_hand =
        input && input->device == tbi_host_device() && tb_tensor_count(input) == 1;
    tbi_address address = is_at_hand ? tbi_tensor_start(input) : locate(f, element.buffer);
    address.offset += is_at_hand ? 0 : (size_t)element.index * size;
    if (f->stream && !is_at_hand)
        return tbi_download(f->stream, to, address, size);
    memcpy(to, on_host(address), size);
    return TB_OK;
}

static tb_status test(const tbi_frame *f, const tbi_region *region, bool *holds) {
    if ((*holds = region->condition.buffer < 0))
        return TB_OK;
    const tb_dtype dtype = buffer_of(f, region->condition.buffer)->dtype;
    uint64_t element = 0;
    TBI_TRY(read_element(f, region->condition, &element, tb_dtype_size(dtype)));
    const tbi_scalar pair[] = {tbi_scalar_load(dtype, &element, 0), region->test.number};
    *holds =
        region->test.op ? tbi_reference_scalar(region->test.op, dtype, TB_BOOL, pair).u : pair[0].u;
    return TB_OK;
}

static tb_status write_own_value(const tbi_frame *f, const tbi_region *region, int64_t value) {
    if (region->own_value < 0)
        return TB_OK;
    TBI_TRY(check_not_captured(f));
    const tbi_address address = locate(f, region->own_value);
    if (f->stream)
        return tbi_send(f->stream, address, &value, sizeof value);
    memcpy(on_host(address), &value, sizeof value);
    return TB_OK;
}

static tb_status swap_back(const tbi_frame *f, const tbi_buffer *turns) {
    const tbi_address to = locate(f, turns->index), from = locate(f, turns->other);
    const size_t bytes = (size_t)tbi_buffer_bytes(turns);
    if (!f->stream) {
        memcpy(on_host(to), on_host(from), bytes);
        return TB_OK;
    }
    const tb_status status = f->stream->device->driver->copy(f->stream, to, &from, bytes);
    tbi_stream_count_work(f->stream);
    return status;
}

/* Stops a loop that is overdue, or that has faulted: it would go on with nonsense, maybe for ever.
 * The wait keeps a GPU's queue short, since nothing can stop what lies in that. */
static tb_status pause_loop(walk *w) {
    tbi_frame *f = w->frame;
    w->work = 0;
    if (f->faults.storage) {
        TBI_TRY(tbi_report_mark(&f->faults));
        TBI_TRY(tbi_read_faults(f));
        f->faults.complete = false;
    } else if (f->stream && !f->captured) {
        tbi_stream_reach(f->stream, atomic_load(&f->stream->queued), true);
    }
    return tbi_deadline_status();
}

/* Regions */

static tb_status run_block(walk *w, tbi_block_of_steps block);

/* NOLINTNEXTLINE(misc-no-recursion): as deep as regions nest */
static tb_status run_loop(walk *w, const tbi_region *loop) {
    const tbi_frame *f = w->frame;
    int64_t most = loop->trips, *trip = &w->trips[loop->depth];
    if (loop->count.buffer >= 0)
        TBI_TRY(read_element(f, loop->count, &most, sizeof most));
    for (*trip = 0; *trip < most; ++*trip) {
        bool goes_on;
        TBI_TRY(test(f, loop, &goes_on));
        if (!goes_on)
            break;
        TBI_TRY(run_block(w, loop->blocks[0]));
        if (++w->work >= WORK_BETWEEN_PAUSES)
            TBI_TRY(pause_loop(w));
        else if (f->stream)
            TBI_TRY(tbi_deadline_status());
    }
    for (int i = 0; *trip % 2 && i < loop->swapped.count; i++)
        TBI_TRY(swap_back(f, buffer_of(f, loop->swapped.items[i])));
    return write_own_value(f, loop, *trip);
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static tb_status run_branch(walk *w, const tbi_region *branch) {
    bool holds;
    TBI_TRY(test(w->frame, branch, &holds));
    TBI_TRY(run_block(w, branch->blocks[!holds]));
    return write_own_value(w->frame, branch, holds);
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static tb_status run_block(walk *w, tbi_block_of_steps block) {
    const tbi_region *regions = w->frame->program->plan->regions.items;
    while (block.first_region < block.end_region) {
        const tbi_region *next = &regions[block.first_region];
        w->work += next->blocks[0].first - block.first;
        TBI_TRY(run_in_order(w->frame, block.first, next->blocks[0].first));
        TBI_TRY((next->is_loop ? run_loop : run_branch)(w, next));
        block.first = next->blocks[1].end;
        block.first_region = tbi_region_after(next);
    }
    w->work += block.end - block.first;
    return run_in_order(w->frame, block.first, block.end);
}

tb_status tbi_run_steps(tbi_frame *f, tbi_block_of_steps block) {
    if (block.first_region == block.end_region)
        return run_in_order(f, block.first, block.end);
    walk w = {.frame = f};
    f->binding.trips = w.trips;
    const tb_status status = run_block(&w, block);
    f->binding.trips = tbi_first_trips;
    return status;
}

void tbi_split_steps(const tbi_plan *plan, int count, tbi_block_of_steps parts[2]) {
    const tbi_region *regions = plan->regions.items;
    int region = 0;
    for (; region < plan->regions.count && regions[region].blocks[0].first < count;
         region = tbi_region_after(&regions[region]))
        count = (int)tbi_max(count, regions[region].blocks[1].end);
    parts[0] = (tbi_block_of_steps){0, count, 0, region};
    parts[1] = (tbi_block_of_steps){count, plan->steps.count, region, plan->regions.count};
}
