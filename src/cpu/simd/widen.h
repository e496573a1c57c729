/* Turns rows of a panel of narrow weights into floats. */

#define WIDENER(name, type, floats)                                                       \
    KERNEL void name(int64_t rows, float *to, const void *stored, const float *factors) { \
        const type *from = stored;                                                        \
        vec zero[PANEL_VECTORS], scale[PANEL_VECTORS];                                    \
        UNROLLED for (int v = 0; v < PANEL_VECTORS; v++) {                                \
            zero[v] = load(factors + v * LANES);                                          \
            scale[v] = load(factors + PANEL + v * LANES);                                 \
        }                                                                                 \
        for (; rows > 0; rows--) {                                                        \
            UNROLLED for (int v = 0; v < PANEL_VECTORS; v++, from += LANES, to += LANES)  \
                store(to, ((floats)-zero[v]) * scale[v]);                                 \
        }                                                                                 \
    }

WIDENER(i8_rows, int8_t, __builtin_convertvector(load_i8(from), vec))
WIDENER(u8_rows, uint8_t, __builtin_convertvector(load_u8(from), vec))
WIDENER(bf16_rows, uint16_t, (vec)((uvec)load_u16(from) << 16))

#define SIMD_WIDENERS .widen[TB_I8] = i8_rows, .widen[TB_U8] = u8_rows, .widen[TB_BF16] = bf16_rows
