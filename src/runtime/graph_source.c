/* The simplest source: one graph, whatever is asked. */
#include "runtime/graph_copy.h"
#include "runtime/source.h"

static tb_status build(void *user, tb_graph *graph, const tb_value *inputs) {
    (void)inputs;
    tbi_graph_copy(graph, user);
    return tb_graph_status(graph);
}

static void release(void *user) {
    tb_graph_free(user);
}

static const tb_port *describe_ports(tb_graph *graph, int count, const tbi_graph_port *ports) {
    tb_port *described = TBI_NEW(&graph->arena, tb_port, count);
    for (int i = 0; described && i < count; i++) {
        const tbi_node *node = tbi_node_of(graph, ports[i].value);
        described[i] = (tb_port){.size = sizeof(tb_port),
                                 .name = ports[i].name,
                                 .dtype = node->dtype,
                                 .rank = (int)node->shape.rank,
                                 .shape = node->shape.dims};
    }
    return described;
}

tb_status tbi_graph_source(tb_graph *graph, tbi_model_source *source) {
    tb_status status = tb_graph_status(graph);
    if (status == TB_OK) {
        *source = (tbi_model_source){
            .input_count = graph->inputs.count,
            .output_count = graph->outputs.count,
            .inputs = describe_ports(graph, graph->inputs.count, graph->inputs.items),
            .outputs = describe_ports(graph, graph->outputs.count, graph->outputs.items),
            .build = build,
            .release = release,
            .user = graph};
        status = graph->arena.failed ? tbi_out_of_memory() : TB_OK;
    }
    if (status != TB_OK)
        tb_graph_free(graph);
    return status;
}

tb_status tb_compile(const tb_graph *graph, const tb_options *options, tb_model **model) {
    if (model)
        *model = NULL;
    TBI_TRY(tb_graph_status(graph));
    if (!graph->outputs.count)
        return tbi_fail(TB_ERROR_ARGUMENT, "the graph has no outputs: mark them with tb_output");
    if (graph->hooks.number)
        return tbi_fail(TB_ERROR_ARGUMENT, "the graph of a one-op call cannot become a model");
    tbi_model_source source;
    TBI_TRY(tbi_graph_source(tbi_graph_snapshot(graph, NULL), &source));
    return tbi_model_from_source(&source, options, model);
}
