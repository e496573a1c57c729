/* Chooses the instruction set, once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "cpu/simd/simd.h"

typedef enum level { PORTABLE, NEON, AVX2, AVX512, LEVELS } level;

static const char *const names[LEVELS] = {"portable", "neon", "avx2", "avx512"};
static const tbi_simd *chosen;
static char unknown_name[64];

static const tbi_simd *best_up_to(level cap) {
#if defined(__x86_64__)
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (cap >= AVX512 && avx2 && __builtin_cpu_supports("avx512f"))
        return &tbi_simd_avx512;
    if (cap >= AVX2 && avx2)
        return &tbi_simd_avx2;
#elif defined(__aarch64__)
    if (cap >= NEON)
        return &tbi_simd_neon;
#endif
    (void)cap;
    return &tbi_simd_portable;
}

static void choose(void) {
    const char *name = getenv("TOMBAC_MAX_ISA");
    level cap = AVX512;
    if (name && *name) {
        for (cap = PORTABLE; cap < LEVELS && strcasecmp(name, names[cap]) != 0; cap++)
            continue;
        if (cap == LEVELS)
            snprintf(unknown_name, sizeof unknown_name, "%s", name);
    }
    chosen = best_up_to(cap);
}

const tbi_simd *tbi_simd_in_use(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return chosen;
}

tb_status tbi_simd_status(void) {
    tbi_simd_in_use();
    if (!*unknown_name)
        return TB_OK;
    return tbi_fail(TB_ERROR_ARGUMENT,
                    "TOMBAC_MAX_ISA is \"%s\", but must be portable, neon, avx2 or avx512",
                    unknown_name);
}
