/* The vector primitives of NEON on AArch64: 32 registers of 4 floats. */
#ifndef TOMBAC_CPU_SIMD_NEON_H
#define TOMBAC_CPU_SIMD_NEON_H

#include <arm_neon.h>

#define LANES 4
#define REGISTER "w"
#define PANEL_VECTORS 4
#ifndef TARGET
#define TARGET
#endif
#include "cpu/simd/vector.h"

INLINE vec mul_add(vec a, vec b, vec c) {
    return vfmaq_f32(c, a, b);
}

INLINE vec at_least(vec x, vec bound) {
    return vmaxq_f32(x, bound);
}

INLINE vec at_most(vec x, vec bound) {
    return vminq_f32(x, bound);
}

INLINE vec square_root(vec x) {
    return vsqrtq_f32(x);
}

INLINE vec widen_f16(const uint16_t *from) {
    return vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(from)));
}

INLINE void narrow_f16(uint16_t *to, vec x) {
    vst1_u16(to, vreinterpret_u16_f16(vcvt_f16_f32(x)));
}

#endif
