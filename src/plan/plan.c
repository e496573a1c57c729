#include "plan/plan.h"

#include <stdlib.h>

#include "base/deadline.h"

int tbi_plan_add_buffer(tbi_plan *plan, tbi_buffer_kind kind, tb_dtype dtype, int64_t count) {
    tbi_buffer buffer = {.kind = kind, .dtype = dtype, .count = count};
    return TBI_APPEND(&plan->arena, plan->buffers, buffer) == TB_OK ? plan->buffers.count - 1 : -1;
}

tb_status tbi_plan_add_step(tbi_plan *plan, const tbi_step *step) {
    TBI_TRY(tbi_deadline_status());
    const tbi_step_arg *args =
        tbi_arena_copy(&plan->arena, step->args, (size_t)step->arg_count * sizeof *args);
    tbi_step *added = TBI_PUSH(&plan->arena, plan->steps);
    if (plan->arena.failed || !added)
        return tbi_out_of_memory();
    *added = *step;
    added->args = args;
    return TB_OK;
}

int tbi_plan_add_constant(tbi_plan *plan, tb_value value) {
    const tbi_node *node = tbi_node_of(plan->graph, value);
    int buffer =
        value ? tbi_plan_add_buffer(plan, TBI_BUFFER_CONSTANT, node->dtype, node->count) : -1;
    if (buffer >= 0)
        plan->buffers.items[buffer].index = value;
    return buffer;
}

tb_value tbi_plan_constant(const tbi_plan *plan, int buffer) {
    const tbi_buffer *b = &plan->buffers.items[buffer];
    return b->kind == TBI_BUFFER_CONSTANT ? b->index : TB_NO_VALUE;
}

bool tbi_is_whole(const tbi_plan *plan, const tbi_access *access) {
    return access->view.offset == 0 && tbi_view_is_dense(&access->view) &&
           tbi_shape_count(&access->view.shape) == plan->buffers.items[access->buffer].count;
}

bool tbi_is_private(const tbi_plan *plan, int buffer) {
    const tbi_buffer *b = &plan->buffers.items[buffer];
    return b->kind == TBI_BUFFER_SCRATCH && b->reads == 1;
}

bool tbi_records_can_fault(const tbi_plan *plan, int buffer) {
    const tbi_buffer *records = &plan->buffers.items[buffer];
    for (int64_t i = 0; i < tbi_buffer_bytes(records) / (int64_t)sizeof(tbi_fault); i++)
        if (plan->fault_sites.items[records->index + i].possible)
            return true;
    return false;
}

static void own_string(tbi_plan *plan, const char **string) {
    if (*string)
        *string = tbi_arena_copy(&plan->arena, *string, strlen(*string) + 1);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies nest */
size_t tbi_plan_bytes(const tbi_plan *plan) {
    size_t bytes =
        sizeof *plan + tbi_arena_bytes(&plan->arena) + tbi_arena_bytes(&plan->descriptions);
    for (int i = 0; i < plan->bodies.count; i++)
        bytes += tbi_plan_bytes(plan->bodies.items[i]);
    return bytes + (plan->graph ? tbi_arena_bytes(&plan->graph->arena) : 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
tb_status tbi_plan_strip(tbi_plan *plan) {
    for (int i = 0; i < plan->fault_sites.count; i++) {
        own_string(plan, &plan->fault_sites.items[i].origin.label);
        own_string(plan, &plan->fault_sites.items[i].origin.message);
    }
    for (int i = 0; i < plan->steps.count; i++) {
        plan->steps.items[i].kernel_count = 0;
        plan->steps.items[i].source = NULL;
    }
    memset(&plan->kernels, 0, sizeof plan->kernels);
    tbi_arena_free(&plan->descriptions);
    tb_graph_free(plan->graph);
    plan->graph = NULL;
    for (int i = 0; i < plan->bodies.count; i++)
        TBI_TRY(tbi_plan_strip(plan->bodies.items[i]));
    return plan->arena.failed ? tbi_out_of_memory() : TB_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
void tbi_plan_free(tbi_plan *plan) {
    if (!plan)
        return;
    for (int i = 0; i < plan->bodies.count; i++)
        tbi_plan_free(plan->bodies.items[i]);
    tb_graph_free(plan->graph);
    tbi_arena_free(&plan->descriptions);
    tbi_arena_free(&plan->arena);
    free(plan);
}
