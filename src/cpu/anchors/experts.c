/* The grouped product of a mixture of experts: the matmul's GEMM, run once for each group that has
 * rows, on those rows alone. */
#include "cpu/anchors/gemm.h"

typedef struct experts {
    tbi_gemm gemm;
    int64_t groups, group_bytes; /* of weights */
    tbi_start ends;
    tbi_scratch wanted; /* a flag for each row */
} experts;

/* Weights that are an input are packed in each run, all of them. For few rows, the decomposition
 * does better by reading only those that it needs. */
static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target;
    const tbi_node *weights = tbi_node_of(graph, node->inputs[TBI_WEIGHTS]);
    return weights->constant || node->shape.dims[0] > weights->shape.dims[0] ? 1 : -1;
}

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    tb_value product[TBI_MAX_ROLES] = {operands[TBI_DATA], operands[TBI_WEIGHTS]};
    tbi_cpu_matmul.pack(target, graph, attr, product);
    operands[TBI_DATA] = product[TBI_DATA];
    operands[TBI_WEIGHTS] = product[TBI_WEIGHTS];
    operands[TBI_GROUP_ENDS] = tbi_dense(graph, operands[TBI_GROUP_ENDS]);
    operands[TBI_GROUP_FACTORS] = product[TBI_WEIGHT_FACTORS];
}

static void mark_rows(atomic_bool *wanted, int64_t first, int64_t end, bool value) {
    for (int64_t row = first; row < end; row++)
        atomic_store_explicit(&wanted[row], value, memory_order_relaxed);
}

static void run_experts(const void *state, void *const *args, int threads) {
    const experts *e = state;
    const int64_t *ends = (const int64_t *)tbi_start_in(e->ends, args), rows = e->gemm.rows;
    atomic_bool *wanted = (atomic_bool *)tbi_scratch_part(&e->wanted, args, 0);
    mark_rows(wanted, 0, rows, false);
    for (int64_t group = 0, first = 0; first < rows; group++) {
        const int64_t end = group == e->groups - 1 ? rows : tbi_min(ends[group], rows);
        if (end <= first)
            continue;
        tbi_gemm gemm = e->gemm;
        gemm.weights.start.offset += group * e->group_bytes;
        gemm.cycles *= (double)(end - first) / (double)rows;
        mark_rows(wanted, first, end, true);
        tbi_run_gemm(&gemm, args, threads, wanted);
        mark_rows(wanted, first, end, false);
        first = end;
    }
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    /* The GEMM looks for its operands in the roles of a matmul. */
    tbi_access operands[] = {kernel->operands[TBI_DATA], kernel->operands[TBI_WEIGHTS],
                             kernel->operands[kernel->operand_count - 1]};
    tbi_kernel product = *kernel;
    product.operands = operands;
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    experts e = {.gemm = tbi_gemm_of_matmul(plan, &product),
                 .groups = operands[TBI_WEIGHTS].view.shape.dims[0],
                 .ends = tbi_start_of(&draft, TBI_GROUP_ENDS)};
    e.wanted = tbi_scratch_for(&draft, 1, e.gemm.rows * (int64_t)sizeof(atomic_bool));
    draft.kernel = &product;
    TBI_TRY(tbi_prepare_gemm(&draft, target->threads, &e.gemm));
    e.group_bytes = operands[TBI_WEIGHTS].view.strides[0] * e.gemm.weights.size;
    return tbi_draft_finish(&draft, "grouped_matmul", run_experts, &e, sizeof e);
}

const tbi_impl tbi_cpu_grouped_matmul = {
    "grouped_matmul", OP_GROUPED_MATMUL, true, cost, pack, emit};
