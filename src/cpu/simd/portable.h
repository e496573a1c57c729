/* Vector primitives for any processor: the compiler maps four lanes onto what it has. */
#ifndef TOMBAC_CPU_SIMD_PORTABLE_H
#define TOMBAC_CPU_SIMD_PORTABLE_H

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

#endif
