/* What the stand-in's Metal classes share. The limits are those of Apple's tables for an M1. */
#ifndef STANDIN_METAL_H
#define STANDIN_METAL_H

#include "kernel.h"
#include "objc.h"

enum { MAX_INLINE_BYTES = 4096, MAX_THREADGROUP_BYTES = 32768, MAX_COMMAND_BUFFERS = 64 };
#define MAX_BUFFER_BYTES ((uint64_t)4 << 30)

object *the_device(void);
/* The number of the Apple family that is simulated: TOMBAC_METAL_FAMILY, or 9 for an M3. */
int gpu_family(void);
word get_device(object *self, const word *args);

/* The methods of MTLDevice that make other objects. */
word new_buffer(object *self, const word *args);
word new_buffer_without_copy(object *self, const word *args);
word new_texture(object *self, const word *args);
word new_library(object *self, const word *args);
word new_pipeline(object *self, const word *args);
word new_indirect_buffer(object *self, const word *args);
word new_queue(object *self, const word *args);
word new_event(object *self, const word *args);
word new_fence(object *self, const word *args);

/* Pages that the host and the GPU see at different addresses, so that the host can be shut out. */
typedef struct buffer {
    char *host, *gpu; /* equal for memory that the program gave */
    size_t length;
    uint64_t storage_mode;
    int readers, writers;         /* among the commands that are committed and have not run */
    int host_access;              /* of its pages */
    uint64_t read_at, written_at; /* commit_count when the host last came early */
    struct buffer *previous, *next;
} buffer;

/* Of all queues. It numbers the command buffers, from 1. */
extern uint64_t commit_count;

/* Counts a committed command's use of a buffer, by 1 or -1. */
void count_buffer_use(object *self, bool writes, int change);
/* While `on`, a command of that commit fails if it conflicts with what the host has done since. */
void guard_buffer(object *self, uint64_t commit, bool on);
/* Makes sure that a stray access is reported with its cause, whoever else handles SIGSEGV. */
void watch_accesses(void);

typedef struct texture {
    uint64_t type, format, width, height, slices, storage_mode;
    size_t pixel_size;
    char *pixels;
} texture;

/* A compiled kernel. */
typedef struct pipeline {
    char *name;
    char *path; /* of its library in the cache, without a suffix */
    kernel kernel;
    bool optimized, allows_indirect;
    double seconds_run;
} pipeline;

/* Replaces a pipeline's code with the same, optimised. */
void optimize_pipeline(pipeline *p);

/* What an encoder leaves in a command buffer. */
typedef struct command {
    void (*run)(const struct command *self); /* NULL for a signal or a wait */
    /* It holds these objects. A buffer that is used is also counted as read or written. */
    object *subject; /* a pipeline, a texture or an event */
    struct use {
        object *buffer;
        uint64_t offset;
        bool writes;
        void *bytes; /* owned: what setBytes gave in place of a buffer, of the size `offset` */
    } uses[MAX_BUFFERS];
    uint64_t numbers[12];
    bool signals;
    bool indirect; /* then the program must keep those objects too, until it has run */
    struct command *next;
} command;

/* A dispatch in an indirect command buffer. */
typedef struct indirect_command {
    object *pipeline;
    struct use bound[MAX_BUFFERS];
    word sizes[6];
    bool waits; /* for the commands before it */
} indirect_command;

indirect_command *indirect_command_at(object *indirect_buffer, uint64_t index);

/* Appends a zeroed command. */
command *add_command(object *command_buffer, void (*run)(const command *), object *subject);
/* The encoder of a command buffer has ended. */
void end_encoding(object *command_buffer);
/* Both are autoreleased. */
object *make_compute_encoder(object *command_buffer);
object *make_blit_encoder(object *command_buffer);
void run_dispatch(const command *self);

#endif
