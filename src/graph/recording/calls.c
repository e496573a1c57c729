/* The instructions that call the public builder. Each has its function's name without "tb_", and
 * its arguments without the graph. A struct is the list of its fields after `size`. */
#include <limits.h>

#include "graph/recording/routine.h"
#include "tombac/control.h"
#include "tombac/recurrent.h"

static int int_at(const tbi_played *p, int argument, int place) {
    const int64_t number = tbi_integer_at(p, argument, place);
    return number >= INT_MIN && number <= INT_MAX ? (int)number : tbi_malformed(p);
}

/* With zeros after its items, for the functions that read one for each axis of a value. */
static const int64_t *integers_of(const tbi_played *p, int argument) {
    const int count = p->arguments[argument].count;
    if (!p->arguments[argument].words)
        return NULL;
    int64_t *items = TBI_NEW(&p->player->arena, int64_t, (size_t)count + TB_MAX_RANK);
    if (!items)
        tbi_graph_out_of_memory(p->graph);
    for (int i = 0; items && i < count; i++)
        items[i] = tbi_integer_at(p, argument, i);
    return items;
}

static const tb_value *values_of(const tbi_played *p, int argument) {
    tb_value *items = TBI_NEW(&p->player->arena, tb_value, p->arguments[argument].count);
    if (!items)
        tbi_graph_out_of_memory(p->graph);
    for (int i = 0; items && i < p->arguments[argument].count; i++)
        items[i] = tbi_value_at(p, argument, i);
    return items;
}

/* Refuses a struct that sets fields past the `known` ones, and gives the `size` that it was given.
 */
static size_t sized(const tbi_played *p, int argument, int known, size_t size) {
    for (int i = known; i < p->arguments[argument].count; i++)
        if (tbi_real_at(p, argument, i) != 0)
            tbi_graph_fail(p->graph, TB_ERROR_UNSUPPORTED, "tombac %s lacks field %d of %s",
                           TB_VERSION, i, p->instruction->routine->name);
    return size;
}

#define V(i) tbi_value_at(p, i, 0)
#define I(i) int_at(p, i, 0)
#define L(i) tbi_integer_at(p, i, 0)
#define F(i) tbi_real_at(p, i, 0)
/* A count and its array, which is argument `i`. The array's own length is what counts. */
#define INTEGERS(i) p->arguments[i].count, integers_of(p, i)
#define VALUES(i) p->arguments[i].count, values_of(p, i)

/* Fields of the struct that is argument `s`. */
#define FIELD_V(k) tbi_value_at(p, s, k)
#define FIELD_I(k) int_at(p, s, k)
#define FIELD_L(k) tbi_integer_at(p, s, k)
#define FIELD_F(k) tbi_real_at(p, s, k)
#define FIELD_L3(k) \
    { FIELD_L(k), FIELD_L((k) + 1), FIELD_L((k) + 2) }

static const tb_attention_desc *attention_desc(const tbi_played *p, int s, tb_attention_desc *d) {
    *d = (tb_attention_desc){sized(p, s, 7, sizeof *d),
                             FIELD_F(0),
                             FIELD_F(1),
                             FIELD_V(2),
                             FIELD_V(3),
                             FIELD_V(4),
                             FIELD_L(5),
                             FIELD_L(6)};
    return d;
}

static const tb_recurrent_desc *recurrent_desc(const tbi_played *p, int s, tb_recurrent_desc *d) {
    *d = (tb_recurrent_desc){sized(p, s, 21, sizeof *d),
                             FIELD_I(0),
                             FIELD_L(1),
                             FIELD_V(2),
                             FIELD_V(3),
                             FIELD_V(4),
                             FIELD_V(5),
                             FIELD_V(6),
                             FIELD_V(7),
                             FIELD_V(8),
                             FIELD_L(9),
                             FIELD_L(10),
                             FIELD_F(11),
                             {FIELD_I(12), FIELD_I(13), FIELD_I(14)},
                             {FIELD_F(15), FIELD_F(16), FIELD_F(17)},
                             {FIELD_F(18), FIELD_F(19), FIELD_F(20)}};
    return d;
}

static const tb_conv_desc *conv_desc(const tbi_played *p, int s, tb_conv_desc *d) {
    *d = (tb_conv_desc){sized(p, s, 20, sizeof *d),
                        FIELD_I(0),
                        FIELD_I(1),
                        FIELD_I(2),
                        FIELD_L(3),
                        FIELD_L(4),
                        FIELD_L3(5),
                        FIELD_L3(8),
                        FIELD_L3(11),
                        FIELD_L3(14),
                        FIELD_L3(17)};
    return d;
}

static const tb_pool_desc *pool_desc(const tbi_played *p, int s, tb_pool_desc *d) {
    *d = (tb_pool_desc){sized(p, s, 19, sizeof *d),
                        FIELD_I(0),
                        FIELD_I(1),
                        FIELD_L(2),
                        FIELD_L(3),
                        FIELD_L3(4),
                        FIELD_L3(7),
                        FIELD_L3(10),
                        FIELD_L3(13),
                        FIELD_L3(16)};
    return d;
}

static const tb_resize_desc *resize_desc(const tbi_played *p, int s, tb_resize_desc *d) {
    *d = (tb_resize_desc){
        sized(p, s, 9, sizeof *d),           FIELD_I(0), FIELD_L(1), FIELD_L(2), FIELD_L3(3),
        {FIELD_F(6), FIELD_F(7), FIELD_F(8)}};
    return d;
}

static const tb_dft_desc *dft_desc(const tbi_played *p, int s, tb_dft_desc *d) {
    *d = (tb_dft_desc){sized(p, s, 4, sizeof *d), FIELD_L(0), FIELD_L(1), FIELD_L(2), FIELD_F(3)};
    return d;
}

static const tb_quant_desc *quant_desc(const tbi_played *p, int s, tb_quant_desc *d) {
    *d = (tb_quant_desc){sized(p, s, 7, sizeof *d),
                         FIELD_L(0),
                         FIELD_L(1),
                         FIELD_L(2),
                         FIELD_L(3),
                         FIELD_I(4),
                         FIELD_L(5),
                         FIELD_L(6)};
    return d;
}

static const tb_block_desc *block_desc(const tbi_played *p, int s, tb_block_desc *d) {
    *d = (tb_block_desc){sized(p, s, 6, sizeof *d),
                         FIELD_L(0),
                         FIELD_I(1),
                         FIELD_I(2),
                         FIELD_V(3),
                         FIELD_V(4),
                         FIELD_L(5)};
    return d;
}

#define DESC(kind, i) kind##_desc(p, i, &(tb_##kind##_desc){0})

/* The instruction's data, if that fills the dtype and the shape of a constant. */
static const void *elements(const tbi_played *p) {
    const int rank = p->arguments[2].count;
    const int64_t *dims = integers_of(p, 2);
    if (tbi_shape_check(rank, dims) != TB_OK)
        return NULL;
    const tbi_shape shape = tbi_shape_of(rank, dims);
    if ((size_t)tbi_shape_count(&shape) * tb_dtype_size(I(0)) != p->instruction->bytes)
        tbi_malformed(p);
    return p->instruction->data;
}

static tb_value play_input(const tbi_played *p) {
    return L(0) >= 0 && L(0) < p->graph->inputs.count ? p->graph->inputs.items[L(0)].value
                                                      : tbi_malformed(p);
}

static tb_value play_output(const tbi_played *p) {
    tb_output(p->graph, tbi_text_with(p, 0), V(1));
    return TB_NO_VALUE;
}

static tb_value play_graph_label(const tbi_played *p) {
    tb_graph_label(p->graph, tbi_text_with(p, 0));
    return TB_NO_VALUE;
}

#define BRANCH_CALLS(X) X(if_begin, V(0)) X(if_else, VALUES(1)) X(if_end, VALUES(1))
#define DEFINE_VOID(name, ...)                         \
    static tb_value play_##name(const tbi_played *p) { \
        tb_##name(p->graph, __VA_ARGS__);              \
        return TB_NO_VALUE;                            \
    }
BRANCH_CALLS(DEFINE_VOID)

/* These take sizes that depend on data as they are. */

#define S(i) tbi_size_at(p, i, 0)

static tb_value play_int(const tbi_played *p) {
    return S(0).count ? tbi_size_number(p->graph, S(0)) : tb_int(p->graph, L(0));
}

static tb_value play_arange(const tbi_played *p) {
    return tbi_arange_to(p->graph, S(0));
}

static tb_value play_slice(const tbi_played *p) {
    const int64_t step = L(4);
    return tbi_slice_by(p->graph, V(0), I(1), S(2), S(3), step);
}

static tb_value play_topk(const tbi_played *p) {
    return tbi_topk_to(p->graph, V(0), S(1), I(2), L(3));
}

/* False if the list is none that a shape could be. */
static bool read_sizes(const tbi_played *p, int argument, tbi_sizes *sizes) {
    sizes->rank = p->arguments[argument].count;
    for (int i = 0; i < sizes->rank && i < TB_MAX_RANK; i++)
        sizes->dims[i] = tbi_size_at(p, argument, i);
    return sizes->rank <= TB_MAX_RANK;
}

static tb_value play_reshape(const tbi_played *p) {
    tbi_sizes sizes;
    return read_sizes(p, 2, &sizes) ? tbi_reshape_to(p->graph, V(0), sizes)
                                    : tb_reshape(p->graph, V(0), INTEGERS(2));
}

static tb_value play_expand(const tbi_played *p) {
    tbi_sizes sizes;
    return read_sizes(p, 2, &sizes) ? tbi_expand_to(p->graph, V(0), sizes)
                                    : tb_expand(p->graph, V(0), INTEGERS(2));
}

// clang-format off
#define CALLS(X) \
    X(constant, I(0), INTEGERS(2), elements(p)) \
    X(constant_borrow, I(0), INTEGERS(2), elements(p)) \
    X(bool, L(0)) \
    X(float, F(0)) \
    X(loop_begin, V(0), V(1)) \
    X(loop_carry, V(0)) \
    X(loop_end, V(0), VALUES(2)) \
    X(result, I(0)) \
    X(unary, I(0), V(1)) \
    X(binary, I(0), V(1), V(2)) \
    X(add, V(0), V(1), V(2)) \
    X(sub, V(0), V(1), V(2)) \
    X(where, V(0), V(1), V(2)) \
    X(clamp, V(0), V(1), V(2)) \
    X(cast, V(0), I(1)) \
    X(check, V(0), V(1), tbi_message_with(p, 2)) \
    X(permute, V(0), INTEGERS(2)) \
    X(as_strided, V(0), INTEGERS(2), integers_of(p, 3), L(4)) \
    X(concat, VALUES(1), I(2)) \
    X(pad, V(0), integers_of(p, 1), integers_of(p, 2), I(3), V(4)) \
    X(repeat, V(0), INTEGERS(2)) \
    X(repeat_interleave, V(0), V(1), I(2), L(3)) \
    X(take, V(0), V(1), I(2)) \
    X(gather, V(0), V(1), I(2)) \
    X(scatter, V(0), V(1), V(2), I(3), I(4)) \
    X(index, V(0), VALUES(2)) \
    X(index_put, V(0), VALUES(2), V(3), I(4)) \
    X(nonzero, V(0)) \
    X(truncate, V(0), V(1), I(2)) \
    X(argsort, V(0), I(1), L(2)) \
    X(searchsorted, V(0), V(1), L(2)) \
    X(reduce, I(0), V(1), INTEGERS(3), L(4)) \
    X(scan, I(0), V(1), I(2)) \
    X(softmax, V(0), I(1)) \
    X(log_softmax, V(0), I(1)) \
    X(layer_norm, V(0), V(1), V(2), I(3), F(4)) \
    X(rms_norm, V(0), V(1), I(2), F(3)) \
    X(batch_norm, V(0), V(1), V(2), V(3), V(4), F(5)) \
    X(group_norm, V(0), L(1), V(2), V(3), F(4)) \
    X(matmul, V(0), V(1)) \
    X(grouped_matmul, V(0), V(1), V(2)) \
    X(attend, V(0), V(1), V(2), DESC(attention, 3)) \
    X(recurrent, I(0), V(1), V(2), V(3), DESC(recurrent, 4)) \
    X(conv, V(0), V(1), V(2), DESC(conv, 3)) \
    X(pool, I(0), V(1), DESC(pool, 2)) \
    X(to_image, V(0), I(1)) \
    X(from_image, V(0), L(1), I(2)) \
    X(resize, V(0), DESC(resize, 1)) \
    X(grid_sample, V(0), V(1), I(2), I(3), L(4)) \
    X(deform_conv, V(0), V(1), V(2), V(3), V(4), DESC(conv, 5)) \
    X(roi_pool, V(0), V(1), V(2), L(3), L(4), F(5)) \
    X(roi_align, I(0), V(1), V(2), V(3), L(4), L(5), F(6), L(7), L(8)) \
    X(nms, V(0), V(1), V(2), V(3), L(4), NULL) \
    X(dft, V(0), I(1), DESC(dft, 2)) \
    X(determinant, V(0)) \
    X(inverse, V(0)) \
    X(solve, V(0), V(1)) \
    X(solve_triangular, V(0), V(1), L(2), L(3)) \
    X(pack_codes, V(0), I(1)) \
    X(dequantize_blocks, V(0), V(1), I(2), DESC(block, 3)) \
    X(quantize, V(0), V(1), V(2), I(3), DESC(quant, 4)) \
    X(dequantize, V(0), V(1), V(2), I(3), DESC(quant, 4))
// clang-format on

#define DEFINE(name, ...)                              \
    static tb_value play_##name(const tbi_played *p) { \
        return tb_##name(p->graph, __VA_ARGS__);       \
    }
CALLS(DEFINE)

#define ROW(name, ...) {#name, .build = play_##name},
// clang-format off
const tbi_routine tbi_builder_routines[] = {
    CALLS(ROW) BRANCH_CALLS(ROW)
    ROW(input, ) ROW(output, ) ROW(graph_label, )
    ROW(int, ) ROW(arange, ) ROW(slice, ) ROW(topk, ) ROW(reshape, ) ROW(expand, )
    {0}};
// clang-format on
