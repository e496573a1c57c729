/* What the hosts of the two products share: the sizes, the weights' packing and the results. */
#ifndef TOMBAC_GPU_TILES_MATMULS_H
#define TOMBAC_GPU_TILES_MATMULS_H

#include "gpu/tiles/operands.h"

/* `batch` products of [m, k] by [k, n]. A convolution has one for each group. */
typedef struct tbi_matmuls {
    int64_t batch, m, n, k;
    tb_dtype dtype;      /* of the results */
    tb_dtype multiplied; /* see tbi_multiplied_dtype */
    bool weighted;       /* its right operand is weights, so only `m` can be open */
} tbi_matmuls;

/* What matrix units would have to multiply, for a product of this data. Halves hold any fp8. */
tb_dtype tbi_multiplied_dtype(const tb_graph *graph, tb_value data);
tbi_matmuls tbi_matmuls_of(const tb_graph *graph, const tbi_node *node);
/* Those that a tiling is chosen for: each open size is at the top of its range. */
tbi_matmuls tbi_greatest_matmuls(const tbi_target *target, tbi_matmuls p);
/* A and B of a matmul, with no vectors yet. */
void tbi_matmul_operands(const tbi_job *job, const tbi_matmuls *p, tbi_operand *a, tbi_operand *b);
/* Matrix units get constant weights that run along k. Both products pack alike, so that plans for
 * few rows and for many share one copy. */
void tbi_pack_tiled_matmul(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                           tb_value *operands);

/* Blocks that share k leave their sums in a buffer, and a second step adds those. */
typedef struct tbi_splits {
    int64_t count;
    int buffer;
} tbi_splits;

tbi_splits tbi_plan_splits(const tbi_job *job, const tbi_matmuls *p, int64_t count);
/* Adds that step, if there are several. */
tb_status tbi_add_splits(const tbi_job *job, const tbi_matmuls *p, const tbi_splits *splits);

/* Starts a source with the splits, and the epilogue or else the buffer `partials`, for vectors of
 * `width` results. */
void tbi_begin_matmuls(tbi_gpu_source *s, const tbi_job *job, const tbi_matmuls *p,
                       const tbi_splits *splits, int width);

#endif
