/* The quantized micro-kernels for AVX2. */
#include "cpu/quantized/simd/simd.h"

#ifdef __x86_64__
#include "cpu/quantized/simd/avx2_bytes.h"

/* The sum of each two products of unsigned and signed bytes, which must fit an i16. */
INLINE ivec byte_pairs(ivec unsigned_bytes, ivec signed_bytes) {
    return (ivec)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

INLINE ivec add_halves(ivec a, ivec b) {
    return (ivec)_mm256_add_epi16((__m256i)a, (__m256i)b);
}

/* The sum of each two products of i16. */
INLINE ivec half_pairs(ivec a, ivec b) {
    return (ivec)_mm256_madd_epi16((__m256i)a, (__m256i)b);
}

/* The sum of the two i16 in each lane. */
INLINE ivec joined_halves(ivec x) {
    return half_pairs(x, (ivec)_mm256_set1_epi16(1));
}

/* Coarse data is at most 127 in size. So 16 bits hold 16 products with 4-bit codes, 4 with 6-bit
 * codes, and 2 with signed 8-bit codes, whose signs move to the data. */
#define COARSE_ROWS 4
#define SIGNED_CODES true
#define STEPS_AT_ONCE(bits) ((bits) == 5 || (bits) == 6 ? 2 : 1)

INLINE ivec dot_codes(int bits, ivec sum, const ivec *codes, const ivec *data) {
    if (bits == 4)
        return add_halves(sum, byte_pairs(codes[0], data[0]));
    if (bits < 8)
        return sum + joined_halves(
                         add_halves(byte_pairs(codes[0], data[0]), byte_pairs(codes[1], data[1])));
    return sum +
           joined_halves(byte_pairs((ivec)_mm256_abs_epi8((__m256i)codes[0]),
                                    (ivec)_mm256_sign_epi8((__m256i)data[0], (__m256i)codes[0])));
}

INLINE ivec code_sum(int bits, ivec sum) {
    return bits == 4 ? joined_halves(sum) : sum;
}

#include "cpu/quantized/simd/avx2_multiply.h"
#include "cpu/quantized/simd/kernels.h"

const tbi_quantized_simd tbi_quantized_avx2 = {.name = "avx2",
                                               .data_dtype = TB_U8,
                                               .workspace_bytes = workspace_bytes,
                                               .prepare = prepare,
                                               .multiply = multiply,
                                               QUANTIZED_KERNELS};
#endif
