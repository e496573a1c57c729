/* RoiAlign and RoiPool. A task pools a band of channels for all bins of one box. */
#include <math.h>
#include <stdalign.h>

#include "base/deadline.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/epilogue.h"
#include "cpu/simd/reals/reals.h"

enum { BAND = 256, BLOCK_BYTES = 16 << 10 };

typedef struct roi {
    tbi_roi_geometry geometry;
    int64_t boxes_count, channels, bands;
    tb_dtype dtype;
    tbi_start data, boxes, pictures;
    tbi_epilogue epilogue;
} roi;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    const tb_dtype dtype = tbi_compute_dtype(tbi_node_of(graph, operands[TBI_DATA])->dtype);
    operands[TBI_DATA] = tbi_cast(graph, operands[TBI_DATA], dtype);
    operands[TBI_BOXES] = tbi_cast(graph, operands[TBI_BOXES], dtype);
    tbi_pack_dense(target, graph, attr, operands);
}

static void fill(const roi *r, void *totals, int64_t count, double value) {
    for (int64_t c = 0; r->dtype == TB_F32 && c < count; c++)
        ((float *)totals)[c] = (float)value;
    for (int64_t c = 0; r->dtype == TB_F64 && c < count; c++)
        ((double *)totals)[c] = value;
}

/* Whether the bin has a point that reads zeros, or no point at all. Points lie in a row, so the two
 * at its ends tell. */
static bool reaches_outside(const tbi_bin_side *side) {
    return !side->count || (double)side->count < side->points ||
           !tbi_taps_of_point(side, 0).count || !tbi_taps_of_point(side, side->count - 1).count;
}

/* `picture` points at the band's first channel. */
static void pool_bin(const roi *r, const char *picture, const tbi_bin_side *down,
                     const tbi_bin_side *across, int64_t channels, void *totals) {
    const tbi_real_kernels *kernels = tbi_real_kernels_of(r->dtype);
    const int64_t pixel = r->channels * (int64_t)tb_dtype_size(r->dtype);
    const bool greatest = r->geometry.options.mode != TBI_ROI_ALIGN;
    const double share = greatest ? 1 : 1 / (down->points * across->points);
    fill(r, totals, channels,
         greatest && !reaches_outside(down) && !reaches_outside(across) ? -INFINITY : 0);
    for (int64_t i = 0; i < down->count && (i % 64 < 63 || !tbi_is_overdue()); i++) {
        const tbi_point_taps rows = tbi_taps_of_point(down, i);
        for (int64_t j = 0; rows.count && j < across->count; j++) {
            const tbi_point_taps columns = tbi_taps_of_point(across, j);
            const int taps = rows.count * columns.count;
            const void *pixels[4];
            double weights[4];
            for (int t = 0; t < taps; t++) {
                pixels[t] = picture + (rows.at[t / 2] * across->size + columns.at[t % 2]) * pixel;
                weights[t] = rows.weight[t / 2] * columns.weight[t % 2] * share;
            }
            if (taps)
                kernels->blend(channels, totals, taps, pixels, weights, greatest);
        }
    }
}

static void pool_box(const void *context, int64_t task, int worker) {
    (void)worker;
    const tbi_step_run *run = context;
    const roi *r = run->state;
    const tbi_roi_geometry *g = &r->geometry;
    const int64_t number = task / r->bands, size = (int64_t)tb_dtype_size(r->dtype);
    const int64_t width = g->options.width, bins = g->options.height * width;
    alignas(64) char totals[BLOCK_BYTES];
    tbi_result_block block = {.column = task % r->bands * BAND, .buffer = totals};
    block.columns = tbi_min(BAND, r->channels - block.column);
    double box[4];
    for (int i = 0; i < 4; i++)
        box[i] = tbi_scalar_load(r->dtype, tbi_start_in(r->boxes, run->args), 4 * number + i).f;
    const int64_t given = tbi_scalar_load(TB_I64, tbi_start_in(r->pictures, run->args), number).i;
    const char *picture = tbi_start_in(r->data, run->args) +
                          (tbi_first_pixel(g, given) * r->channels + block.column) * size;
    for (int64_t done = 0; done < bins && !tbi_is_overdue(); done += block.rows) {
        block.row = number * bins + done;
        block.rows = tbi_min(BLOCK_BYTES / (block.columns * size), bins - done);
        for (int64_t i = 0; i < block.rows; i++) {
            const tbi_bin_side down = tbi_bin_side_of(g, box, 0, (done + i) / width);
            const tbi_bin_side across = tbi_bin_side_of(g, box, 1, (done + i) % width);
            pool_bin(r, picture, &down, &across, block.columns, totals + i * block.columns * size);
        }
        tbi_epilogue_finish(&r->epilogue, run->args, &block);
    }
}

static void run_roi(const void *state, void *const *args, int threads) {
    const roi *r = state;
    const tbi_roi_options *options = &r->geometry.options;
    const double bins = (double)(r->boxes_count * options->height * options->width);
    tbi_parallel(tbi_threads_for(threads, bins * (double)(200 + 4 * r->channels)),
                 r->boxes_count * r->bands, pool_box, &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    (void)target;
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    roi r = {.geometry = tbi_roi_geometry_of(node, &kernel->operands[TBI_DATA].view.shape),
             .boxes_count = node->shape.dims[0],
             .channels = node->shape.dims[3],
             .bands = tbi_ceil_div(node->shape.dims[3], BAND),
             .dtype = tbi_operand_dtype(&draft, TBI_DATA)};
    r.data = tbi_start_of(&draft, TBI_DATA);
    r.boxes = tbi_start_of(&draft, TBI_BOXES);
    r.pictures = tbi_start_of(&draft, TBI_PICTURES);
    TBI_TRY(tbi_epilogue_compile(&draft, r.channels, false, &r.epilogue));
    return tbi_draft_finish(&draft, "roi", run_roi, &r, sizeof r);
}

const tbi_impl tbi_cpu_roi = {"roi", OP_ROI, true, tbi_cost_of_general, pack, emit};
