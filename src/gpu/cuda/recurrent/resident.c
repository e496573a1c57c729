/* The host of resident.cu, which takes a recurrent node with one product a step, if the GPU's
 * registers hold the weights of one direction. */
#include "gpu/anchors/recurrent.h"
#include "gpu/cuda/base.h"

enum { ALONE, BY_CLUSTER, BY_MEMORY };
enum { BY_LANES, BY_TENSOR, BY_SPLITTING };
enum { MOST_WARPS = 16, MOST_ROWS = 32, MOST_TILES = 8, SLOTS = 16 };

/* The template says what these mean. */
typedef struct form {
    tbi_variant variant;
    int exchange, method;
    int64_t team, unit_warps, depth_warps, chunks, rows, tiles;
} form;

typedef struct problem {
    const tbi_target *target;
    const tbi_recurrent_attr *a;
    int64_t size;  /* of an element */
    int64_t batch; /* that the form is chosen for */
} problem;

static problem problem_of(const tbi_target *target, const tbi_node *node) {
    const tbi_recurrent_attr *a = &node->attr.recurrent;
    return (problem){target, a, tbi_gpu_size_of(node->dtype), tbi_range_top(target, a->batch)};
}

static int64_t threads_of(const form *f) {
    return 32 * f->unit_warps * f->depth_warps;
}

/* Pieces have 16 bytes. */
static int64_t row_pieces(const problem *p, const form *f) {
    return f->team * f->unit_warps * p->size / 2;
}

static int64_t hidden_pitch(const problem *p, const form *f) {
    return tbi_round_up(tbi_max(row_pieces(p, f), 4 * f->depth_warps * f->chunks), 8) + 4;
}

static int64_t shared_bytes(const problem *p, const form *f) {
    const int64_t own = 8 * f->unit_warps, buffers = f->exchange == BY_CLUSTER ? 2 : 1;
    return 16 + f->rows * (16 * buffers * hidden_pitch(p, f) + 16 * f->depth_warps * (own + 1) +
                           8 * f->tiles * own);
}

static int64_t teams_for(const problem *p, const form *f, int64_t batch) {
    return p->a->directions * tbi_ceil_div(batch, f->rows * f->tiles);
}

/* A cluster lies within one of up to eight groups of cores. Any GPU that has clusters takes eight
 * blocks, and one with so many cores has a group of sixteen. */
static int64_t largest_cluster(const tbi_properties *device) {
    return !device->has_wgmma ? 0 : device->cores > 8 * 15 ? 16 : 8;
}

/* Some groups have cores to spare that make no whole cluster. */
static int64_t teams_at_once(const problem *p, const form *f) {
    const int64_t cores = p->target->device->cores;
    if (f->exchange == BY_CLUSTER && f->team > 2)
        return tbi_max((cores - 12) / 16 * (16 / f->team), 1);
    return cores / f->team;
}

static bool fits(const problem *p, const form *f) {
    const tbi_properties *device = p->target->device;
    const int64_t threads = threads_of(f), groups = tbi_ceil_div(f->rows, 8);
    const int64_t fetches =
        f->exchange == BY_MEMORY ? tbi_ceil_div(f->rows * row_pieces(p, f), threads) : 0;
    const int64_t for_sums =
        f->method == BY_LANES ? 8 : (f->method == BY_SPLITTING ? 20 : 12) * groups;
    const int64_t registers = 4 * (tbi_gates_of(p->a->cell) * f->chunks + fetches) + for_sums + 44;
    const bool can_exchange = f->exchange == ALONE ? f->team == 1
                              : f->exchange == BY_CLUSTER
                                  ? f->team > 1 && f->team <= largest_cluster(device)
                                  : f->team > 1 && f->team <= device->cores;
    return can_exchange && (f->tiles == 1 || f->exchange == BY_MEMORY) &&
           f->rows * 8 * f->unit_warps <= threads &&
           registers <= tbi_min(255, 65536 / tbi_round_up(threads, 128)) &&
           shared_bytes(p, f) <= device->max_shared;
}

/* Of one step. */
static double estimate(const problem *p, const form *f) {
    const int64_t gates = tbi_gates_of(p->a->cell),
                  warps_in_turn = tbi_ceil_div(threads_of(f), 128);
    const int64_t products = 2 * f->chunks * tbi_ceil_div(gates, 2) * tbi_ceil_div(f->rows, 8);
    const int64_t of_a_warp = f->method == BY_LANES ? f->rows * (f->chunks * (4 * gates + 2) + 12)
                              : f->method == BY_TENSOR ? 8 * products
                                                       : 12 * products;
    const int64_t bytes = 16 * f->rows * row_pieces(p, f);
    const int64_t updating =
        (p->size == 4 ? 500 : 280) + 8 * f->depth_warps + f->rows * f->unit_warps * 5;
    const int64_t exchanging = f->exchange == ALONE        ? 0
                               : f->exchange == BY_CLUSTER ? 300 + 10 * f->team + bytes / 24
                               : f->tiles > 2              ? 650 + bytes / 64
                                                           : 1200 / f->tiles + bytes / 32;
    const int64_t waves = tbi_ceil_div(teams_for(p, f, p->batch), teams_at_once(p, f));
    return (double)(waves * f->tiles * (warps_in_turn * of_a_warp + updating + exchanging)) /
           TBI_CLOCK;
}

/* A tensor core takes eight rows, so for fewer of f32 it does not pay. */
static int method_for(const problem *p, int64_t rows) {
    const tbi_recurrent_attr *a = p->a;
    const bool is_bounded = a->cell == TB_LSTM && a->activations[0] == TB_CELL_SIGMOID &&
                            a->activations[2] == TB_CELL_TANH;
    if (p->size == 4 && rows < 4)
        return BY_LANES;
    if (p->size == 2 || p->target->precision == TB_PRECISION_TF32)
        return BY_TENSOR;
    return is_bounded ? BY_SPLITTING : BY_LANES;
}

static void offer_sequences(const problem *p, form f, tbi_variants *variants) {
    for (f.rows = 1; f.rows <= MOST_ROWS; f.rows *= 2) {
        f.method = method_for(p, f.rows);
        for (f.tiles = 1; f.tiles <= MOST_TILES && f.rows * f.tiles < 2 * p->batch; f.tiles *= 2) {
            for (f.exchange = ALONE; f.exchange <= BY_MEMORY; f.exchange++) {
                if (!fits(p, &f))
                    continue;
                f.variant.seconds = estimate(p, &f);
                f.variant.family = (f.exchange * 3 + f.method) * 2 + (f.tiles > 2);
                tbi_offer(variants, &f.variant, sizeof f);
            }
        }
    }
}

/* Leaves out those with a warp that has no work. */
static tbi_variants list_forms(const problem *p) {
    const int64_t eights = tbi_ceil_div(p->a->units, 8),
                  chunks = tbi_ceil_div(p->a->units * p->size, 64);
    tbi_variants variants = {0};
    form f = {0};
    for (f.unit_warps = 1; f.unit_warps <= MOST_WARPS; f.unit_warps++) {
        f.team = tbi_ceil_div(eights, f.unit_warps);
        if (tbi_ceil_div(eights, f.team) < f.unit_warps)
            continue;
        for (f.depth_warps = 1; f.unit_warps * f.depth_warps <= MOST_WARPS; f.depth_warps *= 2) {
            f.chunks = tbi_ceil_div(chunks, f.depth_warps);
            if (f.depth_warps < 2 * chunks)
                offer_sequences(p, f, &variants);
        }
    }
    return variants;
}

/* Where it applies, it beats the portable kernel. */
static double cost(const tbi_target *target, const tb_graph *graph, const tbi_node *node) {
    if (!target->device->has_mma || node->dtype == TB_F64 ||
        tbi_has_second_product(&node->attr.recurrent))
        return -1;
    const problem p = problem_of(target, node);
    tbi_variants variants = list_forms(&p);
    const bool any = variants.list.count;
    tbi_arena_free(&variants.arena);
    return any ? tbi_gpu_streaming_cost(target, graph, node) / 2 : -1;
}

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *in) {
    (void)target;
    const int64_t piece = 16 / tbi_gpu_size_of(tbi_node_of(graph, in[TBI_WEIGHTS])->dtype);
    in[TBI_DATA] = tbi_pack_gate_inputs(graph, in[TBI_DATA]);
    in[TBI_WEIGHTS] = tbi_dense(
        graph, tbi_pad_to(graph, in[TBI_WEIGHTS], 2, tbi_round_up(attr->recurrent.units, piece)));
}

static tb_status emit_clearing(const tbi_job *job, int mail, int64_t pieces) {
    enum { THREADS = 256 };
    tbi_gpu_source s;
    tbi_gpu_begin(&s, job->target, job->plan, job->kernel, "recurrent_clear");
    tbi_gpu_open(&s);
    tbi_gpu_buffer(&s, "mail", mail, 0, true);
    tbi_gpu_define_size(&s, "PIECES", pieces);
    return tbi_gpu_launch(&s, "cuda/recurrent/clear.cu", tbi_ceil_div(pieces, THREADS), THREADS);
}

/* So many teams from number `first` on. `mail` is -1 unless they exchange BY_MEMORY. */
static tb_status emit_teams(const tbi_job *job, const problem *p, const form *f, int64_t first,
                            int64_t teams, int mail) {
    const tbi_buffer *weights =
        &job->plan->buffers.items[job->kernel->operands[TBI_WEIGHTS].buffer];
    const tbi_geometry geometry = {.grid = {(uint32_t)(teams * f->team)},
                                   .block = {(uint32_t)threads_of(f)},
                                   .cluster = f->exchange == BY_CLUSTER ? (uint32_t)f->team : 0,
                                   .shared = (uint32_t)shared_bytes(p, f),
                                   .cooperative = f->exchange == BY_MEMORY};
    tbi_gpu_source s;
    tbi_cuda_begin(&s, job, "recurrent_resident",
                   f->method == BY_SPLITTING ? TB_F16 : job->kernel->anchor->dtype);
    s.balanced = true;
    if (f->exchange == BY_CLUSTER)
        tbi_gpu_include(&s, "cuda/hopper.cuh");
    tbi_gpu_add_cell(&s, first);
    tbi_gpu_operand(&s, "weights", TBI_WEIGHTS);
    if (mail >= 0)
        tbi_gpu_buffer(&s, "mail", mail, 0, true);
    TBI_GPU_DEFINE(&s, {"EXCHANGE", f->exchange}, {"METHOD", f->method}, {"TEAM", f->team},
                   {"UNIT_WARPS", f->unit_warps}, {"DEPTH_WARPS", f->depth_warps},
                   {"CHUNKS", f->chunks}, {"ROWS", f->rows}, {"TILES", f->tiles}, {"SLOTS", SLOTS},
                   {"THREADS", threads_of(f)}, {"HIDDEN_PITCH", hidden_pitch(p, f)},
                   {"SHARED_BYTES", geometry.shared}, {"TB_MIN_BLOCKS", 1},
                   {"CONSTANT_WEIGHTS", weights->kind == TBI_BUFFER_CONSTANT});
    tbi_gpu_include(&s, "cuda/recurrent/products.cuh");
    if (f->exchange == BY_MEMORY)
        tbi_gpu_include(&s, "cuda/recurrent/mail.cuh");
    tbi_gpu_include(&s, "cuda/recurrent/resident.cu");
    return tbi_gpu_finish(&s, &geometry);
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    const tbi_job job = {target, plan, kernel};
    const problem p = problem_of(target, kernel->anchor);
    form f;
    if (!tbi_first_choice(&job, list_forms(&p), &f, sizeof f))
        return tbi_out_of_memory();
    const int64_t teams = teams_for(&p, &f, p.a->batch);
    if (f.exchange != BY_MEMORY)
        return emit_teams(&job, &p, &f, 0, teams, -1);
    /* Blocks that wait for each other through memory must all be on the GPU at once. */
    const int64_t most = tbi_min(teams, teams_at_once(&p, &f));
    const int64_t pieces = most * f.tiles * SLOTS * f.rows * row_pieces(&p, &f);
    const int mail = tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, TB_U32, 4 * pieces);
    for (int64_t first = 0; first < teams; first += most) {
        TBI_TRY(emit_clearing(&job, mail, pieces));
        TBI_TRY(emit_teams(&job, &p, &f, first, tbi_min(most, teams - first), mail));
    }
    return TB_OK;
}

const tbi_impl tbi_resident_recurrent = {
    "recurrent_resident", OP_RECURRENT, false, cost, pack, emit};
