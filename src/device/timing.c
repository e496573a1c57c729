#include <stdlib.h>

#include "device/driver.h"

static tb_status time_replay(tbi_recording *recording, tb_stream *stream, tb_event **events,
                             double *seconds) {
    TBI_TRY(tb_event_create(stream->device, &events[0]));
    TBI_TRY(tb_event_create(stream->device, &events[1]));
    /* The first replay also keeps the device busy while the second is being queued. */
    TBI_TRY(tbi_recording_replay(recording, stream));
    TBI_TRY(tb_event_record(events[0], stream));
    TBI_TRY(tbi_recording_replay(recording, stream));
    TBI_TRY(tb_event_record(events[1], stream));
    return tb_event_elapsed(events[0], events[1], seconds);
}

tb_status tbi_time_launches(tb_stream *stream, int count, const tbi_launch *launches, int repeats,
                            double *seconds) {
    int total = count * repeats;
    tbi_launch *all = calloc((size_t)total + 1, sizeof *all);
    if (!all)
        return tbi_out_of_memory();
    for (int i = 0; i < total; i++)
        all[i] = launches[i % count];
    tbi_recording *recording;
    tb_event *events[2] = {NULL, NULL};
    tb_status status = tbi_recording_create(stream->device, total, all, &recording);
    if (status == TB_OK)
        status = time_replay(recording, stream, events, seconds);
    if (status == TB_OK)
        *seconds /= repeats;
    tb_event_free(events[0]);
    tb_event_free(events[1]);
    tbi_recording_free(recording);
    free(all);
    return status;
}
