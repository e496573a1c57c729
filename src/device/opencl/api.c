#include "device/opencl/api.h"

#include <dlfcn.h>

#ifdef __APPLE__
#define LIBRARY "/System/Library/Frameworks/OpenCL.framework/OpenCL"
#else
#define LIBRARY "libOpenCL.so.1"
#endif

struct tbi_opencl_calls tbi_cl;

tb_status tbi_cl_load(void) {
    static const char *const names[] = {TBI_OPENCL_CALLS(TBI_API_NAME)};
    /* The OpenCL that the process has already goes first: Oclgrind, for one, preloads its own. */
    if (tbi_library_bind(RTLD_DEFAULT, TBI_COUNT(names), names, &tbi_cl) == TB_OK)
        return TB_OK;
    void *library = dlopen(LIBRARY, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return tbi_fail(TB_ERROR_UNAVAILABLE, "OpenCL is not installed (%s)", dlerror());
    return tbi_context(tbi_library_bind(library, TBI_COUNT(names), names, &tbi_cl),
                       LIBRARY " is older than OpenCL 1.2");
}

tb_status tbi_cl_check(int32_t error, const char *call) {
    if (error == TBI_CL_SUCCESS)
        return TB_OK;
    bool memory =
        error == TBI_CL_MEM_OBJECT_ALLOCATION_FAILURE || error == TBI_CL_OUT_OF_HOST_MEMORY;
    tb_status status = memory ? TB_ERROR_MEMORY : TB_ERROR_DEVICE;
#define ROW(name, value) {value, #name},
    static const struct {
        int32_t error;
        const char *name;
    } known[] = {TBI_OPENCL_ERRORS(ROW)};
    for (int i = 0; i < TBI_COUNT(known); i++)
        if (known[i].error == error)
            return tbi_fail(status, "%s failed with %s", call, known[i].name);
    return tbi_fail(status, "%s failed with OpenCL error %d", call, error);
}
