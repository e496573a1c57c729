/* Tries the back end's merges on each kernel in running order. Merged kernels move to the place of
 * the last of them, where the sweep meets them again, so that one merge can build on another. */
#include <float.h>

#include "base/deadline.h"
#include "passes/schedule.h"

/* Tuning also times the merges that are estimated to take up to this share of the time apart. */
static const double WORTH_TIMING = 1.3;

static tb_status accept(tbi_unit *unit) {
    tbi_schedule *s = unit->schedule;
    if (unit->merge->pack)
        unit->merge->pack(unit);
    unit->place = unit->parts[unit->count - 1]->place;
    for (int i = 0; i < unit->count; i++)
        s->units[unit->parts[i]->place] = NULL;
    s->units[unit->place] = tbi_arena_copy(&s->arena, unit, sizeof *unit);
    return s->plan->arena.failed ? tbi_out_of_memory() : tb_graph_status(s->plan->graph);
}

static tb_status try_merges(const tbi_unit *first, double most_cost, bool on_trial) {
    tbi_schedule *s = first->schedule;
    for (const tbi_merge *const *row = s->target->backend->merges; *row; row++) {
        tbi_unit unit = {
            .schedule = s, .merge = *row, .count = 1, .parts = {first}, .on_trial = on_trial};
        if ((*row)->match(&unit, first->kernel) &&
            (!(*row)->cost || (*row)->cost(&unit) <= most_cost))
            return accept(&unit);
    }
    return tbi_deadline_status();
}

static tb_status sweep(tbi_schedule *s, double most_cost, bool on_trial) {
    for (int i = 0; i < s->plan->kernels.count - 1 && !s->arena.failed; i++)
        if (s->units[i] && s->units[i]->kernel && !s->units[i]->on_trial &&
            !s->units[i]->kernel->control)
            TBI_TRY(try_merges(s->units[i], most_cost, on_trial));
    return s->arena.failed ? tbi_out_of_memory() : TB_OK;
}

tb_status tbi_find_merges(tbi_schedule *s) {
    const int count = s->plan->kernels.count;
    tbi_unit *singles = TBI_NEW(&s->arena, tbi_unit, count);
    s->units = TBI_NEW(&s->arena, tbi_unit *, count);
    s->notes = TBI_NEW(&s->arena, void *, count);
    if (!singles || !s->units || !s->notes)
        return tbi_out_of_memory();
    for (int i = 0; i < count; i++) {
        singles[i] = (tbi_unit){.schedule = s, .place = i, .kernel = &s->plan->kernels.items[i]};
        s->units[i] = &singles[i];
    }
    if (s->target->no_fusion)
        return TB_OK;
    TBI_TRY(sweep(s, s->target->forces_tiling ? DBL_MAX : 1, false));
    /* In a sweep of their own, so that they take no kernel away from a merge that pays. */
    return s->target->tune ? sweep(s, WORTH_TIMING, true) : TB_OK;
}
