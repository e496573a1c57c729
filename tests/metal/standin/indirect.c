/* MTLIndirectCommandBuffer: dispatches that are encoded once. It keeps alive nothing that it names.
 */
#include <stdlib.h>
#include <string.h>

#include "metal.h"

typedef struct form {
    uint64_t command_types, bindings;
    bool inherits_buffers, inherits_pipeline;
} form;

typedef struct indirect_buffer {
    uint64_t count, bindings;
    indirect_command *commands;
} indirect_buffer;

/* What the program gets to fill one command in. */
typedef struct command_handle {
    object *owner; /* held */
    indirect_command *command;
} command_handle;

#define FORM ((form *)self->state)
#define INDIRECT ((indirect_buffer *)self->state)
#define HANDLE ((command_handle *)self->state)

GETTER(set_command_types, number, FORM->command_types = args[0].number)
GETTER(set_inherits_buffers, number, FORM->inherits_buffers = args[0].number)
GETTER(set_inherits_pipeline, number, FORM->inherits_pipeline = args[0].number)
GETTER(set_bindings, number, FORM->bindings = args[0].number)

const objc_class indirect_descriptor_class = {
    "MTLIndirectCommandBufferDescriptor", sizeof(form),
    (const method[]){{"setCommandTypes:", set_command_types},
                     {"setInheritBuffers:", set_inherits_buffers},
                     {"setInheritPipelineState:", set_inherits_pipeline},
                     {"setMaxKernelBufferBindCount:", set_bindings},
                     {0}},
    .short_lived = true};

METHOD(set_pipeline) {
    require(args[0].object && ((pipeline *)args[0].object->state)->allows_indirect,
            "an indirect command needs a pipeline with supportIndirectCommandBuffers");
    HANDLE->command->pipeline = args[0].object;
    return NOTHING;
}

METHOD(set_buffer) {
    uint64_t offset = args[1].number, index = args[2].number;
    require(index < ((indirect_buffer *)HANDLE->owner->state)->bindings,
            "buffer index %lu is past maxKernelBufferBindCount", index);
    require(args[0].object && offset < ((buffer *)args[0].object->state)->length &&
                offset <= UINT32_MAX,
            "an indirect command cannot have the offset %lu", offset);
    HANDLE->command->bound[index] = (struct use){args[0].object, .offset = offset};
    return NOTHING;
}

METHOD(set_sizes) {
    memcpy(HANDLE->command->sizes, args, sizeof HANDLE->command->sizes);
    return NOTHING;
}

GETTER(set_barrier, number, HANDLE->command->waits = true)

static void destroy_handle(object *self) {
    drop(HANDLE->owner);
}

static const method handle_methods[] = {
    {"setComputePipelineState:", set_pipeline},
    {"setKernelBuffer:offset:atIndex:", set_buffer},
    {"concurrentDispatchThreadgroups:threadsPerThreadgroup:", set_sizes},
    {"setBarrier", set_barrier},
    {0}};

indirect_command *indirect_command_at(object *self, uint64_t index) {
    require(index < INDIRECT->count, "indirect command %lu is past the last", index);
    return &INDIRECT->commands[index];
}

METHOD(command_at) {
    static const objc_class handle_class = {"MTLIndirectComputeCommand", sizeof(command_handle),
                                            handle_methods, .destroy = destroy_handle};
    object *made = new_object(&handle_class);
    *(command_handle *)made->state =
        (command_handle){hold(self), indirect_command_at(self, args[0].number)};
    return (word){.object = autorelease(made)};
}

static void destroy_indirect_buffer(object *self) {
    free(INDIRECT->commands);
}

static const objc_class indirect_class = {
    "MTLIndirectCommandBuffer", sizeof(indirect_buffer),
    (const method[]){{"indirectComputeCommandAtIndex:", command_at}, {0}},
    .destroy = destroy_indirect_buffer};

word new_indirect_buffer(object *self, const word *args) {
    require(gpu_family() >= 9, "indirect commands are known to crash a GPU before the M3");
    const form *f = args[0].object->state;
    require(f->command_types == constant("MTLIndirectCommandTypeConcurrentDispatch") &&
                !f->inherits_buffers && !f->inherits_pipeline && f->bindings <= MAX_BUFFERS &&
                args[2].number == constant("MTLResourceStorageModeShared"),
            "such an indirect command buffer is not simulated");
    self = new_object(&indirect_class);
    *INDIRECT = (indirect_buffer){args[1].number, f->bindings,
                                  allocate(args[1].number * sizeof(indirect_command))};
    return (word){.object = self};
}
