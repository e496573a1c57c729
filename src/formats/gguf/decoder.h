/* The graph of a GGUF file's decoder. docs/language-models.md describes its ports. */
#ifndef TOMBAC_FORMATS_GGUF_DECODER_H
#define TOMBAC_FORMATS_GGUF_DECODER_H

#include "formats/gguf/config.h"

/* The inputs: these, a cache of keys and one of values for each layer, and the optional
 * logits_to_keep. The outputs: the logits, and the caches in the same order. */
enum { GGUF_TOKENS, GGUF_PAST_LENGTHS, GGUF_FIRST_CACHE };

typedef struct gguf_decoder {
    gguf_file file;
    gguf_config config;
    int64_t vocabulary;
    /* Of the caches, and of the values within a layer. Those between layers are f32. */
    tb_dtype dtype;
    const tb_port *outputs;
} gguf_decoder;

/* `used` is NULL, or gets true for each of the file's tensors that the graph reads. */
tb_status tbi_gguf_build(const gguf_decoder *decoder, tb_graph *graph, const tb_value *inputs,
                         bool *used);

#endif
