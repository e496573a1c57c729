/* Determinants and linear systems. One block at most works on a matrix. */
#include "gpu/anchors/anchors.h"

enum { ELEMENTS_EACH = 16 }; /* of a thread, as far as a block has threads */

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const int64_t *dims = kernel->operands[TBI_DATA].view.shape.dims;
    const int64_t rows = tbi_range_top(target, dims[1]), width = tbi_range_top(target, dims[2]);
    const int64_t sides = tbi_range_top(target, dims[2] - dims[1]);
    const int64_t wanted = tbi_power_above(rows * width / ELEMENTS_EACH);
    const int threads = tbi_gpu_threads(target, tbi_min(tbi_max(wanted, 128), 1024));
    const int64_t team = tbi_min(wanted, threads), across = tbi_min(team, 32);
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "solve");
    tbi_gpu_open(&s);
    tbi_gpu_define_real(&s, node->dtype);
    tbi_gpu_strided_operand(&s, "x", TBI_DATA);
    tbi_gpu_buffer(
        &s, "work",
        tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, node->dtype, dims[0] * dims[1] * dims[2]), 0,
        true);
    tbi_gpu_buffer(&s, "result", kernel->result, 0, true);
    tbi_gpu_define_size(&s, "MATRICES", dims[0]);
    tbi_gpu_define_size(&s, "ROWS", dims[1]);
    tbi_gpu_define_size(&s, "WIDTH", dims[2]);
    TBI_GPU_DEFINE(&s, {"TEAM", team}, {"TRIANGULAR", node->attr.solve.triangular},
                   {"ACROSS", tbi_min(across, tbi_power_above(width / 4))},
                   {"ACROSS_SIDES", tbi_min(across, tbi_power_above(sides / 4))});
    return tbi_gpu_launch(&s, "kernels/solve.cl", tbi_ceil_div(dims[0], threads / team), threads);
}

const tbi_impl tbi_gpu_solve = {"solve", OP_SOLVE, false, tbi_gpu_streaming_cost, NULL, emit};
