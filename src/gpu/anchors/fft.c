/* The FFT (graph/fft.h): a launch for each pass. The number of lines may be open, but not that of
 * the points, which decides the stages. */
#include "graph/fft.h"

#include <math.h>

#include "gpu/anchors/anchors.h"
#include "graph/builder/shorthand.h"

enum {
    POINTS_EACH = 8,    /* of a thread, which is also the widest radix */
    MOST_EACH = 16,     /* where the device has few threads */
    USUAL_BLOCK = 1024, /* points, where columns are short */
    MOST_ROWS = 64,     /* of turns: a stage has at most two for each bit of the length */
    SIDE_BY_SIDE = 8    /* columns, so that a pass of a long transform reads whole sectors */
};

typedef struct pass {
    int64_t size, span; /* a size of zero only untangles the bins */
    int64_t table;      /* where the turns of its stages start among the roots */
    int from, to;       /* buffers; `from` is -1 for the operand */
} pass;

/* The most points that a block can hold. */
static int64_t capacity_of(const tbi_target *target, tb_dtype dtype) {
    const int64_t slots = tbi_gpu_shared_bytes(target) / (2 * tbi_gpu_size_of(dtype));
    const int64_t held = (int64_t)MOST_EACH * tbi_gpu_threads(target, 512);
    return tbi_max(tbi_min((slots - 1) * 16 / 17, held), TBI_LARGEST_RADIX);
}

static tbi_fft_passes passes_for(const tbi_target *target, tb_dtype dtype, int64_t points) {
    const int64_t capacity = capacity_of(target, dtype);
    return tbi_fft_passes_of(
        points, points <= capacity ? points : tbi_max(capacity / SIDE_BY_SIDE, TBI_LARGEST_RADIX));
}

/* A stage's turns lie far apart among the roots, so each stage gets a copy that a warp can read at
 * once. For each power of two r under its radix, that has the turns by r * j / (span * radix). */
static void pack(const tbi_target *target, tb_graph *g, tbi_attr *attr, tb_value *operands) {
    tbi_pack_fft(g, attr, operands);
    const tb_value roots = operands[TBI_ROOTS];
    const int64_t turn = dim(g, roots, 0);
    if (!tbi_building(g))
        return;
    const tbi_fft_passes passes =
        passes_for(target, dtype_of(g, roots), turn / (1 + attr->fft.real));
    tb_value rows[MOST_ROWS] = {roots};
    int count = 1;
    for (int i = 0; i < passes.count; i++) {
        for (int64_t span = 1, radix; span < passes.sizes[i]; span *= radix) {
            radix = tbi_fft_radix(passes.sizes[i] / span, POINTS_EACH);
            for (int64_t r = 1; r < radix; r *= 2)
                rows[count++] = tbi_slice(g, roots, 0, 0, span, r * turn / (span * radix));
        }
    }
    operands[TBI_ROOTS] = tbi_concat(g, dtype_of(g, roots), count, rows, 0);
}

static void define_input(tbi_gpu_source *s, const pass *p, int64_t lines, int64_t points) {
    tbi_view x = {{3, {lines, points, 2}}, {2 * points, 2, 1}, 0};
    if (p->from < 0) {
        x = s->kernel->operands[TBI_DATA].view;
        tbi_gpu_operand(s, "x", TBI_DATA);
    } else {
        tbi_gpu_buffer(s, "x", p->from, 0, false);
    }
    const int64_t axis = x.shape.rank - 2;
    const tbi_view starts = tbi_view_leading(&x, axis);
    tbi_gpu_map(s, "line_at", &starts);
    bool paired = x.strides[axis] == 2 && x.strides[axis + 1] == 1 && x.offset % 2 == 0;
    for (int i = 0; i < starts.shape.rank; i++)
        paired &= starts.strides[i] % 2 == 0;
    tbi_gpu_define(s, "PAIRED", paired);
    /* Steps past 2 come from other axes, whose sizes may vary. */
    tbi_gpu_define_size_if(s, x.strides[axis] > 2, "POINT_STEP", x.strides[axis]);
    tbi_gpu_define_size_if(s, x.strides[axis + 1] > 2, "PART_STEP", x.strides[axis + 1]);
}

/* Moves `table` on to that of the next pass. */
static void define_stages(tbi_gpu_source *s, int64_t size, int64_t *table) {
    tbi_gpu_print(s, "#define STAGES%s", size == 1 ? " STAGE(1, 1, 0, RADIX_1)" : "");
    for (int64_t span = 1, radix; span < size; span *= radix) {
        radix = tbi_fft_radix(size / span, POINTS_EACH);
        tbi_gpu_print(s, " STAGE(%d, %d, %" PRId64 ", RADIX_%s)", (int)radix, (int)span, *table,
                      radix % 2 ? "ODD" : tbi_gpu_format(s, "%d", (int)radix));
        for (int64_t r = 1; r < radix; r *= 2)
            *table += span;
    }
    tbi_gpu_print(s, "\n");
}

static tb_status launch(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel,
                        pass *p) {
    const tbi_node *node = kernel->anchor;
    const bool real = node->attr.fft.real, inverse = node->attr.fft.inverse;
    const int64_t axis = node->shape.rank - 2, points = tbi_fft_points(node);
    const int64_t lines = tbi_shape_span(&node->shape, 0, axis);
    const bool tapered = p->from < 0 && kernel->operand_count > TBI_TAPER;
    const int64_t size = tbi_max(p->size, 1), room = capacity_of(target, node->dtype) / size;
    const int64_t batch = tbi_power_below(
        tbi_min(tbi_max(USUAL_BLOCK / size, size < points ? SIDE_BY_SIDE : 1), room));
    const int threads =
        tbi_gpu_threads(target, tbi_min(tbi_power_above(batch * size / POINTS_EACH), 512));
    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, p->size ? "fft" : "fft_bins");
    tbi_gpu_open(&s);
    tbi_gpu_define_real(&s, node->dtype);
    define_input(&s, p, lines, points);
    tbi_gpu_operand(&s, "roots", TBI_ROOTS);
    if (tapered)
        tbi_gpu_operand(&s, "taper", TBI_TAPER);
    tbi_gpu_buffer(&s, "result", p->to, 0, true);
    tbi_gpu_define_size(&s, "LINES", lines);
    tbi_gpu_print(&s, "#define SCALE %s\n#define ROOT_OF_HALF %s\n",
                  tbi_gpu_literal(&s, node->dtype, (tbi_scalar){.f = node->attr.fft.scale}),
                  tbi_gpu_literal(&s, node->dtype, (tbi_scalar){.f = M_SQRT1_2}));
    define_stages(&s, p->size, &p->table);
    TBI_GPU_DEFINE(&s, {"POINTS", points}, {"TURN", points * (real ? 2 : 1)}, {"SIZE", p->size},
                   {"SPAN", p->span}, {"BATCH", batch}, {"LAST", p->to == kernel->result},
                   {"INVERSE", inverse}, {"TO_BINS", real && !inverse},
                   {"FROM_BINS", real && inverse}, {"TAPERED", tapered});
    const int64_t blocks = p->size ? tbi_ceil_div(lines * (points / size), batch)
                                   : tbi_ceil_div(lines * (points / 2 + 1), threads);
    return tbi_gpu_launch(&s, "kernels/fft.cl", blocks, threads);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const int64_t points = tbi_fft_points(node);
    const int64_t lines = tbi_shape_span(&node->shape, 0, node->shape.rank - 2);
    tbi_fft_passes passes = passes_for(target, node->dtype, points);
    if (passes.count > 1 && node->attr.fft.real && !node->attr.fft.inverse)
        passes.sizes[passes.count++] = 0;
    pass p = {.span = 1, .table = points * (1 + node->attr.fft.real), .to = -1};
    for (int i = 0; i < passes.count; i++, p.span *= p.size) {
        const bool last = i == passes.count - 1;
        p.size = passes.sizes[i];
        p.from = p.to;
        p.to = last
                   ? kernel->result
                   : tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, node->dtype, 2 * lines * points);
        TBI_TRY(launch(target, plan, kernel, &p));
    }
    return TB_OK;
}

/* It has no epilogue. Spectrograms are usually stored transposed, which a block of one line does
 * far more slowly than a kernel for transposes. */
const tbi_impl tbi_gpu_fft = {"fft", OP_FFT, false, tbi_gpu_streaming_cost, pack, emit};
