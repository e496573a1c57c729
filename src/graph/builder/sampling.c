/* Ops that read pictures at places given by data. */
#include "graph/builder/shorthand.h"
#include "graph/builder/window.h"

/* The pixels along one axis that a sample is made of. They may lie outside the picture. */
typedef struct taps {
    int count;
    tb_value at[4], weight[4];
} taps;

static taps linear_taps(tb_graph *g, tb_value place) {
    tb_value low = unary(g, TB_FLOOR, place), fraction = sub(g, place, low);
    return (taps){2, {low, add(g, low, real(g, 1))}, {sub(g, real(g, 1), fraction), fraction}};
}

static taps cubic_taps(tb_graph *g, tb_value place) {
    /* Keys' kernel with a = -0.75, as cubics in the distance, highest power first. */
    static const double near[] = {1.25, -2.25, 0, 1}, far[] = {-0.75, 3.75, -6, 3};
    tb_value low = unary(g, TB_FLOOR, place);
    taps t = {.count = 4};
    for (int i = 0; i < 4; i++) {
        const double *cubic = i == 1 || i == 2 ? near : far;
        t.at[i] = add(g, low, real(g, i - 1));
        tb_value distance = unary(g, TB_ABS, sub(g, place, t.at[i]));
        t.weight[i] = real(g, cubic[0]);
        for (int k = 1; k < 4; k++)
            t.weight[i] = add(g, mul(g, t.weight[i], distance), real(g, cubic[k]));
    }
    return t;
}

/* Adds up the weighted pixels of every choice of one tap an axis; those outside the
 * picture are zero. `x` is [pictures, channels, 1 to 3 sizes...], `picture` says which one each
 * sample is from, and the result is [samples..., channels]. */
static tb_value sample(tb_graph *g, tb_value x, tb_value picture, const taps *axes) {
    tbi_shape shape = shape_of(g, x);
    int rank = (int)shape.rank - 2, choices = 1;
    int64_t pixels = shape.dims[0] * tbi_shape_span(&shape, 2, shape.rank);
    tb_value rows = reshape(g, move_axis(g, x, 1, rank + 1), TBI_SHAPE(pixels, shape.dims[1]));
    for (int i = 0; i < rank; i++)
        choices *= axes[i].count;
    tb_value result = TB_NO_VALUE;
    for (int choice = 0; choice < choices; choice++) {
        tb_value row = picture, weight = real(g, 1);
        for (int i = 0, rest = choice; i < rank; rest /= axes[i++].count) {
            int64_t size = shape.dims[2 + i], t = rest % axes[i].count;
            tb_value at = axes[i].at[t];
            weight = where(g, within(g, at, size), mul(g, weight, axes[i].weight[t]), real(g, NAN));
            row = add(g, mul(g, row, whole(g, size)), clamp_index(g, at, size));
        }
        /* NaN marks a tap outside. A weight of zero would not do: it reads some other pixel, which
         * may be infinite. */
        weight = insert_axis(g, weight, rank_of(g, weight));
        tb_value term = mul(g, widen(g, tb_take(g, rows, row, 0)), weight);
        term = where(g, unary(g, TB_ISNAN, weight), real(g, 0), term);
        result = result ? add(g, result, term) : term;
    }
    return result;
}

/* Brings a place into the picture, unless the padding is zeros. Mirrors stand at `low` and at as
 * far past the last pixel. */
static tb_value fold_in(tb_graph *g, tb_value place, double size, double low, tb_pad_mode padding) {
    double span = size - 1 - 2 * low;
    if (padding == TB_PAD_REFLECT && span > 0) {
        tb_value phase = binary(g, TB_REMAINDER, sub(g, place, real(g, low)), real(g, 2 * span));
        place = sub(g, real(g, low + span), unary(g, TB_ABS, sub(g, phase, real(g, span))));
    }
    return padding == TB_PAD_CONSTANT ? place : clamp(g, place, 0, size - 1);
}

tb_value tb_grid_sample(tb_graph *g, tb_value x, tb_value grid, tb_interpolation mode,
                        tb_pad_mode padding, bool align_corners) {
    const char *name = "grid_sample";
    if (!tbi_to_channels_last(g, name, x, TB_CHANNELS_FIRST) || !tbi_accept_floats(g, name, &grid))
        return TB_NO_VALUE;
    int rank = rank_of(g, x) - 2;
    if (rank_of(g, grid) != rank + 2 || dim(g, grid, -1) != rank || dim(g, grid, 0) != dim(g, x, 0))
        return TBI_REJECT(g, "%s: a grid of shape %s does not fit shape %s", name,
                          TBI_SHAPE_TEXT(shape_of(g, grid)), TBI_SHAPE_TEXT(shape_of(g, x)));
    if ((unsigned)mode > TB_NEAREST || (unsigned)padding > TB_PAD_REFLECT)
        return TBI_REJECT(g, "%s: cannot sample by tb_interpolation %d with tb_pad_mode %d", name,
                          (int)mode, (int)padding);
    taps axes[3] = {0};
    for (int i = 0; i < rank; i++) {
        double size = (double)dim(g, x, 2 + i), low = align_corners ? 0 : -0.5;
        tb_value place = add(g, pick(g, widen(g, grid), rank + 1, rank - 1 - i), real(g, 1));
        place = add(g, scaled(g, place, (size - 1) / 2 - low), real(g, low));
        if (mode == TB_CUBIC) {
            axes[i] = cubic_taps(g, place);
            for (int t = 0; t < 4; t++)
                axes[i].at[t] = fold_in(g, axes[i].at[t], size, low, padding);
            continue;
        }
        place = fold_in(g, place, size, low, padding);
        axes[i] = mode == TB_NEAREST ? (taps){1, {unary(g, TB_ROUND, place)}, {real(g, 1)}}
                                     : linear_taps(g, place);
    }
    tb_value y = sample(g, x, positions(g, dim(g, x, 0), 0, rank + 1), axes);
    return move_axis(g, cast_like(g, y, x), rank + 1, 1);
}

/* Deformable convolution */

/* What the shifted taps read, as [batch * parts, channels / parts, taps, outputs]. Each of the
 * `parts` groups of channels has offsets of its own, so it is sampled as a picture of its own. */
static tb_value deformed_columns(tb_graph *g, tb_value x, tb_value offsets, tb_value mask,
                                 const tbi_window *window, int64_t parts) {
    tbi_shape split = shape_of(g, x);
    int rank = (int)split.rank - 2;
    int64_t pictures = split.dims[0] *= parts, size = tbi_window_taps(window);
    int64_t outputs = window->out[0] * window->out[1] * window->out[2];
    split.dims[1] /= parts;
    offsets = reshape(g, widen(g, offsets), TBI_SHAPE(pictures, size, rank, outputs));
    taps axes[3] = {0};
    for (int i = 0; i < rank; i++) {
        tb_value place = transposed(g, tbi_window_coordinates(g, window, 3 - rank + i));
        axes[i] = linear_taps(g, add(g, cast_like(g, place, offsets), pick(g, offsets, 2, i)));
    }
    tb_value columns = sample(g, reshape(g, x, split), positions(g, pictures, 0, 3), axes);
    if (mask)
        columns = mul(g, columns, reshape(g, mask, TBI_SHAPE(pictures, size, outputs, 1)));
    return move_axis(g, cast_like(g, columns, x), 3, 1);
}

tb_value tb_deform_conv(tb_graph *g, tb_value x, tb_value offsets, tb_value mask, tb_value weights,
                        tb_value bias, const tb_conv_desc *desc) {
    const char *name = "deform_conv";
    tb_conv_desc d;
    tb_value last = tbi_to_channels_last(g, name, x, TB_CHANNELS_FIRST);
    if (!tbi_accept_status(g, name, tbi_struct_read(&d, sizeof d, desc, "tb_conv_desc")) ||
        !tbi_accept_floats(g, name, &x) || !tbi_accept_floats(g, name, &weights))
        return TB_NO_VALUE;
    if (d.transposed || d.data_layout || d.weight_layout)
        return TBI_REJECT(g, "%s: it must be channels-first, and not transposed", name);
    tbi_shape in = shape_of(g, last), filter = shape_of(g, weights), out = shape_of(g, x);
    int64_t groups = d.groups ? d.groups : 1, channels = out.dims[1], filters = filter.dims[0];
    if (filter.rank != in.rank || groups < 1 || filters % groups || channels % groups ||
        filter.dims[1] != channels / groups)
        return TBI_REJECT(g, "%s: weights of shape %s in %" PRId64 " groups do not fit shape %s",
                          name, TBI_SHAPE_TEXT(filter), groups, TBI_SHAPE_TEXT(out));
    tbi_window_request request = {name,     d.padding,  false,        filter.dims + 2,
                                  d.stride, d.dilation, d.pad_before, d.pad_after};
    tbi_window window;
    int64_t after[3], rank = in.rank - 2;
    if (!tbi_window_start(g, &request, &in, &window, after) ||
        !tbi_window_slide(g, &request, &in, filters, &window, after))
        return TB_NO_VALUE;
    int64_t size = tbi_window_taps(&window);
    int64_t parts = tbi_max(shape_of(g, offsets).dims[1] / (size * rank), 1);
    if (channels % parts)
        return TBI_REJECT(g, "%s: %" PRId64 " channels do not part into %" PRId64 " offset groups",
                          name, channels, parts);
    memcpy(out.dims + 2, window.out + 3 - rank, (size_t)rank * sizeof *out.dims);
    tbi_shape masks = out, shifts = out;
    masks.dims[1] = parts * size;
    shifts.dims[1] = parts * size * rank;
    out.dims[1] = filters;
    if (!tbi_accept_operand(g, name, "offsets", offsets, shifts) ||
        (mask && !tbi_accept_operand(g, name, "mask", mask, masks)) ||
        (bias && !tbi_accept_operand(g, name, "bias", bias, TBI_SHAPE(filters))))
        return TB_NO_VALUE;
    int64_t depth = filter.dims[1] * size, outputs = tbi_shape_span(&out, 2, out.rank);
    tb_value columns = deformed_columns(g, x, offsets, mask, &window, parts);
    tb_value y = tb_matmul(g, reshape(g, weights, TBI_SHAPE(groups, filters / groups, depth)),
                           reshape(g, columns, TBI_SHAPE(out.dims[0], groups, depth, outputs)));
    y = reshape(g, y, out);
    return bias ? add(g, y, along(g, bias, 1, (int)out.rank)) : y;
}
