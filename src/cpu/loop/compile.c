/* Orders a kernel's instructions into actions, and gives each a register. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/ints.h"
#include "cpu/caches.h"
#include "cpu/loop/copy.h"
#include "cpu/loop/program.h"

/* The action that has an instruction's value in each form, or -1. */
typedef struct forms {
    int value;  /* in its compute dtype */
    int stored; /* as its dtype lies in memory */
    int spread; /* a reduced value, broadcast */
} forms;

typedef struct compiler {
    tbi_draft *draft;
    tbi_tile_program *program;
    const tbi_instr *instrs;
    int count, result, loans;
    tb_status status;
    forms forms[TBI_MAX_INSTRS];
    tbi_action spare; /* written to once memory has run out */
} compiler;

static int size_of(tb_dtype dtype) {
    return (int)tb_dtype_size(dtype);
}

static int newest(const compiler *c) {
    return c->program->actions.count - 1;
}

static tbi_action *add(compiler *c, tbi_action_kind kind, int size, bool reduced, int operand) {
    tbi_action *action = TBI_PUSH(&c->draft->plan->arena, c->program->actions);
    if (!action)
        action = &c->spare;
    *action = (tbi_action){.kind = kind,
                           .size = size,
                           .in = {operand, -1, -1},
                           .loan = -1,
                           .slot = -1,
                           .reduced = reduced};
    return action;
}

static tbi_routine required(compiler *c, tbi_routine routine, tbi_op op, tb_dtype dtype) {
    if (!routine && c->status == TB_OK)
        c->status = tbi_fail(TB_ERROR_UNSUPPORTED, "%s is not defined for %s", tbi_ops[op].name,
                             tb_dtype_name(dtype));
    return routine;
}

static int convert(compiler *c, int action, tb_dtype from, tb_dtype to, bool reduced) {
    if (from == to)
        return action;
    add(c, TBI_DO_ROUTINE, size_of(to), reduced, action)->routine =
        required(c, tbi_cast_routine(from, to), OP_CAST, from == TB_C64 ? from : to);
    return newest(c);
}

static tb_dtype held_as(const compiler *c, int instr) {
    return tbi_compute_dtype(c->instrs[instr].dtype);
}

/* The value of `instr`, which has been emitted, for a reader that is reduced or not. */
static int value_for(compiler *c, int instr, bool reduced) {
    const tbi_instr *source = &c->instrs[instr];
    forms *f = &c->forms[instr];
    if (f->value < 0)
        f->value = convert(c, f->stored, source->dtype, held_as(c, instr), source->reduced);
    if (reduced || !source->reduced)
        return f->value;
    if (f->spread < 0) {
        add(c, TBI_DO_SPREAD, size_of(held_as(c, instr)), false, f->value);
        f->spread = newest(c);
    }
    return f->spread;
}

/* The same, converted to `dtype` as it lies in memory. */
static int stored_for(compiler *c, int instr, tb_dtype dtype, bool reduced) {
    const tbi_instr *source = &c->instrs[instr];
    if (c->forms[instr].stored >= 0 && source->dtype == dtype && source->reduced == reduced)
        return c->forms[instr].stored;
    tb_dtype wide = tbi_compute_dtype(dtype);
    int value = convert(c, value_for(c, instr, reduced), held_as(c, instr), wide, reduced);
    return convert(c, value, wide, dtype, reduced);
}

static tbi_action *add_access(compiler *c, tbi_action_kind kind, const tbi_instr *instr,
                              int operand) {
    const tbi_access *access = &c->draft->kernel->accesses[instr->access];
    tbi_action *action = add(c, kind, size_of(instr->dtype), instr->reduced, operand);
    action->map = tbi_map_of(&c->draft->plan->arena, access, action->size, instr->op == OP_PAD);
    if (access->buffer >= 0)
        action->slot = tbi_buffer_slot(c->draft, access->buffer);
    tbi_tile_program *p = c->program;
    if (action->slot < 0 || kind == TBI_DO_GATHER || c->draft->kernel->anchor || !p->along_rows ||
        instr->reduced)
        return action;
    int64_t bytes = tbi_shape_count(&access->view.shape) * action->size;
    action->far =
        kind == TBI_DO_STORE && c->draft->kernel->length == 1 && tbi_worth_bypassing(bytes);
    p->far |= action->far;
    if (!action->far && tbi_view_is_dense(&access->view) && bytes > tbi_l2_bytes() &&
        p->stream_count < TBI_MAX_STREAMS)
        p->streams[p->stream_count++] = newest(c);
    return action;
}

/* The action that has what the newest one loaded. In memory any byte but zero is a true bool, and
 * the routines expect 1. */
static int just_loaded(compiler *c, const tbi_instr *instr) {
    return instr->dtype == TB_BOOL ? convert(c, newest(c), TB_U8, TB_BOOL, instr->reduced)
                                   : newest(c);
}

static int emit_reduce(compiler *c, const tbi_instr *instr) {
    tb_dtype dtype = tbi_compute_dtype(instr->dtype);
    tbi_op op = tbi_op_of_reduction(instr->imm.i);
    tbi_routine routine = required(c, tbi_routine_of(op, dtype), op, dtype);
    tbi_action *fold =
        add(c, TBI_DO_FOLD, size_of(dtype), false, value_for(c, instr->in[0], false));
    fold->routine = routine;
    fold->row_fold = dtype == TB_F32 ? tbi_simd_in_use()->row_folds[instr->imm.i] : NULL;
    add(c, TBI_DO_ACCUMULATE, size_of(dtype), true, newest(c))->routine = routine;
    return newest(c);
}

static int emit_scalar_op(compiler *c, const tbi_instr *instr) {
    int in[3];
    for (int i = 0; i < 3; i++)
        in[i] = instr->in[i] < 0 ? -1 : value_for(c, instr->in[i], instr->reduced);
    tb_dtype dtype = held_as(c, instr->in[instr->op == OP_WHERE]);
    tbi_action *action =
        add(c, TBI_DO_ROUTINE, size_of(tbi_compute_dtype(instr->dtype)), instr->reduced, -1);
    memcpy(action->in, in, sizeof in);
    action->routine = required(c, tbi_routine_of(instr->op, dtype), instr->op, dtype);
    return newest(c);
}

/* The constant, if `instr` is an `op` of `x` and a constant. */
static const tbi_instr *constant_beside(const compiler *c, int instr, tbi_op op, int x) {
    const tbi_instr *i = &c->instrs[instr];
    return i->op == op && i->in[0] == x && c->instrs[i->in[1]].op == OP_CONSTANT
               ? &c->instrs[i->in[1]]
               : NULL;
}

/* Finds where(x < 0, x * slope, x), or the same with x > 0, which would take five passes. Returns
 * `x`, or else -1. The slope must be positive and finite, for the forms to agree on zeros. */
static int match_leaky_relu(const compiler *c, int index, float *slope) {
    const tbi_instr *where = &c->instrs[index];
    if (where->op != OP_WHERE || held_as(c, index) != TB_F32)
        return -1;
    const bool below = c->instrs[where->in[0]].op == OP_LT;
    const int x = where->in[below ? 2 : 1];
    const tbi_instr *bound = constant_beside(c, where->in[0], below ? OP_LT : OP_GT, x);
    const tbi_instr *factor = constant_beside(c, where->in[below ? 1 : 2], OP_MUL, x);
    *slope = factor ? (float)factor->imm.f : 0;
    return bound && bound->imm.f == 0 && *slope > 0 && isfinite(*slope) ? x : -1;
}

static int emit_where(compiler *c, int index) {
    float slope;
    const int x = match_leaky_relu(c, index, &slope);
    const tbi_instr *instr = &c->instrs[index];
    if (x < 0)
        return emit_scalar_op(c, instr);
    tbi_action *action =
        add(c, TBI_DO_ROUTINE, sizeof slope, instr->reduced, value_for(c, x, instr->reduced));
    action->routine = tbi_simd_in_use()->leaky_relu;
    memcpy(&action->element, &slope, sizeof slope);
    return newest(c);
}

/* Its operands have been emitted. */
static void emit(compiler *c, int index) {
    const tbi_instr *instr = &c->instrs[index];
    tb_dtype held = held_as(c, index);
    bool reduced = instr->reduced;
    int *value = &c->forms[index].value, *stored = &c->forms[index].stored;
    tbi_action *action;
    switch (index == c->result ? OP_RESULT : instr->op) {
    case OP_RESULT:
        add(c, TBI_DO_RESULT, size_of(held), false, -1)->loan = c->loans++;
        c->program->result_size = size_of(held);
        *value = newest(c);
        break;
    case OP_CONSTANT:
        action = add(c, TBI_DO_FILL, size_of(held), reduced, -1);
        tbi_scalar_store(held, &action->element, 0, instr->imm);
        *value = newest(c);
        break;
    case OP_PARAM:
        action = add(c, TBI_DO_FILL, size_of(instr->dtype), reduced, -1);
        action->slot = tbi_param_slot(c->draft, (int)instr->imm.i);
        *stored = newest(c);
        break;
    case OP_IOTA:
        add_access(c, TBI_DO_IOTA, instr, -1);
        *value = newest(c);
        break;
    case OP_LOAD:
    case OP_PAD:
        action = add_access(c, TBI_DO_LOAD, instr, -1);
        tbi_scalar_store(instr->dtype, &action->element, 0, instr->imm);
        *stored = just_loaded(c, instr);
        break;
    case OP_GATHER:
        action = add_access(c, TBI_DO_GATHER, instr, stored_for(c, instr->in[0], TB_I64, reduced));
        action->element = instr->imm.u;
        *stored = just_loaded(c, instr);
        break;
    case OP_CAST: *stored = stored_for(c, instr->in[0], instr->dtype, reduced); break;
    case OP_BITCAST: *value = value_for(c, instr->in[0], reduced); break;
    case OP_SATURATE:
        action =
            add(c, TBI_DO_ROUTINE, size_of(held), reduced, value_for(c, instr->in[0], reduced));
        action->routine = tbi_saturate_routine(held);
        *value = newest(c);
        break;
    case OP_CHECK:
        *value = value_for(c, instr->in[0], reduced);
        action = add(c, TBI_DO_CHECK, 0, reduced, value_for(c, instr->in[1], reduced));
        action->in[1] = instr->dtype == TB_I64 ? *value : -1;
        action->element = instr->imm.u;
        break;
    case OP_STORE:
        add_access(c, TBI_DO_STORE, instr, stored_for(c, instr->in[0], instr->dtype, reduced));
        *value = newest(c);
        break;
    case OP_REDUCE:
        *value = reduced ? emit_reduce(c, instr) : value_for(c, instr->in[0], false);
        break;
    case OP_WHERE: *value = emit_where(c, index); break;
    default: *value = emit_scalar_op(c, instr); break;
    }
}

static bool emitted(const compiler *c, int index) {
    return c->forms[index].value >= 0 || c->forms[index].stored >= 0;
}

/* Emits the wanted instructions, and what they need, as one stage. */
static void emit_stage(compiler *c, bool *wanted, bool sweep) {
    for (int i = c->count - 1; i >= 0; i--) {
        wanted[i] &= !emitted(c, i);
        const int sole = match_leaky_relu(c, i, &(float){0});
        for (int j = 0; wanted[i] && i != c->result && j < 3; j++)
            if (c->instrs[i].in[j] >= 0 && (sole < 0 || c->instrs[i].in[j] == sole))
                wanted[c->instrs[i].in[j]] = true;
    }
    int first = c->program->actions.count;
    for (int i = 0; i < c->count; i++)
        if (wanted[i])
            emit(c, i);
    /* Full registers do not outlive their stage. */
    for (int i = 0; i < c->count; i++) {
        c->forms[i].spread = -1;
        if (!c->instrs[i].reduced)
            c->forms[i] = (forms){-1, -1, -1};
    }
    if (newest(c) < first)
        return;
    TBI_APPEND(&c->draft->plan->arena, c->program->stages,
               (tbi_stage){first, newest(c) + 1, sweep});
}

/* An instruction's level is the number of sweeps that must come before it. Full values are
 * computed again in each sweep that needs them, and stored in one last sweep. */
static void emit_sweeps(compiler *c) {
    int levels[TBI_MAX_INSTRS], deepest = 0;
    bool wanted[TBI_MAX_INSTRS];
    for (int i = 0; i < c->count; i++) {
        levels[i] = 0;
        for (int j = 0; j < 3; j++)
            if (c->instrs[i].in[j] >= 0)
                levels[i] = (int)tbi_max(levels[i], levels[c->instrs[i].in[j]]);
        levels[i] += c->instrs[i].op == OP_REDUCE;
        deepest = (int)tbi_max(deepest, levels[i]);
    }
    for (int level = 0; level <= deepest; level++) {
        for (int i = 0; i < c->count; i++)
            wanted[i] = c->instrs[i].reduced && levels[i] == level;
        emit_stage(c, wanted, false);
        for (int i = 0; i < c->count; i++) {
            tbi_op op = c->instrs[i].op;
            wanted[i] = level < deepest ? op == OP_REDUCE && levels[i] == level + 1
                                        : op == OP_STORE || op == OP_CHECK;
        }
        emit_stage(c, wanted, true);
    }
}

/* A load may be read where it lies, unless a store could overwrite it first. */
static void choose_shortcuts(compiler *c, const int *last_use) {
    tbi_action *actions = c->program->actions.items;
    int count = c->program->actions.count, next_store = count;
    for (int i = count - 1; i >= 0; i--) {
        if (actions[i].kind == TBI_DO_STORE)
            next_store = i;
        if (actions[i].kind == TBI_DO_LOAD && !actions[i].reduced && last_use[i] <= next_store &&
            c->loans < TBI_MAX_INSTRS)
            actions[i].loan = c->loans++;
    }
    if (count < 2 || actions[count - 1].kind != TBI_DO_STORE || actions[count - 1].reduced)
        return;
    tbi_action *source = &actions[count - 2];
    source->direct = actions[count - 1].in[0] == count - 2 && source->kind != TBI_DO_RESULT;
}

/* Numbers the registers, then turns the numbers into offsets. A full register is free again after
 * its last use; a reduced one never, since sweeps read it repeatedly. */
static void place_registers(tbi_tile_program *program, const int *last_use, int *holder,
                            int64_t limit) {
    tbi_action *actions = program->actions.items;
    int full = 0, reduced = 0, widest = 1;
    for (int i = 0; i < program->actions.count; i++) {
        tbi_action *action = &actions[i];
        if (action->reduced) {
            action->place = reduced++;
        } else if (action->kind != TBI_DO_STORE && action->kind != TBI_DO_CHECK) {
            int r = 0;
            for (; r < full; r++) {
                bool in_place =
                    action->kind == TBI_DO_ROUTINE && actions[holder[r]].size == action->size;
                if (last_use[holder[r]] < i + in_place)
                    break;
            }
            full += r == full;
            holder[r] = i;
            action->place = r;
            widest = (int)tbi_max(widest, action->size);
        }
    }
    int64_t fits = TBI_FULL_BYTES / (tbi_max(full, 1) * widest);
    program->capacity = tbi_min(limit, fits & (fits < 64 ? ~7 : ~63));
    program->reduced_capacity = TBI_REDUCED_BYTES / (tbi_max(reduced, 1) * 8);
    for (int i = 0; i < program->actions.count; i++)
        actions[i].place =
            (int)(actions[i].reduced
                      ? TBI_FULL_BYTES + actions[i].place * program->reduced_capacity * 8
                      : actions[i].place * program->capacity * widest);
}

static tb_status allocate(compiler *c, int64_t limit) {
    int count = c->program->actions.count;
    int *last_use = calloc(2 * (size_t)count + 1, sizeof *last_use);
    if (!last_use)
        return tbi_out_of_memory();
    for (int i = 0; i < count; i++) {
        last_use[i] = i;
        for (int j = 0; j < 3; j++)
            if (c->program->actions.items[i].in[j] >= 0)
                last_use[c->program->actions.items[i].in[j]] = i;
    }
    choose_shortcuts(c, last_use);
    place_registers(c->program, last_use, last_use + count, limit);
    free(last_use);
    return TB_OK;
}

tb_status tbi_tile_program_compile(tbi_draft *draft, tbi_tile_program_options options,
                                   tbi_tile_program *program) {
    const tbi_kernel *kernel = draft->kernel;
    *program = (tbi_tile_program){.along_rows = kernel->inner == 1};
    if (kernel->fault >= 0)
        program->fault_slot = tbi_buffer_slot(draft, kernel->fault);
    compiler c = {.draft = draft,
                  .program = program,
                  .instrs = kernel->instrs,
                  .count = kernel->instr_count,
                  .result = options.result};
    memset(c.forms, -1, sizeof c.forms);
    if (options.sweeps) {
        emit_sweeps(&c);
    } else {
        bool wanted[TBI_MAX_INSTRS];
        for (int i = 0; i < c.count; i++)
            wanted[i] = c.instrs[i].op == OP_STORE || c.instrs[i].op == OP_CHECK;
        emit_stage(&c, wanted, true);
    }
    for (int i = 0; i < program->actions.count; i++) {
        const tbi_action *action = &program->actions.items[i];
        program->sliced_actions +=
            action->far || (action->kind == TBI_DO_ROUTINE && !action->reduced);
    }
    /* A lone one keeps memory busy by itself. */
    if (program->sliced_actions < 2)
        program->stream_count = 0;
    TBI_TRY(draft->plan->arena.failed ? tbi_out_of_memory() : c.status);
    return allocate(&c, options.capacity);
}
