/* Sine and cosine, for instruction sets whose mul_add is fused: it then takes whole quarter turns
 * from an angle with no error that matters. */

/* The C library gets each angle from here on, and those that are not finite. */
#define HUGE_ANGLE 0x1p17f

KERNEL vec with_huge_angles(vec results, vec angles, bool cosine) {
    for (int i = 0; i < LANES; i++)
        if (!(fabsf(angles[i]) < HUGE_ANGLE))
            results[i] = cosine ? cosf(angles[i]) : sinf(angles[i]);
    return results;
}

/* A cosine is the sine of a quarter turn more. */
INLINE void sine(int ways, vec *x, bool cosine) {
    static const float quarter_turn[] = {0x1.921fb6p0f, -0x1.777a5cp-25f, -0x1.ee59dap-50f};
    vec turns[WAYS], rest[WAYS], square[WAYS], odd[WAYS], even[WAYS];
    EACH_WAY rest[w] = magnitude(x[w]);
    EACH_WAY turns[w] = in_order(mul_add(rest[w], splat((float)M_2_PI), splat(0x1.8p23f)));
    UNROLLED for (int i = 0; i < TBI_COUNT(quarter_turn); i++) {
        EACH_WAY rest[w] = mul_add(turns[w] - 0x1.8p23f, splat(-quarter_turn[i]), rest[w]);
    }
    EACH_WAY square[w] = rest[w] * rest[w];
    POLYNOMIAL(odd, square, -0.000194954628f, 0.00833201315f, -0.166666523f);
    POLYNOMIAL(even, square, 2.44104958e-05f, -0.00138871162f, 0.0416666418f, -0.5f, 1);
    EACH_WAY {
        const uvec quadrant = (uvec)turns[w] + (uint32_t)cosine;
        const uvec sign = (quadrant << 30 ^ (cosine ? (uvec){0} : (uvec)x[w])) & 0x80000000;
        const vec size =
            choose((quadrant & 1) == 1, even[w], mul_add(odd[w] * square[w], rest[w], rest[w]));
        const vec result = (vec)((uvec)size ^ sign);
        x[w] = all_lanes(magnitude(x[w]) < HUGE_ANGLE) ? result
                                                       : with_huge_angles(result, x[w], cosine);
    }
}

VECTOR_ROUTINE(SIN, 0, sine(ways, x, false))
VECTOR_ROUTINE(COS, 0, sine(ways, x, true))

#define SIMD_SINES .routines[OP_SIN] = routine_SIN, .routines[OP_COS] = routine_COS
