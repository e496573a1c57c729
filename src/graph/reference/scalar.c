/* What each scalar op means. Floats are computed in double and rounded once. */
#include <math.h>

#include "base/philox.h"
#include "graph/reference.h"

static double hard_sigmoid(double x) {
    return isnan(x) ? x : fmin(fmax(x + 3, 0), 6) / 6;
}

static double float_unary(tbi_op op, double x) {
    switch (op) {
    case OP_NEG: return -x;
    case OP_ABS: return fabs(x);
    case OP_SIGN: return (x > 0) - (x < 0);
    case OP_FLOOR: return floor(x);
    case OP_CEIL: return ceil(x);
    case OP_ROUND: return nearbyint(x);
    case OP_TRUNC: return trunc(x);
    case OP_RECIPROCAL: return 1 / x;
    case OP_SQRT: return sqrt(x);
    case OP_RSQRT: return 1 / sqrt(x);
    case OP_EXP: return exp(x);
    case OP_EXPM1: return expm1(x);
    case OP_LOG: return log(x);
    case OP_LOG1P: return log1p(x);
    case OP_LOG2: return log2(x);
    case OP_LOG10: return log10(x);
    case OP_SIN: return sin(x);
    case OP_COS: return cos(x);
    case OP_TAN: return tan(x);
    case OP_ASIN: return asin(x);
    case OP_ACOS: return acos(x);
    case OP_ATAN: return atan(x);
    case OP_SINH: return sinh(x);
    case OP_COSH: return cosh(x);
    case OP_TANH: return tanh(x);
    case OP_ASINH: return asinh(x);
    case OP_ACOSH: return acosh(x);
    case OP_ATANH: return atanh(x);
    case OP_ERF: return erf(x);
    case OP_ISNAN: return isnan(x) != 0;
    case OP_ISINF: return isinf(x) != 0;
    case OP_RELU: return x < 0 ? 0 : x;
    case OP_SIGMOID: return 1 / (1 + exp(-x));
    case OP_SILU: return x / (1 + exp(-x));
    case OP_GELU: return 0.5 * x * erfc(-x * M_SQRT1_2);
    case OP_GELU_TANH: return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    case OP_HARD_SIGMOID: return hard_sigmoid(x);
    case OP_HARD_SWISH: return x * hard_sigmoid(x);
    default: return x;
    }
}

static double float_remainder(double a, double b) {
    double rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/* Floors the exact quotient, which the rounded one may have passed: 1 // 0.1 is 9. */
static double float_div_floor(double a, double b) {
    if (b == 0)
        return a / b;
    double rest = fmod(a, b);
    double whole = nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
    return whole == 0 ? copysign(0, a / b) : whole;
}

static double float_binary(tbi_op op, tb_dtype dtype, double a, double b) {
    switch (op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    /* This one truncates the rounded quotient: 1 over 0.1 gives 10. */
    case OP_DIV_TRUNC: return trunc(dtype == TB_F64 ? a / b : (float)(a / b));
    case OP_DIV_FLOOR: return float_div_floor(a, b);
    case OP_FMOD: return fmod(a, b);
    case OP_REMAINDER: return float_remainder(a, b);
    case OP_POW: return pow(a, b);
    case OP_ATAN2: return atan2(a, b);
    case OP_MINIMUM: return a < b || isnan(a) ? a : b;
    case OP_MAXIMUM: return a > b || isnan(a) ? a : b;
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    case OP_GT: return a > b;
    default: return a >= b;
    }
}

/* Integers are worked on as 64 bits that wrap, and then cut to their own width. */

static bool is_negative(tb_dtype dtype, tbi_scalar x) {
    return tbi_is_signed(dtype) && x.i < 0;
}

static bool is_less(tb_dtype dtype, tbi_scalar a, tbi_scalar b) {
    return tbi_is_signed(dtype) ? a.i < b.i : a.u < b.u;
}

static uint64_t magnitude(tb_dtype dtype, tbi_scalar x) {
    return is_negative(dtype, x) ? -x.u : x.u;
}

static uint64_t integer_unary(tbi_op op, tb_dtype dtype, tbi_scalar x) {
    switch (op) {
    case OP_NEG: return -x.u;
    case OP_ABS: return magnitude(dtype, x);
    case OP_SIGN: return is_negative(dtype, x) ? UINT64_MAX : x.u != 0;
    case OP_NOT: return dtype == TB_BOOL ? !x.u : ~x.u;
    case OP_RELU: return is_negative(dtype, x) ? 0 : x.u;
    case OP_ISNAN:
    case OP_ISINF: return 0;
    default: return x.u;
    }
}

static uint64_t integer_division(tbi_op op, tb_dtype dtype, tbi_scalar a, tbi_scalar b) {
    if (b.u == 0)
        return 0;
    bool opposite = is_negative(dtype, a) != is_negative(dtype, b);
    uint64_t size = magnitude(dtype, a) / magnitude(dtype, b);
    uint64_t quotient = opposite ? -size : size;
    bool floors = op == OP_DIV_FLOOR || op == OP_REMAINDER;
    if (floors && opposite && quotient * b.u != a.u)
        quotient--;
    return op == OP_DIV_TRUNC || op == OP_DIV_FLOOR ? quotient : a.u - quotient * b.u;
}

static uint64_t integer_pow(tb_dtype dtype, tbi_scalar base, tbi_scalar exponent) {
    if (is_negative(dtype, exponent) && magnitude(dtype, base) != 1)
        return 0;
    uint64_t result = 1;
    for (; exponent.u; exponent.u >>= 1, base.u *= base.u)
        if (exponent.u & 1)
            result *= base.u;
    return result;
}

static uint64_t integer_binary(tbi_op op, tb_dtype dtype, tbi_scalar a, tbi_scalar b) {
    bool shifts_out = b.u >= 8 * tb_dtype_size(dtype);
    uint64_t sign = is_negative(dtype, a) ? UINT64_MAX : 0;
    switch (op) {
    case OP_ADD: return a.u + b.u;
    case OP_SUB: return a.u - b.u;
    case OP_MUL: return a.u * b.u;
    case OP_POW: return integer_pow(dtype, a, b);
    case OP_MINIMUM: return is_less(dtype, a, b) ? a.u : b.u;
    case OP_MAXIMUM: return is_less(dtype, a, b) ? b.u : a.u;
    case OP_EQ: return a.u == b.u;
    case OP_NE: return a.u != b.u;
    case OP_LT: return is_less(dtype, a, b);
    case OP_LE: return !is_less(dtype, b, a);
    case OP_GT: return is_less(dtype, b, a);
    case OP_GE: return !is_less(dtype, a, b);
    case OP_AND: return a.u & b.u;
    case OP_OR: return a.u | b.u;
    case OP_XOR: return a.u ^ b.u;
    case OP_SHIFT_LEFT: return shifts_out ? 0 : a.u << b.u;
    case OP_SHIFT_RIGHT: return shifts_out ? sign : ((a.u ^ sign) >> b.u) ^ sign;
    default: return integer_division(op, dtype, a, b);
    }
}

tbi_scalar tbi_reference_scalar(tbi_op op, tb_dtype from, tb_dtype to, const tbi_scalar *operands) {
    if (op == OP_COPY || op == OP_CAST)
        return tbi_scalar_cast(operands[0], from, to);
    if (op == OP_BITCAST)
        return tbi_scalar_load(to, &(uint8_t){(uint8_t)operands[0].u}, 0);
    if (op == OP_SATURATE)
        return tbi_scalar_saturate(operands[0].f, to);
    if (op == OP_WHERE)
        return tbi_scalar_cast(operands[operands[0].u ? 1 : 2], to, to);
    if (op == OP_PHILOX)
        return (tbi_scalar){.u = tbi_philox(operands[0].u, operands[1].u, operands[2].u)};
    bool unary = tbi_ops[op].arity == 1;
    if (tbi_is_float(from)) {
        double result = unary ? float_unary(op, operands[0].f)
                              : float_binary(op, from, operands[0].f, operands[1].f);
        return tbi_scalar_cast((tbi_scalar){.f = result}, TB_F64, to);
    }
    uint64_t result = unary ? integer_unary(op, from, operands[0])
                            : integer_binary(op, from, operands[0], operands[1]);
    return tbi_scalar_cast((tbi_scalar){.u = result}, TB_U64, to);
}
