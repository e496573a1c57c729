#include "formats/gguf/config.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

#include "base/ints.h"

/* What an architecture implies. All else, such as biases and more norms, shows in its tensors. */
typedef struct architecture {
    const char *name;
    tb_unary_op activation;
    bool interleaved;
    bool scales_embedding; /* by the root of the width */
    /* Every so many layers, one has no window. The others then have a rotary base of their own. */
    int full_period;
    /* A model of this many layers scales its scores by the width of a head, not by its depth. */
    int layers_scaled_by_width;
} architecture;

static const architecture architectures[] = {
    {"llama", .activation = TB_SILU, .interleaved = true},
    {"qwen2", .activation = TB_SILU},
    {"qwen3", .activation = TB_SILU},
    {"phi3", .activation = TB_SILU},
    {"gemma3", .activation = TB_GELU_TANH, .scales_embedding = true, .full_period = 6,
     .layers_scaled_by_width = 62},
};

enum { MOST_LAYERS = 1024, LARGEST_SIZE = 1 << 24, DEEPEST_HEAD = 4096 };
#define REQUIRED NAN

/* The first error sticks, and later values are the least that they may be. */
typedef struct reader {
    const gguf_file *file;
    const architecture *architecture;
    tb_status status;
} reader;

static const architecture *architecture_of(const gguf_file *file) {
    for (int i = 0; i < TBI_COUNT(architectures); i++)
        if (tbi_gguf_is_text(tbi_gguf_metadata(file, "general.architecture"),
                             architectures[i].name))
            return &architectures[i];
    return NULL;
}

static tb_status refuse_choice(const char *what, const tb_metadata *value, const char *known) {
    if (!value || !value->strings || value->count != 1)
        return tbi_fail(TB_ERROR_FORMAT, "the file does not name its %s", what);
    return tbi_fail(TB_ERROR_UNSUPPORTED, "its %s is '%.*s', and tombac runs %s", what,
                    (int)tbi_min((int64_t)value->strings->length, 64), value->strings->bytes,
                    known);
}

static const tb_metadata *find(const reader *r, const char *key) {
    char whole[128];
    snprintf(whole, sizeof whole, "%s.%s", r->architecture->name, key);
    return tbi_gguf_metadata(r->file, whole);
}

static double number(reader *r, const char *key, double otherwise, double least, double most) {
    const tb_metadata *value = find(r, key);
    double x = !value ? otherwise : value->numbers && value->count == 1 ? value->numbers[0] : NAN;
    if (r->status == TB_OK && !(x >= least && x <= most))
        r->status = tbi_fail(TB_ERROR_FORMAT, "%s.%s must be one number from %g to %g",
                             r->architecture->name, key, least, most);
    return r->status == TB_OK ? x : least;
}

static int64_t size(reader *r, const char *key, double otherwise, int64_t most) {
    return (int64_t)number(r, key, otherwise, 1, (double)most);
}

tb_status tbi_gguf_check_architecture(const gguf_file *file) {
    reader r = {file, architecture_of(file), TB_OK};
    if (!r.architecture)
        return refuse_choice("architecture", tbi_gguf_metadata(file, "general.architecture"),
                             "llama, qwen2, qwen3, gemma3 and phi3");
    if (number(&r, "expert_count", 0, 0, LARGEST_SIZE) > 0)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "it is a mixture of experts, which is not supported");
    return r.status;
}

static tb_status read_rotary(reader *r, gguf_config *c) {
    const tb_metadata *kind = find(r, "rope.scaling.type");
    const bool yarn = tbi_gguf_is_text(kind, "yarn"),
               linear = !kind || tbi_gguf_is_text(kind, "linear");
    if (!yarn && !linear && !tbi_gguf_is_text(kind, "none") && !tbi_gguf_is_text(kind, "longrope"))
        return refuse_choice("rotary scaling", kind, "linear, yarn and longrope");
    double stretch = number(r, "rope.scale_linear", 0, 0, FLT_MAX);
    stretch = number(r, "rope.scaling.factor", stretch, 0, FLT_MAX);
    c->rotary = (gguf_rotary){.base = number(r, "rope.freq_base", 1e4, 2, FLT_MAX),
                              .stretch = (yarn || linear) && stretch > 0 ? stretch : 1,
                              .gain = number(r, "rope.scaling.attn_factor", 1, 0, FLT_MAX)};
    if (yarn) {
        c->rotary.gain *= number(r, "rope.scaling.yarn_attn_factor",
                                 1 + 0.1 * log(fmax(c->rotary.stretch, 1)), 0, FLT_MAX);
        c->rotary.fast = number(r, "rope.scaling.yarn_beta_fast", 32, FLT_MIN, FLT_MAX);
        c->rotary.slow = number(r, "rope.scaling.yarn_beta_slow", 1, FLT_MIN, FLT_MAX);
        c->rotary.rounds_ramp = number(r, "rope.scaling.yarn_truncate", 1, 0, 1) != 0;
    }
    c->windowed_rotary = c->rotary;
    if (r->architecture->full_period)
        c->windowed_rotary = (gguf_rotary){
            .base = number(r, "rope.freq_base_swa", 1e4, 2, FLT_MAX), .stretch = 1, .gain = 1};
    return r->status;
}

/* The pattern is a period, or a flag for each layer. */
static void read_windows(reader *r, gguf_config *c, bool *is_windowed) {
    static const char key[] = "attention.sliding_window_pattern";
    const tb_metadata *flags = find(r, key);
    const bool listed = flags && flags->numbers && flags->count == c->layers && c->layers > 1;
    const int64_t period =
        listed ? 0 : (int64_t)number(r, key, r->architecture->full_period, 0, MOST_LAYERS);
    c->window = (int64_t)number(r, "attention.sliding_window", 0, 0, INT32_MAX);
    c->is_windowed = is_windowed;
    for (int64_t i = 0; c->window && i < c->layers; i++)
        is_windowed[i] = listed ? flags->numbers[i] != 0 : !period || (i + 1) % period;
}

tb_status tbi_gguf_read_config(gguf_file *file, gguf_config *c) {
    const architecture *a = architecture_of(file);
    reader r = {file, a, TB_OK};
    c->interleaved = a->interleaved;
    c->activation = a->activation;
    c->layers = size(&r, "block_count", REQUIRED, MOST_LAYERS);
    c->width = size(&r, "embedding_length", REQUIRED, LARGEST_SIZE);
    c->inner_width = size(&r, "feed_forward_length", REQUIRED, LARGEST_SIZE);
    c->heads = size(&r, "attention.head_count", REQUIRED, c->width);
    c->key_heads = size(&r, "attention.head_count_kv", (double)c->heads, c->heads);
    const int64_t head_width = c->width / c->heads;
    c->key_depth = size(&r, "attention.key_length", (double)head_width, DEEPEST_HEAD);
    c->value_depth = size(&r, "attention.value_length", (double)head_width, DEEPEST_HEAD);
    c->turned = size(&r, "rope.dimension_count", (double)c->key_depth, c->key_depth);
    c->context = size(&r, "context_length", REQUIRED, INT32_MAX);
    c->original_context =
        size(&r, "rope.scaling.original_context_length", (double)c->context, INT32_MAX);
    c->epsilon = number(&r, "attention.layer_norm_rms_epsilon", REQUIRED, 0, 1);
    c->logit_cap = number(&r, "final_logit_softcapping", 0, 0, FLT_MAX);
    c->embedding_scale = a->scales_embedding ? sqrt((double)c->width) : 1;
    c->attention_scale =
        1 / sqrt((double)(c->layers == a->layers_scaled_by_width ? head_width : c->key_depth));
    bool *is_windowed = TBI_NEW(&file->arena, bool, c->layers);
    TBI_TRY(tbi_memory_status(is_windowed));
    read_windows(&r, c, is_windowed);
    TBI_TRY(r.status);
    return read_rotary(&r, c);
}
