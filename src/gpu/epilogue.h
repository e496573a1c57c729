/* An epilogue is what follows an anchor in its kernel. This tells what it costs and how it touches
 * memory, which the tiling depends on, and generates it as a function for the template to call. */
#ifndef TOMBAC_GPU_EPILOGUE_H
#define TOMBAC_GPU_EPILOGUE_H

#include "gpu/source.h"
#include "gpu/variants.h"

/* Whether the view is rows of `width` neighbours that start on multiples of `unit` elements; if
 * so, `rows` maps a row's number to its start. */
bool tbi_has_aligned_rows(const tbi_view *view, int64_t width, int64_t unit, tbi_view *rows);

/* Whether every store writes rows of `columns` neighbours that start on multiples of `unit`. */
bool tbi_stores_rows(const tbi_kernel *kernel, int64_t columns, int64_t unit);

enum { TBI_MOST_VECTORS = 3 };

/* What an epilogue costs, and which of its loads a template can make early. */
typedef struct tbi_epilogue_info {
    int64_t columns;
    bool columns_vary; /* in an open source */
    int width;
    int neighbours;                   /* the columns that a tensor core's thread has side by side */
    const tbi_instr *bias, *residual; /* may be NULL */
    /* After a product of bytes, its loads of an f32 for each column, such as scales. */
    const tbi_instr *vectors[TBI_MOST_VECTORS];
    int vector_count;
    bool float_sums;            /* as in tbi_gpu_epilogue_desc */
    const tbi_instr *taken;     /* a store that the template makes itself, or NULL */
    bool still_stored;          /* the template only looks at `taken` */
    bool transposed;            /* a warp stores single elements, along a row */
    int early_chunks;           /* of the residual, with 32 columns each */
    double instructions, bytes; /* for each element */
} tbi_epilogue_info;

tbi_epilogue_info tbi_study_epilogue(const tbi_job *job, int64_t columns, int width);
/* The same with vectors, for a product of bytes. */
tbi_epilogue_info tbi_study_scaled_epilogue(const tbi_job *job, int64_t columns, int width);
/* The same for the tiles of a tensor core that multiplies `dtype`, with `filters` columns in each
 * group. */
tbi_epilogue_info tbi_study_tile_epilogue(const tbi_job *job, tb_dtype dtype, int64_t filters,
                                          int64_t groups);
/* Whether an instruction and the result are terms of one sum, and nothing else reads either. */
bool tbi_adds_to_result(const tbi_kernel *kernel, const tbi_instr *term);
/* Whether a load reads whole vectors of floats or bytes; if so, `rows` maps a row to its start. */
bool tbi_loads_rows(const tbi_kernel *kernel, const tbi_instr *instr,
                    const tbi_epilogue_info *epilogue, tbi_view *rows);

typedef struct tbi_gpu_epilogue_desc {
    const char *name;  /* replaces TB in the macros below; may be NULL */
    int64_t columns;   /* the kernel's index is row * columns + column */
    bool columns_vary; /* in an open source */
    int width;         /* 1, 2, 4, 8 or 16 neighbouring columns a call; divides `columns` */
    bool float_sums;   /* `result` is floats, which hold the anchor's integers exactly */
    /* LOADs that the template fetches itself, and a STORE that it makes itself. They are of floats.
     * One LOAD and the STORE may be of bytes instead, which lie four in each float's bits. */
    int given_count;
    const tbi_instr *given[TBI_MOST_VECTORS + 2];
    const tbi_instr *taken;
    bool still_stored; /* the template only wants to see `taken` */
} tbi_gpu_epilogue_desc;

/* Generates the kernel's instructions as an inline function, and adds the arguments they need:
 *
 *     TB_EPILOGUE(row, column, result)                 with nothing given or taken
 *     TB_EPILOGUE(row, column, result, given, taken)   otherwise
 *
 * `column` is a multiple of `width`, and the caller keeps both in range. `result` and `taken` are
 * arrays of `width` values in the compute dtype; `given` holds `width` floats for each load.
 *
 * To have the loads of several calls in flight at once, make each call in two parts:
 *
 *     TB_epilogue_loads loads;
 *     TB_EPILOGUE_FETCH(row, column, &loads);
 *     TB_EPILOGUE_FINISH(row, column, &loads, result[, given, taken]);
 *
 * A function that uses these starts its parameters with TB_PARAMS and is called with TB_ARGS;
 * both end in a comma. */
void tbi_gpu_epilogue(tbi_gpu_source *s, const tbi_gpu_epilogue_desc *desc);

#endif
