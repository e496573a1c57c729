/* Questions about a kernel description, and its text. */
#include <inttypes.h>

#include "graph/attention.h"
#include "plan/plan.h"

const tbi_instr *tbi_only_instr(const tbi_kernel *kernel, tbi_op op) {
    const tbi_instr *found = NULL;
    for (int i = 0; i < kernel->instr_count; i++) {
        if (kernel->instrs[i].op != op)
            continue;
        if (found)
            return NULL;
        found = &kernel->instrs[i];
    }
    return found;
}

static const tbi_instr *find_access(const tbi_kernel *k, int buffer, bool stores) {
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++)
        if (instr->access >= 0 && (instr->op == OP_STORE) == stores &&
            tbi_access_of(k, instr)->buffer == buffer)
            return instr;
    return NULL;
}

const tbi_instr *tbi_store_to(const tbi_kernel *kernel, int buffer) {
    return find_access(kernel, buffer, true);
}

const tbi_instr *tbi_load_from(const tbi_kernel *kernel, int buffer) {
    return find_access(kernel, buffer, false);
}

bool tbi_kernel_reads(const tbi_kernel *kernel, int buffer) {
    for (int i = 0; i < kernel->operand_count; i++)
        if (kernel->operands[i].buffer == buffer)
            return true;
    return tbi_load_from(kernel, buffer);
}

/* Goes through the instructions, and then through the first `operands`. */
static int next_buffer(const tbi_kernel *k, bool stores, int operands, int *cursor) {
    while (*cursor < k->instr_count) {
        const tbi_instr *instr = &k->instrs[(*cursor)++];
        if (instr->access >= 0 && instr->op != OP_IOTA && (instr->op == OP_STORE) == stores)
            return tbi_access_of(k, instr)->buffer;
    }
    const int operand = (*cursor)++ - k->instr_count;
    return operand < operands              ? k->operands[operand].buffer
           : operand == operands && stores ? k->result
                                           : -1;
}

int tbi_next_written(const tbi_kernel *kernel, int *cursor) {
    return next_buffer(kernel, true, kernel->written_operands, cursor);
}

int tbi_next_read(const tbi_kernel *kernel, int *cursor) {
    return next_buffer(kernel, false, kernel->operand_count, cursor);
}

tbi_kernel *tbi_kernel_copy(tbi_arena *arena, const tbi_kernel *kernel) {
    tbi_kernel k = *kernel;
    k.instrs = tbi_arena_copy(arena, k.instrs, (size_t)k.instr_count * sizeof *k.instrs);
    k.accesses = tbi_arena_copy(arena, k.accesses, (size_t)k.access_count * sizeof *k.accesses);
    k.operands = tbi_arena_copy(arena, k.operands, (size_t)k.operand_count * sizeof *k.operands);
    return arena->failed ? NULL : tbi_arena_copy(arena, &k, sizeof k);
}

static void print_access(const tbi_plan *plan, const tbi_access *access, tbi_text *text) {
    static const char *const kinds[] = {[TBI_BUFFER_INPUT] = "input",
                                        [TBI_BUFFER_OUTPUT] = "output",
                                        [TBI_BUFFER_CONSTANT] = "constant",
                                        [TBI_BUFFER_SCRATCH] = "scratch",
                                        [TBI_BUFFER_FAULT] = "fault",
                                        [TBI_BUFFER_ROW] = "row",
                                        [TBI_BUFFER_ALTERNATING] = "alternating"};
    const tbi_view *view = &access->view;
    if (access->buffer >= 0)
        tbi_text_printf(text, " %s@%d", kinds[plan->buffers.items[access->buffer].kind],
                        access->buffer);
    tbi_text_printf(text, " %s", TBI_SHAPE_TEXT(view->shape));
    if (!tbi_view_is_dense(view))
        tbi_text_printf(text, " strides %s", tbi_dims_text(view->shape.rank, view->strides).text);
    if (view->offset)
        tbi_text_printf(text, " offset %" PRId64, view->offset);
}

void tbi_kernel_print(const tbi_plan *plan, const tbi_kernel *kernel, tbi_text *text) {
    const tbi_node *anchor = kernel->anchor;
    if (anchor) {
        tbi_text_printf(text, "    %s %s %s\n", tbi_ops[anchor->op].name,
                        tb_dtype_name(anchor->dtype), TBI_SHAPE_TEXT(anchor->shape));
        for (int i = 0, role = 0; i < kernel->operand_count; i++, role++) {
            while (anchor->op == OP_ATTENTION && !tbi_attention_has(&anchor->attr.attention, role))
                role++;
            tbi_text_printf(text, "      %s", tbi_ops[anchor->op].roles[role].name);
            print_access(plan, &kernel->operands[i], text);
            tbi_text_add(text, "\n");
        }
    } else {
        int64_t domain[] = {kernel->outer, kernel->length, kernel->inner};
        tbi_text_printf(text, "    loop %s\n", tbi_dims_text(domain[1] > 1 ? 3 : 1, domain).text);
    }
    for (int i = 0; i < kernel->instr_count; i++) {
        const tbi_instr *instr = &kernel->instrs[i];
        tbi_text_printf(text, "    %%%d = %s %s", i, tbi_ops[instr->op].name,
                        tb_dtype_name(instr->dtype));
        for (int j = 0; j < 3 && instr->in[j] >= 0; j++)
            tbi_text_printf(text, " %%%d", instr->in[j]);
        if (instr->op == OP_CONSTANT && tbi_is_float(instr->dtype))
            tbi_text_printf(text, " %g", instr->imm.f);
        else if (instr->op == OP_PARAM && instr->imm.i == TBI_PARAM_TRIP)
            tbi_text_add(text, " trip");
        else if (instr->op == OP_CONSTANT || instr->op == OP_PARAM)
            tbi_text_printf(text, " %" PRId64, instr->imm.i);
        if (instr->access >= 0)
            print_access(plan, &kernel->accesses[instr->access], text);
        tbi_text_add(text, "\n");
    }
}
