/* A program: a plan with all that it takes to run, which is its compiled kernels, its weights and
 * a place for each buffer. It is counted, and any number of threads may run it at once. */
#ifndef TOMBAC_RUNTIME_PROGRAM_PROGRAM_H
#define TOMBAC_RUNTIME_PROGRAM_PROGRAM_H

#include "passes/pipeline.h"
#include "runtime/program/engine.h"
#include "runtime/program/excerpt.h"

typedef struct tbi_program_port {
    tb_dtype dtype;
    tbi_view view;
    bool used;
    bool read_back; /* an output that a later kernel reads */
    bool tied;      /* an output that is left in an input's place, and needs no tensor */
    /* A bit for each axis of an output whose size depends on data. `view` has its bound. */
    int64_t cut_axes;
} tbi_program_port;

/* What runs for one step of the plan. */
typedef struct tbi_choice {
    const tbi_step *step; /* the plan's own, or one of its rivals */
    tbi_function *function;
    const double *times; /* once tuned: the seconds of the plan's step, then of each rival */
    /* Where tuning has chosen how to merge, on the first step of its choice: the seconds of those
     * steps, and of the best other way. */
    double merging_seconds, other_merging_seconds;
} tbi_choice;

/* Where one buffer of the plan lies. */
typedef struct tbi_place {
    bool used;
    int block;           /* scratch: which block of the workspace */
    tbi_address address; /* a constant's; for scratch, the offset in that block */
    tbi_weight *weight;
} tbi_place;

typedef struct tbi_program {
    atomic_int references;
    tbi_engine *engine; /* outlives it */
    tbi_limits *limits; /* while it is being made */
    tbi_plan *plan;     /* whose arena also holds the arrays below */
    int input_count, output_count;
    bool has_cuts; /* the last output then holds their sizes, and is none of the request's */
    tbi_program_port *ports;             /* the inputs, then the outputs */
    const struct tbi_handover *handover; /* if it is a stage (graph/stages.h); else NULL */
    tbi_choice *choices;
    TBI_LIST(tbi_saved_item) timings; /* all that tuning went by, also of the steps that lost */
    tbi_place *places;
    /* The workspace's blocks of scratch. One for staging each port follows these. */
    int block_count;
    size_t *block_bytes;
    int64_t scratch_bytes, live_peak;
    uint64_t bytes;       /* of the host memory that it holds, without its weights */
    bool records;         /* its launches replay as one */
    bool needs_workspace; /* even when nothing is staged */
    bool has_weights, has_ties;
    bool waited_for_range;             /* it had to compile, and only open kernels */
    int faulting_steps;                /* how many it takes to include the last that can fault */
    tbi_excerpt *excerpt;              /* may be NULL */
    _Atomic(tb_stream *) known_stream; /* one that its weights know they are used on */
    _Atomic(struct tbi_replay *) replays;
} tbi_program;

tb_status tbi_program_create(tbi_engine *engine, const tbi_request *request, tbi_program **program);
/* Leaves a new program, which no other thread knows yet, only what it takes to run, profile and
 * save it. Its engine `strips`. */
tb_status tbi_program_strip(tbi_program *program);
/* Gives a new program for a GPU an excerpt of the graph that it was made from, if it can fault or a
 * `result` is wanted. */
tb_status tbi_program_add_excerpt(tbi_program *program, tb_graph *graph, tb_value result);
tbi_program *tbi_program_retain(tbi_program *program);
void tbi_program_release(tbi_program *program);

/* The stages of making one. */

/* Marks the buffers that a step names as used. */
void tbi_program_use_step(tbi_program *program, const tbi_step *step);
/* Compiles `count` steps for a GPU while it gets the constants that are used, and lets go of those
 * that are not. `functions` are the caller's to release, also when this fails. */
tb_status tbi_program_load(tbi_program *program, int count, const tbi_step *const *steps,
                           tbi_function **functions);
/* Gives the chosen steps' scratch buffers their places. */
tb_status tbi_program_lay_out(tbi_program *program);

static inline size_t tbi_times_bytes(const tbi_step *step) {
    return ((size_t)step->rival_count + 1) * sizeof(double);
}

/* Candidate 0 is the step itself. */
static inline const tbi_step *tbi_candidate(const tbi_step *step, int index) {
    return index ? &step->rivals[index - 1] : step;
}

#endif
