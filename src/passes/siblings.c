/* Merges matmuls of one value by several constant weights, such as attention's three projections,
 * into one wider matmul. Only those that lead to attention are merged: it takes slices as they lie,
 * and so does a rotary embedding, where an activation would lose its place in the epilogue. */
#include "passes/linear.h"
#include "passes/quantized.h"

enum { MOST_VISITS = 32 };

typedef struct family {
    int count;
    tb_value members[TBI_MOST_SIBLINGS]; /* values of the old graph */
    tbi_linear linears[TBI_MOST_SIBLINGS];
    tb_value data, weights[TBI_MOST_SIBLINGS]; /* likewise, the products' operands */
    tb_value merged;                           /* in the new one, once it is there */
} family;

/* The latest linear that `value` comes from through a few other nodes, such as a rotary embedding,
 * a norm or a cache; or TB_NO_VALUE. */
static tb_value latest_linear(const tb_graph *graph, tb_value value, tbi_linear *linear) {
    tb_value pending[MOST_VISITS] = {value};
    for (int visited = 0, count = 1; visited < count; visited++) {
        for (int i = visited + 1; i < count; i++)
            if (pending[i] > pending[visited]) {
                tb_value later = pending[i];
                pending[i] = pending[visited];
                pending[visited] = later;
            }
        if (tbi_match_linear(graph, pending[visited], linear))
            return pending[visited];
        const tbi_node *node = tbi_node_of(graph, pending[visited]);
        if (tbi_node_products(node) > 0)
            break;
        for (int i = 0; i < node->input_count && count < MOST_VISITS; i++) {
            tb_value source = tbi_source(graph, node->inputs[i], NULL);
            bool known = tbi_node_of(graph, source)->constant;
            for (int j = 0; j < count; j++)
                known |= pending[j] == source;
            if (!known)
                pending[count++] = source;
        }
    }
    return TB_NO_VALUE;
}

/* The matmul behind an operand of attention, if it may be merged. */
static tb_value find_member(const tbi_rewriter *r, tb_value operand, tbi_linear *linear) {
    tb_value member = latest_linear(r->from, tbi_source(r->from, operand, NULL), linear);
    if (!member)
        return TB_NO_VALUE;
    const tbi_node *product = tbi_node_of(r->from, linear->product);
    bool suits = product->op == OP_MATMUL &&
                 product->dtype == tbi_node_of(r->from, member)->dtype &&
                 (member == linear->product || r->readers[linear->product] == 1);
    return suits ? member : TB_NO_VALUE;
}

static tb_value input_of(const tbi_rewriter *r, const tbi_linear *linear) {
    return tbi_node_of(r->from, linear->product)->inputs[TBI_DATA];
}

static tb_value weights_of(const tbi_rewriter *r, const tbi_linear *linear) {
    return tbi_node_of(r->from, linear->product)->inputs[TBI_WEIGHTS];
}

/* Adds a matmul of the family's input. Quantized weights join only those of their own format, and
 * files often give the values more bits than the queries and the keys. */
static void admit(const tbi_rewriter *r, family *f, tb_value member, const tbi_linear *linear) {
    if (f->count && !tbi_are_stored_alike(r->from, f->weights[0], weights_of(r, linear))) {
        if (f->count > 1)
            return;
        f->count = 0;
    }
    f->data = input_of(r, linear);
    f->members[f->count] = member;
    f->linears[f->count] = *linear;
    f->weights[f->count++] = weights_of(r, linear);
}

/* Gives `r->user` the family of each old value that is in one. */
static void find_families(tbi_rewriter *r) {
    const tb_graph *from = r->from;
    family **families = r->user = TBI_NEW(&r->arena, family *, from->nodes.count);
    bool any = false;
    for (tb_value v = 1; families && v < from->nodes.count; v++) {
        const tbi_node *node = tbi_node_of(from, v);
        if (node->op != OP_ATTENTION || !r->readers[v])
            continue;
        family found = {0};
        /* Keys and values come last, and share their input even where queries do not. */
        for (int i = TBI_MOST_SIBLINGS - 1; i >= 0; i--) {
            tbi_linear linear;
            tb_value member = find_member(r, node->inputs[i], &linear);
            if (member && !families[member] && member != found.members[0] &&
                member != found.members[1] && (!found.count || input_of(r, &linear) == found.data))
                admit(r, &found, member, &linear);
        }
        family *kept = found.count > 1 ? tbi_arena_copy(&r->arena, &found, sizeof found) : NULL;
        for (int i = 0; kept && i < kept->count; i++)
            families[kept->members[i]] = kept;
        any |= kept != NULL;
    }
    /* The first member of a family needs the weights of the others. */
    if (any)
        tbi_keep_constants(r);
}

/* The merged product with its bias. */
static tb_value merge(tbi_rewriter *r, const family *f) {
    tb_graph *g = r->graph;
    tb_value weights[TBI_MOST_SIBLINGS], biases[TBI_MOST_SIBLINGS];
    const tbi_node *product = tbi_node_of(r->from, f->linears[0].product);
    for (int i = 0; i < f->count; i++) {
        const tbi_linear *linear = &f->linears[i];
        weights[i] = r->map[f->weights[i]];
        biases[i] = linear->bias ? tbi_channel_vector(g, r->map[linear->bias], linear->channels)
                                 : tbi_expand(g, tbi_number(g, TB_F32, (tbi_scalar){.f = 0}, false),
                                              &(tbi_shape){1, {linear->channels}});
    }
    tb_value wide =
        tbi_matmul(g, r->map[f->data], tbi_concat(g, product->dtype, f->count, weights, 1));
    return tbi_add_bias(g, wide, tbi_concat(g, TB_F32, f->count, biases, 0), product->dtype);
}

static tb_value merge_siblings(tbi_rewriter *r, const tbi_node *node) {
    family *f = ((family *const *)r->user)[r->old];
    if (!f)
        return tbi_keep(r, node);
    if (!f->merged)
        f->merged = merge(r, f);
    int own = 0;
    int64_t start = 0;
    while (f->members[own] != r->old)
        start += f->linears[own++].channels;
    return tbi_reshape(r->graph,
                       tbi_slice(r->graph, f->merged, 1, start, f->linears[own].channels, 1),
                       node->shape);
}

static bool is_attention(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    (void)target, (void)graph;
    return node->op == OP_ATTENTION;
}

const tbi_pass tbi_siblings_pass = {
    .rule = merge_siblings, .may_change = is_attention, .start = find_families};
