/* A merge for writing rows into a cache.
 *
 * A scatter in place whose updates all go to different elements is just a store with an index. So
 * it ends the loop that computes its updates, such as a key's rotation. Other such stores and loops
 * next to it, such as the value's and the query's, share its launch. */
#include <stdlib.h>

#include "gpu/loops/loops.h"
#include "plan/merge.h"

enum { MOST_LOOPS = 6, MOST_ACCESSES = 24 /* of them all, which Metal can bind */ };

typedef struct stores {
    int count;
    const tbi_kernel *loops[MOST_LOOPS];
} stores;

static bool can_fault(const tbi_plan *plan, const tbi_kernel *k) {
    return k->fault >= 0 && tbi_records_can_fault(plan, k->fault);
}

static bool is_store(const tbi_plan *plan, const tbi_kernel *k) {
    return k->anchor && k->anchor->op == OP_SCATTER && k->anchor->attr.along.op == TB_REDUCE_NONE &&
           k->result == k->operands[TBI_DATA].buffer &&
           plan->buffers.items[k->operands[TBI_UPDATES].buffer].dtype == k->anchor->dtype &&
           tbi_scatters_apart(plan->graph, k->anchor);
}

/* A loop that transposes has a better kernel of its own. */
static bool is_flat_loop(const tbi_plan *plan, const tbi_kernel *k) {
    bool flat = !k->anchor && k->length == 1 && !can_fault(plan, k);
    for (int i = 0; flat && i < k->access_count; i++) {
        const tbi_view view = tbi_view_coalesce(&k->accesses[i].view);
        flat = !view.shape.rank || llabs(view.strides[view.shape.rank - 1]) <= 1;
    }
    return flat;
}

static int add_instr(tbi_kernel *k, tbi_instr instr, tbi_access access) {
    instr.access = k->access_count;
    k->accesses[k->access_count++] = access;
    k->instrs[k->instr_count] = instr;
    return k->instr_count++;
}

static int add_load(const tbi_plan *plan, tbi_kernel *k, const tbi_access *operand) {
    const tb_dtype dtype = plan->buffers.items[operand->buffer].dtype;
    return add_instr(k, (tbi_instr){.op = OP_LOAD, .dtype = dtype, .in = {-1, -1, -1}}, *operand);
}

/* Whether the loop ends by storing the scatter's updates, in their order, for it alone. */
static bool computes_updates(const tbi_plan *plan, const tbi_kernel *loop,
                             const tbi_kernel *scatter) {
    const tbi_access *updates = &scatter->operands[TBI_UPDATES];
    const tbi_instr *store = &loop->instrs[loop->instr_count - 1];
    return tbi_only_instr(loop, OP_STORE) == store && store->access == loop->access_count - 1 &&
           loop->instr_count < TBI_MAX_INSTRS &&
           tbi_access_of(loop, store)->buffer == updates->buffer &&
           tbi_is_whole(plan, tbi_access_of(loop, store)) && tbi_is_whole(plan, updates) &&
           tbi_is_private(plan, updates->buffer) && !tbi_kernel_reads(loop, scatter->result);
}

/* The scatter as a loop, which goes on from `before` unless that is NULL. NULL if memory ran out.
 */
static const tbi_kernel *as_loop(tbi_schedule *s, const tbi_kernel *scatter,
                                 const tbi_kernel *before) {
    const tbi_access *indices = &scatter->operands[TBI_INDICES];
    tbi_kernel k = before ? *before
                          : (tbi_kernel){.outer = tbi_shape_count(&indices->view.shape),
                                         .length = 1,
                                         .inner = 1,
                                         .result = -1,
                                         .fault = -1};
    k.instrs = TBI_NEW(&s->arena, tbi_instr, k.instr_count + 3);
    k.accesses = TBI_NEW(&s->arena, tbi_access, k.access_count + 3);
    if (s->arena.failed)
        return NULL;
    if (before) {
        memcpy(k.instrs, before->instrs, (size_t)--k.instr_count * sizeof *k.instrs);
        memcpy(k.accesses, before->accesses, (size_t)--k.access_count * sizeof *k.accesses);
    }
    const int value = before ? before->instrs[k.instr_count].in[0]
                             : add_load(s->plan, &k, &scatter->operands[TBI_UPDATES]);
    const int64_t axis = scatter->anchor->attr.along.axis;
    tbi_access place = {.buffer = scatter->result, .view = tbi_view_dense(&scatter->anchor->shape)};
    place.extent = place.view.shape.dims[axis];
    place.step = place.view.strides[axis];
    place.view.shape = indices->view.shape;
    place.view.strides[axis] = 0;
    const int index = add_load(s->plan, &k, indices);
    add_instr(
        &k, (tbi_instr){.op = OP_STORE, .dtype = scatter->anchor->dtype, .in = {value, index, -1}},
        place);
    return tbi_arena_copy(&s->arena, &k, sizeof k);
}

static bool touches_what_it_writes(const tbi_kernel *other, const tbi_kernel *writer) {
    for (const tbi_instr *i = writer->instrs; i < writer->instrs + writer->instr_count; i++)
        for (int j = 0; i->op == OP_STORE && j < other->access_count; j++)
            if (other->accesses[j].buffer == tbi_access_of(writer, i)->buffer)
                return true;
    return false;
}

/* Adds the kernel, if it can run at the same time as the loops so far. */
static bool join(tbi_schedule *s, stores *all, const tbi_kernel *k) {
    int place = all->count;
    if (is_store(s->plan, k)) {
        for (int i = 0; i < all->count; i++)
            place = computes_updates(s->plan, all->loops[i], k) ? i : place;
        k = as_loop(s, k, place < all->count ? all->loops[place] : NULL);
    } else if (!is_flat_loop(s->plan, k)) {
        return false;
    }
    if (!k || place == MOST_LOOPS)
        return false;
    int accesses = k->access_count;
    for (int i = 0; i < all->count; i++) {
        if (i != place &&
            (touches_what_it_writes(k, all->loops[i]) || touches_what_it_writes(all->loops[i], k)))
            return false;
        accesses += i != place ? all->loops[i]->access_count : 0;
    }
    if (accesses > MOST_ACCESSES)
        return false;
    all->loops[place] = k;
    all->count += place == all->count;
    return true;
}

static bool match(tbi_unit *unit, const tbi_kernel *first) {
    stores all = {0};
    bool scatters = false;
    for (const tbi_kernel *k = first; k; k = tbi_take_next(unit)) {
        if (!join(unit->schedule, &all, k)) {
            unit->count--;
            break;
        }
        scatters |= k->anchor != NULL;
    }
    return scatters && tbi_keep_state(unit, &all, sizeof all);
}

/* The lanes of a thread have one index, and are stored as one piece. */
static int width_of(const tbi_gpu_source *s) {
    const tbi_kernel *k = s->kernel;
    const tbi_instr *store = tbi_gpu_first_store(k);
    const int64_t count = tbi_gpu_loop_count(k);
    tbi_gpu_domain d = {1, {count}, 0, tbi_power_dividing(count, tbi_gpu_loop_width(s))};
    for (; d.width > 1; d.width /= 2) {
        const tbi_gpu_lanes index =
            store->in[1] < 0
                ? (tbi_gpu_lanes){.even = true}
                : tbi_gpu_lanes_of(&d, &s->accesses[k->instrs[store->in[1]].access].view);
        if (index.even && !index.stride &&
            tbi_gpu_lanes_of(&d, &s->accesses[store->access].view).aligned == d.width)
            break;
    }
    return d.width;
}

static tb_status emit(const tbi_unit *unit) {
    const stores *all = unit->state;
    const tbi_target *target = unit->schedule->target;
    const int threads = tbi_gpu_threads(target, 128);
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, unit->schedule->plan, all->loops[0], "stores");
    tbi_gpu_open(&s);
    for (int i = 1; i < all->count; i++)
        tbi_gpu_turn_to(&s, all->loops[i]);
    const char *parts = "";
    int64_t blocks = 0;
    for (int i = 0; i < all->count; i++) {
        tbi_gpu_turn_to(&s, all->loops[i]);
        const int64_t count = tbi_gpu_loop_count(s.kernel);
        tbi_gpu_part part = {.domain = {.rank = 1, .sizes = {count}, .width = width_of(&s)}};
        tbi_gpu_want_stores(s.kernel, &part, false);
        tbi_gpu_print_part(&s, &part, tbi_gpu_format(&s, "part%d", i), "", "");
        tbi_gpu_define_size(&s, tbi_gpu_format(&s, "COUNT_%d", i), count);
        parts = tbi_gpu_format(&s, "%s X(part%d, COUNT_%d, %d)", parts, i, i, part.domain.width);
        blocks += tbi_ceil_div(count / part.domain.width, threads);
    }
    tbi_gpu_print(&s, "#define PARTS(X)%s\n", parts);
    return tbi_gpu_launch(&s, "kernels/stores.cl", blocks, threads);
}

const tbi_merge tbi_stores_merge = {.match = match, .emit = emit};
