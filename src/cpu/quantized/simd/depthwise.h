/* Depthwise convolution of bytes. A vector of channels slides along TBI_SLIDING_PIXELS pixels. It
 * multiplies in f32, which is exact here, and has more units than integers have. */

enum { PIXELS = TBI_SLIDING_PIXELS, MOST_TAPS = 5 };

#define EACH_PIXEL UNROLLED for (int p = 0; p < PIXELS; p++)

/* One line of a window of adjacent taps, which converts each input pixel only once. */
INLINE void add_adjacent_taps(int size, int stride, bool is_signed, vec *sums,
                              const uint8_t *const *inputs, int64_t channel, const float *weights,
                              int64_t channels) {
    vec w[MOST_TAPS];
    UNROLLED for (int tap = 0; tap < size; tap++) w[tap] = load(weights + tap * channels);
    UNROLLED for (int i = 0; i < (PIXELS - 1) * stride + size; i++) {
        const vec x = in_order(load_bytes_as_floats(inputs[i] + channel, is_signed));
        UNROLLED for (int tap = 0; tap < size; tap++) {
            const int p = (i - tap) / stride;
            if (i >= tap && (i - tap) % stride == 0 && p < PIXELS)
                sums[p] = accumulate(sums[p], x, w[tap]);
        }
    }
}

/* `size` and `stride` are the line's own, or zero for any. */
INLINE void slide(int size, int stride, bool is_signed, const tbi_int8_line *line) {
    const tbi_int8_line l = *line;
    for (int64_t pixel = 0; pixel < l.pixels; pixel += PIXELS) {
        for (int64_t next = 0; next < l.channels; next += LANES) {
            const int64_t channel = tbi_min(next, l.channels - LANES);
            const uint8_t *const *inputs = l.inputs + pixel * l.stride;
            const float *weights = l.weights + channel;
            vec sums[PIXELS];
            EACH_PIXEL sums[p] = splat(0);
            for (int64_t i = 0; i < l.lines;
                 i++, inputs += l.span, weights += l.size * l.channels) {
                if (size)
                    add_adjacent_taps(size, stride, is_signed, sums, inputs, channel, weights,
                                      l.channels);
                for (int64_t tap = 0; !size && tap < l.size; tap++) {
                    const vec w = load(weights + tap * l.channels);
                    EACH_PIXEL {
                        const uint8_t *input = inputs[p * l.stride + tap * l.dilation] + channel;
                        sums[p] = accumulate(sums[p], load_bytes_as_floats(input, is_signed), w);
                    }
                }
            }
            EACH_PIXEL store(l.sums + (pixel + p) * l.pitch + channel, sums[p]);
        }
    }
}

INLINE void slide_any(bool is_signed, const tbi_int8_line *line) {
    const int64_t size = line->dilation == 1 ? line->size : 0;
    if (size == 3 && line->stride == 1)
        slide(3, 1, is_signed, line);
    else if (size == 3 && line->stride == 2)
        slide(3, 2, is_signed, line);
    else if (size == 5 && line->stride == 1)
        slide(5, 1, is_signed, line);
    else
        slide(0, 0, is_signed, line);
}

KERNEL void depthwise(const tbi_int8_line *line) {
    if (line->is_signed)
        slide_any(true, line);
    else
        slide_any(false, line);
}
