/* Device code is written with OpenCL C's names and these macros. This is Metal's side.
 *
 * The names of Metal's library stay in their namespace, where a template's own cannot meet them.
 * Its keywords are still taken, among them `thread`, `device`, `constant` and `kernel`. */
#include <metal_stdlib>

#define TB_GLOBAL device
#define TB_LOCAL threadgroup
#define TB_PRIVATE thread
#define TB_SHARED threadgroup __attribute__((aligned(16)))
#define TB_INLINE static inline __attribute__((always_inline))
#define TB_KERNEL(threads) \
    [[kernel, max_total_threads_per_threadgroup(((threads) + 31) / 32 * 32)]] void TB_ENTRY
#define TB_THREAD ((int)tb_thread.x)
#define TB_BLOCK tb_block.x
#define TB_SYNC metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup)
#define TB_SYNC_GLOBAL \
    metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | metal::mem_flags::mem_device)
#define TB_WAIT

/* Metal shuffles no type of 64 bits, so those go as two words. Narrow types are promoted to int. */
#define TB_DEFINE_SHUFFLE(name, shuffle)                                      \
    TB_INLINE float name(float x, ushort lanes) {                             \
        return metal::shuffle(x, lanes);                                      \
    }                                                                         \
    TB_INLINE int name(int x, ushort lanes) {                                 \
        return metal::shuffle(x, lanes);                                      \
    }                                                                         \
    TB_INLINE uint name(uint x, ushort lanes) {                               \
        return metal::shuffle(x, lanes);                                      \
    }                                                                         \
    TB_INLINE ulong name(ulong x, ushort lanes) {                             \
        uint low = name((uint)x, lanes), high = name((uint)(x >> 32), lanes); \
        return (ulong)high << 32 | low;                                       \
    }                                                                         \
    TB_INLINE long name(long x, ushort lanes) {                               \
        return (long)name((ulong)x, lanes);                                   \
    }
TB_DEFINE_SHUFFLE(TB_SHUFFLE_XOR, simd_shuffle_xor)
TB_DEFINE_SHUFFLE(TB_SHUFFLE_UP, simd_shuffle_up)

/* Apple's compiler gets (x / 65536) % n wrong unless n is a power of two, as PyTorch has found. A
 * value that passes through a volatile is no longer known to be such a quotient. */
#define TB_OPAQUE tb_opaque
template <typename Integer> TB_INLINE Integer tb_opaque(Integer x) {
    volatile Integer copy = x;
    return copy;
}
#define TB_REM(n, size) (((size) & ((size)-1) ? tb_opaque(n) : (n)) % (size))

#define tb_put(to, piece, streams) (*(to) = (piece))
#define tb_multiply_add(a, b, c) tb_fma(a, b, c)
TB_INLINE float tb_fma(float a, float b, float c) {
    return metal::fma(a, b, c);
}

/* Metal's own take only two operands of one type. */
template <typename Left, typename Right>
TB_INLINE auto tb_lesser(Left a, Right b) -> decltype(a + b) {
    return b < a ? b : a;
}
template <typename Left, typename Right>
TB_INLINE auto tb_greater(Left a, Right b) -> decltype(a + b) {
    return a < b ? b : a;
}
#define min tb_lesser
#define max tb_greater

#define as_float(x) as_type<float>((uint)(x))
#define as_uint(x) as_type<uint>(x)
#define mul_hi metal::mulhi
#define popcount metal::popcount
#define isnan metal::isnan
#define isinf metal::isinf
#define fabs metal::fabs
#define fmin metal::fmin
#define fmax metal::fmax
#define copysign metal::copysign
#define floor metal::floor
#define ceil metal::ceil
#define rint metal::rint
#define trunc metal::trunc
#define fmod metal::precise::fmod
#define sqrt metal::precise::sqrt
#define rsqrt metal::precise::rsqrt
#define pow metal::precise::pow
#define exp metal::precise::exp
#define exp2 metal::precise::exp2
#define log metal::precise::log
#define log2 metal::precise::log2
#define log10 metal::precise::log10
#define sin metal::precise::sin
#define cos metal::precise::cos
#define tan metal::precise::tan
#define asin metal::precise::asin
#define acos metal::precise::acos
#define atan metal::precise::atan
#define atan2 metal::precise::atan2
#define sinh metal::precise::sinh
#define cosh metal::precise::cosh
#define tanh metal::precise::tanh
#define asinh metal::precise::asinh
#define acosh metal::precise::acosh
#define atanh metal::precise::atanh

//- open
#define TB_SIZE(place) tb_a##place
//- subgroup_sum
#define tb_subgroup_sum metal::simd_sum
//- raise
#define TB_TRAP_UNLESS(condition) /* Metal has no captures */
//- f16
TB_INLINE float tb_from_f16(ushort h) {
    return (float)as_type<half>(h);
}
TB_INLINE ushort tb_to_f16(float x) {
    return as_type<ushort>((half)x);
}
TB_INLINE uint tb_pack_f16(float low, float high) {
    return tb_to_f16(low) | (uint)tb_to_f16(high) << 16;
}
//- bf16
#define TB_NATIVE_BF16
TB_INLINE ushort tb_to_bf16(float x) {
    return as_type<ushort>((bfloat)x);
}
TB_INLINE uint tb_pack_bf16(float low, float high) {
    return tb_to_bf16(low) | (uint)tb_to_bf16(high) << 16;
}
//- quick
/* The fast functions promise nothing for infinities and NaNs. */
#define tb_quick_exp2 exp2
#define tb_quick_reciprocal(x) (1.0f / (x))
#define tb_quick_div(a, b) ((a) / (b))

/* Metal's library lacks the rest. */
//- erf
/* Minimax fits: to erf itself under 1, and to the logarithm of 1 - erf from there to 4, past which
 * it rounds to 1. */
#define erf tb_erf
TB_INLINE float tb_erf(float x) {
    if (fabs(x) >= 1.0f) {
        float t = fmin(fabs(x), 4.0f) - 1.0f;
        float p = ((0.000185490469f * t - 0.00182588981f) * t + 0.00989058055f) * t - 0.0415005386f;
        p = ((p * t - 0.84311837f) * t - 2.6389668f) * t - 1.84960556f;
        return copysign(1.0f - exp(p), x);
    }
    float s = x * x;
    float p = ((7.85368829e-05f * s - 0.000801014714f) * s + 0.00518832309f) * s - 0.0268538091f;
    p = ((p * s + 0.112835854f) * s - 0.37612626f) * s + 0.128379166f;
    return x + x * p;
}
//- expm1
/* Taylor's series, where subtracting 1 would cancel. */
#define expm1 tb_expm1
TB_INLINE float tb_expm1(float x) {
    if (fabs(x) >= 0.5f)
        return exp(x) - 1.0f;
    float p = ((x * (1.0f / 40320) + 1.0f / 5040) * x + 1.0f / 720) * x + 1.0f / 120;
    p = ((p * x + 1.0f / 24) * x + 1.0f / 6) * x + 0.5f;
    return x * (1.0f + x * p);
}
//- log1p
/* The series of 2 atanh(x / (2 + x)), where adding 1 would drop digits. */
#define log1p tb_log1p
TB_INLINE float tb_log1p(float x) {
    if (fabs(x) >= 0.5f)
        return log(1.0f + x);
    float t = x / (2.0f + x), s = t * t;
    float p = ((s * (2.0f / 15) + 2.0f / 13) * s + 2.0f / 11) * s + 2.0f / 9;
    p = ((p * s + 2.0f / 7) * s + 2.0f / 5) * s + 2.0f / 3;
    return x * (1.0f - t * (1.0f - p * t / (2.0f + x)));
}
