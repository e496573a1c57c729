/* Follows an anchor's result through the kernel's instructions, to find those that a micro-kernel
 * can do by itself. */
#ifndef TOMBAC_CPU_ANCHORS_MATCHER_H
#define TOMBAC_CPU_ANCHORS_MATCHER_H

#include "cpu/step.h"

/* Elements in memory, contiguous along the columns of the result. */
typedef struct tbi_matrix {
    int slot; /* -1 if there is none */
    int64_t offset, pitch;
} tbi_matrix;

typedef struct tbi_matcher {
    tbi_draft *draft;
    const tbi_instr *instrs;
    int64_t columns;
    int value; /* the last instruction that the micro-kernel computes */
} tbi_matcher;

/* Starts at the result. */
tbi_matcher tbi_matcher_of(tbi_draft *draft, int64_t columns);

/* The instruction that reads the value, if it is an `op` and that is the only read; else NULL. */
const tbi_instr *tbi_match_reader(const tbi_matcher *m, tbi_op op);
/* The other operand of that reader. */
const tbi_instr *tbi_match_partner(const tbi_matcher *m, tbi_op op);
/* Makes that reader the value, if there is one. */
bool tbi_match_advance(tbi_matcher *m, tbi_op op);
/* The same, if its other operand is a constant and no NaN. */
bool tbi_match_number(tbi_matcher *m, tbi_op op, float *number);

/* Whether a load or a store is of a matrix. It then gets a slot. */
bool tbi_match_matrix(const tbi_matcher *m, const tbi_instr *instr, tbi_matrix *matrix);
/* Finds the matrix to which the value is stored as `dtype`, if the kernel does nothing else. */
void tbi_match_only_store(const tbi_matcher *m, tb_dtype dtype, tbi_matrix *matrix);

#endif
