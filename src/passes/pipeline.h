/* From a graph to a plan. */
#ifndef TOMBAC_PASSES_PIPELINE_H
#define TOMBAC_PASSES_PIPELINE_H

#include "plan/backend.h"

/* What the plan of a loop's body has beyond any other. */
typedef struct tbi_loop_request {
    bool *varies; /* for each input: it differs from trip to trip */
    /* Set for each tied output that cannot be computed in place. It then keeps its own buffer,
     * which the loop swaps with the input's after each trip. */
    bool *swapped;
} tbi_loop_request;

/* What to compute, and how the caller's tensors lie in their buffers. */
typedef struct tbi_request {
    const tb_graph *graph; /* only read; the plan retains it */
    int output_count;
    const tb_value *outputs;
    /* A view for each graph input and for each output, with no negative offsets. NULL: all dense.
     * Outputs do not overlap themselves, each other or the inputs, but see tbi_plan_in_place. */
    const tbi_view *input_views, *output_views;
    tbi_openness open; /* what the runtime sets in the target */
    /* NULL, or for each output the input whose buffer it takes over, or -1. The two have one dtype
     * and one view, and the output's own buffer stays unused. */
    const int *ties;
    bool is_body;                 /* of a loop or a branch */
    const tbi_loop_request *loop; /* NULL but for a loop's body */
} tbi_request;

/* Whether a run that faults must leave the tied inputs as they were. Those of a body are not the
 * caller's tensors, or only where the body cannot fault. */
static inline bool tbi_guards_ties(const tbi_request *request) {
    return request->ties && !request->is_body;
}

/* Runs the passes and the back end. Time and memory grow with the nodes, not with the weights:
 * constants are only named, for the runtime to fold. */
tb_status tbi_make_plan(const tbi_request *request, const tbi_target *target, tbi_plan **plan);

/* Whether the plan's only output may be the very same elements as its input number `input`. */
bool tbi_plan_in_place(const tbi_plan *plan, int input);

#endif
