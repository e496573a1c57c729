/* The micro-kernels that exist in both f32 and f64. They are written once, in the headers of this
 * folder, for a type `real`. Each instruction set compiles them for floats, and doubles.c for
 * doubles. A `void *` here points to such reals. */
#ifndef TOMBAC_CPU_SIMD_REALS_REALS_H
#define TOMBAC_CPU_SIMD_REALS_REALS_H

#include "cpu/simd/simd.h"
#include "graph/detection.h"

enum { TBI_SCAN_BLOCK = 32, TBI_BOX_BLOCK = 16 };

/* The boxes that NMS has kept so far. */
typedef struct tbi_kept_boxes {
    void *blocks; /* [capacity / TBI_BOX_BLOCK][5][TBI_BOX_BLOCK]: the corners, and the area */
    int64_t count;
    tbi_box_form form;
    double iou_threshold;
} tbi_kept_boxes;

/* One pass of an FFT (graph/fft.h). */
typedef struct tbi_fft_pass {
    int64_t points, size, span;
    const void *roots;
    int64_t turn;                  /* how many roots there are */
    int64_t point_step, part_step; /* in the input, in reals */
    const void *taper;             /* may be NULL */
    bool from_bins;                /* the input is half a spectrum */
    bool conjugates;               /* the input, as an inverse transform does */
    double scales[2];              /* of the results' two parts */
} tbi_fft_pass;

typedef struct tbi_fft_column {
    const void *in; /* these two point at its line */
    void *out;
    int64_t number;
} tbi_fft_column;

enum { TBI_MOST_LANES = 16 };

typedef struct tbi_real_kernels {
    int lanes; /* reals in a vector */
    /* Passes over the whole TBI_SCAN_BLOCKs that lie within the bounds, and returns how many
     * elements those are. If another whole block follows, `outside` gets a bit for each of its
     * elements that does not. */
    int64_t (*skip_within)(const void *x, int64_t count, double low, double high,
                           uint32_t *outside);
    /* Keeps the box, whose numbers lie `step` apart, unless it overlaps a kept one too much. */
    bool (*keep_box)(tbi_kept_boxes *kept, const void *box, int64_t step);
    /* Joins 1 or 4 weighted pixels into `totals`, by their sum or by their maximum. */
    void (*blend)(int64_t channels, void *totals, int taps, const void *const *pixels,
                  const double *weights, bool greatest);
    /* Does up to `lanes` columns. `room` is 4 * size + 8 aligned vectors. */
    void (*fft_columns)(const tbi_fft_pass *pass, int64_t count, const tbi_fft_column *columns,
                        void *room);
    /* Turns the transform of a line's pairs of samples into its points + 1 bins, in place. */
    void (*fft_to_bins)(void *line, int64_t points, const void *roots);
    /* One step of elimination, on the part of a matrix that starts at `corner`. The entries below
     * the pivot then count as zero. */
    void (*clear_column)(void *corner, int64_t rows, int64_t columns, int64_t pitch);
    /* Writes a row of tbi_solve's result, whose `later` rows are there. The matrix's row has its
     * pivot, an entry for each later row, and its right sides. */
    void (*substitute_row)(const void *from_pivot, int64_t later, int64_t sides, void *result);
} tbi_real_kernels;

extern const tbi_real_kernels tbi_double_kernels;

/* For TB_F32 or TB_F64. */
static inline const tbi_real_kernels *tbi_real_kernels_of(tb_dtype dtype) {
    return dtype == TB_F64 ? &tbi_double_kernels : tbi_simd_in_use()->floats;
}

#endif
