/* The CPU back end: its tables of kernels and of merges. */
#include "cpu/anchors/anchors.h"
#include "cpu/loop/program.h"
#include "cpu/quantized/quantized.h"
#include "plan/merge.h"

static const tbi_impl *const impls[] = {&tbi_cpu_matmul,
                                        &tbi_cpu_conv,
                                        &tbi_cpu_depthwise,
                                        &tbi_cpu_grouped,
                                        &tbi_cpu_pool,
                                        &tbi_cpu_recurrent,
                                        &tbi_cpu_scan,
                                        &tbi_cpu_argsort,
                                        &tbi_cpu_nms,
                                        &tbi_cpu_roi,
                                        &tbi_cpu_fft,
                                        &tbi_cpu_solve,
                                        &tbi_cpu_grouped_matmul,
                                        &tbi_cpu_scatter,
                                        &tbi_cpu_spread,
                                        &tbi_cpu_winograd,
                                        &tbi_cpu_winograd_1d,
                                        &tbi_cpu_attention,
                                        &tbi_cpu_int8_matmul,
                                        &tbi_cpu_int8_conv,
                                        &tbi_cpu_int8_depthwise,
                                        &tbi_cpu_block_matmul,
                                        NULL};

extern const tbi_merge tbi_cpu_chain;
static const tbi_merge *const merges[] = {&tbi_cpu_chain, NULL};

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    TBI_TRY(tbi_simd_status());
    if (kernel->anchor)
        return kernel->anchor->impl->emit(target, plan, kernel);
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    return kernel->length > 1 ? tbi_emit_reduction(&draft) : tbi_emit_elementwise(&draft);
}

const tbi_backend tbi_cpu_backend = {impls, merges, emit};
