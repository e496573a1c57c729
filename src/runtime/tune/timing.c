#include "runtime/tune/timing.h"

#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"
#include "graph/builder/random.h"

/* A sample lasts about this long. The gap between two replays is a few microseconds. */
#define SAMPLE_SECONDS 600e-6
enum { MAX_COPIES = 256 };

tb_status tbi_time_call(const tbi_step *step, const tbi_binding *binding, int threads,
                        double *seconds) {
    int64_t start = tbi_nanoseconds();
    TBI_TRY(tbi_step_call(step, binding, threads));
    *seconds = 1e-9 * (double)(tbi_nanoseconds() - start);
    return TB_OK;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double tbi_median(int count, double *samples) {
    qsort(samples, (size_t)count, sizeof *samples, ascending);
    return (samples[(count - 1) / 2] + samples[count / 2]) / 2;
}

typedef struct stopwatch {
    tb_stream *stream;
    int count;
    tb_event **events; /* one more than there are samples */
    double *samples;
    int parts; /* launches that are timed as one, which come first in `launches` */
    tbi_launch *launches;
    tbi_recording *recording;
} stopwatch;

/* Too high for a short kernel, which only makes its samples shorter. */
static tb_status estimate(const stopwatch *w, double *seconds) {
    for (int i = 0; i < 2; i++) {
        for (int part = 0; part < w->parts; part++)
            TBI_TRY(tbi_stream_launch(w->stream, &w->launches[part]));
        TBI_TRY(tb_event_record(w->events[i], w->stream));
    }
    return tb_event_elapsed(w->events[0], w->events[1], seconds);
}

static tb_status measure(stopwatch *w, double *seconds) {
    tb_device *device = tbi_stream_device(w->stream);
    for (int i = 0; i <= w->count; i++)
        TBI_TRY(tb_event_create(device, &w->events[i]));
    double rough;
    TBI_TRY(estimate(w, &rough));
    /* The estimate of a short kernel is mostly the cost of launching it, some 4 us. */
    double own = rough > 8e-6 ? rough - 4e-6 : 3e-6;
    int copies = (int)tbi_min(1 + (int64_t)(SAMPLE_SECONDS / own), MAX_COPIES);
    for (int i = w->parts; i < copies * w->parts; i++)
        w->launches[i] = w->launches[i - w->parts];
    TBI_TRY(tbi_recording_create(device, copies * w->parts, w->launches, &w->recording));
    /* The first replay is not timed: it keeps the device busy while the host queues the next. */
    for (int i = 0; i <= w->count; i++) {
        TBI_TRY(tbi_recording_replay(w->recording, w->stream));
        TBI_TRY(tb_event_record(w->events[i], w->stream));
    }
    for (int i = 0; i < w->count; i++)
        TBI_TRY(tb_event_elapsed(w->events[i], w->events[i + 1], &w->samples[i]));
    *seconds = tbi_median(w->count, w->samples) / copies;
    return tb_stream_synchronize(w->stream);
}

tb_status tbi_time_launch(const tbi_choice *choice, const tbi_binding *binding, tb_stream *stream,
                          int count, double *seconds) {
    TBI_TRY(tbi_deadline_status());
    const int parts = 1 + choice->step->geometry.cooperative;
    tbi_arg args[2][TBI_MAX_ARGS] = {0};
    tbi_arena arena = {0};
    stopwatch w = {.stream = stream,
                   .count = count,
                   .events = TBI_NEW(&arena, tb_event *, count + 1),
                   .samples = TBI_NEW(&arena, double, count),
                   .parts = parts,
                   .launches = TBI_NEW(&arena, tbi_launch, (size_t)parts * MAX_COPIES)};
    for (int i = 0; w.launches && i < parts; i++) {
        const tbi_choice *part = choice - (parts - 1 - i);
        tbi_step_bind(part->step, binding, args[i]);
        w.launches[i] = tbi_step_launch(part, args[i]);
    }
    tb_status status =
        w.events && w.samples && w.launches ? measure(&w, seconds) : tbi_out_of_memory();
    tbi_recording_free(w.recording);
    for (int i = 0; w.events && i <= count; i++)
        tb_event_free(w.events[i]);
    tbi_arena_free(&arena);
    return tbi_context(status, "timing kernel %s", choice->step->name);
}

/* Trials */

enum { NOISE_BYTES = 4 << 20, SAMPLES = 3 };

typedef struct trial_binding {
    tbi_binding binding; /* first, for `locate` to find the rest */
    const tbi_trial *trial;
} trial_binding;

static tbi_address locate(const tbi_binding *binding, int buffer) {
    const tbi_trial *trial = ((const trial_binding *)binding)->trial;
    return trial->storages[buffer] ? tbi_storage_address(trial->storages[buffer])
                                   : trial->program->places[buffer].address;
}

/* A GPU draws less power on zeros, and so runs faster than it would on real data. Floats lie
 * between -1 and 1; integers, which may be indices, are 0 or 1. */
static const void *noise_of(tbi_trial *trial, tb_dtype dtype) {
    if (trial->noise[dtype] || !(trial->noise[dtype] = calloc(1, NOISE_BYTES)))
        return trial->noise[dtype];
    unsigned short state[3] = {1, 2, 3};
    for (int64_t i = 0; i < NOISE_BYTES / (int64_t)tb_dtype_size(dtype); i++) {
        double x = 2 * erand48(state) - 1;
        tbi_scalar value = tbi_is_float(dtype) ? (tbi_scalar){.f = x} : (tbi_scalar){.u = x > 0};
        tbi_scalar_store(dtype, trial->noise[dtype], i, value);
    }
    return trial->noise[dtype];
}

static tb_status make_buffer(tbi_trial *trial, int index, tb_stream *stream) {
    const tbi_buffer *buffer = &trial->program->plan->buffers.items[index];
    if (trial->storages[index] || buffer->kind == TBI_BUFFER_CONSTANT)
        return TB_OK;
    const void *noise = noise_of(trial, buffer->dtype);
    if (!noise)
        return tbi_out_of_memory();
    int64_t bytes = tbi_max(tbi_buffer_bytes(buffer), 16);
    TBI_TRY(tbi_storage_create(trial->program->engine->device, (size_t)bytes, false, stream,
                               &trial->storages[index]));
    tbi_address address = tbi_storage_address(trial->storages[index]);
    for (; bytes > 0; bytes -= NOISE_BYTES, address.offset += NOISE_BYTES)
        TBI_TRY(tbi_upload(stream, address, noise, (size_t)tbi_min(bytes, NOISE_BYTES)));
    return TB_OK;
}

static tb_status time_candidate(tbi_trial *trial, const tbi_choice *choice, double *seconds) {
    const tbi_engine *engine = trial->program->engine;
    const tbi_step *step = choice->step;
    /* It cannot run on noise. It has no rivals either, so its time decides nothing. */
    *seconds = 0;
    if (step->geometry.cooperative)
        return TB_OK;
    tb_stream *stream;
    TBI_TRY(tbi_device_stream(engine->device, &stream));
    for (int i = 0; i < step->arg_count; i++)
        if (tbi_names_buffer(&step->args[i]))
            TBI_TRY(make_buffer(trial, step->args[i].index, stream));
    trial_binding binding = {{locate, (uint64_t[TBI_MODEL_PARAMS]){0}, tbi_first_trips}, trial};
    if (!tbi_engine_on_cpu(engine))
        return tbi_time_launch(choice, &binding.binding, stream, SAMPLES, seconds);
    double samples[SAMPLES];
    for (int i = 0; i < SAMPLES; i++)
        TBI_TRY(tbi_time_call(step, &binding.binding, engine->target.threads, &samples[i]));
    *seconds = tbi_median(SAMPLES, samples);
    return TB_OK;
}

tb_status tbi_trial_run(tbi_trial *trial, const tbi_step *step, tbi_function *const *functions,
                        double *seconds) {
    size_t buffers = (size_t)trial->program->plan->buffers.count;
    if (!trial->storages && !(trial->storages = calloc(buffers + 1, sizeof(tbi_storage *))))
        return tbi_out_of_memory();
    tb_status status = TB_OK;
    for (int i = 0; status == TB_OK && i <= step->rival_count; i++)
        status = time_candidate(
            trial, &(tbi_choice){.step = tbi_candidate(step, i), .function = functions[i]},
            &seconds[i]);
    for (int i = 0; i <= step->rival_count; i++) {
        const tbi_step *candidate = tbi_candidate(step, i);
        for (int j = 0; j < candidate->arg_count; j++) {
            const tbi_step_arg *arg = &candidate->args[j];
            if (tbi_names_buffer(arg) && trial->storages[arg->index]) {
                tbi_storage_release(trial->storages[arg->index]);
                trial->storages[arg->index] = NULL;
            }
        }
    }
    return status;
}

void tbi_trial_free(tbi_trial *trial) {
    for (int i = 0; i < TBI_DTYPE_COUNT; i++)
        free(trial->noise[i]);
    free(trial->storages);
}
