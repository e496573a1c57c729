/* What generated code calls. A line `//- name needs...` starts a section, which a kernel gets only
 * if it uses it, after the sections that it needs and the dialect's section of the same name. */
#define TB_PROLOGUE TB_POINTERS TB_WAIT
#define TB_UNROLL _Pragma("unroll")
#define TB_EACH(i, count) TB_UNROLL for (int i = 0; i < (count); i++)
/* The remainder of what may be a quotient is written TB_REM, for the sake of Metal's compiler. */
#ifndef TB_REM
#define TB_REM(n, size) ((n) % (size))
#define TB_OPAQUE(x) (x)
#endif
/* For sizes that may be arguments (gpu/sizes.h). TB_WHOLE is a constant: whether a size is known to
 * be whole tiles. The section `open` replaces TB_DIV and TB_MOD. */
enum { TB_OPEN = 0 };
#define TB_WHOLE(size, tile) (!TB_OPEN && (size) % (tile) == 0)
#define TB_DIV(n, size) ((n) / (size))
#define TB_MOD(n, size) TB_REM(n, size)
/* `count` neighbours in memory, which move as pieces of type `Piece`. */
#define TB_VECTOR(Element, count, Piece)                           \
    union {                                                        \
        Element lane[count];                                       \
        Piece piece[sizeof(Element) * (count) / sizeof(Piece)];    \
        uint pair[(sizeof(Element) * (count) + 3) / sizeof(uint)]; \
    }
/* A lane to compute with. Bytes are shifted out of their words: where NVIDIA's OpenCL compiler
 * sees a vector of them, it can forget to wrap what is computed from a word's first byte. */
#define TB_LANE(Element, vector, l)                         \
    (sizeof(Element) == 1 && sizeof(vector).piece[0] > 1    \
         ? (Element)((vector).pair[(l) / 4] >> (l) % 4 * 8) \
         : (vector).lane[l])
#define TB_PIECES(vector) (int)(sizeof(vector).piece / sizeof(vector).piece[0])
#define TB_READ(vector, Piece, from) \
    TB_EACH(tb_j, TB_PIECES(vector))(vector).piece[tb_j] = ((const TB_GLOBAL Piece *)(from))[tb_j]
#define TB_WRITE(to, Piece, vector)  \
    TB_EACH(tb_j, TB_PIECES(vector)) \
    tb_put((TB_GLOBAL Piece *)(to) + tb_j, (vector).piece[tb_j], TB_STREAMS)
/* The same for an array in shared memory. */
#define TB_READ_SHARED(vector, Piece, array, index) \
    TB_EACH(tb_j, TB_PIECES(vector))                \
    (vector).piece[tb_j] = ((const TB_LOCAL Piece *)((array) + (index)))[tb_j]
#define TB_WRITE_SHARED(array, index, Piece, vector) \
    TB_EACH(tb_j, TB_PIECES(vector))                 \
    ((TB_LOCAL Piece *)((array) + (index)))[tb_j] = (vector).piece[tb_j]

//- bf16
TB_INLINE float tb_from_bf16(ushort h) {
    return as_float((uint)h << 16);
}
#ifndef TB_NATIVE_BF16
TB_INLINE ushort tb_to_bf16(float x) {
    uint bits = as_uint(x);
    return isnan(x) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
TB_INLINE uint tb_pack_bf16(float low, float high) {
    return tb_to_bf16(low) | (uint)tb_to_bf16(high) << 16;
}
#endif
//- fp8
/* As in base/dtype.c. `dropped` is how many more bits an f32's fraction has. Subnormals go through
 * integers, since a device may flush those of f32. */
TB_INLINE float tb_from_fp8(uint bits, uint dropped, uint bias) {
    uint size = bits & 0x7f, normal = (size << dropped) + ((127 - bias) << 23);
    float small = (float)size * as_float((105 + dropped - bias) << 23);
    return as_float((bits & 0x80) << 24 | (size >> (23 - dropped) != 0 ? normal : as_uint(small)));
}
TB_INLINE uchar tb_to_fp8(float x, uint dropped, uint bias, uint overflow) {
    uint size = as_uint(x) & 0x7fffffff, rebased = size - ((127 - bias) << 23);
    uint code = size < (128 - bias) << 23
                    ? (uint)rint(fabs(x) * as_float((149 + bias - dropped) << 23))
                    : (rebased + (1u << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    return (uchar)(isnan(x) ? 0x7f : (as_uint(x) >> 24 & 0x80) | min(code, overflow));
}
//- f8e4m3 fp8
TB_INLINE float tb_from_f8e4m3(uchar bits) {
    return (bits & 0x7f) == 0x7f ? as_float(0x7fc00000u) : tb_from_fp8(bits, 20, 7);
}
TB_INLINE uchar tb_to_f8e4m3(float x) {
    return tb_to_fp8(x, 20, 7, 0x7f);
}
//- f8e5m2 f16 fp8
TB_INLINE float tb_from_f8e5m2(uchar bits) {
    return tb_from_f16((ushort)(bits << 8));
}
TB_INLINE uchar tb_to_f8e5m2(float x) {
    return tb_to_fp8(x, 21, 15, 0x7c);
}
//- narrow_f64
/* Rounds the bits of a double, on a device that has no such type. */
TB_INLINE float tb_narrow_f64(ulong bits) {
    uint sign = (uint)(bits >> 32) & 0x80000000u;
    int exponent = (int)(bits >> 52 & 0x7ff) - 896;
    ulong fraction = bits & 0xfffffffffffffUL;
    if (exponent >= 255)
        return as_float(sign | (exponent == 1151 && fraction ? 0x7fc00000u : 0x7f800000u));
    int shift = exponent > 0 ? 29 : min(30 - exponent, 63);
    ulong whole = fraction | 1UL << 52;
    uint kept = (uint)((whole + (1UL << (shift - 1)) - 1 + (whole >> shift & 1)) >> shift);
    return as_float(sign | (kept + (exponent > 0 ? (uint)(exponent - 1) << 23 : 0u)));
}
//- open
#define TB_OPEN 1
#undef TB_DIV
#undef TB_MOD
#define TB_DIV(n, size) DIV_##size(n)
#define TB_MOD(n, size) ((n)-DIV_##size(n) * (size))
//- divide
/* n / d for n under 2^31, given d's multiplier and, above it, its shift. */
TB_INLINE uint tb_divide(uint n, ulong magic) {
    return (mul_hi(n, (uint)magic) + n) >> (uint)(magic >> 32);
}
//- raise
/* Fills the kernel's fault record number `site` (graph/fault.h). A captured run has no records,
 * since no call is left to fail when it is replayed, so there the kernel stops the device. */
TB_INLINE int tb_raise(TB_GLOBAL long *records, int site, long code, long element) {
    TB_TRAP_UNLESS(records);
    records[2 * site] = code;
    records[2 * site + 1] = element;
    return 0;
}
//- position raise
/* An index from a tensor as a position below `extent`, or -1 with a fault raised. */
TB_INLINE long tb_position(long index, long extent, TB_GLOBAL long *records, int site, long code) {
    long position = index + (index < 0 ? extent : 0);
    if ((ulong)position < (ulong)extent)
        return position;
    tb_raise(records, site, code, index);
    return -1;
}
//- philox
/* As in base/philox.h. */
TB_INLINE ulong tb_philox(ulong counter_low, ulong counter_high, ulong key) {
    uint x0 = (uint)counter_low, x1 = (uint)(counter_low >> 32);
    uint x2 = (uint)counter_high, x3 = (uint)(counter_high >> 32);
    TB_EACH(i, 10) {
        ulong first = (ulong)x0 * 0xd2511f53u, second = (ulong)x2 * 0xcd9e8d57u;
        x0 = (uint)(second >> 32) ^ x1 ^ ((uint)key + i * 0x9e3779b9u);
        x1 = (uint)second;
        x2 = (uint)(first >> 32) ^ x3 ^ ((uint)(key >> 32) + i * 0xbb67ae85u);
        x3 = (uint)first;
    }
    return (ulong)x1 << 32 | x0;
}
//- extremes_f32
#ifndef TB_NATIVE_EXTREMES
TB_INLINE float tb_max_f32(float a, float b) {
    return a > b || isnan(a) ? a : b;
}
TB_INLINE float tb_min_f32(float a, float b) {
    return a < b || isnan(a) ? a : b;
}
#endif
//- extremes_f64
TB_INLINE double tb_max_f64(double a, double b) {
    return a > b || isnan(a) ? a : b;
}
TB_INLINE double tb_min_f64(double a, double b) {
    return a < b || isnan(a) ? a : b;
}
//- divide_by_scale
/* The same as x / scale wherever that is near an integer of a few bits, and with no branch: one
 * step from the rounded reciprocal gives the rounded quotient. */
TB_INLINE float tb_divide_by_scale(float x, float scale, float reciprocal) {
    float first = x * reciprocal;
    return fabs(first) < 0x1p24f ? fma(fma(-first, scale, x), reciprocal, first) : first;
}
//- quick_activations quick extremes_f32
/* For results that end as halves: each is within a fifth of a half's rounding. */
TB_INLINE float tb_quick_exp(float x) {
    return tb_quick_exp2(x * 1.44269504f);
}
TB_INLINE float tb_quick_sigmoid(float x) {
    return tb_quick_reciprocal(1.0f + tb_quick_exp2(x * -1.44269504f));
}
TB_INLINE float tb_quick_gelu_tanh(float x) {
    float power = x * (-2.30220820f - 0.102943240f * x * x);
    return x * tb_quick_reciprocal(1.0f + tb_quick_exp2(power));
}
/* The polynomial is a minimax fit to log2 of the normal tail, so small results stay accurate. */
TB_INLINE float tb_quick_gelu(float x) {
    float a = fmin(fabs(x), 16.0f);
    float p = (-0.000320227595f * a + 0.00582455488f) * a - 0.0482282808f;
    p = ((p * a - 0.464132366f) * a - 1.14917135f) * a - 1.0001208f;
    return tb_max_f32(x, 0.0f) - a * tb_quick_exp2(p);
}

/* The rest is written out once for each type T that uses it. U is the unsigned type, of 32 or 64
 * bits, that T's arithmetic wraps in; N adds T's name to a function's; L types a literal. */
//- truncate
TB_INLINE long N(tb_truncate)(T x) {
    return isnan(x)          ? 0
           : x >= L(0x1p63)  ? 0x7fffffffffffffffL
           : x <= L(-0x1p63) ? -0x7fffffffffffffffL - 1
                             : (long)x;
}
TB_INLINE ulong N(tb_truncate_unsigned)(T x) {
    return x >= L(0x1p64) ? ~0UL : x > 0 ? (ulong)x : 0;
}
//- gelu erf
TB_INLINE T N(tb_gelu)(T x) {
    return L(0.5) * x * (1 + erf(x * L(0.70710678118654752440)));
}
/* (1 + tanh u) / 2 as a sigmoid, since OpenCL's tanh need not reach -1. */
TB_INLINE T N(tb_gelu_tanh)(T x) {
    return x / (1 + exp(L(-1.59576912160573071176) * (x + L(0.044715) * x * x * x)));
}
//- float_division
TB_INLINE T N(tb_remainder)(T a, T b) {
    T rest = fmod(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
/* Python's rule: the quotient that goes with the exact remainder. */
TB_INLINE T N(tb_div_floor)(T a, T b) {
    if (b == 0)
        return a / b;
    T rest = fmod(a, b), quotient = (a - rest) / b;
    if (rest != 0 && (rest < 0) != (b < 0))
        quotient -= 1;
    if (quotient == 0)
        return copysign(L(0.0), a / b);
    T below = floor(quotient);
    return quotient - below > L(0.5) ? below + 1 : below;
}
//- integer_division
/* Dividing magnitudes cannot overflow, and lets small 64-bit values take the 32-bit way. */
TB_INLINE T N(tb_div_trunc)(T a, T b) {
    U n = TB_OPAQUE(a < 0 ? -(U)a : (U)a), d = b < 0 ? -(U)b : (U)b;
    U q = d == 0 ? 0 : (n | d) == (uint)(n | d) ? (uint)n / (uint)d : n / d;
    return (T)((a < 0) != (b < 0) ? -q : q);
}
TB_INLINE T N(tb_fmod)(T a, T b) {
    return b == 0 ? 0 : (T)((U)a - (U)N(tb_div_trunc)(a, b) * (U)b);
}
TB_INLINE T N(tb_remainder)(T a, T b) {
    T rest = N(tb_fmod)(a, b);
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}
TB_INLINE T N(tb_div_floor)(T a, T b) {
    return N(tb_div_trunc)(a, b) - (N(tb_fmod)(a, b) != 0 && (a < 0) != (b < 0));
}
//- integer_power
TB_INLINE T N(tb_pow)(T base, T exponent) {
    if (exponent < 0)
        return base == 1 || base == (T)-1 ? (exponent & 1 ? base : 1) : 0;
    U result = 1, square = (U)base;
    for (U bits = (U)exponent; bits; bits >>= 1, square *= square)
        result *= bits & 1 ? square : 1;
    return (T)result;
}
