/* The micro-kernels for 8-bit activations and for small weights. Like those of cpu/simd they are
 * written once, in this folder's headers, and compiled by one .c file for each instruction set.
 *
 * Weights lie in panels of 16 columns on every processor. A panel is made of 64-byte *steps*, which
 * hold four neighbouring bytes of each column: what one lane of a dot product instruction takes. */
#ifndef TOMBAC_CPU_QUANTIZED_SIMD_SIMD_H
#define TOMBAC_CPU_QUANTIZED_SIMD_SIMD_H

#include "cpu/simd/simd.h"
#include "graph/blocks.h"

enum {
    TBI_BYTE_PANEL = 16, /* columns */
    TBI_STEP_DEPTH = 4,  /* bytes of each column */
    TBI_STEP_BYTES = TBI_BYTE_PANEL * TBI_STEP_DEPTH
};

/* Rows of bytes times panels of i8 weights, summed exactly in i32. */
typedef struct tbi_int8_tile {
    int64_t rows, panels, steps;
    const uint8_t *data; /* in the instruction set's `data_dtype` */
    int64_t pitch;
    const int8_t *weights; /* [panels][steps] */
    const int32_t *starts; /* what each column's sums start from, or NULL for zero */
    int32_t *sums;         /* dense: [rows][panels * TBI_BYTE_PANEL] */
    void *workspace;       /* for an instruction set that has `prepare` */
    /* Weights that are needed next, and are fetched meanwhile. */
    const int8_t *ahead;
    int64_t ahead_bytes;
} tbi_int8_tile;

/* Part of an output line of a depthwise convolution. Floats hold its sums exactly. */
typedef struct tbi_int8_line {
    int64_t pixels, channels; /* there are at least TBI_BYTE_PANEL channels */
    int64_t lines, size, stride, dilation;
    bool is_signed;
    /* [lines][span]: the input pixels under the windows, or padding. They reach as far as if
     * `pixels` were a multiple of TBI_SLIDING_PIXELS. */
    const uint8_t *const *inputs;
    int64_t span;
    const float *weights; /* [lines][size][channels] */
    float *sums;          /* with rows for that multiple too */
    int64_t pitch;
} tbi_int8_line;

/* What turns a block of sums into results. Each multiplication and addition rounds by itself.
 *
 *     x = clamp(sum * scales[column] + biases[column], low, high)
 *     with a residual:
 *         x = (saturate(x) * own_scale + own_bias) + (residual * residual_scale + residual_bias)
 *     out = x if its dtype is f32, else saturate(x)
 *
 * Rows of `sums`, `scales` and `biases` are padded to whole panels. Pitches count elements. */
typedef struct tbi_rescaling {
    int64_t rows, columns;
    const void *sums;
    bool float_sums; /* else i32 */
    const float *scales, *biases;
    bool clamps;
    float low, high;
    const uint8_t *residual;
    int64_t residual_pitch;
    tb_dtype own_dtype, residual_dtype; /* u8 or i8; TB_DTYPE_NONE without a residual */
    tb_dtype dtype;                     /* u8, i8 or f32 */
    float own_scale, own_bias, residual_scale, residual_bias;
    void *out;
    int64_t pitch;
} tbi_rescaling;

/* A group of data, rounded to bytes of at most 127 in size. */
typedef struct tbi_coarse_group {
    int8_t codes[TBI_CODE_GROUP];
    float scale;
    float sums[2]; /* of all its values; or of each half, for weights in blocks of 16 */
} tbi_coarse_group;

/* One panel of block weights, each of which is (code - zero) * scale or code * scale + minimum. */
typedef struct tbi_block_panel {
    int64_t bits, groups, block;
    const uint8_t *codes; /* [groups][bits] steps, in the order that codes.h unpacks */
    const float *table;   /* if not NULL, the value that stands in for each code */
    /* [blocks][TBI_BYTE_PANEL]. At most one of the last two is there. Without zeros, all are
     * `zero`. */
    const float *scales, *zeros, *minimums;
    float zero;
} tbi_block_panel;

typedef struct tbi_quantized_simd {
    const char *name;
    tb_dtype data_dtype; /* u8 or i8: what its dot product multiplies by i8 weights */
    /* If not zero, `multiply` takes the steps in the fewest equal runs of at most so many. Packing
     * adds steps of zeros to make them equal. */
    int64_t run_steps;
    /* Both optional. `prepare` fills a tile's workspace from its data, for any number of calls of
     * `multiply`. The workspace is aligned to 64 bytes. */
    int64_t (*workspace_bytes)(int64_t rows, int64_t steps);
    void (*prepare)(const tbi_int8_tile *tile);
    void (*multiply)(const tbi_int8_tile *tile);
    void (*depthwise)(const tbi_int8_line *line);
    void (*rescale)(const tbi_rescaling *rescaling);
    tbi_routine saturate_u8, saturate_i8;

    /* A panel's i8 factors as floats: each `blocks` rows of them times the next row of `supers`. */
    void (*scale_factors)(const int8_t *stored, const float *supers, int64_t super_count,
                          int64_t blocks, float *out);
    /* A group that holds an infinity or a NaN gets a NaN as its scale. */
    void (*coarsen)(const float *data, int64_t groups, bool by_halves, tbi_coarse_group *out);
    /* Rows of `panel->groups` groups each, by a panel of integer codes. */
    void (*multiply_coarse)(const tbi_block_panel *panel, const tbi_coarse_group *data,
                            int64_t rows, float *out, int64_t pitch);
    /* One row of floats by a panel. */
    void (*multiply_row)(const tbi_block_panel *panel, const float *data, float *out);
    /* Writes the weights as f32 panels of `width` columns, from `column` of the first on. */
    void (*widen)(const tbi_block_panel *panel, float *panels, int64_t column, int64_t width);
} tbi_quantized_simd;

extern const tbi_quantized_simd tbi_quantized_portable, tbi_quantized_neon, tbi_quantized_avx2,
    tbi_quantized_avx_vnni, tbi_quantized_avx512, tbi_quantized_amx;

/* Chosen as tbi_simd_in_use chooses. */
const tbi_quantized_simd *tbi_quantized_simd_in_use(void);

#endif
