/* Bytes that grow. A zeroed buffer is empty. Running out of memory sticks, so check once. */
#ifndef TOMBAC_TEXT_BUFFER_H
#define TOMBAC_TEXT_BUFFER_H

#include <stdlib.h>
#include <string.h>

#include "tombac/model.h"

typedef struct tbt_buffer {
    char *bytes; /* for free() */
    size_t length, capacity;
    bool failed;
} tbt_buffer;

/* Room for `length` more bytes, or NULL. */
static inline void *tbt_extend(tbt_buffer *b, size_t length) {
    if (!b->failed && length >= b->capacity - b->length) {
        const size_t capacity = 2 * b->length + length + 64;
        char *bytes = realloc(b->bytes, capacity);
        if (bytes)
            b->bytes = bytes, b->capacity = capacity;
        b->failed = !bytes;
    }
    if (b->failed)
        return NULL;
    b->length += length;
    return b->bytes + b->length - length;
}

static inline void tbt_append(tbt_buffer *b, const void *bytes, size_t length) {
    void *room = tbt_extend(b, length);
    if (room && length)
        memcpy(room, bytes, length);
}

static inline void tbt_append_id(tbt_buffer *b, int32_t id) {
    tbt_append(b, &id, sizeof id);
}

static inline tb_string tbt_contents(const tbt_buffer *b) {
    return (tb_string){b->bytes ? b->bytes : "", b->length};
}

#endif
