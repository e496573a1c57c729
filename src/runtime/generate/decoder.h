/* A language model with the caches of some sequences. It runs any neighbouring ones as a batch. */
#ifndef TOMBAC_RUNTIME_GENERATE_DECODER_H
#define TOMBAC_RUNTIME_GENERATE_DECODER_H

#include "base/arena.h"
#include "tombac/model.h"

typedef struct tbi_decoder {
    tb_model *model;
    tb_stream *stream; /* NULL on the CPU */
    int64_t sequences, capacity, vocabulary;
    /* The rest is private. */
    tbi_arena arena;
    int cache_count;
    tb_tensor **caches; /* of all sequences */
    /* The arguments of the last run, with views of the caches of its sequences. */
    tb_tensor **inputs, **outputs;
    int64_t first, rows, tokens; /* `rows` is zero if those are not whole */
    bool gives_logits;
} tbi_decoder;

/* Fills a zeroed decoder, which must be closed also when this fails. */
tb_status tbi_decoder_open(tbi_decoder *decoder, tb_model *model, int64_t sequences,
                           int64_t capacity);
void tbi_decoder_close(tbi_decoder *decoder);

/* Queues the work for `ids`, [rows, tokens]. Row i continues sequence `first` + i after
 * `past_lengths[i]` tokens. Unless it is NULL, `logits` receives those of each row's last token,
 * which last until the next call. */
tb_status tbi_decoder_run(tbi_decoder *decoder, int64_t first, int64_t rows, int64_t tokens,
                          const int64_t *ids, const int64_t *past_lengths, tb_tensor **logits);

#endif
