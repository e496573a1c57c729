/* Graphs and their leaves; the operations are in ops.h. One thread builds a graph at a time.
 *
 * Errors stick: after the first one every builder call returns TB_NO_VALUE, and tb_graph_status
 * and tb_compile report it. So build everything, then check once. */
#ifndef TOMBAC_GRAPH_H
#define TOMBAC_GRAPH_H

#include "tombac/base.h"

typedef struct tb_graph tb_graph;
typedef int32_t tb_value; /* a tensor to be, within one graph */
#define TB_NO_VALUE 0

/* An output that is the next value of an input. The graph still reads the input's old elements
 * wherever it names the input, but a run leaves the output's elements in their place. */
typedef struct tb_tie {
    int output, input;   /* indices */
    const void *initial; /* the dense elements that a tb_state starts with; NULL for zeros */
    bool always_passed;  /* it is the caller's tensor in every run, so no tb_state holds it */
} tb_tie;

/* Out of memory, this gives a graph that already holds that error, never NULL. */
TB_API tb_graph *tb_graph_create(void);
TB_API void tb_graph_free(tb_graph *graph);
TB_API tb_status tb_graph_status(const tb_graph *graph);
/* Names the nodes added from now on, for errors and profiles. */
TB_API void tb_graph_label(tb_graph *graph, const char *label);

TB_API tb_value tb_input(tb_graph *graph, const char *name, tb_dtype dtype, int rank,
                         const int64_t *shape);
TB_API void tb_output(tb_graph *graph, const char *name, tb_value value);
/* An output that is the next value of `input`, whose dtype and shape it has; see tb_tie. `initial`
 * is copied, and may be NULL. */
TB_API void tb_tied_output(tb_graph *graph, const char *name, tb_value value, tb_value input,
                           const void *initial);

/* Copies the dense `values`. */
TB_API tb_value tb_constant(tb_graph *graph, tb_dtype dtype, int rank, const int64_t *shape,
                            const void *values);
/* No copy: `values` must stay unchanged while the graph or a model made from it lives. */
TB_API tb_value tb_constant_borrow(tb_graph *graph, tb_dtype dtype, int rank, const int64_t *shape,
                                   const void *values);

/* Plain numbers, which promote as Python's do in PyTorch: f16 times tb_float is f16. */
TB_API tb_value tb_bool(tb_graph *graph, bool value);
TB_API tb_value tb_int(tb_graph *graph, int64_t value);
TB_API tb_value tb_float(tb_graph *graph, double value);

TB_API tb_dtype tb_value_dtype(const tb_graph *graph, tb_value value);
TB_API int tb_value_rank(const tb_graph *graph, tb_value value);
/* A size that depends on data, as that of tb_nonzero's result does, is fetched by this call. Most
 * ops and tb_output need no fetch, so ask for such a shape only if you must. */
TB_API const int64_t *tb_value_shape(const tb_graph *graph, tb_value value);
/* Whether the value depends on no input. */
TB_API bool tb_value_is_constant(const tb_graph *graph, tb_value value);
/* The dense elements of a constant value, which the graph owns; NULL and a graph error for any
 * other. A one-op call can fetch every value, at the cost of a synchronisation. */
TB_API const void *tb_value_fetch(tb_graph *graph, tb_value value);

#endif
