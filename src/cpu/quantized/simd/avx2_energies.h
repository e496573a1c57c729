/* Proves where the sums of an int8 product fit 16 bits, by Cauchy and Schwarz's inequality. With
 * the *energy* of some numbers as the sum of their squares, the square of a sum of products is at
 * most the product of both sides' energies. That holds for every part of the sum too, so nothing
 * saturates or wraps on the way.
 *
 * Energies are kept for each *chunk* of four steps. One stands for a strip of rows or for a panel,
 * and is the greatest over all the 16-bit sums that the chunk goes into. */

enum { TILE_ROWS = 3, CHUNK_STEPS = 4 };
/* Energies are of quartered data and of halved weights, both rounded up, so that they fit 16 bits.
 */
enum { MOST_ENERGY = INT16_MAX * INT16_MAX / (4 * 4 * 2 * 2) };

INLINE __m256i halved(__m256i bytes) {
    return _mm256_avg_epu8(bytes, _mm256_setzero_si256());
}

/* The energies of two chunks of a row, in each word of their half of the vector. A word has one for
 * the first two bytes of each step and one for the last two, since those are summed apart. */
INLINE __m256i data_energies(__m256i bytes) {
    const __m256i quarters = halved(halved(bytes));
    __m256i sums = _mm256_maddubs_epi16(quarters, quarters);
    sums = _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0x4e));
    return _mm256_add_epi16(sums, _mm256_shuffle_epi32(sums, 0xb1));
}

INLINE void measure_strips(const tbi_int8_tile *t, int64_t chunks, uint16_t *out) {
    for (int64_t row = 0; row < t->rows; row += TILE_ROWS, out += chunks) {
        const uint8_t *data[TILE_ROWS];
        for (int r = 0; r < TILE_ROWS; r++)
            data[r] = t->data + tbi_min(row + r, t->rows - 1) * t->pitch;
        for (int64_t c = 0; c < chunks; c += 2) {
            const int64_t next = tbi_min(c + 1, chunks - 1);
            __m256i most = _mm256_setzero_si256();
            UNROLLED for (int r = 0; r < TILE_ROWS; r++) {
                const __m128i *from = (const __m128i *)data[r];
                const __m256i bytes = next > c
                                          ? (__m256i)load_words(from + c)
                                          : _mm256_broadcastsi128_si256(_mm_loadu_si128(from + c));
                most = _mm256_max_epu16(most, data_energies(bytes));
            }
            most = _mm256_max_epu16(most, _mm256_srli_epi32(most, 16));
            out[c] = (uint16_t)_mm256_extract_epi16(most, 0);
            out[next] = (uint16_t)_mm256_extract_epi16(most, 8);
        }
    }
}

INLINE void measure_panel(const int8_t *weights, int64_t chunks, uint16_t *out) {
    for (int64_t c = 0; c < chunks; c++) {
        __m256i sums[VECTORS] = {0};
        UNROLLED for (int i = 0; i < CHUNK_STEPS * VECTORS; i++, weights += sizeof(ivec)) {
            const __m256i halves = halved(_mm256_abs_epi8((__m256i)load_words(weights)));
            sums[i % VECTORS] =
                _mm256_add_epi16(sums[i % VECTORS], _mm256_maddubs_epi16(halves, halves));
        }
        const __m256i both = _mm256_max_epu16(sums[0], sums[1]);
        const __m128i most =
            _mm_max_epu16(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
        out[c] = (uint16_t)~_mm_cvtsi128_si32(_mm_minpos_epu16(~most));
    }
}
