/* The kernels for NVIDIA GPUs from sm_80 on, and what their host sides share. */
#ifndef TOMBAC_GPU_CUDA_BASE_H
#define TOMBAC_GPU_CUDA_BASE_H

#include "base/ints.h"
#include "gpu/sizes.h"
#include "gpu/variants.h"

extern const tbi_impl tbi_tensor_matmul, tbi_tensor_conv, tbi_tensor_stem, tbi_tensor_depthwise,
    tbi_tensor_attention, tbi_tensor_blocks;

/* Whether tensor cores may multiply operands of this dtype. */
bool tbi_suits_tensor_cores(const tbi_target *target, tb_dtype dtype);
/* Whether the node is a product of int8 or fp8 that these kernels can compute on this GPU. */
bool tbi_takes_bytes(const tbi_target *target, const tb_graph *graph, const tbi_node *node);

/* Kernels of little depth multiply integers as f16. That is exact, since their sums stay under
 * 2^24. */
static inline tb_dtype tbi_halves_for(tb_dtype dtype) {
    return tbi_is_integer(dtype) ? TB_F16 : dtype;
}

/* Starts a source with base.cuh, for operands of `dtype`. */
void tbi_cuda_begin(tbi_gpu_source *s, const tbi_job *job, const char *name, tb_dtype dtype);
/* The value of a KIND_ macro. */
int tbi_cuda_kind(tb_dtype dtype);
/* Defines CONSTANT_WEIGHTS, and BACKWARDS: whether to start at the end, where the kernel before
 * has just written and the cache still holds its results. */
void tbi_define_order(tbi_gpu_source *s);

/* Tiles of columns are taken a panel at a time. These give the most whose weights stay in the cache
 * together, and the most up to that which divide `tiles`. */
int64_t tbi_most_panel(const tbi_target *target, int64_t tile_bytes);
int64_t tbi_dividing_panel(int64_t tiles, int64_t most);

/* The most shared memory that each of so many blocks on a core can have. */
int64_t tbi_shared_share(const tbi_target *target, int blocks_a_core);
/* Defines SHARED_BYTES, appends the template `file` and gives the step. Blocks that start while the
 * kernel before is ending crowd onto the cores that come free first, so it may ask for more shared
 * memory than they need, to keep them apart. */
tb_status tbi_make_spread_step(tbi_gpu_source *s, const char *file, const tbi_variant *variant,
                               int64_t blocks, int64_t threads, int64_t shared, tbi_step *step);

#endif
