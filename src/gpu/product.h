/* A matmul or a convolution as the tuned kernels see both: rows of channels under a window,
 * times weights packed as [batch or group][block of channels][tap][filters][block].
 * A matmul is a window of one tap over a line of m pixels. */
#ifndef TOMBAC_GPU_PRODUCT_H
#define TOMBAC_GPU_PRODUCT_H

#include "gpu/epilogue.h"
#include "gpu/menu.h"

/* A third operand, which the sum merge adds: pointwise activations whose blocks of channels follow
 * the product's own in its weights. */
typedef struct tbi_addend {
    const tbi_access *access;
    int64_t channels, pitch, blocks;
} tbi_addend;

typedef struct tbi_gpu_product {
    tbi_job job;
    tb_dtype dtype, weight_dtype; /* they differ only if they are bytes */
    tbi_window window;
    int64_t batch;                     /* matrices, each with weights of its own */
    int64_t groups, channels, filters; /* the last two in each group */
    int64_t merged_groups; /* how many of the model's groups packing has made into each */
    int64_t rows, taps;
    int64_t pitch,
        batch_pitch; /* elements between the rows, and the matrices, of the activations */
    int block_bytes; /* of a row of activations */
    int terms;       /* of each weight: 1, or 3 where f32 is multiplied as bf16 */
    int64_t channel_blocks, packed_filters;
    tbi_epilogue_info epilogue;
    double read_bytes; /* of the operands */
    tbi_addend added;
    int open_axes;      /* of the window; see tbi_open_axes */
    bool open_matrices; /* its weights are activations too, so channels and filters are open */
} tbi_gpu_product;

/* The sizes alone. They are those of the packed operands once packing has restated the node. */
tbi_gpu_product tbi_gpu_product_sizes(const tbi_target *target, const tbi_node *node,
                                      tb_dtype dtype);
tbi_gpu_product tbi_gpu_product_of(tbi_job job);
/* For menus: a product that is `p` but for its open sizes, and a hash of what all those share. */
enum { TBI_PRODUCT_SAMPLES = 69 };
tbi_gpu_product tbi_sample_product(const tbi_gpu_product *p, int index);
tbi_hash tbi_product_facts(const tbi_gpu_product *p);
static inline tb_dtype tbi_weight_dtype(const tbi_gpu_product *p) {
    return p->terms > 1 ? TB_BF16 : p->weight_dtype;
}

/* To move every byte once. */
double tbi_product_memory_seconds(const tbi_gpu_product *p);

/* Elements in the 16 bytes that rows are aligned to. */
int64_t tbi_piece_of(tb_dtype dtype);
/* The columns that packing gives each thread of a tensor core side by side, with `filters` in a
 * group. */
int tbi_neighbours_of(tbi_op op, tb_dtype dtype, int64_t filters);
/* Matrix units have no f32, so unless tf32 will do, an f32 weight is three bf16 terms. */
int tbi_weight_terms(const tbi_target *target, tb_dtype dtype);
/* The widest block of channels that adds little padding. */
int tbi_block_bytes(int64_t channels, tb_dtype dtype, int terms);
/* Whether the activations are `batch` matrices of evenly spaced, aligned rows. */
bool tbi_find_pitches(const tbi_view *view, tb_dtype dtype, int64_t batch, int64_t channels,
                      int64_t *pitch, int64_t *batch_pitch);

#endif
