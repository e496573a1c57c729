/* All micro-kernels, for the instruction set whose primitives have just been defined. */
#include "cpu/simd/outlet.h"

#include "cpu/simd/depthwise.h"
#include "cpu/simd/elementwise.h"
#include "cpu/simd/multiply.h"

#define SIMD_KERNELS \
    .lanes = LANES, .panel = PANEL, .multiply = multiply, .depthwise = depthwise, SIMD_ELEMENTWISE
