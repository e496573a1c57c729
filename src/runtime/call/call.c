/* One-op calls. Each thread builds in a graph of its own, which it reuses, so that a call that is
 * in the cache allocates nothing but its result. */
#include "tombac/call.h"

#include <string.h>

#include "base/deadline.h"
#include "graph/copy.h"
#include "graph/counted/cuts.h"
#include "graph/reference.h"
#include "runtime/call/cache.h"
#include "runtime/run/operand.h"
#include "runtime/run/run.h"

typedef struct call {
    tb_graph *graph; /* whose arena holds the lists */
    bool open;
    tb_stream *stream;
    tb_device *device;                 /* once a tensor or the stream has told it */
    TBI_LIST(const tb_tensor *) given; /* one for each input of the graph */
    TBI_LIST(tb_tensor *) inputs;      /* the dense buffers that those are views of */
    TBI_LIST(uint64_t) params;
} call;

static _Thread_local call this_call;
static pthread_key_t graph_key; /* frees the graph when its thread ends */
static bool have_key;

static void free_graph(void *graph) {
    tb_graph_free(graph);
    this_call = (call){0};
}

static void create_key(void) {
    have_key = pthread_key_create(&graph_key, free_graph) == 0;
}

static tb_status stray_input(void) {
    return tbi_fail(TB_ERROR_ARGUMENT, "a one-op call takes tensors by tb_use, not tb_input");
}

static tb_value add_number(void *user, tb_graph *graph, tb_dtype dtype, tbi_scalar value) {
    call *c = user;
    uint64_t *param = TBI_PUSH(&graph->arena, c->params);
    if (!param)
        return tbi_graph_out_of_memory(graph);
    tbi_scalar_store(dtype, param, 0, value);
    return tbi_param(graph, dtype, c->params.count - 1);
}

static tbi_run run_of(const call *c) {
    return (tbi_run){.inputs = c->inputs.items, .params = c->params.items, .stream = c->stream};
}

static tb_device *device_of(const call *c) {
    return c->device ? c->device : tbi_host_device();
}

static tb_status reads_tensors(tb_graph *graph, tb_value value, bool *reads) {
    bool *flags = TBI_NEW(&graph->arena, bool, value + 1);
    if (!flags)
        return tbi_out_of_memory();
    for (tb_value v = 1; v <= value; v++) {
        const tbi_node *node = tbi_node_of(graph, v);
        flags[v] = node->op == OP_INPUT;
        for (int i = 0; i < node->input_count; i++)
            flags[v] |= flags[node->inputs[i]];
    }
    *reads = flags[value];
    return TB_OK;
}

static tb_status compute_on_device(const call *c, tb_value value, tb_tensor **result) {
    /* The cache gets a copy, since other threads read its graphs while this one goes on growing. */
    tb_graph *copy = tbi_graph_snapshot(c->graph, 1, &value);
    const tbi_node *node = tbi_node_of(copy, value);
    tbi_view dense = tbi_view_dense(&node->shape);
    tbi_program *program = NULL;
    tb_status status = tb_graph_status(copy);
    if (status == TB_OK)
        status = tbi_call_program(&(tbi_call_key){c->device, copy, value, &dense}, &program);
    if (status == TB_OK)
        status =
            tbi_operand_create(NULL, node->dtype, &(tbi_shape){1, {node->count}}, NULL, result);
    if (status == TB_OK)
        status = tbi_run_with_new_outputs(program, run_of(c), result);
    tbi_program_release(program);
    tb_graph_free(copy);
    return status;
}

static tb_status fetch(void *user, tb_graph *graph, tb_value value, void *elements) {
    const call *c = user;
    const tbi_node *node = tbi_node_of(graph, value);
    size_t bytes = (size_t)node->count * tb_dtype_size(node->dtype);
    if (graph->inputs.count != c->given.count)
        return stray_input();
    bool reads;
    TBI_TRY(reads_tensors(graph, value, &reads));
    if (!reads)
        return tbi_reference_run(graph, NULL, c->params.items, 1, &value, &elements);
    if (!bytes)
        return TB_OK;
    if (node->op == OP_INPUT &&
        c->inputs.items[node->attr.index] == c->given.items[node->attr.index])
        return tb_tensor_read(c->given.items[node->attr.index], elements, bytes, c->stream);
    tb_tensor *result = NULL;
    tb_status status = compute_on_device(c, value, &result);
    if (status == TB_OK)
        memcpy(elements, tb_tensor_host_data(result), bytes);
    tb_tensor_free(result);
    return status;
}

static tb_graph *replace_graph(tb_graph *old) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, create_key);
    tb_graph *graph = tb_graph_create();
    tb_graph_free(old);
    if (!have_key || pthread_setspecific(graph_key, graph) != 0)
        tbi_graph_out_of_memory(graph);
    return graph;
}

tb_graph *tb_call_begin(tb_stream *stream) {
    call *c = &this_call;
    tb_graph *graph = c->graph;
    /* A graph that the cache has kept must stay as it is. */
    if (graph && graph->status == TB_OK && atomic_load(&graph->references) == 1)
        tbi_graph_reset(graph);
    else
        graph = replace_graph(graph);
    *c = (call){graph, true, stream, .device = stream ? tbi_stream_device(stream) : NULL};
    if (graph->status == TB_OK)
        graph->hooks = (tbi_graph_hooks){.fetch = fetch,
                                         .number = add_number,
                                         .spare_work = TBI_SPARE_WORK_ON_CPU,
                                         .user = c,
                                         .unkeyed = true};
    return graph;
}

static tb_status take_device(call *c, const tb_tensor *tensor) {
    if (c->device && c->device != tensor->device)
        return tbi_fail(TB_ERROR_ARGUMENT, "a tensor lies on %s, but %s on %s",
                        tbi_device_label(tensor->device),
                        c->stream ? "the call's stream is" : "another of the same call",
                        tbi_device_label(c->device));
    c->device = tensor->device;
    return TB_OK;
}

tb_value tb_use(tb_graph *graph, const tb_tensor *tensor) {
    call *c = &this_call;
    if (!graph || graph->status != TB_OK)
        return TB_NO_VALUE;
    if (graph != c->graph || !c->open)
        return tbi_graph_fail(graph, TB_ERROR_ARGUMENT,
                              "tb_use needs the graph of this thread's tb_call_begin");
    if (!tensor)
        return tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "the tensor is NULL");
    if (take_device(c, tensor) != TB_OK)
        return tbi_graph_fail(graph, TB_ERROR_ARGUMENT, "%s", tb_last_error());
    const tb_tensor **given = TBI_PUSH(&graph->arena, c->given);
    tb_tensor **input = TBI_PUSH(&graph->arena, c->inputs);
    if (!given || !input)
        return tbi_graph_out_of_memory(graph);
    *given = *input = (tb_tensor *)tensor;
    const tbi_view *own = &tensor->view;
    if ((size_t)own->offset * tb_dtype_size(tensor->dtype) % 16 == 0 && tbi_view_is_dense(own))
        return tbi_input(graph, "", tensor->dtype, &own->shape);

    /* As a view of a flat input, it composes with the views that the call takes of it. */
    tbi_view view = tbi_operand_view(tensor->device, tensor);
    tbi_shape flat = {1, {tbi_view_extent(&view)}};
    if (!(*input = tbi_arena_copy(&graph->arena, tensor, sizeof *tensor)))
        return tbi_graph_out_of_memory(graph);
    (*input)->view = tbi_view_dense(&flat);
    (*input)->view.offset = own->offset - view.offset;
    return tbi_view_of(graph, tbi_input(graph, "", tensor->dtype, &flat), &view);
}

/* PyTorch's rule: a result never goes down from complex to float to integer to bool. */
static int category_of(tb_dtype dtype) {
    return dtype == TB_C64 ? 3 : tbi_is_float(dtype) ? 2 : dtype != TB_BOOL;
}

static tb_status fit_to_out(call *c, const tb_tensor *out, tb_value *value) {
    tbi_settle(c->graph, "out", *value);
    TBI_TRY(tb_graph_status(c->graph));
    const tbi_node *node = tbi_node_of(c->graph, *value);
    TBI_TRY(take_device(c, out));
    TBI_TRY(tbi_operand_check_shape(out, &node->shape));
    TBI_TRY(tbi_operand_check_writable(out));
    if (node->dtype == out->dtype)
        return TB_OK;
    if (category_of(node->dtype) > category_of(out->dtype))
        return tbi_fail(TB_ERROR_ARGUMENT, "a result of type %s cannot be cast to %s",
                        tb_dtype_name(node->dtype), tb_dtype_name(out->dtype));
    *value = tb_cast(c->graph, *value, out->dtype);
    return tb_graph_status(c->graph);
}

static tb_status compute_new(const call *c, tb_value value, tb_tensor **out) {
    tbi_view dense = tbi_view_dense(&tbi_node_of(c->graph, value)->shape);
    tbi_program *program;
    TBI_TRY(tbi_call_program(&(tbi_call_key){device_of(c), c->graph, value, &dense}, &program));
    tb_status status = tbi_run_with_new_outputs(program, run_of(c), out);
    tbi_program_release(program);
    if (status != TB_OK) {
        tb_tensor_free(*out);
        *out = NULL;
    }
    return status;
}

/* Whether `out` can be written while the inputs are read. With no plan: whether it might. */
static bool is_safe_to_write(const call *c, const tb_tensor *out, const tbi_plan *plan,
                             bool *overlaps) {
    tbi_span span = tbi_operand_span(out);
    for (int i = 0; i < c->given.count; i++) {
        if (!tbi_spans_overlap(span, tbi_operand_span(c->given.items[i])))
            continue;
        *overlaps = true;
        if (plan ? !tbi_plan_in_place(plan, i) : !tbi_operands_coincide(out, c->given.items[i]))
            return false;
    }
    return true;
}

static tb_status compute_into(const call *c, tb_value value, tb_tensor *out) {
    bool overlaps = false;
    if (is_safe_to_write(c, out, NULL, &overlaps)) {
        tbi_view view = tbi_operand_view(out->device, out);
        tbi_program *program;
        TBI_TRY(tbi_call_program(&(tbi_call_key){c->device, c->graph, value, &view}, &program));
        bool safe = (!overlaps || is_safe_to_write(c, out, program->plan, &overlaps)) &&
                    tbi_operand_can_hold(out, program->ports[program->input_count].read_back);
        tb_status status = safe ? tbi_run_with_new_outputs(program, run_of(c), &out) : TB_OK;
        tbi_program_release(program);
        if (safe)
            return status;
    }
    tb_tensor *temporary = NULL;
    TBI_TRY(compute_new(c, value, &temporary));
    tb_status status = tbi_copy_tensor(out, temporary, c->stream);
    tb_tensor_free(temporary);
    return status;
}

static tb_status share_storage(const call *c, tb_value value, tb_tensor **out) {
    tbi_view view;
    int64_t index = tbi_node_of(c->graph, tbi_source(c->graph, value, &view))->attr.index;
    const tb_tensor *given = c->given.items[index];
    int64_t offset = view.offset + c->inputs.items[index]->view.offset - given->view.offset;
    return tb_tensor_view(given, (int)view.shape.rank, view.shape.dims, view.strides,
                          tbi_shape_count(&view.shape) ? offset : 0, out);
}

static tb_status end_call(tb_graph *graph, tb_value value, tb_tensor **out) {
    call *c = &this_call;
    if (!graph || graph != c->graph || !c->open)
        return tbi_fail(TB_ERROR_ARGUMENT,
                        "tb_call_end needs the graph of this thread's tb_call_begin");
    c->open = false;
    TBI_TRY(tb_graph_status(graph));
    if (value <= TB_NO_VALUE || value >= graph->nodes.count)
        return tbi_fail(TB_ERROR_ARGUMENT, "%d is no value of this call", (int)value);
    if (!out)
        return tbi_fail(TB_ERROR_ARGUMENT, "the place for the result is NULL");
    if (graph->inputs.count != c->given.count)
        return stray_input();
    if (*out) {
        tb_status status = fit_to_out(c, *out, &value);
        return status == TB_OK ? compute_into(c, value, *out) : tbi_context(status, "out");
    }
    const tbi_node *node = tbi_node_of(graph, value);
    if (node->op == OP_VIEW)
        node = tbi_node_of(graph, node->inputs[0]);
    return node->op == OP_INPUT ? share_storage(c, value, out) : compute_new(c, value, out);
}

tb_status tb_call_end(tb_graph *graph, tb_value value, tb_tensor **out) {
    tbi_deadline outer = tbi_deadline_begin(0);
    return tbi_deadline_end(outer, end_call(graph, value, out));
}
