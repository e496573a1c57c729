/* The quantized micro-kernels for AVX-512 with VNNI, and for AMX, which changes only one. */
#include "cpu/quantized/simd/simd.h"

#ifdef __x86_64__
#include "cpu/simd/avx512.h"

#include "cpu/quantized/simd/bytes.h"

#define TILE_ROWS 6
#define TILE_PANELS 4
#define COARSE_ROWS 8
#define SIGNED_CODES false

#ifndef EMULATED /* by a test, which supplies this too */
/* With the intrinsic, GCC copies each sum to another register and back. */
INLINE ivec dot(ivec sum, ivec unsigned_bytes, ivec signed_bytes) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(unsigned_bytes), "v"(signed_bytes));
    return sum;
}
#endif

/* The maximum of a NaN is its second operand. A float that is too great for the unsigned conversion
 * gives the greatest u32, and one too low for the signed conversion the least i32. */
INLINE void store_saturated(void *to, const vec *x, bool is_signed) {
    const __m128i bytes =
        is_signed
            ? _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(at_most(without_nans(*x), splat(INT8_MAX))))
            : _mm512_cvtusepi32_epi8(_mm512_cvtps_epu32(_mm512_max_ps(*x, splat(0))));
    memcpy(to, &bytes, sizeof bytes);
}

#include "cpu/quantized/simd/dot_kernels.h"

const tbi_quantized_simd tbi_quantized_avx512 = {.name = "avx512", DOT_KERNELS};

#ifndef EMULATED
#include "cpu/quantized/simd/amx_multiply.h"

const tbi_quantized_simd tbi_quantized_amx = {.name = "amx",
                                              .data_dtype = TB_U8,
                                              .run_steps = AMX_HEIGHT,
                                              .multiply = multiply_with_amx,
                                              QUANTIZED_KERNELS};
#endif
#endif
