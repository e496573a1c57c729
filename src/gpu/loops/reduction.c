/* Loops with reductions. They run as passes over `length`: a pass feeds the reductions whose
 * operands need only those of earlier passes, and makes the stores that have become possible. */
#include "gpu/loops/loops.h"

/* The most elements of a load that a thread keeps in registers from pass to pass. */
enum { MOST_KEPT = 32 };

#define TOTALS_PARAMETER ", TB_PRIVATE all_totals *totals"

typedef struct reduction {
    const tbi_kernel *kernel;
    int64_t outer, inner;
    int level[TBI_MAX_INSTRS]; /* the first pass that can read each value */
    int levels, passes;        /* a pass for each level of reductions, and one if stores follow */
    int width;                 /* along `inner`, or along `length` if that is 1 */
    bool fixed_length;         /* also where other sizes are open */
    /* Vectors along `length` and groups of independent reductions, as the shape is chosen for them:
     * where they are open, the tops of their ranges. */
    int64_t vectors, groups;
    int across, team, threads; /* threads along `inner`, along `length`, and in a block */
    int64_t steps;             /* vectors that a thread has in flight */
    int64_t splits;            /* blocks along `length`; if several, each pass is a launch */
    int partials[TBI_MAX_INSTRS];
} reduction;

static void find_levels(reduction *r) {
    for (int i = 0; i < r->kernel->instr_count; i++) {
        const tbi_instr *instr = &r->kernel->instrs[i];
        for (int j = 0; j < 3; j++)
            if (instr->in[j] >= 0)
                r->level[i] = (int)tbi_max(r->level[i], r->level[instr->in[j]]);
        r->level[i] += instr->op == OP_REDUCE;
        r->levels = (int)tbi_max(r->levels, r->level[i]);
        if (instr->op == OP_STORE && !instr->reduced)
            r->passes = (int)tbi_max(r->passes, r->level[i] + 1);
    }
    r->passes = (int)tbi_max(r->passes, r->levels);
}

static int kept_lanes(const reduction *r) {
    return r->inner > 1 ? r->width : 1;
}

static int64_t vectors_of(const reduction *r) {
    return r->inner == 1 ? r->kernel->length / r->width : r->kernel->length;
}

static int64_t groups_of(const reduction *r) {
    return r->outer * r->inner / kept_lanes(r);
}

static int64_t blocks_for(const reduction *r, int64_t groups) {
    return tbi_ceil_div(groups, r->threads / r->team);
}

/* Whether the loop reads a weight for each place along `length`, as a layer norm does. */
static bool has_weights_along(const tbi_plan *plan, const tbi_kernel *kernel) {
    for (const tbi_instr *instr = kernel->instrs; instr < kernel->instrs + kernel->instr_count;
         instr++) {
        if (instr->op != OP_LOAD || instr->reduced || !tbi_is_float(instr->dtype))
            continue;
        const tbi_buffer *buffer = &plan->buffers.items[tbi_access_of(kernel, instr)->buffer];
        if (buffer->kind == TBI_BUFFER_CONSTANT && buffer->count == kernel->length)
            return true;
    }
    return false;
}

static int64_t widest_total(const tbi_kernel *kernel) {
    int64_t size = 4;
    for (int i = 0; i < kernel->instr_count; i++)
        if (kernel->instrs[i].op == OP_REDUCE)
            size = tbi_max(size, tbi_gpu_size_of(kernel->instrs[i].dtype));
    return size;
}

/* The size to choose a shape for. One pass keeps nothing in registers, so its ranges can be wider.
 */
static int64_t top_of(const reduction *r, const tbi_target *target, int64_t n) {
    const int64_t top = tbi_range_top(target, n);
    const bool odd_power = top & INT64_C(0x2aaaaaaaaaaaaaaa);
    return tbi_has_open_rows(target) && r->passes == 1 && odd_power ? 2 * top : top;
}

/* A split reduction takes a buffer for the partial results of each of its totals. */
static bool has_room_for_partials(const tbi_kernel *kernel, const tbi_properties *device) {
    int buffers = kernel->access_count + 1; /* with the fault record */
    for (int i = 0; i < kernel->instr_count; i++)
        buffers += kernel->instrs[i].op == OP_REDUCE;
    return !device->max_buffers || buffers <= device->max_buffers;
}

static void choose_shape(reduction *r, const tbi_target *target, int width) {
    int64_t length = r->kernel->length, cores = target->device->cores;
    bool rows = r->inner == 1;
    r->width = tbi_power_dividing(rows ? length : r->inner, rows ? width : tbi_min(width, 8));
    /* A small kernel gains little from short vectors, and without them has fewer open sources. */
    if (rows && tbi_has_open_rows(target) && !r->fixed_length && r->width < width &&
        tbi_power_above(r->outer) * tbi_power_above(length) <= cores * 1024)
        r->width = 1;
    r->vectors = r->fixed_length ? vectors_of(r) : top_of(r, target, vectors_of(r));
    r->groups = top_of(r, target, groups_of(r));
    int64_t room = tbi_gpu_shared_bytes(target) / (kept_lanes(r) * widest_total(r->kernel));
    /* Long rows that are read several times take whole cores, so that few compete for the cache. */
    int64_t wanted = !rows || r->passes == 1 ? 256 : length > 512 * MOST_KEPT ? 1024 : 512;
    int most = tbi_gpu_threads(target, tbi_min(wanted, tbi_power_below(room)));

    /* Neighbouring threads read a cache line of a column, or two if it comes from memory, where
     * unaligned ends cost most. A small reduction has more blocks if they read only a sector. */
    int64_t sector = 2 * width / r->width;
    bool cached = r->groups * r->vectors * 32 / sector <= target->device->cache;
    int64_t across = tbi_max(r->groups / (4 * cores), (cached ? 4 : 8) * sector);
    bool small = r->groups * 2 < across * cores && r->groups * r->vectors < cores * 2048;
    across = small ? sector : tbi_power_below(across);
    across = tbi_min(across, tbi_power_above(r->inner / kept_lanes(r)));
    r->across = (int)tbi_min(tbi_min(across, 32), most);

    int64_t in_flight = tbi_min(MOST_KEPT / r->width, 8);
    int64_t each = r->passes > 1 ? in_flight : rows ? 8 : r->vectors;
    int64_t team = tbi_power_above(tbi_ceil_div(r->vectors, each));
    if (rows)
        team = tbi_max(team, tbi_min(sector, tbi_power_below(r->vectors)));
    /* More threads fill the device, but joining their results costs more beyond one warp. */
    while (r->groups * team < cores * 512 && team * (team * r->across < 32 ? 1 : 4) < r->vectors)
        team *= 2;
    r->team = (int)tbi_min(team, most / r->across);
    int64_t least = r->groups * r->team >= cores * 2048 ? 256 : 128;
    r->threads = (int)tbi_max(r->team * r->across, tbi_min(least, most));
    r->steps = tbi_ceil_div(r->vectors, r->team);
    if (r->steps > (r->passes > 1 ? tbi_min(MOST_KEPT / r->width, 16) : 8))
        r->steps = in_flight;

    /* A second launch costs about what a block needs for this many trips to memory. */
    int64_t trips = tbi_ceil_div(r->vectors, r->team * r->steps);
    int64_t fill = cores * (trips > 8 ? 1024 : 512) / r->threads;
    r->splits = 1;
    if (trips > 4 && 2 * blocks_for(r, r->groups) <= fill &&
        has_room_for_partials(r->kernel, target->device))
        r->splits = tbi_ceil_div(trips, tbi_ceil_div(trips, fill / blocks_for(r, r->groups)));
}

static bool is_total(const tbi_instr *instr) {
    return instr->reduced && instr->op != OP_STORE;
}

/* A part that reads the reduced values below `level`, and the reductions of it, from `totals`. */
static tbi_gpu_part part_after(tbi_gpu_source *s, const reduction *r, int level, bool reduced) {
    int64_t length = r->kernel->length;
    tbi_gpu_part part = {
        .domain = {3, {r->outer, length, r->inner}, r->inner > 1 ? 2 : 1, r->width}};
    if (reduced)
        part.domain = (tbi_gpu_domain){2, {r->outer, r->inner}, 1, kept_lanes(r)};
    for (int i = 0; i < r->kernel->instr_count; i++) {
        const tbi_instr *instr = &r->kernel->instrs[i];
        if (is_total(instr) && (r->level[i] < level || instr->op == OP_REDUCE))
            part.instead[i] = tbi_gpu_format(s, "totals->v%d[l %% KEPT]", i);
    }
    return part;
}

/* Computes the reduced values of one level; past the last, stores them. */
static const char *print_settle(tbi_gpu_source *s, const reduction *r, int level) {
    tbi_gpu_part part = part_after(s, r, level, true);
    const char *tail = "";
    bool any = false;
    for (int i = 0; i < r->kernel->instr_count; i++) {
        const tbi_instr *instr = &r->kernel->instrs[i];
        if (instr->op == OP_STORE)
            part.wanted[i] = instr->reduced && level > r->levels;
        else if (instr->reduced && instr->op != OP_REDUCE && r->level[i] == level)
            part.wanted[i] = true;
        if (part.wanted[i] && instr->op != OP_STORE)
            tail = tbi_gpu_format(s, "%s        totals->v%d[l] = v%d;\n", tail, i, i);
        any |= part.wanted[i];
    }
    if (!any)
        return "";
    tbi_gpu_want_operands(r->kernel, &part);
    tbi_gpu_print_part(s, &part, tbi_gpu_format(s, "settle%d", level), TOTALS_PARAMETER, tail);
    return tbi_gpu_format(s, level > r->levels ? " STORE(%d)" : " SETTLE(%d)", level);
}

/* `held` marks the loads that stay in registers from an earlier pass. */
static const char *print_pass(tbi_gpu_source *s, const reduction *r, int pass, bool *held) {
    const tbi_kernel *kernel = r->kernel;
    tbi_gpu_part part = part_after(s, r, pass + 1, false);
    const char *tail = "";
    for (int i = 0; i < kernel->instr_count; i++) {
        const tbi_instr *instr = &kernel->instrs[i];
        if (instr->op == OP_STORE && !instr->reduced && r->level[i] == pass)
            part.wanted[i] = true;
        if (instr->op == OP_REDUCE && r->level[i] == pass + 1) {
            part.wanted[instr->in[0]] = true;
            tail = tbi_gpu_format(s, "%s        %s = join%d(%s, v%d);\n", tail, part.instead[i], i,
                                  part.instead[i], instr->in[0]);
        }
    }
    tbi_gpu_want_operands(kernel, &part);
    tbi_gpu_print_compute(s, &part, tbi_gpu_format(s, "pass%d_compute", pass), "all_loads",
                          TOTALS_PARAMETER, tail);
    for (int i = 0; i < kernel->instr_count; i++) {
        part.wanted[i] &= !held[i];
        held[i] |= part.wanted[i] && r->team * r->steps >= r->vectors;
    }
    tbi_gpu_print_fetch(s, &part, tbi_gpu_format(s, "pass%d_fetch", pass), "all_loads");
    return tbi_gpu_format(s, " SWEEP(%d)", pass);
}

/* A small kernel is all latency, so it reads its constants while the kernel before still runs. */
static const char *print_early(tbi_gpu_source *s, const reduction *r, bool *held) {
    if (r->team * r->steps < r->vectors ||
        r->groups * r->team > (int64_t)s->target->device->cores * 1024)
        return "";
    tbi_gpu_part part = part_after(s, r, r->levels + 1, false);
    for (int i = 0; i < r->kernel->instr_count; i++) {
        const tbi_instr *instr = &r->kernel->instrs[i];
        held[i] = part.wanted[i] =
            instr->op == OP_LOAD &&
            s->plan->buffers.items[s->accesses[instr->access].buffer].kind == TBI_BUFFER_CONSTANT;
    }
    tbi_gpu_print_fetch(s, &part, "early_fetch", "all_loads");
    return " EARLY";
}

/* `macro` applied to each reduction that `pass` feeds. */
static const char *for_reductions(tbi_gpu_source *s, const reduction *r, int pass,
                                  const char *macro) {
    const char *calls = "";
    for (int i = 0; i < r->kernel->instr_count; i++)
        if (r->kernel->instrs[i].op == OP_REDUCE && r->level[i] == pass + 1)
            calls = tbi_gpu_format(s, "%s %s(%d, %s)", calls, macro, i,
                                   tbi_gpu_value_type(s, r->kernel->instrs[i].dtype));
    return calls;
}

static void print_declarations(tbi_gpu_source *s, const reduction *r, int launch) {
    const tbi_kernel *kernel = r->kernel;
    tbi_gpu_define(s, "KEPT", kept_lanes(r));
    tbi_gpu_part everything = part_after(s, r, r->levels + 1, false);
    const char *members = "";
    for (int i = 0; i < kernel->instr_count; i++) {
        const tbi_instr *instr = &kernel->instrs[i];
        everything.wanted[i] = true;
        if (is_total(instr))
            members = tbi_gpu_format(s, "%s    %s v%d[KEPT];\n", members,
                                     tbi_gpu_value_type(s, instr->dtype), i);
        if (instr->op != OP_REDUCE)
            continue;
        tbi_gpu_combiner(s, tbi_gpu_format(s, "join%d", i), (tb_reduce_op)instr->imm.i,
                         instr->dtype);
        if (r->splits > 1 && r->level[i] <= launch + 1)
            tbi_gpu_buffer(s, tbi_gpu_format(s, "partial%d", i), r->partials[i], 0,
                           r->level[i] > launch);
    }
    tbi_gpu_print(s, "typedef struct {\n%s} all_totals;\n", members);
    tbi_gpu_print_loads(s, &everything, "all_loads");
}

/* A split reduction's launch gathers the blocks' results of earlier passes, and runs its own. */
static tb_status emit_launch(tbi_gpu_source *s, const reduction *r, int launch) {
    print_declarations(s, r, launch);
    bool split = r->splits > 1, held[TBI_MAX_INSTRS] = {0};
    const char *program = tbi_gpu_format(s, "%s TB_WAIT;", print_early(s, r, held));
    for (int pass = 0; pass <= (split ? launch : r->levels); pass++) {
        bool runs = !split || pass == launch;
        const char *words[] = {program,
                               print_settle(s, r, pass),
                               for_reductions(s, r, pass, runs ? "START" : "GATHER"),
                               runs && pass < r->passes ? print_pass(s, r, pass, held) : "",
                               for_reductions(s, r, pass, "COMBINE"),
                               split && runs ? for_reductions(s, r, pass, "SHARE") : "",
                               pass == r->levels ? print_settle(s, r, pass + 1) : ""};
        program = tbi_gpu_fill(s, "$0 \\\n   $1$2$3$4$5$6", words);
    }
    tbi_gpu_print(s, "#define PROGRAM%s\n", program);
    int64_t splits = launch < r->passes ? r->splits : 1, trip = r->team * r->steps;
    tbi_gpu_define_size(s, "GROUPS", groups_of(r));
    tbi_gpu_define_size_if(s, r->inner > 1, "INNER", r->inner);
    tbi_gpu_define_size_if(s, !r->fixed_length, "VECTORS", vectors_of(r));
    TBI_GPU_DEFINE(s, {"WIDTH", r->width}, {"ACROSS", r->across}, {"TEAM", r->team},
                   {"STEPS", r->steps});
    tbi_gpu_define_size_if(s, !r->fixed_length && r->vectors > trip * r->splits, "TRIPS",
                           tbi_ceil_div(vectors_of(r), trip * r->splits));
    TBI_GPU_DEFINE(s, {"SPLITS", splits}, {"PARTIALS", r->splits},
                   {"TOTAL_BYTES", widest_total(r->kernel)}, {"WARP", tbi_gpu_subgroup(s->target)});
    return tbi_gpu_launch(s, "kernels/reduction.cl", blocks_for(r, groups_of(r)) * splits,
                          r->threads);
}

static void begin(tbi_gpu_source *s, const tbi_target *target, tbi_plan *plan, reduction *r) {
    tbi_gpu_begin(s, target, plan, r->kernel, "reduce_rows");
    tbi_gpu_open(s);
    s->row_length = r->fixed_length ? r->kernel->length : 0;
    r->outer = r->kernel->outer;
    r->inner = r->kernel->inner;
    tbi_gpu_order_reduction(s, &r->outer, &r->inner);
    if (r->inner > 1)
        s->name = "reduce_columns";
}

tb_status tbi_gpu_emit_reduction(const tbi_target *target, tbi_plan *plan,
                                 const tbi_kernel *kernel) {
    reduction r = {.kernel = kernel, .fixed_length = has_weights_along(plan, kernel)};
    tbi_gpu_source s;
    begin(&s, target, plan, &r);
    find_levels(&r);
    choose_shape(&r, target, tbi_gpu_loop_width(&s));
    for (int i = 0; r.splits > 1 && i < kernel->instr_count; i++)
        if (kernel->instrs[i].op == OP_REDUCE)
            r.partials[i] = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH,
                                                tbi_compute_dtype(kernel->instrs[i].dtype),
                                                r.outer * r.inner * r.splits);
    TBI_TRY(emit_launch(&s, &r, 0));
    for (int launch = 1; r.splits > 1 && launch <= r.levels; launch++) {
        begin(&s, target, plan, &r);
        if (launch == r.passes) { /* only the blocks' results are left to join */
            r.team = (int)tbi_min(r.team, tbi_power_above(tbi_ceil_div(r.splits, 4)));
            r.threads = (int)tbi_max(r.team * r.across, tbi_min(r.threads, 64));
        }
        TBI_TRY(emit_launch(&s, &r, launch));
    }
    return TB_OK;
}
