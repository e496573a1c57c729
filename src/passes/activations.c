/* Recognises activations that exporters have written out as arithmetic. */
#include <math.h>

#include "passes/rewrite.h"

enum { MAX_FACTORS = 4, MAX_DEPTH = 4 };

/* A product, whatever the order and nesting of its factors. */
typedef struct product {
    double number;
    double slack; /* how far the rounding of its constants may have moved `number` */
    int count;    /* may pass MAX_FACTORS, and then nothing matches */
    tb_value factors[MAX_FACTORS];
} product;

static bool take_number(tb_graph *g, tb_value value, bool divides, product *p) {
    tbi_scalar scalar;
    if (!tbi_is_uniform(g, value, &scalar))
        return false;
    tb_dtype dtype = tbi_node_of(g, value)->dtype;
    p->number *= divides ? 1 / scalar.f : scalar.f;
    p->slack += dtype == TB_BF16 ? 0x1p-8 : dtype == TB_F16 ? 0x1p-11 : 0x1p-22;
    return true;
}

/* Does not look inside `whole`, which may be a product itself. */
static void collect(tb_graph *g, tb_value value, tb_value whole, int depth, product *p) {
    const tbi_node *node = tbi_node_of(g, value);
    bool opens = value != whole && depth < MAX_DEPTH;
    if (take_number(g, value, false, p))
        return;
    if (opens && node->op == OP_MUL) {
        collect(g, node->inputs[0], whole, depth + 1, p);
        collect(g, node->inputs[1], whole, depth + 1, p);
    } else if (opens && node->op == OP_DIV && take_number(g, node->inputs[1], true, p)) {
        collect(g, node->inputs[0], whole, depth + 1, p);
    } else if (p->count++ < MAX_FACTORS) {
        p->factors[p->count - 1] = value;
    }
}

static product factors_of(tb_graph *g, tb_value value, tb_value whole) {
    product p = {.number = 1};
    collect(g, value, whole, 0, &p);
    return p;
}

static bool has_number(const product *p, double number) {
    return fabs(p->number - number) <= p->slack * number;
}

/* Whether `value` is number * x^power. */
static bool is_monomial(tb_graph *g, tb_value value, double number, tb_value x, int power) {
    product p = factors_of(g, value, x);
    bool matches = p.count == power && has_number(&p, number);
    for (int i = 0; matches && i < power; i++)
        matches = p.factors[i] == x;
    return matches;
}

/* The operand of a node `op` whose other operand is `number`. */
static tb_value beside(tb_graph *g, tb_value value, tbi_op op, double number) {
    const tbi_node *node = tbi_node_of(g, value);
    for (int i = 0; node->op == op && i < 2; i++)
        if (tbi_is_near(g, node->inputs[i], number))
            return node->inputs[1 - i];
    return TB_NO_VALUE;
}

/* Whether `value` is sqrt(2 / pi) * (x + 0.044715 x^3). */
static bool is_gelu_cubic(tb_graph *g, tb_value value, tb_value x) {
    product p = factors_of(g, value, x);
    const tbi_node *sum = tbi_node_of(g, p.factors[0]);
    if (p.count != 1 || !has_number(&p, 0.7978845608028654) || sum->op != OP_ADD)
        return false;
    return (sum->inputs[0] == x && is_monomial(g, sum->inputs[1], 0.044715, x, 3)) ||
           (sum->inputs[1] == x && is_monomial(g, sum->inputs[0], 0.044715, x, 3));
}

/* The activation that x * gate * p->number is, or OP_NONE. */
static tbi_op gated(tb_graph *g, tb_value x, tb_value gate, const product *p) {
    const tbi_node *node = tbi_node_of(g, gate);
    if ((node->op == OP_SIGMOID || node->op == OP_HARD_SIGMOID) && node->inputs[0] == x &&
        has_number(p, 1))
        return node->op == OP_SIGMOID ? OP_SILU : OP_HARD_SWISH;
    const tbi_node *curve = tbi_node_of(g, beside(g, gate, OP_ADD, 1));
    if (curve->op == OP_ERF && has_number(p, 0.5) &&
        is_monomial(g, curve->inputs[0], M_SQRT1_2, x, 1))
        return OP_GELU;
    if (curve->op == OP_TANH && has_number(p, 0.5) && is_gelu_cubic(g, curve->inputs[0], x))
        return OP_GELU_TANH;
    return OP_NONE;
}

tb_value tbi_match_activation(tb_graph *graph, const tbi_node *node) {
    if (tbi_compute_dtype(node->dtype) != TB_F32)
        return TB_NO_VALUE;
    product p = factors_of(graph, tbi_add_node(graph, node), TB_NO_VALUE);
    for (int i = 0; p.count == 2 && i < 2; i++) {
        tbi_op op = gated(graph, p.factors[i], p.factors[1 - i], &p);
        if (op != OP_NONE)
            return tbi_scalar_op(graph, op, node->dtype, p.factors[i], TB_NO_VALUE, TB_NO_VALUE);
    }
    return TB_NO_VALUE;
}
