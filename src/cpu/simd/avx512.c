/* The f32 micro-kernels for AVX-512. */
#include "cpu/simd/simd.h"

#ifdef __x86_64__
#include "cpu/simd/avx512.h"

#include "cpu/simd/kernels.h"

#include "cpu/simd/halves.h"
#include "cpu/simd/philox.h"
#include "cpu/simd/remainders.h"
#include "cpu/simd/sines.h"

const tbi_simd tbi_simd_avx512 = {
    .name = "avx512", SIMD_HALVES, SIMD_KERNELS, SIMD_PHILOX, SIMD_REMAINDERS, SIMD_SINES};
#endif
