/* From text to tokens. Added tokens are found first, and the text between them is merged. */
#include <utf8proc.h>

#include "tokenizer.h"

enum { LONGEST_TEXT = 1 << 26 };

typedef struct encoder {
    const tb_tokenizer *tokenizer;
    tbt_buffer ids, word, scratch;
    pcre2_match_data *match;
    pcre2_match_context *limits;
} encoder;

/* The length of the character at the start of `text`, or a negative number if that is no UTF-8. */
static ptrdiff_t read_character(const char *text, size_t length, int32_t *character) {
    return utf8proc_iterate((const uint8_t *)text, (ptrdiff_t)length, character);
}

tb_status tbt_check_utf8(tb_string text) {
    if (text.length && !text.bytes)
        return tbt_fail(TB_ERROR_ARGUMENT, "the text is NULL");
    if (text.length > LONGEST_TEXT)
        return tbt_fail(TB_ERROR_UNSUPPORTED, "the text is longer than %d MiB", LONGEST_TEXT >> 20);
    int32_t character;
    for (size_t at = 0; at < text.length;) {
        const ptrdiff_t length = read_character(text.bytes + at, text.length - at, &character);
        if (length < 0)
            return tbt_fail(TB_ERROR_ARGUMENT, "the text is not UTF-8 at byte %zu", at);
        at += (size_t)length;
    }
    return TB_OK;
}

/* As Python's str.strip has it, by which templates trim. */
static bool is_white(int32_t character) {
    const utf8proc_category_t category = utf8proc_category(character);
    return (character >= '\t' && character <= '\r') || (character >= 0x1c && character < ' ') ||
           character == 0x85 || category == UTF8PROC_CATEGORY_ZS ||
           category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

tb_string tbt_trim(tb_string text, bool both) {
    size_t start = text.length, end = text.length;
    for (size_t at = 0; at < text.length && (both || start == text.length);) {
        int32_t character;
        const size_t first = at;
        at += (size_t)read_character(text.bytes + at, text.length - at, &character);
        if (is_white(character))
            continue;
        start = first < start ? first : start;
        end = both ? at : end;
    }
    return (tb_string){text.bytes + start, end - start};
}

/* SentencePiece takes all the text as one word. */
static void encode_sentencepiece(encoder *e, tb_string text) {
    const tb_string mark = tbt_string(TBT_SPACE_MARK);
    e->word.length = 0;
    tbt_append(&e->word, mark.bytes, e->tokenizer->adds_space ? mark.length : 0);
    for (size_t at = 0; at < text.length; at++) {
        const tb_string piece = text.bytes[at] == ' ' ? mark : (tb_string){text.bytes + at, 1};
        tbt_append(&e->word, piece.bytes, piece.length);
    }
    tbt_merge(e->tokenizer, tbt_contents(&e->word), &e->scratch, &e->ids);
}

/* A byte that the vocabulary lacks is left out, as Hugging Face's tokenizers leave it. */
static void encode_word(encoder *e, tb_string word) {
    const tb_tokenizer *t = e->tokenizer;
    e->word.length = 0;
    for (size_t at = 0; at < word.length; at++) {
        uint8_t byte = (uint8_t)word.bytes[at], spelling[4];
        if (t->byte_tokens[byte] >= 0)
            tbt_append(&e->word, spelling,
                       (size_t)utf8proc_encode_char(t->character_of[byte], spelling));
    }
    tbt_merge(t, tbt_contents(&e->word), &e->scratch, &e->ids);
}

/* Each match of pattern number `level` is a word, and so is what lies between two. */
static tb_status split(encoder *e, tb_string text, int level) {
    const pcre2_code *pattern = level < TBT_MOST_PATTERNS ? e->tokenizer->patterns[level] : NULL;
    if (!pattern && text.length)
        encode_word(e, text);
    for (size_t at = 0; pattern && at < text.length;) {
        const int found = pcre2_match(pattern, (PCRE2_SPTR)text.bytes, text.length, at,
                                      PCRE2_NO_UTF_CHECK, e->match, e->limits);
        if (found < PCRE2_ERROR_NOMATCH)
            return tbt_fail(TB_ERROR_MEMORY, "PCRE2 cannot split the text, with error %d", found);
        const size_t *bounds = pcre2_get_ovector_pointer(e->match);
        const size_t start = found < 0 ? text.length : bounds[0],
                     end = found < 0 ? start : bounds[1];
        TBT_TRY(split(e, (tb_string){text.bytes + at, start - at}, level + 1));
        TBT_TRY(split(e, (tb_string){text.bytes + start, end - start}, level + 1));
        at = end;
    }
    return TB_OK;
}

static tb_status encode_plain(encoder *e, tb_string text) {
    if (!text.length)
        return TB_OK;
    if (e->tokenizer->scores) {
        encode_sentencepiece(e, text);
        return TB_OK;
    }
    if (!e->tokenizer->composes)
        return split(e, text, 0);
    uint8_t *composed;
    const ptrdiff_t length = utf8proc_map((const uint8_t *)text.bytes, (ptrdiff_t)text.length,
                                          &composed, UTF8PROC_STABLE | UTF8PROC_COMPOSE);
    if (length < 0)
        return tbt_out_of_memory();
    tb_status status = split(e, (tb_string){(char *)composed, (size_t)length}, 0);
    free(composed);
    return status;
}

/* Files mark some control tokens, such as <tool_call>, only as added. Others that are added, such
 * as runs of spaces, are ordinary text. */
static bool is_control(const tb_tokenizer *t, int32_t id) {
    return t->kinds[id] != TBT_ADDED || *t->pieces[id].bytes == '<' || *t->pieces[id].bytes == '[';
}

/* The longest added token at the start of `text`, or -1. */
static int32_t find_added(const tb_tokenizer *t, tb_string text, const bool *is_markup, int flags) {
    const size_t longest = t->longest_added[(uint8_t)*text.bytes];
    for (size_t length = longest < text.length ? longest : text.length; length; length--) {
        const int32_t id = tbt_table_find(&t->added, (tb_string){text.bytes, length});
        if (id >= 0 && (!is_control(t, id) ||
                        (is_markup ? !memchr(is_markup, false, length) : flags & TB_READ_CONTROLS)))
            return id;
    }
    return -1;
}

static tb_status encode_all(encoder *e, tb_string text, const bool *is_markup, int flags) {
    const tb_tokenizer *t = e->tokenizer;
    if (flags & TB_ADD_START && t->start >= 0)
        tbt_append_id(&e->ids, t->start);
    size_t done = 0;
    for (size_t at = 0; at < text.length;) {
        const tb_string rest = {text.bytes + at, text.length - at};
        const int32_t id = find_added(t, rest, is_markup ? is_markup + at : NULL, flags);
        /* A damaged vocabulary's token might end within a character. */
        const size_t end = id < 0 ? at : at + t->pieces[id].length;
        if (id < 0 || (end < text.length && !utf8proc_utf8class[(uint8_t)text.bytes[end]])) {
            at += (size_t)utf8proc_utf8class[(uint8_t)*rest.bytes];
            continue;
        }
        TBT_TRY(encode_plain(e, (tb_string){text.bytes + done, at - done}));
        tbt_append_id(&e->ids, id);
        done = at = end;
        if (t->strips_after_controls && id != t->start && id != t->unknown &&
            !tbt_spells(t->pieces[id], "<|endoftext|>"))
            done = at = text.length -
                        tbt_trim((tb_string){text.bytes + at, text.length - at}, false).length;
    }
    return encode_plain(e, (tb_string){text.bytes + done, text.length - done});
}

tb_status tbt_encode(const tb_tokenizer *t, tb_string text, const bool *is_markup, int flags,
                     tb_tokens *tokens) {
    TBT_TRY(tbt_check_utf8(text));
    encoder e = {t, .match = pcre2_match_data_create(1, NULL),
                 .limits = pcre2_match_context_create(NULL)};
    tb_status status = e.match && e.limits ? TB_OK : tbt_out_of_memory();
    if (status == TB_OK) {
        pcre2_set_match_limit(e.limits, UINT32_MAX); /* a long run of spaces passes the usual one */
        status = encode_all(&e, text, is_markup, flags);
    }
    if (status == TB_OK && (e.ids.failed || e.word.failed || e.scratch.failed))
        status = tbt_out_of_memory();
    if (status == TB_OK)
        *tokens = (tb_tokens){(int64_t)(e.ids.length / sizeof(int32_t)), (int32_t *)e.ids.bytes};
    else
        free(e.ids.bytes);
    free(e.word.bytes);
    free(e.scratch.bytes);
    pcre2_match_data_free(e.match);
    pcre2_match_context_free(e.limits);
    return status;
}

tb_status tb_tokenize(const tb_tokenizer *t, const char *text, size_t length, int flags,
                      tb_tokens *tokens) {
    if (!t || !tokens)
        return tbt_fail(TB_ERROR_ARGUMENT, "the %s is NULL",
                        t ? "place for the tokens" : "tokenizer");
    *tokens = (tb_tokens){0};
    return tbt_encode(t, (tb_string){length ? text : "", length}, NULL,
                      t->adds_start ? flags : flags & ~TB_ADD_START, tokens);
}
