#include "formats/onnx/ops/held.h"

#include "graph/blocks.h"

tb_value tbi_onnx_look_up(const onnx_call *c, tb_dtype dtype, const float *table, tb_value codes) {
    const tb_value values = cast(c, tb_constant(c->graph, TB_F32, TB_DIMS(16), table), dtype);
    return tb_take(c->graph, values, cast(c, codes, TB_I32), 0);
}

/* The low `bits` of integers, as a signed or unsigned number in their own dtype. */
static tb_value low_bits(const onnx_call *c, tb_value x, const onnx_element *type) {
    const tb_value sign = whole(c, type->dtype == TB_I8 ? 1 << (type->bits - 1) : 0);
    return sub(c, binary(c, TB_AND, add(c, x, sign), whole(c, (1 << type->bits) - 1)), sign);
}

tb_value tbi_onnx_packed_constant(const onnx_call *c, const onnx_tensor *tensor) {
    const onnx_element *type = tensor->held;
    const int64_t count = tbi_shape_count(&tensor->shape),
                  size = tbi_ceil_div(count, 8 / type->bits);
    const tb_value bytes = tb_constant_borrow(c->graph, TB_U8, 1, &size, tensor->data);
    tb_value x = slice(c, flat(c, tbi_unpack_bits(c->graph, bytes, type->bits)), 0, 0, count);
    if (type->kind == ONNX_FINITE_FLOAT)
        x = tbi_onnx_look_up(c, type->dtype, tbi_code_table(TB_CODES_E2M1), x);
    else if (type->dtype == TB_I8)
        x = low_bits(c, tbi_bitcast(c->graph, x, TB_I8), type);
    return reshape(c, x, tensor->shape);
}

/* 2 to the power of whole floats, which are clamped to `least` and `most`. Unlike pow, it is exact.
 */
static tb_value power_of_two(const onnx_call *c, tb_value exponent, int least, int most) {
    const int64_t count = most - least + 1;
    float *powers = SCRATCH(c, float, count);
    for (int i = 0; i < count; i++)
        powers[i] = ldexpf(1, least + i);
    const tb_value place = clamp_index(c, sub(c, exponent, real(c, least)), count);
    return tb_take(c->graph, tb_constant(c->graph, TB_F32, 1, &count, powers), place, 0);
}

/* What is past `most` becomes that, or else NaN. */
static tb_value bounded(const onnx_call *c, tb_value x, double least, double most, bool saturates) {
    const tb_value within = clamp(c, x, least, most);
    return saturates ? within : where(c, binary(c, TB_EQ, within, x), x, real(c, NAN));
}

/* Beside a power of two the logarithm may be off by one, and both steps round alike there. */
static tb_value round_to_float(const onnx_call *c, tb_value x, const onnx_element *type,
                               bool saturates) {
    const double most = tbi_onnx_code_value(type, (1u << (type->bits - 1)) - 1);
    const tb_value exponent = unary(c, TB_FLOOR, unary(c, TB_LOG2, unary(c, TB_ABS, x)));
    const tb_value step = scaled(c, power_of_two(c, exponent, 1 - type->bias, ilogb(most)),
                                 ldexp(1, -type->fraction_bits));
    x = mul(c, unary(c, TB_ROUND, divide(c, x, step)), step);
    if (type->kind == ONNX_UNSIGNED_ZERO)
        return bounded(c, add(c, x, real(c, 0)), -most, most, saturates);
    return where(c, unary(c, TB_ISNAN, x), real(c, 0), clamp(c, x, -most, most));
}

static tb_value round_to_power(const onnx_call *c, tb_value x, bool saturates) {
    enum { UP, DOWN, NEAREST };
    const int mode = ATTR_CHOICE(c, "round_mode", "up", "down", "nearest");
    x = bounded(c, unary(c, TB_ABS, x), 0x1p-127, 0x1p127, saturates);
    const tb_value near = power_of_two(c, unary(c, TB_ROUND, unary(c, TB_LOG2, x)), -127, 127);
    const tb_value below = where(c, binary(c, TB_GT, near, x), scaled(c, near, 0.5), near);
    const tb_value rises = mode == UP
                               ? binary(c, TB_GT, x, below)
                               : binary(c, TB_GE, x, scaled(c, below, mode == DOWN ? 2 : 1.5));
    return where(c, unary(c, TB_ISNAN, x), x, where(c, rises, scaled(c, below, 2), below));
}

static tb_value converted(const onnx_call *c, tb_value x, onnx_type to) {
    if (!to.held && !tbi_is_fp8(to.dtype))
        return x;
    if (to.held && to.held->kind == ONNX_SMALL_INTEGER)
        return low_bits(c, cast(c, x, TB_I32), to.held);
    const bool saturates = attr_int(c, "saturate", 1);
    x = cast(c, x, TB_F32);
    if (!to.held)
        return saturates ? tbi_saturate(c->graph, x, to.dtype) : x;
    return to.held->kind == ONNX_POWER_OF_TWO ? round_to_power(c, x, saturates)
                                              : round_to_float(c, x, to.held, saturates);
}

onnx_value tbi_onnx_convert(const onnx_call *c, tb_value x, onnx_type to) {
    return (onnx_value){.tensor = cast(c, converted(c, x, to), to.dtype), .held = to.held};
}
