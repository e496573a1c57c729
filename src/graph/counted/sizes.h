/* Sizes that depend on data, and arithmetic on them that needs no wait.
 *
 * A *count* is an i64 of the graph, such as the number of nonzero elements, together with bounds
 * that hold in every run. Arithmetic on counts adds the nodes that compute it, works out the new
 * bounds, and gives a plain number wherever those or a simple rule decide it. Equal expressions are
 * one count, which is how the builder knows that two axes have one size.
 *
 * A fetch narrows the bounds for the rest of the graph, so read them again after one. Errors stick
 * to the graph, and all of these are safe to call after it has failed. */
#ifndef TOMBAC_GRAPH_COUNTED_SIZES_H
#define TOMBAC_GRAPH_COUNTED_SIZES_H

#include "graph/graph.h"

/* `factor` times the graph's count of this number, or just `factor` if the number is zero. */
typedef struct tbi_size {
    int64_t factor;
    int count;
} tbi_size;

/* A shape in such sizes. */
typedef struct tbi_sizes {
    int rank;
    tbi_size dims[TBI_MAX_RANK];
} tbi_sizes;

static inline tbi_size tbi_fixed(int64_t number) {
    return (tbi_size){number, 0};
}

/* `value` is one i64, which the caller knows to lie between 0 and `most`. */
tbi_size tbi_new_count(tb_graph *graph, tb_value value, int64_t most);

/* The same size, in terms of all that has been fetched: fixed, if its bounds have met. */
tbi_size tbi_size_now(const tb_graph *graph, tbi_size size);
int64_t tbi_size_least(const tb_graph *graph, tbi_size size);
int64_t tbi_size_most(const tb_graph *graph, tbi_size size);
/* An i64 of rank 0. */
tb_value tbi_size_value(tb_graph *graph, tbi_size size);
/* The same as a plain number, which promotes as that of tb_int does. */
tb_value tbi_size_number(tb_graph *graph, tbi_size size);
/* Whether the two are known to be equal. */
bool tbi_size_same(const tb_graph *graph, tbi_size a, tbi_size b);

/* ADD, SUB, MUL, DIV_TRUNC, DIV_FLOOR, REMAINDER, MINIMUM, MAXIMUM, or a comparison, which gives 0
 * or 1. Where it could overflow or divide by less than 1, the operands are fetched. */
tbi_size tbi_size_apply(tb_graph *graph, tbi_op op, tbi_size a, tbi_size b);
/* `a` unless the condition is zero, else `b`. */
tbi_size tbi_size_choose(tb_graph *graph, tbi_size condition, tbi_size a, tbi_size b);
/* The product of the axes from `first` up to but not including `end`. */
tbi_size tbi_sizes_span(tb_graph *graph, const tbi_sizes *sizes, int first, int end);

/* These may fetch, which costs each run a wait. */

/* Each number makes a plan of its own. */
int64_t tbi_size_fetch(tb_graph *graph, tbi_size size);
/* Whether the two are equal in this run. Only that is fetched, and if so they are one from now. */
bool tbi_size_match(tb_graph *graph, tbi_size a, tbi_size b);
/* Notes that an op is about to do so much work, in multiply-adds, under the size's bound. Once that
 * adds up to more than the graph's `spare_work`, it fetches which rung of a geometric ladder the
 * size lies under, and that becomes its bound. */
void tbi_size_spend(tb_graph *graph, tbi_size size, double work);
/* What writing one element counts as. */
enum { TBI_WORK_OF_AN_ELEMENT = 64 };
/* A rung costs a wait in each run, and a plan in its first. That is worth a few milliseconds of one
 * core. On a GPU it may also wait for the compiler, and the padding is nearly free. */
#define TBI_SPARE_WORK_ON_CPU 0x1p27
#define TBI_SPARE_WORK_ON_GPU 0x1p32

/* For trace.c and cuts.c */

/* The count that is element `index` of a value that is no view, or 0. */
int tbi_find_count(const tb_graph *graph, tb_value value, int64_t index);
/* Makes that element a count. */
tbi_size tbi_add_count(tb_graph *graph, tb_value value, int64_t index, int64_t least, int64_t most);
/* Notes what a fetch has shown. */
void tbi_size_narrow(tb_graph *graph, tbi_size size, int64_t least, int64_t most);
/* Overwrites a node, which tbi_forget_counts puts back. */
void tbi_overwrite_node(tb_graph *graph, tb_value value, const tbi_node *node);

/* Undoes all that fetches have shown, for a source that builds the graph a second time and must
 * then make the same nodes and fetches. */
void tbi_forget_counts(tb_graph *graph);

/* trace.c: sizes that a model has computed with ordinary ops, as ONNX's do from `Shape` */

enum { TBI_MOST_TRACED = 2 * TB_MAX_RANK };
/* The elements of a short list of integers or bools as sizes. False if one of them has no bounds.
 */
bool tbi_trace_sizes(tb_graph *graph, tb_value list, tbi_size sizes[TBI_MOST_TRACED]);
/* Such a list as a constant, if each element is fixed although some count is among its operands.
 * Any other value is given back. */
tb_value tbi_fold_sizes(tb_graph *graph, tb_value value);
/* Narrows the counts in a value to the elements that were fetched for it. */
void tbi_note_fetched(tb_graph *graph, tb_value value, const void *elements);

#endif
