/* Stable sorting: runs are sorted in shared memory, and then merged in pairs.
 *
 * To find only the first k elements, a line is cut into groups. Those elements lie in the k groups
 * whose own first elements come first. So one sweep and two sorts of about sqrt(length * k)
 * elements find them, whatever the data. */
#include "gpu/anchors/anchors.h"

/* Shorter lines are sorted whole, unless there are many. */
enum { LEAST_GROUPED = 256, LEAST_GROUPED_ALONE = 2048, MANY_ELEMENTS = 1 << 17 };
enum { SHORT_RUN = 512, LONG_RUN = 2048 };

typedef struct sorter {
    const tbi_target *target;
    tbi_plan *plan;
    const tbi_kernel *kernel;
    const tbi_gpu_sorting *job;
    tbi_along axis;
    tb_dtype dtype, key;
    int64_t lines, group; /* `group` is its elements, or zero */
} sorter;

/* What one sort takes: the operand, or one of these buffers. */
typedef struct sort_input {
    int64_t length;
    int group_keys; /* the first key of each group; or -1 */
    int groups;     /* the groups whose elements to take from the operand; or -1 */
} sort_input;

static void begin(const sorter *t, tbi_gpu_source *s, const char *name, int64_t length) {
    tbi_gpu_begin(s, t->target, t->plan, t->kernel, name);
    s->wide |= t->lines * t->axis.length > INT32_MAX / 4;
    tbi_gpu_open(s);
    tbi_gpu_print(s, "typedef %s key;\n", tbi_gpu_stored_type(s, t->key));
    tbi_gpu_define_size(s, "LINES", t->lines);
    tbi_gpu_define_size(s, "LENGTH", length);
    tbi_gpu_define_size_if(s, t->axis.inner > 1, "INNER", t->axis.inner);
}

/* Keys are unsigned integers that sort as the operand's elements should. */
static void read_keys(const sorter *t, tbi_gpu_source *s) {
    static const uint64_t infinities[TBI_DTYPE_COUNT] = {
        [TB_F16] = 0x7c00, [TB_BF16] = 0x7f80, [TB_F32] = 0x7f800000, [TB_F64] = 0x7ffULL << 52};
    tbi_gpu_strided_operand(s, "x", t->job->operand);
    tbi_gpu_print(s, "typedef %s bits;\n", tbi_gpu_piece_type(tbi_gpu_size_of(t->dtype)));
    TBI_GPU_DEFINE(s, {"INFINITE", (int64_t)infinities[t->dtype]},
                   {"SIGNED", tbi_is_signed(t->dtype)}, {"BOOLS", t->dtype == TB_BOOL},
                   {"POSITIONS", t->job->extent > 0}, {"DESCENDING", t->job->descending},
                   {"GROUP", t->group});
    tbi_gpu_define_size_if(s, t->job->extent > 0, "EXTENT", t->job->extent);
    tbi_gpu_define_size(s, "X_LENGTH", t->axis.length);
    tbi_gpu_include(s, "kernels/sort_keys.cl");
}

static tb_status sort(const sorter *t, sort_input in, int order) {
    const int64_t count = t->lines * in.length;
    const int64_t room = tbi_gpu_shared_bytes(t->target) / (tbi_gpu_size_of(t->key) + 4);
    /* A long run takes a block many steps, which only pays if all cores have such blocks. */
    const bool fills =
        tbi_range_top(t->target, count) >= (int64_t)t->target->device->cores * LONG_RUN;
    const int64_t run = tbi_min(tbi_power_above(in.length),
                                tbi_min(tbi_power_below(room), fills ? LONG_RUN : SHORT_RUN));
    const int threads = tbi_gpu_threads(t->target, tbi_max(run / 2, 128));
    const int64_t tile = tbi_max(run, 2 * (int64_t)threads);

    int keys = -1, places = -1;
    for (int64_t length = run;; length *= 2) {
        bool merges = length > run, last = length >= in.length;
        tbi_gpu_source s;
        begin(t, &s, merges ? "sort_merge" : "sort_runs", in.length);
        if (merges) {
            tbi_gpu_buffer(&s, "keys", keys, 0, false);
            tbi_gpu_buffer(&s, "places", places, 0, false);
            /* As an argument, so that the merges share their source. */
            tbi_gpu_print(&s, "#define RUN (tb_index)%s\n", tbi_gpu_argument(&s, length / 2));
        } else {
            if (in.group_keys >= 0)
                tbi_gpu_buffer(&s, "group_keys", in.group_keys, 0, false);
            else
                read_keys(t, &s);
            if (in.groups >= 0)
                tbi_gpu_buffer(&s, "groups", in.groups, 0, false);
            TBI_GPU_DEFINE(&s, {"RUN", run}, {"TILE", tile}, {"OF_GROUPS", in.group_keys >= 0},
                           {"IN_GROUPS", in.groups >= 0});
        }
        places = last ? order : tbi_plan_add_buffer(t->plan, TBI_BUFFER_SCRATCH, TB_I64, count);
        tbi_gpu_buffer(&s, "sorted_places", places, 0, true);
        if (!last) {
            keys = tbi_plan_add_buffer(t->plan, TBI_BUFFER_SCRATCH, t->key, count);
            tbi_gpu_buffer(&s, "sorted_keys", keys, 0, true);
        }
        tbi_gpu_define_size(&s, "WANTED", t->job->wanted);
        tbi_gpu_define(&s, "LAST", last);
        int64_t slots = t->lines * tbi_round_up(in.length, run);
        TBI_TRY(tbi_gpu_launch(&s, "kernels/sort.cl",
                               merges ? tbi_ceil_div(count, threads) : tbi_ceil_div(slots, tile),
                               threads));
        if (last)
            return TB_OK;
    }
}

/* About the root of length / wanted, or zero if grouping does not pay. */
static int64_t group_size(const sorter *t) {
    const int64_t length = tbi_range_top(t->target, t->axis.length);
    const int64_t wanted = tbi_range_top(t->target, t->job->wanted);
    const bool many = tbi_range_top(t->target, t->lines) * length >= MANY_ELEMENTS;
    if (length < 16 * wanted || length < (many ? LEAST_GROUPED : LEAST_GROUPED_ALONE) ||
        length > INT32_MAX / 2)
        return 0;
    int64_t group = 4;
    while (2 * group * group * wanted < length)
        group *= 2;
    return group;
}

static tb_status sort_by_groups(const sorter *t) {
    const int64_t count = tbi_ceil_div(t->axis.length, t->group), wanted = t->job->wanted;
    const int keys = tbi_plan_add_buffer(t->plan, TBI_BUFFER_SCRATCH, t->key, t->lines * count);
    const int groups = tbi_plan_add_buffer(t->plan, TBI_BUFFER_SCRATCH, TB_I64, t->lines * wanted);
    const int threads = tbi_gpu_threads(t->target, 256);
    const int64_t team = tbi_min(tbi_max(t->group / 8, 2), tbi_min(threads, 32));
    tbi_gpu_source s;
    begin(t, &s, "group_keys", count);
    read_keys(t, &s);
    tbi_gpu_buffer(&s, "group_keys", keys, 0, true);
    tbi_gpu_define(&s, "TEAM", team);
    TBI_TRY(tbi_gpu_launch(&s, "kernels/group_keys.cl",
                           tbi_ceil_div(t->lines * count, threads / team), threads));
    TBI_TRY(sort(t, (sort_input){count, keys, -1}, groups));
    return sort(t, (sort_input){wanted * t->group, -1, groups}, t->job->order);
}

tb_status tbi_gpu_sort(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel,
                       const tbi_gpu_sorting *job) {
    const tbi_access *x = &kernel->operands[job->operand];
    sorter t = {target,
                plan,
                kernel,
                job,
                tbi_along_axis(&x->view.shape, job->axis),
                .dtype = plan->buffers.items[x->buffer].dtype};
    t.key = tb_dtype_size(t.dtype) == 8 || job->extent ? TB_U64 : TB_U32;
    t.lines = t.axis.outer * t.axis.inner;
    t.group = group_size(&t);
    return t.group ? sort_by_groups(&t) : sort(&t, (sort_input){t.axis.length, -1, -1}, job->order);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_node *node = kernel->anchor;
    const tbi_gpu_sorting job = {.operand = TBI_DATA,
                                 .axis = node->attr.along.axis,
                                 .descending = node->attr.along.descending,
                                 .wanted = node->shape.dims[node->attr.along.axis],
                                 .order = kernel->result};
    return tbi_gpu_sort(target, plan, kernel, &job);
}

const tbi_impl tbi_gpu_argsort = {"argsort", OP_ARGSORT, false, tbi_gpu_streaming_cost, NULL, emit};
