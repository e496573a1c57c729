/* Resizing, one axis at a time. Along each, a result is a weighted sum of a few inputs, its taps,
 * whose places and weights depend on the shapes alone. */
#include "graph/builder/resize.h"

#include "graph/builder/shorthand.h"
#include "graph/builder/table.h"
#include "graph/builder/window.h"

/* Up to so many taps are separate loads of one kernel, and more are a reduction. */
enum { MOST_UNROLLED = 16 };

static int64_t clamped(double place, int64_t low, int64_t high) {
    return (int64_t)fmin(fmax(place, (double)low), (double)high);
}

/* Gives `x` itself and sets `*repeats` if each element is simply repeated, which a view can do. */
static tb_value take_nearest(tb_graph *g, tb_value x, int axis, const tbi_resized_axis *a,
                             int64_t *repeats) {
    int64_t in = dim(g, x, axis);
    tbi_table places = tbi_table_start(g, "resize", TB_I64, TBI_SHAPE(a->size));
    bool repeated = in && a->size % in == 0;
    for (int64_t i = 0; i < a->size && tbi_building(g); i++) {
        double place = tbi_resized_place(a, i);
        int64_t nearest = clamped(a->ties_down ? ceil(place - 0.5) : floor(place + 0.5), 0, in - 1);
        tbi_table_set(&places, i, (double)nearest);
        repeated = repeated && nearest == i / (a->size / in);
    }
    tb_value taken = tb_take(g, x, tbi_table_finish(&places), axis);
    *repeats = repeated ? a->size / in : 1;
    return repeated ? x : taken;
}

static tb_value repeat_elements(tb_graph *g, tb_value x, const int64_t *repeats) {
    tbi_shape shape = shape_of(g, x), narrow = {0}, wide = {0};
    for (int i = 0; i < shape.rank; i++) {
        narrow.dims[narrow.rank++] = wide.dims[wide.rank++] = shape.dims[i];
        if (repeats[i] > 1) {
            narrow.dims[narrow.rank++] = 1;
            wide.dims[wide.rank++] = repeats[i];
            shape.dims[i] *= repeats[i];
        }
    }
    return tbi_reshape(g, tbi_expand(g, tbi_reshape(g, x, narrow), &wide), shape);
}

/* Of the tap at `at` for a result at `centre`, before the weights are made to add up to 1. */
static double weight_of(const tbi_resizing *r, int axis, int64_t in, int64_t at, double centre) {
    double d = fabs((double)at - centre) / fmax(r->axes[axis].stretch, 1), a = r->cubic_a;
    if (r->exclude_outside && (at < 0 || at >= in))
        return 0;
    if (r->mode == TB_LINEAR)
        return fmax(1 - d, 0);
    if (d <= 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

/* `places` and `weights` are [taps, results]. */
static tb_value weighted_sum(tb_graph *g, tb_value x, int axis, tb_value places, tb_value weights) {
    int rank = rank_of(g, x);
    if (dim(g, places, 0) > MOST_UNROLLED && rank < TB_MAX_RANK) {
        for (int i = axis + 1; i < rank; i++)
            weights = insert_axis(g, weights, 2);
        return reduce(g, TB_SUM, mul(g, tb_take(g, x, places, axis), weights), axis, false);
    }
    tb_value sum = TB_NO_VALUE;
    for (int64_t t = 0; t < dim(g, places, 0) && tbi_building(g); t++) {
        tb_value term = mul(g, tb_take(g, x, pick(g, places, 0, t), axis),
                            along(g, pick(g, weights, 0, t), axis, rank));
        sum = sum ? add(g, sum, term) : term;
    }
    return sum;
}

static tb_value interpolate(tb_graph *g, tb_value x, int axis, const tbi_resizing *r) {
    const tbi_resized_axis *a = &r->axes[axis];
    int64_t reach =
        clamped(ceil((r->mode == TB_CUBIC ? 2 : 1) * fmax(a->stretch, 1)), 1, INT32_MAX);
    int64_t taps = 2 * reach, in = dim(g, x, axis), out = a->size;
    tb_dtype wide = dtype_of(g, x) == TB_F64 ? TB_F64 : TB_F32;
    tbi_table places = tbi_table_start(g, "resize", TB_I64, TBI_SHAPE(taps, out));
    tbi_table weights = tbi_table_start(g, "resize", wide, TBI_SHAPE(taps, out));
    for (int64_t i = 0; i < out && tbi_building(g); i++) {
        double centre = tbi_resized_place(a, i), total = 0;
        int64_t first = clamped(floor(centre), -taps, in + taps) - reach + 1;
        for (int64_t t = 0; t < taps; t++)
            total += weight_of(r, axis, in, first + t, centre);
        for (int64_t t = 0; t < taps && tbi_building(g); t++) {
            double weight = weight_of(r, axis, in, first + t, centre);
            tbi_table_set(&places, t * out + i, (double)tbi_min(tbi_max(first + t, 0), in - 1));
            tbi_table_set(&weights, t * out + i, total != 0 ? weight / total : 0);
        }
    }
    tb_value tap_places = tbi_table_finish(&places);
    return weighted_sum(g, x, axis, tap_places, tbi_table_finish(&weights));
}

static tb_value rounded_to(tb_graph *g, tb_value x, tb_dtype dtype) {
    if (tbi_is_float(dtype) || dtype_of(g, x) == dtype)
        return cast(g, x, dtype);
    return saturate(g, unary(g, TB_ROUND, x), dtype, -INFINITY, INFINITY);
}

tb_value tbi_resize(tb_graph *g, tb_value x, const tbi_resizing *r) {
    tb_dtype dtype = dtype_of(g, x);
    tbi_shape in = shape_of(g, x), out = in;
    for (int i = 0; i < in.rank; i++)
        out.dims[i] = r->axes[i].resized ? r->axes[i].size : in.dims[i];
    if (!tbi_accept_shape(g, "resize", &out) || !tbi_shape_count(&out))
        return filled(g, dtype, out, 0);
    if (!tbi_shape_count(&in))
        return TBI_REJECT(g, "resize: an empty tensor cannot grow");
    /* Gathering along an outer axis moves whole rows, so the inner axes go when the tensor is
     * smallest: those that shrink from the first axis on, and then the others from the last. */
    int order[TB_MAX_RANK], count = 0;
    bool shrinks[TB_MAX_RANK];
    for (int i = 0; i < in.rank; i++)
        if ((shrinks[i] = out.dims[i] < in.dims[i] && !r->round_each_axis))
            order[count++] = i;
    for (int i = (int)in.rank - 1; i >= 0; i--)
        if (r->axes[i].resized && !shrinks[i])
            order[count++] = i;
    int64_t repeats[TB_MAX_RANK] = {0};
    for (int i = 0; i < count; i++) {
        int axis = order[i];
        bool copies = r->mode >= TB_NEAREST || in.dims[axis] == 1;
        x = copies ? take_nearest(g, x, axis, &r->axes[axis], &repeats[axis])
                   : interpolate(g, x, axis, r);
        x = r->round_each_axis ? rounded_to(g, x, dtype) : x;
    }
    return repeat_elements(g, rounded_to(g, x, dtype), repeats);
}

/* Where PyTorch samples an axis that goes from `in` to `out` elements. */
static tbi_resized_axis pytorch_axis(const tb_resize_desc *d, int64_t in, int64_t out, double scale,
                                     bool in_f32) {
    bool nearest = d->mode >= TB_NEAREST;
    bool centred = d->mode != TB_NEAREST && (!d->align_corners || d->antialias);
    bool copies = d->mode == TB_LINEAR || d->antialias; /* if the size stays, whatever the scale */
    double step = scale != 0 ? 1 / scale : (double)in / (double)out;
    if (d->align_corners)
        step = out > 1 ? (double)(in - 1) / (double)(out - 1) : 0;
    step = in_f32 ? (float)step : step;
    return (tbi_resized_axis){.resized = out != in || (step != 1 && !copies),
                              .size = out,
                              .origin = centred ? step / 2 : 0,
                              .step = step,
                              .shift = centred || nearest ? -0.5 : 0,
                              .in_f32 = in_f32,
                              .stretch = d->antialias ? step : 1};
}

tb_value tb_resize(tb_graph *g, tb_value x, const tb_resize_desc *desc) {
    tbi_sizes sizes;
    if (tbi_uncut_along(g, &sizes, TBI_BATCH_AXIS, 0, &x))
        return tbi_cut(g, tb_resize(g, x, desc), &sizes);
    tb_resize_desc d;
    if (!tbi_accept_status(g, "resize", tbi_struct_read(&d, sizeof d, desc, "tb_resize_desc")) ||
        !tbi_to_channels_last(g, "resize", x, TB_CHANNELS_FIRST))
        return TB_NO_VALUE;
    if ((unsigned)d.mode > TB_NEAREST_EXACT)
        return TBI_REJECT(g, "resize: %d is not a tb_interpolation", (int)d.mode);
    if (d.mode >= TB_NEAREST && (d.align_corners || d.antialias))
        return TBI_REJECT(g, "resize: the nearest modes take neither align_corners nor antialias");
    tb_dtype dtype = dtype_of(g, x);
    tbi_resizing r = {.mode = d.mode,
                      .cubic_a = d.antialias ? -0.5 : -0.75,
                      .exclude_outside = d.antialias,
                      .round_each_axis = d.mode < TB_NEAREST && !tbi_is_float(dtype)};
    for (int i = 0; i < rank_of(g, x) - 2; i++) {
        int64_t in = dim(g, x, 2 + i);
        int64_t out =
            d.output[i] ? d.output[i] : clamped((double)in * d.scale[i], 0, TBI_MAX_COUNT);
        if (out < 1 || !(d.scale[i] >= 0))
            return TBI_REJECT(g, "resize: axis %d cannot get size %" PRId64 " by the scale %g",
                              2 + i, out, d.scale[i]);
        r.axes[2 + i] = pytorch_axis(&d, in, out, d.scale[i], dtype != TB_F64);
    }
    return tbi_fresh(g, tbi_resize(g, x, &r));
}
