/* Updates tied inputs in place. Fusion has described the kernels as if each output had memory of
 * its own. Here a tie's *versions* come to share the input's buffer: the input, any scratch buffers
 * that are steps from it to the output, and the output.
 *
 * A copy from one version to the same place in the next then does nothing and is dropped, and a
 * scatter has only its updates to store. In return, all that read a version must run before the
 * next is written. So must all that can fault, so that a refused run changes no input. Where no
 * order allows that, the output is computed in scratch memory and copied last, or in a loop
 * the two buffers take turns. */
#include <string.h>

#include "base/deadline.h"
#include "passes/ties.h"

enum { NONE = -1 };

typedef struct version {
    int tie;    /* the number of the output, or NONE for a buffer that is no version */
    int next;   /* the buffer of the next version, or NONE */
    int origin; /* the buffer that this one is a partly changed copy of, or NONE */
    int first_writer, last_writer;
} version;

/* `to` must wait for the kernel whose list this is in: on account of `tie`, or else for data. */
typedef struct edge {
    struct edge *next;
    int to, tie;
} edge;

typedef struct vertex {
    edge *edges;
    int waits;
} vertex;

typedef struct updater {
    tbi_plan *plan;
    const tbi_request *request;
    tbi_arena arena;
    version *versions; /* for each buffer */
    bool *copied;      /* for each output: it cannot be computed in place */
    int *order;        /* of the kernels */
} updater;

/* The plan's first buffers are its inputs, and its outputs follow. */
static int output_buffer(const updater *u, int output) {
    return u->plan->graph->inputs.count + output;
}

static bool same_places(const tbi_access *a, const tbi_access *b) {
    const tbi_view first = tbi_view_coalesce(&a->view), second = tbi_view_coalesce(&b->view);
    return !memcmp(&first, &second, sizeof first);
}

/* The buffer that a kernel only copies from, with each element keeping its offset; else NONE. */
static int copy_source(const tbi_kernel *k) {
    return k->instr_count == 2 && k->instrs[0].op == OP_LOAD && k->instrs[1].op == OP_STORE &&
                   same_places(&k->accesses[0], &k->accesses[1])
               ? k->accesses[0].buffer
               : NONE;
}

/* The buffer that a kernel scatters into a whole copy of; else NONE. */
static int scatter_source(const tbi_plan *plan, const tbi_kernel *k) {
    return k->anchor && k->anchor->op == OP_SCATTER && tbi_is_whole(plan, &k->operands[TBI_DATA])
               ? k->operands[TBI_DATA].buffer
               : NONE;
}

/* Versions */

static void find_writers(const updater *u) {
    const tbi_plan *plan = u->plan;
    const tbi_buffer *all = plan->buffers.items;
    for (int i = 0; i < plan->buffers.count; i++)
        u->versions[i] = (version){NONE, NONE, NONE, NONE, NONE};
    for (int i = 0; i < plan->kernels.count; i++) {
        const tbi_kernel *k = &plan->kernels.items[i];
        const int from = k->anchor ? scatter_source(plan, k) : copy_source(k);
        for (int j = 0, written; (written = tbi_next_written(k, &j)) >= 0;) {
            const tbi_buffer *to = &all[written];
            version *v = &u->versions[written];
            v->first_writer = v->first_writer == NONE ? i : v->first_writer;
            v->last_writer = i;
            if (v->origin == NONE && from != NONE && all[from].count == to->count &&
                all[from].dtype == to->dtype)
                v->origin = from;
        }
    }
}

/* Goes back from the output through its origins. Scratch is dense, so it cannot lie in an input
 * that has gaps. */
static void link_versions(const updater *u, int tie) {
    const int input = u->request->ties[tie];
    const tbi_buffer *all = u->plan->buffers.items;
    const bool gapless = tbi_shape_count(&u->request->output_views[tie].shape) == all[input].count;
    int later = output_buffer(u, tie);
    for (int earlier; gapless && (earlier = u->versions[later].origin) != NONE &&
                      all[earlier].kind == TBI_BUFFER_SCRATCH && u->versions[earlier].tie == NONE;
         later = earlier) {
        u->versions[earlier].tie = tie;
        u->versions[earlier].next = later;
    }
    u->versions[input].tie = u->versions[output_buffer(u, tie)].tie = tie;
    u->versions[input].next = later;
}

/* The version that overwrites the buffer, or NONE. */
static int overwriter_of(const updater *u, int buffer) {
    const version *v = &u->versions[buffer];
    return v->tie == NONE || u->copied[v->tie] ? NONE : v->next;
}

static bool is_idle_copy(const updater *u, const tbi_kernel *k) {
    const int from = copy_source(k);
    return from != NONE && overwriter_of(u, from) == k->accesses[1].buffer;
}

/* Order */

/* Whether a kernel may write the buffer `to` over `from`, which it reads. An anchor may run its
 * epilogue twice, and a loop may store one value before it has loaded all that another needs. */
static bool can_overwrite(const tbi_plan *plan, const tbi_kernel *k, int from, int to) {
    if (k->anchor)
        return scatter_source(plan, k) == from && k->operands[TBI_INDICES].buffer != from &&
               k->operands[TBI_UPDATES].buffer != from;
    const tbi_instr *store = tbi_store_to(k, to);
    bool can = k->length == 1;
    for (const tbi_instr *instr = k->instrs; can && instr < k->instrs + k->instr_count; instr++) {
        const int buffer = instr->access < 0 ? NONE : tbi_access_of(k, instr)->buffer;
        if (instr->op == OP_STORE)
            can = instr->in[0] == store->in[0] && (buffer != to || instr == store) &&
                  (instr <= store || k->instrs[store->in[0]].op != OP_LOAD);
        else if (buffer == from)
            can = instr->op == OP_LOAD &&
                  same_places(tbi_access_of(k, instr), tbi_access_of(k, store));
    }
    return can;
}

static bool can_fault(const tbi_plan *plan, const tbi_kernel *k) {
    return k->fault >= 0 && tbi_records_can_fault(plan, k->fault);
}

/* What must wait for what. Vertices are the kernels, and then one for "no fault can follow". */
typedef struct waiting {
    tbi_arena arena;
    vertex *vertices;
    int *latest_writers; /* for each buffer, of the kernels so far */
} waiting;

static void add_edge(waiting *w, int from, int to, int tie) {
    edge *added = from == NONE ? NULL : TBI_NEW(&w->arena, edge, 1);
    if (!added)
        return;
    *added = (edge){w->vertices[from].edges, to, tie};
    w->vertices[from].edges = added;
    w->vertices[to].waits++;
}

/* The writers of one buffer keep their order, so an edge to the first or from the latest will do.
 */
static void add_edges_of_kernel(const updater *u, waiting *w, int index) {
    const tbi_kernel *k = &u->plan->kernels.items[index];
    for (int i = 0, buffer; (buffer = tbi_next_read(k, &i)) >= 0;) {
        add_edge(w, w->latest_writers[buffer], index, NONE);
        const int next = overwriter_of(u, buffer);
        if (next == NONE || is_idle_copy(u, k))
            continue;
        const int writer = u->versions[next].first_writer;
        if (writer != index || !can_overwrite(u->plan, k, buffer, next))
            add_edge(w, index, writer, u->versions[next].tie);
    }
    for (int i = 0, buffer; (buffer = tbi_next_written(k, &i)) >= 0;) {
        if (w->latest_writers[buffer] != index)
            add_edge(w, w->latest_writers[buffer], index, NONE);
        w->latest_writers[buffer] = index;
    }
    if (tbi_guards_ties(u->request) && can_fault(u->plan, k))
        add_edge(w, index, u->plan->kernels.count, NONE);
}

static void add_edges(const updater *u, waiting *w) {
    const int faultless = u->plan->kernels.count;
    for (int i = 0; i < u->plan->buffers.count; i++) {
        const version *v = &u->versions[i];
        w->latest_writers[i] = NONE;
        if (overwriter_of(u, i) != NONE)
            add_edge(w, v->last_writer == NONE ? faultless : v->last_writer,
                     u->versions[v->next].first_writer, v->tie);
    }
    for (int i = 0; i < u->plan->kernels.count; i++)
        add_edges_of_kernel(u, w, i);
}

/* Keeps the kernels in their order, but puts off each until it waits for nothing. Says how many
 * vertices have got a place. */
static int sort_vertices(const updater *u, vertex *vertices) {
    const int faultless = u->plan->kernels.count;
    int placed = 0, released = 0;
    for (int turn = -1; turn < faultless; turn++) {
        const int own = turn < 0 ? faultless : turn;
        if (!vertices[own].waits)
            u->order[placed++] = own;
        for (; released < placed; released++)
            for (const edge *e = vertices[u->order[released]].edges; e; e = e->next)
                if (!--vertices[e->to].waits && (e->to <= turn || e->to == faultless))
                    u->order[placed++] = e->to;
    }
    return placed;
}

/* Data flows forwards, so the first kernel that is left over waits on account of ties alone. */
static void give_up_ties(const updater *u, const vertex *vertices) {
    int stuck = 0;
    while (!vertices[stuck].waits)
        stuck++;
    for (int i = stuck; i <= u->plan->kernels.count; i++)
        for (const edge *e = vertices[i].edges; vertices[i].waits && e; e = e->next)
            if (e->to == stuck)
                u->copied[e->tie] = true;
}

static tb_status find_order(const updater *u) {
    const int count = u->plan->kernels.count + 1;
    for (bool found = false; !found;) {
        TBI_TRY(tbi_deadline_status());
        waiting w = {0};
        w.vertices = TBI_NEW(&w.arena, vertex, count);
        w.latest_writers = TBI_NEW(&w.arena, int, u->plan->buffers.count);
        if (w.vertices && w.latest_writers)
            add_edges(u, &w);
        const bool failed = !w.vertices || w.arena.failed;
        found = !failed && sort_vertices(u, w.vertices) == count;
        if (!failed && !found)
            give_up_ties(u, w.vertices);
        tbi_arena_free(&w.arena);
        if (failed)
            return tbi_out_of_memory();
    }
    return TB_OK;
}

/* Rewriting the plan */

static void move_to_input(const updater *u, int *buffer) {
    const int tie = *buffer < 0 ? NONE : u->versions[*buffer].tie;
    if (tie != NONE && !u->copied[tie])
        *buffer = u->request->ties[tie];
}

static tb_status add_kernel(const updater *u, tbi_kernel k) {
    for (int i = 0; i < k.access_count; i++)
        move_to_input(u, &k.accesses[i].buffer);
    for (int i = 0; i < k.operand_count; i++)
        move_to_input(u, &k.operands[i].buffer);
    move_to_input(u, &k.result);
    for (int i = 0, written; (written = tbi_next_written(&k, &i)) >= 0;)
        k.updates_input |= u->plan->buffers.items[written].kind == TBI_BUFFER_INPUT;
    return TBI_APPEND(&u->plan->arena, u->plan->kernels, k);
}

static tb_status add_copy(const updater *u, int tie) {
    const tbi_view *view = &u->request->output_views[tie];
    tbi_buffer *result = &u->plan->buffers.items[output_buffer(u, tie)];
    result->kind = TBI_BUFFER_SCRATCH;
    result->reads++;
    tbi_instr instrs[] = {{.op = OP_LOAD, .dtype = result->dtype, .in = {-1, -1, -1}, .access = 0},
                          {.op = OP_STORE, .dtype = result->dtype, .in = {0, -1, -1}, .access = 1}};
    tbi_access accesses[] = {{.buffer = output_buffer(u, tie), .view = *view},
                             {.buffer = u->request->ties[tie], .view = *view}};
    const tbi_kernel k = {.label = "copy into a tied input",
                          .outer = tbi_shape_count(&view->shape),
                          .length = 1,
                          .inner = 1,
                          .instr_count = 2,
                          .access_count = 2,
                          .instrs = tbi_arena_copy(&u->plan->arena, instrs, sizeof instrs),
                          .accesses = tbi_arena_copy(&u->plan->arena, accesses, sizeof accesses),
                          .result = -1,
                          .fault = -1};
    return k.instrs && k.accesses ? add_kernel(u, k) : tbi_out_of_memory();
}

static tb_status update(updater *u) {
    tbi_plan *plan = u->plan;
    const int count = plan->kernels.count, outputs = u->request->output_count;
    const tbi_kernel *kernels =
        tbi_arena_copy(&u->arena, plan->kernels.items, (size_t)count * sizeof *kernels);
    u->versions = TBI_NEW(&u->arena, version, plan->buffers.count);
    u->copied = TBI_NEW(&u->arena, bool, outputs);
    u->order = TBI_NEW(&u->arena, int, count + 1);
    if (!kernels || !u->versions || !u->copied || !u->order)
        return tbi_out_of_memory();
    find_writers(u);
    for (int i = 0; i < outputs; i++)
        if (u->request->ties[i] != NONE && u->versions[output_buffer(u, i)].first_writer != NONE)
            link_versions(u, i);
    TBI_TRY(find_order(u));
    plan->kernels.count = 0;
    for (const int *next = u->order; next <= u->order + count; next++)
        if (*next < count && !is_idle_copy(u, &kernels[*next]))
            TBI_TRY(add_kernel(u, kernels[*next]));
    for (int i = 0; i < outputs; i++)
        if (u->request->loop)
            u->request->loop->swapped[i] = u->copied[i];
        else if (u->copied[i])
            TBI_TRY(add_copy(u, i));
    return TB_OK;
}

tb_status tbi_update_in_place(tbi_plan *plan, const tbi_request *request) {
    updater u = {.plan = plan, .request = request};
    tb_status status = update(&u);
    tbi_arena_free(&u.arena);
    return status;
}
