#include "table.h"

#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

bool tbt_table_init(tbt_table *table, const tb_string *strings, int64_t count) {
    size_t size = 2;
    while (size < 2 * (size_t)count)
        size *= 2;
    *table = (tbt_table){strings, calloc(size, sizeof *table->slots), size - 1};
    return table->slots;
}

static int32_t *slot_of(const tbt_table *table, tb_string wanted) {
    for (size_t i = XXH3_64bits(wanted.bytes, wanted.length);; i++) {
        int32_t *slot = &table->slots[i & table->mask];
        const tb_string *held = *slot ? &table->strings[*slot - 1] : NULL;
        if (!held ||
            (held->length == wanted.length && !memcmp(held->bytes, wanted.bytes, wanted.length)))
            return slot;
    }
}

void tbt_table_add(tbt_table *table, int32_t index) {
    int32_t *slot = slot_of(table, table->strings[index]);
    *slot = *slot ? *slot : index + 1;
}

int32_t tbt_table_find(const tbt_table *table, tb_string string) {
    return table->slots ? *slot_of(table, string) - 1 : -1;
}
