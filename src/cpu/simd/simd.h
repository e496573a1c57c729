/* The f32 micro-kernels. They are written once, in the headers of this folder, and compiled for
 * each instruction set by a .c file that includes its vector primitives and then kernels.h. */
#ifndef TOMBAC_CPU_SIMD_SIMD_H
#define TOMBAC_CPU_SIMD_SIMD_H

#include "base/ints.h"
#include "cpu/loop/routines.h"

enum { TBI_STRIP_ROWS = 6, TBI_SLIDING_PIXELS = 7 };

/* What a micro-kernel does with a block of sums: out = clamp((sum + bias) * scale + residual), and
 * then perhaps hard swish. All pointers are at the block's first element, and NULL for a step that
 * is left out. Pitches count elements. */
typedef struct tbi_simd_epilogue {
    void *out;
    int64_t pitch;
    const float *bias, *scale; /* one for each column */
    const float *residual;
    int64_t residual_pitch;
    bool cold; /* `home` and `residual` are far from the core: fetch the rows below meanwhile */
    bool has_low, has_high;
    float low, high;
    bool hard_swish;
    const float *home; /* where the block ends up: in `out`, or after further steps elsewhere */
    int64_t home_pitch;
} tbi_simd_epilogue;

/* Some rows of a product. The inner axis is `taps` runs of `depth` elements, and each row has its
 * own pointer for each run, so a convolution reads its input where it lies. The kernel takes up to
 * TBI_STRIP_ROWS rows at a time. If there are more, they must lie evenly, `pitch` apart. */
typedef struct tbi_strip {
    int64_t rows, columns, taps, depth;
    const void *const *inputs; /* [taps][TBI_STRIP_ROWS] */
    const void *weights;       /* [panels][taps * depth][panel] */
    /* Weights that are needed later are fetched meanwhile: the address moves on by `ahead_step`
     * bytes for every 256 bytes of `weights`. It may point anywhere. */
    uintptr_t ahead, ahead_step;
    int64_t shift; /* elements from each of `inputs` to its run */
    /* If not NULL, the sums start from these, which lie as [rows][panel]. Only for one panel. */
    const void *begun;
    bool watched; /* the caller needs to know whether the sums are finite */
    int64_t pitch;
    uintptr_t ahead_pitch; /* bytes by which each row moves the start of the fetching on */
} tbi_strip;

/* Makes `rows` rows of this strip's width and depth fetch `bytes` between them, or as many as they
 * can. They stop short of the end: a fetch from a page that is not mapped takes hundreds of cycles.
 */
static inline void tbi_share_fetching(tbi_strip *strip, int64_t rows, int64_t bytes) {
    const int64_t height = tbi_ceil_div(rows, tbi_ceil_div(rows, TBI_STRIP_ROWS));
    const int64_t fetches = tbi_max(strip->columns * strip->taps * strip->depth / 64, 1);
    const int64_t share = tbi_max(bytes - fetches, 0) / (rows + (rows % height > 0));
    strip->ahead_pitch = (uintptr_t)tbi_min(share, 64 * fetches / height);
    strip->ahead_step = (uintptr_t)tbi_ceil_div((int64_t)strip->ahead_pitch * height, fetches);
}

/* How many panels a strip of one tap reads at once, if it has that many. It then fetches nothing.
 */
static inline int tbi_panels_abreast(int64_t rows) {
    return rows <= 2 ? 3 : rows == 3 ? 2 : 1;
}

/* False if the strip is watched and finds a sum that is not finite. It looks at few rows, since an
 * infinity or a NaN among the weights shows in all: even zero times it is a NaN. */
typedef bool (*tbi_strip_kernel)(const tbi_strip *strip, const tbi_simd_epilogue *epilogue);

/* to = (stored - zero) * scale for rows of a panel. `factors` is a row of zeros and one of scales.
 */
typedef void (*tbi_widener)(int64_t rows, float *to, const void *stored, const float *factors);

/* Groups of `width` channels and as many filters: at least 4, and a divisor of the lanes.
 * A row's weights for one vector of filters lie as [width][3][lanes]. */
typedef struct tbi_groups {
    int64_t width;
    int64_t vector_step; /* floats from one vector's weights to the next's */
} tbi_groups;

/* Part of one output row of a depthwise or grouped convolution, or of a pooling. */
typedef struct tbi_window_row {
    int64_t pixels, channels;
    int64_t size, stride, dilation; /* of the window, along the row */
    int64_t first;                  /* the input pixel under the first tap; may be negative */
    int64_t width, pixel_step;      /* of an input row */
    /* The window's rows that lie in the input, each with its weights: [size][channels] if
     * depthwise. */
    int64_t lines;
    const float *const *inputs, *const *weights;
    tbi_groups groups; /* of a grouped convolution */
} tbi_window_row;

typedef void (*tbi_row_kernel)(const tbi_window_row *row, const tbi_simd_epilogue *epilogue);

/* Winograd's tiles of side 4 use the points 0, +-NEAR, +-FAR and infinity, which lose several times
 * less precision than +-1 and +-2. The sums of up to TBI_WINOGRAD_TILES tiles lie as
 * [points][tiles][panel], with TBI_WINOGRAD_STEP floats from one point to the next. */
#define TBI_WINOGRAD_NEAR 0.625f
#define TBI_WINOGRAD_FAR 1.5f
#define TBI_WINOGRAD_TILES 60
#define TBI_WINOGRAD_WITNESSES 4
#define TBI_WINOGRAD_STEP(panel) (TBI_WINOGRAD_TILES * (panel) + 16)

enum { TBI_WINOGRAD_1D_POINTS = 8, TBI_WINOGRAD_1D_TAPS = 5 };

/* The first `columns` filters of a panel, for `depth` channels: each tap is [depth][panel]. */
typedef struct tbi_filter_run {
    const float *taps;
    int64_t tap_step, depth, columns;
    int height, width; /* of the window */
} tbi_filter_run;

/* Tiles side by side, and how much of them lies in the output. */
typedef struct tbi_tile_run {
    const float *points;
    int64_t lines, pixels, columns;
} tbi_tile_run;

/* The energy of a pixel is the sum of the squares of its channels. */
typedef struct tbi_tile_energy {
    float total; /* of all the tile's pixels */
    float least; /* of any of the TBI_WINOGRAD_WITNESSES pixels that are listed after those */
} tbi_tile_energy;

/* Rows that are read where they lie. As each is, as many bytes are fetched from the address `ahead`
 * bytes further on, which may be anywhere; nothing if `ahead` is zero. */
typedef struct tbi_float_rows {
    const float *first;
    int64_t count, width, pitch;
    uintptr_t ahead;
} tbi_float_rows;

/* The queries that share one reading of such rows. */
enum { TBI_ROW_USERS = 3 };
typedef struct tbi_row_users {
    int count; /* at least 1 */
    const float *factors[TBI_ROW_USERS];
    float *results[TBI_ROW_USERS];
} tbi_row_users;

/* Reduces each row of a dense matrix. */
typedef void (*tbi_row_fold)(int64_t rows, int64_t columns, float *out, const float *in);

typedef struct tbi_simd {
    const char *name;
    int lanes, panel;  /* floats in a vector, and columns in a panel of packed weights */
    bool rounds_twice; /* in a multiply-add */
    /* Where one of these is NULL, the plain loop serves. */
    tbi_routine routines[OP_COUNT], i32_routines[OP_COUNT], i64_routines[OP_COUNT];
    tbi_routine to_f32[TBI_DTYPE_COUNT], to_f16;
    tbi_routine leaky_relu; /* its second operand is one float, the slope */
    /* Repeats 8 bytes over at least a vector's worth of bytes, a multiple of their period. */
    void (*fill)(int64_t bytes, void *to, uint64_t pattern);
    tbi_row_fold row_folds[TB_MIN + 1];
    tbi_strip_kernel multiply;
    tbi_widener widen[TBI_DTYPE_COUNT]; /* NULL for some */
    tbi_row_kernel depthwise;
    tbi_row_kernel pools[TB_MIN + 1]; /* NULL for some; they need at least `lanes` channels */
    tbi_row_kernel grouped; /* for 3 adjacent taps along the row, and a stride of 1 or 2 */
    /* One row of the grid of points. Each point is laid out as a tap is. With two taps along an
     * axis, the last point along it is zero, and is left out. */
    void (*winograd_weights)(int side, int row, const tbi_filter_run *run, float *points,
                             int64_t point_step);
    /* One tile, from a pointer for each input pixel. There are at least `lanes` channels; where
     * those are not whole vectors, some count twice in the energies. */
    tbi_tile_energy (*winograd_in)(int side, const float *const *pixels, int64_t channels,
                                   float *points, int64_t point_step);
    /* Of each of at least four pixels. */
    void (*energies)(const float *const *pixels, int64_t count, int64_t channels, float *out);
    /* With an epilogue for each line. */
    void (*winograd_out)(int side, const tbi_tile_run *run, const tbi_simd_epilogue *epilogues);
    /* Along one axis. These evaluate from 2 to TBI_WINOGRAD_1D_TAPS taps of a whole panel,
     * transform one tile of at least `lanes` channels, and store the first `used` of its outputs.
     */
    void (*winograd_1d_weights)(const tbi_filter_run *run, float *points, int64_t point_step);
    void (*winograd_1d_in)(const float *const *pixels, int64_t channels, float *points,
                           int64_t point_step);
    void (*winograd_1d_out)(int outputs, const float *points, int64_t point_step, int64_t columns,
                            int64_t used, const tbi_simd_epilogue *epilogue);
    /* Turns each x of a row into e^(x * scale + mask - peak), and returns their sum. It first
     * raises `peak`, which must be finite, to the greatest x * scale + mask. The mask is optional,
     * and the row has room for whole vectors. */
    float (*softmax_row)(float *row, int64_t count, float scale, const float *mask, float *peak);
    /* A user's results are the products of its vector of factors with each of the rows. */
    void (*dot_rows)(const tbi_row_users *users, const tbi_float_rows *rows);
    /* Adds each of the rows, times a user's factor for it, to that user's results. */
    void (*add_rows)(const tbi_row_users *users, const tbi_float_rows *rows);
    void (*scale_row)(float *row, int64_t count, float factor);
    const struct tbi_real_kernels *floats; /* see reals/reals.h */
} tbi_simd;

extern const tbi_simd tbi_simd_portable, tbi_simd_avx2, tbi_simd_avx512, tbi_simd_neon;

/* The best that the processor has and TOMBAC_MAX_ISA allows. It never changes in a process. */
const tbi_simd *tbi_simd_in_use(void);
/* Fails if TOMBAC_MAX_ISA names no instruction set. */
tb_status tbi_simd_status(void);

#endif
