/* Block weights as floats: for one row of data they stay in registers, and for more they become
 * panels for the f32 product. */

KERNEL void scale_factors(const int8_t *stored, const float *supers, int64_t super_count,
                          int64_t blocks, float *out) {
    for (; super_count > 0; super_count--, supers += TBI_BYTE_PANEL) {
        vec scale[VECTORS];
        EACH_VECTOR scale[v] = load(supers + v * LANES);
        for (int64_t i = 0; i < blocks; i++, stored += TBI_BYTE_PANEL, out += TBI_BYTE_PANEL)
            EACH_VECTOR store(out + v * LANES, to_floats(load_i8(stored + v * LANES)) * scale[v]);
    }
}

/* Codes become floats without a conversion, which is slow. In the float 2^23, the lowest byte
 * counts ones, and in 2^15 the second does. So a code that is put there is added to that base. */
#define BASE(byte) ((byte) % 2 ? 0x1p15f : 0x1p23f)

typedef struct decoder {
    const float *table;
    vec zeros[2][VECTORS]; /* each with its base */
} decoder;

/* For the block whose factors are at `at`. */
INLINE decoder decoder_at(const tbi_block_panel *p, int64_t at) {
    decoder d = {.table = p->table};
    EACH_VECTOR {
        const vec zero = p->zeros ? load(p->zeros + at + v * LANES) : splat(p->zero);
        d.zeros[0][v] = zero + BASE(0);
        d.zeros[1][v] = zero + BASE(1);
    }
    return d;
}

/* What one byte of each lane's four codes stands for, before its scale. */
INLINE vec decode(bool has_table, const decoder *d, int v, ivec codes, int byte) {
    if (!has_table) {
        const uvec code = (uvec)codes >> byte / 2 * 16 & 0xffU << byte % 2 * 8;
        return (vec)(code | (uvec)splat(BASE(byte))) - d->zeros[byte % 2][v];
    }
    vec values = {0};
    UNROLLED for (int i = 0; i < LANES; i++) values[i] = d->table[codes[i] >> 8 * byte & 0xff];
    return values;
}

typedef vec row_sums[2][VECTORS]; /* two of each, so that neither waits for its last addition */

INLINE void add_row_step(int bits, bool has_table, row_sums sums, const decoder *d,
                         const uint8_t *group, int s, const float *data) {
    ivec codes[VECTORS];
    EACH_VECTOR codes[v] = words_in_order(unpack_codes(bits, group, s, v));
    UNROLLED for (int i = 0; i < TBI_STEP_DEPTH; i++) {
        const vec x = splat(data[s * TBI_STEP_DEPTH + i]);
        EACH_VECTOR {
            sums[i % 2][v] = accumulate(sums[i % 2][v], decode(has_table, d, v, codes[v], i), x);
        }
    }
}

/* Adds a block's sums to `out`. Its data ends at `end`. */
INLINE void finish_row_block(const tbi_block_panel *p, int64_t at, row_sums sums, const float *end,
                             float *out) {
    EACH_VECTOR {
        const vec scale = load(p->scales + at + v * LANES);
        store(out + v * LANES, mul_add(sums[0][v] + sums[1][v], scale, load(out + v * LANES)));
    }
    if (!p->minimums)
        return;
    vec data = {0};
    for (const float *from = end - p->block; from < end; from += LANES)
        data += load(from);
    data = splat(sum_of_lanes(data));
    EACH_VECTOR {
        const vec minimum = load(p->minimums + at + v * LANES);
        store(out + v * LANES, mul_add(minimum, data, load(out + v * LANES)));
    }
}

INLINE void multiply_row_by(int bits, bool has_table, const tbi_block_panel *p, const float *data,
                            float *out) {
    enum { HALF = TBI_CODE_GROUP / 2 };
    const uint8_t *group = p->codes;
    EACH_VECTOR store(out + v * LANES, splat(0));
    for (int64_t k = 0, at = 0; k < p->groups * TBI_CODE_GROUP; at += TBI_BYTE_PANEL) {
        const decoder d = decoder_at(p, at);
        row_sums sums = {{{0}}};
        for (const int64_t end = k + p->block; k < end; k += HALF) {
            if (has_table) {
                for (int s = 0; s < HALF_STEPS; s++)
                    add_row_step(bits, true, sums, &d, group, (k & HALF ? HALF_STEPS : 0) + s,
                                 data);
            } else if (k & HALF) {
                UNROLLED for (int s = HALF_STEPS; s < GROUP_STEPS; s++) {
                    add_row_step(bits, false, sums, &d, group, s, data);
                }
            } else {
                UNROLLED for (int s = 0; s < HALF_STEPS; s++) {
                    add_row_step(bits, false, sums, &d, group, s, data);
                }
            }
            if (k & HALF) {
                fetch_codes(bits, group += bits * TBI_STEP_BYTES);
                data += TBI_CODE_GROUP;
            }
        }
        finish_row_block(p, at, sums, data + (k & HALF), out);
    }
}

KERNEL void multiply_row(const tbi_block_panel *panel, const float *data, float *out) {
    if (panel->table)
        multiply_row_by((int)panel->bits, true, panel, data, out);
    else
        WITH_BITS(panel, multiply_row_by, false, panel, data, out)
}

KERNEL void widen(const tbi_block_panel *panel, float *panels, int64_t column, int64_t width) {
    const tbi_block_panel p = *panel;
    const int64_t depth = p.groups * TBI_CODE_GROUP;
    float *starts[VECTORS];
    EACH_VECTOR {
        const int64_t c = column + v * LANES;
        starts[v] = panels + c / width * width * depth + c % width;
    }
    for (int64_t k = 0, at = 0; k < depth; at += TBI_BYTE_PANEL) {
        const decoder d = decoder_at(&p, at);
        for (const int64_t end = k + p.block; k < end; k += TBI_STEP_DEPTH) {
            const uint8_t *group = p.codes + k / TBI_CODE_GROUP * p.bits * TBI_STEP_BYTES;
            EACH_VECTOR {
                const ivec codes =
                    unpack_codes((int)p.bits, group, (int)(k / TBI_STEP_DEPTH % GROUP_STEPS), v);
                const vec scale = load(p.scales + at + v * LANES);
                const vec minimum = p.minimums ? load(p.minimums + at + v * LANES) : splat(-0.0f);
                UNROLLED for (int i = 0; i < TBI_STEP_DEPTH; i++) {
                    store(starts[v] + (k + i) * width,
                          mul_add(decode(p.table, &d, v, codes, i), scale, minimum));
                }
            }
        }
    }
}
