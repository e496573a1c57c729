/* Generating tokens with a language model from a GGUF file. text.h turns text into tokens and back.
 *
 * A generator holds the caches of a fixed number of conversations, and advances them as one batch.
 * One thread uses a generator at a time; several generators may share a model. */
#ifndef TOMBAC_GENERATE_H
#define TOMBAC_GENERATE_H

#include "tombac/model.h"

typedef struct tb_generator tb_generator;

typedef struct tb_generator_desc {
    size_t size;
    int conversations; /* zero means 1 */
    /* The most tokens of each, its prompt included. Zero means 4,096, or the model's own limit if
     * that is lower. */
    int64_t context;
} tb_generator_desc;

/* `desc` may be NULL. The model must live while the generator is used. */
TB_API tb_status tb_generator_create(tb_model *model, const tb_generator_desc *desc,
                                     tb_generator **generator);
TB_API void tb_generator_free(tb_generator *generator);

/* How a conversation chooses its tokens, and when it ends. Zero leaves a field's feature out. */
typedef struct tb_sampling {
    size_t size;
    double temperature; /* divides the logits; zero always takes the likeliest token */
    int64_t top_k;      /* keeps only so many of the likeliest tokens, and any that tie with them */
    double top_p;       /* then keeps the fewest of those whose probabilities add up to this */
    /* The same seed draws the same numbers, whatever else is in the batch. NULL: a new one. */
    const uint64_t *seed;
    int64_t most_tokens; /* new ones */
    int stop_count;
    const int32_t *stop_tokens; /* these end the conversation, and are not part of it */
} tb_sampling;

/* Gives conversation number `index` a prompt, and has the model read it in chunks. Whatever start
 * the prompt shares with the conversation so far is not read again; `kept`, which may be NULL,
 * receives the number of those tokens. Everything is copied. A prompt that is refused, as one is
 * that leaves no room in the context, changes nothing. */
TB_API tb_status tb_generator_start(tb_generator *generator, int index, int64_t count,
                                    const int32_t *prompt, const tb_sampling *sampling,
                                    int64_t *kept);

/* Adds a token to each conversation that is going on. `tokens` has an entry for every conversation,
 * which receives its new token, or -1 if it has ended. */
TB_API tb_status tb_generator_step(tb_generator *generator, int32_t *tokens);

/* Ends a conversation, whose tokens stay for the next prompt. */
TB_API void tb_generator_end(tb_generator *generator, int index);

typedef enum tb_ending {
    TB_ENDED_BY_CALLER = 0, /* or it has not started */
    TB_GOING_ON,
    TB_ENDED_BY_STOP_TOKEN,
    TB_ENDED_BY_MOST_TOKENS,
    TB_ENDED_BY_CONTEXT
} tb_ending;

TB_API tb_ending tb_generator_ending(const tb_generator *generator, int index);

#endif
