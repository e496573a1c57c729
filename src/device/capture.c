#include "device/capture.h"

#include <stdlib.h>

typedef struct hold {
    void (*release)(void *object);
    void *object;
    struct hold *next;
} hold;

static _Atomic(hold *) ended;

/* The driver forbids calls into itself here, so the release waits for tbi_capture_collect. */
static void graph_is_gone(void *user) {
    hold *h = user;
    h->next = atomic_load(&ended);
    while (!atomic_compare_exchange_weak(&ended, &h->next, h)) {
    }
}

void tbi_capture_hold(tb_stream *stream, void (*release)(void *object), void *object) {
    hold *h = malloc(sizeof *h);
    if (!h)
        return;
    *h = (hold){.release = release, .object = object};
    if (stream->device->driver->watch_capture(stream, graph_is_gone, h) != TB_OK)
        free(h);
}

void tbi_capture_collect(void) {
    if (!atomic_load(&ended))
        return;
    for (hold *h = atomic_exchange(&ended, NULL), *next; h; h = next) {
        next = h->next;
        h->release(h->object);
        free(h);
    }
}
