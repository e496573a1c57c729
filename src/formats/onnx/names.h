/* The names that one graph defines, inside those of the graphs around it, and the order in which
 * its nodes must run. */
#ifndef TOMBAC_FORMATS_ONNX_NAMES_H
#define TOMBAC_FORMATS_ONNX_NAMES_H

#include "formats/onnx/model.h"

/* Where a name comes from, if not from the node of that index. */
enum { ONNX_FROM_INITIALIZER = -2, ONNX_FROM_INPUT = -1 };

typedef struct onnx_name {
    const char *name;
    int origin, slot;
} onnx_name;

typedef TBI_LIST(int) onnx_needs;

typedef struct onnx_scope {
    tbi_arena *arena; /* for the time of reading */
    struct onnx_scope *outer;
    TBI_LIST(onnx_name) names;
    onnx_needs *needs; /* for each node, the nodes that it or its subgraphs read from */
    int node;          /* the one being read, or -1 */
} onnx_scope;

/* Define every name, seal the scope, then use them. The empty name stands for no value. */
tb_status tbi_onnx_define(onnx_scope *scope, const char *name, int origin);
/* Gives each name a slot, counting on from `*slot_count`. */
tb_status tbi_onnx_seal(onnx_scope *scope, int node_count, int *slot_count);
/* In this scope alone; NULL if it is not there. */
const onnx_name *tbi_onnx_find_name(const onnx_scope *scope, const char *name);
tb_status tbi_onnx_use_name(onnx_scope *scope, const char *name, int *slot);

/* The format asks for sorted nodes, but edited models often lack that. Keeps an order that works.
 */
tb_status tbi_onnx_sort_nodes(const onnx_scope *scope, onnx_graph *graph);

#endif
