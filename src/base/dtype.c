#include "base/dtype.h"

#include <math.h>
#include <string.h>

static const struct {
    const char *name;
    size_t size;
} dtypes[TBI_DTYPE_COUNT] = {
    [TB_DTYPE_NONE] = {"none", 0}, [TB_BOOL] = {"bool", 1},      [TB_U8] = {"u8", 1},
    [TB_I8] = {"i8", 1},           [TB_U16] = {"u16", 2},        [TB_I16] = {"i16", 2},
    [TB_U32] = {"u32", 4},         [TB_I32] = {"i32", 4},        [TB_U64] = {"u64", 8},
    [TB_I64] = {"i64", 8},         [TB_F16] = {"f16", 2},        [TB_BF16] = {"bf16", 2},
    [TB_F32] = {"f32", 4},         [TB_F64] = {"f64", 8},        [TB_C64] = {"c64", 8},
    [TB_F8_E4M3] = {"f8e4m3", 1},  [TB_F8_E5M2] = {"f8e5m2", 1},
};

size_t tb_dtype_size(tb_dtype dtype) {
    return (unsigned)dtype < TBI_DTYPE_COUNT ? dtypes[dtype].size : 0;
}

const char *tb_dtype_name(tb_dtype dtype) {
    return (unsigned)dtype < TBI_DTYPE_COUNT ? dtypes[dtype].name : "unknown";
}

typedef union f32_bits {
    float value;
    uint32_t bits;
} f32_bits;

float tbi_f16_to_f32(uint16_t bits) {
    /* Moved into place, the exponent is 112 short; multiplying also normalises subnormals. */
    f32_bits f = {.bits = (uint32_t)(bits & 0x7fff) << 13};
    if ((bits & 0x7c00) == 0x7c00)
        f.bits |= 0x7f800000;
    else
        f.value *= 0x1p112f;
    f.bits |= (uint32_t)(bits & 0x8000) << 16;
    return f.value;
}

uint16_t tbi_f32_to_f16(float value) {
    f32_bits f = {value};
    uint32_t sign = f.bits >> 16 & 0x8000;
    float size = fabsf(value);
    if (isnan(value))
        return (uint16_t)(sign | 0x7e00);
    if (size >= 65520.0f)
        return (uint16_t)(sign | 0x7c00);
    if (size < 0x1p-14f)
        return (uint16_t)(sign | (uint32_t)lrintf(size * 0x1p24f));
    uint32_t rebased = (f.bits & 0x7fffffff) - (112u << 23);
    return (uint16_t)(sign | (rebased + 0xfff + (rebased >> 13 & 1)) >> 13);
}

float tbi_bf16_to_f32(uint16_t bits) {
    return (f32_bits){.bits = (uint32_t)bits << 16}.value;
}

uint16_t tbi_f32_to_bf16(float value) {
    f32_bits f = {value};
    if (isnan(value))
        return (uint16_t)(f.bits >> 16 | 0x40);
    return (uint16_t)((f.bits + 0x7fff + (f.bits >> 16 & 1)) >> 16);
}

float tbi_fp8_to_f32(tb_dtype dtype, uint8_t bits) {
    if (dtype == TB_F8_E5M2)
        return tbi_f16_to_f32((uint16_t)(bits << 8));
    /* As an f16, the exponent is 8 short. */
    const float value = 256 * tbi_f16_to_f32((uint16_t)((bits & 0x80) << 8 | (bits & 0x7f) << 7));
    return (bits & 0x7f) == 0x7f ? copysignf(NAN, value) : value;
}

uint8_t tbi_f32_to_fp8(tb_dtype dtype, float value) {
    const bool e4m3 = dtype == TB_F8_E4M3;
    const uint32_t dropped = e4m3 ? 20 : 21, bias = e4m3 ? 7 : 15, overflow = e4m3 ? 0x7f : 0x7c;
    const f32_bits f = {value};
    const uint32_t sign = f.bits >> 24 & 0x80, size = f.bits & 0x7fffffff;
    if (isnan(value))
        return 0x7f;
    if (size < (128 - bias) << 23)
        return (uint8_t)(sign | (uint32_t)lrintf(fabsf(value) * (e4m3 ? 0x1p9f : 0x1p16f)));
    const uint32_t rebased = size - ((127 - bias) << 23);
    const uint32_t code =
        (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    return (uint8_t)(sign | (code < overflow ? code : overflow));
}

double tbi_dtype_greatest(tb_dtype dtype) {
    if (tbi_is_fp8(dtype))
        return dtype == TB_F8_E4M3 ? 448 : 57344;
    return ldexp(1, 8 * (int)dtypes[dtype].size - tbi_is_signed(dtype)) - 1;
}

double tbi_dtype_least(tb_dtype dtype) {
    if (tbi_is_fp8(dtype))
        return -tbi_dtype_greatest(dtype);
    return tbi_is_signed(dtype) ? -tbi_dtype_greatest(dtype) - 1 : 0;
}

/* Elements pass through this by memcpy, so they need no alignment. */
typedef union element {
    uint8_t u8;
    int8_t i8;
    uint16_t u16;
    int16_t i16;
    uint32_t u32;
    int32_t i32;
    uint64_t u64;
    float f32;
    double f64;
} element;

tbi_scalar tbi_scalar_load(tb_dtype dtype, const void *data, int64_t index) {
    element e = {.u64 = 0};
    size_t size = dtypes[dtype].size;
    memcpy(&e, (const char *)data + index * (int64_t)size, size);
    switch (dtype) {
    case TB_BOOL: return (tbi_scalar){.u = e.u8 != 0};
    case TB_F8_E4M3:
    case TB_F8_E5M2:
    case TB_U8: return (tbi_scalar){.u = e.u8};
    case TB_I8: return (tbi_scalar){.i = (int64_t)e.i8};
    case TB_U16: return (tbi_scalar){.u = e.u16};
    case TB_I16: return (tbi_scalar){.i = e.i16};
    case TB_U32: return (tbi_scalar){.u = e.u32};
    case TB_I32: return (tbi_scalar){.i = e.i32};
    case TB_F16: return (tbi_scalar){.f = tbi_f16_to_f32(e.u16)};
    case TB_BF16: return (tbi_scalar){.f = tbi_bf16_to_f32(e.u16)};
    case TB_F32: return (tbi_scalar){.f = e.f32};
    default: return (tbi_scalar){.u = e.u64};
    }
}

void tbi_scalar_store(tb_dtype dtype, void *data, int64_t index, tbi_scalar value) {
    element e = {.u64 = value.u};
    switch (dtype) {
    case TB_BOOL: e.u8 = value.u != 0; break;
    case TB_F8_E4M3:
    case TB_F8_E5M2:
    case TB_U8:
    case TB_I8: e.u8 = (uint8_t)value.u; break;
    case TB_U16:
    case TB_I16: e.u16 = (uint16_t)value.u; break;
    case TB_U32:
    case TB_I32: e.u32 = (uint32_t)value.u; break;
    case TB_F16: e.u16 = tbi_f32_to_f16((float)value.f); break;
    case TB_BF16: e.u16 = tbi_f32_to_bf16((float)value.f); break;
    case TB_F32: e.f32 = (float)value.f; break;
    default: break;
    }
    size_t size = dtypes[dtype].size;
    memcpy((char *)data + index * (int64_t)size, &e, size);
}

static tbi_scalar truncate_float(double value, tb_dtype to) {
    if (isnan(value))
        return (tbi_scalar){.i = 0};
    if (to == TB_U64)
        return (tbi_scalar){.u = value <= 0 ? 0 : value >= 0x1p64 ? UINT64_MAX : (uint64_t)value};
    return (tbi_scalar){.i = value <= -0x1p63  ? INT64_MIN
                             : value >= 0x1p63 ? INT64_MAX
                                               : (int64_t)value};
}

tbi_scalar tbi_scalar_cast(tbi_scalar value, tb_dtype from, tb_dtype to) {
    if (tbi_is_fp8(from) && from != to) {
        value.f = tbi_fp8_to_f32(from, (uint8_t)value.u);
        from = TB_F32;
    }
    if (tbi_is_fp8(to) && from != to)
        value.u = tbi_f32_to_fp8(to, tbi_is_float(from)    ? (float)value.f
                                     : tbi_is_signed(from) ? (float)value.i
                                                           : (float)value.u);
    else if (tbi_is_float(from) && to == TB_BOOL)
        value.u = value.f != 0;
    else if (tbi_is_float(from) && !tbi_is_float(to))
        value = truncate_float(value.f, to);
    else if (!tbi_is_float(from) && to == TB_F64)
        value.f = tbi_is_signed(from) ? (double)value.i : (double)value.u;
    else if (!tbi_is_float(from) && tbi_is_float(to))
        value.f = tbi_is_signed(from) ? (float)value.i : (float)value.u;
    element e;
    tbi_scalar_store(to, &e, 0, value);
    return tbi_scalar_load(to, &e, 0);
}

tbi_scalar tbi_scalar_saturate(double value, tb_dtype to) {
    if (!isnan(value))
        value = fmin(fmax(value, tbi_dtype_least(to)), tbi_dtype_greatest(to));
    return tbi_scalar_cast((tbi_scalar){.f = tbi_is_fp8(to) ? value : nearbyint(value)}, TB_F64,
                           to);
}
