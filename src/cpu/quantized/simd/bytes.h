/* What the quantized micro-kernels need of an instruction set, beyond its vector primitives. It
 * includes this, and then defines what is only declared here. */
#include "cpu/quantized/simd/simd.h"

enum { VECTORS = TBI_BYTE_PANEL / LANES }; /* in one panel */

/* Sanitizers check the same accesses in loops and calls, and compile those several times sooner. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#undef INLINE
#undef UNROLLED
#define INLINE static inline TARGET
#define UNROLLED
#endif

#define EACH_VECTOR UNROLLED for (int v = 0; v < VECTORS; v++)
#define EACH_ROW UNROLLED for (int r = 0; r < rows; r++)

/* Rounds a panel's worth of floats to 16 bytes, as OP_SATURATE does. */
INLINE void store_saturated(void *to, const vec *x, bool is_signed);

INLINE ivec load_words(const void *from) {
    ivec x;
    memcpy(&x, from, sizeof x);
    return x;
}

INLINE void store_words(void *to, ivec x) {
    memcpy(to, &x, sizeof x);
}

/* Four bytes, in every lane. */
INLINE ivec splat_word(const void *from) {
    int32_t word;
    memcpy(&word, from, sizeof word);
    return word + (ivec){0};
}

/* As in_order does for floats. */
INLINE ivec words_in_order(ivec x) {
#ifdef REGISTER
    __asm__ volatile("" : "+" REGISTER(x));
#endif
    return x;
}

INLINE ivec swap_lanes(ivec x, int distance) {
    ivec other = {0};
    UNROLLED for (int i = 0; i < LANES; i++) other[i] = x[i ^ distance];
    return other;
}

INLINE vec to_floats(ivec x) {
    return __builtin_convertvector(x, vec);
}

INLINE vec load_bytes_as_floats(const uint8_t *from, bool is_signed) {
    return to_floats(is_signed ? load_i8((const int8_t *)from) : load_u8(from));
}

INLINE vec without_nans(vec x) {
    return (vec)((x <= INFINITY) & (ivec)x);
}

/* The value of the byte that OP_SATURATE would give. Near 1.5 * 2^23 every float is whole. */
INLINE vec saturated(vec x, bool is_signed) {
    x = is_signed ? at_least(without_nans(x), splat(INT8_MIN)) : (vec)((x > 0) & (ivec)x);
    return at_most(x, splat(is_signed ? INT8_MAX : UINT8_MAX)) + 0x1.8p23f - 0x1.8p23f;
}
