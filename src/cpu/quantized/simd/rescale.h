/* From sums to bytes or floats, as tbi_rescaling says, and the routines of OP_SATURATE. */

/* One panel's worth of one row, with all its elements in memory. */
INLINE void rescale_panel(const tbi_rescaling *r, const int32_t *sums, int64_t column,
                          const uint8_t *residual, void *out) {
    vec x[VECTORS];
    EACH_VECTOR {
        const int64_t at = column + v * LANES;
        const ivec sum = load_words(sums + at);
        x[v] = (r->float_sums ? (vec)sum : to_floats(sum)) * load(r->scales + at) +
               load(r->biases + at);
    }
    if (r->clamps)
        EACH_VECTOR x[v] = at_most(at_least(x[v], splat(r->low)), splat(r->high));
    if (r->residual_dtype) {
        EACH_VECTOR {
            const vec other =
                load_bytes_as_floats(residual + v * LANES, r->residual_dtype == TB_I8);
            x[v] = saturated(x[v], r->own_dtype == TB_I8) * r->own_scale + r->own_bias +
                   (other * r->residual_scale + r->residual_bias);
        }
    }
    if (r->dtype == TB_F32)
        EACH_VECTOR store((float *)out + v * LANES, x[v]);
    else
        store_saturated(out, x, r->dtype == TB_I8);
}

/* For fewer than 64 bytes. It is called for each row, where the C library's would be slow. */
INLINE void copy_few(char *to, const char *from, int64_t bytes) {
    UNROLLED for (int piece = 32; piece; piece /= 2) {
        if (bytes & piece)
            memcpy(to + (bytes & -2 * piece), from + (bytes & -2 * piece), (size_t)piece);
    }
}

/* By value, so that the fields that a caller has just set are constants here. */
INLINE void rescale_rows(tbi_rescaling r) {
    const int64_t size = r.dtype == TB_F32 ? sizeof(float) : 1;
    const int64_t rest = r.columns % TBI_BYTE_PANEL, whole = r.columns - rest;
    const int32_t *sums = r.sums;
    for (int64_t row = 0; row < r.rows; row++, sums += whole + (rest ? TBI_BYTE_PANEL : 0)) {
        const uint8_t *residual = r.residual_dtype ? r.residual + row * r.residual_pitch : NULL;
        char *out = (char *)r.out + row * r.pitch * size;
        for (int64_t c = 0; c < whole; c += TBI_BYTE_PANEL)
            rescale_panel(&r, sums, c, r.residual_dtype ? residual + c : NULL, out + c * size);
        if (!rest)
            continue;
        uint8_t others[TBI_BYTE_PANEL] = {0};
        float results[TBI_BYTE_PANEL];
        if (r.residual_dtype)
            copy_few((char *)others, (const char *)residual + whole, rest & 15);
        rescale_panel(&r, sums, whole, others, results);
        copy_few(out + whole * size, (const char *)results, (rest & 15) * size);
    }
}

INLINE void rescale_unsigned(tbi_rescaling r, bool float_sums, tb_dtype residual_dtype) {
    r.clamps = false;
    r.dtype = r.own_dtype = TB_U8;
    r.float_sums = float_sums;
    r.residual_dtype = residual_dtype;
    rescale_rows(r);
}

/* The usual forms get loops without branches. */
KERNEL void rescale(const tbi_rescaling *r) {
    const bool usual = !r->clamps && r->dtype == TB_U8;
    if (usual && !r->residual_dtype && r->float_sums)
        rescale_unsigned(*r, true, TB_DTYPE_NONE);
    else if (usual && !r->residual_dtype)
        rescale_unsigned(*r, false, TB_DTYPE_NONE);
    else if (usual && !r->float_sums && r->own_dtype == TB_U8 && r->residual_dtype == TB_U8)
        rescale_unsigned(*r, false, TB_U8);
    else
        rescale_rows(*r);
}

INLINE void saturate(bool is_signed, int64_t count, char *out, const float *in) {
    vec x[VECTORS];
    for (; count >= TBI_BYTE_PANEL; count -= TBI_BYTE_PANEL) {
        EACH_VECTOR x[v] = load(in + v * LANES);
        store_saturated(out, x, is_signed);
        in += TBI_BYTE_PANEL;
        out += TBI_BYTE_PANEL;
    }
    if (!count)
        return;
    float rest[TBI_BYTE_PANEL] = {0};
    char bytes[TBI_BYTE_PANEL];
    memcpy(rest, in, (size_t)count * sizeof *rest);
    EACH_VECTOR x[v] = load(rest + v * LANES);
    store_saturated(bytes, x, is_signed);
    memcpy(out, bytes, (size_t)count);
}

KERNEL void saturate_u8(int64_t count, void *out, const void *const *in) {
    saturate(false, count, out, in[0]);
}

KERNEL void saturate_i8(int64_t count, void *out, const void *const *in) {
    saturate(true, count, out, in[0]);
}
