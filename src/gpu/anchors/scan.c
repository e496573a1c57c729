/* Running sums, products and extremes. */
#include "gpu/anchors/anchors.h"

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    tbi_along axis = tbi_along_axis(&node->shape, node->attr.along.axis);
    int64_t lines = axis.outer * axis.inner, cores = target->device->cores;
    int64_t size = tbi_gpu_size_of(node->dtype);
    int64_t run = tbi_min(4, 16 / size); /* neighbours that a thread scans by itself */
    int threads = tbi_gpu_threads(target, 256);
    int64_t across = tbi_min(tbi_min(tbi_power_above(axis.inner), 32), threads);
    int64_t team = tbi_min(tbi_power_above(tbi_ceil_div(axis.length, run)), threads / across);
    while (across > 1 && team > 1 && tbi_range_top(target, lines) * team > cores * 2048)
        team /= 2;
    int64_t blocks = tbi_ceil_div(lines, threads / team);

    /* Few long lines are split: one launch totals each part, and the next starts from those. */
    int64_t trips = tbi_ceil_div(axis.length, team * run), splits = 1;
    if (trips > 4 && blocks < 2 * cores) {
        int64_t each = tbi_ceil_div(trips, 8 * cores / blocks);
        splits = tbi_ceil_div(trips, each);
        trips = each;
    }
    int partials = splits == 1
                       ? -1
                       : tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH,
                                             tbi_compute_dtype(node->dtype), lines * splits);

    const tbi_view *view = &kernel->operands[TBI_DATA].view;
    bool packed = axis.inner == 1 && axis.length % run == 0 && tbi_view_is_dense(view) &&
                  view->offset % run == 0;
    for (int scans = splits == 1; scans <= 1; scans++) {
        tbi_gpu_source s;
        tbi_gpu_begin(&s, target, plan, kernel, scans ? "scan" : "scan_totals");
        tbi_gpu_open(&s);
        tbi_gpu_strided_operand(&s, "x", TBI_DATA);
        if (scans)
            tbi_gpu_buffer(&s, "result", kernel->result, 0, true);
        if (splits > 1)
            tbi_gpu_buffer(&s, "partials", partials, 0, !scans);
        tbi_gpu_combiner(&s, "join", (tb_reduce_op)node->attr.along.op, node->dtype);
        tbi_gpu_print(&s, "typedef %s piece;\n", tbi_gpu_piece_type(run * size));
        tbi_gpu_define_size(&s, "LINES", lines);
        tbi_gpu_define_size(&s, "LENGTH", axis.length);
        tbi_gpu_define_size_if(&s, axis.inner > 1, "INNER", axis.inner);
        tbi_gpu_define_size(&s, "TRIPS", trips);
        tbi_gpu_define_size_if(&s, splits > 1, "SPLITS", splits);
        TBI_GPU_DEFINE(&s, {"SCANS", scans}, {"PACKED", packed}, {"RUN", run}, {"ACROSS", across},
                       {"TEAM", team}, {"IS_SPLIT", splits > 1},
                       {"WARP", tbi_gpu_subgroup(target)});
        TBI_TRY(tbi_gpu_launch(&s, "kernels/scan.cl", blocks * splits, threads));
    }
    return TB_OK;
}

const tbi_impl tbi_gpu_scan = {"scan", OP_SCAN, false, tbi_gpu_streaming_cost, NULL, emit};
