/* The portable kernels of the anchors, which take every dtype on every device. */
#ifndef TOMBAC_GPU_ANCHORS_ANCHORS_H
#define TOMBAC_GPU_ANCHORS_ANCHORS_H

#include "gpu/epilogue.h"
#include "gpu/indexing.h"
#include "gpu/sizing.h"

extern const tbi_impl tbi_gpu_direct_conv, tbi_gpu_pool, tbi_gpu_scan, tbi_gpu_argsort,
    tbi_gpu_scatter, tbi_gpu_spread;
extern const tbi_impl tbi_gpu_nms, tbi_gpu_roi, tbi_gpu_fft, tbi_gpu_solve;

/* The cost of a kernel that reads its operands and writes its result once. */
double tbi_gpu_streaming_cost(const tbi_target *target, const tb_graph *graph,
                              const tbi_node *node);

/* An operand with any strides: the pointer `name`, its types as tbi_gpu_element gives them under
 * `name`_type, and `name`_at(linear index). */
void tbi_gpu_strided_operand(tbi_gpu_source *s, const char *name, int role);

/* The macros of tbi_gpu_define_window, CHANNELS, and window.cl. */
void tbi_gpu_add_window(tbi_gpu_source *s, const tbi_window *window);
/* Declares `sum`, the type that products of `dtype` add up in, and add_product(a, b, total). */
void tbi_gpu_define_sum(tbi_gpu_source *s, tb_dtype dtype);
/* Dense data, and weights as [taps, channels / groups, filters]. */
void tbi_gpu_pack_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                       tb_value *operands);

/* Declares `real`, for a template that computes in f32 or f64. */
void tbi_gpu_define_real(tbi_gpu_source *s, tb_dtype dtype);

typedef struct tbi_gpu_sorting {
    int operand;
    int64_t axis;
    bool descending;
    /* If not zero, the operand holds indices into so many elements, and is sorted by the positions
     * that they name. */
    int64_t extent;
    int64_t wanted; /* how many of each line's first indices */
    int order;      /* the i64 buffer for those, which has the operand's shape off the axis */
} tbi_gpu_sorting;

/* Adds the steps of a stable sort. */
tb_status tbi_gpu_sort(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel,
                       const tbi_gpu_sorting *job);

#endif
