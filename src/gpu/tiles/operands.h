/* How the tiled templates read an operand. They know an operand X only by these names:
 *
 *     X_ALONG_K                 whether a vector's X_WIDTH neighbours lie along k
 *     X_INDEX(matrix, at, k)    where an element is; `at` is its row in A, or its column in B
 *     X_vector                  the type that holds a vector, in the form in which it is stored
 *     X_READ(to, index, inside) reads one, or if it is not `inside`, makes one of padding
 *     X_VALUE(vector, l)        one of its elements as a `sum`
 *
 * Block weights are only another definition of them. */
#ifndef TOMBAC_GPU_TILES_OPERANDS_H
#define TOMBAC_GPU_TILES_OPERANDS_H

#include "gpu/tiles/tiles.h"

typedef struct tbi_operand {
    int role;
    tb_dtype dtype;
    tbi_view view; /* [matrices..., rows or columns, k] */
    bool varies;   /* its strides are arguments of an open source */
    bool along_k;
    int width;
    int64_t fill;                   /* the padding, if it is of integers */
    const tbi_block_format *format; /* NULL unless it is block weights */
} tbi_operand;

/* The most neighbours along `axis` that a view has in aligned vectors, up to `most` and 16 bytes.
 */
int tbi_vector_width(const tbi_view *view, tb_dtype dtype, int64_t axis, int64_t most);
/* The operand in this role, with its own view and no vectors yet. */
tbi_operand tbi_operand_of(const tbi_job *job, int role);
/* Gives it vectors of up to `most` elements, along the one of its last two axes that has them. */
void tbi_choose_vectors(tbi_operand *x, int64_t most);

/* Defines all but X_INDEX, which the second does. */
void tbi_add_operand(tbi_gpu_source *s, const char *name, const tbi_operand *x);
void tbi_define_index(tbi_gpu_source *s, const char *name, const tbi_operand *x);

/* Whether TILE_COPY can bring the operand into a slab. */
bool tbi_can_copy(const tbi_target *target, const tbi_tiles *tiles, const tbi_operand *x);
/* tbi_add_operand, and what slabs.cl needs besides. */
void tbi_add_slab_operand(tbi_gpu_source *s, const char *name, const tbi_tiles *tiles,
                          const tbi_operand *x);

/* Block weights, in blocks.c. They are always the operand B. */
void tbi_pack_block_operands(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                             tb_value *operands);
tbi_operand tbi_block_operand(const tbi_job *job);
void tbi_add_block_operand(tbi_gpu_source *s, const tbi_operand *x);

#endif
