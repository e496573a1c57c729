/* Block weights by data that is rounded to 8 bits. Each group of 32 is an integer dot product, and
 * only its sum is scaled in f32. The instruction set defines:
 *
 *     COARSE_ROWS                  the rows that share one unpacking of the codes
 *     SIGNED_CODES                 whether dot_codes takes 8-bit codes less 128
 *     STEPS_AT_ONCE(bits)          how many steps dot_codes takes: 1 or 2
 *     dot_codes(bits, sum, codes, data)   adds their products to a sum in a form of its own
 *     code_sum(bits, sum)          that sum as i32, after at most a group */

enum { GROUP_VECTORS = TBI_CODE_GROUP / LANES };

INLINE ivec greater(ivec a, ivec b) {
    return (ivec)choose(a > b, (vec)a, (vec)b);
}

INLINE float sum_of_lanes(vec x) {
    UNROLLED for (int half = LANES / 2; half; half /= 2) x += (vec)swap_lanes((ivec)x, half);
    return x[0];
}

KERNEL void coarsen(const float *data, int64_t groups, bool by_halves, tbi_coarse_group *out) {
    for (; groups > 0; groups--, data += TBI_CODE_GROUP, out++) {
        /* Sizes compare as their bits do, by which a NaN is the greatest. The least size that
         * counts is one by which 127 can be divided. */
        ivec most = (ivec)splat(0x1p-119f);
        vec x[GROUP_VECTORS], sums[2] = {{0}};
        UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
            x[v] = load(data + v * LANES);
            most = greater(most, (ivec)x[v] & INT32_MAX);
        }
        UNROLLED for (int half = LANES / 2; half; half /= 2) {
            most = greater(most, swap_lanes(most, half));
        }
        const float size = ((vec)most)[0], factor = INT8_MAX / size;
        UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
            x[v] = x[v] * factor + 0x1.8p23f - 0x1.8p23f;
            sums[v / VECTORS] += x[v];
        }
        store_saturated(out->codes, x, true);
        store_saturated(out->codes + TBI_BYTE_PANEL, x + VECTORS, true);
        out->scale = size <= FLT_MAX ? size / INT8_MAX : NAN;
        out->sums[0] = sum_of_lanes(by_halves ? sums[0] : sums[0] + sums[1]) * out->scale;
        out->sums[1] = by_halves ? sum_of_lanes(sums[1]) * out->scale : 0;
    }
}

typedef struct coarse_strip {
    const tbi_coarse_group *data[COARSE_ROWS];
    ivec dots[COARSE_ROWS][VECTORS];
    float *totals; /* [rows][TBI_BYTE_PANEL] */
} coarse_strip;

/* Those of a panel. With a mask of zero, all blocks share the first row of zeros. */
typedef struct block_factors {
    const float *scales, *zeros, *minimums;
    int64_t at, zeros_mask;
} block_factors;

INLINE void add_half_group(int bits, int rows, coarse_strip *strip, const uint8_t *codes,
                           int half) {
    const int count = STEPS_AT_ONCE(bits);
    UNROLLED for (int s = half * HALF_STEPS; s < (half + 1) * HALF_STEPS; s += count) {
        ivec c[VECTORS][2], x[2];
        EACH_VECTOR UNROLLED for (int i = 0; i < count; i++) {
            c[v][i] = unpack_codes(bits, codes, s + i, v);
            if (bits == 8 && SIGNED_CODES)
                c[v][i] ^= (int32_t)0x80808080;
        }
        EACH_ROW {
            UNROLLED for (int i = 0; i < count; i++) {
                x[i] = splat_word(strip->data[r]->codes + (s + i) * TBI_STEP_DEPTH);
            }
            EACH_VECTOR {
                strip->dots[r][v] = words_in_order(dot_codes(bits, strip->dots[r][v], c[v], x));
            }
        }
    }
}

/* Adds the dots to the totals and clears them. With each weight as code * scale + constant, the
 * constant's part needs only the data's sum, and so does not wait for the dots. */
INLINE void scale_dots(int bits, int rows, coarse_strip *strip, int half, const block_factors *f) {
    const bool centred = bits == 8 && SIGNED_CODES;
    if (rows > 1) /* keeps the totals in memory, and so leaves the registers to the dots */
        OPAQUE(strip->totals);
    vec scales[VECTORS], constants[VECTORS];
    EACH_VECTOR scales[v] = load(f->scales + f->at + v * LANES);
    if (f->minimums)
        EACH_VECTOR constants[v] = load(f->minimums + f->at + v * LANES);
    else
        EACH_VECTOR constants[v] =
            scales[v] * -load(f->zeros + (f->at & f->zeros_mask) + v * LANES);
    if (centred)
        EACH_VECTOR constants[v] = mul_add(scales[v], splat(128), constants[v]);
    EACH_ROW {
        const vec sum = splat(strip->data[r]->sums[half]), scale = splat(strip->data[r]->scale);
        EACH_VECTOR {
            float *total = strip->totals + r * TBI_BYTE_PANEL + v * LANES;
            store(total, mul_add(to_floats(code_sum(bits, strip->dots[r][v])), scales[v] * scale,
                                 mul_add(constants[v], sum, load(total))));
            strip->dots[r][v] = (ivec){0};
        }
    }
}

/* Only the first `used` rows exist. */
INLINE void multiply_coarse_strip(int bits, bool by_halves, int rows, int64_t used,
                                  const tbi_block_panel *panel, const tbi_coarse_group *data,
                                  float *out, int64_t pitch) {
    const int64_t groups = panel->groups, block = panel->block;
    alignas(64) float totals[COARSE_ROWS * TBI_BYTE_PANEL];
    coarse_strip strip;
    strip.totals = totals;
    EACH_ROW {
        strip.data[r] = data + tbi_min(r, used - 1) * groups;
        EACH_VECTOR {
            strip.dots[r][v] = (ivec){0};
            store(totals + r * TBI_BYTE_PANEL + v * LANES, splat(0));
        }
    }
    alignas(64) float zeros[TBI_BYTE_PANEL];
    EACH_VECTOR store(zeros + v * LANES, splat(panel->zero));
    block_factors factors = {panel->scales, panel->zeros ? panel->zeros : zeros, panel->minimums,
                             .zeros_mask = panel->zeros ? -1 : 0};
    const uint8_t *codes = panel->codes, *end = codes + groups * bits * TBI_STEP_BYTES;
    for (int64_t left = block; codes < end; codes += bits * TBI_STEP_BYTES) {
        fetch_codes(bits, codes);
        add_half_group(bits, rows, &strip, codes, 0);
        if (by_halves) {
            scale_dots(bits, rows, &strip, 0, &factors);
            factors.at += TBI_BYTE_PANEL;
        }
        if (rows > 1) /* reloads the nibbles, for which there are no registers */
            OPAQUE(codes);
        add_half_group(bits, rows, &strip, codes, 1);
        scale_dots(bits, rows, &strip, by_halves, &factors);
        EACH_ROW strip.data[r]++;
        if (by_halves || !(left -= TBI_CODE_GROUP)) {
            factors.at += TBI_BYTE_PANEL;
            left = block;
        }
    }
    EACH_ROW EACH_VECTOR {
        if (r < used)
            store(out + r * pitch + v * LANES, load(strip.totals + r * TBI_BYTE_PANEL + v * LANES));
    }
}

INLINE void multiply_coarse_rows(int bits, bool by_halves, const tbi_block_panel *panel,
                                 const tbi_coarse_group *data, int64_t rows, float *out,
                                 int64_t pitch) {
    int64_t row = 0;
    for (; 2 * (rows - row) > COARSE_ROWS; row += COARSE_ROWS)
        multiply_coarse_strip(bits, by_halves, COARSE_ROWS, rows - row, panel,
                              data + row * panel->groups, out + row * pitch, pitch);
    for (; row < rows; row++)
        multiply_coarse_strip(bits, by_halves, 1, 1, panel, data + row * panel->groups,
                              out + row * pitch, pitch);
}

KERNEL void multiply_coarse(const tbi_block_panel *panel, const tbi_coarse_group *data,
                            int64_t rows, float *out, int64_t pitch) {
    if (panel->block < TBI_CODE_GROUP)
        WITH_BITS(panel, multiply_coarse_rows, true, panel, data, rows, out, pitch)
    else
        WITH_BITS(panel, multiply_coarse_rows, false, panel, data, rows, out, pitch)
}
