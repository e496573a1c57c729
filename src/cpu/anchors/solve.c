/* Determinants and linear systems. A task takes whole matrices. */
#include <string.h>

#include "base/deadline.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/simd/reals/reals.h"

enum { TASK_ELEMENTS = 4096, QUICK_ROWS = 64 /* too few to look at the clock for */ };

typedef struct solve {
    int64_t matrices, rows, width, each; /* `each` is the matrices of a task */
    bool triangular;
    tb_dtype dtype;
    tbi_start input;
    int out;
    tbi_scratch copy;
} solve;

static bool goes_on(const solve *s) {
    return s->rows <= QUICK_ROWS || !tbi_is_overdue();
}

static void solve_some(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const solve *s = run->state;
    const tbi_real_kernels *kernels = tbi_real_kernels_of(s->dtype);
    const int64_t size = (int64_t)tb_dtype_size(s->dtype), rows = s->rows, sides = s->width - rows;
    const int64_t bytes = rows * s->width * size, diagonal_step = (s->width + 1) * size;
    char *a = tbi_scratch_part(&s->copy, run->args, worker), *out = run->args[s->out];
    for (int64_t m = task * s->each; m < tbi_min((task + 1) * s->each, s->matrices); m++) {
        memcpy(a, tbi_start_in(s->input, run->args) + m * bytes, (size_t)bytes);
        for (int64_t k = 0; !s->triangular && k < rows - 1 && goes_on(s); k++)
            kernels->clear_column(a + k * diagonal_step, rows - k, s->width - k, s->width);
        for (int64_t k = rows - 1; k >= 0 && goes_on(s); k--)
            kernels->substitute_row(a + k * diagonal_step, rows - 1 - k, sides,
                                    out + (m * rows + k) * (1 + sides) * size);
    }
}

static void run_solve(const void *state, void *const *args, int threads) {
    const solve *s = state;
    const double cycles = (double)(s->matrices * s->rows * s->width) * (8 + (double)s->rows / 8);
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, s->copy.threads), cycles),
                 tbi_ceil_div(s->matrices, s->each), solve_some, &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const int64_t *dims = kernel->operands[TBI_DATA].view.shape.dims;
    solve s = {.matrices = dims[0],
               .rows = dims[1],
               .width = dims[2],
               .each = tbi_ceil_div(TASK_ELEMENTS, dims[1] * dims[2]),
               .triangular = kernel->anchor->attr.solve.triangular,
               .dtype = kernel->anchor->dtype,
               .input = tbi_start_of(&draft, TBI_DATA)};
    s.out = tbi_buffer_slot(&draft, kernel->result);
    s.copy = tbi_scratch_for(&draft, (int)tbi_min(target->threads, s.matrices),
                             s.rows * s.width * (int64_t)tb_dtype_size(s.dtype));
    return tbi_draft_finish(&draft, "solve", run_solve, &s, sizeof s);
}

const tbi_impl tbi_cpu_solve = {"solve",        OP_SOLVE, false, tbi_cost_of_general,
                                tbi_pack_dense, emit};
