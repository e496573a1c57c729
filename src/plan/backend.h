/* What the passes ask of a back end: which kernel an anchor gets, and the steps of each kernel. */
#ifndef TOMBAC_PLAN_BACKEND_H
#define TOMBAC_PLAN_BACKEND_H

#include "device/properties.h"
#include "plan/plan.h"
#include "tombac/model.h"

/* Which sizes a GPU's kernels take as arguments, so that one compiled kernel serves many shapes.
 * Each level includes those before it. */
typedef enum tbi_openness {
    TBI_EXACT,
    TBI_OPEN_ELEMENTWISE, /* those of elementwise loops, for one-op calls */
    TBI_OPEN_ROWS,        /* batches, rows and lengths, in every kernel that can */
    TBI_OPEN_SIDES        /* and the sides of pictures, which costs convolutions some speed */
} tbi_openness;

typedef struct tbi_target {
    const struct tbi_backend *backend;
    const tbi_properties *device;
    tb_precision precision;
    int threads; /* at least 1 */
    bool tune, no_fusion;
    /* For tests, from TOMBAC_TILING: kernels merge wherever they can, and each takes entry number
     * `tiling` of its shortlist. */
    bool forces_tiling;
    unsigned tiling;
    tbi_openness open;
    bool folding;     /* compute constants instead of leaving them for the runtime to fold */
    bool many_shapes; /* for the CPU, whose kernels are never open: the model's sizes vary */
} tbi_target;

/* Whether plans for other sizes will follow. Each constant of one size alone then slows them. */
static inline bool tbi_sizes_vary(const tbi_target *target) {
    return target->many_shapes || target->open >= TBI_OPEN_ROWS;
}

/* One row of a back end's registry: a kernel for one kind of anchor. */
typedef struct tbi_impl {
    const char *name;
    tbi_op op;
    /* Whether it runs the kernel's instructions on its result. If not, it fills `result`. */
    bool epilogue;
    /* Estimated seconds, or a negative number if it cannot take the node. The least one wins. Of
     * an operand, it may read only the dtype, the view and whether it is constant. */
    double (*cost)(const tbi_target *target, const tb_graph *graph, const tbi_node *node);
    /* Optional. Replaces `operands` by the form that the kernel reads, built from graph nodes
     * (pad, reshape, permute, cast, tbi_dense): so constants are packed once, and anything else by
     * a loop kernel in each run. It may restate `attr` as an equal problem with the same result.
     * `operands` has a place for each role of the op, so it may also fill those of its back end,
     * or drop the last ones.
     * An operand that it leaves alone arrives as a view with any strides. */
    void (*pack)(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands);
    tb_status (*emit)(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel);
    bool narrow; /* it is asked about narrow products (graph/graph.h) too */
} tbi_impl;

typedef struct tbi_backend {
    const tbi_impl *const *impls;          /* ends with NULL */
    const struct tbi_merge *const *merges; /* likewise; the first that applies wins */
    /* Adds the steps of one kernel. */
    tb_status (*emit)(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel);
} tbi_backend;

extern const tbi_backend tbi_cpu_backend, tbi_gpu_backend;

#endif
