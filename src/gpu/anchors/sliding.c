/* Pooling, and convolution computed directly: for depthwise and other narrow groups. */
#include "gpu/anchors/anchors.h"

/* Neighbouring outputs of a row share loads, if there is work enough to give a thread several. */
static int64_t pixels_each(const tbi_target *target, const tbi_window *window, int64_t vectors) {
    if (window->dilation[2] > 1 || window->size[2] > 7 || window->stride[2] > 1)
        return 1;
    int64_t pixels = tbi_min(4, tbi_power_below(window->out[2]));
    while (pixels > 1 && vectors / pixels < (int64_t)target->device->cores * 1024)
        pixels /= 2;
    return pixels;
}

static tb_status emit_sliding(tbi_gpu_source *s, const tbi_window *window, int64_t filters) {
    const tbi_node *node = s->kernel->anchor;
    tb_dtype dtype = s->plan->buffers.items[s->kernel->operands[TBI_DATA].buffer].dtype;
    int width = tbi_power_dividing(filters, tbi_min(16 / tbi_gpu_size_of(dtype), 8));
    int64_t pixels = pixels_each(s->target, window, node->count / width);
    int64_t tasks = node->count / width / window->out[2] * tbi_ceil_div(window->out[2], pixels);
    int threads = tbi_gpu_threads(s->target, 128);
    tbi_gpu_open(s);
    tbi_gpu_operand(s, "x", TBI_DATA);
    tbi_gpu_element(s, "element", dtype);
    tbi_gpu_print(s, "typedef %s piece;\ntypedef %s result_value;\n",
                  tbi_gpu_piece_type(width * tbi_gpu_size_of(dtype)),
                  tbi_gpu_value_type(s, node->dtype));
    tbi_gpu_epilogue(s, &(tbi_gpu_epilogue_desc){.columns = filters, .width = width});
    tbi_gpu_add_window(s, window);
    TBI_GPU_DEFINE(s, {"FILTERS", filters}, {"WIDTH", width}, {"PIXELS", pixels});
    tbi_gpu_define_size(s, "TASKS", tasks);
    return tbi_gpu_launch(s, "kernels/sliding.cl", tbi_ceil_div(tasks, threads), threads);
}

static tb_status emit_pool(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "pool");
    tbi_gpu_combiner(&s, "join", (tb_reduce_op)node->attr.pool.op, node->dtype);
    return emit_sliding(&s, &node->attr.pool.window, node->attr.pool.window.channels);
}

static tb_status emit_conv(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "conv_direct");
    tbi_gpu_operand(&s, "weights", TBI_WEIGHTS);
    tbi_gpu_define_sum(&s, node->dtype);
    tbi_gpu_element(&s, "weight_element",
                    plan->buffers.items[kernel->operands[TBI_WEIGHTS].buffer].dtype);
    TBI_GPU_DEFINE(&s, {"GROUPS", node->attr.conv.groups}, {"FILL", node->attr.conv.fill});
    return emit_sliding(&s, &node->attr.conv.window, node->attr.conv.filters);
}

static void pack_pool(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                      tb_value *operands) {
    (void)target;
    (void)attr;
    operands[TBI_DATA] = tbi_dense(graph, operands[TBI_DATA]);
}

/* Loads and conversions leave the multipliers a sixth of the time, and a thread's taps are one
 * chain. */
static double conv_cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    if (tbi_is_fp8(tbi_node_of(graph, node->inputs[TBI_DATA])->dtype))
        return -1;
    const tbi_window *window = &node->attr.conv.window;
    int64_t depth = window->channels / node->attr.conv.groups;
    double terms = (double)(tbi_window_taps(window) * depth);
    double rate = TBI_GPU_CORE_MULTIPLY_ADDS / 6 * target->device->cores;
    return tbi_gpu_streaming_cost(target, graph, node) +
           terms * ((double)node->count / rate + 5e-8);
}

const tbi_impl tbi_gpu_pool = {"pool", OP_POOL, true, tbi_gpu_streaming_cost, pack_pool, emit_pool};
const tbi_impl tbi_gpu_direct_conv = {.name = "conv_direct",
                                      .op = OP_CONV,
                                      .epilogue = true,
                                      .cost = conv_cost,
                                      .pack = tbi_gpu_pack_conv,
                                      .narrow = true,
                                      .emit = emit_conv};
