/* The int8 product on AMX, whose eight registers each hold a matrix of up to 16 rows of 64 bytes.
 * A run of a panel's steps is such a matrix as it lies. Registers 0 to 3 hold sums, 4 and 5 two
 * strips of data, and 6 and 7 the weights of two panels. */

enum { AMX_HEIGHT = 16, AMX_LEAST_ROWS = 4, AMX_LEAST_STEPS = 8 };

/* The operand of ldtilecfg. */
typedef struct amx_shapes {
    alignas(64) uint8_t palette;
    uint8_t unused[15];
    uint16_t row_bytes[16];
    uint8_t rows[16];
} amx_shapes;

/* GCC's intrinsics do not tell the compiler that these touch memory. */
#define AMX_LOAD(tile, from, pitch)                     \
    __asm__ volatile("tileloadd (%0,%1), %%tmm" #tile   \
                     :                                  \
                     : "r"(from), "r"((int64_t)(pitch)) \
                     : "memory")
#define AMX_STORE(tile, to, pitch)                        \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1)" \
                     :                                    \
                     : "r"(to), "r"((int64_t)(pitch))     \
                     : "memory")
#define AMX_DOT(sums, data, weights) \
    __asm__ volatile("tdpbusd %%tmm" #weights ", %%tmm" #data ", %%tmm" #sums : :)
#define AMX_START(tile, starts, column)                   \
    do {                                                  \
        if (starts)                                       \
            AMX_LOAD(tile, (starts) + (column), 0);       \
        else                                              \
            __asm__ volatile("tilezero %%tmm" #tile : :); \
    } while (0)

typedef struct amx_run {
    int64_t steps;               /* at once */
    uintptr_t ahead, ahead_step; /* as in multiply.h, for each run of steps */
} amx_run;

/* One or two strips, which start at `rows` and may overlap, by one or two panels. */
INLINE void multiply_amx_block(bool two_strips, bool two_panels, const tbi_int8_tile *t,
                               const int64_t *rows, int64_t panel, amx_run *run) {
    const int64_t column = panel * TBI_BYTE_PANEL, panel_bytes = t->steps * TBI_STEP_BYTES;
    const int64_t pitch = t->pitch, below = (rows[1] - rows[0]) * pitch;
    AMX_START(0, t->starts, column);
    if (two_panels)
        AMX_START(1, t->starts, column + TBI_BYTE_PANEL);
    if (two_strips)
        AMX_START(2, t->starts, column);
    if (two_strips && two_panels)
        AMX_START(3, t->starts, column + TBI_BYTE_PANEL);
    const uint8_t *data = t->data + rows[0] * pitch;
    const int8_t *weights = t->weights + panel * panel_bytes, *end = weights + panel_bytes;
    for (; weights < end; weights += run->steps * TBI_STEP_BYTES) {
        AMX_LOAD(4, data, pitch);
        AMX_LOAD(6, weights, TBI_STEP_BYTES);
        AMX_DOT(0, 4, 6);
        if (two_panels) {
            AMX_LOAD(7, weights + panel_bytes, TBI_STEP_BYTES);
            AMX_DOT(1, 4, 7);
        }
        if (two_strips) {
            AMX_LOAD(5, data + below, pitch);
            AMX_DOT(2, 5, 6);
        }
        if (two_strips && two_panels)
            AMX_DOT(3, 5, 7);
        data += run->steps * TBI_STEP_DEPTH;
        for (const uintptr_t last = run->ahead + run->ahead_step; run->ahead < last;
             run->ahead += 64)
            tbi_prefetch(run->ahead);
    }
    const int64_t width = t->panels * TBI_BYTE_PANEL, bytes = width * (int64_t)sizeof(int32_t);
    int32_t *upper = t->sums + rows[0] * width + column,
            *lower = t->sums + rows[1] * width + column;
    AMX_STORE(0, upper, bytes);
    if (two_panels)
        AMX_STORE(1, upper + TBI_BYTE_PANEL, bytes);
    if (two_strips)
        AMX_STORE(2, lower, bytes);
    if (two_strips && two_panels)
        AMX_STORE(3, lower + TBI_BYTE_PANEL, bytes);
}

KERNEL void multiply_with_amx(const tbi_int8_tile *tile) {
    const tbi_int8_tile t = *tile;
    if (t.rows < AMX_LEAST_ROWS || t.steps < AMX_LEAST_STEPS) {
        multiply(tile);
        return;
    }
    const int64_t strips = tbi_ceil_div(t.rows, AMX_HEIGHT), height = tbi_ceil_div(t.rows, strips);
    const int64_t runs = tbi_ceil_div(t.steps, AMX_HEIGHT);
    const int64_t turns = runs * tbi_ceil_div(strips, 2) * tbi_ceil_div(t.panels, 2);
    amx_run run = {t.steps / runs, (uintptr_t)t.ahead, (uintptr_t)(t.ahead_bytes / turns & -64)};
    amx_shapes shapes = {.palette = 1};
    for (int i = 0; i < 8; i++) {
        shapes.rows[i] = (uint8_t)(i < 6 ? height : run.steps);
        shapes.row_bytes[i] = (uint16_t)(i / 2 == 2 ? run.steps * TBI_STEP_DEPTH : TBI_STEP_BYTES);
    }
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
    for (int64_t panel = 0; panel < t.panels; panel += 2) {
        for (int64_t strip = 0; strip < strips; strip += 2) {
            const int64_t rows[] = {tbi_min(strip * height, t.rows - height),
                                    tbi_min((strip + 1) * height, t.rows - height)};
            multiply_amx_block(strip + 1 < strips, panel + 1 < t.panels, &t, rows, panel, &run);
        }
    }
    /* Or each switch of threads would save 8 KB more. */
    __asm__ volatile("tilerelease" : :);
}
