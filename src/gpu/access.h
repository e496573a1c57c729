/* The code of the instructions that touch memory. `index` is the instruction's. */
#ifndef TOMBAC_GPU_ACCESS_H
#define TOMBAC_GPU_ACCESS_H

#include "gpu/indexing.h"

/* The type that holds the instruction's stored elements for all lanes. */
const char *tbi_gpu_vector_type(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index);
/* LOAD and PAD: prints the statements that fill `in->m<index>`. */
void tbi_gpu_print_load(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index);
/* GATHER: prints what goes before the loop over lanes, and gives the stored element of lane `l`.
 * With `uniform`, all lanes have the same index. */
const char *tbi_gpu_gather(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index,
                           bool uniform);
/* STORE: prints the statements that write the values `w<index>`. */
void tbi_gpu_print_store(tbi_gpu_source *s, const tbi_gpu_domain *domain, int index);

#endif
