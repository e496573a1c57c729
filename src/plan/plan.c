#include "plan/plan.h"

#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"

int tbi_plan_add_buffer(tbi_plan *plan, tbi_buffer_kind kind, tb_dtype dtype, int64_t count) {
    tbi_buffer *buffer = TBI_PUSH(&plan->arena, plan->buffers);
    if (!buffer)
        return -1;
    *buffer = (tbi_buffer){.kind = kind, .dtype = dtype, .count = count};
    return plan->buffers.count - 1;
}

/* Each element counts once, however often it is read. */
static double bytes_of_access(const tbi_plan *plan, const tbi_access *access) {
    if (access->buffer < 0)
        return 0;
    const tbi_buffer *buffer = &plan->buffers.items[access->buffer];
    int64_t count = 1;
    for (int i = 0; i < access->view.shape.rank; i++)
        if (access->view.strides[i] || access->extent)
            count *= access->view.shape.dims[i];
    return (double)tbi_min(count, buffer->count) * (double)tb_dtype_size(buffer->dtype);
}

static double bytes_of(const tbi_plan *plan, const tbi_kernel *kernel) {
    double bytes = 0;
    for (int i = 0; i < kernel->access_count; i++)
        bytes += bytes_of_access(plan, &kernel->accesses[i]);
    for (int i = 0; kernel->anchor && i < kernel->anchor->input_count; i++)
        bytes += bytes_of_access(plan, &kernel->operands[i]);
    if (kernel->anchor && kernel->result >= 0)
        bytes += (double)kernel->anchor->count * (double)tb_dtype_size(kernel->anchor->dtype);
    return bytes;
}

static void count_work(const tbi_plan *plan, const tbi_kernel *kernel, tbi_step *step) {
    step->flops += kernel->anchor ? 2 * tbi_node_products(kernel->anchor) : 0;
    step->bytes += bytes_of(plan, kernel);
}

tb_status tbi_plan_add_step(tbi_plan *plan, const tbi_kernel *kernel, const tbi_step *step) {
    TBI_TRY(tbi_deadline_status());
    int index = (int)(kernel - plan->kernels.items);
    bool first = !plan->steps.count || plan->steps.items[plan->steps.count - 1].kernel != index;
    const tbi_step_arg *args =
        tbi_arena_copy(&plan->arena, step->args, (size_t)step->arg_count * sizeof *args);
    tbi_step *added = TBI_PUSH(&plan->arena, plan->steps);
    if (plan->arena.failed || !added)
        return tbi_out_of_memory();
    *added = *step;
    added->args = args;
    added->label = kernel->label;
    added->kernel = index;
    if (first)
        count_work(plan, kernel, added);
    return TB_OK;
}

void tbi_plan_absorb(tbi_plan *plan, int count, double spared) {
    tbi_step *step = &plan->steps.items[plan->steps.count - 1];
    step->bytes -= spared;
    while (count--) {
        const tbi_kernel *kernel = &plan->kernels.items[step->kernel + ++step->absorbed];
        count_work(plan, kernel, step);
        const char *both = tbi_arena_printf(&plan->arena, "%s, %s", step->label, kernel->label);
        if (both && *kernel->label)
            step->label = *step->label ? both : kernel->label;
    }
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

bool tbi_plan_ends_with(const tbi_plan *plan, int buffer, const tbi_kernel *kernel) {
    const tbi_buffer *b = &plan->buffers.items[buffer];
    return b->kind == TBI_BUFFER_SCRATCH && b->last_kernel == kernel - plan->kernels.items;
}

void tbi_plan_free(tbi_plan *plan) {
    if (!plan)
        return;
    tb_graph_free(plan->graph);
    tbi_arena_free(&plan->arena);
    free(plan);
}
