/* Asks the back end for the steps of each unit, and notes on them which kernels they carry out. */
#include "base/ints.h"
#include "passes/bodies.h"
#include "passes/repeats.h"
#include "passes/schedule.h"

typedef struct emitter {
    const tbi_target *target;
    tbi_plan *plan;
    tbi_repeats repeats;
    TBI_LIST(const tbi_kernel *) due; /* the kernels that the next steps carry out */
} emitter;

/* Each element counts once, however often it is read. */
static double bytes_of(const tbi_plan *plan, const tbi_access *access) {
    const tbi_buffer *buffer = &plan->buffers.items[access->buffer];
    int64_t count = 1;
    for (int i = 0; i < access->view.shape.rank; i++)
        if (access->view.strides[i] || access->extent)
            count *= access->view.shape.dims[i];
    return (double)tbi_min(count, buffer->count) * (double)tb_dtype_size(buffer->dtype);
}

/* What passes from one of the due kernels to another does not go through memory. */
static double traffic_of(const emitter *e, const tbi_access *access, bool stores) {
    for (int i = 0; e->due.count > 1 && i < e->due.count; i++) {
        const tbi_kernel *k = e->due.items[i];
        if (stores ? tbi_is_private(e->plan, access->buffer) && tbi_kernel_reads(k, access->buffer)
                   : tbi_store_to(k, access->buffer) != NULL)
            return 0;
    }
    return bytes_of(e->plan, access);
}

static void count_work(const emitter *e, const tbi_kernel *k, tbi_step *step) {
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && instr->op != OP_IOTA)
            step->bytes += traffic_of(e, tbi_access_of(k, instr), instr->op == OP_STORE);
    for (int i = 0; i < k->operand_count; i++)
        step->bytes += traffic_of(e, &k->operands[i], false);
    if (!k->anchor)
        return;
    step->flops += 2 * tbi_node_products(k->anchor);
    if (k->result >= 0)
        step->bytes += (double)k->anchor->count * (double)tb_dtype_size(k->anchor->dtype);
}

/* Gives the due kernels to the steps from number `first` on, whose emission ended in `status`. */
static tb_status label_steps(emitter *e, int first, tb_status status) {
    tbi_plan *plan = e->plan;
    const char *label = "";
    for (int i = 0; label && i < e->due.count; i++) {
        const char *own = e->due.items[i]->label;
        label = !*own     ? label
                : !*label ? own
                          : tbi_arena_printf(&plan->arena, "%s, %s", label, own);
    }
    if (status != TB_OK)
        return label && *label ? tbi_context(status, "%s", label) : status;
    tbi_step *step = &plan->steps.items[first];
    step->kernel_count = e->due.count;
    step->kernels =
        tbi_arena_copy(&plan->arena, e->due.items, (size_t)e->due.count * sizeof(tbi_kernel *));
    for (int i = 0; i < e->due.count; i++)
        count_work(e, e->due.items[i], step);
    for (int i = first; i < plan->steps.count; i++)
        plan->steps.items[i].label = label;
    e->due.count = 0;
    return plan->arena.failed ? tbi_out_of_memory() : TB_OK;
}

static tb_status add_due(emitter *e, const tbi_kernel *kernel) {
    return TBI_APPEND(&e->plan->arena, e->due, kernel);
}

/* Emits all of the unit but `unit->kernel`, and leaves what that one stands for due. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as merges build on one another */
static tb_status emit_merges(emitter *e, const tbi_unit *unit) {
    const bool has_steps = unit->merge && unit->merge->emit;
    for (int i = 0; i < unit->count - (has_steps && unit->kernel); i++)
        TBI_TRY(emit_merges(e, unit->parts[i]));
    if (has_steps) {
        const int first = e->plan->steps.count;
        TBI_TRY(label_steps(e, first, unit->merge->emit(unit)));
    }
    return unit->kernel && (has_steps || !unit->merge) ? add_due(e, unit->kernel) : TB_OK;
}

/* Emits the unit with its `undone` latest merges taken apart again. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static tb_status emit_unit(emitter *e, const tbi_unit *unit, int undone) {
    if (undone && unit->merge) {
        for (int i = 0; i < unit->count; i++)
            TBI_TRY(emit_unit(e, unit->parts[i], undone - 1));
        return TB_OK;
    }
    TBI_TRY(emit_merges(e, unit));
    if (!unit->kernel)
        return TB_OK;
    const int first = e->plan->steps.count;
    return label_steps(e, first, tbi_emit_or_repeat(&e->repeats, e->target, e->plan, unit->kernel));
}

static tb_status emit_alternative(emitter *e, const tbi_unit *unit, int undone) {
    tbi_plan *plan = e->plan;
    const int first = plan->steps.count;
    TBI_TRY(emit_unit(e, unit, undone));
    const int count = plan->steps.count - first;
    const tbi_step *steps =
        tbi_arena_copy(&plan->arena, plan->steps.items + first, (size_t)count * sizeof *steps);
    tbi_alternative *added = TBI_PUSH(&plan->arena, plan->alternatives);
    if (!steps || !added)
        return tbi_out_of_memory();
    *added = (tbi_alternative){.first = first, .step_count = count, .steps = steps};
    plan->steps.count = first;
    return TB_OK;
}

static tb_status emit_with_alternatives(emitter *e, const tbi_unit *unit) {
    tbi_plan *plan = e->plan;
    if (unit->kernel && unit->kernel->control)
        return tbi_splice(plan, unit->kernel);
    const int first = plan->alternatives.count, usual = unit->on_trial;
    int merges = 0;
    for (const tbi_unit *part = unit; part->merge; part = part->parts[0])
        merges++;
    for (int undone = 0; e->target->tune && !e->target->forces_tiling && undone <= merges; undone++)
        if (undone != usual)
            TBI_TRY(emit_alternative(e, unit, undone));
    TBI_TRY(emit_unit(e, unit, usual));
    for (int i = first; i < plan->alternatives.count; i++)
        plan->alternatives.items[i].count = plan->steps.count - plan->alternatives.items[i].first;
    return TB_OK;
}

tb_status tbi_emit_steps(const tbi_schedule *s) {
    emitter e = {.target = s->target, .plan = s->plan};
    tb_status status = TB_OK;
    for (int i = 0; status == TB_OK && i < s->plan->kernels.count; i++) {
        if (s->units[i])
            status = emit_with_alternatives(&e, s->units[i]);
        if (i < s->plan->prologue_kernels)
            s->plan->prologue_steps = s->plan->steps.count;
    }
    tbi_arena_free(&e.repeats.arena);
    return status;
}
