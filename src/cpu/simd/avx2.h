/* The vector primitives of AVX2 with FMA and F16C: 16 registers of 8 floats. */
#ifndef TOMBAC_CPU_SIMD_AVX2_H
#define TOMBAC_CPU_SIMD_AVX2_H

#include <immintrin.h>

#define LANES 8
#define FMA_IN_PLACE "vfmadd231ps %2, %1, %0"
#define REGISTER "x"
#define MULTIPLY_WORDS(a, b) _mm256_mul_epu32((__m256i)(a), (__m256i)(b))
#define PANEL_VECTORS 2
#define TARGET __attribute__((target("avx2,fma,f16c")))
#include "cpu/simd/vector.h"

INLINE vec mul_add(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec at_least(vec x, vec bound) {
    return _mm256_max_ps(bound, x);
}

INLINE vec at_most(vec x, vec bound) {
    return _mm256_min_ps(bound, x);
}

INLINE vec square_root(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec load_part(const float *from, int64_t count) {
    return _mm256_maskload_ps(from, (__m256i)lanes_below(count));
}

/* A masked store takes dozens of cycles on AMD's cores. */
INLINE void store_part(float *to, vec x, int64_t count) {
    __m128 rest = _mm256_castps256_ps128(x);
    if (count == LANES)
        store(to, x);
    if (count & 4) {
        _mm_storeu_ps(to, rest);
        rest = _mm256_extractf128_ps(x, 1);
    }
    if (count & 2) {
        memcpy(to + (count & 4), &rest, 2 * sizeof(float));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        to[count & 6] = rest[0];
}

INLINE vec widen_f16(const uint16_t *from) {
    return _mm256_cvtph_ps(_mm_loadu_si128((const void *)from));
}

INLINE void narrow_f16(uint16_t *to, vec x) {
    _mm_storeu_si128((void *)to, _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT));
}

#endif
