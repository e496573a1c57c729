/* Attention (graph/attention.h) over tile operations (tiles.h), which never stores its scores.
 *
 * A block takes BLOCK_M of the queries that share a key head, and each of its subgroups TILES_M
 * tiles of those. It walks the keys that they see BLOCK_KEYS at a time, with a running softmax.
 * SPLITS blocks take those keys in turn, and attention_join.cl joins them.
 *
 * The queries stay in shared memory. Keys and then values pass through a ring of STAGES slabs in
 * *parts*, so that a great depth needs no more room: keys PART columns at a time, and values
 * PART_KEYS rows at a time. */
#define Q_EXTENT BLOCK_M
#define Q_DEPTH PART
#define K_EXTENT BLOCK_KEYS
#define K_DEPTH PART
#define V_EXTENT VALUE_COLUMNS
#define V_DEPTH PART_KEYS
#define KEY_PARTS ((DEPTH + PART - 1) / PART)
#define VALUE_PARTS (BLOCK_KEYS / PART_KEYS)
#define PARTS (KEY_PARTS + VALUE_PARTS)
#define KEY_TILES (BLOCK_KEYS / TILE_N)
#define VALUE_TILES ((VALUE_DEPTH + TILE_N - 1) / TILE_N)
#define Q_SLAB(part) ((part)*SLAB_SIZE(Q))
#define RING_SLAB(stage) \
    (Q_SLAB(KEY_PARTS) + (stage) * (SLAB_SIZE(K) > SLAB_SIZE(V) ? SLAB_SIZE(K) : SLAB_SIZE(V)))

/* A key head's queries are numbered with their head changing fastest, so that those of a block see
 * nearly the same keys. These give a query's head, its row of the result, and the keys it sees. */
#define HEAD_OF(query) (key_head * GROUP + TB_REM(query, GROUP))
#define ROW_OF(query) (HEAD_OF(query) * QUERIES + (query) / GROUP)
#define MASK_ROW_OF(query) (MASK_ROWS > 1 ? (query) / GROUP : 0)
#define AFTER(query) ((query) / GROUP + 1 + (HAS_LENGTHS ? used - (int)QUERIES : 0))
#define END_OF(query) (CAUSAL ? min(AFTER(query), used) : used)
#define FIRST_OF(query) (WINDOW ? max(AFTER(query), WINDOW) - WINDOW : 0)

/* The rows of a thread. Those past the last query repeat it: their results are dropped. */
#define EACH_ROW TB_EACH(i, TILES_M) TB_EACH(r, OWN_M)
#define OWN_QUERY (first_query + own_m + i * TILE_M + TILE_ROW(r))
#define EACH_SCORE TB_EACH(j, KEY_TILES) TB_EACH(c, OWN_N)
#define SCORE scores[i][j][r * OWN_N + c]

/* Keys and values from `end` on are never read, and count as zeros. */
#define FETCH_CACHE(X, stage, first_key, first_column, depth)                             \
    TB_EACH(u, SLOTS(X)) {                                                                \
        const int key = (first_key) + LINE(X, u), column = (first_column) + OFFSET(X, u); \
        FETCH_SLOT(X, u, RING_SLAB(stage), X##_INDEX(key_head, key, column),              \
                   key < end && ((depth) % LENGTH(X) == 0 || column < (depth)));          \
    }
/* Parts are counted from those of the keys at `key0`, and on into the block's next keys. */
#define FETCH_PART(part, stage)                                                               \
    const int first_key = key0 + (part) / PARTS * stride, own_part = (part) % PARTS;          \
    if (own_part < KEY_PARTS) {                                                               \
        FETCH_CACHE(K, stage, first_key, own_part *PART, DEPTH)                               \
    } else {                                                                                  \
        FETCH_CACHE(V, stage, first_key + (own_part - KEY_PARTS) * PART_KEYS, 0, VALUE_DEPTH) \
    }                                                                                         \
    END_FETCH
/* Matrix units may hold tiles in registers, which only constants can index. */
#if TILE_IS_MATRIX
#define EACH_PART(count) TB_EACH(part, count)
#else
#define EACH_PART(count) _Pragma("unroll 1") for (int part = 0; part < (count); part++)
#endif
/* Makes this part ready in `stage`, and starts a later one in the stage that has come free. */
#define TURN_TO(X, part)                         \
    const int free_stage = stage;                \
    stage = stage + 1 == STAGES ? 0 : stage + 1; \
    PUT(X, RING_SLAB(stage))                     \
    BEFORE_FETCH;                                \
    FETCH_PART((part) + STAGES - 1, free_stage); \
    AFTER_FETCH

TB_KERNEL(THREADS) {
    TILE_MEMORY(RING_SLAB(STAGES));
    TILE_DECLARE_HELD(BLOCK_KEYS);
    TB_PROLOGUE;
    DECLARE_THREAD;
    const int split = IS_SPLIT ? TB_BLOCK % SPLITS : 0, stride = SPLITS * BLOCK_KEYS;
    const int first_query = TB_REM(TB_BLOCK / SPLITS, BLOCKS_M) * BLOCK_M;
    const int last_query = min(first_query + BLOCK_M, (int)QUERIES * GROUP) - 1;
    const int own_m = subgroup * (TILES_M * TILE_M);
    const tb_index key_head = TB_BLOCK / SPLITS / BLOCKS_M; /* counted over all sequences */
    /* The keys in use, and those that the mask changes, which are the last ones (gpu/mask.h). */
    int used = BOUNDED ? 0 : KEYS, masked = used;
#if HAS_LENGTHS
    used = max(min(lengths[lengths_at(key_head / (HEADS / GROUP))], used), 0);
#elif BOUNDED
    for (int head = 0; head < GROUP; head++) {
        const tb_index first = MASK_MATRIX(key_head * GROUP + head) * ((MASK_HEIGHT + 63) / 64);
        for (int i = MASK_ROW_OF(first_query) / 64; i <= MASK_ROW_OF(last_query) / 64; i++) {
            used = max(used, bounds[2 * (first + i)]);
            masked = max(masked, bounds[2 * (first + i) + 1]);
        }
    }
#endif
    const int end = END_OF(last_query);
    int key0 = FIRST_OF(first_query) / TILE_RUN * TILE_RUN + split * BLOCK_KEYS;

    DECLARE_SLOTS(Q);
    DECLARE_SLOTS(K);
    DECLARE_SLOTS(V);
    TB_EACH(part, KEY_PARTS) {
        TB_EACH(u, SLOTS(Q)) {
            const int query = min(first_query + LINE(Q, u), last_query);
            const int column = part * PART + OFFSET(Q, u);
            FETCH_SLOT(Q, u, Q_SLAB(part), Q_INDEX(HEAD_OF(query), query / GROUP, column),
                       (part + 1) * PART <= DEPTH || column < DEPTH);
        }
        PUT(Q, Q_SLAB(part));
    }
    TB_EACH(part, STAGES - 1) {
        FETCH_PART(part, part);
    }

    float peaks[TILES_M][OWN_M], totals[TILES_M][OWN_M];
    EACH_ROW {
        peaks[i][r] = NO_SCORE;
        totals[i][r] = 0;
    }
    tile_sums sums[TILES_M][VALUE_TILES];
    TB_EACH(i, TILES_M) TB_EACH(j, VALUE_TILES) TILE_CLEAR(sums[i][j]);
    int stage = STAGES - 1;
    _Pragma("unroll 1") for (; key0 < end; key0 += stride) {
        tile_left left[TILES_M];
        tile_right right;
        tile_sums products[TILES_M][KEY_TILES];
        TB_EACH(i, TILES_M) TB_EACH(j, KEY_TILES) TILE_CLEAR(products[i][j]);
        EACH_PART(KEY_PARTS) {
            TURN_TO(K, part);
            TILE_EACH_K(k, DEPTH % PART && part + 1 == KEY_PARTS ? DEPTH % PART : PART) {
                TB_EACH(i, TILES_M) LOAD_LEFT(left[i], Q, Q_SLAB(part), own_m + i * TILE_M, k);
                TB_EACH(j, KEY_TILES) {
                    LOAD_RIGHT(right, K, RING_SLAB(stage), j * TILE_N, k);
                    TB_EACH(i, TILES_M) TILE_MULTIPLY(products[i][j], left[i], right);
                }
            }
        }

        float scores[TILES_M][KEY_TILES][OWN_SUMS];
        TB_EACH(i, TILES_M) TB_EACH(j, KEY_TILES) TILE_READ(scores[i][j], products[i][j]);
        EACH_ROW EACH_SCORE {
#ifdef SOFTCAP
            SCORE = UNIT * SOFTCAP * tanh(SCORE * SCALE / SOFTCAP);
#else
            SCORE *= UNIT * SCALE;
#endif
        }
#if MASK_ROWS
        if (key0 + BLOCK_KEYS > KEYS - masked) {
            EACH_ROW {
                const int query = min(OWN_QUERY, last_query);
                const tb_index row = MASK_MATRIX(HEAD_OF(query)) * MASK_HEIGHT + MASK_ROW_OF(query);
                TB_VECTOR(mask_element, TILE_RUN, MASK_PIECE) run;
                EACH_SCORE {
                    const int key =
                        min(key0 + j * TILE_N + TILE_COLUMN(c), (int)MASK_PITCH - TILE_RUN);
                    if (c % TILE_RUN == 0)
                        TB_READ(run, MASK_PIECE, mask + (row * MASK_PITCH + key));
                    SCORE += mask_element_load(run.lane[c % TILE_RUN]);
                }
            }
        }
#endif
        if (key0 < FIRST_OF(last_query) || key0 + BLOCK_KEYS > END_OF(first_query + own_m)) {
            EACH_ROW EACH_SCORE {
                const int key = key0 + j * TILE_N + TILE_COLUMN(c);
                if (key >= END_OF(OWN_QUERY) || (WINDOW && key < FIRST_OF(OWN_QUERY)))
                    SCORE = NO_SCORE;
            }
        }

        float highest[TILES_M][OWN_M], decays[TILES_M][OWN_M];
        EACH_ROW {
            highest[i][r] = peaks[i][r];
            EACH_SCORE highest[i][r] = fmax(highest[i][r], SCORE);
        }
        TILE_JOIN_ROWS(highest, fmax);
        EACH_ROW {
            const float base = BASE(highest[i][r]);
            decays[i][r] = weight_of(peaks[i][r] - base);
            peaks[i][r] = highest[i][r];
            totals[i][r] *= decays[i][r];
            EACH_SCORE {
                SCORE = weight_of(SCORE - base);
                totals[i][r] += SCORE;
            }
        }
        TB_EACH(i, TILES_M) {
            TB_EACH(j, KEY_TILES) TILE_HOLD(i, j, scores[i][j]);
            TB_EACH(j, VALUE_TILES) TILE_SCALE(sums[i][j], decays[i]);
        }

        EACH_PART(VALUE_PARTS) {
            TURN_TO(V, KEY_PARTS + part);
            TILE_EACH_K(k, PART_KEYS) {
                TB_EACH(i, TILES_M) TILE_LOAD_HELD(left[i], i, part * PART_KEYS + k);
                TB_EACH(j, VALUE_TILES) {
                    LOAD_RIGHT(right, V, RING_SLAB(stage), j * TILE_N, k);
                    TB_EACH(i, TILES_M) TILE_MULTIPLY(sums[i][j], left[i], right);
                }
            }
        }
    }
#if ASYNC_COPIES
    TILE_AWAIT_COPIES(0);
#endif

    TILE_JOIN_ROWS(totals, plus);
    float results[TILES_M][VALUE_TILES][OWN_SUMS];
    TB_EACH(i, TILES_M) TB_EACH(j, VALUE_TILES) TILE_READ(results[i][j], sums[i][j]);
    EACH_ROW {
        if (OWN_QUERY > last_query)
            continue;
        const tb_index row = ROW_OF(OWN_QUERY);
#if IS_SPLIT
        const tb_index record = (row * SPLITS + split) * RECORD;
        if (TILE_PLACE == 0) {
            records[record + VALUE_DEPTH] = peaks[i][r];
            records[record + VALUE_DEPTH + 1] = totals[i][r];
        }
#else
        const float share = 1.0f / WITH_SINK(row, peaks[i][r], totals[i][r]);
#endif
        TB_EACH(j, VALUE_TILES) TB_EACH(vector, OWN_N / WIDTH) {
            const int c = vector * WIDTH, column = j * TILE_N + TILE_COLUMN(c);
            if (VALUE_DEPTH % TILE_N && column >= VALUE_DEPTH)
                continue;
            float result[WIDTH];
            TB_EACH(l, WIDTH) result[l] = results[i][j][r * OWN_N + c + l];
#if IS_SPLIT
            TB_EACH(l, WIDTH) records[record + column + l] = result[l];
#else
            TB_EACH(l, WIDTH) result[l] = totals[i][r] == 0 ? 0.0f : result[l] * share;
            TB_EPILOGUE(row, column, result);
#endif
        }
    }
}
