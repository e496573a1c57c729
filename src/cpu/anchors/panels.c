#include "cpu/anchors/panels.h"

#include "base/ints.h"

enum {
    LEAST_NARROW = 1 << 15
}; /* smaller weights serve many rows each, and cost little as floats */

tb_dtype tbi_gemm_dtype(tb_dtype dtype) {
    return tbi_is_float(dtype) ? tbi_compute_dtype(dtype) : dtype == TB_U64 ? TB_U64 : TB_I64;
}

int64_t tbi_panel_columns(tb_dtype gemm_dtype) {
    return tb_dtype_size(gemm_dtype) == 8 ? TBI_WIDE_PANEL : tbi_simd_in_use()->panel;
}

tb_value tbi_pack_panels(tb_graph *graph, tb_value weights, int64_t depth_axes, tb_dtype dtype) {
    const tbi_node *node = tbi_node_of(graph, weights);
    if (graph->status != TB_OK)
        return TB_NO_VALUE;
    int64_t panel = tbi_panel_columns(dtype), last = node->shape.rank - 1;
    int64_t panels = tbi_ceil_div(node->shape.dims[last], panel), order[TBI_MAX_RANK];
    int64_t first = last - depth_axes;
    tbi_shape split = node->shape;
    split.dims[last] = panels;
    split.dims[split.rank++] = panel;
    for (int64_t i = 0; i < split.rank; i++)
        order[i] = i < first || i > last ? i : i == first ? last : i - 1;
    weights = tbi_reshape(graph, tbi_pad_to(graph, weights, last, panels * panel), split);
    return tbi_dense(graph, tbi_cast(graph, tbi_permute(graph, weights, order), dtype));
}

/* Weights as (stored - zero) * scale. The last two are f32 vectors over the columns, or absent. */
typedef struct stored_form {
    tb_value stored, zero, scale;
} stored_form;

/* `x` as an f32 vector, if it changes along no other axis. */
static tb_value column_vector(tb_graph *graph, tb_value x, int64_t axis) {
    tbi_view view;
    tb_value source = tbi_source(graph, x, &view);
    for (int64_t i = 0; i < view.shape.rank; i++)
        if (i != axis && view.shape.dims[i] > 1 && view.strides[i])
            return TB_NO_VALUE;
    tbi_view vector = {{1, {view.shape.dims[axis]}}, {view.strides[axis]}, view.offset};
    return tbi_cast(graph, tbi_view_of(graph, source, &vector), TB_F32);
}

/* What the weights are cast or dequantized from, or else the weights themselves. */
static stored_form stored_form_of(tb_graph *graph, tb_value weights, int64_t axis) {
    tbi_view view;
    const tbi_node *node = tbi_node_of(graph, tbi_source(graph, weights, &view));
    if (node->op == OP_CAST && node->dtype == TB_F32)
        return (stored_form){tbi_view_of(graph, node->inputs[0], &view)};
    if (node->op != OP_DEQUANTIZE)
        return (stored_form){weights};
    const stored_form form = {
        tbi_view_of(graph, node->inputs[TBI_DATA], &view),
        column_vector(graph, tbi_view_of(graph, node->inputs[TBI_ZERO_POINT], &view), axis),
        column_vector(graph, tbi_view_of(graph, node->inputs[TBI_SCALE], &view), axis)};
    return form.zero && form.scale ? form : (stored_form){weights};
}

/* [panels, 2, panel]: the zeros, and then the scales. */
static tb_value pack_factors(tb_graph *graph, const stored_form *form, int64_t columns) {
    tb_value rows[] = {form->zero, form->scale};
    tbi_shape row = TBI_SHAPE(1, columns);
    for (int i = 0; i < 2; i++)
        rows[i] = tbi_expand(
            graph, rows[i] ? rows[i] : tbi_number(graph, TB_F32, (tbi_scalar){.f = i}, false),
            &row);
    return tbi_pack_panels(graph, tbi_concat(graph, TB_F32, 2, rows, 0), 1, TB_F32);
}

tb_dtype tbi_keep_narrow(tb_graph *graph, tb_value *operands, int64_t axis) {
    const tbi_node *weights = tbi_node_of(graph, operands[TBI_WEIGHTS]);
    const tb_dtype wide = tbi_gemm_dtype(weights->dtype);
    if (wide != TB_F32 || !weights->constant || weights->count < LEAST_NARROW)
        return wide;
    stored_form form = stored_form_of(graph, operands[TBI_WEIGHTS], axis);
    if (!tbi_simd_in_use()->widen[tbi_node_of(graph, form.stored)->dtype])
        form = (stored_form){operands[TBI_WEIGHTS]};
    const tb_dtype dtype = tbi_node_of(graph, form.stored)->dtype;
    if (!tbi_simd_in_use()->widen[dtype])
        return wide;
    operands[TBI_WEIGHTS] = form.stored;
    operands[TBI_WEIGHT_FACTORS] = pack_factors(graph, &form, weights->shape.dims[axis]);
    return dtype;
}

tbi_panels tbi_panels_of(tbi_draft *draft) {
    tb_dtype dtype = tbi_operand_dtype(draft, TBI_WEIGHTS);
    tbi_panels panels = {.start = tbi_start_of(draft, TBI_WEIGHTS),
                         .size = (int64_t)tb_dtype_size(dtype),
                         .widen = tbi_simd_in_use()->widen[dtype]};
    if (panels.widen)
        panels.factors = tbi_start_of(draft, TBI_WEIGHT_FACTORS);
    return panels;
}
