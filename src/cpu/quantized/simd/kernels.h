/* All quantized micro-kernels but `multiply`, for the instruction set that has just been defined.
 */
#include "cpu/quantized/simd/codes.h"

#include "cpu/quantized/simd/coarse.h"
#include "cpu/quantized/simd/decode.h"
#include "cpu/quantized/simd/depthwise.h"
#include "cpu/quantized/simd/rescale.h"

#define QUANTIZED_KERNELS                                                               \
    .depthwise = depthwise, .rescale = rescale, .saturate_u8 = saturate_u8,             \
    .saturate_i8 = saturate_i8, .coarsen = coarsen, .multiply_coarse = multiply_coarse, \
    .multiply_row = multiply_row, .widen = widen, .scale_factors = scale_factors
