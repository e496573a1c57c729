/* Text for language models: tokenizers and the formats of chats.
 *
 * This is a library of its own, tombac_text, since it needs PCRE2 and utf8proc. Text is UTF-8. Any
 * number of threads may use a tokenizer at once. */
#ifndef TOMBAC_TEXT_H
#define TOMBAC_TEXT_H

#include "tombac/model.h"

typedef struct tb_tokenizer tb_tokenizer;

/* From the vocabulary in a GGUF model, which must live while the tokenizer is used. */
TB_API tb_status tb_tokenizer_create(const tb_model *model, tb_tokenizer **tokenizer);
TB_API void tb_tokenizer_free(tb_tokenizer *tokenizer);

typedef struct tb_tokens {
    int64_t count;
    int32_t *ids;
} tb_tokens;

/* Releases what the calls below have filled in. */
TB_API void tb_tokens_free(tb_tokens *tokens);

/* The tokens with which the model ends a text or its turn. The tokenizer owns them. */
TB_API const tb_tokens *tb_tokenizer_stop_tokens(const tb_tokenizer *tokenizer);

typedef enum tb_tokenize_flag {
    TB_ADD_START = 1, /* begins with the token that starts a text, if the model has one */
    /* Reads markup such as "<|im_end|>" as the control token that it spells. Without this it stays
     * text, as whatever a user has typed must. */
    TB_READ_CONTROLS = 2
} tb_tokenize_flag;

TB_API tb_status tb_tokenize(const tb_tokenizer *tokenizer, const char *text, size_t length,
                             int flags, tb_tokens *tokens);

/* The start of a character whose other bytes are still to come. A zeroed one is empty. */
typedef struct tb_text_stream {
    int count;
    uint8_t bytes[4];
} tb_text_stream;

/* Gives text for tb_text_free, and its `length`, since it may hold zero bytes. Control tokens have
 * none, and bytes that are no UTF-8 become U+FFFD.
 *
 * With a `stream`, the tokens continue a text, and a character that they leave unfinished is held
 * back for the next call. A call with no tokens ends the stream. With NULL they are a whole text.
 */
TB_API tb_status tb_detokenize(const tb_tokenizer *tokenizer, int64_t count, const int32_t *ids,
                               tb_text_stream *stream, char **text, size_t *length);

typedef enum tb_role { TB_ROLE_SYSTEM = 1, TB_ROLE_USER, TB_ROLE_ASSISTANT } tb_role;

typedef struct tb_message {
    tb_role role;
    tb_string text;
} tb_message;

/* The prompt for the model's next reply, in the format that it was trained on. After an optional
 * system message, the user and the assistant take turns, and the user has the first and the last.
 * No message's text becomes a control token. A format that is not known is TB_ERROR_UNSUPPORTED. */
TB_API tb_status tb_tokenize_chat(const tb_tokenizer *tokenizer, int count,
                                  const tb_message *messages, tb_tokens *tokens);

#endif
