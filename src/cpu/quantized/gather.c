#include "cpu/quantized/gather.h"

#include <string.h>

#include "base/ints.h"

typedef uint8_t piece __attribute__((vector_size(TBI_GATHER_SLACK), aligned(1), may_alias));

/* Neighbouring pixels of one output line, and a run of `taps` taps of each one's window that lie
 * side by side in an input line. */
typedef struct tap_run {
    const uint8_t *line; /* NULL if it is padding */
    int64_t x;           /* of the first pixel's first tap */
    int64_t pixels, taps;
} tap_run;

/* For a pixel near either end of the line. */
static void copy_clipped(const tbi_byte_rows *rows, const tap_run *run, int64_t x, uint8_t *to) {
    const int64_t channels = rows->window.channels, first = tbi_max(-x, 0);
    const int64_t end = run->line ? tbi_min(rows->window.in[2] - x, run->taps) : 0;
    if (end - first < run->taps)
        memset(to, rows->fill, (size_t)(run->taps * channels));
    if (first < end)
        memcpy(to + first * channels, run->line + (x + first) * rows->steps.spatial[2],
               (size_t)((end - first) * channels));
}

static inline void copy_pieces(uint8_t *to, int64_t pitch, const uint8_t *from, int64_t step,
                               int64_t count, int64_t pieces) {
    for (int64_t i = 0; i < count; i++)
        for (int64_t j = 0; j < pieces; j++)
            ((piece *)(to + i * pitch))[j] = ((const piece *)(from + i * step))[j];
}

/* Runs are often a few bytes, so most are copied in whole pieces, as far as the line allows. What
 * that writes too much, the next run overwrites. */
static void copy_run(const tbi_byte_rows *rows, const tap_run *run, uint8_t *to, int64_t pitch) {
    const tbi_window *w = &rows->window;
    const int64_t step = rows->steps.spatial[2], stride = w->stride[2];
    const int64_t pieces = tbi_ceil_div(run->taps * w->channels, sizeof(piece));
    const int64_t last = (w->in[2] - 1) * step + w->channels - pieces * (int64_t)sizeof(piece);
    int64_t first = 0, end = run->pixels;
    for (; first < end && (run->x + first * stride < 0 || !run->line || step <= 0); first++)
        copy_clipped(rows, run, run->x + first * stride, to + first * pitch);
    while (first < end && (run->x + (end - 1) * stride) * step > last)
        end--;
    if (first < end) {
        const uint8_t *from = run->line + (run->x + first * stride) * step;
        if (pieces == 1)
            copy_pieces(to + first * pitch, pitch, from, stride * step, end - first, 1);
        else if (pieces == 2)
            copy_pieces(to + first * pitch, pitch, from, stride * step, end - first, 2);
        else
            for (int64_t i = first; i < end; i++, from += stride * step)
                memcpy(to + i * pitch, from, (size_t)(run->taps * w->channels));
    }
    for (; end < run->pixels; end++)
        copy_clipped(rows, run, run->x + end * stride, to + end * pitch);
}

static void gather_windows(const tbi_byte_rows *rows, const uint8_t *data, int64_t row, int64_t end,
                           uint8_t *to, int64_t pitch) {
    const tbi_window *w = &rows->window;
    const int64_t *step = rows->steps.spatial;
    tap_run run = {.taps = w->dilation[2] == 1 && step[2] == w->channels ? w->size[2] : 1};
    for (; row < end; row += run.pixels, to += run.pixels * pitch) {
        const int64_t line = row / w->out[2], pixel = row % w->out[2], plane = line / w->out[1];
        const int64_t image = plane / w->out[0] * rows->steps.batch;
        const int64_t top = line % w->out[1] * w->stride[1] - w->pad[1];
        int64_t z = plane % w->out[0] * w->stride[0] - w->pad[0];
        uint8_t *at = to;
        run.pixels = tbi_min(end - row, w->out[2] - pixel);
        for (int64_t i = 0; i < w->size[0]; i++, z += w->dilation[0]) {
            for (int64_t j = 0, y = top; j < w->size[1]; j++, y += w->dilation[1]) {
                const bool inside = z >= 0 && z < w->in[0] && y >= 0 && y < w->in[1];
                run.line = inside ? data + image + z * step[0] + y * step[1] : NULL;
                for (int64_t k = 0; k < w->size[2]; k += run.taps, at += run.taps * w->channels) {
                    run.x = pixel * w->stride[2] - w->pad[2] + k * w->dilation[2];
                    copy_run(rows, &run, at, pitch);
                }
            }
        }
    }
}

void tbi_gather_rows(const tbi_byte_rows *rows, const uint8_t *data, int64_t first, int64_t count,
                     uint8_t *to, int64_t pitch) {
    if (!rows->places)
        gather_windows(rows, data, first, first + count, to, pitch);
    for (int64_t i = 0; rows->places && i < count; i++) {
        const int64_t at = rows->places->shape.rank > 1 ? tbi_view_at(rows->places, first + i)
                                                        : (first + i) * rows->places->strides[0];
        memcpy(to + i * pitch, data + at, (size_t)rows->depth);
    }
    for (int64_t i = 0; rows->flips && i < count * pitch; i += sizeof(piece))
        *(piece *)(to + i) ^= 0x80;
}
