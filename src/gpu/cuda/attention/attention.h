/* What the host sides of the attention kernels share. */
#ifndef TOMBAC_GPU_CUDA_ATTENTION_ATTENTION_H
#define TOMBAC_GPU_CUDA_ATTENTION_ATTENTION_H

#include "gpu/cuda/epilogue.h"
#include "gpu/mask.h"
#include "gpu/menu.h"
#include "graph/attention.h"

enum { TBI_TURN_BYTES = 1280, TBI_MOST_KEYS = 1 << 30, TBI_FEW_QUERIES = 16 };

typedef struct tbi_attention_tiling {
    tbi_variant variant;
    int warps, tile_k, stages;
    int query_stages, mask_stages, blocks, blocks_a_core; /* on Hopper */
    int splits;        /* blocks that share the keys of the same queries */
    int64_t most_keys; /* that its source can take */
    /* As `adapt` in gpu/menu.h, for up to that many keys. */
    void (*adapt)(const tbi_job *job, struct tbi_attention_tiling *t);
    bool leaves_parts; /* so a second step has the epilogue */
} tbi_attention_tiling;

/* For menus: a hash of all but the batch and the lengths. */
tbi_hash tbi_attention_facts(const tbi_job *job);
/* The queries as a constant: an open source has one, or any number up to TBI_FEW_QUERIES. */
static inline int64_t tbi_most_few_queries(const tbi_target *target, const tbi_attr *a) {
    return tbi_has_open_rows(target) && a->attention.queries > 1 ? TBI_FEW_QUERIES
                                                                 : a->attention.queries;
}

/* The tiles that one head's queries make, unless they are few. */
static inline int64_t tbi_query_tiles(const tbi_attr *a, const tbi_attention_tiling *t) {
    return tbi_ceil_div(a->attention.queries, (int64_t)16 * t->warps);
}

/* Those of all heads and sequences, each of which is one block's work. */
static inline int64_t tbi_attention_items(const tbi_attr *a, const tbi_attention_tiling *t) {
    return a->attention.batch * a->attention.heads * tbi_query_tiles(a, t);
}

/* Starts a source with all that the kernels need but their operands q, k, v and mask. */
void tbi_attention_begin(tbi_gpu_source *s, const tbi_job *job, const tbi_attention_tiling *t,
                         const char *name);

/* For the kernels whose warps work apart: adds those operands as pointers, and for halves warp.cuh.
 */
void tbi_add_warp_attention(tbi_gpu_source *s, const tbi_job *job, const tbi_attention_tiling *t);
/* Of a row of keys or values, as that file lays them out. */
static inline int64_t tbi_attention_pitch(int64_t depth) {
    return 2 * tbi_round_up(depth, 16) + 16;
}

/* The most keys that `queries` neighbouring queries see together. */
static inline int64_t tbi_most_keys_seen(const tbi_attr *a, int64_t queries) {
    return a->attention.window ? tbi_min(a->attention.window + queries - 1, a->attention.keys)
                               : a->attention.keys;
}

/* Whether tbi_emit_split_attention, which divides the keys, is the one to use. */
bool tbi_has_few_queries(const tbi_attr *a);
tb_status tbi_emit_split_attention(const tbi_job *job);

void tbi_list_attention_bf16x6(const tbi_job *job, tbi_variants *tilings);
bool tbi_suits_attention_wgmma(const tbi_target *target, const tb_graph *graph,
                               const tbi_node *node);
void tbi_list_attention_wgmma(const tbi_job *job, tbi_variants *tilings);

#endif
