/* Element types in device code: their names, literals and conversions. */
#include "gpu/spelling.h"

/* A device without f64 can still move them, as bits, and round them to f32. */
static bool is_only_bits(const tbi_gpu_source *s, tb_dtype dtype) {
    return dtype == TB_F64 && !(s->target->device->capabilities & TB_HAS_F64);
}

const char *tbi_gpu_stored_type(tbi_gpu_source *s, tb_dtype dtype) {
    static const char *const names[TBI_DTYPE_COUNT] = {
        [TB_BOOL] = "uchar", [TB_U8] = "uchar",   [TB_I8] = "signed char", [TB_U16] = "ushort",
        [TB_I16] = "short",  [TB_U32] = "uint",   [TB_I32] = "int",        [TB_U64] = "ulong",
        [TB_I64] = "long",   [TB_F16] = "ushort", [TB_BF16] = "ushort",    [TB_F32] = "float",
        [TB_F64] = "double", [TB_C64] = "ulong",  [TB_F8_E4M3] = "uchar",  [TB_F8_E5M2] = "uchar"};
    if (is_only_bits(s, dtype))
        return "ulong";
    if (dtype == TB_F64 || tbi_is_half(dtype))
        tbi_gpu_use(s, tb_dtype_name(dtype), TB_DTYPE_NONE);
    return names[dtype];
}

const char *tbi_gpu_value_type(tbi_gpu_source *s, tb_dtype dtype) {
    return tbi_gpu_stored_type(s, tbi_compute_dtype(dtype));
}

const char *tbi_gpu_piece_type(int64_t bytes) {
    static const char *const names[] = {"uchar", "ushort", "uint", "ulong", "uint4"};
    return names[__builtin_ctzll((uint64_t)bytes)];
}

static const char *convert(tbi_gpu_source *s, const char *way, tb_dtype dtype, const char *x) {
    tbi_gpu_use(s, tb_dtype_name(dtype), TB_DTYPE_NONE);
    return tbi_gpu_format(s, "tb_%s_%s(%s)", way, tb_dtype_name(dtype), x);
}

const char *tbi_gpu_widen(tbi_gpu_source *s, tb_dtype dtype, const char *stored) {
    if (dtype == TB_BOOL)
        return tbi_gpu_format(s, "(uchar)(%s != 0)", stored);
    return tbi_is_half(dtype) ? convert(s, "from", dtype, stored) : stored;
}

const char *tbi_gpu_narrow(tbi_gpu_source *s, tb_dtype dtype, const char *value) {
    return tbi_is_half(dtype) ? convert(s, "to", dtype, value) : value;
}

const char *tbi_gpu_from_bits(tbi_gpu_source *s, tb_dtype dtype, const char *bits) {
    const char *type = tbi_gpu_stored_type(s, dtype);
    if (dtype == TB_F32)
        return tbi_gpu_format(s, "as_float((uint)%s)", bits);
    if (dtype == TB_F64 && !is_only_bits(s, dtype))
        return tbi_gpu_format(s, "as_double(%s)", bits);
    return tbi_gpu_format(s, "(%s)%s", type, bits);
}

/* Bits are exact, cover NaN and infinity, and do not depend on the locale. */
const char *tbi_gpu_stored_literal(tbi_gpu_source *s, tb_dtype dtype, tbi_scalar value) {
    uint64_t bits = 0;
    tbi_scalar_store(dtype, &bits, 0, value);
    return tbi_gpu_from_bits(
        s, dtype,
        tbi_gpu_format(s, "0x%" PRIx64 "%s", bits, tb_dtype_size(dtype) == 8 ? "UL" : ""));
}

const char *tbi_gpu_literal(tbi_gpu_source *s, tb_dtype dtype, tbi_scalar value) {
    return tbi_gpu_stored_literal(s, tbi_compute_dtype(dtype), value);
}

void tbi_gpu_check_computes(tbi_gpu_source *s, tb_dtype dtype) {
    if (is_only_bits(s, dtype))
        s->status = tbi_fail(TB_ERROR_UNSUPPORTED, "this device has no f64 arithmetic");
}

const char *tbi_gpu_cast(tbi_gpu_source *s, const char *value, tb_dtype from, tb_dtype to) {
    from = tbi_compute_dtype(from);
    if (tbi_is_fp8(from) && from != to) {
        value = convert(s, "from", from, value);
        from = TB_F32;
    }
    if (is_only_bits(s, from) && tbi_compute_dtype(to) == TB_F32) {
        tbi_gpu_use(s, "narrow_f64", TB_DTYPE_NONE);
        value = tbi_gpu_format(s, "tb_narrow_f64(%s)", value);
        from = TB_F32;
    }
    if (from == to)
        return value;
    tbi_gpu_check_computes(s, from);
    tbi_gpu_check_computes(s, to);
    if (tbi_is_fp8(to))
        return convert(s, "to", to, value);
    if (to == TB_BOOL)
        return tbi_gpu_format(s, "(uchar)(%s != 0)", value);
    if (tbi_is_float(from) && !tbi_is_float(to)) {
        tbi_gpu_use(s, "truncate", from);
        value = tbi_gpu_format(s, "tb_truncate%s_%s(%s)", to == TB_U64 ? "_unsigned" : "",
                               tb_dtype_name(from), value);
    }
    value = tbi_gpu_format(s, "(%s)%s", tbi_gpu_value_type(s, to), value);
    return tbi_gpu_widen(s, to, tbi_gpu_narrow(s, to, value));
}

const char *tbi_gpu_saturate(tbi_gpu_source *s, const char *value, tb_dtype to) {
    const char *words[] = {value,
                           tbi_gpu_literal(s, TB_F32, (tbi_scalar){.f = tbi_dtype_least(to)}),
                           tbi_gpu_literal(s, TB_F32, (tbi_scalar){.f = tbi_dtype_greatest(to)}),
                           tbi_gpu_value_type(s, to)};
    tbi_gpu_use(s, "extremes_f32", TB_DTYPE_NONE);
    if (tbi_is_fp8(to))
        return convert(s, "to", to, tbi_gpu_fill(s, "tb_min_f32(tb_max_f32($0, $1), $2)", words));
    return tbi_gpu_fill(s, "($3)(isnan($0) ? 0 : (int)rint(fmin(fmax($0, $1), $2)))", words);
}

void tbi_gpu_element(tbi_gpu_source *s, const char *name, tb_dtype dtype) {
    const char *words[] = {name, tbi_gpu_stored_type(s, dtype), tbi_gpu_value_type(s, dtype),
                           tbi_gpu_widen(s, dtype, "(x)"), tbi_gpu_narrow(s, dtype, "(x)")};
    tbi_text_add(&s->body, tbi_gpu_fill(s,
                                        "typedef $1 $0;\ntypedef $2 $0_value;\n"
                                        "#define $0_load(x) $3\n#define $0_store(x) $4\n",
                                        words));
}
