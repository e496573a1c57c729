/* Metal's command queues as streams, and events.
 *
 * Metal runs the command buffers of a queue side by side unless it sees that they share a buffer,
 * and it does not see that for the caller's untracked buffers. So each of our encoders waits for
 * the stream's fence, and then updates it. */
#include <stdlib.h>
#include <string.h>

#include "device/metal/metal.h"

/* The most command buffers that a stream has in flight: as many as a queue holds by default. */
enum { IN_FLIGHT = 64 };

/* A stream's `record`. Like the stream it is never freed, and it outlasts any one queue. */
typedef struct queue {
    tbi_metal *metal;
    pthread_mutex_t lock; /* for the rest */
    tbi_id fence;         /* MTLFence */
    bool fence_is_set;
    tbi_id signal;  /* MTLEvent, which reaches the number of each marker */
    tbi_id scratch; /* MTLBuffer, for markers to write to */
    /* Command buffers are numbered from 1. Those after `ended` are retained here, since Metal
     * tells of a failure only through the one that failed. */
    uint64_t committed, ended;
    tbi_id commands[IN_FLIGHT];
} queue;

/* An event's `native`: a command buffer that marks a place in a stream. */
typedef struct marker {
    queue *queue;
    uint64_t number;
    tbi_id commands, signal; /* retained */
} marker;

tb_status tbi_metal_check_health(const tb_device *device) {
    const char *failure = atomic_load(&((tbi_metal *)device->native)->failure);
    return failure ? tbi_fail(TB_ERROR_DEVICE, "the GPU has failed: %s", failure) : TB_OK;
}

static void note_failure(tbi_metal *metal, tbi_id commands) {
    char *text = strdup(tbi_ns_error_text(TBI_SEND(commands, error)));
    const char *none = NULL;
    if (!atomic_compare_exchange_strong(&metal->failure, &none, text ? text : "out of memory"))
        free(text);
}

/* Lets go of the command buffers that have ended. The caller holds the lock. */
static void retire(queue *q) {
    for (; q->ended < q->committed; q->ended++) {
        tbi_id commands = q->commands[q->ended % IN_FLIGHT];
        size_t status = TBI_SEND(commands, status);
        if (status == TBI_MTLCommandBufferStatusError)
            note_failure(q->metal, commands);
        else if (status != TBI_MTLCommandBufferStatusCompleted)
            break;
        TBI_SEND(commands, release);
    }
}

/* The caller holds the lock, which other threads may take during the wait. */
static void await_oldest(queue *q) {
    tbi_id commands = TBI_SEND(q->commands[q->ended % IN_FLIGHT], retain);
    pthread_mutex_unlock(&q->lock);
    TBI_SEND(commands, waitUntilCompleted);
    TBI_SEND(commands, release);
    pthread_mutex_lock(&q->lock);
    retire(q);
}

/* Whether the command buffers up to `number` have ended. */
static bool reach(queue *q, uint64_t number, bool wait) {
    pthread_mutex_lock(&q->lock);
    retire(q);
    while (wait && q->ended < number && q->ended < q->committed)
        await_oldest(q);
    bool reached = q->ended >= number;
    pthread_mutex_unlock(&q->lock);
    return reached;
}

/* One command buffer. */
typedef struct pass {
    bool computes; /* else it blits */
    tbi_metal_encode encode;
    const void *user;
    const marker *awaited; /* of another stream, or NULL */
    marker *marks;         /* to be filled in, or NULL */
    tbi_id *kept;          /* see tbi_metal_compute */
} pass;

/* The caller holds the lock. */
static tb_status commit(queue *q, tbi_id native, const pass *p) {
    tbi_id commands = TBI_SEND(native, commandBuffer);
    if (p->awaited)
        TBI_SEND(commands, encodeWaitForEvent, p->awaited->signal, p->awaited->number);
    tbi_id encoder = p->computes ? TBI_SEND(commands, computeCommandEncoder)
                                 : TBI_SEND(commands, blitCommandEncoder);
    if (!encoder)
        return tbi_fail(TB_ERROR_DEVICE, "Metal cannot begin a command buffer");
    if (q->fence_is_set)
        TBI_SEND(encoder, waitForFence, q->fence);
    p->encode(encoder, p->user);
    TBI_SEND(encoder, updateFence, q->fence);
    q->fence_is_set = true;
    TBI_SEND(encoder, endEncoding);
    q->commands[q->committed++ % IN_FLIGHT] = TBI_SEND(commands, retain);
    if (p->marks) {
        TBI_SEND(commands, encodeSignalEvent, q->signal, q->committed);
        *p->marks =
            (marker){q, q->committed, TBI_SEND(commands, retain), TBI_SEND(q->signal, retain)};
    }
    if (p->kept) {
        TBI_SEND(*p->kept, release);
        *p->kept = TBI_SEND(commands, retain);
    }
    TBI_SEND(commands, commit);
    return TB_OK;
}

static tb_status submit(tb_stream *stream, const pass *p) {
    queue *q = stream->record;
    pthread_mutex_lock(&q->lock);
    retire(q);
    while (q->committed - q->ended == IN_FLIGHT)
        await_oldest(q);
    tb_status status = tbi_metal_check_health(stream->device);
    if (status == TB_OK)
        status = commit(q, stream->native, p);
    pthread_mutex_unlock(&q->lock);
    return status;
}

tb_status tbi_metal_compute(tb_stream *stream, tbi_metal_encode encode, const void *user,
                            tbi_id *kept) {
    return submit(stream, &(pass){.computes = true, .encode = encode, .user = user, .kept = kept});
}

tb_status tbi_metal_blit(tb_stream *stream, tbi_metal_encode encode, const void *user) {
    return submit(stream, &(pass){.encode = encode, .user = user});
}

enum { SCRATCH_BYTES = 16 };

tbi_id tbi_metal_scratch(const tb_stream *stream) {
    return ((const queue *)stream->record)->scratch;
}

/* The least work there is. A command buffer with none would not wait for the fence, and Metal would
 * give it no time. */
static void touch_scratch(tbi_id encoder, const void *user) {
    const queue *q = user;
    TBI_SEND(encoder, fillBuffer, q->scratch, (tbi_ns_range){0, SCRATCH_BYTES}, 0);
}

static tb_status submit_marker(tb_stream *stream, const marker *awaited, marker *marks) {
    return submit(stream, &(pass){false, touch_scratch, stream->record, awaited, marks, NULL});
}

/* Streams */

static tb_status check_borrowed(const tb_stream *stream) {
    if (!stream->native)
        return tbi_fail(TB_ERROR_ARGUMENT, "the MTLCommandQueue is NULL");
    if (!TBI_RESPONDS(stream->native, commandBuffer) ||
        TBI_SEND(stream->native, device) != tbi_metal_gpu(stream->device))
        return tbi_fail(TB_ERROR_ARGUMENT, "the object is not an MTLCommandQueue of %s",
                        stream->device->id);
    return TB_OK;
}

tb_status tbi_metal_open_stream(tb_stream *stream) {
    TBI_AUTORELEASE_POOL;
    if (stream->borrowed)
        TBI_TRY(check_borrowed(stream));
    queue *q = stream->record;
    if (!q) {
        if (!(q = stream->record = calloc(1, sizeof *q)))
            return tbi_out_of_memory();
        q->metal = stream->device->native;
        pthread_mutex_init(&q->lock, NULL);
    }
    tbi_id gpu = q->metal->gpu;
    stream->native =
        stream->borrowed ? TBI_SEND(stream->native, retain) : TBI_SEND(gpu, newCommandQueue);
    q->fence = TBI_SEND(gpu, newFence);
    q->fence_is_set = false;
    q->signal = TBI_SEND(gpu, newEvent);
    q->scratch =
        TBI_SEND(gpu, newBufferWithLength, SCRATCH_BYTES, TBI_MTLResourceStorageModeShared);
    if (stream->native && q->fence && q->signal && q->scratch)
        return TB_OK;
    tbi_metal_close_stream(stream);
    return tbi_fail(TB_ERROR_DEVICE, "Metal cannot make another command queue");
}

/* Command buffers retain what they use. */
void tbi_metal_close_stream(tb_stream *stream) {
    TBI_AUTORELEASE_POOL;
    const queue *q = stream->record;
    const tbi_id objects[] = {q->fence, q->signal, q->scratch, stream->native};
    for (int i = 0; i < TBI_COUNT(objects); i++)
        TBI_SEND(objects[i], release);
}

tb_status tbi_metal_synchronize(tb_stream *stream) {
    TBI_AUTORELEASE_POOL;
    queue *q = stream->record;
    /* Whoever has the queue's handle may have committed work of their own. */
    tb_status status = stream->internal ? TB_OK : submit_marker(stream, NULL, NULL);
    pthread_mutex_lock(&q->lock);
    uint64_t last = q->committed;
    pthread_mutex_unlock(&q->lock);
    reach(q, last, true);
    return status == TB_OK ? tbi_metal_check_health(stream->device) : status;
}

/* Events */

/* Lets one thread record an event again while another reads its old marker. */
static pthread_mutex_t marker_lock = PTHREAD_MUTEX_INITIALIZER;

static marker hold_marker(const tb_event *event) {
    pthread_mutex_lock(&marker_lock);
    marker m = *(const marker *)event->native;
    TBI_SEND(m.commands, retain);
    TBI_SEND(m.signal, retain);
    pthread_mutex_unlock(&marker_lock);
    return m;
}

static void drop_marker(const marker *m) {
    TBI_SEND(m->commands, release);
    TBI_SEND(m->signal, release);
}

tb_status tbi_metal_create_event(tb_event *event, bool timed) {
    (void)timed;
    event->native = calloc(1, sizeof(marker));
    return event->native ? TB_OK : tbi_out_of_memory();
}

void tbi_metal_free_event(tb_event *event) {
    TBI_AUTORELEASE_POOL;
    drop_marker(event->native);
    free(event->native);
}

tb_status tbi_metal_record_event(tb_event *event, tb_stream *stream) {
    TBI_AUTORELEASE_POOL;
    marker made, *current = event->native;
    TBI_TRY(submit_marker(stream, NULL, &made));
    pthread_mutex_lock(&marker_lock);
    marker old = *current;
    *current = made;
    pthread_mutex_unlock(&marker_lock);
    drop_marker(&old);
    return TB_OK;
}

tb_status tbi_metal_poll_event(tb_event *event, bool wait, bool *done) {
    TBI_AUTORELEASE_POOL;
    marker m = hold_marker(event);
    *done = reach(m.queue, m.number, wait);
    drop_marker(&m);
    return tbi_metal_check_health(event->device);
}

tb_status tbi_metal_wait_event(tb_stream *stream, tb_event *event) {
    TBI_AUTORELEASE_POOL;
    marker m = hold_marker(event);
    tb_status status = submit_marker(stream, &m, NULL);
    drop_marker(&m);
    return status;
}

tb_status tbi_metal_elapsed(tb_event *start, tb_event *end, double *seconds) {
    TBI_AUTORELEASE_POOL;
    marker from = hold_marker(start), to = hold_marker(end);
    *seconds = TBI_SEND(to.commands, GPUEndTime) - TBI_SEND(from.commands, GPUEndTime);
    drop_marker(&from);
    drop_marker(&to);
    return TB_OK;
}
