#include "formats/onnx/elements.h"

#include <math.h>

#include "base/arena.h"
#include "base/dtype.h"

static const onnx_element elements[] = {
    {"undefined"},
    {"float", TB_F32},
    {"uint8", TB_U8},
    {"int8", TB_I8},
    {"uint16", TB_U16},
    {"int16", TB_I16},
    {"int32", TB_I32},
    {"int64", TB_I64},
    {"string"},
    {"bool", TB_BOOL},
    {"float16", TB_F16},
    {"double", TB_F64},
    {"uint32", TB_U32},
    {"uint64", TB_U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", TB_BF16},
    {"float8e4m3fn", TB_F8_E4M3},
    {"float8e4m3fnuz", TB_F16, ONNX_UNSIGNED_ZERO, 8, 3, 8},
    {"float8e5m2", TB_F8_E5M2},
    {"float8e5m2fnuz", TB_F16, ONNX_UNSIGNED_ZERO, 8, 2, 16},
    {"uint4", TB_U8, ONNX_SMALL_INTEGER, 4},
    {"int4", TB_I8, ONNX_SMALL_INTEGER, 4},
    {"float4e2m1", TB_F8_E4M3, ONNX_FINITE_FLOAT, 4, 1, 1},
    {"float8e8m0", TB_BF16, ONNX_POWER_OF_TWO, 8, 0, 127},
    {"uint2", TB_U8, ONNX_SMALL_INTEGER, 2},
    {"int2", TB_I8, ONNX_SMALL_INTEGER, 2},
    {"float6e2m3"},
    {"float6e3m2"},
};

const onnx_element *tbi_onnx_element(int64_t number) {
    static const onnx_element unknown = {"unknown"};
    return number >= 0 && number < TBI_COUNT(elements) ? &elements[number] : &unknown;
}

const onnx_element *tbi_onnx_held(int64_t number) {
    return tbi_onnx_element(number)->kind ? tbi_onnx_element(number) : NULL;
}

double tbi_onnx_code_value(const onnx_element *type, unsigned code) {
    const unsigned sign = 1u << (type->bits - 1), one = 1u << type->fraction_bits;
    if (type->kind == ONNX_SMALL_INTEGER)
        return (double)code - (type->dtype == TB_I8 ? 2 * (code & sign) : 0);
    if (type->kind == ONNX_POWER_OF_TWO)
        return code == 255 ? NAN : ldexp(1, (int)code - type->bias);
    if (type->kind == ONNX_UNSIGNED_ZERO && code == sign)
        return NAN;
    const int exponent = (int)(code % sign / one);
    const double size = ldexp(code % one + (exponent ? one : 0),
                              (exponent ? exponent : 1) - type->bias - type->fraction_bits);
    return code & sign ? -size : size;
}

void tbi_onnx_unpack_codes(const onnx_element *type, const void *codes, int64_t count, void *held) {
    const unsigned mask = (1u << type->bits) - 1;
    tbi_scalar values[256];
    for (unsigned code = 0; code <= mask; code++)
        values[code] = tbi_scalar_cast((tbi_scalar){.f = tbi_onnx_code_value(type, code)}, TB_F64,
                                       type->dtype);
    for (int64_t i = 0, bit = 0; i < count; i++, bit += type->bits)
        tbi_scalar_store(type->dtype, held, i,
                         values[((const uint8_t *)codes)[bit / 8] >> bit % 8 & mask]);
}
