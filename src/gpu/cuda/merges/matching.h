/* What several merges share: mostly, what their matchers ask about kernels. */
#ifndef TOMBAC_GPU_CUDA_MERGES_MATCHING_H
#define TOMBAC_GPU_CUDA_MERGES_MATCHING_H

#include "gpu/cuda/depthwise/depthwise.h"
#include "gpu/product.h"
#include "plan/merge.h"

static inline tbi_job tbi_job_in(const tbi_unit *unit, const tbi_kernel *kernel) {
    return (tbi_job){unit->schedule->target, unit->schedule->plan, kernel};
}

/* Whether one template can move both dtypes: they are equal, or bytes that its generated code
 * reads. */
static inline bool tbi_lie_alike(tb_dtype a, tb_dtype b) {
    return a == b || (tbi_is_byte(a) && tbi_is_byte(b));
}

/* Whether `kernel`, which may be NULL, is a tensor-core product with one tap and one constant
 * matrix of weights. If so, it fills `p`. */
bool tbi_match_product(const tbi_unit *unit, const tbi_kernel *kernel, tbi_gpu_product *p);
/* Whether `first` and its reader, which this takes, are two such products for Hopper's wgmma, with
 * as many rows as each other. */
bool tbi_match_hopper_pair(tbi_unit *unit, const tbi_kernel *first, tbi_gpu_product *p,
                           tbi_gpu_product *q);

/* The store of `kernel` that `loaded` reads, if both go through the whole buffer in order. */
const tbi_instr *tbi_store_behind(const tbi_plan *plan, const tbi_kernel *kernel,
                                  const tbi_access *loaded);
/* The same for the first operand of the anchor `next`, whose epilogue must neither read what the
 * job's kernel stores nor store to the same buffers: in one launch, it would come too early. */
const tbi_instr *tbi_link_between(const tbi_job *job, const tbi_kernel *next);
/* Whether the instructions of `other` touch a buffer that `kernel` stores to. */
bool tbi_touches_results(const tbi_kernel *other, const tbi_kernel *kernel);
/* The load of a reduction that does nothing with its elements but sum them; else NULL. */
const tbi_instr *tbi_summed_load(const tbi_kernel *kernel);

/* squeeze.c, for the excite merge, which has the same two products. */

/* Two products of few rows, with few values between them that nothing else reads. */
typedef struct tbi_narrow_pair {
    tbi_gpu_product first, second;
    const tbi_instr *link; /* the store of the first */
} tbi_narrow_pair;

/* Whether `first`, which is the unit's last part or NULL, starts one. It takes the rest. */
bool tbi_match_narrow_pair(tbi_unit *unit, const tbi_kernel *first, tbi_narrow_pair *pair);

/* tile_sums.c, for the expand merge, which ends in the same convolution. */

/* Takes the reader of `d`, which is the unit's last part, if that only sums each image's results.
 * `d` then keeps to the tile of `best`, since the number of sums must not depend on tuning. */
bool tbi_match_tile_sums(tbi_unit *unit, tbi_depthwise *d, const tbi_slide *best);
/* After a match: gives `d` a buffer for its sums, and the unit a reduction that reads those. */
void tbi_pack_tile_sums(tbi_unit *unit, tbi_depthwise *d);

#endif
