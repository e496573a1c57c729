/* Non-maximum suppression of lists of LENGTH boxes, which `order` has from the best down.
 *
 * It goes in rounds, each over the boxes from FIRST up to END of that order. One block for each
 * list decides those. Then, if it STRIKES, the whole device takes out of the rest of the order all
 * that the newly kept boxes suppress. `counts` has for each list how many boxes were kept before
 * the last round, and how many after it. */
typedef struct {
    real left, top, right, bottom, area;
} box;

#define NUMBER(list, index, c) boxes[box_list(list) + (index)*BOX_STEP + (c)*CORNER_STEP]
#define READ_BOX(list, index)                                                        \
    make_box(NUMBER(list, index, 0), NUMBER(list, index, 1), NUMBER(list, index, 2), \
             NUMBER(list, index, 3))
/* A score that is a NaN is neither of these. */
#if FILTERS
#define SCORE(list, index) scores[score_list(list) + (index)*SCORE_STEP]
#define HIGH_ENOUGH(list, index) (SCORE(list, index) > score_threshold[0])
#define TOO_LOW(list, index) (SCORE(list, index) <= score_threshold[0])
#else
#define HIGH_ENOUGH(list, index) true
#define TOO_LOW(list, index) false
#endif

TB_INLINE box make_box(real a, real b, real c, real d) {
    box made;
    made.left = CENTRED ? a - c / 2 : UNORDERED && c < a ? c : a;
    made.top = CENTRED ? b - d / 2 : UNORDERED && d < b ? d : b;
    made.right = CENTRED ? a + c / 2 : UNORDERED && c < a ? a : c;
    made.bottom = CENTRED ? b + d / 2 : UNORDERED && d < b ? b : d;
    made.area = (made.right - made.left) * (made.bottom - made.top);
    return made;
}

/* Most pairs are apart, and need no division. A NaN in either box makes its area one. */
TB_INLINE bool overlaps(box a, box b, real most) {
    const real width = min(a.right, b.right) - max(a.left, b.left);
    const real height = min(a.bottom, b.bottom) - max(a.top, b.top);
    if ((width <= 0 || height <= 0) && most >= 0)
        return false;
    const real common = max(width, (real)0) * max(height, (real)0);
    return common / (a.area + b.area - common) > most;
}

/* Copies the kept boxes from number `from` on, and before `end`, into `tile`. */
#define FETCH_KEPT(from, end)                             \
    if ((from) + tid < (end)) {                           \
        const tb_index kept = result[out + (from) + tid]; \
        tile[tid] = READ_BOX(list, kept);                 \
    }

#if STRIKES
/* A block tests THREADS boxes against one of SHARES shares of the newly kept ones. Several may
 * strike out the same box at once, so only the low half of an entry of `order` is ever read. */
TB_KERNEL(THREADS) {
    TB_SHARED box tile[THREADS];
    TB_PROLOGUE;
    const int tid = TB_THREAD, share = TB_BLOCK % SHARES;
    const tb_index blocks = (LENGTH - END + THREADS - 1) / THREADS, task = TB_BLOCK / SHARES;
    const tb_index list = task / blocks, out = list * (LIMIT + 1);
    const tb_index at = END + (task - list * blocks) * THREADS + tid;
    const int before = counts[2 * list], after = counts[2 * list + 1];
    const int each = after < LIMIT ? (after - before + SHARES - 1) / SHARES : 0;
    const int start = before + share * each, end = min(start + each, after);
    const tb_index index = at < LENGTH && start < end ? (int)order[list * LENGTH + at] : -1;
    const box own = READ_BOX(list, max(index, (tb_index)0));
    const real most = iou_threshold[0];
    bool struck = false;
    for (int from = start; from < end; from += THREADS) {
        FETCH_KEPT(from, end);
        TB_SYNC;
        const int count = index < 0 ? 0 : min(end - from, THREADS);
        _Pragma("unroll 4") for (int j = 0; j < count; j++) struck |= overlaps(tile[j], own, most);
        TB_SYNC;
    }
    if (struck)
        order[list * LENGTH + at] = -1;
}
#else
#define WORDS ((THREADS + 31) / 32)
#define DROPPED 0
#define KEPT 1
#define UNDECIDED 2

/* Sets `rank` to the number of earlier threads whose state is KEPT, and `total` to that of all. */
#define COUNT_KEPT(rank, total)                                                          \
    if (tid < WORDS) {                                                                   \
        uint word = 0;                                                                   \
        TB_EACH(b, 32) word |= (uint)(b < THREADS && states[32 * tid + b] == KEPT) << b; \
        words[tid] = word;                                                               \
    }                                                                                    \
    TB_SYNC;                                                                             \
    rank = popcount(words[tid / 32] & ((1u << tid % 32) - 1)), total = 0;                \
    TB_EACH(w, WORDS) {                                                                  \
        rank += w < tid / 32 ? popcount(words[w]) : 0;                                   \
        total += popcount(words[w]);                                                     \
    }

/* A block takes THREADS boxes at a time. Those that no kept box suppresses move together, and each
 * notes which earlier ones among them overlap it. A box is decided once all those are. */
TB_KERNEL(THREADS) {
    TB_SHARED box tile[THREADS];
    TB_SHARED int indices[THREADS];
    TB_SHARED uchar states[32 * WORDS];
    TB_SHARED uint words[WORDS];
    TB_SHARED int last_open_sweep, is_last;
    TB_PROLOGUE;
    const int tid = TB_THREAD;
    const tb_index list = TB_BLOCK, out = list * (LIMIT + 1);
    const real most = iou_threshold[0];
    const long present = box_count[0];
    const int before = FIRST ? counts[2 * list + 1] : 0;
    int count = before, sweep = 0;
    bool goes_on = count < LIMIT;
    if (tid == 0)
        last_open_sweep = 0;
    for (tb_index first = FIRST; first < END && goes_on; first += THREADS) {
        const tb_index index = first + tid < END ? (int)order[list * LENGTH + first + tid] : -1;
        const tb_index safe = max(index, (tb_index)0);
        bool alive = index >= 0 && index < present && HIGH_ENOUGH(list, safe);
        box own = READ_BOX(list, safe);
        if (tid == THREADS - 1)
            is_last = index >= 0 && TOO_LOW(list, safe);
        for (int from = before; from < count; from += THREADS) {
            FETCH_KEPT(from, count);
            TB_SYNC;
            const int fetched = alive ? min(count - from, THREADS) : 0;
            _Pragma("unroll 4") for (int j = 0; j < fetched; j++) {
                alive &= !overlaps(tile[j], own, most);
            }
            TB_SYNC;
        }
        int rank, left;
        states[tid] = alive ? KEPT : DROPPED;
        TB_SYNC;
        COUNT_KEPT(rank, left);
        if (alive)
            tile[rank] = own, indices[rank] = (int)index;
        int state = tid < left ? UNDECIDED : DROPPED;
        states[tid] = state;
        TB_SYNC;

        uint rivals[WORDS];
        own = tile[tid < left ? tid : 0];
        TB_EACH(w, WORDS) {
            const int earlier = tid < left ? min(tid - 32 * w, 32) : 0;
            rivals[w] = 0;
            _Pragma("unroll 4") for (int b = 0; b < earlier; b++) {
                rivals[w] |= (uint)overlaps(tile[32 * w + b], own, most) << b;
            }
        }
        for (bool open = left > 0; open;) {
            bool beaten = false, waits = false;
            TB_EACH(w, WORDS) {
                for (uint rest = state == UNDECIDED ? rivals[w] : 0; rest && !beaten;
                     rest &= rest - 1) {
                    const int other = states[32 * w + popcount(~rest & (rest - 1))];
                    beaten |= other == KEPT;
                    waits |= other == UNDECIDED;
                }
            }
            if (state == UNDECIDED)
                state = beaten ? DROPPED : waits ? UNDECIDED : KEPT;
            sweep++;
            TB_SYNC;
            states[tid] = state;
            if (state == UNDECIDED)
                last_open_sweep = sweep;
            TB_SYNC;
            open = last_open_sweep == sweep;
        }

        COUNT_KEPT(rank, left);
        if (state == KEPT && count + rank < LIMIT)
            result[out + count + rank] = indices[tid];
        count = min(count + left, (int)LIMIT);
        goes_on = count < LIMIT && !is_last;
        TB_SYNC_GLOBAL;
    }
    TB_SYNC_GLOBAL;
    if (tid == 0) {
        counts[2 * list] = before;
        counts[2 * list + 1] = result[out + LIMIT] = count;
    }
    for (tb_index i = count + tid; END == LENGTH && i < LIMIT; i += THREADS)
        result[out + i] = -1;
}
#endif
