/* What follows an int8 product or convolution. Scaling, clamping, saturating to bytes and adding a
 * quantized residual are one pass over each block of sums. The rest runs on the block in L1. */
#ifndef TOMBAC_CPU_QUANTIZED_EPILOGUE_H
#define TOMBAC_CPU_QUANTIZED_EPILOGUE_H

#include "cpu/anchors/epilogue.h"
#include "cpu/quantized/simd/simd.h"

/* An f32 for each column: `number` if `slot` is negative, else in memory `step` apart. */
typedef struct tbi_column_factors {
    int slot;
    int64_t offset, step;
    float number;
} tbi_column_factors;

typedef struct tbi_int8_epilogue {
    int64_t columns;
    bool rescales;      /* if not, `rest` starts from the i32 sums */
    tbi_rescaling form; /* all that is the same for each block */
    tbi_column_factors scales, biases;
    tbi_matrix residual;
    tbi_matrix out; /* where the rescaling stores, if nothing else is left to do */
    tbi_tile_program rest;
} tbi_int8_epilogue;

/* `float_sums` says that the sums will be f32, and not i32. */
tb_status tbi_int8_epilogue_compile(tbi_draft *draft, int64_t columns, bool float_sums,
                                    tbi_int8_epilogue *epilogue);

/* The bytes that a block's buffer needs. */
static inline int64_t tbi_int8_block_bytes(int64_t rows, int64_t columns) {
    return (2 * rows + 2) * tbi_round_up(columns, TBI_BYTE_PANEL) * (int64_t)sizeof(float);
}

/* The buffer starts with the block's sums, in rows that are padded to whole panels. */
void tbi_int8_epilogue_run(const tbi_int8_epilogue *epilogue, void *const *args,
                           tbi_result_block block);

#endif
