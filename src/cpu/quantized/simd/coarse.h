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
        out->sums[0] = sum_of_lanes(by_halves ? sums[0] : sums[0] + sums[1]);
        out->sums[1] = by_halves ? sum_of_lanes(sums[1]) : 0;
    }
}

typedef struct coarse_strip {
    const tbi_coarse_group *data[COARSE_ROWS];
    ivec dots[COARSE_ROWS][VECTORS];
} coarse_strip;

INLINE void add_half_group(int bits, int rows, coarse_strip *strip, int64_t group,
                           const uint8_t *codes, int half) {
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
                x[i] = splat_word(strip->data[r][group].codes + (s + i) * TBI_STEP_DEPTH);
            }
            EACH_VECTOR strip->dots[r][v] =
                words_in_order(dot_codes(bits, strip->dots[r][v], c[v], x));
        }
    }
}

/* Adds the dots to `totals` and clears them. `at` is the place of their block's factors. */
INLINE void scale_dots(int bits, int rows, coarse_strip *strip, int64_t group, int half,
                       const tbi_block_panel *p, int64_t at, float *totals) {
    const float middle = bits == 8 && SIGNED_CODES ? 128 : 0;
    EACH_VECTOR {
        const vec less_zero =
            p->zeros ? middle - load(p->zeros + at + v * LANES) : splat(middle - p->zero);
        const vec scale = load(p->scales + at + v * LANES);
        EACH_ROW {
            const tbi_coarse_group *data = &strip->data[r][group];
            float *total = totals + r * TBI_BYTE_PANEL + v * LANES;
            const vec x = mul_add(less_zero, splat(data->sums[half]),
                                  to_floats(code_sum(bits, strip->dots[r][v])));
            store(total, mul_add(x * scale, splat(data->scale), load(total)));
            strip->dots[r][v] = (ivec){0};
        }
    }
    if (!p->minimums)
        return;
    EACH_ROW {
        const tbi_coarse_group *data = &strip->data[r][group];
        const vec sum = splat(data->sums[half] * data->scale);
        EACH_VECTOR {
            float *total = totals + r * TBI_BYTE_PANEL + v * LANES;
            store(total, mul_add(load(p->minimums + at + v * LANES), sum, load(total)));
        }
    }
}

/* Only the first `used` rows exist. */
INLINE void multiply_coarse_strip(int bits, int rows, int64_t used, const tbi_block_panel *panel,
                                  const tbi_coarse_group *data, float *out, int64_t pitch) {
    const tbi_block_panel p = *panel;
    alignas(64) float room[COARSE_ROWS * TBI_BYTE_PANEL];
    float *totals = room;
    if (rows > 1) /* keeps them in memory, and so leaves the registers to the dots */
        OPAQUE(totals);
    coarse_strip strip;
    EACH_ROW {
        strip.data[r] = data + tbi_min(r, used - 1) * p.groups;
        EACH_VECTOR {
            strip.dots[r][v] = (ivec){0};
            store(totals + r * TBI_BYTE_PANEL + v * LANES, splat(0));
        }
    }
    const uint8_t *codes = p.codes;
    const bool by_halves = p.block < TBI_CODE_GROUP;
    for (int64_t group = 0, at = 0, left = p.block; group < p.groups; group++) {
        fetch_codes(bits, codes);
        add_half_group(bits, rows, &strip, group, codes, 0);
        if (by_halves) {
            scale_dots(bits, rows, &strip, group, 0, &p, at, totals);
            at += TBI_BYTE_PANEL;
        }
        if (rows > 1) /* reloads the nibbles, for which there are no registers */
            OPAQUE(codes);
        add_half_group(bits, rows, &strip, group, codes, 1);
        scale_dots(bits, rows, &strip, group, by_halves, &p, at, totals);
        codes += bits * TBI_STEP_BYTES;
        if ((left -= TBI_CODE_GROUP) <= 0) {
            at += TBI_BYTE_PANEL;
            left = p.block;
        }
    }
    EACH_ROW EACH_VECTOR {
        if (r < used)
            store(out + r * pitch + v * LANES, load(totals + r * TBI_BYTE_PANEL + v * LANES));
    }
}

INLINE void multiply_coarse_rows(int bits, const tbi_block_panel *panel,
                                 const tbi_coarse_group *data, int64_t rows, float *out,
                                 int64_t pitch) {
    int64_t row = 0;
    for (; 2 * (rows - row) > COARSE_ROWS; row += COARSE_ROWS)
        multiply_coarse_strip(bits, COARSE_ROWS, rows - row, panel, data + row * panel->groups,
                              out + row * pitch, pitch);
    for (; row < rows; row++)
        multiply_coarse_strip(bits, 1, 1, panel, data + row * panel->groups, out + row * pitch,
                              pitch);
}

KERNEL void multiply_coarse(const tbi_block_panel *panel, const tbi_coarse_group *data,
                            int64_t rows, float *out, int64_t pitch) {
    WITH_BITS(panel, multiply_coarse_rows, panel, data, rows, out, pitch)
}
