/* Chooses a token from each row of logits, on their device, so that only the tokens come back. */
#ifndef TOMBAC_RUNTIME_GENERATE_SAMPLER_H
#define TOMBAC_RUNTIME_GENERATE_SAMPLER_H

#include "tombac/generate.h"

/* One row's rules, as in tb_sampling. */
typedef struct tbi_sampling_row {
    double temperature, top_p;
    int64_t top_k;
    uint64_t seed;
    int64_t place; /* of the token in its sequence. Each place has random numbers of its own. */
} tbi_sampling_row;

/* A model for tbi_sample, on the device of `decoder`. */
tb_status tbi_sampler_create(const tb_model *decoder, int64_t vocabulary, tb_model **sampler);
/* `logits` is f32 [rows, 1, vocabulary]. It waits for the tokens. */
tb_status tbi_sample(tb_model *sampler, tb_tensor *logits, const tbi_sampling_row *rules_of,
                     tb_stream *stream, int64_t *tokens);

#endif
