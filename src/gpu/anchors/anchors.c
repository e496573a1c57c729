#include "gpu/anchors/anchors.h"

static double bytes_of(const tbi_node *node) {
    return (double)node->count * (double)tb_dtype_size(node->dtype);
}

double tbi_gpu_streaming_cost(const tbi_target *target, const tb_graph *graph,
                              const tbi_node *node) {
    double bytes = bytes_of(node);
    for (int i = 0; i < node->input_count; i++)
        bytes += bytes_of(tbi_node_of(graph, node->inputs[i]));
    return tbi_gpu_copy_seconds(target, bytes);
}

void tbi_gpu_strided_operand(tbi_gpu_source *s, const char *name, int role) {
    const tbi_access *operand = &s->kernel->operands[role];
    tbi_gpu_operand(s, name, role);
    tbi_gpu_element(s, tbi_gpu_format(s, "%s_type", name),
                    s->plan->buffers.items[operand->buffer].dtype);
    tbi_gpu_map(s, tbi_gpu_format(s, "%s_at", name), &operand->view);
}

void tbi_gpu_define_real(tbi_gpu_source *s, tb_dtype dtype) {
    tbi_gpu_check_computes(s, dtype);
    tbi_gpu_print(s, "typedef %s real;\n", tbi_gpu_value_type(s, dtype));
}

void tbi_gpu_add_window(tbi_gpu_source *s, const tbi_window *window) {
    tbi_gpu_define_window(s, "", window);
    tbi_gpu_define(s, "CHANNELS", window->channels);
    tbi_gpu_include(s, "kernels/window.cl");
}

void tbi_gpu_define_sum(tbi_gpu_source *s, tb_dtype dtype) {
    tbi_gpu_check_computes(s, dtype);
    if (tbi_is_float(dtype))
        tbi_gpu_print(s, "typedef %s sum;\n#define add_product tb_multiply_add\n",
                      tbi_gpu_value_type(s, dtype));
    else
        tbi_gpu_print(s, "typedef %s sum;\n#define add_product(a, b, c) ((a) * (b) + (c))\n",
                      tb_dtype_size(dtype) == 8 ? "ulong" : "uint");
}

void tbi_gpu_pack_conv(const tbi_target *target, tb_graph *graph, tbi_attr *attr,
                       tb_value *operands) {
    (void)target;
    (void)attr;
    int64_t rank = tbi_node_of(graph, operands[TBI_WEIGHTS])->shape.rank, order[TBI_MAX_RANK] = {0};
    for (int i = 0; i < rank; i++)
        order[i] = (i + 1) % rank;
    operands[TBI_DATA] = tbi_dense(graph, operands[TBI_DATA]);
    operands[TBI_WEIGHTS] = tbi_dense(graph, tbi_permute(graph, operands[TBI_WEIGHTS], order));
}
