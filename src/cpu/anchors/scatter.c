/* A task owns a band of columns of one outer index, and applies their updates in order. */
#include <string.h>

#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/loop/copy.h"
#include "cpu/loop/routines.h"

enum { BAND = 256 };

typedef struct scatter {
    tbi_along along;
    int64_t update_count, size, bands; /* updates along the axis, and bytes an element */
    tbi_start input, indices, updates;
    int out, fault;
    bool wide_indices, in_place;
    tb_dtype summed;           /* the dtype, if it adds */
    bool by_rows;              /* all columns share one index, and the operand has only that */
    tbi_routine join;          /* NULL to replace */
    tbi_routine widen, narrow; /* for halves */
} scatter;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target;
    const tb_value shared = tbi_unbroadcast(graph, operands[TBI_INDICES], 0);
    const tbi_shape *distinct = &tbi_node_of(graph, shared)->shape;
    if (tbi_shape_span(distinct, attr->along.axis + 1, distinct->rank) == 1) {
        tbi_shape rows = tbi_node_of(graph, operands[TBI_INDICES])->shape;
        for (int64_t i = attr->along.axis + 1; i < rows.rank; i++)
            rows.dims[i] = 1;
        operands[TBI_INDICES] = tbi_expand(graph, shared, &rows);
    }
    operands[TBI_UPDATES] =
        tbi_cast(graph, operands[TBI_UPDATES], tbi_node_of(graph, operands[TBI_DATA])->dtype);
    for (int i = 0; i < 3; i++)
        operands[i] = tbi_dense(graph, operands[i]);
}

static inline void update(const scatter *s, int64_t count, char *out, const char *updates) {
    /* Histograms and overlapping frames add single elements, for which a call costs too much. */
    if (count == 1 && s->summed == TB_I64) {
        *(uint64_t *)out += *(const uint64_t *)updates;
    } else if (count == 1 && s->summed == TB_F32) {
        *(float *)out += *(const float *)updates;
    } else if (!s->join) {
        memcpy(out, updates, (size_t)(count * s->size));
    } else if (!s->widen) {
        tbi_apply(s->join, count, out, out, updates);
    } else {
        float a[BAND], b[BAND];
        tbi_apply(s->widen, count, a, out, NULL);
        tbi_apply(s->widen, count, b, updates, NULL);
        tbi_apply(s->join, count, a, a, b);
        tbi_apply(s->narrow, count, out, a, NULL);
    }
}

static int64_t index_at(const scatter *s, const void *indices, int64_t at) {
    return s->wide_indices ? ((const int64_t *)indices)[at] : ((const int32_t *)indices)[at];
}

static void scatter_band(const void *context, int64_t task, int worker) {
    (void)worker;
    const tbi_step_run *run = context;
    const scatter *s = run->state;
    int64_t length = s->along.length, inner = s->along.inner, outer = task / s->bands;
    int64_t column = task % s->bands * BAND, columns = tbi_min(BAND, inner - column);
    int64_t start = (outer * length * inner + column) * s->size;
    char *out = (char *)run->args[s->out] + start;
    const char *indices = tbi_start_in(s->indices, run->args);
    const char *updates = tbi_start_in(s->updates, run->args);
    if (!s->in_place)
        tbi_copy_block((int)s->size, length, columns, (tbi_block){out, inner, 1},
                       (tbi_block){(void *)(tbi_start_in(s->input, run->args) + start), inner, 1});
    for (int64_t u = 0; u < s->update_count; u++) {
        int64_t row = outer * s->update_count + u, at = row * inner + column;
        /* Neighbours with one index go together. */
        for (int64_t c = 0, end = s->by_rows ? columns : 1; c < columns; c = end++) {
            int64_t index = index_at(s, indices, s->by_rows ? row : at + c);
            while (end < columns && index_at(s, indices, at + end) == index)
                end++;
            int64_t position = index < 0 ? index + length : index;
            if (position < 0 || position >= length)
                tbi_raise(run->args[s->fault], TBI_FAULT_ELEMENT, index);
            else
                update(s, end - c, out + (position * inner + c) * s->size,
                       updates + (at + c) * s->size);
        }
    }
}

static void run_scatter(const void *state, void *const *args, int threads) {
    const scatter *s = state;
    double cycles =
        (double)(s->along.outer * s->along.inner) *
        ((s->in_place ? 0 : 0.3 * (double)s->along.length) + 4.0 * (double)s->update_count);
    tbi_parallel(tbi_threads_for(threads, cycles), s->along.outer * s->bands, scatter_band,
                 &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    (void)target;
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    int64_t axis = node->attr.along.axis, op = node->attr.along.op;
    scatter s = {.along = tbi_along_axis(&node->shape, axis),
                 .update_count = kernel->operands[TBI_INDICES].view.shape.dims[axis],
                 .size = (int64_t)tb_dtype_size(node->dtype),
                 .summed = op == TB_SUM ? node->dtype : TB_DTYPE_NONE,
                 .wide_indices = tbi_operand_dtype(&draft, TBI_INDICES) == TB_I64,
                 .in_place = kernel->result == kernel->operands[TBI_DATA].buffer};
    s.by_rows = tbi_along_axis(&kernel->operands[TBI_INDICES].view.shape, axis).inner == 1;
    s.bands = tbi_ceil_div(s.along.inner, BAND);
    s.input = tbi_start_of(&draft, TBI_DATA);
    s.indices = tbi_start_of(&draft, TBI_INDICES);
    s.updates = tbi_start_of(&draft, TBI_UPDATES);
    s.out = tbi_buffer_slot(&draft, kernel->result);
    s.fault = tbi_buffer_slot(&draft, kernel->fault);
    if (op != TB_REDUCE_NONE)
        s.join = tbi_routine_of(tbi_op_of_reduction(op), tbi_compute_dtype(node->dtype));
    if (tbi_is_half(node->dtype)) {
        s.widen = tbi_cast_routine(node->dtype, TB_F32);
        s.narrow = tbi_cast_routine(TB_F32, node->dtype);
    }
    return tbi_draft_finish(&draft, "scatter", run_scatter, &s, sizeof s);
}

const tbi_impl tbi_cpu_scatter = {"scatter", OP_SCATTER, false, tbi_cost_of_general, pack, emit};
