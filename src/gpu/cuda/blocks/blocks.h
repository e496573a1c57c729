/* Products with block weights on tensor cores: what their packing and their two hosts share. */
#ifndef TOMBAC_GPU_CUDA_BLOCKS_BLOCKS_H
#define TOMBAC_GPU_CUDA_BLOCKS_BLOCKS_H

#include "gpu/cuda/base.h"
#include "gpu/epilogue.h"

/* A record holds so many filters by one step of so many channels. */
enum { TBI_RECORD_FILTERS = 16, TBI_RECORD_CHANNELS = 128 };

typedef struct tbi_block_product {
    tbi_job job;
    int64_t rows, filters, depth;
    int64_t pitch;          /* elements between rows */
    int64_t records, steps; /* across the filters, and along the depth */
    int64_t record_bytes;
    tbi_epilogue_info epilogue;
} tbi_block_product;

/* The choices of mma.cu and wgmma.cu, which name them. */
typedef struct tbi_block_tiling {
    tbi_variant variant;
    bool hopper;
    int tile_m, fragments;
    int warps;    /* that multiply */
    int b_stages; /* of records */
    int a_stages; /* of rows, for wgmma.cu */
    int blocks_a_core;
} tbi_block_tiling;

/* Brings the weights into records. The format that it leaves in `attr` has the blocks of a record.
 */
void tbi_pack_blocks(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);

/* Starts a source with all that both kernels need but their rows. */
void tbi_blocks_begin(tbi_gpu_source *s, const tbi_block_product *p, const tbi_block_tiling *t,
                      const char *name, int width);
/* Instructions of a warp to load and widen one record. */
double tbi_widening_instructions(const tbi_block_product *p);
/* To move every byte once. */
double tbi_blocks_memory_seconds(const tbi_block_product *p);

void tbi_list_blocks_mma(const tbi_block_product *p, tbi_variants *tilings);
void tbi_list_blocks_wgmma(const tbi_block_product *p, tbi_variants *tilings);
double tbi_estimate_blocks_mma(const tbi_block_product *p, const tbi_block_tiling *t);
double tbi_estimate_blocks_wgmma(const tbi_block_product *p, const tbi_block_tiling *t);

#endif
