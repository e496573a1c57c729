/* What follows an anchor whose result is a matrix [rows, columns]. Bias, scale, residual, clamp and
 * hard swish happen in the micro-kernel's registers; the rest runs on each block while it is in L1.
 */
#ifndef TOMBAC_CPU_ANCHORS_EPILOGUE_H
#define TOMBAC_CPU_ANCHORS_EPILOGUE_H

#include "cpu/anchors/matcher.h"
#include "cpu/loop/program.h"

typedef struct tbi_epilogue {
    int64_t columns;
    tbi_matrix bias, scale, residual; /* all matrices are f32 */
    tbi_matrix out;  /* where the micro-kernel stores, if nothing else is left to do */
    tbi_matrix home; /* where the last store goes, whoever does it */
    bool cold, has_low, has_high, hard_swish;
    float low, high;
    tbi_tile_program rest;
} tbi_epilogue;

/* Without `in_registers`, all the work is left to tbi_epilogue_finish. */
tb_status tbi_epilogue_compile(tbi_draft *draft, int64_t columns, bool in_registers,
                               tbi_epilogue *epilogue);

/* A block of the result. `buffer` has room for it, dense. */
typedef struct tbi_result_block {
    int64_t row, column, rows, columns;
    void *buffer;
} tbi_result_block;

/* Makes a buffer dense whose rows have `width` elements of four bytes. */
void tbi_drop_padding(const tbi_result_block *block, int64_t width);

/* The micro-kernel's part, for one block. Call tbi_epilogue_finish after it. */
tbi_simd_epilogue tbi_simd_epilogue_of(const tbi_epilogue *epilogue, void *const *args,
                                       const tbi_result_block *block);
void tbi_epilogue_finish(const tbi_epilogue *epilogue, void *const *args,
                         const tbi_result_block *block);

/* For any kind of epilogue: the instructions after the matcher's value, and their run on a block
 * whose buffer holds that value. */
tb_status tbi_compile_rest(const tbi_matcher *m, tbi_tile_program *rest);
void tbi_run_rest(const tbi_tile_program *rest, int64_t columns, void *const *args,
                  const tbi_result_block *block);

#endif
