/* Brings operands into shared memory, where tiles are loaded from. A *slab* is the part of an
 * operand that a block multiplies between two barriers.
 *
 * For an operand X the template defines X_EXTENT, the slab's rows or columns, and X_DEPTH, its
 * length along k. The rest comes from operands.h. All threads move a slab together, each some
 * vectors of X_WIDTH neighbours, in two halves: FETCH_SLOT starts the move, and PUT ends it. In
 * between, a vector waits in a register. With ASYNC_COPIES it goes straight to its place. */
#define LANES_ACROSS (TILE_N / OWN_N)
#define TILE_COLUMN(c) (((c) / TILE_RUN * LANES_ACROSS + TILE_PLACE) * TILE_RUN + (c) % TILE_RUN)
#define DECLARE_THREAD                          \
    const uint tid = (uint)TB_THREAD % THREADS; \
    const uint subgroup = tid / SUBGROUP, tile_lane = tid % SUBGROUP

/* In global memory, the part is LINES of LENGTH neighbours. So is its slab, unless it is turned. */
#define LINES(X) (X##_ALONG_K ? X##_EXTENT : X##_DEPTH)
#define LENGTH(X) (X##_ALONG_K ? X##_DEPTH : X##_EXTENT)
#define IS_TURNED(X) (X##_ALONG_K && !TILE_IS_MATRIX)
#define SLAB_ALONG_K(X) (X##_ALONG_K && TILE_IS_MATRIX)
#define SLAB_LENGTH(X) (IS_TURNED(X) ? LINES(X) : LENGTH(X))
#define SLAB_SIZE(X) (X##_EXTENT * X##_DEPTH / SLAB_LENGTH(X) * (SLAB_LENGTH(X) + TILE_PAD))
#define LOAD_LEFT(tile, X, slab, row, k) \
    TILE_LOAD_LEFT(tile, slab, SLAB_LENGTH(X), SLAB_ALONG_K(X), row, k)
#define LOAD_RIGHT(tile, X, slab, column, k) \
    TILE_LOAD_RIGHT(tile, slab, SLAB_LENGTH(X), SLAB_ALONG_K(X), column, k)

/* A thread's vector number `u` fills a slot. SIDE_BY_SIDE threads share a line: only a few where it
 * is turned, or they would all store to the same banks. */
#define VECTORS(X) (X##_EXTENT * X##_DEPTH / X##_WIDTH)
#define SLOTS(X) ((VECTORS(X) + THREADS - 1) / THREADS)
#define SLOT(u) ((uint)(u)*THREADS + tid)
#define HAS_SLOT(X, u) (((u) + 1) * THREADS <= VECTORS(X) || SLOT(u) < VECTORS(X))
#define SIDE_BY_SIDE(X) (IS_TURNED(X) && LENGTH(X) > 16 ? 16 / X##_WIDTH : LENGTH(X) / X##_WIDTH)
/* Where all of a thread's slots have one offset, saying so saves many instructions. */
#define IS_REGULAR(X)                                                              \
    (SIDE_BY_SIDE(X) * X##_WIDTH == LENGTH(X) && THREADS % SIDE_BY_SIDE(X) == 0 && \
     VECTORS(X) % THREADS == 0)
#define LINE(X, u)                                                                    \
    (IS_REGULAR(X) ? (int)(tid / SIDE_BY_SIDE(X)) + (u) * (THREADS / SIDE_BY_SIDE(X)) \
                   : (int)(SLOT(u) / SIDE_BY_SIDE(X) % LINES(X)))
#define OFFSET(X, u)                                                                             \
    ((int)(IS_REGULAR(X) ? tid % SIDE_BY_SIDE(X)                                                 \
                         : SLOT(u) % VECTORS(X) / SIDE_BY_SIDE(X) / LINES(X) * SIDE_BY_SIDE(X) + \
                               SLOT(u) % SIDE_BY_SIDE(X)) *                                      \
     X##_WIDTH)
/* The slot's row or column, and its k. */
#define WIDE(X, u) (X##_ALONG_K ? LINE(X, u) : OFFSET(X, u))
#define DEEP(X, u) (X##_ALONG_K ? OFFSET(X, u) : LINE(X, u))
/* Its place in a slab that is not turned. The layout of a slab repeats every eight lines. */
#define PLACE(X, u)                                                     \
    (IS_REGULAR(X) && THREADS / SIDE_BY_SIDE(X) % 8 == 0                \
         ? TILE_AT(LINE(X, 0), OFFSET(X, 0), LENGTH(X)) +               \
               TILE_AT((u) * (THREADS / SIDE_BY_SIDE(X)), 0, LENGTH(X)) \
         : TILE_AT(LINE(X, u), OFFSET(X, u), LENGTH(X)))

/* `index` counts elements from the operand's start. Nothing is read unless it is `inside`.
 * END_FETCH follows all the slots of a stage, and AWAIT_FETCH waits for the oldest such stage. */
#if ASYNC_COPIES
#define DECLARE_SLOTS(X)
#define FETCH_SLOT(X, u, slab, index, inside) \
    if (HAS_SLOT(X, u))                       \
    TILE_COPY((slab) + PLACE(X, u), X##_WIDTH, X##_data, index, inside)
#define PUT(X, slab)
#define END_FETCH TILE_END_COPIES
#define AWAIT_FETCH TILE_AWAIT_COPIES(STAGES - 2)
#else
#define DECLARE_SLOTS(X) X##_vector waiting_##X[SLOTS(X)]
#define FETCH_SLOT(X, u, slab, index, inside) \
    X##_READ(waiting_##X[u], index, HAS_SLOT(X, u) && (inside))
#define PUT(X, slab)             \
    TB_EACH(u, SLOTS(X)) {       \
        if (HAS_SLOT(X, u)) {    \
            X##_PUT(X, u, slab); \
        }                        \
    }
#define END_FETCH
#define AWAIT_FETCH
#endif

/* One barrier makes the oldest stage ready, beside the fetch of a new one. Copies must start after
 * it, when their slab is free. Loads into registers mostly come before it, or compilers would move
 * them down past the multiplications that should hide them. */
#if ASYNC_COPIES || FETCHES_LATE
#define BEFORE_FETCH \
    AWAIT_FETCH;     \
    TB_SYNC
#define AFTER_FETCH
#else
#define BEFORE_FETCH
#define AFTER_FETCH TB_SYNC
#endif

/* The host names one of these as X_PUT. */
#define PUT_AS_IT_IS(X, u, slab) \
    TB_WRITE_SHARED(slabs, (slab) + PLACE(X, u), X##_SLAB_PIECE, waiting_##X[u])
#define PUT_CONVERTED(X, u, slab)                                                               \
    TB_VECTOR(tile_element, X##_WIDTH, X##_SLAB_PIECE) converted;                               \
    TB_EACH(l, X##_WIDTH) converted.lane[l] = tile_element_store(X##_VALUE(waiting_##X[u], l)); \
    TB_WRITE_SHARED(slabs, (slab) + PLACE(X, u), X##_SLAB_PIECE, converted)
#define PUT_TURNED(X, u, slab) \
    TB_EACH(l, X##_WIDTH)      \
    slabs[(slab) + TILE_AT(OFFSET(X, u) + l, LINE(X, u), LINES(X))] = X##_VALUE(waiting_##X[u], l)
