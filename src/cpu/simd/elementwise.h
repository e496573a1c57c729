/* Vector routines for the common scalar ops in f32, and reductions along rows. */

/* Only a NaN is not at most infinity. */
INLINE vec maximum(vec a, vec b) {
    return choose(b <= INFINITY, at_least(a, b), b);
}

INLINE vec minimum(vec a, vec b) {
    return choose(b <= INFINITY, at_most(a, b), b);
}

/* From 2^23 on, every float is whole. */
INLINE vec nearest_whole(vec x) {
    vec size = magnitude(x);
    return with_sign_of(choose(size < 0x1p23f, size + 0x1p23f - 0x1p23f, size), x);
}

INLINE vec whole_below(vec x) {
    vec nearest = nearest_whole(x);
    return choose(nearest > x, nearest - 1.0f, nearest);
}

/* X(op, the operand that `b` is, expression) */
#define SHORT_OPS(X)                   \
    X(ADD, 1, a + b)                   \
    X(SUB, 1, a - b)                   \
    X(MUL, 1, (a) * (b))               \
    X(DIV, 1, a / b)                   \
    X(MAXIMUM, 1, maximum(a, b))       \
    X(MINIMUM, 1, minimum(a, b))       \
    X(RELU, 0, at_least(a, splat(0)))  \
    X(ROUND, 0, nearest_whole(a))      \
    X(FLOOR, 0, whole_below(a))        \
    X(SQRT, 0, square_root(a))         \
    X(RSQRT, 0, 1.0f / square_root(a)) \
    X(HARD_SIGMOID, 0, hard_gate(a))   \
    X(HARD_SWISH, 0, hard_gate(a) * a)

/* X(op, function of maths.h) */
#define LONG_OPS(X)             \
    X(EXP, exponential)         \
    X(TANH, hyperbolic_tangent) \
    X(ERF, error_function)      \
    X(SIGMOID, sigmoid)         \
    X(SILU, silu)               \
    X(GELU, gelu)               \
    X(GELU_TANH, gelu_by_tanh)

/* `step` computes `ways` vectors x from x and y. */
#define VECTOR_ROUTINE(op, second, step)                                             \
    KERNEL void routine_##op(int64_t count, void *out, const void *const *in) {      \
        const float *a = in[0], *b = in[second];                                     \
        float *to = out;                                                             \
        vec x[WAYS], y[WAYS] __attribute__((unused));                                \
        int64_t i = 0;                                                               \
        for (; i + WAYS * LANES <= count; i += WAYS * LANES) {                       \
            const int ways = WAYS;                                                   \
            EACH_WAY x[w] = load(a + i + w * LANES), y[w] = load(b + i + w * LANES); \
            step;                                                                    \
            EACH_WAY store(to + i + w * LANES, x[w]);                                \
        }                                                                            \
        for (; i < count; i += LANES) {                                              \
            const int ways = 1;                                                      \
            int64_t n = tbi_min(count - i, LANES);                                   \
            x[0] = n < LANES ? load_part(a + i, n) : load(a + i);                    \
            y[0] = n < LANES ? load_part(b + i, n) : load(b + i);                    \
            step;                                                                    \
            store_part(to + i, x[0], n);                                             \
        }                                                                            \
    }
#define SHORT_ROUTINE(op, second, expression) \
    INLINE vec value_##op(vec a, vec b) {     \
        (void)b;                              \
        return expression;                    \
    }                                         \
    VECTOR_ROUTINE(op, second, EACH_WAY x[w] = value_##op(x[w], y[w]))
#define LONG_ROUTINE(op, function) VECTOR_ROUTINE(op, 0, function(ways, x))
#define ROUTINE_ENTRY(op, ...) .routines[OP_##op] = routine_##op,

SHORT_OPS(SHORT_ROUTINE)
LONG_OPS(LONG_ROUTINE)

KERNEL void leaky_relu(int64_t count, void *out, const void *const *in) {
    const float *from = in[0];
    float *to = out, slope;
    memcpy(&slope, in[1], sizeof slope);
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec x = load(from + i);
        store(to + i, choose(x < 0, x * slope, x));
    }
    for (; i < count; i++)
        to[i] = from[i] < 0 ? from[i] * slope : from[i];
}

KERNEL void fill(int64_t bytes, void *to, uint64_t pattern) {
    typedef uint64_t patterns __attribute__((vector_size(sizeof(vec))));
    patterns x = pattern + (patterns){0};
    char *at = to, *last = at + bytes - sizeof x;
    _Pragma("GCC unroll 4") for (; at < last; at += sizeof x) memcpy(at, &x, sizeof x);
    memcpy(last, &x, sizeof x);
}

#define ROW_FOLD(op, identity)                                                                    \
    INLINE float fold_lanes_##op(vec x) {                                                         \
        UNROLLED for (int half = LANES / 2; half > 0; half /= 2) {                                \
            vec other;                                                                            \
            UNROLLED for (int i = 0; i < LANES; i++) other[i] = x[i ^ half];                      \
            x = value_##op(x, other);                                                             \
        }                                                                                         \
        return x[0];                                                                              \
    }                                                                                             \
    KERNEL void fold_##op(int64_t rows, int64_t columns, float *out, const float *in) {           \
        for (int64_t r = 0; r < rows; r++, in += columns) {                                       \
            vec s[4] = {splat(identity), splat(identity), splat(identity), splat(identity)};      \
            int64_t c = 0;                                                                        \
            for (; c + 4 * LANES <= columns; c += 4 * LANES)                                      \
                UNROLLED for (int i = 0; i < 4; i++) {                                            \
                    s[i] = value_##op(s[i], load(in + c + i * LANES));                            \
                }                                                                                 \
            for (; c < columns; c += LANES) {                                                     \
                int64_t n = tbi_min(columns - c, LANES);                                          \
                s[0] = value_##op(s[0],                                                           \
                                  choose(lanes_below(n), load_part(in + c, n), splat(identity))); \
            }                                                                                     \
            out[r] = fold_lanes_##op(value_##op(value_##op(s[0], s[1]), value_##op(s[2], s[3]))); \
        }                                                                                         \
    }

ROW_FOLD(ADD, 0)
ROW_FOLD(MAXIMUM, -INFINITY)
ROW_FOLD(MINIMUM, INFINITY)

#define SIMD_ELEMENTWISE                  \
    SHORT_OPS(ROUTINE_ENTRY)              \
    LONG_OPS(ROUTINE_ENTRY).row_folds = { \
        [TB_SUM] = fold_ADD, [TB_MAX] = fold_MAXIMUM, [TB_MIN] = fold_MINIMUM}

/* Routines that make and use bools, and conversions of integers. They are plain loops, here so that
 * the compiler vectorises them for the instruction set. */

#define COMPARISONS(X, T) \
    X(T, EQ, ==) X(T, NE, !=) X(T, LT, <) X(T, LE, <=) X(T, GT, >) X(T, GE, >=)
#define COMPARISON(T, op, sign) TARGET TBI_ROUTINE(op##_##T, T, uint8_t, 1, a sign b)
#define FLOAT_ENTRY(T, op, sign) .routines[OP_##op] = op##_##T,
#define WORD_ENTRY(T, op, sign) .i32_routines[OP_##op] = op##_##T,

COMPARISONS(COMPARISON, float)
COMPARISONS(COMPARISON, int32_t)
TARGET TBI_ROUTINE(from_u8, uint8_t, float, 0, a)
TARGET TBI_ROUTINE(from_i8, int8_t, float, 0, a)
TARGET TBI_ROUTINE(from_i32, int32_t, float, 0, a)

#define SIMD_COMPARISONS COMPARISONS(FLOAT_ENTRY, float) COMPARISONS(WORD_ENTRY, int32_t)
#define SIMD_MASKS                                                                  \
    .to_f32[TB_BOOL] = from_u8, .to_f32[TB_U8] = from_u8, .to_f32[TB_I8] = from_i8, \
    .to_f32[TB_I32] = from_i32, SIMD_COMPARISONS

/* Division of i64. Most that programs divide are small, and then the vector unit's division of
 * doubles gives the exact quotient several times sooner than the integer divider. */

INLINE bool all_small(int64_t count, const int64_t *as, const int64_t *bs) {
    uint64_t large = 0;
    _Pragma("omp simd reduction(| : large)") for (int64_t i = 0; i < count; i++) {
        uint64_t a = (uint64_t)as[i] + (1U << 30), b = (uint64_t)bs[i] + (1U << 30);
        large |= (a | b) >> 31 | (bs[i] == 0);
    }
    return !large;
}

INLINE void divide(tbi_op op, int64_t count, int64_t *out, const int64_t *as, const int64_t *bs) {
    if (!all_small(count, as, bs)) {
        tbi_apply(tbi_integer_routine(op, TB_I64), count, out, as, bs);
        return;
    }
    _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {
        int32_t a = (int32_t)as[i], b = (int32_t)bs[i], quotient = (int32_t)((double)a / b);
        if (op == OP_DIV_FLOOR || op == OP_REMAINDER)
            quotient -= (quotient * b != a) & ((a ^ b) < 0);
        out[i] = op == OP_DIV_FLOOR || op == OP_DIV_TRUNC ? quotient : a - quotient * b;
    }
}

#define DIVISIONS(X) X(DIV_TRUNC) X(DIV_FLOOR) X(FMOD) X(REMAINDER)
#define DIVISION(op)                                                        \
    KERNEL void op##_i64(int64_t count, void *out, const void *const *in) { \
        divide(OP_##op, count, out, in[0], in[1]);                          \
    }
#define DIVISION_ENTRY(op) .i64_routines[OP_##op] = op##_i64,

DIVISIONS(DIVISION)

#define SIMD_DIVISIONS DIVISIONS(DIVISION_ENTRY)
