#include "counted_graph.h"

#include "graph/builder/shorthand.h"
#include "tombac/control.h"

enum { MOST_RANK = 4, MOST_ITEMS = 16, MOST_ELEMENTS = 3000 };

/* An axis is known by a name. Axes of one name have one size, which for a positive name is that. */
typedef struct axis {
    int64_t name, most;
} axis;

typedef struct item {
    tb_value value; /* f32 */
    int rank;
    axis axes[MOST_RANK + 1];
} item;

typedef struct maker {
    tb_graph *g;
    uint64_t random;
    int64_t names;
    int count;
    item items[MOST_ITEMS];
} maker;

static int below(maker *m, int64_t end) {
    m->random = tbi_hash_mix(m->random, 1);
    return (int)((m->random >> 8) % (uint64_t)end);
}

static axis fixed(int64_t size) {
    return (axis){size, size};
}

static axis counted(maker *m, int64_t most) {
    return (axis){--m->names, most};
}

static int64_t most_of(const item *x) {
    int64_t most = 1;
    for (int i = 0; i < x->rank; i++)
        most *= x->axes[i].most;
    return most;
}

static void drop_axis(item *x, int at) {
    for (x->rank--; at < x->rank; at++)
        x->axes[at] = x->axes[at + 1];
}

/* From -3 to 3. */
static tb_value small(tb_graph *g, tb_value x) {
    x = tb_clamp(g, cast(g, x, TB_F32), real(g, -1e6), real(g, 1e6));
    return sub(g, binary(g, TB_REMAINDER, x, real(g, 7)), real(g, 3));
}

/* With a padding that would spoil any result that it reached. */
static tb_value poisoned(maker *m, tb_value x) {
    if (below(m, 3) == 0)
        return x;
    const tbi_sizes sizes = sizes_of(m->g, x);
    const tbi_scalar poison =
        tbi_is_float(dtype_of(m->g, x)) ? (tbi_scalar){.f = NAN} : (tbi_scalar){.i = 1 << 20};
    return tbi_cut(m->g, tbi_padded_with(m->g, x, -1, poison), &sizes);
}

/* A number for each slice along the axis. */
static tb_value sums_along(maker *m, const item *x, int at) {
    int64_t others[MOST_RANK] = {0};
    for (int i = 0; i < x->rank - 1; i++)
        others[i] = i + (i >= at);
    return tb_reduce(m->g, TB_SUM, x->value, x->rank - 1, others, false);
}

static tb_value positive_places(maker *m, const item *x, int at) {
    const tb_value mask = binary(m->g, TB_GT, sums_along(m, x, at), real(m->g, 0));
    return poisoned(m, flat(m->g, tb_nonzero(m->g, mask)));
}

static tb_value size_of(maker *m, const item *x, int at) {
    return tbi_size_number(m->g, sizes_of(m->g, x->value).dims[at]);
}

/* Steps. Each changes `x`, which has at least one axis, along the axis `at`. */

static void select_slices(maker *m, item *x, int at) {
    x->value = tb_take(m->g, x->value, positive_places(m, x, at), at);
    x->axes[at] = counted(m, x->axes[at].most);
}

static void list_coordinates(maker *m, item *x, int at) {
    (void)at;
    const tb_value places = tb_nonzero(m->g, binary(m->g, TB_GT, x->value, real(m->g, 0)));
    *x = (item){small(m->g, places), 2, {counted(m, most_of(x)), fixed(x->rank)}};
}

static void repeat_slices(maker *m, item *x, int at) {
    const tb_value counts = poisoned(m, cast(m->g, sums_along(m, x, at), TB_I64));
    x->value = tb_repeat_interleave(m->g, x->value, clamp_index(m->g, counts, 3), at, -1);
    x->axes[at] = counted(m, 2 * x->axes[at].most);
}

/* With a vector from any value that has such an axis. Now and then it is an axis of another name,
 * which fits only where the sizes happen to broadcast. */
static void combine(maker *m, item *x, int at) {
    const bool is_wild = below(m, 8) == 0;
    for (int i = below(m, m->count), tries = m->count; tries--; i = (i + 1) % m->count)
        for (int k = 0; k < m->items[i].rank; k++) {
            const item *other = &m->items[i];
            if (!is_wild && other->axes[k].name != x->axes[at].name)
                continue;
            const tb_value vector = along(m->g, sums_along(m, other, k), at, x->rank);
            x->value = small(m->g, binary(m->g, below(m, 2) ? TB_MUL : TB_ADD, x->value, vector));
            if (is_wild)
                x->axes[at] = counted(m, tbi_max(x->axes[at].most, other->axes[k].most));
            return;
        }
}

static void add_size(maker *m, item *x, int at) {
    const tb_value steps = tbi_arange_to(m->g, sizes_of(m->g, x->value).dims[at]);
    const tb_value term = below(m, 2) ? size_of(m, x, at) : along(m->g, steps, at, x->rank);
    x->value = small(m->g, add(m->g, x->value, term));
}

static void move(maker *m, item *x, int at) {
    const axis moved = x->axes[at];
    x->value = move_axis(m->g, x->value, at, x->rank - 1);
    drop_axis(x, at);
    x->axes[x->rank++] = moved;
}

static void merge_axes(maker *m, item *x, int at) {
    if (at + 1 == x->rank)
        return;
    const tbi_sizes before = sizes_of(m->g, x->value);
    tbi_sizes sizes = before;
    sizes.dims[at] = tbi_sizes_span(m->g, &before, at, at + 2);
    for (int i = at + 1; i + 1 < sizes.rank; i++)
        sizes.dims[i] = sizes.dims[i + 1];
    sizes.rank--;
    x->value = tbi_reshape_to(m->g, x->value, sizes);
    if (below(m, 2)) { /* and back, after an op that shows the order of the elements */
        x->value = small(m->g, tb_scan(m->g, TB_SUM, x->value, at));
        x->value = tbi_reshape_to(m->g, poisoned(m, x->value), before);
        return;
    }
    const int64_t most = x->axes[at].most * x->axes[at + 1].most;
    const bool is_fixed = x->axes[at].name > 0 && x->axes[at + 1].name > 0;
    drop_axis(x, at);
    x->axes[at] = is_fixed ? fixed(most) : counted(m, most);
}

static void make_pairs(maker *m, item *x, int at) {
    (void)at;
    *x = (item){reshape(m->g, x->value, TBI_SHAPE(-1, 2)), 2, {counted(m, most_of(x)), fixed(2)}};
}

static void broadcast(maker *m, item *x, int at) {
    const item *other = &m->items[below(m, m->count)];
    if (x->rank == MOST_RANK || !other->rank)
        return;
    const tb_value wider = insert_axis(m->g, x->value, at);
    tbi_sizes sizes = sizes_of(m->g, wider);
    sizes.dims[at] = sizes_of(m->g, other->value).dims[0];
    x->value = tbi_expand_to(m->g, wider, sizes);
    for (int i = x->rank++; i > at; i--)
        x->axes[i] = x->axes[i - 1];
    x->axes[at] = other->axes[0];
}

static tbi_size random_bound(maker *m) {
    static const int64_t plain[] = {0, 1, 2, 5, -1, -2, -7, INT64_MAX, INT64_MIN};
    const item *other = &m->items[below(m, m->count)];
    if (below(m, 3) || !other->rank)
        return tbi_fixed(plain[below(m, TBI_COUNT(plain))]);
    static const tbi_op ops[] = {OP_SUB, OP_ADD, OP_DIV_FLOOR, OP_MINIMUM, OP_REMAINDER};
    const tbi_op op = ops[below(m, TBI_COUNT(ops))];
    return tbi_size_apply(m->g, op, sizes_of(m->g, other->value).dims[0], tbi_fixed(3));
}

static void cut_slice(maker *m, item *x, int at) {
    static const int64_t steps[] = {1, 1, 1, 2, 3, -1, -2};
    const int64_t step = steps[below(m, TBI_COUNT(steps))];
    const tbi_size start = below(m, 2) ? random_bound(m) : tbi_fixed(step < 0 ? -1 : 0);
    const tbi_size stop = below(m, 2) ? random_bound(m) : tbi_fixed(step < 0 ? INT64_MIN : 99);
    x->value = tbi_slice_by(m->g, x->value, at, start, stop, step);
    x->axes[at] = counted(m, x->axes[at].most);
}

static void concatenate(maker *m, item *x, int at) {
    item first = *x, last = *x;
    select_slices(m, &first, at);
    cut_slice(m, &last, at);
    const tb_value parts[] = {poisoned(m, first.value), x->value, poisoned(m, last.value)};
    const int skipped = below(m, 2), count = 2 + (!skipped && below(m, 2));
    x->value = tb_concat(m->g, count, parts + skipped, at);
    x->axes[at] = counted(m, count * x->axes[at].most);
}

static void pad_or_tile(maker *m, item *x, int at) {
    int64_t none[MOST_RANK] = {0}, one[MOST_RANK] = {0}, repeats[MOST_RANK] = {1, 1, 1, 1};
    one[at] = 1;
    repeats[at] = 2;
    x->value = below(m, 2) ? tb_pad(m->g, x->value, one, none, TB_PAD_CONSTANT, real(m->g, 2))
                           : tb_repeat(m->g, x->value, x->rank, repeats);
    x->axes[at] = counted(m, 2 * x->axes[at].most + 1);
}

static void reduce_axis(maker *m, item *x, int at) {
    const tb_reduce_op op = TB_SUM + below(m, TB_ARGMIN);
    tb_value terms = op == TB_PROD ? poisoned(m, unary(m->g, TB_SIGN, x->value)) : x->value;
    if (op == TB_MEAN) /* of which the mean is a whole number */
        terms = poisoned(m, mul(m->g, terms, size_of(m, x, at)));
    tb_value result = reduce(m->g, op, terms, at, false);
    if (op == TB_MEAN)
        result = where(m->g, unary(m->g, TB_ISNAN, result), real(m->g, 1),
                       unary(m->g, TB_ROUND, result));
    x->value = small(m->g, result);
    drop_axis(x, at);
}

static void sort(maker *m, item *x, int at) {
    const bool descending = below(m, 2);
    tb_value order = tb_argsort(m->g, x->value, at, descending);
    if (below(m, 2)) {
        const tbi_size k = tbi_size_apply(m->g, below(m, 6) ? OP_MINIMUM : OP_MAXIMUM,
                                          sizes_of(m->g, x->value).dims[at], tbi_fixed(4));
        order = tbi_topk_to(m->g, x->value, k, at, descending);
        x->axes[at] = counted(m, x->axes[at].most);
    }
    order = poisoned(m, order);
    x->value = small(m->g, add(m->g, tb_gather(m->g, x->value, order, at), order));
}

/* From the end, or now and then from wherever the data says, which may be out of range. */
static tb_value random_places(maker *m, const item *x, int at) {
    const tb_value places = positive_places(m, x, at);
    const int kind = below(m, 8);
    return kind < 3   ? sub(m->g, whole(m->g, -1), places)
           : kind < 5 ? binary(m->g, TB_DIV_FLOOR, places, whole(m->g, 2))
           : kind < 7 ? places
                      : add(m->g, places, whole(m->g, 1));
}

static void take(maker *m, item *x, int at) {
    x->value = tb_take(m->g, x->value, poisoned(m, random_places(m, x, at)), at);
    x->axes[at] = counted(m, x->axes[at].most);
}

static void put(maker *m, item *x, int at) {
    tb_value indices[MOST_RANK] = {TB_NO_VALUE};
    indices[at] = poisoned(m, random_places(m, x, at));
    const tb_value taken = tb_index(m->g, x->value, at + 1, indices);
    const tb_value updates = poisoned(m, small(m->g, tb_scan(m->g, TB_SUM, taken, at)));
    const tb_reduce_op op = below(m, 2) ? TB_REDUCE_NONE : below(m, 2) ? TB_SUM : TB_MAX;
    x->value = small(m->g, tb_index_put(m->g, x->value, at + 1, indices, updates, op));
}

static void select_elements(maker *m, item *x, int at) {
    (void)at;
    const tb_value places = tb_nonzero(m->g, binary(m->g, TB_GT, x->value, real(m->g, -2)));
    tb_value indices[MOST_RANK];
    for (int i = 0; i < x->rank; i++)
        indices[i] = poisoned(m, pick(m->g, places, 1, i));
    *x = (item){tb_index(m->g, x->value, x->rank, indices), 1, {counted(m, most_of(x))}};
}

static void multiply(maker *m, item *x, int at) {
    if (x->rank < 2)
        return;
    const tb_value turned = transposed(m->g, x->value);
    const int rows = x->rank - 2;
    x->value =
        small(m->g, at % 2 ? tb_matmul(m->g, x->value, turned) : tb_matmul(m->g, turned, x->value));
    x->axes[rows + at % 2] = x->axes[rows + 1 - at % 2];
}

static void check(maker *m, item *x, int at) {
    (void)at;
    const tb_value limit = real(m->g, below(m, 6) ? 3 : 2);
    x->value = tb_check(m->g, x->value, binary(m->g, TB_LE, x->value, limit), "too great");
}

/* Each slice stands for a box, of a place and a score that follow from its sum. */
static void suppress(maker *m, item *x, int at) {
    tb_graph *g = m->g;
    const tb_value scores = poisoned(m, sums_along(m, x, at));
    const tb_value low = small(g, tb_scan(g, TB_SUM, scores, 0)), high = add(g, low, real(g, 4));
    const tb_value boxes = poisoned(m, stack(g, 4, (tb_value[]){low, low, high, high}, 1));
    tb_value count;
    const tb_value kept =
        tb_nms(g, boxes, scores, real(g, 0.3), TB_NO_VALUE, 1 + below(m, 9), &count);
    x->value = tb_take(g, x->value, poisoned(m, tb_truncate(g, kept, count, 0)), at);
    x->axes[at] = counted(m, x->axes[at].most);
}

/* Asks for the true shape, as code does that knows nothing of counts. */
static void settle(maker *m, item *x, int at) {
    (void)at;
    x->value = tb_reshape(m->g, x->value, x->rank, tb_value_shape(m->g, x->value));
}

static void (*const steps[])(maker *, item *, int) = {
    select_slices, list_coordinates, repeat_slices, combine,     combine,   add_size,
    move,          merge_axes,       merge_axes,    make_pairs,  broadcast, cut_slice,
    cut_slice,     concatenate,      pad_or_tile,   reduce_axis, sort,      take,
    put,           select_elements,  multiply,      check,       settle,    suppress};

void random_counted_graph(tb_graph *graph, uint64_t seed, tb_value x,
                          tb_value outputs[COUNTED_OUTPUTS]) {
    maker m = {graph, tbi_hash_bytes(&seed, sizeof seed).low, .count = 1};
    m.items[0] = (item){x, 2, {fixed(COUNTED_ROWS), fixed(COUNTED_COLUMNS)}};
    /* Each step builds on the one before, so that no fault is dead code. */
    for (int left = COUNTED_OUTPUTS + below(&m, 6); left; left--) {
        item next = m.items[m.count - 1];
        if (!next.rank)
            next = (item){flat(graph, next.value), 1, {fixed(1)}};
        const int at = below(&m, next.rank);
        if (m.count == 1)
            select_slices(&m, &next, at);
        else if (most_of(&next) > MOST_ELEMENTS / COUNTED_ROWS * 4)
            reduce_axis(&m, &next, at);
        else
            steps[below(&m, TBI_COUNT(steps))](&m, &next, at);
        next.value = poisoned(&m, next.value);
        m.items[m.count++] = next;
    }
    for (int i = 0; i < COUNTED_OUTPUTS; i++)
        outputs[i] = m.items[m.count - 1 - i].value;
}
