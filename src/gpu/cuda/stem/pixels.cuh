/* How both stems read their picture and pool their results. In between, all values are halves.
 *
 *   INPUT_KIND   of the picture
 *   QUANTIZED    zero, or the kind that HIDDEN_EPILOGUE first makes of each element
 *   FILL         what a tap outside it reads
 *   POOLED_KIND  of the pool's results */

/* One element of the picture. */
struct input_element {
    packed<INPUT_KIND, 1> stored;
    bool exists;

    DEVICE void load(const void *from, bool inside) {
        stored.load_or_fill(from, inside, QUANTIZED ? 0 : FILL);
        exists = inside;
    }

    DEVICE float value(TB_PARAMS int) const {
        float value = stored[0];
#if QUANTIZED
        float code;
        HIDDEN_EPILOGUE(0, 0, &value, nullptr, &code);
        value = exists ? widen_byte<QUANTIZED>(__float_as_uint(code), 0) : FILL;
#endif
        return value;
    }
};

constexpr bool POOLS_BYTES = size_of(POOLED_KIND) == 1;

/* Pair i of an epilogue's results, as halves of the same order. */
DEVICE word pair_to_pool(const float *taken, int i) {
    if (POOLS_BYTES)
        return raised_bytes<POOLED_KIND>(__float_as_uint(taken[i / 2]), i % 2);
    return narrow_pair<OPERAND>(taken[2 * i], taken[2 * i + 1]);
}

/* Two such pairs as four bytes again. */
DEVICE word pooled_bytes(word low, word high) {
    return __byte_perm(low, high, 0x6420) ^ (POOLED_KIND == KIND_I8 ? 0x80808080 : 0);
}
