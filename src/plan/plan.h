/* A plan: the buffers and launches of one graph at one set of shapes. The passes and a back end
 * fill it; after that it is immutable and shared. It holds no device resources. */
#ifndef TOMBAC_PLAN_PLAN_H
#define TOMBAC_PLAN_PLAN_H

#include "device/launch.h"
#include "plan/kernel.h"

/* Constants and scratch start on a multiple of 256 bytes, and all other buffers on one of 16, but
 * for rows on the CPU. No kernel touches a byte outside the elements that it was given. */
typedef enum tbi_buffer_kind {
    TBI_BUFFER_INPUT,    /* `index` says which; written only for a tied output */
    TBI_BUFFER_OUTPUT,   /* `index` says which */
    TBI_BUFFER_CONSTANT, /* the elements of the value `index` of the plan's graph */
    TBI_BUFFER_SCRATCH,  /* lives from the first step that names it to the last */
    TBI_BUFFER_FAULT,    /* one kernel's records, from that of fault site number `index` on */
    /* These two lie elsewhere in each trip of the loop whose `depth` they have. */
    TBI_BUFFER_ROW,        /* in the buffer `index`, after `offset` + trip * `stride` bytes */
    TBI_BUFFER_ALTERNATING /* the buffer `index` in even trips, and `other` in odd ones */
} tbi_buffer_kind;

typedef struct tbi_buffer {
    tbi_buffer_kind kind;
    tb_dtype dtype;
    int64_t count;
    int index;
    int reads; /* the accesses that read it, in all of the plan's kernels */
    int depth, other;
    int64_t offset, stride;
} tbi_buffer;

static inline bool tbi_moves_with_trips(const tbi_buffer *buffer) {
    return buffer->kind == TBI_BUFFER_ROW || buffer->kind == TBI_BUFFER_ALTERNATING;
}

static inline int64_t tbi_buffer_bytes(const tbi_buffer *buffer) {
    return buffer->count * (int64_t)tb_dtype_size(buffer->dtype);
}

typedef enum tbi_step_arg_kind {
    TBI_STEP_BUFFER,    /* the address of `index`, plus `offset` bytes */
    TBI_STEP_PARAM,     /* the 8 bytes of parameter `index` */
    TBI_STEP_TRIP,      /* the number of the trip, in the loop whose depth is `index` */
    TBI_STEP_VALUE,     /* the 8 bytes of `value` */
    TBI_STEP_TENSOR_MAP /* `map`, over the address that TBI_STEP_BUFFER would give */
} tbi_step_arg_kind;

typedef struct tbi_step_arg {
    tbi_step_arg_kind kind;
    int index;
    int64_t offset, value;
    const tbi_tensor_map *map;
} tbi_step_arg;

static inline bool tbi_names_buffer(const tbi_step_arg *arg) {
    return arg->kind == TBI_STEP_BUFFER || arg->kind == TBI_STEP_TENSOR_MAP;
}

/* In the plan of a loop's body, this parameter is the number of the trip. */
enum { TBI_PARAM_TRIP = INT32_MAX };

/* A step on the CPU. `args` has a pointer for each argument: to the buffer, or to the 8 bytes.
 * Several runs may be in one step at once, so `state` is read-only. */
typedef void (*tbi_host_step)(const void *state, void *const *args, int threads);
/* The same for the rows from `first` up to `end` of a result of `columns` columns, on the calling
 * thread, which is number `worker`. */
typedef void (*tbi_host_band)(const void *state, void *const *args, int worker, int64_t first,
                              int64_t end, int64_t columns);

/* Everything that a step points to lies in the plan's arena or is static, but for `kernels` and
 * `source`, which are among its descriptions. */
typedef struct tbi_step {
    const char *name;  /* an identifier; on a GPU, the entry point in `source` */
    const char *label; /* the source nodes' names */
    /* The descriptions that it carries out. Where they take several steps, the first has them. */
    int kernel_count;
    const tbi_kernel *const *kernels;
    double flops, bytes;
    int arg_count;
    const tbi_step_arg *args;

    tbi_host_step run;
    tbi_host_band run_band; /* for the steps that a chain can hold */
    const void *state;

    const char *source;
    tbi_geometry geometry;
    bool backwards; /* it starts at the end of its result */
    bool open;      /* its source serves a range of sizes */

    /* When tuning: other steps that do the same work. The runtime times all and keeps one. */
    int rival_count;
    const struct tbi_step *rivals;
} tbi_step;

/* A node that checks its data, and so has a record in each run (graph/fault.h). */
typedef struct tbi_fault_site {
    tbi_fault_origin origin;
    bool possible; /* see tbi_can_fault */
} tbi_fault_site;

/* When tuning: steps that could take the place of `count` steps of the plan, from number `first`
 * on. They do the same kernels, merged in another way. */
typedef struct tbi_alternative {
    int first, count;
    int step_count;
    const tbi_step *steps;
} tbi_alternative;

/* The steps from `first` up to `end`, and the regions among them. */
typedef struct tbi_block_of_steps {
    int first, end;
    int first_region, end_region;
} tbi_block_of_steps;

/* One that the host reads. `buffer` is -1 if there is none. */
typedef struct tbi_element {
    int buffer;
    int64_t index;
} tbi_element;

/* Unless `op` is OP_NONE, a condition is an integer, which the host compares with `number`. */
typedef struct tbi_comparison {
    tbi_op op;
    tbi_scalar number;
} tbi_comparison;

/* A loop, which repeats its first block, or a branch, which runs one of its two. */
typedef struct tbi_region {
    bool is_loop;
    const char *label;
    int depth;                    /* the regions around it */
    tbi_block_of_steps blocks[2]; /* one after the other; a loop's second is empty */
    int64_t trips;                /* the most that a loop makes, unless it has a `count` */
    tbi_element count, condition; /* an i64 and a bool; a loop tests the latter before each trip */
    tbi_comparison test;
    int own_value;      /* the buffer for the node's own i64 (graph/control.h), or -1 */
    TBI_LIST(int) held; /* buffers that must last all through it */
    /* The alternating inputs of a loop. After an odd number of trips, each one's elements are
     * copied back to where they started. */
    TBI_LIST(int) swapped;
} tbi_region;

typedef struct tbi_plan {
    tbi_arena arena;
    /* No run reads these three. See tbi_plan_strip. */
    tbi_arena descriptions;       /* of the kernels, and their source */
    tb_graph *graph;              /* after the passes; owned */
    TBI_LIST(tbi_kernel) kernels; /* as fusion described them, before any merge */

    TBI_LIST(tbi_buffer) buffers;
    TBI_LIST(tbi_step) steps;
    TBI_LIST(tbi_alternative) alternatives; /* by rising `first` */
    TBI_LIST(tbi_fault_site) fault_sites;   /* each after those that it depends on */
    TBI_LIST(tbi_region) regions;           /* in running order, each before those within it */

    /* Owned: the plan of each body in `graph`. The regions' steps still point into them. */
    TBI_LIST(struct tbi_plan *) bodies;
    /* In the plan of a loop's body: so many of the first run once, before the first trip. */
    int prologue_kernels, prologue_steps;
} tbi_plan;

static inline tbi_block_of_steps tbi_all_steps(const tbi_plan *plan) {
    return (tbi_block_of_steps){0, plan->steps.count, 0, plan->regions.count};
}

/* The number of the first region that comes after this one, and not within it. */
static inline int tbi_region_after(const tbi_region *region) {
    return region->blocks[1].end_region;
}

/* The new buffer's number, or -1 with the arena failed. May move `plan->buffers`. */
int tbi_plan_add_buffer(tbi_plan *plan, tbi_buffer_kind kind, tb_dtype dtype, int64_t count);
/* Appends a copy of `step` and of its `args`. */
tb_status tbi_plan_add_step(tbi_plan *plan, const tbi_step *step);

/* A buffer for a dense constant that has been added to the plan's graph, or -1. */
int tbi_plan_add_constant(tbi_plan *plan, tb_value value);
/* The value that a buffer holds, or TB_NO_VALUE if it is not constant. */
tb_value tbi_plan_constant(const tbi_plan *plan, int buffer);
/* Whether the access goes through its whole buffer in order. */
bool tbi_is_whole(const tbi_plan *plan, const tbi_access *access);
/* Whether the buffer is scratch that one access alone reads, so that a merge may leave it out. */
bool tbi_is_private(const tbi_plan *plan, int buffer);
/* Whether any record in a buffer of faults is that of a possible one. */
bool tbi_records_can_fault(const tbi_plan *plan, int buffer);

/* The host memory that it holds. */
size_t tbi_plan_bytes(const tbi_plan *plan);
/* Frees the graph and the descriptions, which are most of a plan's memory. It can then only run. */
tb_status tbi_plan_strip(tbi_plan *plan);
void tbi_plan_free(tbi_plan *plan);

void tbi_kernel_print(const tbi_plan *plan, const tbi_kernel *kernel, tbi_text *text);

#endif
