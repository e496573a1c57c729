/* What a driver provides, and the objects that it shares with the rest of this folder. */
#ifndef TOMBAC_DEVICE_DRIVER_H
#define TOMBAC_DEVICE_DRIVER_H

#include "base/fork.h"
#include "device/allocator.h"

typedef struct tbi_driver tbi_driver;

/* Storage notes its streams in a 64-bit mask. Streams past the 64th share a bit. */
enum { TBI_STREAM_SLOTS = 64 };
/* Of one kind. */
enum { TBI_MAX_DEVICES = 64 };

/* What the check of a device's kernels has found; see runtime/devices/check.h. */
typedef struct tbi_verdict {
    bool known;
    char failure[256]; /* empty if it has passed */
} tbi_verdict;

struct tb_device {
    /* The driver fills these when it finds the device. */
    const tbi_driver *driver;
    tbi_properties properties;
    char id[32], name[256], arch[64];
    char driver_build[128]; /* for reports: the exact version of the driver, if it tells */
    char unavailable[512];  /* empty if the device can be used */
    int index, driver_major, driver_minor;
    uint64_t memory;
    bool compile_only;
    /* The driver finishes compiling after a launch, on threads of its own and into a disk cache of
     * its own. Asking it for code compiles again. */
    bool compiles_late;
    tbi_hash target; /* equal for devices that run the same compiled code */
    void *native;    /* the driver's own record */

    pthread_mutex_t lock; /* for starting, the verdict and the lists of streams */
    tbi_verdict verdict;
    atomic_bool started;
    tbi_allocator allocator;
    tbi_fork_watch watches[2];                      /* of its lock and the allocator's */
    _Atomic(tb_stream *) streams[TBI_STREAM_SLOTS]; /* all that were ever made */
    int stream_count;
    tb_stream *spare_streams;
};

struct tb_event {
    tb_device *device;
    void *native;
    _Atomic int64_t nanoseconds; /* on the host: when it was recorded */
    atomic_bool recorded;
};

/* A freed stream is kept for the next one, so a pointer to it stays valid for ever. */
struct tb_stream {
    tb_device *device;
    void *native;
    void *record; /* the driver's, which stays when the stream is used again */
    atomic_bool borrowed;
    bool internal;  /* its handle never leaves the library */
    bool resumable; /* once freed, by the next tb_stream_wrap of `native` */
    int slot;
    tb_stream *sibling; /* in the same slot */
    tb_stream *next;    /* among the spare streams, or those of one thread */

    /* Work is numbered as it is queued. The fence tells when a number has been reached. */
    _Atomic uint64_t queued, finished;
    pthread_mutex_t lock; /* for the rest */
    bool open, fence_pending;
    uint64_t fence_number;
    tb_event fence;
};

struct tbi_function {
    tb_device *device;
    tbi_hash source_key; /* of the source alone */
    tbi_hash key;        /* of the target, the name and the source */
    /* Also of the binary that it was given, if any: a file's code serves no other model. */
    tbi_hash identity;
    char *name;
    pthread_mutex_t lock; /* held while it is built, and by OpenCL while it sets arguments */
    atomic_bool ready;
    void *binary; /* the tag, then the code */
    size_t binary_size;
    void *module, *entry;        /* the driver's */
    int64_t max_threads, shared; /* its largest work group, and its local memory; CUDA: 0 */
    atomic_bool enlarged;        /* CUDA: allowed its largest shared memory and clusters */

    /* Under the lock of the function cache. */
    int references;
    uint64_t claimant;
    tbi_function *same_bucket, *older, *newer;
};

struct tbi_recording {
    tb_device *device;
    int count;
    const tbi_launch *launches;
    void *native; /* NULL: replayed launch by launch */
};

/* `count` rows of `width` bytes. A pitch is the bytes from one row to the next, and no less than
 * the width. */
typedef struct tbi_rows {
    size_t count, width, to_pitch, from_pitch;
} tbi_rows;

/* An RGBA image object. `dtype` is TB_DTYPE_NONE for one of any other format. */
typedef struct tbi_image_form {
    tb_dtype dtype;
    size_t width, height, slices;
} tbi_image_form;

/* Between a whole image and dense memory. */
typedef struct tbi_image_copy {
    void *image;
    tbi_image_form form;
    tbi_address memory;
    bool to_image;
} tbi_image_copy;

/* A call that a driver has no use for is NULL where its comment starts with "Optional". */
struct tbi_driver {
    const char *name;
    tb_device_kind kind;
    bool shares_host_memory; /* every device of this kind can allocate `host_shared` memory */
    bool needs_check;        /* "auto" tries its GPUs' kernels first; see runtime/devices */
    /* Called once. Fills in the driver's fields of up to TBI_MAX_DEVICES zeroed devices. */
    tb_status (*find)(tb_device *devices, int *count);
    /* Optional: makes a device that only compiles, for the architecture `arch`. */
    tb_status (*describe)(const char *arch, tb_device *device);
    /* Optional. */
    tb_status (*start)(tb_device *device);

    tb_status (*allocate)(tb_device *device, size_t bytes, bool host_shared, tbi_memory *memory);
    /* Optional: a handle, which `release` takes, for whole pages of the host's memory. */
    tb_status (*map_host)(tb_device *device, void *pages, size_t bytes, tbi_memory *memory);
    void (*release)(tb_device *device, tbi_memory memory);
    /* Optional: whether the caller's memory is this device's, from the byte offset `first`
     * up to `end`. Fills in what else the driver knows of it. */
    tb_status (*check_memory)(tb_device *device, tbi_memory *memory, int64_t first, int64_t end);
    /* Both wait for the copy. */
    tb_status (*upload)(tb_stream *stream, tbi_address to, const void *from, size_t bytes);
    tb_status (*download)(tb_stream *stream, void *to, tbi_address from, size_t bytes);
    /* Optional: an upload that has read `from` when it returns, but does not wait. */
    tb_status (*send)(tb_stream *stream, tbi_address to, const void *from, size_t bytes);
    /* For GPUs: queues a copy within the device, or of zeros if `from` is NULL. */
    tb_status (*copy)(tb_stream *stream, tbi_address to, const tbi_address *from, size_t bytes);
    /* For GPUs: an upload that leaves the bytes between the rows alone. It waits too. */
    tb_status (*upload_rows)(tb_stream *stream, tbi_address to, const void *from, tbi_rows rows);

    /* Optional, all four. The copy is only queued. */
    tb_status (*create_image)(tb_device *device, const tbi_image_form *form, void **image);
    tb_status (*describe_image)(tb_device *device, void *image, tbi_image_form *form);
    tb_status (*copy_image)(tb_stream *stream, const tbi_image_copy *copy);
    void (*free_image)(void *image);

    /* Makes `native`, or checks a borrowed one. */
    tb_status (*open_stream)(tb_stream *stream);
    /* Optional. Queued work goes on. */
    void (*close_stream)(tb_stream *stream);
    /* Optional. */
    tb_status (*synchronize)(tb_stream *stream);
    /* Optional: fails if work that has ended, on any stream, has failed. */
    tb_status (*check_health)(const tb_device *device);
    /* Optional: whether the stream's work goes into the caller's graph instead of running. */
    bool (*is_captured)(tb_stream *stream);
    /* With is_captured: has `done` called, on any thread, once that graph is gone. */
    tb_status (*watch_capture)(tb_stream *stream, void (*done)(void *user), void *user);

    /* Optional, both. */
    tb_status (*create_event)(tb_event *event, bool timed);
    void (*free_event)(tb_event *event);
    tb_status (*record_event)(tb_event *event, tb_stream *stream);
    /* Optional, both. They only meet events that have been recorded. */
    tb_status (*poll_event)(tb_event *event, bool wait, bool *done);
    tb_status (*wait_event)(tb_stream *stream, tb_event *event);
    tb_status (*elapsed)(tb_event *start, tb_event *end, double *seconds);

    /* The rest is NULL on the host, which runs no generated code. */

    /* Finds the compiler, and gives what tells its versions apart. */
    tb_status (*compiler)(tb_device *device, tbi_hash *version);
    /* Leaves the function ready to launch. It may call tbi_function_set_code. */
    tb_status (*compile)(tbi_function *function, const char *source);
    /* Optional: calls tbi_function_set_code, if `compile` does not. */
    tb_status (*fetch_code)(tbi_function *function);
    /* Optional: without it, every process compiles from source. */
    tb_status (*load)(tbi_function *function, const void *code, size_t bytes);
    void (*unload)(tbi_function *function);
    tb_status (*launch)(tb_stream *stream, int count, const tbi_launch *launches);

    /* Optional, all four. `record` may also leave `native` NULL. */
    tb_status (*record)(tbi_recording *recording);
    tb_status (*update)(tbi_recording *recording, int index);
    tb_status (*replay)(tbi_recording *recording, tb_stream *stream);
    void (*forget)(tbi_recording *recording);
};

extern const tbi_driver tbi_host_driver, tbi_cuda_driver, tbi_metal_driver, tbi_opencl_driver,
    tbi_forked_driver;

/* By the calling thread's affinity and the quota. More threads would only be throttled. */
int tbi_usable_cores(void);
/* On Linux: the tightest quota, in cores, of a control group and those above it, or INT64_MAX.
 * `membership` is a file like /proc/self/cgroup, and `root` a folder like /sys/fs/cgroup. */
int64_t tbi_quota_cores(const char *membership, const char *root);

/* In a forked child: cuts a GPU off from its driver. */
void tbi_device_disown(tb_device *device);
tb_status tbi_refuse_after_fork(void);

static inline bool tbi_device_is_disowned(const tb_device *device) {
    return device->driver == &tbi_forked_driver;
}

/* Marks a device as unavailable, for the reason in tb_last_error(). */
void tbi_device_rule_out(tb_device *device);

/* Names the kernel and its geometry in the message if `status` is an error, and returns it. */
tb_status tbi_launch_context(tb_status status, const tbi_launch *launch);

/* Keeps a tagged copy of compiled code as the function's binary. */
tb_status tbi_function_set_code(tbi_function *function, const void *code, size_t bytes);

/* A launch's sizes count zero as one. */
static inline uint32_t tbi_extent(uint32_t size) {
    return size ? size : 1;
}

#endif
