/* The quantized micro-kernels for AVX-VNNI, which adds a dot product of bytes to AVX2. */
#include "cpu/quantized/simd/simd.h"

#ifdef __x86_64__
#include "cpu/quantized/simd/avx2_bytes.h"

#define TILE_ROWS 6
#define TILE_PANELS 1
#define COARSE_ROWS 4
#define SIGNED_CODES false

/* With the intrinsic, GCC copies each sum to another register and back. */
INLINE ivec dot(ivec sum, ivec unsigned_bytes, ivec signed_bytes) {
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(unsigned_bytes), "x"(signed_bytes));
    return sum;
}

#include "cpu/quantized/simd/dot_kernels.h"

const tbi_quantized_simd tbi_quantized_avx_vnni = {.name = "avx_vnni", DOT_KERNELS};
#endif
