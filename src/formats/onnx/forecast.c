/* The least that translating each graph will spend, whatever the inputs. A model that is sure to
 * pass a limit is then refused before anything is built. */
#include <math.h>
#include <string.h>

#include "formats/onnx/model.h"

static void measure_graph(onnx_graph *graph, int depth);

/* A function that is being measured, or lies too deep, counts as nothing. */
static onnx_cost measure_function(onnx_function *function, int depth) {
    if (!function->measured) {
        function->measured = true;
        measure_graph(&function->body, depth);
    }
    return function->body.least;
}

/* Nothing unless the node holds the graph itself. */
static onnx_cost cost_of_branch(const onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++) {
        const onnx_attribute *a = &node->attributes[i];
        if (strcmp(a->proto->name, name) == 0 && a->graph && !a->proto->reference[0])
            return a->graph->least;
    }
    return (onnx_cost){0};
}

/* Of what the node calls or chooses from. The model is still being read, so it may be written to.
 */
static onnx_cost measure_node(const onnx_node *node, int depth) {
    if (node->function)
        return measure_function((onnx_function *)node->function, depth);
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].graph)
            measure_graph((onnx_graph *)node->attributes[i].graph, depth);
    const onnx_cost a = cost_of_branch(node, "then_branch"),
                    b = cost_of_branch(node, "else_branch");
    return (onnx_cost){fmin(a.steps, b.steps), fmin(a.links, b.links)};
}

static void measure_graph(onnx_graph *graph, int depth) {
    if (depth == ONNX_MAX_NESTING)
        return;
    onnx_cost sum = {(double)tbi_onnx_own_steps(graph), graph->input_count + graph->output_count};
    for (int i = 0; i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        onnx_cost inner = measure_node(node, depth + 1);
        sum.steps += inner.steps;
        sum.links += inner.links + node->input_count + node->output_count;
    }
    graph->least = sum;
}

void tbi_onnx_forecast(onnx_model *model) {
    measure_function(&model->main, 0);
}
