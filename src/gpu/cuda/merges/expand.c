/* Merges a pointwise convolution with the depthwise one that reads it, and with the tile sums of
 * that if a pooling follows. The host side of expand.cu. */
#include <math.h>

#include "gpu/cuda/merges/matching.h"
#include "gpu/cuda/product/packing.h"
#include "gpu/cuda/product/product.h"

enum { MOST_WARPS = 8, MOST_RUNS = 24, MOST_DEPTH = 192 };

typedef struct patch {
    tbi_slide slide;
    int chunks, down, across, warps, warps_w, resident;
    bool early_taps;
} patch;

typedef struct expansion {
    tbi_gpu_product product;
    tbi_depthwise depthwise;
    const tbi_instr *link;
    /* The template applies a last ReLU and its limit itself, to the instruction `unbounded`. */
    int unbounded;
    bool rectified;
    int limit;    /* or 0 */
    double apart; /* the seconds of the depthwise convolution by itself */
    patch best;

    tbi_kernel *first; /* the product's, with `link` storing `unbounded` */
    int weights;       /* their buffer */
} expansion;

static int64_t side_of(const tbi_window *w, const patch *t, int axis) {
    int tiles = axis == 1 ? t->down : t->across,
        tile = axis == 1 ? t->slide.tile_h : t->slide.tile_w;
    return (int64_t)(tiles - 1) * tile * w->stride[axis] + tbi_slide_span(w, &t->slide, axis);
}

/* Of eight pixels: those of one warp in a row of the patch. */
static int64_t runs_of(const tbi_window *w, const patch *t) {
    return tbi_ceil_div(side_of(w, t, 2), (int64_t)8 * t->warps_w);
}

static int64_t shared_bytes(const tbi_window *w, const patch *t) {
    return (int64_t)64 * t->chunks * (side_of(w, t, 1) * 8 * runs_of(w, t) * t->warps_w + 1);
}

static int64_t patches_of(const tbi_window *w, const patch *t, int axis) {
    return tbi_ceil_div(w->out[axis], axis == 1 ? (int64_t)t->down * t->slide.tile_h
                                                : (int64_t)t->across * t->slide.tile_w);
}

static int64_t blocks_of(const tbi_window *w, const patch *t) {
    return w->batch * tbi_ceil_div(w->channels, (int64_t)32 * t->chunks) * patches_of(w, t, 1) *
           patches_of(w, t, 2);
}

/* Shares out the registers. False if it would not fit, or be too long to compile quickly. */
static bool fit(const expansion *e, patch *t) {
    const tbi_depthwise *d = &e->depthwise;
    const tbi_window *w = &d->window;
    const tbi_target *target = e->product.job.target;
    const double steps = ceil((double)e->product.channels / 16), taps = (double)tbi_window_taps(w);
    const double runs = (double)runs_of(w, t), rows = (double)side_of(w, t, 1);
    const double rounds = ceil(rows * t->warps_w / t->warps), shared = (double)shared_bytes(w, t);
    const double blocks = ceil((double)blocks_of(w, t) / target->device->cores);
    const double first_registers =
        t->chunks * (8 * steps + (tbi_is_integer(e->product.dtype) ? 16 : 10)) + 6 * runs + 28 +
        fmin(rounds, ceil(16 / steps / runs) + 1) * 2 * steps * runs;
    const double slide_registers = tbi_slide_registers(d, &t->slide) +
                                   (double)tbi_slide_span(w, &t->slide, 2) + 3 * t->slide.width;
    t->early_taps = first_registers + taps * t->slide.width <= (blocks > 2 ? slide_registers : 180);
    const double registers =
        fmax(first_registers + (t->early_taps ? taps * t->slide.width : 0), slide_registers);
    if (registers > 220 || rounds * runs * t->chunks > MOST_RUNS ||
        shared > target->device->max_shared / 2.0 ||
        taps * t->slide.tile_h * t->slide.tile_w * t->slide.width > 3000)
        return false;
    t->resident = (int)fmin(fmin(blocks, floor(target->device->max_shared / (shared + 1024))),
                            floor(4 * floor(64 / ceil(registers / 8)) / t->warps));
    return true;
}

/* The constants are a least-squares fit to timings on an H100. */
static double estimate(const expansion *e, const patch *t) {
    const tbi_depthwise *d = &e->depthwise;
    const tbi_window *w = &d->window;
    const tbi_target *target = e->product.job.target;
    const double steps = ceil((double)e->product.channels / 16), runs = (double)runs_of(w, t);
    const double rows = (double)side_of(w, t, 1), rounds = ceil(rows * t->warps_w / t->warps);
    const double blocks = ceil((double)blocks_of(w, t) / target->device->cores);
    const double epilogue =
        e->product.epilogue.instructions - 2.4 - e->rectified - (e->limit > 0) / 2.0;
    const double run = 3 + steps + t->chunks * (35 + 8 * fmax(epilogue, 0));
    const double sliding = tbi_slide_instructions(d, &t->slide);
    const double sliders = ceil((double)(t->down * t->across * t->chunks) / t->slide.width);
    const double start = 216 + 2 * steps * t->chunks + 25 * runs;
    /* Clocks of a core for one block. */
    const double all_runs = rows * runs * t->warps_w;
    const double issued = (t->warps * start + all_runs * (run + 4 / runs) + sliders * sliding) / 4;
    const double loads = 8.2 * steps * (all_runs + 2 * t->chunks * t->warps);
    const double alone =
        2.1 * (start + rounds * runs * run + sliding) + (t->early_taps ? 1040 : 1320);
    const double clocks = tbi_overlapped(blocks * tbi_overlapped(1.19 * issued, loads),
                                         ceil(blocks / t->resident) * alone);
    const double bytes =
        e->product.read_bytes +
        (double)(w->batch * w->out[1] * w->out[2] * w->channels) * d->epilogue.bytes;
    return 0.2e-6 + tbi_overlapped(clocks / TBI_CLOCK, tbi_memory_seconds(target, bytes));
}

/* Channels in one load of a thread. */
static int64_t piece_of(const tbi_gpu_product *p) {
    return tbi_ceil_div(p->channels, 16) % 2 ? 4 : 8;
}

/* Whether `value` is `op` of something and a whole number up to 256, which halves hold exactly. */
static bool is_bound(const tbi_kernel *k, int value, tbi_op op, int *bound) {
    const tbi_instr *instr = &k->instrs[value];
    if (instr->op != op || !tbi_is_float(instr->dtype) || k->instrs[instr->in[1]].op != OP_CONSTANT)
        return false;
    double number = k->instrs[instr->in[1]].imm.f;
    *bound = number >= 0 && number <= 256 ? (int)number : -1;
    return *bound >= 0 && *bound == number;
}

static void find_relu(expansion *e) {
    const tbi_kernel *k = e->product.job.kernel;
    int value = e->link->in[0], limit = 0, floor = 0;
    if (is_bound(k, value, OP_MINIMUM, &limit) && limit) {
        e->limit = limit;
        value = k->instrs[value].in[0];
    }
    e->rectified = (k->instrs[value].op == OP_RELU && tbi_is_float(e->link->dtype)) ||
                   (is_bound(k, value, OP_MAXIMUM, &floor) && !floor);
    e->unbounded = e->rectified ? k->instrs[value].in[0] : value;
}

static tb_status make_expansion(const void *problem, const void *variant, tbi_step *step) {
    const expansion *e = problem;
    const tbi_gpu_product *p = &e->product;
    const patch *t = variant;
    const tbi_window *w = &e->depthwise.window;
    tbi_gpu_source s;
    tbi_cuda_begin(&s, &e->depthwise.job,
                   tbi_arena_printf(&e->product.job.plan->arena,
                                    "expand_%dx%dx%d_tiles%dx%dx%d_beside%d", t->slide.tile_h,
                                    t->slide.tile_w, t->slide.width, t->down, t->across, t->chunks,
                                    t->warps_w),
                   tbi_halves_for(p->dtype));
    tbi_gpu_open(&s);
    tbi_gpu_turn_to(&s, e->first);
    tbi_gpu_operand(&s, "activations", TBI_DATA);
    tbi_gpu_buffer(&s, "first_weights", e->weights, 0, false);
    const bool integer = tbi_is_integer(p->dtype);
    tbi_epilogue_info hidden = (integer ? tbi_study_scaled_epilogue : tbi_study_epilogue)(
        &(tbi_job){.plan = e->product.job.plan, .kernel = e->first}, p->filters, 4);
    hidden.residual = NULL;
    hidden.float_sums = integer;
    hidden.taken = e->first->instrs + (e->link - p->job.kernel->instrs);
    tbi_add_hidden_epilogue(&s, &hidden);
    tbi_gpu_turn_to(&s, e->depthwise.job.kernel);
    tbi_add_slide(&s, &e->depthwise, &t->slide);
    tbi_gpu_define_divisor(&s, tbi_has_open_side(&e->depthwise, 1), "PATCHES_H",
                           patches_of(w, t, 1));
    tbi_gpu_define_divisor(&s, tbi_has_open_side(&e->depthwise, 2), "PATCHES_W",
                           patches_of(w, t, 2));
    TBI_GPU_DEFINE(&s, {"DEPTH", p->channels}, {"INPUT_PITCH", p->pitch}, {"PIECE", piece_of(p)},
                   {"INPUT_KIND", tbi_cuda_kind(p->dtype)},
                   {"HIDDEN_KIND", tbi_cuda_kind(e->link->dtype)}, {"RECTIFIED", e->rectified},
                   {"LIMIT", e->limit}, {"WARPS_W", t->warps_w}, {"RUNS", runs_of(w, t)},
                   {"TB_MIN_BLOCKS", t->resident}, {"CHUNKS", t->chunks}, {"DOWN", t->down},
                   {"ACROSS", t->across}, {"WARPS", t->warps}, {"EARLY_TAPS", t->early_taps},
                   {"SHARED_BYTES", shared_bytes(w, t)});
    tbi_gpu_include(&s, "cuda/merges/expand.cu");
    tbi_geometry geometry = {.grid = {(uint32_t)blocks_of(w, t)},
                             .block = {32 * (uint32_t)t->warps},
                             .shared = (uint32_t)shared_bytes(w, t)};
    return tbi_gpu_make_step(&s, &geometry, step);
}

static void consider_groups(const expansion *e, patch t, tbi_variants *patches) {
    const tbi_window *w = &e->depthwise.window;
    const int64_t tiles_h = tbi_ceil_div(w->out[1], t.slide.tile_h);
    const int64_t tiles_w = tbi_ceil_div(w->out[2], t.slide.tile_w);
    for (t.down = 1; t.down <= tbi_min(tiles_h, 8); t.down++) {
        for (t.across = 1; t.across <= tbi_min(tiles_w, 16); t.across++) {
            t.warps = (int)tbi_ceil_div((int64_t)t.down * t.across * t.chunks, t.slide.width);
            for (t.warps_w = 1; t.warps <= MOST_WARPS && t.warps_w <= 4; t.warps_w++) {
                if (t.warps % t.warps_w || !fit(e, &t))
                    continue;
                t.slide.variant = (tbi_variant){make_expansion, estimate(e, &t),
                                                t.chunks + 4 * t.slide.width + 32 * t.slide.tile_h};
                tbi_offer(patches, &t.slide.variant, sizeof t);
            }
        }
    }
}

static tbi_variants list_all(const void *problem) {
    const expansion *e = problem;
    static const int heights[] = {1, 2, 4, 7, 8, 14}, widths[] = {1, 2, 4};
    tbi_variants patches = {0};
    for (int i = 0; i < 4 * TBI_COUNT(heights) * TBI_COUNT(widths); i++) {
        const tbi_slide slide = {.width = 2 << i % 2,
                                 .tile_h = heights[i / 4 / TBI_COUNT(widths)],
                                 .tile_w = widths[i / 4 % TBI_COUNT(widths)],
                                 .ahead = 1};
        if (tbi_allows_tile(&e->depthwise, &slide))
            consider_groups(e, (patch){.slide = slide, .chunks = 1 + i / 2 % 2}, &patches);
    }
    return patches;
}

static const void *sample(const void *problem, int index, tbi_arena *arena) {
    expansion e = *(const expansion *)problem;
    e.depthwise = tbi_sample_depthwise(&e.depthwise, index);
    const tbi_window *w = &e.depthwise.window;
    e.product.read_bytes =
        2.0 * (double)((w->batch * w->in[1] * w->in[2] + w->channels) * e.product.channels);
    return tbi_arena_copy(arena, &e, sizeof e);
}

static bool adapt(const void *problem, void *variant) {
    const expansion *e = problem;
    patch *t = variant;
    t->slide.variant.seconds = estimate(e, t);
    return tbi_allows_tile(&e->depthwise, &t->slide);
}

static tbi_variants list_patches(const expansion *e) {
    TBI_MENU_HOST(host, patch, TBI_DEPTHWISE_SAMPLES, sample, list_all, adapt);
    const tbi_hash first =
        TBI_FACTS(e->product.channels, llrint(100 * e->product.epilogue.instructions), e->rectified,
                  e->limit > 0);
    return tbi_list_choices(e->product.job.target, &host,
                            tbi_hash_join(first, tbi_depthwise_facts(&e->depthwise)), e);
}

static bool match(tbi_unit *unit, const tbi_kernel *first) {
    expansion e = {0};
    const tbi_gpu_product *p = &e.product;
    if (!tbi_match_product(unit, first, &e.product) || p->filters % 4 ||
        !tbi_is_half(tbi_halves_for(p->dtype)) || !tbi_is_pointwise(&p->window) ||
        p->added.blocks || p->channels > MOST_DEPTH)
        return false;
    const tbi_kernel *next = tbi_take_reader(unit);
    if (!next || !next->anchor || next->anchor->impl != &tbi_tensor_depthwise ||
        next->anchor->attr.conv.filters != p->filters ||
        !tbi_plan_constant(p->job.plan, next->operands[TBI_WEIGHTS].buffer))
        return false;
    e.depthwise = tbi_depthwise_of(tbi_job_in(unit, next));
    e.link = tbi_link_between(&p->job, next);
    /* Patches overlap, so the first kernel must leave nothing else behind. */
    if (!e.link ||
        (e.link->dtype != p->dtype && !(tbi_is_int8(p->dtype) && tbi_is_int8(e.link->dtype))) ||
        !tbi_only_instr(first, OP_STORE) || first->fault >= 0 ||
        !tbi_is_private(p->job.plan, next->operands[TBI_DATA].buffer) ||
        p->rows / e.depthwise.window.batch * p->pitch > INT32_MAX)
        return false;
    find_relu(&e);
    if (!tbi_first_choice(&p->job, list_patches(&e), &e.best, sizeof e.best))
        return false;
    e.apart = tbi_least_seconds(&p->job, tbi_list_depthwise(&e.depthwise));
    tbi_match_tile_sums(unit, &e.depthwise, &e.best.slide);
    return tbi_keep_state(unit, &e, sizeof e);
}

static double cost(const tbi_unit *unit) {
    const expansion *e = unit->state;
    return e->best.slide.variant.seconds /
           (tbi_least_seconds(&e->product.job, tbi_list_tilings(&e->product)) + e->apart);
}

static void pack(tbi_unit *unit) {
    expansion *e = unit->state;
    const tbi_kernel *first = e->product.job.kernel;
    e->first = tbi_kernel_copy(&unit->schedule->arena, first);
    if (e->first)
        e->first->instrs[e->link - first->instrs].in[0] = e->unbounded;
    e->weights = tbi_left_operand(&e->product, piece_of(&e->product));
    if (e->depthwise.tile_h)
        tbi_pack_tile_sums(unit, &e->depthwise);
}

static tb_status emit(const tbi_unit *unit) {
    const expansion *e = unit->state;
    return tbi_emit_fastest(&e->product.job, e, list_patches(e));
}

const tbi_merge tbi_expand_merge = {match, cost, pack, emit};
