#include "base/arena.h"

#include <limits.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/format.h"

/* Blocks start small and double, since the caches hold thousands of small graphs and plans. */
enum { ALIGNMENT = TBI_ARENA_ALIGNMENT, FIRST_SIZE = 4 << 10, BLOCK_SIZE = 64 << 10 };
/* Half the time of building a huge graph would go to page faults. So once an arena's small
 * allocations come to LARGE_ARENA bytes, its blocks are large enough for huge pages. */
enum { HUGE_PAGE = 2 << 20, LARGE_ARENA = 16 << 20, LARGE_BLOCK = 16 << 20 };

typedef struct tbi_arena_block {
    struct tbi_arena_block *next;
    size_t size;
    size_t total; /* the size of the blocks for small allocations, up to this one */
    _Alignas(ALIGNMENT) char data[];
} block;

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static void advise_huge_pages(char *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    madvise(memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

void *tbi_arena_take_from_new_block(tbi_arena *arena, size_t bytes) {
    if (arena->closed)
        return NULL;
    const block *first = arena->blocks;
    bool alone = bytes > BLOCK_SIZE / 4;
    size_t size = FIRST_SIZE;
    while (size < BLOCK_SIZE && (size < bytes || (first && size <= first->size)))
        size *= 2;
    size_t earlier = first ? first->total : 0;
    bool large = earlier >= LARGE_ARENA;
    size = alone ? aligned(bytes) : large ? LARGE_BLOCK : size;
    block *b = bytes <= SIZE_MAX / 2 ? malloc(sizeof *b + size) : NULL;
    if (!b) {
        arena->failed = true;
        return NULL;
    }
    if (large && size >= HUGE_PAGE)
        advise_huge_pages(b->data, size);
    /* A large allocation goes second, so that the first block keeps serving small ones. */
    block **place = alone && first ? &arena->blocks->next : &arena->blocks;
    *b = (block){.next = *place, .size = size, .total = earlier + (alone ? 0 : size)};
    *place = b;
    if (b == arena->blocks) {
        arena->next = b->data + aligned(bytes);
        arena->room = size - aligned(bytes);
    }
    return b->data;
}

void *tbi_arena_alloc(tbi_arena *arena, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes))
        bytes = SIZE_MAX;
    void *memory = tbi_arena_take(arena, bytes);
    return memory ? memset(memory, 0, bytes) : NULL;
}

void *tbi_arena_copy(tbi_arena *arena, const void *data, size_t bytes) {
    void *memory = tbi_arena_take(arena, bytes);
    return memory && bytes ? memcpy(memory, data, bytes) : memory;
}

char *tbi_arena_printf(tbi_arena *arena, const char *format, ...) {
    char usual[1024]; /* only a longer string is formatted twice */
    va_list args;
    va_start(args, format);
    size_t size = tbi_format(usual, sizeof usual, format, args) + 1;
    va_end(args);
    if (size <= sizeof usual)
        return tbi_arena_copy(arena, usual, size);
    char *string = tbi_arena_take(arena, size);
    if (string) {
        va_start(args, format);
        tbi_format(string, size, format, args);
        va_end(args);
    }
    return string;
}

size_t tbi_arena_bytes(const tbi_arena *arena) {
    size_t bytes = 0;
    for (const block *b = arena->blocks; b; b = b->next)
        bytes += sizeof *b + b->size;
    return bytes;
}

void tbi_arena_reset(tbi_arena *arena) {
    block *kept = arena->blocks && arena->blocks->size <= BLOCK_SIZE ? arena->blocks : NULL;
    if (kept) {
        arena->blocks = kept->next;
        *kept = (block){.size = kept->size};
    }
    tbi_arena_free(arena);
    if (kept)
        *arena = (tbi_arena){.blocks = kept, .next = kept->data, .room = kept->size};
}

void tbi_arena_free(tbi_arena *arena) {
    for (block *b = arena->blocks, *next; b; b = next) {
        next = b->next;
        free(b);
    }
    *arena = (tbi_arena){0};
}

bool tbi_list_enlarge(tbi_arena *arena, void *items, int count, int *capacity, size_t item_size) {
    char *old;
    memcpy(&old, items, sizeof old);
    if (count > INT_MAX / 2) {
        arena->failed = true;
        return false;
    }
    int larger = count ? 2 * count : 8;
    char *fresh = tbi_arena_take(arena, (size_t)larger * item_size);
    if (!fresh)
        return false;
    if (count)
        memcpy(fresh, old, (size_t)count * item_size);
    memcpy(items, &fresh, sizeof fresh);
    *capacity = larger;
    return true;
}
