/* The ops that are algorithms of their own, each in its plainest form and in double. */
#include <math.h>
#include <stdlib.h>

#include "base/ints.h"
#include "graph/detection.h"
#include "graph/fft.h"
#include "graph/reference/ops.h"

static void put_real(const tbi_reference_task *task, int64_t index, double x) {
    put(task, index, (tbi_scalar){.f = x});
}

/* Non-maximum suppression */

typedef struct candidate {
    double score, low[2], high[2];
    int64_t index;
} candidate;

/* From the best down. A NaN is the best. */
static int compare_candidates(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->score == b->score || (isnan(a->score) && isnan(b->score)))
        return (a->index > b->index) - (a->index < b->index);
    return a->score > b->score || isnan(a->score) ? -1 : 1;
}

static void read_box(const tbi_reference_task *task, int64_t box, candidate *c) {
    const int64_t form = task->node->attr.nms.form;
    for (int i = 0; i < 2; i++) {
        const double a = get(&task->in[TBI_BOXES], 4 * box + i).f;
        const double b = get(&task->in[TBI_BOXES], 4 * box + 2 + i).f;
        const bool swapped = form == TBI_ANY_CORNERS && b < a;
        c->low[i] = form == TBI_CENTRE_AND_SIZE ? a - b / 2 : swapped ? b : a;
        c->high[i] = form == TBI_CENTRE_AND_SIZE ? a + b / 2 : swapped ? a : b;
    }
}

static double intersection_over_union(const candidate *a, const candidate *b) {
    double common = 1, of_a = 1, of_b = 1;
    for (int i = 0; i < 2; i++) {
        common *= fmax(fmin(a->high[i], b->high[i]) - fmax(a->low[i], b->low[i]), 0);
        of_a *= a->high[i] - a->low[i];
        of_b *= b->high[i] - b->low[i];
    }
    return common / (of_a + of_b - common);
}

void tbi_reference_nms(const tbi_reference_task *task) {
    const tbi_node *scores = task->in[TBI_DATA].node;
    const int64_t last = scores->shape.rank - 1, room = scores->shape.dims[last];
    const int64_t length = tbi_min(get(&task->in[TBI_BOX_COUNT], 0).i, room);
    const int64_t limit = task->node->shape.dims[last] - 1;
    const double most = get(&task->in[TBI_IOU_THRESHOLD], 0).f;
    const bool filters = task->node->input_count > TBI_SCORE_THRESHOLD;
    candidate *all = TBI_NEW(task->arena, candidate, room);
    for (int64_t list = 0; all && list < scores->count / room; list++) {
        int64_t count = 0, kept = 0;
        for (int64_t i = 0; i < length; i++) {
            all[count] = (candidate){get(&task->in[TBI_DATA], list * room + i).f, .index = i};
            read_box(task, list * room + i, &all[count]);
            count += !filters || all[count].score > get(&task->in[TBI_SCORE_THRESHOLD], 0).f;
        }
        qsort(all, (size_t)count, sizeof *all, compare_candidates);
        for (int64_t i = 0; i < count && kept < limit; i++) {
            bool stays = true;
            for (int64_t j = 0; stays && j < kept; j++) {
                const double ratio = intersection_over_union(&all[j], &all[i]);
                stays = !((scores->dtype == TB_F32 ? (float)ratio : ratio) > most);
                leave_if_overdue(task->escape);
            }
            if (stays)
                all[kept++] = all[i];
        }
        for (int64_t i = 0; i <= limit; i++)
            put(task, list * (limit + 1) + i,
                (tbi_scalar){.i = i == limit ? kept
                                  : i < kept ? all[i].index
                                             : -1});
    }
}

/* Regions of interest */

static double greater_or_nan(double a, double b) {
    return a > b || isnan(a) ? a : b;
}

/* `first` is the place of the channel in the picture's first pixel. */
static double pool_bin(const tbi_reference_task *task, int64_t first, const tbi_bin_side *down,
                       const tbi_bin_side *across) {
    const tbi_operand *x = &task->in[TBI_DATA];
    const int64_t width = x->node->shape.dims[2], channels = x->node->shape.dims[3];
    double sum = 0, greatest = -INFINITY, inside = 0;
    for (int64_t i = 0; i < down->count * across->count; i++) {
        const tbi_point_taps rows = tbi_taps_of_point(down, i / across->count);
        const tbi_point_taps columns = tbi_taps_of_point(across, i % across->count);
        for (int r = 0; r < rows.count; r++) {
            for (int c = 0; c < columns.count; c++) {
                const double term =
                    rows.weight[r] * columns.weight[c] *
                    get(x, first + (rows.at[r] * width + columns.at[c]) * channels).f;
                sum += term;
                greatest = greater_or_nan(greatest, term);
            }
        }
        inside += rows.count && columns.count;
        leave_if_overdue(task->escape);
    }
    const double points = fmax(down->points * across->points, 1);
    if (task->node->attr.roi.mode == TBI_ROI_ALIGN)
        return sum / points;
    return inside < points ? greater_or_nan(greatest, 0) : greatest;
}

void tbi_reference_roi(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    const tbi_roi_geometry g = tbi_roi_geometry_of(node, &task->in[TBI_DATA].node->shape);
    const int64_t height = node->shape.dims[1], width = node->shape.dims[2];
    const int64_t channels = node->shape.dims[3];
    for (int64_t bin = 0; bin < node->count / channels; bin++) {
        const int64_t number = bin / width / height;
        double box[4];
        for (int i = 0; i < 4; i++)
            box[i] = get(&task->in[TBI_BOXES], 4 * number + i).f;
        const tbi_bin_side down = tbi_bin_side_of(&g, box, 0, bin / width % height);
        const tbi_bin_side across = tbi_bin_side_of(&g, box, 1, bin % width);
        const int64_t first =
            tbi_first_pixel(&g, get(&task->in[TBI_PICTURES], number).i) * channels;
        for (int64_t c = 0; c < channels; c++)
            put_real(task, bin * channels + c,
                     g.pictures ? pool_bin(task, first + c, &down, &across) : 0);
    }
}

/* Fourier transforms */

typedef struct number {
    double re, im;
} number;

/* Cooley and Tukey's recursion over `count` numbers that lie `step` apart. `roots` has the turns of
 * the whole length, which is `count * step`. */
/* NOLINTNEXTLINE(misc-no-recursion): once for each prime factor */
static void transform(tbi_reference_exit *escape, const number *roots, const number *in,
                      int64_t count, int64_t step, number *out) {
    if (count == 1) {
        *out = *in;
        return;
    }
    const int64_t radix = tbi_fft_radix(count, 2), part = count / radix;
    for (int64_t r = 0; r < radix; r++)
        transform(escape, roots, in + r * step, part, step * radix, out + r * part);
    for (int64_t k = 0; k < part; k++) {
        number sums[TBI_LARGEST_RADIX] = {{0}};
        for (int64_t i = 0; i < radix * radix; i++) {
            const int64_t q = i / radix, r = i % radix;
            const number z = out[r * part + k], w = roots[r * (q * part + k) % count * step];
            sums[q].re += z.re * w.re - z.im * w.im;
            sums[q].im += z.re * w.im + z.im * w.re;
        }
        for (int64_t q = 0; q < radix; q++)
            out[q * part + k] = sums[q];
        leave_if_overdue(escape);
    }
}

/* Element `t` of a line as a transform of `count` complex numbers reads it. */
static number fft_input(const tbi_reference_task *task, int64_t line, int64_t t, int64_t count) {
    const tbi_operand *x = &task->in[TBI_DATA];
    const bool real = task->node->attr.fft.real;
    if (real && !task->node->attr.fft.inverse)
        return (number){get(x, line * count + t).f, 0};
    const int64_t given = x->node->shape.dims[x->node->shape.rank - 2];
    const int64_t at = 2 * (line * given + (t < given ? t : count - t));
    const double im = real && 2 * t % count == 0 ? 0 : get(x, at + 1).f;
    return (number){get(x, at).f, t < given ? im : -im};
}

void tbi_reference_fft(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    const bool inverse = node->attr.fft.inverse, real = node->attr.fft.real;
    const int64_t count = tbi_fft_points(node) * (real ? 2 : 1);
    const int64_t results = 2 * node->shape.dims[node->shape.rank - 2];
    number *roots = TBI_NEW(task->arena, number, 3 * count);
    if (!roots)
        return;
    number *in = roots + count, *out = in + count;
    for (int64_t t = 0; t < count; t++) {
        const double angle = (inverse ? 2 : -2) * M_PI * (double)t / (double)count;
        roots[t] = (number){cos(angle), sin(angle)};
        leave_if_overdue(task->escape);
    }
    for (int64_t line = 0; line < node->count / results; line++) {
        for (int64_t t = 0; t < count; t++)
            in[t] = fft_input(task, line, t, count);
        transform(task->escape, roots, in, count, 1, out);
        for (int64_t i = 0; i < results; i++) {
            const double y = real && inverse ? out[i].re : i % 2 ? out[i / 2].im : out[i / 2].re;
            put_real(task, line * results + i, y * node->attr.fft.scale);
        }
    }
}

/* Matrices */

/* Brings the row with the largest entry in column `k` up to row `k`. The row that it displaces
 * changes its sign, which keeps the determinant. */
static void choose_pivot(double *a, int64_t rows, int64_t width, int64_t k) {
    int64_t best = k;
    for (int64_t i = k + 1; i < rows; i++)
        if (fabs(a[i * width + k]) > fabs(a[best * width + k]) || isnan(a[i * width + k]))
            best = i;
    for (int64_t c = k; best != k && c < width; c++) {
        const double displaced = a[k * width + c];
        a[k * width + c] = a[best * width + c];
        a[best * width + c] = -displaced;
    }
}

void tbi_reference_solve(const tbi_reference_task *task) {
    const int64_t *dims = task->in[TBI_DATA].node->shape.dims, rows = dims[1], width = dims[2];
    double *a = TBI_NEW(task->arena, double, (size_t)(rows * width));
    for (int64_t matrix = 0; a && matrix < dims[0]; matrix++) {
        for (int64_t i = 0; i < rows * width; i++)
            a[i] = get(&task->in[TBI_DATA], matrix * rows * width + i).f;
        for (int64_t k = 0; k < rows && !task->node->attr.solve.triangular; k++) {
            choose_pivot(a, rows, width, k);
            for (int64_t i = k + 1; i < rows && a[k * width + k] != 0; i++) {
                const double share = a[i * width + k] / a[k * width + k];
                for (int64_t c = k + 1; c < width; c++)
                    a[i * width + c] -= share * a[k * width + c];
                leave_if_overdue(task->escape);
            }
        }
        for (int64_t k = rows - 1; k >= 0; k--) {
            const int64_t first = (matrix * rows + k) * (1 + width - rows);
            put_real(task, first, a[k * width + k]);
            for (int64_t c = rows; c < width; c++) {
                for (int64_t j = k + 1; j < rows; j++)
                    a[k * width + c] -= a[k * width + j] * a[j * width + c];
                put_real(task, first + 1 + c - rows, a[k * width + c] /= a[k * width + k]);
            }
        }
    }
}

void tbi_reference_grouped_matmul(const tbi_reference_task *task) {
    const tbi_node *node = task->node;
    const int64_t n = node->attr.matmul.n, k = node->attr.matmul.k;
    const tbi_operand *ends = &task->in[TBI_GROUP_ENDS];
    for (int64_t i = 0, group = 0; i < node->count; i++) {
        while (group < ends->node->count - 1 && get(ends, group).i <= i / n)
            group++;
        double sum = 0;
        for (int64_t j = 0; j < k; j++)
            sum += get(&task->in[TBI_DATA], i / n * k + j).f *
                   get(&task->in[TBI_WEIGHTS], (group * k + j) * n + i % n).f;
        put_real(task, i, sum);
    }
}
