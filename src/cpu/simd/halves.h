/* Conversion of f16, for instruction sets that define widen_f16 and narrow_f16. */

KERNEL void from_f16(int64_t count, void *out, const void *const *in) {
    const uint16_t *from = in[0];
    float *to = out;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        store(to + i, widen_f16(from + i));
    for (; i < count; i++)
        to[i] = tbi_f16_to_f32(from[i]);
}

KERNEL void to_f16(int64_t count, void *out, const void *const *in) {
    const float *from = in[0];
    uint16_t *to = out;
    int64_t i = 0;
    for (; i + LANES <= count; i += LANES)
        narrow_f16(to + i, load(from + i));
    for (; i < count; i++)
        to[i] = tbi_f32_to_f16(from[i]);
}

WIDENER(f16_rows, uint16_t, widen_f16(from))

#define SIMD_HALVES .to_f32[TB_F16] = from_f16, .to_f16 = to_f16, .widen[TB_F16] = f16_rows
