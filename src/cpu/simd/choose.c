/* Chooses the instruction set, once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#if defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "cpu/quantized/simd/simd.h"

typedef enum level { PORTABLE, NEON, AVX2, AVX_VNNI, AVX512, AMX, LEVELS } level;

static const char *const names[LEVELS] = {"portable", "neon", "avx2", "avx_vnni", "avx512", "amx"};
static level cap = AMX;
static const tbi_simd *chosen;
static const tbi_quantized_simd *chosen_quantized;
static char unknown_name[64];

#if defined(__x86_64__)
/* Clang's __builtin_cpu_supports has known it only since version 19. */
static bool has_avx_vnni(void) {
    unsigned features, unused;
    return __get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & bit_AVXVNNI;
}

/* Linux gives AMX's registers only to a process that asks, since they enlarge its signal frames. */
static bool obtain_amx(void) {
#ifdef __linux__
    enum { AMX_INT8 = 1 << 25, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    unsigned features, unused;
    return __get_cpuid_count(7, 0, &unused, &unused, &unused, &features) && features & AMX_INT8 &&
           syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
#endif

static const tbi_simd *best(void) {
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
    return &tbi_simd_portable;
}

static const tbi_quantized_simd *best_quantized(const tbi_simd *floats) {
    if (floats == &tbi_simd_portable)
        return &tbi_quantized_portable;
#if defined(__x86_64__)
    if (floats == &tbi_simd_avx512 && __builtin_cpu_supports("avx512vnni"))
        return cap >= AMX && obtain_amx() ? &tbi_quantized_amx : &tbi_quantized_avx512;
    return cap >= AVX_VNNI && has_avx_vnni() ? &tbi_quantized_avx_vnni : &tbi_quantized_avx2;
#elif defined(__aarch64__) && defined(__linux__)
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? &tbi_quantized_neon : &tbi_quantized_portable;
#elif defined(__aarch64__) /* all of Apple's processors have the dot product */
    return &tbi_quantized_neon;
#else
    return &tbi_quantized_portable;
#endif
}

static void choose(void) {
    const char *name = getenv("TOMBAC_MAX_ISA");
    if (name && *name) {
        for (cap = PORTABLE; cap < LEVELS && strcasecmp(name, names[cap]) != 0; cap++)
            continue;
        if (cap == LEVELS)
            snprintf(unknown_name, sizeof unknown_name, "%s", name);
    }
    chosen = best();
}

const tbi_simd *tbi_simd_in_use(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose);
    return chosen;
}

static void choose_quantized(void) {
    chosen_quantized = best_quantized(tbi_simd_in_use());
}

/* Chosen apart, so that only a process with a quantized model asks for AMX. */
const tbi_quantized_simd *tbi_quantized_simd_in_use(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, choose_quantized);
    return chosen_quantized;
}

tb_status tbi_simd_status(void) {
    tbi_simd_in_use();
    if (!*unknown_name)
        return TB_OK;
    return tbi_fail(
        TB_ERROR_ARGUMENT,
        "TOMBAC_MAX_ISA is \"%s\", but must be portable, neon, avx2, avx_vnni, avx512 or amx",
        unknown_name);
}
