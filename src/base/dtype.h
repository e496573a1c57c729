/* Element types, and single elements of any type. */
#ifndef TOMBAC_BASE_DTYPE_H
#define TOMBAC_BASE_DTYPE_H

#include "tombac/base.h"

enum { TBI_DTYPE_COUNT = TB_F8_E5M2 + 1 };

static inline bool tbi_is_float(tb_dtype t) {
    return t >= TB_F16 && t <= TB_F64;
}

static inline bool tbi_is_half(tb_dtype t) {
    return t == TB_F16 || t == TB_BF16;
}

/* To tbi_is_float these are no floats: a register or a tbi_scalar holds their bits. */
static inline bool tbi_is_fp8(tb_dtype t) {
    return t == TB_F8_E4M3 || t == TB_F8_E5M2;
}

/* Whether there is arithmetic in the dtype. The others are only moved, and fp8 is cast too. */
static inline bool tbi_is_real(tb_dtype t) {
    return t != TB_C64 && !tbi_is_fp8(t);
}

static inline bool tbi_is_int8(tb_dtype t) {
    return t == TB_U8 || t == TB_I8;
}

static inline bool tbi_is_integer(tb_dtype t) {
    return t >= TB_U8 && t <= TB_I64;
}

static inline bool tbi_is_signed(tb_dtype t) {
    return t == TB_I8 || t == TB_I16 || t == TB_I32 || t == TB_I64;
}

/* What kernels compute a value in: halves live in f32 registers. */
static inline tb_dtype tbi_compute_dtype(tb_dtype t) {
    return tbi_is_half(t) ? TB_F32 : t;
}

/* Floats are in `f`, signed integers in `i`, and all else (c64 and fp8 as their bits) in `u`. */
typedef union tbi_scalar {
    double f;
    int64_t i;
    uint64_t u;
} tbi_scalar;

tbi_scalar tbi_scalar_load(tb_dtype dtype, const void *data, int64_t index);
/* Rounds floats to nearest even, and wraps integers. */
void tbi_scalar_store(tb_dtype dtype, void *data, int64_t index, tbi_scalar value);
/* The cast that every device follows. Float to integer truncates to i64 (u64 for u64), saturating
 * and with NaN as 0, and then wraps. Halves and fp8 are rounded by way of f32. */
tbi_scalar tbi_scalar_cast(tbi_scalar value, tb_dtype from, tb_dtype to);

float tbi_f16_to_f32(uint16_t bits);
uint16_t tbi_f32_to_f16(float value);
float tbi_bf16_to_f32(uint16_t bits);
uint16_t tbi_f32_to_bf16(float value);
float tbi_fp8_to_f32(tb_dtype dtype, uint8_t bits);
/* Past the greatest number, E4M3 gives NaN and E5M2 infinity. */
uint8_t tbi_f32_to_fp8(tb_dtype dtype, float value);

/* The least and the greatest finite number of fp8, or of an integer dtype of up to 32 bits. */
double tbi_dtype_least(tb_dtype dtype);
double tbi_dtype_greatest(tb_dtype dtype);
/* The nearest finite number of such a dtype, with ties to even. NaN is 0 as an integer. */
tbi_scalar tbi_scalar_saturate(double value, tb_dtype to);

#endif
