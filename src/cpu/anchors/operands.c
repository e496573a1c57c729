/* How anchors prepare and address their operands. */
#include "cpu/anchors/anchors.h"

double tbi_cost_of_general(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target, (void)graph, (void)node;
    return 1;
}

void tbi_pack_dense(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    for (int role = 0; operands[role]; role++)
        operands[role] = tbi_dense(graph, operands[role]);
}

tb_value tbi_with_dense_rows(tb_graph *graph, tb_value x, tb_dtype dtype) {
    tbi_view view;
    tbi_source(graph, x, &view);
    int64_t last = view.shape.rank - 1;
    if (last < 0 || (tbi_node_of(graph, x)->dtype == dtype && view.strides[last] == 1))
        return x;
    tb_value distinct = tbi_unbroadcast(graph, x, 1);
    return tbi_expand(graph, tbi_dense(graph, tbi_cast(graph, distinct, dtype)), &view.shape);
}

tb_dtype tbi_operand_dtype(const tbi_draft *draft, int role) {
    return draft->plan->buffers.items[draft->kernel->operands[role].buffer].dtype;
}

tbi_start tbi_start_of(tbi_draft *draft, int role) {
    const tbi_access *access = &draft->kernel->operands[role];
    int64_t size = (int64_t)tb_dtype_size(tbi_operand_dtype(draft, role));
    return (tbi_start){tbi_buffer_slot(draft, access->buffer), access->view.offset * size};
}

tbi_image_steps tbi_image_steps_of(const tbi_view *view) {
    tbi_image_steps steps = {.batch = view->strides[0]};
    int64_t spatial = view->shape.rank - 2;
    for (int64_t i = 0; i < spatial; i++)
        steps.spatial[3 - spatial + i] = view->strides[1 + i];
    return steps;
}

const tbi_view *tbi_leading_axes(tbi_plan *plan, tbi_view view, int64_t dropped) {
    view = tbi_view_leading(&view, view.shape.rank - dropped);
    return tbi_arena_copy(&plan->arena, &view, sizeof view);
}
