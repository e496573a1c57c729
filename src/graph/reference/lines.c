/* Reference results of the ops that work along axes. */
#include <math.h>
#include <stdlib.h>

#include "graph/reference/task.h"

tbi_scalar tbi_reference_combine(int64_t op, tb_dtype dtype, tbi_scalar total, tbi_scalar x) {
    static const tbi_op steps[] = {
        [TB_SUM] = OP_ADD, [TB_PROD] = OP_MUL, [TB_MAX] = OP_MAXIMUM, [TB_MIN] = OP_MINIMUM};
    if (op == TB_REDUCE_NONE)
        return x;
    tb_dtype wide = tbi_is_float(dtype) ? TB_F64 : dtype;
    return tbi_reference_scalar(steps[op], wide, wide, (tbi_scalar[]){total, x});
}

void tbi_reference_reduce(const tbi_task *task) {
    const tbi_node *node = task->node, *x = task->in[0].node;
    tbi_view kept = tbi_view_dense(&x->shape), reduced = kept;
    kept.shape = node->shape;
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (!(node->attr.reduce.axes >> axis & 1))
            reduced.shape.dims[axis] = 1;
    int64_t length = tbi_shape_count(&reduced.shape), op = node->attr.reduce.op;
    reduced = length ? tbi_view_coalesce(&reduced) : reduced;
    for (int64_t i = 0; i < node->count; i++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)op, x->dtype);
        int64_t first = tbi_view_at(&kept, i);
        for (int64_t j = 0; j < length; j++)
            total = tbi_reference_combine(
                op, x->dtype, total,
                tbi_operand_get(&task->in[0], first + tbi_view_at(&reduced, j)));
        tbi_task_put(task, i, total);
    }
}

void tbi_reference_scan(const tbi_task *task) {
    const tbi_node *node = task->node;
    tbi_lines lines = tbi_lines_of(node, node->attr.along.axis);
    for (int64_t line = 0; line < lines.outer * lines.inner; line++) {
        tbi_scalar total = tbi_reduce_identity((tb_reduce_op)node->attr.along.op, node->dtype);
        for (int64_t j = 0; j < lines.length; j++) {
            int64_t i = tbi_line_index(lines, line, j);
            total = tbi_reference_combine(node->attr.along.op, node->dtype, total,
                                          tbi_operand_get(&task->in[0], i));
            tbi_task_put(task, i, total);
        }
    }
}

typedef struct ranked {
    uint64_t key;
    int64_t index;
} ranked;

/* A number that orders as the value does, with the zeros equal and NaN last. */
static uint64_t key_of(tb_dtype dtype, tbi_scalar x) {
    const uint64_t top = (uint64_t)1 << 63;
    if (!tbi_is_float(dtype))
        return tbi_is_signed(dtype) ? x.u ^ top : x.u;
    return isnan(x.f) ? UINT64_MAX : x.f < 0 ? ~x.u : x.u | top;
}

static int compare_ranked(const void *left, const void *right) {
    const ranked *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void tbi_reference_argsort(const tbi_task *task) {
    const tbi_operand *x = &task->in[0];
    tbi_lines lines = tbi_lines_of(task->node, task->node->attr.along.axis);
    ranked *order = TBI_NEW(task->arena, ranked, lines.length);
    for (int64_t line = 0; order && line < lines.outer * lines.inner; line++) {
        for (int64_t j = 0; j < lines.length; j++) {
            uint64_t key =
                key_of(x->node->dtype, tbi_operand_get(x, tbi_line_index(lines, line, j)));
            order[j] = (ranked){task->node->attr.along.descending ? ~key : key, j};
        }
        qsort(order, (size_t)lines.length, sizeof *order, compare_ranked);
        for (int64_t j = 0; j < lines.length; j++)
            tbi_task_put(task, tbi_line_index(lines, line, j), (tbi_scalar){.i = order[j].index});
    }
}

void tbi_reference_softmax_line(tbi_scalar *values, int64_t count) {
    double greatest = -INFINITY, sum = 0;
    for (int64_t j = 0; j < count; j++)
        greatest = fmax(greatest, values[j].f);
    for (int64_t j = 0; j < count; j++) {
        values[j].f = exp(values[j].f - greatest);
        sum += values[j].f;
    }
    for (int64_t j = 0; j < count; j++)
        values[j].f /= sum;
}

void tbi_reference_softmax(const tbi_task *task) {
    tbi_lines lines = tbi_lines_of(task->node, task->node->attr.along.axis);
    tbi_scalar *values = TBI_NEW(task->arena, tbi_scalar, lines.length);
    for (int64_t line = 0; values && line < lines.outer * lines.inner; line++) {
        for (int64_t j = 0; j < lines.length; j++)
            values[j] = tbi_operand_get(&task->in[0], tbi_line_index(lines, line, j));
        tbi_reference_softmax_line(values, lines.length);
        for (int64_t j = 0; j < lines.length; j++)
            tbi_task_put(task, tbi_line_index(lines, line, j), values[j]);
    }
}
