/* How the blocks of resident.cu exchange their states through global memory.
 *
 * A tile has a ring of SLOTS in `mail`, one for each step. A word of all ones
 * has not been written yet, so readers poll the states themselves and need no flag or fence.
 *
 * A writer clears its piece of the slot AHEAD steps on, which all have read by then. It has a fence
 * every FENCED steps, so whoever has seen its later states also sees that slot cleared. */

constexpr int AHEAD = SLOTS - 4, FENCED = 8, FETCHES = ceiling(TILE_PIECES, THREADS);
constexpr word UNWRITTEN = ~0u;
/* With many tiles, the next one's states were sent long ago, and come while this one is multiplied.
 */
constexpr bool FETCHES_EARLY = TILES > 2;

DEVICE void put_piece(uint4 *to, uint4 p) {
    asm volatile("st.relaxed.gpu.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(p.x),
                 "r"(p.y), "r"(p.z), "r"(p.w)
                 : "memory");
}

struct fetched {
    uint4 pieces[FETCHES];

    static DEVICE bool has(int i) {
        return TILE_PIECES % THREADS == 0 || threadIdx.x + i * THREADS < TILE_PIECES;
    }

    DEVICE void start(const uint4 *slot) {
        UNROLL for (int i = 0; i < FETCHES; i++) {
            uint4 &p = pieces[i];
            if (has(i))
                asm volatile("ld.relaxed.gpu.global.v4.b32 {%0, %1, %2, %3}, [%4];"
                             : "=r"(p.x), "=r"(p.y), "=r"(p.z), "=r"(p.w)
                             : "l"(slot + threadIdx.x + i * THREADS)
                             : "memory");
        }
    }

    DEVICE bool is_whole() const {
        word most = 0;
        UNROLL for (int i = 0; i < FETCHES; i++) {
            if (has(i))
                most = max(max(most, max(pieces[i].x, pieces[i].y)), max(pieces[i].z, pieces[i].w));
        }
        return most != UNWRITTEN;
    }

    DEVICE void finish(const uint4 *slot, uint4 (&hidden)[ROWS][HIDDEN_PITCH]) {
        while (!is_whole())
            start(slot);
        UNROLL for (int i = 0; i < FETCHES; i++) {
            const word place = threadIdx.x + i * THREADS;
            if (has(i))
                hidden[place / ROW_PIECES][place % ROW_PIECES] = pieces[i];
        }
    }
};
