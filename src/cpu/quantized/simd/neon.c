/* The quantized micro-kernels for NEON with its dot product, which most cores since 2018 have. */
#include "cpu/quantized/simd/simd.h"

#ifdef __aarch64__
/* The rest of the library may be built for any AArch64. */
#ifndef __ARM_FEATURE_DOTPROD
#ifdef __clang__
#define TARGET __attribute__((target("dotprod")))
#else
#define TARGET __attribute__((target("arch=armv8.2-a+dotprod")))
#endif
#endif
#include "cpu/simd/neon.h"

#include "cpu/quantized/simd/bytes.h"

#define TILE_ROWS 6
#define TILE_PANELS 1
#define COARSE_ROWS 4
#define SIGNED_CODES true

/* Older versions of Clang hide the intrinsic from a function that has only the attribute. */
INLINE ivec dot(ivec sum, ivec a, ivec b) {
    __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
    return sum;
}

INLINE void store_saturated(void *to, const vec *x, bool is_signed) {
    const int16x8_t low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[0])), vcvtnq_s32_f32(x[1]));
    const int16x8_t high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(x[2])), vcvtnq_s32_f32(x[3]));
    if (is_signed)
        vst1q_s8(to, vqmovn_high_s16(vqmovn_s16(low), high));
    else
        vst1q_u8(to, vqmovun_high_s16(vqmovun_s16(low), high));
}

#include "cpu/quantized/simd/dot_kernels.h"

const tbi_quantized_simd tbi_quantized_neon = {.name = "neon", DOT_KERNELS};
#endif
