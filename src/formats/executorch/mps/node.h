/* One node of an MPS graph, as its op's function sees it. A `slot` is a field of the op's table in
 * the delegate's schema.fbs. */
#ifndef TOMBAC_FORMATS_EXECUTORCH_MPS_NODE_H
#define TOMBAC_FORMATS_EXECUTORCH_MPS_NODE_H

#include "formats/executorch/import.h"

enum { MPS_ABSENT = -1 }; /* as an id or a slot */

typedef struct mps_node {
    mps_blob *blob;
    et_import *im;
    tb_graph *graph;
    flat_table fields, bounds; /* Clamp alone has `bounds` */
    int variant;
    /* What the file declares for the main result. The exporter writes no node for a conversion, so
     * operands are converted to this dtype, as PyTorch's promotion does. */
    tb_dtype dtype;
    tbi_shape shape;
} mps_node;

#define SHORTHAND_CONTEXT const mps_node
#define SHORTHAND_REJECT(n, ...) tbi_graph_fail((n)->graph, TB_ERROR_ARGUMENT, __VA_ARGS__)
#define graph_of(n) ((n)->graph)
#include "graph/builder/shorthand.h"

typedef struct mps_op {
    int tag;
    const char *name;
    tb_value (*build)(mps_node *node); /* gives the main result */
    int result;                        /* the slot of that result's id */
    int variant;
} mps_op;

/* Each ends with a row of zeros. */
extern const mps_op tbi_mps_elementwise[], tbi_mps_layers[], tbi_mps_moves[], tbi_mps_indexing[];

/* values.c */

/* In `values`, a constant that nothing has used yet. */
#define MPS_UNREAD ((tb_value)-1)

tb_dtype tbi_mps_dtype(et_import *im, int64_t code);
tb_dtype tbi_mps_declared_dtype(const mps_blob *blob, int64_t id);
tbi_shape tbi_mps_declared_shape(const mps_blob *blob, int64_t id);
tb_value tbi_mps_get(mps_blob *blob, int64_t id);
/* A constant matrix of int4, as u8 codes that are 8 more. */
tb_value tbi_mps_get_int4(mps_blob *blob, int64_t id);
/* The second operand of a binary op, which may be a Python number in disguise. */
tb_value tbi_mps_get_second(mps_blob *blob, int64_t id);
/* Checks that `value` fits the declared shape, and gives it that shape. */
void tbi_mps_set(mps_blob *blob, int64_t id, tb_value value);
/* A number from an f32 field, as a plain number that suits `dtype`. */
tb_value tbi_mps_number(tb_graph *graph, tb_dtype dtype, double value);

static inline int field(const mps_node *n, int slot) {
    return flat_i32(n->fields, slot);
}

static inline tb_value number(const mps_node *n, int slot) {
    return tbi_mps_number(n->graph, n->dtype, tbi_flat_float(n->fields, slot));
}

static inline tb_value raw(const mps_node *n, int slot) {
    return tbi_mps_get(n->blob, field(n, slot));
}

static inline tb_value operand(const mps_node *n, int slot) {
    return cast(n, raw(n, slot), n->dtype);
}

static inline tb_value optional(const mps_node *n, int slot) {
    return field(n, slot) == MPS_ABSENT ? TB_NO_VALUE : raw(n, slot);
}

/* An axis from a 64-bit field; the builder refuses what is out of range. */
static inline int wide_axis(const mps_node *n, int slot) {
    int64_t axis = tbi_flat_int(n->fields, slot, 8);
    return axis == (int)axis ? (int)axis : INT32_MAX;
}

#endif
