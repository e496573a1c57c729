/* The kernels that have no anchor. */
#ifndef TOMBAC_GPU_LOOPS_LOOPS_H
#define TOMBAC_GPU_LOOPS_LOOPS_H

#include "gpu/expression.h"
#include "gpu/sizing.h"

tb_status tbi_gpu_emit_elementwise(const tbi_target *target, tbi_plan *plan,
                                   const tbi_kernel *kernel);
tb_status tbi_gpu_emit_reduction(const tbi_target *target, tbi_plan *plan,
                                 const tbi_kernel *kernel);

/* Loop order. A loop may visit its elements in any order: these restate the accesses of `s` for
 * one that suits memory, or leave them as they are where strides cannot express it. */

/* Follows the first store. Gives the length of the last axis if a load runs along another one,
 * which is then the one before it, of length `*across`; else 0. */
int64_t tbi_gpu_order_elementwise(tbi_gpu_source *s, int64_t *across);
/* Follows the largest load, by trading axes between `outer` and `inner`, which it updates. */
void tbi_gpu_order_reduction(tbi_gpu_source *s, int64_t *outer, int64_t *inner);

static inline int64_t tbi_gpu_loop_count(const tbi_kernel *kernel) {
    return kernel->outer * kernel->length * kernel->inner;
}

const tbi_instr *tbi_gpu_first_store(const tbi_kernel *kernel);
/* Whether the loop writes more than the cache holds, from operands that would fit there. */
bool tbi_gpu_loop_streams(const tbi_gpu_source *s);
/* Lanes that fill 16 bytes of the widest element that the loop streams. */
int tbi_gpu_loop_width(const tbi_gpu_source *s);

#endif
