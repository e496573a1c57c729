/* What the host sides of the two stem kernels share. */
#ifndef TOMBAC_GPU_CUDA_STEM_STEM_H
#define TOMBAC_GPU_CUDA_STEM_STEM_H

#include "gpu/cuda/epilogue.h"

typedef struct tbi_stem {
    tbi_job job;
    const tbi_access *pooled; /* where the pool's results go, or NULL */
    tbi_window pool;          /* without a pool, one that changes nothing */
    /* The loop that quantizes the picture, with its load as a RESULT, or NULL; and what that read.
     */
    const tbi_kernel *quantizing;
    int picture;
    int wgmma_weights; /* their buffer, if wgmma.cu suits */
} tbi_stem;

typedef struct tbi_stem_tiling {
    tbi_variant variant;
    int warps, fragments; /* of mma.cu */
    int pools_h, pools_w; /* of wgmma.cu */
} tbi_stem_tiling;

static inline bool tbi_has_open_sides(const tbi_stem *p) {
    return tbi_open_axes(p->job.target, p->job.kernel->anchor);
}

/* Of a kernel by itself. */
tbi_stem tbi_stem_of(tbi_job job);
tb_status tbi_emit_stem(const tbi_stem *p);
/* The constant weights, as [filters, height, width, channels]. */
tb_value tbi_stem_weights(const tbi_stem *p);
/* Starts a source with all that both kernels need but their weights. */
void tbi_stem_begin(tbi_gpu_source *s, const tbi_stem *p, const char *name,
                    tbi_epilogue_info epilogue);

/* Adds the weights that wgmma.cu reads, if it can take this stem. */
void tbi_pack_stem_wgmma(tbi_stem *p);
void tbi_list_stem_wgmma(const tbi_stem *p, tbi_variants *tilings);

#endif
