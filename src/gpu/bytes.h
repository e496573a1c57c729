/* Quantized values in generated code. Converting them one byte at a time would take longer than
 * the product before them, so where CUDA has instructions for whole words, these spell those. */
#ifndef TOMBAC_GPU_BYTES_H
#define TOMBAC_GPU_BYTES_H

#include "gpu/spelling.h"

/* Whether the functions below can convert `dtype` on this device. */
bool tbi_gpu_converts_words(const tbi_gpu_source *s, tb_dtype dtype);
/* The float that lane `l` holds, given the `word` that it lies in. */
const char *tbi_gpu_lane_of_word(tbi_gpu_source *s, tb_dtype dtype, const char *word);
/* The float `value` saturated to `dtype`, as its byte or as a float again. */
const char *tbi_gpu_saturated_byte(tbi_gpu_source *s, tb_dtype dtype, const char *value);
const char *tbi_gpu_saturated_float(tbi_gpu_source *s, tb_dtype dtype, const char *value);
/* Prints statements that saturate the array `floats` into the words of `vector`. `width` is even.
 */
void tbi_gpu_saturate_words(tbi_gpu_source *s, tb_dtype dtype, const char *vector,
                            const char *floats, int width);

#endif
