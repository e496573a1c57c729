/* QUANTIZE and DEQUANTIZE, which say what a tensor's integers or 8-bit floats stand for. They are
 * scalar ops of three operands: the data, a scale that is computed in f32, and a zero point of any
 * real dtype. No back end sees them: passes/quantized.h rewrites them. */
#ifndef TOMBAC_GRAPH_QUANTIZED_H
#define TOMBAC_GRAPH_QUANTIZED_H

#include "graph/graph.h"

/* Whether the two ops take this as the quantized side's dtype. */
static inline bool tbi_is_quantized_dtype(tb_dtype dtype) {
    return tbi_is_fp8(dtype) || (tbi_is_integer(dtype) && tb_dtype_size(dtype) <= 2);
}

/* Both expand `scale` and `zero` to the shape of `x`. Without them, they are 1 and 0. */

/* tb_quantize of `x`, which is computed in f32. Of the attributes, `low` and `high` are a range
 * within that of `dtype`, and `division` is f32, a half or none. With none the scale may be f64,
 * in which its reciprocal is then taken, as in PyTorch. */
tb_value tbi_quantize(tb_graph *graph, tb_dtype dtype, tb_value x, tb_value scale, tb_value zero,
                      const tbi_quant_attr *attr);
/* (x - zero) * scale, computed in f32. For an integer `dtype` the scale is 1, and the difference is
 * taken in i32. `x` may also be the sums of a narrow product. `bits` is as in tb_quant_desc. */
tb_value tbi_dequantize(tb_graph *graph, tb_dtype dtype, tb_value x, tb_value scale, tb_value zero,
                        int64_t bits);

/* `steps`, which has its zero point added, within the range of `attr` and saturated. */
tb_value tbi_saturate_within(tb_graph *graph, tb_value steps, tb_dtype dtype,
                             const tbi_quant_attr *attr);
/* Either op in primitives, step by step as it is defined. */
tb_value tbi_lower_quantized(tb_graph *graph, const tbi_node *node);
/* For a back end with no kernel for a narrow product of fp8. A constant matrix keeps its size. */
tb_value tbi_widen_fp8_product(tb_graph *graph, const tbi_node *node);

/* Scales and zero points are small values, expanded. These keep them so. */

/* Whether `x` is one real number that is cheap to know, broadcast, and which. */
bool tbi_is_number(tb_graph *graph, tb_value x, double *number);
bool tbi_is_all(tb_graph *graph, tb_value x, double number);
/* A unary or binary op, or a CAST, that is computed once along each axis that is broadcast. */
tb_value tbi_apply_shrunk(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b);
tb_value tbi_cast_shrunk(tb_graph *graph, tb_value x, tb_dtype dtype);

#endif
