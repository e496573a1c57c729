/* Reads the codes of block weights. Those of a group take `bits` steps in memory, and unpack to
 * eight steps of one code a byte, of which step s has codes 4s to 4s + 3.
 *
 *     8 bits      memory holds those very steps
 *     4 to 6      step s has its low four bits in stored step s % 4, in the high nibble if s >= 4
 *     5           its fifth bit is bit s of stored step 4
 *     6           its top bits are pair s / 2 of stored step 4 + s % 2 */

enum { GROUP_STEPS = TBI_CODE_GROUP / TBI_STEP_DEPTH, HALF_STEPS = GROUP_STEPS / 2 };
enum { FETCH_DISTANCE = 1024 };

/* Vector `v` of step `s`. */
INLINE ivec unpack_codes(int bits, const uint8_t *group, int s, int v) {
    group += v * sizeof(ivec);
    if (bits == 8)
        return load_words(group + s * TBI_STEP_BYTES);
    const uvec nibbles = (uvec)load_words(group + (s & 3) * TBI_STEP_BYTES);
    const uvec low = nibbles >> (s & 4) & 0x0f0f0f0f;
    if (bits == 4)
        return (ivec)low;
    const uvec top = (uvec)load_words(group + (bits == 5 ? 4 : 4 + (s & 1)) * TBI_STEP_BYTES);
    const int place = bits == 5 ? s : s & 6;
    const uvec moved = place < 4 ? top << (4 - place) : top >> (place - 4);
    return (ivec)(low | (moved & (bits == 5 ? 0x10101010U : 0x30303030U)));
}

/* The processor's own fetching ahead stops at each page. */
INLINE void fetch_codes(int bits, const uint8_t *group) {
    UNROLLED for (int i = 0; i < bits; i++) {
        __builtin_prefetch((const void *)((uintptr_t)group + FETCH_DISTANCE + i * TBI_STEP_BYTES));
    }
}

/* Calls `function` with the panel's bits as a constant, before its other arguments. */
#define WITH_BITS(panel, function, ...)       \
    switch ((panel)->bits) {                  \
    case 4: function(4, __VA_ARGS__); break;  \
    case 5: function(5, __VA_ARGS__); break;  \
    case 6: function(6, __VA_ARGS__); break;  \
    default: function(8, __VA_ARGS__); break; \
    }
