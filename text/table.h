/* Finds the index of a string in an array, which it borrows. A zeroed table is empty. */
#ifndef TOMBAC_TEXT_TABLE_H
#define TOMBAC_TEXT_TABLE_H

#include "tombac/model.h"

typedef struct tbt_table {
    const tb_string *strings;
    int32_t *slots; /* for free(); each an index plus 1, or zero */
    size_t mask;
} tbt_table;

/* With room for `count` strings, of which it holds none yet. False when out of memory. */
bool tbt_table_init(tbt_table *table, const tb_string *strings, int64_t count);
/* Of equal strings, the first that is added stays. */
void tbt_table_add(tbt_table *table, int32_t index);
/* -1 if it is not there. */
int32_t tbt_table_find(const tbt_table *table, tb_string string);

#endif
