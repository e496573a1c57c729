/* The int8 product for AVX2, which has no dot product of bytes.
 *
 * vpmaddubsw adds two products of bytes in 16 bits, and saturates where those are too few. The
 * usual kernel accepts that, and multiplies once more to widen each pair. Both ways here are exact,
 * and need little more than one multiplication for 32 products:
 *
 *   narrow   Real data and weights are mostly far smaller than their ranges. Where their energies
 *            prove it safe, vpmaddubsw's results are added in 16 bits, often over several chunks.
 *            The few other chunks are widened and multiplied the plain way.
 *   paired   A panel with many such chunks is widened to 16 bits, as is the data. Then Winograd's
 *            inner product halves the multiplications: a0 w0 + a1 w1 is (a0 + w1) (a1 + w0), less
 *            a0 a1 and w0 w1, of which one depends only on the row and one on the column. */
#include "cpu/quantized/simd/avx2_energies.h"

/* The start of a tile's workspace. The arrays follow it. */
typedef struct workspace {
    int64_t chunks; /* those that have energies */
    uint16_t *panel_energies, *strip_energies;
    /* For the paired way. Each holds the even bytes as i16, and then the odd ones. */
    ivec *weights; /* for each step of the panel */
    int32_t *data; /* for each row, `plane` steps of either kind and then the row's own term */
    int64_t plane;
    bool has_data;
    float plain_share; /* of the panel that was measured last */
} workspace;

enum { HEADER_BYTES = 64, PAIRED_STEP_BYTES = 2 * TBI_STEP_BYTES };
_Static_assert(sizeof(workspace) <= HEADER_BYTES, "the arrays would overlap it");

static int64_t paired_row_words(int64_t steps) {
    return 2 * tbi_round_up(steps, LANES) + LANES;
}

static int64_t workspace_bytes(int64_t rows, int64_t steps) {
    const int64_t energies = (1 + tbi_ceil_div(rows, TILE_ROWS)) * (steps / CHUNK_STEPS);
    return HEADER_BYTES + steps * PAIRED_STEP_BYTES +
           rows * paired_row_words(steps) * (int64_t)sizeof(int32_t) +
           energies * (int64_t)sizeof(uint16_t);
}

KERNEL void prepare(const tbi_int8_tile *t) {
    workspace *w = t->workspace;
    /* For one row, the proof would cost as much as it saves. */
    *w = (workspace){.chunks = t->rows > 1 ? t->steps / CHUNK_STEPS : 0,
                     .weights = (ivec *)((char *)w + HEADER_BYTES),
                     .plane = tbi_round_up(t->steps, LANES)};
    w->data = (int32_t *)((char *)w->weights + t->steps * PAIRED_STEP_BYTES);
    w->panel_energies = (uint16_t *)(w->data + t->rows * paired_row_words(t->steps));
    w->strip_energies = w->panel_energies + w->chunks;
    measure_strips(t, w->chunks, w->strip_energies);
}

/* The even or the odd bytes, as i16. */
INLINE ivec unsigned_halves(ivec bytes, bool odd) {
    return (ivec)_mm256_srli_epi16(odd ? (__m256i)bytes : _mm256_slli_epi16((__m256i)bytes, 8), 8);
}

INLINE ivec signed_halves(ivec bytes, bool odd) {
    return (ivec)_mm256_srai_epi16(odd ? (__m256i)bytes : _mm256_slli_epi16((__m256i)bytes, 8), 8);
}

/* These wrap, and keep a sum in its register: the compiler's own choice costs moves and spills. */
#define ADD_HALVES(sum, x) __asm__ volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(x))
#define ADD_WORDS(sum, x) __asm__ volatile("vpaddd %1, %0, %0" : "+x"(sum) : "x"(x))

/* A panel, and the sums of a strip with it. */
typedef struct panel_run {
    const int8_t *weights;
    ivec starts[VECTORS];
    int32_t *sums;
    int64_t width; /* of the tile's sums */
} panel_run;

/* The narrow way */

typedef ivec strip_sums[TILE_ROWS][VECTORS];

INLINE void narrow_step(int rows, strip_sums halves, const uint8_t *data, int64_t pitch,
                        const int8_t *weights) {
    ivec w[VECTORS];
    EACH_VECTOR w[v] = words_in_order(load_words(weights + v * sizeof(ivec)));
    EACH_ROW {
        const ivec x = splat_word(data + r * pitch);
        EACH_VECTOR ADD_HALVES(halves[r][v], byte_pairs(x, w[v]));
    }
}

INLINE void plain_steps(int rows, strip_sums sums, const uint8_t *data, int64_t pitch,
                        const int8_t *weights, int64_t steps) {
    for (; steps > 0; steps--, data += TBI_STEP_DEPTH, weights += TBI_STEP_BYTES) {
        UNROLLED for (int odd = 0; odd < 2; odd++) {
            ivec w[VECTORS];
            OPAQUE(data);
            OPAQUE(weights);
            EACH_VECTOR w[v] = signed_halves(load_words(weights + v * sizeof(ivec)), odd);
            EACH_ROW {
                const ivec x = unsigned_halves(splat_word(data + r * pitch), odd);
                EACH_VECTOR ADD_WORDS(sums[r][v], half_pairs(x, w[v]));
            }
        }
    }
}

INLINE void move_halves(int rows, strip_sums sums, strip_sums halves) {
    static const int16_t constants[2 * LANES] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    const int16_t *ones = constants;
    OPAQUE(ones); /* hoisted, they would push a sum out of its register */
    EACH_ROW EACH_VECTOR {
        ADD_WORDS(sums[r][v], half_pairs(halves[r][v], load_words(ones)));
        halves[r][v] = words_in_order((ivec){0});
    }
}

INLINE void narrow_strip(int rows, const tbi_int8_tile *t, const panel_run *p, int64_t row,
                         const uint16_t *energies) {
    const workspace *w = t->workspace;
    const int64_t pitch = t->pitch, chunks = w->chunks;
    const uint16_t *panel_energies = w->panel_energies;
    const uint8_t *data = t->data + row * pitch;
    const int8_t *weights = p->weights;
    strip_sums sums, halves; /* the second has two i16 for each sum, not yet added to it */
    EACH_ROW EACH_VECTOR {
        sums[r][v] = p->starts[v];
        halves[r][v] = (ivec){0};
    }
    int64_t held_data = 0, held_weights = 0; /* the energies of what `halves` holds */
    for (int64_t c = 0; c < chunks; c++) {
        const int64_t of_data = energies[c], of_weights = panel_energies[c];
        if (__builtin_expect(of_data * of_weights > MOST_ENERGY, false)) {
            plain_steps(rows, sums, data, pitch, weights, CHUNK_STEPS);
        } else {
            held_data += of_data;
            held_weights += of_weights;
            if (held_data * held_weights > MOST_ENERGY) {
                move_halves(rows, sums, halves);
                held_data = of_data;
                held_weights = of_weights;
            }
            UNROLLED for (int i = 0; i < CHUNK_STEPS; i++) {
                narrow_step(rows, halves, data + i * TBI_STEP_DEPTH, pitch,
                            weights + i * TBI_STEP_BYTES);
            }
        }
        data += CHUNK_STEPS * TBI_STEP_DEPTH;
        weights += CHUNK_STEPS * TBI_STEP_BYTES;
    }
    move_halves(rows, sums, halves);
    plain_steps(rows, sums, data, pitch, weights, t->steps - chunks * CHUNK_STEPS);
    int32_t *out = p->sums + row * p->width;
    const int64_t width = p->width;
    EACH_ROW EACH_VECTOR store_words(out + r * width + v * LANES, sums[r][v]);
}

KERNEL void multiply_narrow(const tbi_int8_tile *t, const panel_run *p) {
    const workspace *w = t->workspace;
    const uint16_t *energies = w->strip_energies;
    int64_t row = 0;
    for (; row + TILE_ROWS <= t->rows; row += TILE_ROWS, energies += w->chunks)
        narrow_strip(TILE_ROWS, t, p, row, energies);
    for (; row < t->rows; row++)
        narrow_strip(1, t, p, row, energies);
}

/* The paired way */

KERNEL void pair_data(const tbi_int8_tile *tile, workspace *w) {
    const tbi_int8_tile t = *tile;
    const int64_t plane = w->plane;
    int32_t *out = w->data;
    for (int64_t row = 0; row < t.rows; row++, out += paired_row_words(t.steps)) {
        const uint8_t *data = t.data + row * t.pitch;
        ivec term = {0};
        for (int64_t s = 0; s < t.steps; s += LANES, data += sizeof(ivec)) {
            const ivec bytes = t.steps - s >= LANES
                                   ? load_words(data)
                                   : (ivec)load_part((const float *)data, t.steps - s);
            const ivec even = unsigned_halves(bytes, false), odd = unsigned_halves(bytes, true);
            store_words(out + s, even);
            store_words(out + plane + s, odd);
            ADD_WORDS(term, half_pairs(even, odd));
        }
        UNROLLED for (int half = LANES / 2; half; half /= 2)
            ADD_WORDS(term, swap_lanes(term, half));
        out[2 * plane] = term[0];
    }
    w->has_data = true;
}

/* It takes the columns' terms from their starts. */
INLINE void pair_weights(panel_run *p, int64_t steps, ivec *out) {
    const int8_t *weights = p->weights;
    ivec terms[VECTORS] = {0};
    for (; steps > 0; steps--) {
        EACH_VECTOR {
            const ivec bytes = load_words(weights + v * sizeof(ivec));
            const ivec even = signed_halves(bytes, false), odd = signed_halves(bytes, true);
            out[v] = even;
            out[VECTORS + v] = odd;
            ADD_WORDS(terms[v], half_pairs(even, odd));
        }
        weights += TBI_STEP_BYTES;
        out += 2 * VECTORS;
    }
    EACH_VECTOR p->starts[v] = (ivec)((uvec)p->starts[v] - (uvec)terms[v]);
}

INLINE void paired_strip(int rows, const workspace *w, const panel_run *p, int64_t steps,
                         int64_t row) {
    const int64_t pitch = paired_row_words(steps), plane = w->plane, width = p->width;
    const int32_t *data = w->data + row * pitch;
    const ivec *weights = w->weights;
    strip_sums sums;
    EACH_ROW EACH_VECTOR {
        sums[r][v] = (ivec)((uvec)p->starts[v] - (uvec)splat_word(data + r * pitch + 2 * plane));
    }
    /* A row's products are added during the next row, so that the additions need not wait. */
    ivec pending[VECTORS] = {0};
    for (const int32_t *end = data + steps; data < end; data++, weights += 2 * VECTORS) {
        ivec even[VECTORS], odd[VECTORS];
        EACH_VECTOR {
            even[v] = words_in_order(weights[v]);
            odd[v] = words_in_order(weights[VECTORS + v]);
        }
        EACH_ROW {
            const ivec x_even = splat_word(data + r * pitch);
            const ivec x_odd = splat_word(data + r * pitch + plane);
            EACH_VECTOR {
                const ivec a = words_in_order(add_halves(x_even, odd[v]));
                const ivec b = words_in_order(add_halves(x_odd, even[v]));
                ADD_WORDS(sums[(r + rows - 1) % rows][v], pending[v]);
                pending[v] = words_in_order(half_pairs(a, b));
            }
        }
    }
    EACH_VECTOR ADD_WORDS(sums[rows - 1][v], pending[v]);
    int32_t *out = p->sums + row * width;
    EACH_ROW EACH_VECTOR store_words(out + r * width + v * LANES, sums[r][v]);
}

KERNEL void multiply_paired(const tbi_int8_tile *t, panel_run p) {
    if (!((workspace *)t->workspace)->has_data)
        pair_data(t, t->workspace);
    const workspace w = *(workspace *)t->workspace;
    const int64_t rows = t->rows, steps = t->steps;
    pair_weights(&p, steps, w.weights);
    int64_t row = 0;
    for (; row + TILE_ROWS <= rows; row += TILE_ROWS)
        paired_strip(TILE_ROWS, &w, &p, steps, row);
    for (; row < rows; row++)
        paired_strip(1, &w, &p, steps, row);
}

/* The share of its steps that the narrow way would take the plain way, by a few strips. */
INLINE float plain_share(const tbi_int8_tile *t) {
    enum { SAMPLES = 3 };
    const workspace *w = t->workspace;
    const int64_t last = (t->rows - 1) / TILE_ROWS;
    int64_t plain = SAMPLES * (t->steps - w->chunks * CHUNK_STEPS);
    for (int i = 0; i < SAMPLES; i++) {
        const uint16_t *energies = w->strip_energies + last * i / (SAMPLES - 1) * w->chunks;
        for (int64_t c = 0; c < w->chunks; c++)
            plain += CHUNK_STEPS * ((int64_t)energies[c] * w->panel_energies[c] > MOST_ENERGY);
    }
    return (float)plain / (float)(SAMPLES * t->steps);
}

KERNEL void multiply(const tbi_int8_tile *t) {
    workspace *w = t->workspace;
    for (int64_t column = 0; column < t->panels * TBI_BYTE_PANEL; column += TBI_BYTE_PANEL) {
        panel_run p = {.weights = t->weights + column * t->steps * TBI_STEP_DEPTH,
                       .sums = t->sums + column,
                       .width = t->panels * TBI_BYTE_PANEL};
        if (t->starts)
            EACH_VECTOR p.starts[v] = load_words(t->starts + column + v * LANES);
        /* Where nearly all chunks fail, the data is the cause, and the next panel is no better. */
        if (w->plain_share < 0.75f && w->chunks) {
            measure_panel(p.weights, w->chunks, w->panel_energies);
            w->plain_share = t->rows > TILE_ROWS ? plain_share(t) : 0;
        }
        if (w->plain_share > 0.25f)
            multiply_paired(t, p);
        else
            multiply_narrow(t, &p);
    }
}
