/* The frame of every pass: it takes the live nodes of one graph into a new one, through a rule.
 *
 * The first pass copies them. The others move them: a node that its rule leaves alone only gets the
 * new numbers of its inputs. So in `from`, the inputs of a node can be read only before its turn.
 */
#ifndef TOMBAC_PASSES_REWRITE_H
#define TOMBAC_PASSES_REWRITE_H

#include "passes/pipeline.h"

typedef struct tbi_rewriter {
    const tbi_target *target;
    const tbi_request *request; /* its values are those of the first pass's `from` */
    const tb_graph *from;
    tb_graph *graph;            /* the new one */
    tb_value old;               /* the value of `from` that is being rewritten */
    const tb_value *old_inputs; /* its inputs there */
    bool given;                 /* see tbi_is_given */
    /* Indexed by the values of `from`. */
    tb_value *map;
    int *readers;     /* nodes and outputs that read the value; a view passes its own on */
    tb_value *reader; /* the last node to read it, through any view */
    /* The readers of each value of `graph`, as far as it stands for old ones. */
    TBI_LIST(int) new_readers; /* zero past its count */
    tb_value *spare_inputs;    /* room for the new inputs of the nodes that are still to come */
    tbi_arena arena;           /* for the length of the pass */
    void *user;
} tbi_rewriter;

/* Gives the value that replaces `node`, whose inputs are values of the new graph already. */
typedef tb_value (*tbi_rule)(tbi_rewriter *r, const tbi_node *node);

typedef struct tbi_pass {
    tbi_rule rule;
    bool sees_constants; /* if not, nodes that the runtime will fold are kept as they are */
    /* Optional: whether the rule may change this node, were all before it kept. If it changes none,
     * the pass is skipped. */
    bool (*may_change)(const tbi_target *target, const tb_graph *graph, const tbi_node *node);
    /* Optional: runs first, with `readers` known. */
    void (*start)(tbi_rewriter *r);
    /* Optional: gives the final value of an output, which was of `dtype`. */
    tb_value (*output)(tb_graph *graph, tb_value value, tb_dtype dtype);
} tbi_pass;

/* Rewrites a graph that nobody else holds. Inputs keep their numbers. */
tb_status tbi_rewrite(tb_graph *graph, const tbi_request *request, const tbi_target *target,
                      const tbi_pass *pass);
/* The first pass: only reads the request's graph, and computes the request's outputs. */
tb_status tbi_rewrite_request(const tbi_request *request, const tbi_target *target,
                              const tbi_pass *pass, tb_graph **graph);

/* For `start`: puts all constant nodes ahead of the others. */
void tbi_keep_constants(tbi_rewriter *r);
/* The rule that changes nothing. */
tb_value tbi_keep(tbi_rewriter *r, const tbi_node *node);
/* Whether one node alone reads this value of the new graph. */
bool tbi_read_once(const tbi_rewriter *r, tb_value value);

/* Whether the runtime provides the value's elements, so that no kernel computes them. */
static inline bool tbi_is_given(const tbi_target *target, const tb_graph *graph, tb_value value) {
    return target->folding ? tbi_node_of(graph, tbi_source(graph, value, NULL))->op == OP_CONSTANT
                           : tbi_node_of(graph, value)->constant;
}

/* Whether the value is one cheap constant, broadcast; if so, which. */
bool tbi_is_uniform(tb_graph *graph, tb_value value, tbi_scalar *scalar);
/* Whether the value is a uniform float within half precision's rounding of `number`. */
bool tbi_is_near(tb_graph *graph, tb_value value, double number);

/* How many matmuls tbi_siblings_pass joins into one. */
enum { TBI_MOST_SIBLINGS = 3 };

/* The passes, in the order in which they run. */
extern const tbi_pass tbi_bind_pass, tbi_simplify_pass, tbi_layout_pass, tbi_weights_pass,
    tbi_siblings_pass, tbi_quantized_pass, tbi_lower_quantized_pass, tbi_precision_pass,
    tbi_decompose_pass, tbi_select_pass;

/* Parts of tbi_simplify_pass. Each gives TB_NO_VALUE if the node is not the end of its pattern. */
tb_value tbi_match_activation(tb_graph *graph, const tbi_node *node);
/* Looks up rows of a narrow table, such as an f16 embedding, before casting them. Folded first, the
 * table would take several times the size of its file. */
tb_value tbi_gather_before_widening(tb_graph *graph, const tbi_node *node);
/* Rows at even steps, such as the embeddings of the first n positions, are a view of the table. */
tb_value tbi_gather_as_view(tb_graph *graph, const tbi_node *node);
tb_value tbi_match_attention(tbi_rewriter *r, const tbi_node *node);
tb_value tbi_simplify_attention(tb_graph *graph, const tbi_node *attention);
tb_value tbi_simplify_concat(tbi_rewriter *r, const tbi_node *node);

#endif
