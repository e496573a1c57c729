/* Memory that is released all at once. A zeroed arena is ready to use. Not thread-safe. */
#ifndef TOMBAC_BASE_ARENA_H
#define TOMBAC_BASE_ARENA_H

#include <string.h>

#include "base/error.h"

enum { TBI_ARENA_ALIGNMENT = 16 };

typedef struct tbi_arena {
    struct tbi_arena_block *blocks;
    char *next;  /* the first block's free part */
    size_t room; /* its size, a multiple of the alignment */
    bool failed; /* sticks once an allocation has failed */
    bool closed; /* refuses every allocation without a write, so that threads may share it */
} tbi_arena;

/* Zeroed and 16-byte aligned. These return NULL when out of memory. */
void *tbi_arena_alloc(tbi_arena *arena, size_t count, size_t size);
void *tbi_arena_copy(tbi_arena *arena, const void *data, size_t bytes);
char *tbi_arena_printf(tbi_arena *arena, const char *format, ...) TBI_PRINTF(2, 3);
#define TBI_NEW(arena, type, count) ((type *)tbi_arena_alloc(arena, (size_t)(count), sizeof(type)))

void *tbi_arena_take_from_new_block(tbi_arena *arena, size_t bytes);

/* The same, but not zeroed. */
static inline void *tbi_arena_take(tbi_arena *arena, size_t bytes) {
    if (bytes >= arena->room)
        return tbi_arena_take_from_new_block(arena, bytes);
    bytes = (bytes + TBI_ARENA_ALIGNMENT - 1) & -(size_t)TBI_ARENA_ALIGNMENT;
    arena->room -= bytes;
    arena->next += bytes;
    return arena->next - bytes;
}

/* What it has taken from malloc. */
size_t tbi_arena_bytes(const tbi_arena *arena);
/* Forgets every allocation, but keeps one block for the next ones. */
void tbi_arena_reset(tbi_arena *arena);
void tbi_arena_free(tbi_arena *arena);

static inline tb_status tbi_memory_status(bool allocated) {
    return allocated ? TB_OK : tbi_out_of_memory();
}

/* A growing array in an arena. TBI_PUSH gives a new zeroed last item, or NULL when out of memory;
 * it may move the items. */
#define TBI_LIST(type)       \
    struct {                 \
        type *items;         \
        int count, capacity; \
    }
#define TBI_PUSH(arena, list)                                                                  \
    (tbi_list_grow(arena, &(list).items, (list).count, &(list).capacity, sizeof *(list).items) \
         ? &(list).items[(list).count++]                                                       \
         : NULL)
/* Pushes a value, which must not depend on the list, and gives a status. */
#define TBI_APPEND(arena, list, ...)           \
    tbi_memory_status(TBI_PUSH(arena, list) && \
                      ((list).items[(list).count - 1] = (__VA_ARGS__), true))
bool tbi_list_enlarge(tbi_arena *arena, void *items, int count, int *capacity, size_t item_size);

/* Makes room for item `count`, and zeroes it. `items` is the address of the list's pointer. */
static inline bool tbi_list_grow(tbi_arena *arena, void *items, int count, int *capacity,
                                 size_t item_size) {
    if (count >= *capacity && !tbi_list_enlarge(arena, items, count, capacity, item_size))
        return false;
    char *first;
    memcpy(&first, items, sizeof first);
    memset(first + (size_t)count * item_size, 0, item_size);
    return true;
}

#endif
