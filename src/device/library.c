#include "device/library.h"

#include <dlfcn.h>
#include <string.h>

tb_status tbi_library_bind(void *library, int count, const char *const *names, void *pointers) {
    for (int i = 0; i < count; i++) {
        void *symbol = dlsym(library, names[i]);
        if (!symbol)
            return tbi_fail(TB_ERROR_UNAVAILABLE, "it lacks %s", names[i]);
        memcpy((void **)pointers + i, &symbol, sizeof symbol);
    }
    return TB_OK;
}
