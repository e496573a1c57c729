/* A matmul or a convolution as the tensor-core kernels see both: rows of channels under a window,
 * times weights packed as [batch or group][block of channels][tap][filters][block].
 * A matmul is a window of one tap over a line of m pixels. */
#ifndef TOMBAC_GPU_TENSOR_PRODUCT_H
#define TOMBAC_GPU_TENSOR_PRODUCT_H

#include "gpu/tensor/tensor.h"

typedef struct tbi_product {
    tbi_job job;
    tb_dtype dtype;
    tbi_window window;
    int64_t batch;                     /* matrices, each with weights of its own */
    int64_t groups, channels, filters; /* the last two in each group */
    int64_t rows, taps;
    int64_t pitch,
        batch_pitch; /* elements between the rows, and the matrices, of the activations */
    int block_bytes;
    int64_t channel_blocks, packed_filters;
    tbi_finish finish;
    double memory_seconds; /* to move every byte once */
} tbi_product;

/* packing.c */

/* Elements in the 16 bytes that rows are aligned to. */
int64_t tbi_piece_of(tb_dtype dtype);
int64_t tbi_taps_of(const tbi_window *w);
bool tbi_is_pointwise(const tbi_window *w);
/* The widest block of channels that adds little padding. */
int tbi_block_bytes(int64_t channels, tb_dtype dtype);
/* Whether the activations are `batch` matrices of evenly spaced, aligned rows. */
bool tbi_find_pitches(const tbi_view *view, tb_dtype dtype, int64_t batch, int64_t channels,
                      int64_t *pitch, int64_t *batch_pitch);
/* How many small groups to treat as one, with zeros between them; 0 if none gives aligned rows. */
int64_t tbi_groups_to_merge(const tbi_attr *attr, tb_dtype dtype);
void tbi_pack_matmul(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);
void tbi_pack_conv(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);

/* The choices of tensor_wgmma.cu and tensor_mma.cu, which name them. */
typedef struct tbi_tiling {
    tbi_variant variant;
    bool hopper;
    int fragments, tile_n;
    int teams, team; /* for tensor_mma.cu, warps across and down */
    int a_stages, b_stages, split, panel;
    bool halo, resident, paired;
    int blocks, blocks_a_core, shared;
    tbi_finish finish;
} tbi_tiling;

typedef struct tbi_tilings {
    tbi_arena arena;
    TBI_LIST(tbi_tiling) list;
} tbi_tilings;

void tbi_add_tiling(tbi_tilings *tilings, const tbi_tiling *tiling);
/* Whether tiles this wide waste few enough columns to be worth an estimate. */
bool tbi_suits_columns(const tbi_product *p, int tile_n);
/* Starts a source with all that both kernels define. */
void tbi_product_begin(tbi_gpu_source *s, const tbi_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid);

void tbi_list_wgmma(const tbi_product *p, tbi_tilings *tilings);
tb_status tbi_make_wgmma(const tbi_product *p, const tbi_tiling *t, tbi_step *step);
void tbi_list_mma(const tbi_product *p, tbi_tilings *tilings);
tb_status tbi_make_mma(const tbi_product *p, const tbi_tiling *t, tbi_step *step);

#endif
