/* What a GGUF file's metadata says of its decoder. */
#ifndef TOMBAC_FORMATS_GGUF_CONFIG_H
#define TOMBAC_FORMATS_GGUF_CONFIG_H

#include "formats/gguf/file.h"
#include "tombac/ops.h"

/* Rotary embedding: pair i of a head turns by its position times base^(-2i / turned) / stretch. */
typedef struct gguf_rotary {
    double base, stretch;
    double gain; /* multiplies the cosines and sines */
    /* YaRN stretches only the slow pairs: none that turn `fast` times or more within the original
     * context, and all that turn `slow` times or less. `fast` is zero without YaRN. */
    double fast, slow;
    bool rounds_ramp;
} gguf_rotary;

typedef struct gguf_config {
    int64_t layers, width, inner_width, heads, key_heads, key_depth, value_depth;
    int64_t context, original_context; /* the latter from before its rotary scaling */
    int64_t turned;                    /* the elements of a head that rotate */
    int64_t window;                    /* of the layers that have one */
    const bool *is_windowed;           /* for each layer */
    gguf_rotary rotary, windowed_rotary;
    double epsilon, embedding_scale, attention_scale, logit_cap;
    bool interleaved; /* rotary pairs are neighbours, and not half a head apart */
    tb_unary_op activation;
} gguf_config;

tb_status tbi_gguf_check_architecture(const gguf_file *file);
tb_status tbi_gguf_read_config(gguf_file *file, gguf_config *config);

#endif
