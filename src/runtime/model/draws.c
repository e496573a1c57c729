#include "runtime/model/draws.h"

#include <pthread.h>
#include <time.h>
#include <unistd.h>

uint64_t tbi_fresh_seed(const void *owner) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t facts[] = {(uint64_t)now.tv_sec, (uint64_t)now.tv_nsec, (uint64_t)getpid(),
                        (uintptr_t)owner};
    return tbi_hash_bytes(facts, sizeof facts).low;
}

/* Mixed into the seeds that were made up, or forked workers would all draw the same numbers. */
static uint64_t fork_salt;

static void in_child(void) {
    fork_salt = tbi_fresh_seed(NULL);
}

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, in_child);
}

void tbi_draws_init(tbi_draws *draws, const uint64_t *seed) {
    draws->seed = seed ? *seed : tbi_fresh_seed(draws);
    draws->seeded = seed != NULL;
    atomic_init(&draws->runs, 0);
}

void tbi_draws_next(tbi_draws *draws, uint64_t params[TBI_MODEL_PARAMS]) {
    params[TBI_PARAM_SEED] = draws->seeded ? draws->seed : draws->seed ^ fork_salt;
    params[TBI_PARAM_RUN] = atomic_fetch_add_explicit(&draws->runs, 1, memory_order_relaxed);
}
