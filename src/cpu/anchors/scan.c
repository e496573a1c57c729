/* Running reductions. A task takes whole lines, so that the order of a sum never changes. */
#include <math.h>
#include <string.h>

#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/epilogue.h"

enum { BLOCK = 1024, BAND = 256 };

/* Scans `count` elements on from `*carry`, and leaves the last result there. */
typedef void (*line_scan)(int64_t count, void *out, const void *in, void *carry);

#define LINE_SCAN(name, type, expression)                                     \
    static void name(int64_t count, void *out, const void *in, void *carry) { \
        type a;                                                               \
        memcpy(&a, carry, sizeof a);                                          \
        for (int64_t i = 0; i < count; i++) {                                 \
            type b = ((const type *)in)[i];                                   \
            ((type *)out)[i] = a = (expression);                              \
        }                                                                     \
        memcpy(carry, &a, sizeof a);                                          \
    }

LINE_SCAN(sum_f32, float, a + b)
LINE_SCAN(sum_f64, double, a + b)
LINE_SCAN(sum_32, uint32_t, a + b)
LINE_SCAN(sum_64, uint64_t, a + b)
LINE_SCAN(max_f32, float, a > b || isnan(a) ? a : b)
LINE_SCAN(min_f32, float, a < b || isnan(a) ? a : b)
LINE_SCAN(max_i64, int64_t, tbi_max(a, b))

/* These scans along a contiguous axis are common enough for loops of their own. */
static const line_scan line_scans[TB_MIN + 1][TBI_DTYPE_COUNT] = {
    [TB_SUM] = {[TB_F32] = sum_f32,
                [TB_F64] = sum_f64,
                [TB_U32] = sum_32,
                [TB_I32] = sum_32,
                [TB_U64] = sum_64,
                [TB_I64] = sum_64},
    [TB_MAX] = {[TB_F32] = max_f32, [TB_I64] = max_i64},
    [TB_MIN] = {[TB_F32] = min_f32}};

typedef struct scan {
    tbi_along along;
    tbi_start input;
    int64_t size, band, bands;
    tbi_routine join;
    line_scan line; /* optional */
    uint64_t identity;
    tbi_epilogue epilogue;
} scan;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, operands[TBI_DATA])->dtype);
    operands[TBI_DATA] = tbi_dense(graph, tbi_cast(graph, operands[TBI_DATA], dtype));
}

static void scan_band(const void *context, int64_t task, int worker) {
    (void)worker;
    const tbi_step_run *run = context;
    const scan *s = run->state;
    uint64_t values[BLOCK], carry[BAND];
    tbi_result_block block = {.column = task % s->bands * s->band, .buffer = values};
    block.columns = tbi_min(s->band, s->along.inner - block.column);
    int64_t bytes = block.columns * s->size, pitch = s->along.inner * s->size;
    for (int64_t c = 0; c < block.columns; c++)
        memcpy((char *)carry + c * s->size, &s->identity, (size_t)s->size);
    for (int64_t done = 0; done < s->along.length; done += block.rows) {
        block.row = task / s->bands * s->along.length + done;
        block.rows = tbi_min(BLOCK / block.columns, s->along.length - done);
        const char *in =
            tbi_start_in(s->input, run->args) + block.row * pitch + block.column * s->size;
        if (s->line) {
            s->line(block.rows, values, in, carry);
        } else {
            const void *before = carry;
            for (int64_t r = 0; r < block.rows; r++) {
                char *out = (char *)values + r * bytes;
                tbi_apply(s->join, block.columns, out, before, in + r * pitch);
                before = out;
            }
            memcpy(carry, before, (size_t)bytes);
        }
        tbi_epilogue_finish(&s->epilogue, run->args, &block);
    }
}

static void run_scan(const void *state, void *const *args, int threads) {
    const scan *s = state;
    double cycles = (double)(s->along.outer * s->along.length * s->along.inner);
    tbi_parallel(tbi_threads_for(threads, cycles), s->along.outer * s->bands, scan_band,
                 &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    (void)target;
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    tb_dtype dtype = tbi_operand_dtype(&draft, TBI_DATA);
    tb_reduce_op op = (tb_reduce_op)node->attr.along.op;
    scan s = {.along = tbi_along_axis(&node->shape, node->attr.along.axis),
              .input = tbi_start_of(&draft, TBI_DATA),
              .size = (int64_t)tb_dtype_size(dtype),
              .join = tbi_routine_of(tbi_op_of_reduction(op), dtype)};
    s.band = tbi_min(s.along.inner, BAND);
    s.bands = tbi_ceil_div(s.along.inner, s.band);
    s.line = s.along.inner == 1 ? line_scans[op][dtype] : NULL;
    tbi_scalar_store(dtype, &s.identity, 0, tbi_reduce_identity(op, dtype));
    TBI_TRY(tbi_epilogue_compile(&draft, s.along.inner, false, &s.epilogue));
    return tbi_draft_finish(&draft, "scan", run_scan, &s, sizeof s);
}

const tbi_impl tbi_cpu_scan = {"scan", OP_SCAN, true, tbi_cost_of_general, pack, emit};
