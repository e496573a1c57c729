/* Precompiled loops over dense arrays: one for each scalar op and dtype. */
#ifndef TOMBAC_CPU_LOOP_ROUTINES_H
#define TOMBAC_CPU_LOOP_ROUTINES_H

#include "graph/graph.h"

/* `in` has an array for each operand. `out` may be one of them if their elements have one size. */
typedef void (*tbi_routine)(int64_t count, void *out, const void *const *in);

/* For operands of the compute dtype `dtype`. NULL if the op has no meaning there. */
tbi_routine tbi_routine_of(tbi_op op, tb_dtype dtype);
/* Between two different dtypes. Halves and fp8 convert only to and from f32. */
tbi_routine tbi_cast_routine(tb_dtype from, tb_dtype to);
/* OP_SATURATE, from f32. */
tbi_routine tbi_saturate_routine(tb_dtype to);

static inline void tbi_apply(tbi_routine routine, int64_t count, void *out, const void *a,
                             const void *b) {
    routine(count, out, (const void *[]){a, b});
}

/* Loops that call the C library or divide stay scalar, and Clang would warn of each. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

/* Defines a routine from an expression in `a`, and `b` if it has a second operand. */
#define TBI_ROUTINE(name, in_type, out_type, second, expression)        \
    static void name(int64_t count, void *out, const void *const *in) { \
        const in_type *as = in[0], *bs = in[second];                    \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {       \
            in_type a = as[i], b __attribute__((unused)) = bs[i];       \
            ((out_type *)out)[i] = (out_type)(expression);              \
        }                                                               \
    }

/* For a list of X(type, op, result type, the operand that `b` is, expression): its routines, and
 * their entries in a table. */
#define TBI_DEFINE(T, op, ...) TBI_ROUTINE(op##_##T, T, __VA_ARGS__)
#define TBI_ENTRY(T, op, ...) [OP_##op] = op##_##T,

/* The tables behind tbi_routine_of. */
tbi_routine tbi_integer_routine(tbi_op op, tb_dtype dtype);
tbi_routine tbi_float_routine(tbi_op op, tb_dtype dtype);

#endif
