#include "graph/quantized.h"

#include "graph/blocks.h"
#include "graph/builder/shorthand.h"

bool tbi_is_number(tb_graph *g, tb_value x, double *number) {
    tbi_scalar known;
    if (!tbi_known_number(g, tbi_source(g, x, NULL), TB_F64, &known))
        return false;
    *number = known.f;
    return true;
}

bool tbi_is_all(tb_graph *g, tb_value x, double number) {
    double known;
    return tbi_is_number(g, x, &known) && known == number;
}

tb_value tbi_apply_shrunk(tb_graph *g, tbi_op op, tb_dtype dtype, tb_value a, tb_value b) {
    const tbi_shape shape = shape_of(g, a);
    const tb_value inputs[] = {a, b ? tbi_expand(g, b, &shape) : b};
    const tbi_node node = tbi_node_start(op, dtype, &shape, b ? 2 : 1, inputs);
    return tbi_add_shrunk(g, &node);
}

tb_value tbi_cast_shrunk(tb_graph *g, tb_value x, tb_dtype dtype) {
    const tbi_shape shape = shape_of(g, x);
    if (dtype_of(g, x) == dtype)
        return x;
    return tbi_expand(g, tbi_cast(g, tbi_unbroadcast(g, x, 0), dtype), &shape);
}

static tb_value add_scaled(tb_graph *g, tbi_op op, tb_dtype dtype, tb_value x, tb_value scale,
                           tb_value zero, const tbi_quant_attr *attr) {
    const tbi_shape shape = shape_of(g, x);
    scale = scale ? scale : tbi_number(g, TB_F32, (tbi_scalar){.f = 1}, false);
    zero = zero ? zero : tbi_number(g, TB_I32, (tbi_scalar){.i = 0}, false);
    const tb_value inputs[] = {x, tbi_expand(g, scale, &shape), tbi_expand(g, zero, &shape)};
    tbi_node node = tbi_node_start(op, dtype, &shape, 3, inputs);
    node.attr.quant = *attr;
    return tbi_add_node(g, &node);
}

tb_value tbi_quantize(tb_graph *g, tb_dtype dtype, tb_value x, tb_value scale, tb_value zero,
                      const tbi_quant_attr *attr) {
    return add_scaled(g, OP_QUANTIZE, dtype, x, scale, zero, attr);
}

tb_value tbi_dequantize(tb_graph *g, tb_dtype dtype, tb_value x, tb_value scale, tb_value zero,
                        int64_t bits) {
    return add_scaled(g, OP_DEQUANTIZE, dtype, x, scale, zero, &(tbi_quant_attr){.bits = bits});
}

static tb_value divide_by_scale(tb_graph *g, tb_value x, tb_value scale, tb_dtype division) {
    if (division)
        return tbi_cast(g, tbi_apply(g, OP_DIV, TB_F32, x, scale), division);
    const tb_value inverse = tbi_apply_shrunk(
        g, OP_RECIPROCAL, tbi_compute_dtype(dtype_of(g, scale)), scale, TB_NO_VALUE);
    return tbi_apply(g, OP_MUL, TB_F32, x, tbi_cast_shrunk(g, inverse, TB_F32));
}

tb_value tbi_saturate_within(tb_graph *g, tb_value steps, tb_dtype dtype,
                             const tbi_quant_attr *attr) {
    if ((double)attr->low > tbi_dtype_least(dtype))
        steps = tbi_apply_number(g, OP_MAXIMUM, TB_F32, steps, (double)attr->low);
    if ((double)attr->high < tbi_dtype_greatest(dtype))
        steps = tbi_apply_number(g, OP_MINIMUM, TB_F32, steps, (double)attr->high);
    return tbi_saturate(g, steps, dtype);
}

static tb_value lower_quantize(tb_graph *g, const tbi_node *node) {
    const tb_value *in = node->inputs;
    tb_value steps =
        divide_by_scale(g, in[TBI_DATA], in[TBI_SCALE], (tb_dtype)node->attr.quant.division);
    if (!tbi_is_all(g, in[TBI_ZERO_POINT], 0)) {
        if (!tbi_is_fp8(node->dtype))
            steps = tbi_apply(g, OP_ROUND, TB_F32, steps, TB_NO_VALUE);
        steps = tbi_apply(g, OP_ADD, TB_F32, steps, tbi_cast_shrunk(g, in[TBI_ZERO_POINT], TB_F32));
    }
    return tbi_saturate_within(g, steps, node->dtype, &node->attr.quant);
}

static tb_value lower_dequantize(tb_graph *g, const tbi_node *node) {
    const tb_value *in = node->inputs;
    const bool whole = tbi_is_integer(node->dtype) || dtype_of(g, in[TBI_DATA]) == TB_I32;
    const tb_dtype exact = whole ? TB_I32 : TB_F32;
    tb_value x = tbi_cast(g, in[TBI_DATA], exact);
    if (!tbi_is_all(g, in[TBI_ZERO_POINT], 0))
        x = tbi_apply(g, OP_SUB, exact, x, tbi_cast_shrunk(g, in[TBI_ZERO_POINT], exact));
    if (tbi_is_all(g, in[TBI_SCALE], 1))
        return tbi_cast(g, x, node->dtype);
    return tbi_apply(g, OP_MUL, node->dtype, tbi_cast(g, x, TB_F32), in[TBI_SCALE]);
}

tb_value tbi_lower_quantized(tb_graph *g, const tbi_node *node) {
    return node->op == OP_QUANTIZE ? lower_quantize(g, node) : lower_dequantize(g, node);
}

tb_value tbi_widen_fp8_product(tb_graph *g, const tbi_node *node) {
    const tb_value x = tbi_cast(g, node->inputs[TBI_DATA], TB_F32), w = node->inputs[TBI_WEIGHTS];
    if (node->op == OP_CONV)
        return tbi_conv(g, x, tbi_cast(g, w, TB_F32), &node->attr.conv.window,
                        node->attr.conv.groups);
    if (node->shape.rank > 2 || !tbi_node_of(g, w)->constant)
        return tbi_matmul(g, x, tbi_cast(g, w, TB_F32));
    const tbi_block_format rows = {.block = tbi_round_up(node->attr.matmul.k, TBI_CODE_GROUP)};
    const tb_value ones = filled(g, TB_F32, TBI_SHAPE(node->attr.matmul.n, 1), 1);
    const tb_value weights =
        tbi_as_blocks(g, TB_F32, tbi_permute(g, w, (int64_t[]){1, 0}), ones, TB_NO_VALUE, rows);
    const tbi_node *blocks = tbi_node_of(g, tbi_source(g, weights, NULL));
    if (!weights)
        return TB_NO_VALUE;
    tb_value operands[TBI_BLOCK_OPERANDS];
    tbi_block_operands(blocks, operands);
    operands[TBI_DATA] = x;
    return tbi_block_matmul(g, operands, &blocks->attr.blocks);
}
