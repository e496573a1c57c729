#include "plan/merge.h"

#include "base/ints.h"

/* A kernel is moved past at most so many others, since that keeps its operands alive longer. It
 * also keeps the pass linear. */
enum { FURTHEST_MOVE = 64 };

static bool reads_from(const tbi_kernel *reader, const tbi_kernel *k) {
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->op == OP_STORE && tbi_kernel_reads(reader, tbi_access_of(k, instr)->buffer))
            return true;
    return k->result >= 0 && tbi_kernel_reads(reader, k->result);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as merges build on one another */
static bool depends_on(const tbi_unit *reader, const tbi_unit *writer) {
    if (!reader->merge && !writer->merge)
        return reads_from(reader->kernel, writer->kernel);
    const tbi_unit *whole = reader->merge ? reader : writer;
    for (int i = whole->count - 1; i >= 0; i--)
        if (whole == reader ? depends_on(whole->parts[i], writer)
                            : depends_on(reader, whole->parts[i]))
            return true;
    return false;
}

/* The place from which on no kernel can join a unit that ends just before `after`. */
static int end_of_reach(const tbi_plan *plan, int after) {
    const int last = after <= plan->prologue_kernels ? plan->prologue_kernels : plan->kernels.count;
    return (int)tbi_min(after + FURTHEST_MOVE, last);
}

const tbi_kernel *tbi_take_next(tbi_unit *unit) {
    const tbi_schedule *schedule = unit->schedule;
    const int after = unit->parts[unit->count - 1]->place + 1;
    const tbi_unit *next =
        after < end_of_reach(schedule->plan, after) ? schedule->units[after] : NULL;
    if (!next || next->merge || next->kernel->control || unit->count == TBI_MAX_PARTS)
        return NULL;
    unit->parts[unit->count++] = next;
    return next->kernel;
}

const tbi_kernel *tbi_take_reader(tbi_unit *unit) {
    const tbi_schedule *schedule = unit->schedule;
    const int after = unit->parts[unit->count - 1]->place + 1;
    const int end =
        tbi_can_merge(unit->parts[0]->kernel) ? end_of_reach(schedule->plan, after) : after;
    for (int place = after; place < end && unit->count < TBI_MAX_PARTS; place++) {
        const tbi_unit *next = schedule->units[place];
        if (next && next->kernel && !tbi_can_merge(next->kernel))
            return NULL;
        if (!next || !depends_on(next, unit))
            continue;
        if (next->merge)
            return NULL;
        unit->parts[unit->count++] = next;
        return next->kernel;
    }
    return NULL;
}

bool tbi_keep_state(tbi_unit *unit, const void *state, size_t size) {
    unit->state = tbi_arena_copy(&unit->schedule->arena, state, size);
    return unit->state;
}
