/* Operations. PyTorch's results on the CPU define them, broadcasting and type promotion included.
 * A negative axis counts from the end. An optional value is left out with TB_NO_VALUE. */
#ifndef TOMBAC_OPS_H
#define TOMBAC_OPS_H

#include "tombac/graph.h"

/* Elementwise maths */

typedef enum tb_unary_op {
    TB_NEG = 1,
    TB_ABS,
    TB_SIGN,
    TB_NOT, /* bitwise; logical on bool */
    TB_FLOOR,
    TB_CEIL,
    TB_ROUND, /* halves go to the even neighbour */
    TB_TRUNC,
    TB_RECIPROCAL,
    TB_SQRT,
    TB_RSQRT,
    TB_EXP,
    TB_EXPM1,
    TB_LOG,
    TB_LOG1P,
    TB_LOG2,
    TB_LOG10,
    TB_SIN,
    TB_COS,
    TB_TAN,
    TB_ASIN,
    TB_ACOS,
    TB_ATAN,
    TB_SINH,
    TB_COSH,
    TB_TANH,
    TB_ASINH,
    TB_ACOSH,
    TB_ATANH,
    TB_ERF,
    TB_ISNAN,
    TB_ISINF,
    TB_RELU,
    TB_SIGMOID,
    TB_SILU,
    TB_GELU,
    TB_GELU_TANH,
    TB_HARD_SIGMOID,
    TB_HARD_SWISH
} tb_unary_op;

/* Integer division or remainder by zero gives 0, and the least integer over -1 wraps. */
typedef enum tb_binary_op {
    TB_ADD = 101,
    TB_SUB,
    TB_MUL,
    TB_DIV, /* true division: integers give floats */
    TB_DIV_TRUNC,
    TB_DIV_FLOOR,
    TB_FMOD,      /* takes the dividend's sign */
    TB_REMAINDER, /* takes the divisor's sign */
    TB_POW,
    TB_ATAN2,
    TB_MINIMUM, /* keeps NaN */
    TB_MAXIMUM,
    TB_EQ,
    TB_NE,
    TB_LT,
    TB_LE,
    TB_GT,
    TB_GE,
    TB_AND, /* bitwise; logical on bool */
    TB_OR,
    TB_XOR,
    TB_SHIFT_LEFT,
    TB_SHIFT_RIGHT
} tb_binary_op;

TB_API tb_value tb_unary(tb_graph *graph, tb_unary_op op, tb_value x);
TB_API tb_value tb_binary(tb_graph *graph, tb_binary_op op, tb_value a, tb_value b);
/* a + alpha * b and a - alpha * b. `alpha` is an optional plain number. */
TB_API tb_value tb_add(tb_graph *graph, tb_value a, tb_value b, tb_value alpha);
TB_API tb_value tb_sub(tb_graph *graph, tb_value a, tb_value b, tb_value alpha);
TB_API tb_value tb_where(tb_graph *graph, tb_value condition, tb_value a, tb_value b);
/* Either bound is optional. */
TB_API tb_value tb_clamp(tb_graph *graph, tb_value x, tb_value low, tb_value high);
TB_API tb_value tb_cast(tb_graph *graph, tb_value x, tb_dtype dtype);
/* `x` itself, but a run that needs it fails with TB_ERROR_DATA and `message` if the bool `ok`,
 * which expands to it, is false anywhere. If `x` is i64, a "{}" in the message stands for that
 * element. */
TB_API tb_value tb_check(tb_graph *graph, tb_value x, tb_value ok, const char *message);
/* The i64 vector 0, 1, ..., count - 1. */
TB_API tb_value tb_arange(tb_graph *graph, int64_t count);

/* Views, which move no data */

/* One size may be -1. */
TB_API tb_value tb_reshape(tb_graph *graph, tb_value x, int rank, const int64_t *shape);
TB_API tb_value tb_permute(tb_graph *graph, tb_value x, int rank, const int64_t *axes);
/* A size of -1 keeps the axis as it is. */
TB_API tb_value tb_expand(tb_graph *graph, tb_value x, int rank, const int64_t *shape);
/* Python's x[start:stop:step] along one axis; a negative step reverses. */
TB_API tb_value tb_slice(tb_graph *graph, tb_value x, int axis, int64_t start, int64_t stop,
                         int64_t step);
/* Strides and offset address the elements of `x` in row-major order. */
TB_API tb_value tb_as_strided(tb_graph *graph, tb_value x, int rank, const int64_t *shape,
                              const int64_t *strides, int64_t offset);

/* Moving data. A negative index counts from the end; one out of range is TB_ERROR_DATA. */

typedef enum tb_pad_mode {
    TB_PAD_CONSTANT = 0,
    TB_PAD_EDGE,
    TB_PAD_REFLECT,
    TB_PAD_WRAP
} tb_pad_mode;

typedef enum tb_reduce_op {
    TB_REDUCE_NONE = 0, /* for tb_scatter: replace */
    TB_SUM,
    TB_PROD,
    TB_MAX,
    TB_MIN,
    TB_MEAN,
    TB_ANY,
    TB_ALL,
    TB_ARGMAX, /* the first, as i64 */
    TB_ARGMIN
} tb_reduce_op;

TB_API tb_value tb_concat(tb_graph *graph, int count, const tb_value *parts, int axis);
/* `before` and `after` have an entry an axis; a negative one crops. `fill` is optional (zero). */
TB_API tb_value tb_pad(tb_graph *graph, tb_value x, const int64_t *before, const int64_t *after,
                       tb_pad_mode mode, tb_value fill);
TB_API tb_value tb_repeat(tb_graph *graph, tb_value x, int rank, const int64_t *repeats);
/* Repeats each slice along `axis` by its count. Without `x`, gives the indices. `output_size` is
 * the counts' sum, or -1. That is then fetched (see tb_value_fetch), unless they are clamped. */
TB_API tb_value tb_repeat_interleave(tb_graph *graph, tb_value x, tb_value counts, int axis,
                                     int64_t output_size);
/* Replaces `axis` by the axes of `indices`, as numpy.take does. */
TB_API tb_value tb_take(tb_graph *graph, tb_value x, tb_value indices, int axis);
/* An index an element, as torch.gather. */
TB_API tb_value tb_gather(tb_graph *graph, tb_value x, tb_value indices, int axis);
/* A copy of `x` with `updates` applied in order by TB_REDUCE_NONE, SUM, PROD, MAX or MIN. */
TB_API tb_value tb_scatter(tb_graph *graph, tb_value x, tb_value indices, tb_value updates,
                           int axis, tb_reduce_op op);
/* NumPy's x[i, :, j] is {i, TB_NO_VALUE, j}: integer tensors that broadcast, for the first axes. */
TB_API tb_value tb_index(tb_graph *graph, tb_value x, int count, const tb_value *indices);
/* A copy of `x` with `updates`, which expand to what tb_index gives, applied as by tb_scatter. */
TB_API tb_value tb_index_put(tb_graph *graph, tb_value x, int count, const tb_value *indices,
                             tb_value updates, tb_reduce_op op);
/* A row of i64 coordinates for each element that is not zero. Their number depends on the data; see
 * tb_value_shape. */
TB_API tb_value tb_nonzero(tb_graph *graph, tb_value x);
/* The first slices along `axis`, as many as `count`, which is one integer, says; all if it says
 * more. The result's size so depends on the data. */
TB_API tb_value tb_truncate(tb_graph *graph, tb_value x, tb_value count, int axis);
/* The i64 indices that sort `axis`. Stable, with NaN as the greatest. */
TB_API tb_value tb_argsort(tb_graph *graph, tb_value x, int axis, bool descending);
/* The first `k` of those, found without sorting the rest. */
TB_API tb_value tb_topk(tb_graph *graph, tb_value x, int64_t k, int axis, bool descending);
/* For each of the `values`, the i64 number of elements in its row of `sorted` that are less, or
 * with `right` not greater. Rows lie along the last axis, and a vector serves all values. */
TB_API tb_value tb_searchsorted(tb_graph *graph, tb_value sorted, tb_value values, bool right);

/* Reductions and normalisation */

/* Reduces the `count` listed axes, or every axis if `axes` is NULL. */
TB_API tb_value tb_reduce(tb_graph *graph, tb_reduce_op op, tb_value x, int count,
                          const int64_t *axes, bool keep_dims);
/* Inclusive running TB_SUM, TB_PROD, TB_MAX or TB_MIN. */
TB_API tb_value tb_scan(tb_graph *graph, tb_reduce_op op, tb_value x, int axis);
TB_API tb_value tb_softmax(tb_graph *graph, tb_value x, int axis);
TB_API tb_value tb_log_softmax(tb_graph *graph, tb_value x, int axis);
/* Over the axes from `axis` on. `scale` and `bias` are optional and broadcast against `x`. */
TB_API tb_value tb_layer_norm(tb_graph *graph, tb_value x, tb_value scale, tb_value bias, int axis,
                              double epsilon);
TB_API tb_value tb_rms_norm(tb_graph *graph, tb_value x, tb_value scale, int axis, double epsilon);
/* Channels are axis 1 in both; `scale` and `bias` are optional vectors. */
TB_API tb_value tb_batch_norm(tb_graph *graph, tb_value x, tb_value mean, tb_value variance,
                              tb_value scale, tb_value bias, double epsilon);
TB_API tb_value tb_group_norm(tb_graph *graph, tb_value x, int64_t groups, tb_value scale,
                              tb_value bias, double epsilon);

/* Products and windows */

TB_API tb_value tb_matmul(tb_graph *graph, tb_value a, tb_value b);
/* The product of a mixture of experts. `x` is [rows, k], and `weights` is [groups, k, n]. The rows
 * from ends[i - 1] up to ends[i] are multiplied by weights[i]. Rows past all `ends` give zeros. */
TB_API tb_value tb_grouped_matmul(tb_graph *graph, tb_value x, tb_value weights, tb_value ends);

/* Zero leaves a field's feature out. */
typedef struct tb_attention_desc {
    size_t size;
    double scale;   /* of the scores; zero means 1 / sqrt(head size) */
    double softcap; /* a scaled score s becomes softcap * tanh(s / softcap), before the mask */
    tb_value mask;  /* floats to add, or bools that are true where a query may look */
    /* Integers, which broadcast to the axes before the heads: how many keys of each sequence are in
     * use. Nothing past that reaches a result. A length outside 0..keys counts as the nearer end.
     */
    tb_value lengths;
    tb_value sinks; /* a float for each head: one more score in its softmax, with a value of zero */
    /* A query sees no key after its own position. Query i has position i, but with `lengths` the
     * queries are the last tokens of their sequence. */
    bool causal;
    int64_t window; /* a causal query sees only this many keys, its own included */
} tb_attention_desc;

/* softmax(scale * q k^T + mask) v, of operands [..., heads, tokens, head size]. Keys and values may
 * have fewer heads than the queries: equal groups of neighbouring heads then share one. A query
 * that may look nowhere gives zeros. */
TB_API tb_value tb_attend(tb_graph *graph, tb_value q, tb_value k, tb_value v,
                          const tb_attention_desc *desc);
/* The same, with only these three fields. */
TB_API tb_value tb_attention(tb_graph *graph, tb_value q, tb_value k, tb_value v, tb_value mask,
                             double scale, bool causal);

typedef enum tb_layout {
    TB_CHANNELS_FIRST = 0, /* NCHW data, OIHW weights (IOHW when transposed) */
    TB_CHANNELS_LAST,      /* NHWC data, OHWI weights (IHWO when transposed) */
    TB_IMAGE /* [N][ceil(C / 4)][H][W][4] with the spare lanes zero; a convolution's data only */
} tb_layout;

typedef enum tb_padding {
    TB_PADDING_EXPLICIT = 0,
    TB_PADDING_VALID,
    TB_PADDING_SAME_UPPER, /* the odd pixel goes after */
    TB_PADDING_SAME_LOWER  /* the odd pixel goes before */
} tb_padding;

/* The arrays have an entry for each of the 1 to 3 spatial axes. */
typedef struct tb_conv_desc {
    size_t size;
    tb_layout data_layout, weight_layout;
    tb_padding padding;
    bool transposed;
    int64_t groups, stride[3], dilation[3]; /* zero means 1 */
    int64_t pad_before[3], pad_after[3];
    int64_t output_padding[3]; /* transposed only */
} tb_conv_desc;

/* `bias` is optional. */
TB_API tb_value tb_conv(tb_graph *graph, tb_value x, tb_value weights, tb_value bias,
                        const tb_conv_desc *desc);

typedef struct tb_pool_desc {
    size_t size;
    tb_layout data_layout;
    tb_padding padding;
    bool ceil_mode;
    bool count_padding; /* whether TB_MEAN divides by the padding too */
    int64_t window[3];
    int64_t stride[3], dilation[3]; /* zero means 1 */
    int64_t pad_before[3], pad_after[3];
} tb_pool_desc;

/* TB_MAX, TB_SUM or TB_MEAN of each window, or with TB_ARGMAX the i64 place of its maximum, counted
 * in row-major order over the spatial axes. */
TB_API tb_value tb_pool(tb_graph *graph, tb_reduce_op op, tb_value x, const tb_pool_desc *desc);

/* Between TB_IMAGE and data of rank 4 in either other layout. */
TB_API tb_value tb_to_image(tb_graph *graph, tb_value x, tb_layout from);
TB_API tb_value tb_from_image(tb_graph *graph, tb_value image, int64_t channels, tb_layout to);

/* Resampling. Data is [batch, channels, 1 to 3 spatial axes]. */

typedef enum tb_interpolation {
    TB_LINEAR = 0,
    TB_CUBIC,
    TB_NEAREST,
    TB_NEAREST_EXACT /* for tb_resize, whose TB_NEAREST rounds down as PyTorch's does */
} tb_interpolation;

/* The arrays have an entry for each spatial axis, and either of the two is enough. */
typedef struct tb_resize_desc {
    size_t size;
    tb_interpolation mode;
    bool align_corners, antialias;
    int64_t output[3]; /* zero means the input's size times the scale, rounded down */
    double scale[3];   /* zero means the ratio of the sizes */
} tb_resize_desc;

/* PyTorch's interpolate. */
TB_API tb_value tb_resize(tb_graph *graph, tb_value x, const tb_resize_desc *desc);
/* Reads `x` at the places in `grid`, which is [batch, result's spatial axes..., coordinates]. The
 * coordinates go from the last axis to the first, and -1 to 1 spans the picture. Past its edges is
 * `padding`: TB_PAD_CONSTANT (zeros), TB_PAD_EDGE or TB_PAD_REFLECT. */
TB_API tb_value tb_grid_sample(tb_graph *graph, tb_value x, tb_value grid, tb_interpolation mode,
                               tb_pad_mode padding, bool align_corners);
/* A convolution whose taps are shifted by `offsets`, [batch, offset groups * taps * spatial axes,
 * result's spatial axes...], and weighted by `mask`, which has one channel for each group and tap.
 * `mask` and `bias` are optional. */
TB_API tb_value tb_deform_conv(tb_graph *graph, tb_value x, tb_value offsets, tb_value mask,
                               tb_value weights, tb_value bias, const tb_conv_desc *desc);

/* Detection, as in torchvision. A box is x1, y1, x2, y2. */

/* Both give [K, channels, height, width] from K `boxes`, which `scale` turns into pixels of the
 * pictures x[batch_indices]. tb_roi_pool takes the maximum of each bin's pixels. */
TB_API tb_value tb_roi_pool(tb_graph *graph, tb_value x, tb_value boxes, tb_value batch_indices,
                            int64_t height, int64_t width, double scale);
/* The TB_MEAN of `sampling_ratio` squared interpolated points a bin; TB_MAX is ONNX's. A ratio of
 * zero means about a point a pixel. `aligned` moves the boxes by -0.5. */
TB_API tb_value tb_roi_align(tb_graph *graph, tb_reduce_op op, tb_value x, tb_value boxes,
                             tb_value batch_indices, int64_t height, int64_t width, double scale,
                             int64_t sampling_ratio, bool aligned);
/* Non-maximum suppression of each list of `scores`, [..., N], whose `boxes` broadcast to
 * [..., N, 4]. From the best down, a box stays if its score is over `score_threshold` (optional)
 * and no box that stays has an intersection over union with it of more than `iou_threshold`.
 *
 * Gives the i64 indices of the first `limit` that stay, and then -1s: [..., min(limit, N)].
 * `counts` may be NULL, or receives how many are no -1: [...]. */
TB_API tb_value tb_nms(tb_graph *graph, tb_value boxes, tb_value scores, tb_value iou_threshold,
                       tb_value score_threshold, int64_t limit, tb_value *counts);

/* Fourier transforms */

typedef struct tb_dft_desc {
    size_t size;
    bool inverse;
    bool
        one_sided; /* gives the first length / 2 + 1 bins; the inverse takes them and gives reals */
    int64_t length; /* the signal is cut to it, or padded with zeros; zero means its own */
    double scale;   /* multiplies the result; zero means 1, or 1 / length for the inverse */
} tb_dft_desc;

/* Along `axis`. The last axis holds a real number (size 1), or a complex one's parts (size 2). */
TB_API tb_value tb_dft(tb_graph *graph, tb_value x, int axis, const tb_dft_desc *desc);

/* Square matrices, in the last two axes. The other axes broadcast. */

TB_API tb_value tb_determinant(tb_graph *graph, tb_value a);
/* Here and in tb_solve, a pivot of zero shows that a matrix is singular, and is TB_ERROR_DATA. */
TB_API tb_value tb_inverse(tb_graph *graph, tb_value a);
/* The matrix x for which a x = b. */
TB_API tb_value tb_solve(tb_graph *graph, tb_value a, tb_value b);
/* The same from one triangle of `a`, unchecked. With `unit_diagonal`, its diagonal counts as ones.
 */
TB_API tb_value tb_solve_triangular(tb_graph *graph, tb_value a, tb_value b, bool upper,
                                    bool unit_diagonal);

/* Quantization. A scale or zero point is one number, or has one for each slice along `axis`. With a
 * `block_size`, it has the shape of `x` but for `axis`, where that many elements share each. */

typedef struct tb_quant_desc {
    size_t size;
    int64_t axis, block_size;
    /* For tb_quantize alone */
    int64_t low, high; /* a range within that of the dtype, unless both are zero */
    tb_dtype division; /* what x / scale is rounded to; none means x * (1 / scale), as in PyTorch */
    /* For tb_dequantize alone. 4 promises that `x` and the zero points are 4-bit integers, or if
     * they are TB_F8_E4M3, 4-bit floats (E2M1). Weights are then kept in that many bits. */
    int64_t bits;
    bool coarse_data; /* with a block size: as in tb_block_desc */
} tb_quant_desc;

/* round(x / scale) + zero_point, clamped to the integers of `dtype`. `zero_point` is optional. For
 * an fp8 `dtype` it is the nearest finite number to x / scale + zero_point. */
TB_API tb_value tb_quantize(tb_graph *graph, tb_value x, tb_value scale, tb_value zero_point,
                            tb_dtype dtype, const tb_quant_desc *desc);
/* (x - zero_point) * scale, as the float `dtype`. With no `scale` and TB_I32 it is x - zero_point.
 * A matmul or convolution of two such values multiplies their 8-bit elements, and weights keep
 * their size. */
TB_API tb_value tb_dequantize(tb_graph *graph, tb_value x, tb_value scale, tb_value zero_point,
                              tb_dtype dtype, const tb_quant_desc *desc);

/* Block weights: a matrix of *codes* of a few bits, in whose rows each block has its own scale. */

typedef enum tb_coding {
    TB_CODES_INTEGER = 0, /* unsigned */
    TB_CODES_E2M1,        /* floats of 4 bits */
    TB_CODES_NF4,         /* QLoRA's 16 quantiles of the normal distribution */
    TB_CODES_E4M3,        /* floats of 8 bits */
    TB_CODES_E5M2
} tb_coding;

/* What is applied to an integer code besides its scale. */
typedef enum tb_block_offset {
    TB_OFFSET_NONE = 0,   /* scale * (code - 2^(bits - 1)) */
    TB_OFFSET_ZERO_POINT, /* scale * (code - offset), where the offsets are u8 codes */
    TB_OFFSET_MINIMUM     /* scale * code + offset, where the offsets have the scales' dtype */
} tb_block_offset;

typedef struct tb_block_desc {
    size_t size;
    int64_t block_size; /* 16, or a multiple of 32 */
    tb_coding coding;
    tb_block_offset offset;
    tb_value offsets; /* in the shape of the scales, unless `offset` is TB_OFFSET_NONE */
    /* Optional, as in GGUF's K-quants: f16 or f32 [rows, runs, 1], which multiply the i8 scales of
     * each equal run of blocks. With minimums it is [rows, runs, 2], and the second is for those.
     */
    tb_value super_scales;
    bool coarse_data; /* lets a matmul by these weights round its other operand to 8 bits a block */
} tb_block_desc;

/* Packs u8 `codes` [rows, columns], which have 4, 5, 6 or 8 `bits`, into u8 [rows, columns / 32,
 * 4 * bits]. docs/quantization.md gives the order of the bits. */
TB_API tb_value tb_pack_codes(tb_graph *graph, tb_value codes, int bits);
/* The weights [rows, columns], as the float `dtype`, from packed `codes` and `scales` [rows,
 * columns / block_size]. tb_matmul by their transpose, and tb_take of rows, read them as they are.
 */
TB_API tb_value tb_dequantize_blocks(tb_graph *graph, tb_value codes, tb_value scales,
                                     tb_dtype dtype, const tb_block_desc *desc);

#endif
