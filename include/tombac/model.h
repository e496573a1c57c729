/* Models: graphs and files compiled for one device. Any number of threads may run one at once. */
#ifndef TOMBAC_MODEL_H
#define TOMBAC_MODEL_H

#include "tombac/graph.h"
#include "tombac/tensor.h"

typedef struct tb_model tb_model;

/* What products and activations are held in. Sums are always fp32 or wider, and inputs and
 * outputs always keep the model's own types. */
typedef enum tb_precision {
    TB_PRECISION_DEFAULT = 0, /* the model's own types */
    TB_PRECISION_FP32,
    TB_PRECISION_TF32,
    TB_PRECISION_FP16,
    TB_PRECISION_BF16
} tb_precision;

/* New fields go at the end. The gaps between these hold whatever older programs left there. */
typedef struct tb_options {
    size_t size;
    tb_device *device; /* NULL: "auto", or a GPU that a trusted file has kernels for */
    tb_precision precision;
    int threads; /* on the CPU; zero: as many as the process may use */
    bool tune;   /* time the best candidates for each kernel, and remember the winners */
    bool no_fusion;
    /* Told of `done` out of `total` during a long compile, by one thread at a time. */
    void (*progress)(void *user, const char *stage, int done, int total);
    void *user;
    /* Seconds after which the call that makes the model, and each later one that prepares, runs or
     * profiles it, gives up with TB_ERROR_TIMEOUT. Work on a GPU is not stopped. Zero: never. */
    double timeout;
    /* Lets tb_load run the compiled kernels that a .tombac file carries. They are programs, with
     * all your rights: set this only for a file whose maker you trust. */
    bool trust_saved_code;
    /* With the same seed, a model's runs draw the same sequence of random numbers. It is copied.
     * NULL: a new sequence for each model. */
    const uint64_t *seed;
} tb_options;

/* The model does not need `graph` afterwards. */
TB_API tb_status tb_compile(const tb_graph *graph, const tb_options *options, tb_model **model);
/* Opens a model file, which the model does not need afterwards. If its inputs have open dimensions,
 * it compiles when it meets a shape. */
TB_API tb_status tb_load(const char *path, const tb_options *options, tb_model **model);
/* The same for a file's contents. It opens no file, so it refuses an ONNX model with external
 * weights. */
TB_API tb_status tb_load_memory(const void *bytes, size_t size, const tb_options *options,
                                tb_model **model);
/* Writes a .tombac file: the model, its precision, and its kernels for all shapes and ranges that
 * it was prepared for and the 64 that it ran last. The file appears whole or not at all. A
 * tb_source with open dimensions is saved for those alone, and one that fetches a value
 * which depends on an input cannot be saved. */
TB_API tb_status tb_model_save(tb_model *model, const char *path);
TB_API void tb_model_free(tb_model *model);

/* An input or output. The model owns everything it points to. */
typedef struct tb_port {
    size_t size;
    const char *name;
    tb_dtype dtype;
    int rank;                     /* -1 if not known before a run */
    const int64_t *shape;         /* -1 for an open dimension */
    const char *const *dim_names; /* an entry an axis; NULL where it has no name */
} tb_port;

/* A model with open dimensions, whose graph the caller builds anew for each set of shapes. */
typedef struct tb_source {
    size_t size;
    int input_count, output_count;
    const tb_port *inputs, *outputs; /* copied */
    /* Adds the nodes, and calls tb_output for each output; the inputs are in the graph already.
     * tb_value_fetch works on any value, and the plan then serves only the runs that give the same
     * elements. The same shapes and elements must give the same graph. Plans share the weights that
     * they make from the same tb_constant_borrow. Called by one thread at a time, which must not
     * run this model. */
    tb_status (*build)(void *user, tb_graph *graph, const tb_value *inputs);
    void (*release)(void *user); /* called when the model is freed or fails to be made; optional */
    void *user;
    int tie_count;
    const tb_tie *ties; /* copied; initial elements need an input of a fixed shape */
} tb_source;

TB_API tb_status tb_compile_source(const tb_source *source, const tb_options *options,
                                   tb_model **model);

TB_API tb_device *tb_model_device(const tb_model *model);
/* The inputs that each run needs. */
TB_API int tb_model_input_count(const tb_model *model);
/* Those that a run may leave out, which are an ONNX model's inputs with an initializer. Their
 * indices follow those of the others. */
TB_API int tb_model_optional_input_count(const tb_model *model);
TB_API int tb_model_output_count(const tb_model *model);
TB_API tb_status tb_model_input(const tb_model *model, int index, tb_port *port);
/* Its shape is that of a run with no optional input. */
TB_API tb_status tb_model_output(const tb_model *model, int index, tb_port *port);
/* The index of the input that an output is tied to, or -1. */
TB_API int tb_model_tied_input(const tb_model *model, int output);
/* The index of the first with this name. If there is none, these give -1 and leave a message. */
TB_API int tb_model_find_input(const tb_model *model, const char *name);
TB_API int tb_model_find_output(const tb_model *model, const char *name);

/* Text that need not end with a zero byte. */
typedef struct tb_string {
    const char *bytes;
    size_t length;
} tb_string;

/* A value, or an array of them. One of the two pointers is NULL. */
typedef struct tb_metadata {
    int64_t count;
    const double *numbers;
    const tb_string *strings;
} tb_metadata;

/* What a GGUF file has under a key such as "general.name", or NULL. The model owns it. */
TB_API const tb_metadata *tb_model_metadata(const tb_model *model, const char *key);

/* Compiles ahead of time for dense inputs of these shapes; only `rank` and `shape` are read, and a
 * rank of -1 leaves an optional input out. A plan that depends on the elements of an input is still
 * made by the run that brings them. */
TB_API tb_status tb_model_prepare(tb_model *model, int count, const tb_port *inputs);

/* The sizes of an open dimension: `first`, and every `step` after it up to `last`. */
typedef struct tb_range {
    const char *dimension; /* its name, or that of an input and an axis, as in "image.2" */
    int64_t first, last;
    int64_t step; /* zero means 1 */
    /* In the place of those three: how it follows from others, as in "past + 2*length - 1". A
     * dimension whose name is such a formula needs no range. */
    const char *formula;
} tb_range;

/* Compiles ahead of time for every set of shapes within the ranges, of which each open dimension
 * needs one. Runs on dense tensors of those shapes then need no compiler, also after the model has
 * been saved. Shapes that the model refuses are passed over. */
TB_API tb_status tb_model_prepare_ranges(tb_model *model, int count, const tb_range *ranges);

/* Inputs and outputs may have any strides, and lie on the model's device or on the CPU. Where
 * `outputs[i]` is NULL it receives a new tensor on the model's device, for the caller to free.
 * `inputs` may go on to any of the optional ones, with NULL for those that are left out.
 *
 * An output that is given an input's own elements updates them in place, and a scatter or a slice
 * update then stores only what it changes. A tied output that is NULL does so too, and receives a
 * new handle on its input. A run that is refused for its data changes no input. */
TB_API tb_status tb_run(tb_model *model, int input_count, tb_tensor *const *inputs,
                        int output_count, tb_tensor **outputs, tb_stream *stream);

/* Releases the scratch memory of runs that are over, and all plans but the latest and the prepared
 * ones, with the constants that only they need. It waits for a plan that is being made. */
TB_API tb_status tb_model_trim(tb_model *model);

/* The rest concerns the plan that was prepared or run last. */

typedef struct tb_model_stats {
    size_t size;
    int kernels;            /* launches a run */
    int plans;              /* held for different shapes */
    uint64_t weight_bytes;  /* for all plans together */
    uint64_t scratch_bytes; /* for each run in flight */
    uint64_t plan_bytes;    /* of host memory, for all plans together, without their weights */
} tb_model_stats;

TB_API tb_status tb_model_get_stats(tb_model *model, tb_model_stats *stats);

typedef enum tb_description {
    TB_DESCRIBE_GRAPH = 1, /* after the passes */
    TB_DESCRIBE_PLAN,      /* kernels, what is fused into each, and memory */
    TB_DESCRIBE_SOURCE     /* the generated device code */
} tb_description;

/* Text for people; its form may change. Release it with tb_text_free. */
TB_API tb_status tb_model_describe(tb_model *model, tb_description what, char **text);

typedef struct tb_kernel_time {
    size_t size;
    const char *kernel;
    const char *nodes;     /* the labels of the nodes fused into it */
    double start, seconds; /* `start` counts from the first kernel */
    double flops, bytes;   /* the least that its work needs */
    int64_t calls;         /* in one run, as in a loop; the three above count them all */
} tb_kernel_time;

/* Runs the model `repeats` times, then reports each kernel's median, in order. It leaves out
 * the kernels of a branch that was not taken. */
TB_API tb_status tb_model_profile(tb_model *model, int input_count, tb_tensor *const *inputs,
                                  int repeats, void (*report)(void *user, const tb_kernel_time *),
                                  void *user);

#endif
