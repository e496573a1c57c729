/* The typed graph: nodes in topological order, each one value of a concrete shape, with no storage.
 *
 * The constructors here trust their arguments: the public builder checks, promotes and broadcasts
 * first. They share equal nodes, and return TB_NO_VALUE once the graph has failed. Value 0 is a
 * harmless rank-0 node, so code may read on after a failure and check once. */
#ifndef TOMBAC_GRAPH_GRAPH_H
#define TOMBAC_GRAPH_GRAPH_H

#include <stdatomic.h>

#include "base/arena.h"
#include "base/dtype.h"
#include "base/hash.h"
#include "base/name_table.h"
#include "base/text.h"
#include "base/view.h"
#include "graph/op_table.h"

/* A window sliding over channels-last data [batch, in[0], in[1], in[2], channels]. With fewer
 * spatial axes the leading ones have size 1. Tap t of output o reads position
 * o * stride + t * dilation - pad, and is skipped if that lies outside `in`. */
typedef struct tbi_window {
    int64_t batch, channels;
    int64_t in[3], out[3], size[3], stride[3], dilation[3], pad[3];
} tbi_window;

/* At most TBI_MAX_COUNT. */
static inline int64_t tbi_window_taps(const tbi_window *window) {
    return window->size[0] * window->size[1] * window->size[2];
}

/* How far the last tap along `axis` lies past the end of the data; negative if it does not. */
static inline int64_t tbi_window_overhang(const tbi_window *w, int axis) {
    return (w->out[axis] - 1) * w->stride[axis] + (w->size[axis] - 1) * w->dilation[axis] -
           w->pad[axis] + 1 - w->in[axis];
}

/* Whether any tap lies outside the data. */
static inline bool tbi_window_is_padded(const tbi_window *w) {
    bool padded = false;
    for (int i = 0; i < 3; i++)
        padded |= w->pad[i] > 0 || tbi_window_overhang(w, i) > 0;
    return padded;
}

/* Whether each result reads just the pixel in its own place. */
static inline bool tbi_is_pointwise(const tbi_window *w) {
    bool pointwise = true;
    for (int i = 0; i < 3; i++)
        pointwise &= w->size[i] == 1 && w->pad[i] == 0 && w->in[i] == w->out[i] &&
                     (w->stride[i] == 1 || w->in[i] == 1);
    return pointwise;
}

/* graph/recurrent.h and tb_recurrent_desc say what these mean. */
typedef struct tbi_recurrent_attr {
    int64_t steps, batch, directions, units, width;
    int64_t roles; /* a bit for each operand that is there */
    int64_t cell, reverse, coupled, resets_first;
    int64_t activations[3]; /* never TB_CELL_USUAL */
    double alpha[3], beta[3], clip;
} tbi_recurrent_attr;

/* graph/attention.h says what these mean. */
typedef struct tbi_attention_attr {
    int64_t batch, heads, key_heads, queries, keys, depth, value_depth;
    int64_t roles; /* a bit for each operand that is there */
    int64_t causal, window;
    double scale, softcap;
} tbi_attention_attr;

/* graph/blocks.h says what these mean. */
typedef struct tbi_block_format {
    int64_t bits, block, coding, offset, super, coarse_data;
} tbi_block_format;

/* graph/quantized.h says what these mean. */
typedef struct tbi_quant_attr {
    int64_t low, high, division, bits;
} tbi_quant_attr;

/* Only 8-byte fields, with unused ones zero: attributes are hashed and compared as bytes. */
typedef union tbi_attr {
    int64_t index; /* INPUT, PARAM, VARIABLE, PROJECTION */
    tbi_hash
        content; /* CONSTANT: of its bytes, or of their address if borrowed. CHECK: of `data` */
    tbi_view view;
    struct {
        int64_t before[TBI_MAX_RANK];
        tbi_scalar fill;
        int64_t in_each_run; /* set by a pass: it is no constant, even if its operand is one */
    } pad;
    struct {
        int64_t axes, op; /* a bit an axis; a tb_reduce_op */
    } reduce;
    struct {
        int64_t axis, op, descending;
    } along; /* GATHER, CONCAT, SCAN, ARGSORT, SCATTER, SPREAD, SOFTMAX */
    struct {
        int64_t batch, m, n, k;
        tbi_block_format format; /* BLOCK_MATMUL */
    } matmul;
    tbi_recurrent_attr recurrent;
    struct {
        tbi_window window;
        int64_t filters, groups;
        int64_t fill; /* see tbi_narrow_conv */
    } conv;
    struct {
        tbi_window window;
        int64_t op;
    } pool;
    struct {
        int64_t form; /* a tbi_box_form */
    } nms;
    struct {
        int64_t mode, ratio, aligned; /* see tbi_roi */
    } roi;
    struct {
        int64_t inverse, real;
        double scale;
    } fft;
    struct {
        int64_t triangular;
    } solve;
    tbi_attention_attr attention;
    tbi_quant_attr quant;    /* QUANTIZE, DEQUANTIZE */
    tbi_block_format blocks; /* DEQUANTIZE_BLOCKS */
    struct {
        tbi_hash bodies;
        int64_t has_condition;
    } control; /* LOOP and IF, which graph/control.h describes */
} tbi_attr;

/* An op's attributes lie within this many bytes. */
static inline size_t tbi_attr_bytes(tbi_op op) {
    const tbi_attr *a = NULL;
    switch (op) {
    case OP_VIEW: return sizeof a->view;
    case OP_PAD: return sizeof a->pad;
    case OP_QUANTIZE:
    case OP_DEQUANTIZE: return sizeof a->quant;
    case OP_DEQUANTIZE_BLOCKS: return sizeof a->blocks;
    case OP_BLOCK_MATMUL:
    case OP_GROUPED_MATMUL:
    case OP_MATMUL: return sizeof a->matmul;
    case OP_RECURRENT: return sizeof a->recurrent;
    case OP_CONV: return sizeof a->conv;
    case OP_POOL: return sizeof a->pool;
    case OP_ATTENTION: return sizeof a->attention;
    default: return sizeof a->along;
    }
}

/* Up to this many operations, evaluating them one by one is faster than making a plan. */
enum { TBI_LITTLE_WORK = 1 << 13 };

/* What most passes read of it fits one cache line, ahead of the shape. */
typedef struct tbi_node {
    tbi_op op;
    tb_dtype dtype;
    const tb_value *inputs;
    int input_count;
    bool weak; /* a plain number, for type promotion */

    /* Set when the node is added. */
    bool constant; /* depends on no INPUT, PARAM, loop or branch */
    bool cheap;    /* constant, and neither it nor any node before it is much work to compute */
    int64_t count;
    uint64_t form;      /* a quick hash of its op, dtype, shape and attributes */
    const char *label;  /* may be NULL */
    const void *folded; /* the elements of a constant node, once something has asked for them */

    const struct tbi_impl *impl; /* anchors, once the back end has chosen their kernel */
    const void *data; /* CONSTANT: its dense elements. CHECK: its message. LOOP, IF: bodies */
    tbi_shape shape;
    tbi_attr attr;
} tbi_node;

typedef struct tbi_graph_port {
    const char *name;
    tb_value value;
} tbi_graph_port;

/* Lets the runtime take part in building; the graph of a plain tb_graph_create has none. */
typedef struct tbi_graph_hooks {
    /* Computes a value that depends on the inputs into dense host memory. */
    tb_status (*fetch)(void *user, tb_graph *graph, tb_value value, void *elements);
    /* Makes a plain number (bool, i64 or f64) a weak PARAM, where it would be a weak CONSTANT. */
    tb_value (*number)(void *user, tb_graph *graph, tb_dtype dtype, tbi_scalar value);
    /* Whether the run overwrites the input of this index with an output of the same shape. */
    bool (*updates_in_place)(void *user, int input);
    /* How many multiply-adds may go to a count's padding before a fetch pays (counted/sizes.h). */
    double spare_work;
    void *user;
    /* Equal nodes stay apart until a pass copies them. That suits a one-op call, whose graph is
     * mostly built only to be looked up. */
    bool unkeyed;
} tbi_graph_hooks;

struct tb_graph {
    atomic_int references;
    tbi_arena arena;
    TBI_LIST(tbi_node *) nodes; /* indexed by value; the nodes themselves never move */
    TBI_LIST(tbi_graph_port) inputs, outputs;
    TBI_LIST(tb_tie) ties; /* for the model that is made of it; the passes go by their request */
    tbi_name_table input_names, output_names; /* the public builder's, which may lag behind */
    double fold_work, fold_limit;      /* in operations, for all calls of tbi_reference_fold */
    double table_entries, table_limit; /* of all that builder/table.h has made */
    struct tbi_graph_slot *table;      /* open addressing, by a node's form and inputs */
    int table_size;
    unsigned additions; /* calls of tbi_add_node */
    /* A node from before tbi_graph_restart, which tbi_add_node takes back with no copy. */
    tbi_node *returning;
    const char *label;
    tb_graph *parent; /* retained: it owns the labels and constants that this graph points to */
    TBI_LIST(tb_graph *) bodies; /* owned: those of the loops and branches that were built in it */
    struct tbi_scope *scope;     /* the innermost body that is being built (builder/scope.h) */
    TBI_LIST(tb_value) results;  /* for tb_result */
    tbi_graph_hooks hooks;
    struct tbi_counts
        *counts; /* sizes that depend on data (counted/sizes.h); NULL if it has none */
    /* Set by a builder while it knows which values it will still read. It flags each of them. */
    void (*find_awaited)(const void *builder, bool *awaited);
    const void *builder;
    tb_status status;
    char message[1024];
};

/* tb_graph_free releases. */
tb_graph *tbi_graph_retain(const tb_graph *graph);
/* Empties a graph that nobody else holds, keeping its hooks and some memory. */
void tbi_graph_reset(tb_graph *graph);
/* Forgets the nodes and ports, but keeps their memory. `before` gets them, only to be read. */
void tbi_graph_restart(tb_graph *graph, tb_graph *before);
/* Makes room for so many nodes in all. */
void tbi_graph_reserve(tb_graph *graph, int count);
/* Records the first error, with the current label before it. Returns TB_NO_VALUE. */
tb_value tbi_graph_fail(tb_graph *graph, tb_status status, const char *format, ...)
    TBI_PRINTF(3, 4);
#define tbi_graph_out_of_memory(graph) tbi_graph_fail(graph, TB_ERROR_MEMORY, "out of host memory")

extern const tbi_node tbi_no_node;

/* The node of value 0 for anything that is no value of this graph. */
static inline const tbi_node *tbi_node_of(const tb_graph *graph, tb_value value) {
    return (unsigned)value < (unsigned)graph->nodes.count ? graph->nodes.items[value]
                                                          : &tbi_no_node;
}

/* A node to be added, with everything else zero. It points to `inputs`. */
static inline tbi_node tbi_node_start(tbi_op op, tb_dtype dtype, const tbi_shape *shape,
                                      int input_count, const tb_value *inputs) {
    tbi_node node;
    memset(&node, 0, sizeof node);
    node.op = op;
    node.dtype = dtype;
    node.shape = *shape;
    node.input_count = input_count;
    node.inputs = inputs;
    return node;
}

/* What a node's `form` is set to. */
uint64_t tbi_form_of(const tbi_node *node);
/* Whether two nodes have one op, dtype, shape and attributes. */
bool tbi_forms_equal(const tbi_node *a, const tbi_node *b);
/* Whether they also have the same inputs. */
bool tbi_nodes_equal(const tbi_node *a, const tbi_node *b);
/* Adds a copy of `node`, or finds its equal. To change a node: copy it, edit, add. */
tb_value tbi_add_node(tb_graph *graph, const tbi_node *node);
/* The key of each constant value, a hash of all that it depends on: equal keys mean equal elements,
 * in any graph. For free(); NULL when out of memory. */
tbi_hash *tbi_constant_keys(const tb_graph *graph);
/* A hash of all that the graph computes. It fails the graph when out of memory. */
tbi_hash tbi_graph_key(tb_graph *graph);

/* Leaves */

/* Appends to the graph's inputs. */
tb_value tbi_input(tb_graph *graph, const char *name, tb_dtype dtype, const tbi_shape *shape);
void tbi_output(tb_graph *graph, const char *name, tb_value value);
void tbi_tie(tb_graph *graph, tb_tie tie);
tb_value tbi_constant(tb_graph *graph, tb_dtype dtype, const tbi_shape *shape, const void *data,
                      bool borrow);
/* Rank 0. */
tb_value tbi_number(tb_graph *graph, tb_dtype dtype, tbi_scalar value, bool weak);
/* `value` converted to the compute dtype of `like`, and expanded to its shape. */
tb_value tbi_number_like(tb_graph *graph, tb_value like, double value);
/* A weak rank-0 value that arrives with each run: 8 bytes that hold one element of `dtype`. */
tb_value tbi_param(tb_graph *graph, tb_dtype dtype, int64_t index);
/* i64 [count]. */
tb_value tbi_iota(tb_graph *graph, int64_t count);

/* Views. Every other node is dense, and a VIEW's input is never a VIEW: maps are composed, and
 * where strides cannot express that, a COPY goes in between. */

/* `view` addresses the elements of `x` in row-major order. */
tb_value tbi_view_of(tb_graph *graph, tb_value x, const tbi_view *view);
/* The dense node under `x`. Unless `view` is NULL, it gets the map onto that, shaped as `x`. */
static inline tb_value tbi_source(const tb_graph *graph, tb_value x, tbi_view *view) {
    const tbi_node *node = tbi_node_of(graph, x);
    if (view && node->op == OP_VIEW)
        *view = node->attr.view;
    else if (view)
        tbi_view_set_dense(view, &node->shape);
    return node->op == OP_VIEW ? node->inputs[0] : x;
}

tb_value tbi_reshape(tb_graph *graph, tb_value x, tbi_shape shape);
tb_value tbi_permute(tb_graph *graph, tb_value x, const int64_t *order);
/* Broadcasts by NumPy's rule. */
tb_value tbi_expand(tb_graph *graph, tb_value x, const tbi_shape *shape);
tb_value tbi_slice(tb_graph *graph, tb_value x, int64_t axis, int64_t start, int64_t count,
                   int64_t step);
/* `x` with each broadcast axis cut to size 1, but for the last `kept` axes. */
tb_value tbi_unbroadcast(tb_graph *graph, tb_value x, int kept);
/* Each slice along `axis`, `count` times in a row. */
tb_value tbi_repeat_each(tb_graph *graph, tb_value x, int64_t axis, int64_t count);
/* Whether `x` is a whole buffer in row-major order. */
static inline bool tbi_is_dense(const tb_graph *graph, tb_value x) {
    const tbi_node *node = tbi_node_of(graph, x);
    return node->op != OP_VIEW || (node->count == tbi_node_of(graph, node->inputs[0])->count &&
                                   tbi_view_is_dense(&node->attr.view));
}

/* `x` if it is dense, else a COPY that is. */
tb_value tbi_dense(tb_graph *graph, tb_value x);

/* Scalar ops. Operands have the result's shape and share one compute dtype (so f16, bf16 and f32
 * may mix), but for the bool condition of WHERE. A half-precision result may stay in f32 while it
 * is in registers: only CAST and a store must round. Unused operands are TB_NO_VALUE. */
tb_value tbi_scalar_op(tb_graph *graph, tbi_op op, tb_dtype dtype, tb_value a, tb_value b,
                       tb_value c);
/* Adds a scalar op without the axes along which all its operands are broadcast, and expands it. */
tb_value tbi_add_shrunk(tb_graph *graph, const tbi_node *node);
/* `x` itself if it has that dtype. A CAST node converts fp8 only to and from f32 registers. */
tb_value tbi_cast(tb_graph *graph, tb_value x, tb_dtype dtype);
/* The same bits as another dtype. Both are u8, i8 or fp8. */
tb_value tbi_bitcast(tb_graph *graph, tb_value x, tb_dtype dtype);
/* tbi_scalar_saturate of `x`, which is computed in f32, to fp8 or an integer of up to 16 bits. */
tb_value tbi_saturate(tb_graph *graph, tb_value x, tb_dtype dtype);
/* `x`, raising a fault (graph/fault.h) wherever the bool `ok` is false. See tb_check. */
tb_value tbi_check(tb_graph *graph, tb_value x, tb_value ok, const char *message);

/* Moving data. Indices are i32 or i64. A negative one counts from the end; one out of range
 * raises a fault, and reads element 0 or writes nothing. */

/* Amounts are not negative. */
tb_value tbi_pad(tb_graph *graph, tb_value x, const int64_t *before, const int64_t *after,
                 tbi_scalar fill);
/* Pads the end of `axis` with zeros up to `size`. */
tb_value tbi_pad_to(tb_graph *graph, tb_value x, int64_t axis, int64_t size);
/* The result has the shape of `indices`, which equals that of `x` off `axis`. */
tb_value tbi_gather(tb_graph *graph, tb_value x, tb_value indices, int64_t axis);
/* The parts share one compute dtype. */
tb_value tbi_concat(tb_graph *graph, tb_dtype dtype, int count, const tb_value *parts,
                    int64_t axis);
/* `indices` and `updates` have one shape, which equals that of `x` off `axis`. */
tb_value tbi_scatter(tb_graph *graph, tb_value x, tb_value indices, tb_value updates, int64_t axis,
                     tb_reduce_op op);
/* repeat_interleave: slice j of the `size` results along `axis` is the first slice i of `x` with
 * ends[i] > j. `ends` is an i64 vector. Unless it rises from 0 to `size`, a fault is raised, and
 * every access still stays in range. */
tb_value tbi_spread(tb_graph *graph, tb_value x, tb_value ends, int64_t axis, int64_t size);
/* The first `count` of the indices that sort `axis`. */
tb_value tbi_argsort(tb_graph *graph, tb_value x, int64_t axis, bool descending, int64_t count);

/* TB_SUM, TB_PROD, TB_MAX or TB_MIN, in the compute dtype of `x`, which `dtype` shares. MAX and MIN
 * keep NaN, and are or and and on bools. Reduced axes stay, with size 1. */
tb_value tbi_reduce(tb_graph *graph, tb_reduce_op op, tb_dtype dtype, tb_value x, int64_t axes);
tb_value tbi_scan(tb_graph *graph, tb_reduce_op op, tb_value x, int64_t axis);
/* What `op` starts from in `dtype`. */
tbi_scalar tbi_reduce_identity(tb_reduce_op op, tb_dtype dtype);

/* Products and windows. The operands share one dtype, which is not bool, and sums run in its
 * compute dtype. Once `impl` is set the operands are in that kernel's own packing, and only `attr`
 * tells the sizes. */

/* [batch..., m, k] by [batch..., k, n]. */
tb_value tbi_matmul(tb_graph *graph, tb_value a, tb_value b);
/* x [batch, spatial..., channels] with weights [filters, size..., channels / groups]. */
tb_value tbi_conv(tb_graph *graph, tb_value x, tb_value weights, const tbi_window *window,
                  int64_t groups);
/* A *narrow* product has operands of one byte and a wider result: u8 or i8 data by i8 weights give
 * exact i32 sums, and fp8 by fp8 gives f32. A tap outside the picture reads the integer `fill`. */
tb_value tbi_narrow_matmul(tb_graph *graph, tb_value a, tb_value b);
tb_value tbi_narrow_conv(tb_graph *graph, tb_value x, tb_value weights, const tbi_window *window,
                         int64_t groups, int64_t fill);
/* For a node that has not been packed. */
static inline bool tbi_is_narrow_product(const tb_graph *graph, const tbi_node *node) {
    return (node->op == OP_MATMUL || node->op == OP_CONV) && tb_dtype_size(node->dtype) == 4 &&
           tb_dtype_size(tbi_node_of(graph, node->inputs[TBI_DATA])->dtype) == 1;
}

/* TB_MAX or TB_SUM over x [batch, spatial..., channels]. */
tb_value tbi_pool(tb_graph *graph, tb_reduce_op op, tb_dtype dtype, tb_value x,
                  const tbi_window *window);

/* Solves a y = b for `x` = [matrices, n, n + m], which has the columns of b beside those of a. The
 * result is [matrices, n, 1 + m]: the pivots, whose product is the determinant, and then y. If
 * `triangular`, a counts as zero below its diagonal. `x` is f32 or f64. */
tb_value tbi_solve(tb_graph *graph, tb_value x, bool triangular);

/* NMS and pooling of regions are in graph/detection.h, and the FFT in graph/fft.h. */

/* Composites. Attention is in graph/attention.h, and block weights are in graph/blocks.h. */

tb_value tbi_softmax(tb_graph *graph, tb_value x, int64_t axis);
/* [rows, k] by [groups, k, n], in floats. A row takes the weights of the first group whose i64 end
 * is past it, or else of the last. The ends must not fall; if they do, accesses stay in range. */
tb_value tbi_grouped_matmul(tb_graph *graph, tb_value x, tb_value weights, tb_value ends);
/* Builds a composite, or a narrow product of fp8, from plainer ops. The node's inputs are
 * values of `graph`. */
tb_value tbi_decompose(tb_graph *graph, const tbi_node *node);

/* The multiply-adds of a product, attention or a recurrent node; zero for any other. */
double tbi_node_products(const tbi_node *node);
/* Those and all other steps of computing the node from its operands. */
double tbi_node_operations(const tb_graph *graph, const tbi_node *node);

void tbi_graph_print(const tb_graph *graph, tbi_text *text);

#endif
