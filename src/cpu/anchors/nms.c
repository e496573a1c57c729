/* Non-maximum suppression. A task takes a list's boxes from the best down, and compares each with
 * those that it has kept. It sorts only as far as it gets, since the limit often comes early. */
#include <string.h>

#include "base/deadline.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/anchors/ranking.h"
#include "cpu/simd/reals/reals.h"

enum { SORT_GROWTH = 8 };

typedef struct nms {
    int64_t lists, length, limit;
    tb_dtype dtype;
    tbi_box_form form;
    bool filters;
    tbi_start scores, boxes, box_count, iou_threshold, score_threshold;
    tbi_view score_lists, box_lists; /* from a list's number to its offset */
    int64_t box_step, corner_step;
    int out;
    tbi_scratch ranks, kept;
} nms;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    tbi_widen_nms_operands(graph, operands);
    operands[TBI_DATA] = tbi_with_dense_rows(graph, operands[TBI_DATA],
                                             tbi_node_of(graph, operands[TBI_DATA])->dtype);
}

static void suppress_list(const void *context, int64_t list, int worker) {
    const tbi_step_run *run = context;
    const nms *n = run->state;
    const int64_t size = (int64_t)tb_dtype_size(n->dtype);
    const int64_t given = tbi_scalar_load(TB_I64, tbi_start_in(n->box_count, run->args), 0).i;
    const tbi_line scores = {
        .first = tbi_start_in(n->scores, run->args) + tbi_view_at(&n->score_lists, list) * size,
        .dtype = n->dtype,
        .length = tbi_max(tbi_min(given, n->length), 0),
        .step = 1,
        .descending = true,
        .threshold = n->filters ? tbi_start_in(n->score_threshold, run->args) : NULL};
    const char *boxes = tbi_start_in(n->boxes, run->args) + tbi_view_at(&n->box_lists, list) * size;
    tbi_ranked *room = (tbi_ranked *)tbi_scratch_part(&n->ranks, run->args, worker);
    tbi_kept_boxes kept = {
        tbi_scratch_part(&n->kept, run->args, worker), 0, n->form,
        tbi_scalar_load(n->dtype, tbi_start_in(n->iou_threshold, run->args), 0).f};
    const tbi_real_kernels *kernels = tbi_real_kernels_of(n->dtype);
    int32_t *out = (int32_t *)run->args[n->out] + list * (n->limit + 1);

    for (int64_t done = 0, wanted = 2 * n->limit; kept.count < n->limit; wanted *= SORT_GROWTH) {
        const tbi_ranked *order;
        const int64_t found = tbi_rank(&scores, wanted, room, &order);
        for (; done < found && kept.count < n->limit && (done % 256 || !tbi_is_overdue()); done++)
            if (kernels->keep_box(&kept, boxes + order[done].index * n->box_step * size,
                                  n->corner_step))
                out[kept.count - 1] = (int32_t)order[done].index;
        if (done < wanted)
            break;
    }
    memset(out + kept.count, -1, (size_t)(n->limit - kept.count) * sizeof *out);
    out[n->limit] = (int32_t)kept.count;
}

static void run_nms(const void *state, void *const *args, int threads) {
    const nms *n = state;
    const double cycles = (double)n->lists * ((double)n->length + 200 * (double)n->limit);
    tbi_parallel(tbi_threads_for((int)tbi_min(threads, n->ranks.threads), cycles), n->lists,
                 suppress_list, &(tbi_step_run){state, args});
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    tbi_draft draft = {.plan = plan, .kernel = kernel};
    const tbi_node *node = kernel->anchor;
    const tbi_view *scores = &kernel->operands[TBI_DATA].view;
    const tbi_view *boxes = &kernel->operands[TBI_BOXES].view;
    const int64_t axis = node->shape.rank - 1;
    nms n = {.lists = tbi_shape_span(&node->shape, 0, axis),
             .length = scores->shape.dims[axis],
             .limit = node->shape.dims[axis] - 1,
             .dtype = tbi_operand_dtype(&draft, TBI_DATA),
             .form = (tbi_box_form)node->attr.nms.form,
             .filters = kernel->operand_count > TBI_SCORE_THRESHOLD,
             .score_lists = tbi_view_leading(scores, axis),
             .box_lists = tbi_view_leading(boxes, axis),
             .box_step = boxes->strides[axis],
             .corner_step = boxes->strides[axis + 1]};
    n.scores = tbi_start_of(&draft, TBI_DATA);
    n.boxes = tbi_start_of(&draft, TBI_BOXES);
    n.box_count = tbi_start_of(&draft, TBI_BOX_COUNT);
    n.iou_threshold = tbi_start_of(&draft, TBI_IOU_THRESHOLD);
    if (n.filters)
        n.score_threshold = tbi_start_of(&draft, TBI_SCORE_THRESHOLD);
    n.out = tbi_buffer_slot(&draft, kernel->result);
    const int threads = (int)tbi_min(target->threads, n.lists);
    n.ranks = tbi_scratch_for(&draft, threads,
                              tbi_ranking_room(n.length, n.length) * (int64_t)sizeof(tbi_ranked));
    n.kept =
        tbi_scratch_for(&draft, threads,
                        tbi_round_up(n.limit, TBI_BOX_BLOCK) * 5 * (int64_t)tb_dtype_size(n.dtype));
    return tbi_draft_finish(&draft, "nms", run_nms, &n, sizeof n);
}

const tbi_impl tbi_cpu_nms = {"nms", OP_NMS, false, tbi_cost_of_general, pack, emit};
