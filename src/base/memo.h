/* Remembers small results of slow, pure functions, for the whole process. A key is a hash of the
 * function and of all that it reads. There is room for a few thousand results, after which new ones
 * push old ones out. All of it is thread-safe. */
#ifndef TOMBAC_BASE_MEMO_H
#define TOMBAC_BASE_MEMO_H

#include "base/hash.h"

enum { TBI_MEMO_BYTES = 208 }; /* the most of one result */

/* False, with `result` left alone, if there is none. */
bool tbi_memo_find(tbi_hash key, void *result, size_t bytes);
void tbi_memo_add(tbi_hash key, const void *result, size_t bytes);

#endif
