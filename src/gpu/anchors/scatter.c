/* Scatter. Updates to one element apply in their order, with no atomics. */
#include "gpu/anchors/anchors.h"

/* With this few updates on a line, each element can look through them all. */
enum { MOST_UNSORTED = 32 };

/* Where whole rows are scattered, as into a cache of keys, most of the work is a copy. */
static int width_of(const tbi_kernel *kernel, int64_t inner) {
    int width = tbi_power_dividing(inner, tbi_min(16 / tbi_gpu_size_of(kernel->anchor->dtype), 8));
    for (; width > 1; width /= 2) {
        tbi_gpu_domain domain = {.rank = 1, .width = width};
        tbi_gpu_lanes indices = tbi_gpu_lanes_of(&domain, &kernel->operands[TBI_INDICES].view);
        if (indices.even && !indices.stride &&
            tbi_gpu_lanes_of(&domain, &kernel->operands[TBI_DATA].view).aligned == width)
            break;
    }
    return width;
}

/* Whether it adds one integer at every index, as a histogram does. An element's updates then need
 * only be counted, so no thread has to walk through a crowded bin. */
static bool only_counts(const tbi_kernel *kernel) {
    const tbi_bounds updates = tbi_view_bounds(&kernel->operands[TBI_UPDATES].view);
    return kernel->anchor->attr.along.op == TB_SUM && tbi_is_integer(kernel->anchor->dtype) &&
           updates.end - updates.least == 1;
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const tbi_shape *shape = &kernel->operands[TBI_INDICES].view.shape;
    tbi_along axis = tbi_along_axis(&node->shape, node->attr.along.axis);
    int64_t updates = shape->dims[node->attr.along.axis];
    bool in_place = kernel->result == kernel->operands[TBI_DATA].buffer;
    int64_t count = in_place ? tbi_shape_count(shape) : node->count;
    int order = -1;
    if (updates > MOST_UNSORTED) {
        order = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, TB_I64, tbi_shape_count(shape));
        const tbi_gpu_sorting sorting = {.operand = TBI_INDICES,
                                         .axis = node->attr.along.axis,
                                         .extent = axis.length,
                                         .wanted = updates,
                                         .order = order};
        TBI_TRY(tbi_gpu_sort(target, plan, kernel, &sorting));
    }
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "scatter");
    tbi_gpu_open(&s);
    tbi_gpu_strided_operand(&s, "x", TBI_DATA);
    tbi_gpu_strided_operand(&s, "indices", TBI_INDICES);
    tbi_gpu_strided_operand(&s, "updates", TBI_UPDATES);
    tbi_gpu_buffer(&s, "result", kernel->result, 0, true);
    tbi_gpu_buffer(&s, "fault", kernel->fault, 0, true);
    if (updates > MOST_UNSORTED)
        tbi_gpu_buffer(&s, "order", order, 0, false);
    tbi_gpu_use(&s, "position", TB_DTYPE_NONE);
    tbi_gpu_combiner(&s, "join", (tb_reduce_op)node->attr.along.op, node->dtype);
    int width = width_of(kernel, axis.inner);
    tbi_gpu_print(&s, "typedef %s piece;\n",
                  tbi_gpu_piece_type(width * tbi_gpu_size_of(node->dtype)));
    tbi_gpu_define_size(&s, "COUNT", count);
    tbi_gpu_define_divisor(&s, true, "LENGTH", axis.length);
    tbi_gpu_define_divisor(&s, axis.inner > 1, "INNER", axis.inner);
    tbi_gpu_define_divisor(&s, updates > 1, "UPDATES", updates);
    TBI_GPU_DEFINE(&s, {"WIDTH", width}, {"SORTED", updates > MOST_UNSORTED},
                   {"COUNTS", updates > MOST_UNSORTED && only_counts(kernel)},
                   {"BAD_INDEX", TBI_FAULT_ELEMENT});
    if (in_place)
        tbi_gpu_define(&s, "IN_PLACE", 1);
    int threads = tbi_gpu_threads(target, 256);
    return tbi_gpu_launch(&s, "kernels/scatter.cl", tbi_ceil_div(count / width, threads), threads);
}

const tbi_impl tbi_gpu_scatter = {"scatter", OP_SCATTER, false, tbi_gpu_streaming_cost, NULL, emit};
