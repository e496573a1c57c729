/* One step of sorting LINES lines of LENGTH keys, of which only the first are WANTED. Between steps
 * each line is contiguous; the LAST writes the places alone, as (outer, WANTED, INNER). */
#define ELEMENT(line, i) (((line) / INNER * WANTED + (i)) * INNER + TB_REM(line, INNER))
#if LAST
#define PUT(line, i, key, place) sorted_places[ELEMENT(line, i)] = place
#else
#define PUT(line, i, key, place) \
    sorted_keys[(line)*LENGTH + (i)] = key, sorted_places[(line)*LENGTH + (i)] = place
#endif

#ifdef TILE
/* A bitonic network over each RUN of a TILE. Places break ties, which makes it stable and sends
 * the padding to the end. The keys are the operand's, or those OF_GROUPS, or the operand's
 * IN_GROUPS that an earlier sort has chosen. */
TB_KERNEL(THREADS) {
    TB_SHARED key keys[TILE];
    TB_SHARED int places[TILE];
    TB_PROLOGUE;
    tb_index padded = (LENGTH + RUN - 1) / RUN * RUN, first = (tb_index)TB_BLOCK * TILE;
    for (int slot = TB_THREAD; slot < TILE; slot += THREADS) {
        tb_index line = (first + slot) / padded, i = (first + slot) % padded;
        keys[slot] = ~(key)0;
        places[slot] = 0x7fffffff;
        if (line >= LINES || i >= LENGTH)
            continue;
#if IN_GROUPS
        i = (tb_index)groups[ELEMENT(line, i / GROUP)] * GROUP + i % GROUP;
#endif
#if OF_GROUPS
        keys[slot] = group_keys[line * LENGTH + i];
#else
        keys[slot] = KEY_AT(line, i);
#endif
        places[slot] = IN_GROUPS ? (int)i : slot % RUN;
    }
    TB_SYNC;
    for (int size = 2; size <= RUN; size *= 2) {
        for (int gap = size / 2; gap > 0; gap /= 2) {
            TB_EACH(trip, TILE / 2 / THREADS) {
                int pair = trip * THREADS + TB_THREAD;
                int low = 2 * pair - (pair & (gap - 1));
                int high = low ^ (gap == size / 2 ? size - 1 : gap);
                key a = keys[low], b = keys[high];
                int p = places[low], q = places[high];
                if (a > b || (a == b && p > q)) {
                    keys[low] = b, keys[high] = a;
                    places[low] = q, places[high] = p;
                }
            }
            TB_SYNC;
        }
    }
    for (int slot = TB_THREAD; slot < TILE; slot += THREADS) {
        tb_index line = (first + slot) / padded, i = (first + slot) % padded;
        if (line < LINES && i < LENGTH && i % RUN < WANTED)
            PUT(line, i, keys[slot], (IN_GROUPS ? 0 : i - i % RUN) + places[slot]);
    }
}
#else
/* Merges pairs of sorted runs: an element moves up by those of the other run that precede it. */
TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_index at = (tb_index)TB_BLOCK * THREADS + TB_THREAD, line = at / LENGTH, i = at % LENGTH;
    if (line >= LINES || (i & (RUN - 1)) >= WANTED)
        return;
    key own = keys[at];
    long place = places[at];
    tb_index other = (i & -RUN) ^ RUN, ahead = 0;
    for (tb_index left = min(min(LENGTH - other, RUN), (tb_index)WANTED); left > 0; left /= 2) {
        tb_index probe = line * LENGTH + other + ahead + (left - 1) / 2;
        key rival = keys[probe];
        ahead += rival < own || (rival == own && places[probe] < place) ? (left + 1) / 2 : 0;
    }
    if ((i & (RUN - 1)) + ahead < WANTED)
        PUT(line, (i & ~RUN) + ahead, own, place);
}
#endif
