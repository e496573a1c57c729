/* MTLComputeCommandEncoder: binds a kernel's arguments, checks them, and dispatches it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

#include "encoder.h"

/* A kernel is first compiled the quick way, and optimised once it has run for this long. */
#define SECONDS_BEFORE_OPTIMIZING 0.15

typedef struct compute_encoder {
    encoder base;
    object *pipeline;
    struct use bound[MAX_BUFFERS];
    /* The buffers that indirect commands may use, with `writes` if they may write them. */
    struct use *declared;
    size_t declared_count;
} compute_encoder;

#define ENCODER ((compute_encoder *)self->state)

static void *copy_of(const void *bytes, size_t size) {
    return memcpy(allocate(size), bytes, size);
}

static struct use *unbind(object *self, uint64_t index) {
    require(index < MAX_BUFFERS, "buffer index %lu is past the limit of %d", index, MAX_BUFFERS);
    struct use *use = &ENCODER->bound[index];
    drop(use->buffer);
    free(use->bytes);
    *use = (struct use){0};
    return use;
}

METHOD(set_pipeline) {
    command_buffer_of(self);
    require(args[0].object, "the pipeline is nil");
    drop(ENCODER->pipeline);
    ENCODER->pipeline = hold(args[0].object);
    return NOTHING;
}

METHOD(set_buffer) {
    command_buffer_of(self);
    object *given = args[0].object;
    size_t length = given ? ((buffer *)given->state)->length : 1;
    require(args[1].number < length, "offset %lu is past the end of a buffer of %zu bytes",
            args[1].number, length);
    *unbind(self, args[2].number) = (struct use){hold(given), .offset = args[1].number};
    return NOTHING;
}

METHOD(set_bytes) {
    command_buffer_of(self);
    uint64_t size = args[1].number;
    require(args[0].pointer && size > 0 && size <= MAX_INLINE_BYTES,
            "setBytes got %lu bytes, and takes 1 to %d", size, MAX_INLINE_BYTES);
    *unbind(self, args[2].number) =
        (struct use){.offset = size, .bytes = copy_of(args[0].pointer, size)};
    return NOTHING;
}

static struct use take_argument(const struct use *bound, const parameter *p, const char *name) {
    require(bound->buffer || bound->bytes, "nothing is bound to buffer %ld of %s", p->index, name);
    size_t available =
        bound->bytes ? bound->offset : ((buffer *)bound->buffer->state)->length - bound->offset;
    require(available >= (size_t)p->size, "buffer %ld of %s has %zu bytes for a type of %ld",
            p->index, name, available, p->size);
    if (bound->bytes)
        return (struct use){.offset = available, .bytes = copy_of(bound->bytes, available)};
    require(bound->offset % p->alignment == 0,
            "offset %lu of buffer %ld of %s is not aligned to %ld", bound->offset, p->index, name,
            p->alignment);
    return (struct use){hold(bound->buffer), bound->offset, .writes = p->writes};
}

static command *add_dispatch(object *self, object *subject, const struct use *bound,
                             const word *sizes) {
    require(subject, "a dispatch has no pipeline");
    const pipeline *p = subject->state;
    command *c = add_command(command_buffer_of(self), run_dispatch, subject);
    for (int i = 0; i < 6; i++) {
        c->numbers[i] = sizes[i].number;
        require(c->numbers[i] > 0 && c->numbers[i] <= (i < 3 ? UINT32_MAX : MAX_THREADS),
                "a dispatch of %s has a size of %lu %s", p->name, c->numbers[i],
                i < 3 ? "threadgroups" : "threads");
    }
    uint64_t threads = c->numbers[3] * c->numbers[4] * c->numbers[5];
    require(threads <= (uint64_t)p->kernel.max_threads,
            "a threadgroup of %lu threads is past the limit of %ld for %s", threads,
            p->kernel.max_threads, p->name);
    for (const parameter *each = p->kernel.parameters; each->index >= 0; each++)
        c->uses[each->index] = take_argument(&bound[each->index], each, p->name);
    return c;
}

METHOD(dispatch) {
    add_dispatch(self, ENCODER->pipeline, ENCODER->bound, args);
    return NOTHING;
}

METHOD(use_resources) {
    object *const *given = args[0].pointer;
    size_t count = ENCODER->declared_count + args[1].number;
    require(ENCODER->declared = reallocarray(ENCODER->declared, count, sizeof(struct use)),
            "useResources got none, or too many");
    for (; ENCODER->declared_count < count; given++) {
        check_alive(*given, "useResources");
        ENCODER->declared[ENCODER->declared_count++] =
            (struct use){*given, .writes = args[2].number & constant("MTLResourceUsageWrite")};
    }
    return NOTHING;
}

static bool is_declared(const object *self, const struct use *use) {
    for (size_t i = 0; i < ENCODER->declared_count; i++)
        if (ENCODER->declared[i].buffer == use->buffer &&
            ENCODER->declared[i].writes >= use->writes)
            return true;
    return false;
}

static void check_kept(const object *subject, const struct use *uses) {
    check_alive(subject, "an indirect command");
    for (const struct use *use = uses; use < uses + MAX_BUFFERS; use++)
        if (use->buffer)
            check_alive(use->buffer, "an indirect command");
}

METHOD(execute_commands) {
    require(args[0].object, "the indirect command buffer is nil");
    for (uint64_t i = 0; i < args[2].number; i++) {
        const indirect_command *given = indirect_command_at(args[0].object, args[1].number + i);
        require(given->waits || i == 0, "indirect commands with no barrier run side by side");
        check_kept(given->pipeline, given->bound);
        command *c = add_dispatch(self, given->pipeline, given->bound, given->sizes);
        c->indirect = true;
        for (const struct use *use = c->uses; use < c->uses + MAX_BUFFERS; use++)
            require(!use->buffer || is_declared(self, use),
                    "an indirect command uses a buffer in a way that useResources did not name");
    }
    return NOTHING;
}

/* Puts what setBytes gave just before a page that cannot be read. */
static void *guarded_bytes(const struct use *use, const parameter *p) {
    static char *slots[MAX_BUFFERS];
    char **slot = &slots[p->index];
    if (!*slot) {
        *slot = mmap(NULL, 2 * MAX_INLINE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        require(*slot != MAP_FAILED && !mprotect(*slot, MAX_INLINE_BYTES, PROT_READ | PROT_WRITE),
                "out of memory");
    }
    size_t start = (MAX_INLINE_BYTES - use->offset) / p->alignment * p->alignment;
    return memcpy(*slot + start, use->bytes, use->offset);
}

static double thread_seconds(void) {
    struct timespec t;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &t);
    return (double)t.tv_sec + (double)t.tv_nsec * 1e-9;
}

void run_dispatch(const command *c) {
    pipeline *p = c->subject->state;
    if (c->indirect)
        check_kept(c->subject, c->uses);
    invocation at = {0};
    for (const parameter *each = p->kernel.parameters; each->index >= 0; each++) {
        const struct use *use = &c->uses[each->index];
        at.buffers[each->index] = use->bytes ? guarded_bytes(use, each)
                                             : ((buffer *)use->buffer->state)->gpu + use->offset;
    }
    for (int axis = 0; axis < 3; axis++) {
        at.groups[axis] = (uint32_t)c->numbers[axis];
        at.threads[axis] = (uint32_t)c->numbers[3 + axis];
    }
    /* Metal promises no order, so the last group goes first. */
    for (uint64_t i = c->numbers[0] * c->numbers[1] * c->numbers[2]; i-- > 0;) {
        at.group[0] = (uint32_t)(i % at.groups[0]);
        at.group[1] = (uint32_t)(i / at.groups[0] % at.groups[1]);
        at.group[2] = (uint32_t)(i / at.groups[0] / at.groups[1]);
        if (!p->optimized && p->seconds_run > SECONDS_BEFORE_OPTIMIZING)
            optimize_pipeline(p);
        double start = p->optimized ? 0 : thread_seconds();
        run_threadgroup(&p->kernel, p->name, &at);
        p->seconds_run += p->optimized ? 0 : thread_seconds() - start;
    }
}

static void destroy_compute_encoder(object *self) {
    destroy_encoder(self);
    for (int i = 0; i < MAX_BUFFERS; i++)
        unbind(self, i);
    drop(ENCODER->pipeline);
    free(ENCODER->declared);
}

static const method compute_methods[] = {ENCODER_METHODS,
                                         {"setComputePipelineState:", set_pipeline},
                                         {"setBuffer:offset:atIndex:", set_buffer},
                                         {"setBytes:length:atIndex:", set_bytes},
                                         {"dispatchThreadgroups:threadsPerThreadgroup:", dispatch},
                                         {"useResources:count:usage:", use_resources},
                                         {"executeCommandsInBuffer:withRange:", execute_commands},
                                         {0}};

object *make_compute_encoder(object *command_buffer) {
    static const objc_class compute_class = {"MTLComputeCommandEncoder", sizeof(compute_encoder),
                                             compute_methods, .destroy = destroy_compute_encoder};
    return make_encoder(&compute_class, command_buffer);
}
