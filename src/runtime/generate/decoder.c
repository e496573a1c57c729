#include "runtime/generate/decoder.h"

#include <inttypes.h>

/* The model's inputs start with these, and end with logits_to_keep. Its outputs are the logits and
 * then the caches. */
enum { IDS, PAST_LENGTHS, FIRST_CACHE };

static int input_count(const tbi_decoder *d) {
    return FIRST_CACHE + d->cache_count + 1;
}

/* Its elements stay unset: attention reads only those that have been written. */
static tb_status create_cache(tbi_decoder *d, int index) {
    tb_port port = {.size = sizeof port};
    TBI_TRY(tb_model_input(d->model, FIRST_CACHE + index, &port));
    const int64_t shape[] = {d->sequences, port.shape[1], d->capacity, port.shape[3]};
    return tb_tensor_create(tb_model_device(d->model), port.dtype, 4, shape, NULL,
                            &d->caches[index]);
}

tb_status tbi_decoder_open(tbi_decoder *d, tb_model *model, int64_t sequences, int64_t capacity) {
    tb_port logits = {.size = sizeof logits};
    TBI_TRY(tb_model_output(model, 0, &logits));
    const int cache_count = tb_model_output_count(model) - 1;
    *d = (tbi_decoder){model, NULL, sequences, capacity, .vocabulary = logits.shape[2]};
    d->caches = TBI_NEW(&d->arena, tb_tensor *, cache_count);
    d->inputs = TBI_NEW(&d->arena, tb_tensor *, FIRST_CACHE + cache_count + 1);
    d->outputs = TBI_NEW(&d->arena, tb_tensor *, 1 + cache_count);
    TBI_TRY(tbi_memory_status(!d->arena.failed));
    d->cache_count = cache_count;
    tb_device_info info = {.size = sizeof info};
    TBI_TRY(tb_device_get_info(tb_model_device(model), &info));
    if (info.kind != TB_DEVICE_CPU)
        TBI_TRY(tb_stream_create(tb_model_device(model), &d->stream));
    for (int i = 0; i < cache_count; i++)
        TBI_TRY(tbi_context(create_cache(d, i), "the cache of %" PRId64 " tokens",
                            sequences * capacity));
    return TB_OK;
}

static void free_arguments(tbi_decoder *d) {
    for (int i = 0; i < input_count(d); i++) {
        tb_tensor_free(d->inputs[i]);
        d->inputs[i] = NULL;
    }
    tb_tensor_free(d->outputs[0]);
    d->outputs[0] = NULL;
    d->rows = 0;
}

void tbi_decoder_close(tbi_decoder *d) {
    if (d->cache_count)
        free_arguments(d);
    for (int i = 0; i < d->cache_count; i++)
        tb_tensor_free(d->caches[i]);
    tb_stream_free(d->stream);
    tbi_arena_free(&d->arena);
}

/* The generator uses few shapes on a GPU, so each gets kernels for its exact sizes. */
static tb_status prepare(tbi_decoder *d) {
    tbi_arena arena = {0};
    tb_port *ports = TBI_NEW(&arena, tb_port, input_count(d));
    for (int i = 0; ports && i < input_count(d); i++)
        ports[i] = (tb_port){.size = sizeof *ports,
                             .rank = tb_tensor_rank(d->inputs[i]),
                             .shape = tb_tensor_shape(d->inputs[i])};
    tb_status status =
        ports ? tb_model_prepare(d->model, input_count(d), ports) : tbi_out_of_memory();
    tbi_arena_free(&arena);
    return status;
}

/* Ids and lengths stay on the host, so that their checks need no wait for the device. */
static tb_status make_arguments(tbi_decoder *d, int64_t first, int64_t rows, int64_t tokens,
                                bool gives_logits) {
    tb_device *device = tb_model_device(d->model);
    free_arguments(d);
    TBI_TRY(tb_tensor_create(NULL, TB_I64, TB_DIMS(rows, tokens), NULL, &d->inputs[IDS]));
    TBI_TRY(tb_tensor_create(NULL, TB_I64, TB_DIMS(rows), NULL, &d->inputs[PAST_LENGTHS]));
    TBI_TRY(tb_tensor_create(NULL, TB_I64, TB_DIMS(gives_logits), (int64_t[]){tokens - 1},
                             &d->inputs[input_count(d) - 1]));
    TBI_TRY(tb_tensor_create(device, TB_F32, TB_DIMS(rows, gives_logits, d->vocabulary), NULL,
                             &d->outputs[0]));
    for (int i = 0; i < d->cache_count; i++) {
        const int64_t *whole = tb_tensor_shape(d->caches[i]);
        TBI_TRY(tb_tensor_view(d->caches[i], TB_DIMS(rows, whole[1], whole[2], whole[3]), NULL,
                               first * whole[1] * whole[2] * whole[3],
                               &d->inputs[FIRST_CACHE + i]));
        d->outputs[1 + i] = d->inputs[FIRST_CACHE + i];
    }
    TBI_TRY(d->stream ? prepare(d) : TB_OK);
    d->first = first, d->rows = rows, d->tokens = tokens, d->gives_logits = gives_logits;
    return TB_OK;
}

tb_status tbi_decoder_run(tbi_decoder *d, int64_t first, int64_t rows, int64_t tokens,
                          const int64_t *ids, const int64_t *past_lengths, tb_tensor **logits) {
    if (first != d->first || rows != d->rows || tokens != d->tokens || !logits == d->gives_logits)
        TBI_TRY(make_arguments(d, first, rows, tokens, logits));
    memcpy(tb_tensor_host_data(d->inputs[IDS]), ids, (size_t)(rows * tokens) * sizeof *ids);
    memcpy(tb_tensor_host_data(d->inputs[PAST_LENGTHS]), past_lengths, (size_t)rows * sizeof *ids);
    if (logits)
        *logits = d->outputs[0];
    return tb_run(d->model, input_count(d), d->inputs, 1 + d->cache_count, d->outputs, d->stream);
}
