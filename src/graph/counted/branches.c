#include "graph/counted/branches.h"

#include "graph/builder/scope.h"
#include "graph/builder/shorthand.h"

typedef struct tbi_side_sizes {
    tbi_sizes sizes;           /* those that both sides have from before the branch */
    int results[TBI_MAX_RANK]; /* for each other axis, the result that is its size; else 0 */
} side_sizes;

static bool is_from_before(tb_graph *g, tbi_size size) {
    return !size.count || tbi_size_value(g, (tbi_size){1, size.count}) < g->scope->start;
}

/* Results that have one size on each side share the result that gives it, and so stay one count. */
static int result_for(tb_graph *g, tbi_sides *s, tbi_size first, tbi_size second) {
    const tb_value a = tbi_size_value(g, first), b = tbi_size_value(g, second);
    int at = s->given;
    while (at < s->count && (s->values[0][at] != a || s->values[1][at] != b))
        at++;
    s->count += at == s->count;
    s->values[0][at] = a;
    s->values[1][at] = b;
    return at;
}

static void join_result(tb_graph *g, tbi_sides *s, int index) {
    tb_value *first = &s->values[0][index], *second = &s->values[1][index];
    const tbi_sizes a = sizes_of(g, *first), b = sizes_of(g, *second);
    const bool joins = (tbi_is_cut(g, *first) || tbi_is_cut(g, *second)) && a.rank == b.rank;
    side_sizes *own = &s->sizes[index];
    *first = tbi_padded(g, *first);
    *second = tbi_padded(g, *second);
    for (int axis = 0; joins && axis < a.rank; axis++) {
        own->sizes.rank++;
        own->sizes.dims[axis] = a.dims[axis];
        if (tbi_size_same(g, a.dims[axis], b.dims[axis]) && is_from_before(g, a.dims[axis]))
            continue;
        const int64_t most = tbi_max(dim(g, *first, axis), dim(g, *second, axis));
        *first = tbi_pad_to(g, *first, axis, most);
        *second = tbi_pad_to(g, *second, axis, most);
        own->results[axis] = result_for(g, s, a.dims[axis], b.dims[axis]);
    }
}

tbi_sides tbi_join_sides(tb_graph *g, int count, const tb_value *const sides[2]) {
    size_t room = (size_t)count + 1;
    for (int i = 0; i < count; i++)
        room += tbi_is_cut(g, sides[0][i]) || tbi_is_cut(g, sides[1][i]) ? TBI_MAX_RANK : 0;
    tbi_sides s = {count,
                   count,
                   {TBI_NEW(&g->arena, tb_value, room), TBI_NEW(&g->arena, tb_value, room)},
                   g->counts ? TBI_NEW(&g->arena, side_sizes, count) : NULL};
    if (g->arena.failed)
        return (tbi_sides){.count = tbi_graph_out_of_memory(g)};
    for (int i = 0; i < count; i++) {
        s.values[0][i] = sides[0][i];
        s.values[1][i] = sides[1][i];
        if (s.sizes)
            join_result(g, &s, i);
    }
    return s;
}

void tbi_cut_results(tb_graph *g, const tbi_sides *s) {
    tb_value *results = g->results.items;
    for (int i = 0; s->sizes && i < s->given && tbi_building(g); i++) {
        side_sizes own = s->sizes[i];
        for (int axis = 0; axis < own.sizes.rank; axis++) {
            if (!own.results[axis])
                continue;
            const tbi_size size =
                tbi_new_count(g, results[own.results[axis]], dim(g, results[i], axis));
            results[i] = slice(g, results[i], axis, 0, tbi_size_most(g, size));
            own.sizes.dims[axis] = size;
        }
        results[i] = tbi_cut(g, results[i], &own.sizes);
    }
    g->results.count = (int)tbi_min(g->results.count, s->given);
}
