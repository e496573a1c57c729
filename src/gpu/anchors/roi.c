/* RoiAlign and RoiPool, over channels-last pictures. */
#include "gpu/anchors/anchors.h"
#include "graph/detection.h"

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    const tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, operands[TBI_DATA])->dtype);
    operands[TBI_BOXES] = tbi_cast(graph, operands[TBI_BOXES], dtype);
    for (int role = TBI_DATA; role <= TBI_PICTURES; role++)
        operands[role] = tbi_dense(graph, operands[role]);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const tbi_access *x = &kernel->operands[TBI_DATA];
    const tbi_roi_geometry g = tbi_roi_geometry_of(node, &x->view.shape);
    const tb_dtype dtype = plan->buffers.items[x->buffer].dtype;
    const int64_t channels = node->shape.dims[3];
    const int width = tbi_power_dividing(channels, 16 / tbi_gpu_size_of(dtype));
    const int threads = tbi_gpu_threads(target, 128);
    const bool greatest = g.options.mode != TBI_ROI_ALIGN;
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "roi");
    tbi_gpu_open(&s);
    tbi_gpu_operand(&s, "x", TBI_DATA);
    tbi_gpu_operand(&s, "boxes", TBI_BOXES);
    tbi_gpu_operand(&s, "pictures", TBI_PICTURES);
    tbi_gpu_element(&s, "element", dtype);
    tbi_gpu_combiner(&s, "join", greatest ? TB_MAX : TB_SUM, dtype);
    tbi_gpu_print(&s, "typedef %s piece;\n", tbi_gpu_piece_type(width * tbi_gpu_size_of(dtype)));
    tbi_gpu_epilogue(&s, &(tbi_gpu_epilogue_desc){.columns = channels, .width = width});
    tbi_gpu_define_size(&s, "TASKS", node->count / width);
    tbi_gpu_define_size(&s, "PICTURES", g.pictures);
    tbi_gpu_define_size(&s, "IN_H", g.sides[0]);
    tbi_gpu_define_size(&s, "IN_W", g.sides[1]);
    TBI_GPU_DEFINE(&s, {"CHANNELS", channels}, {"WIDTH", width}, {"BINS_H", g.options.height},
                   {"BINS_W", g.options.width}, {"RATIO", g.options.ratio},
                   {"ALIGNED", g.options.aligned}, {"GREATEST", greatest},
                   {"POOLS", g.options.mode == TBI_ROI_POOL});
    return tbi_gpu_launch(&s, "kernels/roi.cl", tbi_ceil_div(node->count / width, threads),
                          threads);
}

const tbi_impl tbi_gpu_roi = {"roi", OP_ROI, true, tbi_gpu_streaming_cost, pack, emit};
