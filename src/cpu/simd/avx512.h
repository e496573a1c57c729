/* The vector primitives of AVX-512F: 32 registers of 16 floats. */
#ifndef TOMBAC_CPU_SIMD_AVX512_H
#define TOMBAC_CPU_SIMD_AVX512_H

#ifndef EMULATED /* by a test, which supplies the intrinsics and TARGET */
#include <immintrin.h>
#define REGISTER "v"
#define TARGET __attribute__((target("avx512f,avx2,fma,f16c")))
#endif

#define LANES 16
#define MULTIPLY_WORDS(a, b) _mm512_mul_epu32((__m512i)(a), (__m512i)(b))
#define PANEL_VECTORS 4
#include "cpu/simd/vector.h"

INLINE vec mul_add(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec bound) {
    return _mm512_max_ps(bound, x);
}

INLINE vec at_most(vec x, vec bound) {
    return _mm512_min_ps(bound, x);
}

INLINE vec square_root(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec load_part(const float *from, int64_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), from);
}

INLINE void store_part(float *to, vec x, int64_t count) {
    _mm512_mask_storeu_ps(to, (__mmask16)((1U << count) - 1), x);
}

INLINE vec widen_f16(const uint16_t *from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256((const void *)from));
}

INLINE void narrow_f16(uint16_t *to, vec x) {
    _mm256_storeu_si256((void *)to, _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#endif
