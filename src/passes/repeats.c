#include "passes/repeats.h"

/* A kernel's own buffers, and then the scratch that its steps add. */
enum { MOST_BUFFERS = 2 * TBI_MAX_KERNEL_BUFFERS };
enum { SLOTS = 1024, MOST_FACTS = 256 };

/* All that a kernel's steps depend on. Buffers count by the order in which it names them. */
typedef struct likeness {
    const tbi_plan *plan;
    tbi_hash key;
    int fact_count;
    int64_t facts[MOST_FACTS]; /* those that are not in the key yet */
    int buffer_count, buffers[MOST_BUFFERS];
    bool overflows;
} likeness;

typedef struct tbi_emitted {
    tbi_hash key;
    int step_count;
    tbi_step *steps;                /* their arguments count buffers as a likeness does */
    int first_scratch, end_scratch; /* the buffers that they have added to the plan */
} emitted;

static void hash_facts(likeness *l) {
    l->key = tbi_hash_more(l->key, l->facts, (size_t)l->fact_count * sizeof *l->facts);
    l->fact_count = 0;
}

static inline void note(likeness *l, const void *facts, size_t bytes) {
    if ((size_t)l->fact_count * sizeof *l->facts + bytes > sizeof l->facts)
        hash_facts(l);
    memcpy(l->facts + l->fact_count, facts, bytes);
    l->fact_count += (int)(bytes / sizeof *l->facts);
}

static int place_of(const likeness *l, int buffer) {
    for (int i = 0; i < l->buffer_count; i++)
        if (l->buffers[i] == buffer)
            return i;
    return -1;
}

static int add_buffer(likeness *l, int buffer) {
    l->overflows |= l->buffer_count == MOST_BUFFERS;
    if (!l->overflows)
        l->buffers[l->buffer_count++] = buffer;
    return l->buffer_count - 1;
}

static int note_buffer(likeness *l, int buffer) {
    const int place = place_of(l, buffer);
    if (buffer < 0 || place >= 0)
        return place;
    const tbi_buffer *b = &l->plan->buffers.items[buffer];
    const int64_t facts[] = {b->kind, b->dtype, b->count, b->reads};
    note(l, facts, sizeof facts);
    return add_buffer(l, buffer);
}

static void note_accesses(likeness *l, int count, const tbi_access *accesses) {
    for (int i = 0; i < count; i++) {
        const tbi_access *a = &accesses[i];
        const int64_t facts[] = {note_buffer(l, a->buffer), a->view.shape.rank, a->view.offset,
                                 a->extent, a->step};
        note(l, facts, sizeof facts);
        for (int j = 0; j < a->view.shape.rank; j++) {
            const int64_t axis[] = {a->view.shape.dims[j], a->view.strides[j], a->first[j],
                                    a->end[j]};
            note(l, axis, sizeof axis);
        }
    }
}

/* Field by field, since structs have padding. */
static void note_kernel(likeness *l, const tbi_kernel *k) {
    const tbi_plan *plan = l->plan;
    const int before = plan->steps.count ? plan->steps.items[plan->steps.count - 1].backwards : -1;
    const int result = note_buffer(l, k->result), fault = note_buffer(l, k->fault);
    const int64_t facts[] = {before, k->outer, k->length, k->inner, result, fault, k->instr_count};
    note(l, facts, sizeof facts);
    for (const tbi_instr *i = k->instrs; i < k->instrs + k->instr_count; i++) {
        const int32_t fields[] = {i->op << 16 | i->dtype << 8 | i->reduced, i->in[0], i->in[1],
                                  i->in[2]};
        const int64_t more[] = {i->access, i->imm.i};
        note(l, more, sizeof more);
        note(l, fields, sizeof fields);
    }
    note_accesses(l, k->access_count, k->accesses);
    if (!k->anchor)
        return;
    const int64_t kind[] = {(intptr_t)k->anchor->impl, k->anchor->dtype, k->operand_count};
    note(l, kind, sizeof kind);
    note(l, &k->anchor->shape, sizeof k->anchor->shape);
    note(l, &k->anchor->attr, tbi_attr_bytes(k->anchor->op));
    note_accesses(l, k->operand_count, k->operands);
}

static tb_status repeat(const emitted *earlier, likeness *l, tbi_plan *plan) {
    for (int i = earlier->first_scratch; i < earlier->end_scratch; i++) {
        const tbi_buffer like = plan->buffers.items[i];
        add_buffer(l, tbi_plan_add_buffer(plan, like.kind, like.dtype, like.count));
    }
    for (int i = 0; i < earlier->step_count; i++) {
        TBI_TRY(tbi_plan_add_step(plan, &earlier->steps[i]));
        const tbi_step *added = &plan->steps.items[plan->steps.count - 1];
        tbi_step_arg *args = (tbi_step_arg *)added->args; /* its own copy */
        for (int j = 0; j < added->arg_count; j++)
            if (tbi_names_buffer(&args[j]))
                args[j].index = l->buffers[args[j].index];
    }
    return TB_OK;
}

/* Notes the plan's steps from `first` on, unless they use more than the kernel's buffers and new
 * scratch, as when they have packed a constant. */
static emitted *remember(tbi_arena *arena, likeness *l, int first, int first_scratch) {
    const tbi_plan *plan = l->plan;
    for (int i = first_scratch; i < plan->buffers.count; i++)
        if (plan->buffers.items[i].kind == TBI_BUFFER_SCRATCH)
            add_buffer(l, i);
        else
            return NULL;
    emitted e = {l->key, plan->steps.count - first, NULL, first_scratch, plan->buffers.count};
    e.steps = tbi_arena_copy(arena, plan->steps.items + first, e.step_count * sizeof *e.steps);
    for (int i = 0; e.steps && i < e.step_count; i++) {
        tbi_step *step = &e.steps[i];
        tbi_step_arg *args = tbi_arena_copy(arena, step->args, step->arg_count * sizeof *args);
        step->args = args;
        for (int j = 0; args && j < step->arg_count; j++)
            if (tbi_names_buffer(&args[j]) && (args[j].index = place_of(l, args[j].index)) < 0)
                return NULL;
    }
    return l->overflows ? NULL : tbi_arena_copy(arena, &e, sizeof e);
}

tb_status tbi_emit_or_repeat(tbi_repeats *r, const tbi_target *target, tbi_plan *plan,
                             const tbi_kernel *kernel) {
    /* The CPU's anchors look ahead at the next one's weights, and tuning adds rivals to a step. */
    if ((target->device->is_host && kernel->anchor) || target->tune)
        return target->backend->emit(target, plan, kernel);
    if (!r->slots && !(r->slots = TBI_NEW(&r->arena, emitted *, SLOTS)))
        return tbi_out_of_memory();
    likeness l;
    l.plan = plan;
    l.key = (tbi_hash){0};
    l.fact_count = l.buffer_count = l.overflows = 0;
    note_kernel(&l, kernel);
    hash_facts(&l);
    emitted **slot = &r->slots[l.key.low % SLOTS];
    if (*slot && tbi_hash_equal((*slot)->key, l.key))
        return repeat(*slot, &l, plan);
    const int first = plan->steps.count, first_scratch = plan->buffers.count;
    TBI_TRY(target->backend->emit(target, plan, kernel));
    *slot = remember(&r->arena, &l, first, first_scratch);
    return r->arena.failed ? tbi_out_of_memory() : TB_OK;
}
