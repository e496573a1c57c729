/* Pieces of generated code: types, literals, scalar ops and arguments. Every string lives as long
 * as its source, and is empty after an error. */
#ifndef TOMBAC_GPU_SPELLING_H
#define TOMBAC_GPU_SPELLING_H

#include <inttypes.h>

#include "gpu/source.h"

#define tbi_gpu_format(s, ...) tbi_gpu_or_empty(tbi_arena_printf(&(s)->arena, __VA_ARGS__))
#define tbi_gpu_print(s, ...) tbi_text_printf(&(s)->body, __VA_ARGS__)

static inline const char *tbi_gpu_or_empty(const char *text) {
    return text ? text : "";
}

/* Whether these are the bytes of quantized values. */
static inline bool tbi_is_byte(tb_dtype dtype) {
    return dtype == TB_U8 || dtype == TB_I8 || tbi_is_fp8(dtype);
}

/* `pattern` with $0, $1, ... replaced by `words`. */
const char *tbi_gpu_fill(tbi_gpu_source *s, const char *pattern, const char *const *words);

/* The pointer to a buffer, a parameter's 8 bytes, and a number that arrives as an argument. All
 * are among TB_PARAMS. */
const char *tbi_gpu_pointer(tbi_gpu_source *s, int buffer, bool writes);
const char *tbi_gpu_parameter(tbi_gpu_source *s, int index);
const char *tbi_gpu_argument(tbi_gpu_source *s, int64_t value);
/* Such a number of an open source, for sizes.c. CUDA can read it outside the scope of TB_PARAMS. */
const char *tbi_gpu_size_argument(tbi_gpu_source *s, int meaning, int64_t value);

const char *tbi_gpu_stored_type(tbi_gpu_source *s, tb_dtype dtype);
const char *tbi_gpu_value_type(tbi_gpu_source *s, tb_dtype dtype);
/* The unsigned type of 1, 2, 4, 8 or 16 bytes. */
const char *tbi_gpu_piece_type(int64_t bytes);

/* From an element as it is stored to its value in a register, and back. */
const char *tbi_gpu_widen(tbi_gpu_source *s, tb_dtype dtype, const char *stored);
const char *tbi_gpu_narrow(tbi_gpu_source *s, tb_dtype dtype, const char *value);
/* The stored element in the low bytes of an integer. */
const char *tbi_gpu_from_bits(tbi_gpu_source *s, tb_dtype dtype, const char *bits);
const char *tbi_gpu_stored_literal(tbi_gpu_source *s, tb_dtype dtype, tbi_scalar value);
const char *tbi_gpu_literal(tbi_gpu_source *s, tb_dtype dtype, tbi_scalar value);

/* Fails the source if the device has no arithmetic in `dtype`. */
void tbi_gpu_check_computes(tbi_gpu_source *s, tb_dtype dtype);
const char *tbi_gpu_cast(tbi_gpu_source *s, const char *value, tb_dtype from, tb_dtype to);
/* OP_SATURATE of the f32 variable `value`. */
const char *tbi_gpu_saturate(tbi_gpu_source *s, const char *value, tb_dtype to);
/* A unary or binary op on the variables `a` and `b` of `dtype`. With `quick`, the result need only
 * be good enough for a half. */
const char *tbi_gpu_scalar_op(tbi_gpu_source *s, tbi_op op, tb_dtype dtype, const char *a,
                              const char *b, bool quick);
/* Declares `name`(a, b) and `name`_identity. TB_REDUCE_NONE gives b. */
void tbi_gpu_combiner(tbi_gpu_source *s, const char *name, tb_reduce_op op, tb_dtype dtype);

#endif
