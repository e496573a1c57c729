/* Any processor: the compiler maps four-lane vectors onto what it has. */
#define LANES 4
#define PANEL_VECTORS 2
#define TARGET
#include "cpu/simd/vector.h"

INLINE vec mul_add(vec a, vec b, vec c) {
    return a * b + c;
}

INLINE vec at_least(vec x, vec bound) {
    return choose(x < bound, bound, x);
}

INLINE vec at_most(vec x, vec bound) {
    return choose(x > bound, bound, x);
}

INLINE vec square_root(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

#include "cpu/simd/kernels.h"

const tbi_simd tbi_simd_portable = {.name = "portable", .rounds_twice = true, SIMD_KERNELS};
