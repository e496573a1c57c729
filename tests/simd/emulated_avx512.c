/* The f32 kernels of AVX-512, for processors without it. */
#ifdef __x86_64__
#include "emulated_avx512.h"

#include "cpu/simd/avx512.c"
#endif
