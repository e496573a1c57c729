#include "runtime/workspace.h"

#include <stdlib.h>
#include <string.h>

/* With this many waiting for other streams, a run queues behind one instead of taking memory. */
enum { MAX_QUEUED = 4 };

static bool last_used_on(const tbi_workspace *workspace, const tb_stream *stream) {
    return workspace->stream == stream &&
           (!stream || workspace->native == tb_stream_native(stream));
}

static tbi_workspace *choose(const tbi_workspace_pool *pool, const tb_stream *stream) {
    for (tbi_workspace *w = pool->all; w; w = w->next)
        if (!w->taken && last_used_on(w, stream))
            return w;
    int queued = 0;
    for (tbi_workspace *w = pool->all; w; w = w->next) {
        if (w->taken)
            continue;
        bool done = !w->queued;
        if (done || (tb_event_query(w->done, &done) == TB_OK && done) || ++queued == MAX_QUEUED)
            return w;
    }
    return NULL;
}

static tb_status add_workspace(tbi_workspace_pool *pool, tb_stream *stream, tbi_workspace **added) {
    tbi_workspace *workspace = calloc(1, sizeof *workspace);
    if (!workspace)
        return tbi_out_of_memory();
    tb_status status =
        stream ? tb_event_create(tbi_stream_device(stream), &workspace->done) : TB_OK;
    if (status != TB_OK) {
        free(workspace);
        return status;
    }
    workspace->next = pool->all;
    *added = pool->all = workspace;
    return TB_OK;
}

tb_status tbi_workspace_take(tbi_workspace_pool *pool, tb_stream *stream,
                             tbi_workspace **workspace) {
    pthread_mutex_lock(&pool->lock);
    tbi_workspace *w = choose(pool, stream);
    tb_status status = w ? TB_OK : add_workspace(pool, stream, &w);
    if (status == TB_OK && w->queued && !last_used_on(w, stream))
        status = tb_stream_wait(stream, w->done);
    if (status == TB_OK) {
        w->taken = true;
        w->stream = stream;
        w->native = stream ? tb_stream_native(stream) : NULL;
        *workspace = w;
    }
    pthread_mutex_unlock(&pool->lock);
    return status;
}

/* `stream` comes after all work that uses the block, or is NULL if that has ended. */
static void release_block(tbi_block *block, tb_stream *stream) {
    if (!block->storage)
        return;
    if (stream)
        tbi_storage_used_on(block->storage, stream);
    tbi_storage_release(block->storage);
    *block = (tbi_block){0};
}

static tb_status fill_with_zeros(const tbi_block *block, tb_stream *stream) {
    if (!stream) {
        memset((char *)block->address.base + block->address.offset, 0, block->bytes);
        return TB_OK;
    }
    void *zeros = calloc(1, block->bytes);
    tb_status status =
        zeros ? tbi_upload(stream, block->address, zeros, block->bytes) : tbi_out_of_memory();
    free(zeros);
    return status;
}

tb_status tbi_workspace_reserve(tbi_workspace *workspace, tb_device *device, int index,
                                size_t bytes) {
    if (index >= workspace->block_count) {
        tbi_block *blocks = realloc(workspace->blocks, ((size_t)index + 1) * sizeof *blocks);
        if (!blocks)
            return tbi_out_of_memory();
        while (workspace->block_count <= index)
            blocks[workspace->block_count++] = (tbi_block){0};
        workspace->blocks = blocks;
    }
    tbi_block *block = &workspace->blocks[index];
    if (block->bytes >= bytes)
        return TB_OK;
    release_block(block, workspace->stream);
    TBI_TRY(tbi_storage_create(device, bytes, workspace->stream, &block->storage));
    block->address = tbi_storage_address(block->storage);
    block->bytes = bytes;
    tb_status status =
        index == TBI_COUNTER_BLOCK ? fill_with_zeros(block, workspace->stream) : TB_OK;
    if (status != TB_OK)
        release_block(block, workspace->stream);
    return status;
}

void tbi_workspace_release_blocks(tbi_workspace *workspace, int first) {
    for (int i = first; i < workspace->block_count; i++)
        release_block(&workspace->blocks[i], workspace->stream);
}

tb_status tbi_workspace_give_back(tbi_workspace_pool *pool, tbi_workspace *workspace, bool queued) {
    tb_status status = queued ? tb_event_record(workspace->done, workspace->stream) : TB_OK;
    if (status != TB_OK)
        tbi_workspace_release_blocks(workspace, 0);
    pthread_mutex_lock(&pool->lock);
    workspace->queued = queued;
    workspace->taken = false;
    pthread_mutex_unlock(&pool->lock);
    return status;
}

/* If the wait fails the device is lost, and the next call that uses it says so. */
static void wait_for(tbi_workspace *workspace) {
    if (workspace->queued)
        (void)tb_event_synchronize(workspace->done);
}

void tbi_workspace_pool_wait(tbi_workspace_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (tbi_workspace *w = pool->all; w; w = w->next)
        wait_for(w);
    pthread_mutex_unlock(&pool->lock);
}

void tbi_workspace_pool_trim(tbi_workspace_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    for (tbi_workspace *w = pool->all; w; w = w->next) {
        if (w->taken)
            continue;
        wait_for(w);
        w->stream = NULL;
        tbi_workspace_release_blocks(w, 0);
    }
    pthread_mutex_unlock(&pool->lock);
}

void tbi_workspace_pool_free(tbi_workspace_pool *pool) {
    tbi_workspace_pool_trim(pool);
    for (tbi_workspace *w = pool->all, *next; w; w = next) {
        next = w->next;
        tb_event_free(w->done);
        free(w->blocks);
        free(w);
    }
    pthread_mutex_destroy(&pool->lock);
}
