/* What avx512.h needs, from SIMDe, for processors without it. SIMDe 0.7 lacks four of the
 * intrinsics, which are written out here. */
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/max.h>
#include <simde/x86/avx512/min.h>
#include <simde/x86/avx512/mul.h>
#include <simde/x86/avx512/sqrt.h>
#include <string.h>

#include "base/dtype.h"

#define HELPER static inline __attribute__((always_inline))

HELPER simde__m512 masked_load(unsigned mask, const float *from) {
    simde__m512 x = {0};
    for (int i = 0; i < 16; i++)
        x[i] = mask >> i & 1 ? from[i] : 0;
    return x;
}

HELPER void masked_store(float *to, unsigned mask, simde__m512 x) {
    for (int i = 0; i < 16; i++)
        if (mask >> i & 1)
            to[i] = x[i];
}

HELPER simde__m512 widened(simde__m256i halves) {
    simde__m512 x = {0};
    for (int i = 0; i < 16; i++)
        x[i] = (float)tbi_scalar_load(TB_F16, &halves, i).f;
    return x;
}

HELPER simde__m256i narrowed(simde__m512 x) {
    simde__m256i halves;
    for (int i = 0; i < 16; i++)
        tbi_scalar_store(TB_F16, &halves, i, (tbi_scalar){.f = x[i]});
    return halves;
}

#undef _mm512_maskz_loadu_ps
#undef _mm512_mask_storeu_ps
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#define _mm512_maskz_loadu_ps masked_load
#define _mm512_mask_storeu_ps masked_store
#define _mm512_cvtph_ps widened
#define _mm512_cvtps_ph(x, rounding) narrowed(x)
#define __mmask16 uint16_t

#define EMULATED
#define TARGET
