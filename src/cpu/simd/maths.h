/* Transcendental functions. The polynomials are minimax fits, highest power first;
 * docs/performance-cpu.md states the errors, and tests/c/test_cpu_maths.c holds them to it. */

#define POLYNOMIAL(x, ...) \
    polynomial(x, TBI_COUNT(((const float[]){__VA_ARGS__})), (const float[]){__VA_ARGS__})

INLINE vec polynomial(vec x, int count, const float *coefficients) {
    vec sum = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = mul_add(sum, x, splat(coefficients[i]));
    return sum;
}

INLINE vec magnitude(vec x) {
    return (vec)((uvec)x & 0x7fffffff);
}

/* `size` is not negative. */
INLINE vec with_sign_of(vec size, vec x) {
    return (vec)((uvec)size | ((uvec)x & 0x80000000));
}

/* Adding this rounds to a whole number n, and leaves n + 127 in the low bits. */
#define ROUNDER (0x1.8p23f + 127)

/* 2^n from n + ROUNDER. It is zero for n = -127 and infinite for n = 128. */
INLINE vec power_of_two(vec rounded) {
    return (vec)((uvec)rounded << 23);
}

/* e^x / 2^n for the n in `rounded`. ln 2 comes in two parts, so that the first product is exact. */
INLINE vec exp_fraction(vec x, vec *rounded) {
    *rounded = mul_add(x, splat((float)M_LOG2E), splat(ROUNDER));
    vec n = *rounded - ROUNDER;
    vec r = mul_add(n, splat(-0x1.62ep-1f), x);
    r = mul_add(n, splat((float)(0x1.62ep-1 - M_LN2)), r);
    return POLYNOMIAL(r, 0.00138145324f, 0.00836876035f, 0.0416683927f, 0.166665196f, 0.49999994f,
                      1, 1);
}

/* Scales in two steps, to reach the subnormal numbers and the very largest. */
INLINE vec exponential(vec x) {
    vec rounded, fraction = exp_fraction(at_most(at_least(x, splat(-104)), splat(89)), &rounded);
    vec n = rounded - ROUNDER, half = mul_add(n, splat(0.5f), splat(ROUNDER));
    return fraction * power_of_two(half) * power_of_two(rounded - (half - ROUNDER));
}

/* For x <= 89. It is zero below -87.7 and infinite above 88.4. */
INLINE vec short_exponential(vec x) {
    vec rounded, fraction = exp_fraction(at_least(x, splat(-88)), &rounded);
    return fraction * power_of_two(rounded);
}

/* 2^x for -127 <= x <= 0. */
INLINE vec short_exp2(vec x) {
    vec rounded = x + ROUNDER, f = x - (rounded - ROUNDER);
    return POLYNOMIAL(f, 0.00132647494f, 0.00967152044f, 0.0555073358f, 0.240222424f, 0.693147004f,
                      1) *
           power_of_two(rounded);
}

/* x / (1 + e^-gate) */
INLINE vec gated(vec x, vec gate) {
    return x / (1.0f + short_exponential(at_most(-gate, splat(89))));
}

INLINE vec hyperbolic_tangent(vec x) {
    vec t = magnitude(x), square = t * t;
    vec rest = POLYNOMIAL(square, -0.00571696507f, 0.0206505191f, -0.0537434779f, 0.133314908f,
                          -0.333332837f);
    vec large = 1.0f - gated(splat(2), -2.0f * at_most(t, splat(10)));
    return with_sign_of(choose(t < 0.625f, mul_add(rest * square, t, t), large), x);
}

/* From 1 on, the polynomial is log2(erfc). */
INLINE vec error_function(vec x) {
    vec t = at_most(magnitude(x), splat(4));
    vec small = t * POLYNOMIAL(t * t, 7.85377779e-05f, -0.000801016984f, 0.00518832542f,
                               -0.026853811f, 0.112835854f, -0.37612626f, 1.12837911f);
    vec tail = short_exp2(POLYNOMIAL(t, 0.000235984218f, -0.00393969193f, 0.0302922577f,
                                     -0.146293059f, -0.923395574f, -1.62443936f, -0.000877273735f));
    return with_sign_of(choose(t < 1.0f, small, 1.0f - tail), x);
}

/* The polynomial is log2 of the normal distribution's tail, and reaches -127 at the clamp, so that
 * the tail ends in exactly zero. */
INLINE vec gelu(vec x) {
    vec t = at_most(magnitude(x), splat(16));
    vec power = POLYNOMIAL(t, -1.63919628e-06f, 2.58628897e-05f, -0.000126293919f, -0.000269653683f,
                           0.00721878698f, -0.0525891967f, -0.459183097f, -1.15110731f, -1);
    vec tail = short_exp2(at_least(power, splat(-127)));
    return x * choose(x < 0.0f, tail, 1.0f - tail);
}

/* (1 + tanh u) / 2 is the sigmoid of 2u. */
INLINE vec gelu_by_tanh(vec x) {
    return gated(x, x * mul_add(x * x, splat(1.5957691216f * 0.044715f), splat(1.5957691216f)));
}
