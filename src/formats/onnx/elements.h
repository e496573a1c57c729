/* ONNX's element types. Those that are no dtype, such as int4, are *held* in the next dtype that
 * has all their values. Any op may then read them, and only Cast and QuantizeLinear must round. */
#ifndef TOMBAC_FORMATS_ONNX_ELEMENTS_H
#define TOMBAC_FORMATS_ONNX_ELEMENTS_H

#include "tombac/base.h"

typedef enum onnx_kind {
    ONNX_OWN_DTYPE,
    ONNX_SMALL_INTEGER,
    ONNX_FINITE_FLOAT,  /* every code is a number */
    ONNX_UNSIGNED_ZERO, /* a float whose code for -0 is its NaN */
    ONNX_POWER_OF_TWO   /* an exponent alone, with 255 for NaN */
} onnx_kind;

typedef struct onnx_element {
    const char *name;
    tb_dtype dtype; /* none if tombac lacks the type */
    onnx_kind kind;
    int bits;                /* of a held type */
    int fraction_bits, bias; /* of a held float */
} onnx_element;

/* By the format's number. Never NULL. */
const onnx_element *tbi_onnx_element(int64_t number);
/* The same for a held type, and NULL for any other. */
const onnx_element *tbi_onnx_held(int64_t number);
/* What a code of a held type stands for. */
double tbi_onnx_code_value(const onnx_element *type, unsigned code);
/* Converts `count` codes, which are packed from the low bits up, to the dtype that holds them. */
void tbi_onnx_unpack_codes(const onnx_element *type, const void *codes, int64_t count, void *held);

static inline tb_dtype tbi_onnx_dtype(int64_t number) {
    return tbi_onnx_element(number)->dtype;
}

#endif
