/* Chooses the chains that keep the most bytes out of memory, and builds their steps. */
#include <stdlib.h>

#include "base/ints.h"
#include "cpu/caches.h"
#include "cpu/chain/chain.h"

enum { MAX_CHAIN_ARGS = 96, LEAST_BAND_ROWS = 24, BANDS_PER_THREAD = 4 };

typedef struct candidate {
    tbi_banded banded;
    int input;       /* the buffer from the step before, if the two can be linked; else -1 */
    int64_t weights; /* bytes that every band reads */
    /* The best choice for the steps up to this one: its saving, and its last chain's length. */
    double saving;
    int length;
} candidate;

typedef struct planner {
    tbi_plan *plan;
    int threads;
    int64_t cache;
    candidate *steps;
    int *uses; /* for each buffer: the accesses that name it */
} planner;

static int64_t bytes_of(const planner *p, int buffer) {
    const tbi_buffer *b = &p->plan->buffers.items[buffer];
    return b->count * (int64_t)tb_dtype_size(b->dtype);
}

static void count_uses(planner *p) {
    for (int i = 0; i < p->plan->kernels.count; i++) {
        const tbi_kernel *k = &p->plan->kernels.items[i];
        for (int j = 0; j < k->access_count; j++)
            if (k->accesses[j].buffer >= 0)
                p->uses[k->accesses[j].buffer]++;
        for (int j = 0; k->anchor && j < k->anchor->input_count; j++)
            p->uses[k->operands[j].buffer]++;
        if (k->result >= 0)
            p->uses[k->result]++;
    }
}

static bool is_whole(const planner *p, const tbi_access *access) {
    return tbi_view_is_dense(&access->view) &&
           tbi_shape_count(&access->view.shape) == p->plan->buffers.items[access->buffer].count;
}

/* Rows are computed twice or not at all, so the buffer must be the kernel's only effect. */
static bool only_fills(const planner *p, const tbi_kernel *k, int buffer) {
    int stores = 0;
    for (const tbi_instr *instr = k->instrs; instr < k->instrs + k->instr_count; instr++) {
        if (instr->op != OP_STORE)
            continue;
        const tbi_access *access = &k->accesses[instr->access];
        if (access->buffer != buffer || !is_whole(p, access))
            return false;
        stores++;
    }
    return stores == 1 && k->fault < 0;
}

static void examine(planner *p, int index) {
    const tbi_step *step = &p->plan->steps.items[index];
    const tbi_kernel *k = &p->plan->kernels.items[index];
    candidate *c = &p->steps[index];
    c->input = -1;
    if (step->arg_count > TBI_MAX_KERNEL_BUFFERS ||
        !(tbi_product_in_bands(step, &c->banded) || tbi_line_walk_in_bands(step, &c->banded) ||
          tbi_elementwise_in_bands(step, &c->banded)))
        return;
    const tbi_window *w = c->banded.window;
    if (w && (w->in[0] > 1 || w->out[0] > 1))
        c->banded.run = NULL;
    if (!c->banded.run || !c->banded.input_columns)
        return;
    if (k->anchor->input_count > 1) /* narrow weights are read as wide as the input */
        c->weights = p->plan->buffers.items[k->operands[1].buffer].count *
                     (int64_t)tb_dtype_size(p->plan->buffers.items[k->operands[0].buffer].dtype);
    int buffer = k->operands[0].buffer;
    const tbi_banded *before = index ? &c[-1].banded : NULL;
    if (before && before->run && (!before->columns || before->columns == c->banded.input_columns) &&
        p->plan->buffers.items[buffer].kind == TBI_BUFFER_SCRATCH && p->uses[buffer] == 2 &&
        is_whole(p, &k->operands[0]) && only_fills(p, k - 1, buffer))
        c->input = buffer;
}

/* Lays out the bands for `lines` lines of the last link, and returns their bytes; -1 if the links
 * disagree about lines. */
static int64_t place_bands(tbi_chain *chain, int64_t lines) {
    int64_t rows = lines * chain->line_rows, bytes = TBI_CHAIN_HEADER;
    const tbi_window *later = NULL;
    for (int i = chain->count - 1; i >= 0; i--) {
        tbi_link *link = &chain->links[i];
        const tbi_window *w = link->banded.window;
        link->offset = bytes;
        bytes += tbi_round_up(rows * link->row_bytes, 64);
        if (!w)
            continue;
        if (later && (later->in[1] != w->out[1] || later->in[2] != w->out[2]))
            return -1;
        later = w;
        lines = (rows / w->out[2] - 1) * w->stride[1] + (w->size[1] - 1) * w->dilation[1] + 1;
        rows = tbi_min(lines, w->in[1]) * w->in[2];
    }
    return bytes;
}

/* Describes the steps from `first` on as a chain. False if their bands do not fit the cache. */
static bool lay_out(const planner *p, int first, int count, tbi_chain *chain) {
    const candidate *steps = p->steps + first;
    const tbi_node *last = p->plan->kernels.items[first + count - 1].anchor;
    *chain = (tbi_chain){.count = count, .images = 1, .line_rows = 1};
    chain->lines = last->count / steps[count - 1].banded.columns;
    int64_t weights = 0;
    for (int i = 0; i < count; i++) {
        tbi_link *link = &chain->links[i];
        const tbi_window *w = steps[i].banded.window;
        link->banded = steps[i].banded;
        weights += steps[i].weights;
        if (i + 1 < count) {
            tb_dtype dtype = p->plan->buffers.items[steps[i + 1].input].dtype;
            link->banded.columns = steps[i + 1].banded.input_columns;
            link->row_bytes = link->banded.columns * (int64_t)tb_dtype_size(dtype);
        }
        if (w) {
            chain->images = w->batch;
            chain->lines = w->out[1];
            chain->line_rows = w->out[2];
        }
    }
    /* Weights may spill to the next level, as long as each serves enough rows. */
    int64_t room = p->cache * 3 / 4 - tbi_min(weights, p->cache / 4);
    int64_t least =
        tbi_max(tbi_min(tbi_ceil_div(LEAST_BAND_ROWS, chain->line_rows), chain->lines), 1);
    int64_t lines = least, bytes = place_bands(chain, least);
    if (weights > p->cache || bytes < 0 || bytes > room)
        return false;
    /* But taller bands must not push them out, nor count on all of a cache whose sets small pages
     * fill unevenly. */
    room = tbi_min(p->cache * 3 / 4 - weights, p->cache / 2);
    for (int64_t more = chain->lines; more; more /= 2)
        while (lines + more <= chain->lines && place_bands(chain, lines + more) <= room)
            lines += more;
    int64_t wanted = p->threads > 1 ? (int64_t)BANDS_PER_THREAD * p->threads : 1;
    chain->bands = tbi_max(tbi_ceil_div(chain->lines, lines), tbi_ceil_div(wanted, chain->images));
    if (chain->images < wanted)
        chain->bands = tbi_round_up(chain->bands, p->threads);
    chain->bands = tbi_max(tbi_min(chain->bands, chain->lines / least), 1);
    chain->scratch.bytes = place_bands(chain, tbi_ceil_div(chain->lines, chain->bands));
    return chain->images * chain->bands >= wanted / 2;
}

/* What fits the cache anyway gains nothing, and each link costs a little. */
static void choose_up_to(planner *p, int index) {
    candidate *c = &p->steps[index];
    c->saving = index ? c[-1].saving : 0;
    c->length = 1;
    double saved = 0;
    int args = p->plan->steps.items[index].arg_count;
    for (int first = index - 1; index - first < TBI_MAX_LINKS && p->steps[first + 1].input >= 0;
         first--) {
        saved += (double)(bytes_of(p, p->steps[first + 1].input) - p->cache);
        args += p->plan->steps.items[first].arg_count;
        double saving = saved + (first ? p->steps[first - 1].saving : 0);
        tbi_chain chain;
        if (saving > c->saving && args < MAX_CHAIN_ARGS &&
            lay_out(p, first, index - first + 1, &chain)) {
            c->saving = saving;
            c->length = index - first + 1;
        }
    }
}

static const int *slots_of(tbi_draft *draft, const tbi_step *step, int before, int after) {
    int *slots = TBI_NEW(&draft->plan->arena, int, step->arg_count);
    for (int i = 0; slots && i < step->arg_count; i++) {
        int index = step->args[i].index;
        slots[i] = step->args[i].kind == TBI_STEP_PARAM ? tbi_param_slot(draft, index)
                   : index == before                    ? TBI_BAND_BEFORE
                   : index == after                     ? TBI_BAND_AFTER
                                                        : tbi_buffer_slot(draft, index);
    }
    return slots;
}

/* Turns the step `first` into the chain that starts with it. */
static void build(const planner *p, int first, int count) {
    tbi_arena *arena = &p->plan->arena;
    tbi_step *steps = p->plan->steps.items + first, merged = steps[0];
    tbi_draft draft = {.plan = p->plan};
    tbi_chain chain;
    lay_out(p, first, count, &chain);
    for (int i = 0; i < count && !arena->failed; i++) {
        int before = i ? p->steps[first + i].input : -1;
        int after = i + 1 < count ? p->steps[first + i + 1].input : -1;
        chain.links[i].state = steps[i].state;
        chain.links[i].arg_count = steps[i].arg_count;
        chain.links[i].slots = slots_of(&draft, &steps[i], before, after);
        if (!i)
            continue;
        bool both = *merged.label && *steps[i].label;
        merged.name = tbi_arena_printf(arena, "%s_%s", merged.name, steps[i].name);
        merged.label =
            tbi_arena_printf(arena, "%s%s%s", merged.label, both ? ", " : "", steps[i].label);
        merged.flops += steps[i].flops;
        merged.bytes += steps[i].bytes - 2 * (double)bytes_of(p, before);
    }
    chain.scratch = tbi_scratch_for(&draft, p->threads, chain.scratch.bytes);
    merged.run = tbi_run_chain;
    merged.state = tbi_arena_copy(arena, &chain, sizeof chain);
    merged.args = draft.args.items;
    merged.arg_count = draft.args.count;
    steps[0] = merged;
    for (int i = 1; i < count; i++)
        steps[i].run = NULL;
}

static void form(planner *p) {
    tbi_plan *plan = p->plan;
    int count = plan->steps.count;
    count_uses(p);
    for (int i = 0; i < count; i++) {
        examine(p, i);
        choose_up_to(p, i);
    }
    for (int last = count - 1; last >= 0; last -= p->steps[last].length)
        if (p->steps[last].length > 1)
            build(p, last + 1 - p->steps[last].length, p->steps[last].length);
    plan->steps.count = 0;
    for (int i = 0; i < count; i++)
        if (plan->steps.items[i].run)
            plan->steps.items[plan->steps.count++] = plan->steps.items[i];
}

tb_status tbi_form_chains(const tbi_target *target, tbi_plan *plan) {
    if (plan->steps.count < 2 || target->no_fusion)
        return TB_OK;
    planner p = {plan, target->threads, tbi_l2_bytes(),
                 calloc((size_t)plan->steps.count, sizeof *p.steps),
                 calloc((size_t)plan->buffers.count, sizeof *p.uses)};
    bool allocated = p.steps && p.uses;
    if (allocated)
        form(&p);
    free(p.steps);
    free(p.uses);
    return allocated && !plan->arena.failed ? TB_OK : tbi_out_of_memory();
}
