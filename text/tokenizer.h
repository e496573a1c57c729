/* What the files of the text library share. It uses only the public API of the core. */
#ifndef TOMBAC_TEXT_TOKENIZER_H
#define TOMBAC_TEXT_TOKENIZER_H

#include <string.h>

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "buffer.h"
#include "table.h"
#include "tombac/text.h"

/* As GGUF numbers them. Added tokens are found whole in the text, before any merging. */
typedef enum tbt_token_kind {
    TBT_NORMAL = 1,
    TBT_UNKNOWN,
    TBT_CONTROL,
    TBT_ADDED,
    TBT_UNUSED,
    TBT_BYTE
} tbt_token_kind;

/* SentencePiece's stand-in for a space. */
#define TBT_SPACE_MARK "\xe2\x96\x81"

enum { TBT_MOST_PATTERNS = 2, TBT_BYTE_CHARACTERS = 324 };

struct tb_tokenizer {
    const tb_model *model;
    int32_t count;
    const tb_string *pieces;     /* each token's spelling */
    const double *kinds;         /* each one's tbt_token_kind */
    tbt_table normal, added;     /* from spellings to ids; the latter has control tokens too */
    uint16_t longest_added[256]; /* by the first byte */
    int32_t byte_tokens[256];    /* -1 for a byte that has none */
    int32_t start;               /* -1 if there is none */
    bool adds_start;
    tb_tokens stops;

    /* SentencePiece merges characters, first those whose token has the highest score. */
    const double *scores; /* NULL for byte-level BPE */
    int32_t unknown;
    bool adds_space;            /* before the text, and after each added token */
    bool strips_after_controls; /* white space */

    /* Byte-level BPE splits the text into words by patterns, spells each byte as a printable
     * character, and merges in the order of a list. */
    pcre2_code *patterns[TBT_MOST_PATTERNS];
    tbt_table merges;   /* from "left right" to its place in the list */
    bool composes;      /* the text is normalised to NFC */
    bool prefers_whole; /* a word that is a token needs no merges */
    uint16_t character_of[256];
    int16_t byte_of[TBT_BYTE_CHARACTERS]; /* -1 for a character that stands for none */
};

#define TBT_TRY(call)                  \
    do {                               \
        tb_status try_status = (call); \
        if (try_status != TB_OK)       \
            return try_status;         \
    } while (0)

/* Leaves a message for tb_last_error. */
__attribute__((format(printf, 1, 2))) void tbt_set_error(const char *format, ...);
#define tbt_fail(status, ...) (tbt_set_error(__VA_ARGS__), (tb_status)(status))
#define tbt_out_of_memory() tbt_fail(TB_ERROR_MEMORY, "out of host memory")

static inline tb_string tbt_string(const char *text) {
    return (tb_string){text, strlen(text)};
}

static inline bool tbt_spells(tb_string string, const char *text) {
    return string.length == strlen(text) && !memcmp(string.bytes, text, string.length);
}

/* How much of a name from the file a message quotes. */
static inline int tbt_shown_length(tb_string name) {
    return name.length < 64 ? (int)name.length : 64;
}

/* tokenizer.c */

/* The byte of a SentencePiece token such as "<0x0A>", or -1. */
int tbt_byte_of_piece(tb_string piece);
/* The text under a key of the model's metadata; empty if there is none. */
tb_string tbt_metadata_text(const tb_tokenizer *tokenizer, const char *key);

/* patterns.c */

/* Sets all that follows from the name of a byte-level vocabulary's way to split text. */
tb_status tbt_choose_patterns(tb_tokenizer *tokenizer, tb_string name);

/* merge.c */

/* Adds the tokens of one word, which is spelled as the vocabulary spells it, to `ids`. */
void tbt_merge(const tb_tokenizer *tokenizer, tb_string word, tbt_buffer *scratch, tbt_buffer *ids);

/* encode.c */

/* `is_markup` has a flag for each byte of `text`: whether it may be part of a control token. NULL
 * leaves that to TB_READ_CONTROLS. */
tb_status tbt_encode(const tb_tokenizer *tokenizer, tb_string text, const bool *is_markup,
                     int flags, tb_tokens *tokens);
/* `text` without white space at its start, and with `both` at its end too. It is valid UTF-8. */
tb_string tbt_trim(tb_string text, bool both);
tb_status tbt_check_utf8(tb_string text);

#endif
