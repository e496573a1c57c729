/* The limits of one kernel. OpenCL tells some only once it is compiled, and they can lie below the
 * device's. */
#include <inttypes.h>

#include "base/ints.h"
#include "device/driver.h"

tb_status tbi_check_fit(const tbi_function *f, const tbi_geometry *geometry, tbi_limits *limits) {
    const tb_device *device = f->device;
    const uint32_t *block = geometry->block;
    int64_t threads = (int64_t)tbi_extent(block[0]) * tbi_extent(block[1]) * tbi_extent(block[2]);
    if (f->max_threads && threads > f->max_threads) {
        limits->next.max_threads = (int)tbi_min(limits->next.max_threads, f->max_threads);
        return tbi_fail(TB_ERROR_UNSUPPORTED,
                        "kernel %s has work groups of %" PRId64 ", and %s allows it %" PRId64,
                        f->name, threads, device->id, f->max_threads);
    }
    if (f->shared <= device->properties.max_shared)
        return TB_OK;
    /* The driver has added its own needs to the kernel's. No plan is made for less than 1 KB. */
    if (limits->planned.max_shared >= 2048)
        limits->next.max_shared = limits->planned.max_shared / 2;
    return tbi_fail(TB_ERROR_UNSUPPORTED,
                    "kernel %s needs %" PRId64 " bytes of local memory, and %s has %d", f->name,
                    f->shared, device->id, device->properties.max_shared);
}

bool tbi_limits_lower(tbi_limits *limits) {
    const tbi_properties *a = &limits->planned, *b = &limits->next;
    bool lower = b->max_threads < a->max_threads || b->max_shared < a->max_shared;
    limits->planned = limits->next;
    return lower;
}
