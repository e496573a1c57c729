/* The quantized micro-kernels for NEON with its dot product, which most cores since 2018 have. */
#include "cpu/quantized/simd/simd.h"

#ifdef __aarch64__
#include "cpu/simd/neon.h"

#include "cpu/quantized/simd/bytes.h"

#define TILE_ROWS 6
#define TILE_PANELS 1
#define COARSE_ROWS 4
#define SIGNED_CODES true

/* The rest of the library is built for any AArch64. GCC and Clang disagree on how one function may
 * then use the intrinsic, but both take this. */
#ifdef __ARM_FEATURE_DOTPROD
#define ALLOW_DOT
#else
#define ALLOW_DOT ".arch armv8.2-a+dotprod\n"
#endif

INLINE ivec dot(ivec sum, ivec a, ivec b) {
    __asm__(ALLOW_DOT "sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(a), "w"(b));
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
