#include "base/deadline.h"

#include <time.h>

#include "base/error.h"

_Thread_local tbi_deadline tbi_thread_deadline;

int64_t tbi_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

tb_status tbi_deadline_status(void) {
    return tbi_is_overdue() ? tbi_fail(TB_ERROR_TIMEOUT, "the timeout of %g s has passed",
                                       tbi_thread_deadline.timeout)
                            : TB_OK;
}

bool tbi_deadline_begin(double timeout) {
    if (!(timeout > 0) || tbi_thread_deadline.timeout > 0)
        return false;
    tbi_thread_deadline = (tbi_deadline){timeout, tbi_nanoseconds()};
    return true;
}

tb_status tbi_deadline_end(bool began, tb_status status) {
    if (!began)
        return status;
    if (status != TB_OK && tbi_is_overdue())
        status = tbi_deadline_status();
    tbi_thread_deadline = (tbi_deadline){0};
    return status;
}
