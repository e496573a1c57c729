/* What the C benchmarks share. */
#ifndef TOMBAC_BENCH_BENCH_H
#define TOMBAC_BENCH_BENCH_H

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "tombac/tombac.h"

static inline void check(tb_status status) {
    if (status != TB_OK) {
        fprintf(stderr, "error: %s\n", tb_last_error());
        exit(1);
    }
}

static inline double microseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e6 + (double)time.tv_nsec / 1e3;
}

#endif
