/* The FFT (graph/fft.h). A task takes as many columns of one pass as a vector has lanes. */
#include "graph/fft.h"

#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/simd/reals/reals.h"

enum {
    ROOM_BYTES = 256 << 10, /* of a task's vectors, which should stay in L2 */
    LEAST_SPLIT = 256       /* points, for fewer lines than lanes */
};

typedef struct fft {
    int64_t lines, points;
    bool inverse, real, tapered;
    double scale;
    tb_dtype dtype;
    tbi_fft_passes passes;
    tbi_start input, roots, taper;
    tbi_view input_lines, dense_lines;
    int64_t point_step, part_step;
    int out, between[2]; /* the passes before the last write to those in turn */
    tbi_scratch room;
} fft;

typedef struct pass_run {
    const fft *f;
    void *const *args;
    const tbi_real_kernels *kernels;
    tbi_fft_pass pass;
    const char *in;
    const tbi_view *in_lines; /* from a line's number to its offset */
    char *out;
    int64_t out_pitch; /* in bytes */
} pass_run;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target;
    tbi_pack_fft(graph, attr, operands);
}

static void finish_line(const void *context, int64_t line, int worker) {
    (void)worker;
    const pass_run *run = context;
    run->kernels->fft_to_bins(run->out + line * run->out_pitch, run->f->points, run->pass.roots);
}

static bool gives_bins(const fft *f) {
    return f->real && !f->inverse;
}

static void transform_columns(const void *context, int64_t task, int worker) {
    const pass_run *run = context;
    const fft *f = run->f;
    const int64_t first = task * run->kernels->lanes, each = f->points / run->pass.size;
    const int64_t count = tbi_min(run->kernels->lanes, f->lines * each - first);
    const int64_t size = (int64_t)tb_dtype_size(f->dtype);
    tbi_fft_column columns[TBI_MOST_LANES];
    for (int64_t i = 0; i < count; i++) {
        const int64_t line = (first + i) / each;
        columns[i] = (tbi_fft_column){run->in + tbi_view_at(run->in_lines, line) * size,
                                      run->out + line * run->out_pitch, (first + i) % each};
    }
    run->kernels->fft_columns(&run->pass, count, columns,
                              tbi_scratch_part(&f->room, run->args, worker));
    /* After a lone pass the columns are whole lines, and still in the cache. */
    for (int64_t i = 0; gives_bins(f) && f->passes.count == 1 && i < count; i++)
        finish_line(run, first + i, worker);
}

static void run_fft(const void *state, void *const *args, int threads) {
    const fft *f = state;
    pass_run run = {f,
                    args,
                    tbi_real_kernels_of(f->dtype),
                    .pass = {.points = f->points,
                             .span = 1,
                             .roots = tbi_start_in(f->roots, args),
                             .turn = f->points * (f->real ? 2 : 1),
                             .point_step = f->point_step,
                             .part_step = f->part_step,
                             .taper = f->tapered ? tbi_start_in(f->taper, args) : NULL,
                             .from_bins = f->real && f->inverse,
                             .conjugates = f->inverse},
                    .in = tbi_start_in(f->input, args),
                    .in_lines = &f->input_lines};
    tbi_fft_pass *p = &run.pass;
    threads = tbi_threads_for((int)tbi_min(threads, f->room.threads),
                              15.0 * (double)(f->lines * f->points));
    for (int i = 0; i < f->passes.count; i++) {
        const bool last = i == f->passes.count - 1;
        p->size = f->passes.sizes[i];
        run.out = args[last ? f->out : f->between[i % 2]];
        run.out_pitch =
            2 * (f->points + (last && gives_bins(f))) * (int64_t)tb_dtype_size(f->dtype);
        p->scales[0] = !last ? 1 : gives_bins(f) ? f->scale / 2 : f->scale;
        p->scales[1] = last && f->inverse ? -p->scales[0] : p->scales[0];
        tbi_parallel(threads, tbi_ceil_div(f->lines * (f->points / p->size), run.kernels->lanes),
                     transform_columns, &run);
        p->span *= p->size;
        run.in = run.out;
        run.in_lines = &f->dense_lines;
        p->point_step = 2;
        p->part_step = 1;
        p->taper = NULL;
        p->from_bins = p->conjugates = false;
    }
    if (gives_bins(f) && f->passes.count > 1)
        tbi_parallel(threads, f->lines, finish_line, &run);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    const tbi_view *x = &kernel->operands[TBI_DATA].view;
    const int64_t axis = node->shape.rank - 2, lanes = tbi_real_kernels_of(node->dtype)->lanes;
    fft f = {.lines = tbi_shape_span(&node->shape, 0, axis),
             .points = tbi_fft_points(node),
             .inverse = node->attr.fft.inverse,
             .real = node->attr.fft.real,
             .tapered = kernel->operand_count > TBI_TAPER,
             .scale = node->attr.fft.scale,
             .dtype = node->dtype,
             .input_lines = tbi_view_leading(x, axis),
             .point_step = x->strides[axis],
             .part_step = x->strides[axis + 1]};
    f.dense_lines = (tbi_view){{1, {f.lines}}, {2 * f.points}, 0};
    const int64_t vector = lanes * (int64_t)tb_dtype_size(f.dtype);
    int64_t most = ROOM_BYTES / (4 * vector);
    /* Two passes have enough columns for the lanes that few lines would leave idle. */
    if (2 * f.lines < lanes && f.points >= LEAST_SPLIT)
        most = tbi_min(most, f.points / 2);
    f.passes = tbi_fft_passes_of(f.points, most);
    f.input = tbi_start_of(&draft, TBI_DATA);
    f.roots = tbi_start_of(&draft, TBI_ROOTS);
    if (f.tapered)
        f.taper = tbi_start_of(&draft, TBI_TAPER);
    f.out = tbi_buffer_slot(&draft, kernel->result);
    for (int i = 0; i < 2 && i < f.passes.count - 1; i++)
        f.between[i] = tbi_buffer_slot(
            &draft, tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, f.dtype, 2 * f.lines * f.points));
    f.room = tbi_scratch_for(&draft, target->threads, (4 * tbi_min(most, f.points) + 8) * vector);
    return tbi_draft_finish(&draft, "fft", run_fft, &f, sizeof f);
}

const tbi_impl tbi_cpu_fft = {"fft", OP_FFT, false, tbi_cost_of_general, pack, emit};
