#include "formats/room.h"

#include <math.h>
#include <sys/resource.h>

#include "device/device.h"

static double limit_on(int resource) {
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? (double)limit.rlim_cur : INFINITY;
}

double tbi_room_gib(double most) {
    double machine = (double)tbi_device_properties(tbi_host_device())->max_allocation;
    double bytes = fmin(machine, fmin(limit_on(RLIMIT_DATA), limit_on(RLIMIT_AS)));
    return fmax(1, fmin(most, bytes / 0x1p30));
}
