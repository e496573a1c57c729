/* Vectors of LANES floats, in the compiler's vector extension. An instruction set defines LANES,
 * PANEL_VECTORS, TARGET (its function attribute) and optionally REGISTER (the assembler's
 * constraint for a vector), includes this, and then defines what is only declared here. */
#ifndef TOMBAC_CPU_SIMD_VECTOR_H
#define TOMBAC_CPU_SIMD_VECTOR_H

#include <float.h>
#include <math.h>
#include <stdalign.h>
#include <string.h>

#include "base/ints.h"
#include "cpu/caches.h"
#include "cpu/simd/simd.h"

#define INLINE static inline __attribute__((always_inline)) TARGET
#define KERNEL static __attribute__((noinline)) TARGET
#define UNROLLED _Pragma("GCC unroll 32")

/* Keeps the compiler from precomputing, and then spilling, each value of a running address. */
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

enum { PANEL = LANES * PANEL_VECTORS };

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

/* a * b + c, fused where the processor can. */
INLINE vec mul_add(vec a, vec b, vec c);
/* These keep a NaN in `x`. */
INLINE vec at_least(vec x, vec bound);
INLINE vec at_most(vec x, vec bound);
INLINE vec square_root(vec x);
/* The first `count` lanes, 0 to LANES; the others read as zero, and their memory is not touched. */
INLINE vec load_part(const float *from, int64_t count);
INLINE void store_part(float *to, vec x, int64_t count);

/* Values that pass through this are computed in the order written. Left alone, GCC pulls dependent
 * steps together, and spills registers in long runs of independent ones. */
INLINE vec in_order(vec x) {
#ifdef REGISTER
    __asm__ volatile("" : "+" REGISTER(x));
#endif
    return x;
}

/* sum + a * b. Where registers are scarce, FMA_IN_PLACE spells out the form that keeps the sum in
 * its register: the compiler's own choice of forms costs moves and spills. */
INLINE vec accumulate(vec sum, vec a, vec b) {
#ifdef FMA_IN_PLACE
    __asm__ volatile(FMA_IN_PLACE : "+" REGISTER(sum) : REGISTER(a), REGISTER(b));
    return sum;
#else
    return in_order(mul_add(a, b, sum));
#endif
}

INLINE vec splat(float x) {
    return x - (vec){0};
}

INLINE vec load(const float *from) {
    return *(const unaligned_vec *)from;
}

INLINE void store(float *to, vec x) {
    *(unaligned_vec *)to = x;
}

/* Compilers make one widening load of this, but several steps of __builtin_convertvector. */
#define WIDENING_LOAD(name, type)                                 \
    INLINE ivec name(const type *from) {                          \
        ivec x = {0};                                             \
        UNROLLED for (int i = 0; i < LANES; i++) x[i] = +from[i]; \
        return x;                                                 \
    }

WIDENING_LOAD(load_u16, uint16_t)

#ifdef __aarch64__ /* where GCC would load four bytes one by one */
#include <arm_neon.h>

INLINE uint8x8_t load_four_bytes(const void *from) {
    uint32_t word;
    memcpy(&word, from, sizeof word);
    return vreinterpret_u8_u32(vdup_n_u32(word));
}

INLINE ivec load_i8(const int8_t *from) {
    return vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u8(load_four_bytes(from)))));
}

INLINE ivec load_u8(const uint8_t *from) {
    return (ivec)vmovl_u16(vget_low_u16(vmovl_u8(load_four_bytes(from))));
}
#else
WIDENING_LOAD(load_i8, int8_t)
WIDENING_LOAD(load_u8, uint8_t)
#endif

/* `mask` is a comparison's result. */
INLINE vec choose(ivec mask, vec yes, vec no) {
    return (vec)((mask & (ivec)yes) | (~mask & (ivec)no));
}

INLINE bool all_lanes(ivec mask) {
    uint64_t words[LANES / 2], all = UINT64_MAX;
    memcpy(words, &mask, sizeof mask);
    UNROLLED for (int i = 0; i < LANES / 2; i++) all &= words[i];
    return all == UINT64_MAX;
}

INLINE bool all_finite(vec x) {
    return all_lanes(x * 0 == 0);
}

INLINE ivec lanes_below(int64_t count) {
    static const int32_t numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes < (int32_t)count;
}

#if LANES == 4
INLINE vec load_part(const float *from, int64_t count) {
    return (vec){count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0,
                 count > 3 ? from[3] : 0};
}

INLINE void store_part(float *to, vec x, int64_t count) {
    UNROLLED for (int i = 0; i < LANES; i++) {
        if (i < count)
            to[i] = x[i];
    }
}
#endif

#endif
