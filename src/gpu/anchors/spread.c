/* repeat_interleave. The work is split by output, so it does not matter how the counts vary. */
#include "gpu/anchors/anchors.h"

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    tbi_gpu_axis axis = tbi_gpu_axis_of(&node->shape, node->attr.along.axis);
    int64_t slices = kernel->operands[0].view.shape.dims[node->attr.along.axis];
    int64_t size = tbi_gpu_size_of(node->dtype), line = axis.length * axis.inner;
    int threads = tbi_gpu_threads(target, 256);
    int width = tbi_power_dividing(axis.outer > 1 ? line : 0, tbi_min(16 / size, 8));

    /* A block writes a chunk of each of some lines, and keeps the chunk's sources in shared
     * memory. Larger ones share the search among more elements. */
    int64_t area = (int64_t)threads * width * 8;
    while (area > (int64_t)threads * width &&
           (node->count < area * 4 * target->device->cores ||
            (area / axis.inner + 8) * 8 > tbi_gpu_shared_bytes(target) * 2))
        area /= 2;
    int64_t chunk = tbi_min(area, tbi_max(tbi_power_above(line), width));
    int64_t fan = tbi_max(tbi_min(threads / 2, 32), 2), top = 1;
    while (top * fan < slices)
        top *= fan;

    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "spread");
    s.wide |= top * fan > INT32_MAX;
    tbi_gpu_strided_operand(&s, "x", 0);
    tbi_gpu_strided_operand(&s, "ends", 1);
    tbi_gpu_buffer(&s, "result", kernel->result, 0, true);
    tbi_gpu_print(&s, "typedef %s piece;\n", tbi_gpu_piece_type(width * size));
    tbi_gpu_domain domain = {.rank = 1, .width = width};
    bool packed = axis.inner % width == 0 &&
                  tbi_gpu_lanes_of(&domain, &kernel->operands[0].view).aligned == width;
    const char *const names[] = {"OUTER",  "SIZE",  "INNER", "SLICES", "WIDTH",
                                 "PACKED", "CHUNK", "LINES", "FAN",    "TOP"};
    const int64_t values[] = {axis.outer, axis.length, axis.inner,   slices, width,
                              packed,     chunk,       area / chunk, fan,    top};
    for (int i = 0; i < TBI_COUNT(names); i++)
        tbi_gpu_define(&s, names[i], values[i]);
    return tbi_gpu_launch(&s, "spread.cl",
                          tbi_ceil_div(line, chunk) * tbi_ceil_div(axis.outer, area / chunk),
                          threads);
}

const tbi_impl tbi_gpu_spread = {"spread", OP_SPREAD, false, tbi_gpu_streaming_cost, NULL, emit};
