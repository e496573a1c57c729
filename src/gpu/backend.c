/* The GPU back end: its tables of kernels and of merges. */
#include "gpu/anchors/anchors.h"
#include "gpu/anchors/recurrent.h"
#include "gpu/cuda/base.h"
#include "gpu/loops/loops.h"
#include "gpu/tiles/tiles.h"
#include "plan/merge.h"

static const tbi_impl *const impls[] = {
    &tbi_tensor_matmul,
    &tbi_tensor_conv,
    &tbi_tensor_stem,
    &tbi_tensor_depthwise,
    &tbi_tensor_attention,
    &tbi_tensor_blocks,
    &tbi_gpu_tiled_matmul,
    &tbi_gpu_few_rows,
    &tbi_gpu_tiled_blocks,
    &tbi_gpu_few_rows_blocks,
    &tbi_gpu_tiled_conv,
    &tbi_gpu_direct_conv,
    &tbi_gpu_pool,
    &tbi_gpu_scan,
    &tbi_gpu_argsort,
    &tbi_gpu_nms,
    &tbi_gpu_roi,
    &tbi_gpu_fft,
    &tbi_gpu_solve,
    &tbi_gpu_scatter,
    &tbi_gpu_spread,
    &tbi_gpu_attention,
    &tbi_gpu_recurrent,
    &tbi_resident_recurrent,
    NULL,
};

/* Each is a file of cuda/merges, but for loops/stores.c. */
extern const tbi_merge tbi_excite_merge, tbi_squeeze_merge, tbi_sum_merge, tbi_chain_merge,
    tbi_expand_merge, tbi_tile_sums_merge, tbi_stem_merge, tbi_stores_merge;

static const tbi_merge *const merges[] = {
    &tbi_excite_merge, &tbi_squeeze_merge, &tbi_sum_merge,
    &tbi_chain_merge,  &tbi_expand_merge,  &tbi_tile_sums_merge,
    &tbi_stem_merge,   &tbi_stores_merge,  NULL,
};

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    if (kernel->anchor)
        return kernel->anchor->impl->emit(target, plan, kernel);
    return kernel->length > 1 ? tbi_gpu_emit_reduction(target, plan, kernel)
                              : tbi_gpu_emit_elementwise(target, plan, kernel);
}

const tbi_backend tbi_gpu_backend = {impls, merges, emit};
