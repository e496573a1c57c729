#include "runtime/model/source.h"

#include <stdlib.h>

#include "graph/copy.h"
#include "graph/counted/cuts.h"
#include "graph/recording/recording.h"
#include "runtime/model/model.h"

/* The simplest source gives one graph, whatever is asked. */

static tb_status copy_graph(void *user, tb_graph *graph, const tb_value *inputs) {
    (void)inputs;
    tbi_graph_copy(graph, user);
    return tb_graph_status(graph);
}

static void free_graph(void *user) {
    tb_graph_free(user);
}

static const tb_port *describe_ports(tb_graph *graph, int count, const tbi_graph_port *ports) {
    tb_port *described = TBI_NEW(&graph->arena, tb_port, count);
    for (int i = 0; described && i < count; i++) {
        const tbi_node *node = tbi_node_of(graph, ports[i].value);
        int64_t *shape = TBI_NEW(&graph->arena, int64_t, TB_MAX_RANK);
        for (int k = 0; shape && k < node->shape.rank; k++)
            shape[k] = tbi_cut_axes(node) >> k & 1 ? -1 : node->shape.dims[k];
        described[i] = (tb_port){.size = sizeof(tb_port),
                                 .name = ports[i].name,
                                 .dtype = node->dtype,
                                 .rank = (int)node->shape.rank,
                                 .shape = shape};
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
            .tie_count = graph->ties.count,
            .ties = graph->ties.items,
            .build = copy_graph,
            .release = free_graph,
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
    TBI_TRY(tbi_graph_source(tbi_graph_snapshot(graph, 0, NULL), &source));
    return tbi_model_from_source(&source, options, model);
}

/* A source that the caller supplies. */
typedef struct caller {
    tb_source source;
    const tbi_recording *recording;
    tbi_arena arena; /* holds the copies of its ports */
} caller;

static tb_status build(void *user, tb_graph *graph, const tb_value *inputs) {
    const caller *c = user;
    tb_status status = c->source.build(c->source.user, graph, inputs);
    TBI_TRY(tb_graph_status(graph));
    return status == TB_OK ? TB_OK : tbi_fail(status, "the source's build function failed");
}

/* The function starts again where the recording has stopped. The runtime expects each graph to
 * fetch the same values in turn, whichever of the two builds it, so none is fetched twice. */
typedef struct fetched {
    tb_value value;
    const void *elements; /* the graph's */
} fetched;

typedef struct fetcher {
    tbi_graph_hooks runtime;
    TBI_LIST(fetched) known;
} fetcher;

static tb_status fetch_once(void *user, tb_graph *graph, tb_value value, void *elements) {
    fetcher *f = user;
    const tbi_node *node = tbi_node_of(graph, value);
    for (int i = 0; i < f->known.count; i++)
        if (f->known.items[i].value == value) {
            memcpy(elements, f->known.items[i].elements,
                   (size_t)node->count * tb_dtype_size(node->dtype));
            return TB_OK;
        }
    TBI_TRY(f->runtime.fetch(f->runtime.user, graph, value, elements));
    return TBI_APPEND(&graph->arena, f->known, (fetched){value, elements});
}

static tb_status replay_or_build(void *user, tb_graph *graph, const tb_value *inputs) {
    const caller *c = user;
    fetcher f = {.runtime = graph->hooks};
    graph->hooks =
        (tbi_graph_hooks){.fetch = fetch_once, .spare_work = f.runtime.spare_work, .user = &f};
    bool lacks_path;
    tb_status status = tbi_replay(c->recording, graph, &lacks_path);
    if (lacks_path && c->source.build) {
        tb_graph_label(graph, NULL);
        tbi_forget_counts(graph);
        status = build(user, graph, inputs);
    }
    graph->hooks = f.runtime;
    return status;
}

static void release(void *user) {
    caller *c = user;
    if (c->source.release)
        c->source.release(c->source.user);
    tbi_arena_free(&c->arena);
    free(c);
}

static tb_status own_port(tbi_arena *arena, tb_port *port, bool input) {
    if (!tb_dtype_size(port->dtype) && (input || port->dtype != TB_DTYPE_NONE))
        return tbi_fail(TB_ERROR_ARGUMENT, "%d is no dtype", (int)port->dtype);
    if (port->rank < -1 || port->rank > TB_MAX_RANK)
        return tbi_fail(TB_ERROR_ARGUMENT, "rank %d is not between -1 and %d", port->rank,
                        TB_MAX_RANK);
    if (port->rank > 0 && !port->shape)
        return tbi_fail(TB_ERROR_ARGUMENT, "the shape is NULL, but the rank is %d", port->rank);
    int64_t *shape = TBI_NEW(arena, int64_t, TB_MAX_RANK);
    const char **names = TBI_NEW(arena, const char *, TB_MAX_RANK);
    for (int i = 0; shape && names && i < port->rank; i++) {
        shape[i] = port->shape[i];
        if (port->dim_names && port->dim_names[i])
            names[i] = tbi_arena_printf(arena, "%s", port->dim_names[i]);
    }
    port->name = tbi_arena_printf(arena, "%s", port->name ? port->name : "");
    port->shape = shape;
    port->dim_names = names;
    return arena->failed ? tbi_out_of_memory() : TB_OK;
}

static tb_status own_ports(tbi_arena *arena, bool input, int count, const tb_port **ports) {
    const char *kind = input ? "input" : "output";
    if (count < 0 || (count && !*ports))
        return tbi_fail(TB_ERROR_ARGUMENT, "the source has %d %ss, but no array of them", count,
                        kind);
    tb_port *own = TBI_NEW(arena, tb_port, count);
    TBI_TRY(own ? tbi_read_ports(count, *ports, own) : tbi_out_of_memory());
    for (int i = 0; i < count; i++)
        TBI_TRY(tbi_port_context(own_port(arena, &own[i], input), kind, own, i));
    *ports = own;
    return TB_OK;
}

static tb_status own_ties(caller *c) {
    tb_source *s = &c->source;
    if (s->tie_count < 0 || (s->tie_count && !s->ties))
        return tbi_fail(TB_ERROR_ARGUMENT, "the source has %d ties, but no array of them",
                        s->tie_count);
    tb_tie *own = TBI_NEW(&c->arena, tb_tie, s->tie_count);
    for (int i = 0; own && i < s->tie_count; i++) {
        own[i] = s->ties[i];
        if (!own[i].initial || own[i].input < 0 || own[i].input >= s->input_count)
            continue;
        const int64_t bytes = tbi_port_bytes(&s->inputs[own[i].input]);
        if (bytes < 0)
            return tbi_fail(TB_ERROR_ARGUMENT, "tie %d has initial elements, but no fixed shape",
                            i);
        own[i].initial = tbi_arena_copy(&c->arena, own[i].initial, (size_t)bytes);
    }
    s->ties = own;
    return c->arena.failed ? tbi_out_of_memory() : TB_OK;
}

static tb_status own_source(caller *c) {
    tb_source *s = &c->source;
    if (!s->build && !c->recording)
        return tbi_fail(TB_ERROR_ARGUMENT, "the source has no build function");
    TBI_TRY(own_ports(&c->arena, true, s->input_count, &s->inputs));
    TBI_TRY(own_ports(&c->arena, false, s->output_count, &s->outputs));
    return own_ties(c);
}

tb_status tb_compile_source(const tb_source *source, const tb_options *options, tb_model **model) {
    return tbi_compile_source(source, (tbi_model_source){0}, options, model);
}

tb_status tbi_compile_source(const tb_source *given, tbi_model_source traits,
                             const tb_options *options, tb_model **model) {
    tb_source s;
    if (model)
        *model = NULL;
    TBI_TRY(tbi_struct_read(&s, sizeof s, given, "tb_source"));
    caller *c = calloc(1, sizeof *c);
    if (!c) {
        if (s.release)
            s.release(s.user);
        return tbi_out_of_memory();
    }
    c->source = s;
    c->recording = traits.recording;
    tb_status status = own_source(c);
    if (status != TB_OK) {
        release(c);
        return status;
    }
    tbi_model_source source = {.input_count = s.input_count,
                               .output_count = s.output_count,
                               .inputs = c->source.inputs,
                               .outputs = c->source.outputs,
                               .tie_count = s.tie_count,
                               .ties = c->source.ties,
                               .is_pure = traits.is_pure,
                               .is_exact = traits.is_exact,
                               .build = c->recording ? replay_or_build : build,
                               .release = release,
                               .user = c,
                               .recording = c->recording};
    return tbi_model_from_source(&source, options, model);
}
