/* RNN, GRU and LSTM on any GPU. Its blocks cannot wait for each other, so either one block has all
 * units of its rows and takes many steps, or several divide the units and each step is a launch. */
#include "gpu/anchors/recurrent.h"

/* By the estimate. A GPU that also draws a screen stops a launch after a few seconds, and may be a
 * hundred times slower than the estimate. */
static const double launch_seconds = 5e-3;
/* A step that one block would take longer over is worth its own launch. */
static const double step_seconds = 20e-6;

tb_value tbi_pack_gate_inputs(tb_graph *graph, tb_value inputs) {
    tbi_view view;
    tbi_source(graph, inputs, &view);
    const int64_t *dims = view.shape.dims, *strides = view.strides;
    const bool adjacent =
        (dims[3] == 1 || strides[3] == 1) && (dims[2] == 1 || strides[2] == dims[3]);
    return adjacent ? inputs : tbi_dense(graph, inputs);
}

static void define_activations(tbi_gpu_source *s, const tbi_recurrent_attr *a, tb_dtype dtype) {
    const bool is_half = tbi_is_half(dtype);
    dtype = tbi_compute_dtype(dtype);
    tbi_gpu_use(s, "expm1", dtype);
    tbi_gpu_use(s, "log1p", dtype);
    /* The quick sigmoid is within 2^-22 of the true one, and has no division that a step would wait
     * for. A tanh made of it would lose small values, which only halves can afford. */
    tbi_gpu_print(s, "#define SIGMOID(x) (%s)\n",
                  tbi_gpu_scalar_op(s, OP_SIGMOID, dtype, "(x)", NULL, true));
    tbi_gpu_print(s, "#define TANH(x) (%s)\n", is_half ? "2 * SIGMOID(2 * (x)) - 1" : "tanh(x)");
    for (int i = 0; i < TBI_COUNT(a->activations); i++)
        tbi_gpu_print(s, "#define ACTIVATION_%d %" PRId64 ", %s, %s\n", i, a->activations[i],
                      tbi_gpu_literal(s, dtype, (tbi_scalar){.f = a->alpha[i]}),
                      tbi_gpu_literal(s, dtype, (tbi_scalar){.f = a->beta[i]}));
    if (a->clip > 0)
        tbi_gpu_print(s, "#define CLIP %s\n",
                      tbi_gpu_literal(s, dtype, (tbi_scalar){.f = a->clip}));
}

void tbi_gpu_add_cell(tbi_gpu_source *s, int64_t first) {
    const tbi_node *node = s->kernel->anchor;
    const tbi_recurrent_attr *a = &node->attr.recurrent;
    const int64_t *strides = s->kernel->operands[TBI_DATA].view.strides;
    tbi_gpu_open(s);
    tbi_gpu_print(s, "#define FIRST ((tb_index)%s)\n", tbi_gpu_argument(s, first));
    tbi_gpu_check_computes(s, node->dtype);
    tbi_gpu_element(s, "element", node->dtype);
    tbi_gpu_operand(s, "inputs", TBI_DATA);
    tbi_gpu_strided_operand(s, "first_hidden", TBI_FIRST_HIDDEN);
    if (a->cell == TB_LSTM)
        tbi_gpu_strided_operand(s, "first_cell", TBI_FIRST_CELL);
    if (tbi_recurrent_has(a, TBI_STEP_COUNTS))
        tbi_gpu_strided_operand(s, "lengths", TBI_STEP_COUNTS);
    if (tbi_recurrent_has(a, TBI_GATE_VECTOR))
        tbi_gpu_strided_operand(s, "gate_vector", TBI_GATE_VECTOR);
    tbi_gpu_buffer(s, "result", s->kernel->result, 0, true);
    tbi_gpu_define_size(s, "STEPS", a->steps);
    tbi_gpu_define_size(s, "BATCH", a->batch);
    tbi_gpu_define_size(s, "STEP_STRIDE", strides[0]);
    tbi_gpu_define_size(s, "ROW_STRIDE", strides[1]);
    TBI_GPU_DEFINE(s, {"GATES", tbi_gates_of(a->cell)}, {"DIRECTIONS", a->directions},
                   {"UNITS", a->units}, {"WIDTH", a->width}, {"REVERSE", a->reverse},
                   {"COUPLED", a->coupled}, {"RESETS_FIRST", a->resets_first},
                   {"HAS_LENGTHS", tbi_recurrent_has(a, TBI_STEP_COUNTS)},
                   {"HAS_GATE_VECTOR", tbi_recurrent_has(a, TBI_GATE_VECTOR)});
    define_activations(s, a, node->dtype);
    tbi_gpu_include(s, "kernels/cell.cl");
}

/* The portable kernel */

static tb_value transposed_densely(tb_graph *graph, tb_value x) {
    return tbi_dense(graph, tbi_permute(graph, x, (const int64_t[]){0, 2, 1}));
}

static void pack(const tbi_target *target, tb_graph *graph, tbi_attr *attr, tb_value *in) {
    (void)target;
    in[TBI_DATA] = tbi_pack_gate_inputs(graph, in[TBI_DATA]);
    in[TBI_WEIGHTS] = transposed_densely(graph, in[TBI_WEIGHTS]);
    if (tbi_recurrent_has(&attr->recurrent, TBI_PROJECTION))
        in[TBI_PROJECTION] = transposed_densely(graph, in[TBI_PROJECTION]);
}

typedef struct tiling {
    int threads;
    int64_t rows, across; /* of a tile; `across` is its units */
    int64_t shares;       /* blocks that divide the units */
    int64_t turns;        /* in one launch */
} tiling;

static tiling choose_tiling(const tbi_target *target, const tbi_node *node) {
    const tbi_recurrent_attr *a = &node->attr.recurrent;
    const int64_t cores = target->device->cores, size = tbi_gpu_size_of(node->dtype);
    const int64_t most_rows = size == 8 ? 2 : 4,
                  sequences = a->directions * tbi_range_top(target, a->batch);
    const double seconds =
        (double)(tbi_gates_of(a->cell) * a->units * a->width * size) / TBI_GPU_CORE_BYTES;
    const bool divides = target->forces_tiling
                             ? target->tiling % 2
                             : seconds > step_seconds && sequences < most_rows * cores;
    tiling t = {.threads = tbi_gpu_threads(target, divides ? 256 : 512), .shares = 1, .turns = 1};
    t.rows = tbi_min(tbi_power_below(divides ? sequences / a->directions : sequences / cores),
                     most_rows);
    t.across = tbi_min(tbi_min(tbi_power_above(a->units), t.threads), divides ? 16 : t.threads);
    /* More threads would take longer to add up their sums than to compute them. */
    t.threads = (int)tbi_min(t.threads, t.across * tbi_power_above(a->width / 8));
    if (divides) {
        t.shares = tbi_ceil_div(tbi_max(a->units, a->width), t.across);
    } else {
        const int64_t waves = tbi_ceil_div(a->directions * tbi_ceil_div(a->batch, t.rows), cores);
        t.turns += (int64_t)(launch_seconds / (TBI_GPU_LAUNCH_SECONDS + seconds) / (double)waves);
    }
    return t;
}

static tb_status emit(const tbi_target *target, tbi_plan *plan, const tbi_kernel *kernel) {
    enum { STATE_VECTORS = 5, MOST_LAUNCHES = 1 << 21 };
    const tbi_node *node = kernel->anchor;
    const tbi_recurrent_attr *a = &node->attr.recurrent;
    const tiling t = choose_tiling(target, node);
    const int64_t pitch = tbi_max(a->units, a->width), products = 1 + tbi_has_second_product(a);
    const int64_t blocks = a->directions * tbi_ceil_div(a->batch, t.rows) * t.shares;
    const int64_t states = a->directions * a->batch * STATE_VECTORS * pitch;
    if (a->steps * products / t.turns > MOST_LAUNCHES)
        return tbi_fail(
            TB_ERROR_UNSUPPORTED,
            "%" PRId64
            " steps of so wide a recurrent layer need more than 2^21 launches on this GPU",
            a->steps);
    if (blocks > INT32_MAX)
        return tbi_fail(TB_ERROR_UNSUPPORTED, "recurrent needs more than 2^31 work groups");

    tbi_gpu_source s;
    tbi_gpu_begin(&s, target, plan, kernel, "recurrent");
    s.wide |= states > INT32_MAX / 2;
    tbi_gpu_add_cell(&s, 0);
    tbi_gpu_operand(&s, "weights", TBI_WEIGHTS);
    if (tbi_recurrent_has(a, TBI_PROJECTION))
        tbi_gpu_operand(&s, "projection", TBI_PROJECTION);
    tbi_gpu_buffer(
        &s, "states",
        tbi_plan_add_buffer(plan, TBI_BUFFER_SCRATCH, tbi_compute_dtype(node->dtype), states), 0,
        true);
    tbi_gpu_define_size(&s, "TURNS", t.turns);
    TBI_GPU_DEFINE(&s, {"THREADS", t.threads}, {"ROWS", t.rows}, {"ACROSS", t.across},
                   {"SHARES", t.shares}, {"PITCH", pitch}, {"PRODUCTS", products},
                   {"STATE_VECTORS", STATE_VECTORS});
    tbi_gpu_include(&s, "kernels/recurrent.cl");
    tbi_step step;
    TBI_TRY(tbi_gpu_make_step(
        &s, &(tbi_geometry){.grid = {(uint32_t)blocks}, .block = {(uint32_t)t.threads}}, &step));
    /* The launches differ only in FIRST. Each step gets a copy of the arguments. */
    for (int64_t *first = &((tbi_step_arg *)step.args)->value; *first <= a->steps * products;
         *first += t.turns)
        TBI_TRY(tbi_plan_add_step(plan, &step));
    return TB_OK;
}

const tbi_impl tbi_gpu_recurrent = {"recurrent", OP_RECURRENT, false, tbi_gpu_streaming_cost,
                                    pack,        emit};
