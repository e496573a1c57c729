/* All kernels of reals.h, for the type `real` and the integer `real_bits` of its size, with LANES,
 * INLINE, KERNEL and UNROLLED as in cpu/simd/vector.h. */
#include "cpu/simd/reals/reals.h"

typedef real reals __attribute__((vector_size(4 * LANES)));
enum { REAL_LANES = sizeof(reals) / sizeof(real) };

#include "cpu/simd/reals/detection.h"
#include "cpu/simd/reals/fft.h"
#include "cpu/simd/reals/solve.h"

#define REAL_KERNELS                                                                             \
    {                                                                                            \
        REAL_LANES, skip_within, keep_box, blend_pixels, fft_columns, fft_to_bins, clear_column, \
            substitute_row                                                                       \
    }
