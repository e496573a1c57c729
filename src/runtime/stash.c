#include "runtime/stash.h"

#include <stdlib.h>
#include <string.h>

tbi_hash tbi_code_key(const char *source) {
    return tbi_hash_bytes(source, strlen(source));
}

tb_status tbi_stash_add(tbi_stash *stash, tbi_arena *arena, tbi_stashed item) {
    tbi_stashed *added = TBI_PUSH(arena, stash->items);
    if (!added)
        return tbi_out_of_memory();
    *added = item;
    return TB_OK;
}

static int by_key(const void *left, const void *right) {
    const tbi_stashed *a = left, *b = right;
    return memcmp(&a->key, &b->key, sizeof a->key);
}

void tbi_stash_sort(tbi_stash *stash) {
    tbi_stashed *items = stash->items.items;
    if (!stash->items.count)
        return;
    qsort(items, (size_t)stash->items.count, sizeof *items, by_key);
    int kept = 1;
    for (int i = 1; i < stash->items.count; i++)
        if (!tbi_hash_equal(items[i].key, items[kept - 1].key))
            items[kept++] = items[i];
    stash->items.count = kept;
}

const tbi_stashed *tbi_stash_find(const tbi_stash *stash, tbi_hash key) {
    if (!stash || !stash->items.count)
        return NULL;
    return bsearch(&(tbi_stashed){.key = key}, stash->items.items, (size_t)stash->items.count,
                   sizeof(tbi_stashed), by_key);
}
