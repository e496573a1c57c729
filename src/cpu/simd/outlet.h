/* Takes sums from registers to their outlet. */

enum { BLOCK_ROWS = 7 };

/* A block of accumulators. With constant bounds and unrolled loops it lives in registers. */
typedef vec sums[BLOCK_ROWS][PANEL_VECTORS];

#define EACH_SUM(rows, vectors) \
    UNROLLED for (int r = 0; r < (rows); r++) UNROLLED for (int v = 0; v < (vectors); v++)

/* Delivers the first `used` of `rows` rows, which start at (row, column) of the outlet. */
INLINE void deliver(int rows, int vectors, sums s, int64_t used, const tbi_outlet *o, int64_t row,
                    int64_t column) {
    if (o->bias)
        EACH_SUM(rows, vectors) s[r][v] += load(o->bias + column + v * LANES);
    if (o->scale)
        EACH_SUM(rows, vectors) s[r][v] *= load(o->scale + column + v * LANES);
    if (o->residual) {
        const float *residual = o->residual + row * o->residual_pitch + column;
        EACH_SUM(rows, vectors) {
            if (r < used)
                s[r][v] += load(residual + r * o->residual_pitch + v * LANES);
        }
    }
    if (o->has_low)
        EACH_SUM(rows, vectors) s[r][v] = at_least(s[r][v], splat(o->low));
    if (o->has_high)
        EACH_SUM(rows, vectors) s[r][v] = at_most(s[r][v], splat(o->high));
    int64_t pitch = o->pitch;
    float *out = (float *)o->out + row * pitch + column;
    EACH_SUM(rows, vectors) {
        if (r < used)
            store(out + r * pitch + v * LANES, s[r][v]);
    }
}

/* The same for the first `count` lanes of one vector in memory. */
KERNEL void deliver_part(const float *sum, int64_t count, const tbi_outlet *o, int64_t row,
                         int64_t column) {
    vec x = load(sum);
    if (o->bias)
        x += load_part(o->bias + column, count);
    if (o->scale)
        x *= load_part(o->scale + column, count);
    if (o->residual)
        x += load_part(o->residual + row * o->residual_pitch + column, count);
    if (o->has_low)
        x = at_least(x, splat(o->low));
    if (o->has_high)
        x = at_most(x, splat(o->high));
    store_part((float *)o->out + row * o->pitch + column, x, count);
}
