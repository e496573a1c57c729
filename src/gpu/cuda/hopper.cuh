/* Hopper's barriers, bulk copies and clusters. A `word` here is an address in shared memory. */

#if CONSUMER_REGISTERS
#define LOWER_REGISTERS \
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(PRODUCER_REGISTERS))
#define RAISE_REGISTERS \
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMER_REGISTERS))
#else
#define LOWER_REGISTERS
#define RAISE_REGISTERS
#endif

/* True in one thread of the warp, which the compiler then knows to be alone. */
DEVICE bool elected() {
    word chosen;
    asm volatile("{\n.reg .pred p;\nelect.sync _|p, 0xffffffff;\nselp.b32 %0, 1, 0, p;\n}"
                 : "=r"(chosen));
    return chosen;
}

DEVICE void barrier_start(word barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals)
                 : "memory");
}

/* A ring's barriers: one copy fills a stage, and `readers` empty it. */
DEVICE void start_ring(word barriers, int stages, int readers) {
    UNROLL for (int i = 0; i < 2 * stages; i++)
        barrier_start(barriers + 8 * i, i % 2 ? readers : 1);
}

DEVICE void publish_barriers() {
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

DEVICE void barrier_expect(word barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

DEVICE void barrier_arrive(word barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

/* Waits until the phase of this parity is over. A new barrier counts as past parity 1. */
DEVICE void barrier_wait(word barrier, int parity) {
    asm volatile("{\n.reg .pred done;\nagain:\n"
                 "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 "@!done bra again;\n}" ::"r"(barrier),
                 "r"(parity)
                 : "memory");
}

DEVICE word in_block(word local, int rank) {
    word remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(local), "r"(rank));
    return remote;
}

DEVICE void barrier_arrive_in(word barrier, int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank))
                 : "memory");
}

/* Sixteen bytes to another block of the cluster, counted by its barrier. */
DEVICE void send(word to, word barrier, float a, float b, float c, float d) {
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ == 0 /* which lacks st.async */
    asm volatile("st.shared::cluster.v4.f32 [%0], {%2, %3, %4, %5};\n"
                 "fence.acq_rel.cluster;\n"
                 "mbarrier.complete_tx.relaxed.cluster.shared::cluster.b64 [%1], 16;" ::"r"(to),
                 "r"(barrier), "f"(a), "f"(b), "f"(c), "f"(d)
                 : "memory");
#else
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], "
                 "{%2, %3, %4, %5}, [%1];" ::"r"(to),
                 "r"(barrier), "f"(a), "f"(b), "f"(c), "f"(d)
                 : "memory");
#endif
}

DEVICE void cluster_sync() {
    asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" ::: "memory");
}

DEVICE void prefetch_map(const tb_tensor_map &map) {
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

#define BULK_COPY(rank, mode) \
    "cp.async.bulk.tensor." rank ".shared::cluster.global" mode ".mbarrier::complete_tx::bytes"

/* A run of whole 16-byte pieces. */
DEVICE void copy_bytes(word to, const void *from, int bytes, word barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

DEVICE void copy_box(word to, const tb_tensor_map &map, word barrier, int x, int y, int z) {
    asm volatile(BULK_COPY("3d", "") " [%0], [%1, {%3, %4, %5}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(x), "r"(y), "r"(z)
                 : "memory");
}

DEVICE void copy_box(word to, const tb_tensor_map &map, word barrier, int x, int y, int z, int w) {
    asm volatile(BULK_COPY("4d", "") " [%0], [%1, {%3, %4, %5, %6}], [%2];" ::"r"(to), "l"(&map),
                 "r"(barrier), "r"(x), "r"(y), "r"(z), "r"(w)
                 : "memory");
}

/* To the same place in both blocks of a cluster of two. */
DEVICE void copy_box_to_pair(word to, const tb_tensor_map &map, word barrier, int x, int y, int z) {
    asm volatile(
        BULK_COPY("3d", "") ".multicast::cluster [%0], [%1, {%3, %4, %5}], [%2], %6;" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(x), "r"(y), "r"(z), "h"((unsigned short)3)
        : "memory");
}

/* A run of pixels from (x, y) of image n on, each moved by (dx, dy). */
DEVICE void copy_pixels(word to, const tb_tensor_map &map, word barrier, int channel, int x, int y,
                        int n, int dx, int dy) {
    asm volatile(
        BULK_COPY("4d", ".im2col") " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(n), "h"((unsigned short)dx),
        "h"((unsigned short)dy)
        : "memory");
}

DEVICE void copy_voxels(word to, const tb_tensor_map &map, word barrier, int channel, int x, int y,
                        int z, int n, int dx, int dy, int dz) {
    asm volatile(
        BULK_COPY("5d",
                  ".im2col") " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(to),
        "l"(&map), "r"(barrier), "r"(channel), "r"(x), "r"(y), "r"(z), "r"(n),
        "h"((unsigned short)dx), "h"((unsigned short)dy), "h"((unsigned short)dz)
        : "memory");
}

/* Describes rows of ROW_BYTES, swizzled over their whole width, to wgmma. The swizzle follows the
 * address's own bits, so a matrix may start at any row. A transposed matrix that is wider than a
 * row goes on `next_block` bytes later. */
template <int ROW_BYTES> DEVICE address matrix_at(word start, int next_block = 16) {
    constexpr address swizzle = ROW_BYTES == 128 ? 1 : ROW_BYTES == 64 ? 2 : 3;
    return swizzle << 62 | (address)(8 * ROW_BYTES >> 4) << 32 | next_block >> 4 << 16 |
           (start & 0x3ffff) >> 4;
}

/* The same for pieces of 16 bytes, where those of eight rows lie side by side. */
DEVICE address unswizzled_at(word start, int next_piece, int next_rows) {
    return (address)(next_rows >> 4) << 32 | next_piece >> 4 << 16 | (start & 0x3ffff) >> 4;
}

DEVICE void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

DEVICE void commit_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int PENDING> DEVICE void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving uses of registers across the asynchronous products. */
DEVICE void pin(sum &value) {
    asm volatile("" : SUM_REGISTER(value)::"memory");
}

DEVICE void pin(word &value) {
    asm volatile("" : "+r"(value)::"memory");
}

template <typename T, int COUNT> DEVICE void pin(T (&values)[COUNT]) {
    UNROLL for (int i = 0; i < COUNT; i++) pin(values[i]);
}

/* A ring of COUNT buffers, each with a barrier for "full" and one for "empty". */
template <int COUNT> struct ring {
    word barriers;
    int stage, parity;

    DEVICE ring(word at, word position = 0)
        : barriers(at), stage(position % COUNT), parity(position / COUNT % 2) {}
    DEVICE word full() const {
        return barriers + 16 * stage;
    }
    DEVICE word empty() const {
        return full() + 8;
    }
    DEVICE void advance() {
        if (++stage == COUNT) {
            stage = 0;
            parity ^= 1;
        }
    }
    /* For the feeder: waits until the stage is empty, and says how many bytes will fill it. */
    DEVICE void claim(int bytes) const {
        barrier_wait(empty(), parity ^ 1);
        barrier_expect(full(), bytes);
    }
    /* For each reading warp. */
    DEVICE void release() {
        if (threadIdx.x % 32 == 0)
            barrier_arrive(empty());
        advance();
    }
};
