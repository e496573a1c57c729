/* How a loop meets memory: the order of its elements, and how many it takes at once. */
#include <stdlib.h>

#include "gpu/loops/loops.h"

/* With fewer elements than this along the store, a thread's own lanes make the transposition. */
enum { LEAST_TILED = 9 };

static int64_t distinct_elements(const tbi_access *access) {
    int64_t count = tbi_max(access->extent, 1);
    for (int i = 0; i < access->view.shape.rank; i++)
        count *= access->view.strides[i] ? access->view.shape.dims[i] : 1;
    return count;
}

const tbi_instr *tbi_gpu_first_store(const tbi_kernel *kernel) {
    const tbi_instr *store = kernel->instrs;
    while (store->op != OP_STORE)
        store++;
    return store;
}

bool tbi_gpu_loop_streams(const tbi_gpu_source *s) {
    const tbi_kernel *k = s->kernel;
    int64_t read = 0, written = 0, cache = s->target->device->cache;
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && instr->op != OP_IOTA)
            *(instr->op == OP_STORE ? &written : &read) +=
                distinct_elements(&s->accesses[instr->access]) * tbi_gpu_size_of(instr->dtype);
    return written > cache && read < cache / 2;
}

int tbi_gpu_loop_width(const tbi_gpu_source *s) {
    const tbi_kernel *k = s->kernel;
    int64_t size = 1, count = tbi_gpu_loop_count(k);
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && instr->op != OP_IOTA && !instr->reduced &&
            2 * distinct_elements(&s->accesses[instr->access]) > count)
            size = tbi_max(size, tbi_gpu_size_of(instr->dtype));
    /* Each lane is a copy of the expression, which a long one pays for in compile time. */
    return (int)tbi_min(16 / size, tbi_power_below(256 / k->instr_count));
}

static bool is_padded(const tbi_access *access, int axis) {
    return access->first[axis] || (access->end[axis] && /* zero unless it is a PAD */
                                   access->end[axis] != access->view.shape.dims[axis]);
}

/* Adds a place at which the linear index is cut into axes. `spans` is ascending, and each divides
 * the next. */
static bool cut_at(tbi_shape *spans, int64_t span) {
    int at = 0;
    while (spans->dims[at] < span)
        at++;
    if (spans->dims[at] == span)
        return true;
    if (spans->rank == TBI_MAX_RANK || spans->dims[at] % span || span % spans->dims[at - 1])
        return false;
    for (int64_t i = spans->rank++; i > at; i--)
        spans->dims[i] = spans->dims[i - 1];
    spans->dims[at] = span;
    return true;
}

/* The coarsest shape over which every access has plain strides. */
static bool common_shape(const tbi_gpu_source *s, tbi_shape *shape) {
    tbi_shape spans = {2, {1, tbi_gpu_loop_count(s->kernel)}};
    bool found = true;
    for (int i = 0; i < s->kernel->access_count; i++) {
        const tbi_access *access = &s->accesses[i];
        tbi_view simple = tbi_view_coalesce(&access->view);
        for (int axis = 0; axis < simple.shape.rank; axis++)
            found &= cut_at(&spans, tbi_shape_span(&simple.shape, axis, simple.shape.rank));
        const tbi_shape *own = &access->view.shape;
        for (int axis = 0; axis < own->rank; axis++)
            if (is_padded(access, axis))
                found &= cut_at(&spans, tbi_shape_span(own, axis, own->rank)) &&
                         cut_at(&spans, tbi_shape_span(own, axis + 1, own->rank));
    }
    *shape = (tbi_shape){.rank = spans.rank - 1};
    for (int i = 0; i < shape->rank; i++)
        shape->dims[i] = spans.dims[shape->rank - i] / spans.dims[shape->rank - i - 1];
    return found;
}

/* A PAD's bounds need their axis to stay whole. */
static bool reshape_access(const tbi_access *from, bool pads, const tbi_shape *shape,
                           tbi_access *to) {
    *to = (tbi_access){.buffer = from->buffer, .extent = from->extent, .step = from->step};
    for (int i = 0; pads && i < shape->rank; i++)
        to->end[i] = shape->dims[i];
    const tbi_shape *own = &from->view.shape;
    for (int axis = 0; pads && axis < own->rank; axis++) {
        if (from->first[axis] == 0 && from->end[axis] == own->dims[axis])
            continue;
        int i = 0;
        while (i < shape->rank && tbi_shape_span(shape, 0, i) != tbi_shape_span(own, 0, axis))
            i++;
        if (i == shape->rank || shape->dims[i] != own->dims[axis])
            return false;
        to->first[i] = from->first[axis];
        to->end[i] = from->end[axis];
    }
    return tbi_view_reshape(&from->view, shape, &to->view);
}

static void permute_access(tbi_access *access, const int64_t *order) {
    tbi_access old = *access;
    access->view = tbi_view_permute(&old.view, order);
    for (int i = 0; i < old.view.shape.rank; i++) {
        access->first[i] = old.first[order[i]];
        access->end[i] = old.end[order[i]];
    }
}

/* The full-sized accesses over `shape`, or NULL. */
static tbi_access *reshape_all(tbi_gpu_source *s, const tbi_shape *shape) {
    const tbi_kernel *k = s->kernel;
    tbi_access *all =
        tbi_arena_copy(&s->arena, s->accesses, (size_t)k->access_count * sizeof *s->accesses);
    for (const tbi_instr *instr = k->instrs; all && instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && !instr->reduced &&
            !reshape_access(&s->accesses[instr->access], instr->op == OP_PAD, shape,
                            &all[instr->access]))
            return NULL;
    return all;
}

static void adopt(tbi_gpu_source *s, tbi_access *accesses, const int64_t *order) {
    const tbi_kernel *k = s->kernel;
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && !instr->reduced)
            permute_access(&accesses[instr->access], order);
    s->accesses = accesses;
}

/* The axis along which a load is contiguous, if it is not so along `last`; else -1. */
static int crossing_axis(const tbi_view *view, int64_t last) {
    for (int i = 0; i < view->shape.rank && llabs(view->strides[last]) > 1; i++)
        if (view->strides[i] == 1)
            return i;
    return -1;
}

int64_t tbi_gpu_order_elementwise(tbi_gpu_source *s, int64_t *across) {
    const tbi_kernel *k = s->kernel;
    tbi_shape shape;
    tbi_access *accesses =
        tbi_gpu_loop_count(k) > 1 && common_shape(s, &shape) ? reshape_all(s, &shape) : NULL;
    if (!accesses)
        return 0;
    const int64_t *strides = accesses[tbi_gpu_first_store(k)->access].view.strides;
    int64_t order[TBI_MAX_RANK] = {0}, last = shape.rank - 1;
    for (int axis = 0; axis <= last; axis++) {
        int at = axis;
        for (; at > 0 && llabs(strides[order[at - 1]]) < llabs(strides[axis]); at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }

    int crossing = -1;
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (crossing < 0 && (instr->op == OP_LOAD || instr->op == OP_PAD) &&
            shape.dims[order[last]] >= LEAST_TILED)
            crossing = crossing_axis(&accesses[instr->access].view, order[last]);
    for (int i = 0; i + 1 < last; i++) {
        if (order[i] == crossing) {
            order[i] = order[i + 1];
            order[i + 1] = crossing;
        }
    }
    adopt(s, accesses, order);
    *across = crossing < 0 ? 0 : shape.dims[crossing];
    return crossing < 0 ? 0 : shape.dims[order[last]];
}

void tbi_gpu_order_reduction(tbi_gpu_source *s, int64_t *outer, int64_t *inner) {
    const tbi_kernel *k = s->kernel;
    const tbi_access *largest = NULL;
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if ((instr->op == OP_LOAD || instr->op == OP_GATHER) && !instr->reduced &&
            (!largest ||
             distinct_elements(&s->accesses[instr->access]) > distinct_elements(largest)))
            largest = &s->accesses[instr->access];
    if (!largest)
        return;
    tbi_view simple = tbi_view_coalesce(&largest->view);
    int64_t rank = simple.shape.rank, unit = 0;
    while (unit < rank && simple.strides[unit] != 1)
        unit++;
    if (unit == rank)
        return;
    int64_t span = tbi_shape_span(&simple.shape, unit + 1, rank), run = simple.shape.dims[unit];
    bool to_rows = *inner > 1 && span == *inner;
    bool to_columns = *inner == 1 && span == k->length;
    tbi_shape shape = to_rows      ? TBI_SHAPE(*outer, k->length, *inner)
                      : to_columns ? TBI_SHAPE(*outer / run, run, k->length)
                                   : (tbi_shape){0};
    tbi_access *accesses = shape.rank ? reshape_all(s, &shape) : NULL;
    if (!accesses)
        return;
    adopt(s, accesses, (const int64_t[TBI_MAX_RANK]){0, 2, 1});
    *outer = to_rows ? *outer * *inner : *outer / run;
    *inner = to_rows ? 1 : run;
}
