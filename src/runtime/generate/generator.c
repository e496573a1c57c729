/* Conversations, their prompts and their steps.
 *
 * A conversation's last token is never in its cache: the next step feeds it, and chooses the token
 * after it. So a prompt needs no logits, and its first new token is a step like any other. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"
#include "runtime/generate/decoder.h"
#include "runtime/generate/sampler.h"
#include "runtime/model/model.h"

enum {
    USUAL_CONTEXT = 4096,
    MOST_CONVERSATIONS = 1024,
    LONGEST_CHUNK = 512, /* of a prompt */
    SHORTEST_GPU_CHUNK = 16
};

typedef struct conversation {
    int32_t *tokens; /* with room for the context */
    int64_t count;
    int64_t cached;     /* the first so many have their keys and values in the cache */
    int64_t last_count; /* at which it ends */
    tb_ending ending, ending_at_last;
    tbi_sampling_row rules;
    int stop_count;
    int32_t *stop_tokens; /* from malloc */
} conversation;

struct tb_generator {
    tbi_decoder decoder;
    tb_model *sampler;
    tbi_arena arena;
    conversation *conversations;
    /* For the rows of a step. */
    int64_t *ids, *past_lengths;
    tbi_sampling_row *rules;
};

static tb_status set_up(tb_generator *g, tb_model *model, tb_generator_desc desc) {
    const int64_t longest = model->source.longest_sequence;
    if (!longest)
        return tbi_fail(TB_ERROR_ARGUMENT, "only a language model from a GGUF file can generate");
    if (desc.context < 0 || desc.context > longest)
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "the context is %" PRId64 " tokens, but the model takes 1 to %" PRId64,
                        desc.context, longest);
    if (desc.conversations < 0 || desc.conversations > MOST_CONVERSATIONS)
        return tbi_fail(TB_ERROR_ARGUMENT, "there can be 1 to %d conversations, not %d",
                        MOST_CONVERSATIONS, desc.conversations);
    const int64_t count = tbi_max(desc.conversations, 1);
    const int64_t context = desc.context ? desc.context : tbi_min(longest, USUAL_CONTEXT);
    TBI_TRY(tbi_decoder_open(&g->decoder, model, count, context));
    g->ids = TBI_NEW(&g->arena, int64_t, count);
    g->past_lengths = TBI_NEW(&g->arena, int64_t, count);
    g->rules = TBI_NEW(&g->arena, tbi_sampling_row, count);
    g->conversations = TBI_NEW(&g->arena, conversation, count);
    for (int64_t i = 0; g->conversations && i < count; i++)
        g->conversations[i].tokens = tbi_arena_take(&g->arena, (size_t)context * sizeof(int32_t));
    TBI_TRY(tbi_memory_status(!g->arena.failed));
    return tbi_sampler_create(model, g->decoder.vocabulary, &g->sampler);
}

tb_status tb_generator_create(tb_model *model, const tb_generator_desc *given,
                              tb_generator **generator) {
    if (!model || !generator)
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s is NULL", model ? "generator" : "model");
    *generator = NULL;
    tb_generator_desc desc;
    TBI_TRY(tbi_struct_read(&desc, sizeof desc, given, "tb_generator_desc"));
    tb_generator *g = calloc(1, sizeof *g);
    tb_status status = g ? set_up(g, model, desc) : tbi_out_of_memory();
    if (status == TB_OK)
        *generator = g;
    else
        tb_generator_free(g);
    return status;
}

void tb_generator_free(tb_generator *g) {
    if (!g)
        return;
    for (int64_t i = 0; g->conversations && i < g->decoder.sequences; i++)
        free(g->conversations[i].stop_tokens);
    tb_model_free(g->sampler);
    tbi_decoder_close(&g->decoder);
    tbi_arena_free(&g->arena);
    free(g);
}

static bool has_conversation(const tb_generator *g, int index) {
    return g && index >= 0 && index < g->decoder.sequences;
}

/* Prompts */

static tb_status check_prompt(const tb_generator *g, int64_t count, const int32_t *prompt) {
    if (count < 1 || !prompt)
        return tbi_fail(TB_ERROR_ARGUMENT, "the prompt has no tokens");
    if (count >= g->decoder.capacity)
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "the prompt has %" PRId64 " tokens, which leave no room in a context of "
                        "%" PRId64 " (the model takes up to %" PRId64 ")",
                        count, g->decoder.capacity, g->decoder.model->source.longest_sequence);
    for (int64_t i = 0; i < count; i++)
        if (prompt[i] < 0 || prompt[i] >= g->decoder.vocabulary)
            return tbi_fail(TB_ERROR_ARGUMENT, "there is no token %d", (int)prompt[i]);
    return TB_OK;
}

static tb_status check_sampling(const tb_sampling *s) {
    if (!(s->temperature >= 0) || isinf(s->temperature))
        return tbi_fail(TB_ERROR_ARGUMENT, "the temperature is %g, but must be 0 or more",
                        s->temperature);
    if (!(s->top_p >= 0 && s->top_p <= 1))
        return tbi_fail(TB_ERROR_ARGUMENT, "top_p is %g, but must be from 0 to 1", s->top_p);
    if (s->top_k < 0 || s->most_tokens < 0)
        return tbi_fail(TB_ERROR_ARGUMENT, "%s is negative",
                        s->top_k < 0 ? "top_k" : "most_tokens");
    if (s->stop_count < 0 || (s->stop_count && !s->stop_tokens))
        return tbi_fail(TB_ERROR_ARGUMENT, "there is no array of %d stop tokens", s->stop_count);
    return TB_OK;
}

/* On a GPU every new size is a wait for the compiler, so chunks are padded to a power of two. The
 * padding's keys land past the sequence's end, where later tokens overwrite them. */
static int64_t chunk_size(const tbi_decoder *d, int64_t past, int64_t left) {
    if (!d->stream)
        return tbi_min(left, LONGEST_CHUNK);
    int64_t size = tbi_min(tbi_max(tbi_power_above(left), SHORTEST_GPU_CHUNK), LONGEST_CHUNK);
    while (past + size > d->capacity)
        size /= 2;
    return size;
}

static tb_status read_prompt(tb_generator *g, int index) {
    conversation *c = &g->conversations[index];
    for (int64_t left; (left = c->count - 1 - c->cached) > 0;) {
        const int64_t size = chunk_size(&g->decoder, c->cached, left);
        int64_t ids[LONGEST_CHUNK];
        for (int64_t i = 0; i < size; i++)
            ids[i] = i < left ? c->tokens[c->cached + i] : 0;
        TBI_TRY(tbi_decoder_run(&g->decoder, index, 1, size, ids, &c->cached, NULL));
        c->cached += tbi_min(size, left);
        TBI_TRY(tbi_deadline_status());
    }
    c->ending = TB_GOING_ON;
    return TB_OK;
}

static tb_status set_rules(conversation *c, const tb_sampling *s, int64_t count, int64_t context) {
    int32_t *stop_tokens = calloc((size_t)s->stop_count + 1, sizeof *stop_tokens);
    TBI_TRY(tbi_memory_status(stop_tokens));
    for (int i = 0; i < s->stop_count; i++)
        stop_tokens[i] = s->stop_tokens[i];
    free(c->stop_tokens);
    c->stop_tokens = stop_tokens;
    c->stop_count = s->stop_count;
    c->rules = (tbi_sampling_row){s->temperature, s->top_p, s->top_k,
                                  s->seed ? *s->seed : tbi_fresh_seed(c)};
    const bool is_counted = s->most_tokens && s->most_tokens <= context - count;
    c->last_count = is_counted ? count + s->most_tokens : context;
    c->ending_at_last = is_counted ? TB_ENDED_BY_MOST_TOKENS : TB_ENDED_BY_CONTEXT;
    return TB_OK;
}

tb_status tb_generator_start(tb_generator *g, int index, int64_t count, const int32_t *prompt,
                             const tb_sampling *given, int64_t *kept) {
    if (!has_conversation(g, index))
        return tbi_fail(TB_ERROR_ARGUMENT, "there is no conversation %d", index);
    tb_sampling sampling;
    TBI_TRY(tbi_struct_read(&sampling, sizeof sampling, given, "tb_sampling"));
    TBI_TRY(check_sampling(&sampling));
    TBI_TRY(check_prompt(g, count, prompt));
    conversation *c = &g->conversations[index];
    TBI_TRY(set_rules(c, &sampling, count, g->decoder.capacity));
    int64_t shared = 0;
    while (shared < tbi_min(c->cached, count - 1) && c->tokens[shared] == prompt[shared])
        shared++;
    memcpy(c->tokens, prompt, (size_t)count * sizeof *prompt);
    c->count = count;
    c->cached = shared;
    c->ending = TB_ENDED_BY_CALLER;
    if (kept)
        *kept = shared;
    tbi_deadline outer = tbi_deadline_begin(0);
    return tbi_deadline_end(outer, read_prompt(g, index));
}

/* Steps */

static int32_t accept(conversation *c, int32_t token) {
    c->cached = c->count;
    for (int i = 0; i < c->stop_count; i++)
        if (token == c->stop_tokens[i]) {
            c->ending = TB_ENDED_BY_STOP_TOKEN;
            return -1;
        }
    c->tokens[c->count++] = token;
    if (c->count == c->last_count)
        c->ending = c->ending_at_last;
    return token;
}

/* A conversation that has ended may be in the batch too. It is fed a token past its cached ones,
 * where there is always room, and what comes of that is ignored. */
static tb_status step_rows(tb_generator *g, int64_t first, int64_t rows, int32_t *tokens) {
    for (int64_t i = 0; i < rows; i++) {
        const conversation *c = &g->conversations[first + i];
        const bool goes_on = c->ending == TB_GOING_ON;
        g->ids[i] = goes_on ? c->tokens[c->cached] : 0;
        g->past_lengths[i] = c->cached;
        g->rules[i] = goes_on ? c->rules : (tbi_sampling_row){0};
        g->rules[i].place = c->count;
    }
    tb_tensor *logits;
    TBI_TRY(tbi_decoder_run(&g->decoder, first, rows, 1, g->ids, g->past_lengths, &logits));
    TBI_TRY(tbi_sample(g->sampler, logits, g->rules, g->decoder.stream, g->ids));
    for (int64_t i = 0; i < rows; i++)
        if (g->conversations[first + i].ending == TB_GOING_ON)
            tokens[first + i] = accept(&g->conversations[first + i], (int32_t)g->ids[i]);
    return TB_OK;
}

tb_status tb_generator_step(tb_generator *g, int32_t *tokens) {
    if (!g || !tokens)
        return tbi_fail(TB_ERROR_ARGUMENT, "the %s is NULL", g ? "array of tokens" : "generator");
    const int64_t count = g->decoder.sequences;
    int64_t first = count, end = 0;
    for (int64_t i = 0; i < count; i++) {
        tokens[i] = -1;
        if (g->conversations[i].ending == TB_GOING_ON)
            first = tbi_min(first, i), end = i + 1;
    }
    if (!end)
        return TB_OK;
    const int64_t rows =
        g->decoder.stream ? tbi_min(tbi_power_above(end - first), count) : end - first;
    return step_rows(g, tbi_min(first, count - rows), rows, tokens);
}

void tb_generator_end(tb_generator *g, int index) {
    if (tb_generator_ending(g, index) == TB_GOING_ON)
        g->conversations[index].ending = TB_ENDED_BY_CALLER;
}

tb_ending tb_generator_ending(const tb_generator *g, int index) {
    return has_conversation(g, index) ? g->conversations[index].ending : TB_ENDED_BY_CALLER;
}
