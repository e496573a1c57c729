/* Compiled kernels and tuning results, as a saved model carries them. Each is kept under a hash of
 * all that it depends on, so one that does not fit this device or this plan is never found. */
#ifndef TOMBAC_RUNTIME_STASH_H
#define TOMBAC_RUNTIME_STASH_H

#include "base/arena.h"
#include "base/hash.h"

typedef struct tbi_stashed {
    tbi_hash key;
    const void *data; /* borrowed, and not aligned */
    size_t size;
} tbi_stashed;

typedef struct tbi_stash {
    TBI_LIST(tbi_stashed) items;
    bool tuned; /* some items are times */
} tbi_stash;

/* What the compiled code of a kernel is kept under. */
tbi_hash tbi_code_key(const char *source);
tb_status tbi_stash_add(tbi_stash *stash, tbi_arena *arena, tbi_stashed item);
/* Orders the items for tbi_stash_find, and drops those that repeat a key. */
void tbi_stash_sort(tbi_stash *stash);
/* NULL if there is no such item, or no stash. */
const tbi_stashed *tbi_stash_find(const tbi_stash *stash, tbi_hash key);

#endif
