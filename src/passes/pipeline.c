#include "passes/pipeline.h"

#include <stdlib.h>
#include <string.h>

#include "passes/bodies.h"
#include "passes/cuts.h"
#include "passes/fusion.h"
#include "passes/schedule.h"
#include "passes/ties.h"

static tb_status run_passes(const tbi_request *request, const tbi_target *target,
                            tb_graph **graph) {
    TBI_TRY(tbi_rewrite_request(request, target, &tbi_bind_pass, graph));
    TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_simplify_pass));
    TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_layout_pass));
    if (!target->folding && !target->no_fusion) {
        TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_weights_pass));
        TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_siblings_pass));
    }
    TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_quantized_pass));
    TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_lower_quantized_pass));
    if (target->precision != TB_PRECISION_DEFAULT)
        TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_precision_pass));
    TBI_TRY(tbi_rewrite(*graph, request, target, &tbi_decompose_pass));
    return tbi_rewrite(*graph, request, target, &tbi_select_pass);
}

static tb_status fuse(tbi_fusion *f, const tbi_request *request, tbi_plan *plan) {
    tbi_view *views = TBI_NEW(&f->arena, tbi_view, request->output_count);
    if (!views)
        return tbi_out_of_memory();
    for (int i = 0; i < request->output_count; i++)
        views[i] = request->output_views
                       ? request->output_views[i]
                       : tbi_view_dense(&tbi_node_of(request->graph, request->outputs[i])->shape);
    TBI_TRY(tbi_find_groups(f, views));
    TBI_TRY(tbi_describe_kernels(f, views, plan));
    TBI_TRY(request->ties ? tbi_update_in_place(plan, request) : TB_OK);
    return request->loop ? tbi_find_prologue(plan, request) : TB_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as bodies nest */
static tb_status fill(const tbi_request *request, const tbi_target *target, tbi_plan *plan) {
    TBI_TRY(run_passes(request, target, &plan->graph));
    tbi_fusion f = {.target = target, .graph = plan->graph, .has_ties = tbi_guards_ties(request)};
    TBI_TRY(tbi_plan_bodies(target, plan, &f.controls));
    tb_status status = fuse(&f, request, plan);
    tbi_arena_free(&f.arena);
    TBI_TRY(status);
    tbi_schedule schedule = {.target = target, .plan = plan};
    status = tbi_find_merges(&schedule);
    if (status == TB_OK)
        status = tbi_emit_steps(&schedule);
    tbi_arena_free(&schedule.arena);
    return status;
}

tb_status tbi_make_plan(const tbi_request *request, const tbi_target *target, tbi_plan **plan) {
    *plan = calloc(1, sizeof **plan);
    if (!*plan)
        return tbi_out_of_memory();
    tbi_request padded;
    tb_graph *graph = tbi_count_cut_axes(request) ? tbi_without_cuts(request, &padded) : NULL;
    tb_status status = graph ? tb_graph_status(graph) : TB_OK;
    if (status == TB_OK)
        status = fill(graph ? &padded : request, target, *plan);
    tb_graph_free(graph);
    if (status != TB_OK) {
        tbi_plan_free(*plan);
        *plan = NULL;
    }
    return status;
}

bool tbi_plan_in_place(const tbi_plan *plan, int input) {
    const tbi_kernel *k = plan->kernels.items;
    if (plan->kernels.count != 1 || k->anchor || k->length > 1)
        return false;
    const tbi_instr *last = &k->instrs[k->instr_count - 1];
    tbi_view written = tbi_view_coalesce(&k->accesses[last->access].view);
    for (const tbi_instr *instr = k->instrs; instr < last; instr++) {
        int buffer = instr->access < 0 ? -1 : k->accesses[instr->access].buffer;
        if (buffer < 0 || plan->buffers.items[buffer].kind != TBI_BUFFER_INPUT ||
            plan->buffers.items[buffer].index != input)
            continue;
        tbi_view read = tbi_view_coalesce(&k->accesses[instr->access].view);
        if (instr->op != OP_LOAD || memcmp(&read, &written, sizeof read) != 0 ||
            tb_dtype_size(instr->dtype) != tb_dtype_size(last->dtype))
            return false;
    }
    return true;
}
