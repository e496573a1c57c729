#include "gpu/cuda/merges/matching.h"

#include "gpu/cuda/product/product.h"
#include "gpu/cuda/product/tma.h"

/* Every merge asks about each of the plan's own kernels. */
static tbi_gpu_product product_of(const tbi_unit *unit, const tbi_kernel *kernel) {
    tbi_schedule *s = unit->schedule;
    void **note = NULL;
    for (int i = 0; i < unit->count; i++)
        if (unit->parts[i]->kernel == kernel && !unit->parts[i]->merge)
            note = &s->notes[unit->parts[i]->place];
    if (note && *note)
        return *(const tbi_gpu_product *)*note;
    const tbi_gpu_product p = tbi_gpu_product_of(tbi_job_in(unit, kernel));
    if (note)
        *note = tbi_arena_copy(&s->arena, &p, sizeof p);
    return p;
}

bool tbi_match_product(const tbi_unit *unit, const tbi_kernel *kernel, tbi_gpu_product *p) {
    const tbi_impl *impl = kernel && kernel->anchor ? kernel->anchor->impl : NULL;
    if (impl != &tbi_tensor_conv && impl != &tbi_tensor_matmul)
        return false;
    *p = product_of(unit, kernel);
    return p->batch == 1 && p->groups == 1 && p->taps == 1 &&
           tbi_plan_constant(p->job.plan, kernel->operands[TBI_WEIGHTS].buffer);
}

static bool match_on_hopper(const tbi_unit *unit, const tbi_kernel *kernel, tbi_gpu_product *p) {
    return unit->schedule->target->device->has_wgmma && tbi_match_product(unit, kernel, p) &&
           p->epilogue.width == p->epilogue.neighbours && tbi_sums_suit_wgmma(p) &&
           !tbi_sums_in_runs(p) && tbi_copies_can_follow(&p->window, 0);
}

bool tbi_match_hopper_pair(tbi_unit *unit, const tbi_kernel *first, tbi_gpu_product *p,
                           tbi_gpu_product *q) {
    return match_on_hopper(unit, first, p) && match_on_hopper(unit, tbi_take_reader(unit), q) &&
           tbi_lie_alike(q->dtype, p->dtype) &&
           q->job.kernel->anchor->dtype == first->anchor->dtype && q->rows == p->rows;
}

const tbi_instr *tbi_store_behind(const tbi_plan *plan, const tbi_kernel *kernel,
                                  const tbi_access *loaded) {
    const tbi_instr *store = tbi_store_to(kernel, loaded->buffer);
    return store && tbi_is_whole(plan, tbi_access_of(kernel, store)) && tbi_is_whole(plan, loaded)
               ? store
               : NULL;
}

const tbi_instr *tbi_link_between(const tbi_job *job, const tbi_kernel *next) {
    const tbi_kernel *kernel = job->kernel;
    const tbi_instr *store = tbi_store_behind(job->plan, kernel, &next->operands[TBI_DATA]);
    return store &&
                   (!kernel->anchor || store->dtype == kernel->anchor->dtype ||
                    tbi_is_byte(store->dtype)) &&
                   !tbi_touches_results(next, kernel) && !tbi_touches_results(kernel, next)
               ? store
               : NULL;
}

bool tbi_touches_results(const tbi_kernel *other, const tbi_kernel *kernel) {
    for (int i = 0; i < other->access_count; i++)
        if (tbi_store_to(kernel, other->accesses[i].buffer))
            return true;
    return false;
}

const tbi_instr *tbi_summed_load(const tbi_kernel *kernel) {
    const tbi_instr *sum = tbi_only_instr(kernel, OP_REDUCE);
    if (!sum || sum->imm.i != TB_SUM || kernel->length == 1)
        return NULL;
    const tbi_instr *load = tbi_instr_input(kernel, sum, 0);
    for (int i = 0; i < kernel->instr_count; i++)
        if (kernel->instrs[i].reduced == (&kernel->instrs[i] == load))
            return NULL;
    return load->op == OP_LOAD ? load : NULL;
}
