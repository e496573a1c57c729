/* Device code is written with these macros. This is OpenCL 1.2's side. */
#define TB_GLOBAL __global
#define TB_LOCAL __local
#define TB_PRIVATE
#define TB_SHARED __local __attribute__((aligned(16)))
#define TB_INLINE static inline __attribute__((always_inline))
#define TB_KERNEL(threads) \
    __kernel __attribute__((reqd_work_group_size(threads, 1, 1))) void TB_ENTRY
#define TB_THREAD ((int)get_local_id(0))
#define TB_BLOCK ((uint)get_group_id(0))
#define TB_SYNC barrier(CLK_LOCAL_MEM_FENCE)
#define TB_SYNC_GLOBAL barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define TB_WAIT

#define tb_put(to, piece, streams) (*(to) = (piece))
/* fma() is emulated, slowly, where the hardware lacks it. */
#define tb_multiply_add(a, b, c) ((a) * (b) + (c))

//- open
#define TB_SIZE(place) tb_a##place
//- raise
#define TB_TRAP_UNLESS(condition) /* OpenCL has no captures */
//- f64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
//- f16
TB_INLINE float tb_from_f16(ushort h) {
    return vload_half(0, (const half *)&h);
}
TB_INLINE ushort tb_to_f16(float x) {
    ushort h;
    vstore_half_rte(x, 0, (half *)&h);
    return h;
}
TB_INLINE uint tb_pack_f16(float low, float high) {
    return tb_to_f16(low) | (uint)tb_to_f16(high) << 16;
}
//- quick
/* The native_ functions promise no accuracy. */
#define tb_quick_exp2 exp2
#define tb_quick_reciprocal(x) (1.0f / (x))
#define tb_quick_div(a, b) ((a) / (b))
