#include <stdlib.h>

#include "device/driver.h"

static tb_status no_event(void) {
    return tbi_fail(TB_ERROR_ARGUMENT, "the event is NULL");
}

tb_status tb_event_create(tb_device *device, tb_event **event) {
    if (!event)
        return no_event();
    *event = NULL;
    TBI_TRY(tbi_device_check_runs(device));
    tb_event *made = calloc(1, sizeof *made);
    if (!made)
        return tbi_out_of_memory();
    made->device = device;
    const tbi_driver *driver = device->driver;
    tb_status status = driver->create_event ? driver->create_event(made, true) : TB_OK;
    if (status == TB_OK)
        *event = made;
    else
        free(made);
    return status;
}

void tb_event_free(tb_event *event) {
    if (event && event->device->driver->free_event)
        event->device->driver->free_event(event);
    free(event);
}

tb_status tb_event_record(tb_event *event, tb_stream *stream) {
    if (!event)
        return no_event();
    bool finish = !stream;
    if (finish)
        TBI_TRY(tbi_device_stream(event->device, &stream));
    if (stream->device != event->device)
        return tbi_fail(TB_ERROR_ARGUMENT, "an event of %s cannot be recorded on a stream of %s",
                        event->device->id, stream->device->id);
    TBI_TRY(event->device->driver->record_event(event, stream));
    atomic_store(&event->recorded, true);
    return finish ? tb_event_synchronize(event) : TB_OK;
}

/* An event that has never been recorded counts as done. */
static tb_status poll_event(tb_event *event, bool wait, bool *done) {
    if (!event)
        return no_event();
    *done = true;
    const tbi_driver *driver = event->device->driver;
    if (!driver->poll_event || !atomic_load(&event->recorded))
        return TB_OK;
    return driver->poll_event(event, wait, done);
}

tb_status tb_event_query(tb_event *event, bool *done) {
    if (!done)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_event_query: `done` is NULL");
    return poll_event(event, false, done);
}

tb_status tb_event_synchronize(tb_event *event) {
    bool done;
    return poll_event(event, true, &done);
}

tb_status tb_stream_wait(tb_stream *stream, tb_event *event) {
    if (!event)
        return no_event();
    const tbi_driver *driver = event->device->driver;
    if (stream && stream->device == event->device && driver->wait_event &&
        atomic_load(&event->recorded))
        return driver->wait_event(stream, event);
    return tb_event_synchronize(event);
}

tb_status tb_event_elapsed(tb_event *start, tb_event *end, double *seconds) {
    if (!seconds)
        return tbi_fail(TB_ERROR_ARGUMENT, "tb_event_elapsed: `seconds` is NULL");
    TBI_TRY(tb_event_synchronize(start));
    TBI_TRY(tb_event_synchronize(end));
    if (start->device != end->device)
        return tbi_fail(TB_ERROR_ARGUMENT, "the events are on different devices, %s and %s",
                        start->device->id, end->device->id);
    if (!atomic_load(&start->recorded) || !atomic_load(&end->recorded))
        return tbi_fail(TB_ERROR_ARGUMENT, "an event has not been recorded");
    return start->device->driver->elapsed(start, end, seconds);
}
