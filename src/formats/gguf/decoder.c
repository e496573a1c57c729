#include "formats/gguf/decoder.h"

#include <stdio.h>

#include "formats/gguf/weights.h"
#include "graph/builder/heads.h"
#include "graph/builder/shorthand.h"

typedef struct angles {
    tb_value cosines, sines; /* f32 [batch, 1, tokens, pairs] */
} angles;

typedef struct translation {
    const gguf_decoder *decoder;
    const gguf_config *config;
    tb_graph *g;
    bool *used;
    char prefix[16];    /* of the names of this layer's tensors */
    tb_value places;    /* of the tokens in their sequences: i64 [batch, 1, tokens, 1] */
    tb_value lengths;   /* of the sequences, with those tokens */
    angles rotation[2]; /* for layers without a window, and with one */
} translation;

/* Tensors */

static const gguf_tensor *find(const translation *t, const char *name, const char *kind) {
    char whole[64];
    snprintf(whole, sizeof whole, "%s%s.%s", t->prefix, name, kind);
    return tbi_gguf_tensor(&t->decoder->file, whole);
}

static bool has(const translation *t, const char *name) {
    return find(t, name, "weight");
}

/* NULL if the graph fails. The nodes that follow are labelled with its name. */
static const gguf_tensor *use(const translation *t, const char *name, const char *kind,
                              tbi_shape shape) {
    const gguf_tensor *tensor = find(t, name, kind);
    tb_graph_label(t->g, tensor ? tensor->name : NULL);
    if (!tensor)
        tbi_graph_fail(t->g, TB_ERROR_FORMAT, "the tensor %s%s.%s is missing", t->prefix, name,
                       kind);
    else if (!tbi_shape_equal(&tensor->shape, &shape))
        tbi_graph_fail(t->g, TB_ERROR_FORMAT, "its shape is %s, but the metadata asks for %s",
                       TBI_SHAPE_TEXT(tensor->shape), TBI_SHAPE_TEXT(shape));
    else if (t->used)
        t->used[tensor - t->decoder->file.tensors.items] = true;
    return t->g->status == TB_OK ? tensor : NULL;
}

static tb_value vector(const translation *t, const char *name, const char *kind, int64_t count) {
    const gguf_tensor *tensor = use(t, name, kind, TBI_SHAPE(count));
    return tensor ? cast(t->g, tbi_gguf_floats(t->g, tensor), TB_F32) : TB_NO_VALUE;
}

/* Layers */

static tb_value linear(const translation *t, const char *name, tb_value x, int64_t columns) {
    tb_graph *g = t->g;
    const gguf_tensor *weights = use(t, name, "weight", TBI_SHAPE(columns, dim(g, x, -1)));
    if (!weights)
        return TB_NO_VALUE;
    tb_value y = tbi_gguf_multiply(g, x, weights, t->decoder->dtype);
    return find(t, name, "bias") ? cast_like(g, add(g, y, vector(t, name, "bias", columns)), y) : y;
}

static tb_value norm(const translation *t, const char *name, tb_value x) {
    tb_value scale = vector(t, name, "weight", dim(t->g, x, -1));
    return tb_rms_norm(t->g, widen(t->g, x), scale, -1, t->config->epsilon);
}

static tb_value optional_norm(const translation *t, const char *name, tb_value x) {
    return has(t, name) ? norm(t, name, x) : x;
}

/* How much of YaRN's stretch each pair gets, from 0 to 1. */
static tb_value yarn_ramp(const translation *t, const gguf_rotary *r, tb_value pair) {
    const double turned = (double)t->config->turned;
    const double turns = (double)t->config->original_context / (2 * M_PI);
    double low = turned / 2 * log(turns / r->fast) / log(r->base);
    double high = turned / 2 * log(turns / r->slow) / log(r->base);
    low = fmax(r->rounds_ramp ? floor(low) : low, 0);
    high = fmin(r->rounds_ramp ? ceil(high) : high, turned - 1);
    tb_value ramp = scaled(t->g, sub(t->g, pair, real(t->g, low)), 1 / fmax(high - low, 1e-3));
    return clamp(t->g, ramp, 0, 1);
}

/* Llama 3 and Phi-3 give a stretch for each pair, and Phi-3 a second one for long sequences. */
static tb_value stretch_pairs(const translation *t, tb_value speeds, int64_t capacity) {
    const int64_t pairs = t->config->turned / 2;
    if (has(t, "rope_freqs"))
        return divide(t->g, speeds, vector(t, "rope_freqs", "weight", pairs));
    if (!has(t, "rope_factors_long"))
        return speeds;
    tb_value for_long = vector(t, "rope_factors_long", "weight", pairs);
    tb_value for_short = vector(t, "rope_factors_short", "weight", pairs);
    return divide(t->g, speeds, capacity > t->config->original_context ? for_long : for_short);
}

static angles angles_of(const translation *t, const gguf_rotary *r, int64_t capacity) {
    tb_graph *g = t->g;
    tb_value pair = cast(g, tb_arange(g, t->config->turned / 2), TB_F64);
    tb_value speeds =
        unary(g, TB_EXP, scaled(g, pair, -2 * log(r->base) / (double)t->config->turned));
    tb_value share = r->fast > 0 ? yarn_ramp(t, r, pair) : real(g, 1);
    speeds = mul(g, speeds, add(g, scaled(g, share, 1 / r->stretch - 1), real(g, 1)));
    speeds = cast(g, stretch_pairs(t, speeds, capacity), TB_F32);
    tb_graph_label(g, "rotary");
    tb_value angle = mul(g, cast(g, t->places, TB_F32), speeds);
    return (angles){scaled(g, unary(g, TB_COS, angle), r->gain),
                    scaled(g, unary(g, TB_SIN, angle), r->gain)};
}

/* The queries, keys and values, each [batch, heads, tokens, depth]. */
static void project(const translation *t, tb_value x, tb_value qkv[3]) {
    static const char *const names[] = {"attn_q", "attn_k", "attn_v"};
    const gguf_config *c = t->config;
    const int64_t heads[] = {c->heads, c->key_heads, c->key_heads};
    const int64_t widths[] = {c->heads * c->key_depth, c->key_heads * c->key_depth,
                              c->key_heads * c->value_depth};
    tb_value joined = has(t, "attn_qkv")
                          ? linear(t, "attn_qkv", x, widths[0] + widths[1] + widths[2])
                          : TB_NO_VALUE;
    for (int64_t i = 0, start = 0; i < 3; start += widths[i++])
        qkv[i] = tbi_split_heads(t->g,
                                 joined ? slice(t->g, joined, 2, start, widths[i])
                                        : linear(t, names[i], x, widths[i]),
                                 heads[i]);
}

/* Also writes the tokens' keys and values into the two `caches`. */
static tb_value attention(const translation *t, tb_value x, bool windowed, tb_value *caches) {
    tb_graph *g = t->g;
    const gguf_config *c = t->config;
    const angles a = t->rotation[windowed];
    tb_value qkv[3];
    project(t, x, qkv);
    for (int i = 0; i < 2; i++)
        qkv[i] = tbi_rotate(g, optional_norm(t, i ? "attn_k_norm" : "attn_q_norm", qkv[i]),
                            a.cosines, a.sines, c->turned, c->interleaved);
    for (int i = 0; i < 3; i++)
        qkv[i] = cast(g, qkv[i], t->decoder->dtype);
    for (int i = 0; i < 2; i++)
        caches[i] = tb_scatter(g, caches[i], expand(g, t->places, shape_of(g, qkv[1 + i])),
                               qkv[1 + i], 2, TB_REDUCE_NONE);
    const tb_attention_desc desc = {.size = sizeof desc,
                                    .scale = c->attention_scale,
                                    .lengths = t->lengths,
                                    .causal = true,
                                    .window = windowed ? c->window : 0};
    x = tbi_join_heads(g, tb_attend(g, qkv[0], caches[0], caches[1], &desc));
    return linear(t, "attn_output", x, c->width);
}

static tb_value feed_forward(const translation *t, tb_value x) {
    tb_graph *g = t->g;
    const int64_t inner = t->config->inner_width;
    tb_value both = has(t, "ffn_gate") ? TB_NO_VALUE : linear(t, "ffn_up", x, 2 * inner);
    tb_value gate = both ? slice(g, both, 2, 0, inner) : linear(t, "ffn_gate", x, inner);
    tb_value up = both ? slice(g, both, 2, inner, inner) : linear(t, "ffn_up", x, inner);
    return linear(t, "ffn_down", mul(g, unary(g, t->config->activation, gate), up),
                  t->config->width);
}

static tb_value layer(const translation *t, tb_value x, bool windowed, tb_value *caches) {
    tb_graph *g = t->g;
    tb_value y = widen(g, attention(t, norm(t, "attn_norm", x), windowed, caches));
    x = add(g, x, optional_norm(t, "post_attention_norm", y));
    y = widen(g, feed_forward(t, norm(t, "ffn_norm", x)));
    return add(g, x, optional_norm(t, "post_ffw_norm", y));
}

/* The whole */

/* `x`, which a run must give from 0 to `most`. The clamp tells the compiler so. */
static tb_value checked(tb_graph *g, tb_value x, int64_t most, const char *message) {
    return clamp_index(g, tb_check(g, x, within(g, x, most + 1), message), most + 1);
}

static void place_tokens(translation *t, tb_value past, int64_t tokens, int64_t capacity) {
    tb_graph *g = t->g;
    if (tokens > capacity)
        tbi_graph_fail(g, TB_ERROR_ARGUMENT, "the cache has no room for %" PRId64 " tokens",
                       tokens);
    past = checked(g, past, capacity - tokens,
                   "the cache has no room for the tokens after a past of {}");
    t->lengths = add(g, past, whole(g, tokens));
    t->places = clamp_index(g, add(g, along(g, past, 0, 4), positions(g, tokens, 2, 4)), capacity);
    t->rotation[0] = angles_of(t, &t->config->rotary, capacity);
    t->rotation[1] = angles_of(t, &t->config->windowed_rotary, capacity);
}

static tb_value embed(const translation *t, tb_value ids) {
    tb_graph *g = t->g;
    const int64_t count = t->decoder->vocabulary;
    const gguf_tensor *table = use(t, "token_embd", "weight", TBI_SHAPE(count, t->config->width));
    if (!table)
        return TB_NO_VALUE;
    ids = checked(g, ids, count - 1, "there is no token {}");
    return scaled(g, tbi_gguf_take_rows(g, table, ids), t->config->embedding_scale);
}

static tb_value logits_of(const translation *t, tb_value x) {
    tb_graph *g = t->g;
    const double cap = t->config->logit_cap;
    x = norm(t, "output_norm", x);
    x = widen(g, linear(t, has(t, "output") ? "output" : "token_embd", x, t->decoder->vocabulary));
    return cap > 0 ? scaled(g, unary(g, TB_TANH, scaled(g, x, 1 / cap)), cap) : x;
}

tb_status tbi_gguf_build(const gguf_decoder *decoder, tb_graph *g, const tb_value *inputs,
                         bool *used) {
    const gguf_config *c = &decoder->config;
    translation t = {decoder, c, g, .used = used};
    tb_value *caches = tbi_arena_copy(&g->arena, inputs + GGUF_FIRST_CACHE,
                                      2 * (size_t)c->layers * sizeof *caches);
    TBI_TRY(tbi_memory_status(caches));
    place_tokens(&t, inputs[GGUF_PAST_LENGTHS], dim(g, inputs[GGUF_TOKENS], 1),
                 dim(g, caches[0], 2));
    tb_value x = embed(&t, inputs[GGUF_TOKENS]);
    for (int64_t i = 0; i < c->layers && g->status == TB_OK; i++) {
        snprintf(t.prefix, sizeof t.prefix, "blk.%d.", (int)i);
        x = layer(&t, x, c->is_windowed[i], caches + 2 * i);
    }
    t.prefix[0] = 0;
    const tb_value kept = inputs[GGUF_FIRST_CACHE + 2 * c->layers];
    tb_graph_label(g, "logits_to_keep");
    tb_output(g, decoder->outputs[0].name, logits_of(&t, kept ? tb_take(g, x, kept, 1) : x));
    for (int64_t i = 0; i < 2 * c->layers; i++)
        tb_output(g, decoder->outputs[1 + i].name, caches[i]);
    return tb_graph_status(g);
}
