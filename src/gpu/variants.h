/* A kernel can run in many ways, its variants, such as tiles of different sizes. An estimate
 * ranks them and picks one. When tuning, the runtime also times a shortlist of the next best. */
#ifndef TOMBAC_GPU_VARIANTS_H
#define TOMBAC_GPU_VARIANTS_H

#include "plan/backend.h"

/* A kernel to be emitted, with what it is emitted for. */
typedef struct tbi_job {
    const tbi_target *target;
    tbi_plan *plan;
    const tbi_kernel *kernel;
} tbi_job;

/* Of the anchor's operand in this role, as it lies in memory. */
static inline tb_dtype tbi_operand_dtype(const tbi_job *job, int role) {
    return job->plan->buffers.items[job->kernel->operands[role].buffer].dtype;
}

/* One way to run a kernel. Each kind's own struct starts with this. */
typedef struct tbi_variant {
    /* Generates it. `problem` is what tbi_emit_fastest was given, and `variant` the whole struct.
     */
    tb_status (*make)(const void *problem, const void *variant, tbi_step *step);
    double seconds;
    int family; /* tuning tries the best of each family before the second best of any */
} tbi_variant;

/* Starts out zeroed. The three functions that take one by value release it. */
typedef struct tbi_variants {
    tbi_arena arena;
    TBI_LIST(const tbi_variant *) list;
} tbi_variants;

/* Adds a copy of the struct of `size` bytes that starts with `variant`. */
void tbi_offer(tbi_variants *variants, const tbi_variant *variant, size_t size);

/* Fastest first. */
void tbi_sort_variants(tbi_variants *variants);
/* Adds the step of the fastest. When tuning, the next ones become its rivals. */
tb_status tbi_emit_fastest(const tbi_job *job, const void *problem, tbi_variants variants);
/* Copies the one that tbi_emit_fastest would take to `chosen`, and says whether there is any. In
 * this and the next, running out of memory fails the plan's arena. */
bool tbi_first_choice(const tbi_job *job, tbi_variants variants, void *chosen, size_t size);
/* The estimate of the fastest; infinite if there is none. */
double tbi_least_seconds(const tbi_job *job, tbi_variants variants);

/* A hash of all that a listing can learn from its target, for base/memo.h. */
tbi_hash tbi_target_key(const tbi_target *target);

/* Estimates are in seconds on an H100, scaled by the number of multiprocessors. Only their order
 * matters, which changes little from one GPU to the next. */
#define TBI_CLOCK 1.7e9
#define TBI_MEMORY_BYTES_A_CLOCK 12.5 /* for each multiprocessor */
#define TBI_LAUNCH_SECONDS 1.5e-6

/* The longer of two times that overlap, and a little of the shorter. */
double tbi_overlapped(double a, double b);
/* Seconds to move `bytes`, which the cache may hold if they are few. */
double tbi_memory_seconds(const tbi_target *target, double bytes);
/* Seconds for `flops` at a share `efficiency` of the tensor cores' peak and `bytes` of memory. */
double tbi_roofline(const tbi_target *target, double flops, double efficiency, double bytes);

#endif
