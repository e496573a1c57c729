/* A matmul or a convolution as the tensor-core kernels see both: rows of channels under a window,
 * times weights packed as [batch or group][block of channels][tap][filters][block].
 * A matmul is a window of one tap over a line of m pixels. */
#ifndef TOMBAC_GPU_TENSOR_PRODUCT_H
#define TOMBAC_GPU_TENSOR_PRODUCT_H

#include "gpu/tensor/tensor.h"

/* Pointwise activations whose blocks of channels follow a product's own. */
typedef struct tbi_addend {
    const tbi_access *access;
    int64_t channels, pitch, blocks;
} tbi_addend;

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
    double read_bytes; /* of the operands */
    tbi_addend added;
} tbi_product;

/* To move every byte once. */
double tbi_product_memory_seconds(const tbi_product *p);
/* The packed weights in the plan's graph, for a product that can merge. */
tb_value tbi_weights_of(const tbi_product *p);
/* Whether it has one tap and one constant matrix of weights, as a product that merges must. */
bool tbi_has_one_matrix(const tbi_product *p);
/* Whether the kernel after those of the job is a product. */
bool tbi_next_product(const tbi_job *job, tbi_product *next);

/* packing.c */

/* Elements in the 16 bytes that rows are aligned to. */
int64_t tbi_piece_of(tb_dtype dtype);
bool tbi_is_pointwise(const tbi_window *w);
/* The widest block of channels that adds little padding. */
int tbi_block_bytes(int64_t channels, tb_dtype dtype);
/* Whether the activations are `batch` matrices of evenly spaced, aligned rows. */
bool tbi_find_pitches(const tbi_view *view, tb_dtype dtype, int64_t batch, int64_t channels,
                      int64_t *pitch, int64_t *batch_pitch);
/* How many small groups to treat as one, with zeros between them; 0 if none gives aligned rows. */
int64_t tbi_groups_to_merge(const tbi_attr *attr, tb_dtype dtype);
/* The constant weights, which are halves, as [filters, channels] with both padded. */
tb_value tbi_plain_weights(const tbi_product *p);
/* A buffer of them as the left operand of mma.sync: 16 bytes a thread, for each 32
 * filters, 16 channels and half. A thread gets four neighbouring filters, and must load `piece`
 * neighbouring channels of the right operand at once. -1 if it cannot be made. */
int tbi_left_operand(const tbi_product *p, int64_t piece);
void tbi_pack_matmul(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);
void tbi_pack_conv(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);

/* The choices of tensor_wgmma.cu and tensor_mma.cu, which name them. */
typedef struct tbi_tiling {
    tbi_variant variant;
    bool hopper;
    int fragments, tile_n;
    int teams, team; /* for tensor_mma.cu, warps across and down */
    int a_stages, b_stages, split, panel;
    int halo; /* along so many axes */
    bool resident, paired;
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
/* Defines the window, the grid and the channels, and the order of the tiles. */
void tbi_define_rows(tbi_gpu_source *s, const tbi_product *p, const int64_t *grid);
/* Starts a source with all that both kernels define. */
void tbi_product_begin(tbi_gpu_source *s, const tbi_product *p, const tbi_tiling *t,
                       const char *name, const int64_t *grid);

/* rows.c */

/* The positions that tiles run over. With a halo, the padding after one row is the padding before
 * the next. */
void tbi_grid_of(const tbi_window *w, int halo, int64_t *grid);
/* The limits of the copy engine's im2col mode. */
bool tbi_copies_can_follow(const tbi_window *w, int halo);
/* Adds tensor_rows.cuh and its maps, for copies of so many rows. */
void tbi_add_rows(tbi_gpu_source *s, const tbi_product *p, int64_t rows, const int64_t *grid);
/* Completes `map` with a row for each of the product's, and adds it. */
void tbi_add_pitched_rows(tbi_gpu_source *s, const char *name, const tbi_access *access,
                          tbi_tensor_map map, const tbi_product *p, int64_t pitch);
/* A map of packed weights, for copies of so many filters and blocks of channels. */
void tbi_add_weights(tbi_gpu_source *s, const char *name, const tbi_product *p, int buffer,
                     int64_t filters, int64_t blocks);

/* Merging. Two products are plain neighbours of as many rows, on Hopper. */

/* Sets `sum` to one product that does both, or else to `first`. */
tb_status tbi_add_products(const tbi_product *first, const tbi_product *second, tbi_product *sum);
bool tbi_can_chain(const tbi_product *first, const tbi_product *second);
/* Emits two that can as one step, if that should take less than `apart` seconds. */
tb_status tbi_try_chain(const tbi_product *first, const tbi_product *second, double apart,
                        bool *emitted);

/* The same with the next kernel, if it is a depthwise convolution; `apart` is without that. */
tb_status tbi_try_expansion(const tbi_product *p, double apart, bool *emitted);

/* Two products of few rows, with few values between them that nothing else reads. */
typedef struct tbi_narrow_pair {
    tbi_product first, second;
    const tbi_instr *link; /* the store of the first */
    int absorbed;          /* the kernels after the first */
} tbi_narrow_pair;

bool tbi_find_narrow_pair(const tbi_product *first, tbi_narrow_pair *pair);
/* Emits such a pair as one step, if `p` starts one. */
tb_status tbi_try_squeeze(const tbi_product *p, bool *emitted);

void tbi_list_wgmma(const tbi_product *p, tbi_tilings *tilings);
tb_status tbi_make_wgmma(const tbi_product *p, const tbi_tiling *t, tbi_step *step);
void tbi_list_mma(const tbi_product *p, tbi_tilings *tilings);
tb_status tbi_make_mma(const tbi_product *p, const tbi_tiling *t, tbi_step *step);

#endif
