/* Non-maximum suppression: a sort, and then the rounds of kernels/nms.cl. */
#include "gpu/anchors/anchors.h"
#include "graph/detection.h"

enum {
    MOST_ROUNDS = 32,
    LEAST_ROUND = 512, /* boxes */
    SHARES = 8,
    /* Up to this many pairs of a box and a kept one, the list's own block is quick enough. */
    MOST_PAIRS_ALONE = 1 << 21
};

typedef struct nms {
    const tbi_target *target;
    tbi_plan *plan;
    const tbi_kernel *kernel;
    int64_t axis, lists, length, limit;
    int order, counts;
} nms;

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *operands) {
    (void)target, (void)attr;
    tbi_widen_nms_operands(graph, operands);
}

/* Declares `name`(list), the offset of a list, and the step within it. */
static void define_lists(tbi_gpu_source *s, const nms *n, int role, const char *name,
                         const char *step) {
    const tbi_view *view = &n->kernel->operands[role].view, lists = tbi_view_leading(view, n->axis);
    tbi_gpu_map(s, name, &lists);
    tbi_gpu_define_size(s, step, view->strides[n->axis]);
}

static tb_status launch(const nms *n, bool strikes, int64_t first, int64_t end, int threads) {
    const tbi_kernel *kernel = n->kernel;
    const int64_t form = kernel->anchor->attr.nms.form;
    const bool filters = kernel->operand_count > TBI_SCORE_THRESHOLD;
    const tb_dtype dtype = n->plan->buffers.items[kernel->operands[TBI_BOXES].buffer].dtype;
    tbi_gpu_source s;
    tbi_gpu_begin(&s, n->target, n->plan, kernel, strikes ? "nms_strike" : "nms");
    tbi_gpu_open(&s);
    tbi_gpu_define_real(&s, dtype);
    tbi_gpu_operand(&s, "scores", TBI_DATA);
    tbi_gpu_operand(&s, "boxes", TBI_BOXES);
    tbi_gpu_operand(&s, "box_count", TBI_BOX_COUNT);
    tbi_gpu_operand(&s, "iou_threshold", TBI_IOU_THRESHOLD);
    if (filters)
        tbi_gpu_operand(&s, "score_threshold", TBI_SCORE_THRESHOLD);
    tbi_gpu_buffer(&s, "order", n->order, 0, strikes);
    tbi_gpu_buffer(&s, "counts", n->counts, 0, !strikes);
    tbi_gpu_buffer(&s, "result", kernel->result, 0, !strikes);
    /* As arguments, so that the rounds share their source. */
    tbi_gpu_print(&s, "#define FIRST (tb_index)%s\n", tbi_gpu_argument(&s, first));
    tbi_gpu_print(&s, "#define END (tb_index)%s\n", tbi_gpu_argument(&s, end));
    define_lists(&s, n, TBI_DATA, "score_list", "SCORE_STEP");
    define_lists(&s, n, TBI_BOXES, "box_list", "BOX_STEP");
    tbi_gpu_define_size(&s, "CORNER_STEP", kernel->operands[TBI_BOXES].view.strides[n->axis + 1]);
    tbi_gpu_define_size(&s, "LENGTH", n->length);
    tbi_gpu_define_size(&s, "LIMIT", n->limit);
    TBI_GPU_DEFINE(&s, {"STRIKES", strikes}, {"SHARES", SHARES}, {"FILTERS", filters},
                   {"UNORDERED", form == TBI_ANY_CORNERS},
                   {"CENTRED", form == TBI_CENTRE_AND_SIZE});
    const int64_t blocks = strikes ? SHARES * tbi_ceil_div(n->length - end, threads) : 1;
    return tbi_gpu_launch(&s, "kernels/nms.cl", n->lists * blocks, threads);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_shape *shape = &kernel->anchor->shape;
    nms n = {target, plan, kernel, .axis = shape->rank - 1};
    n.lists = tbi_shape_span(shape, 0, n.axis);
    n.length = kernel->operands[TBI_DATA].view.shape.dims[n.axis];
    n.limit = shape->dims[n.axis] - 1;
    n.order = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, TB_I64, n.lists * n.length);
    n.counts = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, TB_I32, 2 * n.lists);
    const tbi_gpu_sorting sorting = {.operand = TBI_DATA,
                                     .axis = n.axis,
                                     .descending = true,
                                     .wanted = n.length,
                                     .order = n.order};
    TBI_TRY(tbi_gpu_sort(target, plan, kernel, &sorting));

    const int threads = tbi_gpu_threads(target, 256);
    const int64_t rounds = tbi_min(tbi_ceil_div(n.length * n.limit, MOST_PAIRS_ALONE), MOST_ROUNDS);
    const int64_t each =
        tbi_round_up(tbi_max(tbi_ceil_div(n.length, rounds), LEAST_ROUND), threads);
    for (int64_t first = 0; first < n.length; first += each) {
        const int64_t end = tbi_min(first + each, n.length);
        TBI_TRY(launch(&n, false, first, end, threads));
        if (end < n.length)
            TBI_TRY(launch(&n, true, first, end, threads));
    }
    return TB_OK;
}

const tbi_impl tbi_gpu_nms = {"nms", OP_NMS, false, tbi_gpu_streaming_cost, pack, emit};
