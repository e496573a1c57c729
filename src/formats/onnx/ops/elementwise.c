/* Arithmetic, logic, casts and activations. */
#include <math.h>

#include "formats/onnx/ops/held.h"

static tb_value plain_unary(onnx_call *c) {
    return unary(c, (tb_unary_op)c->variant, input(c, 0));
}

/* The builder would turn integers into floats. */
static tb_value erf_op(onnx_call *c) {
    return cast_like(c, unary(c, TB_ERF, input(c, 0)), input(c, 0));
}

static tb_value plain_binary(onnx_call *c) {
    return binary(c, (tb_binary_op)c->variant, input(c, 0), input(c, 1));
}

static tb_value div_op(onnx_call *c) {
    tb_value a = input(c, 0);
    return binary(c, tbi_is_float(dtype_of(c, a)) ? TB_DIV : TB_DIV_TRUNC, a, input(c, 1));
}

static tb_value mod(onnx_call *c) {
    return binary(c, attr_int(c, "fmod", 0) ? TB_FMOD : TB_REMAINDER, input(c, 0), input(c, 1));
}

/* The exponent has a type of its own, and the result that of the base. */
static tb_value pow_op(onnx_call *c) {
    tb_value x = input(c, 0), y = input(c, 1);
    tb_dtype base = dtype_of(c, x), exponent = dtype_of(c, y), common = base;
    if (!tbi_is_float(base) && tbi_is_float(exponent))
        common = TB_F64;
    else if (tbi_is_half(base) && exponent != base)
        common = TB_F32;
    return cast(c, binary(c, TB_POW, cast(c, x, common), cast(c, y, common)), base);
}

static tb_value bit_shift(onnx_call *c) {
    tbi_onnx_required(c, "direction");
    tb_binary_op op = ATTR_CHOICE(c, "direction", "LEFT", "RIGHT") ? TB_SHIFT_RIGHT : TB_SHIFT_LEFT;
    return binary(c, op, input(c, 0), input(c, 1));
}

static tb_value variadic(onnx_call *c) {
    tb_value result = input(c, 0);
    for (int i = 1; i < c->node->input_count; i++)
        result = binary(c, (tb_binary_op)c->variant, result, input(c, i));
    return result;
}

static tb_value mean(onnx_call *c) {
    return divide(c, variadic(c), real(c, c->node->input_count));
}

static tb_value where_op(onnx_call *c) {
    return where(c, input(c, 0), input(c, 1), input(c, 2));
}

static tb_value clip_bound(onnx_call *c, const char *name, int index) {
    if (in_attribute(c, name, 11, index))
        return real(c, attr_real(c, name, 0));
    return optional(c, index) ? scalar(c, input(c, index)) : TB_NO_VALUE;
}

static tb_value clip(onnx_call *c) {
    tb_value x = input(c, 0), low = clip_bound(c, "min", 1), high = clip_bound(c, "max", 2);
    return low || high ? cast_like(c, tb_clamp(c->graph, x, low, high), x) : x;
}

static tb_value is_inf(onnx_call *c) {
    tb_value x = input(c, 0);
    bool negative = attr_int(c, "detect_negative", 1), positive = attr_int(c, "detect_positive", 1);
    if (negative != positive)
        return binary(c, TB_EQ, x, real(c, negative ? -INFINITY : INFINITY));
    return negative ? unary(c, TB_ISINF, x) : filled(c, TB_BOOL, shape_of(c, x), 0);
}

static tb_value cast_op(onnx_call *c) {
    return typed_output(c, tbi_onnx_convert(c, input(c, 0), attr_type(c, "to", TB_DTYPE_NONE)));
}

static tb_value cast_like_op(onnx_call *c) {
    return typed_output(c, tbi_onnx_convert(c, input(c, 0), input_type(c, 1)));
}

static tb_value leaky_relu(onnx_call *c) {
    return below_zero(c, input(c, 0), scaled(c, input(c, 0), attr_real(c, "alpha", 0.01f)));
}

static tb_value prelu(onnx_call *c) {
    return below_zero(c, input(c, 0), mul(c, input(c, 0), input(c, 1)));
}

static tb_value exponential_unit(onnx_call *c, double alpha, double rate) {
    tb_value x = input(c, 0);
    return below_zero(c, x, scaled(c, unary(c, TB_EXPM1, scaled(c, x, rate)), alpha));
}

static tb_value elu(onnx_call *c) {
    return exponential_unit(c, attr_real(c, "alpha", 1), 1);
}

static tb_value celu(onnx_call *c) {
    double alpha = attr_real(c, "alpha", 1);
    return exponential_unit(c, alpha, 1 / alpha);
}

static tb_value selu(onnx_call *c) {
    return scaled(c, exponential_unit(c, attr_real(c, "alpha", 1.67326324f), 1),
                  attr_real(c, "gamma", 1.05070099f));
}

static tb_value thresholded_relu(onnx_call *c) {
    tb_value x = input(c, 0);
    return where(c, binary(c, TB_GT, x, real(c, attr_real(c, "alpha", 1))), x, whole(c, 0));
}

static tb_value hard_sigmoid(onnx_call *c) {
    double alpha = attr_real(c, "alpha", 0.2f), beta = attr_real(c, "beta", 0.5);
    if (alpha == 1.0f / 6 && beta == 0.5)
        return unary(c, TB_HARD_SIGMOID, input(c, 0));
    return clamp(c, add(c, scaled(c, input(c, 0), alpha), real(c, beta)), 0, 1);
}

static tb_value gelu(onnx_call *c) {
    return unary(c, ATTR_CHOICE(c, "approximate", "none", "tanh") ? TB_GELU_TANH : TB_GELU,
                 input(c, 0));
}

static tb_value swish(onnx_call *c) {
    tb_value x = input(c, 0);
    double alpha = attr_real(c, "alpha", 1);
    return alpha == 1 ? unary(c, TB_SILU, x) : mul(c, x, unary(c, TB_SIGMOID, scaled(c, x, alpha)));
}

static tb_value swiglu(onnx_call *c) {
    return mul(c, swish(c), input(c, 1));
}

/* In the form whose exponential cannot overflow. */
static tb_value softplus(onnx_call *c) {
    tb_value x = input(c, 0), small = unary(c, TB_EXP, unary(c, TB_NEG, unary(c, TB_ABS, x)));
    return add(c, unary(c, TB_RELU, x), unary(c, TB_LOG1P, small));
}

static tb_value mish(onnx_call *c) {
    return mul(c, input(c, 0), unary(c, TB_TANH, softplus(c)));
}

static tb_value softsign(onnx_call *c) {
    return divide(c, input(c, 0), add(c, unary(c, TB_ABS, input(c, 0)), real(c, 1)));
}

static tb_value shrink(onnx_call *c) {
    tb_value x = input(c, 0), bias = real(c, attr_real(c, "bias", 0));
    double lambda = attr_real(c, "lambd", 0.5);
    tb_value upper = where(c, binary(c, TB_GT, x, real(c, lambda)), sub(c, x, bias), real(c, 0));
    return cast_like(c, where(c, binary(c, TB_LT, x, real(c, -lambda)), add(c, x, bias), upper), x);
}

const onnx_op tbi_onnx_elementwise[] = {
    {"Abs", 1, plain_unary, TB_ABS, 1, ""},
    {"Acos", 7, plain_unary, TB_ACOS, 1, ""},
    {"Acosh", 9, plain_unary, TB_ACOSH, 1, ""},
    {"Add", 7, plain_binary, TB_ADD, 2, ""},
    {"And", 7, plain_binary, TB_AND, 2, ""},
    {"Asin", 7, plain_unary, TB_ASIN, 1, ""},
    {"Asinh", 9, plain_unary, TB_ASINH, 1, ""},
    {"Atanh", 9, plain_unary, TB_ATANH, 1, ""},
    {"BitShift", 11, bit_shift, 0, 2, "direction"},
    {"BitwiseAnd", 18, plain_binary, TB_AND, 2, ""},
    {"BitwiseNot", 18, plain_unary, TB_NOT, 1, ""},
    {"BitwiseOr", 18, plain_binary, TB_OR, 2, ""},
    {"BitwiseXor", 18, plain_binary, TB_XOR, 2, ""},
    {"Cast", 6, cast_op, 0, 1, "round_mode saturate to"},
    {"CastLike", 15, cast_like_op, 0, 2, "round_mode saturate"},
    {"Ceil", 1, plain_unary, TB_CEIL, 1, ""},
    {"Celu", 12, celu, 0, 1, "alpha"},
    {"Clip", 6, clip, 0, 3, "max min"},
    {"Cos", 7, plain_unary, TB_COS, 1, ""},
    {"Cosh", 9, plain_unary, TB_COSH, 1, ""},
    {"Div", 7, div_op, 0, 2, ""},
    {"Elu", 1, elu, 0, 1, "alpha"},
    {"Equal", 7, plain_binary, TB_EQ, 2, ""},
    {"Erf", 9, erf_op, 0, 1, ""},
    {"Exp", 1, plain_unary, TB_EXP, 1, ""},
    {"Floor", 1, plain_unary, TB_FLOOR, 1, ""},
    {"Gelu", 20, gelu, 0, 1, "approximate"},
    {"Greater", 7, plain_binary, TB_GT, 2, ""},
    {"GreaterOrEqual", 12, plain_binary, TB_GE, 2, ""},
    {"HardSigmoid", 1, hard_sigmoid, 0, 1, "alpha beta"},
    {"HardSwish", 14, plain_unary, TB_HARD_SWISH, 1, ""},
    {"IsInf", 10, is_inf, 0, 1, "detect_negative detect_positive"},
    {"IsNaN", 9, plain_unary, TB_ISNAN, 1, ""},
    {"LeakyRelu", 1, leaky_relu, 0, 1, "alpha"},
    {"Less", 7, plain_binary, TB_LT, 2, ""},
    {"LessOrEqual", 12, plain_binary, TB_LE, 2, ""},
    {"Log", 1, plain_unary, TB_LOG, 1, ""},
    {"Max", 1, variadic, TB_MAXIMUM, ONNX_VARIADIC, ""},
    {"Mean", 1, mean, TB_ADD, ONNX_VARIADIC, ""},
    {"Min", 1, variadic, TB_MINIMUM, ONNX_VARIADIC, ""},
    {"Mish", 18, mish, 0, 1, ""},
    {"Mod", 10, mod, 0, 2, "fmod"},
    {"Mul", 7, plain_binary, TB_MUL, 2, ""},
    {"Neg", 1, plain_unary, TB_NEG, 1, ""},
    {"Not", 1, plain_unary, TB_NOT, 1, ""},
    {"Or", 7, plain_binary, TB_OR, 2, ""},
    {"PRelu", 7, prelu, 0, 2, ""},
    {"Pow", 7, pow_op, 0, 2, ""},
    {"Reciprocal", 1, plain_unary, TB_RECIPROCAL, 1, ""},
    {"Relu", 1, plain_unary, TB_RELU, 1, ""},
    {"Round", 11, plain_unary, TB_ROUND, 1, ""},
    {"Selu", 6, selu, 0, 1, "alpha gamma"},
    {"Shrink", 9, shrink, 0, 1, "bias lambd"},
    {"Sigmoid", 1, plain_unary, TB_SIGMOID, 1, ""},
    {"Sign", 9, plain_unary, TB_SIGN, 1, ""},
    {"Sin", 7, plain_unary, TB_SIN, 1, ""},
    {"Sinh", 9, plain_unary, TB_SINH, 1, ""},
    {"Softplus", 1, softplus, 0, 1, ""},
    {"Softsign", 1, softsign, 0, 1, ""},
    {"Sqrt", 1, plain_unary, TB_SQRT, 1, ""},
    {"Sub", 7, plain_binary, TB_SUB, 2, ""},
    {"Sum", 1, variadic, TB_ADD, ONNX_VARIADIC, ""},
    {"SwiGLU", 28, swiglu, 0, 2, "alpha"},
    {"Swish", 24, swish, 0, 1, "alpha"},
    {"Tan", 7, plain_unary, TB_TAN, 1, ""},
    {"Tanh", 1, plain_unary, TB_TANH, 1, ""},
    {"ThresholdedRelu", 1, thresholded_relu, 0, 1, "alpha"},
    {"Where", 9, where_op, 0, 3, ""},
    {"Xor", 7, plain_binary, TB_XOR, 2, ""},
    {0},
};
