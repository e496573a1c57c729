/* Makes a model of a .tombac file. */
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/onnx.h"
#include "formats/tombac/compiled.h"
#include "formats/tombac/file.h"
#include "formats/tombac/graph.h"
#include "formats/tombac/recording.h"
#include "formats/tombac/variants.h"
#include "runtime/model/model.h"

enum { MAX_ITEMS = 1 << 24 };

/* A source that keeps the file alive for the source inside it. */
typedef struct opened {
    tbi_file file;
    tbi_arena arena;
    Tbi__Saved__Model *index;
    tbi_model_source inner;
    tbi_saved_cache saved;
} opened;

static tb_status build(void *user, tb_graph *graph, const tb_value *inputs) {
    const opened *o = user;
    return o->inner.build(o->inner.user, graph, inputs);
}

static tb_status find_counted_mask(void *user, const bool *in_place, int *input) {
    const opened *o = user;
    return o->inner.find_counted_mask(o->inner.user, in_place, input);
}

static void evict(void *user) {
    const opened *o = user;
    tbi_file_evict(&o->file);
}

static void release(void *user) {
    opened *o = user;
    if (o->inner.release)
        o->inner.release(o->inner.user);
    tbi_arena_free(&o->arena);
    tbi_file_unmap(&o->file);
    free(o);
}

static tb_status open_onnx(opened *o, tbi_model_source *source) {
    size_t count = o->index->n_onnx_files;
    if (!count || count > MAX_ITEMS)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "it holds no model of a kind that tombac %s knows",
                        TB_VERSION);
    tbi_source_file *files = TBI_NEW(&o->arena, tbi_source_file, count);
    if (!files)
        return tbi_out_of_memory();
    for (size_t i = 0; i < count; i++) {
        const Tbi__Saved__File *saved = o->index->onnx_files[i];
        files[i] = (tbi_source_file){.name = saved->name, .size = saved->content->size};
        TBI_TRY(tbi_container_blob(&o->file, saved->content, &files[i].data));
    }
    return tbi_onnx_source_from_files((int)count, files, source);
}

static tb_status read_ties(opened *o) {
    tbi_model_source *source = &o->inner;
    tb_tie *ties = TBI_NEW(&o->arena, tb_tie, o->index->n_ties);
    if (!ties)
        return tbi_out_of_memory();
    source->ties = ties;
    for (size_t i = 0; i < o->index->n_ties; i++) {
        const Tbi__Saved__Tie *saved = o->index->ties[i];
        if (saved->input < 0 || saved->input >= source->input_count ||
            (saved->initial &&
             saved->initial->size != (uint64_t)tbi_port_bytes(&source->inputs[saved->input])))
            return tbi_damaged("tie %zu does not fit an input", i);
        ties[source->tie_count++] = (tb_tie){
            .output = saved->output, .input = saved->input, .always_passed = saved->always_passed};
        if (saved->initial)
            TBI_TRY(tbi_container_blob(&o->file, saved->initial, &ties[i].initial));
    }
    return TB_OK;
}

/* The caller's options win where they say anything. */
static tb_status open_model(opened *o, tb_options *options) {
    Tbi__Saved__Model *index;
    TBI_TRY(tbi_container_read(&o->file, tbi_threads_of(options), &o->arena, &index));
    o->index = index;
    int precision =
        tbi_find_name(o->index->precision, TBI_COUNT(tbi_precision_names), tbi_precision_names);
    if (precision < 0)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "tombac %s lacks the precision \"%s\"", TB_VERSION,
                        o->index->precision);
    options->precision = options->precision ? options->precision : (tb_precision)precision;
    options->no_fusion |= o->index->no_fusion != 0;

    tbi_model_source inner;
    TBI_TRY(index->graph       ? tbi_open_graph(&o->file, index->graph, &inner)
            : index->variants  ? tbi_open_variants(&o->file, index->variants, &inner)
            : index->recording ? tbi_open_recording(&o->file, index->recording, &inner)
                               : open_onnx(o, &inner));
    o->inner = inner;
    TBI_TRY(read_ties(o));
    return tbi_read_compiled(&o->file, index->compiled, options, &o->arena, &o->saved);
}

/* On the kind of device that it was saved from, a model comes back with its latest plan, and
 * knows which shapes have exact kernels. */
static tb_status prepare_as_saved(opened *o, tb_model *model) {
    const Tbi__Saved__Compiled *compiled = o->index->compiled;
    tb_device_info info = {.size = sizeof info};
    TBI_TRY(tb_device_get_info(tb_model_device(model), &info));
    if (compiled && o->saved.code.count)
        TBI_TRY(tbi_shape_history_restore(&model->history, compiled->n_exact_shapes,
                                          compiled->exact_shapes));
    if (!compiled || !compiled->n_shapes || strcmp(compiled->arch, info.arch) != 0)
        return TB_OK;
    if (compiled->n_shapes != (size_t)o->inner.input_count)
        return tbi_damaged("it has shapes for %zu inputs", compiled->n_shapes);
    tb_port *ports = TBI_NEW(&o->arena, tb_port, compiled->n_shapes);
    if (!ports)
        return tbi_out_of_memory();
    for (size_t i = 0; i < compiled->n_shapes; i++) {
        const Tbi__Saved__Shape *shape = compiled->shapes[i];
        if (shape->n_dims > TB_MAX_RANK)
            return tbi_damaged("a shape has %zu axes", shape->n_dims);
        ports[i] =
            (tb_port){.size = sizeof *ports, .rank = (int)shape->n_dims, .shape = shape->dims};
    }
    tb_status status = tb_model_prepare(model, o->inner.input_count, ports);
    return status == TB_ERROR_ARGUMENT
               ? tbi_context(TB_ERROR_FORMAT, "the file is damaged: its saved shapes")
               : status;
}

tb_status tbi_tombac_load(tbi_file file, const tb_options *given, tb_model **model) {
    opened *o = calloc(1, sizeof *o);
    if (!o) {
        tbi_file_unmap(&file);
        return tbi_out_of_memory();
    }
    o->file = file;
    tb_options options = *given;
    tb_status status = open_model(o, &options);
    if (status != TB_OK) {
        release(o);
        return status;
    }
    /* `user` changes, so every function of the inner source must be replaced here. */
    tbi_model_source source = o->inner;
    source.build = build;
    source.release = release;
    source.evict = evict;
    source.find_counted_mask = source.find_counted_mask ? find_counted_mask : NULL;
    source.find_metadata = NULL; /* a file keeps none */
    source.user = o;
    source.saved = &o->saved;
    TBI_TRY(tbi_model_from_source(&source, &options, model));
    status = prepare_as_saved(o, *model);
    if (status != TB_OK) {
        tb_model_free(*model);
        *model = NULL;
    }
    return status;
}
