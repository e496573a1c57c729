/* The host of few_rows.cl. */
#include <float.h>
#include <math.h>

#include "gpu/tiles/matmuls.h"

enum { MOST_ROWS = 8, MOST_THREADS = 128, MOST_SHARED_BYTES = 32 << 10 };
/* A core keeps its memory busy with so many threads. Under a quarter of that, splits pay. */
enum { CORE_THREADS = 1024, LEAST_READS = 8 };

/* few_rows.cl says what these are. */
typedef struct tiling {
    int threads, sharers, subgroup;
    int64_t rows, each_n, each_k, at_once, splits;
} tiling;

static int64_t tasks_of(const tbi_matmuls *p, const tiling *t) {
    return p->batch * tbi_ceil_div(p->m, t->rows) * tbi_ceil_div(p->n, t->each_n);
}

static int64_t shared_bytes(const tbi_matmuls *p, const tiling *t) {
    return t->rows * t->each_n * (t->threads / t->sharers) * (t->sharers / t->subgroup + 1) *
           tbi_gpu_size_of(tbi_sum_dtype(p->dtype));
}

/* A has `p->m` rows here, also if it is the node's right operand. */
static tiling tiling_of(const tbi_target *target, const tbi_matmuls *p, const tbi_operand *a,
                        const tbi_operand *b) {
    tiling t = {.threads = tbi_gpu_threads(target, MOST_THREADS),
                .rows = tbi_min(p->m, MOST_ROWS),
                .each_n = b->along_k ? tbi_min(p->m > 1 || b->format ? 4 : 2, p->n) : b->width,
                .each_k = b->along_k ? b->width : a->width,
                .splits = 1};
    /* Neighbouring threads should read at least 128 neighbouring bytes. */
    const int64_t side_by_side = tbi_min(128 / (b->width * tbi_gpu_size_of(b->dtype)), 32);
    const int64_t reads = b->along_k ? p->k / t.each_k : p->k, tasks = tasks_of(p, &t);
    const int64_t wanted = (int64_t)target->device->cores * CORE_THREADS;
    const int64_t least = b->along_k ? 32 : 1;
    const int64_t most =
        b->along_k ? t.threads : t.threads / tbi_min(side_by_side, tbi_power_above(tasks));
    t.sharers = (int)tbi_power_below(tbi_min(tbi_min(tbi_max(wanted / tasks, least), most),
                                             p->k / tbi_max(t.each_k, b->along_k ? 1 : 2)));
    while (4 * tasks * t.sharers * t.splits < wanted &&
           reads / (t.sharers * t.splits) > 2 * (int64_t)LEAST_READS)
        t.splits *= 2;
    t.at_once = tbi_power_below(tbi_min(tbi_ceil_div(p->k / t.each_k, t.sharers * t.splits),
                                        LEAST_READS / (t.each_k * t.each_n / b->width)));

    /* Only sums of 32 bits can be shuffled everywhere. */
    const int subgroup = tbi_gpu_subgroup(target);
    const bool shuffles = b->along_k && tb_dtype_size(tbi_sum_dtype(p->dtype)) == 4;
    t.subgroup = shuffles && t.sharers % subgroup == 0 ? subgroup : 1;
    while (t.rows > 1 &&
           shared_bytes(p, &t) > tbi_min(tbi_gpu_shared_bytes(target), MOST_SHARED_BYTES))
        t.rows = tbi_ceil_div(t.rows, 2);
    return t;
}

static tbi_matmuls transposed(tbi_matmuls p) {
    const int64_t rows = p.n;
    p.n = p.m;
    p.m = rows;
    return p;
}

/* Whether it is the columns that are few. */
static bool is_swapped(const tbi_node *node, const tbi_matmuls *greatest) {
    return node->op == OP_MATMUL && greatest->m > MOST_ROWS && greatest->n <= MOST_ROWS;
}

/* It also takes any matmul on a device that is too small for product.cl, but only then. */
static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    const tbi_matmuls p = tbi_greatest_matmuls(target, tbi_matmuls_of(graph, node));
    if (p.m > MOST_ROWS && !is_swapped(node, &p))
        return DBL_MAX;
    const double multiply_adds = (double)(p.batch * p.m * p.n) * (double)p.k;
    const double rate = 0.4 * TBI_GPU_CORE_MULTIPLY_ADDS * target->device->cores;
    /* CUDA's own kernels overlap and merge with their neighbours, so they get what they can take.
     */
    const bool has_rival = target->device->has_mma && tbi_has_matrix_tiles(target, p.multiplied);
    return (has_rival ? 2 : 1) *
           hypot(multiply_adds / rate, tbi_gpu_streaming_cost(target, graph, node));
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_job job = {target, plan, kernel};
    const tbi_matmuls node = tbi_matmuls_of(plan->graph, kernel->anchor);
    const tbi_matmuls top = tbi_greatest_matmuls(target, node);
    const bool swaps = is_swapped(kernel->anchor, &top);
    const tbi_matmuls p = swaps ? transposed(node) : node, greatest = swaps ? transposed(top) : top;
    tbi_operand a, b;
    tbi_matmul_operands(&job, &node, swaps ? &b : &a, swaps ? &a : &b);
    /* Past 64 bytes of A for each, the threads of a subgroup would read too many lines at once. */
    tbi_choose_vectors(&b, tbi_min(64 / tbi_gpu_size_of(a.dtype), 32));
    if (!b.along_k)
        b.width = (int)tbi_min(b.width, greatest.m > 4 ? 4 : 8);
    a.width = tbi_vector_width(&a.view, a.dtype, a.view.shape.rank - 1, b.along_k ? b.width : 4);
    const tiling t = tiling_of(target, &greatest, &a, &b);
    const tbi_splits splits = tbi_plan_splits(&job, &node, t.splits);

    tbi_gpu_source s;
    tbi_begin_matmuls(&s, &job, &node, &splits, 1);
    s.name = tbi_gpu_format(&s, "few_rows_%dx%d_sharers%d", (int)t.rows, (int)t.each_n, t.sharers);
    if (t.subgroup > 1)
        tbi_gpu_use(&s, "subgroup_sum", TB_DTYPE_NONE);
    tbi_add_operand(&s, "A", &a);
    tbi_add_operand(&s, "B", &b);
    tbi_define_index(&s, "A", &a);
    tbi_define_index(&s, "B", &b);
    tbi_gpu_define_size_if(&s, a.varies, "M", p.m);
    tbi_gpu_define_size_if(&s, b.varies, "N", p.n);
    TBI_GPU_DEFINE(&s, {"TRANSPOSED", swaps}, {"ROWS", t.rows}, {"EACH_N", t.each_n},
                   {"EACH_K", t.each_k}, {"SHARERS", t.sharers}, {"SUBGROUP", t.subgroup},
                   {"AT_ONCE", t.at_once});
    const int64_t blocks = tbi_ceil_div(tasks_of(&p, &t), t.threads / t.sharers) * t.splits;
    TBI_TRY(tbi_gpu_launch(&s, "tiles/few_rows.cl", blocks, t.threads));
    return tbi_add_splits(&job, &node, &splits);
}

const tbi_impl tbi_gpu_few_rows = {.name = "matmul_few_rows",
                                   .op = OP_MATMUL,
                                   .epilogue = true,
                                   .cost = cost,
                                   .pack = tbi_pack_tiled_matmul,
                                   .emit = emit,
                                   .narrow = true};
const tbi_impl tbi_gpu_few_rows_blocks = {.name = "blocks_few_rows",
                                          .op = OP_BLOCK_MATMUL,
                                          .epilogue = true,
                                          .cost = cost,
                                          .pack = tbi_pack_block_operands,
                                          .emit = emit};
