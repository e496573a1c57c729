#include "gpu/mask.h"

#include "gpu/indexing.h"
#include "graph/attention.h"

/* With no more keys than this, a kernel has no tile to skip. */
enum { FEW_KEYS = 128, BOUNDED_ROWS = 64 };
/* A key this far under another of its row has no weight, unless their scores are as far apart. */
static const double FAR_BELOW_IN_HALVES = -32768, FAR_BELOW_IN_FLOATS = -1e38;

static bool split_mask(const tbi_view *view, const tbi_attr *a, tbi_view *heads, tbi_view *plane) {
    const tbi_shape shape = TBI_SHAPE(a->attention.queries, a->attention.keys);
    tbi_view flat;
    return tbi_view_split(view, a->attention.queries * a->attention.keys, heads, &flat) &&
           heads->shape.rank + 2 <= TBI_MAX_RANK && tbi_view_reshape(&flat, &shape, plane);
}

/* The matrices that differ, as [matrices, queries or 1, keys]. `heads` says how they repeat. */
static tb_value distinct_part(tb_graph *g, const tbi_attr *a, tb_value mask, tbi_view *heads) {
    tbi_view view, plane = {0};
    tb_value source = tbi_source(g, mask, &view);
    /* A mask that repeats in a way that two axes cannot express is read as it was, not copied. */
    tb_value copied = tbi_node_of(g, source)->op == OP_COPY && tbi_is_dense(g, mask)
                          ? tbi_node_of(g, source)->inputs[0]
                          : mask;
    source = tbi_source(g, copied, &view);
    if (!split_mask(&view, a, heads, &plane)) {
        source = tbi_source(g, mask, &view);
        split_mask(&view, a, heads, &plane);
    }
    int64_t rows = plane.strides[0] ? a->attention.queries : 1;
    view = *heads;
    for (int i = 0; i < view.shape.rank; i++)
        view.shape.dims[i] = view.strides[i] ? view.shape.dims[i] : 1;
    int64_t matrices = tbi_shape_count(&view.shape);
    for (int i = 0; i < 2; i++) {
        view.strides[view.shape.rank] = plane.strides[i];
        view.shape.dims[view.shape.rank++] = i ? a->attention.keys : rows;
    }
    return tbi_reshape(g, tbi_view_of(g, source, &view),
                       TBI_SHAPE(matrices, rows, a->attention.keys));
}

/* Dense [matrices, rows, columns], repeated for each head. */
static tb_value for_each_head(tb_graph *g, tb_value x, const tbi_view *heads) {
    const int64_t *dims = tbi_node_of(g, x)->shape.dims;
    tbi_view view = {.shape = heads->shape};
    int64_t rank = view.shape.rank, pitch = dims[1] * dims[2];
    for (int64_t i = rank - 1; i >= 0; i--) {
        view.strides[i] = heads->strides[i] ? pitch : 0;
        pitch *= heads->strides[i] ? view.shape.dims[i] : 1;
    }
    for (int i = 1; i < 3; i++) {
        view.strides[view.shape.rank] = i == 1 ? dims[2] : 1;
        view.shape.dims[view.shape.rank++] = dims[i];
    }
    return tbi_view_of(g, tbi_dense(g, x), &view);
}

/* For each row, the most of `places` where `passed` is false, or zero. */
static tb_value furthest(tb_graph *g, tb_value passed, tb_value places) {
    const tbi_shape *shape = &tbi_node_of(g, passed)->shape;
    tb_value zero = tbi_expand(g, tbi_number(g, TB_I32, (tbi_scalar){0}, false), shape);
    places = tbi_scalar_op(g, OP_WHERE, TB_I32, passed, zero, tbi_expand(g, places, shape));
    return tbi_reduce(g, TB_MAX, TB_I32, places, 1 << 2);
}

static tb_value bounds_of(tb_graph *g, tb_value mask, double far_below) {
    const tbi_shape shape = tbi_node_of(g, mask)->shape;
    const int64_t keys = shape.dims[2], groups = tbi_ceil_div(shape.dims[1], BOUNDED_ROWS);
    tb_value peak = tbi_expand(g, tbi_reduce(g, TB_MAX, TB_F32, mask, 1 << 2), &shape);
    tb_value gap = tbi_scalar_op(g, OP_SUB, TB_F32, mask, peak, TB_NO_VALUE);
    tb_value far =
        tbi_scalar_op(g, OP_LE, TB_BOOL, gap, tbi_number_like(g, gap, far_below), TB_NO_VALUE);
    tb_value zero =
        tbi_scalar_op(g, OP_EQ, TB_BOOL, mask, tbi_number_like(g, mask, 0), TB_NO_VALUE);
    tb_value counts = tbi_cast(g, tbi_iota(g, keys + 1), TB_I32);
    tb_value both[] = {furthest(g, far, tbi_dense(g, tbi_slice(g, counts, 0, 1, keys, 1))),
                       furthest(g, zero, tbi_dense(g, tbi_slice(g, counts, 0, keys, keys, -1)))};
    tb_value rows = tbi_concat(g, TB_I32, 2, both, 2);
    if (shape.dims[1] == 1)
        return rows;
    rows = tbi_reshape(g, tbi_pad_to(g, rows, 1, groups * BOUNDED_ROWS),
                       TBI_SHAPE(shape.dims[0] * groups, BOUNDED_ROWS, 2));
    return tbi_reshape(g, tbi_reduce(g, TB_MAX, TB_I32, rows, 1 << 1),
                       TBI_SHAPE(shape.dims[0], groups, 2));
}

void tbi_pack_mask(tb_graph *g, tbi_attr *a, tb_value *operands, bool can_skip) {
    tbi_view heads;
    tb_value mask = distinct_part(g, a, operands[TBI_MASK], &heads);
    const tbi_node *node = tbi_node_of(g, mask);
    if (!mask)
        return;
    int64_t piece = 16 / (int64_t)tb_dtype_size(node->dtype);
    operands[TBI_MASK] =
        for_each_head(g, tbi_pad_to(g, mask, 2, tbi_round_up(a->attention.keys, piece)), &heads);
    /* A mask that differs in every head is a bias, and one more pass over it would find nothing. */
    bool shared = node->shape.dims[0] < a->attention.batch * a->attention.heads;
    /* A length or a window says which keys matter by itself,
     * and may hide the very key that the bounds compare the others with. */
    const bool halves = tbi_is_half(tbi_node_of(g, operands[TBI_QUERIES])->dtype);
    tbi_attention_attr *attention = &a->attention;
    if (can_skip && attention->keys > FEW_KEYS && (shared || node->constant) &&
        !tbi_attention_has(attention, TBI_LENGTHS) && !attention->window) {
        attention->roles |= 1 << TBI_KEY_BOUNDS;
        operands[tbi_attention_place(attention, TBI_KEY_BOUNDS)] = for_each_head(
            g, bounds_of(g, mask, halves ? FAR_BELOW_IN_HALVES : FAR_BELOW_IN_FLOATS), &heads);
    }
}

tbi_mask tbi_mask_of(const tbi_job *job) {
    const tbi_attention_attr *a = &job->kernel->anchor->attr.attention;
    if (!tbi_attention_has(a, TBI_MASK))
        return (tbi_mask){0};
    const tbi_access *access = &job->kernel->operands[TBI_MASK];
    const tbi_buffer *buffer = &job->plan->buffers.items[access->buffer];
    const int64_t *plane = access->view.shape.dims + access->view.shape.rank - 2;
    return (tbi_mask){.dtype = buffer->dtype,
                      .matrices = buffer->count / (plane[0] * plane[1]),
                      .rows = plane[0],
                      .pitch = plane[1],
                      .bounded = tbi_attention_has(a, TBI_KEY_BOUNDS)};
}

void tbi_define_mask(tbi_gpu_source *s, const tbi_job *job) {
    const tbi_mask mask = tbi_mask_of(job);
    tbi_gpu_define_size_if(s, mask.rows > 1, "MASK_HEIGHT", mask.rows);
    tbi_gpu_define_size_if(s, mask.rows > 0, "MASK_PITCH", mask.pitch);
    /* MASK_ROWS is a constant that tells none, one and several apart. */
    TBI_GPU_DEFINE(s, {"MASK_ROWS", tbi_min(mask.rows, 2)}, {"BOUNDED", mask.bounded});
    tbi_view heads = {0};
    if (mask.rows) {
        heads = job->kernel->operands[TBI_MASK].view;
        heads.shape.rank -= 2;
        for (int i = 0; i < heads.shape.rank; i++)
            heads.strides[i] /= mask.rows * mask.pitch;
    }
    heads = tbi_view_coalesce(&heads);
    tbi_gpu_map(s, "MASK_MATRIX", &heads);
    if (mask.bounded)
        tbi_gpu_operand(s, "bounds",
                        tbi_attention_place(&job->kernel->anchor->attr.attention, TBI_KEY_BOUNDS));
}
