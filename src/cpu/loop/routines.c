/* Finds the loop for an op or a cast, and has those that serve every dtype. */
#include <math.h>

#include "cpu/quantized/simd/simd.h"

#define WHERE(bits)                                                             \
    static void where_##bits(int64_t count, void *out, const void *const *in) { \
        const uint8_t *conditions = in[0];                                      \
        const uint##bits##_t *as = in[1], *bs = in[2];                          \
        _Pragma("omp simd") for (int64_t i = 0; i < count; i++) {               \
            uint##bits##_t a = as[i], b = bs[i];                                \
            ((uint##bits##_t *)out)[i] = conditions[i] ? a : b;                 \
        }                                                                       \
    }

WHERE(8)
WHERE(16)
WHERE(32)
WHERE(64)

tbi_routine tbi_routine_of(tbi_op op, tb_dtype dtype) {
    static const tbi_routine wheres[] = {
        [1] = where_8, [2] = where_16, [4] = where_32, [8] = where_64};
    if (op == OP_WHERE)
        return wheres[tb_dtype_size(dtype)];
    const tbi_simd *simd = tbi_simd_in_use();
    tbi_routine faster = dtype == TB_F32   ? simd->routines[op]
                         : dtype == TB_I32 ? simd->i32_routines[op]
                         : dtype == TB_I64 ? simd->i64_routines[op]
                                           : NULL;
    if (faster)
        return faster;
    if (tbi_is_float(dtype))
        return tbi_float_routine(op, dtype);
    return tbi_is_real(dtype) ? tbi_integer_routine(op, dtype) : NULL;
}

/* Casts, by the rules of tbi_scalar_cast */

static inline int64_t to_signed(double x) {
    return fabs(x) < 0x1p63 ? (int64_t)x : isnan(x) ? 0 : x < 0 ? INT64_MIN : INT64_MAX;
}

static inline uint64_t to_unsigned(double x) {
    return x >= 0x1p64 ? UINT64_MAX : x > 0 ? (uint64_t)x : 0;
}

/* An integer result depends on its width alone, but for a float that becomes a u64. */
#define CASTS(T, whole)                             \
    TBI_ROUTINE(T##_to_bool, T, uint8_t, 0, a != 0) \
    TBI_ROUTINE(T##_to_8, T, uint8_t, 0, whole)     \
    TBI_ROUTINE(T##_to_16, T, uint16_t, 0, whole)   \
    TBI_ROUTINE(T##_to_32, T, uint32_t, 0, whole)   \
    TBI_ROUTINE(T##_to_64, T, uint64_t, 0, whole)   \
    TBI_ROUTINE(T##_to_f32, T, float, 0, a)         \
    TBI_ROUTINE(T##_to_f64, T, double, 0, a)
#define ROW(T, to_u64)                                                                      \
    [TB_BOOL] = T##_to_bool, [TB_U8] = T##_to_8, [TB_I8] = T##_to_8, [TB_U16] = T##_to_16,  \
    [TB_I16] = T##_to_16, [TB_U32] = T##_to_32, [TB_I32] = T##_to_32, [TB_U64] = T##to_u64, \
    [TB_I64] = T##_to_64, [TB_F32] = T##_to_f32, [TB_F64] = T##_to_f64

CASTS(uint8_t, a)
CASTS(int8_t, a)
CASTS(uint16_t, a)
CASTS(int16_t, a)
CASTS(uint32_t, a)
CASTS(int32_t, a)
CASTS(uint64_t, a)
CASTS(int64_t, a)
CASTS(float, to_signed(a))
CASTS(double, to_signed(a))
TBI_ROUTINE(float_to_u64, float, uint64_t, 0, to_unsigned(a))
TBI_ROUTINE(double_to_u64, double, uint64_t, 0, to_unsigned(a))

/* bf16 is the upper half of an f32, so these work on the bits. */
TBI_ROUTINE(from_bf16, uint16_t, uint32_t, 0, (uint32_t)a << 16)
TBI_ROUTINE(to_bf16, uint32_t, uint16_t, 0,
            (a << 1 > 0xff000000 ? a | 0x400000 : a + 0x7fff + (a >> 16 & 1)) >> 16)
TBI_ROUTINE(from_f16, uint16_t, float, 0, tbi_f16_to_f32(a))
TBI_ROUTINE(to_f16, float, uint16_t, 0, tbi_f32_to_f16(a))
TBI_ROUTINE(from_e4m3, uint8_t, float, 0, tbi_fp8_to_f32(TB_F8_E4M3, a))
TBI_ROUTINE(from_e5m2, uint8_t, float, 0, tbi_fp8_to_f32(TB_F8_E5M2, a))
TBI_ROUTINE(to_e4m3, float, uint8_t, 0, tbi_f32_to_fp8(TB_F8_E4M3, a))
TBI_ROUTINE(to_e5m2, float, uint8_t, 0, tbi_f32_to_fp8(TB_F8_E5M2, a))

static const tbi_routine casts[TBI_DTYPE_COUNT][TBI_DTYPE_COUNT] = {
    [TB_BOOL] = {ROW(uint8_t, _to_64)},
    [TB_U8] = {ROW(uint8_t, _to_64)},
    [TB_I8] = {ROW(int8_t, _to_64)},
    [TB_U16] = {ROW(uint16_t, _to_64)},
    [TB_I16] = {ROW(int16_t, _to_64)},
    [TB_U32] = {ROW(uint32_t, _to_64)},
    [TB_I32] = {ROW(int32_t, _to_64)},
    [TB_U64] = {ROW(uint64_t, _to_64)},
    [TB_I64] = {ROW(int64_t, _to_64)},
    [TB_F16] = {[TB_F32] = from_f16},
    [TB_BF16] = {[TB_F32] = from_bf16},
    [TB_F32] = {ROW(float, _to_u64), [TB_F16] = to_f16, [TB_BF16] = to_bf16, [TB_F8_E4M3] = to_e4m3,
                [TB_F8_E5M2] = to_e5m2},
    [TB_F8_E4M3] = {[TB_F32] = from_e4m3},
    [TB_F8_E5M2] = {[TB_F32] = from_e5m2},
    [TB_F64] = {ROW(double, _to_u64)}};

tbi_routine tbi_cast_routine(tb_dtype from, tb_dtype to) {
    const tbi_simd *simd = tbi_simd_in_use();
    tbi_routine routine = casts[from][to];
    tbi_routine faster = to == TB_F32        ? simd->to_f32[from]
                         : routine == to_f16 ? simd->to_f16
                                             : NULL;
    return faster ? faster : routine;
}

/* Saturating, by the rules of tbi_scalar_saturate */

/* It keeps NaN. */
static inline float clamped(float x, float low, float high) {
    x = x < low ? low : x;
    return x > high ? high : x;
}

/* Adding 1.5 * 2^23 leaves no bits for a fraction, and so rounds to even. */
static inline int32_t rounded_within(float x, float low, float high) {
    return (int32_t)(clamped(isnan(x) ? 0 : x, low, high) + 0x1.8p23f - 0x1.8p23f);
}

TBI_ROUTINE(saturate_u16, float, uint16_t, 0, rounded_within(a, 0, UINT16_MAX))
TBI_ROUTINE(saturate_i16, float, int16_t, 0, rounded_within(a, INT16_MIN, INT16_MAX))
TBI_ROUTINE(saturate_e4m3, float, uint8_t, 0, tbi_f32_to_fp8(TB_F8_E4M3, clamped(a, -448, 448)))
TBI_ROUTINE(saturate_e5m2, float, uint8_t, 0, tbi_f32_to_fp8(TB_F8_E5M2, clamped(a, -57344, 57344)))

tbi_routine tbi_saturate_routine(tb_dtype to) {
    const tbi_quantized_simd *simd = tbi_quantized_simd_in_use();
    const tbi_routine routines[TBI_DTYPE_COUNT] = {
        [TB_U8] = simd->saturate_u8, [TB_I8] = simd->saturate_i8,  [TB_U16] = saturate_u16,
        [TB_I16] = saturate_i16,     [TB_F8_E4M3] = saturate_e4m3, [TB_F8_E5M2] = saturate_e5m2};
    return routines[to];
}
