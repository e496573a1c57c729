/* Makes a tokenizer from a GGUF file's metadata. */
#include "tokenizer.h"

#include <stdarg.h>
#include <stdio.h>
#include <utf8proc.h>

enum { LONGEST_ADDED_TOKEN = 1024 };

void tbt_set_error(const char *format, ...) {
    char message[512];
    va_list args;
    va_start(args, format);
    vsnprintf(message, sizeof message, format, args);
    va_end(args);
    tb_set_last_error(message);
}

tb_string tbt_metadata_text(const tb_tokenizer *t, const char *key) {
    const tb_metadata *value = tb_model_metadata(t->model, key);
    return value && value->strings && value->count == 1 ? *value->strings : tbt_string("");
}

static double number_or(const tb_tokenizer *t, const char *key, double otherwise) {
    const tb_metadata *value = tb_model_metadata(t->model, key);
    return value && value->numbers && value->count == 1 ? *value->numbers : otherwise;
}

/* -1 for a number that is no token. */
static int32_t token_or(const tb_tokenizer *t, const char *key, double otherwise) {
    const double id = number_or(t, key, otherwise);
    return id >= 0 && id < t->count ? (int32_t)id : -1;
}

static tb_status read_list(const tb_tokenizer *t, const char *key, const double **numbers) {
    const tb_metadata *value = tb_model_metadata(t->model, key);
    if (!value || !value->numbers || value->count != t->count)
        return tbt_fail(TB_ERROR_FORMAT, "%s does not have a number for each token", key);
    *numbers = value->numbers;
    return TB_OK;
}

static tb_status index_tokens(tb_tokenizer *t) {
    if (!tbt_table_init(&t->normal, t->pieces, t->count) ||
        !tbt_table_init(&t->added, t->pieces, t->count))
        return tbt_out_of_memory();
    for (int32_t id = 0; id < t->count; id++) {
        const tb_string piece = t->pieces[id];
        const double kind = t->kinds[id];
        if (kind == TBT_NORMAL)
            tbt_table_add(&t->normal, id);
        if (!piece.length || (kind != TBT_ADDED && kind != TBT_CONTROL && kind != TBT_UNKNOWN))
            continue;
        if (piece.length > LONGEST_ADDED_TOKEN)
            return tbt_fail(TB_ERROR_UNSUPPORTED, "the added token %d has more than %d bytes",
                            (int)id, LONGEST_ADDED_TOKEN);
        tbt_table_add(&t->added, id);
        uint16_t *longest = &t->longest_added[(uint8_t)*piece.bytes];
        *longest = piece.length > *longest ? (uint16_t)piece.length : *longest;
    }
    return TB_OK;
}

static tb_status set_up_sentencepiece(tb_tokenizer *t) {
    TBT_TRY(read_list(t, "tokenizer.ggml.scores", &t->scores));
    t->unknown = token_or(t, "tokenizer.ggml.unknown_token_id", 0);
    t->adds_start = true;
    t->adds_space = number_or(t, "tokenizer.ggml.add_space_prefix", 1) != 0;
    /* Phi-3's tokenizer says so, but the file has no place for it. */
    t->strips_after_controls = tbt_spells(tbt_metadata_text(t, "general.architecture"), "phi3");
    memset(t->byte_tokens, -1, sizeof t->byte_tokens);
    for (int32_t id = 0; id < t->count; id++) {
        if (t->kinds[id] != TBT_BYTE)
            continue;
        const int byte = tbt_byte_of_piece(t->pieces[id]);
        if (byte < 0)
            return tbt_fail(TB_ERROR_FORMAT, "the token %d is a byte, but not spelled as one",
                            (int)id);
        t->byte_tokens[byte] = id;
    }
    return TB_OK;
}

int tbt_byte_of_piece(tb_string piece) {
    if (piece.length != strlen("<0x0A>"))
        return -1;
    char digits[] = {piece.bytes[3], piece.bytes[4], 0}, *end;
    const long byte = strtol(digits, &end, 16);
    return end == digits + 2 && byte >= 0 ? (int)byte : -1;
}

/* GPT-2's alphabet: printable bytes stand for themselves, and the others take U+0100 onwards. */
static void spell_bytes(tb_tokenizer *t) {
    memset(t->byte_of, -1, sizeof t->byte_of);
    for (int byte = 0, next = 256; byte < 256; byte++) {
        const bool is_printable = (byte > ' ' && byte < 127) || (byte > 0xa0 && byte != 0xad);
        const int character = is_printable ? byte : next++;
        t->character_of[byte] = (uint16_t)character;
        t->byte_of[character] = (int16_t)byte;
        uint8_t spelling[4];
        const size_t length = (size_t)utf8proc_encode_char(character, spelling);
        t->byte_tokens[byte] = tbt_table_find(&t->normal, (tb_string){(char *)spelling, length});
    }
}

static tb_status set_up_byte_pairs(tb_tokenizer *t) {
    TBT_TRY(tbt_choose_patterns(t, tbt_metadata_text(t, "tokenizer.ggml.pre")));
    const tb_metadata *merges = tb_model_metadata(t->model, "tokenizer.ggml.merges");
    if (!merges || !merges->strings)
        return tbt_fail(TB_ERROR_FORMAT, "the vocabulary has no list of merges");
    if (!tbt_table_init(&t->merges, merges->strings, merges->count))
        return tbt_out_of_memory();
    for (int32_t i = 0; i < merges->count; i++)
        tbt_table_add(&t->merges, i);
    t->unknown = -1;
    spell_bytes(t);
    return TB_OK;
}

/* Files often name only one of the tokens that end a turn, so the usual ones count too. */
static tb_status find_stops(tb_tokenizer *t) {
    static const char *const keys[] = {"tokenizer.ggml.eos_token_id", "tokenizer.ggml.eot_token_id",
                                       "tokenizer.ggml.eom_token_id", NULL};
    static const char *const usual[] = {"<|endoftext|>", "<|end_of_text|>", "<|eot_id|>",
                                        "<|eom_id|>",    "<|im_end|>",      "<|end|>",
                                        "<end_of_turn>", "<eos>",           NULL};
    if (!(t->stops.ids = calloc(1, sizeof keys + sizeof usual)))
        return tbt_out_of_memory();
    for (const char *const *key = keys; *key; key++)
        if ((t->stops.ids[t->stops.count] = token_or(t, *key, -1)) >= 0)
            t->stops.count++;
    for (const char *const *piece = usual; *piece; piece++)
        if ((t->stops.ids[t->stops.count] = tbt_table_find(&t->added, tbt_string(*piece))) >= 0)
            t->stops.count++;
    return TB_OK;
}

static tb_status set_up(tb_tokenizer *t) {
    const tb_string kind = tbt_metadata_text(t, "tokenizer.ggml.model");
    const tb_metadata *tokens = tb_model_metadata(t->model, "tokenizer.ggml.tokens");
    if (!tokens || !tokens->strings)
        return tbt_fail(TB_ERROR_ARGUMENT, "the model has no vocabulary");
    const bool is_sentencepiece = tbt_spells(kind, "llama");
    if (!is_sentencepiece && !tbt_spells(kind, "gpt2"))
        return tbt_fail(TB_ERROR_UNSUPPORTED,
                        "its tokenizer is '%.*s', and tombac has 'llama' and 'gpt2'",
                        tbt_shown_length(kind), kind.bytes);
    t->count = (int32_t)tokens->count;
    t->pieces = tokens->strings;
    TBT_TRY(read_list(t, "tokenizer.ggml.token_type", &t->kinds));
    TBT_TRY(index_tokens(t));
    TBT_TRY(is_sentencepiece ? set_up_sentencepiece(t) : set_up_byte_pairs(t));
    t->start = token_or(t, "tokenizer.ggml.bos_token_id", is_sentencepiece ? 1 : -1);
    t->adds_start = number_or(t, "tokenizer.ggml.add_bos_token", t->adds_start) != 0;
    return find_stops(t);
}

tb_status tb_tokenizer_create(const tb_model *model, tb_tokenizer **tokenizer) {
    if (!model || !tokenizer)
        return tbt_fail(TB_ERROR_ARGUMENT, "the %s is NULL", model ? "tokenizer" : "model");
    *tokenizer = NULL;
    tb_tokenizer *t = calloc(1, sizeof *t);
    if (!t)
        return tbt_out_of_memory();
    t->model = model;
    tb_status status = set_up(t);
    if (status == TB_OK)
        *tokenizer = t;
    else
        tb_tokenizer_free(t);
    return status;
}

void tb_tokenizer_free(tb_tokenizer *t) {
    if (!t)
        return;
    for (int i = 0; i < TBT_MOST_PATTERNS; i++)
        pcre2_code_free(t->patterns[i]);
    free(t->normal.slots);
    free(t->added.slots);
    free(t->merges.slots);
    tb_tokens_free(&t->stops);
    free(t);
}

const tb_tokens *tb_tokenizer_stop_tokens(const tb_tokenizer *t) {
    return t ? &t->stops : NULL;
}

void tb_tokens_free(tb_tokens *tokens) {
    if (tokens) {
        free(tokens->ids);
        *tokens = (tb_tokens){0};
    }
}
