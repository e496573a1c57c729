#include "passes/cuts.h"

#include "graph/builder/shorthand.h"
#include "graph/copy.h"

int tbi_count_cut_axes(const tbi_request *request) {
    int count = 0;
    for (int i = 0; i < request->output_count; i++)
        count += __builtin_popcountll(
            (uint64_t)tbi_cut_axes(tbi_node_of(request->graph, request->outputs[i])));
    return count;
}

/* Appends the cut's sizes to those at `*next`. */
static tb_value packed(tb_graph *graph, const tbi_node *cut, tb_value **next) {
    tb_value sizes[TBI_MAX_RANK];
    tbi_cut_sizes(cut, sizes);
    for (int i = 1; i < cut->input_count; i++)
        *(*next)++ = cut->inputs[i];
    return reshape(graph, tbi_pack_corner(graph, cut->inputs[0], sizes), cut->shape);
}

tb_graph *tbi_without_cuts(const tbi_request *request, tbi_request *padded) {
    const int count = request->output_count, size_count = tbi_count_cut_axes(request);
    tbi_arena arena = {0};
    tb_value *copies = tbi_arena_copy(&arena, request->outputs, (size_t)count * sizeof *copies);
    tb_graph *graph = tbi_graph_snapshot(request->graph, copies ? count : 0, copies);
    tb_value *outputs = TBI_NEW(&graph->arena, tb_value, count + 1);
    tb_value *sizes = TBI_NEW(&arena, tb_value, size_count), *next = sizes;
    tbi_view *views = TBI_NEW(&graph->arena, tbi_view, count + 1);
    int *ties = TBI_NEW(&graph->arena, int, count + 1);
    if (!copies || !outputs || !sizes || !views || !ties)
        tbi_graph_out_of_memory(graph);
    for (int i = 0; i <= count && tbi_building(graph); i++) {
        outputs[i] = i == count ? stack(graph, size_count, sizes, 0)
                     : tbi_is_cut(graph, copies[i])
                         ? packed(graph, tbi_node_of(graph, copies[i]), &next)
                         : copies[i];
        views[i] = i < count && request->output_views
                       ? request->output_views[i]
                       : tbi_view_dense(&tbi_node_of(graph, outputs[i])->shape);
        ties[i] = i < count && request->ties ? request->ties[i] : -1;
    }
    tbi_arena_free(&arena);
    *padded = *request;
    padded->graph = graph;
    padded->output_count = count + 1;
    padded->outputs = outputs;
    padded->output_views = views;
    padded->ties = request->ties ? ties : NULL;
    return graph;
}
