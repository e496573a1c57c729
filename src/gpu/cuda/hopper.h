/* The host side of hopper.cuh. */
#ifndef TOMBAC_GPU_CUDA_HOPPER_H
#define TOMBAC_GPU_CUDA_HOPPER_H

#include "gpu/cuda/base.h"

/* A block is `consumers` warp groups, and then the warps that feed them. */
int tbi_hopper_threads(int consumers, int blocks_a_core);
/* What each thread of a consumer may use. */
int tbi_hopper_registers(int consumers, int blocks_a_core);
/* The compiler judges one wgmma by the registers that a thread starts with. */
bool tbi_hopper_can_multiply(int consumers, int blocks_a_core, int64_t columns);
/* Adds hopper.cuh, and THREADS. */
void tbi_add_hopper(tbi_gpu_source *s, int consumers, int blocks_a_core);

typedef enum tbi_multiply_form {
    TBI_FROM_MEMORY,
    TBI_FROM_REGISTERS,           /* the left operand is four words of each thread */
    TBI_FROM_REGISTERS_TRANSPOSED /* and the right one has its columns side by side */
} tbi_multiply_form;

/* Defines group_multiply(sums, a, b, adds) for 64 rows of `columns`. Only bytes may differ in their
 * dtypes. */
void tbi_define_multiply(tbi_gpu_source *s, tb_dtype left, tb_dtype right, int columns,
                         tbi_multiply_form form);

/* A map of rows of `width` elements, copied `rows` at a time in blocks of `block_bytes`. */
tbi_tensor_map tbi_map_of_rows(tb_dtype dtype, int64_t width, int block_bytes, int64_t rows);
/* Appends an axis whose `pitch` is in elements. */
void tbi_add_axis(tbi_tensor_map *map, int64_t size, int64_t pitch);

#endif
