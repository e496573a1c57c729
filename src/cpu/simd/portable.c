/* The f32 micro-kernels for any processor. */
#include "cpu/simd/portable.h"

#include "cpu/simd/kernels.h"

const tbi_simd tbi_simd_portable = {.name = "portable", .rounds_twice = true, SIMD_KERNELS};
