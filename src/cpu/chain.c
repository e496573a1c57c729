/* Chains, the CPU's merge: kernels that each read the one before run band by band, so that what
 * passes between them stays in L2 and never exists whole. A pointwise convolution, a depthwise one
 * and another pointwise one are the usual chain. */
#include <string.h>

#include "base/ints.h"
#include "base/thread_pool.h"
#include "cpu/anchors/anchors.h"
#include "cpu/caches.h"
#include "cpu/quantized/quantized.h"
#include "plan/merge.h"

enum { MAX_LINKS = 6, MAX_ARGS = 96 };

/* A step whose result is a matrix, of which it can compute any run of rows. With a window, the rows
 * are pixels and come in whole lines. */
typedef struct chain_link {
    int64_t columns; /* of the result */
    bool has_window; /* if not, each row needs only the same row of the link before */
    tbi_window window;
    tbi_host_band run;
    const void *state;
    int arg_count;
    const int *slots; /* for each of the step's arguments: the chain's, or one of these two */
    /* Its band of the result, in a worker's scratch; the last link has none. */
    int64_t offset, row_bytes;
} chain_link;

enum { BAND_BEFORE = -1, BAND_AFTER = -2 };

/* The last link's rows are cut into images, and each image into bands of whole lines. */
typedef struct chain_step {
    int count;
    chain_link links[MAX_LINKS];
    int64_t images, lines, line_rows, bands;
    tbi_scratch scratch;
} chain_step;

/* Bytes at the start of a worker's scratch, before the bands. */
enum { HEADER_BYTES = 256 };

/* Running. The links are ordinary steps: each is handed the address at which its operand or result
 * would start if it existed whole, and touches only the rows that a band holds. */

typedef struct row_range {
    int64_t first, end;
} row_range;

_Static_assert(MAX_LINKS * sizeof(row_range) <= HEADER_BYTES, "the header holds the ranges");

static int64_t clamped(int64_t x, int64_t most) {
    return tbi_min(tbi_max(x, 0), most);
}

static row_range needed_for(const chain_link *link, row_range result) {
    const tbi_window *w = &link->window;
    if (!link->has_window || result.first == result.end)
        return result;
    int64_t line = result.first / w->out[2], lines = (result.end - result.first) / w->out[2];
    int64_t image = line / w->out[1] * w->in[1], top = line % w->out[1] * w->stride[1] - w->pad[1];
    int64_t bottom = top + (lines - 1) * w->stride[1] + (w->size[1] - 1) * w->dilation[1] + 1;
    return (row_range){(image + clamped(top, w->in[1])) * w->in[2],
                       (image + clamped(bottom, w->in[1])) * w->in[2]};
}

/* Makes a band start at `needed`, keeping the rows that it has. Returns those still to compute. */
static row_range slide(char *band, int64_t row_bytes, row_range *held, row_range needed) {
    if (needed.first == needed.end)
        return needed;
    int64_t kept = needed.first < held->first ? 0 : tbi_max(held->end - needed.first, 0);
    if (kept)
        memmove(band, band + (needed.first - held->first) * row_bytes, (size_t)(kept * row_bytes));
    *held = (row_range){needed.first, tbi_max(needed.end, needed.first + kept)};
    return (row_range){needed.first + kept, held->end};
}

static void *origin_of(const chain_link *link, const char *part, row_range held) {
    return (void *)((uintptr_t)part + (uintptr_t)(link->offset - held.first * link->row_bytes));
}

static void run_band(const void *context, int64_t task, int worker) {
    const tbi_step_run *run = context;
    const chain_step *chain = run->state;
    char *part = tbi_scratch_part(&chain->scratch, run->args, worker);
    row_range *held = (row_range *)part, missing[MAX_LINKS];
    int64_t image = task / chain->bands * chain->lines, band = task % chain->bands;
    missing[chain->count - 1] =
        (row_range){(image + chain->lines * band / chain->bands) * chain->line_rows,
                    (image + chain->lines * (band + 1) / chain->bands) * chain->line_rows};
    for (int i = chain->count - 2; i >= 0; i--) {
        const chain_link *link = &chain->links[i];
        missing[i] = slide(part + link->offset, link->row_bytes, &held[i],
                           needed_for(link + 1, missing[i + 1]));
    }
    for (int i = 0; i < chain->count; i++) {
        const chain_link *link = &chain->links[i];
        void *args[MAX_ARGS];
        for (int j = 0; j < link->arg_count; j++) {
            int slot = link->slots[j], owner = i - (slot == BAND_BEFORE);
            args[j] =
                slot >= 0 ? run->args[slot] : origin_of(&chain->links[owner], part, held[owner]);
        }
        if (missing[i].first < missing[i].end)
            link->run(link->state, args, worker, missing[i].first, missing[i].end, link->columns);
    }
}

static void run_chain(const void *state, void *const *args, int threads) {
    const chain_step *chain = state;
    threads = (int)tbi_min(threads, chain->scratch.threads);
    for (int i = 0; i < threads; i++)
        memset(tbi_scratch_part(&chain->scratch, args, i), 0, MAX_LINKS * sizeof(row_range));
    tbi_parallel(threads, chain->images * chain->bands, run_band, &(tbi_step_run){state, args});
}

/* Choosing the chains that keep the most bytes out of memory, and building their steps */

enum { LEAST_BAND_ROWS = 24, BANDS_PER_THREAD = 4, SCRATCH_AND_FAULT_ARGS = 4 };

/* A kernel that can run in bands. */
typedef struct candidate {
    const tbi_kernel *kernel;
    int64_t columns; /* of the result; zero if any will do */
    int64_t input_columns;
    bool has_window;
    tbi_window window;
    /* The best way to chain the kernels up to this one: its saving, and its last chain's length. */
    double saving;
    int length;
} candidate;

static bool has_one_matrix(const tbi_kernel *matmul) {
    const tbi_view *panels = &matmul->operands[TBI_WEIGHTS].view;
    bool one = true;
    for (int i = 0; i < panels->shape.rank - 3; i++)
        one &= panels->shape.dims[i] == 1 || panels->strides[i] == 0;
    return one;
}

/* False unless the kernel's step will have a `run_band`. */
static bool examine(const tbi_kernel *kernel, candidate *c) {
    *c = (candidate){.kernel = kernel};
    if (!kernel->anchor)
        return kernel->length == 1;
    const tbi_impl *impl = kernel->anchor->impl;
    const tbi_attr *attr = &kernel->anchor->attr;
    if (impl == &tbi_cpu_matmul || impl == &tbi_cpu_int8_matmul) {
        c->columns = attr->matmul.n;
        c->input_columns = attr->matmul.k;
        return has_one_matrix(kernel);
    }
    const bool is_product = impl == &tbi_cpu_conv || impl == &tbi_cpu_int8_conv;
    if (!is_product && impl != &tbi_cpu_depthwise && impl != &tbi_cpu_int8_depthwise &&
        impl != &tbi_cpu_grouped && impl != &tbi_cpu_pool)
        return false;
    const tbi_window *w = &c->window;
    c->window = impl == &tbi_cpu_conv   ? tbi_stored_window(attr)
                : impl == &tbi_cpu_pool ? attr->pool.window
                                        : attr->conv.window;
    c->columns = is_product ? attr->conv.filters : w->channels;
    c->input_columns = w->channels;
    c->has_window = !is_product || !tbi_is_pointwise(w);
    return !c->has_window || (w->in[0] == 1 && w->out[0] == 1);
}

/* The buffer that the kernel stores to, if that is all it does and one access reads it; else NULL.
 * A link computes some rows twice and some never, so it must have no other effect. */
static const tbi_buffer *handed_on(const tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_instr *store = tbi_only_instr(kernel, OP_STORE);
    const tbi_access *stored = store ? tbi_access_of(kernel, store) : NULL;
    return stored && kernel->fault < 0 && tbi_is_whole(plan, stored) &&
                   tbi_is_private(plan, stored->buffer)
               ? &plan->buffers.items[stored->buffer]
               : NULL;
}

/* Takes the kernel that reads the result of `before`, and says whether it can be the next link. */
static bool take_link(tbi_unit *unit, const candidate *before, candidate *next) {
    const tbi_plan *plan = unit->schedule->plan;
    const tbi_kernel *kernel = handed_on(plan, before->kernel) ? tbi_take_reader(unit) : NULL;
    return kernel && examine(kernel, next) && next->input_columns &&
           (!before->columns || before->columns == next->input_columns) &&
           tbi_store_to(before->kernel, kernel->operands[TBI_DATA].buffer) &&
           tbi_is_whole(plan, &kernel->operands[TBI_DATA]);
}

/* Bytes that every band reads. Narrow weights are read as wide as the input. */
static int64_t weight_bytes(const tbi_plan *plan, const tbi_kernel *kernel) {
    if (kernel->operand_count <= TBI_WEIGHTS)
        return 0;
    return plan->buffers.items[kernel->operands[TBI_WEIGHTS].buffer].count *
           (int64_t)tb_dtype_size(plan->buffers.items[kernel->operands[TBI_DATA].buffer].dtype);
}

/* An upper bound for the kernel's step. */
static int args_of(const tbi_kernel *kernel) {
    int args = kernel->operand_count + kernel->access_count + SCRATCH_AND_FAULT_ARGS;
    for (int i = 0; i < kernel->instr_count; i++)
        args += kernel->instrs[i].op == OP_PARAM;
    return args;
}

/* Lays out the bands for `lines` lines of the last link, and returns their bytes; -1 if the links
 * disagree about lines. */
static int64_t place_bands(chain_step *chain, int64_t lines) {
    int64_t rows = lines * chain->line_rows, bytes = HEADER_BYTES;
    const tbi_window *later = NULL;
    for (int i = chain->count - 1; i >= 0; i--) {
        chain_link *link = &chain->links[i];
        const tbi_window *w = &link->window;
        link->offset = bytes;
        bytes += tbi_round_up(rows * link->row_bytes, 64);
        if (!link->has_window)
            continue;
        if (later && (later->in[1] != w->out[1] || later->in[2] != w->out[2]))
            return -1;
        later = w;
        lines = (rows / w->out[2] - 1) * w->stride[1] + (w->size[1] - 1) * w->dilation[1] + 1;
        rows = tbi_min(lines, w->in[1]) * w->in[2];
    }
    return bytes;
}

/* Describes `count` kernels as a chain. False if their bands do not fit the cache. */
static bool lay_out(const tbi_schedule *s, const candidate *links, int count, chain_step *chain) {
    const int64_t cache = tbi_l2_bytes(), threads = s->target->threads;
    *chain = (chain_step){.count = count, .images = 1, .line_rows = 1};
    chain->lines = links[count - 1].kernel->outer / links[count - 1].columns;
    int64_t weights = 0;
    for (int i = 0; i < count; i++) {
        chain_link *link = &chain->links[i];
        const tbi_window *w = &link->window;
        link->window = links[i].window;
        link->has_window = links[i].has_window;
        link->columns = i + 1 < count ? links[i + 1].input_columns : links[i].columns;
        if (i + 1 < count)
            link->row_bytes =
                link->columns * (int64_t)tb_dtype_size(handed_on(s->plan, links[i].kernel)->dtype);
        weights += weight_bytes(s->plan, links[i].kernel);
        if (link->has_window) {
            chain->images = w->batch;
            chain->lines = w->out[1];
            chain->line_rows = w->out[2];
        }
    }
    /* Weights may spill to the next level, as long as each serves enough rows. */
    int64_t room = cache * 3 / 4 - tbi_min(weights, cache / 4);
    int64_t least =
        tbi_max(tbi_min(tbi_ceil_div(LEAST_BAND_ROWS, chain->line_rows), chain->lines), 1);
    int64_t lines = least, bytes = place_bands(chain, least);
    if (weights > cache || bytes < 0 || bytes > room)
        return false;
    /* But taller bands must not push them out, nor count on all of a cache whose sets small pages
     * fill unevenly. */
    room = tbi_min(cache * 3 / 4 - weights, cache / 2);
    for (int64_t more = chain->lines; more; more /= 2)
        while (lines + more <= chain->lines && place_bands(chain, lines + more) <= room)
            lines += more;
    int64_t wanted = threads > 1 ? (int64_t)BANDS_PER_THREAD * threads : 1;
    chain->bands = tbi_max(tbi_ceil_div(chain->lines, lines), tbi_ceil_div(wanted, chain->images));
    if (chain->images < wanted)
        chain->bands = tbi_round_up(chain->bands, threads);
    chain->bands = tbi_max(tbi_min(chain->bands, chain->lines / least), 1);
    chain->scratch.bytes = place_bands(chain, tbi_ceil_div(chain->lines, chain->bands));
    return chain->images * chain->bands >= wanted / 2;
}

/* What fits the cache anyway gains nothing, and each link costs a little. */
static int64_t saving_after(const tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_buffer *buffer = handed_on(plan, kernel);
    return buffer ? tbi_buffer_bytes(buffer) - tbi_l2_bytes() : 0;
}

static void choose_up_to(const tbi_schedule *s, candidate *run, int last) {
    candidate *c = &run[last];
    c->saving = c[-1].saving;
    c->length = 1;
    double saved = 0;
    int args = args_of(c->kernel);
    for (int first = last - 1; first >= 0 && last - first < MAX_LINKS; first--) {
        saved += (double)saving_after(s->plan, run[first].kernel);
        args += args_of(run[first].kernel);
        double saving = saved + (first ? run[first - 1].saving : 0);
        chain_step chain;
        if (saving > c->saving && args < MAX_ARGS &&
            lay_out(s, run + first, last - first + 1, &chain)) {
            c->saving = saving;
            c->length = last - first + 1;
        }
    }
}

/* The longest chain from here may spoil a better one after it. So this finds the best way to cut
 * all the kernels that follow into chains, by dynamic programming, and keeps the first of those. */
static bool match(tbi_unit *unit, const tbi_kernel *first) {
    candidate run[TBI_MAX_PARTS + 1];
    if (saving_after(unit->schedule->plan, first) <= 0 || !examine(first, run))
        return false;
    run[0].length = 1;
    int last = 0;
    while (take_link(unit, &run[last], &run[last + 1]))
        choose_up_to(unit->schedule, run, ++last);
    while (run[last].length <= last)
        last -= run[last].length;
    unit->count = last + 1;
    chain_step chain;
    return last && lay_out(unit->schedule, run, unit->count, &chain) &&
           tbi_keep_state(unit, &chain, sizeof chain);
}

static const int *slots_of(tbi_draft *draft, const tbi_step *step, int before, int after) {
    int *slots = TBI_NEW(&draft->plan->arena, int, step->arg_count);
    for (int i = 0; slots && i < step->arg_count; i++) {
        int index = step->args[i].index;
        slots[i] = step->args[i].kind == TBI_STEP_PARAM ? tbi_param_slot(draft, index)
                   : index == before                    ? BAND_BEFORE
                   : index == after                     ? BAND_AFTER
                                                        : tbi_buffer_slot(draft, index);
    }
    return slots;
}

/* Each link is emitted as an ordinary step, which the chain then takes out of the plan. */
static tb_status emit(const tbi_unit *unit) {
    const tbi_target *target = unit->schedule->target;
    tbi_plan *plan = unit->schedule->plan;
    chain_step chain = *(const chain_step *)unit->state;
    tbi_draft draft = {.plan = plan};
    const char *name = NULL;
    for (int i = 0, before = -1; i < chain.count; i++) {
        TBI_TRY(target->backend->emit(target, plan, unit->parts[i]->kernel));
        const tbi_step *step = &plan->steps.items[--plan->steps.count];
        const int after =
            i + 1 < chain.count ? unit->parts[i + 1]->kernel->operands[TBI_DATA].buffer : -1;
        chain.links[i].run = step->run_band;
        chain.links[i].state = step->state;
        chain.links[i].arg_count = step->arg_count;
        chain.links[i].slots = slots_of(&draft, step, before, after);
        name = name ? tbi_arena_printf(&plan->arena, "%s_%s", name, step->name) : step->name;
        before = after;
    }
    chain.scratch = tbi_scratch_for(&draft, target->threads, chain.scratch.bytes);
    return tbi_draft_finish(&draft, name, run_chain, &chain, sizeof chain);
}

const tbi_merge tbi_cpu_chain = {.match = match, .emit = emit};
