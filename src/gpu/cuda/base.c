#include "gpu/cuda/base.h"

#include "gpu/sizing.h"

bool tbi_suits_tensor_cores(const tbi_target *target, tb_dtype dtype) {
    /* Six products of bf16 beat one of f32 only where tensor cores are that much faster. */
    bool takes_f32 = target->precision == TB_PRECISION_TF32 || target->device->has_wgmma;
    return target->device->has_mma && (tbi_is_half(dtype) || (dtype == TB_F32 && takes_f32));
}

bool tbi_takes_bytes(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    return tbi_is_narrow_product(graph, node) &&
           (node->dtype == TB_I32 ? target->device->has_mma : tbi_has_fp8(target->device));
}

int tbi_cuda_kind(tb_dtype dtype) {
    static const int kinds[TBI_DTYPE_COUNT] = {
        [TB_F16] = 1, [TB_BF16] = 2, [TB_U8] = 3, [TB_I8] = 4, [TB_F8_E4M3] = 5, [TB_F8_E5M2] = 6};
    return kinds[dtype];
}

void tbi_cuda_begin(tbi_gpu_source *s, const tbi_job *job, const char *name, tb_dtype dtype) {
    tbi_gpu_begin(s, job->target, job->plan, job->kernel, name ? name : "kernel");
    tbi_gpu_define(s, "OPERAND", tbi_cuda_kind(dtype));
    if (tbi_is_fp8(dtype))
        tbi_gpu_define(s, "WEIGHT_KIND", tbi_cuda_kind(tbi_operand_dtype(job, TBI_WEIGHTS)));
    tbi_gpu_include(s, "cuda/base.cuh");
}

static bool can_turn(const tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_impl *impl = kernel->anchor ? kernel->anchor->impl : NULL;
    if (impl != &tbi_tensor_conv && impl != &tbi_tensor_matmul && impl != &tbi_tensor_depthwise &&
        impl != &tbi_tensor_attention)
        return false;
    const tbi_buffer *input = &plan->buffers.items[kernel->operands[TBI_DATA].buffer];
    return input->count + kernel->anchor->count > 8 << 20;
}

void tbi_define_order(tbi_gpu_source *s) {
    const tbi_buffer *weights = &s->plan->buffers.items[s->kernel->operands[TBI_WEIGHTS].buffer];
    tbi_gpu_define(s, "CONSTANT_WEIGHTS", weights->kind == TBI_BUFFER_CONSTANT);
    const tbi_plan *plan = s->plan;
    const tbi_step *before = plan->steps.count ? &plan->steps.items[plan->steps.count - 1] : NULL;
    s->backwards = before && !before->backwards && can_turn(plan, s->kernel);
    tbi_gpu_define_size(s, "BACKWARDS", s->backwards);
}

int64_t tbi_most_panel(const tbi_target *target, int64_t tile_bytes) {
    return tbi_max(1, target->device->cache / 3 / tile_bytes);
}

int64_t tbi_dividing_panel(int64_t tiles, int64_t most) {
    int64_t panel = tbi_min(tiles, most);
    while (tiles % panel)
        panel--;
    return panel;
}

int64_t tbi_shared_share(const tbi_target *target, int blocks_a_core) {
    return (target->device->max_shared + 1024) / blocks_a_core - 1024;
}

tb_status tbi_make_spread_step(tbi_gpu_source *s, const char *file, const tbi_variant *variant,
                               int64_t blocks, int64_t threads, int64_t shared, tbi_step *step) {
    const tbi_properties *device = s->target->device;
    const int64_t blocks_a_core = tbi_ceil_div(blocks, device->cores);
    tbi_gpu_define(s, "SHARED_BYTES", shared);
    tbi_gpu_include(s, file);
    /* A short kernel gains more from leaving the next one room to start. */
    if (device->overlaps_launches && variant->seconds >= 3e-6 && blocks_a_core <= 3)
        shared = tbi_max(shared, device->max_shared / (blocks_a_core + 1) + 1024);
    tbi_geometry geometry = {
        .grid = {(uint32_t)blocks}, .block = {(uint32_t)threads}, .shared = (uint32_t)shared};
    return tbi_gpu_make_step(s, &geometry, step);
}
