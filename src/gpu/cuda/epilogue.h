/* The host side of epilogue.cuh. */
#ifndef TOMBAC_GPU_CUDA_EPILOGUE_H
#define TOMBAC_GPU_CUDA_EPILOGUE_H

#include "gpu/cuda/base.h"
#include "gpu/epilogue.h"

/* What the vectors add to a thread's registers, and to the shared memory of warps with so many
 * columns each. */
int tbi_vector_registers(const tbi_epilogue_info *epilogue);
int tbi_vector_bytes(const tbi_epilogue_info *epilogue, int64_t warps, int64_t columns);
/* Gives up the early loads for which a warp's tile has no `spare` registers; returns the rest. */
int tbi_fit_early_loads(tbi_epilogue_info *epilogue, int spare, int fragments, int columns);
/* Adds the epilogue and epilogue.cuh, with those early loads that are not NULL. */
void tbi_add_epilogue(tbi_gpu_source *s, const tbi_epilogue_info *epilogue);

/* Adds HIDDEN_EPILOGUE for the first of two merged kernels. The template loads
 * the HIDDEN_VECTOR_LIST, `hidden_bias`, and any residual. */
void tbi_add_hidden_epilogue(tbi_gpu_source *s, const tbi_epilogue_info *epilogue);
/* Likewise SHORTCUT_EPILOGUE, for a third kernel before it, which is given only its vectors. */
void tbi_add_shortcut_epilogue(tbi_gpu_source *s, tbi_epilogue_info epilogue);

#endif
