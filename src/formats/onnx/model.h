/* An ONNX model once it is read: checked, sorted, its names turned into slots and its op types
 * into rows of the table. Nothing changes it afterwards. */
#ifndef TOMBAC_FORMATS_ONNX_MODEL_H
#define TOMBAC_FORMATS_ONNX_MODEL_H

#include "base/hash.h"
#include "base/name_table.h"
#include "base/view.h"
#include "formats/onnx/elements.h"
#include "formats/onnx/onnx.h"
#include "formats/protobuf.h"
#include "onnx.pb-c.h"

enum {
    ONNX_NEWEST_OPSET = 28,
    ONNX_MAX_NESTING = 48,    /* subgraphs and function calls inside each other */
    ONNX_MAX_STEPS = 1 << 19, /* nodes, with functions inlined and any loops unrolled */
    ONNX_SMALL_CONSTANT = 16, /* elements; the graph sees equal ones of these as one */
    ONNX_NO_SLOT = -1         /* an input or output that is left out */
};

typedef struct onnx_tensor {
    tb_dtype dtype;
    tbi_shape shape;
    const void *data;         /* dense, at any address; the model owns it */
    const onnx_element *held; /* its type, if `dtype` only holds that */
    bool packed;              /* `data` is the codes of that type, as the file has them */
    /* If this is set, `data` has only the elements at these flat places, and the others are zero.
     */
    const int64_t *places;
    int64_t place_count;
} onnx_tensor;

typedef struct onnx_attribute {
    const Tbi__Onnx__Attribute *proto;
    const onnx_tensor *tensor;
    const struct onnx_graph *graph;
} onnx_attribute;

typedef struct onnx_node {
    const char *label, *type;
    const struct onnx_op *op; /* either this or `function` */
    const struct onnx_function *function;
    int64_t opset;
    int input_count, output_count, attribute_count;
    int *inputs, *outputs;
    onnx_attribute *attributes;
    tbi_hash signature; /* equal for nodes that do the same with their inputs; zero if unknown */
} onnx_node;

typedef struct onnx_initializer {
    int slot;
    onnx_tensor tensor;
} onnx_initializer;

/* What counts against the limits on nodes and on their inputs and outputs. It may be infinite. */
typedef struct onnx_cost {
    double steps, links;
} onnx_cost;

/* The nodes are in an order in which they can run. */
typedef struct onnx_graph {
    int node_count, initializer_count, input_count, output_count;
    onnx_node *nodes;
    onnx_initializer *initializers;
    int *inputs, *outputs;
    int optional_count; /* of the main graph: its last inputs, which have initializers */
    onnx_cost least;    /* of translating it once */
} onnx_graph;

static inline int64_t tbi_onnx_own_steps(const onnx_graph *graph) {
    return (int64_t)1 + graph->node_count + graph->initializer_count;
}

/* A local function, or the main graph. It shares one row of slots with its subgraphs. */
typedef struct onnx_function {
    const Tbi__Onnx__Function *proto; /* NULL for the main graph */
    onnx_graph body;
    int slot_count;
    onnx_attribute *defaults;
    bool used, measured;
} onnx_function;

/* The model file, then the files of its external weights. */
typedef struct onnx_files {
    TBI_LIST(tbi_source_file) list;
    tbi_name_table names; /* of the list from its second entry on */
    /* The rest is unset if the list is borrowed from a .tombac file. */
    const char *path; /* of the model */
    int threads;      /* for reading */
    /* What the list points to: the model's snapshot, then one for each of `identities`, which are
     * the external files' device and inode numbers. Several names may lead to one file. */
    TBI_LIST(tbi_file) snapshots;
    tbi_name_table identities;
} onnx_files;

typedef struct onnx_model {
    tbi_arena arena;
    onnx_files files;
    /* It lies inside a .tombac file, and so has to run as it did in release 0.4.0, which passed
     * over attributes and inputs that it did not know. */
    bool saved;
    /* What most limits are multiplied by: more than 1 if it was saved. That release saved a model
     * with open dimensions without translating it, and then ran the file within these wider limits.
     * `room` is the factor for limits that stand for memory, each unit of which takes a GiB. */
    int slack;
    double room;
    tbi_census census;
    TBI_LIST(ProtobufCMessage *) messages; /* the model's and its subgraphs' */
    const Tbi__Onnx__Model *proto;
    onnx_function main;
    TBI_LIST(tb_port) inputs, outputs;
    const onnx_element **held_inputs;   /* for each input, as in onnx_tensor */
    TBI_LIST(const char *) unsupported; /* gathered while reading, to be reported at once */
} onnx_model;

static inline bool tbi_onnx_ir_before(const onnx_model *model, int version) {
    return model->proto->ir_version > 0 && model->proto->ir_version < version;
}

/* messages.c: the model owns the result. */
tb_status tbi_onnx_unpack_model(onnx_model *model);
/* Releases `bytes`, which the graph replaces. */
tb_status tbi_onnx_unpack_graph(onnx_model *model, ProtobufCBinaryData *bytes,
                                Tbi__Onnx__Graph **graph);
/* `*message` is NULL if the bytes are no such message. */
tb_status tbi_onnx_unpack(onnx_model *model, const ProtobufCMessageDescriptor *type,
                          const void *data, size_t size, ProtobufCMessage **message);
void tbi_onnx_free_messages(onnx_model *model);

/* files.c */
tb_status tbi_onnx_external_file(onnx_model *model, const char *location, tbi_file *file);
tbi_file tbi_onnx_file(const onnx_files *files, int index);
void tbi_onnx_evict(const onnx_files *files);
void tbi_onnx_close_files(onnx_files *files);

/* tensors.c: the dtype of an element type. One that tombac lacks is noted as unsupported. */
tb_dtype tbi_onnx_use_dtype(onnx_model *model, int64_t element);
tb_status tbi_onnx_read_tensor(onnx_model *model, const Tbi__Onnx__Tensor *proto,
                               onnx_tensor *tensor);
const char *tbi_onnx_sparse_name(const Tbi__Onnx__Sparse *proto);
tb_status tbi_onnx_read_sparse(onnx_model *model, const Tbi__Onnx__Sparse *proto,
                               onnx_tensor *tensor);

/* unsupported.c: `what` is a phrase that outlives the reading, or NULL when out of memory. */
void tbi_onnx_note_unsupported(onnx_model *model, const char *what);
tb_status tbi_onnx_report_unsupported(onnx_model *model);

/* read.c: fills in `main` and the functions that it calls. */
tb_status tbi_onnx_read_graphs(onnx_model *model);

/* repeats.c: sets the signature of a node that has been read. */
void tbi_onnx_sign(onnx_node *node);

/* ports.c: after the graphs. */
tb_status tbi_onnx_read_ports(onnx_model *model);

/* forecast.c: after the ports. */
void tbi_onnx_forecast(onnx_model *model);

/* translate.c */
tb_status tbi_onnx_translate(const onnx_model *model, tb_graph *graph, const tb_value *inputs);

#endif
