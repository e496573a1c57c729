/* From tokens to text. */
#include <utf8proc.h>

#include "tokenizer.h"

/* A character that stands for no byte is kept as it is. */
static void add_spelled_bytes(const tb_tokenizer *t, tb_string piece, tbt_buffer *bytes) {
    for (size_t at = 0; at < piece.length;) {
        int32_t c;
        const ptrdiff_t read =
            utf8proc_iterate((const uint8_t *)piece.bytes + at, (ptrdiff_t)(piece.length - at), &c);
        const size_t length = read < 0 ? 1 : (size_t)read;
        if (read > 0 && c < TBT_BYTE_CHARACTERS && t->byte_of[c] >= 0)
            tbt_append(bytes, &(uint8_t){(uint8_t)t->byte_of[c]}, 1);
        else
            tbt_append(bytes, piece.bytes + at, length);
        at += length;
    }
}

static void add_with_spaces(tb_string piece, tbt_buffer *bytes) {
    const size_t mark = strlen(TBT_SPACE_MARK);
    for (size_t at = 0; at < piece.length;) {
        const bool is_space =
            piece.length - at >= mark && !memcmp(piece.bytes + at, TBT_SPACE_MARK, mark);
        tbt_append(bytes, is_space ? " " : piece.bytes + at, 1);
        at += is_space ? mark : 1;
    }
}

static void add_token(const tb_tokenizer *t, int32_t id, tbt_buffer *bytes) {
    const tb_string piece = t->pieces[id];
    const double kind = t->kinds[id];
    if (kind == TBT_ADDED)
        tbt_append(bytes, piece.bytes, piece.length);
    else if (kind == TBT_BYTE && t->scores)
        tbt_append(bytes, &(uint8_t){(uint8_t)tbt_byte_of_piece(piece)}, 1);
    else if (kind == TBT_NORMAL && t->scores)
        add_with_spaces(piece, bytes);
    else if (kind == TBT_NORMAL)
        add_spelled_bytes(t, piece, bytes);
}

/* How many of the `length` bytes are a character, or the start of one. */
static size_t valid_start(const uint8_t *bytes, size_t length) {
    const size_t whole = (size_t)utf8proc_utf8class[*bytes];
    for (size_t known = whole < length ? whole : length; known; known--) {
        /* Whatever the first byte, one of these two may follow it. */
        for (uint8_t filler = 0x80; filler <= 0xa0; filler += 0x20) {
            uint8_t completed[] = {0, filler, filler, filler};
            int32_t character;
            if (utf8proc_iterate(memcpy(completed, bytes, known), 4, &character) > 0)
                return known;
        }
    }
    return 0;
}

/* Copies whole characters, and U+FFFD for each broken one. An unfinished last one goes to `held`.
 */
static void add_characters(tb_string given, tb_text_stream *held, tbt_buffer *text) {
    const uint8_t *bytes = (const uint8_t *)given.bytes;
    for (size_t at = 0, length; at < given.length; at += length ? length : 1) {
        length = valid_start(bytes + at, given.length - at);
        if (length && length == (size_t)utf8proc_utf8class[bytes[at]]) {
            tbt_append(text, bytes + at, length);
        } else if (held && at + length == given.length) {
            memcpy(held->bytes, bytes + at, length);
            held->count = (int)length;
        } else {
            tbt_append(text, "\xef\xbf\xbd", 3);
        }
    }
}

tb_status tb_detokenize(const tb_tokenizer *t, int64_t count, const int32_t *ids,
                        tb_text_stream *stream, char **text, size_t *length) {
    if (!t || !text || !length || count < 0 || (count && !ids))
        return tbt_fail(TB_ERROR_ARGUMENT,
                        "tb_detokenize needs a tokenizer, ids and a place for the text");
    *text = NULL;
    if (stream && (stream->count < 0 || stream->count > 3))
        return tbt_fail(TB_ERROR_ARGUMENT, "a tb_text_stream must start zeroed");
    for (int64_t i = 0; i < count; i++)
        if (ids[i] < 0 || ids[i] >= t->count)
            return tbt_fail(TB_ERROR_ARGUMENT, "there is no token %d", (int)ids[i]);
    tbt_buffer bytes = {0}, result = {0};
    if (stream) {
        tbt_append(&bytes, stream->bytes, (size_t)stream->count);
        stream->count = 0;
    }
    for (int64_t i = 0; i < count; i++)
        add_token(t, ids[i], &bytes);
    tb_string all = tbt_contents(&bytes);
    if (!stream && t->adds_space && all.length && *all.bytes == ' ')
        all.bytes++, all.length--;
    add_characters(all, count ? stream : NULL, &result);
    *length = result.length;
    tbt_append(&result, "", 1);
    free(bytes.bytes);
    if (bytes.failed || result.failed) {
        free(result.bytes);
        return tbt_out_of_memory();
    }
    *text = result.bytes;
    return TB_OK;
}
