/* Block weights (graph/blocks.h) as the operand B of a product (operands.h). An index counts codes.
 *
 * A vector is B_WIDTH codes of one block, as they are stored, with the block's scale and offset.
 * Reading computes nothing, so it does not wait for memory. Codes become weights only in B_VALUE,
 * on their way into a slab or a multiplier. */
typedef struct {
    TB_VECTOR(uint, CODE_WORDS, CODE_PIECE) low; /* bytes, or with fewer bits the low nibbles */
    TB_VECTOR(uint, HIGH_WORDS, HIGH_PIECE) high;
    uint place; /* of the first code in its group of 32 */
    scale_element scale;
    offset_element offset;
    super_element supers[2];
} B_vector;

#define GROUP_START(index) ((tb_uindex)(index) / 32 * (4 * BITS))
#define B_READ(to, index, inside)                                                           \
    do {                                                                                    \
        const tb_uindex code = (tb_uindex)(index);                                          \
        B_vector got = {0};                                                                 \
        got.place = B_WIDTH == 32 ? 0 : code % 32;                                          \
        if (inside) {                                                                       \
            TB_READ(got.low, CODE_PIECE,                                                    \
                    B_data + GROUP_START(code) + got.place % (BITS == 8 ? 32 : 16));        \
            if (BITS == 5 || BITS == 6)                                                     \
                TB_READ(got.high, HIGH_PIECE,                                               \
                        B_data + GROUP_START(code) + 16 + (BITS == 6 ? got.place % 8 : 0)); \
            got.scale = scale_data[code / BLOCK];                                           \
            if (HAS_ZERO_POINTS || HAS_MINIMUMS)                                            \
                got.offset = offset_data[code / BLOCK];                                     \
            TB_EACH(tb_i, SUPER_SCALES)                                                     \
            got.supers[tb_i] = super_data[code / SUPER_BLOCK * SUPER_SCALES + tb_i];        \
        }                                                                                   \
        to = got;                                                                           \
    } while (0)

TB_INLINE uint code_of(B_vector v, int l) {
    if (BITS == 8)
        return v.low.lane[l / 4] >> l % 4 * 8 & 255;
    const uint low = v.low.lane[l % 16 / 4] >> v.place / 16 * 4 >> (l % 4 * 8 + l / 16 * 4) & 15;
    if (BITS == 5)
        return low | (v.high.lane[0] >> v.place >> l & 1) << 4;
    if (BITS == 6)
        return low |
               (v.high.lane[l % 8 / 4 % HIGH_WORDS] >> v.place / 8 * 2 >> (l % 4 * 8 + l / 8 * 2) &
                3) << 4;
    return low;
}

TB_INLINE float B_VALUE(B_vector v, int l) {
    const uint code = code_of(v, l);
    const float scale =
        (float)scale_element_load(v.scale) * (SUPER_SCALES ? super_element_load(v.supers[0]) : 1);
#if defined(CODE_TABLE)
    const uint table[16] = CODE_TABLE;
    return scale * as_float(table[code]);
#elif defined(CODE_VALUE)
    return scale * CODE_VALUE((uchar)code);
#else
    /* The float 2^23 + code has the code as its low bits, which is cheaper than a conversion. */
    const float offset = (float)offset_element_load(v.offset);
    const float zero = HAS_ZERO_POINTS ? offset : HAS_MINIMUMS ? 0 : 1 << (BITS - 1);
    const float whole = as_float(0x4b000000u | code) - (0x1p23f + zero);
    if (HAS_MINIMUMS)
        return scale * whole + offset * (SUPER_SCALES ? super_element_load(v.supers[1]) : 1);
    return scale * whole;
#endif
}
