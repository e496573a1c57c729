/* One-op calls: the operations of ops.h, applied to tensors at once.
 *
 *     tb_graph *g = tb_call_begin(stream);
 *     tb_value sum = tb_add(g, tb_use(g, a), tb_use(g, b), tb_float(g, 2));
 *     tb_status status = tb_call_end(g, sum, &out);
 *
 * Several operations in one call are fused. Compiled calls sit in a bounded, thread-safe cache. */
#ifndef TOMBAC_CALL_H
#define TOMBAC_CALL_H

#include "tombac/ops.h"
#include "tombac/tensor.h"

/* The graph belongs to the calling thread, until tb_call_end. */
TB_API tb_graph *tb_call_begin(tb_stream *stream);
/* The tensors of one call lie on one device, and must live until tb_call_end. */
TB_API tb_value tb_use(tb_graph *call, const tb_tensor *tensor);
/* Computes `value` into `*out`, which may be a view or one of the inputs. If `*out` is NULL it
 * receives a new tensor, for the caller to free; a view of an input shares its storage. */
TB_API tb_status tb_call_end(tb_graph *call, tb_value value, tb_tensor **out);

typedef struct tb_call_stats {
    size_t size;
    uint64_t hits, misses;
    int entries, capacity;
} tb_call_stats;

TB_API tb_status tb_call_get_stats(tb_call_stats *stats);

#endif
