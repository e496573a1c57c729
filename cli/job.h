/* A loaded model, and the tensors of its run. Every failure ends the program. */
#ifndef TOMBAC_CLI_JOB_H
#define TOMBAC_CLI_JOB_H

#include "options.h"

typedef struct shape {
    int rank; /* -1 if not known */
    int64_t dims[TB_MAX_RANK];
} shape;

typedef struct job {
    const options *options;
    tb_device *device;
    tb_device_info info;
    tb_model *model;
    double start_seconds, load_seconds; /* to open the device, and the model */
    int input_count, output_count;
    int required_count; /* the inputs after these are optional */
    tb_port *input_ports, *output_ports;
    shape *shapes; /* of the inputs; -1 for a dimension that is still open */
    tb_tensor **inputs, **outputs;
} job;

/* An optional input is left out until -i or --shape gives it a shape. */
static inline bool is_left_out(const job *j, int input) {
    return input >= j->required_count && j->shapes[input].rank < 0;
}

tb_device *open_device(const char *id);
/* Says in one line if "auto" had to pass over a better device than `chosen`. */
void explain_auto(const tb_device *chosen);
job open_job(const options *o, const char *default_device);
void close_job(job *j);
void run_job(job *j, tb_stream *stream);
/* A dense copy on the CPU, cast to `dtype`. */
tb_tensor *host_copy(const tb_tensor *tensor, tb_dtype dtype);

static inline bool is_float(tb_dtype dtype) {
    return dtype == TB_F16 || dtype == TB_BF16 || dtype == TB_F32 || dtype == TB_F64;
}

/* shapes.c */

/* The input that a word NAME=VALUE is for. Else -1, and the value is the whole word. */
int find_named_input(const job *j, const char *word, const char **value);
/* The same, but a model's only required input needs no name, and to find none is a mistake. */
int find_input(const job *j, const char *option, const char *word, const char **value);
/* Gives an input the shape that the model declares. */
void reset_shape(job *j, int input);
/* Starts from the model's shapes and applies --shape: for each input its `round`th, or else its
 * last. Returns how many rounds there are. */
int apply_shape_options(job *j, int round);
/* Gives open dimensions the size that their name has elsewhere, and an open batch size 1. Returns
 * an input that stays open, or -1. */
int close_shapes(job *j);
/* The same, but an input that stays open is a mistake. */
void require_shapes(job *j);
void prepare_job(job *j);

/* inputs.c */

/* Reads the files of -i. With `random`, makes up the other inputs and puts all on the device. */
void load_inputs(job *j, bool random);

/* The commands */

void list_devices(void);
void check_devices(const options *o);
void run_model(const options *o);
void bench_model(const options *o);
void profile_model(const options *o);
void inspect_model(const options *o);
void compile_model(const options *o);
void generate_text(const options *o);
void chat(const options *o);

#endif
