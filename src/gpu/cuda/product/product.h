/* Matmul and convolution on tensor cores: what the hosts of wgmma.cu and mma.cu share. */
#ifndef TOMBAC_GPU_CUDA_PRODUCT_PRODUCT_H
#define TOMBAC_GPU_CUDA_PRODUCT_PRODUCT_H

#include "gpu/cuda/epilogue.h"
#include "gpu/product.h"

/* The choices of wgmma.cu and mma.cu, which name them. */
typedef struct tbi_tiling {
    tbi_variant variant;
    bool hopper;
    int fragments, tile_n;
    int teams, team; /* for mma.cu, warps across and down */
    int a_stages, b_stages, split;
    int halo; /* along so many axes */
    bool resident, paired, late_loads;
    int blocks, blocks_a_core, shared;
    int64_t turns; /* the most tiles of one block that its rings are made for */
    tbi_epilogue_info epilogue;
} tbi_tiling;

tbi_variants tbi_list_tilings(const tbi_gpu_product *p);
/* Whether tiles this wide waste few enough columns to be worth an estimate. */
bool tbi_suits_columns(const tbi_gpu_product *p, int tile_n);
/* Defines the window, the grid and the channels, and the order of the tiles. */
void tbi_define_rows(tbi_gpu_source *s, const tbi_gpu_product *p, const int64_t *grid);
/* Starts a source with all that both kernels define. */
void tbi_product_begin(tbi_gpu_source *s, const tbi_gpu_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid);

/* wgmma keeps only some 14 bits of a sum of fp8, and cuts the rest off. That does not suit a result
 * that should be as good as f32. It would also lose the later terms of a deep sum, which is
 * therefore made in short runs. */
bool tbi_sums_suit_wgmma(const tbi_gpu_product *p);
bool tbi_sums_in_runs(const tbi_gpu_product *p);
void tbi_list_wgmma(const tbi_gpu_product *p, tbi_variants *tilings);
void tbi_list_mma(const tbi_gpu_product *p, tbi_variants *tilings);
/* As `adapt` in gpu/menu.h. */
bool tbi_adapt_wgmma(const tbi_gpu_product *p, tbi_tiling *t);
void tbi_adapt_mma(const tbi_gpu_product *p, tbi_tiling *t);

#endif
