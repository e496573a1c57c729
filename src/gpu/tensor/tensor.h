/* The kernels for NVIDIA GPUs from sm_80 on, and what their host sides share. */
#ifndef TOMBAC_GPU_TENSOR_TENSOR_H
#define TOMBAC_GPU_TENSOR_TENSOR_H

#include "base/ints.h"
#include "gpu/source.h"

extern const tbi_impl tbi_tensor_matmul, tbi_tensor_conv, tbi_tensor_stem, tbi_tensor_depthwise,
    tbi_tensor_attention;

/* Estimates are in seconds on an H100, scaled by the number of multiprocessors. Only their order
 * matters, which changes little from one GPU to the next. */
#define TBI_CLOCK 1.7e9
#define TBI_MEMORY_BYTES_A_CLOCK 12.5 /* for each multiprocessor */
#define TBI_LAUNCH_SECONDS 1.5e-6

typedef struct tbi_job {
    const tbi_target *target;
    tbi_plan *plan;
    const tbi_kernel *kernel;  /* to generate; only a merged one differs from `planned` */
    const tbi_kernel *planned; /* the first of the plan's that the step does */
    int absorbed;              /* the kernels after it that the step does too */
    double spared;             /* bytes that they then need not move */
} tbi_job;

static inline tbi_job tbi_job_of(const tbi_target *target, tbi_plan *plan,
                                 const tbi_kernel *kernel) {
    return (tbi_job){.target = target, .plan = plan, .kernel = kernel, .planned = kernel};
}

bool tbi_has_sm80(const tbi_target *target);
/* Whether tensor cores may multiply operands of this dtype. */
bool tbi_suits_tensor_cores(const tbi_target *target, tb_dtype dtype);
/* The longer of two times that overlap, and a little of the shorter. */
double tbi_overlapped(double a, double b);
/* Seconds to move `bytes`, which the cache may hold if they are few. */
double tbi_memory_seconds(const tbi_target *target, double bytes);
/* Seconds for `flops` at a share `efficiency` of the tensor cores' peak and `bytes` of memory. */
double tbi_roofline(const tbi_target *target, double flops, double efficiency, double bytes);

/* Whether the view is rows of `width` neighbours that start on multiples of `unit` elements; if
 * so, `rows` maps a row's number to its start. */
bool tbi_has_aligned_rows(const tbi_view *view, int64_t width, int64_t unit, tbi_view *rows);

/* Starts a source with tensor_base.cuh, for operands of `dtype`. */
void tbi_tensor_begin(tbi_gpu_source *s, const tbi_job *job, const char *name, tb_dtype dtype);
/* The value of a KIND_ macro. */
int tbi_tensor_kind(tb_dtype dtype);
/* Defines CONSTANT_WEIGHTS, and BACKWARDS: whether to start at the end, where the kernel before
 * has just written and the cache still holds its results. */
void tbi_define_order(tbi_gpu_source *s);

/* merging.c */

/* The kernel after those of the job, or NULL. */
const tbi_kernel *tbi_next_kernel(const tbi_job *job);
/* Whether `loaded` reads the whole buffer that `stored` writes, and both go through it in order. */
bool tbi_passes_between(const tbi_plan *plan, const tbi_access *stored, const tbi_access *loaded);
/* Whether an instruction loads from the buffer or stores to it. */
bool tbi_names(const tbi_kernel *kernel, int buffer);
/* Whether the instructions of one kernel name a buffer that the other stores to. */
bool tbi_meet(const tbi_kernel *a, const tbi_kernel *b);
/* NULL if it has several. */
const tbi_instr *tbi_only_store(const tbi_kernel *kernel);
/* The store of the job's kernel that is the first operand of `next`, unless the two meet. */
const tbi_instr *tbi_link_between(const tbi_job *job, const tbi_kernel *next);
/* What a kernel loads, if it does nothing with that but sum it; else NULL. */
const tbi_access *tbi_summed_access(const tbi_kernel *kernel);
/* Whether every store writes rows of `columns` neighbours that start on multiples of `unit`. */
bool tbi_stores_rows(const tbi_kernel *kernel, int64_t columns, int64_t unit);
/* Emits a reduction and the kernels after it as one step, if they are a squeeze-and-excite. */
tb_status tbi_try_excite(tbi_job job, bool *emitted);
/* Whether one of the merged step's variants should take less than `apart` seconds. */
bool tbi_worth_merging(const void *variants, int count, size_t size, double apart);

/* What an epilogue costs, and which of its loads a template can make early. */
typedef struct tbi_finish {
    int64_t columns;
    int width;
    const tbi_instr *bias, *residual; /* may be NULL */
    const tbi_instr *taken;           /* a store that the template makes itself, or NULL */
    bool still_stored;                /* the template only looks at `taken` */
    bool turned;                      /* a warp stores single elements, along a row */
    int early_chunks;                 /* of the residual, with 32 columns each */
    double instructions, bytes;       /* for each element */
} tbi_finish;

tbi_finish tbi_study_finish(const tbi_job *job, int64_t columns, int width);
/* The same for the tiles of a tensor core, with `filters` columns in each group. */
tbi_finish tbi_study_tile_finish(const tbi_job *job, int64_t filters, int64_t groups);
/* Whether an instruction and the result are terms of one sum, and nothing else reads either. */
bool tbi_adds_to_result(const tbi_kernel *kernel, const tbi_instr *term);
/* Gives up the early loads for which a warp's tile has no `spare` registers; returns the rest. */
int tbi_fit_early_loads(tbi_finish *finish, int spare, int fragments, int columns);
/* Adds the epilogue and tensor_finish.cuh, with those early loads that are not NULL. */
void tbi_add_finish(tbi_gpu_source *s, const tbi_finish *finish);

/* Adds HIDDEN_EPILOGUE for the first of two merged kernels. The template loads
 * `hidden_bias`, and any residual. */
void tbi_add_hidden_finish(tbi_gpu_source *s, const tbi_finish *finish);

/* One way to run a kernel. Each kind's own struct starts with this. */
typedef struct tbi_variant {
    double seconds;
    int family; /* tuning tries the best of each family before the second best of any */
} tbi_variant;

/* The most shared memory that each of so many blocks on a core can have. */
int64_t tbi_shared_share(const tbi_target *target, int blocks_a_core);
/* The shared memory to ask for, which is at least `needed`. Blocks that start while the kernel
 * before is ending crowd onto the cores that come free first, unless memory keeps them apart. */
uint32_t tbi_spreading_memory(const tbi_job *job, const tbi_variant *variant, int64_t blocks,
                              int64_t needed);

typedef tb_status (*tbi_make_step)(const void *problem, const tbi_variant *variant, tbi_step *step);

/* TOMBAC_TILING, or NULL. It also makes kernels merge wherever they can. */
const char *tbi_forced_tiling(void);
tb_status tbi_add_job_step(const tbi_job *job, const tbi_step *step);
/* Infinite if there is no variant. */
double tbi_least_seconds(const void *variants, int count, size_t size);
/* The variant that tbi_emit_fastest takes, of at least one. It reorders them. */
const tbi_variant *tbi_first_choice(void *variants, int count, size_t size);
/* Adds the step of the fastest of `count` variants of `size` bytes, which it reorders. When tuning,
 * the next ones become its rivals. */
tb_status tbi_emit_fastest(const tbi_job *job, const void *problem, void *variants, int count,
                           size_t size, tbi_make_step make);

#endif
