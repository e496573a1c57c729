/* The CPU's kernels for anchors, and what they share. */
#ifndef TOMBAC_CPU_ANCHORS_ANCHORS_H
#define TOMBAC_CPU_ANCHORS_ANCHORS_H

#include "cpu/step.h"

extern const tbi_impl tbi_cpu_matmul, tbi_cpu_conv, tbi_cpu_depthwise, tbi_cpu_grouped,
    tbi_cpu_pool, tbi_cpu_scan, tbi_cpu_argsort, tbi_cpu_scatter, tbi_cpu_spread, tbi_cpu_winograd,
    tbi_cpu_winograd_1d, tbi_cpu_attention;
extern const tbi_impl tbi_cpu_nms, tbi_cpu_roi, tbi_cpu_fft, tbi_cpu_solve, tbi_cpu_grouped_matmul;

extern const tbi_impl tbi_cpu_recurrent;

/* Costs on the CPU are relative to that of the kernel that takes every node, which is 1. */
double tbi_cost_of_general(const tbi_target *target, const tb_graph *graph, const tbi_node *node);

/* The packing that only makes each operand dense. */
void tbi_pack_dense(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands);
/* That of tbi_cpu_conv, which Winograd's kernels share. */
void tbi_pack_cpu_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                       tb_value *operands);
/* That of both depthwise kernels. Each filter gets a channel, and weights are f32 [taps, filters].
 */
void tbi_pack_depthwise(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                        tb_value *operands);
/* `x` in `dtype`, with its last axis contiguous. What is broadcast is converted only once. */
tb_value tbi_with_dense_rows(tb_graph *graph, tb_value x, tb_dtype dtype);

/* The first element of an anchor's operand. */
typedef struct tbi_start {
    int slot;
    int64_t offset; /* bytes */
} tbi_start;

tbi_start tbi_start_of(tbi_draft *draft, int role);
tb_dtype tbi_operand_dtype(const tbi_draft *draft, int role);

static inline const char *tbi_start_in(tbi_start operand, void *const *args) {
    return (const char *)args[operand.slot] + operand.offset;
}

/* The map of all but a view's last `dropped` axes, from its first element on. It lies in the plan's
 * arena, and is NULL if that has failed. */
const tbi_view *tbi_leading_axes(tbi_plan *plan, tbi_view view, int64_t dropped);

/* The strides of channels-last data: batch, then the three spatial axes of a window. */
typedef struct tbi_image_steps {
    int64_t batch, spatial[3];
} tbi_image_steps;

tbi_image_steps tbi_image_steps_of(const tbi_view *view);

/* The window of a tbi_cpu_conv over its packed input, whose lines may hold their padding. */
tbi_window tbi_stored_window(const tbi_attr *attr);

#endif
