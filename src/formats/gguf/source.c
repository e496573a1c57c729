/* The life of a GGUF model as the runtime's source of graphs. */
#include <stdlib.h>

#include "formats/gguf/decoder.h"
#include "formats/gguf/gguf.h"
#include "formats/gguf/weights.h"

typedef struct gguf_model {
    gguf_decoder decoder;
    tbi_file first_part;
} gguf_model;

bool tbi_is_gguf_file(const tbi_file *file) {
    return file->size >= 4 && memcmp(file->data, "GGUF", 4) == 0;
}

static void release(void *user) {
    gguf_model *model = user;
    tbi_gguf_close(&model->decoder.file);
    tbi_file_unmap(&model->first_part);
    free(model);
}

static tb_status build(void *user, tb_graph *graph, const tb_value *inputs) {
    return tbi_gguf_build(&((const gguf_model *)user)->decoder, graph, inputs, NULL);
}

static void evict(void *user) {
    const gguf_model *model = user;
    tbi_file_evict(&model->first_part);
    for (int i = 0; i < model->decoder.file.parts.count; i++)
        tbi_file_evict(&model->decoder.file.parts.items[i]);
}

static const tb_metadata *find_metadata(void *user, const char *key) {
    return tbi_gguf_metadata(&((const gguf_model *)user)->decoder.file, key);
}

/* An axis with a name is open. */
static tb_port port(tbi_arena *arena, const char *name, tb_dtype dtype, tbi_shape shape,
                    const char *const *axes) {
    return (tb_port){.size = sizeof(tb_port),
                     .name = name,
                     .dtype = dtype,
                     .rank = (int)shape.rank,
                     .shape = tbi_arena_copy(arena, shape.dims, sizeof shape.dims),
                     .dim_names = axes};
}

static tb_status describe_ports(gguf_decoder *d, tbi_model_source *source) {
    static const char *const of_tokens[] = {"batch", "tokens"}, *const of_kept[] = {"kept"};
    static const char *const of_logits[] = {"batch", NULL, NULL};
    static const char *const of_cache[] = {"batch", NULL, "capacity", NULL};
    tbi_arena *arena = &d->file.arena;
    const gguf_config *c = &d->config;
    const int caches = 2 * (int)c->layers, required = GGUF_FIRST_CACHE + caches;
    tb_port *inputs = TBI_NEW(arena, tb_port, required + 1);
    tb_port *outputs = TBI_NEW(arena, tb_port, 1 + caches);
    tb_tie *ties = TBI_NEW(arena, tb_tie, caches);
    TBI_TRY(tbi_memory_status(inputs && outputs && ties));
    inputs[GGUF_TOKENS] = port(arena, "input_ids", TB_I64, TBI_SHAPE(-1, -1), of_tokens);
    inputs[GGUF_PAST_LENGTHS] = port(arena, "past_lengths", TB_I64, TBI_SHAPE(-1), of_tokens);
    inputs[required] = port(arena, "logits_to_keep", TB_I64, TBI_SHAPE(-1), of_kept);
    outputs[0] = port(arena, "logits", TB_F32, TBI_SHAPE(-1, -1, d->vocabulary), of_logits);
    for (int i = 0; i < caches; i++) {
        const char *kind = i % 2 ? "value" : "key";
        const tbi_shape shape =
            TBI_SHAPE(-1, c->key_heads, -1, i % 2 ? c->value_depth : c->key_depth);
        ties[i] = (tb_tie){.output = 1 + i, .input = GGUF_FIRST_CACHE + i};
        outputs[1 + i] = inputs[ties[i].input] =
            port(arena, tbi_arena_printf(arena, "past_key_values.%d.%s", i / 2, kind), d->dtype,
                 shape, of_cache);
        outputs[1 + i].name = tbi_arena_printf(arena, "present.%d.%s", i / 2, kind);
    }
    source->input_count = required;
    source->optional_count = 1;
    source->output_count = 1 + caches;
    source->tie_count = caches;
    source->inputs = inputs;
    source->outputs = d->outputs = outputs;
    source->ties = ties;
    return tbi_memory_status(!arena->failed);
}

/* Builds one graph, so that a bad file is refused when it is opened. A tensor that the graph does
 * not read stands for something that we do not compute. */
static tb_status try_building(gguf_decoder *d, const tbi_model_source *source) {
    tb_value *inputs = TBI_NEW(&d->file.arena, tb_value, source->input_count + 1);
    bool *used = TBI_NEW(&d->file.arena, bool, d->file.tensors.count);
    TBI_TRY(tbi_memory_status(inputs && used));
    tb_graph *graph = tb_graph_create();
    for (int i = 0; i < source->input_count; i++) {
        const tb_port *p = &source->inputs[i];
        int64_t dims[TB_MAX_RANK];
        for (int axis = 0; axis < p->rank; axis++)
            dims[axis] = p->shape[axis] < 0 ? 1 : p->shape[axis];
        inputs[i] = tb_input(graph, p->name, p->dtype, p->rank, dims);
    }
    tb_status status = tbi_gguf_build(d, graph, inputs, used);
    tb_graph_free(graph);
    for (int i = 0; status == TB_OK && i < d->file.tensors.count; i++)
        if (!used[i])
            status =
                tbi_fail(TB_ERROR_UNSUPPORTED, "tombac does not know what the tensor %s is for",
                         d->file.tensors.items[i].name);
    return status == TB_ERROR_ARGUMENT ? TB_ERROR_FORMAT : status;
}

static tb_status read_model(gguf_model *model, const char *path, int threads,
                            tbi_model_source *source) {
    gguf_decoder *d = &model->decoder;
    TBI_TRY(tbi_gguf_open(&d->file, model->first_part, path, threads, tbi_gguf_check_architecture));
    TBI_TRY(tbi_gguf_read_config(&d->file, &d->config));
    const gguf_tensor *embedding = tbi_gguf_tensor(&d->file, "token_embd.weight");
    const gguf_tensor *typical = tbi_gguf_tensor(&d->file, "blk.0.attn_output.weight");
    if (!embedding || !typical)
        return tbi_fail(TB_ERROR_FORMAT, "the file has no %s",
                        embedding ? "layers" : "weights for its tokens");
    d->vocabulary = embedding->shape.dims[0];
    d->dtype = tbi_gguf_product_dtype(typical, TB_F16);
    source->longest_sequence = d->config.context;
    TBI_TRY(describe_ports(d, source));
    return try_building(d, source);
}

tb_status tbi_gguf_source(const char *path, tbi_file file, int threads, tbi_model_source *source) {
    gguf_model *model = calloc(1, sizeof *model);
    if (!model) {
        tbi_file_unmap(&file);
        return tbi_out_of_memory();
    }
    model->first_part = file;
    *source = (tbi_model_source){.is_pure = true,
                                 .build = build,
                                 .release = release,
                                 .evict = evict,
                                 .find_metadata = find_metadata,
                                 .user = model};
    tb_status status = read_model(model, path, threads, source);
    if (status != TB_OK)
        release(model);
    return status;
}
