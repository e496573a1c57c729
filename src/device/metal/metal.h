/* What the files of the Metal driver share. */
#ifndef TOMBAC_DEVICE_METAL_METAL_H
#define TOMBAC_DEVICE_METAL_METAL_H

#include "device/driver.h"
#include "device/metal/api.h"

/* A device's `native`. */
typedef struct tbi_metal {
    tbi_id gpu; /* MTLDevice */
    /* From the M3 on. tinygrad reports that they crash the GPUs before it. */
    bool has_indirect_commands;
    /* Metal's text for the first command buffer that failed. What that work should have written
     * may be read through any stream, so all of the device's later calls fail with it. */
    _Atomic(const char *) failure;
} tbi_metal;

static inline tbi_id tbi_metal_gpu(const tb_device *device) {
    return ((const tbi_metal *)device->native)->gpu;
}

/* gpus.c */
tb_status tbi_metal_find(tb_device *devices, int *count);
tb_status tbi_metal_describe(const char *arch, tb_device *device);

/* queue.c */

/* Adds commands to an encoder, which it neither begins nor ends. */
typedef void (*tbi_metal_encode)(tbi_id encoder, const void *user);
/* Each commits a command buffer with one encoder, which runs after all that the stream holds. The
 * caller has an autorelease pool. Unless `kept` is NULL, it trades its reference for one to that
 * command buffer. */
tb_status tbi_metal_compute(tb_stream *stream, tbi_metal_encode encode, const void *user,
                            tbi_id *kept);
tb_status tbi_metal_blit(tb_stream *stream, tbi_metal_encode encode, const void *user);
/* A small MTLBuffer of the stream's, whose contents mean nothing. */
tbi_id tbi_metal_scratch(const tb_stream *stream);

tb_status tbi_metal_open_stream(tb_stream *stream);
void tbi_metal_close_stream(tb_stream *stream);
tb_status tbi_metal_synchronize(tb_stream *stream);
tb_status tbi_metal_check_health(const tb_device *device);
tb_status tbi_metal_create_event(tb_event *event, bool timed);
void tbi_metal_free_event(tb_event *event);
tb_status tbi_metal_record_event(tb_event *event, tb_stream *stream);
tb_status tbi_metal_poll_event(tb_event *event, bool wait, bool *done);
tb_status tbi_metal_wait_event(tb_stream *stream, tb_event *event);
tb_status tbi_metal_elapsed(tb_event *start, tb_event *end, double *seconds);

/* memory.c */
tb_status tbi_metal_allocate(tb_device *device, size_t bytes, bool host_shared, tbi_memory *memory);
tb_status tbi_metal_map_host(tb_device *device, void *pages, size_t bytes, tbi_memory *memory);
void tbi_metal_release(tb_device *device, tbi_memory memory);
tb_status tbi_metal_check_memory(tb_device *device, tbi_memory *memory, int64_t first, int64_t end);
tb_status tbi_metal_upload(tb_stream *stream, tbi_address to, const void *from, size_t bytes);
tb_status tbi_metal_upload_rows(tb_stream *stream, tbi_address to, const void *from, tbi_rows rows);
tb_status tbi_metal_send(tb_stream *stream, tbi_address to, const void *from, size_t bytes);
tb_status tbi_metal_download(tb_stream *stream, void *to, tbi_address from, size_t bytes);
tb_status tbi_metal_copy(tb_stream *stream, tbi_address to, const tbi_address *from, size_t bytes);

/* image.c */
tb_status tbi_metal_create_image(tb_device *device, const tbi_image_form *form, void **image);
tb_status tbi_metal_describe_image(tb_device *device, void *image, tbi_image_form *form);
tb_status tbi_metal_copy_image(tb_stream *stream, const tbi_image_copy *copy);
void tbi_metal_free_image(void *image);

/* kernels.c */

/* The most launches in one command buffer. The GPU starts on one while the host fills the next. */
enum { TBI_METAL_BATCH = 48 };

/* A launch as Metal takes it; see device/launch.h. */
typedef struct tbi_metal_arguments {
    size_t buffer_count, value_count;
    tbi_address buffers[TBI_MAX_ARGS];
    uint64_t values[TBI_MAX_ARGS];
    tbi_mtl_xyz grid, group;
} tbi_metal_arguments;

/* `placeholder` is an MTLBuffer, which stands for any that is empty. */
void tbi_metal_sort_arguments(const tbi_launch *launch, tbi_id placeholder,
                              tbi_metal_arguments *sorted);
tb_status tbi_metal_check_groups(int count, const tbi_launch *launches);
tb_status tbi_metal_compiler(tb_device *device, tbi_hash *version);
tb_status tbi_metal_compile(tbi_function *function, const char *source);
void tbi_metal_unload(tbi_function *function);
tb_status tbi_metal_launch(tb_stream *stream, int count, const tbi_launch *launches);

/* replay.c */
tb_status tbi_metal_record(tbi_recording *recording);
tb_status tbi_metal_update(tbi_recording *recording, int index);
tb_status tbi_metal_replay(tbi_recording *recording, tb_stream *stream);
void tbi_metal_forget(tbi_recording *recording);

#endif
