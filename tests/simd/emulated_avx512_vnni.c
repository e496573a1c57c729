/* The quantized kernels of AVX-512, for processors without it. SIMDe 0.7 lacks the conversions. */
#ifdef __x86_64__
#include "emulated_avx512.h"

#include <math.h>
#include <simde/x86/avx512/cvts.h>
#include <simde/x86/avx512/dpbusd.h>

typedef uint32_t words __attribute__((vector_size(64)));

static simde__m512i converted(simde__m512 x, bool is_signed) {
    words result = {0};
    for (int i = 0; i < 16; i++) {
        const float whole = nearbyintf(x[i]);
        if (is_signed)
            result[i] = (uint32_t)(fabsf(whole) < 0x1p31f ? (int32_t)whole : INT32_MIN);
        else
            result[i] = whole >= 0 && whole < 0x1p32f ? (uint32_t)whole : UINT32_MAX;
    }
    return (simde__m512i)result;
}

static simde__m128i unsigned_bytes(simde__m512i x) {
    simde__m128i result;
    for (int i = 0; i < 16; i++)
        ((uint8_t *)&result)[i] = (uint8_t)(((words)x)[i] < UINT8_MAX ? ((words)x)[i] : UINT8_MAX);
    return result;
}

#undef _mm512_cvtps_epi32
#undef _mm512_cvtps_epu32
#undef _mm512_cvtusepi32_epi8
#define _mm512_cvtps_epi32(x) converted(x, true)
#define _mm512_cvtps_epu32(x) converted(x, false)
#define _mm512_cvtusepi32_epi8 unsigned_bytes

static __attribute__((noinline)) simde__m512i dot_of(simde__m512i sum, simde__m512i a,
                                                     simde__m512i b) {
    return simde_mm512_dpbusd_epi32(sum, a, b);
}

#define dot(sum, a, b) (ivec) dot_of((simde__m512i)(sum), (simde__m512i)(a), (simde__m512i)(b))

#include "cpu/quantized/simd/avx512.c"
#endif
