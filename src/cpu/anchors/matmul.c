#include "cpu/anchors/gemm.h"

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    const tbi_node *b = tbi_node_of(graph, operands[TBI_WEIGHTS]);
    int64_t batch_axes = b->shape.rank - 2;
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA], tbi_gemm_dtype(b->dtype));
    operands[TBI_WEIGHTS] = tbi_unbroadcast(graph, operands[TBI_WEIGHTS], 2);
    tb_dtype dtype = tbi_keep_narrow(graph, operands, batch_axes + 1);
    tb_value packed = tbi_pack_panels(graph, operands[TBI_WEIGHTS], 1, dtype);
    tbi_shape shape = tbi_node_of(graph, packed)->shape;
    for (int64_t i = 0; i < batch_axes; i++)
        shape.dims[i] = b->shape.dims[i];
    operands[TBI_WEIGHTS] = tbi_expand(graph, packed, &shape);
}

static void find_rows(const tbi_gemm *p, const char *data, int64_t row, int64_t count,
                      const void **inputs) {
    const tbi_view *rows = p->layout;

    for (int64_t r = 0; r < count; r++) {
        int64_t at =
            rows->shape.rank > 1 ? tbi_view_at(rows, row + r) : (row + r) * rows->strides[0];
        inputs[r] = data + at * p->size;
    }
}

static int64_t count_even(const tbi_gemm *p, int64_t row) {
    const tbi_shape *rows = &((const tbi_view *)p->layout)->shape;
    return rows->rank > 1 ? rows->dims[rows->rank - 1] - row % rows->dims[rows->rank - 1] : p->rows;
}

tbi_gemm tbi_gemm_of_matmul(tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_attr *attr = &kernel->anchor->attr;
    const tbi_view *rows = tbi_leading_axes(plan, kernel->operands[TBI_DATA].view, 1);
    tbi_gemm p = {.parts = attr->matmul.batch,
                  .rows = attr->matmul.m,
                  .columns = attr->matmul.n,
                  .taps = attr->matmul.k > 0,
                  .depth = attr->matmul.k,
                  .find_rows = find_rows,
                  .count_even = count_even,
                  .pitch = rows ? rows->strides[tbi_max(rows->shape.rank - 1, 0)] : 0,
                  .layout = rows,
                  .panels = tbi_leading_axes(plan, kernel->operands[TBI_WEIGHTS].view, 3)};
    /* Batches that share their weights are just more rows. */
    if (p.panels && p.panels->shape.rank == 1 && p.panels->strides[0] == 0) {
        p.rows *= p.parts;
        p.parts = 1;
    }
    return p;
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_gemm p = tbi_gemm_of_matmul(plan, kernel);
    return tbi_emit_gemm(&(tbi_draft){.plan = plan, .kernel = kernel}, target->threads, "matmul",
                         &p);
}

const tbi_impl tbi_cpu_matmul = {"matmul", OP_MATMUL, true, tbi_cost_of_general, pack, emit};
