/* A kernel's instructions as device functions. */
#ifndef TOMBAC_GPU_EXPRESSION_H
#define TOMBAC_GPU_EXPRESSION_H

#include "gpu/indexing.h"

/* Some of the instructions, over one domain. Lane `l` of instruction 7 is called v7, and what it
 * loads lies in `in->m7.lane[l]`. */
typedef struct tbi_gpu_part {
    tbi_gpu_domain domain;
    bool wanted[TBI_MAX_INSTRS];
    /* Code that stands for an instruction's value; for a STORE, the variable to assign to. For
     * `given_bytes`, it is the word that the lane lies in. */
    const char *instead[TBI_MAX_INSTRS];
    const tbi_instr *given_bytes; /* a LOAD, or NULL */
    /* A STORE of bytes, or NULL. They go to the array `taken` as well, or only there, four in the
     * bits of each float. */
    const tbi_instr *packed;
    bool packed_only;
} tbi_gpu_part;

/* Wants whatever the wanted instructions read. */
void tbi_gpu_want_operands(const tbi_kernel *kernel, tbi_gpu_part *part);
/* Wants every STORE that is `reduced`, or every one that is not, and what they read. */
void tbi_gpu_want_stores(const tbi_kernel *kernel, tbi_gpu_part *part, bool reduced);

/* Each of these prints one declaration. `name` is the function's, and `type` the struct's:
 *
 *     typedef struct {...} type;
 *     void name(TB_PARAMS tb_index c0, ..., type *in);
 *     void name(TB_PARAMS tb_index c0, ..., const type *in `parameters`);
 *
 * The last one computes and stores, and ends each lane with the statements `tail`. */
void tbi_gpu_print_loads(tbi_gpu_source *s, const tbi_gpu_part *part, const char *type);
void tbi_gpu_print_fetch(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                         const char *type);
void tbi_gpu_print_compute(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                           const char *type, const char *parameters, const char *tail);
/* All three, as `name`_loads, `name`_fetch and `name`_compute. */
void tbi_gpu_print_part(tbi_gpu_source *s, const tbi_gpu_part *part, const char *name,
                        const char *parameters, const char *tail);

#endif
