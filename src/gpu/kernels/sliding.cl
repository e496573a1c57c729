/* A thread slides the window for WIDTH neighbouring channels of PIXELS neighbouring outputs. With
 * GROUPS it is a convolution, by weights [taps][DEPTH][FILTERS]; without, a pooling by `join`. */
#ifdef GROUPS
#define DEPTH (CHANNELS / GROUPS)
#define NOTHING 0
#define PADDING FILL
#else
#define DEPTH 1
#define NOTHING join_identity
#define PADDING NOTHING
typedef element_value sum;
#endif
#define COLUMNS ((PIXELS - 1) * STRIDE_W + SIZE_W)
#if COLUMNS <= 16
#define UNROLL_COLUMNS TB_UNROLL
#else
#define UNROLL_COLUMNS
#endif
#if SIZE_H * COLUMNS <= 20 && DEPTH == 1
#define UNROLL_ROWS TB_UNROLL
#else
#define UNROLL_ROWS _Pragma("unroll 1")
#endif

typedef TB_VECTOR(element, WIDTH, piece) vector;

/* What each lane reads of one pixel, at channel `c` of its group. */
TB_INLINE void read_pixel(const TB_GLOBAL element *pixel, tb_index filter, tb_index c, bool inside,
                          TB_PRIVATE sum *values) {
    vector v;
    TB_EACH(l, WIDTH) v.lane[l] = element_store(PADDING);
    if (inside) {
#if DEPTH == 1 && CHANNELS == FILTERS
        TB_READ(v, piece, pixel + filter);
#else
        TB_EACH(l, WIDTH) {
            tb_uindex own = filter + (FILTERS / GROUPS % WIDTH ? l : 0);
            v.lane[l] = pixel[own / (FILTERS / GROUPS) * DEPTH + c];
        }
#endif
    }
    TB_EACH(l, WIDTH) values[l] = element_load(TB_LANE(element, v, l));
}

TB_KERNEL(THREADS) {
    TB_PROLOGUE;
    tb_uindex task = (tb_uindex)TB_BLOCK * THREADS + TB_THREAD;
    if (task >= TASKS)
        return;
    tb_index filter = task % (FILTERS / WIDTH) * WIDTH;
    tb_uindex strip = task / (FILTERS / WIDTH), strips = (OUT_W + PIXELS - 1) / PIXELS;
    tb_uindex line = strip / strips, image = line / OUT_H / OUT_D;
    tb_index first = TB_REM(strip, strips) * PIXELS;

    sum totals[PIXELS][WIDTH];
    TB_EACH(p, PIXELS) TB_EACH(l, WIDTH) totals[p][l] = NOTHING;
    for (tb_index kd = 0; kd < SIZE_D; kd++) {
        tb_index d = ORIGIN(D, TB_REM(line / OUT_H, OUT_D)) + kd * DILATION_D;
        UNROLL_ROWS for (tb_index kh = 0; kh < SIZE_H; kh++) {
            tb_index h = ORIGIN(H, TB_REM(line, OUT_H)) + kh * DILATION_H;
            for (tb_index c = 0; c < DEPTH; c++) {
                UNROLL_COLUMNS for (tb_index j = 0; j < COLUMNS; j++) {
                    tb_index w = ORIGIN(W, first) + j * DILATION_W;
                    sum values[WIDTH];
                    read_pixel(x + PIXEL(image, d, h, w) * CHANNELS, filter, c,
                               INSIDE(D, d) && INSIDE(H, h) && (tb_uindex)w < IN_W, values);
                    TB_EACH(p, PIXELS) {
                        tb_index kw = j - p * STRIDE_W;
                        if (kw < 0 || kw >= SIZE_W)
                            continue;
#ifdef GROUPS
                        tb_index tap = (kd * SIZE_H + kh) * SIZE_W + kw;
                        TB_VECTOR(weight_element, WIDTH, piece) v;
                        TB_READ(v, piece, weights + filter + (tap * DEPTH + c) * FILTERS);
                        TB_EACH(l, WIDTH) {
                            sum weight = weight_element_load(TB_LANE(weight_element, v, l));
                            totals[p][l] = add_product(values[l], weight, totals[p][l]);
                        }
#else
                        TB_EACH(l, WIDTH) totals[p][l] = join(totals[p][l], values[l]);
#endif
                    }
                }
            }
        }
    }

    TB_EACH(p, PIXELS) {
        result_value result[WIDTH];
        TB_EACH(l, WIDTH) result[l] = (result_value)totals[p][l];
        if (OUT_W % PIXELS == 0 || first + p < OUT_W)
            TB_EPILOGUE((tb_index)line * OUT_W + first + p, filter, result);
    }
}
