/* The model's inputs and outputs, as the file declares them. */
#include <string.h>

#include "formats/onnx/model.h"

/* Some exporters write these for any open dimension, so they are not worth showing. */
static bool is_name(const char *name) {
    return name[0] && strcmp(name, "None") != 0 && strcmp(name, "?") != 0 &&
           strcmp(name, "-1") != 0;
}

static tb_status read_shape(onnx_model *model, const Tbi__Onnx__Shape *proto, tb_port *port) {
    if (proto->n_dims > TB_MAX_RANK)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "\"%.200s\" has %zu axes, but tombac supports %d",
                        port->name, proto->n_dims, TB_MAX_RANK);
    int64_t *shape = TBI_NEW(&model->arena, int64_t, proto->n_dims);
    const char **names = TBI_NEW(&model->arena, const char *, proto->n_dims);
    if (!shape || !names)
        return tbi_out_of_memory();
    for (size_t i = 0; i < proto->n_dims; i++) {
        const Tbi__Onnx__Dim *dim = proto->dims[i];
        shape[i] = dim->has_size && dim->size >= 0 ? dim->size : -1;
        names[i] = shape[i] < 0 && is_name(dim->name) ? dim->name : NULL;
    }
    port->rank = (int)proto->n_dims;
    port->shape = shape;
    port->dim_names = names;
    return TB_OK;
}

/* Only inputs must declare a type. */
static tb_status read_port(onnx_model *model, const Tbi__Onnx__Port *proto, bool is_input,
                           tb_port *port) {
    if (!port)
        return tbi_out_of_memory();
    *port = (tb_port){.size = sizeof *port, .name = proto->name, .rank = -1};
    const Tbi__Onnx__Type *type = proto->type;
    const char *other = !type                ? NULL
                        : type->has_sequence ? "sequence inputs and outputs"
                        : type->has_maybe    ? "optional inputs and outputs"
                        : type->has_map      ? "map inputs and outputs"
                        : type->has_opaque   ? "opaque inputs and outputs"
                        : type->has_sparse   ? "sparse inputs and outputs"
                                             : NULL;
    if (other) {
        tbi_onnx_note_unsupported(model, other);
        return TB_OK;
    }
    if (!type || !type->tensor || !type->tensor->element)
        return is_input ? tbi_fail(TB_ERROR_FORMAT, "input \"%.200s\" has no type", proto->name)
                        : TB_OK;
    port->dtype = tbi_onnx_use_dtype(model, type->tensor->element);
    return type->tensor->shape ? read_shape(model, type->tensor->shape, port) : TB_OK;
}

/* It takes the dtype of its initializer, and the shape that it declares, if any. */
static tb_status read_optional_port(onnx_model *model, const Tbi__Onnx__Port *proto, tb_dtype dtype,
                                    tb_port *port) {
    if (!port)
        return tbi_out_of_memory();
    *port = (tb_port){.size = sizeof *port, .name = proto->name, .dtype = dtype, .rank = -1};
    const Tbi__Onnx__Shape *shape =
        proto->type && proto->type->tensor ? proto->type->tensor->shape : NULL;
    return shape && shape->n_dims <= TB_MAX_RANK ? read_shape(model, shape, port) : TB_OK;
}

/* Those that have an initializer are optional, and move behind the others. */
static tb_status read_inputs(onnx_model *model) {
    onnx_graph *graph = &model->main.body;
    const onnx_tensor **defaults =
        TBI_NEW(&model->arena, const onnx_tensor *, model->main.slot_count);
    const int *slots = graph->inputs;
    model->held_inputs = TBI_NEW(&model->arena, const onnx_element *, graph->input_count);
    if (!defaults || !model->held_inputs ||
        !(graph->inputs = TBI_NEW(&model->arena, int, graph->input_count)))
        return tbi_out_of_memory();
    for (int i = 0; i < graph->initializer_count; i++)
        if (graph->initializers[i].slot != ONNX_NO_SLOT)
            defaults[graph->initializers[i].slot] = &graph->initializers[i].tensor;
    for (int optional = 0; optional < 2; optional++)
        for (int i = 0; i < graph->input_count; i++) {
            if (slots[i] == ONNX_NO_SLOT || (defaults[slots[i]] != NULL) != optional)
                continue;
            const Tbi__Onnx__Port *proto = model->proto->graph->inputs[i];
            graph->inputs[model->inputs.count] = slots[i];
            graph->optional_count += optional;
            if (proto->type && proto->type->tensor)
                model->held_inputs[model->inputs.count] =
                    tbi_onnx_held(proto->type->tensor->element);
            tb_port *port = TBI_PUSH(&model->arena, model->inputs);
            TBI_TRY(optional ? read_optional_port(model, proto, defaults[slots[i]]->dtype, port)
                             : read_port(model, proto, true, port));
        }
    graph->input_count = model->inputs.count;
    return TB_OK;
}

tb_status tbi_onnx_read_ports(onnx_model *model) {
    const Tbi__Onnx__Graph *proto = model->proto->graph;
    TBI_TRY(read_inputs(model));
    if (!proto->n_outputs)
        return tbi_fail(TB_ERROR_FORMAT, "the model has no outputs");
    for (size_t i = 0; i < proto->n_outputs; i++)
        TBI_TRY(
            read_port(model, proto->outputs[i], false, TBI_PUSH(&model->arena, model->outputs)));
    return TB_OK;
}
