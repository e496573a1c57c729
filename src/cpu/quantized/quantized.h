/* The CPU's kernels for quantized products. */
#ifndef TOMBAC_CPU_QUANTIZED_QUANTIZED_H
#define TOMBAC_CPU_QUANTIZED_QUANTIZED_H

#include "plan/backend.h"

extern const tbi_impl tbi_cpu_int8_matmul, tbi_cpu_int8_conv, tbi_cpu_int8_depthwise,
    tbi_cpu_block_matmul;

static inline bool tbi_is_int8_product(const tb_graph *graph, const tbi_node *node) {
    return node->dtype == TB_I32 && tbi_is_narrow_product(graph, node);
}

#endif
