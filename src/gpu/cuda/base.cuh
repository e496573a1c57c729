/* What the CUDA-only kernels share: packed vectors, and the warp-level tensor-core instructions.
 * OPERAND is the kind of the product's operands; KIND_F32 then means tf32. Where they are bytes,
 * the weights may be of another kind, WEIGHT_KIND. */

#define KIND_F32 0
#define KIND_F16 1
#define KIND_BF16 2
#define KIND_U8 3
#define KIND_I8 4
#define KIND_E4M3 5
#define KIND_E5M2 6
#ifndef WEIGHT_KIND
#define WEIGHT_KIND OPERAND
#endif
#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

typedef unsigned int word;
typedef unsigned long long address;

__host__ __device__ constexpr int ceiling(int a, int b) {
    return (a + b - 1) / b;
}

__host__ __device__ constexpr int least(int a, int b) {
    return a < b ? a : b;
}

__host__ __device__ constexpr int size_of(int kind) {
    return kind == KIND_F32 ? 4 : kind <= KIND_BF16 ? 2 : 1;
}

/* What tensor cores add up. */
#if OPERAND == KIND_U8 || OPERAND == KIND_I8
typedef int sum;
#define SUM_REGISTER "+r"
#else
typedef float sum;
#define SUM_REGISTER "+f"
#endif

/* The same bits as another type of four bytes. */
template <typename To, typename From> DEVICE To bit_cast(From from) {
    To to;
    memcpy(&to, &from, 4);
    return to;
}

template <int KIND> DEVICE float widen_half(word pair, int which) {
    if (KIND == KIND_BF16)
        return __uint_as_float(which ? pair & 0xffff0000u : pair << 16);
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((unsigned short)(which ? pair >> 16 : pair)));
    return value;
}

/* The two low bytes as a pair of f16. */
template <int KIND> DEVICE word widen_fp8_pair(word bytes) {
    if constexpr (KIND == KIND_E4M3)
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(bytes) : "h"((unsigned short)bytes));
    return KIND == KIND_E4M3 ? bytes : __byte_perm(bytes, 0, 0x1404);
}

/* An integer becomes the last bits of 2^23, since converting a byte is four times as slow. */
template <int KIND> DEVICE float widen_byte(word bytes, int which) {
    if constexpr (KIND >= KIND_E4M3)
        return widen_half<KIND_F16>(widen_fp8_pair<KIND>(bytes >> which / 2 * 16), which % 2);
    const word raised =
        __byte_perm(KIND == KIND_I8 ? bytes ^ 0x80808080 : bytes, 0x4b000000, 0x7440 | which);
    return __uint_as_float(raised) - (KIND == KIND_I8 ? 8388736.0f : 8388608.0f);
}

/* An element as it lies in memory. */
template <int KIND = OPERAND> DEVICE float widen(float element) {
    return element;
}

template <int KIND = OPERAND> DEVICE float widen(unsigned short element) {
    return widen_half<KIND>(element, 0);
}

template <int KIND = OPERAND> DEVICE float widen(unsigned char element) {
    return widen_byte<KIND>(element, 0);
}

template <int KIND> DEVICE word narrow_pair(float low, float high) {
    word pair;
    if (KIND == KIND_BF16)
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

#if OPERAND == KIND_BF16
#define PAIR "bf16x2"
#else
#define PAIR "f16x2"
#endif

constexpr word LOWEST_PAIR = OPERAND == KIND_BF16 ? 0xff80ff80u : 0xfc00fc00u;

DEVICE word greater_pair(word a, word b) {
    asm("max.NaN." PAIR " %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/* Pair i of four integer bytes, as the last bits of two f16 of 1024. A signed byte has 128 added.
 */
template <int KIND> DEVICE word raised_bytes(word bytes, int i) {
    return __byte_perm(KIND == KIND_I8 ? bytes ^ 0x80808080 : bytes, 0x64, i ? 0x4342 : 0x4140);
}

/* The same as their own values. */
template <int KIND> DEVICE word widen_byte_pair(word bytes, int i) {
    asm("sub.f16x2 %0, %1, %2;"
        : "=r"(bytes)
        : "r"(raised_bytes<KIND>(bytes, i)), "r"(raised_bytes<KIND>(0, 0)));
    return bytes;
}

/* Sixteen columns of a tensor core's sums as the left operand of another product. */
DEVICE void narrow_operand(word (&operand)[4], const float *sums) {
    UNROLL for (int i = 0; i < 4; i++) operand[i] =
        narrow_pair<OPERAND>(sums[2 * i], sums[2 * i + 1]);
}

/* COUNT neighbouring elements as they lie in memory. The loads are volatile so that they stay where
 * they are written, well ahead of their use. */
template <int KIND, int COUNT> struct packed {
    static constexpr int SIZE = size_of(KIND), BYTES = SIZE * COUNT;
    word raw[ceiling(BYTES, 4)];

    DEVICE void load(const void *from) {
        if constexpr (BYTES == 1) {
            asm volatile("ld.global.u8 %0, [%1];" : "=r"(raw[0]) : "l"(from));
        } else if constexpr (BYTES == 2) {
            asm volatile("ld.global.u16 %0, [%1];" : "=r"(raw[0]) : "l"(from));
        } else if constexpr (BYTES == 4) {
            asm volatile("ld.global.b32 %0, [%1];" : "=r"(raw[0]) : "l"(from));
        } else if constexpr (BYTES == 8) {
            asm volatile("ld.global.v2.b32 {%0, %1}, [%2];"
                         : "=r"(raw[0]), "=r"(raw[1])
                         : "l"(from));
        } else {
            UNROLL for (int i = 0; i < BYTES / 4; i += 4) {
                asm volatile("ld.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(raw[i]), "=r"(raw[i + 1]), "=r"(raw[i + 2]), "=r"(raw[i + 3])
                             : "l"((const word *)from + i));
            }
        }
    }

    DEVICE void load_shared(const char *from) {
        if constexpr (BYTES == 2) {
            raw[0] = *(const unsigned short *)from;
        } else {
            struct __align__(least(BYTES, 16)) whole {
                word raw[BYTES / 4];
            }
            all = *(const whole *)from;
            UNROLL for (int i = 0; i < BYTES / 4; i++) raw[i] = all.raw[i];
        }
    }

    /* Unless `inside`, every byte is `fill`. */
    DEVICE void load_or_fill(const void *from, bool inside, int fill) {
        UNROLL for (int i = 0; i < ceiling(BYTES, 4); i++) raw[i] = (fill & 0xff) * 0x01010101u;
        if (inside)
            load(from);
    }

    DEVICE void load_or_zero(const void *from, bool inside) {
        load_or_fill(from, inside, 0);
    }

    DEVICE float operator[](int i) const {
        if constexpr (SIZE == 1)
            return widen_byte<KIND>(raw[i / 4], i % 4);
        return KIND == KIND_F32 ? __uint_as_float(raw[i]) : widen_half<KIND>(raw[i / 2], i % 2);
    }
};

extern __shared__ __align__(1024) char shared_memory[];

DEVICE word shared_base() {
    return (word)__cvta_generic_to_shared(shared_memory);
}

/* Sixteen bytes, or zeros. */
DEVICE void copy_async(word to, const void *from, bool inside) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from),
                 "r"(inside ? 16 : 0)
                 : "memory");
}

DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int PENDING> DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void load_matrices(word (&r)[4], word from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(from)
                 : "memory");
}

DEVICE void load_matrices_transposed(word (&r)[4], word from) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
                 : "r"(from)
                 : "memory");
}

#if OPERAND == KIND_F32
#define WARP_SHAPE "m16n8k8.row.col.f32.tf32.tf32.f32"
#elif OPERAND == KIND_F16
#define WARP_SHAPE "m16n8k16.row.col.f32.f16.f16.f32"
#elif OPERAND == KIND_BF16
#define WARP_SHAPE "m16n8k16.row.col.f32.bf16.bf16.f32"
#elif OPERAND == KIND_U8
#define WARP_SHAPE "m16n8k32.row.col.s32.u8.s8.s32"
#elif OPERAND == KIND_I8
#define WARP_SHAPE "m16n8k32.row.col.s32.s8.s8.s32"
#elif OPERAND == KIND_E4M3 && WEIGHT_KIND == KIND_E4M3
#define WARP_SHAPE "m16n8k32.row.col.f32.e4m3.e4m3.f32"
#elif OPERAND == KIND_E4M3
#define WARP_SHAPE "m16n8k32.row.col.f32.e4m3.e5m2.f32"
#elif WEIGHT_KIND == KIND_E4M3
#define WARP_SHAPE "m16n8k32.row.col.f32.e5m2.e4m3.f32"
#else
#define WARP_SHAPE "m16n8k32.row.col.f32.e5m2.e5m2.f32"
#endif

/* sums[16 x 8] += a[16 x 32 bytes] * b[32 bytes x 8] */
DEVICE void warp_multiply(sum *sums, const word (&a)[4], word b0, word b1) {
    asm("mma.sync.aligned." WARP_SHAPE " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
        "{%0, %1, %2, %3};"
        : SUM_REGISTER(sums[0]), SUM_REGISTER(sums[1]), SUM_REGISTER(sums[2]), SUM_REGISTER(sums[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}
