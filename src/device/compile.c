/* Gets kernels from the caches or the compiler, on as many threads as there are cores. */
#include <stdlib.h>
#include <string.h>

#include "base/ints.h"
#include "device/capture.h"
#include "device/disk_cache.h"
#include "device/functions.h"

typedef struct batch {
    tb_device *device;
    tbi_compile_job **jobs;
    int count;
    tbi_progress progress;
    void *user;

    pthread_mutex_t lock; /* for the rest */
    int taken, done;
    tb_status status;
    char message[4096];
    bool knows_compiler;
    tbi_hash compiler;
} batch;

/* The version that the disk cache is keyed on. A machine that has lost its compiler can still
 * use what the last one made. */
static tbi_hash compiler_version(batch *b) {
    pthread_mutex_lock(&b->lock);
    if (!b->knows_compiler) {
        static const char topic[] = "last compiler";
        tbi_hash key = tbi_hash_more(b->device->target, topic, sizeof topic), last = {0, 0};
        size_t size;
        void *stored = tbi_disk_cache_read(key, &size);
        if (stored && size == sizeof last)
            memcpy(&last, stored, size);
        free(stored);
        if (b->device->driver->compiler(b->device, &b->compiler) != TB_OK)
            b->compiler = last;
        else if (!tbi_hash_equal(b->compiler, last))
            tbi_disk_cache_write(key, &b->compiler, sizeof b->compiler);
        b->knows_compiler = true;
    }
    pthread_mutex_unlock(&b->lock);
    return b->compiler;
}

/* The caller holds the function's lock. */
static tb_status build(batch *b, const tbi_compile_job *job) {
    tbi_function *f = job->function;
    const tbi_driver *driver = b->device->driver;
    if (tbi_function_load(f, job->binary, job->binary_size))
        return TB_OK;
    if (b->device->keeps_own_code)
        return driver->compile(f, job->source);

    tbi_hash key = tbi_hash_more(compiler_version(b), &f->key, sizeof f->key);
    size_t size = 0;
    void *stored = tbi_disk_cache_read(key, &size);
    bool loaded = tbi_function_load(f, stored, size);
    free(stored);
    if (loaded)
        return TB_OK;
    TBI_TRY(driver->compile(f, job->source));
    if (f->binary || driver->fetch_code(f) == TB_OK)
        tbi_disk_cache_write(key, f->binary, f->binary_size);
    return TB_OK;
}

static void *work(void *user) {
    batch *b = user;
    pthread_mutex_lock(&b->lock);
    while (b->status == TB_OK && b->taken < b->count) {
        const tbi_compile_job *job = b->jobs[b->taken++];
        pthread_mutex_unlock(&b->lock);

        /* Another call may be building the same function: then this waits for it. */
        tbi_function *f = job->function;
        pthread_mutex_lock(&f->lock);
        tb_status status = atomic_load(&f->ready) ? TB_OK : build(b, job);
        atomic_store(&f->ready, status == TB_OK);
        pthread_mutex_unlock(&f->lock);

        pthread_mutex_lock(&b->lock);
        if (status == TB_OK && b->progress)
            b->progress(b->user, "compiling kernels", ++b->done, b->count);
        if (status != TB_OK && b->status == TB_OK) {
            b->status = status;
            strncpy(b->message, tb_last_error(), sizeof b->message - 1);
        }
    }
    pthread_mutex_unlock(&b->lock);
    return NULL;
}

static tb_status build_all(batch *b) {
    enum { MAX_THREADS = 64, STACK = 16 << 20 };
    if (b->progress)
        b->progress(b->user, "compiling kernels", 0, b->count);
    int64_t wanted = tbi_min(tbi_min(b->count, tbi_host_device()->properties.cores), MAX_THREADS);
    pthread_t threads[MAX_THREADS];
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK);
    int started = 0;
    while (started + 1 < wanted && pthread_create(&threads[started], &attributes, work, b) == 0)
        started++;
    pthread_attr_destroy(&attributes);
    work(b);
    for (int i = 0; i < started; i++)
        pthread_join(threads[i], NULL);
    return b->status == TB_OK ? TB_OK : tbi_fail(b->status, "%s", b->message);
}

/* Gives each job its function, and lists those that are still to be built. */
static tb_status claim(batch *b, int count, tbi_compile_job *jobs) {
    static _Atomic uint64_t batches;
    uint64_t claimant = atomic_fetch_add(&batches, 1) + 1;
    for (int i = 0; i < count; i++) {
        bool first;
        jobs[i].function =
            tbi_function_find(b->device, jobs[i].name, jobs[i].source, claimant, &first);
        if (!jobs[i].function)
            return tbi_out_of_memory();
        if (first && !atomic_load(&jobs[i].function->ready))
            b->jobs[b->count++] = &jobs[i];
    }
    return TB_OK;
}

tb_status tbi_compile_functions(tb_device *device, int count, tbi_compile_job *jobs,
                                tbi_progress progress, void *user) {
    for (int i = 0; i < count; i++)
        jobs[i].function = NULL;
    if (count == 0)
        return TB_OK;
    if (!device->driver->compile)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "%s compiles no kernels", device->id);
    batch b = {.device = device, .progress = progress, .user = user};
    b.jobs = calloc((size_t)count, sizeof(tbi_compile_job *));
    if (!b.jobs)
        return tbi_out_of_memory();
    pthread_mutex_init(&b.lock, NULL);
    tb_status status = claim(&b, count, jobs);
    if (status == TB_OK && b.count) {
        tbi_capture_collect();
        tbi_function_trim();
        status = build_all(&b);
    }
    pthread_mutex_destroy(&b.lock);
    free(b.jobs);
    for (int i = 0; status != TB_OK && i < count; i++) {
        tbi_function_release(jobs[i].function);
        jobs[i].function = NULL;
    }
    return status;
}
