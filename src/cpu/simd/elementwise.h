/* Vector routines for the common scalar ops in f32, and reductions along rows. */

INLINE vec maximum(vec a, vec b) {
    return choose(b != b, b, at_least(a, b));
}

INLINE vec minimum(vec a, vec b) {
    return choose(b != b, b, at_most(a, b));
}

INLINE vec hard_gate(vec x) {
    return at_most(at_least(x + 3.0f, splat(0)), splat(6));
}

/* X(op, the operand that `b` is, expression) */
#define VECTOR_OPS(X)                       \
    X(ADD, 1, a + b)                        \
    X(SUB, 1, a - b)                        \
    X(MUL, 1, a *b)                         \
    X(DIV, 1, a / b)                        \
    X(MAXIMUM, 1, maximum(a, b))            \
    X(MINIMUM, 1, minimum(a, b))            \
    X(RELU, 0, at_least(a, splat(0)))       \
    X(SQRT, 0, square_root(a))              \
    X(RSQRT, 0, 1.0f / square_root(a))      \
    X(EXP, 0, exponential(a))               \
    X(TANH, 0, hyperbolic_tangent(a))       \
    X(ERF, 0, error_function(a))            \
    X(SIGMOID, 0, gated(splat(1), a))       \
    X(SILU, 0, gated(a, a))                 \
    X(GELU, 0, gelu(a))                     \
    X(GELU_TANH, 0, gelu_by_tanh(a))        \
    X(HARD_SIGMOID, 0, hard_gate(a) / 6.0f) \
    X(HARD_SWISH, 0, a *hard_gate(a) / 6.0f)

#define VECTOR_ROUTINE(op, second, expression)                                           \
    INLINE vec value_##op(vec a, vec b) {                                                \
        (void)b;                                                                         \
        return expression;                                                               \
    }                                                                                    \
    KERNEL void routine_##op(int64_t count, void *out, const void *const *in) {          \
        const float *a = in[0], *b = in[second];                                         \
        float *to = out;                                                                 \
        int64_t i = 0;                                                                   \
        for (; i + 2 * LANES <= count; i += 2 * LANES) {                                 \
            vec x = value_##op(load(a + i), load(b + i));                                \
            vec y = value_##op(load(a + i + LANES), load(b + i + LANES));                \
            store(to + i, x);                                                            \
            store(to + i + LANES, y);                                                    \
        }                                                                                \
        for (; i < count; i += LANES) {                                                  \
            int64_t n = tbi_min(count - i, LANES);                                       \
            store_part(to + i, value_##op(load_part(a + i, n), load_part(b + i, n)), n); \
        }                                                                                \
    }
#define ROUTINE_ENTRY(op, ...) [OP_##op] = routine_##op,

VECTOR_OPS(VECTOR_ROUTINE)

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

#define SIMD_ELEMENTWISE                     \
    .routines = {VECTOR_OPS(ROUTINE_ENTRY)}, \
    .row_folds = {[TB_SUM] = fold_ADD, [TB_MAX] = fold_MAXIMUM, [TB_MIN] = fold_MINIMUM}
