#include "random_graph.h"

#include <math.h>

#include "base/ints.h"

typedef struct term {
    tb_value value;
    double bound; /* on the size of a float's elements */
} term;

typedef struct maker {
    test_case *c;
    tb_graph *g;
    int count;
    term terms[MOST_VALUES];
    int bodies;    /* how many more may nest; zero for a graph with no loops or branches */
    tb_value trip; /* of the innermost loop, which makes at most `trips` */
    int64_t trips;
} maker;

static int64_t pick(maker *m, int64_t first, int64_t last) {
    return case_pick(m->c, first, last);
}

static const tbi_node *node_of(const maker *m, term t) {
    return tbi_node_of(m->g, t.value);
}

static tb_dtype any_dtype(maker *m) {
    static const tb_dtype dtypes[] = {TB_F32,  TB_F32, TB_F32, TB_F32, TB_F16, TB_F16,
                                      TB_BF16, TB_I32, TB_I64, TB_U8,  TB_I8,  TB_F64};
    tb_dtype dtype = dtypes[pick(m, 0, TBI_COUNT(dtypes) - 1)];
    return dtype == TB_F64 ? test_widest_dtype() : dtype;
}

static int64_t any_size(maker *m) {
    static const int64_t sizes[] = {1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 17};
    return sizes[pick(m, 0, TBI_COUNT(sizes) - 1)];
}

static int any_axis(maker *m, term t) {
    return (int)pick(m, 0, node_of(m, t)->shape.rank - 1);
}

static term leaf(maker *m, tb_dtype dtype, tbi_shape shape, bool constant) {
    if (constant) {
        tb_value whole = case_constant(m->c, TB_I8, 1, (int)shape.rank, shape.dims);
        return (term){tb_cast(m->g, tb_binary(m->g, TB_FMOD, whole, tb_int(m->g, 3)), dtype), 2};
    }
    return (term){case_integers(m->c, dtype, -3, 3, (int)shape.rank, shape.dims), 3};
}

static term shrunk(maker *m, term t) {
    return (term){tb_binary(m->g, TB_FMOD, t.value, tb_int(m->g, 5)), 4};
}

static term converted(maker *m, term t, tb_dtype dtype) {
    tb_dtype from = node_of(m, t)->dtype;
    if (from == dtype)
        return t;
    if (from != TB_BOOL && tbi_is_float(dtype) && (!tbi_is_float(from) || t.bound > 256))
        t = shrunk(m, t);
    return (term){tb_cast(m->g, t.value, dtype), t.bound};
}

/* Whole numbers up to this are exact in the dtype of `t`, at the case's precision. */
static double limit_for(const maker *m, term t) {
    tb_dtype dtype = node_of(m, t)->dtype;
    tb_precision precision = m->c->options.precision;
    if (!tbi_is_float(dtype))
        return INFINITY;
    if (dtype == TB_BF16 || precision == TB_PRECISION_BF16)
        return 256;
    return dtype == TB_F16 || precision >= TB_PRECISION_TF32 ? 2048 : 1e6;
}

/* `t`, changed if need be so that `growth` times its bound is exact too. */
static term with_room(maker *m, term t, double growth) {
    if (t.bound * growth <= limit_for(m, t))
        return t;
    t = t.bound > 4 ? shrunk(m, t) : t;
    return t.bound * growth <= limit_for(m, t) ? t : converted(m, t, TB_F32);
}

/* An earlier value that broadcasts to `t`, or a new leaf that does, in the dtype of `t`. */
static term partner(maker *m, term t, bool same_shape) {
    const tbi_node *node = node_of(m, t);
    for (int tries = 0; tries < 8 && m->count > 1; tries++) {
        term other = m->terms[pick(m, 0, m->count - 2)];
        const tbi_shape *shape = &node_of(m, other)->shape;
        bool fits = shape->rank == node->shape.rank;
        for (int i = 0; fits && i < shape->rank; i++)
            fits = shape->dims[i] == node->shape.dims[i] || (shape->dims[i] == 1 && !same_shape);
        if (fits) {
            other = converted(m, other, node->dtype);
            return other.bound > 16 ? shrunk(m, other) : other;
        }
    }
    tbi_shape shape = node->shape;
    for (int i = 0; i < shape.rank && !same_shape; i++)
        shape.dims[i] = pick(m, 0, 1) ? shape.dims[i] : 1;
    return leaf(m, node->dtype, shape, pick(m, 0, 1));
}

static term elementwise(maker *m, term t) {
    static const tb_binary_op ops[] = {TB_ADD, TB_ADD,     TB_SUB,    TB_MUL,
                                       TB_MUL, TB_MAXIMUM, TB_MINIMUM};
    tb_binary_op op = ops[pick(m, 0, TBI_COUNT(ops) - 1)];
    t = with_room(m, t, 17);
    term u = partner(m, t, false);
    double bound = op == TB_MUL ? t.bound * u.bound : t.bound + u.bound;
    bool swap = pick(m, 0, 1);
    return (term){tb_binary(m->g, op, swap ? u.value : t.value, swap ? t.value : u.value), bound};
}

/* Small enough that a product of two is exact in any dtype. An integer's bound says nothing. */
static term small(maker *m, term t) {
    tb_dtype dtype = node_of(m, t)->dtype;
    return dtype == TB_BOOL || (tbi_is_float(dtype) && t.bound < 16) ? t : shrunk(m, t);
}

/* An operand of another dtype, from any of the three tiers of type promotion. */
static term stranger(maker *m, term t) {
    tb_dtype dtype = pick(m, 0, 7) ? any_dtype(m) : TB_BOOL;
    switch (pick(m, 0, 5)) {
    case 0: return (term){tb_int(m->g, pick(m, -3, 3)), 3};
    case 1: return (term){tb_float(m->g, (double)pick(m, -3, 3)), 3};
    case 2: return small(m, leaf(m, dtype, (tbi_shape){0}, pick(m, 0, 1)));
    default: return small(m, converted(m, partner(m, t, false), dtype));
    }
}

static term promotion(maker *m, term t) {
    static const tb_binary_op ops[] = {TB_ADD, TB_SUB, TB_MUL, TB_MAXIMUM, TB_MINIMUM};
    term pair[] = {small(m, t), stranger(m, t)};
    int64_t first = pick(m, 0, 1), kind = pick(m, 0, TBI_COUNT(ops) + 1);
    tb_value a = pair[first].value, b = pair[!first].value;
    double bound = fmax(pair[0].bound, 3) * fmax(pair[1].bound, 3);
    if (kind < TBI_COUNT(ops))
        return (term){tb_binary(m->g, ops[kind], a, b), bound};
    if (kind == TBI_COUNT(ops))
        return (term){tb_add(m->g, a, b, tb_int(m->g, 2)), bound};
    return (term){tb_where(m->g, tb_binary(m->g, TB_LT, a, b), a, b), bound};
}

static term unary(maker *m, term t) {
    static const tb_unary_op ops[] = {TB_NEG, TB_ABS, TB_RELU, TB_RELU};
    return (term){tb_unary(m->g, ops[pick(m, 0, 3)], t.value), t.bound};
}

static term selection(maker *m, term t) {
    term a = partner(m, t, false), b = partner(m, t, false);
    tb_value test = tb_binary(m->g, (tb_binary_op)pick(m, TB_EQ, TB_GE), t.value, a.value);
    return (term){tb_where(m->g, test, t.value, b.value), fmax(t.bound, b.bound)};
}

static term cast(maker *m, term t) {
    return converted(m, t, any_dtype(m));
}

static term permutation(maker *m, term t) {
    int64_t order[TB_MAX_RANK] = {0};
    int rank = (int)node_of(m, t)->shape.rank;
    for (int i = 0; i < rank; i++) {
        int64_t place = pick(m, 0, i);
        order[i] = order[place];
        order[place] = i;
    }
    return (term){tb_permute(m->g, t.value, rank, order), t.bound};
}

static term reshaping(maker *m, term t) {
    tbi_shape shape = {.rank = pick(m, 1, 4)};
    int64_t rest = node_of(m, t)->count;
    for (int64_t i = shape.rank - 1; i >= 0; rest /= shape.dims[i--]) {
        shape.dims[i] = i ? any_size(m) : rest;
        while (rest % shape.dims[i])
            shape.dims[i]--;
    }
    return (term){tb_reshape(m->g, t.value, (int)shape.rank, shape.dims), t.bound};
}

static term slicing(maker *m, term t) {
    int axis = any_axis(m, t);
    int64_t size = node_of(m, t)->shape.dims[axis], first = pick(m, 0, size / 2);
    int64_t last = pick(m, tbi_max(first, size / 2), size - 1), step = pick(m, 1, 2);
    return (term){pick(m, 0, 3) ? tb_slice(m->g, t.value, axis, first, last + 1, step)
                                : tb_slice(m->g, t.value, axis, last, INT64_MIN, -step),
                  t.bound};
}

/* A view that may read an element many times, or never. */
static term striding(maker *m, term t) {
    tbi_view view = {.shape.rank = pick(m, 1, 4)};
    int64_t room = node_of(m, t)->count - 1;
    for (int i = 0; i < view.shape.rank; i++) {
        int64_t size = view.shape.dims[i] = any_size(m);
        view.strides[i] = pick(m, 0, room / tbi_max(size - 1, 1));
        room -= view.strides[i] * (size - 1);
    }
    return (term){tb_as_strided(m->g, t.value, (int)view.shape.rank, view.shape.dims, view.strides,
                                pick(m, 0, room)),
                  t.bound};
}

static term repetition(maker *m, term t) {
    int64_t repeats[] = {1, 1, 1, 1, 1, 1, 1, 1};
    int axis = any_axis(m, t);
    repeats[axis] = pick(m, 2, 3);
    return (term){pick(m, 0, 1)
                      ? tb_repeat(m->g, t.value, (int)node_of(m, t)->shape.rank, repeats)
                      : tb_repeat_interleave(m->g, t.value, tb_int(m->g, repeats[axis]), axis, -1),
                  t.bound};
}

static term joining(maker *m, term t) {
    term u = partner(m, t, true);
    tb_value parts[] = {t.value, u.value, t.value};
    return (term){tb_concat(m->g, (int)pick(m, 2, 3), parts, any_axis(m, t)),
                  fmax(t.bound, u.bound)};
}

static term padding(maker *m, term t) {
    int64_t before[TB_MAX_RANK] = {0}, after[TB_MAX_RANK] = {0};
    before[any_axis(m, t)] = pick(m, 0, 2);
    after[any_axis(m, t)] = pick(m, 1, 2);
    tb_pad_mode mode =
        pick(m, 0, 1) || !node_of(m, t)->count ? TB_PAD_CONSTANT : (tb_pad_mode)pick(m, 1, 3);
    return (term){tb_pad(m->g, t.value, before, after, mode, tb_int(m->g, pick(m, 0, 1))), t.bound};
}

static term indexing(maker *m, term t) {
    int axis = any_axis(m, t);
    int64_t size = node_of(m, t)->shape.dims[axis], kind = pick(m, 0, 3);
    if (kind == 0) {
        tb_value at = case_integers(m->c, TB_I32, -size, size - 1, TB_DIMS(any_size(m)));
        return (term){tb_take(m->g, t.value, at, axis), t.bound};
    }
    term u = partner(m, t, true);
    tb_value at =
        kind == 1 ? tb_topk(m->g, u.value, tbi_min(size, any_size(m)), axis, pick(m, 0, 1))
                  : tb_binary(m->g, TB_FMOD, tb_cast(m->g, u.value, TB_I64), tb_int(m->g, size));
    if (kind == 3)
        return (term){tb_scatter(m->g, t.value, at, u.value, axis, TB_MAX), fmax(t.bound, u.bound)};
    return (term){tb_gather(m->g, t.value, at, axis), t.bound};
}

static term reduction(maker *m, term t) {
    static const tb_reduce_op ops[] = {TB_SUM, TB_SUM, TB_MAX, TB_MIN, TB_ARGMAX};
    tb_reduce_op op = node_of(m, t)->count ? ops[pick(m, 0, 4)] : TB_SUM;
    int64_t axes[] = {any_axis(m, t), any_axis(m, t)};
    int count = axes[0] != axes[1] && pick(m, 0, 1) ? 2 : 1;
    const int64_t *dims = node_of(m, t)->shape.dims;
    double growth = op == TB_SUM ? (double)(dims[axes[0]] * (count > 1 ? dims[axes[1]] : 1)) : 1;
    t = with_room(m, t, growth + 1);
    if (op != TB_ARGMAX && count == 1 && !pick(m, 0, 3))
        return (term){tb_scan(m->g, op, t.value, (int)axes[0]), t.bound * growth};
    term r = {tb_reduce(m->g, op, t.value, count, axes, true), t.bound * growth};
    /* As in a normalisation, the result often meets what it came from. */
    if (op != TB_ARGMAX && pick(m, 0, 1))
        r = (term){tb_binary(m->g, TB_SUB, t.value, r.value), r.bound + t.bound};
    return r;
}

/* A layer with ReLU, whose few steps keep whole numbers exact. */
static term recurrence(maker *m, term t) {
    const tbi_shape shape = node_of(m, t)->shape;
    if (shape.rank != 3 || shape.dims[0] > 4)
        return t;
    const int64_t directions = pick(m, 1, 2), units = pick(m, 1, 2);
    const double growth =
        3 * (double)shape.dims[2] * pow(3 * (double)units + 1, (double)shape.dims[0] - 1);
    t = with_room(m, tbi_is_float(node_of(m, t)->dtype) ? t : converted(m, shrunk(m, t), TB_F32),
                  growth);
    const tb_dtype dtype = node_of(m, t)->dtype;
    const term weights = leaf(m, dtype, TBI_SHAPE(directions, units, shape.dims[2]), pick(m, 0, 2));
    const term fed_back = leaf(m, dtype, TBI_SHAPE(directions, units, units), pick(m, 0, 2));
    const tb_recurrent_desc desc = {
        .size = sizeof desc, .cell = TB_RNN, .activations = {TB_CELL_RELU}};
    const tb_recurrent_result result = pick(m, 0, 2) ? TB_ALL_HIDDEN : TB_LAST_HIDDEN;
    return (term){tb_recurrent(m->g, result, t.value, weights.value, fed_back.value, &desc),
                  t.bound * growth};
}

static term product(maker *m, term t) {
    tbi_shape shape = node_of(m, t)->shape;
    int64_t k = shape.dims[shape.rank - 1];
    t = with_room(m, t, 3 * (double)k);
    if (shape.rank < 3 || pick(m, 0, 1))
        shape.rank = 2;
    shape = tbi_shape_of((int)shape.rank, shape.dims);
    shape.dims[shape.rank - 2] = k;
    shape.dims[shape.rank - 1] = any_size(m);
    term u = leaf(m, node_of(m, t)->dtype, shape, pick(m, 0, 2));
    return (term){tb_matmul(m->g, t.value, u.value), t.bound * 3 * (double)k};
}

static term window(maker *m, term t) {
    tbi_shape w = node_of(m, t)->shape;
    if (w.rank < 3)
        return product(m, t);
    bool last = pick(m, 0, 1), depthwise = !pick(m, 0, 3);
    int64_t channels = w.dims[last ? w.rank - 1 : 1], stride = pick(m, 1, 2);
    tb_conv_desc desc = {.size = sizeof desc,
                         .data_layout = last,
                         .padding = pick(m, 2, 3),
                         .transposed = !pick(m, 0, 7),
                         .groups = depthwise ? channels : 1,
                         .stride = {stride, stride, stride}};
    desc.dilation[0] = pick(m, 1, 2);
    w.dims[0] = depthwise || desc.transposed ? channels : any_size(m);
    w.dims[1] = depthwise ? 1 : channels;
    for (int i = 2; i < w.rank; i++)
        w.dims[i] = pick(m, 1, 3);
    if (tbi_shape_count(&w) > MOST_ELEMENTS)
        return t;
    double growth = 3 * (double)tbi_shape_span(&w, 1, w.rank);
    t = with_room(m, t, growth);
    if (!pick(m, 0, 3)) {
        tb_pool_desc pool = {.size = sizeof pool,
                             .data_layout = last,
                             .padding = desc.padding,
                             .window = {w.dims[2], 2, 2},
                             .stride = {stride, 1, 1}};
        return (term){tb_pool(m->g, TB_MAX, t.value, &pool), t.bound};
    }
    term u = leaf(m, node_of(m, t)->dtype, w, pick(m, 0, 3));
    return (term){tb_conv(m->g, t.value, u.value, TB_NO_VALUE, &desc), t.bound * growth};
}

/* `t` with other elements in a slice, or in scattered slices of which some may be the same. */
static term update(maker *m, term t) {
    const tbi_node *node = node_of(m, t);
    int axis = any_axis(m, t);
    int64_t size = node->shape.dims[axis], first = pick(m, 0, size - 1);
    int64_t count = pick(m, 1, size - first), from = pick(m, 0, 1) ? first : size - count;
    term u = small(m, partner(m, t, true));
    tb_value part = tb_slice(m->g, u.value, axis, from, from + count, 1);
    double bound = fmax(t.bound, u.bound);
    if (pick(m, 0, 1)) {
        tb_value parts[] = {tb_slice(m->g, t.value, axis, 0, first, 1), part,
                            tb_slice(m->g, t.value, axis, first + count, size, 1)};
        return (term){tb_concat(m->g, 3, parts, axis), bound};
    }
    tbi_shape all = tbi_node_of(m->g, part)->shape, varying = all;
    for (int i = 0; i < all.rank; i++)
        varying.dims[i] = i == axis || !pick(m, 0, 3) ? all.dims[i] : 1;
    tb_value at = case_integers(m->c, TB_I32, -size, size - 1, (int)all.rank, varying.dims);
    at = tb_expand(m->g, at, (int)all.rank, all.dims);
    return (term){
        tb_scatter(m->g, t.value, at, part, axis, pick(m, 0, 1) ? TB_REDUCE_NONE : TB_MAX), bound};
}

/* The steps that need no element to pick. */
static term step_from_empty(maker *m, term t) {
    static term (*const steps[])(maker *, term) = {elementwise, unary,      selection, cast,
                                                   permutation, repetition, joining,   padding,
                                                   reduction,   product,    promotion};
    return steps[pick(m, 0, TBI_COUNT(steps) - 1)](m, t);
}

static tbi_shape any_shape(maker *m) {
    tbi_shape shape = {.rank = pick(m, 1, 4)};
    for (int i = 0; i < shape.rank; i++)
        shape.dims[i] = i || shape.rank < 4 ? any_size(m) : 2;
    return shape;
}

static term control(maker *m, term t);

/* Adds `length` terms. About `updates` in four steps are updates. */
/* NOLINTNEXTLINE(misc-no-recursion): `bodies` deep */
static void add_terms(maker *m, int length, int updates) {
    static term (*const steps[])(maker *, term) = {
        elementwise, elementwise, elementwise, elementwise, elementwise, unary,      selection,
        cast,        permutation, permutation, reshaping,   slicing,     repetition, joining,
        padding,     indexing,    reduction,   reduction,   product,     window,     window,
        promotion,   promotion,   promotion,   striding,    recurrence};
    const int end = m->count + length;
    for (int tries = 1; m->count < end && tries < MOST_VALUES; tries++) {
        term from = m->terms[pick(m, 0, 4) ? m->count - 1 : pick(m, 0, m->count - 1)];
        term made = !node_of(m, from)->count      ? step_from_empty(m, from)
                    : m->bodies && !pick(m, 0, 3) ? control(m, from)
                    : updates && pick(m, 0, 3) < updates
                        ? update(m, from)
                        : steps[pick(m, 0, TBI_COUNT(steps) - 1)](m, from);
        test_assert_ok(tb_graph_status(m->g));
        if (node_of(m, made)->count <= MOST_ELEMENTS && made.bound <= limit_for(m, made))
            m->terms[m->count++] = made;
    }
}

/* Loops and branches. What they carry and give has small elements, so that it stays exact. */

static term newest(const maker *m) {
    return m->terms[m->count - 1];
}

static term any_term(maker *m) {
    const term t = m->terms[pick(m, 0, m->count - 1)];
    return node_of(m, t)->count ? t : m->terms[0];
}

/* One bool that depends on the elements of `t`. */
static tb_value truth_of(maker *m, term t) {
    const tb_value top = tb_reduce(m->g, TB_MAX, shrunk(m, t).value, 0, NULL, false);
    return tb_binary(m->g, pick(m, 0, 2) ? TB_GE : TB_LT, top, tb_int(m->g, pick(m, 0, 4)));
}

/* Small elements of `t`, repeated or cut off, in the dtype and shape of `like`. */
static tb_value fitted(maker *m, term t, term like) {
    const tbi_node *wanted = node_of(m, like);
    const int64_t count = node_of(m, t)->count;
    tb_value x = (t.bound > 4 || !tbi_is_float(node_of(m, t)->dtype) ? shrunk(m, t) : t).value;
    x = tb_cast(m->g, converted(m, (term){x, 4}, wanted->dtype).value, wanted->dtype);
    if (count != wanted->count) {
        x = tb_repeat(m->g, tb_reshape(m->g, x, 1, &count),
                      TB_DIMS(tbi_ceil_div(wanted->count, count)));
        x = tb_slice(m->g, x, 0, 0, wanted->count, 1);
    }
    return tb_reshape(m->g, x, (int)wanted->shape.rank, wanted->shape.dims);
}

/* Slice number `trip` of a term, counted from either end, or `t` with that slice replaced. */
static term row(maker *m, term t, bool replaces) {
    const int axis = any_axis(m, t);
    const int64_t size = node_of(m, t)->shape.dims[axis];
    tb_value at = size < m->trips ? tb_binary(m->g, TB_FMOD, m->trip, tb_int(m->g, size)) : m->trip;
    at = pick(m, 0, 2) ? at : tb_binary(m->g, TB_SUB, tb_int(m->g, size - 1), at);
    const term own = {tb_take(m->g, t.value, tb_reshape(m->g, at, TB_DIMS(1)), axis), t.bound};
    if (!replaces)
        return own;
    const tbi_shape *shape = &node_of(m, own)->shape;
    return (term){tb_scatter(m->g, t.value, tb_expand(m->g, at, (int)shape->rank, shape->dims),
                             fitted(m, newest(m), own), axis, TB_REDUCE_NONE),
                  fmax(t.bound, 4)};
}

/* Adds a few terms, and gives a value like each of `count` others: a new one, an old one, or that
 * one itself, maybe with a row replaced. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static void fill_body(maker *m, int count, const term *like, tb_value *results) {
    m->bodies--;
    add_terms(m, (int)pick(m, 0, 4), (int)pick(m, 0, 1));
    m->bodies++;
    for (int i = 0; i < count; i++) {
        const int64_t kind = pick(m, 0, 5);
        results[i] = kind == 0 ? like[i].value
                     : kind == 1 && m->trip
                         ? row(m, like[i], true).value
                         : fitted(m, kind == 2 ? any_term(m) : newest(m), like[i]);
    }
}

enum { MOST_RESULTS = 3 };

/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static void branch(maker *m, int count, const term *like) {
    const int outer_terms = m->count;
    tb_value results[MOST_RESULTS];
    tb_if_begin(m->g, pick(m, 0, 3)
                          ? truth_of(m, any_term(m))
                          : tb_binary(m->g, TB_GT, case_integers(m->c, TB_I32, -1, 2, 0, NULL),
                                      tb_int(m->g, 0)));
    for (int side = 0; side < 2; side++) {
        fill_body(m, count, like, results);
        (side ? tb_if_end : tb_if_else)(m->g, count, results);
        m->count = outer_terms;
    }
}

/* Says how many results it has. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static int loop(maker *m, int count, const term *initial, tb_value *made) {
    const int outer_terms = m->count;
    const tb_value outer_trip = m->trip;
    const int64_t outer_trips = m->trips, trips = m->trips = pick(m, 0, 5);
    const bool is_counted = pick(m, 0, 3), stops = !pick(m, 0, 2);
    m->trip = tb_loop_begin(
        m->g, is_counted ? tb_int(m->g, trips) : case_integers(m->c, TB_I32, -1, trips, 0, NULL),
        stops && pick(m, 0, 1) ? truth_of(m, any_term(m)) : TB_NO_VALUE);
    if (pick(m, 0, 1)) {
        const term slice = row(m, any_term(m), false);
        m->terms[m->count++] = slice;
    }
    term carried[MOST_RESULTS];
    for (int i = 0; i < count; i++)
        m->terms[m->count++] = carried[i] = (term){tb_loop_carry(m->g, initial[i].value), 4};
    tb_value results[MOST_RESULTS + 1];
    fill_body(m, count, carried, results);
    const tbi_node *last = node_of(m, newest(m));
    if (is_counted && trips && last->shape.rank < 4 && last->count * trips <= MOST_ELEMENTS &&
        pick(m, 0, 1))
        results[count++] = fitted(m, newest(m), newest(m));
    *made = tb_loop_end(m->g, stops ? truth_of(m, newest(m)) : TB_NO_VALUE, count, results);
    m->count = outer_terms;
    m->trip = outer_trip;
    m->trips = outer_trips;
    return count;
}

/* Keeps some results as terms, and gives another. */
/* NOLINTNEXTLINE(misc-no-recursion): likewise */
static term control(maker *m, term t) {
    int count = (int)pick(m, 1, MOST_RESULTS);
    term like[MOST_RESULTS];
    for (int i = 0; i < count; i++) {
        like[i] = i ? any_term(m) : t;
        like[i] = (term){fitted(m, like[i], like[i]), 4};
    }
    tb_value made = TB_NO_VALUE;
    if (pick(m, 0, 2))
        count = loop(m, count, like, &made);
    else
        branch(m, count, like);
    for (int i = 0; i < count - 1; i++)
        if (pick(m, 0, 2))
            m->terms[m->count++] = (term){tb_result(m->g, i), 4};
    const tb_value last = tb_result(m->g, count - 1);
    return made && !pick(m, 0, 3) ? (term){tb_add(m->g, last, made, TB_NO_VALUE), 9}
                                  : (term){last, 4};
}

static void grow(maker *m, tbi_shape shape, int updates) {
    m->terms[m->count++] = leaf(m, any_dtype(m), shape, false);
    add_terms(m, (int)pick(m, 3, m->bodies ? 10 : 24), updates);
    for (int i = 0; i < m->count - 1 && !m->c->make_input; i++)
        if (!pick(m, 0, 5))
            case_check(m->c, m->terms[i].value, EXACT, "step %d", i);
}

tb_value random_graph(test_case *c) {
    maker m = {.c = c, .g = c->graph};
    grow(&m, any_shape(&m), 0);
    return m.terms[m.count - 1].value;
}

tb_value random_graph_of_size(test_case *c, int64_t size) {
    maker m = {.c = c, .g = c->graph};
    tbi_shape shape = any_shape(&m);
    const int64_t axis = pick(&m, 0, shape.rank - 1);
    shape.dims[axis] = size;
    for (int i = 0; tbi_shape_count(&shape) > MOST_ELEMENTS; i = (i + 1) % (int)shape.rank)
        shape.dims[i] = i == axis ? size : tbi_ceil_div(shape.dims[i], 2);
    grow(&m, shape, 0);
    return m.terms[m.count - 1].value;
}

void random_graph_with_ties(test_case *c, bool has_bodies) {
    maker m = {.c = c, .g = c->graph, .bodies = 3 * has_bodies};
    const int updates = (int)pick(&m, 1, 3);
    grow(&m, any_shape(&m), updates);
    case_check(c, m.terms[m.count - 1].value, EXACT, "last");
    for (int i = 0; i < c->inputs.count; i++) {
        tb_value input = m.g->inputs.items[i].value, next = TB_NO_VALUE;
        const tbi_node *old = tbi_node_of(m.g, input);
        for (int j = 0; j < m.count; j++) {
            const tbi_node *node = node_of(&m, m.terms[j]);
            if (node->dtype == old->dtype && node->count == old->count && (!next || pick(&m, 0, 2)))
                next = m.terms[j].value;
        }
        if (next && (!i || pick(&m, 0, 1)))
            case_update(c, input, tb_reshape(m.g, next, (int)old->shape.rank, old->shape.dims),
                        EXACT);
    }
}
