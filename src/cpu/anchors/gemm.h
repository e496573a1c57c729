/* GEMM, the blocked matrix product behind matmul and convolution: `parts` independent products
 * (batches or groups) of [rows, taps * depth] by packed weights [taps * depth, columns]. */
#ifndef TOMBAC_CPU_ANCHORS_GEMM_H
#define TOMBAC_CPU_ANCHORS_GEMM_H

#include <stdatomic.h>

#include "cpu/anchors/epilogue.h"
#include "cpu/anchors/panels.h"

typedef struct tbi_gemm tbi_gemm;

/* Fills a strip's `inputs` for `count` rows. `data` is the first operand. */
typedef void (*tbi_row_finder)(const tbi_gemm *gemm, const char *data, int64_t row, int64_t count,
                               const void **inputs);

/* Part of a run of `depth` elements; empty unless first < end. */
typedef struct tbi_run_part {
    int64_t first, end;
} tbi_run_part;

struct tbi_gemm {
    /* The caller sets these. */
    int64_t parts, rows, columns, taps, depth;
    bool side_by_side; /* the parts are further columns of input and result, not further rows */
    tbi_row_finder find_rows;
    /* How many rows from `row` on lie evenly, `pitch` elements apart; perhaps none. */
    int64_t (*count_even)(const tbi_gemm *gemm, int64_t row);
    int64_t pitch;
    /* Where `find_rows` may point to zeros that stand in for padding: what of a tap's run is real
     * input. Else NULL. */
    tbi_run_part (*find_real)(const tbi_gemm *gemm, int64_t row, int64_t tap);
    const void *layout;     /* for those three; in the plan's arena */
    const tbi_view *panels; /* a part's number to the offset of its weights; likewise */
    bool has_window;        /* if not, a row is a run of operand 0 as it lies */

    tbi_start input;
    tbi_panels weights;
    int64_t size, panel; /* bytes an element of the input, and columns a panel */
    tbi_strip_kernel multiply;
    tbi_routine narrow; /* integers are summed in 64 bits */
    int64_t part_blocks, block_parts, row_blocks, column_blocks, block_columns;
    int64_t strip_rows;  /* the most that the micro-kernel gets at once */
    uintptr_t rows_step; /* the strips' `ahead_step` if they fetch rows, not weights */
    /* The next product's weights, of which the last task fetches the first `later_bytes`. */
    tbi_start later;
    int64_t later_bytes;
    bool columns_first;           /* neighbouring tasks share their weights, not their rows */
    tbi_scratch scratch, widened; /* the second only for narrow weights */
    tbi_epilogue epilogue;
    double cycles;
};

/* The micro-kernel for operands of a dtype that tbi_gemm_dtype gives. */
tbi_strip_kernel tbi_strip_kernel_for(tb_dtype dtype);

/* A convolution as a product, with the caller's fields set, if its operands were packed by
 * tbi_cpu_conv. The weights are then [groups, panels, size..., channels, panel]. */
tbi_gemm tbi_gemm_of_conv(tbi_plan *plan, const tbi_kernel *kernel);
/* The same for a matmul that tbi_cpu_matmul has packed. */
tbi_gemm tbi_gemm_of_matmul(tbi_plan *plan, const tbi_kernel *kernel);

/* Adds the product to the plan as a step. */
tb_status tbi_emit_gemm(tbi_draft *draft, int threads, const char *name, tbi_gemm *gemm);

/* For a product that is part of another step: fills in the other fields, and computes those rows
 * that are marked in `wanted`, or all if that is NULL. */
tb_status tbi_prepare_gemm(tbi_draft *draft, int threads, tbi_gemm *gemm);
void tbi_run_gemm(const tbi_gemm *gemm, void *const *args, int threads, const atomic_bool *wanted);

#endif
