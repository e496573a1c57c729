/* Where a model's graphs come from. Plans are made for concrete shapes, so a model with open
 * dimensions asks its source for a new graph whenever it meets new ones. */
#ifndef TOMBAC_RUNTIME_MODEL_SOURCE_H
#define TOMBAC_RUNTIME_MODEL_SOURCE_H

#include "base/view.h"
#include "tombac/model.h"

enum { TBI_MAX_LISTED_SHAPES = 1 << 18 };

/* Sets of input shapes, which may be too many to hold. */
typedef struct tbi_shape_list {
    int64_t count;
    /* Gives a shape, not yet checked, for each input that a run needs. */
    void (*get)(const void *user, int64_t index, tbi_shape *shapes);
    const void *user;
} tbi_shape_list;

/* A file that a source reads its graph and weights from. */
typedef struct tbi_source_file {
    const char *name;
    const void *data;
    size_t size;
} tbi_source_file;

typedef struct tbi_model_source {
    int input_count, output_count;
    int optional_count; /* inputs that a run may leave out; they follow the `input_count` others */
    const tb_port *inputs, *outputs; /* these live until `release` */
    int tie_count;
    const tb_tie *ties;       /* likewise */
    bool dim_names_are_hints; /* else dimensions with one name must have one size */
    bool is_pure;  /* `build` is quick and has no side effect, so it may be asked for any shapes */
    bool is_exact; /* its dimensions are declared open, but will not change */
    /* Adds the nodes and calls tb_output for each output; the inputs are in the graph already,
     * but for optional ones that are left out, which are TB_NO_VALUE.
     * tb_value_fetch works on any value here: the runtime computes it from the run's inputs, and
     * uses the plan only for runs that give the same elements. The same shapes and fetched
     * elements must give the same graph. Called by one thread at a time. */
    tb_status (*build)(void *user, tb_graph *graph, const tb_value *inputs);
    void (*release)(void *user);
    /* Optional. Lets mapped weights that have been read leave the process's memory. */
    void (*evict)(void *user);
    /* Optional. Gives an input of rank 2 whose rows can be padded with zeros with no change to any
     * result, or -1. `in_place` says of each input that a run needs whether it is updated so. */
    tb_status (*find_counted_mask)(void *user, const bool *in_place, int *input);
    /* Optional. Answers tb_model_metadata, on any thread. */
    const tb_metadata *(*find_metadata)(void *user, const char *key);
    void *user;
    /* In tokens, for a language model with the ports that a tb_generator needs; else zero. */
    int64_t longest_sequence;
    /* An ONNX model and then its external files, for tb_model_save to keep whole when no one graph
     * says all that they do. They live until `release`. */
    int file_count;
    const tbi_source_file *files;
    const tbi_shape_list *variants;        /* if set, the source takes only these shapes */
    const struct tbi_recording *recording; /* what `build` plays, or NULL */
    const struct tbi_saved_cache *saved;   /* what a saved model brings along, or NULL */
} tbi_model_source;

/* The source that gives copies of `graph`. It takes the graph over, also when this fails. */
tb_status tbi_graph_source(tb_graph *graph, tbi_model_source *source);

/* tb_compile_source, for a caller that knows more than a tb_source can say: `traits` may set
 * `is_pure`, `is_exact` and `recording`. A recording must outlive the model, which tries it first.
 * The source's function may then be NULL. It is asked only for graphs that the recording has no
 * path for, and may add those. */
tb_status tbi_compile_source(const tb_source *source, tbi_model_source traits,
                             const tb_options *options, tb_model **model);

/* The model takes the source over, also when this fails. */
tb_status tbi_model_from_source(const tbi_model_source *source, const tb_options *options,
                                tb_model **model);

#endif
