/* The spelling of every scalar op. */
#include "gpu/spelling.h"

/* In a pattern, $0 and $1 are the operands, $2 their type, $3 the unsigned type that integer
 * arithmetic wraps in, $4 the dtype's name and $5 its bits. `section` is of kernels/helpers.cl. */
typedef struct spelling {
    const char *pattern, *section;
} spelling;

#define SAME(text) .real = {text}, .integer = {text}
#define CALL(function) .real = {#function "($0)"}
/* The same for a function that some dialect supplies itself, in a section of that name. */
#define SUPPLIED(function) .real = {#function "($0)", #function}
#define WRAPS(sign) .real = {"$0 " #sign " $1"}, .integer = {"($2)(($3)$0 " #sign " ($3)$1)"}
#define ROUNDS(function) CALL(function), .integer = {"$0"}
#define DIVIDES(function) .integer = {"tb_" #function "_$4($0, $1)", "integer_division"}
#define UNIT(x) "tb_min_$4(tb_max_$4(" x " + 3, 0), 6)"

static const struct {
    spelling real, integer;
    const char *boolean; /* where it differs from `integer` */
    const char *quick;
    bool extremes; /* `real` calls tb_min or tb_max */
} spellings[OP_COUNT] = {
    [OP_NEG] = {.real = {"-$0"}, .integer = {"($2)-($3)$0"}},
    [OP_ABS] = {CALL(fabs), .integer = {"$0 < 0 ? ($2)-($3)$0 : $0"}},
    [OP_SIGN] = {SAME("($2)(($0 > 0) - ($0 < 0))")},
    [OP_NOT] = {.integer = {"($2)~$0"}, .boolean = "!$0"},
    [OP_FLOOR] = {ROUNDS(floor)},
    [OP_CEIL] = {ROUNDS(ceil)},
    [OP_ROUND] = {ROUNDS(rint)},
    [OP_TRUNC] = {ROUNDS(trunc)},
    [OP_RECIPROCAL] = {.real = {"1 / $0"}, .quick = "tb_quick_div(1.0f, $0)"},
    [OP_SQRT] = {CALL(sqrt)},
    [OP_RSQRT] = {CALL(rsqrt)},
    [OP_EXP] = {CALL(exp), .quick = "tb_quick_exp($0)"},
    [OP_EXPM1] = {SUPPLIED(expm1)},
    [OP_LOG] = {CALL(log)},
    [OP_LOG1P] = {SUPPLIED(log1p)},
    [OP_LOG2] = {CALL(log2)},
    [OP_LOG10] = {CALL(log10)},
    [OP_SIN] = {CALL(sin)},
    [OP_COS] = {CALL(cos)},
    [OP_TAN] = {CALL(tan)},
    [OP_ASIN] = {CALL(asin)},
    [OP_ACOS] = {CALL(acos)},
    [OP_ATAN] = {CALL(atan)},
    [OP_SINH] = {CALL(sinh)},
    [OP_COSH] = {CALL(cosh)},
    [OP_TANH] = {CALL(tanh)},
    [OP_ASINH] = {CALL(asinh)},
    [OP_ACOSH] = {CALL(acosh)},
    [OP_ATANH] = {CALL(atanh)},
    [OP_ERF] = {SUPPLIED(erf)},
    [OP_ISNAN] = {.real = {"isnan($0) != 0"}, .integer = {"0"}},
    [OP_ISINF] = {.real = {"isinf($0) != 0"}, .integer = {"0"}},
    [OP_RELU] = {.real = {"tb_max_$4($0, 0)"}, .integer = {"$0 > 0 ? $0 : 0"}, .extremes = true},
    [OP_SIGMOID] = {.real = {"1 / (1 + exp(-$0))"}, .quick = "tb_quick_sigmoid($0)"},
    [OP_SILU] = {.real = {"$0 / (1 + exp(-$0))"}, .quick = "$0 * tb_quick_sigmoid($0)"},
    [OP_GELU] = {.real = {"tb_gelu_$4($0)", "gelu"}, .quick = "tb_quick_gelu($0)"},
    [OP_GELU_TANH] = {.real = {"tb_gelu_tanh_$4($0)", "gelu"}, .quick = "tb_quick_gelu_tanh($0)"},
    [OP_HARD_SIGMOID] = {.real = {UNIT("$0") " / 6"},
                         .quick = UNIT("$0") " * 0.166666672f",
                         .extremes = true},
    [OP_HARD_SWISH] = {.real = {"$0 * " UNIT("$0") " / 6"},
                       .quick = UNIT("$0") " * 0.166666672f * $0",
                       .extremes = true},

    [OP_ADD] = {WRAPS(+), .boolean = "$0 | $1"},
    [OP_SUB] = {WRAPS(-)},
    [OP_MUL] = {WRAPS(*)},
    [OP_DIV] = {.real = {"$0 / $1"}, .quick = "tb_quick_div($0, $1)"},
    [OP_DIV_TRUNC] = {.real = {"trunc($0 / $1)"}, DIVIDES(div_trunc)},
    [OP_DIV_FLOOR] = {.real = {"tb_div_floor_$4($0, $1)", "float_division"}, DIVIDES(div_floor)},
    [OP_FMOD] = {.real = {"fmod($0, $1)"}, DIVIDES(fmod)},
    [OP_REMAINDER] = {.real = {"tb_remainder_$4($0, $1)", "float_division"}, DIVIDES(remainder)},
    [OP_POW] = {.real = {"pow($0, $1)"}, .integer = {"tb_pow_$4($0, $1)", "integer_power"}},
    [OP_ATAN2] = {.real = {"atan2($0, $1)"}},
    [OP_MINIMUM] = {.real = {"tb_min_$4($0, $1)"},
                    .integer = {"$0 < $1 ? $0 : $1"},
                    .extremes = true},
    [OP_MAXIMUM] = {.real = {"tb_max_$4($0, $1)"},
                    .integer = {"$0 > $1 ? $0 : $1"},
                    .extremes = true},
    [OP_EQ] = {SAME("$0 == $1")},
    [OP_NE] = {SAME("$0 != $1")},
    [OP_LT] = {SAME("$0 < $1")},
    [OP_LE] = {SAME("$0 <= $1")},
    [OP_GT] = {SAME("$0 > $1")},
    [OP_GE] = {SAME("$0 >= $1")},
    [OP_AND] = {.integer = {"$0 & $1"}},
    [OP_OR] = {.integer = {"$0 | $1"}},
    [OP_XOR] = {.integer = {"$0 ^ $1"}},
    [OP_SHIFT_LEFT] = {.integer = {"($3)$1 < $5 ? ($2)(($3)$0 << $1) : 0"}},
    [OP_SHIFT_RIGHT] = {.integer = {"($3)$1 < $5 ? $0 >> $1 : ($2)-($0 < 0)"}},
};

const char *tbi_gpu_scalar_op(tbi_gpu_source *s, tbi_op op, tb_dtype dtype, const char *a,
                              const char *b, bool quick) {
    dtype = tbi_compute_dtype(dtype);
    tbi_gpu_check_computes(s, dtype);
    spelling chosen = tbi_is_float(dtype) ? spellings[op].real : spellings[op].integer;
    if (dtype == TB_BOOL && spellings[op].boolean)
        chosen.pattern = spellings[op].boolean;
    if (!chosen.pattern || !tbi_is_real(dtype)) {
        s->status = tbi_fail(TB_ERROR_UNSUPPORTED, "%s is not defined for %s", tbi_ops[op].name,
                             tb_dtype_name(dtype));
        return "";
    }
    if (tbi_is_float(dtype) && spellings[op].extremes)
        tbi_gpu_use(s, dtype == TB_F32 ? "extremes_f32" : "extremes_f64", TB_DTYPE_NONE);
    if (quick && dtype == TB_F32 && spellings[op].quick) {
        tbi_gpu_use(s, "quick_activations", TB_DTYPE_NONE);
        chosen.pattern = spellings[op].quick;
    } else if (chosen.section) {
        tbi_gpu_use(s, chosen.section, dtype);
    }
    size_t size = tb_dtype_size(dtype);
    const char *words[] = {a,
                           b,
                           tbi_gpu_value_type(s, dtype),
                           size == 8 ? "ulong" : "uint",
                           tb_dtype_name(dtype),
                           tbi_gpu_format(s, "%zu", 8 * size)};
    return tbi_gpu_fill(s, chosen.pattern, words);
}

void tbi_gpu_combiner(tbi_gpu_source *s, const char *name, tb_reduce_op op, tb_dtype dtype) {
    const char *words[] = {
        name, tbi_gpu_value_type(s, dtype),
        op == TB_REDUCE_NONE
            ? "b"
            : tbi_gpu_scalar_op(s, tbi_op_of_reduction(op), dtype, "a", "b", false),
        tbi_gpu_literal(s, dtype, tbi_reduce_identity(op, tbi_compute_dtype(dtype)))};
    tbi_text_add(&s->body, tbi_gpu_fill(s,
                                        "TB_INLINE $1 $0($1 a, $1 b) { return $2; }\n"
                                        "#define $0_identity $3\n",
                                        words));
}
