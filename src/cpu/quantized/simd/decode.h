/* Block weights as floats: for one row of data they stay in registers, and for more they become
 * panels for the f32 product. */

KERNEL void scale_factors(float *factors, const float *supers, int64_t super_count,
                          int64_t blocks) {
    for (; super_count > 0; super_count--, supers += TBI_BYTE_PANEL)
        for (int64_t i = 0; i < blocks; i++, factors += TBI_BYTE_PANEL)
            EACH_VECTOR store(factors + v * LANES,
                              load(factors + v * LANES) * load(supers + v * LANES));
}

typedef struct decoder {
    vec zero[VECTORS], scale[VECTORS], minimum[VECTORS];
} decoder;

INLINE decoder decoder_at(const tbi_block_panel *p, int64_t at) {
    decoder d;
    EACH_VECTOR {
        d.zero[v] = p->zeros ? load(p->zeros + at + v * LANES) : splat(p->zero);
        d.scale[v] = load(p->scales + at + v * LANES);
        d.minimum[v] = p->minimums ? load(p->minimums + at + v * LANES) : splat(-0.0f);
    }
    return d;
}

/* The weights of byte `i` of each lane's four codes. */
INLINE vec decode(bool has_table, const float *table, const decoder *d, int v, ivec codes, int i) {
    const ivec code = (ivec)((uvec)codes >> 8 * i & 0xff);
    if (!has_table)
        return mul_add(to_floats(code) - d->zero[v], d->scale[v], d->minimum[v]);
    vec values = {0};
    UNROLLED for (int lane = 0; lane < LANES; lane++) values[lane] = table[code[lane]];
    return values * d->scale[v];
}

/* With `data`, `out` gets the products of that row. Without, vector v of each row of weights goes
 * to out + starts[v], and rows lie `width` apart. */
INLINE void decode_panel(int bits, bool has_table, const tbi_block_panel *panel, bool has_data,
                         const float *data, float *out, const int64_t *starts, int64_t width) {
    const tbi_block_panel p = *panel;
    const uint8_t *group = p.codes;
    vec sums[2][VECTORS] = {{{0}}};
    for (int64_t k = 0, at = 0; k < p.groups * TBI_CODE_GROUP; at += TBI_BYTE_PANEL) {
        const decoder d = decoder_at(&p, at);
        for (const int64_t end = k + p.block; k < end; k += TBI_STEP_DEPTH) {
            const int s = (int)((uint64_t)k / TBI_STEP_DEPTH % GROUP_STEPS);
            EACH_VECTOR {
                const ivec codes = unpack_codes(bits, group, s, v);
                UNROLLED for (int i = 0; i < TBI_STEP_DEPTH; i++) {
                    const vec w = decode(has_table, p.table, &d, v, codes, i);
                    if (has_data)
                        sums[i % 2][v] = mul_add(w, splat(data[k + i]), sums[i % 2][v]);
                    else
                        store(out + starts[v] + (k + i) * width, w);
                }
            }
            if (s == GROUP_STEPS - 1)
                fetch_codes(bits, group += bits * TBI_STEP_BYTES);
        }
    }
    if (has_data)
        EACH_VECTOR store(out + v * LANES, sums[0][v] + sums[1][v]);
}

KERNEL void multiply_row(const tbi_block_panel *panel, const float *data, float *out) {
    if (panel->table)
        decode_panel((int)panel->bits, true, panel, true, data, out, NULL, 0);
    else
        WITH_BITS(panel, decode_panel, false, panel, true, data, out, NULL, 0)
}

KERNEL void widen(const tbi_block_panel *panel, float *panels, int64_t column, int64_t width) {
    int64_t starts[VECTORS];
    for (int v = 0; v < VECTORS; v++, column += LANES)
        starts[v] = column / width * width * panel->groups * TBI_CODE_GROUP + column % width;
    if (panel->table)
        decode_panel((int)panel->bits, true, panel, false, NULL, panels, starts, width);
    else
        decode_panel((int)panel->bits, false, panel, false, NULL, panels, starts, width);
}
