/* Chooses the instruction set, once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "cpu/quantized/simd/simd.h"

typedef enum level { PORTABLE, NEON, AVX2, AVX_VNNI, AVX512, LEVELS } level;

static const char *const names[LEVELS] = {"portable", "neon", "avx2", "avx_vnni", "avx512"};
static const tbi_simd *chosen = &tbi_simd_portable;
static const tbi_quantized_simd *chosen_quantized = &tbi_quantized_portable;
static char unknown_name[64];

#if defined(__x86_64__)
/* Clang's __builtin_cpu_supports has known it only since version 19. */
static bool has_avx_vnni(void) {
    unsigned features, unused;
    return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & bit_AVXVNNI;
}
#endif

static void choose_up_to(level cap) {
#if defined(__x86_64__)
    if (cap < AVX2 || !__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma"))
        return;
    const bool avx512 = cap >= AVX512 && __builtin_cpu_supports("avx512f");
    chosen = avx512 ? &tbi_simd_avx512 : &tbi_simd_avx2;
    chosen_quantized = avx512 && __builtin_cpu_supports("avx512vnni") ? &tbi_quantized_avx512
                       : cap >= AVX_VNNI && has_avx_vnni()            ? &tbi_quantized_avx_vnni
                                                                      : &tbi_quantized_avx2;
#elif defined(__aarch64__)
    if (cap < NEON)
        return;
    chosen = &tbi_simd_neon;
#ifdef __linux__ /* all of Apple's processors have the dot product */
    if (!(getauxval(AT_HWCAP) & HWCAP_ASIMDDP))
        return;
#endif
    chosen_quantized = &tbi_quantized_neon;
#endif
    (void)cap;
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
    choose_up_to(cap);
}

const tbi_simd *tbi_simd_in_use(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return chosen;
}

const tbi_quantized_simd *tbi_quantized_simd_in_use(void) {
    tbi_simd_in_use();
    return chosen_quantized;
}

tb_status tbi_simd_status(void) {
    tbi_simd_in_use();
    if (!*unknown_name)
        return TB_OK;
    return tbi_fail(
        TB_ERROR_ARGUMENT,
        "TOMBAC_MAX_ISA is \"%s\", but must be portable, neon, avx2, avx_vnni or avx512",
        unknown_name);
}
