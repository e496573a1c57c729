/* The ways in which a product can be computed, for the tests that go through all of them. */
#ifndef TOMBAC_TESTS_MODES_H
#define TOMBAC_TESTS_MODES_H

#include "harness.h"

typedef struct product_mode {
    const char *name;
    tb_dtype dtype;
    tb_precision precision;
} product_mode;

/* The first FLOAT_MODES reach the fast kernels. */
enum { FLOAT_MODES = 6, ALL_MODES = 9 };
static const product_mode product_modes[ALL_MODES] = {
    {"f32", TB_F32, TB_PRECISION_DEFAULT},      {"f16", TB_F16, TB_PRECISION_DEFAULT},
    {"bf16", TB_BF16, TB_PRECISION_DEFAULT},    {"tf32", TB_F32, TB_PRECISION_TF32},
    {"f32 as fp16", TB_F32, TB_PRECISION_FP16}, {"f32 as bf16", TB_F32, TB_PRECISION_BF16},
    {"f64", TB_F64, TB_PRECISION_DEFAULT},      {"i32", TB_I32, TB_PRECISION_DEFAULT},
    {"u8", TB_U8, TB_PRECISION_DEFAULT}};

/* Of the modes of case number `index`, one is not extended, if the case is one of each `every`. */
static inline test_case *case_in_mode(const char *kind, int index, int every, int mode) {
    test_case *c = case_begin("%s %d in %s", kind, index, product_modes[mode].name);
    c->options.precision = product_modes[mode].precision;
    c->options.tune = test_setting("TOMBAC_TEST_TUNE", 0);
    c->extended = index % every || index / every % FLOAT_MODES != mode;
    return c;
}

#endif
