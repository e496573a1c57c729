#include "gpu/dialect.h"

static const tbi_gpu_dialect dialects[] = {
    [TB_DEVICE_CUDA] = {.prelude = "kernels/dialect_cuda.cu",
                        .parameter = "$1 *$2$0",
                        .pointer = "",
                        .restrict_word = "__restrict__ ",
                        .matrices = {"tiles/spelling_mma.cu", .own_m = 2, .copies = true,
                                     .sizes_slabs = true}},
    [TB_DEVICE_METAL] = {.prelude = "kernels/dialect_metal.metal",
                         .parameter = "device $1 *$0 [[buffer($3)]]",
                         .pointer = "",
                         .values = "constant ulong *tb_values [[buffer(30)]]",
                         .value = " const ulong $0 = tb_values[$1];",
                         .last_parameters = "uint3 tb_thread [[thread_position_in_threadgroup]], "
                                            "uint3 tb_block [[threadgroup_position_in_grid]]",
                         .restrict_word = "",
                         .matrices = {"tiles/spelling_simdgroup.metal", .own_m = 1,
                                      .pad_bytes = 16}},
    [TB_DEVICE_OPENCL] = {.prelude = "kernels/dialect_opencl.cl",
                          .parameter = "__global $1 *$2$0_base, ulong $0_bytes",
                          .pointer = " __global $1 *$0 = $0_base + $0_bytes / sizeof($1);",
                          .restrict_word = "restrict "},
};

const tbi_gpu_dialect *tbi_gpu_dialect_of(const tbi_properties *device) {
    return &dialects[device->kind];
}
