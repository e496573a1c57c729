/* Attention's mask in the form that the kernels read, and the keys that it lets them skip. */
#ifndef TOMBAC_GPU_MASK_H
#define TOMBAC_GPU_MASK_H

#include "gpu/source.h"
#include "gpu/variants.h"

/* A packed mask is dense [matrices, rows, pitch], and its rows are whole pieces of 16 bytes. It has
 * one row if all queries share it, and none if there is no mask. */
typedef struct tbi_mask {
    tb_dtype dtype;
    int64_t matrices, rows, pitch;
    bool bounded; /* one more operand says which keys matter */
} tbi_mask;

/* If the kernel `can_skip` keys and the mask is likely to hide some, this adds their bounds: two
 * numbers for each 64 rows of a matrix. The first counts the keys up to the last that has any
 * weight, and the second those from the first whose mask is not zero to the end. */
void tbi_pack_mask(tb_graph *g, tbi_attr *a, tb_value *operands, bool can_skip);
tbi_mask tbi_mask_of(const tbi_job *job);
/* Defines MASK_MATRIX(head of a sequence), MASK_HEIGHT, MASK_PITCH and BOUNDED, and adds `bounds`.
 */
void tbi_define_mask(tbi_gpu_source *s, const tbi_job *job);

#endif
