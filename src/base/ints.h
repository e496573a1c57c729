/* Small integer helpers. */
#ifndef TOMBAC_BASE_INTS_H
#define TOMBAC_BASE_INTS_H

#include <stdint.h>

static inline int64_t tbi_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t tbi_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* For a >= 0 and b > 0. */
static inline int64_t tbi_ceil_div(int64_t a, int64_t b) {
    return (a + b - 1) / b;
}

static inline int64_t tbi_round_up(int64_t a, int64_t multiple) {
    return tbi_ceil_div(a, multiple) * multiple;
}

/* The least power of two that is no less than `n`. */
static inline int64_t tbi_power_above(int64_t n) {
    int64_t power = 1;
    while (power < n)
        power *= 2;
    return power;
}

/* The greatest common divisor, for a, b >= 0. */
static inline int64_t tbi_gcd(int64_t a, int64_t b) {
    while (b) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

#endif
