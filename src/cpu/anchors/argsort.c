/* The indices that sort each line, or the first of them. */
#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/ranking.h"

typedef struct argsort {
    tbi_along along;
    int64_t wanted;
    tbi_start input;
    tb_dtype dtype;
    bool descending;
    int out;
    tbi_scratch scratch;
} argsort;

static void sort_line(const void *context, int64_t number, int worker) {
    const tbi_step_run *run = context;
    const argsort *a = run->state;
    const int64_t inner = a->along.inner, outer = number / inner, column = number % inner;
    const int64_t start =
        (outer * a->along.length * inner + column) * (int64_t)tb_dtype_size(a->dtype);
    const tbi_line line = {tbi_start_in(a->input, run->args) + start,
                           a->dtype,
                           a->along.length,
                           inner,
                           a->descending,
                           NULL};
    const tbi_ranked *order;
    tbi_rank(&line, a->wanted, (tbi_ranked *)tbi_scratch_part(&a->scratch, run->args, worker),
             &order);
    int64_t *out = (int64_t *)run->args[a->out] + outer * a->wanted * inner + column;
    for (int64_t i = 0; i < a->wanted; i++)
        out[i * inner] = order[i].index;
}

static void run_argsort(const void *state, void *const *args, int threads) {
    const argsort *a = state;
    const int64_t lines = a->along.outer * a->along.inner;
    const double cycles = (double)lines * ((double)a->along.length + 40 * (double)a->wanted);
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, a->scratch.threads), cycles), lines,
                 sort_line, &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    const int64_t axis = node->attr.along.axis;
    argsort a = {.along = tbi_along_axis(&kernel->operands[TBI_DATA].view.shape, axis),
                 .wanted = node->shape.dims[axis],
                 .input = tbi_start_of(&draft, TBI_DATA),
                 .dtype = tbi_operand_dtype(&draft, TBI_DATA),
                 .descending = node->attr.along.descending};
    a.out = tbi_buffer_slot(&draft, kernel->result);
    int threads = (int)tbi_min(target->threads, a.along.outer * a.along.inner);
    a.scratch = tbi_scratch_for(
        &draft, threads, tbi_ranking_room(a.along.length, a.wanted) * (int64_t)sizeof(tbi_ranked));
    return tbi_draft_finish(&draft, "argsort", run_argsort, &a, sizeof a);
}

const tbi_impl tbi_cpu_argsort = {"argsort",           OP_ARGSORT,     false,
                                  tbi_cost_of_general, tbi_pack_dense, emit};
