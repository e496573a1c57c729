/* Walks a model's nodes and calls the builder, for one set of input shapes. Functions are inlined.
 * The walk recurses only into those and into subgraphs, at most ONNX_MAX_NESTING deep. */
#include "formats/onnx/ops/held.h"
#include "graph/graph.h"

/* It takes no memory unless it is used, and then falls under the limits of any folded constant. */
static tb_value sparse_constant(const onnx_call *c, const onnx_tensor *tensor) {
    tb_value zeros = filled(c, tensor->dtype, TBI_SHAPE(tbi_shape_count(&tensor->shape)), 0);
    tb_value places = tb_constant_borrow(c->graph, TB_I64, 1, &tensor->place_count, tensor->places);
    tb_value values =
        tb_constant_borrow(c->graph, tensor->dtype, 1, &tensor->place_count, tensor->data);
    return reshape(c, tb_scatter(c->graph, zeros, places, values, 0, TB_REDUCE_NONE),
                   tensor->shape);
}

/* Small constants are copied, so that the graph sees equal ones as one. */
static tb_value dense_constant(const onnx_call *c, const onnx_tensor *tensor) {
    return (tbi_shape_count(&tensor->shape) <= ONNX_SMALL_CONSTANT ? tb_constant
                                                                   : tb_constant_borrow)(
        c->graph, tensor->dtype, (int)tensor->shape.rank, tensor->shape.dims, tensor->data);
}

onnx_value tbi_onnx_constant(const onnx_call *c, const onnx_tensor *tensor) {
    return (onnx_value){.tensor = tensor->places   ? sparse_constant(c, tensor)
                                  : tensor->packed ? tbi_onnx_packed_constant(c, tensor)
                                                   : dense_constant(c, tensor),
                        .held = tensor->held};
}

static void call_function(const onnx_call *c) {
    const onnx_function *function = c->node->function;
    const onnx_graph *body = &function->body;
    REQUIRE(
        c, c->node->input_count <= body->input_count && c->node->output_count <= body->output_count,
        "the function has only %d inputs and %d outputs", body->input_count, body->output_count);
    tbi_onnx_spend(c, function->slot_count / 16);
    onnx_value *inputs = SCRATCH(c, onnx_value, body->input_count);
    onnx_value *outputs = SCRATCH(c, onnx_value, body->output_count);
    for (int i = 0; i < body->input_count; i++)
        inputs[i] = tbi_onnx_any_input(c, i);
    onnx_call inside = *c;
    inside.frame = &(onnx_frame){function, c, SCRATCH(c, onnx_value, function->slot_count)};
    tbi_onnx_run(&inside, body, inputs, outputs);
    for (int i = 0; i < c->node->output_count; i++)
        tbi_onnx_any_output(c, i, outputs[i]);
}

static tb_value translate_op(onnx_call *c) {
    c->variant = c->node->op->variant;
    for (int i = 0; i < c->node->output_count; i++)
        output(c, i, TB_NO_VALUE);
    const tb_value first = tbi_fold_sizes(c->graph, c->node->op->translate(c));
    tbi_onnx_check(c);
    return first;
}

static void run_node(const onnx_call *outer, const onnx_node *node, int64_t visit) {
    onnx_call c = {outer->graph, outer->translation, outer->frame, node, node->opset, 0, visit};
    c.graph->label = node->label;
    tbi_onnx_spend_links(&c, (int64_t)node->input_count + node->output_count);
    if (node->function) {
        call_function(&c);
        return;
    }
    int64_t key[ONNX_KEY_WORDS];
    const bool has_key = tbi_onnx_key_of_node(&c, key);
    tb_value first = has_key ? tbi_onnx_recall(&c, key) : TB_NO_VALUE;
    if (!first) {
        const int64_t draws = c.translation->draws;
        first = translate_op(&c);
        if (has_key && draws == c.translation->draws)
            tbi_onnx_remember(&c, key, first);
    }
    /* An op that moves its data leaves it of the same type. */
    const onnx_element *held = tbi_onnx_any_input(&c, 0).held;
    if (first)
        tbi_onnx_any_output(
            &c, 0,
            (onnx_value){.tensor = first,
                         .held = held && held->dtype == dtype_of(&c, first) ? held : NULL});
}

static void bind(const onnx_call *c, int slot, onnx_value value) {
    if (slot != ONNX_NO_SLOT)
        c->frame->slots[slot] = value;
}

static void flag_slots(const onnx_frame *frame, int count, const int *slots, bool *awaited) {
    for (int i = 0; i < count; i++) {
        const onnx_value value =
            slots[i] == ONNX_NO_SLOT ? (onnx_value){0} : frame->slots[slots[i]];
        awaited[value.tensor] = awaited[value.rows] = true;
        for (int j = 0; j < value.count; j++)
            awaited[value.items[j]] = true;
    }
}

/* Flags what the graph's nodes read from number `first` on, and its outputs. A slot that has not
 * been filled yet holds no value. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as subgraphs nest */
static void flag_reads(const onnx_frame *frame, const onnx_graph *graph, int first, bool *awaited) {
    for (int i = first; i < graph->node_count; i++) {
        const onnx_node *node = &graph->nodes[i];
        flag_slots(frame, node->input_count, node->inputs, awaited);
        for (int j = 0; j < node->attribute_count; j++)
            if (node->attributes[j].graph)
                flag_reads(frame, node->attributes[j].graph, 0, awaited);
    }
    flag_slots(frame, graph->output_count, graph->outputs, awaited);
}

static void find_awaited(const void *builder, bool *awaited) {
    const onnx_call *c = builder;
    flag_reads(c->frame, &c->frame->function->body, c->translation->position, awaited);
}

void tbi_onnx_run(const onnx_call *c, const onnx_graph *graph, const onnx_value *inputs,
                  onnx_value *outputs) {
    if (c->translation->depth++ == ONNX_MAX_NESTING)
        REFUSE(c, "functions and subgraphs that nest more than %d deep", ONNX_MAX_NESTING);
    tbi_onnx_expect(c, graph, 1);
    tbi_onnx_spend(c, tbi_onnx_own_steps(graph));
    tbi_onnx_spend_links(c, (int64_t)graph->input_count + graph->output_count);
    for (int i = 0; i < graph->initializer_count; i++)
        bind(c, graph->initializers[i].slot, tbi_onnx_constant(c, &graph->initializers[i].tensor));
    for (int i = 0; i < graph->input_count; i++)
        if (i < graph->input_count - graph->optional_count || inputs[i].tensor)
            bind(c, graph->inputs[i], inputs[i]);
    int64_t visit = c->translation->visits++;
    /* What a loop or a function reads next is not known. */
    const bool is_main = c->translation->depth == 1;
    for (int i = 0; i < graph->node_count; i++) {
        if (is_main)
            c->translation->position = i;
        c->graph->find_awaited = is_main ? find_awaited : NULL;
        run_node(c, &graph->nodes[i], visit);
    }
    for (int i = 0; i < graph->output_count; i++)
        outputs[i] = graph->outputs[i] == ONNX_NO_SLOT ? (onnx_value){0}
                                                       : c->frame->slots[graph->outputs[i]];
    c->graph->label = c->node ? c->node->label : NULL;
    c->translation->depth--;
}

static void run_main(onnx_translation *translation, tb_graph *graph, const tb_value *given) {
    const onnx_model *model = translation->model;
    onnx_frame frame = {.function = &model->main};
    const onnx_call *c = &(onnx_call){.graph = graph, .translation = translation, .frame = &frame};
    frame.slots = SCRATCH(c, onnx_value, model->main.slot_count);
    onnx_value *inputs = SCRATCH(c, onnx_value, model->inputs.count);
    onnx_value *outputs = SCRATCH(c, onnx_value, model->outputs.count);
    for (int i = 0; i < model->inputs.count; i++)
        inputs[i] = (onnx_value){.tensor = given[i], .held = model->held_inputs[i]};
    graph->builder = c;
    tbi_onnx_run(c, &model->main.body, inputs, outputs);
    for (int i = 0; i < model->outputs.count; i++) {
        const tb_port *port = &model->outputs.items[i];
        REQUIRE(c, outputs[i].tensor, "output \"%.200s\" is not a tensor", port->name);
        tb_dtype dtype = tb_value_dtype(graph, outputs[i].tensor);
        REQUIRE(c, !port->dtype || port->dtype == dtype,
                "output \"%.200s\" is declared as %s, but its node gives %s", port->name,
                tb_dtype_name(port->dtype), tb_dtype_name(dtype));
        /* Unlike the builder, ONNX lets one name be listed twice. */
        tbi_output(graph, port->name, outputs[i].tensor);
    }
}

/* The translation lives in the caller's frame, so the jump leaves it intact. */
static void run_or_escape(onnx_translation *translation, tb_graph *graph, const tb_value *inputs) {
    jmp_buf escape;
    translation->escape = &escape;
    if (setjmp(escape) == 0)
        run_main(translation, graph, inputs);
    translation->escape = NULL;
}

tb_status tbi_onnx_translate(const onnx_model *model, tb_graph *graph, const tb_value *inputs) {
    onnx_translation translation = {.model = model};
    tbi_graph_reserve(graph, (int)tbi_onnx_own_steps(&model->main.body));
    graph->fold_limit *= model->slack;
    graph->table_limit = 0x1p29 * model->slack;
    run_or_escape(&translation, graph, inputs);
    graph->find_awaited = NULL;
    graph->builder = NULL;
    tbi_arena_free(&translation.arena);
    return tb_graph_status(graph);
}
