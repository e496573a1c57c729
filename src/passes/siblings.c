/* Merges matmuls of one value by several constant weights, such as attention's three projections,
 * into one wider matmul. Only those that attention reads are merged: it takes slices as they lie,
 * where anything elementwise would lose its place in the epilogue. */
#include "passes/linear.h"
#include "passes/rewrite.h"

enum { MAX_SIBLINGS = 3 };

typedef struct family {
    int count;
    tb_value members[MAX_SIBLINGS]; /* values of the old graph */
    tbi_linear linears[MAX_SIBLINGS];
} family;

/* Gives `r->user` the family of each old value that is in one. */
static void find_families(tbi_rewriter *r) {
    const tb_graph *from = r->from;
    family **families = r->user = TBI_NEW(&r->arena, family *, from->nodes.count);
    for (tb_value v = 1; families && v < from->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(from, v);
        if (node->op != OP_ATTENTION || !r->readers[v])
            continue;
        family found = {0};
        tb_value input = TB_NO_VALUE;
        /* Keys and values come last, and share their input even where queries do not. */
        for (int i = MAX_SIBLINGS - 1; i >= 0; i--) {
            tbi_view view;
            tb_value member = tbi_source(from, node->inputs[i], &view);
            tbi_linear *linear = &found.linears[found.count];
            if (r->readers[member] != 1 || !tbi_match_linear(from, member, linear) ||
                r->readers[linear->product] != 1)
                continue;
            const tbi_node *product = tbi_node_of(from, linear->product);
            if (product->op == OP_MATMUL && product->dtype == tbi_node_of(from, member)->dtype &&
                (!input || input == product->inputs[0])) {
                input = product->inputs[0];
                found.members[found.count++] = member;
            }
        }
        family *kept = found.count > 1 ? tbi_arena_copy(&r->arena, &found, sizeof found) : NULL;
        for (int i = 0; kept && i < kept->count; i++)
            families[kept->members[i]] = kept;
    }
}

/* The merged product with its bias. The members' weights are all in the new graph by now. */
static tb_value merge(tbi_rewriter *r, const family *f) {
    tb_graph *g = r->graph;
    tb_value weights[MAX_SIBLINGS], biases[MAX_SIBLINGS];
    const tbi_node *product = tbi_node_of(r->from, f->linears[0].product);
    for (int i = 0; i < f->count; i++) {
        const tbi_linear *linear = &f->linears[i];
        weights[i] = r->map[tbi_node_of(r->from, linear->product)->inputs[1]];
        biases[i] = linear->bias ? tbi_channel_vector(g, r->map[linear->bias], linear->channels)
                                 : tbi_expand(g, tbi_number(g, TB_F32, (tbi_scalar){.f = 0}, false),
                                              &(tbi_shape){1, {linear->channels}});
    }
    tb_value wide = tbi_matmul(g, r->map[product->inputs[0]],
                               tbi_concat(g, product->dtype, f->count, weights, 1));
    return tbi_add_bias(g, wide, tbi_concat(g, TB_F32, f->count, biases, 0), product->dtype);
}

static tb_value merge_siblings(tbi_rewriter *r, const tbi_node *node) {
    if (node->op != OP_ATTENTION)
        return tbi_keep(r, node);
    family *const *families = r->user;
    const tbi_node *old = tbi_node_of(r->from, r->old);
    tb_value inputs[4];
    for (int i = 0; i < node->input_count; i++) {
        tbi_view view;
        tb_value member = tbi_source(r->from, old->inputs[i], &view);
        const family *f = families[member];
        inputs[i] = node->inputs[i];
        for (int64_t j = 0, start = 0; f && j < f->count; start += f->linears[j++].channels)
            if (f->members[j] == member)
                inputs[i] = tbi_view_of(
                    r->graph, tbi_slice(r->graph, merge(r, f), 1, start, f->linears[j].channels, 1),
                    &view);
    }
    tbi_node merged = *node;
    merged.inputs = inputs;
    return tbi_add_node(r->graph, &merged);
}

const tbi_pass tbi_siblings_pass = {.rule = merge_siblings, .start = find_families};
