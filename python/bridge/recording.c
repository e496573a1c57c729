/* Recordings (graph/recording/recording.h) for tombac/_recording.py, which calls these through
 * ctypes. They are no part of the C API. */
#include "graph/recording/recording.h"

#include <stdlib.h>

#include "graph/recording/routine.h"
#include "runtime/model/source.h"

/* Plays instructions as they come, and keeps them. */
typedef struct recorder {
    tbi_player player;
    TBI_LIST(tbi_instruction) path;
} recorder;

TB_API recorder *bridge_recorder_create(tb_graph *graph);
TB_API void bridge_recorder_free(recorder *r);
/* Gives the value that the instruction makes, or -1 if the graph has failed. */
TB_API tb_value bridge_recorder_play(recorder *r, const char *name, size_t word_count,
                                     const int64_t *words, size_t bytes, const void *data);
/* Whether the result at this place is an integer that depends on data. */
TB_API bool bridge_recorder_is_counted(const recorder *r, int place);
TB_API int64_t bridge_recorder_read(recorder *r, int place);
/* The size of a value's axis, or -1 if it depends on data. */
TB_API int64_t bridge_fixed_size(tb_graph *graph, tb_value value, int axis);
TB_API tbi_recording *bridge_recording_create(void);
TB_API void bridge_recording_free(tbi_recording *recording);
/* Adds the recorder's path. NULL stands for a graph that could not be recorded. */
TB_API tb_status bridge_recording_add(tbi_recording *recording, const recorder *r);
/* Sets `outputs` to the graph's, or leaves them alone if no path fits. */
TB_API tb_status bridge_recording_replay(const tbi_recording *recording, tb_graph *graph,
                                         tb_value *outputs);
TB_API tb_status bridge_compile_source(const tbi_recording *recording, bool is_pure, bool is_exact,
                                       const tb_source *source, const tb_options *options,
                                       tb_model **model);

recorder *bridge_recorder_create(tb_graph *graph) {
    recorder *r = calloc(1, sizeof *r);
    if (r)
        r->player.graph = graph;
    return r;
}

void bridge_recorder_free(recorder *r) {
    tbi_arena_free(&r->player.arena);
    free(r);
}

tb_value bridge_recorder_play(recorder *r, const char *name, size_t word_count,
                              const int64_t *words, size_t bytes, const void *data) {
    tb_graph *graph = r->player.graph;
    tbi_instruction own = {tbi_find_routine(name), word_count, words, bytes, data, 0};
    tb_value value = TB_NO_VALUE;
    if (!own.routine)
        tbi_graph_fail(graph, TB_ERROR_INTERNAL, "tb_%s cannot be recorded", name);
    else if (tbi_instruction_copy(&r->player.arena, &own) != TB_OK ||
             TBI_APPEND(&r->player.arena, r->path, own) != TB_OK)
        tbi_graph_out_of_memory(graph);
    else
        value = tbi_play(&r->player, &own);
    return graph->status == TB_OK ? value : -1;
}

bool bridge_recorder_is_counted(const recorder *r, int place) {
    return r->player.results.items[place - 1].count;
}

int64_t bridge_recorder_read(recorder *r, int place) {
    return tbi_player_read(&r->player, place);
}

int64_t bridge_fixed_size(tb_graph *graph, tb_value value, int axis) {
    const tbi_size size = tbi_sizes_of(graph, value).dims[axis];
    return size.count ? -1 : size.factor;
}

tbi_recording *bridge_recording_create(void) {
    return calloc(1, sizeof(tbi_recording));
}

void bridge_recording_free(tbi_recording *recording) {
    tbi_arena_free(&recording->arena);
    free(recording);
}

tb_status bridge_recording_add(tbi_recording *recording, const recorder *r) {
    recording->is_incomplete |= !r;
    return r ? tbi_recording_add(recording, r->path.count, r->path.items) : TB_OK;
}

tb_status bridge_recording_replay(const tbi_recording *recording, tb_graph *graph,
                                  tb_value *outputs) {
    bool lacks_path;
    const tb_status status = tbi_replay(recording, graph, &lacks_path);
    for (int i = 0; status == TB_OK && i < graph->outputs.count; i++)
        outputs[i] = graph->outputs.items[i].value;
    return lacks_path ? TB_OK : status;
}

tb_status bridge_compile_source(const tbi_recording *recording, bool is_pure, bool is_exact,
                                const tb_source *source, const tb_options *options,
                                tb_model **model) {
    const tbi_model_source traits = {
        .is_pure = is_pure, .is_exact = is_exact, .recording = recording};
    return tbi_compile_source(source, traits, options, model);
}
