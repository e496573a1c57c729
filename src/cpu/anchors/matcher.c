#include "cpu/anchors/matcher.h"

#include <math.h>

tbi_matcher tbi_matcher_of(tbi_draft *draft, int64_t columns) {
    tbi_matcher m = {draft, draft->kernel->instrs, columns, 0};
    while (m.instrs[m.value].op != OP_RESULT)
        m.value++;
    return m;
}

const tbi_instr *tbi_match_reader(const tbi_matcher *m, tbi_op op) {
    const tbi_instr *reader = NULL;
    int reads = 0;
    for (int i = m->value + 1; i < m->draft->kernel->instr_count; i++)
        for (int j = 0; j < 3; j++)
            if (m->instrs[i].in[j] == m->value) {
                reader = &m->instrs[i];
                reads++;
            }
    return reads == 1 && reader->op == op ? reader : NULL;
}

const tbi_instr *tbi_match_partner(const tbi_matcher *m, tbi_op op) {
    const tbi_instr *reader = tbi_match_reader(m, op);
    return reader ? &m->instrs[reader->in[reader->in[0] == m->value]] : NULL;
}

bool tbi_match_advance(tbi_matcher *m, tbi_op op) {
    const tbi_instr *reader = tbi_match_reader(m, op);
    if (reader)
        m->value = (int)(reader - m->instrs);
    return reader != NULL;
}

bool tbi_match_number(tbi_matcher *m, tbi_op op, float *number) {
    const tbi_instr *other = tbi_match_partner(m, op);
    if (!other || other->op != OP_CONSTANT || isnan(other->imm.f))
        return false;
    *number = (float)other->imm.f;
    return tbi_match_advance(m, op);
}

bool tbi_match_matrix(const tbi_matcher *m, const tbi_instr *instr, tbi_matrix *matrix) {
    const tbi_access *access = tbi_access_of(m->draft->kernel, instr);
    tbi_view rows, across;
    if (!tbi_view_split(&access->view, m->columns, &rows, &across) || rows.shape.rank > 1 ||
        !tbi_view_is_dense(&across))
        return false;
    *matrix = (tbi_matrix){tbi_buffer_slot(m->draft, access->buffer), rows.offset, rows.strides[0]};
    return true;
}

void tbi_match_only_store(const tbi_matcher *m, tb_dtype dtype, tbi_matrix *matrix) {
    int effects = 0;
    for (int i = 0; i < m->draft->kernel->instr_count; i++)
        effects += m->instrs[i].op == OP_STORE || m->instrs[i].op == OP_CHECK;
    const tbi_instr *store = tbi_match_reader(m, OP_STORE);
    if (effects == 1 && store && store->dtype == dtype)
        tbi_match_matrix(m, store, matrix);
}
