/* The primitives that AVX2 and AVX-VNNI share. */
#include "cpu/simd/avx2.h"

#include "cpu/quantized/simd/bytes.h"

/* A NaN, like any float that is too low, converts to the least i32. */
INLINE void store_saturated(void *to, const vec *x, bool is_signed) {
    __m256i words[VECTORS];
    EACH_VECTOR words[v] =
        _mm256_cvtps_epi32(at_most(is_signed ? without_nans(x[v]) : x[v], splat(UINT8_MAX)));
    const __m256i halves = _mm256_packs_epi32(words[0], words[1]);
    const __m128i low = _mm256_castsi256_si128(halves), high = _mm256_extracti128_si256(halves, 1);
    const __m128i bytes = is_signed ? _mm_packs_epi16(low, high) : _mm_packus_epi16(low, high);
    _mm_storeu_si128(to, _mm_shuffle_epi32(bytes, 0xd8));
}
