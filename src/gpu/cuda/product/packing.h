/* Brings the operands of a tensor-core product into the form that gpu/product.h describes. */
#ifndef TOMBAC_GPU_CUDA_PRODUCT_PACKING_H
#define TOMBAC_GPU_CUDA_PRODUCT_PACKING_H

#include "gpu/product.h"

/* Pads the last axis, of `channels`, to whole 16-byte pieces, and copies rows that do not lie
 * regularly. */
tb_value tbi_pack_activations(tb_graph *g, tb_value x, int64_t batch, int64_t *channels);
/* The packed weights in the plan's graph, for a product that can merge. */
tb_value tbi_weights_of(const tbi_gpu_product *p);
/* How many small groups to treat as one, with zeros between them; 0 if none gives aligned rows. */
int64_t tbi_groups_to_merge(const tbi_attr *attr, tb_dtype dtype);
/* The constant weights, which are not f32, as [filters, channels] with both padded. */
tb_value tbi_plain_weights(const tbi_gpu_product *p);
/* A buffer of them in halves, as the left operand of mma.sync: 16 bytes a thread, for each 32
 * filters, 16 channels and half. A thread gets four neighbouring filters, and must load `piece`
 * neighbouring channels of the right operand at once. -1 if it cannot be made. */
int tbi_left_operand(const tbi_gpu_product *p, int64_t piece);
void tbi_pack_matmul(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);
void tbi_pack_conv(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands);

#endif
