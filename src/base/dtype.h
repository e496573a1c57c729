/* Element types, and single elements of any type. */
#ifndef TOMBAC_BASE_DTYPE_H
#define TOMBAC_BASE_DTYPE_H

#include "tombac/base.h"

enum { TBI_DTYPE_COUNT = TB_C64 + 1 };

static inline bool tbi_is_float(tb_dtype t) {
    return t >= TB_F16 && t <= TB_F64;
}

static inline bool tbi_is_half(tb_dtype t) {
    return t == TB_F16 || t == TB_BF16;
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

/* Floats are in `f`, signed integers in `i`, and all else (c64 as its bits) in `u`. */
typedef union tbi_scalar {
    double f;
    int64_t i;
    uint64_t u;
} tbi_scalar;

tbi_scalar tbi_scalar_load(tb_dtype dtype, const void *data, int64_t index);
/* Rounds floats to nearest even, and wraps integers. */
void tbi_scalar_store(tb_dtype dtype, void *data, int64_t index, tbi_scalar value);
/* The cast that every device follows. Float to integer truncates to i64 (u64 for u64), saturating
 * and with NaN as 0, and then wraps. Halves are rounded by way of f32. */
tbi_scalar tbi_scalar_cast(tbi_scalar value, tb_dtype from, tb_dtype to);

float tbi_f16_to_f32(uint16_t bits);
uint16_t tbi_f32_to_f16(float value);
float tbi_bf16_to_f32(uint16_t bits);
uint16_t tbi_f32_to_bf16(float value);

#endif
