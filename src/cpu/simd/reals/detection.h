/* The inner loops of top-k, NMS and RoiAlign. */

typedef real_bits real_mask __attribute__((vector_size(sizeof(reals))));

INLINE reals load_reals(const real *from) {
    reals x;
    memcpy(&x, from, sizeof x);
    return x;
}

/* The or of all lanes, whose bits are in their low words. */
INLINE uint32_t join_lanes(real_mask mask) {
    uint64_t words[sizeof mask / 8], all = 0;
    memcpy(words, &mask, sizeof mask);
    UNROLLED for (size_t i = 0; i < sizeof mask / 8; i++) all |= words[i];
    return (uint32_t)(all | all >> 32);
}

KERNEL int64_t skip_within(const void *x, int64_t count, double low, double high,
                           uint32_t *outside) {
    const real least = (real)low, most = (real)high;
    real_mask lane_bits = {0};
    UNROLLED for (int l = 0; l < REAL_LANES; l++) lane_bits[l] = (real_bits)1 << l;
    int64_t done = 0;
    for (; done + TBI_SCAN_BLOCK <= count; done += TBI_SCAN_BLOCK) {
        real_mask found = {0};
        /* The processor's own prefetching stops at the end of each page. */
        UNROLLED for (size_t line = 0; line < TBI_SCAN_BLOCK * sizeof(real); line += 64) {
            __builtin_prefetch((const void *)((uintptr_t)((const real *)x + done) + line + 2048));
        }
        UNROLLED for (int i = 0; i < TBI_SCAN_BLOCK; i += REAL_LANES) {
            const reals v = load_reals((const real *)x + done + i);
            found |= ~((real_mask)(v >= least) & (real_mask)(v <= most)) & lane_bits << i;
        }
        const uint32_t bits = join_lanes(found);
        if (bits) {
            *outside = bits;
            break;
        }
    }
    return done;
}

INLINE real lesser_real(real a, real b) {
    return a < b ? a : b;
}

INLINE real greater_real(real a, real b) {
    return a > b ? a : b;
}

/* A NaN among a box's corners makes its area one, and then it overlaps nothing. The unused places
 * of the last block rely on that. */
KERNEL bool keep_box(tbi_kept_boxes *kept, const void *box, int64_t step) {
    real own[5], (*blocks)[5][TBI_BOX_BLOCK] = kept->blocks;
    UNROLLED for (int i = 0; i < 2; i++) {
        const real a = ((const real *)box)[i * step], b = ((const real *)box)[(2 + i) * step];
        const bool swapped = kept->form == TBI_ANY_CORNERS && b < a;
        own[i] = kept->form == TBI_CENTRE_AND_SIZE ? a - b / 2 : swapped ? b : a;
        own[2 + i] = kept->form == TBI_CENTRE_AND_SIZE ? a + b / 2 : swapped ? a : b;
    }
    const real left = own[0], top = own[1], right = own[2], bottom = own[3];
    const real area = own[4] = (right - left) * (bottom - top), most = (real)kept->iou_threshold;
    for (int64_t b = 0; b * TBI_BOX_BLOCK < kept->count; b++) {
        real ratios[TBI_BOX_BLOCK], (*other)[TBI_BOX_BLOCK] = blocks[b];
#pragma omp simd
        for (int i = 0; i < TBI_BOX_BLOCK; i++) {
            /* Written so that each step is one instruction, with no branch. */
            const real x = greater_real(other[0][i], left), y = greater_real(other[1][i], top);
            const real common = (greater_real(lesser_real(other[2][i], right), x) - x) *
                                (greater_real(lesser_real(other[3][i], bottom), y) - y);
            ratios[i] = common / (other[4][i] + area - common);
        }
        real_mask overlaps = {0};
        UNROLLED for (int i = 0; i < TBI_BOX_BLOCK; i += REAL_LANES) {
            overlaps |= (real_mask)(load_reals(ratios + i) > most);
        }
        if (join_lanes(overlaps))
            return false;
    }
    const int64_t block = kept->count / TBI_BOX_BLOCK, lane = kept->count++ % TBI_BOX_BLOCK;
    if (!lane)
        memset(blocks[block], 0xff, sizeof blocks[block]); /* NaNs */
    UNROLLED for (int i = 0; i < 5; i++) blocks[block][i][lane] = own[i];
    return true;
}

KERNEL void blend_pixels(int64_t channels, void *totals, int taps, const void *const *pixels,
                         const double *weights, bool greatest) {
    real *out = totals;
    for (int t = 0; greatest && t < taps; t++) {
        const real *in = pixels[t], weight = (real)weights[t];
#pragma omp simd
        for (int64_t c = 0; c < channels; c++) {
            const real term = weight * in[c];
            out[c] = ((term > out[c]) | (term != term)) ? term : out[c];
        }
    }
    if (greatest)
        return;
    const real *a = pixels[0], *b = pixels[1], *c = pixels[2], *d = pixels[3];
    const real wa = (real)weights[0], wb = (real)weights[1], wc = (real)weights[2],
               wd = (real)weights[3];
#pragma omp simd
    for (int64_t i = 0; i < channels; i++)
        out[i] += wa * a[i] + wb * b[i] + wc * c[i] + wd * d[i];
}
