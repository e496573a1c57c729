/* Sampling is an argmax of the logits plus Gumbel noise, which takes each token with the chance
 * that softmax gives it. A token's noise depends only on the seed, the place and the token itself,
 * so the other rows of a batch change nothing. Top-k and top-p only find the least logit that
 * stays. */
#include "runtime/generate/sampler.h"

#include <stdlib.h>

#include "graph/builder/random.h"
#include "graph/builder/shorthand.h"
#include "runtime/model/model.h"

/* RULES is one i64 tensor, [rows, RULE_COUNT], so that it costs a GPU one copy.
 * CANDIDATES has no elements. Its size says how many of the likeliest tokens any row may keep: 1 if
 * all are greedy, and 0 if none is cut. */
enum { LOGITS, RULES, CANDIDATES, INPUT_COUNT };
enum { SEED, PLACE, TOP_K, TOP_P, TEMPERATURE, RULE_COUNT };
/* TOP_P and TEMPERATURE count in these units. */
static const double UNIT = 0x1p-32;

static tb_value rule(tb_graph *g, tb_value rules, int which) {
    tb_value x = slice(g, rules, 1, which, 1);
    return which < TOP_P ? x : scaled(g, cast(g, x, TB_F32), UNIT);
}

/* [rows, 1] */
static tb_value least_kept(tb_graph *g, tb_value logits, tb_value rules, int64_t candidates) {
    tb_value best = tb_gather(g, logits, tb_topk(g, logits, candidates, 1, true), 1);
    tb_value top_k = rule(g, rules, TOP_K), none = real(g, -INFINITY);
    tb_value kept = binary(g, TB_LT, positions(g, candidates, 1, 2), top_k);
    tb_value scores = divide(g, best, rule(g, rules, TEMPERATURE));
    tb_value chances = tb_softmax(g, where(g, kept, scores, none), 1);
    tb_value before = sub(g, tb_scan(g, TB_SUM, chances, 1), chances);
    kept = binary(g, TB_AND, kept, binary(g, TB_LT, before, rule(g, rules, TOP_P)));
    tb_value least = reduce(g, TB_MIN, where(g, kept, best, slice(g, best, 1, 0, 1)), 1, true);
    return where(g, binary(g, TB_GT, top_k, whole(g, 0)), least, none);
}

static tb_status build(void *user, tb_graph *g, const tb_value *inputs) {
    (void)user;
    const int64_t candidates = dim(g, inputs[CANDIDATES], 0);
    tb_value x = pick(g, inputs[LOGITS], 1, 0), rules = inputs[RULES];
    if (candidates > 1)
        x = where(g, binary(g, TB_LT, x, least_kept(g, x, rules, candidates)), real(g, -INFINITY),
                  x);
    if (candidates != 1) {
        tb_value noise =
            tbi_random_gumbel(g, rule(g, rules, SEED), rule(g, rules, PLACE), shape_of(g, x));
        x = add(g, x, mul(g, noise, rule(g, rules, TEMPERATURE)));
    }
    tb_output(g, "tokens", reduce(g, TB_ARGMAX, x, 1, false));
    return tb_graph_status(g);
}

tb_status tbi_sampler_create(const tb_model *decoder, int64_t vocabulary, tb_model **sampler) {
    const tb_port inputs[] = {
        {sizeof(tb_port), "logits", TB_F32, TB_DIMS(-1, 1, vocabulary), NULL},
        {sizeof(tb_port), "rules", TB_I64, TB_DIMS(-1, RULE_COUNT), NULL},
        {sizeof(tb_port), "candidates", TB_U8, TB_DIMS(-1, 0), NULL},
    };
    const tb_port output = {sizeof(tb_port), "tokens", TB_I64, TB_DIMS(-1), NULL};
    const tb_source source = {sizeof source, INPUT_COUNT, 1, inputs, &output, .build = build};
    const tb_options options = {.size = sizeof options,
                                .device = tb_model_device(decoder),
                                .threads = decoder->engine.target.threads};
    return tbi_compile_source(&source, (tbi_model_source){.is_pure = true, .is_exact = true},
                              &options, sampler);
}

/* Fills in a row's rules, and gives how many candidates it needs. */
static int64_t write_rules(const tbi_sampling_row *c, int64_t vocabulary, int64_t *rules) {
    const bool has_top_p = c->top_p > 0 && c->top_p < 1;
    const int64_t top_k = c->top_k > 0 ? tbi_min(c->top_k, vocabulary) : vocabulary;
    rules[SEED] = (int64_t)c->seed;
    rules[PLACE] = c->place;
    rules[TEMPERATURE] = top_k > 1 ? llrint(fmin(c->temperature, 0x1p30) / UNIT) : 0;
    rules[TOP_K] = rules[TEMPERATURE] && (has_top_p || top_k < vocabulary) ? top_k : 0;
    rules[TOP_P] = llrint((has_top_p ? c->top_p : 2) / UNIT);
    return rules[TOP_K];
}

tb_status tbi_sample(tb_model *sampler, tb_tensor *logits, const tbi_sampling_row *rules_of,
                     tb_stream *stream, int64_t *tokens) {
    const int64_t rows = tb_tensor_shape(logits)[0], vocabulary = tb_tensor_shape(logits)[2];
    tb_tensor *inputs[INPUT_COUNT] = {logits}, *chosen = NULL;
    TBI_TRY(tb_tensor_create(NULL, TB_I64, TB_DIMS(rows, RULE_COUNT), NULL, &inputs[RULES]));
    int64_t *rules = tb_tensor_host_data(inputs[RULES]), candidates = 0;
    bool draws = false;
    for (int64_t i = 0; i < rows; i++, rules += RULE_COUNT) {
        candidates = tbi_max(candidates, write_rules(&rules_of[i], vocabulary, rules));
        draws |= rules[TEMPERATURE] != 0;
    }
    /* A power of two, so that few plans serve every top_k. */
    candidates = !draws ? 1 : candidates ? tbi_min(tbi_power_above(candidates), vocabulary) : 0;
    tb_status status =
        tb_tensor_create(NULL, TB_U8, TB_DIMS(candidates, 0), NULL, &inputs[CANDIDATES]);
    if (status == TB_OK)
        status = tb_run(sampler, INPUT_COUNT, inputs, 1, &chosen, stream);
    if (status == TB_OK)
        status = tb_tensor_read(chosen, tokens, (size_t)rows * sizeof *tokens, stream);
    tb_tensor_free(chosen);
    tb_tensor_free(inputs[RULES]);
    tb_tensor_free(inputs[CANDIDATES]);
    return status;
}
