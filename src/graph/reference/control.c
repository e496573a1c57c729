#include "graph/reference/control.h"

#include "base/deadline.h"
#include "base/ints.h"

static size_t bytes_of(const tbi_node *node) {
    return (size_t)node->count * tb_dtype_size(node->dtype);
}

static size_t offset_of_result(const tbi_node *node, int64_t index) {
    int64_t offset = sizeof(int64_t);
    for (int i = 0; i < index; i++)
        offset += tbi_round_up((int64_t)bytes_of(tbi_output_node(tbi_body(node, 0), i)), 8);
    return (size_t)offset;
}

size_t tbi_control_bytes(const tbi_node *node) {
    return offset_of_result(node, tbi_result_count(node));
}

/* The dense elements of a body's inputs and outputs. */
typedef struct call {
    const tbi_reference_task *task;
    const uint64_t *params;
    void **inputs, **outputs;
    tb_value *values;
} call;

static tb_status run_body(const call *c, int index) {
    const tb_graph *body = tbi_body(c->task->node, index);
    for (int i = 0; i < body->outputs.count; i++)
        c->values[i] = body->outputs.items[i].value;
    TBI_TRY(tbi_deadline_status());
    return tbi_reference_run(body, (const void *const *)c->inputs, c->params, body->outputs.count,
                             c->values, c->outputs);
}

static void copy_carried(const tbi_node *node, void *const *to, void *const *from) {
    for (int i = 0; i < tbi_result_count(node); i++)
        memcpy(to[i], from[i], bytes_of(tbi_output_node(tbi_body(node, 0), i)));
}

static tb_status run_loop(const call *c, int64_t *made) {
    const tbi_node *node = c->task->node;
    int64_t *trip = c->inputs[0];
    const int64_t most = *trip;
    copy_carried(node, c->outputs, c->inputs + 1);
    for (*trip = 0; *trip < most; ++*trip) {
        if (node->attr.control.has_condition && !*(const uint8_t *)c->inputs[1])
            break;
        TBI_TRY(run_body(c, 0));
        copy_carried(node, c->inputs + 1, c->outputs);
    }
    *made = *trip;
    return TB_OK;
}

tb_status tbi_reference_control(const tbi_reference_task *task, const uint64_t *params) {
    const tbi_node *node = task->node;
    if (node->op == OP_PROJECTION) {
        const tbi_operand *all = &task->in[0];
        memcpy(task->out, (const char *)all->data + offset_of_result(all->node, node->attr.index),
               bytes_of(node));
        return TB_OK;
    }
    const int results = tbi_result_count(node);
    const call c = {task, params, TBI_NEW(task->arena, void *, node->input_count),
                    TBI_NEW(task->arena, void *, results), TBI_NEW(task->arena, tb_value, results)};
    TBI_TRY(tbi_memory_status(c.inputs && c.outputs && c.values));
    for (int i = 0; i < node->input_count; i++) {
        c.inputs[i] = tbi_arena_alloc(task->arena, bytes_of(task->in[i].node), 1);
        TBI_TRY(c.inputs[i] ? tbi_reference_read(task->in[i], c.inputs[i]) : tbi_out_of_memory());
    }
    for (int i = 0; i < results; i++)
        c.outputs[i] = (char *)task->out + offset_of_result(node, i);
    int64_t *own = task->out;
    if (node->op == OP_LOOP)
        return run_loop(&c, own);
    *own = *(const uint8_t *)c.inputs[0] != 0;
    return run_body(&c, !*own);
}
