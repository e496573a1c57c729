/* All quantized micro-kernels, for an instruction set that has defined `dot` (see multiply.h) and
 * SIGNED_CODES, which says whether both its operands are signed. */

#define STEPS_AT_ONCE(bits) 1

INLINE ivec dot_codes(int bits, ivec sum, const ivec *codes, const ivec *data) {
    (void)bits;
    return dot(sum, codes[0], data[0]);
}

INLINE ivec code_sum(int bits, ivec sum) {
    (void)bits;
    return sum;
}

#include "cpu/quantized/simd/kernels.h"
#include "cpu/quantized/simd/multiply.h"

#define DOT_KERNELS \
    .data_dtype = SIGNED_CODES ? TB_I8 : TB_U8, .multiply = multiply, QUANTIZED_KERNELS
