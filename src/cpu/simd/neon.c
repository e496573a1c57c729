/* The f32 micro-kernels for NEON. */
#include "cpu/simd/simd.h"

#ifdef __aarch64__
#include "cpu/simd/neon.h"

#include "cpu/simd/kernels.h"

#include "cpu/simd/halves.h"
#include "cpu/simd/remainders.h"
#include "cpu/simd/sines.h"

const tbi_simd tbi_simd_neon = {
    .name = "neon", SIMD_HALVES, SIMD_KERNELS, SIMD_REMAINDERS, SIMD_SINES};
#endif
