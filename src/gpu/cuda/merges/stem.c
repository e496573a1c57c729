/* Merges a stem with the max pool that reads it, and with the loop that quantizes its picture. Both
 * of the stem's templates can do either. */
#include <stdlib.h>

#include "gpu/cuda/merges/matching.h"
#include "gpu/cuda/stem/stem.h"

/* Whether the kernel stores its anchor's result as it is, and nothing else. */
static bool has_no_epilogue(const tbi_plan *plan, const tbi_kernel *kernel, tb_dtype dtype) {
    const tbi_instr *store = tbi_only_instr(kernel, OP_STORE);
    return store && store->dtype == dtype && tbi_instr_input(kernel, store, 0)->op == OP_RESULT &&
           tbi_is_whole(plan, tbi_access_of(kernel, store));
}

/* The templates pool their own halves, or bytes that a stem of integers makes. */
static bool can_pool(const tbi_node *conv, tb_dtype dtype) {
    return dtype == tbi_halves_for(conv->dtype) ||
           (conv->dtype == TB_I32 && (dtype == TB_U8 || dtype == TB_I8));
}

static bool is_small_max_pool(const tbi_node *node) {
    const tbi_window *w = &node->attr.pool.window;
    bool is = node->op == OP_POOL && node->attr.pool.op == TB_MAX;
    for (int i = 1; i < 3; i++)
        is &= w->size[i] <= 3 && w->stride[i] == 2 && w->dilation[i] == 1 && llabs(w->pad[i]) < 3;
    return is;
}

static bool is_stem(const tbi_kernel *kernel) {
    return kernel && kernel->anchor && kernel->anchor->impl == &tbi_tensor_stem;
}

/* Whether `first` only turns each float of one buffer into the byte that `stem` alone reads. */
static bool quantizes_for(const tbi_plan *plan, const tbi_kernel *first, const tbi_kernel *stem) {
    const tbi_instr *load = tbi_only_instr(first, OP_LOAD),
                    *store = tbi_only_instr(first, OP_STORE);
    return is_stem(stem) && load && store && tbi_is_int8(store->dtype) &&
           tbi_compute_dtype(load->dtype) == TB_F32 &&
           tbi_is_whole(plan, tbi_access_of(first, load)) &&
           tbi_is_whole(plan, tbi_access_of(first, store)) &&
           tbi_access_of(first, store)->buffer == stem->operands[TBI_DATA].buffer &&
           tbi_is_private(plan, stem->operands[TBI_DATA].buffer) &&
           !tbi_touches_results(stem, first);
}

/* Takes the stem's reader, if that is such a pool. */
static bool take_pool(tbi_unit *unit, tbi_stem *stem) {
    const tbi_job *job = &stem->job;
    const tbi_node *conv = job->kernel->anchor;
    const tbi_instr *store = tbi_only_instr(job->kernel, OP_STORE);
    if (!store || !can_pool(conv, store->dtype) || conv->attr.conv.filters % 8 ||
        conv->shape.rank != 4)
        return false;
    const int before = unit->count;
    const tbi_kernel *pool = tbi_take_reader(unit);
    if (!pool || !pool->anchor || !is_small_max_pool(pool->anchor) ||
        !has_no_epilogue(job->plan, pool, store->dtype) || !tbi_link_between(job, pool) ||
        !tbi_is_private(job->plan, pool->operands[TBI_DATA].buffer) ||
        !tbi_shape_equal(&pool->operands[TBI_DATA].view.shape, &conv->shape)) {
        unit->count = before;
        return false;
    }
    stem->pooled = tbi_access_of(pool, tbi_only_instr(pool, OP_STORE));
    stem->pool = pool->anchor->attr.pool.window;
    return true;
}

static bool match(tbi_unit *unit, const tbi_kernel *first) {
    const tbi_kernel *conv = first;
    if (!first->anchor && first->length == 1 && first->access_count == 2 && first->fault < 0) {
        conv = tbi_take_reader(unit);
        if (!quantizes_for(unit->schedule->plan, first, conv))
            return false;
    }
    if (!is_stem(conv))
        return false;
    tbi_stem stem = tbi_stem_of(tbi_job_in(unit, conv));
    stem.quantizing = conv == first ? NULL : first;
    return (take_pool(unit, &stem) || stem.quantizing) && tbi_keep_state(unit, &stem, sizeof stem);
}

static void pack(tbi_unit *unit) {
    tbi_stem *stem = unit->state;
    tbi_pack_stem_wgmma(stem);
    tbi_kernel *loop =
        stem->quantizing ? tbi_kernel_copy(&stem->job.plan->arena, stem->quantizing) : NULL;
    if (!loop)
        return;
    tbi_instr *load = &loop->instrs[tbi_only_instr(loop, OP_LOAD) - loop->instrs];
    stem->picture = tbi_access_of(loop, load)->buffer;
    *load = (tbi_instr){.op = OP_RESULT, .dtype = TB_F32, .in = {-1, -1, -1}, .access = -1};
    stem->quantizing = loop;
}

static tb_status emit(const tbi_unit *unit) {
    return tbi_emit_stem(unit->state);
}

const tbi_merge tbi_stem_merge = {.match = match, .pack = pack, .emit = emit};
