#include "device/cuda/api.h"

#include <dlfcn.h>

struct tbi_cuda_calls tbi_cu;

tb_status tbi_cu_failure(tbi_cu_result result, const char *call) {
    /* By then the driver cannot name its errors either. */
    if (result == TBI_CUDA_ERROR_DEINITIALIZED)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "%s failed: the process is exiting", call);
    const char *name = NULL, *meaning = NULL;
    tbi_cu.cuGetErrorName(result, &name);
    tbi_cu.cuGetErrorString(result, &meaning);
    tb_status status = result == TBI_CUDA_ERROR_OUT_OF_MEMORY ? TB_ERROR_MEMORY : TB_ERROR_DEVICE;
    if (!name || !meaning)
        return tbi_fail(status, "%s failed with CUDA error %u", call, result);
    return tbi_fail(status, "%s failed: %s (%s)", call, meaning, name);
}

tb_status tbi_cu_load(int *version) {
    static const char *const names[] = {TBI_CUDA_CALLS(TBI_API_NAME)};
    static const char *const edge_names[] = {TBI_CUDA_EDGE_CALLS(TBI_API_NAME)};
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "NVIDIA's driver is not installed (%s)", dlerror());
    TBI_TRY(tbi_context(tbi_library_bind(library, TBI_COUNT(names), names, &tbi_cu),
                        "NVIDIA's driver is older than release 525 (CUDA 12.0)"));
    tbi_library_bind(library, TBI_COUNT(edge_names), edge_names, &tbi_cu.cuGraphAddDependencies_v2);
    tbi_cu_result result = tbi_cu.cuInit(0);
    if (result == TBI_CUDA_ERROR_NO_DEVICE)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "NVIDIA's driver sees no GPU");
    TBI_TRY(tbi_cu_check(result, "cuInit"));
    return TBI_CU(cuDriverGetVersion, version);
}
