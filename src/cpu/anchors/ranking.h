/* Finds the first elements of a line in sorted order, for argsort, top-k and NMS. The order is
 * stable, and NaN is the greatest. */
#ifndef TOMBAC_CPU_ANCHORS_RANKING_H
#define TOMBAC_CPU_ANCHORS_RANKING_H

#include "base/dtype.h"

typedef struct tbi_line {
    const char *first;
    tb_dtype dtype;
    int64_t length, step; /* in elements */
    bool descending;
    /* If not NULL, only the elements that are greater than this one count, and so no NaN. */
    const void *threshold;
} tbi_line;

typedef struct tbi_ranked {
    uint64_t key; /* orders as the element should */
    int64_t index;
} tbi_ranked;

/* The entries of room that tbi_rank needs. */
int64_t tbi_ranking_room(int64_t length, int64_t wanted);
/* Points `*order` at the first `wanted` elements, somewhere in `room`. Returns how many there are,
 * which is fewer if the line has no more. It takes time in proportion to the line's length. */
int64_t tbi_rank(const tbi_line *line, int64_t wanted, tbi_ranked *room, const tbi_ranked **order);

#endif
