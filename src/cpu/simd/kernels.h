/* All micro-kernels, for the instruction set whose primitives have just been defined. */
#include "cpu/simd/maths.h"

#include "cpu/simd/epilogue.h"

#include "cpu/simd/elementwise.h"

#include "cpu/simd/attention.h"
#include "cpu/simd/depthwise.h"
#include "cpu/simd/grouped.h"
#include "cpu/simd/multiply.h"
#include "cpu/simd/pool.h"
#include "cpu/simd/widen.h"
#include "cpu/simd/winograd.h"
#include "cpu/simd/winograd_1d.h"

typedef float real;
typedef uint32_t real_bits;
#include "cpu/simd/reals/kernels.h"
static const tbi_real_kernels float_kernels = REAL_KERNELS;

#define SIMD_KERNELS                                                                        \
    .lanes = LANES, .panel = PANEL, .multiply = multiply, .depthwise = depthwise,           \
    .grouped = grouped, .winograd_weights = winograd_weights, .winograd_in = winograd_in,   \
    .winograd_out = winograd_out, .softmax_row = softmax_row, .scale_row = scale_row,       \
    .dot_rows = dot_rows, .add_rows = add_rows, .energies = energies,                       \
    .winograd_1d_weights = winograd_1d_weights, .winograd_1d_in = winograd_1d_in,           \
    .winograd_1d_out = winograd_1d_out, .fill = fill, .leaky_relu = leaky_relu, SIMD_POOLS, \
    .floats = &float_kernels, SIMD_WIDENERS, SIMD_DIVISIONS SIMD_MASKS SIMD_ELEMENTWISE
