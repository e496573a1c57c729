#include "runtime/timing.h"

#include <stdlib.h>

#include "base/deadline.h"
#include "base/ints.h"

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
    tbi_launch *launches;
    tbi_recording *recording;
} stopwatch;

/* Too high for a short kernel, which only makes its samples shorter. */
static tb_status estimate(const stopwatch *w, const tbi_launch *launch, double *seconds) {
    for (int i = 0; i < 2; i++) {
        TBI_TRY(tbi_stream_launch(w->stream, launch));
        TBI_TRY(tb_event_record(w->events[i], w->stream));
    }
    return tb_event_elapsed(w->events[0], w->events[1], seconds);
}

static tb_status measure(stopwatch *w, const tbi_launch *launch, double *seconds) {
    tb_device *device = tbi_stream_device(w->stream);
    for (int i = 0; i <= w->count; i++)
        TBI_TRY(tb_event_create(device, &w->events[i]));
    double rough;
    TBI_TRY(estimate(w, launch, &rough));
    /* The estimate of a short kernel is mostly the cost of launching it, some 4 us. */
    double own = rough > 8e-6 ? rough - 4e-6 : 3e-6;
    int copies = (int)tbi_min(1 + (int64_t)(SAMPLE_SECONDS / own), MAX_COPIES);
    for (int i = 0; i < copies; i++)
        w->launches[i] = *launch;
    TBI_TRY(tbi_recording_create(device, copies, w->launches, &w->recording));
    /* The first replay is not timed: it keeps the device busy while the host queues the next. */
    for (int i = 0; i <= w->count; i++) {
        TBI_TRY(tbi_recording_replay(w->recording, w->stream));
        TBI_TRY(tb_event_record(w->events[i], w->stream));
    }
    for (int i = 0; i < w->count; i++)
        TBI_TRY(tb_event_elapsed(w->events[i], w->events[i + 1], &w->samples[i]));
    *seconds = tbi_median(w->count, w->samples) / copies;
    tb_status status = tb_stream_synchronize(w->stream);
    return status == TB_ERROR_DATA ? TB_OK : status;
}

tb_status tbi_time_launch(const tbi_choice *choice, const tbi_binding *binding, tb_stream *stream,
                          int count, double *seconds) {
    TBI_TRY(tbi_deadline_status());
    tbi_arg args[TBI_MAX_ARGS] = {0};
    tbi_step_bind(choice->step, binding, args);
    tbi_launch launch = tbi_step_launch(choice, args);
    tbi_arena arena = {0};
    stopwatch w = {.stream = stream,
                   .count = count,
                   .events = TBI_NEW(&arena, tb_event *, count + 1),
                   .samples = TBI_NEW(&arena, double, count),
                   .launches = TBI_NEW(&arena, tbi_launch, MAX_COPIES)};
    tb_status status =
        w.events && w.samples && w.launches ? measure(&w, &launch, seconds) : tbi_out_of_memory();
    tbi_recording_free(w.recording);
    for (int i = 0; w.events && i <= count; i++)
        tb_event_free(w.events[i]);
    tbi_arena_free(&arena);
    return tbi_context(status, "timing kernel %s", choice->step->name);
}
