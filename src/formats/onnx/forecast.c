/* The least that translating each graph will spend, whatever the inputs. A model that is sure to
 * pass a limit is then refused before anything is built. */
#include <math.h>
#include <string.h>

#include "base/dtype.h"
#include "formats/onnx/model.h"

typedef struct forecaster {
    tbi_arena arena;
    const onnx_tensor **constants; /* for each slot of the function at hand, or NULL */
    int depth;
} forecaster;

static void measure_graph(forecaster *f, onnx_graph *graph);

/* A function that is being measured, or lies too deep, counts as nothing. */
static onnx_cost measure_function(forecaster *f, onnx_function *function) {
    if (!function->measured) {
        function->measured = true;
        const onnx_tensor **outer = f->constants;
        if ((f->constants = TBI_NEW(&f->arena, const onnx_tensor *, function->slot_count)))
            measure_graph(f, &function->body);
        f->constants = outer;
    }
    return function->body.least;
}

/* An empty one unless the node holds the value itself. */
static onnx_attribute own_attribute(const onnx_node *node, const char *name) {
    for (int i = 0; i < node->attribute_count; i++)
        if (strcmp(node->attributes[i].proto->name, name) == 0)
            return node->attributes[i].proto->reference[0] ? (onnx_attribute){0}
                                                           : node->attributes[i];
    return (onnx_attribute){0};
}

static bool is_op(const onnx_node *node, const char *type) {
    return node->op && strcmp(node->type, type) == 0;
}

static int input_slot(const onnx_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : ONNX_NO_SLOT;
}

static void set_constant(forecaster *f, int slot, const onnx_tensor *tensor) {
    if (slot != ONNX_NO_SLOT)
        f->constants[slot] = tensor;
}

/* Zero unless the slot is one constant of that dtype. */
static int64_t number_in(const forecaster *f, int slot, tb_dtype dtype) {
    const onnx_tensor *t = f->constants[slot];
    if (!t || t->dtype != dtype || t->places || tbi_shape_count(&t->shape) != 1)
        return 0;
    int64_t element = 0;
    memcpy(&element, t->data, tb_dtype_size(dtype));
    return tbi_scalar_load(dtype, &element, 0).i;
}

static bool keeps_condition(const onnx_graph *body) {
    if (body->input_count < 2 || !body->output_count)
        return false;
    int slot = body->outputs[0];
    for (int i = body->node_count - 1; i >= 0; i--) {
        const onnx_node *node = &body->nodes[i];
        if (is_op(node, "Identity") && node->output_count && node->outputs[0] == slot)
            slot = input_slot(node, 0);
    }
    return slot == body->inputs[1];
}

static double sure_rounds(const forecaster *f, const onnx_node *loop, const onnx_graph *body) {
    int count = input_slot(loop, 0), condition = input_slot(loop, 1);
    if (condition != ONNX_NO_SLOT && !(body->keeps_condition && number_in(f, condition, TB_BOOL)))
        return 0;
    return count == ONNX_NO_SLOT ? 0x1p63 : fmax(0, (double)number_in(f, count, TB_I64));
}

static onnx_cost cost_of_branch(const onnx_node *node, const char *name) {
    const onnx_graph *graph = own_attribute(node, name).graph;
    return graph ? graph->least : (onnx_cost){0};
}

/* Of what the node calls or repeats. The model is still being read, so it may be written to. */
static onnx_cost measure_node(forecaster *f, const onnx_node *node) {
    if (node->function)
        return measure_function(f, (onnx_function *)node->function);
    for (int i = 0; i < node->attribute_count; i++)
        if (node->attributes[i].graph)
            measure_graph(f, (onnx_graph *)node->attributes[i].graph);
    if (is_op(node, "Constant") && node->attribute_count == 1 && node->output_count)
        set_constant(f, node->outputs[0], own_attribute(node, "value").tensor);
    if (is_op(node, "If")) {
        onnx_cost a = cost_of_branch(node, "then_branch"), b = cost_of_branch(node, "else_branch");
        return (onnx_cost){fmin(a.steps, b.steps), fmin(a.links, b.links)};
    }
    const onnx_graph *body = is_op(node, "Loop") ? own_attribute(node, "body").graph : NULL;
    double rounds = body ? sure_rounds(f, node, body) : 0;
    if (!body || rounds == 0)
        return (onnx_cost){0};
    return (onnx_cost){rounds * body->least.steps, rounds * body->least.links};
}

static void measure_graph(forecaster *f, onnx_graph *graph) {
    if (f->depth == ONNX_MAX_NESTING)
        return;
    f->depth++;
    for (int i = 0; i < graph->initializer_count; i++)
        set_constant(f, graph->initializers[i].slot, &graph->initializers[i].tensor);
    for (int i = 0; i < graph->input_count; i++)
        set_constant(f, graph->inputs[i], NULL);
    onnx_cost sum = {(double)tbi_onnx_own_steps(graph), graph->input_count + graph->output_count};
    for (int i = 0; i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        onnx_cost inner = measure_node(f, node);
        sum.steps += inner.steps;
        sum.links += inner.links + node->input_count + node->output_count;
    }
    graph->least = sum;
    graph->keeps_condition = keeps_condition(graph);
    f->depth--;
}

tb_status tbi_onnx_forecast(onnx_model *model) {
    forecaster f = {0};
    measure_function(&f, &model->main);
    bool failed = f.arena.failed;
    tbi_arena_free(&f.arena);
    return failed ? tbi_out_of_memory() : TB_OK;
}
