/* The kernels of reals.h in f64, with the vectors of 16 bytes that every processor has. */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define LANES 4
#define INLINE static inline __attribute__((always_inline))
#define KERNEL static
#define UNROLLED _Pragma("GCC unroll 32")
typedef double real;
typedef uint64_t real_bits;
#include "cpu/simd/reals/kernels.h"

const tbi_real_kernels tbi_double_kernels = REAL_KERNELS;
