/* The quantized micro-kernels for any processor. */
#include "cpu/simd/portable.h"

#include "cpu/quantized/simd/bytes.h"

#define TILE_ROWS 2
#define TILE_PANELS 1
#define COARSE_ROWS 2
#define SIGNED_CODES false

typedef int16_t halves __attribute__((vector_size(sizeof(ivec))));
typedef uint16_t unsigned_halves __attribute__((vector_size(sizeof(ivec))));

/* The sum of the two i16 in each lane. */
INLINE uvec joined_halves(halves x) {
    return (uvec)(((ivec)((uvec)x << 16) >> 16) + ((ivec)x >> 16));
}

/* One product of an unsigned and a signed byte fits an i16. */
INLINE ivec dot(ivec sum, ivec unsigned_bytes, ivec signed_bytes) {
    const unsigned_halves a = (unsigned_halves)unsigned_bytes, b = (unsigned_halves)signed_bytes;
    const halves even = (halves)(a & 0xff) * ((halves)(b << 8) >> 8);
    const halves odd = (halves)(a >> 8) * ((halves)b >> 8);
    return (ivec)((uvec)sum + joined_halves(even) + joined_halves(odd));
}

INLINE void store_saturated(void *to, const vec *x, bool is_signed) {
    int32_t words[TBI_BYTE_PANEL];
    EACH_VECTOR store_words(words + v * LANES,
                            __builtin_convertvector(saturated(x[v], is_signed), ivec));
    for (int i = 0; i < TBI_BYTE_PANEL; i++)
        ((uint8_t *)to)[i] = (uint8_t)words[i];
}

#include "cpu/quantized/simd/dot_kernels.h"

const tbi_quantized_simd tbi_quantized_portable = {.name = "portable", DOT_KERNELS};
