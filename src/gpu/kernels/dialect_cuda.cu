/* Device code is written with OpenCL C's type names and these macros. This is CUDA's side. */
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned int uint;
typedef unsigned long ulong;
struct __align__(64) tb_tensor_map {
    ulong opaque[16];
};
enum { TB_MIN_BLOCKS = 0, TB_STREAMS = 0 }; /* macros of these names take their place */

#define TB_GLOBAL
#define TB_LOCAL
#define TB_PRIVATE
#define TB_SHARED __shared__ __align__(16)
#define TB_INLINE static __device__ __forceinline__
#define TB_KERNEL(threads) \
    extern "C" __global__ void __launch_bounds__(threads, TB_MIN_BLOCKS) TB_ENTRY
#define TB_THREAD ((int)threadIdx.x)
#define TB_BLOCK blockIdx.x
#define TB_SYNC __syncthreads()
#define TB_SYNC_GLOBAL __syncthreads() /* also orders what the block writes to global memory */

#define TB_SHUFFLE_XOR(value, lanes) __shfl_xor_sync(~0u, value, lanes)
#define TB_SHUFFLE_UP(value, lanes) __shfl_up_sync(~0u, value, lanes)
/* Waits for the kernel before, and only then lets the next one start: if several waited at once,
 * their blocks would crowd onto the few cores that had room. */
#if __CUDA_ARCH__ >= 900
#define TB_WAIT asm volatile("griddepcontrol.wait;\ngriddepcontrol.launch_dependents;" ::: "memory")
#else
#define TB_WAIT
#endif

#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define mul_hi __umulhi
#define popcount __popc
#define tb_multiply_add fma

template <typename Piece> TB_INLINE void tb_put(Piece *to, Piece piece, bool) {
    *to = piece;
}
/* Left to itself, the compiler sometimes stores the four words one by one. */
TB_INLINE void tb_put(uint4 *to, uint4 piece, bool streams) {
    if (streams)
        __stcs(to, piece);
    else
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(piece.x),
                     "r"(piece.y), "r"(piece.z), "r"(piece.w));
}

//- open
/* Names the kernel's parameter as PTX does, so that any inlined function can read a size without
 * being handed it. It costs no instruction: parameters lie in constant memory.
 *
 * The halves are read apart, so that a narrow size is a 32-bit value to the compiler. Else it
 * computes with that size in the upper half of 64 bits, which CUDA 13.0's assembler gets wrong. */
template <int PLACE> TB_INLINE ulong tb_parameter() {
    uint low, high;
    asm("ld.param.u32 %0, [" TB_NAME "_param_%1];" : "=r"(low) : "n"(PLACE));
    asm("ld.param.u32 %0, [" TB_NAME "_param_%1+4];" : "=r"(high) : "n"(PLACE));
    return (ulong)high << 32 | low;
}
#define TB_SIZE(place) tb_parameter<place>()
//- subgroup_sum
template <typename Number> TB_INLINE Number tb_subgroup_sum(Number x) {
    for (int lanes = 16; lanes; lanes /= 2)
        x += TB_SHUFFLE_XOR(x, lanes);
    return x;
}
//- raise
#define TB_TRAP_UNLESS(condition) \
    if (!(condition))             \
    __trap()
//- f16
TB_INLINE float tb_from_f16(ushort h) {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(h));
    return x;
}
TB_INLINE ushort tb_to_f16(float x) {
    ushort h;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(x));
    return h;
}
TB_INLINE uint tb_pack_f16(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint pair;
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
#else
    return tb_to_f16(low) | (uint)tb_to_f16(high) << 16;
#endif
}
//- bf16
#if __CUDA_ARCH__ >= 800
#define TB_NATIVE_BF16
TB_INLINE ushort tb_to_bf16(float x) {
    ushort h;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(h) : "f"(x));
    return h;
}
TB_INLINE uint tb_pack_bf16(float low, float high) {
    uint pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif
//- int8_words
/* tb_pack saturates two floats to two bytes, and moves `upper` above them. From sm_86 on, that is
 * one instruction. tb_lane adds a byte to the bits of 1.5 * 2^23, which is quicker than converting.
 */
#define TB_INT8(name, type)                                            \
    TB_INLINE uint tb_pack_##name(float low, float high, uint upper) { \
        asm("cvt.pack.sat." type ".s32.b32 %0, %1, %2, %0;"            \
            : "+r"(upper)                                              \
            : "r"(__float2int_rn(high)), "r"(__float2int_rn(low)));    \
        return upper;                                                  \
    }
TB_INT8(u8, "u8")
TB_INT8(i8, "s8")
TB_INLINE float tb_lane_u8(uint bytes, int lane) {
    return as_float(__dp4a(bytes, 1u << 8 * lane, 0x4b400000u)) - 12582912.0f;
}
TB_INLINE float tb_lane_i8(uint bytes, int lane) {
    return as_float(__dp4a((int)bytes, 1 << 8 * lane, 0x4b400000)) - 12582912.0f;
}
TB_INLINE float tb_round_u8(float x) {
    asm("{\n.reg .b32 code;\ncvt.rni.sat.u8.f32 code, %0;\ncvt.rn.f32.s32 %0, code;\n}" : "+f"(x));
    return x;
}
//- fp8_words
#define TB_FP8(name, type)                                                            \
    TB_INLINE uint tb_pack_##name(float low, float high, uint upper) {                \
        asm("{\n.reg .b16 a, b, c;\ncvt.rn.satfinite." type "x2.f32 a, %1, %2;\n"     \
            "mov.b32 {b, c}, %0;\nmov.b32 %0, {a, b};\n}"                             \
            : "+r"(upper)                                                             \
            : "f"(high), "f"(low));                                                   \
        return upper;                                                                 \
    }                                                                                 \
    TB_INLINE float tb_lane_##name(uint bytes, int lane) {                            \
        float x;                                                                      \
        asm("cvt.rn.f16x2." type "x2 %0, %1;"                                         \
            : "=r"(bytes)                                                             \
            : "h"((ushort)(bytes >> lane / 2 * 16)));                                 \
        asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"((ushort)(bytes >> lane % 2 * 16))); \
        return x;                                                                     \
    }
TB_FP8(f8e4m3, "e4m3")
TB_FP8(f8e5m2, "e5m2")
//- extremes_f32
#if __CUDA_ARCH__ >= 800
#define TB_NATIVE_EXTREMES
TB_INLINE float tb_max_f32(float a, float b) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
TB_INLINE float tb_min_f32(float a, float b) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
#endif
//- quick
TB_INLINE float tb_quick_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
TB_INLINE float tb_quick_reciprocal(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
TB_INLINE float tb_quick_div(float a, float b) {
    asm("div.full.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
}
