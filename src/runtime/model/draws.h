/* Where a model stands in its sequence of random numbers (graph/builder/random.h). */
#ifndef TOMBAC_RUNTIME_MODEL_DRAWS_H
#define TOMBAC_RUNTIME_MODEL_DRAWS_H

#include "graph/builder/random.h"

typedef struct tbi_draws {
    uint64_t seed;
    bool seeded; /* by the caller */
    _Atomic uint64_t runs;
} tbi_draws;

/* It differs between moments, processes and owners. It is no secret. */
uint64_t tbi_fresh_seed(const void *owner);
/* With a NULL `seed` it makes one up. */
void tbi_draws_init(tbi_draws *draws, const uint64_t *seed);
/* Counts a run, and gives its PARAMs. Thread-safe. */
void tbi_draws_next(tbi_draws *draws, uint64_t params[TBI_MODEL_PARAMS]);

#endif
